"""Admits the jobs of a few busy queues in place of the leader, which can use only one core."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import override

import structlog

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import repair, takeovers
from jobmesh.ledger.dispatch.snapshots import Snapshot
from jobmesh_dispatcher.admitter import Admitter
from jobmesh_dispatcher.broker import Broker
from jobmesh_dispatcher.dispatch_pass import DispatchPasses, PassResult

log = structlog.get_logger()

# A queue goes back to the leader after this many renewals have been missed.
RENEWALS_A_TERM = 3


class QueueDispatcher(Admitter):
    """Runs dispatch passes for the queues that it has taken over."""

    def __init__(
        self,
        name: str,
        queues: Sequence[str],
        url: str,
        lease: timedelta,
        broker: Broker,
        on_pass: Callable[[PassResult], None],
    ) -> None:
        super().__init__(url, lease, broker, on_pass)
        self.passes = DispatchPasses(name)
        self._name = name
        self._wanted = queues
        self._held: set[str] = set()
        self._renew_at = 0.0

    @override
    def _take_charge(self, conn: Connection) -> None:
        """Take or keep the queues while the broker can be reached."""
        if (now := time.monotonic()) >= self._renew_at:
            self._renew_at = now + self._every_seconds / 2
            term = timedelta(seconds=RENEWALS_A_TERM * self._every_seconds)
            held = takeovers.take(conn, self._name, self._wanted if self._broker.connected else [], term)
            if held != self._held:
                log.info("admitting jobs in place of the leader", queues=sorted(held))
            new, self._held = held - self._held, held
            if new:
                self._publish_again(
                    conn, new.intersection(repair.queues_with_unclaimed_jobs(conn, timedelta(0)))
                )
        self.admitting = bool(self._held)

    @override
    def _after_pass(self, conn: Connection, snapshot: Snapshot) -> None:
        for batch in snapshot.gathering.values():  # The leader sees to every other timer.
            if batch.due_in_seconds > 0:
                self.loop.wake_within(batch.due_in_seconds)
