"""Reads all that a dispatch pass needs to know about the ledger, in one statement."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import batches, key_lists
from jobmesh.ledger.dispatch.key_lists import KeyGroup
from jobmesh.ledger.dispatch.limits import CREDIT, RateLimit
from jobmesh.ledger.dispatch.recent_jobs import RECENT, Bounds

# The lists of all the concurrency keys that have one limit go by one name, which sorts before each of theirs.
_LIST = f"coalesce({key_lists.GROUP_OF_LANE}, lane) AS list"


def _last_list(condition: str) -> str:
    return f"""(
        SELECT queue, {_LIST}, priority FROM jobmesh.jobs WHERE stage = 'ready' AND {condition}
        ORDER BY queue DESC, lane DESC, priority DESC LIMIT 1)"""


# One index probe for each wait list, however many jobs wait in it.
_OF_ALL_JOBS = f"""
    lists AS (
        {_last_list("true")}
        UNION ALL
        SELECT next.* FROM lists, LATERAL {_last_list("(queue, lane) < (lists.queue, lists.list)")} AS next
    ), admitted_jobs AS (SELECT * FROM jobmesh.jobs WHERE stage = 'admitted')
"""

_OF_RECENT_JOBS = f"""
    {RECENT}, long_lists AS (
        SELECT last.*
        FROM unnest(%(backlogged)s::text[]) AS name, LATERAL {_last_list("queue = name")} AS last
        UNION ALL
        SELECT next.* FROM long_lists AS lists,
        LATERAL {_last_list("queue = lists.queue AND lane < lists.list")} AS next
    ), lists AS (
        SELECT * FROM long_lists
        UNION ALL
        SELECT queue, {_LIST}, max(priority) FROM recent WHERE stage = 'ready' GROUP BY 1, 2
    ), admitted_jobs AS (SELECT * FROM recent WHERE stage = 'admitted')
"""


def _statement(jobs: str, timers_since: str) -> str:
    return f"""
    WITH RECURSIVE {jobs}, admitted AS (
        SELECT queue, type, priority, client || '/' || concurrency_key AS key,
               token IS NOT NULL AS running, app, starts_with(lane, '{batches.JOINED}') AS joined, count(*)
        FROM admitted_jobs GROUP BY 1, 2, 3, 4, 5, 6, 7
    )
    SELECT
        now(),
        (SELECT json_agg(json_build_array(queue, list, priority)) FROM lists),
        (SELECT json_agg(json_build_array(queue, type, priority, key, running, count, app, joined))
         FROM admitted),
        (SELECT json_agg(json_build_array(
            queue, slots, types, app, (SELECT apps FROM jobmesh.queues WHERE name = queue),
            replicas, bundles))
         FROM (
            SELECT queue, sum(slots) AS slots, types, app, count(*) AS replicas,
                   bool_and(reads_bundles_until IS NOT DISTINCT FROM lease_until) AS bundles
            FROM jobmesh.workers
            WHERE queue = ANY (ARRAY(SELECT queue FROM lists UNION ALL SELECT queue FROM admitted))
              AND lease_until > now()
            GROUP BY queue, types, app) AS live),
        (SELECT json_agg(json_build_array(
            name, paused OR held_until > now(), over_http,
            CASE WHEN dispatcher_until > now() THEN dispatcher END))
         FROM jobmesh.queues WHERE paused OR held_until > now() OR over_http OR dispatcher_until > now()),
        (SELECT json_agg(json_build_array(scope, name, per_second, {CREDIT})) FROM jobmesh.rate_limits),
        extract(epoch FROM least(
            (SELECT run_at FROM jobmesh.jobs WHERE stage = 'timer' AND run_at >= {timers_since}
             ORDER BY run_at LIMIT 1),
            (SELECT wake_at FROM jobmesh.jobs WHERE wake_at >= {timers_since} AND stage = 'blocked'
             ORDER BY wake_at LIMIT 1)) - now())::float8,
        EXISTS (SELECT FROM jobmesh.jobs WHERE stage = 'unfilled'),
        (SELECT json_agg(json_build_array(app, name)) FROM jobmesh.app_types WHERE batch_size IS NOT NULL)
    """


SNAPSHOT = _statement(_OF_ALL_JOBS, "'-infinity'")
BOUNDED_SNAPSHOT = _statement(_OF_RECENT_JOBS, "%(timers_since)s")


class WaitList(NamedTuple):
    """A queue's ready jobs that one limit blocks or, if the name is empty, that none is known to block."""

    queue: str
    name: str
    priority: int
    """The highest priority among its jobs."""


class Admitted(NamedTuple):
    """A count of similar jobs that are in the broker or running."""

    queue: str
    type: str
    priority: int
    key: str | None
    running: bool
    jobs: int
    app: str | None
    joined: bool
    """They run in a batch, in the slot of its first job."""


class Workers(NamedTuple):
    """The live workers that serve a queue and know the same types."""

    queue: str
    slots: int
    types: list[str]
    app: str | None
    queue_apps: list[str]
    """All the apps whose workers have served the queue, alive or not."""
    replicas: int
    read_bundles: bool


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All that a dispatch pass needs to know about the ledger, read in one statement."""

    taken_at: datetime
    wait_lists: list[WaitList]
    """Without those of concurrency keys."""
    key_groups: list[KeyGroup]
    admitted: list[Admitted]
    workers: list[Workers]
    """Only for the queues that have jobs ready or admitted."""
    paused: list[str]
    """The queues that an operator has paused, or a worker has held."""
    over_http: list[str]
    """The queues whose workers claim through the API, and need no message."""
    dispatchers: dict[str, str]
    """For each queue that has been taken over from the leader, the dispatcher that has it."""
    rates: dict[tuple[str, str], RateLimit]
    timer_in_seconds: float | None
    """When the next job or batch comes due."""
    has_unresolved_steps: bool
    batched_types: set[tuple[str, str]]
    """Each one's app and name."""
    gathering: dict[tuple[str, str], batches.Gathering]
    """By queue and wait list."""

    def workers_of(self, queue: str) -> list[Workers]:
        """Return the live workers of one queue."""
        return [group for group in self.workers if group.queue == queue]


def read(conn: Connection, bounds: Bounds | None = None) -> Snapshot:
    """Read the wait lists, admitted jobs, workers and limits of all queues."""
    cursor = conn.execute(BOUNDED_SNAPSHOT, vars(bounds)) if bounds else conn.execute(SNAPSHOT)
    [(now, lists, admitted, workers, queues, rates, timer, has_unresolved_steps, batched)] = cursor.fetchall()
    lists, queues = [WaitList(*row) for row in lists or ()], queues or ()
    gathering = batches.progress(conn, [one[:2] for one in lists]) if batched and lists else {}
    due = [one.due_in_seconds for one in gathering.values() if one.due_in_seconds > 0]
    return Snapshot(
        now,
        [one for one in lists if not one.name.startswith(key_lists.KEY)],
        [KeyGroup(one.queue, one.name) for one in lists if one.name.startswith(key_lists.KEY)],
        [Admitted(*row) for row in admitted or ()],
        [Workers(*row) for row in workers or ()],
        [name for name, paused, _, _ in queues if paused],
        [name for name, _, over_http, _ in queues if over_http],
        {name: dispatcher for name, _, _, dispatcher in queues if dispatcher},
        {(scope, name): RateLimit(*rest) for scope, name, *rest in rates or ()},
        min(due if timer is None else [timer, *due], default=None),
        has_unresolved_steps,
        {(app, name) for app, name in batched or ()},
        gathering,
    )
