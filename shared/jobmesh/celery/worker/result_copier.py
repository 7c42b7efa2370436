"""Copies jobs' states to the Celery result backends that other code reads.

Those are the app's own `result_backend`, and JOBMESH_RESULT_BACKEND, where plain Celery producers wait for
adopted jobs. What is owed is a row of the ledger until it has been written, so a crash or an outage only
delays a result.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from math import inf
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, override

import structlog
from celery.app.defaults import DEFAULTS
from celery.exceptions import ImproperlyConfigured

from jobmesh.celery import configured_backend, django_support
from jobmesh.celery.app import Jobmesh
from jobmesh.celery.producer.on_ledger import LedgerGateway
from jobmesh.celery.worker import plain_chords
from jobmesh.celery.worker.result_writer import write_state
from jobmesh.errors import LedgerUnavailable, Misconfigured
from jobmesh.ids import new_id
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs import owed_results, views
from jobmesh.ledger.jobs.owed_results import PLAIN_PRODUCERS, Lease
from jobmesh.ledger.records import State
from jobmesh.runtime import reporting
from jobmesh.runtime.attempt import Attempt

log = structlog.get_logger()

SWEEP_SECONDS = 0.5
SWEEP_ROWS = 2000
ROWS_A_LEASE = 100
LONGEST_PAUSE_SECONDS = 30
CLEANUP_SECONDS = 3600
# How long a worker that has drained waits for its last results to be copied. Another worker copies the rest.
STOP_SECONDS = 2


class BackendFailed(Exception):
    """The backend can't be reached. Its message is only the type of the cause, which may quote a URL."""


class ResultCopier:
    """Writes the states that one backend is owed, from a thread of its own."""

    def __init__(self, app: Jobmesh, name: str, open_backend: Callable[[], Any]) -> None:
        self._app = app
        self._name = name
        self._backend = cache(open_backend)
        self._gateway = LedgerGateway(lambda: app.ledger, app.settings)
        self._changed: SimpleQueue[str | None] = SimpleQueue()
        self._swept_to = ""
        self._answers = False
        self._stopping = False
        self._thread = Thread(target=self._run, name="result-copier", daemon=True)

    def start(self) -> None:
        """Start the thread."""
        reporting.listeners.append(self._on_attempt)
        self._thread.start()

    def stop(self) -> None:
        """Copy the results of the worker's last jobs, if that can be done soon."""
        self._changed.put(None)
        if self._answers:
            self._thread.join(STOP_SECONDS)

    def _on_attempt(self, attempt: Attempt, state: State | None) -> None:
        """Spare a job that has changed in this worker the wait for the sweep to reach it."""
        if state and self._answers:
            self._changed.put(attempt.job.id)

    def _run(self) -> None:
        sweep_at, pause_seconds = 0.0, 0.0
        while not self._stopping:
            changed = self._take_changed(sweep_at - time.monotonic())
            try:
                self._copy(changed)
                if time.monotonic() >= sweep_at:
                    sweep_at = time.monotonic() + (0 if self.sweep() else SWEEP_SECONDS)
                pause_seconds = 0
            except Exception as error:
                if not pause_seconds and not isinstance(error, LedgerUnavailable):
                    log.warning("can't copy results to the result backend yet", error=_type_of(error))
                longest = LONGEST_PAUSE_SECONDS if isinstance(error, BackendFailed) else SWEEP_SECONDS
                pause_seconds = min(max(SWEEP_SECONDS, pause_seconds * 1.5), longest)
                time.sleep(pause_seconds)

    def _take_changed(self, wait_seconds: float) -> list[str]:
        changed = []
        try:
            job_id = self._changed.get(timeout=max(0, wait_seconds))
            while job_id is not None:
                changed.append(job_id)
                job_id = self._changed.get_nowait()
            self._stopping = True
        except Empty:
            pass
        return changed

    def sweep(self) -> int:
        """Copy the next page of what is owed, and return how many jobs that was."""
        try:
            if not self._answers:
                self._check_backend()
            with self._app.ledger.connection() as conn:
                page = owed_results.page(conn, self._name, self._swept_to, SWEEP_ROWS)
            self._swept_to = page[-1] if len(page) == SWEEP_ROWS else ""
            return self._copy(page)
        finally:
            django_support.close_connections()

    def _check_backend(self) -> None:
        """Raise `BackendFailed` unless the backend answers a read."""
        django_support.close_connections()
        try:
            self._backend().get_task_meta("jobmesh-probe", cache=False)
        except Exception as error:
            self._answers = False
            with self._app.ledger.connection() as conn:
                while owed_results.record_failure(conn, self._name, SWEEP_ROWS):
                    pass
            raise BackendFailed(type(error).__name__) from None
        with self._app.ledger.connection() as conn:
            owed_results.record_answer(conn, self._name)
        self._answers = True

    def _copy(self, ids: list[str]) -> int:
        copied = 0
        for start in range(0, len(ids) if self._answers else 0, ROWS_A_LEASE):
            with self._app.ledger.connection() as conn:
                part = ids[start : start + ROWS_A_LEASE]
                lease = owed_results.take(conn, self._name, part, new_id(), self._app.settings.lease)
            if lease.ids:
                copied += self._write(lease)
        return copied

    def _write(self, lease: Lease) -> int:
        """Write each job. One that the backend refuses is put off, and holds up no other."""
        written, failed = [], []
        try:
            for job_id in lease.ids:
                with self._app.ledger.connection() as conn:
                    options = owed_results.celery_options(conn, job_id)
                try:
                    if job := self._gateway.job(job_id):
                        write_state(self._app, self._backend(), job, options, self._gateway.job)
                        if self._name == PLAIN_PRODUCERS:
                            plain_chords.count_member(self._app, self._backend(), job, options)
                    written.append(job_id)
                except LedgerUnavailable:
                    raise
                except Exception as error:
                    self._check_backend()
                    log.warning("the result backend refused a job", job_id=job_id, error=_type_of(error))
                    failed.append(job_id)
        finally:
            with self._app.ledger.connection() as conn:
                owed_results.settle(conn, lease, written, failed)
        return len(written)


class AppResultCopier(ResultCopier):
    """Copies to the app's own backend, which also gets the states of running jobs, and is kept tidy."""

    def __init__(self, app: Jobmesh, digest: str, attempts: Callable[[], list[Attempt]]) -> None:
        opener = partial(configured_backend.open_backend, configured_backend.name_of(app), app.conf)
        super().__init__(app, app.owner_name, opener)
        self._digest = digest
        self._attempts = attempts
        self._seen: dict[str, tuple[int, int]] = {}
        # Celery deletes expired results only where beat runs, and others expect theirs to be kept.
        has_beat = app.conf.beat_schedule or app.conf.beat_scheduler != DEFAULTS["beat_scheduler"]
        self._clean_at = 0.0 if has_beat and app.conf.result_expires else inf

    @override
    def sweep(self) -> int:
        """Sweep as any copier does, unless the app's current version has another backend or none."""
        with self._app.ledger.connection() as conn:
            if not owed_results.is_current(conn, self._name, self._digest):
                self._answers = False
                return 0
            running = self._owe_running(conn) if self._answers else []
        self._copy(running)
        if self._answers and time.monotonic() >= self._clean_at:
            self._clean_at = time.monotonic() + CLEANUP_SECONDS
            self._backend().cleanup()
        return super().sweep()

    def _owe_running(self, conn: Connection) -> list[str]:
        """Owe and return the jobs in this worker that have a new state from `update_state`, or `STARTED`."""
        ids = [attempt.job.id for attempt in self._attempts()]
        seen = {
            job: (snapshot.attempt, snapshot.status_hash)
            for job, snapshot in (views.snapshots(conn, ids) if ids else {}).items()
            if snapshot.state == "running" and snapshot.status_hash is not None
        }
        changed = [job for job in seen if seen[job] != self._seen.get(job)]
        for job in changed:  # One at a time, since an outcome's commit locks these rows in another order.
            owed_results.owe(conn, self._name, [job])
        self._seen = seen
        return changed


def copiers_of(app: Jobmesh, attempts: Callable[[], list[Attempt]]) -> list[ResultCopier]:
    """Return a copier for each backend that the app's worker must write to."""
    copiers: list[ResultCopier] = []
    if digest := configured_backend.digest_of(app):
        copiers.append(AppResultCopier(app, digest, attempts))
    if url := app.settings.result_backend:
        try:
            settings = {"result_expires": app.conf.result_expires}
            backend = configured_backend.open_backend(url.get_secret_value(), settings)
        except (ImproperlyConfigured, ImportError, ValueError) as error:
            reason = type(error).__name__
            raise Misconfigured(
                f"JOBMESH_RESULT_BACKEND needs a redis:// URL, and: pip install 'jobmesh[redis]' ({reason})"
            ) from None
        copiers.append(ResultCopier(app, PLAIN_PRODUCERS, lambda: backend))
    return copiers


def _type_of(error: Exception) -> str:
    return str(error) if isinstance(error, BackendFailed) else type(error).__name__
