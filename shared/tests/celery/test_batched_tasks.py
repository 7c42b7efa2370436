"""Batched tasks without servers: eager calls, refusals, and how a batch is split."""

import random
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from jobmesh import Invalid, Jobmesh, Snooze, current_job
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.runtime.attempt import Attempt
from jobmesh.runtime.batches import BatchAttempt
from jobmesh.runtime.execution import execute


class Order(BaseModel):
    n: int


@pytest.fixture
def app():
    return Jobmesh("batches", set_as_current=False)


@pytest.fixture
def run(app, tmp_path):
    """Runs the task `t` for a batch with these arguments, and gives the outcomes."""

    def run(*args):
        facts = ("t", "q", "c", "c", datetime.now(UTC), 1, 0, 5, False, None, None, 0)
        jobs = [ClaimedJob(f"j{n}", n, *facts, one, None, None, None) for n, one in enumerate(args)]
        batch = BatchAttempt([Attempt(job, None, None, None) for job in jobs])
        states = {"succeeded": "succeeded", "failed": "dead", "retried": "retrying"}
        runner = CeleryRunner(app, "worker")
        return execute(runner, batch.job, tmp_path, batch.report, lambda one: states[one.kind]).outcomes

    return run


def test_a_file_belongs_only_to_the_jobs_whose_results_name_it(app, run):
    """Otherwise it would outlive its job's erasure."""

    @app.task(name="t", batch_size=10, shared=False)
    def render(orders: list[Order]):
        current_job().outputs.extend(["file_1", "file_2", "file_both", "file_unnamed"])
        return [{"own": f"file_{order.n}", "shared": "file_both"} for order in orders]

    assert [one.files for one in run('{"n": 1}', '{"n": 2}')] == [
        ["file_1", "file_both", "file_unnamed"],
        ["file_2", "file_both"],
    ]


def test_building_a_task_twice_gives_no_duplicate_name_warning(app, recwarn):
    def store(items):
        pass

    for _ in range(2):
        app.task(name="t", batch_size=10, shared=False, lazy=False)(store)
    assert not recwarn.list


def test_an_eager_call_is_a_batch_of_one(app):
    app.conf.task_always_eager = True

    @app.task(batch_size=10, shared=False)
    def double(orders: list[Order]):
        return [2 * order.n or ValueError("zero") for order in orders]

    @app.task(batch_size=10, shared=False, bind=True)
    async def shout(self, words: list[str]):
        return [word.upper() for word in words]

    assert (double.delay(n=2).get(), double(n=3), shout.delay("a").get()) == (4, 6, "A")
    assert isinstance(double.delay(n=0).result, ValueError)
    with pytest.raises(Invalid, match="n: "):
        double.delay(n="two")
    with pytest.raises(TypeError, match="named arguments, or one positional"):
        shout.delay("a", "b")


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 1001},
        {"batch_seconds": 1},
        {"batch_size": 2, "batch_seconds": -1},
        {"batch_size": 2, "durable": True},
    ],
)
def test_bad_options_are_refused(app, options):
    with pytest.raises(Invalid, match="batch_"):
        app.task(lazy=False, shared=False, **options)(lambda items: items)


@pytest.mark.parametrize("seed", range(10))
def test_only_the_poison_jobs_fail_and_no_other_is_in_two_calls_that_return(app, run, seed):
    rng, done = random.Random(seed), []
    size = rng.randint(2, 40)
    poison, unfit = (set(rng.sample(range(size), rng.randint(0, 2))) for _ in range(2))

    @app.task(name="t", batch_size=size, shared=False)
    def task(orders: list[Order]):
        if poison & {order.n for order in orders}:
            raise ValueError
        done.extend(order.n for order in orders)
        return [order.n for order in orders]

    outcomes = run(*("{}" if n in unfit else f'{{"n": {n}}}' for n in range(size)))
    good = [n for n in range(size) if n not in poison | unfit]
    assert [one.result for one in outcomes] == [str(n) if n in good else None for n in range(size)]
    assert done == good


@pytest.mark.parametrize("throw", [True, False])
def test_a_retry_that_one_job_causes_is_charged_to_it_alone(app, run, throw):
    @app.task(name="t", batch_size=3, bind=True, shared=False)
    def task(self, items):
        if {"n": 1} in items:
            self.retry(throw=throw)

    assert [one.kind for one in run("{}", '{"n": 1}', "{}")] == ["succeeded", "retried", "succeeded"]


@pytest.mark.parametrize(("returned", "kind"), [([1], "failed"), ("ab", "failed"), (Snooze(1), "snoozed")])
def test_a_wrong_list_or_a_snooze_applies_to_the_whole_call(app, run, returned, kind):
    calls = []

    @app.task(name="t", batch_size=2, shared=False)
    def task(items):
        calls.append(items)
        if isinstance(returned, Snooze):
            raise returned
        return returned

    assert ([one.kind for one in run("{}", "{}")], len(calls)) == ([kind] * 2, 1)
