"""Reads JSON bodies. A body is read only once its sender is known, and only up to a limit.

@router.put("/v1/things/{name}", openapi_extra=documented_body(ThingRequest))
async def put_thing(caller: Caller, thing: Annotated[ThingRequest, json_body(ThingRequest)]) -> Json:
"""

import asyncio
from codecs import BOM_UTF8
from tempfile import SpooledTemporaryFile
from typing import Any

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from jobmesh.errors import Invalid
from jobmesh.submission import validation, values
from jobmesh_api.body_cost import BodyCost, worst_case
from jobmesh_api.budgets import usage
from jobmesh_api.dependencies import Caller
from jobmesh_api.responses import IN_MEMORY_BYTES
from jobmesh_api.responses import Json as Json

MAX_BODY_BYTES = 32 * 2**20
TINY_BODY_BYTES = 512
SILENCE_SECONDS = 20

# The models that `documented_body` has referred to, for the OpenAPI document's components.
BODY_MODELS: dict[str, type[BaseModel]] = {}

# The parser's own words for these would mean little to a sender.
_CAUSES = {
    "surrogate": "a string contains a lone surrogate, which is half of a character",
    "hex escape": "a string contains a lone surrogate, which is half of a character",
    "recursion limit": f"it is nested more than {values.MAX_DEPTH} levels deep",
    "unicode code point": "it is not UTF-8, or a string contains a lone surrogate",
    "number out of range": f"a number has more than {values.MAX_DIGITS:,} digits",
}


async def read_body(request: Request, declared_length: str | bytes | None) -> bytes:
    """Receive the whole body, and then wait until there is memory to work on it."""
    declared, used = int(declared_length or 0), usage.get()
    if 0 < declared <= TINY_BODY_BYTES:  # As nearly all are. Measuring one would cost more than parsing it.
        body, more = b"", True
        while more:
            chunk, more = await _next_chunk(request)
            body += chunk
        await used.take_memory(worst_case(declared))
        return body
    cost = BodyCost()
    with SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        more, on_disk = True, False
        while more:
            _check_size(declared)
            if not on_disk and max(declared, cost.size) > IN_MEMORY_BYTES:
                await used.take(used.budgets.disk, declared or MAX_BODY_BYTES)
                on_disk = True
            chunk, more = await _next_chunk(request)
            _check_size(cost.size + len(chunk))
            cost.add(chunk)
            file.write(chunk)
        await used.take_memory(cost.memory_bytes)
        file.seek(0)
        return file.read()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes: upload it as a file"
        )


async def _next_chunk(request: Request) -> tuple[bytes, bool]:
    try:
        async with asyncio.timeout(SILENCE_SECONDS):
            message = await request.receive()
    except TimeoutError:
        detail = f"no more of the body came for {SILENCE_SECONDS} seconds"
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message["body"], message["more_body"]


async def read_model[M: BaseModel](
    request: Request, model: type[M], declared_length: str | bytes | None
) -> tuple[M, int]:
    """Return the body as a `model`, and its size. A large one is parsed on a thread."""
    body = await read_body(request, declared_length)
    if len(body) <= IN_MEMORY_BYTES:
        return parse_body(model, body), len(body)
    return await asyncio.to_thread(parse_body, model, body), len(body)


def parse_body[M: BaseModel](model: type[M], body: bytes) -> M:
    """Parse JSON into a `model`. Raises `Invalid` with the cause."""
    try:
        data = from_json(body.removeprefix(BOM_UTF8))
    except ValueError as error:
        words, _, place = str(error).partition(" at line ")
        cause = next((cause for sign, cause in _CAUSES.items() if sign in words), f"it is not JSON: {words}")
        raise Invalid({"body": f"{cause} (line {place})"}) from None
    if not isinstance(data, dict):
        raise Invalid({"body": "should be a JSON object"})
    return validation.parse(model, data)


def json_body(model: type[BaseModel]) -> Any:
    """Return a dependency that parses the body as a `model`."""

    async def parse(request: Request, _caller: Caller) -> BaseModel:
        return (await read_model(request, model, request.headers.get("content-length")))[0]

    return Depends(parse)


def optional_json_body(model: type[BaseModel]) -> Any:
    """Return a dependency that parses the body as a `model`, and takes an empty one for `{}`."""

    async def parse(request: Request, _caller: Caller) -> BaseModel:
        body = await read_body(request, request.headers.get("content-length"))
        return await asyncio.to_thread(parse_body, model, body) if body else model()

    return Depends(parse)


def documented_body(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    """Return the `openapi_extra` that documents a route's body."""
    BODY_MODELS[model.__name__] = model
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}
