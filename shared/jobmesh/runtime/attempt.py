"""A claimed job, as the worker's main process sees it from its claim until its outcome is committed."""

import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from math import inf, isfinite
from threading import Lock
from typing import Any, Literal, NamedTuple

from jobmesh.ledger.connection import json_text
from jobmesh.ledger.jobs.claims import ClaimedJob, Renewal
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.jobs.output import TOO_LARGE
from jobmesh.ledger.records import State
from jobmesh.runtime import encoding
from jobmesh.runtime.deliveries import Delivery
from jobmesh.runtime.output import AttemptOutput, Emission
from jobmesh.runtime.pools.greenlets import Latch

StopReason = Literal["cancelled", "timed_out", "released", "lost"]

MAX_LOG_LINES = 200
MAX_LOG_LINE_LENGTH = 2000

# How long a job without a time limit may keep its slot after its outcome is committed.
AFTER_COMMIT_SECONDS = 300


def outcome_for(claimed: ClaimedJob) -> Outcome:
    """Return a new outcome for the job. It is a failure until the caller records something else."""
    return Outcome(claimed.id, claimed.token, "failed", in_workflow=claimed.workflow is not None)


class Attempt:
    """One run of a job. Its slot, the claim loop, the lease renewer and the watchdog all share it."""

    has_message = holds_slot = True
    """In a batch, only one job has each."""
    output: AttemptOutput | None = None
    """Set when the claim loop's thread gets its first piece."""
    on_output: Callable[[Emitted], None]
    """Hands a piece to the claim loop's thread."""
    on_start: Callable[[Attempt], None] | None = None
    """Called on the slot's thread, just before the task starts."""
    start_by = inf
    """If it was claimed ahead of a free slot: when it must have started, or else be given back."""
    start_recorded = True
    """Whether the ledger knows that it has started. For a job claimed ahead, its first renewal tells it."""
    has_started = False
    held_seconds: float | None = None

    def __init__(
        self, job: ClaimedJob, delivery: Delivery, soft_limit: float | None, hard_limit: float | None
    ) -> None:
        self.job = job
        self.delivery = delivery
        self.started_at = time.monotonic()
        self.run_seconds = 0.0
        self.soft_limit_seconds = soft_limit or inf
        self.hard_limit_seconds = hard_limit or inf
        self.stop_reason: StopReason | None = None
        self.outcome: Outcome | None = None
        self.has_reports = False
        self.on_end: Callable[[Attempt], None] = lambda _: None
        """Hands the attempt to the claim loop, once it has an outcome."""
        self.keeps_slot = False
        """Its code goes on after its outcome is committed, so the commit does not free its slot."""
        self.committed_at = inf
        self._state: State | None = None
        self._committed: Latch | None = None
        self._lock = Lock()
        self._interrupt: Callable[[bool], None] | None = None
        self._progress: float | None = None
        self._status: str | None = None
        self._log: deque[dict[str, Any]] | None = None

    def report(self, kind: str, value: Any) -> None:
        """Keep a progress figure, a status or a log line for the next renewal, or pass on a piece."""
        if kind == "output":
            self.on_output(Emitted(self, value))
            return
        if kind == "progress" and isfinite(value):
            self._progress = round(min(max(0.0, float(value)), 100.0), 2)
        elif kind == "status":
            self._status = value
        elif kind == "log":
            seconds, level, message = value
            self._log = self._log or deque(maxlen=MAX_LOG_LINES)
            text = encoding.readable(message, MAX_LOG_LINE_LENGTH)
            self._log.append({"time": datetime.fromtimestamp(seconds, UTC), "level": level, "message": text})
        self.has_reports = True

    def fail_if_output_was_cut(self) -> None:
        """Fail an ended attempt whose pieces took the job past its limit, with those of earlier attempts."""
        outcome = self.outcome
        if (
            self.output
            and self.output.refusal == TOO_LARGE
            and outcome
            and outcome.kind in ("succeeded", "waiting")
        ):
            outcome.kind, outcome.result, outcome.wait = "failed", None, None
            outcome.error = encoding.failure("NotStorable", TOO_LARGE)

    def renewal(self) -> Renewal:
        """Return the next lease renewal, with anything reported since the last one."""
        if not self.has_reports:
            return Renewal(self.job.id, self.job.token)
        self.has_reports = False
        return Renewal(self.job.id, self.job.token, self._progress, self._status, self._log_json())

    def _log_json(self) -> str | None:
        return json_text(list(self._log)) if self._log else None

    def begin(self, interrupt: Callable[[bool], None]) -> bool:
        """Start the clock, and let `interrupt(hard)` reach the task. False if the task must not start."""
        with self._lock:
            now = time.monotonic()
            if self.stop_reason or now > self.start_by:
                return False
            if self.start_by < inf:
                self.held_seconds = now - self.started_at
                self.job.waited_seconds += self.held_seconds
            self.started_at, self.has_started = now, True
            if self.on_start:
                self.on_start(self)
            self._interrupt = interrupt
            return True

    @property
    def is_held_ahead(self) -> bool:
        """Whether it was claimed ahead of a free slot, and has not started."""
        return not self.has_started and self.start_by < inf

    def is_too_late(self) -> bool:
        """Tell whether it was claimed ahead and got no slot in time. Once this is true, it never starts."""
        with self._lock:
            return not self.has_started and time.monotonic() > self.start_by

    def disarm(self) -> None:
        """Stop passing interruptions on to the task."""
        with self._lock:
            self._interrupt = None

    @property
    def begun(self) -> bool:
        """Whether the task is running and can be interrupted."""
        return self._interrupt is not None

    def warn(self) -> None:
        """Raise the runner's soft time limit error in the task, once."""
        with self._lock:
            self.soft_limit_seconds = inf
            if self._interrupt and not self.stop_reason and not self.outcome:
                self._interrupt(False)

    def stop(self, reason: StopReason) -> None:
        """Interrupt the task for this reason, unless it has been stopped or has ended."""
        with self._lock:
            if not self.stop_reason and not self.outcome:
                self.stop_reason = reason
                if self._interrupt:
                    self._interrupt(True)

    def commit(self, outcome: Outcome) -> State | None:
        """End the attempt while its code goes on, and wait until the outcome is in the ledger.

        Returns the job's new state, or None if the attempt had been stopped or no longer held the job.
        """
        kind, self._committed = outcome.kind, Latch()
        if not self.end(outcome, keeps_slot=True):
            return None
        self.on_end(self)
        self._committed.wait()
        return self._state if outcome.kind == kind else None

    def confirm_commit(self, state: State | None) -> None:
        """Let `commit` return."""
        self._state, self.committed_at = state, time.monotonic()
        if self._committed:
            self._committed.set()

    @property
    def slot_deadline(self) -> float:
        """When code that goes on after the commit must have ended. It gets the job's time limit anew."""
        limit = self.hard_limit_seconds
        return self.committed_at + (limit if isfinite(limit) else AFTER_COMMIT_SECONDS)

    def stop_after_commit(self) -> bool:
        """Interrupt the code that went on after the commit. Returns False if that was done before."""
        with self._lock:
            interrupt, self._interrupt = self._interrupt, None
            if interrupt:
                self.stop_reason = "timed_out"
                interrupt(True)
            return interrupt is not None

    def end(self, outcome: Outcome | None, *, keeps_slot: bool = False) -> bool:
        """Set the outcome, which is None if the task gave none. Returns False if one was set before."""
        with self._lock:
            if self.outcome:
                return False
            outcome = outcome or outcome_for(self.job)
            if self.is_held_ahead:
                outcome.kind = "unstarted"
            # Work that was finished counts, even if the stop came a moment before.
            elif self.stop_reason and outcome.kind not in ("succeeded", "waiting"):
                outcome.kind, outcome.error = self.stop_reason, None
                if self.stop_reason == "timed_out":
                    message = f"it ran for more than its limit of {self.hard_limit_seconds:g} seconds"
                    outcome.error = encoding.failure("TimeLimitExceeded", message, module="celery.exceptions")
            outcome.progress, outcome.status, outcome.log = self._progress, self._status, self._log_json()
            outcome.in_bundle, outcome.held_seconds = self.delivery.message.is_bundle, self.held_seconds
            self.keeps_slot = keeps_slot
            self.outcome, self.run_seconds = outcome, time.monotonic() - self.started_at
            return True


class Emitted(NamedTuple):
    """A piece of output, with the attempt that emitted it."""

    attempt: Attempt
    emission: Emission
