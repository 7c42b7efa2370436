"""Reports the state of the whole mesh, as Prometheus gauges and as samples for the console's charts.

Only the leader reports on queues, so that a sum over dispatchers is right.
"""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from jobmesh.errors import LedgerUnavailable
from jobmesh.ledger.connection import Connection, Ledger
from jobmesh.ledger.dispatch.queues import RecentFigures
from jobmesh.ledger.history import samples
from jobmesh.telemetry.queue_history import HistoryReporter
from jobmesh_dispatcher.admitter import Admitter
from jobmesh_dispatcher.broker import Broker
from jobmesh_dispatcher.old_snapshots import OldSnapshots

# Each gauge's name, the field that it reports, and its help text.
FROM_LEDGER = (
    ("jobmesh_queue_depth", "depth", "Jobs that are due and have not started"),
    ("jobmesh_jobs_running", "running", "Jobs that are running"),
    ("jobmesh_dead_jobs", "dead", "Jobs that are dead"),
    ("jobmesh_oldest_job_age_seconds", "oldest_age_seconds", "How long the oldest due job has waited"),
    ("jobmesh_queue_paused", "paused", "1 if the queue is paused"),
    ("jobmesh_queue_held", "held", "1 while a worker holds the queue back"),
    ("jobmesh_workers", "workers", "Live workers"),
    ("jobmesh_worker_slots", "slots", "Jobs that the live workers can run at once"),
)
FROM_BROKER = (
    ("jobmesh_broker_messages", "ready", "Messages that are ready in the broker"),
    ("jobmesh_broker_consumers", "consumers", "Consumers that the broker sees"),
)


class Gauges(Collector):
    """Collects the gauges for Prometheus."""

    def __init__(
        self,
        ledger: Ledger,
        broker: Broker,
        admitter: Admitter,
        figures: RecentFigures,
        old_snapshots: OldSnapshots,
    ) -> None:
        self._old_snapshots = old_snapshots
        self._ledger = ledger
        self._broker = broker
        self._admitter = admitter
        self._figures = figures

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield this dispatcher's gauges and, on the leader, those of every queue."""
        ledger_up = not self._admitter.loop.outage
        yield GaugeMetricFamily("jobmesh_ledger_up", "1 if this dispatcher reaches PostgreSQL", ledger_up)
        yield GaugeMetricFamily("jobmesh_broker_up", "1 if this dispatcher can publish", self._broker.open)
        yield GaugeMetricFamily("jobmesh_dispatcher_leading", "1 on the leader", self._admitter.leading)
        if not self._admitter.leading:
            return
        yield GaugeMetricFamily(
            "jobmesh_oldest_snapshot_age_seconds",
            "How long the oldest open snapshot has kept PostgreSQL from removing dead rows",
            self._old_snapshots.age_seconds,
        )
        yield from _by_queue(FROM_BROKER, dict(self._broker.counts))
        try:
            with self._ledger.connection() as conn:
                figures = self._figures.get(conn)
        except LedgerUnavailable:
            return
        yield from _by_queue(FROM_LEDGER, {queue.name: queue for queue in figures})


def _by_queue(
    gauges: tuple[tuple[str, str, str], ...], queues: dict[str, object]
) -> Iterator[GaugeMetricFamily]:
    for name, field, description in gauges:
        family = GaugeMetricFamily(name, description, labels=["queue"])
        for queue, figures in queues.items():
            family.add_metric([queue], getattr(figures, field))
        yield family


class Sampler:
    """Records each queue's history for the console's charts."""

    def __init__(self, admitter: Admitter) -> None:
        self.figures = RecentFigures()
        """Shared with the gauges, so that a large backlog is counted once for both."""
        self._admitter = admitter
        self._lost_attempts = HistoryReporter()

    def run(self, conn: Connection) -> int:
        """Record the attempts that were lost and, on the leader, each queue's backlog."""
        self._lost_attempts.report(conn)
        if self._admitter.leading:
            samples.note_backlog(conn, self.figures.get(conn))
        return 0
