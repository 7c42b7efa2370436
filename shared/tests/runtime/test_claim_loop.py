"""A worker's dealings with the ledger. The test plays the broker and the pool."""

from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import psycopg
import pytest

from harness import eventually
from harness.claim_loop_driver import CONFIG, Worker
from harness.ledger_driver import LEASE, add, finish, history, row
from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.history import dead_letters
from jobmesh.ledger.jobs import claims
from jobmesh.runtime.claiming_ahead import AheadLimit
from jobmesh.runtime.deliveries import Disposition, JobMessage
from jobmesh.runtime.lease_renewer import LeaseRenewer
from jobmesh.runtime.stalled_consumer import StalledConsumerCheck


@pytest.fixture
def worker(conn, monkeypatch):
    """A worker whose jobs are too long to be claimed ahead."""
    monkeypatch.setattr(AheadLimit, "jobs", lambda *_: 0)
    return Worker(conn)


def test_a_delivery_is_claimed_only_into_a_free_slot(conn, worker):
    ids = add(conn, 5)
    assert worker.deliver(ids) == ids[:3]
    assert [row(conn, job)["attempt"] for job in ids] == [1, 1, 1, 0, 0]
    assert worker.succeed("1") == ids[1:4]


def test_a_job_that_waits_too_long_is_given_back_and_its_message_stops_a_busy_slot(conn, worker):
    running, overdue, [fresh] = worker.deliver(add(conn, 3)), add(conn, 2), add(conn)
    worker.deliver(overdue, arrived_at=0)
    worker.deliver([fresh])
    assert [row(conn, job)["stage"] for job in (*overdue, fresh)] == ["ready", "ready", "admitted"]
    assert worker.settled == []
    assert worker.succeed("1") == [*running[1:], fresh]
    assert [job for job, _ in worker.settled] == [running[0], overdue[1]]


def test_a_bundle_does_not_wait_behind_a_job_that_must_run_alone(conn, worker):
    running, isolated, *bundle = add(conn, 4)
    conn.execute("UPDATE jobmesh.jobs SET losses = 2 WHERE id = %s", [isolated])
    worker.deliver([running])
    worker.deliver([isolated], arrived_at=0)
    worker.deliver(bundle, bundled=True, arrived_at=0)
    assert [row(conn, job)["stage"] for job in bundle] == ["ready"] * 2
    assert worker.settled == [(bundle[0], Disposition.ACK)]
    assert worker.succeed("1") == [isolated]


def test_giving_back_spares_a_job_that_has_been_sent_anew(conn, worker):
    worker.deliver(add(conn, 3))
    [old] = admission.admit(conn, add(conn))
    admission.withdraw(conn, [old.id])
    admission.admit(conn, [old.id])
    worker.deliveries.add(JobMessage([old], old.id, arrived_at=0))
    worker.succeed()
    assert (row(conn, old.id)["stage"], list(worker.deliveries.waiting["q"])) == ("admitted", [])


def test_a_bundle_is_acknowledged_after_its_last_claim_and_a_death_in_it_is_due_at_once(conn, worker):
    ids = add(conn, 4)
    worker.deliver(ids, bundled=True)
    assert worker.settled == []
    worker.succeed("1", "2", "3")
    assert worker.settled == [(ids[0], Disposition.ACK)]
    worker.fail()
    assert worker.settled == [(ids[0], Disposition.ACK)]
    assert [one.id for one in dead_letters.take_overdue(conn, LEASE, 10)] == ids[3:]


def test_a_bundle_that_is_handed_back_while_some_of_its_jobs_run_is_settled_only_once(conn, worker):
    ids = add(conn, 5)
    worker.deliver(ids, bundled=True)
    assert [message.receipt for message in worker.deliveries.drop()] == ids[:1]
    assert (worker.succeed("1", "2", "3"), worker.settled) == ([], [])


def test_outcomes_are_committed_without_waiting_for_a_lock_on_the_next_job(conn, worker, database_url):
    ids = add(conn, 4)
    worker.deliver(ids)
    conn.execute("SET lock_timeout = 50")
    with connect(database_url) as other, other.transaction():
        other.execute("SELECT FROM jobmesh.jobs WHERE id = %s FOR UPDATE", [ids[3]])
        with pytest.raises(psycopg.errors.LockNotAvailable):
            worker.succeed("1")
        assert history(conn, ids[0]) == ["succeeded"]
    assert worker.succeed() == ids[1:]


def test_a_claim_whose_reply_is_lost_starts_the_next_job_once(conn, worker, monkeypatch):
    def lose_reply(*args, claim=claims.claim):
        monkeypatch.setattr(claims, "claim", claim)
        claim(*args)
        raise psycopg.OperationalError

    ids = add(conn, 5)
    worker.deliver(ids)
    monkeypatch.setattr(claims, "claim", lose_reply)
    with pytest.raises(psycopg.OperationalError):
        worker.succeed("1")
    assert worker.succeed() == ids[1:4]
    assert [row(conn, job)["attempt"] for job in ids] == [1, 1, 1, 1, 0]
    assert (history(conn, ids[0]), worker.settled) == (["succeeded"], [(ids[0], Disposition.ACK)])


def test_a_pause_holds_back_the_job_that_would_refill_a_slot(conn, worker):
    ids = add(conn, 4)
    worker.deliver(ids)
    conn.execute("UPDATE jobmesh.queues SET paused = true")
    assert worker.succeed("1") == ids[1:3]
    assert (history(conn, ids[0]), row(conn, ids[3])["stage"]) == (["succeeded"], "ready")


def test_a_consumer_is_stalled_if_it_gets_no_delivery_for_a_free_slot(conn, monkeypatch):
    clock = SimpleNamespace(monotonic=count(step=600).__next__)  # Minutes pass between any two calls.
    monkeypatch.setattr("jobmesh.runtime.stalled_consumer.time", clock)
    stall_check = StalledConsumerCheck(["q", "other"], timedelta(0))
    stall_check.check(conn, ["q"])
    assert not stall_check.is_stalled
    admission.admit(conn, add(conn))
    stall_check.check(conn, ["other"])
    assert not stall_check.is_stalled
    stall_check.check(conn, ["q"])
    assert stall_check.is_stalled

    conn.execute("UPDATE jobmesh.jobs SET marked_at = now() - interval '20 minutes'")
    stall_check.reset()  # If subscribing again did not help, doing so once more would not either.
    stall_check.check(conn, ["q"])
    assert not stall_check.is_stalled


def test_a_job_that_lost_two_workers_runs_alone(conn, worker):
    before, isolated, after = add(conn, 3)
    conn.execute("UPDATE jobmesh.jobs SET losses = 2 WHERE id = %s", [isolated])
    assert worker.deliver([before]) == worker.deliver([isolated]) == [before]
    assert worker.succeed("1") == worker.deliver([after]) == [isolated]
    assert worker.succeed("1") == [after]


def test_a_worker_stops_emptying_itself_for_a_job_that_has_gone_elsewhere(conn, worker):
    before, isolated, after = add(conn, 3)
    conn.execute("UPDATE jobmesh.jobs SET losses = 2 WHERE id = %s", [isolated])
    assert worker.deliver([before]) == worker.deliver([isolated, after]) == [before]
    admission.withdraw(conn, [isolated])
    eventually(lambda: worker.succeed() == [before, after])
    assert worker.settled == [(isolated, Disposition.ACK)]


def test_a_batch_that_times_out_is_tried_again_in_parts(conn, worker):
    ids = add(conn, 3)
    conn.execute("""
        CREATE FUNCTION too_slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF (SELECT count(*) FROM changed WHERE attempt > 0) > 1 THEN RAISE query_canceled; END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER too_slow AFTER UPDATE ON jobmesh.jobs REFERENCING NEW TABLE AS changed
        FOR EACH STATEMENT EXECUTE FUNCTION too_slow()
    """)
    with pytest.raises(psycopg.errors.QueryCanceled):
        worker.deliver(ids)
    assert worker.succeed() == ids
    with pytest.raises(psycopg.errors.QueryCanceled):
        worker.succeed("1", "2", "3")
    worker.succeed()
    assert [history(conn, job) for job in ids] == [["succeeded"]] * 3


def test_an_outcome_that_the_ledger_refuses_fails_alone(conn, worker):
    ids, following = worker.deliver(add(conn, 3)), add(conn, 2)
    worker.deliver(following)
    assert worker.succeed("1", "not JSON", "3") == following
    assert [history(conn, job) for job in ids] == [["succeeded"], ["failed"], ["succeeded"]]
    assert row(conn, ids[1])["error"]["type"] == "NotStorable"
    assert worker.settled == list(
        zip(ids, [Disposition.ACK, Disposition.DEAD_LETTER, Disposition.ACK], strict=True)
    )


def test_no_message_is_settled_before_its_outcome_is_committed(conn, worker, database_url):
    [job] = worker.deliver(add(conn))
    worker.conn = connect(database_url)
    worker.conn.close()
    with pytest.raises(psycopg.OperationalError):
        worker.succeed("1")
    assert worker.settled == []
    worker.conn = conn
    worker.succeed()
    assert (worker.settled, history(conn, job)) == ([(job, Disposition.ACK)], ["succeeded"])


def test_progress_outlasts_a_renewal_that_fails(conn, worker, database_url):
    [job] = worker.deliver(add(conn))
    renewer = LeaseRenewer(database_url, CONFIG, LEASE, lambda: worker.running)
    renewer.connection.attempt(lambda its_own: its_own.close())
    worker.running[0].report("progress", 50)
    renewer.tick()
    assert renewer.connection.outage
    renewer.tick()
    renewer.connection.close()
    assert row(conn, job)["progress"] == 50


@pytest.mark.parametrize(("first_end", "state"), [("succeeded", "succeeded"), ("lost", None)])
def test_hooks_follow_a_commit_whose_reply_was_lost_but_not_a_lost_lease(conn, worker, first_end, state):
    worker.deliver(add(conn))
    [attempt] = worker.running
    confirmed = []
    attempt.confirm_commit = confirmed.append
    finish(conn, attempt.job, first_end)
    worker.succeed("1")
    assert confirmed == [state]
