"""Defines every method of `Client` and `AsyncClient`, once. To add a route to both, add a method here."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import quote
from uuid import uuid4

from pydantic import BaseModel

from jobmesh.client import calls
from jobmesh.client.arguments import (
    BulkFilter,
    FileRef,
    JobFilter,
    JobOptions,
    JobRef,
    JobSpec,
    ScheduleSpec,
    StepSpec,
    WorkflowOptions,
    WorkflowRef,
)
from jobmesh.client.binding import iterates, sends
from jobmesh.client.calls import Call, Events, Pages, typed
from jobmesh.schemas.audit import AuditEntry, AuditPage
from jobmesh.schemas.bulk import DEFAULT_MESSAGE_LIMIT, BulkResult, ErrorGroups
from jobmesh.schemas.durable import SentEvent, TaskStep, TaskStepPage
from jobmesh.schemas.files import File, Link
from jobmesh.schemas.jobs import Job, JobBatch, JobLog, JobPage, JobSummary, ListedJob, LogLine
from jobmesh.schemas.output import LINK_SECONDS, UPLOAD_BYTES, Piece
from jobmesh.schemas.queues import JobType, Queue
from jobmesh.schemas.schedules import Schedule, SchedulePage, ScheduleRun, ScheduleSummary
from jobmesh.schemas.workflows import Workflow, WorkflowPage, WorkflowSummary

# A bulk action answers when it is done.
BULK_SECONDS = 3600


class Methods:
    """Each method only describes its request. A client sends that, and returns the result."""

    # Jobs

    @sends
    def submit(
        self,
        type: str,
        args: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Call[Job]:
        """Submit a job, and return once it is committed. Retries of the request make no second job."""
        body = {"type": type, "args": dict(args or {}), **options}
        return typed(Job, "POST", "/v1/jobs", body, key=_key(idempotency_key))

    @sends
    def batch(
        self, jobs: Iterable[JobSpec], *, idempotency_key: str | None = None
    ) -> Call[Sequence[JobSummary]]:
        """Submit up to 1,000 jobs: all of them, or none."""
        call = typed(JobBatch, "POST", "/v1/jobs/batch", {"jobs": list(jobs)}, key=_key(idempotency_key))
        return calls.select(call, lambda batch: batch.jobs)

    @sends
    def get(self, job: JobRef) -> Call[Job]:
        """Return a job with its arguments and attempts."""
        return typed(Job, "GET", _path("jobs", job))

    @iterates
    def list(self, **wanted: Unpack[JobFilter]) -> Pages[ListedJob]:
        """Yield every matching job, newest first. Pages are fetched as they are needed."""
        return Pages("/v1/jobs", JobPage, "jobs", wanted)

    @sends
    def wait(self, job: JobRef, timeout_seconds: float | None = None) -> Call[Job]:
        """Return the job once it has ended, in whichever state. Raises `TimeoutError`."""
        return calls.until_ended(typed(Job, "GET", _path("jobs", job)), "job", timeout_seconds)

    @iterates
    def progress(self, job: JobRef) -> Events[JobSummary]:
        """Yield the job as it stands, then after each change of its state or progress, until it ends."""
        return Events(_path("jobs", job, "events"), JobSummary)

    @iterates
    def output(self, job: JobRef, *, after: int = 0) -> Events[Piece]:
        """Yield the pieces that a job emits, from the one after the id `after`, until the job ends."""
        return Events(_path("jobs", job, "events"), Piece, after)

    @sends
    def job_link(self, job: JobRef, *, ttl_seconds: int = LINK_SECONDS) -> Call[Link]:
        """Make a URL with which a browser follows the job's events, without a key."""
        return typed(Link, "POST", _path("jobs", job, "links"), {"ttl_seconds": ttl_seconds}, repeatable=True)

    @sends
    def logs(self, job: JobRef) -> Call[Sequence[LogLine]]:
        """Return what the job's attempts logged, oldest first."""
        return calls.select(typed(JobLog, "GET", _path("jobs", job, "logs")), lambda log: log.logs)

    @sends
    def cancel(self, job: JobRef) -> Call[Job]:
        """Cancel a job, and stop it if it is running."""
        return typed(Job, "POST", _path("jobs", job, "cancel"), repeatable=True, held_seconds=3)

    @sends
    def replay(self, job: JobRef, *, from_step: str | None = None, occurrence: int = 1) -> Call[Job]:
        """Run a dead or cancelled job again. A durable task forgets `from_step` and the steps after it."""
        body = None if from_step is None else {"from_step": from_step, "occurrence": occurrence}
        return typed(Job, "POST", _path("jobs", job, "replay"), body)

    @sends
    def run_now(self, job: JobRef) -> Call[Job]:
        """Make a scheduled or retrying job due at once."""
        return typed(Job, "POST", _path("jobs", job, "run"))

    @sends
    def delete(self, job: JobRef) -> Call[None]:
        """Erase a job that has ended, with its descendants and the files that only it has."""
        return calls.delete(_path("jobs", job))

    # Durable tasks

    @sends
    def send_event(
        self, job: JobRef, name: str, data: Any = None, *, idempotency_key: str | None = None
    ) -> Call[SentEvent]:
        """Send a job an event, and return once it is committed. Retries of the request send no second one."""
        body = {"name": name, "data": data}
        return typed(SentEvent, "POST", _path("jobs", job, "events"), body, key=_key(idempotency_key))

    @iterates
    def steps(self, job: JobRef) -> Pages[TaskStep]:
        """Yield a durable task's steps, in order."""
        return Pages(_path("jobs", job, "steps"), TaskStepPage, "steps", {})

    # Many jobs at once

    @sends
    def replay_jobs(
        self, *, dry_run: bool = False, max_count: int | None = None, **wanted: Unpack[BulkFilter]
    ) -> Call[BulkResult]:
        """Replay the dead jobs that match, or with `state="cancelled"` the cancelled ones."""
        return _bulk("replay", wanted, dry_run, max_count)

    @sends
    def cancel_jobs(
        self, *, dry_run: bool = False, max_count: int | None = None, **wanted: Unpack[BulkFilter]
    ) -> Call[BulkResult]:
        """Cancel the jobs that match and have not ended."""
        return _bulk("cancel", wanted, dry_run, max_count)

    @sends
    def delete_jobs(
        self, *, dry_run: bool = False, max_count: int | None = None, **wanted: Unpack[BulkFilter]
    ) -> Call[BulkResult]:
        """Erase the jobs that match and have ended."""
        return _bulk("delete", wanted, dry_run, max_count)

    @sends
    def error_groups(
        self, *, message_limit: int = DEFAULT_MESSAGE_LIMIT, **wanted: Unpack[JobFilter]
    ) -> Call[ErrorGroups]:
        """Group dead jobs by error, and list up to `message_limit` distinct messages of each group.

        The `filter` of a group or a message holds the arguments for `list` or a bulk action.
        """
        params = calls.page_params(wanted) | {"message_limit": message_limit}
        return typed(ErrorGroups, "GET", "/v1/errors", params=params)

    # Files

    @sends
    def upload(self, source: str | Path | bytes, name: str | None = None) -> Call[File]:
        """Store a path's content, or bytes. Put the result's `id` in a job's arguments."""
        body = source if isinstance(source, bytes) else Path(source)
        size = len(body) if isinstance(body, bytes) else body.stat().st_size
        params = {"name": name or ("upload" if isinstance(body, bytes) else body.name)}
        # Repeatable, because a second copy that nothing refers to is pruned.
        return Call(
            "POST", "/v1/files", File.model_validate_json, params, {"Content-Length": str(size)}, body
        )

    @sends
    def upload_link(self, *, ttl_seconds: int = LINK_SECONDS, max_bytes: int = UPLOAD_BYTES) -> Call[Link]:
        """Make a URL through which a browser uploads one file, without a key."""
        terms = {"ttl_seconds": ttl_seconds, "max_bytes": max_bytes}
        return typed(Link, "POST", "/v1/upload-links", terms, repeatable=True)

    @sends
    def read(self, file: FileRef) -> Call[bytes]:
        """Return a file's content."""
        return Call("GET", _content_path(file), bytes)

    @sends
    def download(self, file: FileRef, path: str | Path) -> Call[Path]:
        """Stream a file to `path`, which appears only once it is whole."""
        return Call("GET", _content_path(file), lambda _: Path(path), save_to=Path(path))

    # Workflows

    @sends
    def submit_workflow(
        self,
        steps: Mapping[str, StepSpec],
        *,
        idempotency_key: str | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> Call[Workflow]:
        """Submit a workflow. Retries of the request make no second one."""
        body = {"steps": dict(steps), **options}
        return typed(Workflow, "POST", "/v1/workflows", body, key=_key(idempotency_key))

    @sends
    def get_workflow(self, workflow: WorkflowRef) -> Call[Workflow]:
        """Return a workflow with its steps."""
        return typed(Workflow, "GET", _path("workflows", workflow))

    @sends
    def wait_workflow(self, workflow: WorkflowRef, timeout_seconds: float | None = None) -> Call[Workflow]:
        """Return the workflow once it has ended, in whichever state. Raises `TimeoutError`."""
        read = typed(Workflow, "GET", _path("workflows", workflow))
        return calls.until_ended(read, "workflow", timeout_seconds)

    @sends
    def cancel_workflow(self, workflow: WorkflowRef) -> Call[Workflow]:
        """Cancel every step that has not ended."""
        return typed(Workflow, "POST", _path("workflows", workflow, "cancel"), repeatable=True)

    @sends
    def replay_workflow(self, workflow: WorkflowRef) -> Call[Workflow]:
        """Run a workflow's dead and cancelled steps again."""
        return typed(Workflow, "POST", _path("workflows", workflow, "replay"))

    @sends
    def delete_workflow(self, workflow: WorkflowRef) -> Call[None]:
        """Erase a workflow that has ended, with its steps."""
        return calls.delete(_path("workflows", workflow))

    @iterates
    def workflows(self, *, state: str = "", schedule: str = "") -> Pages[WorkflowSummary]:
        """Yield every matching workflow, newest first."""
        return Pages("/v1/workflows", WorkflowPage, "workflows", {"state": state, "schedule": schedule})

    # Schedules. With `client`, an admin names another client's schedule.

    @sends
    def put_schedule(self, name: str, **spec: Unpack[ScheduleSpec]) -> Call[Schedule]:
        """Create or replace a schedule. Its next tick moves only if its timing changes."""
        return typed(Schedule, "PUT", _path("schedules", name), spec)

    @sends
    def get_schedule(self, name: str, *, client: str | None = None) -> Call[Schedule]:
        """Return a schedule with its job or workflow."""
        return typed(Schedule, "GET", _path("schedules", name), params=_owner(client))

    @sends
    def pause_schedule(self, name: str, *, client: str | None = None) -> Call[Schedule]:
        """Stop a schedule's ticks until it is resumed."""
        return _patch(Schedule, _path("schedules", name), {"paused": True}, params=_owner(client))

    @sends
    def resume_schedule(self, name: str, *, client: str | None = None) -> Call[Schedule]:
        """Resume a schedule. The ticks that passed during the pause are not made up for."""
        return _patch(Schedule, _path("schedules", name), {"paused": False}, params=_owner(client))

    @sends
    def run_schedule(
        self, name: str, *, client: str | None = None, idempotency_key: str | None = None
    ) -> Call[ScheduleRun]:
        """Submit a run now, outside the timetable."""
        path = _path("schedules", name, "run")
        return typed(ScheduleRun, "POST", path, key=_key(idempotency_key), params=_owner(client))

    @sends
    def delete_schedule(self, name: str, *, client: str | None = None) -> Call[None]:
        """Delete a schedule."""
        return calls.delete(_path("schedules", name), **_owner(client))

    @iterates
    def schedules(self, *, q: str = "") -> Pages[ScheduleSummary]:
        """Yield every schedule, or those with the text `q` in their name, client or types, newest first."""
        return Pages("/v1/schedules", SchedulePage, "schedules", {"q": q})

    # For admins

    @sends
    def pause_queue(self, name: str) -> Call[Queue]:
        """Start no more of a queue's jobs. Running ones finish, and new ones are accepted."""
        return _patch(Queue, _path("queues", name), {"paused": True})

    @sends
    def resume_queue(self, name: str) -> Call[Queue]:
        """Let a paused queue's jobs start again."""
        return _patch(Queue, _path("queues", name), {"paused": False})

    @sends
    def limit_queue(self, name: str, per_second: float | None) -> Call[Queue]:
        """Limit how many of a queue's jobs start each second. None lifts the limit."""
        return _patch(Queue, _path("queues", name), {"rate_limit_per_second": per_second})

    @sends
    def limit_type(self, name: str, per_second: float | None) -> Call[JobType]:
        """Limit how many jobs of a type start each second. None lifts the limit."""
        return _patch(JobType, _path("types", name), {"rate_limit_per_second": per_second})

    @sends
    def retire_type(self, name: str) -> Call[None]:
        """Stop accepting jobs of a type that no worker serves any more."""
        return calls.delete(_path("types", name), repeatable=True)

    @sends
    def retire_queue(self, name: str) -> Call[None]:
        """Remove a queue that no worker serves any more, with the types that are routed to it."""
        return calls.delete(_path("queues", name), repeatable=True)

    @iterates
    def audit(
        self, *, actor: str = "", action: str = "", subject: str = "", q: str = ""
    ) -> Pages[AuditEntry]:
        """Yield the matching entries of the audit trail, newest first."""
        wanted = {"actor": actor, "action": action, "subject": subject, "q": q}
        return Pages("/v1/audit", AuditPage, "entries", wanted)

    # Any other route

    @sends
    def request(
        self,
        method: str,
        path: str,
        json: Any = None,
        *,
        params: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Call[Any]:
        """Call any route, with JSON. Only a GET, a PUT or a request with a key is repeated once sent."""
        return calls.generic(method, path, json, params, idempotency_key)


def _path(collection: str, item: JobRef | WorkflowRef | File, *rest: str) -> str:
    return "/".join(["/v1", collection, quote(item if isinstance(item, str) else item.id, safe=""), *rest])


def _content_path(file: FileRef) -> str:
    return _path("files", file if isinstance(file, str | File) else file["id"], "content")


def _key(idempotency_key: str | None) -> str:
    """Return the caller's key or a random one, so that every submission is safe to retry."""
    return str(uuid4()) if idempotency_key is None else idempotency_key


def _owner(client: str | None) -> dict[str, Any]:
    return {"client": client or None}


def _patch[M: BaseModel](model: type[M], path: str, changes: Mapping[str, object], **fields: Any) -> Call[M]:
    return typed(model, "PATCH", path, changes, repeatable=True, **fields)


def _bulk(action: str, wanted: BulkFilter, dry_run: bool, max_count: int | None) -> Call[BulkResult]:
    body = {"filter": wanted, "dry_run": dry_run, **({} if max_count is None else {"max_count": max_count})}
    return typed(
        BulkResult, "POST", f"/v1/jobs/{action}", body, repeatable=dry_run, held_seconds=BULK_SECONDS
    )
