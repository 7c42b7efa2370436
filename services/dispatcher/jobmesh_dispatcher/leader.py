"""Elects the one dispatcher that hands out concurrency keys, and by default admits every queue's jobs."""

import time
from datetime import timedelta
from typing import override

import structlog

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import admission, repair
from jobmesh.ledger.dispatch.snapshots import Snapshot
from jobmesh_dispatcher.admitter import Admitter
from jobmesh_dispatcher.dispatch_pass import DispatchPasses

log = structlog.get_logger()


class Leader(Admitter):
    """Tries to take the lead, and runs dispatch passes while it has it.

    The lock is held by the connection that admits, so a leader that has lost it can write nothing.
    """

    _cut_off_since = _abstain_until = 0.0
    _taken_over: frozenset[str] = frozenset()
    """The queues that other dispatchers had during the last pass."""

    @override
    def _take_charge(self, conn: Connection) -> None:
        """Take or keep the lead.

        A leader that is cut off from the broker steps down now and then, in case another is not.

        Somebody leads even then, because timers come due and gauges are reported only under a leader.
        """
        now = time.monotonic()
        if self._broker.connected or not self.leading:
            self._cut_off_since = now
        if now - self._cut_off_since > self._lease.total_seconds():
            self._resign()
            self._abstain_until = now + 2 * self._every_seconds
        elif not self.leading and now >= self._abstain_until and admission.try_to_lead(conn, self._lease):
            log.info("took the lead")
            self.passes = DispatchPasses()
            self.leading = self.admitting = True
            self._publish_again(conn, repair.queues_with_unclaimed_jobs(conn, timedelta(0)))

    @override
    def _after_pass(self, conn: Connection, snapshot: Snapshot) -> None:
        self._publish_again(conn, self._taken_over - {*snapshot.dispatchers, *snapshot.over_http})
        self._taken_over = frozenset(snapshot.dispatchers)
        if snapshot.timer_in_seconds is not None:
            self.loop.wake_within(max(snapshot.timer_in_seconds, 0.001))

    @override
    def _resign(self) -> None:
        if self.leading:
            log.info("gave up the lead")
        super()._resign()
