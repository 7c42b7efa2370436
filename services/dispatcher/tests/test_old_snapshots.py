"""Dispatch passes while a report or a backup holds a snapshot open."""

from datetime import timedelta

import psycopg
import pytest

from harness import eventually
from harness.leader_driver import Leader, ids
from harness.ledger_driver import add, add_worker, claim, finish, row
from jobmesh.errors import LedgerUnavailable
from jobmesh.ledger.dispatch import admission, recent_jobs
from jobmesh_dispatcher import old_snapshots
from jobmesh_dispatcher.old_snapshots import OldSnapshots


@pytest.fixture
def report(database_url):
    """A transaction whose snapshot is open."""
    with psycopg.connect(database_url) as report:
        report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        report.execute("SELECT 1")
        yield report


@pytest.fixture
def leader(conn, monkeypatch):
    monkeypatch.setattr(recent_jobs, "LAG", timedelta(0))
    add_worker(conn, 4)
    return Leader(conn)


def scan(leader):
    leader.passes.run(leader.conn, (), leader.now)
    leader.passes.bounds = recent_jobs.scan(leader.conn, leader.passes.last_pass_at)


def test_a_pass_reads_none_of_the_dead_rows_that_a_scan_has_passed(conn, leader, report):
    admission.admit(conn, add(conn, 2000))
    conn.execute("UPDATE jobmesh.jobs SET state = 'succeeded', marked_at = NULL, finished_at = now()")
    lone = add(conn)
    admitted, entries_read = leader.measure_pass()
    assert admitted == lone
    assert entries_read > 4000
    scan(leader)
    lone = add(conn)
    admitted, entries_read = leader.measure_pass()
    assert admitted == lone
    assert entries_read < 20


def test_jobs_from_before_the_scan_still_hold_their_keys_and_keep_their_order(conn, leader):
    keyed = add(conn, 3, concurrency_key="k")
    [running] = claim(conn, leader.admit())
    waiting = add(conn, 6)
    scan(leader)
    urgent = add(conn, priority=9)
    ran = ids(leader.run_through())
    finish(conn, running)
    assert ran + ids(leader.run_through()) == urgent + waiting + keyed[1:]


def test_a_backlog_is_read_as_usual_beside_a_queue_that_has_none(conn, leader):
    add_worker(conn, 500, name="large")
    add_worker(conn, 4, queue="r")
    backlog = add(conn, recent_jobs.MAX_LISTED + 1)
    scan(leader)
    assert (leader.passes.bounds.backlogged, leader.passes.bounds.older) == (["q"], [])
    lone = add(conn, queue="r")
    assert sorted(ids(leader.admit())) == backlog[:504] + lone
    assert leader.admit() == []


def test_a_job_that_is_committed_long_after_it_was_due_is_found_by_the_next_scan(conn, leader):
    scan(leader)
    late = add(conn)
    conn.execute("UPDATE jobmesh.jobs SET run_at = now() - interval '1 minute'")
    assert leader.admit() == []
    scan(leader)
    assert ids(leader.admit()) == late


def test_a_timer_comes_due_whether_it_was_set_before_the_scan_or_after(conn, leader):
    leader.one_pass()  # The scan's `since` is the time of this pass, so it precedes both timers' `run_at`.
    before = add(conn, delay_seconds=0.01)
    leader.passes.bounds = recent_jobs.scan(conn, leader.passes.last_pass_at)
    after, admitted = add(conn, delay_seconds=0.01), []
    eventually(lambda: admitted.extend(ids(leader.admit())) or sorted(admitted) == before + after)


def test_a_timer_that_was_overdue_at_the_scan_is_admitted_after_the_next_scan(conn, leader):
    leader.one_pass()
    [overdue] = add(conn, delay_seconds=60)
    conn.execute("UPDATE jobmesh.jobs SET run_at = now() - interval '1 minute'")
    leader.passes.bounds = recent_jobs.scan(conn, leader.passes.last_pass_at)
    assert leader.admit() == []
    assert row(conn, overdue)["state"] == "queued"
    scan(leader)
    assert ids(leader.admit()) == [overdue]


def test_bounds_are_kept_only_while_a_snapshot_is_old_and_they_can_be_renewed(
    conn, ledger, leader, report, monkeypatch
):
    def look():
        add(conn)  # The age shows only once other transactions have gone by.
        watch.run()
        return leader.passes.bounds

    def fail(*_):
        raise LedgerUnavailable("too slow")

    monkeypatch.setattr(old_snapshots, "OLD_SECONDS", 0.3)
    leader.one_pass()
    watch = OldSnapshots(ledger, lambda: leader.passes)
    eventually(look)
    assert watch.age_seconds > 0.3
    with monkeypatch.context() as patch:
        patch.setattr(recent_jobs, "transaction_ids", fail)
        with pytest.raises(LedgerUnavailable):
            look()
    assert leader.passes.bounds is None
    eventually(look)
    report.rollback()
    eventually(lambda: look() is None and watch.age_seconds < 0.3)
