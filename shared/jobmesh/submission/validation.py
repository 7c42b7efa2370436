"""Converts the errors of pydantic and jsonschema to `Invalid`, which names each wrong field."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import jsonschema
from pydantic import BaseModel, ValidationError

from jobmesh.errors import Invalid
from jobmesh.schemas.error_limit import MAX_ERRORS as MAX_ERRORS

MAX_MESSAGE_LENGTH = 500


def _limited(keyword: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *terms: islice(keyword(*terms) or (), MAX_ERRORS)


# `anyOf` and `oneOf` collect all the errors of their members, so no keyword may give more than enough.
SchemaValidator: Callable[..., jsonschema.protocols.Validator] = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft202012Validator,
    {name: _limited(keyword) for name, keyword in jsonschema.Draft202012Validator.VALIDATORS.items()},
)


def parse[M: BaseModel](model: type[M], data: Any, context: dict[str, Any] | None = None) -> M:
    """Validate data as a model. Raises `Invalid`."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        raise invalid(_model_errors(error, data)) from None


def against_schema(
    validator: jsonschema.protocols.Validator, data: Any
) -> Iterator[tuple[Sequence[str | int], str]]:
    """Yield the path and the message of each way in which data breaks a JSON Schema."""
    return (problem for error in validator.iter_errors(data) for problem in _schema_errors(error))


def invalid(problems: Iterable[tuple[Sequence[str | int], str]]) -> Invalid:
    """Build an `Invalid` from paths and messages, limiting their number and length."""
    fields: dict[str, str] = {}
    for path, message in islice(problems, MAX_ERRORS):
        fields.setdefault(".".join(_shortened(str(part)) for part in path), _shortened(message))
    return Invalid(fields)


def _shortened(text: str) -> str:
    """Cut out the middle of a long text. A message quotes a value first, and then says what is wrong."""
    if len(text) <= MAX_MESSAGE_LENGTH:
        return text
    return f"{text[: MAX_MESSAGE_LENGTH // 2]} ... {text[-MAX_MESSAGE_LENGTH // 2 :]}"


def _model_errors(error: ValidationError, data: Any) -> Iterator[tuple[Sequence[str | int], str]]:
    for problem in error.errors(include_url=False, include_input=False):
        path = _path_in(data, problem["loc"])
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, Invalid):
            yield from (([*path, field] if field else path, text) for field, text in cause.fields.items())
        elif problem["type"] == "missing":
            yield [*_path_in(data, problem["loc"][:-1]), problem["loc"][-1]], "is required"
        elif problem["type"] == "extra_forbidden":
            yield path, "is not a known field"
        elif problem["type"] == "model_type":
            yield path, "should be a JSON object"
        else:
            yield path, problem["msg"].removeprefix("Value error, ")


def _path_in(data: Any, location: Sequence[str | int]) -> list[str | int]:
    """Return an error's path without the names of union members, which pydantic adds to it."""
    path = []
    for part in location:
        is_item = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if is_item or (isinstance(data, dict) and part in data):
            path.append(part)
            data = data[part]
    return path or list(location[:1])


def _schema_errors(error: jsonschema.ValidationError) -> Iterator[tuple[Sequence[str | int], str]]:
    path = list(error.absolute_path)
    schema: Any = error.schema
    given: Any = error.instance
    if error.validator == "required":
        yield from (([*path, name], "is required") for name in schema["required"] if name not in given)
    elif error.validator == "additionalProperties" and "patternProperties" not in schema:
        known = schema.get("properties", {})
        yield from (([*path, name], "is not a known field") for name in given if name not in known)
    else:
        yield path, error.message
