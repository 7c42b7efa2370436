"""Accepts, cancels, replays and deletes whole workflows. `steps` handles the end of a single step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jobmesh.errors import Conflict
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.jobs import erasure, job_actions
from jobmesh.ledger.jobs import replay as job_replay
from jobmesh.ledger.records import NewJob, Origin
from jobmesh.ledger.workflows import families
from jobmesh.routes import Overrides

INSERT = """
    INSERT INTO jobmesh.workflows (id, client, step_count, schedule, fingerprint) VALUES (%s, %s, %s, %s, %s)
    ON CONFLICT (id) DO NOTHING
"""

INSERT_EDGES = """
    INSERT INTO jobmesh.edges (parent, child, on_failure, on_end)
    SELECT * FROM json_to_recordset(%s) AS edge (parent text, child text, on_failure bool, on_end bool)
"""

ORIGINS = """
    SELECT coalesce(j.step, ''), w.client, w.fingerprint, j.args_digest FROM jobmesh.workflows w
    LEFT JOIN jobmesh.jobs j ON j.workflow = %(id)s AND j.args_digest IS NOT NULL
    WHERE w.id = %(id)s
"""

LOCK = "SELECT FROM jobmesh.workflows WHERE id = %s FOR NO KEY UPDATE"
STEP_IDS = "SELECT id FROM jobmesh.jobs WHERE workflow = %s"
FAILED_STEP_IDS = f"{STEP_IDS} AND state IN ('dead', 'cancelled')"

# Keeps each statement far inside the session's timeout on a busy server.
EDGES_A_STATEMENT = 10_000


@dataclass(frozen=True, slots=True)
class Edge:
    """A dependency: `child` waits for `parent` to succeed or, with `on_failure`, to go dead."""

    parent: str
    child: str
    on_failure: bool
    on_end: bool = False
    """The child waits for the parent to end in any way."""


@dataclass(slots=True)
class NewWorkflow:
    """A workflow that has passed every check, ready to be inserted."""

    id: str
    client: str
    jobs: list[NewJob]
    edges: list[Edge]
    schedule: str | None = None
    fingerprint: str | None = None


@transactional
def insert(conn: Connection, new: NewWorkflow) -> bool:
    """Accept all of a workflow or none of it. False if its id exists already."""
    row = [new.id, new.client, len(new.jobs), new.schedule, new.fingerprint]
    if not conn.execute(INSERT, row).rowcount:
        return False
    insert_steps(conn, new.jobs, new.edges)
    return True


def insert_steps(conn: Connection, jobs: Sequence[NewJob], edges: Sequence[Edge]) -> None:
    """Insert steps and their edges, inside a transaction. Raises `Conflict` if an id is taken."""
    accepted = job_actions.insert(conn, jobs)
    if taken := [job.id for job in jobs if job.id not in accepted]:
        raise Conflict(f"another job already has the id {taken[0]!r}")
    for start in range(0, len(edges), EDGES_A_STATEMENT):
        conn.execute(INSERT_EDGES, [json_text(edges[start : start + EDGES_A_STATEMENT])])


def origins(conn: Connection, workflow_id: str) -> dict[str, Origin]:
    """Return what is remembered of the request that made a workflow, by step.

    Steps whose arguments are erased are left out. If that is all of them, there is one entry, under "". An
    unknown id gives none.
    """
    return {step: Origin(*origin) for step, *origin in conn.execute(ORIGINS, {"id": workflow_id})}


def cancel(conn: Connection, workflow_id: str) -> list[str]:
    """Cancel the steps that wait, and ask those that run to stop. Returns the ids that it changed."""
    return _on_every_step(conn, workflow_id, job_actions.cancel)


@transactional
def replay(conn: Connection, workflow_id: str, overrides: Overrides | None = None) -> list[str]:
    """Requeue the dead and cancelled steps that can run again, and return their ids."""
    conn.execute(LOCK, [workflow_id])
    return job_replay.replay_jobs(conn, _select_steps_to_replay(conn, workflow_id)[0], overrides)


def count_replayable(conn: Connection, workflow_id: str) -> int:
    """Count the steps that `replay` would requeue."""
    step_ids, _ = _select_steps_to_replay(conn, workflow_id)
    return len(job_replay.plan_replay(conn, [workflow_id], step_ids).dependency_counts) if step_ids else 0


def get_replay_refusal(conn: Connection, workflow_id: str) -> str | None:
    """Return the reason why `replay` refuses one of the steps, or None if it refuses none."""
    _, refusals = _select_steps_to_replay(conn, workflow_id)
    return next(
        (f"the job {job_id} is refused because {reason}" for job_id, reason in refusals.items()), None
    )


def _select_steps_to_replay(conn: Connection, workflow_id: str) -> tuple[list[str], dict[str, str]]:
    """Return the steps to replay, and the refusals. A refused job's descendants would run for no caller."""
    failed = [job_id for (job_id,) in conn.execute(FAILED_STEP_IDS, [workflow_id])]
    links = families.ReplayFamilies(conn, [workflow_id] if failed else [])
    refusals = links.propagate_refusals(job_replay.find_refusals(conn, failed))
    descendants = set(families.descendants(conn, list(refusals)))
    return (
        [job_id for job_id in failed if job_id not in descendants and job_id not in refusals],
        {job_id: reason for job_id, reason in sorted(refusals.items()) if job_id not in descendants},
    )


def delete(conn: Connection, workflow_id: str) -> list[str]:
    """Erase a workflow with all of its steps, or nothing if one of them has not ended."""
    return _on_every_step(conn, workflow_id, erasure.delete_jobs)


@transactional
def _on_every_step[T](conn: Connection, workflow_id: str, change: Callable[[Connection, list[str]], T]) -> T:
    conn.execute(LOCK, [workflow_id])
    return change(conn, [job for (job,) in conn.execute(STEP_IDS, [workflow_id])])
