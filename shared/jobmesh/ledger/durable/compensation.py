"""Reads the failure that ended a durable job's last attempt, and decides whether the job resumes at it.

Steps that ran after the failure may have undone earlier work or replaced the failed step. They are called
compensation here. A job that has any never runs the failed step again, except by a replay with `from_step`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.jobs import output

# The key of a `Failure` in the job's memo.
FAILURE_KEY = "durable_failure"
# Revision 0002 stored only `[position, attempt]` of the failed step, under this key.
POSITION_KEY = "durable_failed_at"
MEMO_KEYS = [FAILURE_KEY, POSITION_KEY]

FIND_FAILED = """
    SELECT id, memo FROM jobmesh.jobs
    WHERE id = ANY (%s) AND state IN ('dead', 'cancelled') AND memo::text LIKE '%%"durable_fail%%'
"""

# Gathered steps follow the failed one in `position` too, but began before it had finished.
FIND_LATER_STEPS = """
    SELECT failed.name, bool_or(later.kind IN ('step', 'run') AND later.position > failed.position),
           array_agg(later.position)
    FROM jobmesh.task_steps failed JOIN jobmesh.task_steps later ON later.job = failed.job AND (
        later.position = failed.position
        OR later.position > failed.position AND later.started_at >= failed.finished_at)
    WHERE failed.job = %s AND failed.position = %s AND failed.attempt <= %s GROUP BY failed.name
"""

FIND_OUTPUT_COUNT = """
    SELECT min(output_count) FROM jobmesh.task_steps
    WHERE job = %(job)s AND position = ANY (%(positions)s) AND attempt <= %(attempt)s
"""

# A step with children keeps them, because a replay runs only those that failed.
FORGET_STEPS = """
    WITH deleted AS (
        DELETE FROM jobmesh.task_steps
        WHERE job = %(job)s AND position = ANY (%(positions)s) AND attempt <= %(attempt)s AND children IS NULL
    )
    UPDATE jobmesh.task_steps
    SET state = 'waiting', error = NULL, size = 0, finished_at = NULL, finish_position = NULL
    WHERE job = %(job)s AND position = ANY (%(positions)s) AND attempt <= %(attempt)s AND children IS NOT NULL
"""

MARK_OPTIONAL = """
    UPDATE jobmesh.task_steps SET is_optional = true
    WHERE job = %(job)s AND position = ANY (%(positions)s) AND attempt <= %(attempt)s
"""

SET_MEMO = "UPDATE jobmesh.jobs SET memo = %s WHERE id = %s"


@dataclass(frozen=True, slots=True)
class Failure:
    """The failure that ended an attempt."""

    step_name: str | None
    """None if the task's own code raised the exception."""
    attempt: int
    is_compensated: bool
    positions: list[int]
    """The failed steps, the waits that followed them, and the calls that handled them."""
    optional_positions: list[int] = field(default_factory=list)
    """The other calls that followed them. The job may make these again or not, and never repeats them."""

    def describe_refusal(self) -> str:
        """Return the reason why a job with a compensated failure cannot resume at the failed step."""
        subject = "the task" if self.step_name is None else f"the step {self.step_name!r}"
        return (
            f"steps ran after {subject} had failed, and may have undone earlier work: "
            "replay with from_step set to the first step that must run again"
        )


def get_failure(memo: Mapping[str, Any]) -> Failure | None:
    """Return the failure under `FAILURE_KEY` in a job's `memo`, if there is one."""
    return Failure(**memo[FAILURE_KEY]) if FAILURE_KEY in memo else None


def read_failure(conn: Connection, job_id: str, memo: Mapping[str, Any]) -> Failure | None:
    """Return the failure that the job's `memo` records under either key, if there is one."""
    if POSITION_KEY in memo:
        position, attempt = memo[POSITION_KEY]
        if row := conn.execute(FIND_LATER_STEPS, [job_id, position, attempt]).fetchone():
            return Failure(row[0], attempt, row[1], row[2])
    return get_failure(memo)


def forget_failure(conn: Connection, job_id: str, memo: Mapping[str, Any]) -> None:
    """Make the job resume at the failure in `memo`, unless it was compensated. This is safe to repeat."""
    if (failure := read_failure(conn, job_id, memo)) and not failure.is_compensated:
        parameters = {"job": job_id, "positions": failure.positions, "attempt": failure.attempt}
        [(output_count,)] = conn.execute(FIND_OUTPUT_COUNT, parameters)
        if output_count is not None:
            output.forget_replayable(conn, job_id, output_count, failure.attempt)
        conn.execute(FORGET_STEPS, parameters)
        conn.execute(MARK_OPTIONAL, parameters | {"positions": failure.optional_positions})


def find_replay_refusals(conn: Connection, ids: Sequence[str]) -> dict[str, str]:
    """Map each ended job in `ids` whose failure was compensated to the reason why it needs `from_step`."""
    return {job_id: failure.describe_refusal() for job_id, _, failure in _find_compensated(conn, ids)}


def allow_replay(conn: Connection, job_id: str) -> None:
    """Turn a compensated failure into a handled one, which stays stored and no longer prevents a replay."""
    for _, memo, _ in _find_compensated(conn, [job_id]):
        remaining = {key: value for key, value in memo.items() if key not in MEMO_KEYS}
        conn.execute(SET_MEMO, [json_text(remaining), job_id])


def _find_compensated(conn: Connection, ids: Sequence[str]) -> Iterator[tuple[str, dict[str, Any], Failure]]:
    for job_id, memo in conn.execute(FIND_FAILED, [list(ids)]).fetchall():
        if (failure := read_failure(conn, job_id, memo)) and failure.is_compensated:
            yield job_id, memo, failure
