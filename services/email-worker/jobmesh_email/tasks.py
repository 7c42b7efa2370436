"""The task `email.send`."""

import atexit
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from celery import Task

from jobmesh import Jobmesh, current_job
from jobmesh.errors import BadInput, Invalid, LedgerUnavailable, Misconfigured, Outage, Snooze
from jobmesh.ledger.dispatch import holds
from jobmesh.schemas.email import MAX_BYTES, Attachment, EmailSend
from jobmesh.schemas.mailboxes import Mailbox, sender_settings
from jobmesh_email.content import Templates, content_of
from jobmesh_email.errors import NoFreeConnection, SenderRefused
from jobmesh_email.login import access_tokens
from jobmesh_email.mime import AttachedFile, Message, compose
from jobmesh_email.recipients import Recipients
from jobmesh_email.replies import Reply, hide_addresses, replaced_message_id
from jobmesh_email.settings import EmailSettings, SmtpServer
from jobmesh_email.smtp import SmtpPool

SNOOZE_SECONDS = 1.0

app = Jobmesh("email")
app.conf.update(worker_pool="threads", worker_concurrency=64)

settings = EmailSettings()
senders = sender_settings()
templates = Templates(settings.email_templates, settings.email_variables)
pool = None
if settings.smtp_url and senders.sender_domains:
    server = SmtpServer.parse(settings.smtp_url.get_secret_value())
    pool = SmtpPool(server, own_name=senders.sender_domains[0], tokens=access_tokens(settings))
    atexit.register(pool.close)


@app.task(
    name="email.send",
    bind=True,
    shared=False,
    max_retries=None,
    autoretry_for=(Outage, Misconfigured),
    retry_backoff=5,
    retry_backoff_max=1800,
)
def send(self: Task[..., Any], /, **arguments: Any) -> dict[str, Any]:
    job = current_job()
    email = EmailSend.model_validate(arguments)
    sender = _sender(email)
    message_id = job.memo.setdefault("message_id", _message_id(email, sender, job.id))
    recipients = Recipients(email, job.memo, sensitive=job.sensitive)
    if self.request.retries == 0:  # After a replay, whoever was refused gets another chance.
        recipients.forget_refusals()
    if pending := recipients.pending():
        try:
            replies = _pool().send(_message(email, sender, message_id), pending)
        except (SenderRefused, NoFreeConnection) as error:
            job.detail["held"] = reason = hide_addresses(str(error))
            if isinstance(error, SenderRefused):
                _hold_queue(job.queue, reason)
            raise Snooze(SNOOZE_SECONDS) from None
        except (Outage, BadInput) as error:
            raise type(error)(recipients.with_history(str(error))) from None
        recipients.record(replies)
        if ids := _provider_ids(replies):
            job.memo.setdefault("provider_ids", ids)
    job.detail["recipients"] = report = recipients.report()
    recipients.raise_unless_done()
    return {
        "message_id": message_id,
        "provider_id": None,
        **job.memo.get("provider_ids", {}),
        "recipients": report,
    }


def _hold_queue(queue: str, reason: str) -> None:
    with suppress(LedgerUnavailable), app.ledger.connection() as conn:  # If it is away, the next job holds.
        holds.hold(conn, queue, reason)


def _provider_ids(replies: list[Reply]) -> dict[str, str]:
    """Give the fields of the result that come from the reply with which the server took the message."""
    provider_id = next((reply.provider_id for reply in replies if reply.positive), None)
    if provider_id is None:
        return {}
    replaced = replaced_message_id(provider_id, _pool().server.host)
    return {"provider_id": provider_id} | ({"message_id": replaced} if replaced else {})


def _pool() -> SmtpPool:
    if pool is None:
        raise Misconfigured("JOBMESH_SMTP_URL is not set")
    return pool


def _sender(email: EmailSend) -> Mailbox:
    sender = email.sender or senders.email_from
    if sender is None or not senders.sender_domains:
        raise Misconfigured("JOBMESH_EMAIL_FROM is not set")
    return sender


def _message_id(email: EmailSend, sender: Mailbox, job_id: str) -> str:
    chosen = (value for name, value in email.headers.items() if name.lower() == "message-id")
    return next(chosen, f"<{quote(job_id, safe='')}@{sender.domain}>")


def _message(email: EmailSend, sender: Mailbox, message_id: str) -> Message:
    files = [_fetch(attachment) for attachment in email.attachments]
    if problems := email.validation_errors(attached_bytes=sum(file.path.stat().st_size for file in files)):
        raise BadInput(str(Invalid(problems)))
    return compose(email, sender, content_of(email, templates), files, message_id)


def _fetch(attachment: Attachment) -> AttachedFile:
    file = app.files.fetch(attachment.file, max_bytes=MAX_BYTES)
    content_type = attachment.content_type or file.content_type
    return AttachedFile(file.path, attachment.name or file.name, content_type, attachment.content_id)
