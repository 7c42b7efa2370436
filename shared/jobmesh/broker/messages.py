"""Converts between dispatches and a Celery protocol 2 message, which names jobs but has no arguments.

The headers name one job. A bundle has further jobs of the same queue in its body. A worker that can't read
those still runs the first, and the others are published again as if their messages had been lost.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeGuard

from pydantic_core import from_json, to_json

from jobmesh.ledger.dispatch.admission import Dispatch

# Holds the dispatch number. A message that has it is never taken for a plain Celery producer's.
HEADER = "jobmesh"
ALONE_HEADER = "jobmesh-alone"

BODY = b"[[],{},{}]"
CONTENT_TYPE = "application/json"
CONTENT_ENCODING = "utf-8"

MAX_NAME_LENGTH = 255
MAX_NUMBER = 2**31 - 1


def headers_of(dispatch: Dispatch) -> dict[str, Any]:
    """Return the headers of the message whose first job is this one."""
    headers = {"task": dispatch.type, "id": dispatch.id, HEADER: dispatch.number}
    return headers | {ALONE_HEADER: True} if dispatch.alone else headers


def body_of(others: Sequence[Dispatch]) -> bytes:
    """Return the body of a message that has these jobs after its first. None of them may run alone."""
    return to_json([[], {}, {HEADER: [(one.id, one.type, one.number) for one in others]}]) if others else BODY


def dispatch_in(headers: Mapping[str, Any], queue: str) -> Dispatch | None:
    """Read a message's first job from its headers. Returns None if Jobmesh could not have published it."""
    return _checked(
        headers.get("id"), headers.get("task"), headers.get(HEADER), queue, ALONE_HEADER in headers
    )


def dispatches_in(headers: Mapping[str, Any], body: bytes | str, queue: str) -> list[Dispatch]:
    """Read all of a message's jobs. Returns none if Jobmesh could not have published it."""
    found = [dispatch_in(headers, queue)]
    with suppress(ValueError, TypeError, LookupError):  # Then it is no bundle.
        found += [_checked(job, name, number, queue) for job, name, number in from_json(body)[2][HEADER]]
    valid = [one for one in found if one]
    return valid if len(valid) == len(found) else []


def _checked(job: object, name: object, number: object, queue: str, alone: bool = False) -> Dispatch | None:
    if _is_name(job) and _is_name(name) and isinstance(number, int) and 0 <= number <= MAX_NUMBER:
        return Dispatch(job, int(number), queue, name, alone)
    return None


def _is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and "\0" not in value
