"""A result that another thread will supply, and that either a thread or a coroutine can wait for."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from threading import Lock

# A time limit or a cancellation reaches a thread only while it runs Python code.
WAKE_SECONDS = 0.1


class Pending[T]:
    """Like a `Future` with one waiter, but safe if that waiter's thread is interrupted at any point.

    A `Future` shares a lock between the two sides, which an interrupted task could leave locked.
    """

    __slots__ = ("_done", "_error", "_on_done", "_unset", "_value")

    _value: T

    def __init__(self) -> None:
        self._done = False
        self._error: BaseException | None = None
        self._on_done: Callable[[], None] | None = None
        self._unset = Lock()
        self._unset.acquire()

    @classmethod
    def of(cls, value: T) -> Pending[T]:
        """Return one that has its value already."""
        pending = cls()
        pending.set(value)
        return pending

    def set(self, value: T) -> None:
        """Supply the value."""
        self._value = value
        self._finish()

    def fail(self, error: BaseException) -> None:
        """Supply an exception for the waiter to raise."""
        self._error = error
        self._finish()

    def wait(self) -> T:
        """Block until there is a value, and return it."""
        while not self._done:
            self._unset.acquire(timeout=WAKE_SECONDS)
        if self._error:
            raise self._error
        return self._value

    async def arrival(self) -> T:
        """Return the value, and let the event loop run until there is one."""
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody waits any more.
                loop.call_soon_threadsafe(arrived.set)

        self._on_done = wake
        if not self._done:
            await arrived.wait()
        return self.wait()

    def _finish(self) -> None:
        self._done = True
        self._unset.release()
        if self._on_done:
            self._on_done()
