"""The asyncio pool, in which an async job takes a greenlet and no thread.

A runner is plain code that calls the task and waits for it. Here it runs in a greenlet, which is suspended
while the task's coroutine runs on the shared loop. The greenlets' thread is not the loop's, so a signal's
receiver may call code that refuses to run in a loop, such as Django's ORM.
"""

from collections import deque
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Lock, Thread

import structlog

from jobmesh.errors import JobStopped
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.runtime.attempt import Attempt
from jobmesh.runtime.execution import Runner, execute
from jobmesh.runtime.pools.greenlets import GreenletThread, current_greenlet
from jobmesh.runtime.pools.threads import ThreadSlot

log = structlog.get_logger()


class AsyncioPool:
    """Runs one queue's async jobs in greenlets, and each of its other jobs on a thread."""

    def __init__(
        self,
        queue: str,
        size: int,
        runner: Runner,
        async_types: Container[str],
        scratch_root: Path,
        on_end: Callable[[Attempt, Outcome | None], None],
        on_broken: Callable[[str], None],
    ) -> None:
        self._runner = runner
        self._async_types = async_types
        self._scratch_root = scratch_root
        self._on_end = on_end
        self._on_broken = on_broken
        self._greenlets = GreenletThread(f"{queue}-greenlets")
        self._threads = ThreadPoolExecutor(size, f"{queue}-slot")
        self._free_slots = size
        self._waiting: deque[Attempt] = deque()
        self._lock = Lock()

    def start(self) -> None:
        """Start the greenlets' thread. The other threads are started when jobs need them."""
        self._greenlets.start()

    def wait_until_prepared(self) -> None:
        """Return at once, since there is nothing to prepare."""

    def run(self, attempt: Attempt) -> None:
        """Start an attempt, or queue it for the next free slot."""
        with self._lock:
            if self._free_slots:
                self._free_slots -= 1
                self._start(attempt)
            else:
                self._waiting.append(attempt)

    def _start(self, attempt: Attempt) -> None:
        if attempt.job.type in self._async_types:
            self._greenlets.spawn(partial(self._serve, self._run_in_greenlet, attempt))
        else:
            self._threads.submit(self._serve, self._run_on_thread, attempt)

    def close(self) -> list[Thread]:
        """Tell the threads to end, and return those to wait for."""
        with self._lock:
            self._waiting.clear()
        self._threads.shutdown(wait=False)
        self._greenlets.close()
        return [self._greenlets]

    def _serve(self, run: Callable[[Attempt], Outcome | None], attempt: Attempt) -> None:
        try:
            self._on_end(attempt, run(attempt))
        except Exception:
            log.exception("a slot broke")
            self._on_broken("a slot broke")
            attempt.stop("released")
            self._on_end(attempt, None)
        with self._lock:
            if self._waiting:
                self._start(self._waiting.popleft())
            else:
                self._free_slots += 1

    def _run_on_thread(self, attempt: Attempt) -> Outcome | None:
        slot = ThreadSlot(self._runner, self._scratch_root)
        slot.prepare()
        return slot.run(attempt)

    def _run_in_greenlet(self, attempt: Attempt) -> Outcome | None:
        greenlet = current_greenlet()
        assert greenlet is not None
        try:
            if attempt.begin(
                lambda hard: greenlet.wake(JobStopped if hard else self._runner.soft_limit_error)
            ):
                return execute(self._runner, attempt.job, self._scratch_root, attempt.report, attempt.commit)
            return None
        finally:
            attempt.disarm()
