"""An attempt that calls `self.retry` several times runs each retry, as a child of its job."""

import json
from datetime import date

import pytest
from psycopg.rows import dict_row

import jobmesh
from harness import ledger_driver
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.ledger.jobs import job_actions, outcomes, replay
from jobmesh.runtime.execution import execute


class Worker:
    """Runs the ledger's jobs in this process, one attempt at a time."""

    def __init__(self, app, conn, directory):
        self.conn, self.directory = conn, directory
        self.runner = CeleryRunner(app, "here")

    def execute(self, job_id):
        return execute(self.runner, ledger_driver.start(self.conn, job_id), self.directory, print)

    def commit(self, outcome):
        return outcomes.record(self.conn, [outcome], ledger_driver.LEASE).get(outcome.token)

    def run_due_jobs(self):
        query = """
            UPDATE jobmesh.jobs SET state = 'queued' WHERE id = (
                SELECT id FROM jobmesh.jobs
                WHERE state IN ('queued', 'scheduled', 'retrying') AND run_at <= now() ORDER BY seq LIMIT 1)
            RETURNING id
        """
        while row := self.conn.execute(query).fetchone():
            self.commit(self.execute(row[0]))

    def list_children(self, job_id):
        query = "SELECT * FROM jobmesh.jobs WHERE parent = %s ORDER BY seq"
        return self.conn.cursor(row_factory=dict_row).execute(query, [job_id]).fetchall()


@pytest.fixture
def send(app):
    """A task that retries each item of its list alone, and fails for those in `send.failing`."""

    @app.task(name="shop.send", bind=True, shared=False, lazy=False, max_retries=2)
    def send(self, items, countdown=0):
        if len(items) == 1 and items[0] in self.failing:
            raise self.retry(exc=OSError("refused"), countdown=0)
        if len(items) == 1:
            self.calls.append((items[0], self.request.id, self.request.retries))
            return items[0]
        reused_arguments = [[None]]
        for item in items:
            reused_arguments[0][0] = item
            self.retry(reused_arguments, {}, countdown=countdown, throw=False)
        return "first attempt"

    send.calls, send.failing = [], set()
    return send


@pytest.fixture
def create_worker(app, conn, tmp_path):
    return lambda: Worker(app, conn, tmp_path)


def test_each_retry_runs_under_the_jobs_id_and_a_link_follows_them_all(app, send, create_worker):
    linked = []

    @app.task(name="shop.record", shared=False, lazy=False)
    def record():
        linked.append(len(send.calls))

    result = send.apply_async([["a", "a", "b"]], link=record.si())
    create_worker().run_due_jobs()
    assert send.calls == [(item, result.id, 1) for item in "aab"]
    assert (result.get(0.1), linked) == ("b", [3])


def test_a_dead_retry_makes_the_job_dead_and_a_replay_runs_only_that_retry(conn, send, create_worker):
    worker, send.failing = create_worker(), {"b"}
    result = send.delay(["a", "b", "c"])
    worker.run_due_jobs()
    assert repr(result.result) == "OSError('refused')"
    assert ledger_driver.history(conn, worker.list_children(result.id)[1]["id"]) == ["retried", "failed"]
    send.failing.clear()
    replay.replay_jobs(conn, [result.id])
    worker.run_due_jobs()
    assert [item for item, *_ in send.calls] == ["a", "c", "b"]
    assert ledger_driver.row(conn, result.id)["state"] == "succeeded"


def test_cancelling_the_job_cancels_its_retries(conn, send, create_worker):
    worker, result = create_worker(), send.delay(["a", "b"], 600)
    worker.run_due_jobs()
    assert [child["state"] for child in worker.list_children(result.id)] == ["scheduled"] * 2
    job_actions.cancel(conn, [result.id])
    assert [child["state"] for child in worker.list_children(result.id)] == ["cancelled"] * 2
    assert len(replay.replay_jobs(conn, [result.id])) == 3


def test_a_job_cancelled_during_the_attempt_adds_no_retry_and_can_be_replayed(conn, send, create_worker):
    worker, result = create_worker(), send.delay(["a", "b"])
    outcome = worker.execute(result.id)
    job_actions.cancel(conn, [result.id])
    assert (worker.commit(outcome), worker.list_children(result.id)) == ("cancelled", [])
    replay.replay_jobs(conn, [result.id])
    worker.run_due_jobs()
    assert [item for item, *_ in send.calls] == ["a", "b"]


def test_an_attempt_that_lost_its_job_adds_no_retry(conn, send, create_worker):
    worker, result = create_worker(), send.delay(["a", "b"])
    outcome = worker.execute(result.id)
    worker.commit(outcomes.Outcome(result.id, outcome.token, "lost", False))
    assert worker.commit(outcome) is None
    worker.run_due_jobs()
    assert [item for item, *_ in send.calls] == ["a", "b"]


def test_max_attempts_counts_the_first_attempt(conn, send, create_worker):
    worker, send.failing = create_worker(), {"b"}
    refused, limited = (send.apply_async([["a", "b"]], max_attempts=count) for count in (1, 2))
    worker.run_due_jobs()
    job = ledger_driver.row(conn, refused.id)
    assert (job["state"], job["positional"], worker.list_children(refused.id)) == ("dead", [["a", "b"]], [])
    assert ledger_driver.history(conn, worker.list_children(limited.id)[1]["id"]) == ["failed"]


def test_retries_inherit_the_jobs_options_and_sensitive_arguments_are_erased(conn, send, create_worker):
    options = {
        "tenant": "acme",
        "priority": 8,
        "concurrency_key": "smtp",
        "tags": ["mail"],
        "sensitive": True,
    }
    worker, result = create_worker(), send.apply_async([["hunter2", "hunter3"]], unique_key="key", **options)
    worker.commit(worker.execute(result.id))
    assert [options.items() <= child.items() for child in worker.list_children(result.id)] == [True, True]
    worker.run_due_jobs()
    jobs = [ledger_driver.row(conn, result.id), *worker.list_children(result.id)]
    assert [(job["state"], job["positional"], job["memo"]) for job in jobs] == [("succeeded", None, None)] * 3


def test_retries_of_an_http_job_convert_their_arguments_and_get_its_memo(app, conn, create_worker):
    calls = []

    @app.task(name="shop.book", bind=True, shared=False, lazy=False)
    async def book(self, day: date):
        memo = jobmesh.current_job().memo
        calls.append((day, dict(memo)))
        if not self.request.retries:
            memo["seen"] = True
            self.retry(kwargs={"day": day.replace(day=9)}, countdown=0, throw=False)
            raise self.retry(countdown=0)

    ledger_driver.add(conn, type="shop.book", args=json.dumps({"day": "2030-01-02"}))
    create_worker().run_due_jobs()
    assert calls == [(date(2030, 1, 2), {}), *((date(2030, 1, day), {"seen": True}) for day in (9, 2))]


def test_a_retry_survives_self_replace(app, send, create_worker):
    @app.task(name="shop.delegate", bind=True, shared=False, lazy=False)
    def delegate(self):
        if self.request.retries:
            return send.calls.append(["retry"])
        self.retry(countdown=0, throw=False)
        return self.replace(send.s(["replacement"]))

    result = delegate.delay()
    create_worker().run_due_jobs()
    assert (sorted(item for item, *_ in send.calls), result.get(0.1)) == (
        ["replacement", "retry"],
        "replacement",
    )


@pytest.mark.parametrize(("items", "expected_state"), [("aa", "succeeded"), ("ab", "dead")])
def test_a_durable_task_retries_with_only_one_set_of_arguments(
    app, conn, create_worker, items, expected_state
):
    @app.task(name="shop.pay", bind=True, durable=True, shared=False, lazy=False)
    def pay(self, items):
        for item in items if len(items) > 1 else ():
            self.retry([item], countdown=0, throw=False)

    result = pay.delay(items)
    create_worker().run_due_jobs()
    job = ledger_driver.row(conn, result.id)
    assert job["state"] == expected_state
    assert ("a durable task can't" in str(job["error"])) == (expected_state == "dead")
