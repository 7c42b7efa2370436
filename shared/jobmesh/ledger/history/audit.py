"""Records who did what to jobs, queues, schedules and keys. No job's arguments go into this trail."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from jobmesh.ledger import paging
from jobmesh.ledger.connection import Connection, json_text, transactional

RECORD = """
    INSERT INTO jobmesh.audit (actor, key_id, request_id, action, subject, detail, count)
    VALUES (coalesce(%s, 'database:' || session_user), %s, %s, %s, %s, %s, %s)
    RETURNING id
"""

COUNT = "UPDATE jobmesh.audit SET count = count + %s WHERE id = %s"

PRUNE = """
    DELETE FROM jobmesh.audit WHERE id = ANY (ARRAY(
        SELECT id FROM jobmesh.audit WHERE created_at < now() - %s ORDER BY created_at LIMIT %s))
"""

ROWS_A_PASS = 2000


@dataclass(frozen=True, slots=True)
class Actor:
    """Who made a change, and in which request."""

    client: str | None = None
    """None for whoever holds the database's credentials, who is recorded as `database:ROLE`."""
    key_id: str | None = None
    request_id: str | None = None


ON_THE_DATABASE = Actor()


def record(
    conn: Connection,
    actor: Actor,
    action: str,
    subject: str | None,
    detail: Mapping[str, object] | None = None,
    count: int | None = None,
) -> int:
    """Add an entry to the trail, and return its id."""
    parameters = [
        actor.client,
        actor.key_id,
        actor.request_id,
        action,
        subject,
        json_text(detail or {}),
        count,
    ]
    entry: int = conn.execute(RECORD, parameters).fetchall()[0][0]
    return entry


@transactional
def recorded[T](
    conn: Connection,
    actor: Actor,
    action: str,
    subject: str,
    change: Callable[[Connection], T],
    detail: Mapping[str, object] | None = None,
) -> T:
    """Commit a change together with its entry.

    A change to jobs returns a list with an item for each job that it changed, which gives the entry's
    `count`. If the list is empty, there is no entry.
    """
    changed = change(conn)
    if changed != []:
        record(conn, actor, action, subject, detail, len(changed) if isinstance(changed, list) else None)
    return changed


def add_to_count(conn: Connection, entry: int, jobs: int) -> None:
    """Add to the number of jobs that a bulk action's entry reports."""
    conn.execute(COUNT, [jobs, entry])


def page(conn: Connection, wanted: Mapping[str, str], limit: int, before: int) -> paging.Page:
    """Return a page of entries. `wanted` may filter by actor, action and subject, and by text as `q`."""
    columns = "id::text, created_at, actor, key_id, request_id, action, subject, detail, count"
    equal = {name: wanted.get(name) for name in ("actor", "action", "subject")}
    searched = "actor, key_id, request_id, action, subject, detail"
    return paging.read(
        conn, columns, "jobmesh.audit", "id", equal, limit, before, wanted.get("q", ""), searched
    )


def prune(conn: Connection, keep: timedelta) -> int:
    """Delete one batch of entries older than `keep`, and return their number."""
    return conn.execute(PRUNE, [keep, ROWS_A_PASS]).rowcount
