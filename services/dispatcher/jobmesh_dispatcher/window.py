"""Decides how many of a queue's jobs may be admitted and not yet claimed."""

from collections import deque

# Well under the time for which a worker holds a job before it gives the job back.
LOOKBACK_SECONDS = 0.25

# A hiccup in the workers is no reason to take a whole window back and publish it again.
PATIENCE_SECONDS = 1.0


class Window:
    """A queue's window: its free slots plus a quarter of a second of claims, and at least one job.

    Anything more would be ahead of the next urgent job, and of the next tenant's turn.
    """

    def __init__(self) -> None:
        self.size = 1
        self._published = 0
        self._claims: deque[tuple[float, int]] = deque()
        self._recent_claims = 0
        self._fitted_at = 0.0

    def observe(self, now: float, *, published: int, free_slots: int) -> None:
        """Resize the window. Jobs that have left it since the last call count as claimed."""
        if (claimed := self._published - published) > 0:
            self._claims.append((now, claimed))
            self._recent_claims += claimed
        while self._claims and self._claims[0][0] < now - LOOKBACK_SECONDS:
            self._recent_claims -= self._claims.popleft()[1]
        self._published = published
        self.size = max(1, max(0, free_slots) + self._recent_claims)
        if published <= 2 * self.size:
            self._fitted_at = now

    def change(self, admitted: int) -> None:
        """Count jobs that the dispatcher has admitted or, if negative, withdrawn."""
        self._published += admitted

    @property
    def claims_per_second(self) -> float:
        """How fast the workers have lately taken jobs."""
        return self._recent_claims / LOOKBACK_SECONDS

    @property
    def excess(self) -> int:
        """How many more jobs are in the broker than the window allows."""
        return max(0, self._published - self.size)

    def overfull(self, now: float) -> bool:
        """Tell whether the broker has held over twice the window for more than a moment."""
        return now - self._fitted_at > PATIENCE_SECONDS
