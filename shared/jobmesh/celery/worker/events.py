"""Sends Celery's task events and its main process's signals. Unless asked for, they cost a job nothing."""

import time
from collections import deque
from typing import Any

from celery import signals
from celery.app.task import Context
from celery.utils.saferepr import saferepr
from celery.worker import state as worker_state
from pydantic_core import from_json

from jobmesh.celery import typed_json
from jobmesh.celery.worker import late_hooks
from jobmesh.celery.worker.remote_control import HIDDEN, MAX_REPR_LENGTH, shown_arguments
from jobmesh.celery.worker.request import arguments_of, celery_options, request_of
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import State
from jobmesh.runtime import reporting
from jobmesh.runtime.attempt import Attempt

# While the broker is away, only this many events are kept.
MAX_BACKLOG = 10_000


class EventSender:
    """Collects the starts and ends of attempts, and sends them from Celery's loop."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._backlog: deque[tuple[Attempt, State | None, float]] = deque(maxlen=MAX_BACKLOG)
        self._events = False
        reporting.listeners.append(self._on_attempt)
        signals.heartbeat_sent.connect(self._count_active)

    def review(self) -> None:
        """Check again whether task events are turned on."""
        dispatcher = self._consumer.event_dispatcher
        self._events = bool(dispatcher and (not dispatcher.groups or "task" in dispatcher.groups))

    def _on_attempt(self, attempt: Attempt, state: State | None) -> None:
        """Keep a start (no state) or an end for `flush`."""
        if state is None:
            worker_state.total_count[attempt.job.type] += 1
        if (
            self._events
            or state in ("dead", "cancelled")
            or (state is None and signals.task_received.receivers)
        ):
            self._backlog.append((attempt, state, time.time()))
            self._consumer.pool.source.wake()

    def flush(self) -> None:
        """Send the signals and events that are waiting."""
        while self._backlog:
            attempt, state, at = self._backlog.popleft()
            task = self._consumer.app.tasks[attempt.job.type]
            request = self._request(attempt.job)
            outcome = attempt.outcome if state else None
            if state:
                in_child = self._consumer.pool.runtime.config.pool == "processes"
                late_hooks.run_after(attempt, state, task, request, in_child=in_child)
            else:
                signals.task_received.send(sender=self._consumer, request=request)
            if self._events and task.send_events:
                events = _ended(attempt, outcome, state) if outcome else _started(attempt, request)
                for kind, fields in events.items():
                    self._consumer.event_dispatcher.send(kind, uuid=request.id, timestamp=at, **fields)

    def _request(self, job: ClaimedJob) -> Context:
        try:
            request = request_of(job, self._consumer.hostname, celery_options(job))
        except TypeError, ValueError, AttributeError, ArithmeticError:  # The job itself fails of that.
            request = request_of(job, self._consumer.hostname, None)
        args, kwargs = arguments_of(job)
        return Context(request, name=job.type, args=args, kwargs=kwargs)

    def _count_active(self, **_: Any) -> None:
        """A heartbeat reads its figures from Celery's own state."""
        active: Any = worker_state.active_requests
        active.clear()
        active.update(self._consumer.pool.runtime.attempts())
        worker_state.all_total_count[0] = sum(list(worker_state.total_count.values()))


def _started(attempt: Attempt, request: Context) -> dict[str, dict[str, Any]]:
    args, kwargs = shown_arguments(attempt.job, safe=True)
    received = {name: request.get(name) for name in ("root_id", "parent_id", "retries", "eta", "expires")}
    received |= {"name": attempt.job.type, "args": args, "kwargs": kwargs, "routing_key": attempt.job.queue}
    return {"task-received": received, "task-started": {}}


def _ended(attempt: Attempt, outcome: Outcome, state: State | None) -> dict[str, dict[str, Any]]:
    if state == "succeeded":
        result = HIDDEN if attempt.job.sensitive else typed_json.loads(outcome.result or "null")
        return {
            "task-succeeded": {"result": saferepr(result, MAX_REPR_LENGTH), "runtime": attempt.run_seconds}
        }
    if state == "cancelled":
        return {"task-revoked": {"terminated": True, "signum": None, "expired": False}}
    error = from_json(outcome.error) if outcome.error else {"type": outcome.kind.title(), "message": ""}
    fields = {"exception": f"{error['type']}({error['message']!r})", "traceback": error.get("traceback")}
    return {"task-failed" if state == "dead" else "task-retried": fields}
