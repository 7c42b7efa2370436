"""Runs the `beat_schedule` entries that need the app's code, in one elected worker."""

import time
from contextlib import suppress
from copy import deepcopy
from datetime import datetime, timedelta
from functools import partial
from threading import Event, Thread
from typing import Any

import structlog
from celery.beat import ScheduleEntry
from celery.utils.time import maybe_make_aware

from jobmesh.celery import django_beat, django_support
from jobmesh.celery.base import BaseApp
from jobmesh.celery.worker.schedule_tick import Tick, describe_failure
from jobmesh.errors import LedgerUnavailable, NotFound
from jobmesh.ids import new_id
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.records import INTERNAL_CLIENT
from jobmesh.ledger.workflows import schedules, worker_schedules
from jobmesh.submission import Intake

log = structlog.get_logger()

POLL_SECONDS = 1.0
# A schedule that asks for less is still asked no more often than this.
SHORTEST_WAIT_SECONDS = 0.05
# As Celery's own scheduler has it.
DEFAULT_WAIT_SECONDS = 300
# How soon a schedule whose own code has raised is asked again.
RETRY_SECONDS = 5.0
STOP_SECONDS = 1.0


class ScheduleEvaluator:
    """Asks each entry's schedule whether it is due, and commits each tick together with its jobs."""

    def __init__(self, app: BaseApp, version: str, entries: dict[str, dict[str, Any]]) -> None:
        self._app = app
        self._version = version
        self._entries = entries
        self._worker = new_id()
        self._intake = Intake(app.settings)
        default_wait_seconds = (
            django_beat.POLL_SECONDS if django_beat.is_installed() else DEFAULT_WAIT_SECONDS
        )
        self._longest_wait_seconds: float = app.conf.beat_max_loop_interval or default_wait_seconds
        self._ask_at: dict[str, float] = {}
        self._saved_rows: set[str] = set()
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="schedule-evaluator", daemon=True)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self) -> None:
        """Stop evaluating, and let another worker take over at once."""
        self._stopping.set()
        self._thread.join(STOP_SECONDS)

    def _run(self) -> None:
        wait_seconds = 0.0
        while not self._stopping.wait(wait_seconds):
            wait_seconds = POLL_SECONDS
            try:
                wait_seconds = self.run_pass()
            except LedgerUnavailable:  # The runtime reports it. What was not committed is still due.
                pass
            except Exception as error:
                log.error("can't evaluate the app's schedules", error=type(error).__name__)
            django_support.close_connections()
        with suppress(LedgerUnavailable), self._app.ledger.connection() as conn:
            worker_schedules.resign(conn, self._app.owner_name, self._worker)

    def run_pass(self) -> float:
        """Evaluate the entries whose turn it is, if this worker is elected. Returns the seconds to wait."""
        app = self._app
        with app.ledger.connection() as conn:
            if not worker_schedules.elect(
                conn, app.owner_name, self._version, self._worker, app.settings.lease
            ):
                self._ask_at.clear()
                self._saved_rows.clear()  # Another version may overwrite them before this one is elected.
                return POLL_SECONDS
            for request_id, name in worker_schedules.list_run_requests(conn, self._entries):
                self._submit_requested_run(conn, name, request_id)
            for name in self._entries:
                if self._ask_at.get(name, 0) <= time.monotonic():
                    seconds = min(self._evaluate(conn, name), self._longest_wait_seconds)
                    self._ask_at[name] = time.monotonic() + max(seconds, SHORTEST_WAIT_SECONDS)
        return min(POLL_SECONDS, max(0, min(self._ask_at.values()) - time.monotonic()))

    def _submit_requested_run(self, conn: Connection, name: str, request_id: str) -> None:
        """Send the entry now, even if it is paused or disabled. Its next tick does not move."""
        stored = schedules.read(conn, INTERNAL_CLIENT, name)
        commit = partial(worker_schedules.commit_requested_run, conn, stored, request_id, stored.now)
        try:
            entry = self._entry(name, stored.counts_from)
            entry = self._load_row_entry(name, entry) or entry
        except Exception as error:
            commit(describe_failure(name, stored.now, error))
        else:
            Tick(self._app, self._intake, conn, stored, stored.now, commit).send(entry)

    def _evaluate(self, conn: Connection, name: str) -> float:
        """Take the entry's tick if one is due, and return the seconds until it should be asked again."""
        try:
            stored = schedules.read(conn, INTERNAL_CLIENT, name)
        except NotFound:  # An operator has deleted it. The next worker to start puts it back.
            return POLL_SECONDS
        if stored.next_run_at is None or not stored.is_evaluated_by_worker:
            return POLL_SECONDS
        try:
            entry = self._entry(name, stored.counts_from)
            row_entry = self._load_row_entry(name, entry)
            is_due, seconds = (row_entry or entry).is_due()
            seconds = self._longest_wait_seconds if seconds is None else float(seconds)
            following = stored.now + timedelta(seconds=seconds)
            tick_time = maybe_make_aware(entry.default_now())
        except Exception as error:
            retry_at = stored.now + timedelta(seconds=RETRY_SECONDS)
            worker_schedules.postpone(conn, stored, retry_at, describe_failure(name, stored.now, error))
            return RETRY_SECONDS
        commit = partial(worker_schedules.commit_tick, conn, stored, tick_time, following=following)
        if row_entry and not row_entry.model.enabled:
            worker_schedules.skip_until(conn, stored, tick_time, following)
        elif not is_due:
            worker_schedules.postpone(conn, stored, following)
        elif not Tick(self._app, self._intake, conn, stored, tick_time, commit).send(row_entry or entry):
            return 0
        elif row_entry:
            django_beat.record_run(row_entry, tick_time)
        return seconds

    def _entry(self, name: str, last_run_at: datetime) -> Any:
        fields = self._entries[name]
        options = deepcopy(fields["options"])  # Sending adds headers to them.
        entry: Any = ScheduleEntry(**fields | {"options": options}, app=self._app)
        entry.last_run_at = last_run_at.astimezone(maybe_make_aware(entry.default_now()).tzinfo)
        return entry

    def _load_row_entry(self, name: str, entry: Any) -> Any:
        """Return the entry as django-celery-beat's row defines it, or None if there is no such row."""
        if not django_beat.is_installed():
            return None
        fields = self._entries[name]
        if name not in self._saved_rows:
            # Only `celery beat` creates rows: one of an older version would send a row that it doesn't know.
            if django_beat.has_row(fields["name"]):
                django_beat.save_row(self._app, fields)
            self._saved_rows.add(name)
        return django_beat.load_entry(self._app, fields, entry)
