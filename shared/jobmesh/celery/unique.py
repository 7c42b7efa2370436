"""Describes the parameters of a `unique=True` task, so that a key can be made from any call's arguments."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from jobmesh.celery import typed_json
from jobmesh.runtime.signatures import get_signature


def unique_parameters(task: Any) -> dict[str, Any] | None:
    """Return the names of the positional parameters and the defaults, or None if the task is not unique."""
    return _describe(task.run) if getattr(task, "unique", None) is True else None


@cache
def _describe(run: Callable[..., Any]) -> dict[str, Any]:
    parameters = get_signature(run).parameters.values()
    defaults = {}
    for one in parameters:
        if one.default is not one.empty:
            with suppress(Exception):  # No call can spell out a default that has no JSON form.
                defaults[one.name] = typed_json.tagged(one.default)
    positional = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return {"positional": positional, "defaults": defaults}
