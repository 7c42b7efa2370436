"""Gives Sentry's Celery integration what it takes from the parts of Celery that Jobmesh replaces.

Those are `send_task`, the beat process and forked children. Unless the app imports Sentry, nothing happens.
"""

import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from jobmesh.celery import internals
from jobmesh.errors import Misconfigured


def integration() -> Any:
    """Return Sentry's Celery integration, or None if this process has not set it up."""
    sdk = sys.modules.get("sentry_sdk")
    return sdk and sdk.get_client().get_integration("celery")


def add_trace_headers(headers: dict[str, Any]) -> None:
    """Add the current trace to a call that has none, as one made with `send_task` has not."""
    if (found := integration()) and found.propagate_traces and "sentry-trace" not in headers:
        sdk = sys.modules["sentry_sdk"]
        trace = {"sentry-trace": sdk.get_traceparent(), "baggage": sdk.get_baggage()}
        headers.update({name: value for name, value in trace.items() if value})


def check_in(app: Any, request: dict[str, Any]) -> None:
    """Tell the cron monitor of a `beat_schedule` entry that its job starts.

    The request gets the headers from which Sentry reports the end.
    """
    entry_name = request["headers"].get("periodic_task_name")
    if not isinstance(entry_name, str) or "sentry-monitor-slug" in request["headers"]:
        return
    found, fields = integration(), app.conf.beat_schedule.get(entry_name)
    if not (found and found.monitor_beat_tasks and fields and fields["task"] == request["task"]):
        return
    from celery.beat import ScheduleEntry, Scheduler

    # Sentry wraps `apply_entry`. This scheduler sends nothing, since the job is running already.
    scheduler: Any = SimpleNamespace(app=app, producer=None, apply_async=lambda *_, **__: None)
    entry = ScheduleEntry(entry_name, fields["task"], schedule=fields["schedule"], app=app)
    with sys.modules["sentry_sdk"].isolation_scope():
        Scheduler.apply_entry(scheduler, entry)
    if headers := (entry.options or {}).get("headers"):
        request["headers"] |= headers | {"sentry-monitor-start-timestamp-s": str(time.time())}


def set_up_in_child(init_signals: list[tuple[Any, dict[str, Any]]]) -> None:
    """Run the receiver with which the main process set Sentry up, since a spawned child inherits nothing.

    Sentry's manual suggests `celeryd_init` for that. Other receivers may do what must be done only once.
    """
    for signal, facts in init_signals:
        for receiver in filter(_mentions_sentry, internals.receivers_for(signal, facts["sender"])):
            if not integration():
                receiver(signal=signal, **facts)
    if not integration():
        raise Misconfigured(
            "Sentry is set up in the worker's main process, but not in its children, which run the tasks: "
            "call sentry_sdk.init() at import, or in a receiver of worker_process_init"
        )


def _mentions_sentry(receiver: Callable[..., Any]) -> bool:
    code = getattr(receiver, "__code__", None)
    return bool(code and "sentry" in " ".join([code.co_name, *code.co_names]).lower())
