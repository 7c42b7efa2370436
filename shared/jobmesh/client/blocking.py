"""Carries out the requests of `Methods` with blocking I/O."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx

from jobmesh.client import binding, session
from jobmesh.client.calls import Call, Events, Pages
from jobmesh.client.methods import Methods


class Client(Methods):
    """Calls Jobmesh's HTTP API. Threads may share one.

    `url` and `api_key` default to JOBMESH_URL and JOBMESH_API_KEY. A call that is safe to repeat is
    retried for `retry_seconds`, and then raises `Outage`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout_seconds: float = 30,
        retry_seconds: float = 30,
    ) -> None:
        self._http = httpx.Client(**session.http_options(url, api_key))
        self._timeout_seconds = timeout_seconds
        self._retry_seconds = retry_seconds

    def send[T](self, call: Call[T]) -> T:
        """Send a call, and any that follow from it, and return the result."""
        while isinstance(result := call.parse(self._fetch(call)), Call):
            call = result
        return result

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetch(self, call: Call[Any]) -> bytes:
        retries = session.Retries(call, self._retry_seconds, self._http.base_url)
        while True:
            try:
                with self._open(call) as response:
                    if call.save_to is None:
                        return response.read()
                    with session.replacing(call.save_to) as target:
                        target.writelines(response.iter_bytes(session.CHUNK_BYTES))
                    return b""
            except session.TRANSIENT as error:
                time.sleep(retries.pause_after(error))

    def _pages[T](self, pages: Pages[T]) -> Iterator[T]:
        cursor = None
        while True:
            items, cursor = self.send(pages.page(cursor))
            yield from items
            if not cursor:
                return

    def _events[T](self, stream: Events[T]) -> Iterator[T]:
        retries = session.Retries(stream.connect(), self._retry_seconds, self._http.base_url)
        while True:
            try:
                with self._open(stream.connect()) as response:
                    for chunk in response.iter_bytes():
                        retries.reset()
                        yield from stream.read(chunk)
                        if stream.ended:
                            return
                raise session.Busy("the stream ended before the job")
            except session.TRANSIENT as error:
                time.sleep(retries.pause_after(error))

    @contextmanager
    def _open(self, call: Call[Any]) -> Iterator[httpx.Response]:
        body = _chunks(call.body) if isinstance(call.body, Path) else call.body
        with self._http.stream(content=body, **session.request_options(call, self._timeout_seconds)) as reply:
            if not reply.is_success:
                reply.read()
                raise session.error_for(reply)
            yield reply


binding.bind(Client, asynchronous=False)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(session.CHUNK_BYTES):
            yield chunk
