"""Gives concurrent steps' outcomes to a task one at a time, in the same order on every resumption.

Code such as `asyncio.wait(..., return_when=FIRST_COMPLETED)` then takes the same branch each time.
"""

import asyncio
import heapq
from itertools import count

# How many iterations of the event loop a task's coroutines get to react to an outcome.
SETTLING_ITERATIONS = 10


async def yield_to_coroutines() -> None:
    """Let the task's other coroutines run until they have reached their next steps."""
    for _ in range(SETTLING_ITERATIONS):
        await asyncio.sleep(0)


class CompletionQueue:
    """Resumes waiting coroutines in the order of their priorities, the lowest first."""

    def __init__(self, call_lock: asyncio.Lock) -> None:
        self._call_lock = call_lock
        self._waiters: list[tuple[float, int, asyncio.Future[None]]] = []
        self._sequence = count()
        self._releaser: asyncio.Task[None] | None = None

    async def wait_for_turn(self, priority: float) -> None:
        """Return once no waiter has a lower `priority`, and the task has reacted to the previous one."""
        future = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, next(self._sequence), future))
        if self._releaser is None:
            self._releaser = asyncio.create_task(self._release_waiters())
        await future

    async def _release_waiters(self) -> None:
        while True:
            await yield_to_coroutines()
            if self._call_lock.locked():  # A coroutine is in a call, which runs on a thread.
                async with self._call_lock:
                    continue
            if not self._waiters:
                self._releaser = None
                return
            if not (future := heapq.heappop(self._waiters)[2]).done():
                future.set_result(None)
