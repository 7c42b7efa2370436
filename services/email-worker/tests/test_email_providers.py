"""What mail providers ask for and say: OAuth logins, refusals of the sender, and their own message ids."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import parse_qsl

import pytest

from harness.receiver import Answer, http_receiver
from harness.smtp import mail_server
from jobmesh.errors import Misconfigured
from jobmesh.ledger.dispatch import holds, queues, snapshots
from jobmesh_email.errors import LoginRefused, SenderRefused, SmtpUnavailable
from jobmesh_email.login import access_tokens
from jobmesh_email.mime import Message
from jobmesh_email.replies import Reply, replaced_message_id
from jobmesh_email.settings import EmailSettings, SmtpServer
from jobmesh_email.smtp import SmtpPool

USER = "shop@example.com"
SES_ID = "0102018f2a3b4c5d-0a1b2c3d-1111-2222-3333-444455556666-000000"


class Provider:
    """An SMTP server and a token endpoint, whose tokens that server accepts."""

    def __init__(self, smtp, endpoint):
        self.smtp, self.endpoint, self.pool = smtp, endpoint, None
        self.token_bytes, self.grant = 16, {"expires_in": 3599}
        endpoint.default = self.issue

    def issue(self, request):
        self.smtp.tokens.add(token := secrets.token_hex(self.token_bytes))
        return Answer(200, json.dumps({"access_token": token, **self.grant}).encode())

    def connect(self, **more):
        given = {
            "token_url": f"{self.endpoint.url}/token",
            "client_id": "app",
            "client_secret": "s3 +&",
        } | more
        settings = EmailSettings(**{f"smtp_oauth_{name}": value for name, value in given.items()})
        server = SmtpServer.parse(f"smtp://{USER}@127.0.0.1:{self.smtp.port}")
        self.pool = SmtpPool(server, "example.com", tokens=access_tokens(settings))

    def send(self, _=None):
        return self.pool.send(Message(USER, False, [b"Subject: Hi\r\n\r\nHello\r\n"]), ["ann@example.com"])[
            0
        ].code

    def forms(self):
        return [dict(parse_qsl(request.body.decode())) for request in self.endpoint.requests]


@pytest.fixture
def provider():
    with mail_server(login=(USER, "unused")) as smtp, http_receiver() as endpoint:
        provider = Provider(smtp, endpoint)
        provider.connect()
        yield provider
        provider.pool.close()


def test_an_application_logs_in_to_microsoft_with_one_long_token_for_all_threads(provider):
    provider.token_bytes = 300
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(provider.send, range(24))) == {250}
    client = {"grant_type": "client_credentials", "client_id": "app", "client_secret": "s3 +&"}
    assert provider.forms() == [client | {"scope": "https://outlook.office365.com/.default"}]


def test_an_expiring_token_is_refreshed_with_the_newest_refresh_token(provider):
    provider.grant = {"expires_in": 60, "refresh_token": "second"}
    provider.connect(refresh_token="first")
    assert provider.send() == 250
    provider.smtp.hang_up()
    assert provider.send() == 250
    client = {"grant_type": "refresh_token", "client_id": "app", "client_secret": "s3 +&"}
    assert provider.forms() == [client | {"refresh_token": token} for token in ("first", "second")]


def test_a_token_that_is_revoked_during_a_session_is_replaced(provider):
    provider.send()
    provider.smtp.tokens.clear()
    provider.smtp.answers = {"MAIL": ["530 5.7.0 Authentication required"]}
    assert (provider.send(), len(provider.forms()), len(provider.smtp.mails)) == (250, 2, 2)


def test_a_mailbox_that_accepts_no_token_refuses_the_login(provider):
    provider.endpoint.default = Answer(200, b'{"access_token": "for-another-mailbox"}')
    with pytest.raises(LoginRefused, match="535") as raised:
        provider.send()
    assert (len(provider.forms()), "for-another" in str(raised.value)) == (2, False)


@pytest.mark.parametrize(
    ("answer", "words", "holds_queue"),
    [
        (
            Answer(400, b'{"error": "invalid_grant", "error_description": "Revoked"}'),
            "invalid_grant Revoked",
            True,
        ),
        (Answer(503, b"<html>"), "503", False),
    ],
)
def test_a_token_endpoint_that_gives_no_token_is_quoted(provider, answer, words, holds_queue):
    provider.endpoint.default = answer
    with pytest.raises(SmtpUnavailable, match=words) as raised:
        provider.send()
    assert isinstance(raised.value, SenderRefused) == holds_queue


@pytest.mark.parametrize("change", [{"client_id": None}, {"token_url": "http://login.example/token"}])
def test_incomplete_or_unencrypted_oauth_settings_are_refused(provider, change):
    with pytest.raises(Misconfigured, match="JOBMESH_SMTP_OAUTH_"):
        provider.connect(**change)


@pytest.mark.parametrize(
    ("line", "about_sender"),
    [
        ("550 5.4.5 Daily user sending limit exceeded.", True),
        ("550 5.7.1 Daily SMTP relay sending limit exceeded for this customer.", True),
        ("554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException; Failed", True),
        ("554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException.Mapi", True),
        ("550 5.1.8 Access denied, bad outbound sender", True),
        ("454 Throttling failure: Daily message quota exceeded", True),
        ("554 Message rejected: Sending paused for this account.", True),
        ("452 4.2.2 The email account that you tried to reach is over quota.", False),
        ("552 5.2.2 Mailbox quota exceeded", False),
        ("554 5.2.252 SendAsDenied; STOREDRV.Submission.Exception:SendAsDeniedException", False),
        ("554 Message rejected: Email address is not verified.", False),
        ("550 5.1.1 <submission.exception:QuotaExceeded@example.com> is unknown", False),
    ],
)
def test_only_a_refusal_of_the_whole_account_is_about_the_sender(line, about_sender):
    assert Reply(int(line[:3]), line[4:]).refuses_sender == about_sender


@pytest.mark.parametrize(
    ("text", "provider_id"),
    [
        (f"Ok {SES_ID}", SES_ID),
        ("2.0.0 Ok: queued as 4Vx1Yz", "4Vx1Yz"),
        ("OK id=1rXyZw-000abc-0e", "1rXyZw-000abc-0e"),
        ("2.0.0 OK <1@example.com> [Hostname=mx.example]", "<1@example.com>"),
        ("2.0.0 OK 1767225600 a1b2-c3sm45.67 - gsmtp", "a1b2-c3sm45.67"),
        ("OK queued", None),
    ],
)
def test_the_providers_id_is_read_from_its_reply(text, provider_id):
    assert Reply(250, text).provider_id == provider_id


@pytest.mark.parametrize(("region", "subdomain"), [("us-east-1", "email"), ("eu-west-1", "eu-west-1")])
def test_only_ses_replaces_the_message_id(region, subdomain):
    host = f"email-smtp.{region}.amazonaws.com"
    assert replaced_message_id(SES_ID, host) == f"<{SES_ID}@{subdomain}.amazonses.com>"
    assert replaced_message_id("4Vx1Yz", host) is None


@pytest.mark.parametrize(
    ("began_ago", "ended_ago", "seconds"), [(5, -3, 3), (40, 1, 40), (86_400, 1, 600), (86_400, 3600, 10)]
)
def test_a_hold_lasts_as_long_as_its_cause_has_so_far(conn, began_ago, ended_ago, seconds):
    queues.serve(conn, ["email"])
    with conn.transaction():  # Its statements share one now().
        ago = [timedelta(seconds=began_ago), timedelta(seconds=ended_ago)]
        conn.execute("UPDATE jobmesh.queues SET held_since = now() - %s, held_until = now() - %s", ago)
        holds.hold(conn, "email", "over quota")
        [(left,)] = conn.execute("SELECT held_until - now() FROM jobmesh.queues WHERE name = 'email'")
        assert left == timedelta(seconds=seconds)
        assert "email" in snapshots.read(conn).paused
        queues.set_paused(conn, "email", False)
        assert "email" not in snapshots.read(conn).paused
