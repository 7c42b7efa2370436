"""Unique keys and debounce, in the ledger. The test plays the dispatcher and the worker."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count

import pytest

from harness import eventually
from harness.ledger_driver import add_worker, blocked_sessions, claim, finish, row, start
from jobmesh.errors import Conflict
from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.history import audit, retention
from jobmesh.ledger.jobs import bulk, erasure, job_actions, replay
from jobmesh.ledger.jobs.listing import JobFilter
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows import workflow_actions
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh_dispatcher.dispatch_pass import DispatchPasses

_numbers = count()


def new(n=0, **fields):
    defaults = {"type": "t", "queue": "q", "client": "internal", "tenant": "a", "unique_key": "k"}
    delay = fields.get("debounce_seconds") or 0
    return NewJob(f"u{next(_numbers)}", args=f'{{"n": {n}}}', delay_seconds=delay, **defaults | fields)


def submit(conn, n=0, **fields):
    job = new(n, **fields)
    return job_actions.insert(conn, [job])[job.id]


def admit(conn):
    passes, dispatches = DispatchPasses(), []
    while (result := passes.run(conn, {"q"}, 0)).dispatches or result.moved:
        dispatches += result.dispatches
    return dispatches


def test_a_key_is_taken_until_its_job_has_ended(conn):
    first = submit(conn, 1)
    running = start(conn, first.id)
    assert (submit(conn, 2).id, submit(conn, 2).existed, first.existed) == (first.id, True, False)
    assert row(conn, first.id)["args"] == {"n": 1}
    finish(conn, running, "failed")
    assert not submit(conn).existed


@pytest.mark.parametrize("other", [{"client": "c"}, {"type": "u"}, {"app": "b"}, {"app": None}])
def test_a_key_belongs_to_one_client_type_and_app(conn, other):
    submit(conn, app="a")
    assert not submit(conn, **{"app": "a"} | other).existed


def test_deleting_an_old_job_does_not_free_its_successors_key(conn):
    old = submit(conn)
    finish(conn, start(conn, old.id))
    successor = submit(conn)
    assert erasure.delete_jobs(conn, [old.id]) == [old.id]
    assert submit(conn).id == successor.id


@pytest.mark.parametrize("commits", [False, True])
def test_two_transactions_that_submit_one_key_leave_one_job(conn, database_url, commits):
    with connect(database_url) as one, connect(database_url) as two, ThreadPoolExecutor() as threads:
        with one.transaction(force_rollback=not commits):
            first = submit(one)
            second = threads.submit(submit, two)
            eventually(lambda: blocked_sessions(conn))
        assert (second.result().id == first.id, second.result().existed) == (commits, commits)
    assert conn.execute("SELECT id FROM jobmesh.jobs").fetchall() == [(second.result().id,)]


def test_a_replay_skips_a_taken_key_and_gives_a_free_one_to_the_newest_job(conn):
    dead = []
    for key in "kkll":
        dead.append(submit(conn, unique_key=key).id)
        finish(conn, start(conn, dead[-1]), "failed")
    submit(conn, unique_key="k")
    assert replay.replay_jobs(conn, dead) == dead[3:]
    assert submit(conn, unique_key="l").id == dead[3]


def test_a_sensitive_jobs_key_is_erased_with_its_arguments(conn):
    done = submit(conn, sensitive=True)
    finish(conn, start(conn, done.id))
    expired = submit(conn, sensitive=True, expires_at=done.created_at)
    job_actions.expire(conn, 10)
    assert [row(conn, job.id)["unique_key"] for job in (done, expired)] == [None, None]


def test_debounce_replaces_the_arguments_and_takes_the_job_back_from_the_broker(conn):
    first = submit(conn, 1, debounce_seconds=0, tags=["a"], sensitive=True)
    dispatches = admission.admit(conn, [first.id])
    second = submit(conn, 2, debounce_seconds=60, tags=["b", "a"])
    assert (second.id, second.state, claim(conn, dispatches)) == (first.id, "scheduled", [])
    assert (second.run_at - first.run_at).total_seconds() >= 60
    stored = row(conn, first.id)
    assert (stored["args"], stored["tags"], stored["sensitive"]) == ({"n": 2}, ["a", "b"], True)


def test_a_repeated_request_debounces_nothing(conn):
    first = new(1, debounce_seconds=60)
    job_actions.insert(conn, [first])
    submit(conn, 2, debounce_seconds=60)
    assert job_actions.insert(conn, [first]) == {}
    assert row(conn, first.id)["args"] == {"n": 2}


def test_a_key_that_is_debounced_without_pause_still_runs_by_its_maximum(conn):
    add_worker(conn, 1)
    options = {"debounce_seconds": 60, "debounce_max_seconds": 100}
    submit(conn, 1, **options)
    assert admit(conn) == []
    conn.execute("UPDATE jobmesh.jobs SET created_at = now() - interval '100 seconds'")
    submit(conn, 2, **options)
    dispatches = admit(conn)
    submit(conn, 3, **options)
    assert [job.args for job in claim(conn, dispatches)] == ['{"n": 3}']


def test_calls_during_a_run_make_one_successor_which_waits_through_the_retries(conn):
    add_worker(conn, 2)
    first = submit(conn, 1, debounce_seconds=0)
    running = start(conn, first.id)
    second, third = (submit(conn, n, debounce_seconds=0) for n in (2, 3))
    assert (second.existed, third.id, admit(conn)) == (False, second.id, [])
    finish(conn, running, "retried")
    [retry] = claim(conn, admit(conn))
    assert retry.id == first.id
    finish(conn, retry)
    assert [(job.id, job.args) for job in claim(conn, admit(conn))] == [(second.id, '{"n": 3}')]


def submit_and_fail(conn, n, **fields):
    job_id = submit(conn, n, **fields).id
    finish(conn, start(conn, job_id), "failed")
    return job_id


def assert_superseded(conn, job_id):
    with pytest.raises(Conflict, match="superseded"):
        replay.replay_job(conn, job_id)
    bulk.apply(conn, audit.ON_THE_DATABASE, "replay", JobFilter())
    assert row(conn, job_id)["state"] == "dead"


@pytest.mark.parametrize("submitted_during_run", [False, True])
@pytest.mark.parametrize(
    "newer_state", ["queued", "succeeded", "failed", "cancelled", "deleted", "pruned", "erased"]
)
def test_dead_debounced_job_is_not_replayed_after_newer_call(conn, submitted_during_run, newer_state):
    attempt = start(conn, submit(conn, 1, debounce_seconds=0).id)
    if not submitted_during_run:
        finish(conn, attempt, "failed")
    newer_id = submit(conn, 2, debounce_seconds=0, sensitive=newer_state == "erased").id
    if submitted_during_run:
        finish(conn, attempt, "failed")
    if newer_state == "cancelled":
        job_actions.cancel(conn, [newer_id])
    elif newer_state != "queued":
        finish(conn, start(conn, newer_id), "failed" if newer_state == "failed" else "succeeded")
    if newer_state == "deleted":
        assert erasure.delete_jobs(conn, [newer_id])
    elif newer_state == "pruned":
        retention.prune(conn, timedelta(0), timedelta(days=1))
        assert row(conn, newer_id) is None
    assert_superseded(conn, attempt.id)
    if newer_state == "failed":
        assert row(conn, newer_id)["state"] == "queued"


@pytest.mark.parametrize(
    ("older_options", "newer_options", "is_replayed"),
    [
        ({}, {}, True),
        ({}, {"debounce_seconds": 0}, False),
        ({"debounce_seconds": 0}, {}, False),
        ({"debounce_seconds": 0}, {"debounce_seconds": 0, "client": "other"}, True),
        ({"debounce_seconds": 0}, {"debounce_seconds": 0, "type": "u"}, True),
        ({"debounce_seconds": 0}, {"unique_key": "l", "equivalent_keys": ["k"]}, False),
    ],
)
def test_job_is_superseded_only_by_its_own_key_with_debounce(conn, older_options, newer_options, is_replayed):
    older_id = submit_and_fail(conn, 1, **older_options)
    finish(conn, start(conn, submit(conn, 2, **newer_options).id))
    assert bool(replay.replay_jobs(conn, [older_id])) == is_replayed


def test_debouncing_a_replayed_job_supersedes_jobs_created_after_it(conn):
    [first_id] = job_actions.cancel(conn, [submit(conn, 1).id])
    second_id = submit_and_fail(conn, 2)
    replay.replay_job(conn, first_id)
    assert submit(conn, 3, debounce_seconds=0).id == first_id
    finish(conn, start(conn, first_id), "failed")
    assert replay.replay_jobs(conn, [first_id, second_id]) == [first_id]


def test_children_and_workflow_of_superseded_job_are_not_replayed(conn):
    parent_id = submit(conn, 1, debounce_seconds=0).id
    wait = Wait([NewJob("child", "t", "q", "internal", "a", "{}")], [], ["child"])
    finish(conn, start(conn, parent_id), "waiting", wait=wait)
    newer_id = submit(conn, 2, debounce_seconds=0).id
    finish(conn, start(conn, "child"), "failed")
    finish(
        conn, start(conn, parent_id), "failed", error='{"type": "StepFailed", "message": "", "job": "child"}'
    )
    finish(conn, start(conn, newer_id))
    workflow_actions.replay(conn, row(conn, parent_id)["workflow"], {})
    assert_superseded(conn, "child")
    assert_superseded(conn, parent_id)


def test_replay_that_overlaps_newer_call_is_refused(conn, database_url):
    older_id = submit_and_fail(conn, 1, debounce_seconds=0)
    with connect(database_url) as caller, connect(database_url) as operator, ThreadPoolExecutor() as threads:
        with caller.transaction():
            submit(caller, 2, debounce_seconds=0)
            replayed_ids = threads.submit(replay.replay_jobs, operator, [older_id])
            eventually(lambda: blocked_sessions(conn))
        assert replayed_ids.result() == []


def test_overlapping_copy_of_joined_request_creates_no_job_after_holder_ends(conn, database_url):
    holder = start(conn, submit(conn).id)
    request = new(fingerprint="f")
    with connect(database_url) as first, connect(database_url) as second, ThreadPoolExecutor() as threads:
        with first.transaction():
            assert job_actions.insert(first, [request])[request.id].id == holder.id
            finish(conn, holder)
            repeat = threads.submit(job_actions.insert, second, [request])
            eventually(lambda: blocked_sessions(conn))
        assert repeat.result() == {}
    assert row(conn, request.id) is None


def test_digest_of_request_that_overlaps_erasure_is_erased(conn, database_url):
    holder = start(conn, submit(conn, sensitive=True).id)
    with connect(database_url) as caller, connect(database_url) as worker, ThreadPoolExecutor() as threads:
        with caller.transaction():
            submit(caller, sensitive=True, fingerprint="f", args_digest="d")
            state = threads.submit(finish, worker, holder)
            eventually(lambda: blocked_sessions(conn))
        assert state.result() == "succeeded"
    assert conn.execute("SELECT args_digest FROM jobmesh.unique_requests").fetchall() == [(None,)]


def test_request_records_of_unended_job_are_pruned_by_age(conn):
    for _ in range(3):
        submit(conn, fingerprint="f")
    for age_days, expected_count in ((29, 3), (31, 0)):
        conn.execute("UPDATE jobmesh.unique_requests SET created_at = now() - %s", [timedelta(age_days)])
        retention.prune(conn, timedelta(7), timedelta(30))
        assert conn.execute("SELECT FROM jobmesh.unique_requests").rowcount == expected_count


def sample_job_ids(conn, rng):
    return [
        job_id for (job_id,) in conn.execute("SELECT id FROM jobmesh.jobs ORDER BY seq") if rng.random() < 0.5
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_keys_jobs_never_overlap_and_its_last_arguments_run_last(conn, seed):
    add_worker(conn, 10)
    rng, running, called, ran = random.Random(seed), {}, {}, {}

    def claim_all():
        for job in claim(conn, admit(conn)):
            key = row(conn, job.id)["unique_key"]
            assert key not in running
            assert json.loads(job.args)["n"] >= json.loads(ran.get(key, job.args))["n"]
            running[key], ran[key] = job, job.args
        return running

    for n in range(0, 450, 3):
        step = rng.choice(["call", "call", "claim", "finish", "replay", "delete"])
        if step == "call":
            jobs = [new(n + i, unique_key=rng.choice("kl"), debounce_seconds=0) for i in range(3)]
            assert len(job_actions.insert(conn, jobs)) == 3
            called |= {job.unique_key: job.args for job in jobs}
        elif step == "claim":
            claim_all()
        elif step == "replay":
            replay.replay_jobs(conn, sample_job_ids(conn, rng))
        elif step == "delete":
            erasure.delete_jobs(conn, sample_job_ids(conn, rng))
        elif running:
            kind = rng.choice(["succeeded", "failed", "retried", "released"])
            finish(conn, running.pop(rng.choice(sorted(running))), kind)
    while claim_all():
        finish(conn, running.popitem()[1])
    assert ran == called
