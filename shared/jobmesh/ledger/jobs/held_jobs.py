"""Makes a pause, a limit or a cancellation hold for the jobs that workers have claimed ahead of their slots.

Such a job soon starts or is given back. So whoever has committed the change waits for that before answering,
and from then on no job starts against it. Call these outside a transaction.
"""

import time

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.transitions import START_WITHIN_SECONDS

ANY_CANCELLED = """
    SELECT FROM jobmesh.jobs
    WHERE stage = 'admitted' AND claimed_ahead AND (cancel_requested OR cancel_if_unstarted) LIMIT 1
"""


def wait_for_all() -> None:
    """Wait until each job that is held now has started, or no longer can."""
    time.sleep(START_WITHIN_SECONDS)


def wait_for_cancelled(conn: Connection) -> None:
    """Do the same, if any held job has been cancelled."""
    if conn.execute(ANY_CANCELLED).rowcount:
        wait_for_all()
