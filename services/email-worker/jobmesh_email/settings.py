"""The email worker's settings."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import DirectoryPath, Field, SecretStr, model_validator

from jobmesh.errors import Misconfigured
from jobmesh.settings import Environment

Tls = Literal["implicit", "required", "if-offered", "off"]


class EmailSettings(Environment):
    """The email worker"""

    smtp_url: SecretStr | None = None
    """`smtps://user:password@host` (port 465), or `smtp://` (587), which demands STARTTLS off loopback."""

    smtp_oauth_token_url: str | None = None
    """An OAuth 2.0 token endpoint. With it, the user in `JOBMESH_SMTP_URL` logs in by XOAUTH2."""

    smtp_oauth_client_id: str | None = None
    """The id of your application at Microsoft or Google."""

    smtp_oauth_client_secret: SecretStr | None = None
    """That application's secret."""

    smtp_oauth_refresh_token: SecretStr | None = None
    """The mailbox's refresh token. Without one, the application logs in with its own credentials."""

    smtp_oauth_scope: str | None = None
    """The scope to ask for. Without a refresh token, it is Microsoft 365's by default."""

    email_templates: DirectoryPath | None = None
    """A folder of templates, which add to the shipped ones or replace them."""

    email_variables: dict[str, Any] = Field(default_factory=dict)
    """JSON with variables for every template, such as `{"product": "Acme"}`. A job's own win."""

    @model_validator(mode="after")
    def _check_oauth(self) -> Self:
        has_secret = self.smtp_oauth_client_secret or self.smtp_oauth_refresh_token
        needed = (self.smtp_oauth_token_url, self.smtp_oauth_client_id, has_secret)
        if any(needed) and not all(needed):
            raise Misconfigured(
                "OAuth needs JOBMESH_SMTP_OAUTH_TOKEN_URL, JOBMESH_SMTP_OAUTH_CLIENT_ID, and "
                "JOBMESH_SMTP_OAUTH_CLIENT_SECRET or JOBMESH_SMTP_OAUTH_REFRESH_TOKEN"
            )
        if self.smtp_oauth_token_url:
            url = urlsplit(self.smtp_oauth_token_url)
            if url.scheme != "https" and not (url.scheme == "http" and _is_loopback(url.hostname or "")):
                raise Misconfigured("JOBMESH_SMTP_OAUTH_TOKEN_URL must begin with https://")
        return self


@dataclass(frozen=True)
class SmtpServer:
    """The parts of `JOBMESH_SMTP_URL`."""

    host: str
    port: int
    tls: Tls
    user: str | None = None
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> SmtpServer:
        malformed = Misconfigured(
            "JOBMESH_SMTP_URL must look like smtps://user:password@host:465 or smtp://host:587, "
            "with any of / ? # [ ] % in the password percent-encoded"
        )
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname, parts.port
        except ValueError:
            raise malformed from None
        extras = (parts.scheme, parts.path.strip("/") + parts.fragment, parts.query)
        if not host or extras not in {("smtps", "", ""), ("smtp", "", ""), ("smtp", "", "starttls=off")}:
            raise malformed
        tls: Tls = "if-offered" if _is_loopback(host) else "required"
        if parts.scheme == "smtps":
            tls = "implicit"
        elif parts.query:
            if parts.username and tls == "required":
                raise Misconfigured("JOBMESH_SMTP_URL has a password, so it can't have starttls=off")
            tls = "off"
        user = unquote(parts.username) if parts.username else None
        return cls(
            host, port or (465 if tls == "implicit" else 587), tls, user, unquote(parts.password or "")
        )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
