"""Deletes jobs and dead letters on request, leaving nothing of what a job was given or made."""

from collections.abc import Sequence

from jobmesh.errors import NotFound
from jobmesh.ledger.connection import Connection, transactional
from jobmesh.ledger.records import ClientRecord
from jobmesh.ledger.workflows import families, steps

# A replay locks a step's workflow before the step, and so does this.
_LOCK_WORKFLOWS = """
    SELECT id FROM jobmesh.workflows
    WHERE id = ANY(ARRAY(SELECT workflow FROM jobmesh.jobs WHERE id = ANY(%s))) ORDER BY id FOR UPDATE
"""

_LOCK_ENDED = """
    SELECT id FROM jobmesh.jobs j
    WHERE id = ANY(%s) AND (finished_at IS NOT NULL) IS TRUE AND NOT EXISTS (
        SELECT FROM jobmesh.jobs step WHERE step.workflow = j.workflow AND step.finished_at IS NULL)
    ORDER BY id FOR UPDATE
"""

_LOCK_FILES = """
    SELECT id FROM jobmesh.files
    WHERE id = ANY(ARRAY(SELECT file FROM jobmesh.job_files WHERE job = ANY(%s))) ORDER BY id FOR UPDATE
"""

# A statement after the lock, so that it sees every job that took a file up before it.
_DROP_FILES = """
    UPDATE jobmesh.files f SET state = 'deleted'
    WHERE id = ANY(%s) AND NOT EXISTS (SELECT FROM jobmesh.job_files link WHERE link.file = f.id)
      AND NOT EXISTS (SELECT FROM jobmesh.schedule_files link WHERE link.file = f.id)
"""

_DROP_EMPTY_WORKFLOWS = """
    DELETE FROM jobmesh.workflows w
    WHERE id = ANY(%s) AND (SELECT true FROM jobmesh.jobs WHERE workflow = w.id LIMIT 1) IS NULL
"""

_DELETE_DEAD_LETTER = """
    DELETE FROM jobmesh.dead_letters d
    WHERE id = %s AND (%s OR EXISTS (SELECT FROM jobmesh.jobs j WHERE j.id = d.job AND j.client = %s))
"""


@transactional
def delete_jobs(conn: Connection, ids: Sequence[str]) -> list[str]:
    """Delete those of these jobs that have ended, whoever owns them, and return all deleted ids.

    A step is deleted only once its whole workflow has ended. Its descendants are deleted with it.

    Attempts, logs and dead letters go with a job, and so do its files unless another job has them too.
    """
    workflows = [workflow for (workflow,) in conn.execute(_LOCK_WORKFLOWS, [list(ids)])]
    ended = [job_id for (job_id,) in conn.execute(_LOCK_ENDED, [list(ids)])]
    deleted = plan_deletion(conn, workflows, ended)
    files = [file_id for (file_id,) in conn.execute(_LOCK_FILES, [deleted])]
    steps.orphan_successors(conn, deleted)
    conn.execute("DELETE FROM jobmesh.jobs WHERE id = ANY(%s)", [deleted])
    conn.execute(_DROP_EMPTY_WORKFLOWS, [workflows])
    conn.execute(_DROP_FILES, [files])
    return deleted


def plan_deletion(conn: Connection, workflows: Sequence[str], ids: Sequence[str]) -> list[str]:
    """Return the jobs that deleting the ended jobs `ids`, which belong to `workflows`, erases."""
    return list(dict.fromkeys([*ids, *(families.descendants(conn, ids) if workflows else ())]))


def delete_dead_letter(conn: Connection, client: ClientRecord, letter_id: str) -> None:
    """Delete a dead letter that the client may see, or raise `NotFound`."""
    is_id = letter_id.isascii() and letter_id.isdigit() and len(letter_id) < 19
    if (
        not is_id
        or not conn.execute(_DELETE_DEAD_LETTER, [int(letter_id), client.admin, client.name]).rowcount
    ):
        raise NotFound(f"there is no dead letter {letter_id!r}")
