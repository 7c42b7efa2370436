"""A freed concurrency key wakes its next job, and a pass reads no other key's wait list."""

import pytest

from harness.leader_driver import Leader, ids
from harness.ledger_driver import add, add_worker, claim, finish, row
from jobmesh.ledger.dispatch import limits, queues
from jobmesh.ledger.jobs import job_actions
from jobmesh.ledger.registry import workers
from jobmesh_dispatcher.key_waker import LISTS_A_SWEEP

WAITING_FOR_KEYS = """
    INSERT INTO jobmesh.jobs (id, type, queue, client, tenant, args, state, run_at, concurrency_key, lane)
    SELECT 'waits' || n, 't', 'q', 'internal', 'a', '{}', 'queued', now(), n, 'key:1:internal/' || n
    FROM generate_series(1, %s) AS n
"""


@pytest.fixture
def leader(conn):
    return Leader(conn)


def test_a_pass_reads_the_same_whatever_the_number_of_keys(conn, leader):
    add_worker(conn, 1)
    first, second = add(conn, 2, concurrency_key="busy")
    add(conn, 50)
    [running] = claim(conn, leader.admit())
    leader.admit()
    assert (running.id, row(conn, second)["lane"]) == (first, "key:1:internal/busy")
    conn.execute(WAITING_FOR_KEYS, [5000])
    conn.execute("REINDEX TABLE jobmesh.jobs")  # Drops the entries of rows that have moved.
    finish(conn, running)
    add_worker(conn, 2)
    admitted, entries_read = leader.measure_pass()
    assert admitted == [second]
    assert 0 < entries_read < 50


def test_a_new_leader_finds_the_jobs_of_keys_that_were_freed_before_its_time(conn, leader):
    add_worker(conn, 50)
    conn.execute(WAITING_FOR_KEYS, [2 * LISTS_A_SWEEP + 1])
    assert len(leader.run_through()) == 2 * LISTS_A_SWEEP + 1


def test_it_finds_them_in_a_queue_that_never_runs_out_of_other_jobs(conn, leader):
    add_worker(conn, 50)
    conn.execute(WAITING_FOR_KEYS, [2 * LISTS_A_SWEEP + 1])
    add(conn, 1000)
    assert sum(job.id.startswith("waits") for job in leader.run_through(500)) == 2 * LISTS_A_SWEEP + 1


def test_a_new_job_does_not_overtake_those_behind_a_woken_job_that_was_cancelled(conn, leader):
    add_worker(conn, 4)
    _, woken, behind = add(conn, 3, concurrency_key="k")
    [running] = claim(conn, leader.admit())
    finish(conn, running)
    leader.passes.run(conn, (), leader.now)
    assert row(conn, woken)["lane"] == ""
    job_actions.cancel(conn, [woken])
    [new] = add(conn, concurrency_key="k")
    assert ids(claim(conn, leader.admit(0))) == [behind]
    assert row(conn, new)["stage"] == "ready"


@pytest.mark.parametrize("other_jobs", [1, 120])
def test_tenants_that_wait_for_one_key_take_turns_at_it(conn, leader, other_jobs):
    add_worker(conn, 4)
    for tenant in "bc":
        add(conn, 10, tenant=tenant, concurrency_key="shared")
    [running] = claim(conn, leader.admit())
    add(conn, other_jobs, tenant="a")
    finish(conn, running)
    order = "".join(job.tenant for job in leader.run_through(seconds_apart=0) if job.tenant != "a")
    assert order.startswith(("bc" * 8, "cb" * 8)), order


def test_a_job_that_another_limit_holds_back_passes_its_key_on(conn, leader):
    add_worker(conn, 4)
    add(conn, concurrency_key="k")
    add(conn, 20, concurrency_key="k", type="u")
    last = add(conn, concurrency_key="k")
    [running] = claim(conn, leader.admit())
    limits.set_rate(conn, "type", "u", 0.001)
    limits.spend(conn, "type", "u", 1)
    add(conn, 50, priority=0)  # So that the queue is not swept for being idle.
    finish(conn, running)
    assert last[0] in ids(leader.admit(0))


def test_a_paused_queue_does_not_keep_a_key_from_another(conn, leader):
    for queue in "qr":
        add_worker(conn, 4, queue=queue)
    first, *paused = add(conn, 3, concurrency_key="k")
    elsewhere = add(conn, 2, concurrency_key="k", queue="r")
    [running] = claim(conn, leader.admit())
    queues.set_paused(conn, "q", True)
    finish(conn, running)
    assert (running.id, ids(leader.run_through())) == (first, elsewhere)
    queues.set_paused(conn, "q", False)
    assert ids(leader.run_through()) == paused


@pytest.mark.parametrize("had_a_worker", [False, True])
def test_a_job_in_a_queue_without_workers_does_not_hold_its_key(conn, leader, had_a_worker):
    stranded = add(conn, concurrency_key="k")
    if had_a_worker:
        add_worker(conn, 1, name="gone")
        assert ids(leader.admit()) == stranded
        workers.check_out(conn, "gone")
    add_worker(conn, 1, queue="r")
    elsewhere = add(conn, concurrency_key="k", queue="r")
    assert ids(leader.run_through()) == elsewhere
    add_worker(conn, 1)
    assert ids(leader.run_through()) == stranded
