"""Watches for an old snapshot in the database, and keeps the dispatch passes fast while there is one."""

import time
from collections import deque
from collections.abc import Callable

from jobmesh.ledger.connection import Ledger
from jobmesh.ledger.dispatch import recent_jobs
from jobmesh_dispatcher.dispatch_pass import DispatchPasses

EVERY_SECONDS = 1
OLD_SECONDS = 3

# Scanning takes about a sixth of one connection's time, however many dead rows there are.
REST_FACTOR = 5


class OldSnapshots:
    """Measures the oldest snapshot's age, and keeps giving the passes new `Bounds` while it is old.

    PostgreSQL shows when a transaction began only to its own role. So the age is the time since this process
    saw the transaction id at which the snapshot stands.
    """

    def __init__(self, ledger: Ledger, passes: Callable[[], DispatchPasses | None]) -> None:
        self.age_seconds = 0.0
        self._ledger = ledger
        self._passes = passes
        self._seen: deque[tuple[int, float]] = deque()
        """Transaction ids that the oldest snapshot can't see, each with when it was the next one."""
        self._scan_at = 0.0

    def run(self) -> int:
        """Measure the age, and scan if that is due."""
        passes, bounds = self._passes(), None
        try:
            with self._ledger.connection() as conn:
                self._measure(*recent_jobs.transaction_ids(conn))
                if passes and passes.last_pass_at and self.age_seconds > OLD_SECONDS:
                    if (began := time.monotonic()) < self._scan_at:
                        bounds = passes.bounds
                    else:
                        bounds = recent_jobs.scan(conn, passes.last_pass_at)
                        self._scan_at = began + (1 + REST_FACTOR) * (time.monotonic() - began)
        finally:
            if passes:  # Bounds that are not renewed would hide some jobs for good.
                passes.bounds = bounds
        return 0

    def _measure(self, next_id: int, oldest_id: int) -> None:
        now = time.monotonic()
        while self._seen and self._seen[0][0] <= oldest_id:
            self._seen.popleft()
        self.age_seconds = now - self._seen[0][1] if self._seen else 0
        if not self._seen or now - self._seen[-1][1] > self.age_seconds / 100:
            self._seen.append((next_id, now))
