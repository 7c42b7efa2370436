"""The gateway of a process that has the database's credentials: a worker, or a producer beside it."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jobmesh.celery.producer.gateway import Request, View, borrowed, in_callers_transaction
from jobmesh.errors import Forbidden, JobStopped, LedgerUnavailable, NotFound, QuotaExceeded
from jobmesh.job import RunningJob, running
from jobmesh.ledger import files
from jobmesh.ledger.access import clients, keys
from jobmesh.ledger.connection import Connection, Ledger, json_text, outages, transact
from jobmesh.ledger.history.audit import ON_THE_DATABASE
from jobmesh.ledger.jobs import bulk, claims, erasure, held_jobs, revocations, statuses, views
from jobmesh.ledger.jobs.listing import JobFilter
from jobmesh.ledger.records import INTERNAL_CLIENT, ClientRecord
from jobmesh.ledger.workflows import chords, saved_groups, workflow_views
from jobmesh.ledger.workflows.workflow_actions import NewWorkflow
from jobmesh.schemas.celery import RevocationRequest
from jobmesh.schemas.workflows import WorkflowRequest
from jobmesh.settings import Settings
from jobmesh.submission import Intake, JobRequest, tags, validation
from jobmesh.submission.acceptance import Submission, accept
from jobmesh.submission.references import as_plain_data
from jobmesh.submission.workflows import accept_workflow, prepare_workflow
from jobmesh.telemetry import tracing

FIRST_POLL_SECONDS = 0.005
LONGEST_POLL_SECONDS = 0.2

# As long as the HTTP client's. Every call that is repeated names its jobs by id, so it adds none.
RETRY_SECONDS = 30
RETRY_PAUSE_SECONDS = 0.25

# Its salt is never needed, since every job of a Celery call brings its id.
_INTERNAL = ClientRecord(INTERNAL_CLIENT, True, False, [], [], [], b"")


class LedgerGateway:
    """Implements `Gateway` with SQL, and retries through a short outage or while the client has no room."""

    def __init__(self, ledger: Callable[[], Ledger], settings: Settings) -> None:
        self._ledger = ledger
        self._intake = Intake(settings)

    def submit(self, steps: dict[str, Request], workflow_id: str | None = None) -> str | None:
        """Commit the jobs. A task's jobs are refused if its attempt no longer holds its own job."""
        parent = running.get()
        if parent:
            inherited = {"tenant": parent.tenant} | ({"sensitive": True} if parent.sensitive else {})
            steps = {name: inherited | step for name, step in steps.items()}

        def commit(conn: Connection) -> str | None:
            if parent and not parent.ended and not _still_held(conn, parent):
                raise JobStopped
            _hand_over_files(conn, steps)
            return self.insert(conn, steps, workflow_id)

        if lend := borrowed.get():
            with outages(), lend() as conn:
                return commit(conn)
        return self._retrying(lambda conn: transact(conn, lambda: commit(conn)) if parent else commit(conn))

    def insert(
        self, conn: Connection, steps: dict[str, Request], workflow_id: str | None = None
    ) -> str | None:
        """Validate the steps and store them, as a plain job or a workflow. Returns what `submit` does."""
        client, context, first = _submitting_client(conn), tracing.current_context(), next(iter(steps))
        if len(steps) == 1 and not workflow_id:
            # The last part of a large group may be one step.
            fields = {name: value for name, value in steps[first].items() if name != "canvas"}
            (job,) = _with_running_jobs_tags(conn, [validation.parse(JobRequest, fields)])
            submission = Submission(client, [job], context=context, stays_open=in_callers_transaction())
            (receipt,) = accept(conn, self._intake, submission)
            return receipt.id if receipt.existed else None
        steps = {name: as_plain_data(step) for name, step in steps.items()}
        workflow = validation.parse(WorkflowRequest, {"id": workflow_id or first, "steps": steps})
        tagged = _with_running_jobs_tags(conn, list(workflow.steps.values()))
        workflow = workflow.model_copy(update={"steps": dict(zip(workflow.steps, tagged, strict=True))})
        accept_workflow(conn, self._intake, client, workflow, context=context)
        return None

    def prepare(self, steps: dict[str, Request]) -> NewWorkflow:
        """Validate steps that the running job will add to its own workflow as it ends."""
        plain = {name: as_plain_data(step) for name, step in steps.items()}
        request = validation.parse(WorkflowRequest, {"steps": plain})

        def check(conn: Connection) -> NewWorkflow:
            _hand_over_files(conn, steps)
            return prepare_workflow(conn, self._intake, _acting_client(conn), request, "")

        workflow = self._retrying(check)
        for job in workflow.jobs:
            job.options = {**tracing.current_context(), **(job.options or {})} or None
        return workflow

    def workflow(self, workflow_id: str) -> View | None:
        """Return a workflow, or None if there is none."""
        with self._ledger().connection() as conn, suppress(NotFound):
            return workflow_views.workflow(conn, _acting_client(conn), workflow_id)
        return None

    def job(self, job_id: str, wait_seconds: float = 0) -> View | None:
        """Return a job, after polling for up to `wait_seconds` for it to end."""
        deadline, pause = time.monotonic() + wait_seconds, FIRST_POLL_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            with self._ledger().connection() as conn:
                snapshot = views.snapshots(conn, [job_id]).get(job_id)
            if snapshot and snapshot.ended:
                break
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)
        with suppress(NotFound):
            return self._retrying(
                lambda conn: views.job(conn, _acting_client(conn), job_id),
                0 if wait_seconds else RETRY_SECONDS,
            )
        return None

    def cancel(self, ids: Sequence[str], *, running: bool) -> None:
        """Cancel those of the jobs that belong to the caller."""
        self._retrying(lambda conn: revocations.revoke(conn, _acting_client(conn), ids, {}, running))
        self._retrying(held_jobs.wait_for_cancelled)

    def cancel_stamped(self, stamps: dict[str, list[Any]], *, running: bool) -> None:
        """Cancel the caller's jobs that have any of these stamps."""
        validation.parse(RevocationRequest, {"stamps": stamps})
        self._retrying(lambda conn: revocations.revoke(conn, _acting_client(conn), [], stamps, running))
        self._retrying(held_jobs.wait_for_cancelled)

    def is_revoked_by_stamp(self, job_id: str, stamps: Any) -> bool:
        """Tell whether a job that has these stamps must not run."""
        return self._retrying(lambda conn: revocations.is_revoked_by_stamp(conn, job_id, stamps))

    def added_results(self, body: str) -> list[tuple[int, Any, bool]]:
        """Return the results of the members that were added to a body's chord, as `chords` gives them."""
        return self._retrying(lambda conn: chords.added_results(conn, body))

    def save_group(self, group_id: str, members: Any) -> None:
        """Store a group as the caller's."""
        self._retrying(lambda conn: saved_groups.save(conn, _acting_client(conn), group_id, members))

    def saved_group(self, group_id: str) -> Any:
        """Return a group that the caller may see, or raise `NotFound`."""
        return self._retrying(lambda conn: saved_groups.restore(conn, _acting_client(conn), group_id))

    def cancel_matching(self, wanted: dict[str, Any], *, dry_run: bool = False) -> int:
        """Cancel the caller's jobs that match a filter, and return how many there were."""
        with self._ledger().connection() as conn:
            client = _acting_client(conn)
            matching = JobFilter(client=None if client.admin else client.name, **wanted)
            if dry_run:
                return bulk.count(conn, "cancel", matching).count
            return bulk.apply(conn, ON_THE_DATABASE, "cancel", matching).count

    def set_status(self, job_id: str, status: dict[str, Any]) -> bool:
        """Set the custom state of a job that belongs to the caller, in its transaction if it has lent one."""

        def store(conn: Connection) -> bool:
            if found := bool(_own(conn, [job_id])):
                statuses.set_status(conn, job_id, status)
            return found

        if lend := borrowed.get():
            with outages(), lend() as conn:
                return store(conn)
        return self._retrying(store)

    def delete(self, job_id: str) -> None:
        """Erase the job, if it belongs to the caller and has ended."""
        self._retrying(lambda conn: erasure.delete_jobs(conn, _own(conn, [job_id])))

    def _retrying[T](self, work: Callable[[Connection], T], seconds: float = RETRY_SECONDS) -> T:
        deadline = time.monotonic() + seconds
        while True:
            try:
                with self._ledger().connection() as conn:
                    return work(conn)
            except LedgerUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_PAUSE_SECONDS)
            except QuotaExceeded as error:
                if time.monotonic() + error.retry_after_seconds > deadline:
                    raise
                time.sleep(error.retry_after_seconds)


def _hand_over_files(conn: Connection, steps: dict[str, Request]) -> None:
    if (parent := running.get()) and parent.outputs and not parent.ended:
        text = json_text(steps)
        files.hand_over(conn, [file for file in parent.outputs if file in text], parent.token)


def _still_held(conn: Connection, job: RunningJob) -> bool:
    if borrowed.get() is None:
        return claims.still_held(conn, job.id, job.token)
    # A lock that lasted as long as the task's own transaction would hold up the renewal of every lease.
    with conn.transaction(force_rollback=True):
        return claims.still_held(conn, job.id, job.token)


def _with_running_jobs_tags[R: JobRequest](conn: Connection, requests: list[R]) -> list[R]:
    """Add the tags of the job that submits these. They don't count against a request's own limit."""
    parent = running.get()
    if not (parent and (inherited := views.tags(conn, parent.id))):
        return requests
    return [one.model_copy(update={"tags": tags.inherit(one.tags, [inherited])}) for one in requests]


def _submitting_client(conn: Connection) -> ClientRecord:
    """In the caller's transaction, a process with an API key submits as it would over HTTP."""
    key = os.environ.get("JOBMESH_API_KEY", "").strip() if borrowed.get() and not running.get() else None
    if not key:
        return _acting_client(conn)
    client = keys.authenticate(conn, key)
    if client is None:
        raise Forbidden("the API key in JOBMESH_API_KEY is unknown, expired or revoked")
    if client.disabled:
        raise Forbidden(f"the client {client.name!r} is disabled")
    return client


def _acting_client(conn: Connection) -> ClientRecord:
    """A task acts as its job's client. Which types it starts is its own code's choice, and needs no grant."""
    job = running.get()
    if job is None or job.client == INTERNAL_CLIENT:
        return _INTERNAL
    return replace(clients.get(conn, job.client), types=["*"], disabled=False)


def _own(conn: Connection, ids: Sequence[str]) -> list[str]:
    client = _acting_client(conn)
    origins = views.origins(conn, ids)
    return [job for job, origin in origins.items() if client.admin or origin.client == client.name]
