"""Applies the end of one step, or its replay, to the rest of its workflow.

Every change here runs inside the transaction that ends or revives the step, after `lock_workflows`.
That lock comes before any job's, so two parents can never each see the other unfinished.
"""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Mapping, Sequence, Set
from graphlib import TopologicalSorter

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.records import FINAL_STATES

# The error types of a step that was cancelled because of another one.
STEP_FAILED = "StepFailed"
STEP_SKIPPED = "StepSkipped"
STEP_DELETED = "StepDeleted"
STEP_DROPPED = "StepDropped"

Cause = dict[str, str]
"""Such an error. Its `job` is the step where the trouble began."""

LOCK_WORKFLOWS = """
    SELECT id FROM jobmesh.workflows
    WHERE id = ANY (ARRAY(SELECT workflow FROM jobmesh.jobs WHERE id = ANY (%s)))
    ORDER BY id FOR NO KEY UPDATE
"""

MET = """CASE WHEN edge.on_end THEN parent.finished_at IS NOT NULL
              WHEN edge.on_failure THEN parent.state = 'dead' ELSE parent.state = 'succeeded' END"""

# A failure handler that has been suspended is `waiting` again, but only for its own children. So a replay of
# the step that it handles must not hold it up or cancel it.
_STILL_BINDS = """(
    NOT (edge.on_failure OR edge.on_end) OR parent.parent = edge.child
    OR (SELECT waiting_for IS NULL FROM jobmesh.jobs WHERE id = edge.child))"""

SUCCESSORS = f"""
    SELECT edge.child, {MET}, edge.on_failure, edge.on_end, parent.step, parent.state, parent.id
    FROM jobmesh.jobs parent JOIN jobmesh.edges edge ON edge.parent = ANY (ARRAY[parent.id])
    WHERE parent.id = ANY (%s) AND {_STILL_BINDS}
"""

# As in Celery, a chord also fails when a member is revoked or expires. One that raised `Ignore` has no error
# either, and is told apart by its status.
_WATCHED_FAILED = """
    watched.state = 'dead'
    OR j.canvas IS NOT NULL AND NOT edge.on_failure AND watched.state = 'cancelled'
       AND coalesce(watched.error ->> 'type', 'Expired') = 'Expired' AND watched.status -> 'ignored' IS NULL
"""

# The handlers that are about to be released though none of the steps that they watch has failed. The CASE
# keeps a handler's edges from being read before its last parent ends.
NEEDLESS_HANDLERS = f"""
    SELECT j.id, parent.id, parent.step
    FROM (SELECT id, count(*) FROM unnest(%s::text[]) AS id GROUP BY id) AS met
    JOIN jobmesh.jobs j ON j.id = ANY (ARRAY[met.id]) AND j.state = 'waiting' AND j.waiting_for IS NULL
    JOIN jobmesh.jobs parent ON parent.id = ANY (ARRAY[CASE WHEN j.blockers = met.count THEN (
        SELECT max(edge.parent) FILTER (WHERE edge.on_failure)
        FROM jobmesh.edges edge JOIN jobmesh.jobs watched ON watched.id = ANY (ARRAY[edge.parent])
        WHERE edge.child = j.id AND edge.on_end HAVING NOT bool_or({_WATCHED_FAILED})) END])
"""

EDGES_BELOW = f"""
    WITH RECURSIVE below (id) AS (
        SELECT unnest(%s::text[]) COLLATE "C"
        UNION
        SELECT edge.child FROM below
        JOIN jobmesh.jobs parent ON parent.id = ANY (ARRAY[below.id]) AND parent.state = 'waiting'
        JOIN jobmesh.edges edge ON edge.parent = ANY (ARRAY[parent.id]) AND NOT edge.on_end AND {_STILL_BINDS}
    )
    SELECT edge.parent, edge.child, edge.on_end
    FROM below
    JOIN jobmesh.jobs parent ON parent.id = ANY (ARRAY[below.id]) AND parent.state = 'waiting'
    JOIN jobmesh.edges edge ON edge.parent = ANY (ARRAY[parent.id]) AND {_STILL_BINDS}
"""

DEPENDENTS = f"""
    WITH RECURSIVE below (id) AS (
        SELECT unnest(%s::text[]) COLLATE "C"
        UNION
        SELECT child.id FROM below
        JOIN jobmesh.jobs parent ON parent.id = ANY (ARRAY[below.id])
        JOIN jobmesh.edges edge ON edge.parent = ANY (ARRAY[parent.id]) AND NOT edge.on_end AND {_STILL_BINDS}
        JOIN jobmesh.jobs child ON child.id = ANY (ARRAY[edge.child]) AND child.state = 'waiting'
    )
    SELECT id FROM below
"""

# A child that its parent waited for does not count: the parent decided what its outcome means.
CLOSE_WORKFLOWS = f"""
    UPDATE jobmesh.workflows w
    SET finished_at = now(), state = (
        SELECT CASE WHEN bool_or(state = 'dead') THEN 'dead'
                    WHEN bool_or(state = 'cancelled' AND coalesce(error ->> 'type', '')
                                 NOT IN ('{STEP_SKIPPED}', '{STEP_DROPPED}'))
                    THEN 'cancelled' ELSE 'succeeded' END
        FROM jobmesh.jobs j WHERE workflow = w.id AND (j.parent IS NULL OR (
            SELECT true FROM jobmesh.edges edge WHERE edge.parent = j.id AND edge.child = j.parent) IS NULL))
    WHERE id = ANY (%s) AND state = 'running'
      AND (SELECT true FROM jobmesh.jobs WHERE workflow = w.id AND finished_at IS NULL LIMIT 1) IS NULL
"""

# A step that is stopping counts as cancelled, so that nothing is revived only to wait for it.
STEPS = f"""
    SELECT id, step, CASE WHEN state = 'running' AND cancel_requested THEN 'cancelled' ELSE state END,
           CASE WHEN state = 'cancelled' THEN error END, {transitions.REPLAYABLE}
    FROM jobmesh.jobs j WHERE workflow = ANY (%s)
"""

BLAME = """
    UPDATE jobmesh.jobs j SET error = cause.error FROM json_to_recordset(%s) AS cause (id text, error json)
    WHERE j.id = ANY (ARRAY[cause.id])
"""

# An edge goes with its parent, and without the edge a replay would start the child early.
ORPHAN = f"""
    UPDATE jobmesh.jobs
    SET error = json_build_object('type', '{STEP_DELETED}', 'message', 'a step before it was deleted')
    WHERE state = 'cancelled' AND id = ANY (ARRAY(
        SELECT edge.child
        FROM jobmesh.jobs parent JOIN jobmesh.edges edge ON edge.parent = ANY (ARRAY[parent.id])
        WHERE parent.id = ANY (%s) AND (NOT ({MET}) OR edge.on_failure AND parent.state <> 'dead')))
"""

UNSTARTED_BY_NAME = """
    SELECT id FROM jobmesh.jobs
    WHERE workflow = (SELECT workflow FROM jobmesh.jobs WHERE id = %s) AND finished_at IS NULL
      AND step = ANY (%s) AND state = 'waiting' AND attempt = 0
"""

EDGES_INTO = "SELECT parent, child, on_failure, on_end FROM jobmesh.edges WHERE child = ANY (%s)"

# A waiting step had counted its parent's end, which the replay takes back.
RECOUNT = f"""
    UPDATE jobmesh.jobs j
    SET blockers = (
        SELECT count(*) FILTER (WHERE NOT ({MET}))
        FROM jobmesh.edges edge JOIN jobmesh.jobs parent ON parent.id = ANY (ARRAY[edge.parent])
        WHERE edge.child = j.id AND {_STILL_BINDS})
    WHERE j.id = ANY (ARRAY(
            SELECT child FROM jobmesh.edges WHERE parent = ANY (%s) AND (on_failure OR on_end)))
      AND j.state = 'waiting'
"""

CANCELLED_BY_DEATH = """
    SELECT child.id
    FROM jobmesh.edges edge JOIN jobmesh.jobs child ON child.id = ANY (ARRAY[edge.child])
    WHERE edge.parent = ANY (%s) AND edge.on_end AND child.state = 'cancelled'
      AND child.error ->> 'job' = edge.parent
"""

REOPEN_WORKFLOWS = """
    UPDATE jobmesh.workflows SET state = 'running', finished_at = NULL
    WHERE id = ANY (ARRAY(SELECT workflow FROM jobmesh.jobs WHERE id = ANY (%s)))
"""


def lock_workflows(conn: Connection, job_ids: Sequence[str]) -> list[str]:
    """Lock the workflows that these jobs are steps of, and give their ids."""
    return [workflow for (workflow,) in conn.execute(LOCK_WORKFLOWS, [list(job_ids)])]


def dropped_by(conn: Connection, job_id: str, names: Sequence[str]) -> dict[str, Cause]:
    """Return the steps that a job drops from its workflow, for `settle`. No replay revives them."""
    cause = {"type": STEP_DROPPED, "message": "an earlier step took it out of the workflow", "job": job_id}
    return {job: cause for (job,) in conn.execute(UNSTARTED_BY_NAME, [job_id, list(names)])}


def settle(
    conn: Connection,
    workflows: Sequence[str],
    ended: Sequence[str],
    dropped: Mapping[str, Cause] | None = None,
) -> list[str]:
    """Release the steps that the ended ones were holding up. Cancel and return those that can never run."""
    if not workflows or not (ended or dropped):
        return []
    cancelled: list[str] = []
    met: list[str] = []
    causes: dict[str, Cause] = {}
    any_on_end = False
    for child, is_met, on_failure, on_end, step, state, parent in conn.execute(SUCCESSORS, [list(ended)]):
        if is_met:
            met.append(child)
            any_on_end |= on_end
        elif not on_failure or child not in causes:
            causes[child] = _cause(parent, step, state, on_failure=on_failure)
    causes |= dropped or {}
    # A step that is cancelled here has ended too, which others may have been waiting for.
    while causes or met:
        if causes:
            abandoned, after_their_end = _abandon(conn, causes)
            cancelled += abandoned
            met += after_their_end
            any_on_end |= bool(after_their_end)
        needless = conn.execute(NEEDLESS_HANDLERS, [met]).fetchall() if any_on_end else []
        causes = {job: _cause(parent, step, "", on_failure=True) for job, parent, step in needless}
        if released := [child for child in met if child not in causes]:
            conn.execute(transitions.RELEASE_STEP, [released])
        met = []
    conn.execute(CLOSE_WORKFLOWS, [list(workflows)])
    return cancelled


def _cause(job: str, step: str, state: str, *, on_failure: bool) -> Cause:
    if on_failure:
        return {"type": STEP_SKIPPED, "message": f"the step {step!r} did not fail", "job": job}
    return {"type": STEP_FAILED, "message": f"it depends on the {state} step {step!r}", "job": job}


def _abandon(conn: Connection, causes: dict[str, Cause]) -> tuple[list[str], list[str]]:
    """Cancel these steps and all that depend on them, each naming the step where the trouble began.

    Returns the cancelled steps, and the child of each edge that only waited for one of them to end.
    """
    children = defaultdict(list)
    met = []
    for parent, child, on_end in conn.execute(EDGES_BELOW, [list(causes)]):
        if on_end:
            met.append(child)
        else:
            children[parent].append(child)
    unvisited = deque(causes)
    while unvisited:
        parent = unvisited.popleft()
        for child in children[parent]:
            if child not in causes:
                causes[child] = causes[parent]
                unvisited.append(child)
    rows = json_text([{"id": job, "error": causes[job]} for job in sorted(causes)])
    return [job for (job,) in conn.execute(transitions.CANCEL_STEP, [rows])], met


def add_dependents(conn: Connection, ids: Iterable[str]) -> set[str]:
    """Return `ids` and the waiting steps that `settle` cancels once those jobs have been cancelled."""
    return {job_id for (job_id,) in conn.execute(DEPENDENTS, [list(ids)])}


def plan_revival(
    conn: Connection, workflows: Sequence[str], asked: Iterable[str], refused: Container[str]
) -> tuple[dict[str, int], dict[str, Cause]]:
    """Work out what a replay of `asked` does, without changing anything. `refused` steps stay as they are.

    Returns the jobs that it revives, each with how many steps it must wait for. Also returns a new cause, for
    `blame`, for each step that stays cancelled because another one still holds it back.
    """
    rows = conn.execute(STEPS, [list(workflows)]).fetchall() if workflows else []
    names = {job: name for job, name, *_ in rows}
    states = {job: state for job, _, state, *_ in rows}
    errors: dict[str, Cause] = {job: error for job, _, _, error, _ in rows if error}
    replayable = {job for job, *_, may in rows if may and job not in refused}
    causes = {job: error for job, error in errors.items() if error["type"] in (STEP_FAILED, STEP_SKIPPED)}
    orphans = {job for job, error in errors.items() if error["type"] in (STEP_DELETED, STEP_DROPPED)}
    needs: dict[str, dict[str, Set[str]]] = {job: {} for job in states}
    handled: dict[str, str] = {}
    if rows:
        for parent, child, on_failure, on_end in conn.execute(EDGES_INTO, [list(states)]):
            needs[child][parent] = FINAL_STATES if on_end else {"dead" if on_failure else "succeeded"}
            if on_failure:
                handled[child] = parent

    wanted = set(asked)
    plan = dict.fromkeys(wanted - states.keys(), 0)
    blamed = {}
    for job in TopologicalSorter(needs).static_order():
        if job not in replayable or job in orphans:
            causes.pop(job, None)  # The steps after it name this one, which no replay can bring back.
            continue
        unmet = [parent for parent, fitting in needs[job].items() if states[parent] not in fitting]
        obstacle = next((parent for parent in unmet if states[parent] in FINAL_STATES), None)
        watched = {states[parent] for parent, fitting in needs[job].items() if "dead" in fitting}
        if job in handled and watched <= {"succeeded", "cancelled"}:
            obstacle = obstacle or handled[job]
        if obstacle:
            if job in causes and causes[job]["job"] in plan:
                on_failure = obstacle == handled.get(job)
                own = _cause(obstacle, names[obstacle], states[obstacle], on_failure=on_failure)
                causes[job] = causes.get(obstacle, own)
                blamed[job] = causes[job]
        elif job in wanted or (job in causes and any(parent in plan for parent in needs[job])):
            plan[job] = len(unmet)
            states[job] = "waiting"
    return plan, blamed


def blame(conn: Connection, causes: dict[str, Cause]) -> None:
    """Replace the errors of cancelled steps."""
    if causes:
        conn.execute(BLAME, [json_text([{"id": job, "error": cause} for job, cause in causes.items()])])


def cancelled_by_death(conn: Connection, dead: Sequence[str]) -> list[str]:
    """Return the steps that were cancelled because of these, though they only waited for their end.

    A worker of revision 0001 does that, since it takes an `on_end` edge for one that needs a success.
    """
    return [job for (job,) in conn.execute(CANCELLED_BY_DEATH, [list(dead)])]


def orphan_successors(conn: Connection, deleted: Sequence[str]) -> None:
    """Record that the steps which these never released can't be replayed. Call it before deleting."""
    conn.execute(ORPHAN, [list(deleted)])


def recount(conn: Connection, workflows: Sequence[str], revived: Sequence[str]) -> None:
    """Bring the rest of the workflows in line with the steps that were revived."""
    if workflows and revived:
        conn.execute(RECOUNT, [list(revived)])
        conn.execute(REOPEN_WORKFLOWS, [list(revived)])
