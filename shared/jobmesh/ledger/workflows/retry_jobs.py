"""Stores the retries of an attempt that requested several, as children of its job.

A job holds one set of arguments, so each retry becomes a copy of the job with its own arguments and delay.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from psycopg.rows import dict_row

from jobmesh.ids import new_id
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows import waiting

# The key of a job's memo that holds the ids of the children whose outcome it takes over. Replays read it too.
# With retry jobs its value is `[RETRY_MARKER, retry_ids]`, followed by any replacement's ids.
REPLACED_BY = "replaced_by"

# A worker of revision 0002 takes this for the id of a missing child, and fails the job with it as the error.
RETRY_MARKER = "<several retries: replay this job on a worker newer than Jobmesh 0.2.0>"

AT_MAX_ATTEMPTS = "SELECT id FROM jobmesh.jobs WHERE id = ANY (%s) AND retries + 1 >= max_attempts"

READ_PARENT = """
    SELECT type, queue, client, tenant, app, queue_chosen, args::text, positional::text, expires_at, priority,
           max_attempts, timeout_seconds, concurrency_key, concurrency_limit, retries, memo
    FROM jobmesh.jobs WHERE id = %s
"""

SET_RETRIES_AND_MEMO = "UPDATE jobmesh.jobs SET retries = %s, memo = %s::json WHERE id = ANY (%s)"


@dataclass(frozen=True, slots=True)
class RetryCall:
    """One requested retry. `positional` and `args` are JSON text, or both None to keep the job's."""

    delay_seconds: float
    positional: str | None = None
    args: str | None = None


@dataclass(frozen=True, slots=True)
class RetryJobs:
    """The retries that one attempt requested."""

    calls: list[RetryCall]
    options: dict[str, Any]
    memo: str | None
    """JSON text of the memo that each retry starts with."""
    sensitive: bool
    """Their arguments may be sensitive even if the job's are not, as in a batch."""


def find_jobs_at_max_attempts(conn: Connection, job_ids: Sequence[str]) -> set[str]:
    """Return the running jobs in `job_ids` whose `max_attempts` allows no further retry."""
    return {job_id for (job_id,) in conn.execute(AT_MAX_ATTEMPTS, [list(job_ids)])} if job_ids else set()


def add_retry_jobs(conn: Connection, job_id: str, retry_jobs: RetryJobs) -> list[str]:
    """Add the retries as children of a job that has just become `waiting`, and return their ids."""
    [columns] = conn.cursor(row_factory=dict_row).execute(READ_PARENT, [job_id])
    retry_count, memo = columns.pop("retries"), columns.pop("memo") or {}
    columns |= {"options": retry_jobs.options, "sensitive": retry_jobs.sensitive}
    children = [NewJob(id=new_id(), delay_seconds=call.delay_seconds, **columns) for call in retry_jobs.calls]
    for child, call in zip(children, retry_jobs.calls, strict=True):
        if call.args is not None:
            child.positional, child.args = call.positional, call.args
    waiting.add_children(conn, job_id, waiting.Wait(children))
    child_ids = [child.id for child in children]
    conn.execute(SET_RETRIES_AND_MEMO, [retry_count + 1, retry_jobs.memo, child_ids])
    replacement = [memo[REPLACED_BY]] if REPLACED_BY in memo else []
    memo[REPLACED_BY] = [RETRY_MARKER, child_ids, *replacement]
    conn.execute(SET_RETRIES_AND_MEMO, [retry_count, json_text(memo), [job_id]])
    return child_ids
