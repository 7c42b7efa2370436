"""Publishes with pipelined confirms, and sends again whatever the broker did not take.

The ledger would recover each of these after a lease. Keeping them here only makes that sooner.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

import structlog
from pika import BasicProperties, DeliveryMode, spec

from jobmesh.broker import messages
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh_dispatcher.broker.session import AsyncChannel, BrokerUnavailable, Session

log = structlog.get_logger()

CONFIRM_SECONDS = 20
RESEND_SECONDS = 0.5


class Outgoing(NamedTuple):
    """A message to publish, and the exchange that it goes to."""

    exchange: str
    dispatches: tuple[Dispatch, ...]


class Publisher:
    """Publishes messages, and keeps each until the broker has confirmed it."""

    def __init__(self, on_unroutable: Callable[[], None], on_open: Callable[[], None]) -> None:
        self.blocked = False
        """The broker has a memory or disk alarm, and reads nothing more."""
        self._on_unroutable = on_unroutable
        self._on_open = on_open
        self._channel: AsyncChannel | None = None
        self._tag = 0
        self._unconfirmed: dict[int, Outgoing] = {}
        self._unsent: dict[Outgoing, None] = {}
        self._answered_at = 0.0

    @property
    def connected(self) -> bool:
        """Whether it has a channel to publish on."""
        return self._channel is not None

    @property
    def idle(self) -> bool:
        """Whether the broker has answered for every message that was sent."""
        return not self._unconfirmed

    def send(self, batch: Iterable[Outgoing]) -> None:
        """Publish messages now, or keep them until the broker takes messages again."""
        if self._channel is None or not self._channel.pika.is_open or self.blocked:
            self._unsent |= dict.fromkeys(batch)
            return
        if not self._unconfirmed:
            self._answered_at = time.monotonic()
        for outgoing in batch:
            exchange, (first, *others) = outgoing
            properties = BasicProperties(
                content_type=messages.CONTENT_TYPE,
                content_encoding=messages.CONTENT_ENCODING,
                headers=messages.headers_of(first),
                delivery_mode=DeliveryMode.Persistent,
            )
            self._channel.pika.basic_publish(
                exchange, first.queue, messages.body_of(others), properties, mandatory=True
            )
            self._tag += 1
            self._unconfirmed[self._tag] = outgoing

    async def serve(self, session: Session) -> NoReturn:
        """Open the channel, and resend what was not taken until the connection fails."""
        channel = await session.open_channel()
        session.connection.add_on_connection_blocked_callback(lambda *_: self._set_blocked(True))
        session.connection.add_on_connection_unblocked_callback(lambda *_: self._set_blocked(False))
        channel.pika.add_on_return_callback(self._on_return)
        await channel.call(channel.pika.confirm_delivery, self._on_confirm)
        self._channel, self._tag = channel, 0
        self._on_open()
        try:
            while True:
                unsent, self._unsent = self._unsent, {}
                self.send(unsent)
                await channel.wait_for(asyncio.Event(), RESEND_SECONDS)
                overdue = time.monotonic() - self._answered_at > CONFIRM_SECONDS
                if self._unconfirmed and overdue and not self.blocked:
                    raise BrokerUnavailable(f"no confirm within {CONFIRM_SECONDS} seconds")
        finally:
            self._unsent |= dict.fromkeys(self._unconfirmed.values())
            self._channel, self._unconfirmed, self.blocked = None, {}, False

    def _set_blocked(self, blocked: bool) -> None:
        log.warning("the broker has blocked publishing" if blocked else "the broker takes messages again")
        self.blocked, self._answered_at = blocked, time.monotonic()
        if not blocked:
            self._on_open()

    def _on_confirm(self, frame: Any) -> None:
        self._answered_at = time.monotonic()
        last = frame.method.delivery_tag
        tags = (
            list(takewhile(lambda tag: tag <= last, self._unconfirmed)) if frame.method.multiple else [last]
        )
        answered = [self._unconfirmed.pop(tag) for tag in tags if tag in self._unconfirmed]
        if isinstance(frame.method, spec.Basic.Nack):
            self._unsent |= dict.fromkeys(answered)

    def _on_return(self, _channel: Any, method: Any, properties: Any, body: bytes) -> None:
        """The broker confirms a message that no queue took, so this is the only sign of it."""
        dispatches = messages.dispatches_in(properties.headers, body, method.routing_key)
        if dispatches and not method.exchange:  # A death comes up again by itself.
            self._unsent[Outgoing("", tuple(dispatches))] = None
        self._on_unroutable()
