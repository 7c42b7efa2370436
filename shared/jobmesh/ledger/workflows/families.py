"""Finds the jobs that are cancelled, replayed or deleted together because one added the others."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.workflows.steps import STEP_DROPPED, STEP_SKIPPED

# OFFSET 0 keeps the subquery an index lookup. If one parent has most of the table's children, a join would
# compare each child with every other.
DESCENDANTS = """
    WITH RECURSIVE below (id) AS (
        SELECT id FROM jobmesh.jobs WHERE parent = ANY (%s)
        UNION
        SELECT child.id
        FROM below, LATERAL (SELECT id FROM jobmesh.jobs WHERE parent = below.id OFFSET 0) AS child
    )
    SELECT id FROM below
"""

# The steps `s` of the durable job `p` whose children a replay of `p` reads: those that still wait, and the
# one whose failure ended it.
_NEEDS_CHILDREN = "(s.state = 'waiting' OR (p.error ->> 'job' = ANY (s.children)) IS TRUE)"

# A job that called `self.replace` ends as its children do. It has no steps for them.
_REPLACEMENT = "p.memo -> 'replaced_by'"

# The children that were cancelled with their parent, and those of a parent that a child's failure ended. A
# child whose failure its parent handled has no link, nor has one whose step `from_step` has deleted.
# `child_lists` is materialized, or a step's array would be searched once for each child in it.
REPLAY_LINKS = f"""
    WITH parents AS MATERIALIZED (
        SELECT id FROM jobmesh.jobs WHERE id = ANY (ARRAY(
            SELECT DISTINCT parent FROM jobmesh.jobs
            WHERE workflow = ANY (%s) AND state IN ('dead', 'cancelled')))
          AND (state IN ('dead', 'cancelled')) IS TRUE
    ), child_lists AS MATERIALIZED (
        SELECT p.id AS parent, p.state, list.*,
               bool_or(p.error ->> 'job' = ANY (list.children)) OVER (PARTITION BY p.id) IS TRUE
                   AS child_failed
        FROM parents JOIN jobmesh.jobs p ON p.id = ANY (ARRAY[parents.id]), LATERAL (
            SELECT s.children, s.name, s.occurrence, {_NEEDS_CHILDREN}, s.state = 'failed'
            FROM jobmesh.task_steps s WHERE s.job = p.id AND s.kind = 'run'
            UNION ALL
            SELECT ARRAY(SELECT id FROM jobmesh.jobs WHERE parent = p.id), NULL, NULL, true, false
            WHERE {_REPLACEMENT} IS NOT NULL
        ) AS list (children, step, occurrence, is_needed, step_failed)
    ), started AS MATERIALIZED (
        SELECT parent, state, step, occurrence, is_needed, step_failed, child_failed,
               unnest(children) COLLATE "C" AS child
        FROM child_lists
    )
    SELECT started.parent, child.id, started.step, started.occurrence, child_failed,
           is_needed AND coalesce(child.error ->> 'type', '') NOT IN ('{STEP_SKIPPED}', '{STEP_DROPPED}')
    FROM started JOIN jobmesh.jobs child ON child.id = ANY (ARRAY[started.child])
    WHERE CASE WHEN child_failed THEN is_needed AND child.state IN ('dead', 'cancelled')
               ELSE started.state = 'cancelled' AND child.state = 'cancelled' AND NOT step_failed END
"""

# Each child whose outcome a replay of one of the given jobs reads. The child may have been deleted.
_NEEDED_CHILDREN = f"""
    SELECT p.id AS parent, needed.* FROM jobmesh.jobs p, LATERAL (
        SELECT unnest(s.children) COLLATE "C", s.name, s.occurrence, s.position
        FROM jobmesh.task_steps s WHERE s.job = p.id AND s.kind = 'run' AND {_NEEDS_CHILDREN}
        UNION ALL
        SELECT child #>> '{{}}', NULL, NULL, NULL
        FROM jsonb_path_query(({_REPLACEMENT})::jsonb, 'strict $.** ? (@.type() == "string")') AS child
        WHERE child #>> '{{}}' NOT LIKE '<several retries:%%'  -- `retry_jobs.RETRY_MARKER`, which is no id.
    ) AS needed (child, step, occurrence, position)
    WHERE p.id = ANY (%(parents)s) AND (p.workflow IS NOT NULL AND p.state IN ('dead', 'cancelled')) IS TRUE
"""

DELETED_CHILDREN = f"""
    SELECT DISTINCT ON (parent) parent, child, step, occurrence FROM ({_NEEDED_CHILDREN}) AS needed
    WHERE (SELECT true FROM jobmesh.jobs WHERE id = needed.child) IS NULL ORDER BY parent, position
"""

PARENTS = "SELECT DISTINCT parent FROM jobmesh.jobs WHERE id = ANY (%s) AND (parent IS NOT NULL) IS TRUE"


@dataclass(frozen=True, slots=True)
class ReplayLink:
    """A dead or cancelled child that a replay of its dead or cancelled parent requeues too."""

    parent: str
    child: str
    step: str | None
    """With `occurrence`: the durable step that started the child. None for the child of `self.replace`."""
    occurrence: int | None
    child_failed: bool
    """A child's failure ended the parent, so a replay of the child requeues the parent too."""
    is_required: bool
    """The parent fails again unless the child is replayed."""


class ReplayFamilies:
    """The links between the dead and cancelled parents and children of some workflows."""

    def __init__(self, conn: Connection, workflows: Sequence[str]) -> None:
        self._links_by_parent: dict[str, list[ReplayLink]] = defaultdict(list)
        self._link_by_child: dict[str, ReplayLink] = {}
        for row in conn.execute(REPLAY_LINKS, [list(workflows)]) if workflows else ():
            link = ReplayLink(*row)
            self._links_by_parent[link.parent].append(link)
            self._link_by_child[link.child] = link

    def add_parents(self, ids: Iterable[str], excluded: Container[str] = ()) -> set[str]:
        """Return `ids` and the ancestors that they ended. The walk stops before an `excluded` job."""

        def get_parents(job_id: str) -> list[str]:
            link = self._link_by_child.get(job_id)
            return [link.parent] if link and link.child_failed else []

        return _traverse_links(ids, get_parents, excluded)

    def add_children(self, ids: Iterable[str], excluded: Container[str] = ()) -> set[str]:
        """Return `ids` and their linked descendants. The walk stops before an `excluded` job."""

        def get_children(job_id: str) -> list[str]:
            return [link.child for link in self._links_by_parent.get(job_id, ())]

        return _traverse_links(ids, get_children, excluded)

    def propagate_refusals(self, refusals: Mapping[str, str]) -> dict[str, str]:
        """Return `refusals`, with one for each ancestor that would fail again without a refused job."""
        propagated = dict(refusals)
        for job_id, reason in sorted(refusals.items()):
            link = self._link_by_child.get(job_id)
            while link and link.is_required and link.parent not in propagated:
                message = f"it needs its descendant job {job_id}, which can't be replayed ({reason})"
                propagated[link.parent] = message + _format_from_step_hint(link.step, link.occurrence)
                link = self._link_by_child.get(link.parent)
        return propagated


def descendants(conn: Connection, ids: Sequence[str]) -> list[str]:
    """Return the children of these jobs, their children, and so on."""
    return [job for (job,) in conn.execute(DESCENDANTS, [list(ids)])] if ids else []


def find_replay_refusals(conn: Connection, ids: Sequence[str]) -> dict[str, str]:
    """Map each of `ids` whose replay needs a child that has been deleted to the reason."""
    return {
        parent: f"it needs its child job {child}, which was deleted{_format_from_step_hint(step, occurrence)}"
        for parent, child, step, occurrence in conn.execute(DELETED_CHILDREN, {"parents": list(ids)})
    }


def find_dependent_parents(conn: Connection, ids: Set[str]) -> set[str]:
    """Return the dead and cancelled jobs outside `ids` whose replay needs one of `ids`."""
    parents = [parent for (parent,) in conn.execute(PARENTS, [list(ids)]) if parent not in ids]
    rows = conn.execute(_NEEDED_CHILDREN, {"parents": parents}) if parents else ()
    return {parent for parent, child, *_ in rows if child in ids}


def cancel_descendants(conn: Connection, parents: Sequence[str], *, running: bool) -> list[str]:
    """Cancel the jobs that these cancelled ones added. Returns those that ended, for `steps.settle`."""
    if not (ids := descendants(conn, parents)):
        return []
    conn.execute(transitions.REQUEST_CANCEL if running else transitions.CANCEL_IF_UNSTARTED, [ids])
    return [job for (job,) in conn.execute(transitions.CANCEL, [json_text([{"id": job} for job in ids])])]


def _format_from_step_hint(step: str | None, occurrence: int | None) -> str:
    if step is None:
        return ""
    arguments = f"from_step={step!r}" + (f" and occurrence={occurrence}" if occurrence != 1 else "")
    return f": replay it with {arguments} to start new children"


def _traverse_links(
    ids: Iterable[str], get_neighbours: Callable[[str], list[str]], excluded: Container[str]
) -> set[str]:
    visited: set[str] = set()
    pending = list(ids)
    while pending:
        job_id = pending.pop()
        if job_id not in visited and job_id not in excluded:
            visited.add(job_id)
            pending += get_neighbours(job_id)
    return visited
