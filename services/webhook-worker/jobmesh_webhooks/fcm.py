"""Sends messages through Firebase Cloud Messaging's HTTP v1 API, as a Google service account."""

import json
import random
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jwt
from pydantic import BaseModel, SecretStr, ValidationError

from jobmesh.errors import JobmeshError, Misconfigured, Outage
from jobmesh.oauth import NoToken, TokenCache, TokenReply
from jobmesh.schemas.webhook import HttpUrl
from jobmesh_webhooks.poster import Poster, Reply

SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
ASSERTION_SECONDS = 3600
REPLY_SECONDS = 10.0

# Google asks for at least 10 seconds before a retry, and for a minute after a 429 that names no time.
FIRST_WAIT_SECONDS = 10
QUOTA_WAIT_SECONDS = 60
LONGEST_WAIT_SECONDS = 900


class Unregistered(JobmeshError):
    """The app was removed, or its registration has expired. Delete the installation id or token."""


class PushRefused(JobmeshError):
    """FCM will never take this message as it is."""


class FcmUnavailable(Outage):
    """FCM is over quota or failing, or Google refuses the service account."""

    def __init__(self, message: str, least_wait_seconds: float | None = None) -> None:
        super().__init__(message)
        self.least_wait_seconds = least_wait_seconds


class ServiceAccount(BaseModel):
    """The fields of a service account's JSON key that sending needs."""

    project_id: str
    client_email: str
    private_key: SecretStr
    private_key_id: str = ""
    token_uri: HttpUrl

    @classmethod
    def load(cls, path: Path) -> ServiceAccount:
        try:
            account = cls.model_validate_json(path.read_text("utf-8-sig"))
            account.assertion()
        except OSError, ValueError, TypeError, jwt.PyJWTError:
            raise Misconfigured("JOBMESH_FCM_CREDENTIALS_FILE is not a service account's JSON key") from None
        return account

    def assertion(self) -> str:
        """Sign the claims that Google exchanges for an access token (RFC 7523)."""
        now = int(time.time())
        claims = {"iss": self.client_email, "scope": SCOPE, "aud": self.token_uri, "iat": now}
        key = jwt.Key.load(self.private_key.get_secret_value(), "RS256")
        return jwt.encode(
            claims | {"exp": now + ASSERTION_SECONDS}, key, "RS256", {"kid": self.private_key_id}
        )


class _ApiError(BaseModel):
    """The `error` object in a reply from one of Google's APIs."""

    message: str = ""
    status: str = ""
    details: list[dict[str, Any]] = []

    @classmethod
    def of(cls, reply: Reply) -> _ApiError:
        try:
            return cls.model_validate(_json(reply).get("error"))
        except ValidationError:
            return cls()

    @property
    def code(self) -> str:
        """Give FCM's own code if there is one, which says more than Google's general status."""
        return next((str(item["errorCode"]) for item in self.details if "errorCode" in item), self.status)


class FcmClient:
    """A client of FCM that threads can share."""

    def __init__(self, account: ServiceAccount, base_url: str, poster: Poster) -> None:
        self._account = account
        self._url = f"{base_url.rstrip('/')}/v1/projects/{quote(account.project_id)}/messages:send"
        self._poster = poster
        self._tokens = TokenCache(self._request_token)

    def send(self, message: dict[str, Any], *, sensitive: bool = False) -> str:
        """Send a message, and give the name that FCM assigns to it."""
        body = json.dumps({"message": message}, ensure_ascii=False).encode()
        token = self._tokens.get()
        reply = self._post(body, token)
        if _token_refused(reply):
            reply = self._post(body, self._tokens.get(refused=token))
        if not reply.positive:
            raise _error(reply, sensitive)
        return str(_json(reply).get("name", ""))

    def _post(self, body: bytes, token: str) -> Reply:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json; charset=utf-8"}
        return self._poster.post(self._url, headers, body)

    def _request_token(self) -> TokenReply:
        form = urlencode({"grant_type": GRANT_TYPE, "assertion": self._account.assertion()})
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = self._poster.post(self._account.token_uri, headers, form.encode())
        try:
            return TokenReply.parse(reply.status, reply.body)
        except NoToken as error:
            raise FcmUnavailable(f"Google gave no token for JOBMESH_FCM_CREDENTIALS_FILE: {error}") from None


def wait_seconds(retries: int, error: Outage) -> float:
    """Choose the wait before the next retry. It is never shorter than FCM asked for."""
    asked = error.least_wait_seconds if isinstance(error, FcmUnavailable) else None
    planned = min(FIRST_WAIT_SECONDS << min(retries, 10), LONGEST_WAIT_SECONDS)
    return max(planned, asked or 0) * random.uniform(1, 1.2)


def _token_refused(reply: Reply) -> bool:
    """Tell whether a 401 is about our access token. One about APNs or Web Push has its own code."""
    return reply.status == 401 and _ApiError.of(reply).code in ("UNAUTHENTICATED", "")


def _error(reply: Reply, sensitive: bool) -> JobmeshError:
    fault = _ApiError.of(reply)
    words = f"FCM answered {reply.status} {fault.code}".strip()
    if fault.message and not sensitive:  # It quotes the values that it can't use.
        words += f": {fault.message[:500]}"
    if fault.code == "UNREGISTERED":
        return Unregistered(words)
    if reply.status == 429:
        return FcmUnavailable(words, reply.retry_after_seconds or QUOTA_WAIT_SECONDS)
    if reply.status >= 500 or reply.status == 408 or _token_refused(reply):
        return FcmUnavailable(words, reply.retry_after_seconds)
    return PushRefused(words)


def _json(reply: Reply) -> dict[str, Any]:
    """Parse the body, or give nothing if it is not JSON, such as a load balancer's error page."""
    try:
        return dict(json.loads(reply.body))
    except ValueError, TypeError:
        return {}
