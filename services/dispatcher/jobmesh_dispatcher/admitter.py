"""Runs dispatch passes in a loop, and publishes the jobs that they admit."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta

from jobmesh.ledger import notifications
from jobmesh.ledger.connection import Connection, connect_for_loop, outages
from jobmesh.ledger.dispatch import repair
from jobmesh.ledger.dispatch.snapshots import Snapshot
from jobmesh_dispatcher.broker import Broker
from jobmesh_dispatcher.dispatch_pass import DispatchPasses, PassResult
from jobmesh_dispatcher.loop import Loop

# A pass may leave room unused, for a lower priority or a busier tenant. Claims usually wake the next.
FOLLOW_UP_SECONDS = 0.02

# While the broker holds work, a pause costs the workers nothing and makes the next pass's batch larger.
REST_SECONDS_A_JOB = 0.0006
MAX_REST_SECONDS = 0.025


class Admitter(ABC):
    """Admits jobs on one connection. A subclass decides whether this dispatcher may, and for which queues."""

    def __init__(
        self, url: str, lease: timedelta, broker: Broker, on_pass: Callable[[PassResult], None]
    ) -> None:
        self.leading = False
        self.admitting = False
        self.passes = DispatchPasses()
        self._every_seconds = min(1, lease.total_seconds() / 4)
        self.loop = Loop("admission", self._pass, self._every_seconds)
        self._url = url
        self._lease = lease
        self._broker = broker
        self._on_pass = on_pass
        self._conn: Connection | None = None

    def wake(self) -> None:
        """Run a dispatch pass now, if this dispatcher runs them."""
        if self.admitting:
            self.loop.wake()

    @abstractmethod
    def _take_charge(self, conn: Connection) -> None:
        """Take or keep the right to admit jobs, and set `admitting`."""

    @abstractmethod
    def _after_pass(self, conn: Connection, snapshot: Snapshot) -> None:
        """Do what falls to this kind of dispatcher, such as waking for the next timer."""

    def _pass(self) -> int:
        try:
            with outages():
                conn = self._conn = self._conn or connect_for_loop(self._url, direct=True)
                self._take_charge(conn)
                return self._admit(conn) if self.admitting else 0
        except BaseException:
            self._resign()
            raise

    def _resign(self) -> None:
        self.leading = self.admitting = False
        if self._conn:
            self._conn.close()
            self._conn = None

    def _publish_again(self, conn: Connection, queues: Iterable[str]) -> None:
        """Publish all unclaimed jobs, in case their dispatcher died between admitting and publishing."""
        for queue in queues:
            self._broker.publish(repair.readmit_lost(conn, queue, timedelta(0), queue_is_empty=True))

    def _announce(self, conn: Connection, result: PassResult) -> None:
        """Publish the admitted jobs or, for those of workers over HTTP, wake the claims that wait."""
        for_broker = [one for one in result.dispatches if one.queue not in result.snapshot.over_http]
        self._broker.publish(for_broker, result.bundle_sizes)
        if len(for_broker) < len(result.dispatches):
            notifications.notify(conn, notifications.ADMITTED)

    def _admit(self, conn: Connection) -> int:
        result = self.passes.run(conn, self._broker.open_queues, time.monotonic())
        if result.dispatches:
            self._announce(conn, result)
        if result.dispatches or result.passed_over:
            self.loop.wake_within(FOLLOW_UP_SECONDS)
        self._on_pass(result)

        snapshot = result.snapshot
        self._after_pass(conn, snapshot)
        for rate in snapshot.rates.values():
            if (snapshot.wait_lists or snapshot.key_groups) and not rate.allowance:
                self.loop.wake_within(-rate.credit_seconds)
        in_broker = Counter(dispatch.queue for dispatch in result.dispatches)
        for group in snapshot.admitted:
            if not group.running and snapshot.dispatchers.get(group.queue) == self.passes.name:
                in_broker[group.queue] += group.jobs
        if (most := max(in_broker.values(), default=0)) > 1 and not result.moved:
            time.sleep(min(MAX_REST_SECONDS, REST_SECONDS_A_JOB * most))
        return result.moved
