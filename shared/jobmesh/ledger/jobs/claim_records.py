"""Records the claims over HTTP that have started jobs, so that all copies of a claim start one set of jobs.

A claim is identified by its queue and its seed, which follows from the client, the worker and the
`Idempotency-Key`.
"""

from jobmesh.ledger.connection import Connection

_LOCK = "SELECT pg_advisory_xact_lock(%s::bigint)"

_MARK_REPEATED = "UPDATE jobmesh.http_claims SET repeated = true WHERE seed = %s AND queue = %s"

_INSERT = "INSERT INTO jobmesh.http_claims (seed, queue) VALUES (%s, %s)"

_DELETE_UNREPEATED = "DELETE FROM jobmesh.http_claims WHERE seed = %s AND queue = %s AND NOT repeated"

# A record must outlive every waiting copy of its claim, and `Prefer: wait` is at most 10 minutes.
PRUNE = """
    DELETE FROM jobmesh.http_claims WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jobmesh.http_claims WHERE created_at < now() - interval '15 minutes'
        ORDER BY created_at LIMIT %s))
"""


def lock_and_detect_repeat(conn: Connection, queue: str, seed: int) -> bool:
    """Block the claim's other copies until the commit. Return whether one of them has started jobs."""
    conn.execute(_LOCK, [seed])
    return conn.execute(_MARK_REPEATED, [seed, queue]).rowcount > 0


def record_claim(conn: Connection, queue: str, seed: int) -> None:
    """Record that a claim has started jobs."""
    conn.execute(_INSERT, [seed, queue])


def delete_unless_repeated(conn: Connection, queue: str, seed: int) -> bool:
    """Delete a claim's record. Return False, and keep it, if another copy has read the claim's attempts."""
    return conn.execute(_DELETE_UNREPEATED, [seed, queue]).rowcount > 0
