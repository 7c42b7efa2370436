"""Archives the messages that come through the dead-letter exchange. The dead job's state stays as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.dispatch.admission import MESSAGE, Dispatch
from jobmesh.ledger.jobs import replay
from jobmesh.ledger.workflows import steps

# A job whose message only ran into the broker's delivery limit is not dead: repair publishes it again.
ARCHIVE = """
    WITH message AS (
        SELECT * FROM json_to_recordset(%s)
        AS message (queue text, reason text, job text, dispatch int, headers text, body_hex text)
    ), arrived AS (
        UPDATE jobmesh.jobs j SET letter_due = NULL FROM message
        WHERE j.id = ANY (ARRAY[message.job]) AND j.dispatch = message.dispatch AND j.state = 'dead'
          AND message.reason = 'rejected'
    )
    INSERT INTO jobmesh.dead_letters (queue, reason, job, dispatch, headers, body)
    SELECT queue, reason, (SELECT id FROM jobmesh.jobs WHERE id = message.job), dispatch, headers::json,
           decode(body_hex, 'hex')
    FROM message WHERE job IS NULL OR reason = 'rejected'
    ON CONFLICT (job, dispatch) DO NOTHING
    RETURNING queue, reason
"""

TAKE_OVERDUE = f"""
    WITH overdue AS MATERIALIZED (
        SELECT id FROM jobmesh.jobs WHERE letter_due <= now() LIMIT %s FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE jobmesh.jobs SET letter_due = now() + %s WHERE id = ANY (ARRAY(SELECT id FROM overdue))
    RETURNING {MESSAGE}
"""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that came through the dead-letter exchange."""

    queue: str
    reason: str
    job: str | None
    """With `dispatch`: set if the message is one of Jobmesh's own."""
    dispatch: int | None
    headers: str
    """JSON text."""
    body_hex: str


def archive(conn: Connection, dead_letters: Sequence[DeadLetter]) -> list[tuple[str, str]]:
    """Store each dead letter once for its dispatch, and return the queue and reason of the new ones."""
    # Every death comes by here, whichever release recorded it.
    if handlers := steps.cancelled_by_death(conn, [message.job for message in dead_letters if message.job]):
        replay.replay_jobs(conn, handlers)
    return conn.execute(ARCHIVE, [json_text(dead_letters)]).fetchall()


def take_overdue(conn: Connection, lease: timedelta, limit: int) -> list[Dispatch]:
    """Return the dead jobs whose dead letters are overdue, for the dispatcher to publish.

    Each is returned again after `lease`, until its dead letter is archived.
    """
    return list(map(Dispatch._make, conn.execute(TAKE_OVERDUE, [limit, lease])))
