"""Lets a running task change its canvas: `self.replace`, `add_to_chord`, and skipping what follows it.

None of these sends anything. Each becomes part of the attempt's outcome, and is committed with it.

A replaced job keeps its id, links and place in its canvas. It waits for the replacement as its children, and
its next attempt only takes over their result. A job that requested several retries does the same with them.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import Any

from celery import canvas
from celery.exceptions import ChordError, Ignore, Retry
from celery.result import GroupResult

from jobmesh.celery import typed_json
from jobmesh.celery.base import BaseApp
from jobmesh.celery.producer.canvas import Follows, WorkflowBuilder, ids_in
from jobmesh.celery.producer.children import ChildFailed, Children, NotEnded, as_children, read_result
from jobmesh.celery.worker.links import Links
from jobmesh.celery.worker.request import celery_options
from jobmesh.errors import JobmeshError
from jobmesh.ledger.connection import json_text
from jobmesh.ledger.workflows.retry_jobs import REPLACED_BY, RETRY_MARKER
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime.execution import Execution

NEVER_SENT = "add_to_chord(lazy=True) returned a signature whose delay() the task did not call"

current_step: ContextVar[CanvasStep | None] = ContextVar("jobmesh_canvas_step", default=None)


class CanvasStep:
    """One attempt's part in its canvas. The task can reach it inside a `with` block."""

    def __init__(self, app: BaseApp, execution: Execution) -> None:
        self._app = app
        self._execution = execution
        self._options = celery_options(execution.claimed) or {}
        self._follows: Follows = self._options.get("follows", {})
        self._links = Links(self._follows) if self._follows else None
        self._wait: Wait | None = None
        self._unsent: list[Any] = []
        self.entered = False
        self.replaced = False
        execution.job.replaces = (execution.claimed.options or {}).get("replaces")

    def __enter__(self) -> None:
        self._token = current_step.set(self)

    def __exit__(self, *_: object) -> None:
        current_step.reset(self._token)

    def resume(self) -> bool:
        """End the attempt as the job's replacement and retry jobs ended. Returns False if it has neither."""
        execution = self._execution
        ids = execution.job.memo.get(REPLACED_BY)
        if ids is None:
            return False
        retry_ids: list[str] = []
        if ids[:1] == [RETRY_MARKER]:
            retry_ids, ids = ids[1], ids[2] if len(ids) > 2 else None
        try:
            result = _read_last_result(self._app, retry_ids) if retry_ids else None
            execution.succeed(result if ids is None else read_result(self._app, ids))
        except NotEnded as unfinished:
            execution.wait(Wait(awaited=unfinished.awaited))
        except ChildFailed as failure:
            of_a_group = isinstance(ids, list) and failure.job not in retry_ids
            error = _error_of(failure, of_a_group=of_a_group)
            if error is None:
                execution.cancel()
            else:  # Naming the child makes a replay of either revive both.
                execution.outcome.error = json_text(error | {"job": failure.job})
        return True

    def request_fields(self) -> dict[str, Any]:
        """Return the fields of `self.request` that follow from the canvas."""
        fields = self._links.request_fields() if self._links else {}
        if chord := self._follows.get("chord"):
            fields["chord"] = canvas.Signature(chord["task"])
        if replaced := self._execution.job.replaces:
            fields |= {"id": replaced, "correlation_id": replaced}
        if nesting := self._options.get("nesting"):
            fields["replaced_task_nesting"] = nesting
        return fields

    def with_added_results(self, positional: list[Any]) -> list[Any]:
        """Give a chord's body the results of the members that were added, each after its adder's."""
        claimed, size = self._execution.claimed, self._options.get("header_size")
        # A retry has stored the arguments with those results in them.
        if not size or claimed.retries or not isinstance(positional[0], list) or len(positional[0]) != size:
            return positional
        results = [[value] for value in positional[0]]
        for place, value, is_typed in self._app.on_ledger.added_results(claimed.id):
            results[min(place, size - 1)].append(typed_json.untagged(value) if is_typed else value)
        return [list(chain.from_iterable(results)), *positional[1:]]

    def call(self, request: Any, run: Callable[[], Any]) -> Any:
        """Run the task's code, and put what it did to its canvas into the outcome."""
        self.entered, failed = True, True
        try:
            value = run()
            failed = False
        except BaseException as error:
            failed = not (self.replaced or isinstance(error, Retry))
            if not (self.replaced and isinstance(error, Exception)):
                raise
        finally:
            self._record(request, failed=failed)
        if self.replaced:  # Also if the task caught the `Ignore` of `self.replace`.
            raise Ignore("Replaced by new task")
        return value

    def _record(self, request: Any, *, failed: bool) -> None:
        job, outcome = self._execution.job, self._execution.outcome
        request.chord, children = None, [result.as_tuple() for result in request.children]
        if self._links:
            outcome.dropped = self._links.take_back(request, failed=failed)
            if not failed and self._follows.get("step") == job.id:  # A schedule's steps have other ids.
                children += self._links.started(outcome.dropped)
        if children and not self.replaced and not request.ignore_result:
            job.detail["children"] = children
        if self._unsent and not failed:
            raise JobmeshError(NEVER_SENT)
        outcome.wait = self._wait

    def discard_changes(self) -> None:
        """Forget the replacement and the chord members that the task has requested."""
        self.replaced, self._wait, self._unsent = False, None, []

    def wait_for_replacement(self) -> None:
        """End the attempt of a task that has called `self.replace`."""
        job = self._execution.job
        job.memo[REPLACED_BY] = job.detail[REPLACED_BY] = self._replacement.result
        if self._replacement.wait.awaited or self._execution.outcome.retry_jobs:
            self._execution.wait(self._wait or Wait())
        else:  # An empty group.
            self._execution.succeed([])

    def replace(self, request: Any, signature: Any) -> None:
        """Check the signature that replaces the task, and keep it for the outcome."""

        def take_over(builder: WorkflowBuilder, handle: Any) -> None:
            for step in builder.steps.values():
                step.get("celery", {})["nesting"] = request.replaced_task_nesting + 1
            if isinstance(handle, GroupResult) or not (last := builder.steps[handle.id].get("celery")):
                return
            last["follows"] = self._follows | last.get("follows", {}) | {"step": handle.id}
            last["headers"] |= {"group": request.group, "group_index": request.group_index}
            last["headers"] |= {"parent_id": request.parent_id} if len(builder.steps) == 1 else {}

        self._replacement = as_children(self._app, signature, take_over)
        for job in self._replacement.wait.jobs:
            if job.id == self._replacement.result:  # Not among its celery options, which any sender can set.
                job.options = (job.options or {}) | {"replaces": request.id}
        self._add(self._replacement).awaited += self._replacement.wait.awaited
        self.replaced = True

    def add_to_chord(self, request: Any, signature: Any, *, lazy: bool) -> Any:
        """Keep a new member of the task's chord for the outcome. With `lazy`, wait until it is called."""
        chord = self._follows.get("chord")
        if not chord:
            raise ValueError("Current task is not member of any chord")
        handle = signature.freeze()
        if lazy:
            self._unsent.append(signature)
            signature.apply_async = partial(self._send_lazily, request, signature)
            return signature

        def join(builder: WorkflowBuilder, sent: Any) -> None:
            for name in ids_in(sent):
                if options := builder.steps[name].get("celery"):
                    options["follows"] = options.get("follows", {}) | {"chord": chord}
                    options["headers"] |= {"group": request.group, "group_index": request.group_index}

        added = as_children(self._app, signature, join)
        for job in added.wait.jobs:
            job.canvas = job.canvas or {}
            job.canvas["headers"] = [*job.canvas.get("headers", ()), chord["id"]]
            if job.id in added.result_ids:
                job.canvas["added_at"] = chord["place"]
        wait = self._add(added)
        wait.chord_member = request.id
        wait.joining += added.wait.awaited
        return handle

    def _send_lazily(
        self, request: Any, signature: Any, args: Any = None, kwargs: Any = None, **options: Any
    ) -> Any:
        self._unsent = [one for one in self._unsent if one is not signature]
        return self.add_to_chord(request, signature.clone(args, kwargs, **options), lazy=False)

    def _add(self, children: Children) -> Wait:
        self._wait = self._wait or Wait()
        self._wait.jobs += children.wait.jobs
        self._wait.edges += children.wait.edges
        return self._wait


def _read_last_result(app: BaseApp, retry_ids: list[str]) -> Any:
    """Return the last retry job's result. Raises like `read_result`, preferring a dead job's failure."""
    try:
        return read_result(app, list(retry_ids))[-1]
    except ChildFailed as failure:
        if failure.cancelled:
            for retry_id in retry_ids:
                if (job := app.gateway.job(retry_id)) and job["state"] == "dead":
                    read_result(app, retry_id)
        raise


def _error_of(failure: ChildFailed, *, of_a_group: bool) -> dict[str, Any] | None:
    """Return the error of a job whose replacement failed, or None if that was revoked."""
    if isinstance(failure.exception, ChordError):
        message = str(failure.exception)
    elif of_a_group:  # Celery collects a group's results with a chord.
        message = f"Dependency {failure.job} raised {failure.exception!r}"
    else:
        return None if failure.cancelled else failure.error
    return {"type": ChordError.__name__, "module": ChordError.__module__, "message": message}
