"""The running job as its task sees it, through `current_job()`."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class PlannedRetry:
    """The delay and the arguments with which a task has asked to run again."""

    delay_seconds: float
    positional: list[Any]
    args: dict[str, Any]


@dataclass
class RunningJob:
    """The facts that a task can read about its job, and what it records for the outcome."""

    id: str
    type: str
    queue: str
    client: str
    tenant: str
    created_at: datetime
    sensitive: bool
    """Its arguments must appear in no result, error or log."""
    attempt: int
    """Counts from 1, over the job's whole life."""
    token: int
    """Proves to the ledger that this attempt still holds the job."""
    memo: dict[str, Any]
    """JSON that is committed with the attempt's outcome and handed to the next attempt."""
    scratch_root: Path
    report: Callable[[str, Any], None]
    """Sends `progress`, `status`, a `log` line or a piece of `output` to the ledger, without waiting."""
    detail: dict[str, Any] = field(default_factory=dict)
    """JSON facts about this attempt, shown in the job's `attempts`."""
    outputs: list[str] = field(default_factory=list)
    """Ids of the files written so far. They become visible if the attempt succeeds."""
    secrets: list[Any] = field(default_factory=list)
    """The results of a sensitive job's steps, and its events' data. Its errors hide these too."""

    has_steps: bool = False
    """Its task is durable."""
    ended: bool = False
    """The attempt's outcome is settled, and only the task's hooks are still running."""
    replaces: str | None = None
    """The id of the task that it replaced, which is then its `self.request.id`."""
    planned_retries: list[PlannedRetry] = field(default_factory=list)
    """One for each call of `self.retry`."""
    status: dict[str, Any] | None = None
    """Set by `self.update_state`."""
    dumps: Callable[[Any], str] | None = None
    """Writes the job's values as typed JSON. None if they are plain JSON."""
    in_batch: bool = False
    """A batched task's function is running, for this job and maybe others."""
    emitter: Callable[[RunningJob, Any], None] | None = None
    """Checks and reports a piece of output. None where no worker runs the job."""
    emitted_bytes: int = 0

    def emit(self, data: Any) -> None:
        """Add a JSON value to the job's live output. It returns at once, so async code needs no `await`."""
        if self.emitter:
            self.emitter(self, data)

    def progress(self, percent: float) -> None:
        """Report how far the job has got, from 0 to 100."""
        self.report("progress", float(percent))

    @cached_property
    def scratch(self) -> Path:
        """A private folder that is removed after the attempt, also if it is killed."""
        folder = self.scratch_root / str(self.token)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


running: ContextVar[RunningJob | None] = ContextVar("jobmesh_running", default=None)

simulated_job: ContextVar[RunningJob | None] = ContextVar("jobmesh_simulated", default=None)
"""What `current_job()` returns in `durable.simulate`. No ledger knows this job."""

durable_attempt: ContextVar[Any] = ContextVar("jobmesh_durable", default=None)
"""Set in a durable task's own code, and None inside its steps. Reading it imports nothing of `durable`."""

running_step: ContextVar[tuple[str, int] | None] = ContextVar("jobmesh_step", default=None)
"""Inside a step of a durable task: its `name#occurrence`, and which try this is."""


def current_job() -> RunningJob:
    """Return the job that the calling task is running."""
    job = running.get() or simulated_job.get()
    if job is None:
        raise RuntimeError("current_job() works only inside a task that a Jobmesh worker runs")
    return job
