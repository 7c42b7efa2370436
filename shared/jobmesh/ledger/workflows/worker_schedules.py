"""Elects the worker that evaluates an app's own schedules, and records what it finds.

The election only spares the app's code from being run by several workers. It is the time of the schedule's
last tick, compared under its row's lock, that keeps a tick from being committed twice.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from jobmesh.errors import Conflict
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.records import INTERNAL_CLIENT, NewJob
from jobmesh.ledger.workflows import schedules
from jobmesh.ledger.workflows.schedules import NoRun, Run, ScheduleRecord

ELECT = """
    INSERT INTO jobmesh.schedule_evaluators AS held (app, worker, lease_until)
    SELECT app, %(worker)s, now() + %(lease)s FROM jobmesh.app_versions
    WHERE app = %(app)s AND id = %(version)s AND is_current AND NOT EXISTS (
        SELECT FROM jobmesh.schedule_evaluators
        WHERE app = %(app)s AND worker <> %(worker)s AND lease_until > now())
    ON CONFLICT (app) DO UPDATE SET worker = excluded.worker, lease_until = excluded.lease_until
    WHERE held.worker = excluded.worker OR held.lease_until <= now()
"""

RESIGN = "DELETE FROM jobmesh.schedule_evaluators WHERE app = %s AND worker = %s"

COUNT_FROM = "UPDATE jobmesh.schedules SET counts_from = %s WHERE id = %s"

# A worker that starts saves its schedules again, which changes their versions but takes no tick.
LOCK_IF_STILL_DUE = """
    SELECT version FROM jobmesh.schedules
    WHERE id = %s AND coalesce(counts_from, created_at) = %s AND next_run_at IS NOT NULL
      AND cron IS NULL AND every_seconds IS NULL
    FOR NO KEY UPDATE
"""

SKIP_UNTIL = "UPDATE jobmesh.schedules SET counts_from = %s, next_run_at = %s WHERE id = %s AND version = %s"

POSTPONE = """
    UPDATE jobmesh.schedules SET next_run_at = %s, last_error = coalesce(%s::json, last_error)
    WHERE id = %s AND version = %s
"""

_IS_PENDING = "num_nonnulls(job, workflow, error) = 0"

# A repeated request keeps its run. If it was refused, it is made again.
REQUEST_RUN = """
    INSERT INTO jobmesh.schedule_run_requests (id, schedule, expires_at) VALUES (%s, %s, now() + %s)
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, error = NULL
"""

PRUNE_REQUESTS = "DELETE FROM jobmesh.schedule_run_requests WHERE schedule = %s AND expires_at < now() - %s"

PENDING_REQUESTS = f"""
    SELECT request.id, name FROM jobmesh.schedules s
    JOIN jobmesh.schedule_run_requests request ON schedule = s.id
    WHERE client = %s AND name = ANY (%s) AND expires_at > now() AND {_IS_PENDING} ORDER BY expires_at
"""

LOCK_PENDING_REQUEST = f"SELECT FROM jobmesh.schedule_run_requests WHERE id = %s AND {_IS_PENDING} FOR UPDATE"

ANSWER_REQUEST = "UPDATE jobmesh.schedule_run_requests SET job = %s, workflow = %s, error = %s WHERE id = %s"

WITHDRAW_EXPIRED_REQUEST = f"""
    DELETE FROM jobmesh.schedule_run_requests WHERE id = %s AND expires_at <= now() AND {_IS_PENDING}
"""

READ_REQUEST = "SELECT job, workflow, error FROM jobmesh.schedule_run_requests WHERE id = %s"


@dataclass(frozen=True, slots=True)
class RunIds:
    """The id of a run's job, or else of its workflow."""

    job: str | None
    workflow: str | None

    @classmethod
    def from_run(cls, run: Run) -> RunIds:
        """Return the ids of a committed `run`."""
        return cls(run.id, None) if isinstance(run, NewJob) else cls(None, run.id)


def elect(conn: Connection, app: str, version: str, worker: str, lease: timedelta) -> bool:
    """Take or renew the app's lease for a worker, and return whether it has it.

    Only a worker of the current version can. Any other gives the lease up.
    """
    if conn.execute(ELECT, {"app": app, "version": version, "worker": worker, "lease": lease}).rowcount:
        return True
    resign(conn, app, worker)
    return False


def resign(conn: Connection, app: str, worker: str) -> None:
    """Give up the app's lease, if this worker has it."""
    conn.execute(RESIGN, [app, worker])


@transactional
def commit_tick(
    conn: Connection, schedule: ScheduleRecord, tick: datetime, outcome: Run | NoRun, following: datetime
) -> bool:
    """Commit a tick, unless the schedule has ticked, or been paused or deleted, since it was read.

    The next tick counts from `tick`, which is by the worker's clock. By a database clock that is a little
    behind, the same minute of a crontab would be due again.
    """
    row = conn.execute(LOCK_IF_STILL_DUE, [schedule.id, schedule.counts_from]).fetchone()
    if row is None:
        return False
    if taken := schedules.commit_tick(conn, replace(schedule, version=row[0]), tick, outcome, following):
        conn.execute(COUNT_FROM, [tick, schedule.id])
    return taken


def skip_until(conn: Connection, schedule: ScheduleRecord, now: datetime, following: datetime) -> None:
    """Make the next tick count from `now`, so that a disabled entry catches up on none when it is enabled."""
    conn.execute(SKIP_UNTIL, [now, following, schedule.id, schedule.version])


def postpone(conn: Connection, schedule: ScheduleRecord, until: datetime, error: NoRun | None = None) -> None:
    """Record when a schedule that is not due expects to be, or why it could not say."""
    conn.execute(POSTPONE, [until, error and json_text(error), schedule.id, schedule.version])


@transactional
def request_run(
    conn: Connection, schedule: ScheduleRecord, request_id: str, timeout: timedelta, retention: timedelta
) -> None:
    """Ask the elected worker for a manual run. A repeat of `request_id` within `retention` adds none."""
    conn.execute(schedules.LOCK, [schedule.client, schedule.name])
    conn.execute(PRUNE_REQUESTS, [schedule.id, retention])
    conn.execute(REQUEST_RUN, [request_id, schedule.id, timeout])


def list_run_requests(conn: Connection, schedule_names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the id and the schedule's name of each pending request for one of `schedule_names`."""
    return conn.execute(PENDING_REQUESTS, [INTERNAL_CLIENT, list(schedule_names)]).fetchall()


@transactional
def commit_requested_run(
    conn: Connection, schedule: ScheduleRecord, request_id: str, tick: datetime, outcome: Run | NoRun
) -> bool:
    """Commit a request's outcome. Returns False if the request already has one, or has been withdrawn."""
    conn.execute(schedules.LOCK, [schedule.client, schedule.name])  # First, as deleting the schedule does.
    if not conn.execute(LOCK_PENDING_REQUEST, [request_id]).rowcount:
        return False
    if isinstance(outcome, NoRun):
        conn.execute(ANSWER_REQUEST, [None, None, f"{outcome.type}: {outcome.message}", request_id])
    else:
        schedules.commit_run(conn, schedule, tick, outcome)
        ids = RunIds.from_run(outcome)
        conn.execute(ANSWER_REQUEST, [ids.job, ids.workflow, None, request_id])
    return True


def poll_run_request(conn: Connection, schedule_name: str, request_id: str) -> RunIds | None:
    """Return a request's run, or None while it is pending. Raises `Conflict` if there will be no run."""
    conn.execute(WITHDRAW_EXPIRED_REQUEST, [request_id])
    job, workflow, error = conn.execute(READ_REQUEST, [request_id]).fetchone() or (
        None,
        None,
        "it needs its app's code, and no worker of the current version responded before the timeout",
    )
    if error:
        raise Conflict(f"the schedule {schedule_name!r} submitted no run: {error}")
    return RunIds(job, workflow) if job or workflow else None
