"""Copies of one idempotent claim over HTTP start one set of jobs."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from harness import eventually
from harness.ledger_driver import LEASE, add, blocked_sessions, finish, row
from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.history import retention
from jobmesh.ledger.jobs import claims, http_work
from jobmesh_api.work.claiming import _release_unsent_jobs


def claim_jobs(conn, seed=1, limit=1, queue="q"):
    return http_work.claim(conn, queue=queue, types=["t"], worker="w", limit=limit, seed=seed, lease=LEASE)


def get_tokens(started):
    return {job.id: job.token for job, _, _ in started}


def admit_jobs(conn, job_count, **fields):
    admission.admit(conn, add(conn, job_count, **fields))


@pytest.mark.parametrize("first_transaction", ["claim", "renewal"])
def test_copy_that_overlaps_a_transaction_returns_the_same_attempt(conn, database_url, first_transaction):
    admit_jobs(conn, 2)
    started = claim_jobs(conn) if first_transaction == "renewal" else None
    with connect(database_url) as first, connect(database_url) as second, ThreadPoolExecutor() as threads:
        with first.transaction():
            if started:
                claims.renew(first, [claims.Renewal(started[0].job.id, started[0].job.token)], LEASE)
            else:
                started = claim_jobs(first)
            repeat = threads.submit(claim_jobs, second)
            eventually(lambda: repeat.done() or blocked_sessions(conn))
        assert get_tokens(repeat.result()) == get_tokens(started)


@pytest.mark.parametrize("seed", range(3))
def test_repeated_claim_returns_exactly_its_running_attempts(conn, seed):
    rng, running_by_claim = random.Random(seed), {}
    for step in range(60):
        claim_seed = rng.randrange(step // 3 + 1)
        admit_jobs(conn, rng.randint(1, 2))
        started = claim_jobs(conn, claim_seed, limit=rng.randint(1, 4))
        running = running_by_claim.setdefault(claim_seed, get_tokens(started))
        assert get_tokens(started) == running
        if started and rng.random() < 0.5:
            finish(conn, started[0].job)
            del running[started[0].job.id]


def test_one_seed_claims_on_each_queue(conn):
    for queue in ("q", "r"):
        assert claim_jobs(conn, queue=queue) is None
        admit_jobs(conn, 1, queue=queue)
        assert len(claim_jobs(conn, queue=queue)) == 1


@pytest.mark.parametrize("is_repeated", [False, True])
def test_disconnect_releases_jobs_unless_another_copy_received_them(conn, is_repeated):
    admit_jobs(conn, 2)
    started = claim_jobs(conn)
    if is_repeated:
        claim_jobs(conn)
    _release_unsent_jobs(conn, "q", 1, started)
    assert row(conn, started[0].job.id)["state"] == ("running" if is_repeated else "queued")
    assert [job.is_repeat for job in claim_jobs(conn)] == [is_repeated]


def test_claim_record_is_pruned_only_after_the_longest_wait(conn):
    admit_jobs(conn, 1)
    claim_jobs(conn)
    for age_minutes, expected_count in ((11, 1), (16, 0)):
        conn.execute(
            "UPDATE jobmesh.http_claims SET created_at = now() - %s", [timedelta(minutes=age_minutes)]
        )
        retention.prune(conn, timedelta(0), timedelta(0))
        assert conn.execute("SELECT FROM jobmesh.http_claims").rowcount == expected_count
