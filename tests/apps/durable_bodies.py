"""Durable tasks whose bodies a test supplies, for a worker or a simulation in the test's own process."""

import inspect

from jobmesh import Jobmesh, durable

app = Jobmesh("bodies", set_as_current=False)

bodies = {}
calls = []


def note(value):
    """Record a call, and return its argument."""
    calls.append(value)
    return value


def fail_once(value):
    """Record a call, and raise if it is the first with `value`."""
    return note(value) if value in calls else fail(value)


def fail(message="no"):
    """Record a call, and raise."""
    raise ValueError(note(message))


def start(body, *args, **options):
    """Submit a durable job that runs `body`, which may be `async def`."""
    bodies[body.__name__] = body
    task = async_task if inspect.iscoroutinefunction(body) else plain_task
    return task.apply_async((body.__name__, *args), **options)


@app.task(name="bodies.plain", shared=False, durable=True)
def plain_task(name, *args):
    return bodies[name](*args)


@app.task(name="bodies.async", shared=False, durable=True)
async def async_task(name, *args):
    return await bodies[name](*args)


@app.task(
    name="bodies.retrying",
    shared=False,
    durable=True,
    autoretry_for=(durable.StepFailed,),
    default_retry_delay=5,
)
def retrying_task(name):
    return bodies[name]()


@app.task(name="bodies.echo", shared=False)
def echo(value):
    return note(value)


@app.task(name="bodies.total", shared=False)
def total(numbers):
    return note(sum(numbers))


@app.task(name="bodies.fails_at_first", shared=False)
def fails_at_first(value):
    return fail_once(value)
