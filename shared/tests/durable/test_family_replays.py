"""A durable parent is replayed with the children that it needs, or is refused with the reason."""

import pytest
from celery import group

from apps.durable_bodies import app, bodies, calls, echo, fails_at_first, plain_task, start
from harness import ledger_driver
from jobmesh import durable
from jobmesh.errors import Conflict
from jobmesh.ledger.durable.replay import from_step
from jobmesh.ledger.jobs import erasure, job_actions, replay
from jobmesh.ledger.registry import retirement
from jobmesh.ledger.workflows import workflow_actions


def run_group():
    return durable.run("parts", group(echo.s("a"), fails_at_first.s("b"), fails_at_first.s("c")))


def get_states(worker, *jobs):
    return [worker.job(job)["state"] for job in jobs]


def refuse_replay(monkeypatch, refused_id):
    def find_refusals(_conn, ids):
        return {refused_id: "a check refuses it"} if refused_id in ids else {}

    monkeypatch.setattr(replay, "REPLAY_CHECKS", (*replay.REPLAY_CHECKS, find_refusals))


@pytest.mark.parametrize("index", [0, 1, 2], ids=["succeeded", "named in the error", "also failed"])
def test_parent_of_a_deleted_child_needs_from_step(worker, index):
    job = start(run_group)
    assert worker.drain(job)["state"] == "dead"
    child = worker.children(job)[index]
    erasure.delete_jobs(worker.conn, [child])
    with pytest.raises(Conflict, match=f"{child}, which was deleted: replay it with from_step='parts'"):
        replay.replay_job(worker.conn, job.id)
    from_step(worker.conn, job.id, "parts", 1, {})
    assert (worker.drain(job)["result"], calls) == (["a", "b", "c"], ["a", "b", "c"] * 2)


def test_cancelled_parent_of_a_deleted_child_is_refused(worker):
    job = start(run_group)
    worker.attempt(job)
    job_actions.cancel(worker.conn, [job.id])
    erasure.delete_jobs(worker.conn, worker.children(job)[:1])
    assert "from_step='parts'" in replay.get_refusal(worker.conn, job.id)


@pytest.mark.parametrize("deletes", [False, True])
def test_children_of_finished_steps_are_neither_needed_nor_replayed(worker, deletes):
    def body():
        durable.run("succeeds", echo.s("a"))
        try:
            durable.run("handled", fails_at_first.s("b"))
        except durable.StepFailed:
            durable.run("fallback", echo.s("fallback"))
        return durable.run("escapes", fails_at_first.s("c"))

    job = start(body)
    assert worker.drain(job)["state"] == "dead"
    *finished, failed = worker.children(job)
    if deletes:
        erasure.delete_jobs(worker.conn, finished)
    assert set(replay.replay_job(worker.conn, job.id)) == {job.id, failed}
    assert (worker.drain(job)["result"], calls) == ("c", ["a", "b", "fallback", "c", "c"])


def test_refusal_of_a_grandchild_refuses_its_ancestors(worker, monkeypatch):
    bodies["run_group"] = run_group
    job = start(lambda: durable.run("inner", plain_task.s("run_group")))
    workflow = worker.drain(job)["workflow"]
    [child] = worker.children(job)
    _, refused, sibling = worker.children(child)
    refuse_replay(monkeypatch, refused)
    for ancestor, step in [(job.id, "inner"), (child, "parts")]:
        with pytest.raises(Conflict, match=rf"{refused}.*\(a check refuses it\).*from_step='{step}'"):
            replay.replay_job(worker.conn, ancestor)
    assert workflow_actions.replay(worker.conn, workflow) == []
    assert replay.replay_job(worker.conn, sibling) == [sibling]
    assert get_states(worker, job, child, refused) == ["dead"] * 3


def test_replay_of_a_child_leaves_its_refused_parent_dead(worker, monkeypatch):
    job = start(lambda: durable.run("child", fails_at_first.s("a")))
    worker.drain(job)
    refuse_replay(monkeypatch, job.id)
    assert replay.replay_jobs(worker.conn, [job.id]) == []
    [child] = worker.children(job)
    assert replay.replay_job(worker.conn, child) == [child]
    worker.drain(job)
    assert get_states(worker, job, child) == ["dead", "succeeded"]


def test_parent_of_an_expired_child_is_refused(worker):
    job = start(lambda: durable.run("child", echo.s(1).set(countdown=100, expires=1000)))
    worker.drain(job)
    worker.conn.execute("UPDATE jobmesh.jobs SET expires_at = now() WHERE parent = %s", [job.id])
    job_actions.expire(worker.conn, 10)
    assert worker.drain(job)["state"] == "dead"
    assert "(its expires_at passed)" in replay.get_refusal(worker.conn, job.id)


def test_parent_of_a_child_of_a_retired_type_is_refused_until_it_is_registered(worker):
    job = start(run_group)
    worker.drain(job)
    retirement.retire_type(worker.conn, app.main, fails_at_first.name)
    refusal = replay.get_refusal(worker.conn, job.id)
    ledger_driver.register(worker.conn, app.main, {name: {} for name in app.job_types()})
    assert "'bodies:bodies.fails_at_first' has been retired" in refusal
    replay.replay_job(worker.conn, job.id)
    assert worker.drain(job)["result"] == ["a", "b", "c"]
