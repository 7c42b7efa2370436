"""Talks to RabbitMQ, from an event loop on its own thread that the dispatcher's loops call into."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from threading import Thread

from pika.exceptions import AMQPError

from jobmesh.broker import topology
from jobmesh.ledger.connection import Ledger
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh_dispatcher.broker.archiver import Archiver
from jobmesh_dispatcher.broker.declarer import Counts, Declarer
from jobmesh_dispatcher.broker.publisher import Outgoing, Publisher
from jobmesh_dispatcher.broker.session import BrokerUnavailable, keep_up
from jobmesh_dispatcher.bundles import bundled


class Broker:
    """Declares queues, publishes jobs and archives dead letters.

    Each of the three has its own connection, since a broker's alarm blocks a connection that has published.
    """

    def __init__(self, url: str, ledger: Ledger, declare_every_seconds: float) -> None:
        self.on_open: Callable[[], None] = lambda: None
        """Called when jobs can be published that could not be before."""
        self._url = url
        self._loop = asyncio.new_event_loop()
        self._declarer = Declarer(declare_every_seconds)
        self._opened = asyncio.Event()
        self._declarer.changed.append(self._opened)
        self._publisher = Publisher(self._declarer.declare_soon, self._opened.set)
        self._archiver = Archiver(ledger, self._declarer)
        self._thread = Thread(
            target=lambda: self._loop.run_until_complete(self._run()), name="broker", daemon=True
        )

    def start(self) -> None:
        """Start the thread, which connects and reconnects by itself."""
        self._thread.start()

    @property
    def alive(self) -> bool:
        """Whether the thread is running."""
        return self._thread.is_alive()

    @property
    def connected(self) -> bool:
        """Whether the publishing connection is up."""
        return self._publisher.connected

    @property
    def open(self) -> bool:
        """Whether the broker takes messages right now."""
        return self.connected and not self._publisher.blocked

    @property
    def open_queues(self) -> frozenset[str]:
        """The queues that can be published to right now."""
        return self._declarer.declared if self.open else frozenset()

    @property
    def counts(self) -> Mapping[str, Counts]:
        """Each queue's messages and consumers, as last seen."""
        return self._declarer.counts

    def want(self, queues: Iterable[str], retired: Iterable[str] = ()) -> None:
        """Keep `queues` declared, and delete the `retired` ones."""
        self._loop.call_soon_threadsafe(self._declarer.want, frozenset(queues), frozenset(retired))

    def publish(self, dispatches: Iterable[Dispatch], bundle_sizes: Mapping[str, int] | None = None) -> None:
        """Send jobs to their queues, without waiting. A queue's bundle size is the most jobs in a message."""
        outgoing = [Outgoing("", jobs) for jobs in bundled(dispatches, bundle_sizes or {})]
        self._loop.call_soon_threadsafe(self._publisher.send, outgoing)

    def publish_deaths(self, dispatches: Iterable[Dispatch]) -> None:
        """Send each dead job's message to the dead-letter exchange, without waiting."""
        deaths = [Outgoing(topology.DEAD_EXCHANGE, (one,)) for one in dispatches]
        self._loop.call_soon_threadsafe(self._publisher.send, deaths)

    def count_ready(self, queue: str) -> int:
        """Ask the broker how many messages wait in a queue."""
        try:
            return asyncio.run_coroutine_threadsafe(self._declarer.count_ready(queue), self._loop).result()
        except AMQPError as error:
            raise BrokerUnavailable(repr(error)) from error

    def flush(self, timeout_seconds: float) -> None:
        """Wait for the confirms of what has been handed over."""

        async def confirmed() -> None:
            deadline = time.monotonic() + timeout_seconds
            while not self._publisher.idle and time.monotonic() < deadline:
                await asyncio.sleep(0.01)

        if self.alive:
            asyncio.run_coroutine_threadsafe(confirmed(), self._loop).result()

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as parts:
            parts.create_task(keep_up(self._url, "topology", self._declarer.serve))
            parts.create_task(keep_up(self._url, "publishing", self._publisher.serve))
            parts.create_task(keep_up(self._url, "dead letters", self._archiver.serve))
            while await self._opened.wait():
                self._opened.clear()
                self.on_open()
