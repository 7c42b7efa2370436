"""Groups dead jobs by their errors, and counts the distinct messages of each group."""

import heapq
import time
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs import error_patterns, selection
from jobmesh.ledger.jobs.listing import JobFilter
from jobmesh.ledger.jobs.views import View
from jobmesh.schemas.bulk import DEFAULT_MESSAGE_LIMIT, MAX_MESSAGE_CHARACTERS

SEARCH_SECONDS = 10.0
MAX_GROUPS = 10_000
# The groups share each of these limits equally. The first bounds the memory, and the second the response.
MAX_COUNTED_MESSAGES = 50_000
MAX_LISTED_MESSAGES = 5_000

# Jobs with the very same message are counted first, so that its pattern is worked out once.
_MESSAGE_COUNTS = """
    SELECT queue, type, error_type, {group_id}, {message_id}, count, first_died_at, last_died_at, id
    FROM (
        SELECT j.queue, j.type, j.error ->> 'type' AS error_type, j.error ->> 'message' AS message,
               count(*), min(j.finished_at) AS first_died_at, max(j.finished_at) AS last_died_at,
               (array_agg(j.id ORDER BY j.finished_at DESC))[1] AS id
        FROM jobmesh.jobs j WHERE {where} GROUP BY 1, 2, 3, 4) AS messages
"""

# Messages can be long, so they are read only for what is listed.
_SAMPLES = "(SELECT id, error ->> 'message' AS message FROM jobmesh.jobs WHERE id = ANY (%(ids)s)) AS samples"

_PATTERNS = f"SELECT id, {error_patterns.pattern_of('message')}, message FROM {_SAMPLES}"

# Both ends are kept, since two long messages may differ only at the last.
_TRUNCATED_MESSAGES = f"""
    SELECT id, CASE WHEN length(message) > 2 * %(half)s
                    THEN left(message, %(half)s - 1) || chr(8230) || right(message, %(half)s) ELSE message END
    FROM {_SAMPLES}
"""


@dataclass(slots=True)
class _Occurrences:
    """The dead jobs that have one message, or that are in one group."""

    count: int
    first_died_at: datetime
    last_died_at: datetime
    sample_job_id: str

    def merge(self, other: _Occurrences | None) -> _Occurrences:
        if other is None:
            return self
        latest = self if self.last_died_at > other.last_died_at else other
        first_died_at = min(self.first_died_at, other.first_died_at)
        return _Occurrences(
            self.count + other.count, first_died_at, latest.last_died_at, latest.sample_job_id
        )


@dataclass(slots=True)
class _Group:
    queue: str
    type: str
    error_type: str | None
    id: str
    total: _Occurrences
    messages: dict[str, _Occurrences]
    has_all_messages: bool = True

    def get_most_frequent(self, limit: int) -> dict[str, _Occurrences]:
        ranked = heapq.nlargest(
            limit, self.messages.items(), key=lambda item: (item[1].count, item[1].last_died_at)
        )
        return dict(ranked)


def of_dead_jobs(
    conn: Connection, job_filter: JobFilter, limit: int, message_limit: int = DEFAULT_MESSAGE_LIMIT
) -> tuple[list[View], bool]:
    """Return the `limit` largest groups, and whether they hold every dead job that matches.

    Each lists up to `message_limit` of its most frequent messages.
    """
    job_filter = replace(job_filter, state="dead")
    groups, complete = _count_groups(conn, job_filter)
    largest_groups = heapq.nlargest(limit, groups, key=lambda group: group.total.count)
    message_limit = min(message_limit, max(1, MAX_LISTED_MESSAGES // max(1, len(largest_groups))))
    listed = [group.get_most_frequent(message_limit) for group in largest_groups]
    rows = conn.execute(_PATTERNS, {"ids": [group.total.sample_job_id for group in largest_groups]})
    samples = {job: {"pattern": pattern, "sample_message": message} for job, pattern, message in rows}
    sample_ids = [occurrences.sample_job_id for messages in listed for occurrences in messages.values()]
    parameters = {"ids": sample_ids, "half": MAX_MESSAGE_CHARACTERS // 2}
    texts: dict[str, str] = dict(conn.execute(_TRUNCATED_MESSAGES, parameters).fetchall())
    base_filter = {name: value for name, value in asdict(job_filter).items() if value is not None}

    def serialize_group(group: _Group, messages: dict[str, _Occurrences]) -> View:
        group_filter = base_filter | {"queue": group.queue, "type": group.type, "error_group": group.id}
        return {
            "queue": group.queue,
            "type": group.type,
            "error_type": group.error_type,
            **asdict(group.total),
            **samples.get(group.total.sample_job_id, {"pattern": None, "sample_message": None}),
            "filter": group_filter,
            "message_count": len(group.messages) if group.has_all_messages else None,
            "messages": [
                {
                    "message": texts.get(occurrences.sample_job_id),
                    **asdict(occurrences),
                    "filter": group_filter | {"error_message_id": message_id},
                }
                for message_id, occurrences in messages.items()
            ],
        }

    return list(map(serialize_group, largest_groups, listed, strict=True)), complete and len(groups) <= limit


def count_by_queue(conn: Connection, client: str) -> dict[str, int]:
    """Count one client's dead jobs in each queue that has some."""
    statement = (
        "SELECT queue, count(*) FROM jobmesh.jobs WHERE stage = 'dead' AND (client = %s) IS TRUE GROUP BY 1"
    )
    return dict(conn.execute(statement, [client]).fetchall())


def _count_groups(conn: Connection, job_filter: JobFilter) -> tuple[list[_Group], bool]:
    """Return the groups of the matching jobs, and whether all of those jobs were counted."""
    deadline = time.monotonic() + SEARCH_SECONDS
    groups: dict[tuple[str, str, str], _Group] = {}
    for part in selection.slices(conn, job_filter):
        if time.monotonic() > deadline or len(groups) > MAX_GROUPS:
            return list(groups.values()), False
        statement = _MESSAGE_COUNTS.format(
            where=part.where,
            group_id=error_patterns.build_group_id("error_type", "message"),
            message_id=error_patterns.build_message_id("error_type", "message"),
        )
        for queue, job_type, error_type, group_id, message_id, *row in conn.execute(
            statement, part.parameters
        ):
            occurrences = _Occurrences(*row)
            if group := groups.get(key := (queue, job_type, group_id)):
                group.total = occurrences.merge(group.total)
                group.messages[message_id] = occurrences.merge(group.messages.get(message_id))
            else:
                groups[key] = _Group(
                    queue, job_type, error_type, group_id, occurrences, {message_id: occurrences}
                )
        _evict_rare_messages(list(groups.values()))
    return list(groups.values()), True


def _evict_rare_messages(groups: list[_Group]) -> None:
    """Keep at most `MAX_COUNTED_MESSAGES`. An evicted message that occurs again is counted from zero."""
    if sum(len(group.messages) for group in groups) <= MAX_COUNTED_MESSAGES:
        return
    # Half of the limit, so that the next slices need no eviction.
    limit = max(1, MAX_COUNTED_MESSAGES // 2 // len(groups))
    for group in groups:
        if len(group.messages) > limit:
            group.messages, group.has_all_messages = group.get_most_frequent(limit), False
