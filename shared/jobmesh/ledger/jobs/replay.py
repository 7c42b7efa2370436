"""Replays dead and cancelled jobs, and explains why a job cannot be replayed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from psycopg.errors import UniqueViolation

from jobmesh.errors import Conflict
from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_text, transactional
from jobmesh.ledger.durable import compensation
from jobmesh.ledger.jobs import job_actions, owed_results, unique_keys
from jobmesh.ledger.notifications import notify
from jobmesh.ledger.registry import retirement, types
from jobmesh.ledger.workflows import families, steps
from jobmesh.routes import Overrides

EXPIRED_OR_ORPHANED = f"""
    SELECT id, NOT {transitions.NOT_EXPIRED} FROM jobmesh.jobs j
    WHERE id = ANY (%s) AND (NOT {transitions.NOT_EXPIRED}
                             OR state = 'cancelled' AND error ->> 'type' = '{steps.STEP_DELETED}') IS TRUE
"""


KEY_HASHES = """
    SELECT id, hashtextextended(json_build_array(client, app, type, unique_key)::text, 0) FROM jobmesh.jobs
    WHERE id = ANY (%s) AND (unique_key IS NOT NULL) IS TRUE
"""


def _find_expired_or_orphaned(conn: Connection, ids: Sequence[str]) -> dict[str, str]:
    return {
        job_id: "its expires_at passed" if expired else "a step before it was deleted"
        for job_id, expired in conn.execute(EXPIRED_OR_ORPHANED, [list(ids)])
    }


# Each check maps the ids of the ended jobs that it refuses to the reason. The last refusal is the one shown.
# `STEP_CHECKS` read a durable job's stored steps, so a replay with `from_step` can get past them.
STEP_CHECKS = (families.find_replay_refusals, compensation.find_replay_refusals)
JOB_CHECKS = (unique_keys.find_replay_refusals, retirement.find_replay_refusals, _find_expired_or_orphaned)
REPLAY_CHECKS = STEP_CHECKS + JOB_CHECKS


@dataclass(frozen=True, slots=True)
class ReplayPlan:
    """What a replay would do."""

    dependency_counts: dict[str, int]
    """The jobs that it requeues, each with the number of jobs that it must then wait for."""
    causes: dict[str, steps.Cause]
    """The new error of each step that stays cancelled because of another step."""
    refusals: dict[str, str]
    """The reason for each job, requested or related, that is refused."""


@transactional
def replay_jobs(conn: Connection, ids: Sequence[str], overrides: Overrides | None = None) -> list[str]:
    """Requeue the jobs that `plan_replay` selects for `ids`, and return all of their ids.

    Each goes to its type's current queue, after the operator's `overrides`, unless its submitter chose one.
    """
    workflows = job_actions.lock_jobs(conn, ids)
    return _apply_plan(conn, workflows, plan_replay(conn, workflows, ids), overrides)


def _apply_plan(
    conn: Connection, workflows: Sequence[str], plan: ReplayPlan, overrides: Overrides | None
) -> list[str]:
    steps.blame(conn, plan.causes)
    rows = [{"id": job, "blockers": count} for job, count in sorted(plan.dependency_counts.items())]
    queues = types.current_queues(conn, overrides or {})
    try:
        replayed = [job for (job,) in conn.execute(transitions.REPLAY, [json_text(queues), json_text(rows)])]
    except UniqueViolation:
        raise Conflict("another job has taken the unique_key of a job to be replayed") from None
    steps.recount(conn, workflows, replayed)
    owed_results.owe_replayed(conn, replayed)
    notify(conn)
    return replayed


@transactional
def replay_job(conn: Connection, job_id: str, overrides: Overrides | None = None) -> list[str]:
    """Replay one job and return the ids of all requeued jobs, or raise `Conflict` with the reason."""
    workflows = job_actions.lock_jobs(conn, [job_id])
    return _apply_plan(conn, workflows, _plan_single_replay(conn, job_id), overrides)


def get_refusal(conn: Connection, job_id: str) -> str | None:
    """Return the reason why a job cannot be replayed, or None if it can."""
    try:
        _plan_single_replay(conn, job_id)
    except Conflict as conflict:
        return str(conflict)
    return None


def _plan_single_replay(conn: Connection, job_id: str) -> ReplayPlan:
    workflow, reason = job_actions.check_transition(conn, job_id, "replay", "replayed")
    if reason:
        raise Conflict(reason)
    plan = plan_replay(conn, [workflow] if workflow else [], [job_id])
    if job_id not in plan.dependency_counts:
        raise Conflict(
            plan.refusals.get(job_id, "a step before it has not succeeded: replay that one instead")
        )
    return plan


def plan_replay(conn: Connection, workflows: Sequence[str], ids: Sequence[str]) -> ReplayPlan:
    """Select the jobs that a replay of `ids`, which belong to `workflows`, requeues. This changes nothing.

    Those are `ids`, the parents that they ended, their linked children, and the dependents that were
    cancelled because of any of these. `REPLAY_CHECKS` applies to all of them alike.
    """
    links = families.ReplayFamilies(conn, workflows)
    # A parent is requeued for one child, but the refusal of any other child holds for it too.
    relatives = links.add_children(links.add_parents(ids))
    refusals = links.propagate_refusals(find_refusals(conn, relatives))
    selected = links.add_parents(ids, refusals) | links.add_children(ids, refusals)
    dependency_counts, causes = steps.plan_revival(conn, workflows, selected, refusals)
    if refused_dependents := find_refusals(conn, dependency_counts.keys() - relatives):
        refusals |= refused_dependents
        dependency_counts, causes = steps.plan_revival(conn, workflows, selected, refusals)
    return ReplayPlan(dependency_counts, causes, refusals)


def plan_next_batch(
    conn: Connection, workflows: Sequence[str], ids: Sequence[str], taken_key_hashes: set[int]
) -> list[str]:
    """Return the jobs that a replay of `ids` requeues after earlier batches have taken some unique keys.

    The keys that this batch takes are added to `taken_key_hashes`.
    """
    key_hashes: dict[str, int] = dict(conn.execute(KEY_HASHES, [list(ids)]).fetchall())
    ids = [job_id for job_id in ids if key_hashes.get(job_id) not in taken_key_hashes]
    planned = list(plan_replay(conn, workflows, ids).dependency_counts)
    taken_key_hashes.update(key_hashes[job_id] for job_id in planned if job_id in key_hashes)
    return planned


def find_refusals(conn: Connection, ids: Collection[str]) -> dict[str, str]:
    """Map each of `ids` that one of `REPLAY_CHECKS` refuses to the reason."""
    if not ids:
        return {}
    return {job_id: reason for check in REPLAY_CHECKS for job_id, reason in check(conn, sorted(ids)).items()}
