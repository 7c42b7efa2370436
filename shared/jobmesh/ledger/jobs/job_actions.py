"""Accepts, cancels and expires jobs: the changes that happen outside an attempt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jobmesh.errors import Conflict, Invalid
from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_rows, json_text, transact, transactional
from jobmesh.ledger.jobs import cancellation_feed, unique_keys, views
from jobmesh.ledger.notifications import notify
from jobmesh.ledger.records import Accepted, NewJob
from jobmesh.ledger.workflows import families, steps

# Deleting a file changes its key `live_id`, so this weak lock stops that and holds up nothing else.
HOLD_FILES = "SELECT id FROM jobmesh.files WHERE id = ANY (%s) AND state = 'ready' ORDER BY id FOR KEY SHARE"

# A statement's parameter is copied several times, so a large batch goes in parts.
CHARACTERS_A_STATEMENT = 2**20

LINK_FILES = """
    INSERT INTO jobmesh.job_files (job, file) SELECT * FROM unnest(%s::text[], %s::text[])
    ON CONFLICT DO NOTHING
"""

LOCK = "SELECT FROM jobmesh.jobs WHERE id = ANY (%s) ORDER BY id FOR NO KEY UPDATE"

CANCELLABLE = """
    SELECT id FROM jobmesh.jobs WHERE id = ANY (%s) AND (finished_at IS NULL AND NOT cancel_requested) IS TRUE
"""

# A running job is left to finish: it did not start late.
EXPIRED = """
    SELECT id FROM jobmesh.jobs
    WHERE expires_at <= now() AND (finished_at IS NULL OR sensitive AND coalesce(args, template) IS NOT NULL)
      AND state <> 'running'
    ORDER BY expires_at LIMIT %s
"""

# A debounced call may have given the job a later expiry before it was locked.
STILL_EXPIRED = f"SELECT id FROM jobmesh.jobs j WHERE id = ANY (%s) AND NOT {transitions.NOT_EXPIRED}"

STANDING = f"SELECT state, {transitions.NOT_EXPIRED}, workflow FROM jobmesh.jobs j WHERE id = %s"

# A concurrency key may follow from the arguments, as a webhook's does, and a wait list is named for its key.
ERASE_SENSITIVE = f"""
    UPDATE jobmesh.jobs
    SET args = NULL, positional = NULL, template = NULL, memo = NULL, args_digest = NULL,
        concurrency_key = NULL, unique_key = NULL, lane = '', options = {transitions.ERASED_OPTIONS}
    WHERE id = ANY (%s) AND sensitive AND state IN ('succeeded', 'dead', 'cancelled')
"""

EXPIRY_ERROR = {"type": "Expired", "message": "its expires_at passed before it could start"}


def insert(conn: Connection, jobs: Sequence[NewJob], *, stays_open: bool = False) -> dict[str, Accepted]:
    """Accept all of the jobs or none. A job whose id an earlier request used is left out of the result.

    If a job's unique key is taken, its id maps to the existing job that has the key. `stays_open` means that
    `conn` is in a caller's own transaction, which must not block that job.
    """
    files = {file for job in jobs for file in job.files}
    if not files:
        return _insert(conn, jobs, stays_open)

    def with_files() -> dict[str, Accepted]:
        require_files(conn, files)
        accepted = _insert(conn, jobs, stays_open)
        stored = [
            replace(job, id=one.id)
            for job in jobs
            if (one := accepted.get(job.id)) and (not one.existed or job.debounce_seconds is not None)
        ]
        link_files(conn, stored)
        return accepted

    return transact(conn, with_files)


def hold_files(conn: Connection, files: set[str]) -> set[str]:
    """Keep files from being deleted until the commit, and return those of them that exist."""
    return {file for (file,) in conn.execute(HOLD_FILES, [list(files)])} if files else set()


def require_files(conn: Connection, files: set[str]) -> None:
    """Keep files from being deleted until the commit, or raise `Invalid` if one is gone."""
    if gone := files - hold_files(conn, files):
        raise Invalid({"args": f"there is no file {min(gone)}"})


def link_files(conn: Connection, jobs: Sequence[NewJob]) -> None:
    """Keep the files that each job's arguments name for as long as the job."""
    if links := [(job.id, file) for job in jobs for file in job.files]:
        conn.execute(LINK_FILES, [[job for job, _ in links], [file for _, file in links]])


def _insert(conn: Connection, jobs: Sequence[NewJob], stays_open: bool) -> dict[str, Accepted]:
    if any(job.unique_key for job in jobs):
        return unique_keys.insert(conn, jobs, partial(_insert_rows, conn), stays_open=stays_open)
    return _insert_rows(conn, jobs)


def _insert_rows(conn: Connection, jobs: Sequence[NewJob]) -> dict[str, Accepted]:
    parts: list[list[NewJob]] = [[]]
    size = 0
    for job in jobs:
        if size > CHARACTERS_A_STATEMENT:
            parts.append([])
            size = 0
        parts[-1].append(job)
        size += len(job.args or job.template or "") + len(job.positional or "")

    def each_part() -> dict[str, Accepted]:
        return {
            row[0]: Accepted(*row[:4])
            for part in parts
            for row in conn.execute(transitions.SUBMIT, [json_rows(part)])
        }

    return each_part() if len(parts) == 1 else transact(conn, each_part)


@transactional
def cancel(conn: Connection, ids: Sequence[str], running: bool = True) -> list[str]:
    """Cancel jobs that wait, and with `running` ask those that run to stop.

    Returns all affected ids. Those include descendants and dependent steps, also the ones that are cancelled
    only once a running job has stopped.
    """
    workflows = lock_jobs(conn, ids)
    affected = _find_cancellable(conn, ids) if running else set()
    if workflows and affected:
        affected |= _find_cancellable(conn, families.descendants(conn, list(affected)))
    conn.execute(transitions.REQUEST_CANCEL if running else transitions.CANCEL_IF_UNSTARTED, [list(ids)])
    cancelled = set(_cancel_waiting(conn, ids, workflows, error=None, running=running))
    if workflows and (pending := affected - cancelled):
        affected |= steps.add_dependents(conn, pending)
    return sorted(affected | cancelled)


@transactional
def plan_cancellation(conn: Connection, ids: Sequence[str]) -> list[str]:
    """Return what `cancel` would return, by running it and rolling it back."""
    with conn.transaction(force_rollback=True):
        return cancel(conn, ids)


def _find_cancellable(conn: Connection, ids: Sequence[str]) -> set[str]:
    return {job_id for (job_id,) in conn.execute(CANCELLABLE, [list(ids)])}


def expire(conn: Connection, limit: int) -> int:
    """Cancel jobs that did not start in time, and erase the arguments of the sensitive ones."""
    ids = [job for (job,) in conn.execute(EXPIRED, [limit])]
    if ids:
        transact(conn, lambda: _expire(conn, ids, lock_jobs(conn, ids)))
    return len(ids)


def run_now(conn: Connection, job_id: str) -> None:
    """Make a scheduled or retrying job due at once, or raise `Conflict`. Limits and pauses still apply."""
    if not conn.execute(transitions.RUN_NOW, [job_id]).rowcount:
        _, refusal = check_transition(conn, job_id, "run_now", "run now")
        raise Conflict(refusal or "the job changed meanwhile: try again")
    notify(conn)


def check_transition(
    conn: Connection, job_id: str, transition: str, done: str
) -> tuple[str | None, str | None]:
    """Return a job's workflow, and why its state or its expiry forbids a transition, if it does."""
    row = conn.execute(STANDING, [job_id]).fetchone()
    if row is None:
        raise views.no_job(job_id)
    state, in_time, workflow = row
    sources = transitions.TRANSITIONS[transition].sources
    if state not in sources:
        return workflow, f"the job is {state}, and only a {' or '.join(sorted(sources))} one can be {done}"
    return workflow, None if in_time else f"its expires_at passed, so it can't be {done}"


def lock_jobs(conn: Connection, ids: Sequence[str]) -> list[str]:
    """Lock the jobs in `ids` and their workflows. Return the workflow ids."""
    steps.lock_workflows(conn, ids)
    conn.execute(LOCK, [list(ids)])
    return steps.lock_workflows(conn, ids)  # A job that was ending its attempt may have got one meanwhile.


def _expire(conn: Connection, ids: Sequence[str], workflows: Sequence[str]) -> None:
    ids = [job for (job,) in conn.execute(STILL_EXPIRED, [list(ids)])]
    _cancel_waiting(conn, ids, workflows, EXPIRY_ERROR, running=False)
    conn.execute(ERASE_SENSITIVE, [list(ids)])


def _cancel_waiting(
    conn: Connection,
    ids: Sequence[str],
    workflows: Sequence[str],
    error: dict[str, str] | None,
    *,
    running: bool,
) -> list[str]:
    rows = json_text([{"id": job, "error": error} for job in sorted(ids)])
    cancelled = [job for (job,) in conn.execute(transitions.CANCEL, [rows])]
    descendants = families.cancel_descendants(conn, cancelled, running=running) if workflows else []
    cancellation_feed.record(conn, cancelled)
    dependents = steps.settle(conn, workflows, cancelled + descendants)
    notify(conn)
    return cancelled + descendants + dependents
