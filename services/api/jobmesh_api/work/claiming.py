"""Claims jobs for workers, and holds a claim's answer until there are some."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import timedelta

import structlog
from fastapi import Request

from jobmesh.errors import LedgerUnavailable
from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.jobs import claim_records, http_work
from jobmesh.ledger.jobs.http_work import StartedJob
from jobmesh.ledger.notifications import ADMITTED, Listener
from jobmesh.ledger.registry import http_workers
from jobmesh.schemas.work import ClaimRequest
from jobmesh.telemetry.metrics import WAIT
from jobmesh.telemetry.queue_history import HistoryReporter
from jobmesh_api.budgets import usage
from jobmesh_api.database import Database
from jobmesh_api.work import attempts

log = structlog.get_logger()

POLL_SECONDS = 0.5
# The dispatcher needs a moment to admit the jobs of a worker that it has not seen before.
NEW_WORKER_WAIT_SECONDS = 0.5
MAX_REMEMBERED_WORKERS = 10_000


@dataclass(eq=False)
class _Waiter:
    """A claim that found no job."""

    asked: ClaimRequest
    seed: int
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Claimer:
    """Claims jobs. One query serves all the claims that wait, so that none of them holds a connection."""

    def __init__(self, database: Database, listen_url: str, lease: timedelta) -> None:
        self._database = database
        self._lease = lease
        self._check_in_seconds = lease.total_seconds() / 4
        self._checked_in: dict[tuple[str, str], tuple[int, float]] = {}
        """For a queue and a worker, a hash of what it last said of itself, and when."""
        self._waiters: list[_Waiter] = []
        self._wake = asyncio.Event()
        self._listener = Listener(listen_url, self._on_admission, ADMITTED)
        self._history = HistoryReporter()
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._closed = False

    def start(self) -> None:
        """Start the background work, once. A replica that no worker calls is spared it."""
        if self._task is None and not self._closed:
            self._listener.start()
            self._task = asyncio.create_task(self._run(), context=Context())

    def close(self) -> None:
        """End every wait, so that the server can stop."""
        self._closed = True
        self._listener.stop()
        if self._task:
            self._task.cancel()
        for waiter in self._waiters:
            waiter.woken.set()

    def forget(self, queue: str, worker: str) -> None:
        """Make the next claim of a worker that has left check it in again."""
        self._checked_in.pop((queue, worker), None)

    async def claim(
        self,
        request: Request,
        asked: ClaimRequest,
        seed: int,
        seconds: float,
        authorize: Callable[[], Awaitable[None]],
    ) -> list[StartedJob]:
        """Start jobs for a worker, waiting up to `seconds` for the first.

        `authorize` is called after each wait, during which a key may be revoked or lose its grant.
        """
        if (asked.queue, asked.worker) not in self._checked_in:
            seconds = max(seconds, NEW_WORKER_WAIT_SECONDS)
        deadline = time.monotonic() + seconds
        with self._waiting(request, asked, seed) as (waiter, hang_up):
            while (started := await self._try(asked, seed)) is None:
                if time.monotonic() >= deadline:
                    return []
                usage.get().release_memory()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(deadline - time.monotonic(), self._check_in_seconds)):
                        await waiter.woken.wait()
                waiter.woken.clear()
                # It tries once more at the deadline: another replica may have served a copy of this claim.
                if self._closed or hang_up.done():
                    return []
                await authorize()
            if hang_up.done():
                await self._database.run(_release_unsent_jobs, asked.queue, seed, started)
                return []
        for other_waiter in self._waiters:
            if other_waiter.seed == seed:
                other_waiter.woken.set()
        for job, _, is_repeat in started:
            if not is_repeat:
                WAIT.labels(job.queue, job.type).observe(job.waited_seconds)
        return started

    @contextmanager
    def _waiting(
        self, request: Request, asked: ClaimRequest, seed: int
    ) -> Iterator[tuple[_Waiter, asyncio.Task[None]]]:
        waiter = _Waiter(asked, seed)

        async def until_disconnected() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            waiter.woken.set()

        hang_up = asyncio.create_task(until_disconnected())
        self._waiters.append(waiter)
        try:
            yield waiter, hang_up
        finally:
            self._waiters.remove(waiter)
            hang_up.cancel()
            if self._waiters:  # It may have been woken for jobs that it did not take.
                self._wake.set()

    async def _try(self, asked: ClaimRequest, seed: int) -> list[StartedJob] | None:
        await self._check_in(asked)
        # `read` may repeat it, which the seed makes safe, and waits for the memory that the arguments need.
        return await self._database.read(
            http_work.claim,
            queue=asked.queue,
            types=asked.types,
            worker=asked.worker,
            limit=asked.max_jobs,
            seed=seed,
            lease=self._lease,
        )

    async def _check_in(self, asked: ClaimRequest) -> None:
        who, now = (asked.queue, asked.worker), time.monotonic()
        said = hash((*asked.types, asked.concurrency or asked.max_jobs))
        last_said, said_at = self._checked_in.get(who, (None, 0.0))
        if said == last_said and now - said_at < self._check_in_seconds:
            return
        await self._database.read(
            http_workers.check_in,
            asked.worker,
            queue=asked.queue,
            types=sorted(set(asked.types)),
            free_slots=asked.max_jobs,
            slots=asked.concurrency,
            lease=self._lease,
        )
        if len(self._checked_in) >= MAX_REMEMBERED_WORKERS:
            self._checked_in.clear()
        self._checked_in[who] = said, now

    def _on_admission(self) -> None:
        if self._waiters and not self._wake.is_set() and not self._closed:
            self._loop.call_soon_threadsafe(self._wake.set)

    async def _run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            try:
                await self._wake_waiters()
                await self._database.run(self._history.report_if_due)
            except LedgerUnavailable:
                await asyncio.sleep(POLL_SECONDS)
            except Exception:
                log.exception("could not look for jobs to claim")

    async def _wake_waiters(self) -> None:
        """Wake as many claims as there are jobs for. Each then goes to the back of the line."""
        if not self._waiters:
            return
        queues = list({waiter.asked.queue for waiter in self._waiters})
        jobs = await self._database.run(http_work.claimable, queues)
        for waiter in list(self._waiters) if jobs else ():
            asked, wanted = waiter.asked, waiter.asked.max_jobs
            for (queue, job_type), count in jobs.items():
                if queue == asked.queue and job_type in asked.types:
                    jobs[queue, job_type] -= min(count, wanted)
                    wanted -= min(count, wanted)
            if wanted < asked.max_jobs:
                waiter.woken.set()
                self._waiters.remove(waiter)
                self._waiters.append(waiter)


@transactional
def _release_unsent_jobs(conn: Connection, queue: str, seed: int, started: list[StartedJob]) -> None:
    """Release the jobs of a claim whose worker disconnected, unless another copy of the claim got them."""
    if claim_records.delete_unless_repeated(conn, queue, seed):
        attempts.release(conn, http_work.held(conn, [(job.id, job.token) for job, _, _ in started]))
