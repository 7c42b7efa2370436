"""Sockets for httpcore that reach only checked addresses, and that all share one deadline."""

import socket
import ssl
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from typing import Any

import httpcore

from jobmesh.errors import JobmeshError
from jobmesh_webhooks.addresses import Address

# A receiver that reads slowly gets the time limit afresh for each write, so writes are small.
WRITE_BYTES = 16_384
# A silent address must leave time for the next one.
CONNECT_SECONDS_PER_ADDRESS = 4.0

# getaddrinfo takes no time limit, so it runs where it can be left behind.
_lookups = ThreadPoolExecutor(max_workers=256, thread_name_prefix="lookup")


class AddressRefused(JobmeshError):
    """The host has no address that may be reached."""


def resolve(host: str) -> list[Address]:
    """Look up a host's addresses."""
    found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


class Network(httpcore.NetworkBackend):
    """Opens sockets for one request at a time. Set `deadline`, on the monotonic clock, before each."""

    def __init__(self, may_reach: Callable[[Address], bool], resolve: Callable[[str], list[Address]]) -> None:
        self.deadline = 0.0
        self._may_reach = may_reach
        self._resolve = resolve

    def seconds_left(self) -> float:
        """Return the time until the deadline, or raise a timeout if it has passed."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise httpcore.TimeoutException
        return left

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.NetworkStream:
        """Connect to a checked address, never to the name, whose next lookup may differ."""
        *earlier, last = self._reachable(host)
        for address in earlier:
            try:
                return self._connect(address, port, min(self.seconds_left(), CONNECT_SECONDS_PER_ADDRESS))
            except httpcore.ConnectError, httpcore.ConnectTimeout:
                continue
        return self._connect(last, port, self.seconds_left())

    def _reachable(self, host: str) -> list[Address]:
        try:
            found = _lookups.submit(self._resolve, host).result(self.seconds_left())
        except TimeoutError:
            raise httpcore.ConnectError("looking up the host's name took too long") from None
        except OSError as error:
            raise httpcore.ConnectError(f"the host's name does not resolve: {error.strerror}") from None
        if reachable := [address for address in found if self._may_reach(address)]:
            return reachable
        raise AddressRefused(
            "the address is loopback, private or link-local, and JOBMESH_WEBHOOK_ALLOW does not list it"
        )

    def _connect(self, address: Address, port: int, seconds: float) -> httpcore.NetworkStream:
        return _Stream(httpcore.SyncBackend().connect_tcp(str(address), port, seconds), self.seconds_left)


class _Stream(httpcore.NetworkStream):
    """A connection on which every operation times out at the request's deadline."""

    def __init__(self, inner: httpcore.NetworkStream, seconds_left: Callable[[], float]) -> None:
        self._inner = inner
        self._seconds_left = seconds_left

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._inner.read(max_bytes, self._seconds_left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            self._inner.write(buffer[start : start + WRITE_BYTES], self._seconds_left())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        secured = self._inner.start_tls(ssl_context, server_hostname, self._seconds_left())
        return _Stream(secured, self._seconds_left)

    def close(self) -> None:
        self._inner.close()

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)
