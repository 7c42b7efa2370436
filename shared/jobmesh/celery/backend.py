"""Celery's result backend. It reads the ledger, and stores no outcome: the runtime commits that."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, override

from celery import exceptions, states
from celery.backends.base import BaseBackend
from celery.result import result_from_tuple

from jobmesh.celery import endings, internals, notices, typed_json
from jobmesh.celery.configured_backend import DirectWriter
from jobmesh.celery.producer import sending
from jobmesh.celery.producer.calls import announced
from jobmesh.celery.producer.gateway import View
from jobmesh.errors import JobmeshError, NotFound, Outage, QuotaExceeded
from jobmesh.job import running
from jobmesh.runtime import encoding

Meta = dict[str, Any]

STEP_FAILED = "StepFailed"

# A replacement may be replaced in its turn, without end, and each one costs a request to look at.
REPLACEMENTS_FOLLOWED = 10

# With `on_message`, how often the state is looked at.
WATCH_SECONDS = 0.1
# Between two waits Celery asks after each of a result's parents, whose failure would end the wait anyway.
LONGEST_WAIT_SECONDS = 20


class LedgerBackend(BaseBackend):
    """Answers `AsyncResult` and `GroupResult` from the ledger, or from memory for eager calls."""

    app: Any
    supports_autoexpire = True  # So that no scheduler adds Celery's cleanup task.

    def __init__(self, app: Any) -> None:
        super().__init__(app, serializer="json", accept=["json"], url="jobmesh://")
        self.thread_safe = True
        self._configured = DirectWriter(app)
        self._eager: dict[str, Meta] = {}
        self._eager_groups: dict[str, Any] = {}

    @override
    def store_result(
        self, task_id: str, result: Any, state: str, traceback: Any = None, request: Any = None, **_: Any
    ) -> Any:
        """Store a custom state, as `update_state` does, or keep an eager result."""
        job = running.get()
        if isinstance(result, Exception):
            result = self.prepare_exception(result)
        is_own = job and task_id in (job.id, job.replaces)
        if job and is_own and not job.ended:
            job.status = {"state": state, "meta": result}
            job.report("status", encoding.status(job.status, dumps=job.dumps))
            if isinstance(result, dict) and isinstance(result.get("progress"), int | float):
                job.progress(result["progress"])
        elif self.app.conf.task_store_eager_result:
            self._eager[task_id] = {"status": state, "result": result, "traceback": traceback}
            self._configured.write(lambda copy: copy.store_result(task_id, result, state, traceback, request))
        elif is_own:
            notices.warn_once("update_state", "has no effect in a hook, since the outcome is stored by then")
        elif task_id and not (self.app.conf.task_always_eager or getattr(request, "is_eager", False)):
            self._set_status(task_id, {"state": state, "meta": typed_json.tagged(result)})
        return result

    def _set_status(self, task_id: str, status: dict[str, Any]) -> None:
        encoding.status(status, dumps=None)  # Which raises if it is too large.
        message = announced.get()
        if message and message.id == task_id:  # Its job is not committed yet.
            message.status = status
        elif not self.app.submitter.set_status(task_id, status):
            notices.warn_once("store_result", "has no effect on an id that no job has")

    @override
    def mark_as_done(self, task_id: str, result: Any, request: Any = None, *more: Any, **named: Any) -> None:
        """Store an eager call's result, or pass the running job's to the runtime."""
        if request and request.is_eager:
            super().mark_as_done(task_id, result, request, *more, **named)
        elif (job := running.get()) and task_id in (job.id, job.replaces):
            endings.report(states.SUCCESS, result)

    @override
    def mark_as_failure(
        self, task_id: str, exc: Any, traceback: Any = None, request: Any = None, *more: Any, **named: Any
    ) -> None:
        """Store an eager call's failure. The runtime commits any other."""
        if request and request.is_eager:  # Which calls its errbacks.
            super().mark_as_failure(task_id, exc, traceback, request, *more, **named)

    @override
    def mark_as_retry(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the runtime commits retries."""

    @override
    def get_task_meta(self, task_id: str, cache: bool = True) -> Meta:
        """Return a job's state and result in Celery's form."""
        if task_id in self._eager:
            return dict(self._eager[task_id])
        is_eager = self.app.conf.task_always_eager
        return self._meta(task_id, None if is_eager else self.app.gateway.job(task_id))

    @override
    def task_result_exists(self, task_id: str) -> bool:  # type: ignore[misc]
        """Return whether the job is past `PENDING`."""
        return bool(self.get_task_meta(task_id)["status"] != states.PENDING)

    @override
    def meta_from_decoded(self, meta: Meta) -> Meta:
        """Turn a stored exception back into a Python one."""
        if meta["status"] in states.EXCEPTION_STATES and isinstance(meta["result"], dict):
            meta["result"] = self.exception_to_python(meta["result"])
        return meta

    @override
    def exception_to_python(self, exc: Any) -> Any:
        """Rebuild an exception with its own class, also if its constructor does not take its `args`."""
        error = super().exception_to_python(exc)
        if type(error) is Exception and isinstance(
            exc, dict
        ):  # Celery's stand-in, if the constructor raised.
            with suppress(Exception):
                kind = attrgetter(exc["exc_type"])(sys.modules[exc["exc_module"]])
                if issubclass(kind, Exception):
                    rebuilt = kind.__new__(kind)
                    rebuilt.args = tuple(exc["exc_message"])
                    str(rebuilt)  # Which fails if it needs what only the constructor sets.
                    return rebuilt
        return error

    @override
    def wait_for_pending(  # type: ignore[override]
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Meta], None] | None = None,
        on_interval: Callable[[], None] | None = None,
        callback: Any = None,
        propagate: bool = True,
        **_: Any,
    ) -> Any:
        """Wait for a result, also through an outage or for a job that has yet to be submitted."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        last_sent = (states.PENDING, None)
        while True:
            began = time.monotonic()
            seconds = max(0.001, min(deadline - began, WATCH_SECONDS if on_message else interval))
            meta = self._wait(result.id, seconds)
            if on_message and last_sent != (meta["status"], meta["result"]):
                last_sent = (meta["status"], meta["result"])
                on_message(meta)
            if meta["status"] in states.READY_STATES:
                internals.keep_result(result, meta)
                if on_interval and result.parent is not None and meta["status"] != states.SUCCESS:
                    on_interval()  # As in Celery, this raises an earlier step's own exception first.
                return result.maybe_throw(propagate=propagate, callback=callback)
            if time.monotonic() >= deadline:
                raise exceptions.TimeoutError("The operation timed out.")
            if on_interval:
                on_interval()
            if result.parent is not None:
                interval = min(interval * 2, LONGEST_WAIT_SECONDS)
            time.sleep(max(0, began + seconds - time.monotonic()))

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Meta], None] | None = None,
        on_interval: Callable[[], None] | None = None,
        **_: Any,
    ) -> Iterator[tuple[str, Meta]]:
        """Yield the id and state of each job as it ends, for `join_native` and `iter_native`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pending = list(task_ids)
        while True:
            unfinished = []
            for task_id in pending:
                if (meta := self._wait(task_id, 0))["status"] not in states.READY_STATES:
                    unfinished.append(task_id)
                    continue
                if on_message:
                    on_message(meta)
                yield task_id, meta
            if not (pending := unfinished):
                return
            if (left := deadline - time.monotonic()) <= 0:
                raise exceptions.TimeoutError("The operation timed out.")
            if on_interval:
                on_interval()
            time.sleep(min(interval, left))

    @override
    def apply_chord(self, header_result_args: Any, body: Any, **_: Any) -> None:
        """Pass a chord to the workflow that is being built."""
        group_id, members = header_result_args
        sending.announce_chord(self.app.GroupResult(group_id, list(members)), body)

    @override
    def save_group(self, group_id: str, result: Any) -> Any:
        """Store a group of results."""
        self._store_group(group_id, result)
        self._configured.write(lambda copy: copy.save_group(group_id, result))
        return result

    @override
    def restore_group(self, group_id: str, cache: bool = True) -> Any:
        """Return the group's result handle, or None if there is no such group."""
        if self.app.conf.task_always_eager:
            return self._eager_groups.get(group_id)
        with suppress(NotFound):
            saved = self.app.gateway.saved_group(group_id)
            return saved and result_from_tuple(saved, self.app)
        # A canvas's first group is also its workflow, which is all that release 88686fd kept of a saved one.
        workflow = self.app.gateway.workflow(group_id)
        members = workflow and members_of(workflow)
        return self.app.GroupResult(group_id, list(map(self.app.AsyncResult, members))) if members else None

    @override
    def delete_group(self, group_id: str) -> None:
        """Delete a saved group. Its jobs stay."""
        self._store_group(group_id, None)
        self._configured.write(
            lambda copy: copy.restore_group(group_id, False) and copy.delete_group(group_id)
        )

    def _store_group(self, group_id: str, result: Any) -> None:
        if self.app.conf.task_always_eager:
            self._eager_groups[group_id] = result
        else:
            self.app.gateway.save_group(group_id, None if result is None else result.as_tuple())

    @override
    def forget(self, task_id: str) -> None:
        """Erase the job, if it has ended."""
        if not self._eager.pop(task_id, None) and not self.app.conf.task_always_eager:
            self.app.gateway.delete(task_id)
        self._configured.write(lambda copy: copy.forget(task_id))

    def _wait(self, task_id: str, seconds: float) -> Meta:
        if self.app.conf.task_always_eager:
            return self.get_task_meta(task_id)
        try:
            return self._meta(task_id, self.app.gateway.job(task_id, seconds))
        except QuotaExceeded as error:
            time.sleep(min(error.retry_after_seconds, seconds))
            return self._meta(task_id, None)
        except Outage:
            return self._meta(task_id, None)

    def _meta(self, task_id: str, job: View | None) -> Meta:
        return self.meta_from_decoded(meta_of(task_id, job, lambda cause: self.app.gateway.job(cause)))


def meta_of(
    job_id: str, job: View | None, find: Callable[[str], View | None], follow: int = REPLACEMENTS_FOLLOWED
) -> Meta:
    """Return a job's state and result. `find` looks up its replacement, or the step where a failure began."""
    meta: Meta = {
        "task_id": job_id,
        "status": states.PENDING,
        "result": None,
        "traceback": None,
        "children": [],
    }
    if job is None:
        return meta
    restore = typed_json.untagged if job.get("tagged") else lambda value: value
    attempts = job["attempts"]
    details = {name: value for attempt in attempts for name, value in (attempt["detail"] or {}).items()}
    if (
        follow
        and isinstance(last := details.get("replaced_by"), str)
        and job["state"] not in ("succeeded", "dead")
    ):
        theirs = meta_of(job_id, find(last), find, follow - 1)
        if job["state"] != "cancelled" or theirs["status"] not in {states.PENDING, *states.READY_STATES}:
            return theirs
    meta |= {
        "children": details.get("children", []),
        "name": job["type"],
        "args": restore(job["positional"] or []),
        "kwargs": restore(job["args"]),
        "queue": job["queue"],
        "retries": sum(attempt["outcome"] == "retried" for attempt in attempts),
        "worker": attempts[-1]["worker"] if attempts else None,
        "date_done": job["finished_at"],
    }
    state, status, error = job["state"], job["status"] or {}, job["error"]
    goes_on = job["finished_at"] is None and state != "retrying"
    if status.get("state") and (goes_on or status.get("ignored")):
        return meta | {"status": status["state"], "result": restore(status["meta"])}
    if state == "succeeded":
        return meta | {"status": states.SUCCESS, "result": restore(job["result"])}
    if state == "cancelled":
        return meta | _cancellation(job, find)
    if error:
        return meta | _raised(states.FAILURE if state == "dead" else states.RETRY, error)
    return meta


def members_of(workflow: View) -> list[str]:
    """Return the job ids of the group that a workflow was made from, in order."""
    if workflow["abridged"]:
        raise JobmeshError("the group is too large to be restored unless it has been saved")
    parts = {job["id"]: job["canvas"] or {} for job in workflow["steps"].values()}
    places = {job: part["group_index"] for job, part in parts.items() if "group_index" in part}
    return sorted(places, key=places.__getitem__)


def _cancellation(job: View, find: Callable[[str], View | None]) -> Meta:
    error = job["error"] or {}
    cause = find(error["job"]) if error.get("type") == STEP_FAILED else None
    if cause is None:
        return _revocation(job)
    failure = _raised(states.FAILURE, cause["error"]) if cause["state"] == "dead" else _revocation(cause)
    if not _fails_a_chord_before(cause, job) or (cause["status"] or {}).get("ignored"):
        return failure if cause["state"] == "dead" else _revocation(job)
    raised = failure["result"]
    shown = f"{raised['exc_type'].rpartition('.')[2]}({', '.join(map(repr, raised['exc_message']))})"
    chord_error = _own(states.FAILURE, "ChordError", f"Dependency {cause['id']} raised {shown}")
    return chord_error | {"traceback": failure["traceback"]}


def _revocation(job: View) -> Meta:
    is_expired = (job["error"] or {}).get("type") == "Expired"
    return _own(states.REVOKED, "TaskRevokedError", "expired" if is_expired else "revoked")


def _fails_a_chord_before(cause: View, job: View) -> bool:
    """Tell whether `cause` is in the header of a chord whose body is `job`, or a step before it."""
    part = job["canvas"] or {}
    if part.get("chord_body") and "headers" not in part:  # Release 88686fd stored no more than this.
        return True
    return not set((cause["canvas"] or {}).get("headers", ())) <= set(part.get("headers", ()))


def _raised(state: str, error: dict[str, Any]) -> Meta:
    module = error.get("module")
    kind = "WorkerLostError" if error["type"] == "WorkerLost" and not module else error["type"]
    exception = {
        "exc_type": error.get("qualname", kind),
        "exc_module": module or "celery.exceptions",
        "exc_message": typed_json.untagged(error["args"]) if "args" in error else [error["message"]],
    }
    return {"status": state, "result": exception, "traceback": error.get("traceback")}


def _own(state: str, kind: str, message: str) -> Meta:
    return _raised(state, {"type": kind, "message": message})
