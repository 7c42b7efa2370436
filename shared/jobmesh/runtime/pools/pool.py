"""The slots that serve one queue. Each has a thread, which runs a job or waits for the child that does."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Protocol

import structlog

from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.runtime.attempt import Attempt

log = structlog.get_logger()


class Slot(Protocol):
    """A place in which one job runs at a time."""

    def prepare(self) -> object:
        """Get ready for the next job. Called on the slot's thread."""

    def run(self, attempt: Attempt) -> Outcome | None:
        """Run the attempt and return its outcome, or None if it was stopped before it had one."""

    def close(self) -> object:
        """Release what the slot holds."""


class Pool:
    """Hands each attempt to a free slot, and calls `on_end` with its outcome."""

    def __init__(
        self,
        queue: str,
        slots: list[Slot],
        on_end: Callable[[Attempt, Outcome | None], None],
        on_broken: Callable[[str], None],
    ) -> None:
        self.size = len(slots)
        self._on_end = on_end
        self._on_broken = on_broken
        self._inbox: SimpleQueue[Attempt | None] = SimpleQueue()
        self._prepared: list[Future[None]] = [Future() for _ in slots]
        self._threads = [
            Thread(target=self._serve, args=pair, name=f"{queue}-slot", daemon=True)
            for pair in zip(slots, self._prepared, strict=True)
        ]

    def start(self) -> None:
        """Start each slot's thread."""
        for thread in self._threads:
            thread.start()

    def wait_until_prepared(self) -> None:
        """Wait until every slot is ready, and raise the error of one that could not start."""
        for prepared in self._prepared:
            prepared.result()

    def run(self, attempt: Attempt) -> None:
        """Queue an attempt for the next free slot."""
        self._inbox.put(attempt)

    def close(self) -> list[Thread]:
        """Tell each slot to end, and return the threads to wait for."""
        for _ in self._threads:
            self._inbox.put(None)
        return self._threads

    def _serve(self, slot: Slot, prepared: Future[None]) -> None:
        try:
            slot.prepare()
        except Exception as error:
            prepared.set_exception(error)
            return
        prepared.set_result(None)
        attempt = None
        try:
            while attempt := self._inbox.get():
                self._on_end(attempt, slot.run(attempt))
                attempt = None
                slot.prepare()
        except Exception:
            log.exception("a slot broke")
            self._on_broken("a slot broke")
            # Jobs may have been claimed for this slot.
            while attempt := attempt or self._inbox.get():
                attempt.stop("released")
                self._on_end(attempt, None)
                attempt = None
        slot.close()
