"""Does the database work of all the durable tasks in a process, on one thread with one connection.

Steps that are waiting to be saved go in one statement, so the jobs of a thread or asyncio pool share commits.
No task holds a connection, and no event loop waits for one.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from psycopg.errors import QueryCanceled

from jobmesh.durable.pending import Pending
from jobmesh.errors import JobmeshError, JobStopped, LedgerUnavailable
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.durable import task_steps
from jobmesh.ledger.durable.task_steps import HeldStep
from jobmesh.runtime.reconnecting import ReconnectingConnection

MAX_BATCH_ROWS = 1000
MAX_BATCH_BYTES = 8 * 2**20


# A statement that the ledger cancels this often, each time after 15 seconds, is not in an outage.
MAX_TIMEOUTS = 4


class StoreTimeout(JobmeshError):
    """The ledger is reachable, but has not completed a durable task's statement in time."""

    def __str__(self) -> str:
        return (
            f"a statement on the job's steps exceeded statement_timeout {MAX_TIMEOUTS} times: "
            "check PostgreSQL for a transaction that locks the job's row"
        )


def is_statement_timeout(outage: LedgerUnavailable | None) -> bool:
    """Tell whether an outage is PostgreSQL's cancellation of a statement."""
    return outage is not None and isinstance(outage.__cause__, QueryCanceled)


@dataclass(slots=True)
class _Request:
    work: HeldStep | Callable[[Connection], Any]
    pending: Pending[Any]
    timeout_count: int = 0

    @property
    def can_share_statement(self) -> bool:
        return isinstance(self.work, HeldStep) and not self.timeout_count


class Writer:
    """Repeats each request however long an outage lasts, but gives up after `MAX_TIMEOUTS` timeouts."""

    def __init__(self, url: str) -> None:
        self._connection = ReconnectingConnection(url)
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        Thread(target=self._serve, name="steps", daemon=True).start()

    def save(self, step: HeldStep) -> Pending[None]:
        """Commit a step. The waiter gets `JobStopped` if its attempt no longer holds the job."""
        self._requests.put(request := _Request(step, Pending()))
        return request.pending

    def run[T](self, work: Callable[[Connection], T]) -> Pending[T]:
        """Call `work`, which must be safe to repeat, with the connection."""
        self._requests.put(request := _Request(work, Pending()))
        return request.pending

    def _serve(self) -> None:
        while True:
            self._serve_next_requests()

    def _serve_next_requests(self) -> None:
        requests, size = [self._requests.get()], 0
        with suppress(Empty):
            while len(requests) < MAX_BATCH_ROWS and size < MAX_BATCH_BYTES:
                requests.append(request := self._requests.get_nowait())
                size += request.work.step.size if isinstance(request.work, HeldStep) else 0
        if shared := [request for request in requests if request.can_share_statement]:
            requests = [request for request in requests if not request.can_share_statement]
            self._execute(shared)
        for request in requests:
            self._execute([request])

    def _execute(self, requests: list[_Request]) -> None:
        """Run one request, or save many steps together. If that fails, each fails only its own job."""
        try:
            while not self._connection.attempt(partial(_complete_requests, requests)):
                if is_statement_timeout(self._connection.outage):
                    return self._requeue(requests)
        except (Exception, JobStopped) as error:
            if len(requests) == 1:
                return requests[0].pending.fail(error)
            for request in requests:
                self._execute([request])
        return None

    def _requeue(self, requests: list[_Request]) -> None:
        """Try requests that timed out again one by one, behind those that have come meanwhile."""
        for request in requests:
            request.timeout_count += 1
            if request.timeout_count < MAX_TIMEOUTS:
                self._requests.put(request)
            else:
                request.pending.fail(StoreTimeout())


def _complete_requests(requests: list[_Request], conn: Connection) -> None:
    if not isinstance(work := requests[0].work, HeldStep):
        requests[0].pending.set(work(conn))
        return
    steps = [request.work for request in requests if isinstance(request.work, HeldStep)]
    valid_tokens = task_steps.save(conn, steps)
    for step, request in zip(steps, requests, strict=True):
        if step.token in valid_tokens:
            request.pending.set(None)
        else:
            request.pending.fail(JobStopped())


@cache
def _writer(url: str, pid: int) -> Writer:
    return Writer(url)


def writer_for(url: str) -> Writer:
    """Return this process's writer. A forked process gets its own, since it inherits no thread."""
    return _writer(url, os.getpid())
