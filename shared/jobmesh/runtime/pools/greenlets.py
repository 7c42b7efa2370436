"""Runs thousands of plain functions on one thread, each of which is suspended while it waits on a `Latch`."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial, wraps
from queue import Empty, SimpleQueue
from threading import Thread
from typing import override

from greenlet import getcurrent, greenlet

# An interruption reaches a thread only while it runs Python code, so a waiting thread wakes this often.
WAKE_SECONDS = 0.1

MAX_HELPER_THREADS = 64


_helpers = ThreadPoolExecutor(MAX_HELPER_THREADS, "greenlet-helper")

Inbox = SimpleQueue[tuple["Greenlet | Callable[[], None]", type[BaseException] | None] | None]


class Greenlet(greenlet):
    """A function call that can be suspended. It has context variables of its own, as a thread has."""

    def __init__(self, function: Callable[[], None], inbox: Inbox) -> None:
        super().__init__(function)
        self._inbox = inbox

    def wake(self, error: type[BaseException] | None = None) -> None:
        """Resume the call, or raise an error where it waits. Any thread may call this."""
        self._inbox.put((self, error))


class GreenletThread(Thread):
    """A thread that starts and resumes greenlets in the order in which they become ready."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self._inbox: Inbox = SimpleQueue()

    def spawn(self, function: Callable[[], None]) -> None:
        """Call the function in a new greenlet. It must not raise."""
        self._inbox.put((function, None))

    def close(self) -> None:
        """End the thread once it has done what is ready."""
        self._inbox.put(None)

    @override
    def run(self) -> None:
        """Run each greenlet until it waits or ends."""
        while message := self._inbox.get():
            target, error = message
            if not isinstance(target, Greenlet):
                Greenlet(target, self._inbox).switch()
            elif not target.dead:
                target.throw(error) if error else target.switch()


def current_greenlet() -> Greenlet | None:
    """Return the greenlet that the caller runs in, or None on an ordinary thread."""
    current = getcurrent()
    return current if isinstance(current, Greenlet) else None


def off_the_greenlets_thread[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a function that may block, so that a greenlet which calls it holds up no other.

    It then runs on a helper thread, in the greenlet's own context. An interruption is raised once it ends.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        caller = current_greenlet()
        if caller is None:
            return function(*args, **kwargs)
        context = caller.gr_context or Context()
        ended, bound = Latch(), partial(function, *args, **kwargs)
        work = _helpers.submit(context.run, _while_handling, sys.exception(), bound)
        work.add_done_callback(lambda _: ended.set())
        try:
            ended.wait()
        finally:
            while not ended.is_set:
                with suppress(BaseException):
                    ended.wait()
        return work.result()

    return call


def _while_handling[T](error: BaseException | None, function: Callable[[], T]) -> T:
    """Call a function with `error` as the current exception, for `logger.exception` and the like."""
    if error is None:
        return function()
    traceback = error.__traceback__
    try:
        raise error
    except BaseException:
        error.__traceback__ = traceback
        return function()


class Latch:
    """Lets its creator wait until another thread calls `set`. A waiting greenlet leaves its thread free.

    Unlike `threading.Event`, it holds no lock that an interruption could leave locked.
    """

    def __init__(self) -> None:
        self.is_set = False
        self._waiter: Greenlet | SimpleQueue[None] = current_greenlet() or SimpleQueue()

    def set(self) -> None:
        """End the wait."""
        self.is_set = True
        if isinstance(self._waiter, Greenlet):
            self._waiter.wake()
        else:
            self._waiter.put(None)

    def wait(self) -> None:
        """Return once `set` has been called. A time limit or a cancellation is raised from here."""
        while not self.is_set:
            if isinstance(self._waiter, Greenlet):
                assert self._waiter.parent is not None
                self._waiter.parent.switch()
            else:
                with suppress(Empty):
                    self._waiter.get(timeout=WAKE_SECONDS)
