"""The task `push.send`."""

from typing import Any

from celery import Task

from jobmesh import Jobmesh, current_job
from jobmesh.errors import Misconfigured, Outage
from jobmesh.schemas.push import PushSend
from jobmesh_webhooks.fcm import REPLY_SECONDS, FcmClient, ServiceAccount, wait_seconds
from jobmesh_webhooks.poster import Poster
from jobmesh_webhooks.settings import PushSettings

app = Jobmesh("push")
app.conf.update(worker_pool="threads", worker_concurrency=64)

settings = PushSettings()
# Both of its URLs are the operator's, so the rules on a webhook's address don't apply.
poster = Poster(REPLY_SECONDS, may_reach=lambda _address: True)
fcm = (
    FcmClient(ServiceAccount.load(settings.fcm_credentials_file), settings.fcm_url, poster)
    if settings.fcm_credentials_file
    else None
)


@app.task(name="push.send", bind=True, shared=False, max_retries=None)
def send(self: Task[..., Any], /, **arguments: Any) -> dict[str, Any]:
    push = PushSend.model_validate(arguments)
    if fcm is None:
        raise Misconfigured("JOBMESH_FCM_CREDENTIALS_FILE is not set")
    try:
        return {"message_id": fcm.send(push.message(), sensitive=current_job().sensitive)}
    except Outage as error:
        raise self.retry(exc=error, countdown=wait_seconds(self.request.retries, error)) from None
