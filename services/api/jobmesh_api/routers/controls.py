"""What an admin does to a queue or a type: pause it, limit how fast its jobs start, or retire it."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter

from jobmesh.errors import Conflict
from jobmesh.ledger.dispatch import controls
from jobmesh.ledger.history import audit
from jobmesh.ledger.registry import retirement
from jobmesh.schemas.queues import JobType, Queue, QueueChange, TypeChange
from jobmesh_api.bodies import Json, documented_body, json_body
from jobmesh_api.dependencies import Admin, Api
from jobmesh_api.operators import Operator
from jobmesh_api.routers.types import describe_type

router = APIRouter()


@router.patch(
    "/v1/queues/{name}", tags=["queues"], response_model=Queue, openapi_extra=documented_body(QueueChange)
)
async def change_queue(
    name: str,
    _admin: Admin,
    operator: Operator,
    api: Api,
    body: Annotated[QueueChange, json_body(QueueChange)],
) -> Json:
    """Pause, resume or limit a queue. For admins."""
    db = api.database
    await db.read(controls.require_queue, name)
    # A pause comes before a limit is raised, and a limit before a queue resumes.
    if body.paused:
        await db.run(controls.set_paused, operator, name, True)
    if "rate_limit_per_second" in body.model_fields_set:
        await db.run(controls.set_queue_rate, operator, name, body.rate_limit_per_second)
    if body.paused is False:
        await db.run(controls.set_paused, operator, name, False)
    api.figures.forget()
    figures = await api.queue_figures()
    return Json(next(queue for queue in figures if queue.name == name))


@router.patch(
    "/v1/types/{name}", tags=["types"], response_model=JobType, openapi_extra=documented_body(TypeChange)
)
async def change_type(
    name: str,
    admin: Admin,
    operator: Operator,
    api: Api,
    body: Annotated[TypeChange, json_body(TypeChange)],
) -> Json:
    """Limit a job type, in place of any `rate_limit` that its task declares. For admins."""
    db = api.database
    found = await db.read(api.intake.catalog.get, admin, name)
    if "rate_limit_per_second" in body.model_fields_set:
        await db.run(
            controls.set_type_rate, operator, found.name, found.unique_name, body.rate_limit_per_second
        )
    return Json(describe_type(found, await db.read(controls.type_rates)))


@router.delete("/v1/types/{name}", tags=["types"], status_code=204)
async def retire_type(name: str, admin: Admin, operator: Operator, api: Api) -> None:
    """Stop accepting jobs of a type. For admins. A 409 while a worker, a schedule or a job uses it."""
    db, catalog = api.database, api.intake.catalog
    found = await db.read(catalog.get, admin, name)
    if found.contract:
        raise Conflict(f"{name} is a built-in type, which can't be retired")
    retire = partial(retirement.retire_type, app=found.app, name=found.name)
    await db.run(audit.recorded, operator, "type.retire", found.unique_name, retire)
    await db.read(catalog.refresh)


@router.delete("/v1/queues/{name}", tags=["queues"], status_code=204)
async def retire_queue(name: str, admin: Admin, operator: Operator, api: Api) -> None:
    """Remove a queue, and retire the types that are routed to it. For admins.

    A 409 while a live worker serves it, a schedule uses it or one of those types, or a job waits in it.
    """
    db, catalog = api.database, api.intake.catalog
    if name in catalog.built_in_queues:
        raise Conflict(f"{name} is a built-in worker's queue, which can't be retired")
    routed = [(one.app, one.name) for one in await db.read(catalog.granted, admin) if one.queue == name]
    retire = partial(retirement.retire_queue, name=name, its_types=routed)
    await db.run(audit.recorded, operator, "queue.retire", name, retire)
    api.figures.forget()
    await db.read(catalog.refresh)
