"""An attempt adds children and waits for them, through the workflow's edges."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from harness.ledger_driver import LEASE, add, blocked_sessions, finish, history, row, start
from harness.waiting import eventually
from jobmesh.errors import Conflict, Invalid
from jobmesh.ledger.history import retention
from jobmesh.ledger.jobs import erasure, job_actions, outcomes, replay
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows import waiting
from jobmesh.ledger.workflows.waiting import Wait

PAST = datetime(2020, 1, 1, tzinfo=UTC)
ERROR = '{"type": "Boom", "message": ""}'


def children(*ids, **fields):
    return Wait([NewJob(one, "t", "q", "x", "x", "{}", **fields) for one in ids], [], list(ids))


def parent_of(conn, wait, **fields):
    [job] = add(conn, **fields)
    assert replace_with(conn, job, wait) == "waiting"
    return job


def replace_with(conn, job, wait):
    """End an attempt as `self.replace` does."""
    return finish(
        conn, start(conn, job), "waiting", wait=wait, memo=json.dumps({"replaced_by": wait.awaited})
    )


def states(conn, *ids):
    return [row(conn, one)["state"] for one in ids]


def workflow_states(conn):
    return [state for (state,) in conn.execute("SELECT state FROM jobmesh.workflows")]


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled", "revoked", "expired"])
def test_every_end_of_the_last_child_wakes_the_parent(conn, ending):
    parent = parent_of(conn, children("a", "b"), max_attempts=1)
    finish(conn, start(conn, "a"))
    assert states(conn, parent) == ["waiting"]
    if ending == "revoked":
        job_actions.cancel(conn, ["b"])
    elif ending == "expired":
        conn.execute("UPDATE jobmesh.jobs SET expires_at = %s WHERE id = 'b'", [PAST])
        job_actions.expire(conn, 10)
    else:
        finish(conn, start(conn, "b"), ending)
    woken = start(conn, parent)
    assert woken.retries == 0
    finish(conn, woken)
    assert history(conn, parent) == ["waiting", "succeeded"]
    assert workflow_states(conn) == ["succeeded"]
    assert retention.prune(conn, timedelta(0), timedelta(0)) == 1
    assert row(conn, "a") is None


def test_children_inherit_and_the_parent_holds_nothing(conn):
    later = datetime.now(UTC) + timedelta(hours=1)
    parent = parent_of(conn, children("a", tags=["own"]), tags=["t"], sensitive=True, expires_at=later)
    child = row(conn, "a")
    assert [child[name] for name in ("client", "tenant", "tags", "sensitive", "parent")] == [
        *("internal", "a", ["t", "own"], True, parent)
    ]
    assert (row(conn, parent)["stage"], row(conn, parent)["expires_at"]) == ("blocked", later)
    assert row(conn, parent_of(conn, Wait(), expires_at=later))["expires_at"] is None


def test_a_stale_or_cancelled_attempt_adds_nothing(conn):
    [parent] = add(conn)
    job = start(conn, parent)
    job_actions.cancel(conn, [parent])
    assert finish(conn, job, "waiting", wait=children("a")) == "cancelled"
    assert finish(conn, job, "waiting", wait=children("a")) is None
    assert row(conn, "a") is None


def test_children_that_cannot_be_added_undo_the_outcome(conn, monkeypatch):
    parent, other = add(conn, 2)
    job = start(conn, parent)
    with pytest.raises(Conflict):
        finish(conn, job, "waiting", wait=children("a", other))
    monkeypatch.setattr(waiting, "MAX_JOBS_IN_A_WORKFLOW", 2)
    with pytest.raises(Invalid):
        finish(conn, job, "waiting", wait=children("a", "b"))
    assert (states(conn, parent), row(conn, "a"), workflow_states(conn)) == (["running"], None, [])


def test_a_wait_without_children_lasts_until_the_job_is_woken(conn):
    parent, [unstarted] = parent_of(conn, Wait()), add(conn, blockers=1)
    assert workflow_states(conn) == []
    assert waiting.wake(conn, [parent, unstarted]) == [parent]
    assert states(conn, parent, unstarted) == ["queued", "waiting"]


def test_a_later_wait_replaces_the_earlier_one(conn):
    parent = parent_of(conn, children("a", "b", "c"))
    waiting.wake(conn, [parent])
    job, a = start(conn, parent), start(conn, "a")
    batch = [Outcome(parent, job.token, "waiting", True, wait=Wait(awaited=["a", "b"]))]
    outcomes.record(conn, [*batch, Outcome("a", a.token, "succeeded", True)], LEASE)
    finish(conn, start(conn, "c"))
    assert states(conn, parent) == ["waiting"]
    finish(conn, start(conn, "b"))
    finish(conn, start(conn, parent), "waiting", wait=Wait(awaited=["c"]))
    assert states(conn, parent) == ["queued"]


def test_cancelling_replaying_and_deleting_reach_the_descendants(conn):
    parent = parent_of(conn, children("a", "b"))
    replace_with(conn, "a", children("c"))
    running = start(conn, "b")
    assert job_actions.cancel(conn, [parent]) == ["a", "b", "c", parent]
    assert finish(conn, running, "released") == "cancelled"
    assert states(conn, parent, "a", "c") + workflow_states(conn) == ["cancelled"] * 4
    assert set(replay.replay_jobs(conn, [parent])) == {parent, "a", "b", "c"}
    assert states(conn, parent, "a", "b", "c") == ["waiting", "waiting", "queued", "queued"]
    job_actions.cancel(conn, [parent])
    assert set(erasure.delete_jobs(conn, [parent])) == {parent, "a", "b", "c"}
    assert (row(conn, "c"), workflow_states(conn)) == (None, [])


@pytest.mark.parametrize("replayed", ["parent", "child"])
@pytest.mark.parametrize("blamed", [True, False])
def test_a_parent_is_replayed_with_the_child_that_it_died_of(conn, replayed, blamed):
    parent = parent_of(conn, children("a"))
    finish(conn, start(conn, "a"), "failed", error=ERROR)
    finish(conn, start(conn, parent), "failed", error=ERROR[:-1] + ', "job": "a"}' if blamed else ERROR)
    assert workflow_states(conn) == ["dead"]
    replay.replay_jobs(conn, [parent if replayed == "parent" else "a"])
    alone = ["queued", "dead"] if replayed == "parent" else ["dead", "queued"]
    assert states(conn, parent, "a") == (["waiting", "queued"] if blamed else alone)


def test_replaced_job_is_refused_once_its_replacement_is_deleted(conn):
    parent = parent_of(conn, children("a"))
    finish(conn, start(conn, "a"), "failed", error=ERROR)
    finish(conn, start(conn, parent), "failed", error=ERROR[:-1] + ', "job": "a"}')
    erasure.delete_jobs(conn, ["a"])
    with pytest.raises(Conflict, match=r"its child job a, which was deleted$"):
        replay.replay_job(conn, parent)


def test_a_cancellation_that_races_with_the_wait_reaches_the_children(conn, ledger):
    def cancel():
        with ledger.connection() as other:
            job_actions.cancel(other, [parent])

    [parent] = add(conn)
    job = start(conn, parent)
    with ThreadPoolExecutor(1) as pool, ledger.connection() as watcher:
        with conn.transaction():
            finish(conn, job, "waiting", wait=children("a"))
            cancelling = pool.submit(cancel)
            eventually(lambda: blocked_sessions(watcher))
        cancelling.result()
    assert states(conn, parent, "a") + workflow_states(conn) == ["cancelled"] * 3
