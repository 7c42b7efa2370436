"""Recovers the jobs of a worker that has vanished, and those whose messages the broker has lost."""

from datetime import datetime, timedelta
from typing import NamedTuple

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.dispatch.admission import MESSAGE, Dispatch
from jobmesh.ledger.jobs import outcomes
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.notifications import notify
from jobmesh.ledger.records import State

CHECK_IN = """
    INSERT INTO jobmesh.dispatchers (name, lease_until) VALUES (%s, now() + %s)
    ON CONFLICT (name) DO UPDATE SET lease_until = excluded.lease_until
    RETURNING now()
"""

LAPSED = """
    SELECT id, token, queue, type, workflow IS NOT NULL, worker, claimed_ahead AND attempt = 1
    FROM jobmesh.jobs WHERE stage = 'admitted' AND lease_until < %s LIMIT %s
"""

QUEUES_WITH_UNCLAIMED_JOBS = """
    SELECT DISTINCT queue FROM jobmesh.jobs
    WHERE stage = 'admitted' AND token IS NULL AND marked_at < now() - %s
      AND coalesce(marked_at > now() - %s::interval, true)
      AND queue <> ALL (ARRAY(SELECT name FROM jobmesh.queues WHERE over_http))
"""

# Queues deliver in order, so a message is gone if a later one has been claimed, or if none is left.
READMIT_LOST = f"""
    WITH lost AS MATERIALIZED (
        SELECT id FROM jobmesh.jobs
        WHERE stage = 'admitted' AND queue = %(queue)s AND token IS NULL AND marked_at < now() - %(lease)s
          AND (%(queue_is_empty)s OR marked_at < (
              SELECT max(marked_at) FROM jobmesh.jobs
              WHERE stage = 'admitted' AND queue = %(queue)s AND token IS NOT NULL))
        FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE jobmesh.jobs SET marked_at = now() WHERE id = ANY (ARRAY(SELECT id FROM lost))
    RETURNING {MESSAGE}
"""


class Recovered(NamedTuple):
    """A job that lost its worker, with its new state."""

    id: str
    queue: str
    type: str
    outcome: str
    state: State


def check_in(conn: Connection, dispatcher: str, lease: timedelta) -> datetime:
    """Record that a dispatcher is alive, with a commit like a worker's. Returns the database's time."""
    now: datetime = conn.execute(CHECK_IN, [dispatcher, lease]).fetchall()[0][0]
    return now


def recover_lapsed(conn: Connection, lapsed_by: datetime, limit: int) -> list[Recovered]:
    """End each attempt whose lease had run out by `lapsed_by`.

    Its outcome is `lost`, or `released` if it may never have started, which does not count against the job.
    """
    rows = conn.execute(LAPSED, [lapsed_by, limit]).fetchall()
    if not rows:
        return []
    losses = [
        Outcome(job, token, "released", in_workflow, error=_lost_by(worker, "while it held the job"))
        if ahead
        else Outcome(job, token, "lost", in_workflow, error=_lost_by(worker, "in mid-job"))
        for job, token, _, _, in_workflow, worker, ahead in rows
    ]
    # No worker is left to reject a message, so a dead letter is due at once.
    states = outcomes.record(conn, losses, dead_letter_within=timedelta(0), lapsed_by=lapsed_by)
    notify(conn)
    return [
        Recovered(job, queue, job_type, loss.kind, states[token])
        for loss, (job, token, queue, job_type, *_) in zip(losses, rows, strict=True)
        if token in states
    ]


def _lost_by(worker: str, when: str) -> str:
    return json_text({"type": "WorkerLost", "message": f"the worker {worker} died or was cut off {when}"})


def queues_with_unclaimed_jobs(
    conn: Connection, older_than: timedelta, newer_than: timedelta | None = None
) -> list[str]:
    """List the queues with a job that was published within these ages and is still unclaimed."""
    return [queue for (queue,) in conn.execute(QUEUES_WITH_UNCLAIMED_JOBS, [older_than, newer_than])]


def readmit_lost(conn: Connection, queue: str, lease: timedelta, *, queue_is_empty: bool) -> list[Dispatch]:
    """Return the dispatches whose messages are lost, to be published again.

    Each keeps its number, so at most one copy can claim the job.
    """
    parameters = {"queue": queue, "lease": lease, "queue_is_empty": queue_is_empty}
    return list(map(Dispatch._make, conn.execute(READMIT_LOST, parameters)))
