"""Computes a digest of a step's arguments that is the same in every process and on every resumption."""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from itertools import chain, islice, takewhile
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from jobmesh.job import RunningJob, running, simulated_job

# A loop may pass one large collection to every step, so only this many values of each argument are read.
MAX_STEP_ARGUMENT_VALUES = 500
# A call's arguments are encoded for its job anyway. This bound only ends a circular reference.
MAX_CALL_ARGUMENT_VALUES = 2_000_000
MAX_DEPTH = 50
# Text and bytes count as one further value for each this many characters.
CHARACTERS_PER_VALUE = 1000
# How many long texts, and how many arguments that a step has modified, one run remembers.
CACHE_SIZE = 32
# How many code objects' fingerprints, and how many combined digests, one process caches.
PROCESS_CACHE_SIZE = 4096

_TEXT_TYPES = (date, time, timedelta, Decimal, UUID, PurePath, Enum, range, complex)
_SCALAR_TYPES = (str, int, float, *_TEXT_TYPES)


class Fingerprint(NamedTuple):
    """What distinguishes one use of a step's name from the others."""

    data: str = ""
    """A digest of the arguments that are data. It must be equal on every resumption."""
    state: str = ""
    """A digest of what may either identify an item or change: a function's code, an object's attributes."""
    objects: Sequence[object] = ()
    """The objects whose attributes or code are in `state`."""


# By `id`, since a code object's constants may be unhashable. `objects` keeps the code object alive.
_code_fingerprints: dict[int, Fingerprint] = {}


class Fingerprinter:
    """Fingerprints the steps and calls of one run of a task's function."""

    def __init__(self) -> None:
        job = running.get() or simulated_job.get()
        self._scratch_path = str(job.scratch_root / str(job.token)) if job else ""
        self._hash_text = lru_cache(CACHE_SIZE)(_hash_text)
        self._modified: dict[int, tuple[object, str, Fingerprint]] = {}
        """By `id`: an argument, its `data` after a step modified it, and its earlier fingerprint."""

    def fingerprint_step(self, call: partial[Any]) -> tuple[Fingerprint, Callable[[], None]]:
        """Fingerprint a step's function, its captured variables or `self`, and its arguments.

        Call the returned function after `call`. A resumption does not repeat what `call` did to an argument
        such as a cache, so later fingerprints must ignore that.
        """
        code, captured = _split_callable(call.func)
        names = tuple(sorted(call.keywords))
        values = [code, *captured, *call.args, *(call.keywords[name] for name in names)]
        fingerprints = [self._get_unmodified_fingerprint(value) for value in values]
        data, states, objects = zip(*fingerprints, strict=True)
        combined = Fingerprint(*_combine_digests(names, data, states), [*chain.from_iterable(objects)])
        return combined, partial(self._record_modifications, values, fingerprints)

    def fingerprint_call(self, arguments: Any) -> Fingerprint:
        """Fingerprint the arguments of a task's call or of a signature."""
        return self._compute_fingerprint(arguments, MAX_CALL_ARGUMENT_VALUES)

    def _compute_fingerprint(self, value: Any, max_values: int = MAX_STEP_ARGUMENT_VALUES) -> Fingerprint:
        describer = _Describer(max_values, self._describe_text)
        data = _compute_json_digest(describer.describe(value, MAX_DEPTH))
        state = _compute_json_digest(sorted(describer.states)) if describer.states else ""
        return Fingerprint(data, state, describer.objects)

    def _get_code_fingerprint(self, code: CodeType) -> Fingerprint:
        if not (fingerprint := _code_fingerprints.get(id(code))):
            if len(_code_fingerprints) >= PROCESS_CACHE_SIZE:
                _code_fingerprints.clear()
            fingerprint = _code_fingerprints[id(code)] = self._compute_fingerprint(code)
        return fingerprint

    def _get_unmodified_fingerprint(self, value: Any) -> Fingerprint:
        if type(value) is CodeType:
            return self._get_code_fingerprint(value)
        fingerprint = self._compute_fingerprint(value)
        if (entry := self._modified.pop(id(value), None)) and entry[1] == fingerprint.data:
            self._modified[id(value)] = entry  # It is now the most recently used.
            return entry[2]
        return fingerprint

    def _record_modifications(self, values: list[Any], fingerprints: list[Fingerprint]) -> None:
        for value, before in zip(values, fingerprints, strict=True):
            if value is None or _has_type(value, (*_SCALAR_TYPES, bytes, CodeType)):
                continue
            if (data := self._compute_fingerprint(value).data) != before.data:
                self._modified[id(value)] = (value, data, before)
                if len(self._modified) > CACHE_SIZE:
                    del self._modified[next(iter(self._modified))]

    def _describe_text(self, text: str | bytes) -> str:
        if isinstance(text, bytes) or len(text) > CHARACTERS_PER_VALUE:
            return self._hash_text(text)
        return text.replace(self._scratch_path, "")  # Each attempt has its own scratch directory.


def _hash_text(text: str | bytes) -> str:
    return hashlib.blake2b(text if isinstance(text, bytes) else text.encode(errors="replace")).hexdigest()


def compute_digest(text: str) -> str:
    """Return a 72-bit digest of ASCII text, in hexadecimal."""
    return hashlib.blake2b(text.encode(), digest_size=9).hexdigest()


def _compute_json_digest(value: Any) -> str:
    return compute_digest(json.dumps(value))


@lru_cache(PROCESS_CACHE_SIZE)
def _combine_digests(
    keyword_names: tuple[str, ...], data: tuple[str, ...], states: tuple[str, ...]
) -> tuple[str, str]:
    return _compute_json_digest([keyword_names, data]), _compute_json_digest(states) if any(states) else ""


def _has_type(value: object, types: type | tuple[type, ...]) -> bool:
    """Test like `isinstance`, but without reading `__class__`, which makes a lazy proxy load its target."""
    return issubclass(type(value), types)


class _Describer:
    """Converts a value to JSON that depends on neither addresses nor the order of sets and dicts."""

    def __init__(self, max_values: int, describe_text: Callable[[str | bytes], str]) -> None:
        self.objects: list[object] = []
        self.states: list[str] = []
        self._max_values = self._remaining_values = max_values
        self._describe_text = describe_text

    def describe(self, value: Any, depth: int) -> Any:
        self._remaining_values -= 1
        value_type = type(value)
        if value is None or issubclass(value_type, (float, bool)):
            return value
        if issubclass(value_type, int):
            return [hex(value)]  # Python limits the length of a decimal integer.
        if issubclass(value_type, (str, bytes, bytearray)):
            self._remaining_values -= len(value) // CHARACTERS_PER_VALUE
            return self._describe_text(bytes(value) if issubclass(value_type, bytearray) else value)
        if issubclass(value_type, _TEXT_TYPES):
            return ["text", self._describe_text(str(value))]
        if self._remaining_values <= 0 or depth == 0:
            return "..."
        return self._describe_composite(value, depth - 1)

    def _describe_composite(self, value: Any, depth: int) -> Any:
        if _has_type(value, (list, tuple)):
            items = takewhile(lambda _: self._remaining_values > 0, value)
            return [len(value), *(self.describe(item, depth) for item in items)]
        if _has_type(value, (dict, set, frozenset)):
            return ["unordered", len(value), *self._describe_entries(value, depth)]
        if (parts := _get_parts(value)) is not None:
            return self.describe(parts, depth)
        self.objects.append(value)
        self.states.append(_describe_state(value))
        return ["object"]

    def _describe_entries(self, collection: Any, depth: int) -> list[Any]:
        """Describe a dict or a set. Its scalars count even after a nested value has used up the limit."""
        pairs = collection.items() if _has_type(collection, dict) else ((key, None) for key in collection)
        entries = list(islice(pairs, self._max_values))
        is_complete = len(entries) == len(collection)
        if is_complete:
            entries.sort(key=lambda entry: self._get_sort_key(entry[0], depth))
        described = [
            (self.describe(key, depth), self.describe(value, depth))
            for key, value in entries[: self._remaining_values]
        ]
        if is_complete:
            return described
        self.states.append(json.dumps(described))  # Another process may iterate in another order.
        self.objects.append(object())  # Its state always counts, and the collection is not retained.
        return []

    def _get_sort_key(self, key: Any, depth: int) -> str:
        if type(key) in (str, int):
            return key if type(key) is str else hex(key)
        return json.dumps(_Describer(self._max_values, self._describe_text).describe(key, min(depth, 3)))


def _split_callable(function: Any) -> tuple[Any, list[Any]]:
    """Return a function's code and its `self` or its variables. Any other callable is its own code."""
    if _has_type(function, MethodType):
        return _split_callable(function.__func__)[0], [function.__self__]
    if not _has_type(function, FunctionType):
        return function, []
    captured = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            captured.append(cell.cell_contents)
    return function.__code__, captured


def _get_parts(value: Any) -> Any:
    """Return the data that identifies a model, a dataclass or a callable, or None for any other object."""
    if _has_type(value, (FunctionType, MethodType)):
        code, captured = _split_callable(value)
        return dict(enumerate([code, *captured]))
    if _has_type(value, partial):
        return [value.func, value.args, value.keywords]
    if _has_type(value, RunningJob):  # Most of its fields belong to the attempt.
        return value.id
    if (primary_key := _get_primary_key(value)) is not None:
        return primary_key
    if _has_type(value, BaseModel):  # A default may be the time or a random id.
        return {name: getattr(value, name) for name in value.model_fields_set}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _get_primary_key(value: Any) -> Any:
    """Return the class's name and the primary key of a stored Django or SQLAlchemy model, or else None."""
    django_models = sys.modules.get("django.db.models")
    if django_models and _has_type(value, django_models.Model):
        primary_key = None if value._state.adding else value.pk
    else:
        primary_key = getattr(_get_attributes(value).get("_sa_instance_state"), "identity", None)
    return None if primary_key is None else [type(value).__name__, primary_key]


def _describe_state(value: Any) -> str:
    if _has_type(value, CodeType):  # Two lambdas may differ only in a constant.
        constants = [constant for constant in value.co_consts if _has_type(constant, _SCALAR_TYPES)]
        return repr([value.co_name, value.co_names, constants])
    attributes = [*_get_attributes(value).items()]
    scalars = sorted((name, str(item)) for name, item in attributes if _has_type(item, _SCALAR_TYPES))
    return repr([(value if _has_type(value, type) else type(value)).__name__, scalars])


def _get_attributes(value: object) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")  # A lazy proxy must not load its target.
    except AttributeError:
        return {}
