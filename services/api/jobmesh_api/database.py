"""Lets async routes call the ledger's blocking functions, on threads."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Concatenate

from jobmesh.errors import LedgerUnavailable, QuotaExceeded
from jobmesh.ledger import large_reads, revision
from jobmesh.ledger.connection import NEEDS_MIGRATION, Connection, Ledger
from jobmesh.ledger.locks import Locked, without_waiting
from jobmesh_api.budgets import MIB, usage

CHECK_HEALTH_AFTER_SECONDS = 1.0
HEALTH_CHECK_SECONDS = 3.0
HEALTH_CHECK_FRESH_SECONDS = 0.5
LOCKED_SECONDS = 3.0
LOCKED_PAUSE_SECONDS = 0.1
# A read that needs no more memory is bounded well enough by the number of connections.
FREE_READ_BYTES = MIB
# The driver never shrinks a connection's buffers, so it is replaced after a request that needed more.
REPLACE_AFTER_BYTES = 16 * MIB
# How many of one client's slow reads may wait for their turn.
MAX_SLOW_READS = 64


def _call[T](ledger: Ledger, work: Callable[[Connection], T], repeatable: bool, replace: bool = False) -> T:
    conn = None
    try:
        with ledger.connection() as conn:
            try:
                return work(conn)
            finally:
                if replace:
                    conn.close()
    except LedgerUnavailable:
        # The connection may date from before a restart, with the server long back.
        if repeatable and conn is not None and conn.closed:
            return _call(ledger, work, repeatable=False, replace=replace)
        raise


class LedgerHealthCheck:
    """Checks that PostgreSQL answers and is migrated, on a connection of its own.

    This distinguishes a slow statement from a frozen server.
    """

    def __init__(self, url: str) -> None:
        self._ledger = Ledger(url, size=1)
        self._thread = ThreadPoolExecutor(1, "health-check")
        self._latest: Future[None] | None = None
        self._started_at = 0.0

    def _latest_result(self) -> Future[None]:
        """Return the latest check, or start a new one if that is old."""
        now = time.monotonic()
        if self._latest is None or (
            self._latest.done() and now > self._started_at + HEALTH_CHECK_FRESH_SECONDS
        ):
            self._started_at = now
            self._latest = self._thread.submit(_call, self._ledger, self._query, repeatable=True)
        return self._latest

    def problem(self) -> str | None:
        """Return what is wrong with the ledger, or None. It blocks for a few seconds at most."""
        try:
            self._latest_result().result(HEALTH_CHECK_SECONDS)
        except TimeoutError:
            return "the ledger does not answer"
        except LedgerUnavailable as error:
            return str(error)
        return None

    async def check(self) -> None:
        """Raise `LedgerUnavailable` unless the ledger answers within a few seconds."""
        try:
            async with asyncio.timeout(HEALTH_CHECK_SECONDS):
                answer = asyncio.wrap_future(self._latest_result())
                answer.add_done_callback(lambda done: done.exception())
                await asyncio.shield(answer)
        except TimeoutError:
            raise LedgerUnavailable("the ledger does not answer") from None

    def close(self) -> None:
        """Stop the thread and close the connection."""
        self._thread.shutdown(wait=False)
        self._ledger.close()

    @staticmethod
    def _query(conn: Connection) -> None:
        if not revision.is_current(conn):
            raise LedgerUnavailable(NEEDS_MIGRATION)


class Database:
    """A pool of connections and threads. A call has no time limit while the health check passes.

    With `per_client`, no client's requests hold more connections than that, and its others wait.
    """

    def __init__(
        self, url: str, size: int, health_check: LedgerHealthCheck, per_client: int | None = None
    ) -> None:
        self.ledger = Ledger(url, size)
        self._threads = ThreadPoolExecutor(size, "ledger")
        self._health_check = health_check
        self._retrying = asyncio.Lock()
        self._per_client = per_client
        self._shares: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(per_client or size)
        )
        self._slow_reads: Counter[str] = Counter()
        self._slow_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._slow_connections = asyncio.Semaphore(math.ceil(size / 2))

    async def run[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `function(conn, *args, **kwargs)` once, and return its result."""
        return await self._await(lambda conn: function(conn, *args, **kwargs), repeatable=False)

    async def read[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a function that changes nothing, and again if its connection was stale or it needs memory."""

        def within(allowed_bytes: float, conn: Connection) -> T:
            with large_reads.limited(allowed_bytes):
                return function(conn, *args, **kwargs)

        try:
            return await self._await(partial(within, FREE_READ_BYTES), repeatable=True)
        except large_reads.NeedsMemory as needs:
            size = needs.size
        used = usage.get()
        await used.take(used.budgets.disk, 0)  # A client that leaves its answers unread must wait.
        await used.take_memory(size)
        return await self._await(partial(within, math.inf), repeatable=True)

    async def read_slowly[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a read that may scan many rows, such as a search.

        Each client runs one at a time, and all of them together use at most half of the connections.
        """
        client = usage.get().client
        if self._slow_reads[client] >= MAX_SLOW_READS:
            raise QuotaExceeded(f"the client {client!r} has {MAX_SLOW_READS} searches under way", 2)
        self._slow_reads[client] += 1
        try:
            async with self._slow_turns[client], self._slow_connections:
                return await self.read(function, *args, **kwargs)
        finally:
            self._slow_reads[client] -= 1

    async def run_when_unlocked[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a function that commits all or nothing, and that a caller's open transaction may hold up.

        It waits for such a lock without a connection, and raises `Locked` after a few seconds.
        """

        def attempt(conn: Connection) -> T:
            with without_waiting(conn):
                return function(conn, *args, **kwargs)

        with suppress(Locked):
            return await self.run(attempt)
        return await self.retry_while_locked(attempt)

    async def retry_while_locked[T](self, attempt: Callable[[Connection], T]) -> T:
        """Repeat work that has raised `Locked`. All such work shares one connection."""
        deadline = time.monotonic() + LOCKED_SECONDS
        while True:
            await asyncio.sleep(LOCKED_PAUSE_SECONDS)
            async with self._retrying:
                if time.monotonic() > deadline:
                    raise Locked
                with suppress(Locked):
                    return await self.run(attempt)

    def close(self) -> None:
        """Cancel the calls that have not started, and close the connections."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.ledger.close()

    async def _await[T](self, work: Callable[[Connection], T], repeatable: bool) -> T:
        used = usage.get(None)
        replace = used is not None and used.large_bytes > REPLACE_AFTER_BYTES

        def start() -> asyncio.Future[T]:
            return asyncio.wrap_future(self._threads.submit(_call, self.ledger, work, repeatable, replace))

        async def in_turn(client: str) -> T:
            async with self._shares[client]:
                return await start()

        call = asyncio.create_task(in_turn(used.client)) if used and self._per_client else start()
        try:
            while True:
                await asyncio.wait([call], timeout=CHECK_HEALTH_AFTER_SECONDS)
                if call.done():
                    return call.result()
                await self._health_check.check()
                if call.done():
                    return call.result()
        finally:
            call.cancel()  # If it has not started, it never will.
