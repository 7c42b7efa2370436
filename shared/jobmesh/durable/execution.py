"""Runs a durable task's function once, and turns its waits into the job's suspension."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NoReturn

from jobmesh.durable.completion_order import CompletionQueue, yield_to_coroutines
from jobmesh.durable.dry_run import DEFERRED, DryRunEnded, Placeholder
from jobmesh.durable.errors import StepChanged, Suspended
from jobmesh.durable.fingerprint import Fingerprint, Fingerprinter
from jobmesh.durable.journal import Blocking, Finish, Journal, Pause, StepCall, Turn
from jobmesh.durable.matching import Coroutine, StepUse
from jobmesh.durable.pending import Pending
from jobmesh.durable.store import Host
from jobmesh.durable.writer import StoreTimeout
from jobmesh.errors import JobStopped, Snooze
from jobmesh.job import durable_attempt, running_step
from jobmesh.ledger.durable.task_steps import Kind
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime.execution import Waiting

current: ContextVar[DurableAttempt | None] = durable_attempt

# For a call that runs on a thread: the coroutine that made it, and the exception that it was handling.
type _Caller = tuple[Coroutine, BaseException | None]
_caller: ContextVar[_Caller | None] = ContextVar("jobmesh_durable_caller", default=None)


class DurableAttempt:
    """One run of a durable task's function, from its top until it ends or has to wait."""

    def __init__(self, journal: Journal, host: Host, root: asyncio.Task[Any] | None = None) -> None:
        self.journal = journal
        self.root = root
        """The asyncio task that runs the function, if that is `async def`."""
        self.ending: BaseException | None = None
        """Once this is set, no step runs, and the run ends with it whatever the function does."""
        self.host = host
        self.fingerprinter = Fingerprinter()
        self._call_lock = asyncio.Lock()
        self._completions = CompletionQueue(self._call_lock)
        self._last_commit: asyncio.Event | None = None
        self._pauses: list[Pause] = []
        self._last_user: dict[str, asyncio.Task[Any]] = {}
        self._busy = 0
        self._idle = asyncio.Event()

    def reach(self, name: str, kind: Kind, fingerprint: Fingerprint) -> StepUse:
        """Count the next use of a name, unless the run is on its way out."""
        unwinding = sys.exception()
        # The job will run again, so a step that cleans up would come too early.
        if isinstance(unwinding, JobStopped | Snooze) or (
            unwinding and self.host.is_retry(unwinding) and kind != "call"
        ):
            self.ending = self.ending or unwinding
        self._check_not_ending()
        if self.root and kind != "call":
            self._check_one_user(name, self.root)
        with self._end_run_on_error():
            use = self.journal.reach(name, kind, fingerprint)
        use.handled_error = unwinding
        return use

    def perform(self, use: StepUse, finish: Finish) -> Any:
        """Return or raise the outcome of a use, on this thread."""
        if self.root:
            use.coroutine, use.handled_error = _caller.get() or (self._get_coroutine(), use.handled_error)
        operation = self.journal.perform(use, finish)
        with self._end_run_on_error():
            advance: Callable[[Any], Blocking] = operation.send
            answer: Any = None
            while True:
                try:
                    blocking = advance(answer)
                except StopIteration as end:
                    return self._replace_deferred(end.value)
                try:
                    advance, answer = operation.send, self._answer(blocking)
                except Exception as error:
                    advance, answer = operation.throw, error

    async def perform_async(self, use: StepUse, finish: Finish) -> Any:
        """Return or raise the outcome of a use, without blocking the event loop."""
        self._check_not_ending()
        use.coroutine = self._get_coroutine()
        operation = self.journal.perform(use, finish)
        with self._end_run_on_error(), self._counted_as_busy(1):
            advance: Callable[[Any], Blocking] = operation.send
            answer: Any = None
            while True:
                try:
                    blocking = advance(answer)
                except StopIteration as end:
                    return self._replace_deferred(end.value)
                try:
                    advance, answer = operation.send, await self._answer_async(blocking)
                except asyncio.CancelledError:
                    self.journal.record_cancellation(use)
                    raise
                except Exception as error:
                    advance, answer = operation.throw, error

    @asynccontextmanager
    async def ordering_call(self) -> AsyncIterator[None]:
        """Await a call's thread in this block. Concurrent calls go one at a time, in order."""
        token = _caller.set((self._get_coroutine(), sys.exception()))
        try:
            with self._counted_as_busy(1):
                async with self._call_lock:
                    yield
        finally:
            _caller.reset(token)

    async def finish_running_steps(self, error: BaseException | None) -> None:
        """Let other coroutines store their steps, after the task's own has ended with `error`."""
        self.journal.failures.has_escaped = True
        must_wait = isinstance(self.ending or error, Exception) or self.journal.dry_run.is_active
        if self._busy and must_wait and not isinstance(error, asyncio.CancelledError):
            await self._wait_until_idle()

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Run the task's function in this block. A suspension or a stop that it caught is raised again.

        Raises `DryRunEnded` if the function must run again.
        """
        journal, token = self.journal, current.set(self)
        try:
            yield
            if not self.ending:
                journal.dry_run.end_if_active()
                journal.check_branch()
        except BaseException as error:
            if journal.dry_run.is_active and isinstance(error, Exception | Snooze):
                self.ending = self.ending or DryRunEnded()
            if not journal.dry_run.is_active:
                journal.record_escaped(self.ending or error)
            if not self.ending:
                raise
        finally:
            current.reset(token)
            ending, self.ending = self.ending, self.ending or JobStopped()  # For code that outlives it.
            if not (journal.dry_run.is_active or isinstance(ending, StepChanged)):
                journal.flush_output()
        if journal.dry_run.is_active and isinstance(ending, Exception | Snooze):
            self.host.discard_plans()
            if not isinstance(ending, StepChanged | StoreTimeout):
                ending = journal.dry_run.find_change() or DryRunEnded()
        if ending:
            raise ending from None

    @contextmanager
    def _end_run_on_error(self) -> Iterator[None]:
        """End the run at an error after which the task's `except` blocks must have no effect."""
        try:
            yield
        except (JobStopped, Snooze) as error:
            self.ending = self.ending or error
            raise
        except (DryRunEnded, StepChanged, StoreTimeout) as error:
            self._end_with(error)

    def _end_with(self, ending: BaseException) -> NoReturn:
        self.ending = self.ending or ending
        raise Suspended from None

    def _replace_deferred(self, outcome: Any) -> Any:
        return Placeholder(lambda: self._end_with(DryRunEnded())) if outcome is DEFERRED else outcome

    def _get_coroutine(self) -> Coroutine:
        with suppress(RuntimeError):  # This thread runs no event loop.
            if (task := asyncio.current_task()) is not self.root:
                return task
        return None

    def _answer(self, blocking: Blocking) -> Any:
        if isinstance(blocking, Pending):
            return blocking.wait()
        if isinstance(blocking, Turn):
            return None
        if isinstance(blocking, Pause):
            self._pauses.append(blocking)
            self._suspend()
        with outside_the_task(blocking):
            value = blocking()
            return self.host.run_to_end(value) if inspect.isawaitable(value) else value

    async def _answer_async(self, blocking: Blocking) -> Any:
        if isinstance(blocking, Pending):
            return await self._await_in_order(blocking)
        if isinstance(blocking, Turn):
            await self._completions.wait_for_turn(blocking.priority)
            return self._check_not_ending()
        if isinstance(blocking, Pause):
            await self._suspend_once_idle(blocking)
        with outside_the_task(blocking):
            is_async = inspect.iscoroutinefunction(blocking)
            value = blocking() if is_async else await asyncio.to_thread(blocking)
            return await value if inspect.isawaitable(value) else value

    async def _await_in_order(self, commit: Pending[Any]) -> Any:
        """Return a commit's result once all earlier commits have theirs, which the store does not promise."""
        previous, self._last_commit = self._last_commit, asyncio.Event()
        committed = self._last_commit
        try:
            result = await commit.arrival()
            if previous:
                await previous.wait()
            return result
        finally:
            committed.set()

    async def _wait_until_idle(self) -> None:
        """Wait until none of the task's coroutines is in the middle of a step."""
        while True:
            await yield_to_coroutines()
            if not self._busy:
                return
            await self._idle.wait()

    async def _suspend_once_idle(self, pause: Pause) -> NoReturn:
        """Let the task's other coroutines finish their steps and reach their own waits, and then suspend."""
        self._pauses.append(pause)
        try:
            with self._counted_as_busy(-1):
                await self._wait_until_idle()
        except asyncio.CancelledError:
            self._pauses.remove(pause)
            raise
        self.journal.dry_run.end_if_active()
        self._suspend()

    def _suspend(self) -> NoReturn:
        if self.ending:  # Each gathered wait gets here, and the first has merged them all.
            raise Suspended
        wait = _merged(self._pauses)
        wait.steps += self.journal.take_cancelled()
        self._end_with(Waiting(wait))

    @contextmanager
    def _counted_as_busy(self, change: int) -> Iterator[None]:
        self._count_busy(change)
        try:
            yield
        finally:
            self._count_busy(-change)

    def _count_busy(self, change: int) -> None:
        self._busy += change
        if self._busy:
            self._idle.clear()
        else:
            self._idle.set()

    def _check_not_ending(self) -> None:
        if self.ending:
            raise Suspended
        if self.root and self.root.cancelling():  # The worker is stopping the job, which may resume later.
            raise asyncio.CancelledError

    def _check_one_user(self, name: str, root: asyncio.Task[Any]) -> None:
        """Refuse a name that coroutines race for, since a resumption could swap their results."""
        user, last = asyncio.current_task(root.get_loop()), self._last_user.get(name)
        if last and last is not user and not last.done():
            raise RuntimeError(
                f"two coroutines that run at once both have a step {name!r}: "
                "give each a name of its own, such as one with the item's id in it"
            )
        if user and user is not root:
            self._last_user[name] = user


@contextmanager
def outside_the_task(function: object = None) -> Iterator[None]:
    """Run a step's function in this block. Its calls are ordinary ones, and it can have no steps."""
    token = current.set(None)
    step_token = running_step.set(
        running_step.get() or (function.run if isinstance(function, StepCall) else None)
    )
    try:
        yield
    finally:
        running_step.reset(step_token)
        current.reset(token)


def _merged(pauses: list[Pause]) -> Wait:
    """Return one wait for all the paused steps. The first of them names what the job waits for."""
    first, waits = pauses[0].step, [pause.wait for pause in pauses]
    return Wait(
        jobs=[job for wait in waits for job in wait.jobs],
        edges=[edge for wait in waits for edge in wait.edges],
        awaited=[job for wait in waits for job in wait.awaited],
        steps=[step for wait in waits for step in wait.steps],
        events=[name for wait in waits for name in wait.events],
        seconds=min((wait.seconds for wait in waits if wait.seconds is not None), default=None),
        kind={"step": "retry", "run": "children"}.get(first.kind, first.kind),
        name=first.name,
    )
