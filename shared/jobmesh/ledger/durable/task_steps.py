"""Saves and loads the steps of a durable task. Saving takes the attempt's token, and is safe to repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from jobmesh.ledger.connection import Connection, json_text

Kind = Literal["step", "sleep", "event", "run", "call"]
StepState = Literal["waiting", "retrying", "succeeded", "failed", "timed_out"]

MAX_STEPS = 10_000
MAX_STORED_BYTES = 32 * 2**20
TOO_LARGE = (
    f"would take the job's steps and events past their limit of {MAX_STORED_BYTES // 2**20} MiB: "
    "save large values as files"
)

_GIVEN = """
    given AS MATERIALIZED (
        SELECT job, token, step.* FROM json_to_recordset(%s) AS held (job text, token bigint, step json),
        json_to_record(held.step) AS step (
            position int, name text, occurrence int, kind text, state text, result text, error text,
            size int, tries int, attempt int, wait_seconds float8, children text[], result_ids json,
            run_seconds float8, digest text, finish_position int, output_count int))
"""

_UPSERT = """
    INSERT INTO jobmesh.task_steps (
        job, position, name, occurrence, kind, state, result, error, size, tries, attempt, children,
        result_ids, digest, finish_position, output_count, started_at, wake_at, finished_at)
    SELECT job, position, name, occurrence, kind, state, result::json, error::json, size, tries, attempt,
           children, result_ids, digest, finish_position, output_count,
           now() - make_interval(secs => run_seconds), now() + make_interval(secs => wait_seconds),
           CASE WHEN state NOT IN ('waiting', 'retrying') THEN now() END
    FROM {}
    ON CONFLICT (job, position) DO UPDATE
    SET state = excluded.state, result = excluded.result, error = excluded.error, size = excluded.size,
        tries = excluded.tries, attempt = excluded.attempt, wake_at = excluded.wake_at,
        finished_at = excluded.finished_at, digest = excluded.digest,
        finish_position = excluded.finish_position, output_count = excluded.output_count
"""

# The lock keeps the next attempt from being claimed, and so from loading its steps, before this commits.
SAVE = f"""
    WITH {_GIVEN}, held AS MATERIALIZED (
        SELECT given.* FROM given
        JOIN jobmesh.jobs j ON j.id = ANY (ARRAY[given.job]) AND j.token = given.token FOR SHARE OF j
    ), saved AS ({_UPSERT.format("held")})
    SELECT token FROM held
"""

SAVE_UNCHECKED = f"WITH {_GIVEN} {_UPSERT.format('given')}"

COLUMNS = """
    position, name, occurrence, kind, state, result::text, error::text, size, tries, attempt,
    extract(epoch FROM wake_at - clock_timestamp())::float8, children, result_ids, digest,
    finish_position, output_count, is_optional
"""

LOAD = f"SELECT {COLUMNS} FROM jobmesh.task_steps WHERE job = %s ORDER BY position"

FIND = f"SELECT {COLUMNS} FROM jobmesh.task_steps WHERE job = %s AND position = %s"


@dataclass(slots=True)
class TaskStep:
    """One step of a durable task."""

    position: int
    """Numbers the job's steps in the order in which they first began."""
    name: str
    occurrence: int
    """Numbers the steps that share a name, from 1."""
    kind: Kind
    state: StepState = "waiting"
    result: str | None = None
    """JSON text."""
    error: str | None = None
    """JSON text."""
    size: int = 0
    """The bytes of the result and the error."""
    tries: int = 0
    attempt: int = 0
    """The job's attempt that last saved it."""
    wait_seconds: float | None = None
    """How long its sleep, timeout or backoff lasts, from the moment when it is saved or loaded."""
    children: list[str] | None = None
    result_ids: Any = None
    """Those of `children` whose results make up the step's: one id, or nested lists of ids."""
    digest: str | None = None
    """Identifies the arguments. None in a step that revision 0002 stored."""
    finish_position: int | None = None
    """If it ran beside the task's own coroutine: when it finished, on the scale of `position`."""
    output_count: int | None = None
    """How many pieces the job had emitted outside its steps when this one was last saved."""
    is_optional: bool = False
    """It is a call that followed a forgotten failure, so a resumption need not reach it."""
    run_seconds: float = 0

    @property
    def finished(self) -> bool:
        """Whether it has its outcome."""
        return self.state not in ("waiting", "retrying")


@dataclass(frozen=True, slots=True)
class HeldStep:
    """A step to save, with the job and the token of the attempt that ran it."""

    job: str
    token: int
    step: TaskStep


def save(conn: Connection, steps: Sequence[HeldStep]) -> set[int]:
    """Commit steps in one statement, and return the tokens that still held their jobs."""
    return {token for (token,) in conn.execute(SAVE, [json_text(sorted(steps, key=attrgetter("job")))])}


def save_unchecked(conn: Connection, job_id: str, steps: Sequence[TaskStep]) -> None:
    """Save steps in a transaction that has checked the attempt's token itself."""
    conn.execute(SAVE_UNCHECKED, [json_text([{"job": job_id, "step": step} for step in steps])])


def find(conn: Connection, job_id: str, position: int) -> TaskStep | None:
    """Return one step, if it is stored."""
    row = conn.execute(FIND, [job_id, position]).fetchone()
    return TaskStep(*row) if row else None


def load(conn: Connection, job_id: str) -> list[TaskStep]:
    """Return a job's steps, in order."""
    return [TaskStep(*row) for row in conn.execute(LOAD, [job_id])]
