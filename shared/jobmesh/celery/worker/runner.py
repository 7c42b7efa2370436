"""Implements the runtime's `Runner` with Celery's tracer."""

import inspect
import os
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from math import inf
from traceback import format_exception
from typing import Any, override

from celery import signals, states
from celery.app.task import Context
from celery.app.trace import setup_worker_optimizations
from celery.exceptions import SoftTimeLimitExceeded
from celery.result import AsyncResult, GroupResult

from jobmesh.celery import internals, sentry, typed_json
from jobmesh.celery.app import Jobmesh
from jobmesh.celery.producer.calls import MAPS
from jobmesh.celery.worker import canvas_step, child_setup, locating, plain_chords, task_methods
from jobmesh.celery.worker.hooks import Tracer
from jobmesh.celery.worker.logs import configure_worker_logs
from jobmesh.celery.worker.request import arguments_of, celery_options, request_of
from jobmesh.errors import BadInput, JobmeshError
from jobmesh.job import PlannedRetry
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.runtime import encoding
from jobmesh.runtime.execution import Arguments, Execution, Runner
from jobmesh.runtime.hints import Hints
from jobmesh.runtime.pools import forks
from jobmesh.runtime.signatures import get_signature
from jobmesh.telemetry import tracing

DURABLE_RETRY_CONFLICT = (
    "a durable task can't combine self.retry with self.replace, or with a self.retry that has other "
    "arguments, in one attempt: its steps belong to one job. Use delay() for the additional calls"
)


class CeleryRunner(Runner):
    """Runs jobs through Celery's tracer, so that a task's signals, handlers and retries work as in Celery."""

    soft_limit_error: type[BaseException] = SoftTimeLimitExceeded

    def __init__(self, app: Jobmesh, hostname: str, version: str | None = None) -> None:
        self._app = app
        self._hostname = hostname
        self._version = version
        self._signatures = {name: get_signature(task.run) for name, task in app.tasks.items()}
        self._fits = lru_cache(256)(self._check_fit)
        tasks: dict[str, Any] = app.tasks
        for task in tasks.values():
            task.run = forks.exit_forks_after(task.run)
            task_methods.watch(task)
        self._tracers = {name: Tracer(task, hostname) for name, task in tasks.items()}
        self._hints = {name: hints for name, task in app.tasks.items() if (hints := Hints(task.run))}

    @override
    def run(self, execution: Execution) -> None:
        """Call the job's task, unless the job is expired, revoked, replaced or for another version."""
        claimed, job = execution.claimed, execution.job
        stored_options = celery_options(claimed)
        job.dumps = None if stored_options is None else typed_json.dumps
        if (
            stored_options
            and claimed.attempt == 1
            and claimed.waited_seconds > stored_options.get("may_wait_seconds", inf)
        ):
            return execution.cancel()
        step = canvas_step.CanvasStep(self._app, execution)
        request = request_of(claimed, self._hostname, stored_options) | step.request_fields()
        if claimed.revoked or (
            (stamps := request.get("stamps")) and self._app.on_ledger.is_revoked_by_stamp(claimed.id, stamps)
        ):
            return execution.cancel()
        if step.resume():
            return None
        try:
            name, positional, args = self._call(claimed, stored_options)
        except AnotherFailedFirst:
            return execution.cancel()
        except BadInput:
            if self._decline(execution):
                return None
            raise
        if not self._fits(name, len(positional), tuple(args)) and self._decline(execution):
            return None
        # Arguments that `_call` made are made anew for each attempt, from those that are stored.
        made = (
            name in self._hints
            if stored_options is None
            else not stored_options.keys().isdisjoint(("errback", "map", "plain_header"))
        )
        positional = step.with_added_results(positional)
        record = partial(self._record, execution, step, request, (positional, args) if made else None)
        sentry.check_in(self._app, request)
        with step:
            self._tracers[name](execution, positional, args, request, record)
        return None

    def _record(
        self,
        execution: Execution,
        step: canvas_step.CanvasStep,
        request: dict[str, Any],
        made_arguments: Arguments | None,
        state: str,
        value: Any,
    ) -> None:
        """Turn Celery's state, with the task's result or exception, into an outcome."""
        claimed, job = execution.claimed, execution.job
        is_replaced = step.replaced and state == states.IGNORED
        if (
            job.has_steps
            and job.planned_retries
            and (is_replaced or _have_different_arguments(job.planned_retries))
        ):
            # A retry job would not have the steps, and would run them again.
            execution.record_error(JobmeshError(DURABLE_RETRY_CONFLICT))
        elif is_replaced:
            if job.planned_retries:
                _record_retries(execution, made_arguments, is_replaced=True)
            step.wait_for_replacement()
        elif job.planned_retries:
            _record_retries(execution, made_arguments, is_replaced=False)
            if state == states.RETRY:
                cause = value.exc  # If it was raised, its own traceback ends where the task failed.
                trace = None if cause and cause.__traceback__ else "".join(format_exception(value))
                execution.record_error(cause or value, trace)
        elif state == states.SUCCESS:
            self._succeed(execution, value, request)
        elif state == states.IGNORED:  # In Celery, nothing follows an ignored task, and its state stays.
            status = (job.status or {"state": states.IGNORED, "meta": None}) | {"ignored": True}
            job.report("status", encoding.status(status, dumps=job.dumps))
            execution.outcome.kind = "succeeded" if claimed.workflow is None else "cancelled"
        elif state == states.REJECTED and value.requeue:
            execution.snooze(1)
        else:
            execution.record_error(value)

    @override
    def lifespan(self) -> AbstractContextManager[None]:
        """Return the app's lifespans."""
        return self._app.run_lifespans()

    @override
    def close(self) -> None:
        """Send the signal that Celery sends when a child exits."""
        signals.worker_process_shutdown.send(sender=self._hostname, pid=os.getpid(), exitcode=0)

    def _check_fit(self, task: str, positional_count: int, names: tuple[str, ...]) -> bool:
        """Tell whether a task takes so many positional arguments, and named ones with these names."""
        return _accepts(self._signatures[task], [None] * positional_count, dict.fromkeys(names))

    def _decline(self, execution: Execution) -> bool:
        if self._version is None:
            return False
        app, signature = self._app, (celery_options(execution.claimed) or {}).get("signature")
        signature = signature if isinstance(signature, str) else None
        return execution.decline(app.ledger, app.owner_name, self._version, signature, app.settings.lease)

    def _call(
        self, claimed: ClaimedJob, stored_options: dict[str, Any] | None
    ) -> tuple[str, list[Any], dict[str, Any]]:
        """Return the task to call and its arguments. Hints convert them, unless a Celery call gave them."""
        name, (positional, args) = claimed.type, arguments_of(claimed)
        if stored_options is None:
            if name in self._hints:
                self._hints[name].apply(positional, args)
        elif stored_options.get("map") in MAPS:
            return stored_options["map"], [], {"task": self._app.signature(name), "it": positional}
        elif "plain_header" in stored_options:
            positional = plain_chords.with_results(self._app, stored_options["plain_header"], positional)
        elif "errback" in stored_options:
            task = self._app.tasks[name]
            positional = _errback_arguments(self._app, task, stored_options["errback"], positional, args)
        return name, positional, args

    def _succeed(self, execution: Execution, value: Any, request: dict[str, Any]) -> None:
        """Record the result. `ignore_result` drops it, unless a later step or an HTTP caller may want it."""
        if execution.job.dumps and execution.claimed.workflow is None and request.get("ignore_result"):
            value = None
        try:
            execution.succeed(value.as_tuple() if isinstance(value, AsyncResult | GroupResult) else value)
        except encoding.NotStorable:
            if not self._app.tasks[execution.claimed.type].ignore_result:
                raise
            execution.succeed(None)


def _have_different_arguments(retries: list[PlannedRetry]) -> bool:
    return any(
        (retry.positional, retry.args) != (retries[0].positional, retries[0].args) for retry in retries
    )


def _record_retries(execution: Execution, made_arguments: Arguments | None, *, is_replaced: bool) -> None:
    """Record the attempt's calls of `self.retry`. Celery sends a message for each, so each must run."""
    job = execution.job
    # Emptied first: if this function raises, the tracer reports that failure next.
    planned_retries, job.planned_retries = job.planned_retries, []
    current_arguments = made_arguments or arguments_of(execution.claimed)
    retries: list[tuple[float, Arguments | None]] = []
    for retry in planned_retries:
        arguments = (retry.positional, retry.args)
        retries.append((retry.delay_seconds, None if arguments == current_arguments else arguments))
    if job.has_steps or (len(retries) == 1 and not is_replaced):
        execution.retry(*retries[-1])
    else:
        execution.retry_as_children(retries, _build_retry_options(execution.claimed))


def _build_retry_options(claimed: ClaimedJob) -> dict[str, Any]:
    """Return the `options` of the job's retry jobs, which run under its `request.id`."""
    options: dict[str, Any] = {"replaces": claimed.id} | (claimed.options or {})
    if stored_options := options.get("celery"):  # Only the job itself counts as a member of a plain chord.
        options["celery"] = {name: value for name, value in stored_options.items() if name != "plain_chord"}
    return options


def load_in_child(
    app_path: str,
    modules: list[str],
    hostname: str,
    version: str | None,
    *,
    with_sentry: bool,
    setup_calls: child_setup.SetupCalls | None = None,
) -> CeleryRunner:
    """Import the app in a pool's child, set the process up as Celery would, and return its runner."""
    app = locating.find(app_path)
    app.loader.import_default_modules()
    for module in modules:
        app.loader.import_task_module(module)
    configure_worker_logs(app)  # Only now, since those modules may connect to the logging signals.
    setup_worker_optimizations(app, hostname)
    internals.forbid_waiting_for_results()
    worker = child_setup.create_worker_stub(app, hostname, setup_calls.options if setup_calls else {})
    internals.install_django_fixup(app, worker)
    if setup_calls:
        setup_calls.repeat(worker)
    app.loader.init_worker_process()
    signals.worker_process_init.send(sender=hostname)
    if with_sentry and not sentry.integration():
        sentry.set_up_in_child(child_setup.list_init_signals(worker))
    tracing.configure(f"jobmesh-{app.owner_name}", for_tasks=True)
    return CeleryRunner(app, hostname, version)


def _accepts(signature: inspect.Signature, positional: list[Any], args: dict[str, Any]) -> bool:
    try:
        signature.bind(*positional, **args)
    except TypeError:
        return False
    return True


class AnotherFailedFirst(Exception):
    """Only one of an errback's jobs may call it. Revision 0001 stored one for each member of a chord."""


def _errback_arguments(
    app: Jobmesh, task: Any, failure: dict[str, Any], positional: list[Any], args: dict[str, Any]
) -> list[Any]:
    """Return `(request, exc, traceback)` if a `link_error` task takes them, else the failed task's id."""
    failed = app.gateway.job(failure["failed"])
    if "culprit" in failure and (not failed or (failed["error"] or {}).get("job") != failure["culprit"]):
        raise AnotherFailedFirst
    signature = get_signature(task.run)
    if "passed" not in failure or not _accepts(signature, [None, None, *positional], args):
        return positional
    is_bound = not hasattr(task, "__header__") or isinstance(task.__header__, partial)
    if is_bound and _accepts(signature, positional, args):  # Celery gives a bound task only the id.
        return positional
    meta = app.backend.get_task_meta(failure["failed"])
    facts = {name: meta.get(name) for name in ("args", "kwargs", "retries")}
    request = Context(id=failure["failed"], task=meta.get("name"), hostname=meta.get("worker"), **facts)
    if (chord_ids := failure.get("group_body_chords")) and failed:
        cause = app.gateway.job(cause_id) if (cause_id := (failed["error"] or {}).get("job")) else None
        if (
            cause
            and cause["state"] == "dead"
            and set(chord_ids) & set((cause["canvas"] or {}).get("headers", ()))
        ):
            meta = app.backend.get_task_meta(cause["id"])
    return [request, meta["result"], meta["traceback"], *positional[1:]]
