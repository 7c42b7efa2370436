"""Reports each attempt to the metrics, the traces and the service log.

An error's message may quote arguments, so only its type is reported. The main process owns the span, so
that it is exported even if the task's child is killed.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

import structlog
from pydantic_core import from_json

from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import State
from jobmesh.runtime.attempt import Attempt
from jobmesh.telemetry import tracing
from jobmesh.telemetry.metrics import ATTEMPTS, RUN, WAIT

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_UNTRACED = nullcontext()
_open: dict[int, Span] = {}

log = structlog.get_logger()

# Finding a series costs more than adding to it.
_wait_of, _run_of, _attempts_of = cache(WAIT.labels), cache(RUN.labels), cache(ATTEMPTS.labels)

listeners: list[Callable[[Attempt, State | None], None]] = []
"""Called at each start, with no state, and after each outcome is committed. They must not block,
and any thread may call them."""


def report_start(attempt: Attempt) -> None:
    """Report that a job's task is about to start."""
    job = attempt.job
    _wait_of(job.queue, job.type).observe(job.waited_seconds)
    _begin_span(job)
    for listener in listeners:
        listener(attempt, None)


def report_end(attempt: Attempt, state: State | None) -> None:
    """Report a committed outcome. `state` is None if the attempt no longer held its job."""
    job, outcome = attempt.job, attempt.outcome
    if outcome and outcome.kind == "unstarted":
        return
    _end_span(job, outcome, state)
    if state is None or outcome is None:
        log.warning("attempt no longer held its job", job_id=job.id, type=job.type, attempt=job.attempt)
        return
    for listener in listeners:
        listener(attempt, state)
    kind = "failed" if outcome.kind == "retried" and state == "dead" else outcome.kind
    _attempts_of(job.queue, job.type, kind).inc()
    _run_of(job.queue, job.type).observe(attempt.run_seconds)
    facts = {
        "job_id": job.id,
        "type": job.type,
        "attempt": job.attempt,
        "outcome": kind,
        "state": state,
        "seconds": round(attempt.run_seconds, 4),
    }
    if job.options and "request_id" in job.options:
        facts["request_id"] = job.options["request_id"]
    if outcome.error:
        log.warning("attempt ended", error=from_json(outcome.error)["type"], **facts)
    else:
        log.info("attempt ended", **facts)


def _parent(job: ClaimedJob) -> str | None:
    return job.options.get("traceparent") if job.options else None


def _begin_span(job: ClaimedJob) -> None:
    """Open the attempt's span, and put it in the job's options for `in_span` to read in the slot."""
    if tracing.tracer is None:
        return
    from opentelemetry.trace import SpanKind

    attributes: dict[str, str | float] = {
        "messaging.system": "jobmesh",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "jobmesh.type": job.type,
        "jobmesh.client": job.client,
        "jobmesh.attempt": job.attempt,
        "jobmesh.waited_seconds": job.waited_seconds,
    }
    parent = tracing.context_of(_parent(job))
    span = _open[job.token] = tracing.tracer.start_span(job.type, parent, SpanKind.CONSUMER, attributes)
    job.options = {**(job.options or {}), "traceparent": tracing.traceparent_of(span)}


def in_span(job: ClaimedJob) -> AbstractContextManager[None]:
    """Return a context in which the task's own spans are children of its attempt's."""
    return tracing.under(_parent(job)) if tracing.tracer else _UNTRACED


def _end_span(job: ClaimedJob, outcome: Outcome | None, state: State | None) -> None:
    """Close the attempt's span."""
    if span := _open.pop(job.token, None):
        span.set_attribute("jobmesh.outcome", outcome.kind if outcome and state else "lost")
        if state:
            span.set_attribute("jobmesh.state", state)
        tracing.end(span, from_json(outcome.error)["type"] if outcome and outcome.error else None)
