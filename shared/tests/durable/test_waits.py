"""Sleeps, events and children suspend a job, and every way in which they end wakes it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from celery import chain, chord, group

from apps.durable_bodies import app, bodies, calls, echo, fails_at_first, note, plain_task, start, total
from harness.graphs import ready_file
from harness.ledger_driver import finish, row
from harness.stepwise_worker import ADMIN
from jobmesh import Conflict, Invalid, durable
from jobmesh.ledger.durable import replay, task_events
from jobmesh.ledger.history import retention
from jobmesh.ledger.jobs import job_actions
from jobmesh.ledger.jobs import replay as job_replay
from jobmesh.schemas.durable import EventRequest
from jobmesh.submission.task_events import accept_event


def job_count(worker):
    return worker.conn.execute("SELECT FROM jobmesh.jobs").rowcount


def test_an_event_raced_against_its_wait_1000_times_wakes_all_1000(worker):
    def body():
        return durable.wait_for_event("go")

    def send(job):
        with app.ledger.connection() as conn:
            task_events.send(conn, ADMIN, job, "go", "1")

    jobs = [start(body).id for _ in range(1000)]
    with ThreadPoolExecutor(1) as pool:
        for number, job in enumerate(jobs):
            claimed = worker.claim(job)
            if number % 2:  # Races with the task's look for the event.
                sent, outcome = pool.submit(send, job), worker.execute(claimed)
            else:  # Races with the suspension's commit.
                outcome, sent = worker.execute(claimed), pool.submit(send, job)
            worker.commit(outcome)
            sent.result()
    for job in worker.ready():
        worker.attempt(job)
    ends = worker.conn.execute("SELECT state, result::text, count(*) FROM jobmesh.jobs GROUP BY 1, 2")
    assert ends.fetchall() == [("succeeded", "1", 1000)]


def test_an_event_between_the_tasks_look_and_its_suspension_wakes_it(worker):
    job = start(lambda: durable.wait_for_event("go"))
    outcome = worker.execute(worker.claim(job))
    worker.send(job, "go", 5)
    worker.commit(outcome)
    assert worker.drain(job)["result"] == 5


def test_events_are_kept_in_order_and_others_wake_nothing(worker):
    job = start(lambda: [durable.wait_for_event("n") for _ in range(3)])
    worker.send(job, "n", 1)
    worker.send(job, "n", {"__type__": "decimal", "__value__": "2"})
    assert worker.drain(job)["waiting_for"] == {"kind": "event", "name": "n", "events": ["n"], "until": None}
    worker.send(job, "other")
    assert worker.ready() == []
    worker.send(job, "n", 3)
    worker.drain(job)
    assert job.get() == [1, {"__type__": "decimal", "__value__": "2"}, 3]
    with pytest.raises(Conflict, match="succeeded"):
        worker.send(job, "n")


def outcome_of_wait():
    try:
        return ["event", durable.wait_for_event("reply", timeout_seconds=60)]
    except durable.Timeout:
        return "timeout"


def test_two_timeouts_and_an_event_with_null_data_stay_three_outcomes(worker):
    def body():
        outcomes = [outcome_of_wait() for _ in range(3)]
        durable.sleep("resume once more", 1)
        return outcomes

    job = start(body)
    worker.drain(job)
    worker.skip(60)
    worker.drain(job)
    worker.skip(61)
    worker.send(job, "reply", None)  # Too late for the second wait, though the job has not resumed yet.
    worker.drain(job)
    worker.skip(1)
    assert worker.drain(job)["result"] == ["timeout", "timeout", ["event", None]]


def test_an_event_in_time_counts_however_late_the_job_resumes(worker):
    job = start(outcome_of_wait)
    worker.drain(job)
    worker.send(job, "reply", 1)
    worker.skip(3600)
    assert worker.drain(job)["result"] == ["event", 1]


def test_a_repeated_event_is_stored_once(worker):
    job = start(lambda: [durable.wait_for_event("n"), durable.wait_for_event("n")])
    for _ in range(2):
        task_events.send(worker.conn, ADMIN, job.id, "n", "1", "key")
        assert worker.drain(job)["state"] == "waiting"
    with pytest.raises(Invalid, match="different body"):
        task_events.send(worker.conn, ADMIN, job.id, "n", "2", "key")


def test_a_file_that_an_event_names_is_kept_with_the_job(worker):
    job, file = start(lambda: durable.wait_for_event("signed")), ready_file(worker.conn, "internal")
    accept_event(worker.conn, ADMIN, job.id, EventRequest(name="signed", data={"contract": file}))
    assert worker.conn.execute("SELECT job, file FROM jobmesh.job_files").fetchall() == [(job.id, file)]


def test_a_sleep_inside_a_bare_except_and_a_finally_runs_no_later_step_early(worker):
    def body():
        try:
            try:
                durable.sleep("nap", 60)
            except:  # noqa: E722
                echo.delay("handler")
            finally:
                durable.step("finally", note, "finally")
        except BaseException:
            return "swallowed"
        return "slept"

    job = start(body)
    assert (worker.drain(job)["state"], calls, job_count(worker)) == ("waiting", [], 1)
    worker.skip(60)
    assert (worker.drain(job)["result"], calls) == ("slept", ["finally"])


@pytest.mark.parametrize(
    ("canvas", "result"),
    [
        (lambda: echo.s(date(2030, 1, 2)), date(2030, 1, 2)),
        (lambda: group(echo.s(number) for number in range(3)), [0, 1, 2]),
        (lambda: group([], app=app), []),
        (lambda: chain(echo.s([1, 2]), total.s()), 3),
        (lambda: chord([echo.s(1), echo.s(2)], total.s()), 3),
    ],
)
def test_a_signature_or_canvas_runs_as_children(worker, canvas, result):
    job = start(lambda: durable.run("children", canvas()), tags=["order:1"], tenant="acme", sensitive=True)
    worker.drain(job)
    assert job.get(timeout=1) == result
    assert worker.steps(job)[0]["children"] == worker.children(job)
    for child in map(worker.job, worker.children(job)):
        assert (child["tags"], child["tenant"], child["sensitive"]) == (["order:1"], "acme", True)


def test_one_signature_may_be_run_twice(worker):
    def body():
        signature = chain(echo.s(1), echo.s())
        return [durable.run("twice", signature) for _ in range(2)]

    assert worker.drain(start(body))["result"] == [1, 1]


def test_a_kill_just_before_or_after_starting_a_child_leaves_exactly_one(worker):
    job = start(lambda: durable.run("child", echo.s(1)))
    claimed = worker.claim(job)
    late = worker.execute(claimed)
    finish(worker.conn, claimed, "lost")
    assert worker.attempt(job) == "waiting"
    assert worker.commit(late) is None
    worker.attempt(worker.children(job)[0])
    finish(worker.conn, worker.claim(job), "lost")
    assert (worker.drain(job)["result"], calls, job_count(worker)) == (1, [1], 2)


@pytest.mark.parametrize(("end", "kind"), [("expires", "Expired"), ("is cancelled", "Cancelled")])
def test_a_child_that_expires_or_is_cancelled_wakes_its_parent(worker, end, kind):
    def body():
        try:
            durable.run("child", echo.s(1).set(countdown=100, expires=1000))
        except durable.StepFailed as failure:
            return failure.error.type

    job = start(body)
    assert worker.drain(job)["waiting_for"]["kind"] == "children"
    if end == "expires":
        worker.conn.execute("UPDATE jobmesh.jobs SET expires_at = now() WHERE expires_at IS NOT NULL")
        job_actions.expire(worker.conn, 10)
    else:
        job_actions.cancel(worker.conn, worker.children(job))
    assert worker.drain(job)["result"] == kind


def test_a_replay_runs_only_the_child_that_failed(worker):
    job = start(lambda: durable.run("both", group(echo.s("a"), fails_at_first.s("b"))))
    assert worker.drain(job)["error"]["message"] == "the step 'both' failed with ValueError: b"
    job_replay.replay_jobs(worker.conn, [job.id])
    assert (worker.drain(job)["result"], calls) == (["a", "b"], ["a", "b", "b"])


@pytest.mark.parametrize("forgets", [False, True])
def test_cancelling_cancels_the_children_and_a_replay_runs_each_once(worker, forgets):
    job = start(lambda: durable.run("child", echo.s(1)))
    worker.attempt(job)
    job_actions.cancel(worker.conn, [job.id])
    assert [worker.job(child)["state"] for child in worker.children(job)] == ["cancelled"]
    if forgets:
        replay.from_step(worker.conn, job.id, "child", 1, {})
    else:
        job_replay.replay_jobs(worker.conn, [job.id])
    assert (worker.drain(job)["result"], calls) == (1, [1])


def test_a_cancelled_sleeper_stays_cancelled_and_its_replay_sleeps_out_the_rest(worker):
    job = start(lambda: durable.sleep("nap", 100))
    worker.drain(job)
    job_actions.cancel(worker.conn, [job.id])
    worker.skip(50)
    assert (worker.drain(job)["state"], worker.job(job)["waiting_for"]) == ("cancelled", None)
    job_replay.replay_jobs(worker.conn, [job.id])
    assert worker.drain(job)["state"] == "waiting"
    worker.skip(50)
    assert worker.drain(job)["state"] == "succeeded"


def test_retention_keeps_what_a_waiting_job_needs(worker):
    job = start(lambda: [durable.run("both", group(echo.s(1), echo.s(2).set(countdown=60)))])
    worker.drain(job)
    assert retention.prune(worker.conn, timedelta(0), timedelta(0)) == 0
    worker.skip(60)
    assert worker.drain(job)["result"] == [[1, 2]]
    retention.prune(worker.conn, timedelta(0), timedelta(0))
    assert worker.conn.execute("SELECT FROM jobmesh.task_steps").rowcount == 0


def test_a_durable_task_can_be_a_step_of_a_canvas(worker):
    def member(number):
        durable.sleep("nap", 10)
        return durable.run("child", echo.s(number))

    bodies["member"] = member
    result = chord([plain_task.s("member", 1), plain_task.s("member", 2)], total.s())()
    assert worker.drain(result)["state"] == "waiting"
    worker.skip(10)
    assert worker.drain(result)["result"] == 3
    assert row(worker.conn, result.id)["attempt"] == 1


def test_a_call_outside_a_step_is_made_once_and_keeps_its_ids(worker):
    seen = []

    def body():
        one = echo.apply_async(["one"], countdown=len(seen) / 1000)
        chained = chain(echo.s("chain"), echo.s()).delay()
        grouped = group(echo.s("x"), echo.s("y")).delay()
        joined = chord([echo.s(1), echo.s(2)])(total.s())
        with app.ledger.connection() as conn, conn.transaction(), app.within(conn):
            within = echo.delay("within")
        seen.append([handle.as_tuple() for handle in (one, chained, grouped, joined, within)])
        durable.sleep("nap", 1)

    job = start(body)
    worker.drain(job)
    worker.skip(1)
    assert worker.drain(job)["state"] == "succeeded"
    assert seen[0] == seen[1]
    assert job_count(worker) == 1 + 1 + 2 + 2 + 3 + 1


def test_gathered_calls_keep_their_order(worker):
    async def body():
        handles = await asyncio.gather(*(echo.adelay(number) for number in range(10)))
        await durable.sleep("nap", 1)
        return [handle.id for handle in handles]

    job = start(body)
    worker.drain(job)
    worker.skip(1)
    assert [worker.job(child)["result"] for child in worker.drain(job)["result"]] == list(range(10))
