"""Celery's consumer, reduced to holding the broker connection: it hands every message to the runtime."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import structlog
from amqp.exceptions import NotFound, RecoverableConnectionError
from celery import bootsteps
from celery.worker import consumer
from celery.worker.state import maybe_shutdown
from kombu.common import QoS, ignore_errors

from jobmesh.broker import messages
from jobmesh.celery.app import Jobmesh
from jobmesh.celery.internals import AlwaysReconnects, read_all_frames
from jobmesh.celery.worker import remote_control
from jobmesh.celery.worker.events import EventSender
from jobmesh.ledger.connection import Connection
from jobmesh.runtime.deliveries import DeliverySource, Disposition, JobMessage, PlainMessage, Settlement
from jobmesh.runtime.worker import Runtime

if TYPE_CHECKING:
    from jobmesh.celery.worker.adoption import Adopter

log = structlog.get_logger()

HEARTBEAT_SECONDS = 20
RETRY_SECONDS = 0.5


class BrokerSource(DeliverySource):
    """The runtime's `DeliverySource`. It passes work to Celery's loop, which alone may use the connection."""

    def __init__(self, app: Jobmesh) -> None:
        self._app = app
        self.settlements: deque[Settlement] = deque()
        self.wake_reader, self._wake_writer = os.pipe()
        for end in (self.wake_reader, self._wake_writer):
            os.set_blocking(end, False)

    @override
    def settle(self, settlements: list[Settlement]) -> None:
        """Queue the dispositions for Celery's loop."""
        self.settlements += settlements
        self.wake()

    @override
    def wake(self) -> None:
        """Make Celery's loop call `Consumer._on_wake`."""
        with suppress(BlockingIOError):
            os.write(self._wake_writer, b".")

    @override
    def adopt(self, conn: Connection, message: PlainMessage) -> Disposition:
        """Store a plain Celery message as a job."""
        return self._adopter.adopt(conn, message)

    @cached_property
    def _adopter(self) -> Adopter:
        # Importing it loads every schema, which most workers never need.
        from jobmesh.celery.worker.adoption import Adopter

        return Adopter(self._app)


class Subscription:
    """Consumes the queues on a channel of its own. It stands in for kombu's consumer."""

    def __init__(self, connection: Any, runtime: Runtime) -> None:
        self.on_message: Callable[[Any], None] = lambda _: None
        self._runtime = runtime
        self._tags: list[str] = []
        self.channel = self._channel_with_queues(connection)
        self.channel.auto_decode = False
        # For each consumer. With no more than there are slots, no job waits here while a replica is idle.
        self.channel.basic_qos(0, runtime.config.slots, False)

    def _channel_with_queues(self, connection: Any) -> Any:
        """Open a channel, once the dispatcher has declared the queues. That takes it about a second."""
        began = time.monotonic()
        while True:
            channel = connection.channel()
            try:
                for queue in self._runtime.config.queues:
                    channel.queue_declare(queue, passive=True)
                return channel
            except NotFound:
                ignore_errors(connection, channel.close)
            if time.monotonic() > began + 10:
                log.warning("waiting for a dispatcher to declare a queue", queue=queue)
                began = time.monotonic() + 50
            maybe_shutdown()
            time.sleep(RETRY_SECONDS / 2)

    def consume(self) -> None:
        """Subscribe to each queue, unless the worker is draining."""
        if not self._runtime.draining:
            for queue in self._runtime.config.queues:
                self._tags.append(self.channel.basic_consume(queue, queue, callback=self._receive))
            self._runtime.set_consuming(True)

    def cancel(self) -> None:
        """Unsubscribe from every queue."""
        while self._tags:
            self.channel.basic_cancel(self._tags.pop())

    def _receive(self, message: Any) -> None:
        self.on_message(message)

    def settle(self, settlements: Iterable[Settlement]) -> None:
        """Acknowledge or reject messages."""
        for message, disposition in settlements:
            if message.channel is not self.channel:  # It came over an earlier connection, and comes again.
                continue
            if disposition is Disposition.ACK:
                self.channel.basic_ack(message.delivery_tag)
            else:
                self.channel.basic_reject(message.delivery_tag, requeue=disposition is Disposition.REQUEUE)


class Subscribe(bootsteps.StartStopStep):
    """The boot step that makes a `Subscription` for each new connection."""

    requires = (consumer.Connection,)

    def __init__(self, c: Any, **kwargs: Any) -> None:
        c.task_consumer = None
        c.qos = QoS(lambda **_: None, 0)  # The loop looks at it, and never finds a change.
        super().__init__(c, **kwargs)

    @override
    def start(self, c: Any) -> None:
        """Open the subscription's channel."""
        c.task_consumer = Subscription(c.connection, c.pool.runtime)

    @override
    def stop(self, c: Any) -> None:
        """Tell the runtime that no more deliveries will come."""
        c.pool.runtime.set_consuming(False)

    def shutdown(self, c: Any) -> None:
        """Do the same as `stop`."""
        self.stop(c)


class Control(consumer.Control):
    """The boot step for remote control, with Jobmesh's handlers."""

    requires = (Subscribe,)
    box: Any

    def __init__(self, c: Any, **kwargs: Any) -> None:
        super().__init__(c, **kwargs)
        self.box.node.handlers = remote_control.handlers()


class Consumer(AlwaysReconnects, consumer.Consumer):
    """Holds the broker connection, and passes each message to the runtime."""

    pool: Any
    connection: Any
    event_dispatcher: Any
    task_consumer: Subscription

    class Blueprint(consumer.Consumer.Blueprint):  # type: ignore[misc,valid-type]
        """The consumer's boot steps."""

        # No mingle and no gossip; and no DelayedDelivery, which would declare 28 queues.
        default_steps = (
            "celery.worker.consumer.connection:Connection",
            "celery.worker.consumer.events:Events",
            "celery.worker.consumer.heart:Heart",
            f"{__name__}:Subscribe",
            f"{__name__}:Control",
            "celery.worker.consumer.consumer:Evloop",
        )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.event_sender = EventSender(self)
        super().__init__(*args, **kwargs)

    @override
    def create_task_handler(self, promise: Any = None) -> Callable[[Any], None]:
        """Return the function that passes a message to the runtime."""
        runtime: Runtime = self.pool.runtime

        def on_message(message: Any) -> None:
            headers = message.properties.get("application_headers") or {}
            queue = message.delivery_info["consumer_tag"]
            if messages.HEADER not in headers:
                runtime.receive(PlainMessage(queue, headers, message.body, message))
            elif dispatches := messages.dispatches_in(headers, message.body, queue):
                runtime.receive(JobMessage(dispatches, message))
            else:
                self.task_consumer.settle([(message, Disposition.DEAD_LETTER)])

        return on_message

    @override
    def register_with_event_loop(self, hub: Any) -> None:
        """Have the loop read the broker's socket, and wake when the runtime asks."""
        super().register_with_event_loop(hub)
        amqp = self.connection.connection
        hub.add_reader(amqp.sock, read_all_frames, amqp)
        hub.add_reader(self.pool.source.wake_reader, self._on_wake)
        self.event_sender.review()

    def _on_wake(self) -> None:
        source: BrokerSource = self.pool.source
        with suppress(BlockingIOError):
            os.read(source.wake_reader, 4096)
        if self.pool.runtime.draining:  # Before any message is requeued, or it would come straight back.
            self.task_consumer.cancel()
        self.task_consumer.settle([source.settlements.popleft() for _ in range(len(source.settlements))])
        self.event_sender.flush()
        if self.pool.runtime.stall_check.is_stalled and not self.pool.runtime.draining:
            raise RecoverableConnectionError("jobs are waiting, and the broker delivers none")

    @override
    def connection_for_read(self, heartbeat: float | None = None) -> Any:
        """Connect with Jobmesh's heartbeat."""
        return self.ensure_connected(self.app.connection_for_read(heartbeat=HEARTBEAT_SECONDS))

    @override
    def ensure_connected(self, conn: Any) -> Any:
        """Try to connect for ever, at short intervals."""
        logged: set[str] = set()

        def on_error(error: Exception, _interval: float) -> None:
            if str(error) not in logged:
                log.warning("waiting for the broker", reason=str(error))
            logged.add(str(error))

        return conn.ensure_connection(
            on_error,
            interval_start=RETRY_SECONDS,
            interval_step=0,
            interval_max=RETRY_SECONDS,
            callback=maybe_shutdown,
        )

    @override
    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Drop the events' connection too. It is probably as dead, and closing it would wait for answers."""
        self.pool.runtime.set_consuming(False)
        if self.event_dispatcher and self.event_dispatcher.connection:
            self.event_dispatcher.connection.collect()
        super().on_connection_error_after_connected(exc)

    @override
    def on_close(self) -> None:
        """Tell the runtime that no more deliveries will come."""
        self.pool.runtime.set_consuming(False)
