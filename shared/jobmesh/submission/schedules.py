"""Checks a schedule, and prepares the job or workflow that one of its ticks submits."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from jobmesh.errors import Invalid
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.records import ClientRecord, NewJob
from jobmesh.ledger.workflows import schedules
from jobmesh.ledger.workflows.schedules import NewSchedule, Run, ScheduleRecord
from jobmesh.ledger.workflows.workflow_actions import NewWorkflow
from jobmesh.schemas.base import Model
from jobmesh.schemas.fields import Label
from jobmesh.schemas.jobs import JobRequest
from jobmesh.schemas.schedules import MAX_DAYS, ScheduleRequest, Work
from jobmesh.submission import identity, references, validation
from jobmesh.submission.intake import Intake
from jobmesh.submission.references import Resolver
from jobmesh.submission.timetable import Timetable
from jobmesh.submission.values import Path
from jobmesh.submission.workflows import prepare_workflow

# These keep the ids of runs apart from those of jobs and workflows that have an idempotency key.
_TICK_INDEX = -2
_BY_HAND_INDEX = -3

# Set in stored work where `$literal` is a placeholder. In what release 88686fd stored, it is data.
_USES_LITERALS = "literals"


class _Named(Model):
    name: Label


def put_schedule(
    conn: Connection, intake: Intake, owner: ClientRecord, name: str, request: ScheduleRequest
) -> None:
    """Create or replace a schedule, whose work must pass every check now, as it must at each tick."""
    schedules.save(conn, *prepare_schedule(conn, intake, owner, name, request))


def prepare_schedule(
    conn: Connection, intake: Intake, owner: ClientRecord, name: str, request: ScheduleRequest
) -> tuple[NewSchedule, list[str]]:
    """Check a schedule by a trial run. Return the row to save, and the ids of the files that it names."""
    validation.parse(_Named, {"name": name})
    timetable = Timetable(request.cron, request.every_seconds, request.timezone)
    literals = any(references.has_literals(one) for _, one in request.requests())
    now = timetable.local(schedules.clock(conn))
    trial = jobs_of(_prepare(conn, intake, owner, request, now, "trial", literals))
    work = request.model_dump(include={"job", "workflow"}, exclude_defaults=True)
    if literals:
        work[_USES_LITERALS] = True
    for job in trial:
        if job.sensitive:  # Spelled out, so that a view can tell without the type's contract.
            (work["workflow"]["steps"][job.step] if job.step else work["job"])["sensitive"] = True
    new = NewSchedule(
        client=owner.name,
        name=name,
        types=sorted({job.type for job in trial}),
        work=json_text(work),
        apps=json_text({job.type: job.app for job in trial}),
        first_tick=timetable.after(schedules.clock(conn)),
        **request.model_dump(exclude={"job", "workflow"}),
    )
    return new, sorted({file for job in trial for file in job.files})


def set_paused(conn: Connection, owner: str, name: str, paused: bool) -> None:
    """Pause or resume a schedule. The ticks that pass during a pause are not made up for."""
    schedules.set_paused(conn, owner, name, paused, lambda found: timetable_of(found).after(found.now))


def timetable_of(schedule: ScheduleRecord) -> Timetable:
    """Return the timetable of a stored schedule."""
    return Timetable(schedule.cron, schedule.every_seconds, schedule.timezone)


def jobs_of(run: Run) -> list[NewJob]:
    """Return a run's single job, or its workflow's steps."""
    return run.jobs if isinstance(run, NewWorkflow) else [run]


def run_for_tick(conn: Connection, intake: Intake, schedule: ScheduleRecord, tick: datetime) -> Run:
    """Prepare a tick's run. Its id follows from the schedule and the tick, so it can't be inserted twice."""
    return _run(conn, intake, schedule, tick, tick.isoformat(), _TICK_INDEX)


def run_by_hand(
    conn: Connection, intake: Intake, schedule: ScheduleRecord, idempotency_key: str | None
) -> Run:
    """Prepare a run for the present moment, outside the timetable."""
    return _run(conn, intake, schedule, schedule.now, idempotency_key or identity.new_id(), _BY_HAND_INDEX)


def derive_request_id(owner: ClientRecord, schedule: ScheduleRecord, idempotency_key: str | None) -> str:
    """Return the id of a request for a manual run of a schedule that a worker evaluates."""
    key = idempotency_key or identity.new_id()
    return identity.repeatable_id(owner, f"{schedule.id}:{key}", _BY_HAND_INDEX)


def _run(
    conn: Connection, intake: Intake, schedule: ScheduleRecord, tick: datetime, run_key: str, index: int
) -> Run:
    """Prepare a run with the rights that the owner has now. Raises `Invalid` or `Forbidden`."""
    owner = clients.get(conn, schedule.client)
    run_id = identity.repeatable_id(owner, f"{schedule.id}:{run_key}", index)
    stored = dict(schedule.work)
    literals = stored.pop(_USES_LITERALS, False)
    work = validation.parse(Work, stored).of_apps(schedule.apps)
    run = _prepare(conn, intake, owner, work, timetable_of(schedule).local(tick), run_id, literals)
    run.schedule = schedule.name
    for job in jobs_of(run):
        job.schedule = schedule.name
        if schedule.expires_after_seconds:
            job.expires_at = tick + timedelta(seconds=schedule.expires_after_seconds)
    return run


def _prepare(
    conn: Connection,
    intake: Intake,
    owner: ClientRecord,
    work: Work,
    tick: datetime,
    run_id: str,
    literals: bool,
) -> Run:
    def resolvers(request: JobRequest, for_literal: Resolver) -> dict[str, Resolver]:
        for_tick: dict[str, Resolver] = {references.TICK: partial(_tick_value, tick)}
        if literals and references.has_literals(request):
            return for_tick | {references.LITERAL: for_literal}
        return for_tick

    place = "job"
    try:
        if work.workflow is None:
            assert work.job
            job = references.replace(work.job, resolvers(work.job, references.unwrap))
            return intake.prepare(conn, owner, job, id=run_id)
        steps = {}
        for name, step in work.workflow.steps.items():
            place = f"workflow.steps.{name}"
            # Literals stay wrapped until the workflow has looked for its references.
            steps[name] = references.replace(step, resolvers(step, references.keep))
        place = "workflow"
        return prepare_workflow(
            conn, intake, owner, work.workflow.model_copy(update={"steps": steps}), run_id, literals=literals
        )
    except Invalid as error:
        raise error.under(place) from None


def _tick_value(tick: datetime, path: Path, given: dict[str, Any]) -> str:
    kind, days = given[references.TICK], given.get("days", 0)
    if kind not in ("date", "time") or given.keys() - {references.TICK, "days"}:
        problem = 'should be {"$tick": "date"} or {"$tick": "time"}, with at most "days" beside it'
        raise Invalid({references.dotted(path): problem})
    if type(days) is not int or abs(days) > MAX_DAYS:
        problem = f"should be a whole number from -{MAX_DAYS} to {MAX_DAYS}"
        raise Invalid({references.dotted((*path, "days")): problem})
    moment = (
        tick + timedelta(days) if days else tick
    )  # Even adding nothing forgets which repeated hour it is.
    return moment.date().isoformat() if kind == "date" else moment.isoformat()
