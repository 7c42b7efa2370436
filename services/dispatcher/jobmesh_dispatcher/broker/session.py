"""Wraps pika's callbacks as awaitables, each with a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import pika
import structlog
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel

from jobmesh.errors import Outage

log = structlog.get_logger()

REPLY_SECONDS = 10
HEARTBEAT_SECONDS = 10
RECONNECT_SECONDS = 0.5


class BrokerUnavailable(Outage):
    """RabbitMQ did not answer, or closed the connection."""


class ChannelClosed(BrokerUnavailable):
    """RabbitMQ refused a request. The connection lives on."""


def _settle(future: asyncio.Future[Any], value: object) -> None:
    if not future.done():
        future.set_result(value)


async def _first(wanted: asyncio.Future[Any], ended: asyncio.Future[BrokerUnavailable]) -> Any:
    await asyncio.wait([wanted, ended], timeout=REPLY_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    if wanted.done():
        return wanted.result()
    raise ended.result() if ended.done() else BrokerUnavailable(f"no reply within {REPLY_SECONDS} seconds")


class AsyncChannel:
    """An open channel whose requests can be awaited."""

    def __init__(self, channel: Channel) -> None:
        self.pika = channel
        self.ended: asyncio.Future[BrokerUnavailable] = asyncio.Future()
        channel.add_on_close_callback(lambda _, reason: self.end(ChannelClosed(repr(reason))))

    def end(self, reason: BrokerUnavailable) -> None:
        """Make every current and later wait on this channel raise `reason`."""
        _settle(self.ended, reason)

    async def call(self, method: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        """Call a method of the channel, and give the broker's reply."""
        if self.ended.done():
            raise self.ended.result()
        reply: asyncio.Future[Any] = asyncio.Future()
        method(*args, **kwargs, callback=lambda frame: _settle(reply, frame.method))
        return await _first(reply, self.ended)

    def close(self) -> None:
        """Close the channel, if it is still open."""
        if self.pika.is_open:
            self.pika.close()

    async def wait_for(self, event: asyncio.Event, timeout_seconds: float) -> None:
        """Wait for the event or the timeout, and raise if the channel closes first."""
        waiter = asyncio.ensure_future(event.wait())
        either: list[asyncio.Future[Any]] = [waiter, self.ended]
        await asyncio.wait(either, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        waiter.cancel()
        event.clear()
        if self.ended.done():
            raise self.ended.result()


class Session:
    """One connection to the broker, which starts to open when it is made."""

    def __init__(self, url: str, name: str) -> None:
        self.url = url
        parameters = pika.URLParameters(url)
        parameters.heartbeat = HEARTBEAT_SECONDS
        parameters.client_properties = {"connection_name": f"jobmesh dispatcher: {name}"}
        self._opened: asyncio.Future[None] = asyncio.Future()
        self._ended: asyncio.Future[BrokerUnavailable] = asyncio.Future()
        self.connection = AsyncioConnection(
            parameters,
            on_open_callback=lambda _: _settle(self._opened, None),
            on_open_error_callback=self._on_end,
            on_close_callback=self._on_end,
            custom_ioloop=asyncio.get_running_loop(),
        )

    def _on_end(self, _connection: object, reason: BaseException) -> None:
        _settle(self._ended, BrokerUnavailable(repr(reason)))

    async def open_channel(self) -> AsyncChannel:
        """Wait for the connection, and open a channel on it."""
        await _first(self._opened, self._ended)
        opened: asyncio.Future[None] = asyncio.Future()
        channel = AsyncChannel(self.connection.channel(on_open_callback=lambda _: _settle(opened, None)))
        await _first(opened, self._ended)
        return channel

    def close(self) -> None:
        """Close the connection, if it is still open."""
        if not (self.connection.is_closed or self.connection.is_closing):
            self.connection.close()


async def keep_up(url: str, name: str, serve: Callable[[Session], Awaitable[NoReturn]]) -> NoReturn:
    """Run `serve` on a connection of its own, and again on a new one whenever it fails."""
    logged = None
    while True:
        session = Session(url, name)
        try:
            await serve(session)
        except (BrokerUnavailable, pika.exceptions.AMQPError) as error:
            if str(error) != logged:
                log.warning("reconnecting to the broker", connection=name, reason=str(error))
            logged = str(error)
        except Exception:
            log.exception("reconnecting to the broker", connection=name)
        finally:
            session.close()
        await asyncio.sleep(RECONNECT_SECONDS)
