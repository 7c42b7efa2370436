"""Revocations, saved groups and dropped steps stay with their owner, and last as long as they are needed."""

from datetime import timedelta

import pytest

from harness.ledger_driver import add, finish, row, start
from jobmesh.errors import NotFound
from jobmesh.ledger.history import retention
from jobmesh.ledger.jobs import job_actions, replay, revocations
from jobmesh.ledger.records import ClientRecord, NewJob
from jobmesh.ledger.workflows import saved_groups, workflow_actions
from jobmesh.ledger.workflows.workflow_actions import Edge, NewWorkflow

ANN, BOB = (ClientRecord(name, False, False, [], [], [], b"") for name in ("ann", "bob"))
STAMPS = {"batch": [7, "x"]}


def submit(conn, job_id, client):
    add(conn)
    job_actions.insert(conn, [NewJob(job_id, "t", "q", client.name, "a", "{}")])
    return start(conn, job_id)


def test_a_revoked_id_stops_only_its_clients_job_and_only_once(conn):
    revocations.revoke(conn, ANN, ["own", "other"], {}, False)
    own, other = submit(conn, "own", ANN), submit(conn, "other", BOB)
    assert (own.revoked, other.revoked) == (True, None)
    finish(conn, own, "cancelled")
    replay.replay_jobs(conn, ["own"])
    assert not start(conn, "own").revoked


def test_a_revoked_stamp_stops_only_its_clients_jobs_for_three_hours(conn):
    options = {"celery": {"headers": {"stamps": STAMPS}}}
    [own], [other] = (add(conn, client=one.name, options=options, delay_seconds=60) for one in (ANN, BOB))
    assert revocations.revoke(conn, ANN, [], {"batch": "x"}, False) == [own]
    [later] = add(conn, client="ann")
    assert [revocations.is_revoked_by_stamp(conn, one, STAMPS) for one in (later, other)] == [True, False]
    assert not revocations.is_revoked_by_stamp(conn, later, {"batch": 7})
    conn.execute("UPDATE jobmesh.revocations SET created_at = now() - interval '4 hours'")
    assert not revocations.is_revoked_by_stamp(conn, later, STAMPS)


def test_groups_belong_to_their_client_and_old_records_are_pruned(conn):
    saved_groups.save(conn, ANN, "g", [["g", None], []])
    saved_groups.save(conn, BOB, "g", None)
    assert [saved_groups.restore(conn, one, "g") for one in (ANN, BOB)] == [[["g", None], []], None]
    revocations.revoke(conn, ANN, ["waits", "unknown"], {}, False)
    submit(conn, "waits", ANN)
    conn.execute("UPDATE jobmesh.revocations SET created_at = now() - interval '2 days'")
    retention.prune(conn, timedelta(0), timedelta(0))
    assert conn.execute("SELECT value FROM jobmesh.revocations").fetchall() == [("waits",)]
    with pytest.raises(NotFound):
        saved_groups.restore(conn, ANN, "g")


def test_dropped_steps_fail_no_workflow_and_no_replay_runs_them(conn):
    add(conn)
    jobs = [NewJob(n, "t", "q", "c", "a", "{}", workflow="w", step=n, blockers=int(n != "a")) for n in "abc"]
    workflow_actions.insert(conn, NewWorkflow("w", "c", jobs, [Edge("a", "b", False), Edge("b", "c", False)]))
    finish(conn, start(conn, "a"), dropped=["b"])
    assert [row(conn, one)["error"]["type"] for one in "bc"] == ["StepDropped"] * 2
    assert conn.execute("SELECT state FROM jobmesh.workflows").fetchall() == [("succeeded",)]
    assert workflow_actions.replay(conn, "w") == []
