"""Records how attempts ended. That takes the attempt's token, so a stale worker changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Literal

from jobmesh.ledger import transitions
from jobmesh.ledger.connection import Connection, json_rows, json_text, transact
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.ledger.records import FINAL_STATES, State
from jobmesh.ledger.workflows import families, steps, waiting
from jobmesh.ledger.workflows.retry_jobs import RetryJobs, add_retry_jobs, find_jobs_at_max_attempts

Kind = Literal[
    "succeeded",
    "failed",
    "timed_out",
    "retried",
    "snoozed",
    "cancelled",
    "released",
    "lost",
    "declined",
    "unstarted",
    "waiting",
]

# A file is linked to the job that keeps it. In a batch, another job may have written it.
PUBLISH_FILES = """
    WITH kept AS (SELECT * FROM json_to_recordset(%s) AS kept (job text, file text)), written AS (
        UPDATE jobmesh.files SET state = 'ready'
        WHERE id = ANY (ARRAY(SELECT file FROM kept)) AND state <> 'deleted' RETURNING id
    )
    INSERT INTO jobmesh.job_files (job, file)
    SELECT job, file FROM kept WHERE file = ANY (ARRAY(SELECT id FROM written)) ON CONFLICT DO NOTHING
"""

# An attempt whose lease ran out is `lost`, or `released` with an error. Its worker ended any other.
RECORDED = """
    SELECT given.token, j.state FROM json_to_recordset(%s) AS given (id text, token bigint, attempt int)
    JOIN jobmesh.jobs j ON j.id = ANY (ARRAY[given.id]) AND j.attempt = given.attempt
    JOIN jobmesh.attempts a ON a.job = j.id AND a.number = j.attempt
    WHERE a.worker = %s AND a.outcome <> 'lost' AND (a.outcome <> 'released' OR a.error IS NULL)
"""

DISCARD_FILES = "UPDATE jobmesh.files SET state = 'deleted' WHERE id = ANY (%s) AND state = 'pending'"


@dataclass(slots=True)
class Outcome:
    """How an attempt ended. Text fields other than `id` and `kind` hold JSON."""

    id: str
    token: int
    kind: Kind
    in_workflow: bool
    result: str | None = None
    error: str | None = None
    delay_seconds: float = 0
    memo: str | None = None
    detail: str | None = None
    args: str | None = None
    """With `positional`: new arguments for a retry."""
    positional: str | None = None
    progress: float | None = None
    status: str | None = None
    log: str | None = None
    files: list[str] = field(default_factory=list)
    version: str | None = None
    """The version of the app that declined the job. Its task never started, so that counts as no attempt."""
    crashed: bool = False
    """The attempt was lost with its own child process, while the rest of the worker ran on."""
    wait: waiting.Wait | None = None
    """What the job waits for, if its kind is `waiting`. Its children are also added after a success."""
    retry_jobs: RetryJobs | None = None
    """With `wait`: the retries that the job also waits for."""
    dropped: list[str] = field(default_factory=list)
    """The names of later steps of its workflow that must not run."""
    in_bundle: bool = False
    """It came in a bundle, and has no message to reject, so the dispatcher publishes its dead letter."""
    held_seconds: float | None = None
    """How long it waited for a slot after it was claimed ahead."""

    @property
    def has_consequences(self) -> bool:
        """Whether recording it also changes a workflow, files or steps, and so needs a transaction."""
        return self.in_workflow or bool(self.files) or self.wait is not None


def parameters(
    outcomes: Sequence[Outcome], dead_letter_within: timedelta, lapsed_by: datetime | None = None
) -> dict[str, object]:
    """Build the parameters of `transitions.END_ATTEMPT`."""
    flat = (replace(one, wait=None, retry_jobs=None) if one.wait else one for one in outcomes)
    rows = json_rows(sorted(flat, key=attrgetter("id"))).decode()
    return {"outcomes": rows, "dead_letter_within": dead_letter_within, "lapsed_by": lapsed_by}


def recorded_earlier(conn: Connection, jobs: Sequence[ClaimedJob], worker: str) -> dict[int, State]:
    """Return, by token, the states of those jobs whose outcome was committed though the reply was lost."""
    given = [{"id": job.id, "token": job.token, "attempt": job.attempt} for job in jobs]
    return dict(conn.execute(RECORDED, [json_text(given), worker]).fetchall())


def record(
    conn: Connection,
    outcomes: Sequence[Outcome],
    dead_letter_within: timedelta,
    lapsed_by: datetime | None = None,
) -> dict[int, State]:
    """Commit outcomes, with their files and next steps. Returns the new state for each token that held.

    A job that goes dead gets `dead_letter_within` for its rejected message to reach the archive.
    With `lapsed_by`, an outcome counts only if the lease had run out by then.
    """

    def end_attempts(ending: Sequence[Outcome]) -> dict[int, State]:
        values = parameters(ending, dead_letter_within, lapsed_by)
        return dict(conn.execute(transitions.END_ATTEMPT, values).fetchall())

    def with_consequences() -> dict[int, State]:
        in_workflows = [one for one in outcomes if one.in_workflow]
        workflows = steps.lock_workflows(conn, [one.id for one in in_workflows]) if in_workflows else []
        states = end_attempts(_enforce_max_attempts(conn, outcomes))
        held = {token for token, state in states.items() if state in ("succeeded", "waiting")}
        if kept := [
            {"job": one.id, "file": file} for one in outcomes if one.token in held for file in one.files
        ]:
            conn.execute(PUBLISH_FILES, [json_text(kept)])
        if dropped := [file for one in outcomes if one.token not in held for file in one.files]:
            conn.execute(DISCARD_FILES, [dropped])
        dropped_steps: dict[str, steps.Cause] = {}
        for one in outcomes:
            if one.wait and one.wait.jobs and one.token in held:
                waiting.add_children(conn, one.id, one.wait)
            if one.dropped and one.token in states:
                dropped_steps |= steps.dropped_by(conn, one.id, one.dropped)
        ended = [one.id for one in in_workflows if states.get(one.token) in FINAL_STATES]
        cancelled = [one.id for one in in_workflows if states.get(one.token) == "cancelled"]
        ended += families.cancel_descendants(conn, cancelled, running=True)
        steps.settle(conn, workflows, ended, dropped_steps)
        # After `settle`, which would count down a child of this batch that the new count leaves out.
        for one in outcomes:
            if one.wait and states.get(one.token) == "waiting":
                retry_ids = add_retry_jobs(conn, one.id, one.retry_jobs) if one.retry_jobs else []
                waiting.begin(conn, one.id, replace(one.wait, awaited=[*one.wait.awaited, *retry_ids]))
        return states

    if any(one.has_consequences for one in outcomes):
        return transact(conn, with_consequences)
    return end_attempts(outcomes)


def _enforce_max_attempts(conn: Connection, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Turn a wait for retries that `max_attempts` forbids into one retry, which makes the job dead.

    The job keeps its arguments and memo, so that a replay requests the same retries again.
    """
    retrying_ids = [outcome.id for outcome in outcomes if outcome.retry_jobs and outcome.kind == "waiting"]
    exhausted_ids = find_jobs_at_max_attempts(conn, retrying_ids)
    return [
        replace(outcome, kind="retried", memo=None) if outcome.id in exhausted_ids else outcome
        for outcome in outcomes
    ]
