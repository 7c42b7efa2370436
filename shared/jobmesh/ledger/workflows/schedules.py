"""Stores schedules, and commits a tick's run together with the time of the next tick."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from psycopg.rows import class_row, dict_row

from jobmesh.errors import NotFound
from jobmesh.ledger import large_reads, paging
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.jobs import job_actions, unique_requests
from jobmesh.ledger.jobs.listing import NEWEST
from jobmesh.ledger.jobs.views import View
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows import workflow_actions
from jobmesh.ledger.workflows.workflow_actions import NewWorkflow

# The next tick stays where it is unless the timing changes, so a deploy may put its schedules at any time.
SAVE = """
    INSERT INTO jobmesh.schedules AS old (
        client, name, cron, every_seconds, timezone, overlap, missed, expires_after_seconds, managed_by,
        types, work, apps, next_run_at)
    VALUES (%(client)s, %(name)s, %(cron)s, %(every_seconds)s, %(timezone)s, %(overlap)s, %(missed)s,
            %(expires_after_seconds)s, %(managed_by)s, %(types)s, %(work)s, %(apps)s,
            CASE WHEN %(paused)s::bool IS NOT TRUE THEN %(first_tick)s END)
    ON CONFLICT (client, name) DO UPDATE
    SET (cron, every_seconds, timezone, overlap, missed, expires_after_seconds, managed_by, types, work) = (
            excluded.cron, excluded.every_seconds, excluded.timezone, excluded.overlap, excluded.missed,
            excluded.expires_after_seconds, excluded.managed_by, excluded.types, excluded.work),
        apps = excluded.apps, version = old.version + 1,
        next_run_at = CASE
            WHEN coalesce(%(paused)s::bool, old.next_run_at IS NULL) THEN NULL
            WHEN old.every_seconds = excluded.every_seconds
              OR old.cron = excluded.cron AND old.timezone = excluded.timezone
            THEN coalesce(old.next_run_at, excluded.next_run_at)
            ELSE excluded.next_run_at END
    RETURNING id
"""

UNLINK_FILES = "DELETE FROM jobmesh.schedule_files WHERE schedule = %s"
LINK_FILES = "INSERT INTO jobmesh.schedule_files (schedule, file) SELECT %s, unnest(%s::text[])"

DELETE = "DELETE FROM jobmesh.schedules WHERE client = %s AND name = %s"

_LAST_STATE = """
    coalesce((SELECT state FROM jobmesh.jobs WHERE id = s.last_job),
             (SELECT state COLLATE "C" FROM jobmesh.workflows WHERE id = s.last_workflow))
"""

_SUMMARY = f"""
    name, client, cron, every_seconds, timezone, overlap, missed, expires_after_seconds, managed_by, types,
    next_run_at IS NULL AS paused, next_run_at, last_run_at, last_job, last_workflow,
    {_LAST_STATE} AS last_state, last_error, created_at
"""

VIEW = f"SELECT {_SUMMARY}, work FROM jobmesh.schedules s WHERE client = %s AND name = %s"

MANAGED = "SELECT name FROM jobmesh.schedules WHERE client = %s AND managed_by = %s ORDER BY name"

READ = f"""
    SELECT id, version, client, name, cron, every_seconds, timezone, overlap, missed, expires_after_seconds,
           work, coalesce(apps, '{{}}') AS apps, next_run_at, now() AS now,
           coalesce(counts_from, created_at) AS counts_from,
           coalesce({_LAST_STATE} NOT IN ('succeeded', 'dead', 'cancelled'), false) AS still_going
    FROM jobmesh.schedules s WHERE client = %s AND name = %s
"""

SOONEST = """
    SELECT client, name, extract(epoch FROM next_run_at - now())::float8 FROM jobmesh.schedules
    WHERE next_run_at IS NOT NULL AND (cron IS NOT NULL OR every_seconds IS NOT NULL)
    ORDER BY next_run_at LIMIT %s
"""

LOCK = "SELECT FROM jobmesh.schedules WHERE client = %s AND name = %s FOR NO KEY UPDATE"

# A dispatcher that froze while it held the row holds up no other schedule.
TAKE = "SELECT FROM jobmesh.schedules WHERE id = %s AND version = %s FOR NO KEY UPDATE SKIP LOCKED"

MOVE = (
    "UPDATE jobmesh.schedules SET next_run_at = %s, counts_from = now(), version = version + 1 WHERE id = %s"
)

NOTE_RUN = """
    UPDATE jobmesh.schedules
    SET last_run_at = %s, last_job = %s, last_workflow = %s, last_error = NULL, version = version + 1
    WHERE id = %s
"""

NOTE_ERROR = "UPDATE jobmesh.schedules SET last_error = %s WHERE id = %s"


@dataclass(frozen=True, slots=True)
class _Settings:
    client: str
    name: str
    cron: str | None
    every_seconds: float | None
    timezone: str
    overlap: str
    missed: str
    expires_after_seconds: float | None


@dataclass(frozen=True, slots=True)
class NewSchedule(_Settings):
    """A schedule that has passed every check, ready to be saved."""

    managed_by: str | None
    types: list[str]
    work: str
    """JSON text."""
    apps: str
    """JSON text of an object with the app of each type that `work` names."""
    paused: bool | None
    """None leaves it as it is."""
    first_tick: datetime


@dataclass(frozen=True, slots=True)
class ScheduleRecord(_Settings):
    """A stored schedule, as it was at one moment."""

    id: int
    version: int
    work: dict[str, Any]
    apps: dict[str, str | None]
    next_run_at: datetime | None
    now: datetime
    """When it was read, by the database's clock."""
    still_going: bool
    """Whether its last run had yet to end."""
    counts_from: datetime
    """When it last ticked, or else was resumed or created."""

    @property
    def is_evaluated_by_worker(self) -> bool:
        """Whether its timing and its work are in an app's code, and not in the ledger."""
        return self.cron is None and self.every_seconds is None

    @property
    def sensitive(self) -> bool:
        """Whether any job that it submits has sensitive arguments."""
        return any(request.get("sensitive") for request in _requests(self.work))


@dataclass(frozen=True, slots=True)
class NoRun:
    """Why a tick submitted nothing."""

    tick: datetime
    type: str
    message: str


Run = NewJob | NewWorkflow


def _requests(work: dict[str, Any]) -> list[dict[str, Any]]:
    return [work["job"]] if "job" in work else list(work["workflow"]["steps"].values())


def no_schedule(name: str) -> NotFound:
    """Build the error for a schedule that does not exist."""
    return NotFound(f"there is no schedule {name!r}")


def clock(conn: Connection) -> datetime:
    """Return the database's time."""
    now: datetime = conn.execute("SELECT clock_timestamp()").fetchall()[0][0]
    return now


@transactional
def save(conn: Connection, new: NewSchedule, files: Sequence[str]) -> None:
    """Create or replace a schedule, and keep the files that it names. Raises `Invalid` if one is gone."""
    [(schedule_id,)] = conn.execute(SAVE, asdict(new))
    job_actions.require_files(conn, set(files))
    conn.execute(UNLINK_FILES, [schedule_id])
    conn.execute(LINK_FILES, [schedule_id, list(files)])


def delete(conn: Connection, client: str, name: str) -> None:
    """Delete a schedule, or raise `NotFound`. The runs that it has submitted go on."""
    if not conn.execute(DELETE, [client, name]).rowcount:
        raise no_schedule(name)


@transactional
def set_paused(
    conn: Connection, client: str, name: str, paused: bool, first_tick: Callable[[ScheduleRecord], datetime]
) -> None:
    """Pause or resume a schedule.

    A tick in progress holds the row, so once this has paused a schedule, no more of its runs appear.
    """
    conn.execute(LOCK, [client, name])
    schedule = read(conn, client, name)
    if paused != (schedule.next_run_at is None):
        conn.execute(MOVE, [None if paused else first_tick(schedule), schedule.id])


def _expect_work(conn: Connection, client: str, name: str) -> None:
    """A schedule's work is parsed, and copied for a run, which can take a hundred times its size."""
    size = "SELECT octet_length(work::text) FROM jobmesh.schedules WHERE client = %s AND name = %s"
    large_reads.expect_sum(conn, size, [client, name], copies=100)


def read(conn: Connection, client: str, name: str) -> ScheduleRecord:
    """Return a schedule, or raise `NotFound`."""
    _expect_work(conn, client, name)
    if (
        schedule := conn.cursor(row_factory=class_row(ScheduleRecord))
        .execute(READ, [client, name])
        .fetchone()
    ):
        return schedule
    raise no_schedule(name)


def view(conn: Connection, client: str, name: str) -> View:
    """Return a schedule with its job or workflow, less the arguments that are sensitive."""
    _expect_work(conn, client, name)
    found = conn.cursor(row_factory=dict_row).execute(VIEW, [client, name]).fetchone()
    if found is None:
        raise no_schedule(name)
    work = found.pop("work")
    for request in _requests(work):
        if request.get("sensitive"):
            request["args"] = None
            request.pop("positional", None)
            request.pop("unique_key", None)
    return found | {"job": work.get("job"), "workflow": work.get("workflow")}


def page(conn: Connection, client: str | None, limit: int, before: int = NEWEST, q: str = "") -> paging.Page:
    """Return a page of a client's schedules, or with None of everybody's, that have the text `q`."""
    searched = "name, client, array_to_string(types, ' ')"
    return paging.read(
        conn, _SUMMARY, "jobmesh.schedules s", "id", {"client": client}, limit, before, q, searched
    )


def lock_managed(conn: Connection, managed_by: str) -> None:
    """Keep other processes from updating the schedules with this `managed_by`, until the commit."""
    conn.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"jobmesh {managed_by}"])


def managed(conn: Connection, client: str, managed_by: str) -> list[str]:
    """List the names of a client's schedules that have this `managed_by`."""
    return [name for (name,) in conn.execute(MANAGED, [client, managed_by])]


def soonest(conn: Connection, limit: int) -> list[tuple[str, str, float]]:
    """List the dispatcher's next ticks: client, name, and seconds until then (negative if overdue)."""
    return conn.execute(SOONEST, [limit]).fetchall()


@transactional
def commit_tick(
    conn: Connection, schedule: ScheduleRecord, tick: datetime, outcome: Run | NoRun, following: datetime
) -> bool:
    """Commit a tick's outcome, and set the next tick.

    Returns False if the schedule has changed since it was read, as when another dispatcher took the tick.
    """
    if not conn.execute(TAKE, [schedule.id, schedule.version]).rowcount:
        return False
    conn.execute(MOVE, [following, schedule.id])
    if isinstance(outcome, NoRun):
        conn.execute(NOTE_ERROR, [json_text(outcome), schedule.id])
    else:
        commit_run(conn, schedule, tick, outcome)
    return True


@transactional
def commit_run(conn: Connection, schedule: ScheduleRecord, tick: datetime, run: Run) -> bool:
    """Accept a run, and make it the schedule's last. False if it made no job.

    That is so for a repeat, or if a job has its unique key. The run then takes the existing job's id.
    """
    conn.execute(LOCK, [schedule.client, schedule.name])
    if isinstance(run, NewWorkflow):
        is_new, last = workflow_actions.insert(conn, run), [None, run.id]
    else:
        accepted = job_actions.insert(conn, [run]).get(run.id)
        if accepted and accepted.existed:
            run.id = accepted.id
            conn.execute(NOTE_RUN, [tick, run.id, None, schedule.id])
            return False
        if not accepted and (earlier := unique_requests.find_earlier_requests(conn, run.client, [run.id])):
            run.id = earlier[run.id].job_id
        is_new, last = bool(accepted), [run.id, None]
    if is_new:
        conn.execute(NOTE_RUN, [tick, *last, schedule.id])
    return is_new
