"""Keeps an OAuth 2.0 access token fresh, for workers that log in to an outside service."""

import threading
import time
from collections.abc import Callable

from pydantic import BaseModel, Field, ValidationError

from jobmesh.errors import Outage

RENEW_EARLY_SECONDS = 300
# While the token endpoint is silent, each waiting thread would otherwise take its own turn at timing out.
WAIT_SECONDS = 15.0


class NoToken(Outage):
    """The token endpoint gave no access token. The message quotes its reply."""


class TokenReply(BaseModel):
    """A token endpoint's reply, whether it grants a token or not (RFC 6749, sections 5.1 and 5.2)."""

    access_token: str = Field("", repr=False)
    expires_in: float = 3600
    refresh_token: str | None = Field(None, repr=False)
    error: str = ""
    error_description: str = ""

    @classmethod
    def parse(cls, status: int, body: bytes) -> TokenReply:
        """Read a reply that grants a token, and raise `NoToken` for any other."""
        try:
            reply = cls.model_validate_json(body)
        except ValidationError:
            reply = cls()
        if not reply.access_token:
            raise NoToken(" ".join(f"{status} {reply.error} {reply.error_description[:500]}".split()))
        return reply


class TokenCache:
    """Shares one access token between threads, and requests the next shortly before it expires."""

    def __init__(self, request_token: Callable[[], TokenReply]) -> None:
        self._request_token = request_token
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def get(self, refused: str | None = None) -> str:
        """Give a valid token. Pass one that the service has `refused` to have it replaced."""
        if not self._lock.acquire(timeout=WAIT_SECONDS):
            raise NoToken("the token endpoint has not answered yet")
        try:
            if self._token == refused or time.monotonic() >= self._renew_at:
                reply = self._request_token()
                self._token = reply.access_token
                self._renew_at = time.monotonic() + reply.expires_in - RENEW_EARLY_SECONDS
            return self._token
        finally:
            self._lock.release()
