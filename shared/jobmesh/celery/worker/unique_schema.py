"""Builds the JSON Schema of a `unique=True` task, from which `submission/normalization.py` compares calls."""

from collections.abc import Set
from contextlib import suppress
from typing import Any, override

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema, to_json, to_jsonable_python

from jobmesh.celery.batches import item_schema
from jobmesh.celery.unique import unique_parameters
from jobmesh.runtime.hints import Hints
from jobmesh.runtime.signatures import get_signature


class _SchemaGenerator(GenerateJsonSchema):
    """Adds the annotations that decide equality and that pydantic omits."""

    @override
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Distinguish `Decimal` from `float | str`."""
        return super().decimal_schema(schema) | {"format": "decimal"}

    @override
    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """Include the default of a field whose `default_factory` is a built-in collection."""
        factory: Any = schema.get("default_factory")
        if factory in (list, dict, set, frozenset, tuple):
            return factory()
        return super().get_default_value(schema)


def build_unique_schema(task: Any) -> dict[str, Any] | None:
    """Return the task's schema with `x-unique` and all defaults, or None unless it has `unique=True`."""
    parameters = unique_parameters(task)
    if parameters is None:
        return None
    schema = Hints(task.run).schema(_SchemaGenerator)
    for name, parameter in get_signature(task.run).parameters.items():
        # `x-unique` lacks defaults that Celery's JSON can't encode, such as an enum, but HTTP can send them.
        if parameter.default is not parameter.empty and name not in parameters["defaults"]:
            with suppress(Exception):
                default = TypeAdapter(Any).dump_python(parameter.default, by_alias=True)
                schema["properties"][name]["default"] = to_jsonable_python(_sort_sets(default))
    return schema | item_schema(task, _SchemaGenerator) | {"x-unique": parameters}


def _sort_sets(value: Any) -> Any:
    """Replace sets with sorted lists, so that the app's version does not depend on the hash seed."""
    if isinstance(value, dict):
        return {key: _sort_sets(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(_sort_sets, value), key=to_json)
    return list(map(_sort_sets, value)) if isinstance(value, list | tuple) else value
