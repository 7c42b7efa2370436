"""Replays, cancels or deletes every job that matches a filter, one bounded batch in each transaction.

An action also changes jobs that are related to the matches. Those are always in a match's workflow, and one
batch has all the matches of a workflow, so no job is counted twice.
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple

from psycopg import Rollback

from jobmesh.errors import Conflict
from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.history import audit
from jobmesh.ledger.history.audit import Actor
from jobmesh.ledger.jobs import erasure, held_jobs, job_actions, replay, selection
from jobmesh.ledger.jobs.listing import JobFilter
from jobmesh.ledger.workflows import families, steps
from jobmesh.routes import Overrides

Action = Literal["replay", "cancel", "delete"]

JOBS_A_BATCH = 500
# Changing one step may take a look at all of its workflow.
STEPS_A_BATCH = 10_000

# These filters may quote a job's arguments, or confirm a guess of them.
_HIDDEN_FROM_AUDIT = {"error", "error_message_id", "q"}

Change = Callable[[Connection, Sequence[str]], list[str]]

_APPLIES: dict[Action, str] = {
    "replay": transitions.REPLAYABLE,
    "cancel": "j.finished_at IS NULL AND NOT j.cancel_requested",
    "delete": "j.finished_at IS NOT NULL AND w.state IS DISTINCT FROM 'running'",
}

_MATCHES = """
    SELECT j.id, {applies}, j.workflow, coalesce(w.step_count, 0)
    FROM jobmesh.jobs j LEFT JOIN jobmesh.workflows w ON w.id = ANY (ARRAY[j.workflow])
    WHERE {where} ORDER BY j.seq + 0
"""

_LOCK_STILL_MATCHING = """
    SELECT id FROM jobmesh.jobs j WHERE id = ANY (%(ids)s) AND ({matches}) IS TRUE
    ORDER BY id FOR NO KEY UPDATE
"""


@dataclass(slots=True)
class BulkCounts:
    """How many jobs a bulk action changed, and how many it skipped."""

    count: int = 0
    """All jobs that were changed, or would be."""
    related: int = 0
    """The part of `count` that does not match the filter."""
    skipped: int = 0
    """The matches that the action does not change."""
    unreplayable_parents: int = 0
    """The remaining jobs whose replay needs a deleted child."""

    def add_batch(self, matches: Collection[str], changed: Collection[str]) -> None:
        """Count a batch, given its matches and the jobs that it changes."""
        related_count = len(set(changed).difference(matches))
        self.count += len(changed)
        self.related += related_count
        self.skipped += len(matches) - (len(changed) - related_count)


class _Match(NamedTuple):
    id: str
    applies: bool
    workflow: str | None
    step_count: int


@dataclass(frozen=True, slots=True)
class _Batch:
    ids: list[str]
    workflows: list[str]


def count(
    conn: Connection, action: Action, job_filter: JobFilter, max_count: int | None = None
) -> BulkCounts:
    """Count what `apply` would change, and refuse what it would refuse."""
    counts = BulkCounts()
    job_filter = _apply_default_state(action, job_filter)
    for batch, planned in _plan_batches(conn, action, job_filter, counts, max_count):
        counts.add_batch(batch.ids, planned)
        if action == "delete" and batch.workflows:
            counts.unreplayable_parents += len(families.find_dependent_parents(conn, planned))
    return counts


def apply(
    conn: Connection,
    actor: Actor,
    action: Action,
    job_filter: JobFilter,
    max_count: int | None = None,
    routes: Overrides | None = None,
) -> BulkCounts:
    """Change the jobs that match. Each batch commits on its own, so a repeated call does the rest.

    With `max_count`, all the jobs are chosen before the first is changed, so one that comes to match later is
    left alone. Raises `Conflict`, having changed nothing, if there are more.
    """
    job_filter = _apply_default_state(action, job_filter)
    counts = BulkCounts()
    batches = (batch.ids for batch in _select_batches(conn, action, job_filter, counts))
    if max_count is not None:
        batches = _select_within_max_count(conn, action, job_filter, counts, max_count)
    audited_filter = {name: value for name, value in asdict(job_filter).items() if value is not None}
    audited_filter |= dict.fromkeys(audited_filter.keys() & _HIDDEN_FROM_AUDIT, "[hidden]")
    entry = audit.record(conn, actor, f"jobs.{action}", None, {"filter": audited_filter}, count=0)
    functions: dict[Action, Change] = {
        "replay": partial(replay.replay_jobs, overrides=routes),
        "cancel": job_actions.cancel,
        "delete": erasure.delete_jobs,
    }
    for ids in batches:
        limit = None if max_count is None else max_count - counts.count
        changed, parent_count = _change_batch(conn, action, functions[action], job_filter, ids, entry, limit)
        counts.add_batch(ids, changed)
        counts.unreplayable_parents += parent_count
    if action == "cancel":
        held_jobs.wait_for_cancelled(conn)
    return counts


def _apply_default_state(action: Action, job_filter: JobFilter) -> JobFilter:
    """Limit a replay to dead jobs unless the filter has a state or an id: cancelling was a deliberate act."""
    return (
        replace(job_filter, state="dead")
        if action == "replay" and not (job_filter.state or job_filter.id)
        else job_filter
    )


def _select_within_max_count(
    conn: Connection, action: Action, job_filter: JobFilter, counts: BulkCounts, max_count: int
) -> Generator[list[str]]:
    """Select all batches now, without the matches that would be skipped. Raises `Conflict`."""
    encoded_batches = []
    for batch, planned in _plan_batches(conn, action, job_filter, counts, max_count):
        ids = [job_id for job_id in batch.ids if job_id in planned]
        counts.skipped += len(batch.ids) - len(ids)
        if ids:  # One string for a batch takes less than half the memory of its list. No id holds a NUL.
            encoded_batches.append("\0".join(ids))
    return (encoded.split("\0") for encoded in encoded_batches)


def _select_batches(
    conn: Connection, action: Action, job_filter: JobFilter, counts: BulkCounts
) -> Iterator[_Batch]:
    """Yield the matches whose state allows the action, and add the others to `counts.skipped`."""

    def fetch_matches(part: selection.Slice) -> list[_Match]:
        statement = _MATCHES.format(applies=_APPLIES[action], where=part.where)
        return [_Match(*row) for row in conn.execute(statement, part.parameters)]

    def select_applicable(matches: Sequence[_Match]) -> list[str]:
        ids = [match.id for match in matches if match.applies]
        counts.skipped += len(matches) - len(ids)
        return ids

    # Only the workflows that have matches in several slices are remembered, which bounds the memory.
    selected_workflows: set[str | None] = set()
    for part in selection.slices(conn, job_filter):
        matches = [match for match in fetch_matches(part) if match.workflow not in selected_workflows]
        single_jobs = select_applicable([match for match in matches if not match.workflow])
        yield from (_Batch(list(ids), []) for ids in batched(single_jobs, JOBS_A_BATCH, strict=False))
        slice_counts = Counter(match.workflow for match in matches)
        for workflows in _group_workflows(matches, slice_counts):
            step_matches = fetch_matches(selection.slice_workflows(job_filter, workflows))
            selected_workflows.update(Counter(match.workflow for match in step_matches) - slice_counts)
            if ids := select_applicable(step_matches):
                yield _Batch(ids, workflows)


def _group_workflows(
    matches: Sequence[_Match], match_counts: Mapping[str | None, int]
) -> Iterator[list[str]]:
    """Divide the workflows of `matches` into groups that fit a batch. A larger workflow is a group."""
    workflows: list[str] = []
    match_total = step_total = 0
    step_counts = {match.workflow: match.step_count for match in matches if match.workflow}
    for workflow, step_count in step_counts.items():
        match_total, step_total = match_total + match_counts[workflow], step_total + step_count
        if workflows and (match_total > JOBS_A_BATCH or step_total > STEPS_A_BATCH):
            yield workflows
            workflows, match_total, step_total = [], match_counts[workflow], step_count
        workflows.append(workflow)
    if workflows:
        yield workflows


def _plan_batches(
    conn: Connection, action: Action, job_filter: JobFilter, counts: BulkCounts, max_count: int | None
) -> Iterator[tuple[_Batch, set[str]]]:
    """Yield each batch with the jobs that the action would change. Raises `Conflict` past `max_count`."""
    job_count = 0
    taken_key_hashes: set[int] = set()
    for batch in _select_batches(conn, action, job_filter, counts):
        match action:
            case "replay":
                planned = replay.plan_next_batch(conn, batch.workflows, batch.ids, taken_key_hashes)
            case "cancel":
                planned = job_actions.plan_cancellation(conn, batch.ids) if batch.workflows else batch.ids
            case "delete":
                planned = erasure.plan_deletion(conn, batch.workflows, batch.ids)
        job_count += len(planned)
        if max_count is not None and job_count > max_count:
            raise Conflict(
                f"this would change more jobs than the {max_count:,} confirmed, related jobs included, "
                "so nothing was changed: count again"
            )
        yield batch, set(planned)


@transactional
def _change_batch(
    conn: Connection,
    action: Action,
    change: Change,
    job_filter: JobFilter,
    ids: list[str],
    entry: int,
    limit: int | None,
) -> tuple[list[str], int]:
    """Change one batch, testing the filter again under the lock, since a job may have moved on.

    Return the changed ids and the number of unreplayable parents. If the batch has gained related jobs since
    it was counted, and now changes more than `limit` jobs, it is rolled back.
    """
    workflows = steps.lock_workflows(conn, ids)
    statement = _LOCK_STILL_MATCHING.format(matches=job_filter.condition())
    matching = [job for (job,) in conn.execute(statement, job_filter.parameters() | {"ids": ids})]
    parents: set[str] = set()
    if action == "delete" and workflows:
        parents = families.find_dependent_parents(conn, set(erasure.plan_deletion(conn, workflows, matching)))
    with conn.transaction():
        changed = change(conn, matching)
        if limit is not None and len(changed) > limit:
            changed, parents = [], set()
            raise Rollback
    audit.add_to_count(conn, entry, len(changed))
    return changed, len(parents)
