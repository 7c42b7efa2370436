"""Every use of Celery's private names, and every patch of its canvas classes.

A test fails when an upgrade moves one of them.
The patches of canvases can't be subclasses, since users build canvases from Celery's own classes.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from ssl import SSLWantReadError
from types import FrameType
from typing import TYPE_CHECKING, Any, override

from celery import Celery, Task, _state, canvas, concurrency
from celery.app import base as app_module
from celery.app import task as task_module
from celery.app import trace
from celery.utils.dispatch import Signal

from jobmesh.celery.batches import for_each_job
from jobmesh.celery.context_stack import ContextStack
from jobmesh.celery.options import check_task
from jobmesh.celery.task import awaitable_base, blocking
from jobmesh.errors import Invalid
from jobmesh.job import durable_attempt

READ_AHEAD_BYTES = 8192


class CeleryOverrides(Celery):
    """Overrides the private methods through which Celery builds tasks and finds its backend."""

    if not TYPE_CHECKING:  # Type checkers keep Celery's signature, which preserves a task's own.

        def task(self, *args: Any, **options: Any) -> Any:
            """Refuse a misspelt option where the task is defined, since Celery builds the task only later."""
            check_task(options, options.get("base") or Task)
            return super().task(*args, **options)

    @override
    def _task_from_fun(  # type: ignore[override]
        self, fun: Any, name: str | None = None, base: Any = None, **options: Any
    ) -> Any:
        """Build a task with Jobmesh's additions. Both `@app.task` and `@shared_task` come through here."""
        base = base or self.Task
        check_task(options, base)
        if options.get("durable", getattr(base, "durable", False)):
            if options.get("batch_size"):
                raise Invalid({"durable": "can't be combined with batch_size, since steps belong to one job"})
            fun = self.with_steps(fun, name or self.gen_task_name(fun.__name__, fun.__module__))
        task = super()._task_from_fun(
            blocking(for_each_job(fun, options)), name, awaitable_base(base), **options
        )
        keep_requests_in_context(task)
        return task

    @override
    def _get_backend(self) -> Any:  # type: ignore[misc]
        return self.make_backend()

    def with_steps(self, fun: Any, name: str) -> Any:
        """Wrap the function of a task that has `durable=True`."""
        raise NotImplementedError

    def make_backend(self) -> Any:
        """Return the result backend, whatever `result_backend` is set to."""
        raise NotImplementedError


class AlwaysReconnects:
    """Makes Celery's consumer reconnect, whatever the app's retry settings say."""

    def _get_connection_retry_type(self, is_connection_loss_on_startup: bool) -> str:
        return "broker_channel_error_retry"  # Which the controller has turned on.


def read_all_frames(connection: Any) -> None:
    """Handle every whole frame that has reached an AMQP connection, with one system call for many.

    py-amqp spins for as long as half a frame is all that has come, which is for ever if the link has gone
    silent. It also makes a dozen calls for a message.
    """
    transport = connection.transport
    receive = transport._quick_recv

    def read_ahead(wanted: int) -> bytes:
        try:
            return bytes(receive(max(wanted, READ_AHEAD_BYTES)))
        except BlockingIOError, SSLWantReadError:
            raise TimeoutError from None

    transport._quick_recv = read_ahead
    try:
        with suppress(TimeoutError), transport.having_timeout(0):
            while True:
                connection.on_inbound_frame(transport.read_frame())
    finally:
        transport._quick_recv = receive


def keep_requests_in_context(task: Any) -> None:
    """Have a task's `request` follow the job's context, and not the thread."""
    vars(task).setdefault("request_stack", ContextStack())


def _add_the_asyncio_pool() -> None:
    """Teach Celery the pool's name. Its command line has listed the names before it imports the app."""
    aliases: dict[str, str] = concurrency.ALIASES  # type: ignore[attr-defined]
    aliases["asyncio"] = "jobmesh.celery.worker.controller:AsyncioPoolName"
    if command := sys.modules.get("celery.bin.worker"):
        for option in command.worker.params:
            if isinstance(option.type, command.WorkersPool):
                option.type = command.WorkersPool()


def _keep_current_task_in_context() -> None:
    """Have `current_task` follow the job's context, and not the thread."""
    stack = ContextStack()
    for module in (_state, app_module, task_module, trace):
        vars(module)["_task_stack"] = stack
    vars(_state).update(push_current_task=stack.push, pop_current_task=stack.pop)


def receivers_for(signal: Any, sender: Any) -> list[Any]:
    """Return the receivers that a signal from this sender would call."""
    return list(signal._live_receivers(sender))


def connect_first(signal: Any, receiver: Callable[..., Any]) -> None:
    """Connect a receiver that is called before all the others."""
    signal.connect(receiver, weak=False)
    signal.receivers.sort(key=lambda entry: entry[1] is not receiver)


def get_receiver_call(frame: FrameType) -> tuple[Any, Any] | None:
    """Return the signal and the receiver that `frame` is calling, or None unless it is `Signal.send`'s."""
    if frame.f_code is not Signal.send.__code__:
        return None
    return frame.f_locals["self"], frame.f_locals["receiver"]


def keep_result(result: Any, meta: dict[str, Any]) -> None:
    """Cache a final state in an `AsyncResult`."""
    result._maybe_set_cache(meta)


def forbid_waiting_for_results() -> None:
    """Make `.get()` raise in a task, as in Celery's pool, since it may wait for its own slot."""
    _state._set_task_join_will_block(True)  # type: ignore[attr-defined]


def install_django_fixup(app: Any, worker: Any) -> None:
    """Connect the receivers that close Django's stale connections, which a fork would inherit."""
    for fixup in app._fixups:
        if hasattr(fixup, "on_worker_init"):
            fixup.on_worker_init(sender=worker)


def _with_fresh_last_id(apply_async: Callable[..., Any]) -> Callable[..., Any]:
    """Celery writes the id of a chain's last task back into the chain, and so uses it for the next call too.

    Redis overwrites the earlier result, but one id is one job. Another app's chains are left alone.
    """

    @wraps(apply_async)
    def call(chain: Any, /, *args: Any, **options: Any) -> Any:
        if not isinstance(chain.app, CeleryOverrides):
            return apply_async(chain, *args, **options)
        if chain.options.get("task_id") == vars(chain).pop("spent_id", False):
            del chain.options["task_id"]
        given = "task_id" in chain.options
        try:
            return apply_async(chain, *args, **options)
        finally:
            if not given:
                chain.spent_id = chain.options.get("task_id") or False

    return call


def _with_all_tags(merge: Callable[..., Any]) -> Callable[..., Any]:
    """Add a canvas's or a call's tags to a signature's own, where Celery would replace them."""

    @wraps(merge)
    def call(signature: Any, /, *args: Any, **kwargs: Any) -> Any:
        positional, named, options = merge(signature, *args, **kwargs)
        own, given = signature.options.get("tags"), options.get("tags")
        are_lists = isinstance(own, list | tuple) and isinstance(given, list | tuple)
        if are_lists and isinstance(signature.app, CeleryOverrides):
            options = options | {"tags": [*given, *(tag for tag in own if tag not in given)]}
        return positional, named, options

    return call


def _sent_once(apply_async: Callable[..., Any]) -> Callable[..., Any]:
    """Have a durable task submit a canvas only once, and get the same ids each time that it resumes."""

    @wraps(apply_async)
    def call(signature: Any, /, *args: Any, **options: Any) -> Any:
        send = partial(apply_async, signature, *args, **options)
        if (attempt := durable_attempt.get()) and isinstance(signature.app, CeleryOverrides):
            arguments = [signature, *args, options.get("args"), options.get("kwargs")]
            return attempt.host.send_once(attempt, signature.app, signature["task"], arguments, send)
        return send()

    return call


_add_the_asyncio_pool()
_keep_current_task_in_context()
canvas.Signature._merge = _with_all_tags(canvas.Signature._merge)  # type: ignore[attr-defined]
canvas._chain.apply_async = _with_fresh_last_id(canvas._chain.apply_async)  # type: ignore[method-assign]
for _canvas in (canvas._chain, canvas.group, canvas.chord):
    _canvas.apply_async = _sent_once(_canvas.apply_async)  # type: ignore[method-assign]
