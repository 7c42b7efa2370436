"""Suspended, sensitive, debounced and batched jobs, where they meet each other and the older features."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import pytest

from harness.ledger_driver import LEASE, add, claim_for, finish, row, start
from jobmesh.errors import Conflict
from jobmesh.ledger.access import clients
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.durable import task_events
from jobmesh.ledger.jobs import erasure, http_work, job_actions, outcomes, owed_results, replay, revocations
from jobmesh.ledger.jobs.batch_claims import claim_batch
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.registry import retirement
from jobmesh.ledger.workflows import waiting, workflow_actions
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.ledger.workflows.workflow_actions import Edge, NewWorkflow
from jobmesh.runtime.attempt import outcome_for
from jobmesh.runtime.batches import ClaimedBatch, execute_batch

PAST = datetime(2020, 1, 1, tzinfo=UTC)


def new(job_id, **fields):
    return NewJob(job_id, "t", "q", "internal", "a", "{}", **fields)


def for_child():
    return Wait([new("child")], [], ["child"])


def internal(conn):
    return next(one for one in clients.every(conn) if one.name == "internal")


@pytest.mark.parametrize("wait", [Wait(events=["approval"]), Wait(seconds=3600)])
def test_a_suspended_job_keeps_its_type_and_queue_from_being_retired(conn, wait):
    [job] = add(conn)
    finish(conn, start(conn, job), "waiting", wait=wait)
    with pytest.raises(Conflict, match=job):
        retirement.retire_type(conn, None, "t")
    with pytest.raises(Conflict, match=job):
        retirement.retire_queue(conn, "q", [])


@pytest.mark.parametrize("sensitive", [True, False])
@pytest.mark.parametrize("ending", ["succeeded", "failed", "expired"])
def test_the_events_of_any_job_are_erased_exactly_when_its_arguments_are(conn, ending, sensitive):
    [job] = add(conn, sensitive=sensitive)
    task_events.send(conn, internal(conn), job, "code", '"123456"', "key")
    if ending == "expired":
        conn.execute("UPDATE jobmesh.jobs SET expires_at = %s", [PAST])
        job_actions.expire(conn, 10)
    else:
        finish(conn, start(conn, job), ending)
    erased = sensitive and ending != "failed"
    assert (row(conn, job)["args"] is None) == erased
    events = conn.execute("SELECT data IS NULL, fingerprint IS NULL FROM jobmesh.task_events")
    assert events.fetchall() == [(erased, erased)]


def test_the_children_of_a_sensitive_job_expire_no_later_than_it_does(conn):
    soon, later, latest = (datetime.now(UTC) + timedelta(hours=hours) for hours in (1, 2, 3))
    children = [new("none"), new("soon", expires_at=soon), new("latest", expires_at=latest)]
    [job] = add(conn, sensitive=True, expires_at=later)
    finish(conn, start(conn, job), "waiting", wait=Wait(children, [], ["none"]))
    assert [row(conn, one.id)["expires_at"] for one in children] == [later, soon, later]
    [plain] = add(conn, expires_at=later)
    finish(conn, start(conn, plain), "waiting", wait=for_child())
    assert row(conn, "child")["expires_at"] is None


def test_a_call_that_renews_a_debounced_job_is_not_expired_with_the_old_one(conn, monkeypatch):
    [job] = add(conn, unique_key="k", expires_at=PAST)
    lock = job_actions.lock_jobs

    def debounce_first(conn, ids):
        assert job_actions.insert(conn, [new("call", unique_key="k", debounce_seconds=60)])["call"].id == job
        return lock(conn, ids)

    monkeypatch.setattr(job_actions, "lock_jobs", debounce_first)
    job_actions.expire(conn, 10)
    assert row(conn, job)["state"] == "scheduled"


@pytest.mark.parametrize("on_end", [False, True])
@pytest.mark.parametrize("awaits", ["event", "child"])
@pytest.mark.parametrize("replayed", ["succeeded", "unfinished"])
def test_a_suspended_failure_handler_goes_on_after_a_replay_of_the_failed_step(
    conn, replayed, awaits, on_end
):
    steps = [
        new(one, workflow="w", step=one, blockers=int(one != "work")) for one in ("work", "undo", "tell")
    ]
    edges = [Edge("work", "undo", True, on_end), Edge("undo", "tell", False)]
    workflow_actions.insert(conn, NewWorkflow("w", "internal", steps, edges))
    finish(conn, start(conn, "work"), "failed")
    finish(
        conn, start(conn, "undo"), "waiting", wait=for_child() if awaits == "child" else Wait(events=["e"])
    )
    replay.replay_job(conn, "work")
    if replayed == "succeeded":
        finish(conn, start(conn, "work"))
    assert [row(conn, one)["state"] for one in ("undo", "tell")] == ["waiting", "waiting"]
    if awaits == "child":
        finish(conn, start(conn, "child"))
    else:
        waiting.wake(conn, ["undo"])
    assert finish(conn, start(conn, "undo")) == "succeeded"
    assert row(conn, "tell")["state"] == "queued"


def test_an_adopted_job_with_children_is_owed_to_its_backend_again_after_a_replay(conn):
    [job] = add(conn, options={"celery": {"adopted": True}})
    finish(conn, start(conn, job), "waiting", wait=for_child())
    job_actions.cancel(conn, [job])
    replay.replay_job(conn, job)
    assert owed_results.page(conn, owed_results.PLAIN_PRODUCERS, "", 10) == [job]


@pytest.mark.parametrize("revoked_comes_first", [False, True])
@pytest.mark.parametrize(("ids", "stamps"), [(["revoked"], {}), ([], {"run": 7})])
def test_a_revoked_job_shares_no_batch(conn, ids, stamps, revoked_comes_first):
    revocations.revoke(conn, internal(conn), ids, stamps, False)
    others = add(conn, 2)
    job_actions.insert(conn, [new("revoked", options={"celery": {"headers": {"stamps": {"run": 7}}}})])
    [first] = admission.admit(conn, ["revoked" if revoked_comes_first else others[0]])
    batch = claim_batch(conn, claim_for(first), 10, "worker", LEASE, None)
    assert [job.id for job in batch] == (["revoked"] if revoked_comes_first else others)


def test_a_job_whose_id_was_revoked_earlier_reaches_no_worker_over_http(conn):
    revocations.revoke(conn, internal(conn), ["revoked"], {}, False)
    [other] = add(conn)
    job_actions.insert(conn, [new("revoked")])
    admission.admit(conn, ["revoked", other])
    started = http_work.claim(conn, queue="q", types=["t"], worker="w", limit=10, seed=1, lease=LEASE)
    assert [one.job.id for one in started] == [other]
    assert row(conn, "revoked")["state"] == "cancelled"


@pytest.mark.parametrize("has_hooks", [False, True])
def test_a_batchs_file_lasts_as_long_as_a_job_whose_result_names_it(conn, has_hooks):
    jobs = writer, keeper, namer, _ = [start(conn, one) for one in add(conn, 4)]
    conn.execute(
        "INSERT INTO jobmesh.files (id, client, name, content_type, job, token) "
        "VALUES ('file', 'internal', 'a.txt', 'text/plain', %s, %s)",
        [writer.id, writer.token],
    )

    def execute(job, commit):
        outcome = outcome_for(job)
        outcome.kind, outcome.files = ("failed", ["file"]) if job is writer else ("succeeded", [])
        outcome.result = '"file"' if job is namer else None
        if has_hooks:
            commit(outcome)
        return outcome

    def state_after_deleting(*some):
        erasure.delete_jobs(conn, [job.id for job in some])
        return conn.execute("SELECT state FROM jobmesh.files").fetchone()[0]

    batch = ClaimedBatch(**asdict(writer), jobs=jobs)
    ended = execute_batch(batch, execute, lambda *_: None, lambda one: outcomes.record(conn, [one], LEASE))
    if not has_hooks:
        outcomes.record(conn, ended.outcomes, LEASE)
    assert state_after_deleting(writer, keeper) == "ready"
    assert state_after_deleting(namer) == "deleted"
