"""Works out a request's unique key, and checks the options that go with it."""

import hashlib
import json
from contextlib import suppress
from itertools import takewhile
from typing import Any

from jobmesh.errors import Invalid
from jobmesh.schemas.base import Model
from jobmesh.schemas.jobs import JobRequest
from jobmesh.submission import validation
from jobmesh.submission.catalog import JobType
from jobmesh.submission.normalization import Normalizer, encode_array, encode_object


class _Parameters(Model):
    """A `unique=True` task's parameters, by which two ways of writing one call get one key."""

    positional: list[str]
    defaults: dict[str, Any]


def build_unique_keys(request: JobRequest, job_type: JobType) -> list[str]:
    """Return the job's unique key, if any, and then the other keys that an equal call's job may have.

    The key is the request's `unique_key`, or is derived from the arguments of a `unique=True` task.
    """
    if "adopted" in (request.celery or ()):  # A plain Celery message's sender awaits a result under its id.
        return []
    keys = [request.unique_key] if request.unique_key else _derive_keys(request, job_type)
    if request.debounce_seconds is None:
        if request.debounce_max_seconds is not None:
            raise Invalid({"debounce_max_seconds": "needs debounce_seconds"})
    elif not keys:
        raise Invalid({"debounce_seconds": "needs a unique_key"})
    elif request.delay_seconds or request.run_at:
        raise Invalid({"debounce_seconds": "is the job's delay, so give no other delay or start time"})
    elif request.debounce_seconds > (request.debounce_max_seconds or request.debounce_seconds):
        raise Invalid({"debounce_max_seconds": "should be at least debounce_seconds"})
    return keys


def _derive_keys(request: JobRequest, job_type: JobType) -> list[str]:
    """Hash the arguments of a `unique=True` task, from their most normalized form to the submitted one.

    A job has the second key if it was submitted before a worker registered the type's schema, and the last
    if release 0.2.0 stored it.
    """
    celery = request.celery or {}
    # A caller that has the task's code knows best, and may be ahead of the task's first worker.
    described = celery.get("unique") if "signature" in celery else job_type.schema.get("x-unique")
    if described is None:
        return []
    try:
        parameters = validation.parse(_Parameters, described)
    except Invalid as error:
        raise error.under("celery.unique") from None
    keys = []
    for known_type in (job_type, JobType(job_type.name, job_type.queue, {})):
        with suppress(RecursionError):  # The schema has a cycle of references or defaults.
            keys.append(_hash_text(_normalize_arguments(request, parameters, known_type)))
    named, extra = _bind_arguments(parameters, request.positional or [], request.args)
    keys.append(_hash_text(json.dumps([parameters.defaults | named, extra], sort_keys=True)))
    return list(dict.fromkeys(keys))


def _normalize_arguments(request: JobRequest, parameters: _Parameters, job_type: JobType) -> str:
    normalizer, schema = Normalizer(job_type, is_tagged=bool(request.celery)), job_type.schema
    named, extra = _bind_arguments(
        parameters, request.positional or [], normalizer.unescape_object(request.args)
    )
    if schema.get("x-positional") == [] and not named and len(extra) == 1:  # A batched task's item.
        item_text = normalizer.encode(extra[0], schema)
        return encode_array([item_text, "[]"])
    defaults = {name: value for name, value in parameters.defaults.items() if name not in named}
    default_texts = Normalizer(job_type, is_tagged=True).encode_fields(defaults, schema)
    texts = normalizer.encode_fields(named, schema) | {name: default_texts[name] for name in defaults}
    return encode_array([encode_object(texts), normalizer.encode(extra, {})])


def _bind_arguments(
    parameters: _Parameters, positional: list[Any], args: dict[str, Any]
) -> tuple[dict[str, Any], list[Any]]:
    """Return the arguments by name, and the positional ones that have none.

    `**kwargs` may reuse the name of a positional-only parameter, whose value then stays positional.
    """
    names = list(takewhile(lambda name: name not in args, parameters.positional))
    return dict(zip(names, positional, strict=False)) | args, positional[len(names) :]


def _hash_text(text: str) -> str:
    return f"args:{hashlib.sha256(text.encode()).hexdigest()[:32]}"
