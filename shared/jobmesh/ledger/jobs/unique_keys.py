"""Keeps one unended job for each client, type and unique key, and debounces calls to it.

A unique index decides every race. Finding that a key is taken locks nothing, so a caller's open transaction
never holds up the job that has it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from psycopg.errors import UniqueViolation

from jobmesh.errors import LedgerUnavailable
from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.dispatch import successors
from jobmesh.ledger.jobs import unique_requests
from jobmesh.ledger.records import Accepted, NewJob

MAX_INSERT_TRIES = 5

# Bounds the first debounced call for a key with a long history. The next calls mark the older jobs.
MAX_SUPERSEDED_PER_CALL = 10_000

_SAME_TYPE = "client = asked.client AND type = asked.type AND coalesce(app, '') = coalesce(asked.app, '')"

_KEY_COLUMNS = "id text, keys text[], client text, type text, app text, debounced bool"


def _build_holder_query(keys: str) -> str:
    """Build the query for the unended job with one of `keys`. It prefers a successor to its predecessor."""
    return f"""
        SELECT id, state, created_at, run_at FROM jobmesh.jobs
        WHERE unique_key = ANY ({keys}) AND {_SAME_TYPE} AND finished_at IS NULL
        ORDER BY has_successor, seq DESC LIMIT 1
    """


HOLDERS = f"""
    SELECT coalesce((SELECT true FROM jobmesh.jobs WHERE id = asked.id),
                    (SELECT true FROM jobmesh.unique_requests WHERE client = asked.client AND id = asked.id)),
           holder.*
    FROM ROWS FROM (json_to_recordset(%s) AS ({_KEY_COLUMNS})) WITH ORDINALITY AS asked
    LEFT JOIN LATERAL ({_build_holder_query("asked.keys")}) AS holder ON true
    ORDER BY ordinality
"""

ADD_SUCCESSOR = """
    UPDATE jobmesh.jobs SET has_successor = true
    WHERE id = %s AND state NOT IN ('succeeded', 'dead', 'cancelled')
      AND (attempt > 0 OR state NOT IN ('scheduled', 'queued'))
"""

WAIT_FOR_PREDECESSOR = "UPDATE jobmesh.jobs SET lane = %s WHERE id = %s"

# A call that supplies arguments supersedes the key's ended jobs, if the call or the ended job is debounced.
# The flag is on the older job, so it outlasts the newer job's deletion and the erasure of its key.
SUPERSEDE = f"""
    UPDATE jobmesh.jobs SET has_successor = true
    WHERE state IN ('succeeded', 'dead', 'cancelled') AND id = ANY (ARRAY(
        SELECT older.id FROM json_to_recordset(%s) AS asked ({_KEY_COLUMNS}), unnest(keys) AS key, LATERAL (
            SELECT id FROM jobmesh.jobs
            WHERE unique_key = key AND {_SAME_TYPE} AND debounced >= (NOT asked.debounced)
              AND finished_at IS NOT NULL AND NOT has_successor
            ORDER BY debounced DESC, seq DESC LIMIT {MAX_SUPERSEDED_PER_CALL}) AS older))
"""

# A step has no unique key, so the other jobs in a unique job's workflow are its descendants. They work on its
# arguments, and are superseded with it once it has ended.
SUPERSEDED = """
    WITH ended AS MATERIALIZED (
        SELECT id, workflow, has_successor FROM jobmesh.jobs
        WHERE id = ANY (%s) AND state IN ('dead', 'cancelled')
    )
    SELECT id FROM ended WHERE has_successor OR workflow = ANY (ARRAY(
        SELECT workflow FROM jobmesh.jobs
        WHERE workflow = ANY (ARRAY(SELECT workflow FROM ended)) AND has_successor
          AND state IN ('succeeded', 'dead', 'cancelled')))
"""

# Of several ended jobs with one key, only the newest may have it back.
TAKEN = f"""
    SELECT id, holder FROM (
        SELECT asked.id, coalesce(holder.id, first_value(asked.id) OVER same_key) AS holder
        FROM jobmesh.jobs asked
        LEFT JOIN LATERAL ({_build_holder_query("ARRAY[asked.unique_key]")}) AS holder ON true
        WHERE asked.id = ANY (%s) AND (asked.unique_key IS NOT NULL) IS TRUE
          AND asked.state IN ('dead', 'cancelled')
        WINDOW same_key AS (PARTITION BY unique_key, client, type, app ORDER BY has_successor, seq DESC)
    ) AS found
    WHERE holder <> id
"""

SUPERSEDED_REASON = "a newer call with the same unique_key superseded its arguments: submit a new job"

Insert = Callable[[Sequence[NewJob]], dict[str, Accepted]]


class _ConcurrentChangeError(Exception):
    """Another transaction accepted the same request, or deleted the job that it joined."""


def insert(
    conn: Connection, jobs: Sequence[NewJob], insert_rows: Insert, *, stays_open: bool
) -> dict[str, Accepted]:
    """Insert jobs, some with keys. Under the id of one whose key is taken stands the job that has it.

    A job whose id an earlier request used is left out, so a repeated request debounces nothing.
    """
    for _ in range(MAX_INSERT_TRIES):
        # `UniqueViolation`: the job to debounce got a successor after `HOLDERS` read it.
        with suppress(_ConcurrentChangeError, UniqueViolation):
            return _insert_and_record(conn, jobs, insert_rows, stays_open)
    raise LedgerUnavailable(
        f"concurrent requests for one unique_key conflicted {MAX_INSERT_TRIES} times: try again"
    )


@transactional
def _insert_and_record(
    conn: Connection, jobs: Sequence[NewJob], insert_rows: Insert, stays_open: bool
) -> dict[str, Accepted]:
    accepted: dict[str, Accepted] = {}
    pending_jobs = jobs
    while pending_jobs:
        pending_jobs = _try(conn, pending_jobs, insert_rows, accepted)
    keyed_jobs = [job for job in jobs if job.unique_key and job.id in accepted]
    if not unique_requests.record_requests(conn, keyed_jobs, accepted, stays_open=stays_open):
        raise _ConcurrentChangeError
    if stored := [
        job for job in keyed_jobs if job.debounce_seconds is not None or not accepted[job.id].existed
    ]:
        conn.execute(SUPERSEDE, [_encode_keys(stored)])
    return accepted


def _encode_keys(jobs: Sequence[NewJob]) -> str:
    """Encode `jobs` as JSON rows of `_KEY_COLUMNS`."""
    return json_text(
        [
            {
                "id": job.id,
                "keys": [job.unique_key, *(job.equivalent_keys or ())],
                "client": job.client,
                "type": job.type,
                "app": job.app,
                "debounced": job.debounce_seconds is not None,
            }
            for job in jobs
        ]
    )


def _try(
    conn: Connection, jobs: Sequence[NewJob], insert_rows: Insert, accepted: dict[str, Accepted]
) -> list[NewJob]:
    """Add what can be settled now to `accepted`. Returns the jobs whose key has just changed hands."""
    asked = _encode_keys(jobs)
    new: list[NewJob] = []
    again: set[str] = set()
    changing: set[tuple[str | None, ...]] = set()
    predecessors: dict[str, str] = {}
    for job, (id_exists, *holder) in zip(jobs, conn.execute(HOLDERS, [asked]).fetchall(), strict=True):
        key = job.unique_key, job.client, job.type, job.app
        if id_exists:
            continue
        if job.unique_key is None:
            new.append(job)
        elif key in changing:
            again.add(job.id)
        elif holder[0] and (existing := _join(conn, job, Accepted(*holder))):
            accepted[job.id] = replace(existing, existed=True)
        else:
            changing.add(key)
            again.add(job.id)
            if holder[0] is None:
                new.append(job)
            elif conn.execute(ADD_SUCCESSOR, [holder[0]]).rowcount:
                new.append(job)
                predecessors[job.id] = holder[0]
    accepted |= insert_rows(new) if new else {}
    for successor, predecessor in predecessors.items():
        conn.execute(WAIT_FOR_PREDECESSOR, [successors.AFTER + predecessor, successor])
    return [job for job in jobs if job.id in again and job.id not in accepted]


def _join(conn: Connection, job: NewJob, holder: Accepted) -> Accepted | None:
    """Return the holder, debounced if `job` asks for that. None if it is too late to debounce it."""
    if job.debounce_seconds is None:
        return holder
    row = conn.execute(transitions.DEBOUNCE, [json_text(job), holder.id]).fetchone()
    return Accepted(*row[:4]) if row else None


def find_replay_refusals(conn: Connection, ids: Sequence[str]) -> dict[str, str]:
    """Map each ended job in `ids` that is superseded, or whose `unique_key` is taken, to the reason."""
    return {
        job_id: f"the job {holder} has its unique_key: wait for that one to end, or cancel it"
        for job_id, holder in conn.execute(TAKEN, [list(ids)])
    } | {job_id: SUPERSEDED_REASON for (job_id,) in conn.execute(SUPERSEDED, [list(ids)])}
