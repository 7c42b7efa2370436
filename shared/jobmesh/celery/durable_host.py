"""Connects `jobmesh.durable` to Celery: its typed JSON, its signatures as children, and its calls."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from celery import Signature, exceptions, maybe_signature
from celery.result import GroupResult, allow_join_result

from jobmesh.celery import typed_json
from jobmesh.celery.producer import children
from jobmesh.celery.producer.canvas import current_builder
from jobmesh.celery.producer.gateway import borrowed
from jobmesh.celery.worker.canvas_step import current_step
from jobmesh.durable.dry_run import Placeholder
from jobmesh.durable.execution import DurableAttempt, outside_the_task
from jobmesh.durable.store import ChildFailed, EagerCall, NotEnded
from jobmesh.ids import new_id
from jobmesh.job import running
from jobmesh.ledger import stored_json
from jobmesh.ledger.connection import Connection, Ledger, json_text, outages
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime import event_loop

CANCELLED = {"type": "Cancelled", "message": "the job was cancelled"}


class CeleryHost:
    """Implements `durable.store.Host` for one task."""

    passes_through: tuple[type[Exception], ...] = (exceptions.TaskPredicate, exceptions.SoftTimeLimitExceeded)
    time_limit_error: type[Exception] = exceptions.SoftTimeLimitExceeded

    dumps = staticmethod(typed_json.dumps)
    loads = staticmethod(typed_json.loads)

    def __init__(self, app: Any, name: str) -> None:
        self.name = name
        self._app = app

    @property
    def ledger(self) -> Ledger:
        """The app's pool of connections."""
        ledger: Ledger = self._app.ledger
        return ledger

    def run_to_end(self, work: Awaitable[Any]) -> Any:
        """Await something on the event loop that the process's async tasks share."""

        async def awaited() -> Any:
            return await work

        return event_loop.run(awaited())

    def eager_call(self) -> EagerCall | None:
        """Return the task's request, if it is an eager one."""
        request: Any = self._app.tasks[self.name].request
        return request if request.is_eager and not request.called_directly else None

    def is_retry(self, error: BaseException) -> bool:
        """Tell whether `self.retry` raised `error`."""
        return isinstance(error, exceptions.Retry)

    def discard_plans(self) -> None:
        """Discard what `self.retry`, `self.replace` and `self.add_to_chord` have planned."""
        if job := running.get():
            job.planned_retries.clear()
        if step := current_step.get():
            step.discard_changes()

    def get_retry_cause(self, error: BaseException) -> BaseException | None:
        """Return the `exc` that `self.retry` was given."""
        return error.exc if isinstance(error, exceptions.Retry) else None

    def describe_signature(self, signature: Any) -> Any:
        """Replace each signature in a value with its task's name and its arguments."""
        if isinstance(signature, Signature):
            return self.describe_signature([signature["task"], signature["args"], signature["kwargs"]])
        if isinstance(signature, dict):
            return {key: self.describe_signature(item) for key, item in signature.items()}
        if isinstance(signature, list | tuple):
            return [self.describe_signature(item) for item in signature]
        return signature

    def prepare_children(self, signature: Any) -> tuple[Wait, Any]:
        """Turn a signature into children. It is copied, so that running it again makes new jobs."""
        prepared = children.as_children(self._app, maybe_signature(signature, app=self._app, clone=True))
        return prepared.wait, prepared.result

    def children_result(self, result_ids: Any) -> Any:
        """Read the children's result. An error names the child in `job`."""
        try:
            return children.read_result(self._app, result_ids)
        except children.NotEnded:
            raise NotEnded from None
        except children.ChildFailed as failure:
            raise ChildFailed((failure.error or CANCELLED) | {"job": failure.job}) from None

    def run_eagerly(self, signature: Any) -> Any:
        """Apply a signature in this process."""
        copy: Any = maybe_signature(signature, app=self._app, clone=True)
        try:
            with allow_join_result():
                return copy.apply().get()
        except Exception as error:
            raise ChildFailed({"type": type(error).__name__, "message": str(error)}) from error

    def send_once(
        self, attempt: DurableAttempt, app: Any, name: str, arguments: list[Any], send: Callable[[], Any]
    ) -> Any:
        """Make a call from a durable task's own code, or return the handle of the one that it made before."""
        if current_builder.get() or app.conf.task_always_eager:  # This call itself submits nothing.
            with outside_the_task():
                return send()
        fingerprint = attempt.fingerprinter.fingerprint_call(self.describe_signature(arguments))
        use, sent = attempt.reach(name, "call", fingerprint), []

        def submit(conn: Connection | None) -> str:
            with _in_transaction_of(conn):
                sent.append(send())
            return json_text(_ids_of(sent[-1]))

        lend = borrowed.get()
        with outages(), lend() if lend else nullcontext() as caller_connection:
            finish = partial(attempt.journal.finish_call, submit=submit, borrowed=caller_connection)
            stored = attempt.perform(use, finish)
        if isinstance(stored, Placeholder):  # Its `id` may be logged without ending the dry run.
            return _handle_of(app, [new_id()])
        if sent and json_text(_ids_of(sent[-1])) == stored:
            return sent[-1]
        return _handle_of(app, stored_json.loads(stored))


@contextmanager
def _in_transaction_of(conn: Connection | None) -> Iterator[None]:
    token = borrowed.set((lambda: nullcontext(conn)) if conn else None)
    try:
        yield
    finally:
        borrowed.reset(token)


def _ids_of(handle: Any) -> list[Any]:
    """List a handle and then its parents. `as_tuple` would nest a long chain deeper than JSON may go."""
    ids: list[Any] = []
    while handle is not None:
        if isinstance(handle, GroupResult):
            ids.append({"group": handle.id, "members": list(map(_ids_of, handle))})
        else:
            ids.append({"existing": handle.id} if getattr(handle, "existed", False) else handle.id)
        handle = handle.parent
    return ids


def _handle_of(app: Any, ids: list[Any]) -> Any:
    handle = None
    for one in reversed(ids):
        if isinstance(one, dict) and "group" in one:
            members = [_handle_of(app, member) for member in one["members"]]
            handle = app.GroupResult(one["group"], members, parent=handle)
        else:
            existed = isinstance(one, dict)
            handle = app.AsyncResult(one["existing"] if existed else one, parent=handle)
            handle.existed = existed
    return handle
