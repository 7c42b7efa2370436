"""A team's Celery code. One line decides whether it runs on stock Celery with Redis, or on Jobmesh."""

import os
import time
from pathlib import Path

import celery
import flask
from celery import shared_task, signals
from celery.exceptions import Ignore, SoftTimeLimitExceeded
from pydantic import BaseModel

import jobmesh

Celery = jobmesh.Jobmesh if os.environ["PARITY_ENGINE"] == "jobmesh" else celery.Celery

FOLDER = Path(os.environ["PARITY_FOLDER"])


class Settings:
    CELERY_BROKER_URL = CELERY_RESULT_BACKEND = os.environ["PARITY_REDIS_URL"]
    CELERY_TASK_ACKS_LATE = True
    CELERY_WORKER_PREFETCH_MULTIPLIER = 1
    CELERY_RESULT_EXPIRES = 3600
    CELERY_IMPORTS = ("apps.parity_canvas", "apps.parity_hooks", "apps.parity_details")
    CELERY_RESULT_EXTENDED = True
    CELERY_TASK_ROUTES = {"parity.bulk.*": {"queue": "bulk"}}  # noqa: RUF012
    CELERY_BEAT_SCHEDULE = {"tick": {"task": "parity.note", "schedule": 2, "args": ["beat"]}}  # noqa: RUF012


web = flask.Flask("shop")


class FlaskTask(celery.Task):
    def __call__(self, *args, **kwargs):
        with web.app_context():
            return self.run(*args, **kwargs)


app = Celery("parity", task_cls=FlaskTask)
app.config_from_object(Settings, namespace="CELERY")
app.conf.update(web.config)
app.set_default()


@app.on_after_finalize.connect
def add_schedules(sender, **_):
    sender.add_periodic_task(2, note.s("periodic"), name="added")


class OutOfStock(Exception):
    pass


class Order(BaseModel):
    item: str
    count: int


def write(topic, line):
    with (FOLDER / topic).open("a") as file:
        file.write(f"{line}\n")


@app.task(name="parity.note")
def note(topic, line="noted"):
    write(topic, line)


@app.task(name="parity.note_result")
def note_result(value, topic):
    write(topic, repr(value))


@app.task(name="parity.note_failure")
def note_failure(request, exc, traceback, topic):
    write(topic, f"{type(exc).__name__} in {request.id}")


@app.task
def add(x, y):
    return x + y


@shared_task
def total(numbers):
    return sum(numbers)


@app.task(name="parity.bulk.echo", bind=True)
def bulk_echo(self):
    return self.request.delivery_info["routing_key"]


@app.task
def echo(*args, **kwargs):
    return [list(args), kwargs]


@app.task
def sloppy(count: int, when: NoSuchType = None, tags: list[str] = 0):  # noqa: F821
    return [count, when, tags]


@app.task(pydantic=True)
def double(order: Order) -> Order:
    return Order(item=order.item, count=order.count * 2)


@app.task
def in_flask():
    return flask.current_app.name


@app.task
def fail(*_):
    raise OutOfStock("pens", 3)


@app.task(bind=True)
def about(self, *_):
    return {name: self.request.get(name) for name in vars(celery.app.task.Context) if name in FACTS} | {
        "priority": self.request.delivery_info["priority"],
        "header": [self.request.get("tenant_code"), (self.request.headers or {}).get("tenant_code")],
        "stamp": self.request.get("published_by"),
    }


FACTS = {"id", "root_id", "parent_id", "group", "group_index", "args", "kwargs", "retries", "eta", "expires"}
FACTS |= {"timelimit", "is_eager", "called_directly", "correlation_id", "shadow", "origin", "hostname"}


@app.task(bind=True, max_retries=2, default_retry_delay=0.05)
def stubborn(self, succeed_at, seen=()):
    if self.request.retries < succeed_at:
        raise self.retry(args=[succeed_at, [*seen, self.request.retries]], exc=OutOfStock("still"))
    return list(seen)


@app.task(bind=True, autoretry_for=(ConnectionError,), retry_kwargs={"countdown": 0.05})
def flaky(self):
    if not self.request.retries:
        raise ConnectionError
    return self.request.retries


@app.task(bind=True)
def retry_later(self):
    raise self.retry(exc=OutOfStock("later"), countdown=600)


@app.task(bind=True)
def gated(self, gate):
    self.update_state(state="PROCESSING", meta={"progress": 50, "step": gate})
    while not (FOLDER / gate).exists():
        time.sleep(0.02)
    return "through"


@app.task(bind=True)
def give_up(self):
    self.update_state(state="SKIPPED", meta={"why": "nothing to do"})
    raise Ignore


@app.task(soft_time_limit=1)
def tidy_up():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "tidied"


@app.task(time_limit=0.5)
def hang():
    time.sleep(60)


@app.task(rate_limit="50/s")
def limited(number):
    return number


@app.task(ignore_result=True)
def unstorable(topic):
    write(topic, "ran")
    return object()


@app.task
def spawn():
    return about.delay().id


@app.task
def wait_for_another():
    return add.delay(1, 1).get()


class Hooked(celery.Task):
    def on_success(self, retval, task_id, args, kwargs):
        write(task_id, "on_success")

    def on_failure(self, exc, task_id, args, kwargs, einfo):
        write(task_id, "on_failure")

    def on_retry(self, exc, task_id, args, kwargs, einfo):
        write(task_id, "on_retry")


@app.task(base=Hooked, bind=True)
def watched(self, succeed):
    if not self.request.retries:
        raise self.retry(countdown=0)
    if not succeed:
        raise OutOfStock


@signals.before_task_publish.connect
def stamp(sender, headers, **_):
    headers["published_by"] = "signal"


@signals.after_task_publish.connect
def published(sender, headers, **_):
    if sender == watched.name and not headers["retries"]:
        write(f"sent-{headers['id']}", "after_task_publish")


def record(name):
    def receiver(sender, **_):
        if sender.name == watched.name:
            write(sender.request.id, name)

    getattr(signals, name).connect(receiver, weak=False)


for signal_name in ("task_prerun", "task_postrun", "task_success", "task_failure", "task_retry"):
    record(signal_name)
