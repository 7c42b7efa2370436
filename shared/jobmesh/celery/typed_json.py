"""Celery's JSON, which tags a datetime, Decimal or UUID with its type so that it comes back as one.

Two more tags keep everything else as it was given. `pairs` hides an object that would be taken for a tag or
for a reference to another step, and `literal` holds what the ledger refuses: NaN, NUL and lone surrogates.
"""

import json
import re
from base64 import b64encode
from contextlib import suppress
from math import isfinite
from typing import Any, override

from kombu.exceptions import EncodeError
from kombu.utils import json as celery_json
from pydantic_core import from_json

TYPE_KEY = '"__type__"'

NO_PICKLE = (
    "{error}. Jobmesh stores JSON and never pickle, with which any caller could run code on a worker. "
    "Convert the value, or register its type in a module that callers and workers both import. "
    "With `from kombu.utils.json import register_type`, that is "
    "`register_type(Order, 'order', dataclasses.asdict, lambda fields: Order(**fields))` for a dataclass, "
    "and `register_type(Colour, 'colour', lambda member: member.value, Colour)` for an enum"
)


class _Encoder(celery_json.JSONEncoder):
    """Celery's encoder, which says what to do about a value that it can't write."""

    @override
    def default(self, o: Any) -> Any:
        """Return the JSON for a value of a registered type."""
        try:
            return super().default(o)
        except TypeError as error:
            raise TypeError(NO_PICKLE.format(error=error)) from None


_encoder = _Encoder(allow_nan=False, ensure_ascii=False, separators=(",", ":"))
_UNSTORABLE_TEXT = re.compile("[\0\ud800-\udfff]")
_SIGNIFICANT_KEYS = frozenset({"__type__", "$from", "$tick"})


def tagged(value: Any) -> Any:
    """Return the value's typed JSON as plain Python values. Raises `EncodeError` where Celery would."""
    try:
        return json.loads(celery_json.dumps(escaped(value), cls=_Encoder))
    except (TypeError, ValueError, RecursionError) as error:
        raise EncodeError(error) from error


def escaped(value: Any) -> Any:
    """Wrap the parts of a value that would not come back from the ledger as they are."""
    if isinstance(value, dict):
        if _SIGNIFICANT_KEYS.isdisjoint(value) and not any(map(_is_unstorable_text, value)):
            return {key: escaped(item) for key, item in value.items()}
        return _tag("pairs", [[escaped(key), escaped(item)] for key, item in value.items()])
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    if isinstance(value, bytes) and b"\0" in value:  # Celery would write these bytes as text.
        return _tag("base64", b64encode(value).decode())
    return _tag("literal", json.dumps(value)) if _needs_a_literal(value) else value


def _needs_a_literal(value: Any) -> bool:
    return _is_unstorable_text(value) or (isinstance(value, float) and not isfinite(value))


def _is_unstorable_text(value: Any) -> bool:
    return isinstance(value, str) and bool(_UNSTORABLE_TEXT.search(value))


def loads(text: str) -> Any:
    """Parse typed JSON."""
    return json.loads(text, object_hook=_restore) if TYPE_KEY in text else from_json(text)


def untagged(value: Any) -> Any:
    """Restore the types in typed JSON that was parsed as plain JSON."""
    return loads(json.dumps(value)) if isinstance(value, dict | list) else value


def _tag(kind: str, value: Any) -> dict[str, Any]:
    return {"__type__": kind, "__value__": value}


def _restore(found: dict[str, Any]) -> Any:
    if found.keys() != {"__type__", "__value__"}:
        return found
    try:
        if found["__type__"] == "pairs":
            return dict(found["__value__"])
        if found["__type__"] == "literal":
            value = json.loads(found["__value__"])
            return value if _needs_a_literal(value) else found
        return celery_json.object_hook(found)
    except Exception:  # No tag, but data that looks like one. A team's own decoder may raise anything.
        return found


def dumps(value: Any) -> str:
    """Write typed JSON. Most values need no escaping, so that is tried first."""
    with suppress(ValueError):
        text = _encoder.encode(value)
        text.encode()  # Raises for a lone surrogate.
        if TYPE_KEY not in text and "\\u0000" not in text:
            return text
    return _encoder.encode(escaped(value))
