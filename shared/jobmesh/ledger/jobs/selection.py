"""Walks all the jobs that match a filter, oldest first, in slices that each cost a bounded time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import queues
from jobmesh.ledger.jobs.listing import JobFilter

ROWS_A_SLICE = 5000

_NEWEST = """
    SELECT max((SELECT seq FROM jobmesh.jobs WHERE client = c.name ORDER BY client DESC, seq DESC LIMIT 1))
    FROM jobmesh.clients c
"""

_END_OF_SLICE = f"""
    SELECT max(seq) FROM (
        SELECT seq FROM jobmesh.jobs j WHERE {{index}} AND seq > %(after)s AND seq <= %(through)s
        ORDER BY seq LIMIT {ROWS_A_SLICE}) AS slice
"""


@dataclass(frozen=True, slots=True)
class Slice:
    """A condition, with its parameters, that selects a bounded part of the matching jobs."""

    where: str
    """SQL on the jobs `j`, which holds for the matches in this slice."""
    parameters: dict[str, Any]


def slices(conn: Connection, wanted: JobFilter) -> Iterator[Slice]:
    """Divide the matching jobs into slices. Jobs that are submitted later fall in none."""
    parameters = wanted.parameters()
    matches = f"({wanted.condition()}) IS TRUE"  # Hidden from the planner, as in `listing`.
    if wanted.id:
        yield Slice(f"j.id = %(id)s AND {matches}", parameters)
        return
    if wanted.workflow:
        yield slice_workflows(wanted, [wanted.workflow])
        return
    [(newest,)] = conn.execute(_NEWEST)
    index, parts = _index(conn, wanted)
    for part in parts:
        bounds = {"part": part, "after": 0, "through": newest}
        while end := conn.execute(_END_OF_SLICE.format(index=index), bounds).fetchall()[0][0]:
            where = f"{index} AND j.seq > %(after)s AND j.seq <= %(through)s AND {matches}"
            yield Slice(where, parameters | bounds | {"through": end})
            bounds["after"] = end


def slice_workflows(job_filter: JobFilter, workflows: Sequence[str]) -> Slice:
    """Return the slice of all matching jobs in `workflows`."""
    where = f"j.workflow = ANY (%(workflows)s) AND ({job_filter.condition()}) IS TRUE"
    return Slice(where, job_filter.parameters() | {"workflows": list(workflows)})


def _index(conn: Connection, wanted: JobFilter) -> tuple[str, list[str]]:
    """The narrowest index that is in the order of submission, and the values of its first column."""
    if wanted.state == "dead":
        return "j.stage = 'dead' AND j.queue = %(part)s", [
            wanted.queue
        ] if wanted.queue else queues.with_dead_jobs(conn)
    if wanted.tag:
        return "j.tags IS NOT NULL", [""]
    names = [wanted.client] if wanted.client else [client.name for client in clients.every(conn)]
    return "j.client = %(part)s", names
