"""Holds the statements with which a dispatcher admits jobs to the broker, or withdraws them.

An admitted job has `marked_at` set. The column `lane` names a job's wait list: the limit that was last found
blocking it, or '' for none.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.dispatch import backlogs, key_lists, sleepers

# Admitting needs no flush of its own: the claim that relies on it flushes it, and a message whose
# admission was lost in a crash claims nothing.
WITHOUT_FLUSH = "set_config('synchronous_commit', 'off', false)"

LEAD = f"""
    SELECT set_config('idle_session_timeout', %s, false), {WITHOUT_FLUSH},
           pg_try_advisory_lock(hashtextextended('jobmesh.leader', 0))
"""

MESSAGE = f"id, dispatch, queue, type, {transitions.RUNS_ALONE}"

ADMIT = f"""
    UPDATE jobmesh.jobs j SET marked_at = now(), dispatch = dispatch + 1
    WHERE id = ANY (ARRAY(SELECT json_array_elements_text(%s))) AND state = 'queued' AND marked_at IS NULL
      AND coalesce(expires_at > now(), true) AND NOT ({key_lists.WOULD_OVERTAKE})
    RETURNING {MESSAGE}
"""

WITHDRAW = "UPDATE jobmesh.jobs SET marked_at = NULL WHERE id = ANY (%s) AND state = 'queued'"

LAST_PUBLISHED = """
    SELECT id FROM jobmesh.jobs WHERE stage = 'admitted' AND queue = %s AND token IS NULL
    ORDER BY priority, marked_at DESC, seq DESC LIMIT %s
"""

MOVE_TO_WAIT_LISTS = """
    UPDATE jobmesh.jobs j SET lane = moved.lane FROM json_each_text(%s) AS moved (id, lane)
    WHERE j.id = ANY (ARRAY[moved.id]) AND j.state = 'queued'
"""


class Dispatch(NamedTuple):
    """One trip of a job through the broker. This is all that a message carries."""

    id: str
    number: int
    queue: str
    type: str
    alone: bool


def try_to_lead(conn: Connection, lease: timedelta) -> bool:
    """Take the leader's lock. It lasts as long as `conn`, which the server closes after an idle lease."""
    rows = conn.execute(LEAD, [f"{lease.total_seconds() * 1000:.0f}"]).fetchall()
    return bool(rows[0][-1])


def promote_due(conn: Connection, limit: int) -> int:
    """Queue about `limit` jobs whose time has come: an equal share of each backlog, and at least one."""
    due = backlogs.with_due_timers(conn)
    promoted = sum(
        conn.execute(transitions.PROMOTE, [*one, max(1, limit // len(due))]).rowcount for one in due
    )
    return promoted + sleepers.wake_due(conn, limit)


def admit(conn: Connection, ids: Sequence[str]) -> list[Dispatch]:
    """Admit jobs, and return their dispatches in the same order.

    Each job gets its next dispatch number, which is committed before anything is published. A job is
    left out if it has expired or been cancelled, or if an older one is waiting for its concurrency key.
    """
    admitted = {row[0]: Dispatch._make(row) for row in conn.execute(ADMIT, [json_text(ids)]).fetchall()}
    return [admitted[job] for job in ids if job in admitted]


def withdraw(conn: Connection, ids: Sequence[str]) -> int:
    """Take unclaimed jobs back out of the window. Their messages become duplicates."""
    return conn.execute(WITHDRAW, [list(ids)]).rowcount


def withdraw_least_urgent(conn: Connection, queue: str, count: int | None) -> int:
    """Withdraw the `count` least urgent of a queue's unclaimed jobs, or with None all of them."""
    return withdraw(conn, [job for (job,) in conn.execute(LAST_PUBLISHED, [queue, count])])


def move_to_wait_lists(conn: Connection, wait_lists: dict[str, str]) -> int:
    """Move each job, given by its id, to the wait list of the limit that blocks it."""
    return conn.execute(MOVE_TO_WAIT_LISTS, [json_text(dict(sorted(wait_lists.items())))]).rowcount
