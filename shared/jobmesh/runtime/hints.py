"""Reads a task's type hints, to give its JSON Schema and to convert its arguments."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_json

from jobmesh.errors import BadInput, Invalid
from jobmesh.runtime.signatures import get_signature, resolve_type_hint

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


class Hints:
    """The type hints of one function. It is false if none of them is usable."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run
        self._parameters = get_signature(run).parameters.values()
        self._named = [parameter for parameter in self._parameters if parameter.kind in _NAMED]
        self._adapters = {parameter.name: _adapter(run, parameter) for parameter in self._named}
        self._hinted = {name: one for name, one in self._adapters.items() if one is not _ANY}
        self._places = [one.name for one in self._parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]

    def __bool__(self) -> bool:
        return bool(self._hinted)

    def schema(self, generator: type[GenerateJsonSchema] = GenerateJsonSchema) -> dict[str, Any]:
        """Return the JSON Schema that a submission's arguments must meet."""
        adapters = [(name, "validation", adapter) for name, adapter in self._adapters.items()]
        schemas, definitions = TypeAdapter.json_schemas(adapters, schema_generator=generator)  # type: ignore[arg-type]
        return {
            "type": "object",
            **({"description": description} if (description := inspect.getdoc(self._run)) else {}),
            "properties": {name: schema for (name, _), schema in schemas.items()},
            "required": [parameter.name for parameter in self._named if parameter.default is parameter.empty],
            "additionalProperties": any(one.kind is one.VAR_KEYWORD for one in self._parameters),
            "x-positional": self._places
            + ["*" for one in self._parameters if one.kind is one.VAR_POSITIONAL],
            **definitions,
        }

    def apply(self, positional: list[Any], args: dict[str, Any]) -> None:
        """Turn JSON values, in place, into what the hints name: a datetime, a Decimal, a model."""
        try:
            for index, name in enumerate(self._places[: len(positional)]):
                positional[index] = self._converted(name, positional[index])
            for name in args:
                args[name] = self._converted(name, args[name])
        except Invalid as error:
            raise BadInput(str(error)) from None

    def check(self, positional: Sequence[Any], args: Mapping[str, Any]) -> None:
        """Raise `Invalid` for a Celery call's values that can't even be read as what their hints name."""
        found: dict[str, str] = {}
        for name, value in (*zip(self._places, positional, strict=False), *args.items()):
            if name in self._hinted:
                with suppress(Exception):  # A value of kombu's `register_type`, or a validator that fails.
                    found |= _validation_errors(name, self._hinted[name], value)
        if found:
            raise Invalid(found)

    def _converted(self, name: str, value: Any) -> Any:
        if name not in self._hinted:
            return value
        try:
            return self._hinted[name].validate_json(to_json(value))
        except ValidationError as error:
            errors = error.errors(include_input=False)
            raise Invalid(_by_field(name, errors)) from None


def _by_field(name: str, errors: list[ErrorDetails]) -> dict[str, str]:
    return {".".join(map(str, (name, *one["loc"]))): one["msg"] for one in errors}


def _validation_errors(name: str, adapter: TypeAdapter[Any], value: Any) -> dict[str, str]:
    """Return the value's errors by field. A union has one for each member, so one excused error passes it."""
    try:
        adapter.validate_json(to_json(value), strict=False)
    except ValidationError as error:
        if not any(map(_is_excused, errors := error.errors())):
            return _by_field(name, errors)
    return {}


def _is_excused(error: ErrorDetails) -> bool:
    """Celery never read hints, so working code passes None, a number for text, or a fraction for an int."""
    if error["input"] is None or (error["type"] == "string_type" and isinstance(error["input"], int | float)):
        return True
    return not error["type"].endswith(("_type", "_parsing", "missing"))


def _adapter(run: Callable[..., Any], parameter: inspect.Parameter) -> TypeAdapter[Any]:
    """A hint that is missing, can't be resolved or has no JSON form allows any value."""
    if parameter.annotation is parameter.empty:
        return _ANY
    try:
        hint = resolve_type_hint(run, parameter)
        adapter: TypeAdapter[Any] = TypeAdapter(hint | None if parameter.default is None else hint)
        adapter.json_schema()
    except Exception:
        return _ANY
    return adapter
