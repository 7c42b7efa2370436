"""Acting on every job that matches a filter, and finding such filters among the dead jobs."""

from dataclasses import asdict, replace
from typing import Annotated

from fastapi import APIRouter, Query

from jobmesh.errors import Forbidden
from jobmesh.ledger.history.audit import Actor
from jobmesh.ledger.jobs import bulk, error_groups
from jobmesh.ledger.jobs.listing import JobFilter
from jobmesh.ledger.records import ClientRecord
from jobmesh.schemas.bulk import (
    DEFAULT_MESSAGE_LIMIT,
    MAX_MESSAGE_LIMIT,
    BulkRequest,
    BulkResult,
    ErrorGroups,
)
from jobmesh_api.bodies import Json, documented_body, json_body
from jobmesh_api.dependencies import Api, Caller
from jobmesh_api.operators import Operator
from jobmesh_api.paging import DEFAULT_LIMIT, Limit
from jobmesh_api.routers.jobs import Wanted
from jobmesh_api.state import ApiState

router = APIRouter(tags=["bulk actions"])


Body = Annotated[BulkRequest, json_body(BulkRequest)]


@router.post("/v1/jobs/replay", response_model=BulkResult, openapi_extra=documented_body(BulkRequest))
async def replay_jobs(caller: Caller, operator: Operator, api: Api, body: Body) -> Json:
    """Replay the dead jobs that match, or with `state: cancelled` the cancelled ones."""
    return await _act(api, caller, operator, "replay", body)


@router.post("/v1/jobs/cancel", response_model=BulkResult, openapi_extra=documented_body(BulkRequest))
async def cancel_jobs(caller: Caller, operator: Operator, api: Api, body: Body) -> Json:
    """Cancel the jobs that match. Running ones stop about a second later."""
    return await _act(api, caller, operator, "cancel", body)


@router.post("/v1/jobs/delete", response_model=BulkResult, openapi_extra=documented_body(BulkRequest))
async def delete_jobs(caller: Caller, operator: Operator, api: Api, body: Body) -> Json:
    """Erase the jobs that match. One that has not ended, or whose workflow has not, counts as `skipped`."""
    return await _act(api, caller, operator, "delete", body)


@router.get("/v1/errors", response_model=ErrorGroups)
async def list_errors(
    caller: Caller,
    api: Api,
    wanted: Wanted,
    limit: Limit = DEFAULT_LIMIT,
    message_limit: Annotated[
        int, Query(ge=1, le=MAX_MESSAGE_LIMIT, description="The most distinct messages to list for a group.")
    ] = DEFAULT_MESSAGE_LIMIT,
) -> Json:
    """List dead jobs, grouped by queue, type and error, with each group's distinct messages.

    Each group and each message has a filter for listings and bulk actions.
    """
    selection = _within_reach(caller, wanted)
    groups, complete = await api.bulk_database.read_slowly(
        error_groups.of_dead_jobs, selection, limit, message_limit
    )
    return Json({"groups": groups, "complete": complete})


async def _act(
    api: ApiState, caller: ClientRecord, operator: Actor, action: bulk.Action, body: BulkRequest
) -> Json:
    wanted = _within_reach(caller, JobFilter(**body.filter.model_dump(exclude={"all"})))
    if body.dry_run:
        counts = await api.bulk_database.read_slowly(bulk.count, action, wanted, body.max_count)
    else:
        counts = await api.bulk_database.run(
            bulk.apply, operator, action, wanted, body.max_count, api.intake.catalog.overrides
        )
        api.figures.forget()
    return Json(asdict(counts) | {"dry_run": body.dry_run})


def _within_reach(caller: ClientRecord, wanted: JobFilter) -> JobFilter:
    if caller.admin:
        return wanted
    if wanted.client not in (None, caller.name):
        raise Forbidden("only an admin may name another client")
    return replace(wanted, client=caller.name)
