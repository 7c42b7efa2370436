"""Finds and resolves the placeholders in the arguments of workflows and schedules.

`$from` stands for part of an earlier step's result, `$tick` for a schedule's time, and `$literal` for the
value that it holds. What takes a placeholder's place is never searched for more placeholders.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jobmesh.errors import Invalid
from jobmesh.schemas.jobs import JobRequest
from jobmesh.submission.values import Path

FROM = "$from"
TICK = "$tick"
LITERAL = "$literal"

Resolver = Callable[[Path, dict[str, Any]], Any]
"""Gives the value for a placeholder, from its path and the object itself."""

_POINTER = re.compile(r"(?:/(?:[^/~]|~[01])*+)*+")
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclass(frozen=True, slots=True)
class Reference:
    """A `$from` placeholder: an earlier step, and a JSON Pointer into its result."""

    step: str
    pointer: str

    @classmethod
    def parse(cls, path: Path, given: dict[str, Any]) -> Reference:
        """Read the placeholder that was found at `path`. Raises `Invalid`."""
        step, pointer = given[FROM], given.get("path", "")
        if not isinstance(step, str) or given.keys() - {FROM, "path"}:
            raise Invalid({dotted(path): 'a reference is {"$from": STEP}, with at most a "path" beside it'})
        if not isinstance(pointer, str) or not _POINTER.fullmatch(pointer):
            raise Invalid({dotted((*path, "path")): 'should be a JSON Pointer, such as "/files/0/id"'})
        return cls(step, pointer)

    def part_of(self, value: Any) -> Any:
        """Return the part of `value` that the pointer names (RFC 6901). Raises `LookupError`."""
        for escaped in self.pointer.split("/")[1:]:
            token = escaped.replace("~1", "/").replace("~0", "~")
            if isinstance(value, list) and _INDEX.fullmatch(token):
                value = value[int(token)]
            elif isinstance(value, dict):
                value = value[token]
            else:
                raise LookupError(token)
        return value


def dotted(path: Path) -> str:
    """Format a path as a validation error names it, such as `args.to.0`."""
    return ".".join(map(str, path))


def has_literals(request: JobRequest) -> bool:
    """Say whether the arguments use `$literal`. A Celery call never does: typed JSON escapes its data."""
    return not request.celery and any(_placeholders(_arguments(request), {LITERAL}, ()))


def find(request: JobRequest, *, literals: bool) -> dict[Path, Reference]:
    """Finds every `$from` in the arguments, by its path. With `literals`, none inside a `$literal` counts."""
    placeholders = _placeholders(_arguments(request), {FROM, LITERAL} if literals else {FROM}, ())
    return {path: Reference.parse(path, given) for path, given in placeholders if FROM in given}


def unwrap(path: Path, given: dict[str, Any]) -> Any:
    """Resolves a `$literal` to its value."""
    if len(given) > 1:
        raise Invalid({dotted(path): 'a literal is {"$literal": VALUE}, with nothing beside it'})
    return given[LITERAL]


def keep(_path: Path, given: dict[str, Any]) -> Any:
    """Leaves a placeholder, and all that is inside it, for a later pass."""
    return given


def as_plain_data(step: dict[str, Any]) -> dict[str, Any]:
    """Wrap a canvas step's arguments in `$literal`, if they hold keys that would read as placeholders."""
    if "celery" in step or not any(_placeholders(step["args"], {FROM, LITERAL}, ())):
        return step
    return step | {"args": {LITERAL: step["args"]}}


def replace[R: JobRequest](request: R, resolvers: Mapping[str, Resolver]) -> R:
    """Copies the request, with each object that has a key of `resolvers` replaced by what that one gives."""

    def resolved(value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            for marker, resolve in resolvers.items():
                if marker in value:
                    return resolve(path, value)
            return {key: resolved(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [resolved(item, (*path, index)) for index, item in enumerate(value)]
        return value

    arguments = resolved(_arguments(request), ())
    if not isinstance(arguments["args"], dict):
        raise Invalid({"args": "should be a JSON object, which its placeholder does not give"})
    return request.model_copy(update=arguments)


def errors_outside(places: Iterable[Path]) -> Callable[[Invalid], dict[str, str]]:
    """Return a filter that keeps the validation errors which no value at these paths could mend."""
    unresolved = set(places)
    # Hashes, because each of very many fields may repeat one very long key.
    open_fields = {hash(dotted(path)) for path in unresolved}
    enclosing = {hash(dotted(path[:length])) for path in unresolved for length in range(1, len(path))}

    def remains(field: str, problem: str) -> bool:
        parts = tuple(field.split("."))
        if any(hash(dotted(parts[:length])) in open_fields for length in range(1, len(parts))):
            return False
        return problem == "is not a known field" or not (
            hash(field) in open_fields or hash(field) in enclosing
        )

    return lambda error: {
        field: problem for field, problem in error.fields.items() if remains(field, problem)
    }


def _arguments(request: JobRequest) -> dict[str, Any]:
    return {"args": request.args, "positional": request.positional}


def _placeholders(value: Any, markers: Collection[str], path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if isinstance(value, dict) and not value.keys().isdisjoint(markers):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list | tuple):
            yield from _placeholders(item, markers, (*path, key))
