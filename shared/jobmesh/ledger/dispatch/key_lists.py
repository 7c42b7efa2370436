"""Finds the wait lists of concurrency keys, which are too many for a dispatch pass to read them all.

A list is named `key:LIMIT:CLIENT/KEY`. Its jobs stay in it until the dispatcher wakes the next ones, which
moves them back among the jobs that nothing is known to block.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.dispatch.turns import IS_READY

KEY = "key:"

# The `KeyGroup.prefix` of a job's wait list, or null if that is not a key's list.
GROUP_OF_LANE = f"CASE WHEN starts_with(lane, '{KEY}') THEN '{KEY}' || split_part(lane, ':', 2) || ':' END"

# True of the job `j` if an older one of its tenant has yet to be woken. That happens after a woken job was
# cancelled, or while it waits for its tenant's turn.
# It compares only the oldest job: with the comparison in WHERE, PostgreSQL reads the whole list.
WOULD_OVERTAKE = f"""
    j.concurrency_key IS NOT NULL AND (
        SELECT (run_at, seq) < (j.run_at, j.seq) FROM jobmesh.jobs
        WHERE {IS_READY} AND queue = j.queue AND priority = j.priority AND client = j.client
          AND lane = '{KEY}' || j.concurrency_limit || ':' || j.client || '/' || j.concurrency_key
          AND tenant = j.tenant
        ORDER BY run_at, seq LIMIT 1) IS TRUE
"""

FIND = f"""
    SELECT list.queue, list.name, top.priority
    FROM json_to_recordset(%s) AS list (queue text, name text), LATERAL (
        SELECT priority FROM jobmesh.jobs WHERE {IS_READY} AND queue = list.queue AND lane = list.name
        ORDER BY priority DESC LIMIT 1) AS top
"""


def _list_before(name: str) -> str:
    return f"""(
        SELECT queue, lane, priority FROM jobmesh.jobs
        WHERE {IS_READY} AND queue = %(queue)s AND lane > %(prefix)s AND lane < {name}
        ORDER BY lane DESC, priority DESC LIMIT 1)"""


PAGE = f"""
    WITH RECURSIVE lists AS (
        {_list_before("%(before)s")}
        UNION ALL SELECT next.* FROM lists, LATERAL {_list_before("lists.lane")} AS next
    )
    SELECT * FROM lists LIMIT %(count)s
"""


class KeyGroup(NamedTuple):
    """Stands for the wait lists, in one queue, of all the keys that have the same limit."""

    queue: str
    prefix: str
    """Their names without the key."""


class KeyList(NamedTuple):
    """The jobs of one queue that wait for one key."""

    queue: str
    name: str
    priority: int
    """The highest priority among them."""

    @property
    def key(self) -> str:
        """The key, as `CLIENT/KEY`."""
        return self.name.split(":", 2)[2]

    @property
    def client(self) -> str:
        """The client that the key belongs to."""
        return self.key.partition("/")[0]


def name_of(key: str, limit: int) -> str:
    """Name the wait list of a key, given as `CLIENT/KEY`."""
    return f"{KEY}{limit}:{key}"


def find(conn: Connection, names: Sequence[tuple[str, str]]) -> list[KeyList]:
    """Return those of these lists, each a queue and a name, that have any jobs."""
    wanted = [{"queue": queue, "name": name} for queue, name in names]
    return list(map(KeyList._make, conn.execute(FIND, [json_text(wanted)]))) if wanted else []


def page(conn: Connection, group: KeyGroup, before: str | None, count: int) -> list[KeyList]:
    """Return up to `count` of a group's lists in falling order of name, from its last or from `before`."""
    past_the_last = group.prefix[:-1] + ";"  # The character after the colon.
    parameters = group._asdict() | {"before": before or past_the_last, "count": count}
    return list(map(KeyList._make, conn.execute(PAGE, parameters)))
