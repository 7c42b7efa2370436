"""Records which dispatcher has taken a queue over from the leader.

This only divides the work. For a moment two dispatchers may both admit a queue's jobs, which is safe: each
job is admitted once, the claim enforces pauses and rates, and a dispatch pass hands a queue back rather than
admit a job with a concurrency key.
"""

from collections.abc import Sequence
from datetime import timedelta

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch.admission import WITHOUT_FLUSH
from jobmesh.ledger.notifications import NOTIFY

# How long the leader keeps a queue in which a job with a concurrency key has turned up.
LEADER_KEEPS_FOR = timedelta(minutes=1)

TAKE = f"""
    UPDATE jobmesh.queues SET dispatcher = %(dispatcher)s, dispatcher_until = now() + %(term)s
    WHERE name = ANY (%(queues)s)
      AND (dispatcher = %(dispatcher)s OR coalesce(dispatcher_until < now(), true))
    RETURNING name, {WITHOUT_FLUSH}
"""

HAND_BACK = f"""
    UPDATE jobmesh.queues SET dispatcher = NULL, dispatcher_until = now() + %s
    WHERE name = %s AND dispatcher = %s
    RETURNING {NOTIFY}
"""


def take(conn: Connection, dispatcher: str, queues: Sequence[str], term: timedelta) -> set[str]:
    """Take or keep those of these queues that no other dispatcher has, and return them."""
    parameters = {"dispatcher": dispatcher, "queues": list(queues), "term": term}
    return {row[0] for row in conn.execute(TAKE, parameters)}


def hand_back(conn: Connection, dispatcher: str, queue: str) -> None:
    """Leave a queue to the leader for a while."""
    conn.execute(HAND_BACK, [LEADER_KEEPS_FOR, queue, dispatcher])
