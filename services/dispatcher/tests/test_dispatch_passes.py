"""What enters the broker, and in which order. The test plays the workers, and sets the clock."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from harness import eventually
from harness.leader_driver import Leader, ids
from harness.ledger_driver import LEASE, add, add_worker, claim, finish, start
from jobmesh.ledger.connection import connect, connect_for_loop
from jobmesh.ledger.dispatch import admission, limits, queues, recent_jobs, repair, snapshots
from jobmesh.ledger.history import dead_letters, retention
from jobmesh.ledger.jobs import claims, job_actions, replay
from jobmesh_dispatcher.dispatch_pass import DispatchPasses


@pytest.fixture
def leader(conn):
    return Leader(conn)


def published(conn):
    return sum(group.jobs for group in snapshots.read(conn).admitted if not group.running)


def test_one_dispatcher_leads_until_the_server_times_its_stalled_connection_out(conn, database_url):
    with connect(database_url) as stalled:
        assert admission.try_to_lead(stalled, LEASE)
        assert not admission.try_to_lead(conn, LEASE)
        assert admission.try_to_lead(stalled, timedelta(seconds=0.1))
        eventually(lambda: admission.try_to_lead(conn, LEASE))
        with pytest.raises(Exception, match=r"idle-session timeout|closed the connection"):
            admission.admit(stalled, add(conn))
    assert published(conn) == 0


def test_the_window_is_the_free_slots_and_never_nothing(conn, leader):
    waiting = add(conn, 20)
    assert ids(leader.admit()) == waiting[:1]
    add_worker(conn, 4)
    assert ids(leader.admit()) == waiting[1:4]
    conn.execute("UPDATE jobmesh.jobs SET state = 'running', token = seq WHERE marked_at IS NOT NULL")
    assert ids(leader.admit()) == waiting[4:5]
    assert leader.admit() == []


def test_the_window_grows_with_claims_and_is_taken_back_when_jobs_turn_slow(conn, leader):
    add(conn, 500)
    add_worker(conn, 4)
    sizes = []
    for _ in range(5):
        dispatches = leader.admit(0.01)
        sizes.append(len(dispatches))
        for job in claim(conn, dispatches):
            finish(conn, job)
    assert sizes == [4, 8, 16, 32, 64]
    window = leader.admit(0.01)
    leader.admit(2)
    assert published(conn) == 4
    assert ids(claim(conn, window)) == ids(window[:4])


def test_higher_priority_goes_first_and_then_the_oldest(conn, leader):
    add_worker(conn, 3)
    low, normal, urgent = (add(conn, 4, priority=priority) for priority in (0, 5, 9))
    assert ids(leader.admit()) == urgent[:3]
    admission.withdraw(conn, urgent)
    assert ids(leader.run_through()) == urgent + normal + low


def test_an_urgent_job_takes_the_place_of_one_that_is_already_in_the_broker(conn, leader):
    add_worker(conn, 1)
    start(conn, *add(conn))
    add(conn, 5)
    ahead = leader.admit()
    urgent = add(conn, priority=9)
    assert ids(claim(conn, ahead + leader.admit(0))) == urgent


def test_tenants_take_turns(conn, leader):
    add_worker(conn, 1)
    for tenant, how_many in (("big", 50), ("a", 2), ("z", 3)):
        add(conn, how_many, tenant=tenant)
    tenants = [job.tenant for job in leader.run_through(10)]
    assert tenants == ["a", "big", "z", "a", "big", "z", "big", "z", "big", "big"]


def test_tenants_take_turns_behind_a_rate_limit_too(conn, leader):
    add_worker(conn, 10)
    add(conn, 100, tenant="digests")
    limits.set_rate(conn, "type", "t", 0.01)
    assert len(leader.run_through()) == 1
    reset = add(conn, tenant="resets")
    unlimited = add(conn, tenant="digests", type="u")
    assert ids(leader.run_through()) == unlimited
    conn.execute("UPDATE jobmesh.rate_limits SET next_at = now()")
    assert ids(leader.run_through()) == reset


def test_a_busy_key_takes_no_slot_and_blocks_no_other(conn, leader):
    add_worker(conn, 4)
    slow = add(conn, 3000, concurrency_key="slow", concurrency_limit=2)
    others = add(conn, concurrency_key="quick") + add(conn, concurrency_key="slow", client="other")
    running = claim(conn, leader.admit())
    assert sorted(ids(running)) == slow[:2] + others
    assert leader.admit() == []
    finish(conn, running[0])
    assert ids(leader.admit()) == slow[2:3]


def test_retries_do_not_bring_back_a_wait_list_for_each_key_that_was_once_busy(conn, leader):
    add_worker(conn, 4)
    for key in "abc":
        add(conn, 2, concurrency_key=key)
    while started := claim(conn, leader.admit()):
        for job in started:
            finish(conn, job, "retried", delay_seconds=3600)
    conn.execute("UPDATE jobmesh.jobs SET run_at = now()")
    assert admission.promote_due(conn, 10) == 6
    assert snapshots.read(conn).key_groups == []


def test_a_cancelled_job_holds_its_key_until_it_has_stopped(conn, leader):
    add_worker(conn, 4)
    add_worker(conn, 4, queue="r")
    add(conn, concurrency_key="account")
    elsewhere = add(conn, concurrency_key="account", queue="r")
    [running] = claim(conn, leader.admit())
    job_actions.cancel(conn, [running.id])
    assert leader.admit() == []
    finish(conn, running, "cancelled")
    assert ids(leader.admit()) == elsewhere


def test_a_type_waits_for_a_worker_that_knows_it(conn, leader):
    add_worker(conn, 2)
    new = add(conn, 3, type="new")
    old = add(conn, 3)
    assert ids(leader.run_through()) == old
    add_worker(conn, 2, types=["t", "new"], name="deployed")
    assert ids(leader.run_through()) == new


def test_nothing_is_admitted_to_a_paused_queue_or_before_its_time(conn, leader):
    add_worker(conn, 5)
    due, later = add(conn), add(conn, delay_seconds=3600)
    queues.set_paused(conn, "q", True)
    assert leader.admit() == []
    queues.set_paused(conn, "q", False)
    assert ids(leader.admit()) == due
    conn.execute("UPDATE jobmesh.jobs SET run_at = now() WHERE id = %s", later)
    assert ids(leader.admit()) == later


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_jobs_drains_within_its_keys_limits(conn, leader, seed):
    chance = random.Random(seed)
    limit_of = {"one": 1, "three": 3}
    keys = {}
    for _ in range(40):
        key = chance.choice([None, *limit_of])
        fields = {"queue": chance.choice("qr"), "type": chance.choice("tu"), "tenant": chance.choice("abc")}
        fields |= {"priority": chance.choice([1, 5]), "concurrency_key": key}
        keys |= dict.fromkeys(
            add(conn, chance.randint(1, 4), concurrency_limit=limit_of.get(key, 1), **fields), key
        )
    for queue in "qr":
        add_worker(conn, 4, queue=queue)

    in_broker, running, ended = [], [], []
    for _ in range(2000):
        if chance.random() < 0.05:
            leader.passes = DispatchPasses()  # Another dispatcher takes over.
        if seed % 2 and leader.passes.last_pass_at and chance.random() < 0.3:  # As under an old snapshot.
            leader.passes.bounds = recent_jobs.scan(conn, leader.passes.last_pass_at + recent_jobs.LAG)
        in_broker += leader.admit(chance.choice([0.1, 2]))
        delivered, in_broker = in_broker[:3], in_broker[3:]
        running += claim(conn, delivered + chance.sample(delivered, len(delivered) // 2)) if delivered else []
        at_once = Counter(keys[job.id] for job in running)
        assert all(at_once[key] <= limit for key, limit in limit_of.items())
        chance.shuffle(running)
        for _ in range(chance.randint(0, len(running))):
            ended.append(running[-1].id)
            finish(conn, running.pop())
        if len(ended) == len(keys):
            break
    assert sorted(ended) == sorted(keys)


def test_statements_planned_on_an_empty_table_read_little_of_a_large_one(database_url):
    def everything():
        job = start(conn, *add(conn))
        claims.renew(conn, [claims.Renewal(job.id, job.token)], LEASE)
        finish(conn, job, "failed")
        dead_letters.archive(conn, [dead_letters.DeadLetter("q", "rejected", job.id, 1, "{}", "")])
        dead_letters.take_overdue(conn, LEASE, 10)
        job_actions.cancel(conn, replay.replay_jobs(conn, [job.id]))
        add(conn, 3, concurrency_key="k")
        dispatches = leader.admit()
        claims.decline(conn, [claims.Claim(job.id, 0, 0)])
        for started in claim(conn, dispatches + dispatches):
            finish(conn, started, "snoozed")
        job_actions.expire(conn, 10)
        repair.recover_lapsed(conn, repair.check_in(conn, "dispatcher", LEASE), 10)
        repair.queues_with_unclaimed_jobs(conn, LEASE)
        repair.readmit_lost(conn, "q", LEASE, queue_is_empty=False)
        retention.prune(conn, timedelta(7), timedelta(30))

    with connect_for_loop(database_url) as conn:
        leader = Leader(conn)
        add_worker(conn, 4)
        conn.execute("ALTER TABLE jobmesh.jobs SET (autovacuum_enabled = off)")
        conn.execute("VACUUM ANALYZE jobmesh.jobs")
        for _ in range(3):
            everything()
        conn.execute("""
            INSERT INTO jobmesh.jobs (id, type, queue, client, tenant, args, state, run_at, finished_at)
            SELECT 'bulk' || n, 't', 'q', 'internal', 'tenant' || n % 500, '{}',
                   (ARRAY['queued', 'succeeded', 'scheduled', 'dead'])[n % 4 + 1],
                   now() + (n % 4 = 2)::int * interval '1 day', CASE WHEN n % 2 = 1 THEN now() END
            FROM generate_series(1, 40000) AS n
        """)
        conn.execute("SELECT pg_stat_force_next_flush()")
        with conn.transaction():
            everything()
            [(entries_read,)] = conn.execute("""
                SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
                WHERE relnamespace = 'jobmesh'::regnamespace AND relname LIKE 'jobs%'
            """)
        assert 0 < entries_read < 1000
