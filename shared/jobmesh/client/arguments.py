"""Defines the types of what callers pass to the clients' methods."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Required, TypedDict

from jobmesh.schemas.files import File
from jobmesh.schemas.jobs import JobSummary
from jobmesh.schemas.states import State
from jobmesh.schemas.workflows import WorkflowSummary

JobRef = str | JobSummary
WorkflowRef = str | WorkflowSummary
FileRef = str | File | Mapping[str, Any]
"""An id, an upload, or an entry of a result's `files`."""


class JobOptions(TypedDict, total=False):
    """The options of a job. `jobmesh.schemas.jobs.JobRequest` describes each."""

    delay_seconds: float | None
    run_at: datetime | None
    expires_at: datetime | None
    expires_in_seconds: float | None
    priority: int
    max_attempts: int | None
    timeout_seconds: float | None
    sensitive: bool | None
    tenant: str | None
    concurrency_key: str | None
    concurrency_limit: int | None
    unique_key: str | None
    debounce_seconds: float | None
    debounce_max_seconds: float | None
    tags: list[str]
    id: str | None
    queue: str | None
    positional: list[Any] | None
    celery: dict[str, Any] | None


class JobSpec(JobOptions, total=False):
    """A job in a batch or a schedule: its type, arguments and options."""

    type: Required[str]
    args: Mapping[str, Any]


class JobFilter(TypedDict, total=False):
    """Selects the jobs that match every field given."""

    id: str
    state: State
    type: str
    queue: str
    tag: str
    tenant: str
    client: str
    workflow: str
    schedule: str
    since: datetime
    until: datetime
    error: str
    error_group: str
    error_message_id: str
    q: str


class BulkFilter(JobFilter, total=False):
    """Selects the jobs of a bulk action. An empty filter needs `all=True`."""

    all: bool


class StepSpec(JobSpec, total=False):
    """A job in a workflow, with the names of the steps that it waits for."""

    after: list[str]
    after_failure: list[str]
    after_end: list[str]


class WorkflowOptions(TypedDict, total=False):
    """The options of a whole workflow."""

    tenant: str
    tags: list[str]
    id: str


class ScheduleSpec(TypedDict, total=False):
    """A schedule. `jobmesh.schemas.schedules.ScheduleRequest` describes each field."""

    cron: str
    every_seconds: float
    timezone: str
    job: JobSpec
    workflow: Mapping[str, Any]
    overlap: Literal["allow", "skip"]
    missed: Literal["latest", "skip", "all"]
    expires_after_seconds: float
    paused: bool
    managed_by: str


def literal(value: Any) -> dict[str, Any]:
    """Wrap a value so that it arrives unchanged, even if it has a `$from`, `$tick` or `$literal` key."""
    return {"$literal": value}
