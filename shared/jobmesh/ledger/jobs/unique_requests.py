"""Records which job each request with a unique key was given, so that a repeat gets the same job.

A request's id is its `id`, or follows from its `Idempotency-Key`. Without a unique key it is the job's id.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.records import Accepted, NewJob, Origin

# Orders the insert and the erasure of the job's arguments, so that the erasure misses no `args_digest`.
_LOCK_JOBS = "SELECT FROM jobmesh.jobs WHERE id = ANY (%s) ORDER BY id FOR SHARE"

# A sensitive request's `args_digest` is stored only if the erasure of the job's arguments will erase it.
# FOR KEY SHARE blocks only the job's deletion.
_INSERT = """
    INSERT INTO jobmesh.unique_requests (client, id, job, fingerprint, args_digest)
    SELECT j.client, request.id, j.id, request.fingerprint,
           CASE WHEN NOT request.sensitive OR j.sensitive AND j.unique_key IS NOT NULL
                THEN request.args_digest END
    FROM json_to_recordset(%s) AS request (
        id text, job text, fingerprint text, args_digest text, sensitive bool)
    JOIN jobmesh.jobs j ON j.id = ANY (ARRAY[request.job])
    ORDER BY request.id FOR KEY SHARE OF j
    ON CONFLICT DO NOTHING
"""

# The client's own record comes last and wins: another client may have used the id for a job since.
_FIND = """
    SELECT id, id, client, fingerprint, args_digest, 1 AS precedence
    FROM jobmesh.jobs WHERE id = ANY (%(ids)s)
    UNION ALL
    SELECT id, job, client, fingerprint, args_digest, 2
    FROM jobmesh.unique_requests WHERE client = %(client)s AND id = ANY (%(ids)s)
    ORDER BY precedence
"""

# These rows are deleted with their job. The age limit bounds those of a job that never ends.
PRUNE = """
    DELETE FROM jobmesh.unique_requests WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jobmesh.unique_requests WHERE created_at < now() - greatest(%s, interval '1 day')
        ORDER BY created_at LIMIT %s FOR UPDATE SKIP LOCKED))
"""


class EarlierRequest(NamedTuple):
    """An accepted request: the job that it created or joined, and its digests."""

    job_id: str
    origin: Origin


def record_requests(
    conn: Connection, jobs: Sequence[NewJob], accepted: Mapping[str, Accepted], *, stays_open: bool
) -> bool:
    """Store the accepted job of each repeatable request in `jobs`.

    Returns False if a concurrent transaction recorded one of the ids or deleted one of the jobs. The caller
    must then roll back. A transaction that `stays_open` must not lock a job that it joined, so it stores no
    `args_digest` for a sensitive one.
    """
    jobs = [job for job in jobs if job.fingerprint or job.schedule]
    if not jobs:
        return True
    sensitive_joins = {job.id for job in jobs if job.sensitive and accepted[job.id].existed}
    if sensitive_joins and not stays_open:
        conn.execute(_LOCK_JOBS, [[accepted[request_id].id for request_id in sensitive_joins]])
    rows = [
        {
            "id": job.id,
            "job": accepted[job.id].id,
            "fingerprint": job.fingerprint,
            "args_digest": None if stays_open and job.id in sensitive_joins else job.args_digest,
            "sensitive": job.sensitive,
        }
        for job in jobs
    ]
    return conn.execute(_INSERT, [json_text(rows)]).rowcount == len(rows)


def find_earlier_requests(conn: Connection, client: str, ids: Sequence[str]) -> dict[str, EarlierRequest]:
    """Map each of the request `ids` that `client` can't use for a new job to the request that used it."""
    rows = conn.execute(_FIND, {"client": client, "ids": list(ids)}).fetchall() if ids else []
    return {row[0]: EarlierRequest(row[1], Origin(*row[2:5])) for row in rows}
