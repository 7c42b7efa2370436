"""Reads ready jobs in the order of their turns: clients take turns, and within each client its tenants do.

A client's turn is one job. A tenant's turn lasts for as many of its client's jobs as its weight.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.dispatch.recent_jobs import RECENT, Bounds

# This matches the predicate of the index `jobs_ready_turns`.
IS_READY = "stage || '' = 'ready'"

_IN_WAIT_LIST = f"{IS_READY} AND queue = query.queue AND lane = query.wait_list AND priority = query.priority"
_OF_CLIENT = f"{_IN_WAIT_LIST} AND client = turn.client"

_CANDIDATE = """
    extract(epoch FROM run_at)::float8, seq, id, queue, lane, type, tenant,
    client || '/' || concurrency_key, concurrency_limit, app, client, losses
"""


def _circle(column: str, condition: str, last: str, last_is_first: str, limit: str) -> str:
    """Build a query for a column's values, in a circle that starts after `last` or at it.

    It costs one index probe for each value. Appending chr(1) to a text gives the very next text.
    """
    start = f"({last} || CASE WHEN {last_is_first} THEN '' ELSE chr(1) END)"

    def first(bounds: str) -> str:
        return f"(SELECT {column} FROM jobmesh.jobs WHERE {condition} AND {bounds} ORDER BY {column} LIMIT 1)"

    return f"""
        WITH RECURSIVE later (name) AS (
            {first(f"{column} >= {start}")}
            UNION ALL SELECT next.* FROM later, LATERAL {first(f"{column} > later.name")} AS next
        ), earlier (name) AS (
            {first(f"{column} < {start}")}
            UNION ALL
            SELECT next.* FROM earlier,
                LATERAL {first(f"{column} > earlier.name AND {column} < {start}")} AS next
        )
        SELECT name FROM later UNION ALL SELECT name FROM earlier LIMIT {limit}
    """


_TENANTS = _circle("tenant", _OF_CLIENT, "turn.tenant", "turn.jobs_left > 0", "turn.share")

# Takes about `turn.share` of one client's jobs: the oldest of each tenant, for as many rounds as that needs.
_JOBS_OF_CLIENT = f"""
    WITH tenants AS MATERIALIZED (
        SELECT * FROM (
            SELECT name, weight, first_turn, sum(first_turn) OVER (ROWS UNBOUNDED PRECEDING) AS so_far
            FROM ({_TENANTS}) AS circle,
            LATERAL (SELECT coalesce(max(weight), 1) FROM jobmesh.tenant_weights
                     WHERE client = turn.client AND tenant = name) AS weighed (weight),
            least(weight, CASE WHEN name = turn.tenant THEN nullif(turn.jobs_left, 0) END) AS first_turn
        ) AS in_order WHERE so_far - first_turn < turn.share
    )
    SELECT job.*, weight FROM tenants, LATERAL (
        SELECT {_CANDIDATE} FROM jobmesh.jobs WHERE {_OF_CLIENT} AND tenant = tenants.name
        ORDER BY run_at, seq
        LIMIT least(turn.share, first_turn + weight * (
            SELECT ceil(greatest(0, turn.share - max(so_far))::float8 / sum(weight)) FROM tenants))) AS job
"""


def _candidates(clients: str) -> str:
    """Build the statement that takes an equal share of jobs from each client that `clients` selects."""
    return f"""
    SELECT found.*
    FROM json_to_recordset(%(queries)s)
        AS query (queue text, wait_list text, priority smallint, client text, count int, turn json),
    LATERAL (
        SELECT name AS client, ceil(query.count::float8 / count(*) OVER ())::int AS share,
               coalesce(query.turn ->> 0, %(tenants)s::jsonb -> query.queue -> name ->> 0, '') AS tenant,
               coalesce(query.turn ->> 1, %(tenants)s::jsonb -> query.queue -> name ->> 1, '0')::int
                   AS jobs_left
        FROM ({clients}) AS clients (name)) AS turn,
    LATERAL ({_JOBS_OF_CLIENT}) AS found
    """


OF_ALL_CLIENTS = _candidates(_circle("client", _IN_WAIT_LIST, "query.client", "false", "query.count"))
OF_ONE_CLIENT = _candidates("SELECT query.client")

# These jobs are few, so it takes as many of each tenant as could be wanted.
AMONG_RECENT = f"""
    WITH {RECENT}
    SELECT {_CANDIDATE}, coalesce(
        (SELECT weight FROM jobmesh.tenant_weights WHERE client = found.client AND tenant = found.tenant), 1)
    FROM (
        SELECT recent.*, query.count,
               row_number() OVER (PARTITION BY recent.queue, lane, recent.client, tenant ORDER BY run_at, seq)
        FROM recent, json_to_recordset(%(queries)s)
            AS query (queue text, wait_list text, priority int, count int)
        WHERE stage = 'ready'
          AND (recent.queue, lane, recent.priority) = (query.queue, query.wait_list, query.priority)) AS found
    WHERE row_number <= count
"""


@dataclass(frozen=True, slots=True)
class CandidateQuery:
    """A request for the next `count` jobs of one priority in one wait list."""

    queue: str
    wait_list: str
    priority: int
    client: str
    """The client whose turn came last."""
    count: int
    turn: TenantTurn | None = None
    """Where the client's tenants are in this wait list, if it keeps turns of its own."""


class Candidate(NamedTuple):
    """A ready job that may be admitted. Candidates sort oldest first."""

    due: float
    seq: int
    id: str
    queue: str
    wait_list: str
    type: str
    tenant: str
    key: str | None
    key_limit: int
    app: str | None
    client: str
    losses: int
    weight: int
    """Its tenant's."""


class TenantTurn(NamedTuple):
    """The tenant that a client's last job belonged to, and how much of its turn remains."""

    tenant: str = ""
    jobs_left: int = 0


@dataclass
class Turns:
    """Remembers whose turn came last among the jobs of one queue and priority."""

    client: str = ""
    tenants: dict[str, TenantTurn] = field(default_factory=dict)
    """By client."""
    behind_limits: dict[str, str] = field(default_factory=dict)
    """The last client of each type's wait list. Other jobs' turns would always lead back to the same one."""

    def last_client(self, wait_list: str) -> str:
        """Return the client after which a wait list is to be read."""
        return self.behind_limits.get(wait_list, self.client)

    def in_order(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Sort jobs by their turns. Each tenant's jobs stay oldest first."""
        of_tenant: Counter[tuple[str, str]] = Counter()
        of_client: Counter[str] = Counter()

        def tenants_turn(job: Candidate) -> tuple[int, bool, str]:
            last = self.tenants.get(job.client) or TenantTurn()
            place = of_tenant[job.client, job.tenant]
            of_tenant[job.client, job.tenant] += 1
            if job.tenant == last.tenant:
                place += max(0, job.weight - last.jobs_left)
            return place // job.weight, job.tenant < last.tenant, job.tenant

        def clients_turn(job: Candidate) -> tuple[int, bool, str]:
            of_client[job.client] += 1
            return of_client[job.client], job.client <= self.client, job.client

        return sorted(sorted(sorted(candidates), key=tenants_turn), key=clients_turn)

    def take(self, job: Candidate) -> None:
        """Record that a job has had its turn."""
        tenant, jobs_left = self.tenants.get(job.client, ("", 0))
        remaining = min(jobs_left, job.weight) if tenant == job.tenant and jobs_left else job.weight
        self.client = job.client
        if job.wait_list.startswith(("type:", "app:")):
            self.behind_limits[job.wait_list] = job.client
        self.tenants[job.client] = TenantTurn(job.tenant, remaining - 1)


def candidates(
    conn: Connection,
    queries: Sequence[CandidateQuery],
    turns: Mapping[str, Turns],
    *,
    one_client: bool = False,
) -> list[Candidate]:
    """Read the jobs that are next, given each queue's turns. With `one_client`, only the named client's."""
    tenants = {queue: one.tenants for queue, one in turns.items()}
    parameters = {"queries": json_text(queries), "tenants": json_text(tenants)}
    rows = conn.execute(OF_ONE_CLIENT if one_client else OF_ALL_CLIENTS, parameters).fetchall()
    return list(map(Candidate._make, rows))


def recent_candidates(conn: Connection, queries: Sequence[CandidateQuery], bounds: Bounds) -> list[Candidate]:
    """Read the jobs that may be next in queues that the bounds do not count as backlogged."""
    rows = conn.execute(AMONG_RECENT, vars(bounds) | {"queries": json_text(queries)}).fetchall()
    return list(map(Candidate._make, rows))
