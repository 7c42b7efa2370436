"""What a Celery app keeps in the ledger beside its jobs: revocations and saved groups."""

from typing import Annotated

from fastapi import APIRouter, Path

from jobmesh.ledger.history import audit
from jobmesh.ledger.jobs import held_jobs, revocations
from jobmesh.ledger.workflows import saved_groups
from jobmesh.schemas.celery import RevocationRequest, SavedGroup
from jobmesh.submission import values
from jobmesh.submission.intake import MAX_ARGS_BYTES
from jobmesh_api.bodies import Json, documented_body, json_body
from jobmesh_api.dependencies import Caller, Db
from jobmesh_api.operators import Operator

router = APIRouter(prefix="/v1/celery", tags=["celery"])

GroupId = Annotated[str, Path(max_length=200)]


@router.post("/revocations", status_code=204, openapi_extra=documented_body(RevocationRequest))
async def revoke(
    caller: Caller,
    operator: Operator,
    db: Db,
    body: Annotated[RevocationRequest, json_body(RevocationRequest)],
) -> None:
    """Cancel the caller's jobs by id or by stamp, also those that it submits in the next three hours."""
    await db.run(
        audit.recorded,
        operator,
        "job.revoke",
        ", ".join([*body.stamps, *body.ids])[:200],
        lambda conn: revocations.revoke(conn, caller, body.ids, body.stamps, body.running),
    )
    await db.read(held_jobs.wait_for_cancelled)


@router.put("/groups/{group_id}", status_code=204, openapi_extra=documented_body(SavedGroup))
async def save_group(
    group_id: GroupId, caller: Caller, db: Db, body: Annotated[SavedGroup, json_body(SavedGroup)]
) -> None:
    """Save a group of results, or record that it is deleted. It is kept for as long as a dead job."""
    values.encode(body.members, "members", MAX_ARGS_BYTES)
    await db.run(saved_groups.save, caller, group_id, body.members)


@router.get("/groups/{group_id}", response_model=SavedGroup)
async def restore_group(group_id: GroupId, caller: Caller, db: Db) -> Json:
    """Get a saved group."""
    return Json({"members": await db.read(saved_groups.restore, caller, group_id)})
