"""Lets a dispatch pass skip the dead rows that an old snapshot keeps in the indexes.

PostgreSQL can remove no row that an open snapshot might still read, such as a backup's. Each finished job
then leaves entries at the heads of the indexes of ready and admitted jobs. So one scan in the background
reads past them, and returns `Bounds`: a time, and the ids of the few live jobs that are older. Until the next
scan, a pass reads only those jobs and the ones that are newer.

A job that becomes ready with an older `run_at` is found by the next scan. That happens after a long
transaction, and to a timer that was already more than `LAG` overdue.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from jobmesh.ledger.connection import Connection

# A transaction that takes less than this never has to wait for a scan.
LAG = timedelta(seconds=2)

# A queue with more ready jobs is read through its usual index, dead rows and all.
MAX_LISTED = 1000

# This matches the predicate of the index `jobs_ready_since`.
_IS_READY = "'' || stage = 'ready'"

SCAN = f"""
    WITH ready AS MATERIALIZED (
        SELECT name, ARRAY(
            SELECT id FROM jobmesh.jobs WHERE {_IS_READY} AND queue = name LIMIT {MAX_LISTED + 1}) AS ids
        FROM jobmesh.queues
    )
    SELECT
        ARRAY(SELECT id FROM jobmesh.jobs WHERE stage = 'admitted'
              UNION ALL SELECT unnest(ids) FROM ready WHERE cardinality(ids) <= {MAX_LISTED}),
        ARRAY(SELECT name FROM ready WHERE cardinality(ids) > {MAX_LISTED}),
        least(%s, (SELECT min(run_at) FROM jobmesh.jobs WHERE stage = 'timer'),
              (SELECT min(wake_at) FROM jobmesh.jobs WHERE stage = 'blocked'))
"""

_COLUMNS = """
    id, seq, stage, queue, lane, priority, client, tenant, run_at, type, app, token, losses,
    concurrency_key, concurrency_limit
"""

# Every admitted job, and the ready jobs of each queue that is not backlogged. It takes the fields of
# `Bounds`.
RECENT = f"""
    recent AS MATERIALIZED (
        SELECT {_COLUMNS} FROM jobmesh.jobs
        WHERE id = ANY (%(older)s::text[]) AND coalesce(marked_at, run_at) < %(since)s
          AND CASE stage WHEN 'ready' THEN queue <> ALL (%(backlogged)s::text[]) ELSE stage = 'admitted' END
        UNION ALL
        SELECT found.* FROM jobmesh.queues, LATERAL (
            SELECT {_COLUMNS} FROM jobmesh.jobs
            WHERE stage = 'admitted' AND queue = name AND marked_at >= %(since)s
            UNION ALL
            SELECT {_COLUMNS} FROM jobmesh.jobs
            WHERE {_IS_READY} AND queue = name AND run_at >= %(since)s
              AND name <> ALL (%(backlogged)s::text[])
            OFFSET 0) AS found
    )
"""

# Each transaction's own snapshot reaches back to the oldest one that has written, in any database. A process
# without a user is autovacuum, and one without a database speaks for a standby.
OLDEST_SNAPSHOT = """
    SELECT next, next - max(age(held))
    FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) AS next, (
        SELECT backend_xmin FROM pg_stat_activity
        WHERE usesysid IS NOT NULL AND coalesce(datname = current_database(), true)
        UNION ALL SELECT xmin FROM pg_replication_slots) AS holders (held)
    GROUP BY next
"""


@dataclass(frozen=True)
class Bounds:
    """Where a dispatch pass finds the jobs that matter to it."""

    since: datetime
    older: list[str]
    """The ids of the jobs that were ready or admitted during the scan."""
    backlogged: list[str]
    """The queues whose ready jobs were too many to list."""
    timers_since: datetime


def scan(conn: Connection, last_pass_at: datetime) -> Bounds:
    """Find the bounds, given when the latest dispatch pass began.

    Whatever that pass or a later one admits is newer than the bounds, even if it is committed after this
    scan. So no pass overlooks a job that holds a concurrency key.
    """
    since = last_pass_at - LAG
    return Bounds(since, *conn.execute(SCAN, [since]).fetchall()[0])


def transaction_ids(conn: Connection) -> tuple[int, int]:
    """Return the id of the next transaction, and that of the oldest one which some snapshot can't see."""
    [(next_id, oldest_id)] = conn.execute(OLDEST_SNAPSHOT).fetchall()
    return next_id, oldest_id
