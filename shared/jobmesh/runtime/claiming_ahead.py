"""Decides how many of a queue's jobs a worker claims before it has slots for them.

Without such jobs in hand, a slot would wait for the ledger between any two jobs.
"""

from collections import deque

from jobmesh.ledger.transitions import START_WITHIN_SECONDS

# A worker holds about this much work ready. It must outlast a pause of the claim loop and two commits.
AHEAD_SECONDS = 0.06

# Jobs that are held behind longer ones than this would often have to be given back.
SHORT_JOB_SECONDS = START_WITHIN_SECONDS / 2


class AheadLimit:
    """Allows as many jobs to be claimed ahead as short ones have ended in the last `AHEAD_SECONDS`."""

    def __init__(self) -> None:
        self._ended_at: deque[float] = deque()

    def record(self, run_seconds: float, now: float) -> None:
        """Count an attempt whose outcome has been committed."""
        if run_seconds < SHORT_JOB_SECONDS:
            self._ended_at.append(now)

    def jobs(self, now: float) -> int:
        """Return the limit."""
        while self._ended_at and self._ended_at[0] < now - AHEAD_SECONDS:
            self._ended_at.popleft()
        return len(self._ended_at)
