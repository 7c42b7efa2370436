"""Lists queues, counts their jobs, and pauses them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from threading import Lock

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.jobs import held_jobs
from jobmesh.ledger.notifications import notify

SERVE = """
    INSERT INTO jobmesh.queues AS old (name, apps)
    SELECT unnest(%s::text[]), array_remove(ARRAY[%s::text], NULL)
    ON CONFLICT (name) DO UPDATE
    SET served = true, apps = ARRAY(SELECT DISTINCT unnest(old.apps || excluded.apps))
    WHERE NOT (old.served AND old.apps @> excluded.apps)
"""

SERVED = "SELECT name FROM jobmesh.queues WHERE served ORDER BY name"


def with_jobs(stage: str) -> str:
    """Build a query for the queues that have jobs at a stage. It costs one index probe for each queue."""
    return f"""
        WITH RECURSIVE found (name) AS (
            (SELECT queue FROM jobmesh.jobs WHERE stage = '{stage}' ORDER BY queue LIMIT 1)
            UNION ALL
            SELECT next.queue FROM found, LATERAL (
                SELECT queue FROM jobmesh.jobs WHERE stage = '{stage}' AND queue > found.name
                ORDER BY queue LIMIT 1) AS next
        )
        SELECT name FROM found
    """


# A queue that no worker has served has no row. It is listed while an app routes to it or jobs are due in it.
NAMES = f"""
    SELECT name FROM jobmesh.queues
    UNION SELECT queue FROM jobmesh.app_types
          WHERE NOT retired AND queue NOT IN (SELECT name FROM jobmesh.retired_queues)
    UNION ({with_jobs("ready")})
    ORDER BY name
"""

FIGURES = f"""
    SELECT listed.name, ready.count + admitted.published, admitted.running,
           (SELECT count(*) FROM jobmesh.jobs WHERE stage = 'dead' AND queue = listed.name),
           coalesce(q.paused, false),
           coalesce(extract(epoch FROM now() - least(ready.oldest, admitted.oldest))::float8, 0),
           (SELECT per_second FROM jobmesh.rate_limits WHERE scope = 'queue' AND name = listed.name),
           live.workers, live.slots,
           CASE WHEN q.held_until > now() THEN q.held_until END,
           CASE WHEN q.held_until > now() THEN q.hold_reason END
    FROM ({NAMES}) AS listed LEFT JOIN jobmesh.queues q ON q.name = listed.name,
    LATERAL (SELECT count(*), min(run_at) AS oldest
             FROM jobmesh.jobs WHERE stage = 'ready' AND queue = listed.name) AS ready,
    LATERAL (SELECT count(*) - count(token) AS published, count(token) AS running,
                    min(run_at) FILTER (WHERE token IS NULL) AS oldest
             FROM jobmesh.jobs WHERE stage = 'admitted' AND queue = listed.name) AS admitted,
    LATERAL (SELECT count(*) AS workers, coalesce(sum(slots), 0) AS slots
             FROM jobmesh.workers WHERE queue = listed.name AND lease_until > now()) AS live
    ORDER BY listed.name
"""

# Resuming also ends a worker's hold, so an operator who has fixed its cause need not wait.
SET_PAUSED = """
    INSERT INTO jobmesh.queues (paused, name, served) VALUES (%s, %s, false)
    ON CONFLICT (name) DO UPDATE SET paused = excluded.paused, held_until = NULL
"""

# Below this many jobs a count is cheap, and a slow answer only means a busy moment.
FEW_JOBS = 20_000
# Counting takes about a twentieth of one connection's time, however many ask.
REUSE_FACTOR = 20
MAX_AGE_SECONDS = 15


@dataclass(frozen=True, slots=True)
class QueueFigures:
    """A queue's counts of jobs and workers, and what restricts it."""

    name: str
    depth: int
    """Jobs that are due and have not started."""
    running: int
    dead: int
    paused: bool
    oldest_age_seconds: float
    rate_limit_per_second: float | None
    workers: int
    slots: int
    held_until: datetime | None
    hold_reason: str | None

    @property
    def held(self) -> bool:
        """Whether a worker has stopped the queue for a while."""
        return self.held_until is not None


def serve(conn: Connection, queues: Iterable[str], app: str | None = None) -> None:
    """Record that a worker serves these queues, which makes the dispatcher declare them in the broker."""
    conn.execute(SERVE, [sorted(set(queues)), app])


def served(conn: Connection) -> list[str]:
    """List the queues that a worker has served."""
    return [name for (name,) in conn.execute(SERVED)]


def with_dead_jobs(conn: Connection) -> list[str]:
    """List the queues that have dead jobs."""
    return [name for (name,) in conn.execute(with_jobs("dead"))]


def names(conn: Connection) -> list[str]:
    """List the queues that have been served or paused, or have jobs due."""
    return [name for (name,) in conn.execute(NAMES)]


def figures(conn: Connection) -> list[QueueFigures]:
    """Count each queue's jobs exactly, which takes time in proportion to the waiting and dead jobs."""
    return [QueueFigures(*row) for row in conn.execute(FIGURES)]


class RecentFigures:
    """Reuses the figures of a large backlog, which bounds the load of asking. Threads may share it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._figures: list[QueueFigures] = []
        self._counted_at = self._fresh_until = self._forgotten_at = 0.0

    def get(self, conn: Connection) -> list[QueueFigures]:
        """Return the figures, counting again unless a large backlog was counted recently."""
        asked_at = time.monotonic()
        with self._lock:
            # Those who waited here together share the next count, since it began after they asked.
            if asked_at >= self._fresh_until or self._forgotten_at >= self._counted_at:
                self._count(conn)
            return self._figures

    def forget(self) -> None:
        """Make the next `get` count again, after a change. This never waits for a count under way."""
        self._forgotten_at = time.monotonic()

    def _count(self, conn: Connection) -> None:
        began = time.monotonic()
        self._figures = figures(conn)
        self._counted_at = self._fresh_until = began
        if sum(queue.depth + queue.dead for queue in self._figures) > FEW_JOBS:
            self._fresh_until += min(REUSE_FACTOR * (time.monotonic() - began), MAX_AGE_SECONDS)


def set_paused(conn: Connection, queue: str, paused: bool) -> None:
    """Pause or resume a queue.

    Call it outside a transaction. Once this has paused a queue, none of its jobs starts.

    Claims that begin after the first commit see the pause. One that began before it either has its row
    already, and the withdrawal waits for it, or finds the job withdrawn.
    """
    conn.execute(SET_PAUSED, [paused, queue])
    if paused:
        admission.withdraw_least_urgent(conn, queue, None)
        held_jobs.wait_for_all()
    notify(conn)
