"""Workflows: graphs of jobs."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response

from jobmesh.errors import Conflict, NotFound, Outage
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.history import audit
from jobmesh.ledger.history.audit import Actor
from jobmesh.ledger.records import ClientRecord
from jobmesh.ledger.workflows import workflow_actions, workflow_views
from jobmesh.schemas.workflows import Workflow, WorkflowPage, WorkflowRequest, WorkflowState
from jobmesh.submission.workflows import accept_workflow
from jobmesh.telemetry.metrics import SUBMITTED
from jobmesh_api.bodies import Json, documented_body, json_body
from jobmesh_api.dependencies import Api, Caller, Db, add_log_fields
from jobmesh_api.operators import Operator
from jobmesh_api.paging import DEFAULT_LIMIT, Before, Limit, next_cursor
from jobmesh_api.routers.jobs import CANCEL_WAIT_SECONDS, build_count_header
from jobmesh_api.routers.submit import IDEMPOTENCY_KEY, idempotency_key, trace_context
from jobmesh_api.state import ApiState
from jobmesh_api.waiting import Prefer, until_ended, wait_seconds

router = APIRouter(prefix="/v1/workflows", tags=["workflows"])


@router.post(
    "",
    status_code=202,
    response_model=Workflow,
    response_description="The workflow is committed.",
    responses={200: {"model": Workflow, "description": "It ended within the time of `Prefer: wait`."}},
    openapi_extra=documented_body(WorkflowRequest) | {"parameters": [IDEMPOTENCY_KEY]},
)
async def submit_workflow(
    request: Request,
    caller: Caller,
    api: Api,
    body: Annotated[WorkflowRequest, json_body(WorkflowRequest)],
    prefer: Prefer = None,
) -> Json:
    """Accept a graph of up to 10,000 steps: all of them, or none."""
    key, context = idempotency_key(request), trace_context(request)
    receipt = await api.database.run_when_unlocked(accept_workflow, api.intake, caller, body, key, context)
    for job in receipt.jobs:
        SUBMITTED.labels(job.queue, job.type).inc()
    add_log_fields(request, workflow_id=receipt.id, jobs=len(receipt.jobs))
    body.steps.clear()  # The framework keeps the body, and these two are what is large.
    receipt.jobs.clear()
    seconds = wait_seconds(prefer)

    async def as_it_stands() -> Json:
        view = await api.database.read(workflow_views.workflow, caller, receipt.id)
        status = 200 if seconds and view["state"] != "running" else 202
        return Json(view, status, {"location": f"{router.prefix}/{receipt.id}"})

    answer = await as_it_stands()
    if seconds:
        # The workflow is committed, and an error now would tell its sender otherwise.
        with suppress(Outage, NotFound):
            await _until_workflow_ended(api, request, receipt.id, seconds)
            answer = await as_it_stands()
    return answer


@router.get("", response_model=WorkflowPage)
async def list_workflows(
    caller: Caller,
    db: Db,
    before: Before,
    state: Literal[WorkflowState, ""] = "",
    schedule: str = "",
    client: str = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Json:
    """List the caller's workflows, or everybody's for an admin, newest first."""
    wanted = {"state": state, "schedule": schedule, "client": client}
    found, following = await db.read(workflow_views.page, caller, wanted, limit, before)
    return Json({"workflows": found, "next_cursor": next_cursor(following)})


@router.get("/{workflow_id}", response_model=Workflow)
async def get_workflow(
    request: Request, workflow_id: str, caller: Caller, api: Api, prefer: Prefer = None
) -> Json:
    """Get a workflow with each step's job, and the edges between them."""
    if seconds := wait_seconds(prefer):
        await api.database.read(workflow_views.summary, caller, workflow_id)
        await _until_workflow_ended(api, request, workflow_id, seconds)
    return Json(await api.database.read(workflow_views.workflow, caller, workflow_id))


@router.post("/{workflow_id}/cancel", response_model=Workflow)
async def cancel_workflow(
    request: Request, workflow_id: str, caller: Caller, operator: Operator, api: Api
) -> Json:
    """Cancel every step that has not ended. Running ones are given three seconds to stop."""
    db = api.database
    cancelled = await db.run(_change, caller, operator, "cancel", workflow_actions.cancel, workflow_id)
    await _until_workflow_ended(api, request, workflow_id, CANCEL_WAIT_SECONDS)
    view = await db.read(workflow_views.workflow, caller, workflow_id)
    return Json(view, headers=build_count_header(cancelled))


@router.post("/{workflow_id}/replay", response_model=Workflow)
async def replay_workflow(workflow_id: str, caller: Caller, operator: Operator, api: Api) -> Json:
    """Run every dead and cancelled step again. Those that succeeded are not repeated."""
    db, replay = api.database, partial(workflow_actions.replay, overrides=api.intake.catalog.overrides)
    replayed = await db.run(_change, caller, operator, "replay", replay, workflow_id)
    if not replayed:
        message = "the workflow has no dead or cancelled step that could run"
        refusal = await db.read(workflow_actions.get_replay_refusal, workflow_id)
        raise Conflict(f"{message}: {refusal}" if refusal else message)
    view = await db.read(workflow_views.workflow, caller, workflow_id)
    return Json(view, headers=build_count_header(replayed))


@router.delete("/{workflow_id}", status_code=204)
async def delete_workflow(
    response: Response, workflow_id: str, caller: Caller, operator: Operator, db: Db
) -> None:
    """Erase a workflow that has ended, and each of its steps as `DELETE /v1/jobs/{job_id}` does."""
    deleted = await db.run_when_unlocked(
        _change, caller, operator, "delete", workflow_actions.delete, workflow_id
    )
    if not deleted:
        raise Conflict("the workflow is running: cancel it first, or wait for it to end")
    response.headers.update(build_count_header(deleted))


def _change(
    conn: Connection,
    caller: ClientRecord,
    operator: Actor,
    action: str,
    change: Callable[[Connection, str], list[str]],
    workflow_id: str,
) -> list[str]:
    workflow_views.summary(conn, caller, workflow_id)
    return audit.recorded(
        conn, operator, f"workflow.{action}", workflow_id, lambda conn: change(conn, workflow_id)
    )


async def _until_workflow_ended(api: ApiState, request: Request, workflow_id: str, seconds: float) -> None:
    """Wait for the workflow to end, one step at a time.

    A step that is still unfinished after its wait means that the wait was cut short.
    """
    deadline = time.monotonic() + seconds
    awaited = None
    while time.monotonic() < deadline:
        step = await api.database.read(workflow_views.last_unfinished, workflow_id)
        if step is None or step == awaited:
            return
        await until_ended(api.watcher, request, step, deadline - time.monotonic())
        awaited = step
