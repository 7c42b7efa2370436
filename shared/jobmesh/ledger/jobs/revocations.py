"""Remembers Celery's revocations, so that they also stop jobs which a worker gets only later."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.jobs import job_actions, views
from jobmesh.ledger.records import ClientRecord

REMEMBER = """
    INSERT INTO jobmesh.revocations (stamp, value, client) SELECT *, %s FROM unnest(%s::text[], %s::text[])
    ON CONFLICT (stamp, value, client) DO UPDATE SET created_at = now()
"""

# The jobs that a check at the claim would miss or leave waiting: those that run, and those due much later.
STAMPED = """
    SELECT id, options -> 'celery' -> 'headers' -> 'stamps' FROM jobmesh.jobs
    WHERE (stage = 'admitted' OR stage = 'timer') AND (%s OR client = %s) AND options::text LIKE %s
"""

STOPS_JOB = f"""
    SELECT FROM jobmesh.jobs j, unnest(%s::text[], %s::text[]) AS its (stamp, value)
    JOIN jobmesh.revocations r USING (stamp, value)
    WHERE j.id = %s AND {transitions.REVOCATION_APPLIES}
"""


@transactional
def revoke(
    conn: Connection, client: ClientRecord, ids: Sequence[str], stamps: Mapping[str, Any], running: bool
) -> list[str]:
    """Cancel the client's jobs that have these ids or any of these stamps, also those that come later.

    Returns the ids of the jobs that it changed.
    """
    origins = views.origins(conn, ids)
    own = [job for job, origin in origins.items() if client.admin or origin.client == client.name]
    wanted = _pairs(stamps)
    if rows := sorted(wanted | {("", job) for job in set(ids).difference(own)}):
        conn.execute(REMEMBER, ["" if client.admin else client.name, *map(list, zip(*rows, strict=True))])
    if wanted:
        stamped = conn.execute(STAMPED, [client.admin, client.name, '%"stamps"%'])
        own += [job for job, its in stamped if wanted & _pairs(its)]
    return job_actions.cancel(conn, own, running)


def is_revoked_by_stamp(conn: Connection, job_id: str, stamps: Any) -> bool:
    """Tell whether a job that has these stamps must not run."""
    pairs = _pairs(stamps)
    names, values = [name for name, _ in pairs], [value for _, value in pairs]
    return conn.execute(STOPS_JOB, [names, values, job_id]).rowcount > 0


def _pairs(stamps: Any) -> set[tuple[str, str]]:
    """Return each stamp's name with each of its values. As in Celery, a list stands for its items."""
    return {
        (name, json.dumps(value, sort_keys=True))
        for name, values in (stamps.items() if isinstance(stamps, Mapping) else ())
        for value in (values if isinstance(values, list) else [values])
        if name
    }
