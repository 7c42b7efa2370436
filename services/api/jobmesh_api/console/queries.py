"""What the console reads that /v1 does not offer. These routes change along with the page."""

from dataclasses import replace
from datetime import UTC, datetime

from fastapi import APIRouter

from jobmesh.ledger.durable.replay import get_from_step_refusal
from jobmesh.ledger.history import samples
from jobmesh.ledger.jobs import error_groups, replay, views
from jobmesh.ledger.registry import fleet
from jobmesh.ledger.workflows import graphs
from jobmesh_api.access import roles
from jobmesh_api.bodies import Json
from jobmesh_api.dependencies import Api, Caller, Db, Who
from jobmesh_api.paging import Before, next_cursor

router = APIRouter(prefix="/console/api")


@router.get("/caller")
async def describe_caller(who: Who, api: Api) -> Json:
    """Return who is signed in, what they may see and change, and the server's time."""
    caller = who.client
    return Json(
        {
            "name": who.person.name if who.person else caller.name,
            "role": who.role,
            "changes": sorted(roles.CHANGES[who.role or "admin"]),
            "admin": caller.admin,
            "client": roles.ALL_CLIENTS if caller.admin else caller.name,
            "choices": who.choices,
            "inbox": caller.admin and api.api_settings.maildir is not None,
            "now": datetime.now(UTC),
        }
    )


@router.get("/overview")
async def read_overview(caller: Caller, api: Api, db: Db, span: samples.Span = "5m") -> Json:
    """Return the overview's figures. Only admins get the workers, whose names reveal their hosts."""
    queues = await api.queue_figures()
    if not caller.admin:  # The count leads to the dead jobs, of which a team sees only its own.
        dead = await db.read(error_groups.count_by_queue, caller.name)
        queues = [replace(queue, dead=dead.get(queue.name, 0)) for queue in queues]
    return Json(
        {
            "queues": queues,
            "history": await db.read(samples.history, span),
            "dispatchers": await db.read(fleet.count_dispatchers),
            "workers": await db.read(fleet.workers) if caller.admin else None,
        }
    )


@router.get("/jobs/{job_id}/replay-refusal")
async def read_replay_refusal(job_id: str, caller: Caller, db: Db) -> Json:
    """Return why a job can't be replayed, and why not from a step either. Each is null if it can."""
    await db.read(views.state, caller, job_id)
    refusal = await db.read(replay.get_refusal, job_id)
    return Json(
        {"refusal": refusal, "from_step_refusal": refusal and await db.read(get_from_step_refusal, job_id)}
    )


@router.get("/workflows")
async def list_graphs(caller: Caller, db: Db, before: Before, state: str = "") -> Json:
    """Return a page of the caller's workflows."""
    found, following = await db.read(graphs.page, caller, state, before)
    return Json({"workflows": found, "next_cursor": next_cursor(following)})


@router.get("/workflows/{workflow_id}")
async def read_graph(workflow_id: str, caller: Caller, db: Db) -> Json:
    """Return a workflow's steps and edges, for drawing."""
    return Json(await db.read(graphs.graph, caller, workflow_id))
