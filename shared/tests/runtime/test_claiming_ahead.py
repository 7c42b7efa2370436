"""What claiming ahead must not change. Each test forces one race with a job that is held for a slot."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psycopg
import pytest

from harness.claim_loop_driver import CONFIG, Worker
from harness.ledger_driver import LEASE, add, claim, finish, history, row, start
from jobmesh.ledger.dispatch import admission, controls, limits, queues, repair
from jobmesh.ledger.history.audit import ON_THE_DATABASE
from jobmesh.ledger.jobs import bulk, claims, held_jobs, job_actions
from jobmesh.ledger.jobs.listing import JobFilter
from jobmesh.ledger.registry.apps import AppVersion
from jobmesh.ledger.registry.types import RegisteredType
from jobmesh.ledger.transitions import START_WITHIN_SECONDS
from jobmesh.runtime.claiming_ahead import AHEAD_SECONDS, SHORT_JOB_SECONDS, AheadLimit
from jobmesh.runtime.deliveries import Disposition
from jobmesh.runtime.lease_renewer import LeaseRenewer


@pytest.fixture
def clock(monkeypatch):
    """The worker's clock. It stands still, except while somebody waits for the held jobs."""
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 0.001)
    for module in (
        "runtime.claim_loop",
        "runtime.attempt",
        "runtime.lease_renewer",
        "ledger.jobs.held_jobs",
    ):
        monkeypatch.setattr(f"jobmesh.{module}.time", clock)
    return clock


@pytest.fixture
def worker(conn, clock):
    """A worker that has just ended three short jobs, and whose slots are all taken again."""
    worker = Worker(conn)
    worker.deliver(add(conn, 6))
    worker.succeed("1", "2", "3")
    worker.settled.clear()
    return worker


def held(worker):
    return [attempt.job.id for attempt in worker.held]


def lose_the_worker(conn):
    return repair.recover_lapsed(conn, datetime.now(UTC) + 2 * LEASE, 100)


def test_the_limit_is_the_number_of_short_jobs_that_have_just_ended():
    limit = AheadLimit()
    for run_seconds in (0, 0, SHORT_JOB_SECONDS):
        limit.record(run_seconds, 10)
    assert [limit.jobs(now) for now in (10, 10 + 2 * AHEAD_SECONDS)] == [2, 0]


def test_a_slot_starts_a_held_job_with_no_commit_in_between(conn, worker, clock):
    ids = add(conn, 5)
    worker.deliver(ids)
    assert held(worker) == ids[:3]
    claimed_at = row(conn, ids[0])["started_at"]
    clock.now += 0.001
    worker.conn = None
    with pytest.raises(AttributeError):
        worker.succeed("1")
    assert worker.running[-1].job.id == ids[0]
    worker.conn = conn
    worker.succeed("1", "2", "3")
    assert history(conn, ids[0]) == ["succeeded"]
    assert row(conn, ids[0])["started_at"] == claimed_at + timedelta(seconds=0.001)


def test_a_held_job_that_gets_no_slot_in_time_goes_back_without_an_attempt(conn, worker, clock):
    [job] = add(conn)
    worker.deliver([job])
    assert not worker.held[0].is_too_late()
    clock.sleep(START_WITHIN_SECONDS)
    assert worker.held[0].is_too_late()
    assert job not in worker.succeed("1")
    assert [row(conn, job)[column] for column in ("stage", "attempt", "losses")] == ["ready", 0, 0]
    assert history(conn, job) == []
    assert (job, Disposition.ACK) in worker.settled


def test_no_held_job_starts_once_a_pause_has_returned(conn, worker):
    ids = add(conn, 3)
    worker.deliver(ids)
    assert held(worker) == ids
    queues.set_paused(conn, "q", True)
    assert worker.succeed("1", "2", "3") == []
    assert [(row(conn, job)["stage"], history(conn, job)) for job in ids] == [("ready", [])] * 3


def test_nor_does_one_whose_claim_was_answered_only_after_the_pause(conn, worker, monkeypatch):
    def pause_before_the_reply(*args, claim=claims.claim):
        claimed = claim(*args)
        queues.set_paused(conn, "q", True)
        return claimed

    monkeypatch.setattr(claims, "claim", pause_before_the_reply)
    ids = add(conn)
    worker.deliver(ids)
    assert held(worker) == ids
    assert worker.succeed("1", "2", "3") == []


def test_nor_one_whose_claim_had_to_be_repeated_after_the_pause(conn, worker, monkeypatch):
    def lose_reply(*args, claim=claims.claim):
        monkeypatch.setattr(claims, "claim", claim)
        claim(*args)
        raise psycopg.OperationalError

    monkeypatch.setattr(claims, "claim", lose_reply)
    [job] = add(conn)
    with pytest.raises(psycopg.OperationalError):
        worker.deliver([job])
    queues.set_paused(conn, "q", True)
    assert worker.succeed("1", "2", "3") == []
    worker.succeed()
    assert (row(conn, job)["stage"], row(conn, job)["attempt"]) == ("ready", 0)


def test_a_job_that_is_cancelled_before_its_claim_is_dropped_and_holds_up_no_other(conn, worker):
    ids = add(conn, 6)
    worker.deliver(ids)
    job_actions.cancel(conn, ids[3:4], running=False)
    worker.succeed("1")
    worker.succeed()
    assert held(worker) == [*ids[1:3], *ids[4:]]
    assert (row(conn, ids[3])["state"], row(conn, ids[3])["attempt"]) == ("cancelled", 0)


@pytest.mark.parametrize("running", [True, False])
def test_a_held_job_does_not_start_once_its_cancellation_has_returned(conn, worker, running):
    [job] = add(conn)
    worker.deliver([job])
    job_actions.cancel(conn, [job], running)
    held_jobs.wait_for_cancelled(conn)
    assert job not in worker.succeed("1")
    assert (row(conn, job)["state"], history(conn, job)) == ("cancelled", [])


def test_nor_after_a_bulk_cancellation(conn, worker):
    [job] = add(conn, tags=["mistake"])
    worker.deliver([job])
    assert bulk.apply(conn, ON_THE_DATABASE, "cancel", JobFilter(tag="mistake")).count == 1
    assert job not in worker.succeed("1")
    assert row(conn, job)["state"] == "cancelled"


def test_one_that_has_just_started_is_left_to_finish_if_that_was_asked(conn, worker):
    [job] = add(conn)
    worker.deliver([job])
    assert job in worker.succeed("1")
    job_actions.cancel(conn, [job], running=False)
    assert claims.renew(conn, [worker.running[-1].renewal()], LEASE) == {worker.running[-1].job.token: False}
    assert finish(conn, worker.running[-1].job, "retried") == "retrying"


def test_no_held_job_starts_once_a_new_rate_limit_has_returned(conn, worker):
    worker.deliver(add(conn, 3))
    controls.set_queue_rate(conn, ON_THE_DATABASE, "q", 0.001)
    assert worker.succeed("1", "2", "3") == []


@pytest.mark.parametrize("limit", [("queue", "q"), ("type", "t")])
def test_a_job_under_a_rate_limit_spends_its_allowance_only_when_it_has_a_slot(conn, worker, limit):
    limits.set_rate(conn, *limit, 0.001)
    ids = add(conn, 2)
    worker.deliver(ids)
    assert held(worker) == []
    assert limits.lock(conn, ["q"], ["t"])[limit].allowance == 1
    assert worker.succeed("1", "2", "3") == ids[:1]
    assert row(conn, ids[1])["stage"] == "ready"


def test_a_job_that_could_expire_while_it_is_held_is_not_claimed_ahead(conn):
    for seconds, taken in [(START_WITHIN_SECONDS / 2, False), (3600, True)]:
        [one] = admission.admit(conn, add(conn))
        with conn.transaction():  # In which `now()` stands still.
            query = "UPDATE jobmesh.jobs SET expires_at = now() + %s WHERE id = %s"
            conn.execute(query, [timedelta(seconds=seconds), one.id])
            assert bool(claims.claim(conn, [claims.Claim(one.id, one.number, 1, True)], "w", LEASE)) is taken


def test_nor_is_a_step_whose_expiry_only_its_first_attempt_can_check(conn, worker):
    worker.deliver(add(conn, options={"celery": {"may_wait_seconds": 60}}))
    assert held(worker) == []


def test_a_job_that_is_claimed_ahead_does_not_take_the_slot_of_a_batch(conn, clock):
    batched = RegisteredType("batched", "q", {}, batch_size=10)
    time_limits = dict.fromkeys(("t", "batched"), (None, None))
    worker = Worker(conn, replace(CONFIG, time_limits=time_limits, version=AppVersion("app", "1", [batched])))
    worker.deliver(add(conn, 3))
    batch, single = add(conn, type="batched"), add(conn)
    worker.deliver(batch + single)
    assert worker.succeed("1")[-1:] == batch
    worker.succeed()
    assert held(worker) == single


def test_a_workers_death_is_charged_only_to_the_jobs_that_had_slots(conn, worker):
    running, waiting = worker.succeed(), add(conn, 2)
    worker.deliver(waiting)
    lose_the_worker(conn)
    assert [(history(conn, job), row(conn, job)["losses"]) for job in running] == [(["lost"], 1)] * 3
    assert [(history(conn, job), row(conn, job)["losses"]) for job in waiting] == [(["released"], 0)] * 2


def test_a_held_job_counts_as_started_once_it_has_run_for_a_moment(conn, worker, clock, database_url):
    [job] = add(conn)
    worker.deliver([job])
    assert job in worker.succeed("1")
    renewer = LeaseRenewer(database_url, CONFIG, LEASE, lambda: worker.running)
    clock.sleep(SHORT_JOB_SECONDS)
    renewer.tick()
    renewer.connection.close()
    lose_the_worker(conn)
    assert (history(conn, job), row(conn, job)["losses"]) == (["lost"], 1)


def test_a_job_that_kills_its_worker_at_once_is_claimed_ahead_only_once_and_goes_dead(conn, worker):
    [poison] = add(conn)
    worker.deliver([poison])
    lose_the_worker(conn)
    while admitted := admission.admit(conn, [poison]):
        assert claims.claim(conn, [claims.Claim(poison, admitted[0].number, 1, True)], "w", LEASE) == {}
        claim(conn, admitted)
        lose_the_worker(conn)
    assert (row(conn, poison)["state"], history(conn, poison)) == ("dead", ["released"] + ["lost"] * 4)


def test_a_retry_waits_for_a_free_slot_and_keeps_its_place(conn, worker):
    [retry], later = add(conn), add(conn)
    finish(conn, start(conn, retry), "released")
    worker.deliver([retry])
    worker.deliver(later)
    assert held(worker) == []
    assert worker.succeed("1")[-1] == retry
    assert held(worker) == later


def test_nothing_is_claimed_ahead_of_or_beside_a_job_that_must_run_alone(conn, worker):
    before, isolated, after = add(conn, 3)
    conn.execute("UPDATE jobmesh.jobs SET losses = 2 WHERE id = %s", [isolated])
    worker.deliver([before, isolated, after])
    assert worker.succeed("1", "2", "3") == [before]
    assert (worker.succeed("1"), held(worker)) == ([isolated], [])
    assert worker.succeed("1") == [after]


def test_an_outcome_that_comes_after_the_lease_ran_out_runs_no_hooks(conn, worker):
    [job] = add(conn)
    worker.deliver([job])
    worker.succeed("1", "2", "3")
    confirmed = []
    worker.running[0].confirm_commit = confirmed.append
    lose_the_worker(conn)
    worker.succeed("1")
    assert (confirmed, history(conn, job)) == ([None], ["released"])
