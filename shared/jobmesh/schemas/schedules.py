"""Defines the bodies that create, change and show schedules."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, Strict, model_validator

from jobmesh.errors import Invalid
from jobmesh.schemas.base import Model, Resource
from jobmesh.schemas.fields import DAY_SECONDS, Label, Seconds
from jobmesh.schemas.jobs import Job, JobRequest
from jobmesh.schemas.states import State
from jobmesh.schemas.workflows import Workflow, WorkflowRequest

CRON_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def checked_cron(text: str) -> str:
    """Return a valid five-field cron expression.

    Tools disagree on what a sixth field means, so it is refused.
    """
    text = " ".join(text.split())
    expression = CRON_NICKNAMES.get(text, text)
    if len(expression.split()) != 5:
        raise ValueError(
            "should have five fields: minute, hour, day of month, month and day of week; "
            "for less than a minute, give every_seconds"
        )
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise ValueError(f"has a {str(error).lower()}") from None
    except StopIteration:
        raise ValueError("matches no date") from None
    return text


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}  # That one differs from host to host.


def checked_zone(name: str) -> str:
    """Return the name, if it is an IANA time zone."""
    if name not in _zones():
        raise ValueError("should be a name from the IANA database, such as Europe/Berlin or UTC")
    return name


MAX_DAYS = 3650

_ONCE_ONLY = {
    "id": "each run gets an id of its own",
    "run_at": "give delay_seconds",
    "expires_at": "give the schedule expires_after_seconds",
}

Span = Annotated[Seconds, Field(ge=0.1, le=MAX_DAYS * DAY_SECONDS)]


class Work(Model):
    """What each tick submits."""

    job: JobRequest | None = None
    """In its arguments, `{"$tick": "date"}` or `{"$tick": "time"}` is the tick, in `timezone`.

    `{"$literal": VALUE}` is that value, whatever keys it has.
    """

    workflow: WorkflowRequest | None = None
    """In place of `job`."""

    def of_apps(self, apps: Mapping[str, str | None]) -> Work:
        """Return this work with each type tied to the app that it meant when the schedule was saved."""
        if self.workflow is None:
            return self.model_copy(update={"job": self.job and self.job.of_app(apps.get(self.job.type))})
        steps = {name: step.of_app(apps.get(step.type)) for name, step in self.workflow.steps.items()}
        return self.model_copy(update={"workflow": self.workflow.model_copy(update={"steps": steps})})

    def requests(self) -> Iterator[tuple[str, JobRequest]]:
        """Yield the job or each step, with its path in the request."""
        if self.job:
            yield "job", self.job
        for name, step in self.workflow.steps.items() if self.workflow else ():
            yield f"workflow.steps.{name}", step


class ScheduleRequest(Work):
    """A job or a workflow to submit again and again."""

    cron: Annotated[str, Field(max_length=1000), AfterValidator(checked_cron)] | None = None
    """Minute, hour, day of month, month and day of week, or a nickname such as `@daily`."""

    every_seconds: Span | None = None
    """In place of `cron`. The first tick comes this long from now."""

    timezone: Annotated[str, AfterValidator(checked_zone)] = "UTC"
    """For `cron` and `$tick`."""

    overlap: Literal["allow", "skip"] = "allow"
    """With `skip`, a tick submits nothing while the last run has not ended."""

    missed: Literal["latest", "skip", "all"] = "latest"
    """Which of the ticks that passed during an outage are made up for."""

    expires_after_seconds: Span | None = None
    """Cancel a run's jobs rather than start them later than this after the tick."""

    paused: Annotated[bool, Strict()] | None = None
    """By default a new schedule runs, and one that exists stays as it is."""

    managed_by: Label | None = None
    """Names the program that keeps this schedule up to date, so that it can find its own."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        found: dict[str, str] = {}
        for pair in (("cron", "every_seconds"), ("job", "workflow")):
            if sum(getattr(self, field) is not None for field in pair) != 1:
                found |= dict.fromkeys(pair, f"give exactly one of {pair[0]} and {pair[1]}")
        for path, request in [*self.requests(), ("workflow", self.workflow)]:
            for field, advice in _ONCE_ONLY.items():
                if getattr(request, field, None) is not None:
                    found[f"{path}.{field}"] = f"can't be the same for every tick: {advice}"
        if found:
            raise Invalid(found)
        return self


class ScheduleChange(Model):
    """Pauses or resumes a schedule."""

    paused: Annotated[bool, Strict()]


class TickError(Resource):
    """Why a tick submitted nothing."""

    tick: datetime
    type: str
    """`TickSkipped` if the schedule's own rules left it out."""
    message: str


class ScheduleSummary(Resource):
    """A schedule without its job or workflow."""

    name: str
    client: str
    cron: str | None
    every_seconds: float | None
    timezone: str
    overlap: Literal["allow", "skip"]
    missed: Literal["latest", "skip", "all"]
    expires_after_seconds: float | None
    managed_by: str | None
    types: list[str]
    """The job types that it submits."""
    paused: bool
    next_run_at: datetime | None
    """Null while it is paused."""
    last_run_at: datetime | None
    last_job: str | None
    last_workflow: str | None
    last_state: State | None
    """The state of the last run, unless that has been pruned."""
    last_error: TickError | None
    """Set if a tick since the last run has submitted nothing."""
    created_at: datetime


class Schedule(ScheduleSummary):
    """A schedule. A sensitive job's `args` are null."""

    job: dict[str, Any] | None
    workflow: dict[str, Any] | None


class SchedulePage(Resource):
    """Schedules, newest first."""

    schedules: list[ScheduleSummary]
    next_cursor: str | None


class ScheduleRun(Resource):
    """What running a schedule by hand submitted: one of the two."""

    job: Job | None
    workflow: Workflow | None
