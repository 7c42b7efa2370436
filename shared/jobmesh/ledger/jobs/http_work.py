"""Finds the jobs that a worker over HTTP may claim, and those that it holds.

Such a worker gets no message from the broker. It takes its queue's admitted jobs from the ledger, and from
there on uses the same claims and outcomes as any worker.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
from typing import NamedTuple

from jobmesh.ledger import large_reads, transitions
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.jobs import claim_records, claims, outcomes
from jobmesh.ledger.jobs.claims import Claim, ClaimedJob
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.notifications import notify

# A claim takes its first job whatever its size, and more while their arguments fit.
MAX_CLAIM_BYTES = 8 * 2**20

_IN_QUEUE = "stage = 'admitted' AND queue = %(queue)s"

# Tokens follow from the claim's secret seed, so a repeated claim finds the jobs that it has started.
_TOKEN = "hashtextextended(id || ' ' || dispatch, %(seed)s)"

_OFFERS = f"""
    SELECT id, dispatch, {_TOKEN}, {transitions.RUNS_ALONE}, type, max_attempts,
           {large_reads.size_of("args", "positional")}
"""

_CLAIM_ORDER = "ORDER BY priority DESC, marked_at, run_at, seq"

_NEXT = f"""
    {_OFFERS} FROM (
        SELECT * FROM jobmesh.jobs WHERE {_IN_QUEUE} AND type = ANY (%(types)s) AND token IS NULL
        {_CLAIM_ORDER} LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    ) AS next
"""

_STARTED = f"{_OFFERS} FROM jobmesh.jobs WHERE {_IN_QUEUE} AND token = {_TOKEN} {_CLAIM_ORDER}"

_BUSY = f"""
    SELECT count(*), coalesce(bool_or({transitions.RUNS_ALONE}), false) FROM jobmesh.jobs
    WHERE {_IN_QUEUE} AND token IS NOT NULL AND worker = %(worker)s
"""

# Any rule would do that picks the same live worker each time.
_WORKER_TO_EMPTY = """
    SELECT name FROM jobmesh.workers WHERE queue = %s AND lease_until > now() AND %s = ANY (types)
    ORDER BY hashtext(name || %s) LIMIT 1
"""

_CLAIMABLE = """
    SELECT queue, type, count(*) FROM jobmesh.jobs
    WHERE stage = 'admitted' AND queue = ANY (%s) AND token IS NULL GROUP BY queue, type
"""

# In the order of `HeldJob`'s fields.
_HELD = """
    SELECT j.id, j.token, queue, type, client, worker, attempt, workflow IS NOT NULL, cancel_requested,
           sensitive, extract(epoch FROM now() - started_at)::float8, timeout_seconds
    FROM jobmesh.jobs j
"""

_HELD_BY_TOKEN = f"""
    {_HELD}, json_to_recordset(%s) AS given (id text, token bigint)
    WHERE j.id = ANY (ARRAY[given.id]) AND j.token = given.token
"""

_HELD_BY_WORKER = f"{_HELD} WHERE {_IN_QUEUE} AND token IS NOT NULL AND worker = %(worker)s"

_PAST_TIME_LIMIT = f"""
    {_HELD} WHERE stage = 'admitted' AND queue = ANY (ARRAY(SELECT name FROM jobmesh.queues WHERE over_http))
      AND token IS NOT NULL AND started_at + make_interval(secs => timeout_seconds) < now()
    LIMIT %s
"""

_ARGUMENTS = "SELECT json_build_array(args, positional) FROM jobmesh.jobs WHERE id = %s"

_WRITTEN = "SELECT id FROM jobmesh.files WHERE job = %s AND token = %s AND id = ANY (%s)"

_USES_FILE = """
    SELECT FROM jobmesh.job_files WHERE job = %(job)s AND file = %(file)s
    UNION ALL SELECT FROM jobmesh.files WHERE id = %(file)s AND job = %(job)s AND token = %(token)s
"""


class _Offer(NamedTuple):
    """An admitted job that the claim has locked, or that an earlier copy of the claim started."""

    id: str
    dispatch: int
    token: int
    alone: bool
    type: str
    max_attempts: int | None
    size: int


class StartedJob(NamedTuple):
    """A job that a claim has started."""

    job: ClaimedJob
    max_attempts: int | None
    is_repeat: bool
    """An earlier try of the same claim started it."""


@dataclass(frozen=True, slots=True)
class HeldJob:
    """A running attempt."""

    id: str
    token: int
    queue: str
    type: str
    client: str
    worker: str
    attempt: int
    in_workflow: bool
    cancel_requested: bool
    sensitive: bool
    run_seconds: float
    timeout_seconds: float | None


@transactional
def claim(
    conn: Connection, *, queue: str, types: list[str], worker: str, limit: int, seed: int, lease: timedelta
) -> list[StartedJob] | None:
    """Start up to `limit` of a queue's admitted jobs, the most urgent first. A revoked one is cancelled.

    Returns None if no job could be started. Once a claim with this `seed` has started jobs, a repeat starts
    no more, and returns those of its attempts that still hold their jobs.
    """
    is_repeat = claim_records.lock_and_detect_repeat(conn, queue, seed)
    parameters = {"queue": queue, "types": types, "limit": limit, "seed": seed}
    offers = list(map(_Offer._make, conn.execute(_STARTED if is_repeat else _NEXT, parameters).fetchall()))
    if offers and not is_repeat:
        offers = _limit_size(_with_isolation(conn, offers, queue, worker))
    if not offers:
        return [] if is_repeat else None
    large_reads.expect(lambda: sum(offer.size for offer in offers))
    started = claims.claim(conn, [Claim(one.id, one.dispatch, one.token) for one in offers], worker, lease)
    if revoked := [started.pop(token) for token, job in list(started.items()) if job.revoked]:
        cancelled = [Outcome(job.id, job.token, "cancelled", job.workflow is not None) for job in revoked]
        outcomes.record(conn, cancelled, lease)
    notify(conn)
    if not is_repeat:
        if not started:
            return None
        claim_records.record_claim(conn, queue, seed)
    return [
        StartedJob(started[one.token], one.max_attempts, is_repeat) for one in offers if one.token in started
    ]


def _limit_size(offers: list[_Offer]) -> list[_Offer]:
    """Return the first offer, and the next ones up to `MAX_CLAIM_BYTES` in total."""
    total_sizes = accumulate(offer.size for offer in offers)
    return offers[: max(1, sum(total_size <= MAX_CLAIM_BYTES for total_size in total_sizes))]


def _with_isolation(conn: Connection, offers: list[_Offer], queue: str, worker: str) -> list[_Offer]:
    """Keep a job that runs alone apart from the worker's other jobs. One worker empties itself for it."""
    busy, runs_one_alone = _busy(conn, queue, worker)
    if runs_one_alone:
        return []
    isolated = next((one for one in offers if one.alone), None)
    if isolated is None:
        return offers
    if not busy:
        return [isolated]
    chosen = conn.execute(_WORKER_TO_EMPTY, [queue, isolated.type, isolated.id]).fetchone()
    return [] if chosen in (None, (worker,)) else [one for one in offers if not one.alone]


def _busy(conn: Connection, queue: str, worker: str) -> tuple[int, bool]:
    [(count, alone)] = conn.execute(_BUSY, {"queue": queue, "worker": worker})
    return count, alone


def count_held(conn: Connection, queue: str, worker: str) -> int:
    """Count the jobs that a worker holds."""
    return _busy(conn, queue, worker)[0]


def claimable(conn: Connection, queues: list[str]) -> dict[tuple[str, str], int]:
    """Count the admitted jobs that wait for a claim, by queue and type."""
    return {(queue, job_type): count for queue, job_type, count in conn.execute(_CLAIMABLE, [queues])}


def held(conn: Connection, attempts: Sequence[tuple[str, int]]) -> list[HeldJob]:
    """Return those of the attempts, each a job's id and a token, that still hold their jobs."""
    given = json_text([{"id": job, "token": token} for job, token in attempts])
    return [HeldJob(*row) for row in conn.execute(_HELD_BY_TOKEN, [given]).fetchall()]


def held_by(conn: Connection, queue: str, worker: str) -> list[HeldJob]:
    """Return a worker's running attempts."""
    return [HeldJob(*row) for row in conn.execute(_HELD_BY_WORKER, {"queue": queue, "worker": worker})]


def past_time_limit(conn: Connection, limit: int) -> list[HeldJob]:
    """Return attempts of workers over HTTP that have run for longer than their jobs allow."""
    return [HeldJob(*row) for row in conn.execute(_PAST_TIME_LIMIT, [limit])]


def arguments(conn: Connection, job: HeldJob) -> object:
    """Return a job's named and positional arguments."""
    return conn.execute(_ARGUMENTS, [job.id]).fetchall()[0][0]


def written_files(conn: Connection, job: HeldJob, ids: list[str]) -> list[str]:
    """Return those of the files that this attempt wrote."""
    return [file for (file,) in conn.execute(_WRITTEN, [job.id, job.token, ids])]


def uses_file(conn: Connection, job: HeldJob, file_id: str) -> bool:
    """Tell whether the job's arguments name a file, or this attempt wrote it."""
    return conn.execute(_USES_FILE, {"job": job.id, "token": job.token, "file": file_id}).rowcount > 0
