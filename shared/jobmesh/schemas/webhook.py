"""Defines the arguments and the result of `webhook.deliver`."""

import json
import re
from base64 import b64decode
from hashlib import sha256
from typing import Annotated, Any

import httpx
from pydantic import AfterValidator, Field

from jobmesh.errors import Invalid
from jobmesh.schemas.base import Arguments, JobDefaults, Model, Submitter

MAX_PAYLOAD_BYTES = 1_000_000
# An eighth of one worker's threads: enough for a busy receiver, and a stuck one leaves room for the rest.
DELIVERIES_AT_ONCE = 16

_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]*", re.IGNORECASE)
_OWN_HEADERS = re.compile(
    r"webhook-.*|proxy-.*|host|content-length|content-encoding|transfer-encoding|accept-encoding"
    r"|connection|keep-alive|upgrade|expect|te|trailer"
)


def _http_url(text: str) -> str:
    text = text.strip()
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host.decode())
        if usable and (url.port is None or 0 < url.port < 65536):
            return text
    except httpx.InvalidURL, ValueError:
        pass
    raise ValueError("must be an http:// or https:// URL with a valid host and port")


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}", name):
        raise ValueError("is not a header's name")
    if _OWN_HEADERS.fullmatch(name.lower()):
        raise ValueError("is Jobmesh's to set")
    return name.title()


def _header_value(value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ValueError("must be one line of ASCII")
    return value.strip()


def _signing_secret(secret: str) -> str:
    encoded = secret.strip().removeprefix("whsec_")
    try:
        key = b64decode(encoded.rstrip("=") + "=" * (-len(encoded.rstrip("=")) % 4), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ValueError("must be whsec_ followed by 24 to 64 bytes in base64, as Standard Webhooks defines")
    return f"whsec_{encoded}"


HttpUrl = Annotated[str, Field(max_length=4000), AfterValidator(_http_url)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, Field(max_length=8000), AfterValidator(_header_value)]
Headers = Annotated[dict[HeaderName, HeaderValue], Field(max_length=30)]
SigningSecret = Annotated[str, Field(max_length=200), AfterValidator(_signing_secret)]
EventType = Annotated[str, Field(max_length=150, pattern=r"^[A-Za-z0-9_.:/-]+$")]
EventPattern = Annotated[str, Field(max_length=150, pattern=r"^[A-Za-z0-9_.:/*-]+$")]


class WebhookResult(Model):
    """The receiver's reply to a successful delivery."""

    webhook_id: str
    status: int
    duration_ms: int
    reply: str | None
    """The start of the reply's body. Null if the job is sensitive."""


class WebhookDeliver(Arguments):
    """POST a signed JSON payload, and keep trying for about three days."""

    result = WebhookResult
    max_attempts = 16
    timeout_seconds = 90

    url: HttpUrl | None = None
    """Signed with the client's own secret. Give this or `endpoint`."""
    endpoint: Annotated[str, Field(pattern=r"^ep_[0-9a-f]{32}$")] | None = None
    """A registered endpoint's id."""
    payload: Any
    """The JSON body."""
    headers: Headers = Field(default_factory=dict)
    """Further request headers."""

    def body(self) -> bytes:
        """Return the payload as the bytes that are signed and sent."""
        return json.dumps(self.payload, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()

    def admit(self, submitter: Submitter) -> JobDefaults:
        """Check the receiver and the payload's size, and cap concurrent deliveries to that receiver."""
        if (self.url is None) == (self.endpoint is None):
            raise Invalid({"url": "give exactly one of url and endpoint"})
        if len(self.body()) > MAX_PAYLOAD_BYTES:
            raise Invalid({"payload": f"must be at most {MAX_PAYLOAD_BYTES:,} bytes of JSON"})
        receiver = self.endpoint or _origin_digest(httpx.URL(self.url or ""))
        return JobDefaults(concurrency_key=f"webhook:{receiver}", concurrency_limit=DELIVERIES_AT_ONCE)


def _origin_digest(url: httpx.URL) -> str:
    """Hashes a URL's origin, because a job's key is shown even when its arguments are hidden."""
    return sha256(url.raw_scheme + b"://" + url.netloc).hexdigest()[:24]
