"""Describes requests and how to read their responses, without any I/O. The two clients carry them out."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from jobmesh.schemas.jobs import JobSummary
from jobmesh.schemas.output import Piece, Restart

# Shorter than the idle limit of common proxies.
LONG_POLL_SECONDS = 25
PAGE_SIZE = 200


@dataclass(frozen=True)
class Call[T]:
    """One HTTP request, whose result is a `T`."""

    method: str
    path: str
    parse: Callable[[bytes], T | Call[T]]
    """Turns the response's body into the result, or into the call to send next."""
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | Path | None = None
    repeatable: bool = True
    """Whether it may be sent again when nobody knows if it arrived."""
    held_seconds: float = 0
    """How long the server may hold back its response, on top of the client's timeout."""
    save_to: Path | None = None
    """Streams the response's body to this file. `parse` then gets no bytes."""


def generic(
    method: str, path: str, json: Any, params: Mapping[str, Any] | None, idempotency_key: str | None
) -> Call[Any]:
    """Describe a request that sends and receives JSON. A GET, a PUT or one with a key is repeatable."""
    headers = {} if json is None else {"Content-Type": "application/json"}
    if idempotency_key is not None:
        headers["Idempotency-Key"] = idempotency_key
    return Call(
        method,
        path,
        lambda body: from_json(body) if body else None,
        params or {},
        headers,
        None if json is None else to_json(json),
        repeatable=idempotency_key is not None or method.upper() in ("GET", "PUT"),
    )


def typed[M: BaseModel](
    model: type[M], method: str, path: str, json: Any = None, *, key: str | None = None, **fields: Any
) -> Call[M]:
    """Describe a request whose response is a `model`. `fields` set any other fields of the `Call`."""
    return replace(generic(method, path, json, None, key), parse=model.model_validate_json, **fields)


def delete(path: str, *, repeatable: bool = False, **params: Any) -> Call[None]:
    """Describe a DELETE request, which has no result."""
    return Call("DELETE", path, lambda _: None, params, repeatable=repeatable)


def select[M: BaseModel, T](call: Call[M], part: Callable[[M], T]) -> Call[T]:
    """Describe the same request, with only a part of its response as the result."""

    def parse(body: bytes) -> T | Call[T]:
        result = call.parse(body)
        return select(result, part) if isinstance(result, Call) else part(result)

    return Call(**{**vars(call), "parse": parse})


def until_ended[T](read: Call[T], what: str, timeout_seconds: float | None) -> Call[T]:
    """Repeat `read` as a long poll until its result has `ended`. Raises `TimeoutError`."""
    deadline = time.monotonic() + (math.inf if timeout_seconds is None else timeout_seconds)

    def poll() -> Call[T]:
        seconds = max(0, min(deadline - time.monotonic(), LONG_POLL_SECONDS))
        return replace(read, parse=parse, headers={"Prefer": f"wait={seconds:.3f}"}, held_seconds=seconds)

    def parse(body: bytes) -> Any:
        current: Any = read.parse(body)
        if current.ended:
            return current
        if time.monotonic() >= deadline:
            raise TimeoutError(f"the {what} has not ended within {timeout_seconds:g} seconds")
        return poll()

    return poll()


def page_params(wanted: Mapping[str, Any], cursor: str | None = None) -> dict[str, Any]:
    """Return the query parameters that ask for one page of a filtered listing."""
    params = {name: one.isoformat() if isinstance(one, datetime) else one for name, one in wanted.items()}
    return params | {"limit": PAGE_SIZE, "cursor": cursor}


@dataclass(frozen=True)
class Pages[T]:
    """A listing that is fetched one page at a time, by following `next_cursor`."""

    path: str
    model: type[BaseModel]
    field: str
    """The field of `model` that holds the items."""
    wanted: Mapping[str, Any]

    def page(self, cursor: str | None) -> Call[tuple[Sequence[T], str | None]]:
        """Describe the request whose result is one page's items, and the next page's cursor."""
        call: Call[Any] = typed(self.model, "GET", self.path, params=page_params(self.wanted, cursor))
        return select(call, lambda page: (getattr(page, self.field), page.next_cursor))


class Events[T]:
    """Reads the `T`s among a job's server-sent events. The client reconnects until the job has ended."""

    def __init__(self, path: str, wanted: type[T], after: int = 0) -> None:
        self.ended = False
        self._path = path
        self._wanted = wanted
        self._after = after
        self._rest = b""
        self._restart: Restart | None = None

    def connect(self) -> Call[bytes]:
        """Describe the request that goes on after the last piece that was read."""
        self._rest, self._restart = b"", None
        headers = {"Last-Event-ID": str(self._after)}
        return Call("GET", self._path, bytes, headers=headers, held_seconds=LONG_POLL_SECONDS)

    def read(self, chunk: bytes) -> Iterator[T]:
        """Yield what is wanted of the events that this chunk completes."""
        *events, self._rest = (self._rest + chunk).split(b"\n\n")
        for event in events:
            fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
            if isinstance(parsed := self._parse(fields), self._wanted):
                yield parsed

    def _parse(self, fields: dict[bytes, bytes]) -> object:
        match fields.get(b"event"):
            case b"restart":
                self._restart = Restart.model_validate_json(fields[b"data"])
            case b"output":
                restart, self._restart, self._after = self._restart, None, int(fields[b"id"])
                return Piece(id=self._after, data=from_json(fields[b"data"]), restart=restart)
            case b"state" | b"progress":
                job = JobSummary.model_validate_json(fields[b"data"])
                self.ended = job.ended
                return job
        return None
