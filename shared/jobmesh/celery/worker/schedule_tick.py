"""Sends a due `beat_schedule` entry through its task's `apply_async`, and commits the tick with its jobs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, override

import structlog
from celery.beat import Scheduler, SchedulingError

from jobmesh.celery import beat
from jobmesh.celery.base import BaseApp
from jobmesh.celery.producer.canvas import WorkflowBuilder
from jobmesh.celery.producer.sending import submit_override
from jobmesh.errors import Conflict, LedgerUnavailable
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.records import INTERNAL_CLIENT
from jobmesh.ledger.workflows import schedules
from jobmesh.ledger.workflows.schedules import NoRun, Run, ScheduleRecord
from jobmesh.schemas.workflows import WorkflowRequest
from jobmesh.submission import Intake, JobRequest, validation
from jobmesh.submission.references import as_plain_data
from jobmesh.submission.schedules import jobs_of
from jobmesh.submission.workflows import prepare_workflow

log = structlog.get_logger()

SKIPPED = "TickSkipped"


class _Sender(Scheduler):
    """Sends an entry as `celery beat` does, so that whatever instruments Celery's scheduler sees it."""

    app: Any
    error: BaseException | None = None
    producer: Any = None

    @override
    def apply_async(self, entry: Any, *args: Any, **kwargs: Any) -> Any:
        """Send an entry, and keep any error. Celery would log it, with the arguments that it may quote."""
        try:
            if entry.task in beat.CANVASES:
                return beat.canvas_of(self.app, entry.task, entry.args, entry.kwargs).apply_async(
                    **entry.options
                )
            return super().apply_async(entry, *args, **kwargs)
        except SchedulingError as error:
            self.error = error.__context__ or error
        except Exception as error:
            self.error = error
        return None


@dataclass
class Tick:
    """One due tick of a schedule, or one manual run.

    It is committed inside the task's `apply_async`, where Celery would publish. So an override that holds a
    lock, as celery-singleton's does, sees the error if no job is stored, and can release the lock.
    """

    app: BaseApp
    intake: Intake
    conn: Connection
    schedule: ScheduleRecord
    time: datetime
    commit: Callable[[Run | NoRun], bool]
    """Commits the outcome. Returns False if it is obsolete, as when another worker has committed one."""
    _is_committed: bool = field(default=False, init=False)

    def send(self, entry: Any) -> bool:
        """Send `entry`. Returns False if `commit` refused the outcome."""
        sender = _Sender(self.app, lazy=True)
        token = submit_override.set(self._submit)
        try:
            sender.apply_entry(entry)
        finally:
            submit_override.reset(token)
        error = sender.error
        if error and (self.conn.closed or isinstance(error, LedgerUnavailable)):
            raise error
        if error:
            outcome = describe_failure(self.schedule.name, self.time, error)
        else:
            outcome = NoRun(self.time, SKIPPED, "the task's apply_async submitted no job")
        return self._is_committed or self._commit(outcome)

    def _submit(self, builder: WorkflowBuilder) -> str | None:
        """Commit one call. Returns the id of the job that had its unique key, if any."""
        run = self._prepare_run(builder)
        requested_id = run.id
        if self._is_committed:  # An `apply_async` that makes several calls.
            schedules.commit_run(self.conn, self.schedule, self.time, run)
        elif not self._commit(run):
            raise Conflict(f"the schedule {self.schedule.name!r} was paused, or another worker took its tick")
        return run.id if run.id != requested_id else None

    def _commit(self, outcome: Run | NoRun) -> bool:
        self._is_committed = self.commit(outcome)
        return self._is_committed

    def _prepare_run(self, builder: WorkflowBuilder) -> Run:
        owner, (first, *others) = clients.get(self.conn, INTERNAL_CLIENT), builder.steps
        run: Run
        if others or "canvas" in builder.steps[first]:
            steps = {step: as_plain_data(fields) for step, fields in builder.steps.items()}
            workflow = validation.parse(WorkflowRequest, {"steps": steps})
            run = prepare_workflow(self.conn, self.intake, owner, workflow, builder.group_id or first)
        else:
            request = validation.parse(JobRequest, builder.steps[first])
            run = self.intake.prepare(self.conn, owner, request, id=first)
        run.schedule = self.schedule.name
        for job in jobs_of(run):
            job.schedule = self.schedule.name
        return run


def describe_failure(schedule_name: str, tick: datetime, error: BaseException) -> NoRun:
    """Log an error by its type alone, since its message may quote arguments, and return it as a `NoRun`."""
    log.warning("a tick submitted nothing", schedule=schedule_name, error_type=type(error).__name__)
    return NoRun(tick, type(error).__name__, str(error)[:1000])
