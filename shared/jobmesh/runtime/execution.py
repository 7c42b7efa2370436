"""Runs one attempt on a pool's thread or in its child, and builds the attempt's outcome.

A `Runner` calls the job's code. What is the same for every runner is here: `current_job()`, `Snooze`, the
memo, the scratch folder, and the encoding of results and errors.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import structlog
from pydantic_core import from_json

from jobmesh.errors import JobStopped, LedgerUnavailable, Snooze
from jobmesh.job import RunningJob, running
from jobmesh.ledger.connection import Ledger
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import State
from jobmesh.ledger.registry import apps
from jobmesh.ledger.workflows.retry_jobs import RetryCall, RetryJobs
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime import encoding, output, reporting
from jobmesh.runtime.attempt import outcome_for
from jobmesh.runtime.batches import ClaimedBatch, execute_batch
from jobmesh.runtime.pools import forks

log = structlog.get_logger()

MAX_DELAY_SECONDS = 3650 * 86_400

# How long a job that this version can't run waits before it is offered to the queue's workers again.
DECLINE_SECONDS = 1

Arguments = tuple[list[Any], dict[str, Any]]
"""A call's positional and named arguments."""

Report = Callable[[str, Any], None]

Commit = Callable[[Outcome], State | None]
"""A slot's way to `Attempt.commit`."""


class Waiting(BaseException):
    """Raised by a job's code to end its attempt, and have the job wait."""

    def __init__(self, wait: Wait) -> None:
        self.wait = wait


class Runner(Protocol):
    """What runs a job's code. All the slots of a thread pool share one runner."""

    soft_limit_error: type[BaseException]
    """The exception that is raised in a job when it passes its soft time limit."""

    def run(self, execution: Execution) -> None:
        """Run the job, and record on `execution` how it ended. An exception other than `Snooze` fails it.

        The outcome is committed after this returns, or earlier if it calls `execution.commit()`.
        """

    def lifespan(self) -> AbstractContextManager[None]:
        """Return a context that is entered before this process's first job, and left after its last."""
        return nullcontext()

    def close(self) -> None:
        """Clean up before a pool's child exits."""


RunnerFactory = Callable[[], Runner]
"""Makes the runner, in the process that will use it. A pool of processes pickles it for each child."""


class Execution:
    """One attempt while its code runs. Its outcome is a failure until a method here records another."""

    def __init__(
        self, claimed: ClaimedJob, scratch_root: Path, report: Report, commit: Commit | None = None
    ) -> None:
        self.claimed = claimed
        self._commit = commit
        self._pid = os.getpid()
        self.outcome = outcome_for(claimed)
        self.job = RunningJob(
            id=claimed.id,
            type=claimed.type,
            queue=claimed.queue,
            client=claimed.client,
            tenant=claimed.tenant,
            created_at=claimed.created_at,
            sensitive=claimed.sensitive,
            attempt=claimed.attempt,
            token=claimed.token,
            memo=dict(claimed.memo or ()),
            scratch_root=scratch_root,
            report=forks.ignored_in_forks(report),
            emitter=output.emit,
        )

    def succeed(self, result: Any) -> None:
        """Record a success. Raises `NotStorable` if the result is not JSON or is too large."""
        if result is not None:
            self.outcome.result = self._encode(result, "the result")
        self.outcome.kind = "succeeded"

    def retry(self, seconds: float, arguments: Arguments | None = None) -> None:
        """Have the job run again after a delay, with other positional and named arguments if given."""
        call = self._encode_retry(seconds, arguments)
        self.outcome.positional, self.outcome.args = call.positional, call.args
        self.outcome.delay_seconds, self.outcome.kind = call.delay_seconds, "retried"

    def retry_as_children(
        self, retries: Sequence[tuple[float, Arguments | None]], options: dict[str, Any]
    ) -> None:
        """Have the job wait for one child for each of `retries`, which holds the parameters of `retry`."""
        calls = [self._encode_retry(seconds, arguments) for seconds, arguments in retries]
        memo = encoding.encode(self.job.memo, "the memo") if self.job.memo else None
        self.outcome.retry_jobs = RetryJobs(calls, options, memo, self.job.sensitive)
        self.wait(self.outcome.wait or Wait())

    def _encode_retry(self, seconds: float, arguments: Arguments | None) -> RetryCall:
        encoded = [self._encode(part, "the retry's arguments") for part in arguments or ()]
        return RetryCall(_delay(seconds), *encoded)

    def snooze(self, seconds: float) -> None:
        """Have the job run again after a delay, without counting a retry."""
        self.outcome.delay_seconds, self.outcome.kind = _delay(seconds), "snoozed"

    def wait(self, wait: Wait) -> None:
        """Have the job wait, without a slot and without counting a retry."""
        self.outcome.wait, self.outcome.kind = wait, "waiting"

    def cancel(self) -> None:
        """End the job as cancelled."""
        self.outcome.kind = "cancelled"

    def decline(
        self, ledger: Ledger, app: str, version: str, signature: str | None, lease: timedelta
    ) -> bool:
        """Leave a job whose arguments don't fit to another version of the app. False if there is none."""
        with suppress(LedgerUnavailable), ledger.connection() as conn:
            if not apps.another_version_may_run(
                conn, self.claimed.id, app=app, version=version, signature=signature, lease=lease
            ):
                return False
        self.outcome.kind, self.outcome.version = "declined", version
        self.outcome.delay_seconds = DECLINE_SECONDS
        return True

    def record_error(self, error: BaseException, trace: str | None = None) -> None:
        """Record why the attempt failed or is retried, without a sensitive job's arguments."""
        claimed = self.claimed
        secrets = None
        if claimed.sensitive:
            secrets = [from_json(claimed.args), from_json(claimed.positional or "[]"), self.job.secrets]
        self.outcome.error = encoding.exception(error, trace, secrets, dumps=self.job.dumps)

    def commit(self) -> State:
        """Commit the recorded outcome now, and return the job's new state once anyone can read it.

        The runner may then go on, as with a task's hooks. It keeps its slot for a limited time, and nothing
        that it does or raises changes the outcome. Raises `JobStopped` if the outcome did not count.
        """
        if self._commit is None or os.getpid() != self._pid:  # A process that the job forked.
            raise JobStopped
        self.collect()
        self.job.ended = True
        if state := self._commit(self.outcome):
            return state
        raise JobStopped

    def collect(self) -> None:
        """Copy the job's files, memo and detail to the outcome, once its code has ended."""
        job, outcome = self.job, self.outcome
        if job.ended:
            return
        job.report = lambda *_: None  # A leftover thread's reports would be taken for the slot's next job's.
        outcome.files = job.outputs
        if job.memo or self.claimed.memo:
            outcome.memo = encoding.encode(job.memo, "the memo")
        if job.detail:
            outcome.detail = encoding.encode(job.detail, "the attempt's detail", encoding.MAX_RESULT_BYTES)

    def _encode(self, value: Any, what: str) -> str:
        return encoding.encode(value, what, encoding.MAX_RESULT_BYTES, dumps=self.job.dumps)


def execute(
    runner: Runner, claimed: ClaimedJob, scratch_root: Path, report: Report, commit: Commit | None = None
) -> Outcome:
    """Run one attempt with the runner and return its outcome, whatever the job raises."""
    if isinstance(claimed, ClaimedBatch):
        return execute_batch(
            claimed, lambda one, early: execute(runner, one, scratch_root, report, early), report, commit
        )
    execution = Execution(claimed, scratch_root, report, commit)
    job, outcome = execution.job, execution.outcome
    try:
        try:
            running.set(job)
            with reporting.in_span(claimed):
                runner.run(execution)
        except Snooze as snooze:
            if job.ended:
                raise
            execution.snooze(snooze.seconds)
        except Waiting as waiting:
            execution.wait(waiting.wait)
        finally:
            running.set(None)
            execution.collect()
    # Also MemoryError, SystemExit and JobStopped. Whoever stopped the job puts in the real reason.
    except BaseException as error:
        if not job.ended:
            outcome.kind, outcome.result = "failed", None
            execution.record_error(error)
        elif not isinstance(error, JobStopped):
            log.error("a hook raised, after its job had ended", job_id=job.id, error=type(error).__name__)
    if "scratch" in vars(job):
        shutil.rmtree(job.scratch, ignore_errors=True)
    return outcome


def _delay(seconds: float) -> float:
    return min(max(0.0, float(seconds)), MAX_DELAY_SECONDS)
