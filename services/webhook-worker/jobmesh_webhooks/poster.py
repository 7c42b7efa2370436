"""Sends POST requests with limits on their time and on the reply's size. Redirects are never followed."""

import ssl
import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version

import httpcore
import httpx

from jobmesh.errors import Outage
from jobmesh_webhooks import network
from jobmesh_webhooks.addresses import Address

MAX_REPLY_BYTES = 16_384
MAX_RETRY_AFTER_SECONDS = 86_400
# Node.js and uvicorn close an idle connection after 5 seconds, which would race with reusing it.
IDLE_SECONDS = 4.0
USER_AGENT = f"Jobmesh/{version('jobmesh')}"

_TRANSPORT_ERRORS = (httpcore.TimeoutException, httpcore.NetworkError, httpcore.ProtocolError)


class Unreachable(Outage):
    """No HTTP status came back. The message quotes neither the URL nor the other side."""


@dataclass(frozen=True)
class Reply:
    """A receiver's HTTP response."""

    status: int
    headers: httpx.Headers
    body: bytes
    """As much of it as came in time, up to MAX_REPLY_BYTES."""

    @property
    def positive(self) -> bool:
        """Whether the status is a 2xx."""
        return 200 <= self.status < 300

    @property
    def retry_after_seconds(self) -> float | None:
        """The wait that `Retry-After` asks for, from a second to a day, or None."""
        value = self.headers.get("retry-after", "").strip()
        try:
            if value.replace(".", "", 1).isdecimal():
                seconds = float(value)
            else:
                when = parsedate_to_datetime(value)
                seconds = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
        except ValueError, OverflowError:
            return None
        return min(max(seconds, 1), MAX_RETRY_AFTER_SECONDS)


class Poster:
    """Sends POSTs from many threads. Each POST borrows its own pool of connections, with its own deadline."""

    def __init__(
        self,
        seconds: float,
        may_reach: Callable[[Address], bool],
        *,
        resolve: Callable[[str], list[Address]] = network.resolve,
        trust: ssl.SSLContext | None = None,
    ) -> None:
        self._seconds = seconds
        self._may_reach = may_reach
        self._resolve = resolve
        self._trust = trust or httpx.create_ssl_context()
        self._idle: deque[tuple[network.Network, httpcore.ConnectionPool]] = deque()

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Reply:
        """Send the body and return the reply. Raises `Unreachable` if no status comes back."""
        sockets, pool = self._borrow()
        sockets.deadline = time.monotonic() + self._seconds
        try:
            reply = _send(pool, httpx.URL(url), headers, body)
        except BaseException as error:
            pool.close()
            if isinstance(error, _TRANSPORT_ERRORS):
                raise Unreachable(self._explain(error)) from None
            raise
        self._idle.append((sockets, pool))
        return reply

    def close(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._idle.pop()[1].close()

    def _borrow(self) -> tuple[network.Network, httpcore.ConnectionPool]:
        with suppress(IndexError):
            return self._idle.pop()
        sockets = network.Network(self._may_reach, self._resolve)
        return sockets, httpcore.ConnectionPool(
            self._trust, max_connections=4, keepalive_expiry=IDLE_SECONDS, network_backend=sockets
        )

    def _explain(self, error: Exception) -> str:
        if isinstance(error, httpcore.TimeoutException):
            return f"timed out: no reply within {self._seconds:g} seconds"
        if isinstance(error, httpcore.ProtocolError):
            return "the connection ended without a valid HTTP reply"
        cause = error.args[0] if error.args else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"the certificate can't be trusted: {cause.verify_message.partition(', ')[0]}"
        return f"the connection failed: {error}"


def _send(pool: httpcore.ConnectionPool, url: httpx.URL, headers: Mapping[str, str], body: bytes) -> Reply:
    fields = httpx.Headers({"Host": url.netloc.decode(), "User-Agent": USER_AGENT})
    if url.userinfo:
        fields["Authorization"] = f"Basic {b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
    fields["Accept-Encoding"] = "identity"
    fields.update(headers)
    target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    with pool.stream("POST", target, headers=fields.raw, content=body) as response:
        start = b""
        with suppress(
            *_TRANSPORT_ERRORS
        ):  # The status has settled the outcome. A receiver that said 200 has it.
            for chunk in response.iter_stream():
                start += chunk
                if len(start) >= MAX_REPLY_BYTES:
                    break
        return Reply(response.status, httpx.Headers(response.headers), start[:MAX_REPLY_BYTES])
