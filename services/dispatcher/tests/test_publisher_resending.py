"""The publisher alone, on a real broker. No ledger is there to repair what it would lose."""

import asyncio
from contextlib import closing
from urllib.parse import urlsplit

import kombu
import pytest

from faults.network import Network
from harness import eventually
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh_dispatcher.broker import publisher as publishing
from jobmesh_dispatcher.broker.publisher import Outgoing, Publisher
from jobmesh_dispatcher.broker.session import keep_up

JOBS = ["a", "b", "c"]


@pytest.fixture
def channel(broker_url):
    with kombu.Connection(broker_url) as connection:
        yield connection.channel()


async def until(condition):
    """It looks between the turns of the publisher's own loop, so it sees no change half made."""
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def publish(url, channel, after, before=lambda: None):
    """Send each job once, and give the id and dispatch number of all that arrives until each has."""
    arrived = []

    def all_have_arrived():
        while message := channel.basic_get("q", no_ack=True):
            arrived.append((message.headers["id"], message.headers["jobmesh"]))
        return len(set(arrived)) == len(JOBS)

    async def run():
        publisher = Publisher(on_unroutable=lambda: None, on_open=lambda: None)
        serving = asyncio.create_task(keep_up(url, "publishing", publisher.serve))
        await until(lambda: publisher.connected)
        before()
        publisher.send([Outgoing("", (Dispatch(job, 7, "q", "t", False),)) for job in JOBS])
        await after(publisher)
        await until(all_have_arrived)
        await until(lambda: publisher.idle)
        serving.cancel()

    asyncio.run(run())
    return sorted(arrived)


def test_a_nacked_message_is_sent_again_and_a_confirmed_one_is_not(broker_url, channel):
    full_at_one = {"x-max-length": 1, "x-overflow": "reject-publish"}
    channel.queue_declare("q", durable=True, auto_delete=False, arguments=full_at_one)

    async def two_are_refused(publisher):
        await until(lambda: publisher.idle)
        assert channel.queue_declare("q", passive=True).message_count == 1

    assert publish(broker_url, channel, after=two_are_refused) == [(job, 7) for job in JOBS]


@pytest.mark.parametrize("mishap", ["the connection is reset", "no confirm ever comes"])
def test_an_unconfirmed_message_is_sent_again_on_a_new_connection(broker_url, channel, monkeypatch, mishap):
    channel.queue_declare("q", durable=True, auto_delete=False)
    port = urlsplit(broker_url).port
    with closing(Network()) as network:
        relayed = broker_url.replace(f":{port}/", f":{network.add_relay('broker', [port])}/")
        relay = network.relays["broker"]

        def stall():
            relay.stall()
            eventually(lambda: not any(end.transport.is_reading() for end in relay.ends))

        async def lose_them(publisher):
            assert not publisher.idle
            if mishap == "the connection is reset":
                relay.cut()
            else:
                monkeypatch.setattr(publishing, "CONFIRM_SECONDS", 0)
            await until(lambda: not publisher.connected)
            monkeypatch.undo()
            assert channel.queue_declare("q", passive=True).message_count == 0
            if mishap == "the connection is reset":
                relay.restore()

        assert publish(relayed, channel, lose_them, before=stall) == [(job, 7) for job in JOBS]
