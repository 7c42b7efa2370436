"""The task `webhook.deliver`."""

import time
from typing import Any

from celery import Task

from jobmesh import Jobmesh, current_job
from jobmesh.errors import Outage
from jobmesh.job import RunningJob
from jobmesh.ledger.access import endpoints
from jobmesh.schemas.webhook import WebhookDeliver
from jobmesh_webhooks import delivery
from jobmesh_webhooks.addresses import may_reach
from jobmesh_webhooks.poster import Poster, Reply
from jobmesh_webhooks.settings import WebhookSettings

app = Jobmesh("webhooks")
app.conf.update(worker_pool="threads", worker_concurrency=128)

settings = WebhookSettings()
poster = Poster(settings.webhook_reply_seconds, lambda address: may_reach(address, settings.webhook_allow))


@app.task(name="webhook.deliver", bind=True, shared=False, max_retries=None)
def deliver(self: Task[..., Any], /, **arguments: Any) -> dict[str, Any]:
    """Sign and post one webhook. It is retried until the receiver answers with a 2xx or a 410."""
    job = current_job()
    webhook = WebhookDeliver.model_validate(arguments)
    reply = None
    try:
        url, secrets = _destination(webhook, job.client)
        reply = _post(webhook, url, secrets, job)
        if reply.status == delivery.GONE:
            _disable(webhook.endpoint, url)
            raise delivery.Gone(delivery.failure_message(reply, sensitive=job.sensitive))
        if not reply.positive:
            raise delivery.Rejected(delivery.failure_message(reply, sensitive=job.sensitive))
    except Outage as error:
        wait = delivery.wait_seconds(self.request.retries, reply.retry_after_seconds if reply else None)
        raise self.retry(exc=error, countdown=wait) from None
    return {"webhook_id": delivery.webhook_id(job.id), **job.detail}


def _destination(webhook: WebhookDeliver, client: str) -> tuple[str, list[str]]:
    """Return the URL and signing secrets. They are read at each attempt, so retries follow changes."""
    with app.ledger.connection() as conn:
        if webhook.url:
            return webhook.url, endpoints.own_signer(conn, client).secrets
        signer = endpoints.signer(conn, webhook.endpoint or "", client)
    if signer is None or signer.url is None:
        raise delivery.EndpointUnusable("the endpoint has been deleted")
    if signer.disabled:
        raise delivery.EndpointUnusable("the endpoint is disabled: enable it, then replay this job")
    return signer.url, signer.secrets


def _post(webhook: WebhookDeliver, url: str, secrets: list[str], job: RunningJob) -> Reply:
    body = webhook.body()
    signature = delivery.signed_headers(delivery.webhook_id(job.id), body, secrets)
    job.detail.update(status=None, duration_ms=None, reply=None)
    started = time.monotonic()
    try:
        reply = poster.post(url, {"Content-Type": "application/json", **webhook.headers, **signature}, body)
    finally:
        job.detail["duration_ms"] = round((time.monotonic() - started) * 1000)
    job.detail.update(status=reply.status, reply=None if job.sensitive else delivery.reply_excerpt(reply))
    return reply


def _disable(endpoint: str | None, url: str) -> None:
    if endpoint:
        with app.ledger.connection() as conn:
            endpoints.disable_as_gone(conn, endpoint, url)
