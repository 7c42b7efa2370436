"""Reads an SMTP server's replies: whom a refusal is about, and which id an accepted message was given."""

import re
from dataclasses import dataclass

MAX_REPLY_CHARACTERS = 500

# These are about the worker's login, whatever command they answer (RFC 4954).
_LOGIN_CODES = frozenset({530, 534, 535, 538})

# Codes alone don't tell: 550 and 554 also refuse one recipient or one message. A recipient's full mailbox
# must not match, so each pattern is a provider's own phrase.
_ABOUT_SENDER = re.compile(
    "|".join(
        [
            r"^5\.4\.5 ",  # Gmail's daily limit.
            r"daily (smtp relay|user sending|sending) (sending )?(limit|quota) exceeded",  # Gmail.
            r"mail relay (is )?suspended",  # Google Workspace's relay.
            r"submission\.exception:\w*(QuotaExceeded|OutboundSpam)",  # Microsoft: daily limit, full mailbox.
            r"bad outbound sender",  # Microsoft: a blocked account.
            r"^5\.7\.(232|233|705|708) ",  # Microsoft: a tenant that is over its limit, or blocked.
            r"^5\.7\.30 ",  # Microsoft: password logins have ended.
            r"daily message quota exceeded",  # Amazon SES.
            r"sending (paused|suspended) for this account",  # Amazon SES.
            r"maximum credits exceeded",  # SendGrid.
        ]
    ),
    re.IGNORECASE,
)
_SLOW_DOWN = re.compile(
    "|".join(
        [
            r"too many (concurrent |simultaneous )?(smtp )?connections",  # Postfix, Exim, Amazon SES.
            r"concurrent connections? limit|sender thread limit|maximum number of connections",  # Microsoft.
            r"message submission rate",  # Microsoft.
            r"maximum sending rate exceeded",  # Amazon SES.
            r"peak smtp relay limit",  # Google Workspace's relay.
        ]
    ),
    re.IGNORECASE,
)
_SES_ID = r"[0-9a-f]{16}-[0-9a-f-]{36}-[0-9]{6}"
_PROVIDER_ID = re.compile(
    "|".join(
        [
            r"\bqueued as ([^\s;,]+)",  # Postfix, SendGrid and most others.
            r"\bid=([^\s;,]+)",  # Exim.
            r"^ok ([\w-]{16,})$",  # Amazon SES.
            r"\bok (<\S+>) \[",  # Microsoft.
            r"\bok \d+ (\S+) - gsmtp$",  # Gmail.
        ]
    ),
    re.IGNORECASE,
)
_ADDRESS_OR_LINK = re.compile(r"\S*(?:@|://)\S*")


@dataclass(frozen=True, slots=True)
class Reply:
    code: int
    text: str

    @classmethod
    def of(cls, answer: tuple[int, bytes]) -> Reply:
        """Make one line of what `smtplib` read."""
        return cls(answer[0], " ".join(answer[1].decode(errors="replace").split())[:MAX_REPLY_CHARACTERS])

    @property
    def positive(self) -> bool:
        return 200 <= self.code < 300

    @property
    def refuses_login(self) -> bool:
        return self.code in _LOGIN_CODES or (self.code == 432 and self.text.startswith("4.7.12"))

    @property
    def refuses_sender(self) -> bool:
        """Tell whether the account is over its quota or blocked, so that any message would be refused."""
        return self.code >= 400 and bool(_ABOUT_SENDER.search(hide_addresses(self.text)))

    @property
    def asks_to_slow_down(self) -> bool:
        if self.code == 432:
            return not self.refuses_login and "recipient thread" not in self.text.lower()
        return 400 <= self.code < 500 and bool(_SLOW_DOWN.search(hide_addresses(self.text)))

    @property
    def provider_id(self) -> str | None:
        """Find the id under which the server has accepted the message."""
        found = _PROVIDER_ID.search(self.text) if self.positive else None
        return found[found.lastindex or 0] if found else None

    def __str__(self) -> str:
        return f"{self.code} {self.text}"


def replaced_message_id(provider_id: str, host: str) -> str | None:
    """Give the `Message-ID` that Amazon SES puts in place of ours, or None for another provider's id."""
    if not re.fullmatch(_SES_ID, provider_id):
        return None
    region = re.search(r"\b[a-z]{2}(-[a-z]+)+-\d\b", host)
    subdomain = region[0] if region and region[0] != "us-east-1" else "email"
    return f"<{provider_id}@{subdomain}.amazonses.com>"


def hide_addresses(text: str) -> str:
    """Hide addresses and links. Servers quote the address that they refuse, and spam filters the link."""
    return _ADDRESS_OR_LINK.sub("[hidden]", text)
