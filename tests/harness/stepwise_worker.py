"""Runs an app's jobs in this process, one attempt at a time, on a real ledger and with no broker."""

import json
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from harness import ledger_driver, servers
from harness.ledger_driver import LEASE
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.durable import step_views, task_events
from jobmesh.ledger.jobs import outcomes, output, views
from jobmesh.ledger.records import ClientRecord
from jobmesh.runtime.execution import execute
from jobmesh.runtime.output import AttemptOutput, OutputWriter
from jobmesh.submission import Intake
from jobmesh_dispatcher.step_resolver import resolve_references

ADMIN = ClientRecord("internal", True, False, [], [], [], b"")


@contextmanager
def stepwise_worker(app):
    """Give the app a fresh ledger, with its types registered, and yield a `StepwiseWorker` for it."""
    with (
        servers.fresh_database() as url,
        connect(url) as conn,
        TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("JOBMESH_DATABASE_URL", url)
        patch.setenv("JOBMESH_FILES_URL", f"file://{folder}")
        patch.delenv("JOBMESH_URL", raising=False)
        ledger_driver.register(conn, app.main, {name: {} for name in app.job_types()}, app=app.main)
        try:
            yield StepwiseWorker(app, conn, Path(folder))
        finally:
            app.ledger.close()
            for cached in ("settings", "ledger", "files", "_on_ledger", "_usual_gateway"):
                vars(app).pop(cached, None)


class StepwiseWorker:
    """Plays the dispatcher and a worker with one slot. A job is an id or a result handle."""

    def __init__(self, app, conn, folder):
        self.conn = conn
        self._intake = Intake(app.settings)
        self._folder = folder
        self._runner = CeleryRunner(app, "stepwise")

    def claim(self, job):
        """Start an attempt, without running its task yet."""
        return ledger_driver.start(self.conn, _id(job))

    def execute(self, claimed):
        """Run an attempt's task, and return its outcome without committing that."""
        writer, source = OutputWriter(), AttemptOutput(claimed.id, claimed.token)

        def report(kind, value):
            if kind == "output":
                writer.add(source, value)

        outcome = execute(self._runner, claimed, self._folder, report)
        writer.write(self.conn)
        return outcome

    def commit(self, outcome):
        """Commit an outcome, and return the job's new state."""
        return outcomes.record(self.conn, [outcome], LEASE).get(outcome.token)

    def attempt(self, job):
        """Run one attempt of a job, and return the job's new state."""
        return self.commit(self.execute(self.claim(job)))

    def ready(self):
        """Let the dispatcher's passes run, and return the ids of the jobs that could start now."""
        admission.promote_due(self.conn, 1000)
        resolve_references(self.conn, self._intake)
        query = "SELECT id FROM jobmesh.jobs WHERE stage = 'ready' ORDER BY seq"
        return [job for (job,) in self.conn.execute(query)]

    def drain(self, job):
        """Run jobs until none is due, and return this one."""
        while ready := self.ready():
            self.attempt(ready[0])
        return self.job(job)

    def skip(self, seconds):
        """Move every timer and event this far into the past."""
        for table, column in [
            ("jobs", "wake_at"),
            ("jobs", "run_at"),
            ("task_steps", "wake_at"),
            ("task_events", "created_at"),
        ]:
            self.conn.execute(
                f"UPDATE jobmesh.{table} SET {column} = {column} - make_interval(secs => %s)"
                f" WHERE {column} IS NOT NULL",
                [seconds],
            )

    def send(self, job, name, data=None):
        """Send a job an event."""
        task_events.send(self.conn, ADMIN, _id(job), name, json.dumps(data))

    def job(self, job):
        """Return a job as the API would show it."""
        return views.job(self.conn, ADMIN, _id(job))

    def steps(self, job):
        """Return a job's steps as the API would show them."""
        return step_views.page(self.conn, ADMIN, _id(job), 20_000, 0)[0]

    def get_output(self, job):
        """Return the values that a job has emitted."""
        return [json.loads(piece.data) for piece in output.page(self.conn, _id(job), 0)]

    def children(self, job):
        """Return the ids of a job's children, oldest first."""
        query = "SELECT id FROM jobmesh.jobs WHERE parent = %s ORDER BY seq"
        return [child for (child,) in self.conn.execute(query, [_id(job)])]

    def clear(self):
        """Delete every job."""
        self.conn.execute("DELETE FROM jobmesh.workflows")
        self.conn.execute("DELETE FROM jobmesh.jobs")


def _id(job):
    return job if isinstance(job, str) else job.id
