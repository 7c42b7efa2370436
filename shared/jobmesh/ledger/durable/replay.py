"""Replays a durable task from one of its steps."""

from jobmesh.errors import Conflict, Invalid
from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.durable import compensation
from jobmesh.ledger.jobs import job_actions, output, replay
from jobmesh.routes import Overrides

FORGET = """
    DELETE FROM jobmesh.task_steps WHERE job = %(job)s AND position >= (
        SELECT min(position) FROM jobmesh.task_steps
        WHERE job = %(job)s AND name = %(name)s AND occurrence = %(occurrence)s)
    RETURNING CASE WHEN kind = 'run' THEN children END, output_count
"""


def get_from_step_refusal(conn: Connection, job_id: str) -> str | None:
    """Return the reason why a job cannot be replayed from any of its steps, or None if it can."""
    _, error_message = job_actions.check_transition(conn, job_id, "replay", "replayed")
    for check in replay.JOB_CHECKS:
        error_message = error_message or check(conn, [job_id]).get(job_id)
    return error_message


@transactional
def from_step(conn: Connection, job_id: str, name: str, occurrence: int, overrides: Overrides) -> None:
    """Replay a job without this step and the later ones. Raises `Conflict` or `Invalid`."""
    job_actions.lock_jobs(conn, [job_id])
    if error_message := get_from_step_refusal(conn, job_id):
        raise Conflict(error_message)
    compensation.allow_replay(conn, job_id)
    forgotten = conn.execute(FORGET, {"job": job_id, "name": name, "occurrence": occurrence}).fetchall()
    if not forgotten:
        which = f" {occurrence} times" if occurrence > 1 else ""
        raise Invalid({"from_step": f"the job has not reached a step {name!r}{which}"})
    if output_counts := [count for _, count in forgotten if count is not None]:
        output.forget_replayable(conn, job_id, min(output_counts))
    replay.replay_job(conn, job_id, overrides)
    # Those steps will start new children, so the replay must not leave the old ones revived.
    if children := [child for child_ids, _ in forgotten for child in child_ids or ()]:
        job_actions.cancel(conn, children)
