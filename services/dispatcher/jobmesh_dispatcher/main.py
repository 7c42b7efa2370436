"""Runs the dispatcher's process: its loops, its probes and its shutdown."""

import os
import signal
import socket
from collections.abc import Callable
from datetime import timedelta
from threading import Event

import structlog
from prometheus_client import REGISTRY

from jobmesh import files, routes
from jobmesh.ledger.connection import Connection, Ledger, check_direct
from jobmesh.ledger.dispatch import queues
from jobmesh.ledger.history import audit, retention, samples
from jobmesh.ledger.jobs import job_actions
from jobmesh.ledger.notifications import Listener
from jobmesh.ledger.registry import retirement
from jobmesh.settings import Settings, required
from jobmesh.submission import Intake
from jobmesh.telemetry.logs import configure_logs
from jobmesh.telemetry.monitor import serve_monitor
from jobmesh_dispatcher import old_snapshots, recovery, step_resolver, ticks, time_limits
from jobmesh_dispatcher.broker import Broker
from jobmesh_dispatcher.dispatch_pass import PassResult
from jobmesh_dispatcher.gauges import Gauges, Sampler
from jobmesh_dispatcher.leader import Leader
from jobmesh_dispatcher.loop import AdaptiveBatchSize, Loop
from jobmesh_dispatcher.queue_dispatcher import QueueDispatcher

log = structlog.get_logger()

STOP_SECONDS = 3


class Dispatcher:
    """Owns all the background loops.

    Only admission needs a leader. Every other loop is safe to run in all dispatchers at once.
    """

    def __init__(self, settings: Settings) -> None:
        url, lease = required(settings.database_url, "JOBMESH_DATABASE_URL"), settings.lease
        keep, keep_dead = timedelta(settings.retention_days), timedelta(settings.dead_retention_days)
        self._built_in_queues = set(routes.built_in_queues(settings.task_routes).values())
        self.ledger = ledger = Ledger(url, size=6)
        self.broker = broker = Broker(
            required(settings.broker_url, "JOBMESH_BROKER_URL"), ledger, min(5, settings.lease_seconds)
        )
        name, own_queues = f"{os.getpid()}@{socket.gethostname()}", settings.dispatcher_queues
        self.admitter = admitter = (
            QueueDispatcher(name, own_queues, settings.direct_url, lease, broker, self._after_pass)
            if own_queues
            else Leader(settings.direct_url, lease, broker, self._after_pass)
        )
        self.old_snapshots = old_snapshots.OldSnapshots(
            ledger, lambda: admitter.passes if admitter.admitting else None
        )
        broker.on_open = self.admitter.wake
        self._listener = Listener(settings.direct_url, self.admitter.wake)

        leases = recovery.LeaseRepair(url, name, lease)
        prune_seconds = min(30, max(1, keep.total_seconds() / 10))
        self._expiry = self._loop("expiry", AdaptiveBatchSize(job_actions.expire, recovery.JOBS_A_PASS), 1)
        prune = AdaptiveBatchSize(
            lambda conn, rows: retention.prune(conn, keep, keep_dead, rows), retention.ROWS_A_PASS
        )
        intake, keep_audit = Intake(settings), timedelta(settings.audit_retention_days)
        self._resolver = self._loop(
            "step references", lambda conn: step_resolver.resolve_references(conn, intake), 1
        )
        self._ticks: Loop = self._loop(
            "ticks", lambda conn: ticks.submit_due(conn, intake, self._ticks.wake_within), ticks.POLL_SECONDS
        )
        self.sampler = Sampler(self.admitter)
        self.loops = [
            self.admitter.loop,
            self._expiry,
            self._resolver,
            self._ticks,
            self._loop("topology", self._follow_queues, 1),
            self._loop("samples", self.sampler.run, samples.REPORT_SECONDS),
            self._loop("time limits", time_limits.end_overdue, time_limits.EVERY_SECONDS),
            Loop("old snapshots", self.old_snapshots.run, old_snapshots.EVERY_SECONDS),
            Loop("leases", leases.run, leases.every_seconds),
            Loop("lost messages", lambda: recovery.republish_lost(ledger, broker, lease), 1),
            Loop("deaths", lambda: recovery.report_deaths(ledger, broker, lease), 1),
            self._loop("retention", prune, prune_seconds),
            self._loop("audit", lambda conn: audit.prune(conn, keep_audit), prune_seconds),
            self._loop("retired queues", lambda conn: retirement.prune(conn, keep_dead), prune_seconds),
            Loop("files", lambda: files.sweep(ledger, keep), min(5, prune_seconds)),
        ]

    def _loop(self, name: str, one_pass: Callable[[Connection], int], every_seconds: float) -> Loop:
        def with_connection() -> int:
            with self.ledger.connection() as conn:
                return one_pass(conn)

        return Loop(name, with_connection, every_seconds)

    def _follow_queues(self, conn: Connection) -> int:
        """Tell the broker's side which queues to declare, and which to delete."""
        served = set(queues.served(conn))
        if missing := self._built_in_queues - served:
            queues.serve(conn, missing)
        self.broker.want(served | missing, retirement.retired_queues(conn))
        return 0

    def _after_pass(self, result: PassResult) -> None:
        if result.passed_over:
            self._expiry.wake()
        if result.snapshot.has_unresolved_steps:
            self._resolver.wake()

    def start(self) -> None:
        """Start the broker's thread and every loop."""
        self.broker.start()
        self._listener.start()
        for loop in self.loops:
            loop.start()

    def stop(self) -> None:
        """Stop the loops, and wait briefly for the broker to confirm what was published."""
        self._listener.stop()
        for loop in self.loops:
            loop.stop()
        self.admitter.loop.join(STOP_SECONDS)
        self.broker.flush(STOP_SECONDS)

    def why_not_live(self) -> str | None:
        """Return why the process should be restarted, or None if it should not."""
        stuck = [loop.name for loop in self.loops if loop.stuck] + ([] if self.broker.alive else ["broker"])
        return f"stuck: {', '.join(stuck)}" if stuck else None

    def why_not_ready(self) -> str | None:
        """Return why no job can be dispatched now, or None if jobs can."""
        if outage := self.admitter.loop.outage:
            return str(outage)
        return None if self.broker.open_queues else "the broker takes no messages, or has no queues yet"


def run() -> None:
    """Run a dispatcher until SIGTERM or SIGINT."""
    settings = Settings()
    configure_logs("dispatcher", settings.log_level)
    dispatcher = Dispatcher(settings)
    check_direct(settings.direct_url)
    REGISTRY.register(
        Gauges(
            dispatcher.ledger,
            dispatcher.broker,
            dispatcher.admitter,
            dispatcher.sampler.figures,
            dispatcher.old_snapshots,
        )
    )
    serve_monitor(settings, live=dispatcher.why_not_live, ready=dispatcher.why_not_ready)
    stopping = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    dispatcher.start()
    stopping.wait()
    log.info("stopping")
    dispatcher.stop()
