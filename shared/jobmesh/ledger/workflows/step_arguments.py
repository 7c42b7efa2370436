"""Reads and updates unresolved steps, whose arguments still refer to the results of earlier steps."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.dispatch.backlogs import IN_BACKLOG, IS_UNRESOLVED, Backlog
from jobmesh.ledger.jobs import job_actions, views
from jobmesh.ledger.notifications import notify
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows import steps

# The first step is taken whatever its size, and the others while their templates fit.
UNRESOLVED = f"""
    SELECT id, client, app, sensitive, template::text FROM (
        SELECT *, sum(size) OVER (ORDER BY seq) - size AS before FROM (
            SELECT seq, id, client, app, sensitive, template,
                   coalesce(octet_length(template::text), 0) AS size
            FROM jobmesh.jobs WHERE {IS_UNRESOLVED} AND {IN_BACKLOG} ORDER BY seq LIMIT %s) AS oldest
    ) AS sized WHERE before < %s
"""

RESULTS = "SELECT id, result::text FROM jobmesh.jobs WHERE id = ANY (%s)"

# A replay since the handler's release has cleared the step's error, which its attempts still hold.
ERROR = """
    SELECT type, coalesce(j.error, (SELECT error FROM jobmesh.attempts WHERE job = j.id AND error IS NOT NULL
                                    ORDER BY number DESC LIMIT 1))
    FROM jobmesh.jobs j WHERE id = %s
"""

STORE_ARGUMENTS = """
    UPDATE jobmesh.jobs j
    SET args = step.args::json, positional = step.positional::json, template = NULL,
        sensitive = j.sensitive OR step.sensitive, concurrency_key = step.concurrency_key,
        concurrency_limit = step.concurrency_limit,
        tags = nullif(j.tags || ARRAY(SELECT unnest(step.tags) EXCEPT SELECT unnest(j.tags)), '{}')
    FROM json_to_recordset(%s) AS step (
        id text, args text, positional text, sensitive bool, concurrency_key text, concurrency_limit int,
        tags text[])
    WHERE j.id = ANY (ARRAY[step.id]) AND j.state || '' = 'queued' AND j.args IS NULL
    RETURNING j.id
"""

RESULTS_A_STATEMENT = 500


def unresolved(
    conn: Connection, backlog: Backlog, rows: int, max_bytes: int
) -> list[tuple[str, str, str | None, bool, str]]:
    """Return the id, client, app, sensitivity and template of a backlog's oldest steps."""
    return conn.execute(UNRESOLVED, [*backlog, rows, max_bytes]).fetchall()


def results(conn: Connection, ids: Sequence[str]) -> Generator[tuple[str, str]]:
    """Yield each job's id and its result as JSON text. Close this before using the connection again."""
    for start in range(0, len(ids), RESULTS_A_STATEMENT):
        some = list(ids[start : start + RESULTS_A_STATEMENT])
        with closing(conn.cursor().stream(RESULTS, [some])) as rows:  # type: ignore[type-var]
            for job, text in rows:
                yield job, text or "null"


def error_of(conn: Connection, job_id: str) -> object:
    """Return a job's error in the form that a failure handler's arguments may hold."""
    job_type, error = conn.execute(ERROR, [job_id]).fetchone() or ("", None)
    views.withhold_traceback(job_type, error)
    return error


@transactional
def commit(conn: Connection, resolved: Sequence[NewJob], failed: Mapping[str, Mapping[str, str]]) -> int:
    """Store the resolved steps' arguments, make the failed ones dead, and return how many changed.

    A step whose file has gone since it was checked is left for the next pass to refuse.
    """
    workflows = steps.lock_workflows(conn, [*(job.id for job in resolved), *failed])
    held = job_actions.hold_files(conn, {file for job in resolved for file in job.files})
    whole = [job for job in resolved if held.issuperset(job.files)]
    ready = {job for (job,) in conn.execute(STORE_ARGUMENTS, [json_text(whole)])}
    job_actions.link_files(conn, [job for job in whole if job.id in ready])
    errors = [{"id": job, "error": error} for job, error in failed.items()]
    dead = [job for (job,) in conn.execute(transitions.FAIL_STEP, [json_text(errors)])] if errors else []
    steps.settle(conn, workflows, dead)
    notify(conn)
    return len(ready) + len(dead)
