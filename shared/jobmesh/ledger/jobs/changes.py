"""Reports every job that a change reaches, by comparing the states in its workflows before and after."""

from collections.abc import Callable, Sequence

from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.jobs import job_actions

# A step that is released, or still waits for fewer steps, has not been changed by the action.
_PHASES = """
    SELECT id, CASE WHEN finished_at IS NOT NULL THEN 'ended'
                    WHEN cancel_requested THEN 'stopping' ELSE 'active' END
    FROM (
        SELECT id, state, finished_at, cancel_requested FROM jobmesh.jobs WHERE id = ANY (%s)
        UNION ALL
        SELECT id, state, finished_at, cancel_requested FROM jobmesh.jobs WHERE workflow = ANY (%s)
    ) AS jobs WHERE (state <> 'succeeded') IS TRUE
"""


@transactional
def track_changes(conn: Connection, ids: Sequence[str], change: Callable[[Connection], object]) -> list[str]:
    """Run a `change` of the jobs `ids`. Return all jobs that it cancels, asks to stop or requeues."""
    parameters = [list(ids), job_actions.lock_jobs(conn, ids)]
    before: dict[str, str] = dict(conn.execute(_PHASES, parameters).fetchall())
    change(conn)
    after: dict[str, str] = dict(conn.execute(_PHASES, parameters).fetchall())
    return sorted(job_id for job_id, phase in after.items() if phase != before.get(job_id))
