"""Exports OpenTelemetry traces. Unless an OTLP endpoint is set, nothing is imported and no span is made.

A span gets names, ids and outcomes. It never gets an argument, a result, a URL or an error's message.
"""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from threading import Thread
from typing import TYPE_CHECKING

import structlog

from jobmesh.errors import Misconfigured

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span, Tracer

# How long a collector that is away may hold up the end of a process.
FLUSH_SECONDS = 2

_provider: TracerProvider | None = None
tracer: Tracer | None = None
"""Set by `configure`, if traces are exported."""


def _exporter_option(name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")


@cache
def _wanted() -> bool:
    disabled = os.getenv("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or os.getenv("OTEL_TRACES_EXPORTER") == "none" or not _exporter_option("ENDPOINT"):
        return False
    if _exporter_option("PROTOCOL") not in (None, "http/protobuf"):
        structlog.get_logger().warning("traces are off: set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf")
        return False
    return True


def configure(service: str, *, for_tasks: bool = False) -> None:
    """Start exporting traces, if an endpoint is set.

    With `for_tasks`, the spans that tasks make go the same way, unless the app has its own provider.
    """
    global _provider, tracer
    if _provider or not _wanted():
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        raise Misconfigured("an OTLP endpoint is set, which needs: pip install 'jobmesh[tracing]'") from None

    resource = Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())
    _provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = _provider.get_tracer("jobmesh", version("jobmesh"))
    atexit.register(flush)
    if for_tasks and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(_provider)


def flush() -> None:
    """Send the spans that are still buffered, waiting at most `FLUSH_SECONDS`."""
    if _provider:
        sending = Thread(target=_provider.force_flush, daemon=True)  # It ignores its own time limit.
        sending.start()
        sending.join(FLUSH_SECONDS)


def context_of(traceparent: str | None) -> Context:
    """Return the context that a `traceparent` header names.

    Without a valid one, a span begins a new trace.
    """
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})


def traceparent_of(span: Span) -> str:
    """Return the `traceparent` header that names a span."""
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


def current_context() -> dict[str, str]:
    """Return the `traceparent` header of the calling program's current span, if it has one."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace and (span := trace.get_current_span()).get_span_context().is_valid:
        return {"traceparent": traceparent_of(span)}
    return {}


@contextmanager
def under(traceparent: str | None) -> Iterator[None]:
    """Make a span, which another thread or process may own, the parent of those made inside."""
    from opentelemetry import context

    token = context.attach(context_of(traceparent))
    try:
        yield
    finally:
        context.detach(token)


def end(span: Span, error_type: str | None) -> None:
    """End a span, as failed if there is an `error_type`."""
    from opentelemetry.trace import StatusCode

    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end()
