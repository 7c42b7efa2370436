"""The job's state machine, and the rules that close its races, each with its interleaving forced."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from harness import eventually, fresh_database
from harness.ledger_driver import LEASE, add, blocked_sessions, claim, claim_for, finish, history, row, start
from jobmesh.errors import LedgerUnavailable
from jobmesh.ledger import connection
from jobmesh.ledger.connection import connect, outages
from jobmesh.ledger.dispatch import admission, limits, queues, repair, snapshots
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh.ledger.history import dead_letters, retention
from jobmesh.ledger.history.dead_letters import DeadLetter
from jobmesh.ledger.jobs import claims, job_actions, replay
from jobmesh.ledger.jobs.claims import Renewal

LAPSED = timedelta(seconds=-1)
ERROR = '{"type": "ValueError", "message": "no"}'
LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)


def recover(conn):
    return repair.recover_lapsed(conn, repair.check_in(conn, "dispatcher", LEASE), 100)


def dead_letter(job_id, dispatch, reason="rejected"):
    return DeadLetter("q", reason, job_id, dispatch, "{}", "")


def test_a_ledger_without_tables_says_to_migrate():
    with (
        fresh_database(migrated=False) as url,
        pytest.raises(LedgerUnavailable, match="jobmesh migrate"),
        outages(),
        connect(url) as conn,
    ):
        add(conn)


def test_a_reply_that_never_comes_is_an_outage(conn, monkeypatch):
    monkeypatch.setattr(connection, "REPLY_SECONDS", 0.2)
    with pytest.raises(LedgerUnavailable, match="no reply"), outages():
        conn.execute("SELECT pg_sleep(10)")
    assert conn.closed


@pytest.mark.parametrize(
    "change", ["state = 'paused'", "state = 'running'", "state = 'dead'", "token = 1", "finished_at = now()"]
)
def test_the_table_refuses_impossible_rows(conn, change):
    add(conn)
    with pytest.raises(psycopg.IntegrityError):
        conn.execute(f"UPDATE jobmesh.jobs SET {change}")


def test_a_claim_needs_the_job_to_be_admitted(conn):
    [job] = add(conn)
    assert claim(conn, [Dispatch(job, number, "q", "t", False) for number in (0, 1)]) == []


def test_of_two_deliveries_one_starts_the_job(conn):
    [dispatch] = admission.admit(conn, add(conn))
    assert len(claim(conn, [dispatch, dispatch])) == 1
    assert claim(conn, [dispatch]) == []
    assert row(conn, dispatch.id)["attempt"] == 1


def test_an_old_duplicate_cannot_claim_a_retried_job(conn):
    [old] = admission.admit(conn, add(conn))
    finish(conn, *claim(conn, [old]), "retried")
    admission.promote_due(conn, 10)
    [new] = admission.admit(conn, [old.id])
    assert claim(conn, [old]) == []
    assert [job.retries for job in claim(conn, [new])] == [1]


def test_a_claim_and_an_outcome_can_be_repeated_after_a_lost_reply(conn):
    [dispatch] = admission.admit(conn, add(conn))
    one = claim_for(dispatch)
    first, again = (claims.claim(conn, [one], "worker", LEASE)[one.token] for _ in range(2))
    assert first.attempt == again.attempt == 1
    assert [finish(conn, again), finish(conn, again)] == ["succeeded", None]
    assert history(conn, dispatch.id) == ["succeeded"]


def test_a_stale_worker_changes_nothing(conn):
    [job] = add(conn)
    stale = start(conn, job, LAPSED)
    assert [one.state for one in recover(conn)] == ["queued"]
    fresh = start(conn, job)
    before = row(conn, job)
    assert claims.renew(conn, [Renewal(job, stale.token, progress=99)], LEASE) == {}
    assert not claims.still_held(conn, job, stale.token)
    assert finish(conn, stale, result='"stale"') is None
    assert row(conn, job) == before
    assert finish(conn, fresh, result='"fresh"') == "succeeded"
    assert (row(conn, job)["result"], history(conn, job)) == ("fresh", ["lost", "succeeded"])


def test_a_renewal_that_commits_during_repair_saves_the_attempt(conn, database_url):
    job = start(conn, *add(conn), LAPSED)
    with connect(database_url) as worker, connect(database_url) as dispatcher, ThreadPoolExecutor() as pool:
        with worker.transaction():
            claims.renew(worker, [Renewal(job.id, job.token)], LEASE)
            repairing = pool.submit(recover, dispatcher)
            eventually(lambda: blocked_sessions(conn))
        assert repairing.result() == []
    assert finish(conn, job) == "succeeded"


def test_lost_attempts_spend_no_retry_then_run_alone_then_end_the_job(conn):
    [job] = add(conn, max_attempts=1)
    alone = []
    while dispatches := admission.admit(conn, [job]):
        alone.append(dispatches[0].alone)
        claim(conn, dispatches, LAPSED)
        recover(conn)
    assert alone == [False, False, True, True]
    assert (row(conn, job)["state"], row(conn, job)["error"]["type"]) == ("dead", "WorkerLost")
    assert [death.id for death in dead_letters.take_overdue(conn, LEASE, 10)] == [job]


@pytest.mark.parametrize(
    ("kind", "still_alone"), [("retried", False), ("snoozed", False), ("released", True)]
)
def test_an_attempt_that_ends_by_itself_clears_a_job_of_its_losses(conn, kind, still_alone):
    [job] = add(conn)
    for _ in range(2):
        start(conn, job, LAPSED)
        recover(conn)
    finish(conn, start(conn, job), kind)
    admission.promote_due(conn, 10)
    assert [one.alone for one in admission.admit(conn, [job])] == [still_alone]


def test_max_attempts_caps_retries_but_not_snoozes_or_hand_backs_and_a_replay_starts_again(conn):
    [job] = add(conn, max_attempts=2)

    def attempt(kind):
        admission.promote_due(conn, 10)
        return finish(conn, start(conn, job), kind, error=ERROR)

    kinds = ["snoozed", "released", "retried", "snoozed", "retried"]
    assert [attempt(kind) for kind in kinds] == ["scheduled", "queued", "retrying", "scheduled", "dead"]
    assert replay.replay_jobs(conn, [job]) == [job]
    assert [attempt("retried"), attempt("succeeded")] == ["retrying", "succeeded"]
    assert history(conn, job) == [*kinds[:-1], "failed", "retried", "succeeded"]
    assert row(conn, job)["error"] is None
    assert replay.replay_jobs(conn, [job]) == job_actions.cancel(conn, [job]) == []


def test_a_cancelled_job_is_not_claimed(conn):
    dispatches = admission.admit(conn, add(conn))
    assert job_actions.cancel(conn, [dispatches[0].id]) == [dispatches[0].id]
    assert claim(conn, dispatches) == []


@pytest.mark.parametrize(
    ("kind", "state"),
    [("succeeded", "succeeded"), ("retried", "cancelled"), ("snoozed", "cancelled"), ("lost", "cancelled")],
)
def test_cancelling_a_running_job_reaches_its_worker_and_outlives_any_outcome_but_success(conn, kind, state):
    job = start(conn, *add(conn))
    job_actions.cancel(conn, [job.id])
    assert claims.renew(conn, [Renewal(job.id, job.token)], LEASE) == {job.token: True}
    assert finish(conn, job, kind) == state


def test_the_claim_enforces_a_pause_and_withdraws_the_job(conn):
    dispatches = admission.admit(conn, add(conn))
    conn.execute("UPDATE jobmesh.queues SET paused = true")
    assert claim(conn, dispatches) == []
    assert row(conn, dispatches[0].id)["stage"] == "ready"


def test_pausing_waits_for_a_claim_that_is_under_way(conn, database_url):
    first, second = admission.admit(conn, add(conn, 2))
    with connect(database_url) as worker, connect(database_url) as api, ThreadPoolExecutor() as pool:
        with worker.transaction():
            assert claim(worker, [first])
            pausing = pool.submit(queues.set_paused, api, "q", True)
            eventually(lambda: blocked_sessions(conn))
        pausing.result()
    assert [row(conn, one.id)["state"] for one in (first, second)] == ["running", "queued"]
    assert claim(conn, [second]) == []


@pytest.mark.parametrize(("scope", "name"), [("queue", "q"), ("type", "t")])
def test_the_claim_enforces_a_rate_with_no_burst_after_a_stop(conn, scope, name):
    dispatches = admission.admit(conn, add(conn, 20))
    limits.set_rate(conn, scope, name, 0.01)
    conn.execute("UPDATE jobmesh.rate_limits SET next_at = now() - interval '1 day'")
    assert [job.id for job in claim(conn, dispatches[:10])] == [dispatches[0].id]
    assert claim(conn, dispatches[10:]) == []
    assert {row(conn, one.id)["stage"] for one in dispatches[1:]} == {"ready"}


def test_a_deploy_keeps_an_operators_limit_and_replaces_its_own(conn):
    def rate():
        return [limit.per_second for limit in snapshots.read(conn).rates.values()]

    for per_second, declared, expected in [
        (5, True, [5]),
        (6, True, [6]),
        (1, False, [1]),
        (7, True, [1]),
        (None, True, [1]),
        (None, False, []),
    ]:
        limits.set_rate(conn, "type", "t", per_second, declared=declared)
        assert rate() == expected


def test_a_message_is_lost_only_after_a_lease_and_on_evidence(conn):
    def lost(lease=timedelta(0), queue_is_empty=False):
        return repair.readmit_lost(conn, "q", lease, queue_is_empty=queue_is_empty)

    [dispatch] = admission.admit(conn, add(conn))
    assert lost(LEASE, queue_is_empty=True) == []
    assert lost() == []
    assert lost(queue_is_empty=True) == [dispatch]
    start(conn, *add(conn))
    assert lost() == [dispatch]
    assert lost() == []


def test_a_late_dead_letter_leaves_a_replayed_job_alone_and_is_archived_once(conn):
    [job] = add(conn)
    finish(conn, start(conn, job), "failed", error=ERROR)
    replay.replay_jobs(conn, [job])
    before = row(conn, job)
    assert dead_letters.archive(conn, [dead_letter(job, 1), dead_letter(job, 1)]) == [("q", "rejected")]
    assert dead_letters.archive(conn, [dead_letter(job, 1)]) == []
    assert row(conn, job) == before


def test_a_death_without_a_message_is_reported_until_it_is_archived(conn):
    [job] = add(conn)
    finish(conn, start(conn, job), "failed", error=ERROR)
    assert dead_letters.take_overdue(conn, LEASE, 10) == []
    conn.execute("UPDATE jobmesh.jobs SET letter_due = now()")
    for _ in range(2):
        [death] = dead_letters.take_overdue(conn, LAPSED, 10)
    dead_letters.archive(conn, [dead_letter(job, death.number)])
    assert dead_letters.take_overdue(conn, LEASE, 10) == []


def test_a_healthy_job_at_the_delivery_limit_is_no_dead_letter(conn):
    [dispatch] = admission.admit(conn, add(conn))
    strays = [dead_letter(None, None, "delivery_limit"), dead_letter("pruned", 1)]
    archived = dead_letters.archive(conn, [dead_letter(dispatch.id, 1, "delivery_limit"), *strays])
    assert archived == [("q", "delivery_limit"), ("q", "rejected")]
    assert repair.readmit_lost(conn, "q", timedelta(0), queue_is_empty=True) == [dispatch]


def test_an_expired_job_never_starts_and_its_sensitive_arguments_are_erased(conn):
    secret = {"args": '{"token": "s3cret"}', "sensitive": True, "expires_at": datetime.now(UTC) + LEASE}
    published, retrying, dead, running = add(conn, 4, **secret)
    dispatches = admission.admit(conn, [published])
    finish(conn, start(conn, retrying), "retried", delay_seconds=60)
    finish(conn, start(conn, dead), "failed", error=ERROR)
    start(conn, running)
    assert job_actions.expire(conn, 10) == 0
    conn.execute("UPDATE jobmesh.jobs SET expires_at = now()")

    assert claim(conn, dispatches) == admission.admit(conn, [published]) == []
    assert [job_actions.expire(conn, 10), job_actions.expire(conn, 10)] == [3, 0]
    ended = [row(conn, job) for job in (published, retrying, dead)]
    assert [(job["state"], job["args"]) for job in ended] == [("cancelled", None)] * 2 + [("dead", None)]
    assert row(conn, running)["state"] == "running"
    before = row(conn, dead)
    assert replay.replay_jobs(conn, [dead]) == []
    assert row(conn, dead) == before


def test_sensitive_arguments_are_erased_by_success_and_kept_for_a_replay(conn):
    [job] = add(conn, args='{"token": "s3cret"}', positional='["s3cret"]', sensitive=True)
    finish(conn, start(conn, job), "failed", memo='{"sent": "s3cret"}')
    replay.replay_jobs(conn, [job])
    again = start(conn, job)
    assert (again.args, again.memo) == ('{"token": "s3cret"}', {"sent": "s3cret"})
    finish(conn, again)
    assert "s3cret" not in str(row(conn, job))


def test_a_commit_of_many_jobs_notifies_once(conn, database_url):
    conn.execute("LISTEN jobmesh")
    with connect(database_url) as other:
        add(other, 100)
        other.execute("NOTIFY jobmesh, 'the end'")
    assert [told.payload for told in conn.notifies(timeout=60, stop_after=2)] == ["", "the end"]


def test_retention_takes_ended_jobs_with_their_history_and_keeps_dead_ones_longer(conn):
    ages = {"old": 8, "recent": 6, "dead": 8, "long dead": 31}
    ids = dict(zip(ages, add(conn, 4), strict=True))
    for name, job in ids.items():
        finish(conn, start(conn, job), "failed" if "dead" in name else "succeeded")
        conn.execute(
            "UPDATE jobmesh.jobs SET finished_at = now() - %s WHERE id = %s", [timedelta(ages[name]), job]
        )
    [waiting] = add(conn)
    conn.execute("UPDATE jobmesh.jobs SET created_at = %s", [LONG_AGO])
    dead_letters.archive(conn, [dead_letter(ids["long dead"], 1), dead_letter(None, None)])

    assert retention.prune(conn, timedelta(7), timedelta(30)) == 2
    assert [name for name, job in ids.items() if row(conn, job)] == ["recent", "dead"]
    assert row(conn, waiting)
    assert history(conn, ids["old"]) == []
    conn.execute("UPDATE jobmesh.dead_letters SET created_at = %s", [LONG_AGO])
    assert retention.prune(conn, timedelta(7), timedelta(30)) == 1
