"""Claims jobs for a worker, and renews their leases.

The worker makes each attempt's token, so every statement here is safe to repeat.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text, transact
from jobmesh.ledger.dispatch import admission, limits
from jobmesh.ledger.notifications import notify
from jobmesh.routes import full_name

STILL_OPEN = f"SELECT j.id, j.queue, j.type, j.app FROM jobmesh.jobs j, {transitions.OPEN_CLAIMS}"

WITHDRAW = f"UPDATE jobmesh.jobs j SET marked_at = NULL FROM {transitions.OPEN_CLAIMS}"

RENEW = """
    UPDATE jobmesh.jobs j
    SET lease_until = now() + %s, claimed_ahead = false, progress = coalesce(held.progress, j.progress),
        status = coalesce(held.status::json, j.status), log = coalesce(held.log::json, j.log)
    FROM json_to_recordset(%s) AS held (id text, token bigint, progress real, status text, log text)
    WHERE j.id = ANY (ARRAY[held.id]) AND j.token = held.token
    RETURNING j.token, j.cancel_requested
"""

HOLD = "SELECT FROM jobmesh.jobs WHERE id = %s AND token = %s FOR SHARE"

_by_id = attrgetter("id")  # Everyone who locks several jobs does so in this order.


@dataclass(frozen=True, slots=True)
class Claim:
    """A worker's request to start the job that a message names, under a new token."""

    id: str
    dispatch: int
    token: int
    ahead: bool = False
    """No slot is free for it yet."""


@dataclass(slots=True)
class ClaimedJob:
    """A job whose attempt has started, with all that a worker needs to run it."""

    id: str
    token: int
    type: str
    queue: str
    client: str
    tenant: str
    created_at: datetime
    attempt: int
    retries: int
    priority: int
    sensitive: bool
    timeout_seconds: float | None
    workflow: str | None
    waited_seconds: float
    args: str
    positional: str | None
    options: dict[str, Any] | None
    memo: dict[str, Any] | None
    revoked: bool | None = None
    """Its id was revoked before it was submitted."""


@dataclass(frozen=True, slots=True)
class Renewal:
    """A held job, with whatever its task has reported since the last renewal. Text fields hold JSON."""

    id: str
    token: int
    progress: float | None = None
    status: str | None = None
    log: str | None = None


def parameters(claims: Sequence[Claim], worker: str, lease: timedelta, app: str | None) -> dict[str, object]:
    """Build the parameters of `transitions.CLAIM`."""
    return _rows(claims) | {"worker": worker, "lease": lease, "app": app, "rates_checked": False}


def _rows(claims: Sequence[Claim]) -> dict[str, object]:
    return {"claims": json_text(sorted(claims, key=_by_id))}


def claim(
    conn: Connection, claims: Sequence[Claim], worker: str, lease: timedelta, app: str | None = None
) -> dict[int, ClaimedJob]:
    """Start the jobs that a worker of `app` may start, and return them by token.

    A claim that is left out was a duplicate, or its job has been handed back to the dispatcher. Only one that
    is `ahead` may be left open, to be made again for a free slot.
    """

    def take(some: Sequence[Claim], *, rates_checked: bool) -> dict[int, ClaimedJob]:
        rows = conn.execute(
            transitions.CLAIM, parameters(some, worker, lease, app) | {"rates_checked": rates_checked}
        ).fetchall()
        return {row[1]: ClaimedJob(*row) for row in rows}

    def take_within_limits(rest: Sequence[Claim]) -> dict[int, ClaimedJob]:
        rows = conn.execute(STILL_OPEN + "FOR NO KEY UPDATE OF j", _rows(rest)).fetchall()
        conn.execute(
            f"{transitions.DECLINE} AND {transitions.BELONGS_TO_ANOTHER_APP}", _rows(rest) | {"app": app}
        )
        limits_of = {
            job: {("queue", queue), ("type", job_type), ("type", full_name(owner, job_type))}
            for job, queue, job_type, owner in rows
        }
        every = set[tuple[str, str]]().union(*limits_of.values())
        rates = limits.lock(
            conn, *([name for kind, name in every if kind == one] for one in ("queue", "type"))
        )
        allowance = {limit: rate.allowance for limit, rate in rates.items()}
        allowed: dict[str, Claim] = {}
        for one in rest:
            if one.id in limits_of and one.id not in allowed:
                limited = [limit for limit in limits_of[one.id] if limit in allowance]
                if all(allowance[limit] > 0 for limit in limited):
                    allowed[one.id] = one
                    allowance |= {limit: allowance[limit] - 1 for limit in limited}
        started = take(list(allowed.values()), rates_checked=True)
        starts = Counter(limit for job in started.values() for limit in limits_of[job.id] if limit in rates)
        for (scope, name), count in starts.items():
            limits.spend(conn, scope, name, count)
        admission.withdraw(conn, list(limits_of))
        return started

    claimed = take(claims, rates_checked=False)
    rest = [one for one in claims if one.token not in claimed and not one.ahead]
    if rest and still_open(conn, rest):
        claimed |= transact(conn, lambda: take_within_limits(rest))
    return claimed


def still_open(conn: Connection, claims: Sequence[Claim]) -> set[str]:
    """Return the ids of those of these jobs that are still waiting for their claims."""
    return {row[0] for row in conn.execute(STILL_OPEN, _rows(claims))}


def withdraw(conn: Connection, claims: Sequence[Claim]) -> None:
    """Withdraw unstarted jobs, so that the dispatcher sends them again.

    They keep their place in the queue, and these deliveries become duplicates.
    """
    conn.execute(WITHDRAW, _rows(claims))


def decline(conn: Connection, claims: Sequence[Claim]) -> None:
    """Leave jobs of a type that this worker does not know for one that does."""
    conn.execute(transitions.DECLINE, _rows(claims))


def renew(conn: Connection, held: Sequence[Renewal], lease: timedelta) -> dict[int, bool]:
    """Extend the leases of jobs that have started.

    For each token that still holds its job, says whether the job should be cancelled.
    """
    cancels: dict[int, bool] = dict(
        conn.execute(RENEW, [lease, json_text(sorted(held, key=_by_id))]).fetchall()
    )
    if any(one.progress is not None or one.status for one in held):
        notify(conn)
    return cancels


def still_held(conn: Connection, job_id: str, token: int) -> bool:
    """Tell whether an attempt still holds its job. Inside a transaction, that stays so until the commit."""
    return conn.execute(HOLD, [job_id, token]).rowcount == 1
