"""Reads a workflow's shape and its steps' states, without the arguments and results that make it large."""

from psycopg.rows import dict_row

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs.views import View
from jobmesh.ledger.records import ClientRecord
from jobmesh.ledger.workflows import workflow_actions, workflow_views

STEPS = """
    SELECT id, step AS name, type, state, progress, finished_at, cancel_requested,
           CASE WHEN state <> 'succeeded' THEN left((error ->> 'type') || ': ' || (error ->> 'message'), 200)
           END AS error
    FROM jobmesh.jobs WHERE workflow = %s ORDER BY seq + 0
"""

SOME_TYPES = """
    SELECT flow.id, ARRAY(
        SELECT type FROM (SELECT type, seq FROM jobmesh.jobs WHERE workflow = flow.id LIMIT 20) AS few
        GROUP BY type ORDER BY min(seq))
    FROM unnest(%s::text[]) AS flow (id)
"""

WORKFLOWS_A_PAGE = 50


def page(conn: Connection, client: ClientRecord, state: str, before: int) -> tuple[list[View], int | None]:
    """Return a page of workflows. They have no names, so each comes with some of its steps' types."""
    found, following = workflow_views.page(conn, client, {"state": state}, WORKFLOWS_A_PAGE, before)
    types: dict[str, list[str]] = dict(conn.execute(SOME_TYPES, [[one["id"] for one in found]]).fetchall())
    return [one | {"types": types[one["id"]]} for one in found], following


def graph(conn: Connection, client: ClientRecord, workflow_id: str) -> View:
    """Return a workflow with its steps and edges.

    An edge is two indexes into `steps`, and whether it is taken on failure. `replayable` counts the steps
    that a replay would run again.
    """
    found = workflow_views.summary(conn, client, workflow_id)
    steps = conn.cursor(row_factory=dict_row).execute(STEPS, [workflow_id]).fetchall()
    places = {step["id"]: place for place, step in enumerate(steps)}
    edges = [
        (places[parent], places[child], on_failure)
        for parent, child, on_failure, _ in conn.execute(workflow_views.EDGES, [workflow_id])
        if parent in places and child in places  # A running step may have added others meanwhile.
    ]
    replayable = workflow_actions.count_replayable(conn, workflow_id)
    return found | {"steps": steps, "edges": edges, "replayable": replayable}
