"""The one event loop that all the async tasks of a process share, and how plain code runs coroutines on it.

The loop has a thread of its own. So it also runs between jobs, and nothing that blocks it holds up a lease.
"""

import asyncio
import os
from collections import deque
from collections.abc import Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from contextvars import copy_context
from threading import Lock, Thread
from typing import Any

from jobmesh.runtime.pools import forks
from jobmesh.runtime.pools.greenlets import Latch

# For `asyncio.to_thread` and DNS lookups. Python's default, a few more than the cores, is too few for all
# the jobs of a worker. They are started only as needed.
MAX_HELPER_THREADS = 256

_loop: asyncio.AbstractEventLoop | None = None
_starting = Lock()
_unstarted: deque[_Call[Any]] = deque()


def shared_loop() -> asyncio.AbstractEventLoop:
    """Return the process's loop, which is started at first use."""
    global _loop
    with _starting:
        if _loop is None:
            loop = asyncio.new_event_loop()
            loop.set_default_executor(ThreadPoolExecutor(MAX_HELPER_THREADS, "event-loop-helper"))
            Thread(target=_run_for_ever, args=(loop,), name="event-loop", daemon=True).start()
            _loop = loop
        return _loop


def is_shared(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether this is the process's shared loop."""
    return loop is _loop


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:  # One job's `sys.exit()` or `loop.stop()` must not end the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _forget_after_fork() -> None:
    global _loop, _starting
    _loop, _starting = None, Lock()
    _unstarted.clear()


os.register_at_fork(after_in_child=_forget_after_fork)


def run[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the shared loop, with the caller's context variables, and return its result.

    If the caller is interrupted, as by a time limit, the coroutine is cancelled and its cleanup is waited
    for. Then the interruption is raised. A coroutine may answer an ordinary `Exception`, which is what a
    soft time limit raises, with a result or an error of its own.
    """
    loop, call = _loop or shared_loop(), _Call(coroutine)
    interruption: BaseException | None = None
    while not call.ended.is_set:
        try:
            if not interruption:
                _unstarted.append(call)
            # Waking the loop costs more than starting a call, so the first in line wakes it for all.
            if interruption or _first_unstarted() is call:
                loop.call_soon_threadsafe(_start_calls)
            if interruption:
                loop.call_soon_threadsafe(call.cancel)
            call.ended.wait()
        except BaseException as error:
            interruption = error
    # Taken out of the call, which the error's traceback refers to, so that they form no cycle.
    failure, call.error = call.error, None
    if interruption and (
        isinstance(failure, asyncio.CancelledError) or not isinstance(interruption, Exception)
    ):
        interruption.__cause__, failure = failure, interruption  # The cause shows where the task was waiting.
    try:
        if failure:
            raise failure
        return call.result
    finally:
        del failure, interruption


def _first_unstarted() -> _Call[Any] | None:
    try:
        return _unstarted[0]
    except IndexError:
        return None


def _start_calls() -> None:
    while _unstarted:
        _unstarted.popleft().start()


class _Call[T]:
    """A coroutine on its way through the loop. `start` and `cancel` run on the loop's thread."""

    result: T

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.ended = Latch()
        self.error: BaseException | None = None
        self._coroutine = coroutine
        self._context = copy_context()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), context=self._context)

    def cancel(self) -> None:
        if self._task is None:
            self.start()
        assert self._task is not None
        # A task that is cancelled before its first step runs none of `_run`, so this goes behind that step.
        asyncio.get_running_loop().call_soon(self._task.cancel)

    async def _run(self) -> None:
        pid = os.getpid()
        try:
            self.result = await self._coroutine
        except BaseException as error:
            self.error = error
        forks.exit_if_forked(pid, self.error)
        self.ended.set()


@contextmanager
def entered(manager: AbstractAsyncContextManager[object]) -> Iterator[None]:
    """Keep an async context manager open on the shared loop for the length of a `with` block.

    One asyncio task both enters and leaves it, as task groups and cancel scopes require.
    """
    opened: Future[None] = Future()
    leave = asyncio.Event()

    async def hold() -> None:
        async with manager:
            opened.set_result(None)
            await leave.wait()

    loop = shared_loop()
    holding = asyncio.run_coroutine_threadsafe(hold(), loop)
    wait([opened, holding], return_when=FIRST_COMPLETED)
    if not opened.done():
        holding.result()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(leave.set)
        holding.result()
