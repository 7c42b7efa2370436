"""When a batch is admitted, and which jobs join it. The test plays the worker."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from harness.ledger_driver import LEASE, add, add_worker, claim_for, finish, row
from jobmesh.ledger.dispatch import limits, queues, snapshots
from jobmesh.ledger.jobs import job_actions
from jobmesh.ledger.jobs.batch_claims import claim_batch
from jobmesh.ledger.registry import apps
from jobmesh.ledger.registry.types import RegisteredType
from jobmesh_dispatcher.dispatch_pass import DispatchPasses

SIZE = 5


@pytest.fixture(autouse=True)
def batched(conn):
    types = [RegisteredType("t", "q", {}, batch_size=SIZE, batch_seconds=600)]
    apps.register(conn, apps.AppVersion("a", "1", types), ["q"], LEASE)
    add_worker(conn, 2)


def admit(conn):
    passes, dispatches = DispatchPasses(), []
    while (result := passes.run(conn, {"q"}, 0)).dispatches or result.moved:
        dispatches += result.dispatches
    return dispatches


def take(conn, claim):
    return claim_batch(conn, claim, SIZE, "worker", LEASE, "a")


def batches(conn):
    return [[job.id for job in take(conn, claim_for(one))] for one in admit(conn)]


def age(conn):
    conn.execute("UPDATE jobmesh.jobs SET run_at = %s", [datetime.now(UTC) - timedelta(hours=1)])


def test_jobs_wait_until_there_are_enough_and_hold_up_no_other_type(conn):
    ids = add(conn, SIZE - 1, app="a")
    other = add(conn, type="u", app="a")
    assert [one.id for one in admit(conn)] == other
    assert 590 < snapshots.read(conn).timer_in_seconds <= 600
    ids += add(conn, 2, app="a")
    assert batches(conn) == [ids[:SIZE]]


def test_the_oldest_job_flushes_its_batch_which_fills_until_it_is_claimed(conn):
    ids = add(conn, 2, app="a")
    age(conn)
    [first] = admit(conn)
    ids += add(conn, app="a")
    assert [job.id for job in take(conn, claim_for(first))] == ids


def test_a_batch_takes_one_slot_and_one_start_of_a_rate_limit(conn):
    ids = add(conn, 2 * SIZE, app="a")
    limits.set_rate(conn, "type", "t", 0.001)
    assert batches(conn) == [ids[:SIZE]]
    assert batches(conn) == []
    assert sum(group.jobs for group in snapshots.read(conn).admitted if not group.joined) == 1


def test_a_repeated_claim_gives_the_same_jobs_and_tokens(conn):
    add(conn, 2 * SIZE, app="a")
    claim = claim_for(admit(conn)[0])
    once, again = ({(job.id, job.token, job.attempt) for job in take(conn, claim)} for _ in range(2))
    assert once == again
    assert len({token for _, token, _ in once}) == SIZE


def test_a_cancelled_first_job_strands_no_other_and_a_pause_starts_none(conn):
    ids = add(conn, SIZE + 1, app="a")
    [first] = admit(conn)
    job_actions.cancel(conn, [first.id])
    assert take(conn, claim_for(first)) == []
    [second] = admit(conn)
    queues.set_paused(conn, "q", True)
    assert take(conn, claim_for(second)) == []
    queues.set_paused(conn, "q", False)
    assert batches(conn) == [ids[1:]]


@pytest.mark.parametrize("seed", range(3))
def test_every_job_runs_once_with_its_own_client_and_within_its_key(conn, seed):
    pick = random.Random(seed).choice
    ids = [
        add(
            conn,
            app="a",
            client=pick("xy"),
            tenant=pick("abc"),
            priority=pick([1, 5]),
            concurrency_key=pick([None, None, "k", "l"]),
        )[0]
        for _ in range(60)
    ]
    age(conn)
    ran = []
    while running := [take(conn, claim_for(one)) for one in admit(conn)]:
        jobs = [job for batch in running for job in batch]
        keys = [(job.client, key) for job in jobs if (key := row(conn, job.id)["concurrency_key"])]
        assert len(keys) == len(set(keys))
        assert all(len(batch) <= SIZE and len({job.client for job in batch}) <= 1 for batch in running)
        ran += [job.id for job in jobs if finish(conn, job) == "succeeded"]
    assert sorted(ran) == ids
