"""Holds the background passes that recover from a worker's death or a lost message."""

import time
from datetime import timedelta

import structlog

from jobmesh.ledger.connection import Ledger
from jobmesh.ledger.dispatch import repair
from jobmesh.ledger.history import dead_letters
from jobmesh.telemetry.metrics import ATTEMPTS, REPUBLISHED
from jobmesh_dispatcher.broker import Broker

log = structlog.get_logger()

JOBS_A_PASS = 1000


class LeaseRepair:
    """Takes jobs from workers whose leases have run out.

    While the database is away no worker can renew. So a lease counts as run out only after this
    dispatcher has itself been committing promptly for as long as a lease lasts.
    """

    def __init__(self, url: str, name: str, lease: timedelta) -> None:
        self.every_seconds = min(1, lease.total_seconds() / 6)
        self._ledger = Ledger(url, size=1)  # Waiting behind other loops would look like a slow database.
        self._name = name
        self._lease = lease
        self._answered_at = self._prompt_since = float("-inf")

    def run(self) -> int:
        """Recover one batch of jobs whose leases have run out, and return their number."""
        with self._ledger.connection() as conn:
            database_time = repair.check_in(conn, self._name, self._lease)
            now, lease_seconds = time.monotonic(), self._lease.total_seconds()
            if now - self._answered_at > lease_seconds / 2:
                self._prompt_since = now
            self._answered_at = now
            if now - self._prompt_since < lease_seconds:
                return 0
            recovered = repair.recover_lapsed(conn, database_time, JOBS_A_PASS)
        for job in recovered:
            ATTEMPTS.labels(job.queue, job.type, job.outcome).inc()
            log.warning("job lost its worker", job_id=job.id, queue=job.queue, type=job.type, state=job.state)
        return len(recovered)


def republish_lost(ledger: Ledger, broker: Broker, lease: timedelta) -> int:
    """Publish again the jobs whose messages are gone."""
    with ledger.connection() as conn:
        stale = broker.open_queues.intersection(repair.queues_with_unclaimed_jobs(conn, lease))
    count = 0
    for queue in stale:
        queue_is_empty = broker.count_ready(queue) == 0
        with ledger.connection() as conn:
            lost = repair.readmit_lost(conn, queue, lease, queue_is_empty=queue_is_empty)
        if lost:
            broker.publish(lost)
            REPUBLISHED.labels(queue).inc(len(lost))
            log.warning("published jobs again", queue=queue, count=len(lost))
            count += len(lost)
    return count


def report_deaths(ledger: Ledger, broker: Broker, lease: timedelta) -> int:
    """Publish a dead letter for each dead job whose worker did not reject its message in time."""
    if not broker.open_queues:
        return 0
    with ledger.connection() as conn:
        deaths = dead_letters.take_overdue(conn, lease, JOBS_A_PASS)
    broker.publish_deaths(deaths)
    return len(deaths)
