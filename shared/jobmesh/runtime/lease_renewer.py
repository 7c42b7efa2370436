"""Renews the worker's leases, on a thread and a connection that nothing else can hold up."""

import time
from collections.abc import Callable
from datetime import timedelta

import structlog

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import queues
from jobmesh.ledger.jobs import claims
from jobmesh.ledger.registry import apps, workers
from jobmesh.runtime.attempt import Attempt
from jobmesh.runtime.claiming_ahead import SHORT_JOB_SECONDS
from jobmesh.runtime.config import WorkerConfig
from jobmesh.runtime.reconnecting import ReconnectingConnection
from jobmesh.telemetry.queue_history import HistoryReporter

log = structlog.get_logger()

# A renewal also brings back cancellations, so it comes far more often than a lease needs.
RENEW_SECONDS = 1.0


class LeaseRenewer:
    """Renews leases, stops attempts that were cancelled or lost, and checks the worker in."""

    def __init__(
        self, url: str, config: WorkerConfig, lease: timedelta, attempts: Callable[[], list[Attempt]]
    ) -> None:
        self.connection = ReconnectingConnection(url)
        self.draining = False
        self.serving = False
        """Whether the dispatcher should count this worker's slots."""
        self._config = config
        self._lease = lease
        self._attempts = attempts
        self._renew_seconds = min(RENEW_SECONDS, lease.total_seconds() / 4)
        self._renew_at = 0.0
        self._check_in_at = 0.0
        self._checked_in_at = self._alive_since = float("-inf")
        self._history = HistoryReporter()
        self.checked_in = False

    def tick(self) -> None:
        """Do whatever is due. After an outage, the next call does it again."""
        if not self.connection.attempt(self._keep):
            for one in self._attempts():  # What it had reported may have gone down with the statement.
                one.has_reports = True

    def _keep(self, conn: Connection) -> None:
        self._renew(conn)
        self._history.report_if_due(conn)
        if self.checked_in and not self.serving:
            workers.check_out(conn, self._config.name)
            self.checked_in = False
        now = time.monotonic()
        if not self.draining and (now > self._check_in_at or self.serving != self.checked_in):
            # Repeated, because an operator may have retired a queue while this worker was cut off.
            queues.serve(conn, self._config.queues, self._config.app)
            if self.serving:
                self._check_in(conn, now)
            self._check_in_at = now + self._lease.total_seconds() / 4

    def _check_in(self, conn: Connection, now: float) -> None:
        config, types = self._config, sorted(self._config.time_limits)
        for queue in config.queues:
            workers.check_in(
                conn,
                config.name,
                queue=queue,
                pool=config.pool,
                slots=config.slots,
                types=types,
                lease=self._lease,
                app=config.app,
            )
        self.checked_in = True
        if time.monotonic() - self._checked_in_at > self._lease.total_seconds():
            self._alive_since = time.monotonic()
        self._checked_in_at = now
        alive_for = timedelta(seconds=now - self._alive_since)
        if config.version and apps.check_in(conn, config.version, self._lease, alive_for):
            log.warning("this version of the app is current again", app=config.app, version=config.version.id)

    def _renew(self, conn: Connection) -> None:
        now = time.monotonic()
        everyone = now >= self._renew_at
        young = now - self._renew_seconds / 2  # Most jobs end before they need a renewal.
        due = [
            one
            for one in self._attempts()
            if one.has_reports
            or (everyone and one.started_at < young)
            or (not one.start_recorded and one.started_at < now - SHORT_JOB_SECONDS)
        ]
        if due:
            cancels = claims.renew(conn, [one.renewal() for one in due], self._lease)
            for one in due:
                one.start_recorded = True
                if one.job.token not in cancels:
                    one.stop("lost")
                elif cancels[one.job.token]:
                    one.stop("cancelled")
        if everyone:
            self._renew_at = now + self._renew_seconds
