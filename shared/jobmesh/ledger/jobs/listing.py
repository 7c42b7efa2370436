"""Lists pages of jobs, newest first, at a bounded cost.

An index for each filter would tax every write. So a page is looked for among the newest jobs first, then
in a partial index that the dispatcher needs anyway, if one covers the filter, and else in ever older
slices until the time is up.
"""

import json
import time
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from psycopg.errors import QueryCanceled

from jobmesh.ledger import text_search
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import queues
from jobmesh.ledger.jobs import error_patterns, summary_line, views
from jobmesh.ledger.records import ClientRecord, State

FIRST_SLICE = 10_000
LARGEST_SLICE = 160_000
# Arguments and errors may be large, so a search through them starts small.
FIRST_TEXT_SLICE = 100
# This leaves time to read the page and to send it within two seconds.
SEARCH_SECONDS = 1.8
MAX_PAGE_BYTES = 16 * 2**20
NEWEST = 2**63 - 1

_ERROR = "(j.error ->> 'type') || ': ' || coalesce(j.error ->> 'message', '')"

_CONDITIONS = {
    "tag": "j.tags @> ARRAY[%(tag)s::text]",
    "since": "j.created_at >= %(since)s",
    "until": "j.created_at < %(until)s",
    "error_group": f"j.error IS NOT NULL AND {error_patterns.GROUP_ID} = %(error_group)s",
    "error_message_id": f"j.error IS NOT NULL AND {error_patterns.MESSAGE_ID} = %(error_message_id)s",
}


@dataclass(frozen=True)
class JobFilter:
    """The conditions that a job must meet. A field that is None matches every job."""

    id: str | None = None
    client: str | None = None
    state: State | None = None
    type: str | None = None
    queue: str | None = None
    tag: str | None = None
    tenant: str | None = None
    workflow: str | None = None
    schedule: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    # These come last, so that only the jobs that pass the cheap conditions have their errors read.
    error: str | None = None
    """Text within `TYPE: MESSAGE`, in either case."""
    error_message_id: str | None = None
    error_group: str | None = None
    q: str | None = None
    """Text within the id, the arguments or the error, in either case. Never a sensitive job's arguments."""

    @property
    def reads_text(self) -> bool:
        """Whether the condition reads arguments or errors, which may be large."""
        return bool(self.q or self.error or self.error_group or self.error_message_id)

    def condition(self) -> str:
        """Build the SQL condition on the jobs `j`, which takes the named `parameters`."""
        conditions = _CONDITIONS | {
            "error": text_search.condition(_ERROR, "error", self.error or ""),
            "q": _has_text(self.q or ""),
        }
        given = [name for name, value in asdict(self).items() if value is not None]
        return " AND ".join(conditions.get(name, f"j.{name} = %({name})s") for name in given) or "true"

    def parameters(self) -> dict[str, Any]:
        """Return the parameters of `condition`."""
        text = text_search.cleaned(self.q or "")
        return asdict(self) | {
            "error": text_search.pattern(self.error or ""),
            "q": text_search.pattern(text),
            # Arguments are searched as they are stored, where quotes and backslashes are escaped.
            "q_in_json": text_search.pattern(json.dumps(text, ensure_ascii=False)[1:-1]),
        }


def _has_text(typed: str) -> str:
    contains = partial(text_search.condition, text=text_search.cleaned(typed))
    return f"""(
        {contains("j.id", "q")}
        OR NOT j.sensitive
           AND ({contains("j.args::text", "q_in_json")} OR {contains("j.positional::text", "q_in_json")})
        OR j.error IS NOT NULL AND j.state <> 'succeeded' AND {contains(_ERROR, "q")})"""


class _Hit(NamedTuple):
    seq: int
    id: str


# `IS TRUE` and `+ 0` hide a condition from the planner, which holds each statement to its own index.
_CLIENTS = "(SELECT name FROM jobmesh.clients WHERE name = coalesce(%(client)s, name)) c"

_NEWEST_BEFORE = f"""
    SELECT max((SELECT seq FROM jobmesh.jobs WHERE client = c.name AND seq < %(before)s
                ORDER BY client DESC, seq DESC LIMIT 1))
    FROM {_CLIENTS}
"""

_SLICE = f"""
    SELECT hit.* FROM {_CLIENTS}, LATERAL (
        SELECT seq, id FROM jobmesh.jobs j
        WHERE j.client = c.name AND seq >= %(oldest)s AND seq < %(before)s AND ({{matches}}) IS TRUE
        ORDER BY seq DESC LIMIT %(wanted)s) hit
    ORDER BY seq DESC LIMIT %(wanted)s
"""

_TAGGED_SLICE = """
    SELECT seq, id FROM jobmesh.jobs j
    WHERE tags IS NOT NULL AND seq >= %(oldest)s AND seq < %(before)s AND ({matches}) IS TRUE
    ORDER BY seq DESC LIMIT %(wanted)s
"""

_DEAD = f"""
    SELECT hit.* FROM ({queues.with_jobs("dead")} WHERE name = coalesce(%(queue)s, name)) q, LATERAL (
        SELECT seq, id FROM jobmesh.jobs j
        WHERE stage = 'dead' AND j.queue = q.name AND seq >= %(oldest)s AND seq < %(before)s
          AND ({{matches}}) IS TRUE
        ORDER BY seq DESC LIMIT %(wanted)s) hit
    ORDER BY seq DESC LIMIT %(wanted)s
"""


def _within(*indexes: str) -> str:
    """All of the matches in some partial indexes, sorted afterwards."""
    scans = " UNION ALL ".join(
        f"SELECT seq + 0 AS seq, id FROM jobmesh.jobs j WHERE {index} "
        "AND (seq < %(before)s AND {matches}) IS TRUE"
        for index in indexes
    )
    return f"{scans} ORDER BY seq DESC LIMIT %(wanted)s"


_BY_ID = _within("id = %(id)s")
_OF_WORKFLOW = _within("workflow = %(workflow)s")
_BY_STATE = {
    "waiting": _within("workflow IS NOT NULL AND finished_at IS NULL"),
    "scheduled": _within("stage = 'timer'"),
    "retrying": _within("stage = 'timer'"),
    "queued": _within("stage = 'ready'", "stage = 'admitted'", "stage = 'unfilled'"),
    "running": _within("stage = 'admitted'"),
    "dead": _DEAD,
}

_SIZES = f"SELECT id, {views.SUMMARY_BYTES} FROM jobmesh.jobs j WHERE id = ANY(%s)"


def page(
    conn: Connection, client: ClientRecord, wanted: JobFilter, limit: int, before: int = NEWEST
) -> tuple[list[views.View], int | None]:
    """Return summaries of up to `limit` jobs, and the `before` of the next page if there may be one."""
    if not client.admin:
        if wanted.client not in (None, client.name):
            return [], None
        wanted = replace(wanted, client=client.name)
    search = _search_text if wanted.reads_text else _search
    hits, searched_to = search(conn, wanted, limit + 1, before)
    shown = _fitting(conn, hits[:limit])
    following = shown[-1].seq if len(shown) < len(hits) else searched_to
    # A job may have moved on since the search.
    found = views.summaries(conn, client, [hit.id for hit in shown])
    lines = summary_line.read(conn, [hit.id for hit in shown])
    found = [view | {"summary": lines.get(view["id"]) or None} for view in found]
    return [view for view in found if wanted.state in (None, view["state"])], following


def _search(conn: Connection, wanted: JobFilter, count: int, before: int) -> tuple[list[_Hit], int | None]:
    """Up to `count` matches, and where the search stopped if it ran out of time."""
    deadline = time.monotonic() + SEARCH_SECONDS
    hits: list[_Hit] = []
    shortcut = _OF_WORKFLOW if wanted.workflow else _BY_STATE.get(wanted.state or "")
    shortcut = _BY_ID if wanted.id else shortcut
    size = FIRST_SLICE
    while len(hits) < count:
        [(newest,)] = conn.execute(_NEWEST_BEFORE, {"client": wanted.client, "before": before})
        if newest is None:
            break
        if size > FIRST_SLICE and shortcut:
            hits += _look(conn, shortcut, wanted, 0, before, count - len(hits))
            break
        if size > FIRST_SLICE and time.monotonic() > deadline:
            return hits, before
        statement = _TAGGED_SLICE if wanted.tag else _SLICE
        hits += _look(conn, statement, wanted, newest - size, before, count - len(hits))
        before, size = newest - size, min(size * 2, LARGEST_SLICE)
    return hits, None


def _search_text(
    conn: Connection, wanted: JobFilter, count: int, before: int
) -> tuple[list[_Hit], int | None]:
    """Do what `_search` does, for a filter that reads arguments or errors.

    Their size is unknown, so every slice but the first is stopped when the time is up.
    """
    deadline = time.monotonic() + SEARCH_SECONDS
    statement = _DEAD if wanted.state == "dead" else _TAGGED_SLICE if wanted.tag else _SLICE
    hits: list[_Hit] = []
    size = FIRST_TEXT_SLICE
    while len(hits) < count:
        [(newest,)] = conn.execute(_NEWEST_BEFORE, {"client": wanted.client, "before": before})
        if newest is None:
            break
        milliseconds_left = int(1000 * (deadline - time.monotonic()))
        if size > FIRST_TEXT_SLICE and milliseconds_left <= 0:
            return hits, before
        try:
            with conn.transaction():
                if size > FIRST_TEXT_SLICE:
                    conn.execute(f"SET LOCAL statement_timeout = {milliseconds_left}", prepare=False)
                found = _look(conn, statement, wanted, newest - size, before, count - len(hits))
        except QueryCanceled:
            if size == FIRST_TEXT_SLICE:
                raise
            return hits, before
        hits += found
        before, size = newest - size, min(size * 2, LARGEST_SLICE)
    return hits, None


def _look(
    conn: Connection, statement: str, wanted: JobFilter, oldest: int, before: int, count: int
) -> list[_Hit]:
    parameters = wanted.parameters() | {"oldest": oldest, "before": before, "wanted": count}
    return [_Hit(*row) for row in conn.execute(statement.format(matches=wanted.condition()), parameters)]


def _fitting(conn: Connection, hits: list[_Hit]) -> list[_Hit]:
    """The first hit, and as many more as keep the page's results within its size."""
    sizes: dict[str, int] = dict(conn.execute(_SIZES, [[hit.id for hit in hits]]).fetchall())
    total = 0
    for index, hit in enumerate(hits):
        total += sizes.get(hit.id, 0)
        if index and total > MAX_PAGE_BYTES:
            return hits[:index]
    return hits
