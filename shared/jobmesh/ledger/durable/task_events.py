"""Stores the events that are sent to a job, and hands each to one of its waits, in the order of arrival.

Sending, taking and suspending all hold the lock on the job's row, so no event can slip past a wait.
"""

import hashlib
from dataclasses import replace

from jobmesh.errors import Conflict, Invalid, JobStopped
from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.durable import task_steps
from jobmesh.ledger.durable.task_steps import MAX_STEPS, MAX_STORED_BYTES, TaskStep
from jobmesh.ledger.jobs import claims, views
from jobmesh.ledger.notifications import notify
from jobmesh.ledger.records import FINAL_STATES, ClientRecord

LOCK = """
    SELECT state, waiting_for -> 'events' FROM jobmesh.jobs WHERE id = %s AND (%s OR client = %s)
    FOR NO KEY UPDATE
"""

SENT_BEFORE = "SELECT fingerprint FROM jobmesh.task_events WHERE job = %s AND idempotency_key = %s"

USAGE = """
    SELECT count(*), coalesce(sum(size), 0)
                     + (SELECT coalesce(sum(size), 0) FROM jobmesh.task_steps WHERE job = %(job)s)
    FROM jobmesh.task_events WHERE job = %(job)s
"""

INSERT = """
    INSERT INTO jobmesh.task_events (job, number, name, data, size, idempotency_key, fingerprint)
    VALUES (%s, %s, %s, %s, %s, %s, %s)
"""

# An event that came after the deadline is left for a later wait, however late the job resumes.
TAKE = """
    WITH oldest AS MATERIALIZED (
        SELECT number, created_at, data::text, size FROM jobmesh.task_events
        WHERE job = %(job)s AND name = %(name)s AND data IS NOT NULL ORDER BY number LIMIT 1
    )
    UPDATE jobmesh.task_events e SET data = NULL, size = 0 FROM oldest
    WHERE e.job = %(job)s AND e.number = oldest.number AND coalesce(oldest.created_at <= (
        SELECT wake_at FROM jobmesh.task_steps WHERE job = %(job)s AND position = %(position)s), true)
    RETURNING oldest.data, oldest.size
"""

ANY_UNTAKEN = (
    "SELECT FROM jobmesh.task_events WHERE job = %s AND name = ANY (%s) AND data IS NOT NULL LIMIT 1"
)


@transactional
def send(
    conn: Connection, client: ClientRecord, job_id: str, name: str, data: str, key: str | None = None
) -> list[str]:
    """Store an event, whose `data` is JSON text, and wake the job if it waits for it.

    Returns the job's id in a list, which is empty if an earlier request with the same `key` stored the event.
    """
    row = conn.execute(LOCK, [job_id, client.admin, client.name]).fetchone()
    if row is None:
        raise views.no_job(job_id)
    state, awaited = row
    encoded = data.encode()
    fingerprint = key and hashlib.sha256(name.encode() + b"\0" + encoded).hexdigest()[:32]
    if key and (earlier := conn.execute(SENT_BEFORE, [job_id, key]).fetchone()):
        if earlier[0] not in (fingerprint, None):
            raise Invalid({"Idempotency-Key": "was already used for a request with a different body"})
        return []
    if state in FINAL_STATES:
        raise Conflict(f"the job is {state}, and takes no more events")
    [(events, stored_bytes)] = conn.execute(USAGE, {"job": job_id})
    if events >= MAX_STEPS:
        raise Invalid({"name": f"the job has had {MAX_STEPS:,} events, which is the limit"})
    if stored_bytes + len(encoded) > MAX_STORED_BYTES:
        raise Invalid({"data": task_steps.TOO_LARGE})
    conn.execute(INSERT, [job_id, events + 1, name, data, len(encoded), key, fingerprint])
    if state == "waiting" and name in (awaited or ()):
        conn.execute(transitions.WAKE, [[job_id]])
        notify(conn)
    return [job_id]


@transactional
def take(conn: Connection, job_id: str, token: int, step: TaskStep) -> TaskStep:
    """Begin or continue a wait for an event, and return its step: succeeded, timed out or still waiting."""
    if not claims.still_held(conn, job_id, token):
        raise JobStopped
    stored = task_steps.find(conn, job_id, step.position)
    if stored and stored.state != "waiting" and stored.attempt == step.attempt:
        return stored  # The reply to an earlier commit was lost.
    is_under_way = stored is not None and stored.state == "waiting"
    step = replace(step, wait_seconds=stored.wait_seconds) if stored and is_under_way else replace(step)
    wanted = {"job": job_id, "name": step.name, "position": step.position if is_under_way else None}
    if event := conn.execute(TAKE, wanted).fetchone():
        step.state, (step.result, step.size) = "succeeded", event
    elif step.wait_seconds is not None and step.wait_seconds <= 0:
        step.state = "timed_out"
    elif is_under_way:
        return step
    task_steps.save_unchecked(conn, job_id, [step])
    return step


def any_untaken(conn: Connection, job_id: str, names: list[str]) -> bool:
    """Tell whether the job has an event of one of these names that no wait has taken."""
    return conn.execute(ANY_UNTAKEN, [job_id, names]).rowcount > 0
