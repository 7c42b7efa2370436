"""Schedules, which submit a job or a workflow again and again."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from jobmesh.errors import Forbidden
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.history import audit
from jobmesh.ledger.jobs import views
from jobmesh.ledger.records import ClientRecord, NewJob
from jobmesh.ledger.workflows import schedules, worker_schedules, workflow_views
from jobmesh.ledger.workflows.worker_schedules import RunIds
from jobmesh.schemas.schedules import Schedule, ScheduleChange, SchedulePage, ScheduleRequest, ScheduleRun
from jobmesh.submission.schedules import derive_request_id, jobs_of, prepare_schedule, run_by_hand, set_paused
from jobmesh.telemetry.metrics import SUBMITTED
from jobmesh_api.bodies import Json, documented_body, json_body
from jobmesh_api.dependencies import Api, Caller, Db
from jobmesh_api.operators import Operator
from jobmesh_api.paging import DEFAULT_LIMIT, Before, Limit, next_cursor
from jobmesh_api.routers.jobs import SearchText
from jobmesh_api.routers.submit import IDEMPOTENCY_KEY, idempotency_key

router = APIRouter(prefix="/v1/schedules", tags=["schedules"])

# A name may have a slash in it, as the names that Celery makes up do.
NAME = "/{name:path}"

# How long a manual run waits for the worker that evaluates its schedule, which polls once a second.
RUN_REQUEST_TIMEOUT = timedelta(seconds=10)
RUN_REQUEST_POLL_SECONDS = 0.1


async def _owner(
    caller: Caller,
    db: Db,
    client: Annotated[str, Query(description="Whose it is, for an admin. By default the caller's.")] = "",
) -> ClientRecord:
    if client in ("", caller.name):
        return caller
    if not caller.admin:
        raise Forbidden("only an admin may name another client")
    return replace(await db.read(clients.get, client), over_rate=caller.over_rate)


Owner = Annotated[ClientRecord, Depends(_owner)]


@router.get("", response_model=SchedulePage)
async def list_schedules(
    request: Request,
    caller: Caller,
    owner: Owner,
    db: Db,
    before: Before,
    q: SearchText = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Json:
    """List the caller's schedules, or everybody's for an admin who names no client, newest first."""
    everybody = caller.admin and not request.query_params.get("client")
    found, following = await db.read(schedules.page, None if everybody else owner.name, limit, before, q)
    return Json({"schedules": found, "next_cursor": next_cursor(following)})


@router.put(NAME, response_model=Schedule, openapi_extra=documented_body(ScheduleRequest))
async def put_schedule(
    name: str,
    owner: Owner,
    operator: Operator,
    api: Api,
    body: Annotated[ScheduleRequest, json_body(ScheduleRequest)],
) -> Json:
    """Create or replace a schedule. Its next tick moves only if its timing changes."""
    db = api.database
    new, files = await db.read(prepare_schedule, api.intake, owner, name, body)
    detail = {"client": owner.name, "types": new.types, **body.model_dump(exclude={"job", "workflow"})}
    await db.run(
        audit.recorded, operator, "schedule.put", name, lambda conn: schedules.save(conn, new, files), detail
    )
    return Json(await db.read(schedules.view, owner.name, name))


@router.get(NAME, response_model=Schedule)
async def get_schedule(name: str, owner: Owner, db: Db) -> Json:
    """Get a schedule, with its next tick and the outcome of its last."""
    return Json(await db.read(schedules.view, owner.name, name))


@router.patch(NAME, response_model=Schedule, openapi_extra=documented_body(ScheduleChange))
async def change_schedule(
    name: str,
    owner: Owner,
    operator: Operator,
    db: Db,
    body: Annotated[ScheduleChange, json_body(ScheduleChange)],
) -> Json:
    """Pause or resume a schedule. The ticks that pass during a pause are not made up for."""
    await db.run(
        audit.recorded,
        operator,
        "schedule.pause" if body.paused else "schedule.resume",
        name,
        lambda conn: set_paused(conn, owner.name, name, body.paused),
        {"client": owner.name},
    )
    return Json(await db.read(schedules.view, owner.name, name))


@router.post(
    f"{NAME}/run",
    status_code=202,
    response_model=ScheduleRun,
    openapi_extra={"parameters": [IDEMPOTENCY_KEY]},
)
async def run_schedule(request: Request, name: str, owner: Owner, operator: Operator, api: Api) -> Json:
    """Submit a run now, even during a pause or another run. The next tick stays where it is."""
    db = api.database
    schedule = await db.read(schedules.read, owner.name, name)
    submit_run = _request_run_from_worker if schedule.is_evaluated_by_worker else _submit_stored_work
    ids = await submit_run(api, operator, owner, schedule, idempotency_key(request))
    job = await db.read(views.job, owner, ids.job) if ids.job else None
    workflow = await db.read(workflow_views.workflow, owner, ids.workflow) if ids.workflow else None
    return Json({"job": job, "workflow": workflow}, 202)


async def _request_run_from_worker(
    api: Api, operator: Operator, owner: ClientRecord, schedule: schedules.ScheduleRecord, key: str | None
) -> RunIds:
    db, request_id = api.database, derive_request_id(owner, schedule, key)
    retention = timedelta(days=api.settings.retention_days)
    await db.run(
        audit.recorded,
        operator,
        "schedule.run",
        schedule.name,
        lambda conn: worker_schedules.request_run(conn, schedule, request_id, RUN_REQUEST_TIMEOUT, retention),
        {"client": owner.name},
    )
    while not (ids := await db.run(worker_schedules.poll_run_request, schedule.name, request_id)):
        await asyncio.sleep(RUN_REQUEST_POLL_SECONDS)
    return ids


async def _submit_stored_work(
    api: Api, operator: Operator, owner: ClientRecord, schedule: schedules.ScheduleRecord, key: str | None
) -> RunIds:
    db = api.database
    run = await db.read(run_by_hand, api.intake, schedule, key)

    def commit(conn: Connection) -> list[NewJob]:
        with api.intake.quotas.reserve(conn, owner, len(jobs_of(run))) as refusal:
            is_new = schedules.commit_run(conn, schedule, schedule.now, run)
        if is_new and refusal:
            raise refusal  # This undoes the transaction.
        return jobs_of(run) if is_new else []

    submitted = await db.run(
        audit.recorded,
        operator,
        "schedule.run",
        schedule.name,
        commit,
        {"client": owner.name, "run": run.id},
    )
    for job in submitted:
        SUBMITTED.labels(job.queue, job.type).inc()
    return RunIds.from_run(run)


@router.delete(NAME, status_code=204)
async def delete_schedule(name: str, owner: Owner, operator: Operator, db: Db) -> None:
    """Delete a schedule. The runs that it has submitted go on."""
    await db.run(
        audit.recorded,
        operator,
        "schedule.delete",
        name,
        lambda conn: schedules.delete(conn, owner.name, name),
        {"client": owner.name},
    )
