"""Writes a job's changes and its output as server-sent events."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from jobmesh.errors import Forbidden, Invalid, Outage
from jobmesh.ledger.jobs import output
from jobmesh.ledger.jobs.views import View
from jobmesh.ledger.records import FINAL_STATES
from jobmesh_api.budgets import usage
from jobmesh_api.responses import IN_MEMORY_BYTES, chunks_of, json_pieces, to_file
from jobmesh_api.state import ApiState

# Proxies close a connection that stays silent, most after 30 or 60 seconds.
HEARTBEAT_SECONDS = 15

DOCUMENTED = {
    "description": "Events named `state` or `progress` (the job), `output` (a piece) and `restart`.",
    "content": {"text/event-stream": {"schema": {"type": "string"}}},
}

_EVENT_FIELDS = {b"state": ("state", "attempt_count"), b"progress": ("progress", "status")}


@dataclass(frozen=True)
class Reader:
    """What one caller may see of a job."""

    authorize: Callable[[], Awaitable[object]]
    """Raises `Forbidden` or `HTTPException` once the caller may no longer follow the job."""
    view: Callable[[], Awaitable[View | None]]
    """Reads the job. None means that it is gone."""
    sees_output: bool = True
    final_id: str | None = None
    """An id for the event that ends the stream."""


def respond(api: ApiState, job_id: str, reader: Reader, last_event_id: str | None) -> StreamingResponse:
    """Return the stream, with the output that follows `last_event_id`."""
    after = last_event_id or "0"
    if not (after.isascii() and after.isdigit() and len(after) < 19):
        raise Invalid({"Last-Event-ID": "is not the id of an `output` event"})
    return StreamingResponse(
        _Stream(api, job_id, reader, int(after)).chunks(),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


class _Stream:
    """One caller's place in a job's events."""

    def __init__(self, api: ApiState, job_id: str, reader: Reader, after: int) -> None:
        self._api = api
        self._job_id = job_id
        self._reader = reader
        self._after = after
        self._sent: View = {}
        self._over = False

    async def chunks(self) -> AsyncIterator[bytes]:
        seen = None
        with self._api.watcher.watch(self._job_id) as watch:
            while True:
                is_last_look = watch.over
                latest = watch.snapshot and replace(watch.snapshot, last_piece=None)
                is_silent = True
                try:
                    await self._reader.authorize()
                    only_output = latest is not None and latest == seen and not is_last_look
                    async for chunk in self._output() if only_output else self._job_and_output():
                        is_silent = False
                        yield chunk
                    seen = latest
                except HTTPException, Forbidden:  # The key was revoked meanwhile, or the link has expired.
                    return
                except Outage:
                    seen = None
                usage.get().release_all()
                if is_last_look or self._over:
                    return
                if is_silent:
                    yield b": waiting\n\n"
                await watch.changed(HEARTBEAT_SECONDS)

    async def _job_and_output(self) -> AsyncIterator[bytes]:
        """Read the job before its output, and send it after, so that no piece comes behind the job's end."""
        job = await self._reader.view()
        if job is None:
            self._over = True
            return
        ended, is_first = job["state"] in FINAL_STATES, not self._sent
        event = self._event(job, self._reader.final_id if ended else None)
        sent = {field: job.get(field) for fields in _EVENT_FIELDS.values() for field in fields}
        del job
        usage.get().release_memory()
        if ended or not is_first:
            async for chunk in self._output():
                yield chunk
        for chunk in event:
            yield chunk
        self._sent, self._over = sent, ended
        if is_first and not ended:  # A stream begins with the job as it stands.
            async for chunk in self._output():
                yield chunk

    def _event(self, job: View, event_id: str | None) -> Iterable[bytes]:
        for name, fields in _EVENT_FIELDS.items():
            if any(self._sent.get(field) != job.get(field) for field in fields):
                id_line = b"id: %s\n" % event_id.encode() if event_id else b""
                return _bounded([b"event: %s\n%sdata: " % (name, id_line), *json_pieces(job), b"\n\n"])
        return []

    async def _output(self) -> AsyncIterator[bytes]:
        while self._reader.sees_output:
            pieces = await self._api.database.read(output.page, self._job_id, self._after)
            if not pieces:
                return
            self._after = pieces[-1].id
            is_full = len(pieces) == output.PAGE_ROWS or (
                sum(len(one.data.encode()) for one in pieces) >= output.PAGE_BYTES
            )
            chunks = _bounded([event for one in pieces for event in _events_of(one)])
            del pieces
            for chunk in chunks:
                yield chunk
            if not is_full:
                return
            await self._reader.authorize()


def _events_of(piece: output.StoredPiece) -> Iterator[bytes]:
    if piece.since is not None:
        step = (piece.begins or "").rpartition("#")[0] or None
        restart = {"attempt": piece.attempt, "step": step, "since": piece.since}
        yield b"event: restart\ndata: %s\n\n" % to_json(restart)
    yield b"event: output\nid: %d\ndata: %s\n\n" % (piece.id, piece.data.encode())


def _bounded(parts: list[bytes]) -> Iterable[bytes]:
    """Join an answer's parts. A large one waits for a slow reader in a file."""
    return chunks_of(to_file(parts)) if sum(map(len, parts)) > IN_MEMORY_BYTES else [b"".join(parts)]
