"""The outermost ASGI layer, which every request passes through."""

import asyncio
import os
import re
import time
from functools import cache
from urllib.parse import parse_qsl

import structlog
from fastapi import Request
from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobmesh.errors import Invalid, Outage
from jobmesh_api import problems
from jobmesh_api.budgets import Usage, usage
from jobmesh_api.routers.submit import JOBS_PATH, submit_job
from jobmesh_api.state import ApiState

REQUESTS = Counter("jobmesh_http_requests", "HTTP requests answered", ["method", "route", "status"])
DURATION = Histogram(
    "jobmesh_http_request_seconds",
    "From a request to the start of its answer, with any wait that it asked for",
    ["method", "route"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60),
)

# Finding a series costs more than adding to it.
_requests_of, _duration_of = cache(REQUESTS.labels), cache(DURATION.labels)

_PROBES = ("/healthz", "/readyz")
_REQUEST_ID = re.compile(rb"[A-Za-z0-9_.:=/+-]{1,128}")


class RequestMiddleware:
    """Gives each request an id, a log line and metrics, and answers errors that nothing else did.

    It calls `submit_job` directly for `POST /v1/jobs`, and passes all other requests to FastAPI.
    """

    def __init__(self, app: ASGIApp, api: ApiState) -> None:
        self._app = app
        self._api = api
        self._log = structlog.get_logger().bind()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = dict(scope["headers"])
        given = headers.get(b"x-request-id")
        request_id = given.decode() if given and _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()
        log_fields: dict[str, object] = {}
        scope["jobmesh.api_state"] = self._api
        scope["jobmesh.headers"] = headers
        scope["jobmesh.request_id"] = request_id
        scope["jobmesh.log_fields"] = log_fields
        is_submission = scope["path"] == JOBS_PATH and scope["method"] == "POST"
        answering = False
        used = Usage(self._api.budgets)
        usage.set(used)

        async def send_and_record(message: Message) -> None:
            nonlocal answering
            if message["type"] == "http.response.start":
                answering = True
                used.release_memory()
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                route = JOBS_PATH if is_submission else getattr(scope.get("route"), "path", "unmatched")
                self._record(scope, route, message["status"], time.perf_counter() - started)
            await send(message)

        request = Request(scope, receive)
        try:
            if is_submission:  # FastAPI's layers would cost more than all the rest of it.
                await (await submit_job(request))(scope, receive, send_and_record)
            else:
                _refuse_nul(scope)
                with structlog.contextvars.bound_contextvars(request_id=request_id):
                    await self._app(scope, receive, send_and_record)
        except asyncio.CancelledError:  # The grace period is over. The server would answer 500.
            if answering:
                raise
            stopping = await problems.answer(request, Outage("this replica is shutting down"))
            await stopping(scope, receive, send_and_record)
        except Exception as error:
            if not answering:
                await (await problems.answer(request, error))(scope, receive, send_and_record)
            elif "jobmesh.failed" not in scope:
                raise
        finally:
            used.release_all()

    def _record(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        """Log and count a request by its route's template, since a path may hold a signed link."""
        _requests_of(scope["method"], route, status).inc()
        _duration_of(scope["method"], route).observe(seconds)
        if route not in _PROBES or status != 200:
            (self._log.warning if status >= 500 else self._log.info)(
                "request",
                request_id=scope["jobmesh.request_id"],
                method=scope["method"],
                route=route,
                status=status,
                duration_ms=round(seconds * 1000, 1),
                **scope["jobmesh.log_fields"],
            )


def _refuse_nul(scope: Scope) -> None:
    """Refuse a NUL in the path or query, which PostgreSQL's text can't hold."""
    if "\0" in scope["path"]:
        raise Invalid({"path": "contains a NUL character"})
    if b"%00" in scope["query_string"]:
        pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
        raise Invalid({name: "contains a NUL character" for name, value in pairs if "\0" in name + value})
