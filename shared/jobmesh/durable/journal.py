"""Decides, for each step that a task's code reaches, whether to run it, repeat its outcome or wait.

The logic is the same for `def` and `async def` tasks, so each operation is a generator. It yields whatever
would block, and `execution.py` carries that out in the way that suits the task.
"""

import time
from collections.abc import Callable, Generator
from dataclasses import asdict, dataclass
from functools import partial
from math import inf
from threading import Lock
from typing import Any

from jobmesh.durable.dry_run import DEFERRED, DryRun
from jobmesh.durable.errors import StepChanged, StepFailed, Timeout
from jobmesh.durable.failures import FailureTracker
from jobmesh.durable.fingerprint import Fingerprint
from jobmesh.durable.matching import StepKey, StepMatcher, StepUse
from jobmesh.durable.output_filter import OutputFilter, StoredOutput
from jobmesh.durable.pending import Pending
from jobmesh.durable.races import CANCELLED_ERROR, RaceDetector, describe_race
from jobmesh.durable.retry import Retry
from jobmesh.durable.store import ChildFailed, Host, NotEnded, Store, Submit
from jobmesh.ledger import stored_json
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.durable.compensation import FAILURE_KEY, MEMO_KEYS, get_failure
from jobmesh.ledger.durable.task_steps import MAX_STORED_BYTES, TOO_LARGE, Kind, TaskStep
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime import encoding

# The stored error of a step that a soft time limit interrupted, if further steps ran after that.
TIME_LIMIT_ERROR = encoding.failure("StepInterrupted", "the job exceeded its soft time limit in this step")


@dataclass(frozen=True, slots=True)
class Pause:
    """A step that can't go on until the job has been suspended and woken."""

    step: TaskStep
    wait: Wait


@dataclass(frozen=True, slots=True)
class Turn:
    """A coroutine's wait for those that have a lower `priority`. A plain `def` task has no others."""

    priority: float


Blocking = Pending[Any] | Pause | Turn | Callable[[], Any]
Operation = Generator[Blocking, Any, Any]

type Finish = Callable[[StepUse, TaskStep], Operation]
"""One of the `finish_` methods of `Journal`, with its further arguments."""


class StepCall(partial[Any]):
    """One try of a step's function."""

    run: tuple[str, int]
    """The value of `running_step` during the call."""

    @classmethod
    def of(cls, step: TaskStep, call: partial[Any]) -> StepCall:
        """Describe the step's present try."""
        described = cls(call.func, *call.args, **call.keywords)
        described.run = (f"{step.name}#{step.occurrence}", step.tries)
        return described


class Journal:
    """The steps of one run of a task's function: those that are stored, and those that it adds."""

    def __init__(
        self,
        store: Store,
        host: Host,
        stored: list[TaskStep],
        stored_output: StoredOutput,
        arguments: list[Any],
        verified_keys: set[StepKey],
    ) -> None:
        self._matcher = StepMatcher(stored)
        self.dry_run = DryRun(self._matcher, verified_keys)
        self.failures = FailureTracker(host)
        self._races = RaceDetector(stored)
        self._output = OutputFilter(stored_output)
        self._store = store
        self._host = host
        self._arguments = arguments
        self._loaded_at = store.now()
        self._is_resumed = bool(stored)
        self._stored_bytes = sum(step.size for step in stored)
        self._running: set[StepUse] = set()
        self._cancelled: list[TaskStep] = []
        self._matcher_lock = Lock()  # An `adelay` gets here on another thread.
        if (failure := get_failure(store.memo)) and failure.is_compensated and failure.step_name is None:
            raise StepChanged(failure.describe_refusal())  # No stored failure would raise that error again.
        for key in MEMO_KEYS:  # `Store.load` has acted on the failure.
            store.memo.pop(key, None)

    def reach(self, name: str, kind: Kind, fingerprint: Fingerprint) -> StepUse:
        """Count the next use of a name."""
        with self._matcher_lock:
            return self._matcher.match_exactly(name, kind, fingerprint)

    def perform(self, use: StepUse, finish: Finish) -> Operation:
        """Return or raise a use's stored outcome. If it has none, `finish` produces it first.

        Returns `DEFERRED` for a use that a dry run skips.
        """
        has_outcome = use.step and use.step.finished and use.step.error != CANCELLED_ERROR
        if not has_outcome and self._is_resumed and (use.coroutine or self._matcher.unmatched):
            yield Turn(inf)  # Other coroutines first get their stored outcomes, and may cancel this one.
        if not (step := self._resolve(use)):
            return DEFERRED
        if not step.finished:
            if step.kind == "step" or (step.kind == "run" and step.children is None):
                self.dry_run.end_if_active()
                # This step may compensate for one that exceeded the time limit, which must not run again.
                for interrupted in self.failures.take_timed_out():
                    self._fail(interrupted, TIME_LIMIT_ERROR)
                    interrupted.wait_seconds = None
                    yield self._store.save(self._set_save_fields(use, interrupted))
            for cancelled_step in self.take_cancelled() if step.kind != "call" else ():
                yield self._store.save(cancelled_step)
            if self._matcher.is_caught_up and not self.dry_run.is_active:
                self._output.flush()
            self._running.add(use)
            step = use.step = yield from finish(use, step)
        if use.coroutine and step.finish_position:
            yield Turn(step.finish_position)
        self._running.discard(use)
        self._races.record_outcome(step)
        if not self._matcher.unmatched:
            self.dry_run.end_if_active()
        return self._read_outcome(use, step)

    def finish_step(
        self,
        use: StepUse,
        step: TaskStep,
        call: partial[Any],
        retry: Retry | None,
        after_call: Callable[[], None],
    ) -> Operation:
        """Call a function until it has an outcome."""
        left = self._seconds_left(step)
        step.digest = use.digest
        while not step.finished:
            if left and left > 0:
                yield from self._pause(step, Wait(seconds=left))
            start_time, left = time.monotonic(), None
            step.tries += 1
            try:
                value = yield StepCall.of(step, call)
            except self._host.passes_through as error:
                self.failures.record_interruption(error, step, use.coroutine)
                raise
            except Exception as error:
                left = retry.delay_after(step.tries, error) if retry else None
                self._fail(step, self._encode(error, [*call.args, call.keywords]))
                if left is not None:
                    step.state = "retrying"
            else:
                self._succeed(step, value)
            after_call()
            step.wait_seconds, step.run_seconds = left, time.monotonic() - start_time
            yield self._store.save(self._set_save_fields(use, step))
        return step

    def finish_sleep(self, use: StepUse, step: TaskStep, seconds: float) -> Operation:
        """Wait until `seconds` after the job first reached this step."""
        if step.wait_seconds is None and seconds > 0:
            step.wait_seconds = left = seconds
            yield self._store.save(self._set_save_fields(use, step))
        else:
            left = self._seconds_left(step) or 0
        if left > 0:
            yield from self._pause(step, Wait(seconds=left))
        step.state, step.wait_seconds = "succeeded", None
        yield self._store.save(self._set_save_fields(use, step))
        return step

    def finish_event(self, use: StepUse, step: TaskStep, timeout_seconds: float | None) -> Operation:
        """Take the next event of the step's name, or wait for it."""
        step.wait_seconds = timeout_seconds
        step = yield self._store.take_event(self._set_save_fields(use, step))
        self._stored_bytes += step.size
        if not step.finished:
            yield from self._pause(step, Wait(seconds=step.wait_seconds, events=[step.name]))
        return step

    def finish_run(self, use: StepUse, step: TaskStep, signature: Any) -> Operation:
        """Start children, or look at those that an earlier attempt started."""
        self._set_save_fields(use, step)
        if step.children is None:
            wait = yield partial(self._store.start_children, step, signature)
            if wait and wait.jobs:
                yield from self._pause(step, wait)
        try:
            self._succeed(step, (yield partial(self._store.children_result, step)))
        except NotEnded:
            yield from self._pause(step, Wait(awaited=step.children or [], steps=[step]))
        except ChildFailed as failure:
            self._fail(step, json_text(failure.error))
        yield self._store.save(self._set_save_fields(use, step))
        return step

    def finish_call(
        self, use: StepUse, step: TaskStep, submit: Submit, borrowed: Connection | None
    ) -> Operation:
        """Submit jobs, and store their handle."""
        step.state = "succeeded"
        yield partial(self._store.submit_once, self._set_save_fields(use, step), submit, borrowed)
        self._stored_bytes += step.size
        return step

    def record_cancellation(self, use: StepUse) -> None:
        """Record that a step's coroutine was cancelled, which `take_cancelled` stores if the task goes on."""
        if (step := use.step) and step.kind == "step":
            if use in self._running:
                step.result = step.wait_seconds = None
                self._fail(step, CANCELLED_ERROR)
                self._cancelled.append(self._set_save_fields(use, step))
            if step.error == CANCELLED_ERROR:
                self.failures.record_cancellation(step)

    def take_cancelled(self) -> list[TaskStep]:
        """Return the cancelled steps that have yet to be stored."""
        cancelled, self._cancelled = self._cancelled, []
        return cancelled

    def emit(self, text: str, send: Callable[[], None]) -> None:
        """Call `send` for a piece of output from outside the steps, unless an earlier attempt has."""
        if not self.dry_run.is_active:
            self._output.emit(text, send)

    def flush_output(self) -> None:
        """Send the output that `emit` has buffered."""
        self._output.flush()

    def check_branch(self) -> None:
        """Raise `StepChanged` if the task has taken another branch of a race than before."""
        self._races.check_branch(self._matcher.unmatched)

    def record_escaped(self, error: BaseException) -> None:
        """Put the failure that `error` stands for in the memo, so that a retry or a replay resumes at it."""
        time_limit = self.failures.find_compensated_time_limit()
        if not (time_limit or isinstance(error, Exception)):
            return
        if escaped := self.failures.find_failure(time_limit or error, self._store.attempt):
            failure, cause = escaped
            self._store.memo[FAILURE_KEY] = asdict(failure)
            if isinstance(cause, StepFailed) and "job" in cause.error and not failure.is_compensated:
                vars(error).setdefault("failed_job", cause.error["job"])

    def _resolve(self, use: StepUse) -> TaskStep | None:
        """Return a use's stored or new step, or None if a dry run skips it. Raises `StepChanged`."""
        with self._matcher_lock:
            if not use.step:
                self._matcher.match_loosely(use)
            if not use.coroutine:
                self._matcher.check_event_order(use, is_dry_run=self.dry_run.is_active)
                if not use.step:
                    self.check_branch()
            self._matcher.record_use(use)
            if not use.step and self.dry_run.defer(use):
                return None
            step = use.step or self._matcher.add_step(use)
        if step.error == CANCELLED_ERROR:
            raise describe_race(step)
        self.failures.record_use(step, use.coroutine, use.handled_error)
        return step

    def _set_save_fields(self, use: StepUse, step: TaskStep) -> TaskStep:
        """Set the fields that tell when a step was last saved, and return it."""
        step.attempt, step.output_count = self._store.attempt, self._output.stored.total_count
        with self._matcher_lock:
            step.finish_position = self._matcher.allocate_position() if use.coroutine else None
        return step

    def _seconds_left(self, step: TaskStep) -> float | None:
        passed = self._store.now() - self._loaded_at
        return None if step.wait_seconds is None else step.wait_seconds - passed

    def _pause(self, step: TaskStep, wait: Wait) -> Operation:
        if not self._store.skips(step):
            self.dry_run.end_if_active()
            yield Pause(step, wait)

    def _succeed(self, step: TaskStep, value: Any) -> None:
        try:
            text = encoding.encode(value, "its result", 2**63, dumps=self._host.dumps)
        except encoding.NotStorable as error:
            return self._fail(step, encoding.failure("NotStorable", str(error)))
        if self._stored_bytes - step.size + len(text.encode()) > MAX_STORED_BYTES:
            return self._fail(step, encoding.failure("LimitExceeded", f"its result {TOO_LARGE}"))
        step.state, step.result, step.error = "succeeded", text, None
        return self._resize(step, text)

    def _fail(self, step: TaskStep, error: str) -> None:
        step.state, step.error = "failed", error
        self._resize(step, error)

    def _resize(self, step: TaskStep, text: str) -> None:
        size = len(text.encode())
        self._stored_bytes += size - step.size
        step.size = size

    def _encode(self, error: Exception, arguments: list[Any]) -> str:
        secrets = self._store.secrets
        return encoding.exception(
            error, None, None if secrets is None else [self._arguments, arguments, secrets]
        )

    def _read_outcome(self, use: StepUse, step: TaskStep) -> Any:
        """Return or raise what is stored, so that the first run sees just what a resumption will."""
        if step.kind == "call":
            return step.result
        if step.kind == "sleep":
            return None
        if step.state == "succeeded":
            if self._store.secrets is not None:
                self._store.secrets.append(stored_json.loads(step.result or "null"))
            return (stored_json.loads if step.kind == "event" else self._host.loads)(step.result or "null")
        error: Exception = Timeout(f"the event {step.name!r} did not come in time")
        if step.error == TIME_LIMIT_ERROR:
            error = self._host.time_limit_error()
        elif step.error:
            error = StepFailed(step.name, stored_json.loads(step.error))
        self.failures.record_failure(error, step, use.coroutine)
        raise error
