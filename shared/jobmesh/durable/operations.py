"""The functions that a durable task calls: `step`, `sleep`, `wait_for_event` and `run`."""

import dis
import sys
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, overload

from jobmesh.durable.execution import DurableAttempt, current
from jobmesh.durable.fingerprint import Fingerprint
from jobmesh.durable.journal import Finish
from jobmesh.durable.matching import StepUse
from jobmesh.durable.retry import Retry
from jobmesh.runtime.execution import MAX_DELAY_SECONDS
from jobmesh.schemas.durable import MAX_NAME_LENGTH

_Begun = tuple[DurableAttempt, StepUse, Finish]


@overload
def step[T](
    name: str, function: Callable[..., Awaitable[T]], /, *args: Any, retry: Retry | None = ..., **kwargs: Any
) -> T: ...
@overload
def step[T](
    name: str, function: Callable[..., T], /, *args: Any, retry: Retry | None = ..., **kwargs: Any
) -> T: ...
def step(
    name: str, function: Callable[..., Any], /, *args: Any, retry: Retry | None = None, **kwargs: Any
) -> Any:
    """Call a function and store its result, or return the result that an earlier attempt stored.

    Raises `StepFailed` if the function has raised, and `retry` allows no further try.
    """
    return _perform(*_step(name, partial(function, *args, **kwargs), retry))


def sleep(name: str, seconds: float) -> Any:
    """Suspend the job until `seconds` after it first got here."""
    return _perform(*_sleep(name, seconds))


def wait_for_event(name: str, timeout_seconds: float | None = None) -> Any:
    """Return the data of the job's next event of this name, and suspend the job until there is one.

    Raises `Timeout` if none has come within `timeout_seconds` after the job first got here.
    """
    return _perform(*_wait_for_event(name, timeout_seconds))


def run(name: str, signature: Any) -> Any:
    """Start a signature or a canvas as the job's children, and suspend the job until they have a result.

    Raises `StepFailed` if one of them is dead or cancelled.
    """
    return _perform(*_run(name, signature))


@overload
def astep[T](
    name: str, function: Callable[..., Awaitable[T]], /, *args: Any, retry: Retry | None = ..., **kwargs: Any
) -> Coroutine[Any, Any, T]: ...
@overload
def astep[T](
    name: str, function: Callable[..., T], /, *args: Any, retry: Retry | None = ..., **kwargs: Any
) -> Coroutine[Any, Any, T]: ...
def astep(
    name: str, function: Callable[..., Any], /, *args: Any, retry: Retry | None = None, **kwargs: Any
) -> Coroutine[Any, Any, Any]:
    """Return `step` as a coroutine, for `asyncio.gather` and for type checkers."""
    return DurableAttempt.perform_async(*_step(name, partial(function, *args, **kwargs), retry))


def asleep(name: str, seconds: float) -> Coroutine[Any, Any, None]:
    """Return `sleep` as a coroutine."""
    return DurableAttempt.perform_async(*_sleep(name, seconds))


def await_event(name: str, timeout_seconds: float | None = None) -> Coroutine[Any, Any, Any]:
    """Return `wait_for_event` as a coroutine."""
    return DurableAttempt.perform_async(*_wait_for_event(name, timeout_seconds))


def arun(name: str, signature: Any) -> Coroutine[Any, Any, Any]:
    """Return `run` as a coroutine."""
    return DurableAttempt.perform_async(*_run(name, signature))


def _step(name: str, call: partial[Any], retry: Retry | None) -> _Begun:
    if not isinstance(retry, Retry | None):
        raise TypeError("retry should be a durable.Retry: to pass the function a `retry`, use a lambda")
    attempt = _get_attempt(name)
    fingerprint, after_call = attempt.fingerprinter.fingerprint_step(call)
    use = attempt.reach(name, "step", fingerprint)
    return attempt, use, partial(attempt.journal.finish_step, call=call, retry=retry, after_call=after_call)


def _sleep(name: str, seconds: float) -> _Begun:
    seconds = _duration("seconds", seconds)
    attempt = _get_attempt(name)
    use = attempt.reach(name, "sleep", Fingerprint())
    return attempt, use, partial(attempt.journal.finish_sleep, seconds=seconds)


def _wait_for_event(name: str, timeout_seconds: float | None) -> _Begun:
    seconds = None if timeout_seconds is None else _duration("timeout_seconds", timeout_seconds)
    attempt = _get_attempt(name)
    use = attempt.reach(name, "event", Fingerprint())
    return attempt, use, partial(attempt.journal.finish_event, timeout_seconds=seconds)


def _run(name: str, signature: Any) -> _Begun:
    if not isinstance(signature, dict):
        raise TypeError(f"durable.run takes a signature such as task.s(...), not {type(signature).__name__}")
    attempt = _get_attempt(name)
    fingerprint = attempt.fingerprinter.fingerprint_call(attempt.host.describe_signature(signature))
    use = attempt.reach(name, "run", fingerprint)
    return attempt, use, partial(attempt.journal.finish_run, signature=signature)


def _duration(parameter: str, seconds: float) -> float:
    if not isinstance(seconds, int | float) or not seconds <= MAX_DELAY_SECONDS:
        raise ValueError(f"{parameter} should be a number of seconds, up to {MAX_DELAY_SECONDS:,}")
    return max(0, seconds)


def _get_attempt(name: str) -> DurableAttempt:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(f"a step's name should be text of 1 to {MAX_NAME_LENGTH} printable characters")
    if not (attempt := current.get()):
        raise RuntimeError(
            f"the step {name!r} needs a task with durable=True, and can't be inside another step's function"
        )
    return attempt


def _perform(attempt: DurableAttempt, use: StepUse, finish: Finish) -> Any:
    """Carry out an operation. In an `async def` task that works with `await` or without, and never blocks."""
    if not attempt.root:
        return attempt.perform(use, finish)
    import greenback

    if _caller_awaits():
        return attempt.perform_async(use, finish)
    if not greenback.has_portal():
        raise RuntimeError("in a coroutine that runs beside the task's own, a step needs `await`")
    return greenback.await_(attempt.perform_async(use, finish))


def _caller_awaits() -> bool:
    """Tell whether the call of the public function has `await` directly before it.

    No value can be both a step's result, which may be None, and awaitable. So this reads the caller's next
    instruction. Where the `await` is further away, the step still runs once, and that `await` raises.
    """
    caller = sys._getframe(3)
    code, offset = caller.f_code.co_code, caller.f_lasti + 2
    while dis.opname[code[offset]] == "CACHE":
        offset += 2
    return dis.opname[code[offset]] == "GET_AWAITABLE"
