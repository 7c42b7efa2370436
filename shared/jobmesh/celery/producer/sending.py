"""Implements `send_task`, which commits a job, or a whole canvas's workflow, instead of publishing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from celery import signals
from celery.result import GroupResult
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.exceptions import OperationalError

from jobmesh.celery import notices
from jobmesh.celery.base import BaseApp
from jobmesh.celery.options import check_call
from jobmesh.celery.producer.calls import Call, Message
from jobmesh.celery.producer.canvas import WorkflowBuilder, building, current_builder
from jobmesh.errors import Conflict, LedgerUnavailable, Outage
from jobmesh.ids import new_id
from jobmesh.job import PlannedRetry, RunningJob, durable_attempt, running

# A workflow's limit. A larger group is committed in parts.
MAX_STEPS = 10_000

OWN_ID = "another task can't be sent under the running task's id: use self.replace"

# Celery announces a chord just before it sends the header, when there is no builder yet.
_announced: ContextVar[tuple[GroupResult, Any] | None] = ContextVar("jobmesh_announced", default=None)

submit_override: ContextVar[Callable[[WorkflowBuilder], str | None] | None] = ContextVar(
    "jobmesh_submit_override", default=None
)
"""Commits a call's steps instead of the gateway, as a schedule's tick does. Returns what `submit` does."""


class CallOutage(Outage, OperationalError):
    """A call met an outage. Code that was written for Celery catches it as kombu's `OperationalError`."""


class CallMissedLedger(CallOutage, LedgerUnavailable):
    """A call that goes straight to the ledger met an outage."""


class NoProducer:
    """Stands in for kombu's producer, which Celery acquires around a group's calls."""

    serializer = None


def send_task(
    app: BaseApp, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], given: Mapping[str, Any]
) -> Any:
    """Submit a call, or add it to the canvas being built, or record it as the running job's retry."""
    options = {option: value for option, value in given.items() if value is not None}
    task_id = str(options.get("task_id") or new_id())
    job, parent = running.get(), app.current_worker_task
    if job and task_id in (job.id, job.replaces):  # `self.retry` sends the running job again.
        if name != job.type:
            raise Conflict(OWN_ID)
        check_call(options)
        job.planned_retries.append(_planned_retry(app, job, args, kwargs, options))
        if signals.before_task_publish.receivers or signals.after_task_publish.receivers:
            message = Message(app, Call(task_id, name, args, kwargs, options))
            message.announce()
            message.confirm()
        return app.AsyncResult(task_id)
    if attempt := durable_attempt.get():
        send = partial(send_task, app, name, args, kwargs, given)
        return attempt.host.send_once(attempt, app, name, [args, kwargs], send)
    if "task_type" not in options and name in app.tasks:
        options = _declared_options(app.tasks[name]) | options
    if parent:
        options = _lineage(app, parent.request) | options
    existing_id = _send(app, Call(task_id, name, args, kwargs, options))
    result = options.get("result_cls", app.AsyncResult)(existing_id or task_id)
    result.existed = existing_id is not None
    result.ignored = options.get("ignore_result", False)
    if parent and options.get("add_to_parent", True):
        parent.add_trail(result)
    return result


def _planned_retry(
    app: BaseApp, job: RunningJob, args: Sequence[Any], kwargs: Mapping[str, Any], options: dict[str, Any]
) -> PlannedRetry:
    task: Any = app.current_worker_task
    priority = task.request.delivery_info["priority"] if task else None
    if app.queue_named(options.get("queue", job.queue)) != job.queue or options.get("priority") != priority:
        notices.warn_once("self.retry", "keeps the job's queue and priority, whatever it is given")
    eta = maybe_iso8601(options.get("eta"))
    delay = (maybe_make_aware(eta) - app.now()).total_seconds() if eta else options.get("countdown", 0)
    # A copy, since with `throw=False` the task goes on, and may change the objects that it has passed.
    return PlannedRetry(delay, _copy_containers(list(args)), _copy_containers(dict(kwargs)))


def _copy_containers(value: Any) -> Any:
    """Copy nested dicts and lists. `deepcopy` would fail on some objects, such as an errback's request."""
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy_containers, value))
    return value


def _declared_options(task: Any) -> dict[str, Any]:
    names = ("expires", "time_limit", "soft_time_limit")
    return {name: value for name in names if (value := getattr(task, name)) is not None}


def _lineage(app: BaseApp, request: Any) -> dict[str, Any]:
    lineage = {"parent_id": request.id, "root_id": request.root_id or request.id}
    if app.conf.task_inherit_parent_priority:
        lineage["priority"] = request.delivery_info.get("priority")
    return lineage


def _send(app: BaseApp, call: Call) -> str | None:
    """Submit a call or add it to the canvas. Returns the id of the job that had its unique key, if any."""
    builder = current_builder.get()
    in_canvas = call.options.get("group_id") or call.options.get("chain")
    if builder and (in_canvas or builder.completing):
        builder.add(call)
    else:
        with _build_and_submit(app) as builder:
            builder.add(call)
    return builder.existing_id


def announce_chord(header: GroupResult, body: Any) -> None:
    """Pass a chord to the current builder, or keep it for the one that its header is about to open."""
    if builder := current_builder.get():
        builder.add_chord(header, body)
    else:
        _announced.set((header, body))


@contextmanager
def together(app: BaseApp) -> Iterator[NoProducer]:
    """Commit the calls made inside this block at its end: all of them, or none."""
    if current_builder.get() or app.conf.task_always_eager:
        yield NoProducer()
        return
    with _build_and_submit(app) as builder:
        if chord := _announced.get():
            _announced.set(None)
            builder.add_chord(*chord)
        yield NoProducer()


@contextmanager
def _build_and_submit(app: BaseApp) -> Iterator[WorkflowBuilder]:
    with building(WorkflowBuilder(app)) as builder:
        yield builder
    steps = list(builder.steps.items())
    in_parts = len(steps) > MAX_STEPS and not any(
        "after" in one or "after_failure" in one for _, one in steps
    )
    try:
        if steps and (submit := submit_override.get()):
            builder.existing_id = submit(builder)
        elif in_parts:
            for start in range(0, len(steps), MAX_STEPS):
                app.submitter.submit(dict(steps[start : start + MAX_STEPS]), workflow_id=steps[start][0])
        elif steps:
            builder.existing_id = app.submitter.submit(builder.steps, builder.group_id)
    except Outage as error:
        kind = CallMissedLedger if isinstance(error, LedgerUnavailable) else CallOutage
        raise kind(*error.args) from error
    for message in builder.messages:
        message.confirm()
