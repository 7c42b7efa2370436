"""Submits a run for each schedule that is due. Every dispatcher does so: the ledger lets one of them win."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

import structlog
from prometheus_client import Counter

from jobmesh.errors import NotFound
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.locks import Locked, without_waiting
from jobmesh.ledger.workflows import schedules
from jobmesh.ledger.workflows.schedules import NoRun, Run, ScheduleRecord
from jobmesh.submission import Intake
from jobmesh.submission.schedules import jobs_of, run_for_tick, timetable_of
from jobmesh.telemetry.metrics import SUBMITTED
from jobmesh_dispatcher.refusals import refusal

log = structlog.get_logger()

TICKS = Counter("jobmesh_schedule_ticks", "Ticks of schedules", ["outcome"])

POLL_SECONDS = 0.5
SCHEDULES_A_PASS = 100
SECONDS_A_PASS = 5.0

# With `missed: skip`, how late a tick may be. With `missed: all`, the age past which ticks count as one.
GRACE = timedelta(minutes=1)
CATCH_UP = timedelta(days=7)

# A timetable that stops working, as when its zone is gone, is tried again this much later.
RETRY_AFTER = timedelta(minutes=1)

SKIPPED = "TickSkipped"


def submit_due(conn: Connection, intake: Intake, wake_within: Callable[[float], None]) -> int:
    """Take one tick of each schedule that is due, within a time limit, and return their number."""
    began = time.monotonic()
    taken = 0
    for client, name, due_in_seconds in schedules.soonest(conn, SCHEDULES_A_PASS):
        if due_in_seconds > 0 or time.monotonic() > began + SECONDS_A_PASS:
            wake_within(max(0, due_in_seconds))
            break
        with suppress(NotFound, Locked), without_waiting(conn):  # A held tick is still due at the next pass.
            taken += take_tick(conn, intake, schedules.read(conn, client, name))
    return taken


def take_tick(conn: Connection, intake: Intake, schedule: ScheduleRecord) -> bool:
    """Submit or skip a schedule's due tick. Returns False if none is due, or another dispatcher has it."""
    tick = schedule.next_run_at
    # A deploy may have handed the schedule to a worker since it was listed.
    if tick is None or tick > schedule.now or schedule.is_evaluated_by_worker:
        return False
    following = schedule.now + RETRY_AFTER
    outcome: Run | NoRun
    try:
        tick = _due_tick(schedule, tick)
        following = timetable_of(schedule).after(tick)
        outcome = _skip(schedule, tick) or run_for_tick(conn, intake, schedule, tick)
        jobs = 0 if isinstance(outcome, NoRun) else len(jobs_of(outcome))
        with intake.quotas.reserve(conn, clients.get(conn, schedule.client), jobs) as no_room:
            if no_room:
                raise no_room
            taken = schedules.commit_tick(conn, schedule, tick, outcome, following)
    except Exception as error:
        outcome = NoRun(tick, *refusal(error, sensitive=schedule.sensitive))
        taken = schedules.commit_tick(conn, schedule, tick, outcome, following)
    if taken:
        _report(schedule, outcome)
    return taken


def _due_tick(schedule: ScheduleRecord, oldest: datetime) -> datetime:
    horizon = schedule.now - CATCH_UP if schedule.missed == "all" else schedule.now
    return timetable_of(schedule).latest(oldest, horizon) if oldest < horizon else oldest


def _skip(schedule: ScheduleRecord, tick: datetime) -> NoRun | None:
    if schedule.missed == "skip" and schedule.now - tick > GRACE:
        return NoRun(tick, SKIPPED, "no dispatcher ran within a minute of the tick")
    if schedule.overlap == "skip" and schedule.still_going:
        return NoRun(tick, SKIPPED, "the last run had not ended")
    return None


def _report(schedule: ScheduleRecord, outcome: Run | NoRun) -> None:
    if not isinstance(outcome, NoRun):
        TICKS.labels("submitted").inc()
        for job in jobs_of(outcome):
            SUBMITTED.labels(job.queue, job.type).inc()
    elif outcome.type == SKIPPED:
        TICKS.labels("skipped").inc()
    else:
        TICKS.labels("failed").inc()
        log.warning(
            "a tick submitted nothing",
            client=schedule.client,
            schedule=schedule.name,
            error_type=outcome.type,
        )
