"""Reads the signatures and type hints of users' functions, whose annotations may name undefined types."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any, get_type_hints


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, with a `ForwardRef` for each annotation that is undefined.

    `inspect.signature` alone raises `NameError` for a type that is imported only under `TYPE_CHECKING`.
    """
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def resolve_type_hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Evaluate the annotation of one parameter of `function`, independently of its other annotations.

    Raises what the annotation raises, such as `NameError`.
    """
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    hint = get_type_hints(holder, namespace, {}, include_extras=True)["value"]
    # `get_type_hints` does not look inside metadata, as in `Annotated[str, AfterValidator(undefined)]`.
    if "ForwardRef(" in repr(hint):
        raise NameError(f"the annotation of {parameter.name} contains an undefined name")
    return hint
