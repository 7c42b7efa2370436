"""Writes equal arguments as identical JSON text, whether a Celery call or an HTTP request encoded them.

The type's JSON Schema says which strings are dates, UUIDs or decimals, which arrays are sets, and what an
omitted field defaults to. Where it is silent or ambiguous, values are compared as JSON: a duplicate job is
safer than a dropped one. Plain JSON gives the text of `json.dumps(value, sort_keys=True)`.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from itertools import batched, chain, repeat
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from jobmesh.submission.catalog import JobType

Schema = Mapping[str, Any]

_EXACT_CONTEXT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
# Beyond this a decimal keeps its exponent, so that "1e999999999" does not expand.
_MAX_EXPANDED_EXPONENT = 100
_JOIN_CHUNK_SIZE = 1000

_UUID_ADAPTER = TypeAdapter(UUID)
_ADAPTERS_BY_FORMAT: dict[str, TypeAdapter[Any]] = {
    "date-time": TypeAdapter(datetime),
    "date": TypeAdapter(date),
    "time": TypeAdapter(time),
    "duration": TypeAdapter(timedelta),
    "decimal": TypeAdapter(Decimal),
    **{f"uuid{version}": _UUID_ADAPTER for version in ("", *range(1, 9))},
}

# The types that kombu tags by default. It writes `base64` only for bytes that HTTP can't send as a string.
_DECODERS_BY_TAG: dict[str, Callable[[Any], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
    "uuid": lambda fields: UUID(**fields),
    "bytes": str,
}
_OPAQUE_TAGS = ("base64", "literal", "pairs")

_JSON_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("integer", "number"),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


@dataclass(frozen=True, slots=True)
class Normalizer:
    """Encodes the values of one job type's arguments."""

    job_type: JobType
    is_tagged: bool
    """The values are Celery's typed JSON, in which `{"__type__", "__value__"}` is a tag and not data."""

    def encode(self, value: Any, schema: Any) -> str:
        """Return the canonical text of `value`. `schema` is the part of the type's schema that covers it."""
        tag, content = self._split_tag(value)
        if tag in _DECODERS_BY_TAG:
            with suppress(ValueError, TypeError, AttributeError, ArithmeticError):
                return _encode_scalar(_DECODERS_BY_TAG[tag](content))
        schema = self._narrow_schema(schema, tag, content)
        if tag is not None and not _describes_tag(schema, tag):
            return f"<{json.dumps(tag)} {self.encode(content, {})}>"
        if isinstance(content, dict):
            text = encode_object(self.encode_fields(content, schema))
            return f"<{text}>" if "__type__" in content else text  # Data must not equal a tag's JSON.
        if isinstance(content, list | tuple):
            item_schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
            items = map(self.encode, content, item_schemas, strict=False)
            return encode_array(sorted(set(items)) if schema.get("uniqueItems") else items)
        if (adapter := _ADAPTERS_BY_FORMAT.get(schema.get("format", ""))) and content is not None:
            with suppress(ValueError, ArithmeticError):
                return _encode_scalar(adapter.validate_python(content))
        return _encode_scalar(content)

    def encode_fields(self, fields: Mapping[str, Any], schema: Schema) -> dict[str, str]:
        """Return the canonical text of each of an object's `fields`, and of the omitted fields' defaults."""
        properties, other_schema = schema.get("properties", {}), schema.get("additionalProperties")
        texts = {name: self.encode(item, properties.get(name, other_schema)) for name, item in fields.items()}
        for name, field_schema in properties.items():
            if name not in texts and isinstance(field_schema, dict) and "default" in field_schema:
                texts[name] = replace(self, is_tagged=False).encode(field_schema["default"], field_schema)
        return texts

    def unescape_object(self, value: Any) -> Any:
        """Return the object that a `pairs` tag escapes, or else `value`."""
        tag, content = self._split_tag(value)
        return content if tag is None else value

    def _split_tag(self, value: Any) -> tuple[str | None, Any]:
        """Return a value's tag, or None, and its content."""
        if not (self.is_tagged and isinstance(value, dict) and value.keys() == {"__type__", "__value__"}):
            return None, value
        tag, content = str(value["__type__"]), value["__value__"]
        if tag == "pairs":
            with suppress(TypeError, ValueError):
                if all(isinstance(key, str) for key in dict(content)):
                    return None, dict(content)
        return tag, content

    def _narrow_schema(self, unresolved_schema: Any, tag: str | None, content: Any) -> Schema:
        """Resolve references, and replace a union with its only member that accepts `content`, if any."""
        schema = self._resolve_reference(unresolved_schema)
        members = schema.get("anyOf") or schema.get("oneOf")
        if not members or "format" in schema:
            return schema
        candidates = [
            member for member in map(self._resolve_reference, members) if _may_accept(member, tag, content)
        ]
        if len(candidates) > 1:
            with suppress(ValueError):  # An opaque tag inside `content` has no JSON form.
                plain_value = json.loads(self.encode(content, {}))
                validator = self.job_type.validator
                candidates = [
                    member for member in candidates if validator.evolve(schema=member).is_valid(plain_value)
                ]
        return self._narrow_schema(candidates[0], tag, content) if len(candidates) == 1 else {}

    def _resolve_reference(self, schema: Any) -> Schema:
        if isinstance(schema, dict) and "$ref" in schema:
            definitions = self.job_type.schema.get("$defs", {})
            return self._resolve_reference(definitions.get(schema["$ref"].removeprefix("#/$defs/")))
        return schema if isinstance(schema, dict) else {}


def encode_object(texts: Mapping[str, str]) -> str:
    """Join the canonical texts of an object's fields."""
    return "{" + ", ".join(f"{json.dumps(name)}: {texts[name]}" for name in sorted(texts)) + "}"


def encode_array(texts: Iterable[str]) -> str:
    """Join the canonical texts of an array's items, in chunks: millions of short strings take much memory."""
    return "[" + ", ".join(map(", ".join, batched(texts, _JOIN_CHUNK_SIZE, strict=False))) + "]"


def _may_accept(schema: Schema, tag: str | None, content: Any) -> bool:
    """Return False if the `type` of a union's member, or its class name, excludes the value."""
    if tag is not None and "type" in schema and not _describes_tag(schema, tag):
        return False
    return not isinstance(schema.get("type"), str) or schema["type"] in _JSON_TYPES.get(type(content), ())


def _describes_tag(schema: Schema, tag: str) -> bool:
    """Return whether `schema` implies the type that kombu's `register_type` named `tag`.

    A model's subclasses may have the same fields, so for a model the tag must be its class name.
    """
    if tag in _OPAQUE_TAGS:
        return False
    if "properties" in schema:
        return _normalize_class_name(tag) == _normalize_class_name(schema.get("title", ""))
    return "type" in schema or "enum" in schema


def _normalize_class_name(name: str) -> str:
    return re.sub(r".*[.:]|[-_]", "", name).casefold()


def _encode_scalar(value: Any) -> str:
    """Encode a scalar, so that values which Python compares as equal give one text. `True` is not 1."""
    match value:
        case str() | int() | None:
            pass
        case float():
            value = int(value) if value.is_integer() else value
        case Decimal():
            number = value.normalize(_EXACT_CONTEXT) or Decimal(0)
            value = format(number, "f" if abs(number.adjusted()) <= _MAX_EXPANDED_EXPONENT else "e")
        case datetime() if value.tzinfo:
            value = to_jsonable_python(value.astimezone(UTC))
        case _:
            value = to_jsonable_python(value)
    return json.dumps(value)
