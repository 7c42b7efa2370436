"""Keeps a process that a task forks from acting as the worker, of which it is a copy."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakSet

import structlog

log = structlog.get_logger()


_handlers: dict[int, Callable[[int, FrameType | None], None]] = {}
_wrappers: WeakSet[Callable[..., object]] = WeakSet()


def exit_forks_after[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a function so that a process forked inside it exits on leaving it, as at the end of a script.

    Otherwise the fork would go on to call the task's handlers, report an outcome and take the next job.
    """
    if function in _wrappers:
        return function

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        pid = os.getpid()
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            exit_if_forked(pid, error)
            raise
        exit_if_forked(pid, None)
        return result

    _wrappers.add(wrapper)
    return wrapper


def exit_if_forked(pid: int, error: BaseException | None) -> None:
    """End this process, with a status that fits the error, unless it is the process `pid`."""
    if os.getpid() != pid:
        _exit(error)


def _exit(error: BaseException | None) -> NoReturn:
    """End this process with the status that Python would give it, but without the worker's exit handlers."""
    status = 1
    try:
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = (code or 0) & 0xFF
        else:
            log.error("a process that the task forked has failed", exc_info=error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(status)


def ignored_in_forks(report: Callable[[str, Any], None]) -> Callable[[str, Any], None]:
    """Drop a fork's reports, which could garble those of its parent or be taken for the next job's."""
    pid = os.getpid()
    return lambda kind, value: report(kind, value) if os.getpid() == pid else None


def handle_signal(number: int, handler: Callable[[int, FrameType | None], None]) -> None:
    """Install a signal handler that forks don't inherit, so that a task can terminate its own."""
    _handlers[number] = handler
    signal.signal(number, handler)


def _restore_default_signals() -> None:
    for number, handler in _handlers.items():
        if signal.getsignal(number) is handler:
            signal.signal(number, signal.SIG_DFL)
    _unblock_signals()


def _block_signals() -> None:
    """Hold signals back during a fork. Python discards one that reaches the new process as it starts."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _handlers)


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _handlers)


os.register_at_fork(
    before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_restore_default_signals
)
