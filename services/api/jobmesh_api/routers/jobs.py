"""Reading, cancelling, replaying and deleting jobs."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from jobmesh.errors import Conflict
from jobmesh.ledger.durable.replay import from_step
from jobmesh.ledger.history import audit
from jobmesh.ledger.jobs import changes, erasure, held_jobs, job_actions, listing, statuses, views
from jobmesh.ledger.jobs import replay as job_replay
from jobmesh.ledger.records import FINAL_STATES, State
from jobmesh.schemas.bulk import MAX_SEARCH_CHARACTERS
from jobmesh.schemas.durable import ReplayRequest
from jobmesh.schemas.fields import Moment
from jobmesh.schemas.jobs import CustomState, Job, JobLog, JobPage
from jobmesh.submission import values
from jobmesh_api.bodies import Json, documented_body, json_body, optional_json_body
from jobmesh_api.dependencies import Api, Caller, Db, add_log_fields
from jobmesh_api.operators import Operator
from jobmesh_api.paging import DEFAULT_LIMIT, Before, Limit, next_cursor
from jobmesh_api.waiting import Prefer, until_ended, wait_seconds

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

# A worker learns of a cancellation in about a second.
CANCEL_WAIT_SECONDS = 3

MAX_STATUS_BYTES = 256 * 2**10

SearchText = Annotated[
    str, Query(max_length=MAX_SEARCH_CHARACTERS, description="Text to search for, in either case.")
]


async def _filter(
    q: SearchText = "",
    id: str = "",
    state: Literal[State, ""] = "",
    type: str = "",
    queue: str = "",
    tag: str = "",
    tenant: str = "",
    client: str = "",
    workflow: str = "",
    schedule: str = "",
    since: Annotated[Moment | None, Query(description="Created at or after this time.")] = None,
    until: Annotated[Moment | None, Query(description="Created before this time.")] = None,
    error: Annotated[
        str, Query(description="Text that the error has in `TYPE: MESSAGE`, in either case.")
    ] = "",
    error_group: Annotated[str, Query(description="From `GET /v1/errors`.")] = "",
    error_message_id: Annotated[str, Query(description="From `GET /v1/errors`.")] = "",
) -> listing.JobFilter:
    """Build a listing's filter. An empty parameter, as a form sends one, filters nothing."""
    return listing.JobFilter(
        q=q.strip() or None,
        id=id or None,
        state=state or None,
        type=type or None,
        queue=queue or None,
        tag=tag or None,
        tenant=tenant or None,
        client=client or None,
        workflow=workflow or None,
        schedule=schedule or None,
        since=since,
        until=until,
        error=error or None,
        error_group=error_group or None,
        error_message_id=error_message_id or None,
    )


Wanted = Annotated[listing.JobFilter, Depends(_filter)]


def build_count_header(changed: Sequence[str]) -> dict[str, str]:
    """Build the header that reports how many jobs an action changed, related jobs included."""
    return {"jobmesh-changed-count": str(len(changed))}


@router.get("", response_model=JobPage)
async def list_jobs(
    caller: Caller,
    db: Db,
    wanted: Wanted,
    before: Before,
    limit: Limit = DEFAULT_LIMIT,
) -> Json:
    """List the caller's jobs, or for an admin all, newest first. `q` searches ids, arguments and errors."""
    read = db.read_slowly if wanted.reads_text else db.read
    found, following = await read(listing.page, caller, wanted, limit, before)
    return Json({"jobs": found, "next_cursor": next_cursor(following)})


@router.get("/{job_id}", response_model=Job)
async def get_job(request: Request, job_id: str, caller: Caller, api: Api, prefer: Prefer = None) -> Json:
    """Get a job with its arguments and attempts."""
    job = await api.database.read(views.job, caller, job_id)
    add_log_fields(request, job_id=job_id)
    if job["state"] not in FINAL_STATES and (seconds := wait_seconds(prefer)):
        del job
        await until_ended(api.watcher, request, job_id, seconds)
        job = await api.database.read(views.job, caller, job_id)
    return Json(job)


@router.get("/{job_id}/logs", response_model=JobLog)
async def get_job_logs(job_id: str, caller: Caller, db: Db) -> Json:
    """Get what the job's attempts logged, the running one included."""
    return Json({"logs": await db.read(views.logs, caller, job_id)})


@router.put("/{job_id}/status", status_code=204, openapi_extra=documented_body(CustomState))
async def set_job_status(
    job_id: str, caller: Caller, api: Api, body: Annotated[CustomState, json_body(CustomState)]
) -> None:
    """Set a job's custom state, as its task's `update_state` does. One that has ended stays as it is."""
    status = body.model_dump()
    values.encode(status, "meta", MAX_STATUS_BYTES)
    await api.database.read(views.state, caller, job_id)
    await api.database.run(statuses.set_status, job_id, status)


@router.post("/{job_id}/cancel", response_model=Job)
async def cancel_job(
    request: Request,
    job_id: str,
    caller: Caller,
    operator: Operator,
    api: Api,
    running: Annotated[bool, Query(description="If false, a job that is running is left to finish.")] = True,
) -> Json:
    """Cancel a job. A running one is given three seconds to stop. One that has ended stays as it is."""
    await api.database.read(views.state, caller, job_id)
    add_log_fields(request, job_id=job_id)
    cancelled = await api.database.run(
        audit.recorded,
        operator,
        "job.cancel",
        job_id,
        lambda conn: job_actions.cancel(conn, [job_id], running),
    )
    if not running:
        await api.database.read(held_jobs.wait_for_cancelled)
    job = await api.database.read(views.job, caller, job_id)
    if running and job["state"] == "running":
        del job
        await until_ended(api.watcher, request, job_id, CANCEL_WAIT_SECONDS)
        job = await api.database.read(views.job, caller, job_id)
    return Json(job, headers=build_count_header(cancelled))


@router.post(
    "/{job_id}/replay", response_model=Job, openapi_extra=documented_body(ReplayRequest, required=False)
)
async def replay_job(
    request: Request,
    job_id: str,
    caller: Caller,
    operator: Operator,
    api: Api,
    body: Annotated[ReplayRequest, optional_json_body(ReplayRequest)],
) -> Json:
    """Run a dead or cancelled job again, on its type's current queue. It keeps its id and history."""
    db = api.database
    await db.read(views.state, caller, job_id)
    add_log_fields(request, job_id=job_id)
    overrides, detail = api.intake.catalog.overrides, body.model_dump(exclude_defaults=True)
    replay = partial(job_replay.replay_job, job_id=job_id, overrides=overrides)
    if body.from_step:
        replay_from_step = partial(
            from_step, job_id=job_id, name=body.from_step, occurrence=body.occurrence, overrides=overrides
        )
        replay = partial(changes.track_changes, ids=[job_id], change=replay_from_step)
    replayed = await db.run(audit.recorded, operator, "job.replay", job_id, replay, detail)
    return Json(await db.read(views.job, caller, job_id), headers=build_count_header(replayed))


@router.post("/{job_id}/run", response_model=Job)
async def run_job_now(request: Request, job_id: str, caller: Caller, operator: Operator, db: Db) -> Json:
    """Make a scheduled or retrying job due at once. Limits and pauses still apply."""
    await db.read(views.state, caller, job_id)
    add_log_fields(request, job_id=job_id)
    await db.run(audit.recorded, operator, "job.run", job_id, partial(job_actions.run_now, job_id=job_id))
    return Json(await db.read(views.job, caller, job_id))


@router.delete("/{job_id}", status_code=204)
async def delete_job(
    request: Request, response: Response, job_id: str, caller: Caller, operator: Operator, db: Db
) -> None:
    """Erase an ended job and its descendants, with their attempts, logs, dead letters and unshared files."""
    await db.read(views.state, caller, job_id)
    add_log_fields(request, job_id=job_id)
    erase = partial(erasure.delete_jobs, ids=[job_id])
    deleted = await db.run_when_unlocked(audit.recorded, operator, "job.delete", job_id, erase)
    if not deleted:
        state = await db.read(views.state, caller, job_id)
        if state in FINAL_STATES:
            raise Conflict("the job's workflow has not ended: cancel it first, or wait for it")
        raise Conflict(f"the job is {state}: cancel it first, or wait for it to end")
    response.headers.update(build_count_header(deleted))
