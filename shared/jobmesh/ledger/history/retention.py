"""Deletes what has been kept long enough. Attempts, output, edges and links to files go with their job."""

from datetime import timedelta

from jobmesh.ledger import upload_links
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs import claim_records, output, unique_requests

JOBS = """
    WITH old AS MATERIALIZED (
        SELECT id FROM jobmesh.jobs WHERE stage = %s AND finished_at < now() - %s AND workflow IS NULL
        ORDER BY finished_at LIMIT %s FOR UPDATE SKIP LOCKED
    )
    DELETE FROM jobmesh.jobs WHERE id = ANY (ARRAY(SELECT id FROM old))
"""

# Whole, because a replay of one step needs the results of the others.
WORKFLOWS = """
    WITH old AS MATERIALIZED (
        SELECT id FROM jobmesh.workflows WHERE state = ANY (%s) AND finished_at < now() - %s
        LIMIT %s FOR UPDATE SKIP LOCKED
    )
    DELETE FROM jobmesh.workflows WHERE id = ANY (ARRAY(SELECT id FROM old))
"""

DEAD_LETTERS = """
    DELETE FROM jobmesh.dead_letters WHERE id = ANY (ARRAY(
        SELECT id FROM jobmesh.dead_letters WHERE created_at < now() - %s ORDER BY created_at LIMIT %s))
"""

# A revoked id is remembered for as long as a job with that id waits.
REVOCATIONS = """
    DELETE FROM jobmesh.revocations WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jobmesh.revocations r WHERE created_at < now() - greatest(%s, interval '1 day')
          AND (SELECT finished_at IS NULL FROM jobmesh.jobs WHERE id = r.value) IS NOT TRUE LIMIT %s))
"""

SAVED_GROUPS = """
    DELETE FROM jobmesh.saved_groups WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jobmesh.saved_groups WHERE saved_at < now() - %s LIMIT %s))
"""

DEPARTED = """
    WITH workers AS (DELETE FROM jobmesh.workers WHERE lease_until < now() - interval '10 minutes')
    DELETE FROM jobmesh.dispatchers WHERE lease_until < now() - interval '10 minutes'
"""

ROWS_A_PASS = 2000
ROWS_A_WORKFLOW = 200  # What one counts as. It may have 10,000 steps.


def prune(conn: Connection, keep: timedelta, keep_dead: timedelta, rows: int = ROWS_A_PASS) -> int:
    """Delete one batch each of old jobs, workflows and dead letters, and return their number."""
    conn.execute(DEPARTED)
    workflows = max(1, rows // ROWS_A_WORKFLOW)
    passes: list[tuple[str, list[object]]] = [
        (JOBS, ["done", keep, rows]),
        (JOBS, ["dead", keep_dead, rows]),
        (WORKFLOWS, [["succeeded", "cancelled"], keep, workflows]),
        (WORKFLOWS, [["dead"], keep_dead, workflows]),
        (DEAD_LETTERS, [keep_dead, rows]),
        (REVOCATIONS, [keep_dead, rows]),
        (SAVED_GROUPS, [max(keep, keep_dead), workflows]),
        (unique_requests.PRUNE, [max(keep, keep_dead), rows]),
        (claim_records.PRUNE, [rows]),
        (output.ERASE_SENSITIVE, [workflows]),
        (upload_links.PRUNE, [rows]),
    ]
    return sum(conn.execute(statement, parameters).rowcount for statement, parameters in passes)
