"""Tracks the step failures that one run of a task raises, and what the task's code does after each."""

import asyncio
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from jobmesh.durable.matching import Coroutine
from jobmesh.durable.store import Host
from jobmesh.ledger.durable.compensation import Failure
from jobmesh.ledger.durable.task_steps import TaskStep


class _RaisedFailure(NamedTuple):
    error: Exception
    """Kept so that its `id` stays unique."""
    step: TaskStep
    coroutine: Coroutine
    use_count: int
    """How many uses had been recorded when it was raised."""


class _Use(NamedTuple):
    step: TaskStep
    coroutine: Coroutine
    handled_error: BaseException | None


class FailureTracker:
    """Works out which steps a replay or a retry must forget, once an exception has ended the attempt."""

    def __init__(self, host: Host) -> None:
        self.has_escaped = False
        """The task's function has raised, so steps that other coroutines begin now are no reaction to it."""
        self._host = host
        self._raised: dict[int, _RaisedFailure] = {}
        self._timed_out: list[_RaisedFailure] = []
        """Soft time limits that have passed through a step. They become failures if another step follows."""
        self._interruption: BaseException | None = None
        self._callers_error = sys.exception()
        self._uses: list[_Use] = []
        self._cancelled_positions: set[int] = set()
        self._running_since: dict[asyncio.Task[Any], int] = {}
        """For each asyncio task: the `use_count` of the first failure at which it existed."""

    def record_failure(self, error: Exception, step: TaskStep, coroutine: Coroutine) -> None:
        """Record that `step` raises `error` in `coroutine`."""
        self._raised[id(error)] = _RaisedFailure(error, step, coroutine, len(self._uses))
        if coroutine and coroutine not in self._running_since:
            for task in asyncio.all_tasks():
                self._running_since.setdefault(task, len(self._uses))

    def record_interruption(self, error: Exception, step: TaskStep, coroutine: Coroutine) -> None:
        """Record that `error`, which is meant for the whole job, has passed through `step`."""
        self._interruption = error
        if isinstance(error, self._host.time_limit_error):
            self._timed_out.append(_RaisedFailure(error, step, coroutine, len(self._uses)))

    def take_timed_out(self) -> list[TaskStep]:
        """Count the steps that a soft time limit has interrupted as failed, and return them."""
        timed_out, self._timed_out = self._timed_out, []
        self._raised |= {id(raised.error): raised for raised in timed_out}
        return [raised.step for raised in timed_out]

    def record_use(self, step: TaskStep, coroutine: Coroutine, handled_error: BaseException | None) -> None:
        """Record that `coroutine` has reached `step`, in a block that handles `handled_error`."""
        if (self._raised or self._timed_out or handled_error) and not self.has_escaped:
            self._uses.append(_Use(step, coroutine, handled_error))

    def record_cancellation(self, step: TaskStep) -> None:
        """Record that the coroutine in `step` was cancelled, as a task group does after a failure."""
        self._cancelled_positions.add(step.position)
        self.record_use(step, None, None)

    def find_failure(self, error: BaseException, attempt: int) -> tuple[Failure, BaseException] | None:
        """Return the failure that `error` is or was explicitly caused by, and that failure's exception.

        Returns None if there is nothing to forget: no step failed, and nothing was done to handle `error`.
        """
        cause_ids = self._find_cause_ids(error)
        escaped = [raised for error_id, raised in self._raised.items() if error_id in cause_ids]
        failed_positions = {raised.step.position for raised in escaped}
        handled_ids = cause_ids if escaped else cause_ids | self._find_context_ids(error)
        reactions = [use for use in self._uses if _is_raised_during(use.handled_error, handled_ids)]
        uses = [*reactions, *(self._find_later_uses(escaped[0]) if escaped else ())]
        if not (escaped or uses):
            return None
        effect_positions = {use.step.position for use in uses if use.step.kind in ("step", "run")}
        is_compensated = bool(effect_positions - failed_positions - self._cancelled_positions)
        optional_positions = {use.step.position for use in uses if use.step.kind == "call"}
        optional_positions -= {use.step.position for use in reactions}
        positions = (failed_positions | {use.step.position for use in uses}) - optional_positions
        step_name, cause = (escaped[0].step.name, escaped[0].error) if escaped else (None, error)
        return Failure(
            step_name, attempt, is_compensated, sorted(positions), sorted(optional_positions)
        ), cause

    def find_compensated_time_limit(self) -> BaseException | None:
        """Return a soft time limit from outside any step's function, if a step ran to handle it.

        Nothing stored would raise it again, so a resumption would go on as if that step had not run.
        """
        for use in self._uses:
            error = use.handled_error
            is_time_limit = isinstance(error, self._host.time_limit_error) and id(error) not in self._raised
            if is_time_limit and use.step.kind in ("step", "run") and error is not self._callers_error:
                return error
        return None

    def _find_cause_ids(self, error: BaseException) -> set[int]:
        """Return the ids of `error`, its explicit causes, and the members of any group among them."""
        unvisited: list[BaseException | None] = [error]
        cause_ids: set[int] = set()
        while unvisited:
            if (candidate := unvisited.pop()) is None or id(candidate) in cause_ids:
                continue
            cause_ids.add(id(candidate))
            unvisited += [candidate.__cause__, self._host.get_retry_cause(candidate)]
            unvisited += candidate.exceptions if isinstance(candidate, BaseExceptionGroup) else ()
            # A bare `self.retry()` asks for the step again, if it is all that the `except` block does.
            handled = self._raised.get(id(candidate.__context__))
            if handled and self._host.is_retry(candidate) and not any(self._find_later_uses(handled)):
                unvisited.append(handled.error)
        return cause_ids

    def _find_context_ids(self, error: BaseException) -> set[int]:
        """Return the ids of the task's own errors whose `except` blocks have raised `error`."""
        context_ids: set[int] = set()
        is_retry = self._host.is_retry(error) and error is not self._interruption
        if is_retry or not isinstance(error, self._host.passes_through):
            context = error.__context__
            while context and context is not self._callers_error and id(context) not in self._raised:
                context_ids.add(id(context))
                context = context.__context__
        return context_ids

    def _find_later_uses(self, raised: _RaisedFailure) -> Iterator[_Use]:
        """Yield the uses that followed a failure, except in coroutines that ran on without knowing of it."""
        for use in self._uses[raised.use_count :]:
            is_sibling = (
                use.coroutine is not None
                and use.coroutine is not raised.coroutine
                and self._running_since.get(use.coroutine, sys.maxsize) <= raised.use_count
            )
            if not is_sibling:
                yield use


def _is_raised_during(error: BaseException | None, error_ids: set[int]) -> bool:
    """Tell whether `error` is in `error_ids`, or was raised while one of them was being handled."""
    while error is not None and id(error) not in error_ids:
        error = error.__context__
    return error is not None
