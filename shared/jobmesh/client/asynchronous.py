"""Carries out the requests of `Methods` with asyncio."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

import httpx

from jobmesh.client import binding, session
from jobmesh.client.calls import Call, Events, Pages
from jobmesh.client.methods import Methods


class AsyncClient(Methods):
    """Has the methods of `Client`, for `await` and `async for`."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout_seconds: float = 30,
        retry_seconds: float = 30,
    ) -> None:
        self._http = httpx.AsyncClient(**session.http_options(url, api_key))
        self._timeout_seconds = timeout_seconds
        self._retry_seconds = retry_seconds

    async def send[T](self, call: Call[T]) -> T:
        """Send a call, and any that follow from it, and return the result."""
        while isinstance(result := call.parse(await self._fetch(call)), Call):
            call = result
        return result

    async def close(self) -> None:
        """Close the connections."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _fetch(self, call: Call[Any]) -> bytes:
        retries = session.Retries(call, self._retry_seconds, self._http.base_url)
        while True:
            try:
                async with self._open(call) as response:
                    if call.save_to is None:
                        return await response.aread()
                    with session.replacing(call.save_to) as target:
                        async for chunk in response.aiter_bytes(session.CHUNK_BYTES):
                            await asyncio.to_thread(target.write, chunk)
                    return b""
            except session.TRANSIENT as error:
                await asyncio.sleep(retries.pause_after(error))

    async def _pages[T](self, pages: Pages[T]) -> AsyncIterator[T]:
        cursor = None
        while True:
            items, cursor = await self.send(pages.page(cursor))
            for item in items:
                yield item
            if not cursor:
                return

    async def _events[T](self, stream: Events[T]) -> AsyncIterator[T]:
        retries = session.Retries(stream.connect(), self._retry_seconds, self._http.base_url)
        while True:
            try:
                async with self._open(stream.connect()) as response:
                    async for chunk in response.aiter_bytes():
                        retries.reset()
                        for event in stream.read(chunk):
                            yield event
                        if stream.ended:
                            return
                raise session.Busy("the stream ended before the job")
            except session.TRANSIENT as error:
                await asyncio.sleep(retries.pause_after(error))

    @asynccontextmanager
    async def _open(self, call: Call[Any]) -> AsyncIterator[httpx.Response]:
        body = _chunks(call.body) if isinstance(call.body, Path) else call.body
        options = session.request_options(call, self._timeout_seconds)
        async with self._http.stream(content=body, **options) as reply:
            if not reply.is_success:
                await reply.aread()
                raise session.error_for(reply)
            yield reply


binding.bind(AsyncClient, asynchronous=True)


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, session.CHUNK_BYTES):
            yield chunk
