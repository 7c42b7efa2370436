"""One POST to the test's own server. Names are resolved by the test, never by DNS."""

import itertools
import socket
import threading
import time
from ipaddress import ip_address

import pytest

from harness.receiver import Answer, certificates, http_receiver
from jobmesh_webhooks.addresses import may_reach
from jobmesh_webhooks.network import AddressRefused
from jobmesh_webhooks.poster import MAX_REPLY_BYTES, Poster, Unreachable

LOOPBACK = ip_address("127.0.0.1")


@pytest.fixture
def receiver():
    with http_receiver() as receiver:
        yield receiver


def post(url, seconds=30, allowed=LOOPBACK.__eq__, body=b"{}", **options):
    poster = Poster(seconds, allowed, **options)
    try:
        return poster.post(url, {}, body)
    finally:
        poster.close()


def trickle(start, more, pause_seconds=0.05):
    def answer(request):
        yield start
        while True:
            time.sleep(pause_seconds)
            yield more

    return answer


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "127.1"])
def test_loopback_is_refused_however_it_is_written(receiver, host):
    with pytest.raises(AddressRefused, match="JOBMESH_WEBHOOK_ALLOW"):
        post(f"http://{host}:{receiver.port}/", allowed=lambda address: may_reach(address, []))
    assert not receiver.connections


def test_the_address_that_was_checked_is_the_one_connected_to(receiver, monkeypatch):
    looked_up, real = [], socket.getaddrinfo

    def spy(host, *arguments):
        looked_up.append(host)
        return real("127.0.0.1", *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", spy)
    answers = [[ip_address("127.0.0.2"), LOOPBACK]]
    post(f"http://user:p%40ss@bücher.test:{receiver.port}/a b?c=ü", resolve=lambda host: answers.pop())
    assert looked_up == ["127.0.0.1"]
    (request,) = receiver.requests_to("/a%20b?c=%C3%BC")
    assert request.headers["host"] == f"xn--bcher-kva.test:{receiver.port}"
    assert request.headers["authorization"] == "Basic dXNlcjpwQHNz"


def test_the_next_address_is_tried_when_one_refuses(receiver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", receiver.port))
        addresses = [ip_address("127.0.0.2"), LOOPBACK]
        url = f"http://hooks.test:{receiver.port}"
        assert post(url, allowed=addresses.__contains__, resolve=lambda host: addresses).status == 200


def test_the_certificate_is_checked_against_the_name():
    context, trust = certificates("hooks.test")
    with http_receiver(context) as receiver:
        resolve = {"resolve": lambda host: [LOOPBACK]}
        assert post(f"https://hooks.test:{receiver.port}", trust=trust, **resolve).status == 200
        with pytest.raises(Unreachable, match=r"can't be trusted: Hostname mismatch$"):
            post(f"https://other.test:{receiver.port}", trust=trust, **resolve)
        with pytest.raises(Unreachable, match="can't be trusted"):
            post(f"https://hooks.test:{receiver.port}", **resolve)
        assert len(receiver.requests) == 1


def test_connections_are_reused(receiver):
    poster = Poster(30, LOOPBACK.__eq__)
    for _ in range(5):
        poster.post(receiver.url, {}, b"{}")
    poster.close()
    assert receiver.connections < len(receiver.requests) == 5


@pytest.mark.parametrize(
    "answer",
    [trickle(b"", b""), trickle(b"HTTP/1.1 200 OK\r\nX: ", b"a"), trickle(b"", b"HTTP/1.1 102 Wait\r\n\r\n")],
    ids=["silent", "headers", "interim"],
)
def test_the_deadline_covers_a_head_that_never_ends(receiver, answer):
    receiver.default = answer
    with pytest.raises(Unreachable, match=r"no reply within 0\.4 seconds"):
        post(receiver.url, seconds=0.4)


def test_the_deadline_covers_a_body_that_trickles_and_the_status_stands(receiver):
    receiver.default = trickle(b"HTTP/1.1 200 OK\r\n\r\nstart", b".")
    reply = post(receiver.url, seconds=2)
    assert (reply.status, reply.body.rstrip(b".")) == (200, b"start")


def test_an_endless_body_is_read_only_to_the_cap(receiver):
    receiver.default = lambda request: itertools.chain(
        [b"HTTP/1.1 500 Oh\r\n\r\n"], itertools.repeat(b"x" * 999)
    )
    reply = post(receiver.url, seconds=3600)
    assert (reply.status, len(reply.body)) == (500, MAX_REPLY_BYTES)


def test_the_deadline_covers_a_receiver_that_does_not_read():
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(Unreachable, match="no reply within"):
        post(f"http://127.0.0.1:{deaf.getsockname()[1]}", seconds=0.4, body=bytes(30_000_000))


def test_the_deadline_covers_the_lookup():
    released = threading.Event()
    with pytest.raises(Unreachable, match="took too long"):
        post("http://hooks.test", seconds=0.2, resolve=lambda host: released.wait())
    released.set()


def test_a_name_that_does_not_resolve_is_worth_a_retry():
    def unknown(host):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    with pytest.raises(Unreachable, match="does not resolve"):
        post("http://hooks.test", resolve=unknown)


@pytest.mark.parametrize("raw", [b"", b"echo of a secret\r\n\r\n"])
def test_a_reply_that_is_not_http_is_not_quoted(receiver, raw):
    receiver.default = lambda request: [raw]
    with pytest.raises(Unreachable, match=r"^the connection ended without a valid HTTP reply$"):
        post(receiver.url)


def test_odd_bytes_in_a_reply_are_kept(receiver):
    receiver.default = Answer(400, b"\xff\0", {"X-Odd": "\xe9"})
    reply = post(receiver.url)
    assert (reply.body, reply.headers["x-odd"], reply.retry_after_seconds) == (b"\xff\0", "\xe9", None)
