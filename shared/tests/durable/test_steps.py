"""Steps are stored once, and give the same outcome however the job resumes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from apps.durable_bodies import app, bodies, calls, fail, note, retrying_task, start
from harness.ledger_driver import blocked_sessions, finish, history
from harness.waiting import eventually
from jobmesh import Invalid, JobStopped, durable
from jobmesh.durable.writer import writer_for
from jobmesh.ledger.durable import replay, task_steps
from jobmesh.ledger.jobs import erasure, job_actions
from jobmesh.ledger.jobs import replay as job_replay


def test_a_step_runs_once_and_keeps_its_types(worker):
    typed = [
        datetime(2030, 1, 2, tzinfo=UTC),
        Decimal("1.50"),
        UUID(int=7),
        b"\0\xff",
        {"__type__": "x"},
        "\0",
    ]
    seen = []

    def body():
        seen.append(durable.step("typed", note, tuple(typed)))
        durable.sleep("nap", 60)
        return [durable.step("again", note, number) for number in range(3)]

    job = start(body)
    assert worker.drain(job)["state"] == "waiting"
    worker.skip(60)
    assert worker.drain(job)["result"] == [0, 1, 2]
    assert seen == [typed, typed]
    assert calls == [tuple(typed), 0, 1, 2]
    assert [(step["name"], step["occurrence"]) for step in worker.steps(job)][2:] == [
        ("again", number) for number in (1, 2, 3)
    ]


def test_a_caught_failure_is_still_a_failure_after_a_sleep(worker):
    errors = []

    def body():
        try:
            durable.step("charge", lambda: note("fine") if calls else fail("declined"))
        except durable.StepFailed as failure:
            errors.append((failure.error.type, failure.error["message"]))
        durable.sleep("nap", 1)

    job = start(body)
    worker.drain(job)
    worker.skip(1)
    assert worker.drain(job)["state"] == "succeeded"
    assert errors == [("ValueError", "declined")] * 2
    assert calls == ["declined"]


def test_a_step_backs_off_without_a_slot_or_one_of_the_jobs_retries(worker):
    def body():
        return durable.step("call", fail, retry=durable.Retry(2, backoff_seconds=100, jitter=False))

    job = start(body, max_attempts=1)
    for tries, seconds in [(1, 100), (2, 200)]:
        assert worker.drain(job)["waiting_for"]["kind"] == "retry"
        worker.skip(seconds - 50)
        worker.drain(job)
        assert len(calls) == tries
        worker.skip(50)
    assert worker.drain(job)["error"]["message"] == "the step 'call' failed with ValueError: no"
    assert history(worker.conn, job.id) == ["waiting", "waiting", "failed"]
    assert worker.steps(job)[0]["tries"] == 3


def handles_one_failure_and_dies_of_another():
    durable.step("first", note, "first")
    try:
        durable.step("optional", fail, "optional")
    except durable.StepFailed:
        durable.step("instead", note, "instead")
    return durable.step("ship", lambda: note("shipped") if "ship" in calls else fail("ship"))


def test_a_replay_resumes_at_the_step_that_failed(worker):
    job = start(handles_one_failure_and_dies_of_another)
    assert worker.drain(job)["state"] == "dead"
    job_replay.replay_jobs(worker.conn, [job.id])
    assert worker.drain(job)["result"] == "shipped"
    assert calls == ["first", "optional", "instead", "ship", "shipped"]


def test_a_retry_of_the_job_resumes_at_the_step_that_failed(worker):
    bodies["body"] = handles_one_failure_and_dies_of_another
    job = retrying_task.delay("body")
    assert worker.drain(job)["state"] == "retrying"
    worker.skip(5)
    assert worker.drain(job)["result"] == "shipped"
    assert calls == ["first", "optional", "instead", "ship", "shipped"]


def test_a_replay_from_a_step_forgets_it_and_the_later_ones(worker):
    job = start(handles_one_failure_and_dies_of_another)
    worker.drain(job)
    with pytest.raises(Invalid, match="has not reached a step 'shpi'"):
        replay.from_step(worker.conn, job.id, "shpi", 1, {})
    assert worker.job(job)["state"] == "dead"
    replay.from_step(worker.conn, job.id, "instead", 1, {})
    assert worker.drain(job)["result"] == "shipped"
    assert calls[4:] == ["instead", "shipped"]


def test_steps_may_be_added_and_dropped_under_a_waiting_job_but_not_change_their_kind(worker):
    def body():
        durable.step("dropped", note, "dropped")
        durable.step("kept", note, "kept")
        durable.wait_for_event("go")

    def deployed():
        return [durable.step("new", note, "new"), durable.step("kept", fail), durable.wait_for_event("go")]

    job, other = start(body), start(body)
    worker.drain(job)
    bodies["body"] = deployed
    worker.send(job, "go", 1)
    assert worker.drain(job)["result"] == ["new", "kept", 1]
    bodies["body"] = lambda: durable.sleep("kept", 1)
    worker.send(other, "go")
    assert worker.drain(other)["error"]["type"] == "StepChanged"


def test_an_attempt_that_lost_its_job_stores_nothing_and_runs_no_further_step(worker):
    def body():
        try:
            durable.step("first", finish, worker.conn, claimed, "released")
        except JobStopped:
            note("stopped")
        durable.step("second", note, "second")

    job = start(body)
    claimed = worker.claim(job)
    assert worker.commit(worker.execute(claimed)) is None
    assert (worker.steps(job), calls) == ([], ["stopped"])


def test_a_stop_by_the_worker_runs_no_cleanup_step_early(worker):
    def body():
        try:
            raise JobStopped
        finally:
            durable.step("cleanup", note, "cleanup")

    assert worker.execute(worker.claim(start(body))).kind != "succeeded"
    assert calls == []


def test_a_job_has_10000_steps_with_one_statement_each_and_one_to_load_them(worker, monkeypatch):
    """Counting statements and rows shows that the cost grows with the steps, and no faster."""
    rows, loads = [], []
    save, load = task_steps.save, task_steps.load
    monkeypatch.setattr(task_steps, "save", lambda conn, steps: rows.append(len(steps)) or save(conn, steps))
    monkeypatch.setattr(task_steps, "load", lambda conn, job_id: loads.append(1) or load(conn, job_id))

    def body():
        for number in range(task_steps.MAX_STEPS - 1):
            durable.step("count", note, number)
        durable.wait_for_event("go")
        durable.step("one too many", note, "never")

    job = start(body)
    worker.drain(job)
    worker.send(job, "go")
    error = worker.drain(job)["error"]
    assert (error["type"], "10,000 steps" in error["message"]) == ("LimitExceeded", True)
    assert (calls, rows, loads) == (list(range(9999)), [1] * 9999, [1])


def test_a_job_stores_up_to_32_mib(worker):
    def body():
        durable.step("large", lambda: "x" * 31 * 2**20)
        durable.step("too much", lambda: "x" * 2 * 2**20)

    job = start(body)
    assert "limit of 32 MiB" in worker.drain(job)["error"]["message"]


def test_the_steps_of_many_jobs_share_a_commit(worker):
    def body():
        durable.step("only", note, 1)

    writer, gate = writer_for(app.ledger.url), threading.Event()
    claimed = [worker.claim(start(body)) for _ in range(8)]
    busy = threading.Event()
    writer.run(lambda _: busy.set() or gate.wait())
    assert busy.wait(30)
    with ThreadPoolExecutor(8) as pool:
        outcomes = pool.map(worker.execute, claimed)
        try:
            eventually(lambda: writer._requests.qsize() == 8)
        finally:
            gate.set()
        assert [outcome.kind for outcome in outcomes] == ["succeeded"] * 8
    assert worker.conn.execute("SELECT DISTINCT xmin::text FROM jobmesh.task_steps").rowcount == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: durable.step("bad", object), "NotStorable: its result can't be stored as JSON"),
        (lambda: durable.step("outer", durable.sleep, "inner", 1), "can't be inside another step"),
        (lambda: durable.step("", note, 1), "a step's name should be text"),
        (lambda: durable.step("a", note, retry=3), "retry should be a durable.Retry"),
        (lambda: durable.sleep("a", float("nan")), "should be a number of seconds"),
        (lambda: durable.run("a", note), "takes a signature"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(worker, body, message):
    assert message in worker.drain(start(body))["error"]["message"]


def test_a_steps_file_outlasts_the_attempt_that_wrote_it(worker):
    def body():
        file = durable.step("write", lambda: app.files.save(b"label", name="label.txt")["id"])
        if not calls:
            fail()
        return app.files.read(file).decode()

    job = start(body)
    assert worker.drain(job)["error"]["message"] == "no"
    job_replay.replay_jobs(worker.conn, [job.id])
    assert worker.drain(job)["result"] == "label"


def stored_text(conn):
    query = "SELECT s::text FROM jobmesh.task_steps s UNION ALL SELECT e::text FROM jobmesh.task_events e"
    return str(conn.execute(query).fetchall())


@pytest.mark.parametrize("end", ["succeeds", "expires", "is deleted"])
def test_a_sensitive_jobs_steps_and_events_are_hidden_and_then_erased(worker, end):
    def body(secret):
        durable.step("token", str.upper, secret)
        with pytest.raises(durable.StepFailed):
            durable.step("quote", fail, f"bad {secret}")
        durable.wait_for_event("go")

    job = start(body, "hunter2", sensitive=True, expires=datetime.now(UTC) + timedelta(days=1))
    worker.send(job, "unread", "HUNTER2")
    worker.drain(job)
    assert "hunter2" not in str(worker.steps(job)).lower()
    assert stored_text(worker.conn).count("HUNTER2") == 2
    if end == "succeeds":
        worker.send(job, "go", "HUNTER2")
        assert worker.drain(job)["state"] == "succeeded"
    elif end == "expires":
        worker.conn.execute("UPDATE jobmesh.jobs SET expires_at = now()")
        job_actions.expire(worker.conn, 10)
    else:
        job_actions.cancel(worker.conn, [job.id])
        erasure.delete_jobs(worker.conn, [job.id])
    assert "hunter2" not in stored_text(worker.conn).lower()


def test_a_sensitive_jobs_errors_quote_neither_its_events_nor_its_steps_results(worker):
    def body():
        token = durable.step("token", str.upper, "hunter2")
        code = durable.wait_for_event("code")["code"]
        with pytest.raises(durable.StepFailed):
            durable.step("check", lambda: fail(f"wrong {token} or {code}"))
        raise ValueError(f"refused {token} with {code}")

    job = start(body, sensitive=True)
    worker.drain(job)
    worker.send(job, "code", {"code": "493817"})
    assert worker.drain(job)["error"]["message"] == "refused [hidden] with [hidden]"
    assert "wrong [hidden] or [hidden]" in str(worker.steps(job))


async def double(number):
    await asyncio.sleep(0)
    return note(number * 2)


def test_a_steps_function_may_be_async_in_a_plain_task(worker):
    assert worker.drain(start(lambda: durable.step("double", double, 2)))["result"] == 4


def test_an_async_task_may_await_its_steps_or_not(worker):
    async def body():
        first = durable.step("a", double, 1)
        second = await durable.step("b", double, *[first])
        durable.sleep("c", 1)
        await durable.sleep("d", seconds=1)
        return [
            await durable.step("e", note, None),
            durable.step("f", note, second),
            await durable.astep("g", int),
        ]

    job = start(body)
    for _ in range(2):
        assert worker.drain(job)["state"] == "waiting"
        worker.skip(1)
    assert worker.drain(job)["result"] == [None, 4, 0]
    assert calls == [2, 4, None, 4]


def test_neither_a_steps_function_nor_its_commit_blocks_the_loop(worker):
    """The loop must turn while the function blocks, and again while the commit waits for a lock."""
    loops = []

    def turn_the_loop():
        return asyncio.run_coroutine_threadsafe(double(1), loops[0]).result(30)

    async def body():
        loops.append(asyncio.get_running_loop())
        return durable.step("blocking", turn_the_loop)

    claimed = worker.claim(start(body))
    with ThreadPoolExecutor(1) as pool:
        with app.ledger.connection() as conn, conn.transaction():
            conn.execute("SELECT FROM jobmesh.jobs FOR UPDATE")
            outcome = pool.submit(worker.execute, claimed)
            eventually(lambda: blocked_sessions(worker.conn))
            assert turn_the_loop() == 2
        assert outcome.result().result == "2"


def test_gathered_steps_finish_before_a_gathered_wait_suspends_the_job(worker):
    async def slowly(number):
        await asyncio.sleep(0.02 * (3 - number))
        return note(number)

    async def body():
        steps = (durable.astep("fetch", slowly, number) for number in range(3))
        return await asyncio.gather(durable.await_event("a"), durable.await_event("b"), *steps)

    job = start(body)
    assert worker.drain(job)["waiting_for"]["events"] == ["a", "b"]
    for name in "ba":
        worker.send(job, name, name)
        worker.drain(job)
    assert (worker.job(job)["result"], sorted(calls)) == (["a", "b", 0, 1, 2], [0, 1, 2])


def test_coroutines_that_race_for_one_name_are_refused(worker):
    async def branch(number):
        return await durable.step("fetch", double, number)

    async def body():
        return await asyncio.gather(branch(1), branch(2))

    assert "a name of its own" in worker.drain(start(body))["error"]["message"]
