"""Turns one `apply_async` into a request for a job."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from celery import signals
from celery.utils.time import maybe_iso8601, maybe_make_aware
from pydantic_core import to_jsonable_python

from jobmesh import routes
from jobmesh.celery import sentry, typed_json
from jobmesh.celery.base import BaseApp
from jobmesh.celery.options import JOB_OPTIONS, check_call, job_defaults
from jobmesh.celery.unique import unique_parameters
from jobmesh.job_defaults import with_defaults
from jobmesh.runtime.signatures import get_signature

MAX_PRIORITY = 9

# Celery's tasks that call another task once for each item. Their job has that task's type.
MAPS = ("celery.map", "celery.starmap")

# The options that Celery makes its message's headers from.
_HEADER_OPTIONS = (
    *("countdown", "eta", "expires", "group_id", "group_index", "retries", "time_limit", "soft_time_limit"),
    *("root_id", "parent_id", "shadow", "origin", "ignore_result", "argsrepr", "kwargsrepr"),
    "stamped_headers",
)
# Headers that the job's own fields replace, or that would keep a copy of the arguments.
_NOT_KEPT = {"id", "task", "lang", "eta", "expires", "argsrepr", "kwargsrepr", "replaced_task_nesting"}


announced: ContextVar[Message | None] = ContextVar("jobmesh_announced_message", default=None)
"""The message whose `before_task_publish` is being sent."""


@dataclass
class Call:
    """The id, task name, arguments and options of one call."""

    id: str
    name: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    options: dict[str, Any]


class Message:
    """A call in the form that Celery would publish, which is what its signals' receivers see and change."""

    def __init__(self, app: BaseApp, call: Call) -> None:
        self._app, self._call = app, call
        self.id = call.id
        self.status: dict[str, Any] | None = None
        """A custom state that a receiver has set before the job exists."""
        # A receiver may open a span in one signal and close it in the other. A canvas's messages are all
        # announced before any is confirmed, so in one context their spans would nest, and leak.
        self._context = copy_context()
        mapped = call.kwargs["task"] if call.name in MAPS else None
        self._type: str = mapped["task"] if mapped else call.name
        self._task: Any = app.tasks.get(self._type)
        self._options = app.route(self._type, call.args, call.kwargs, call.options)
        check_call(self._options)
        self._queue = self._options["queue"]
        names = (*_HEADER_OPTIONS, *self._options.get("stamped_headers", ()))
        wanted = {name: self._options[name] for name in names if name in self._options}
        wanted.setdefault("ignore_result", bool(self._task and self._task.ignore_result))
        made = app.amqp.as_task_v2(call.id, call.name, call.args, call.kwargs, **wanted)  # type: ignore[arg-type]
        self._headers: dict[str, Any] = made.headers | self._options.get("headers", {})
        self._body: Any = made.body
        self._properties = made.properties | {"priority": self._options.get("priority")}

    def announce(self) -> None:
        """Send `before_task_publish`."""
        sentry.add_trace_headers(self._headers)
        if signals.before_task_publish.receivers:
            more: dict[str, Any] = {"declare": [], "properties": self._properties, "retry_policy": None}
            token = self._context.run(announced.set, self)
            self._context.run(signals.before_task_publish.send, **self._facts(), **more)
            self._context.run(announced.reset, token)

    def confirm(self) -> None:
        """Send `after_task_publish` and `task_sent`."""
        if self.status:
            self._app.submitter.set_status(self.id, self.status)
        if signals.after_task_publish.receivers:
            self._context.run(signals.after_task_publish.send, **self._facts())
        if signals.task_sent.receivers:
            call, headers = self._call, self._headers
            facts = {"args": call.args, "kwargs": call.kwargs, "eta": headers["eta"]}
            signals.task_sent.send(
                sender=call.name, task_id=call.id, task=call.name, taskset=headers["group"], **facts
            )

    def request(self, *, deferred: bool = False) -> dict[str, Any]:
        """Return the fields of a `JobRequest`. A `deferred` job waits for a step or a schedule."""
        call, options = self._call, self._options
        given = {name: options[name] for name in JOB_OPTIONS if name in options}
        request = with_defaults(given, job_defaults(self._task))
        request |= {
            "id": call.id,
            "type": self._type,
            "timeout_seconds": self._headers["timelimit"][0] or None,
        }
        request["priority"] = job_priority(self._app, self._queue, self._properties["priority"])
        if options.get("countdown"):
            request["delay_seconds"] = max(0, options["countdown"])
        else:
            request["run_at"] = _iso_time(options.get("eta"))
        expires = options.get("expires")
        stored_options = self._celery_options()
        if not isinstance(expires, int | float):
            request["expires_at"] = _iso_time(expires)
        elif deferred:
            stored_options["may_wait_seconds"] = expires - request.get("delay_seconds", 0)
        else:
            request["expires_in_seconds"] = max(0, expires)

        args, kwargs = self._body[:2]
        if call.name in MAPS:
            args, kwargs, stored_options["map"] = kwargs["it"], {}, call.name
        if self._type in routes.task_routes:
            request |= {"args": to_jsonable_python(kwargs), "positional": typed_json.tagged(args) or None}
        else:
            times = ("run_at", "expires_at", "expires_in_seconds")
            stored_options |= {name: request[name] for name in times if request.get(name)}
            request |= {
                "args": typed_json.tagged(dict(kwargs)),
                "positional": typed_json.tagged(args) or None,
                "queue": self._chosen_queue(),
                "celery": stored_options,
            }
        return {name: value for name, value in request.items() if value is not None}

    def _facts(self) -> dict[str, Any]:
        facts = {"sender": self._call.name, "body": self._body, "headers": self._headers}
        return facts | {"exchange": "", "routing_key": self._app.queue_named(self._queue.name)}

    def _celery_options(self) -> dict[str, Any]:
        """The job's `celery` field: what only the worker reads."""
        headers = {
            name: value
            for name, value in self._headers.items()
            if name not in _NOT_KEPT and value not in (None, {}, [None, None])
        }
        if "task_id" in self._options:  # The same call from another process is then a repeat of this one.
            del headers["origin"]
        stored_options = {
            "headers": typed_json.tagged(headers),
            "priority": self._properties["priority"],
            "countdown": self._options.get("countdown"),
            "soft_time_limit": self._headers["timelimit"][1],
            "app": self._app.owner_name,
            "signature": self._task and signature_digest(self._task.run),
            "unique": unique_parameters(self._task),
            "home": self._task and self._app.declared_queue(self._type),
            **{name: self._options.get(name) for name in ("argsrepr", "kwargsrepr")},
            **self._options.get("jobmesh_options", {}),
        }
        return {name: value for name, value in stored_options.items() if value is not None}

    def _chosen_queue(self) -> str | None:
        """Return the call's own queue, or None to leave it to the worker's registration and the routes."""
        app, name = self._app, self._queue.name
        if self._task is not None:
            queue = app.queue_named(name)
            return None if queue == app.declared_queue(self._type) else queue
        return None if name == "celery" else str(name)


def _iso_time(value: datetime | str | None) -> str | None:
    """Celery takes a time without a zone for UTC."""
    moment = maybe_iso8601(value)
    return maybe_make_aware(moment).isoformat() if moment else None


def job_priority(app: Any, queue: Any, priority: int | None) -> int | None:
    """Convert a priority. As on RabbitMQ, in a declared priority queue a call without one goes last."""
    highest = queue.max_priority or (queue.queue_arguments or {}).get("x-max-priority")
    highest = highest or app.conf.task_queue_max_priority
    if priority is None:
        return 0 if highest else None
    if highest and highest > MAX_PRIORITY + 1:
        priority = -(-priority * MAX_PRIORITY // highest)
    return max(0, min(int(priority), MAX_PRIORITY))


@cache
def signature_digest(run: Callable[..., Any]) -> str:
    """Return a short digest of a task's parameters, by which versions of the task can be told apart."""
    parameters = get_signature(run).parameters.values()
    shape = [(one.name, int(one.kind), one.default is one.empty) for one in parameters]
    return hashlib.sha256(repr(shape).encode()).hexdigest()[:8]
