"""Assertions about the jobs that a test has submitted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from celery import current_app

from jobmesh.celery.typed_json import untagged
from jobmesh.runtime.signatures import get_signature


@dataclass(frozen=True)
class Submission:
    """One submitted job."""

    id: str
    type: str
    args: dict[str, Any] | None
    """None for a sensitive job on a real stack."""
    positional: list[Any]
    fields: Mapping[str, Any] = field(repr=False)
    """All of the request, or of the job as the API shows it."""

    @classmethod
    def of(cls, job: Mapping[str, Any]) -> Submission:
        """Build one from a request, or from a job as the API shows it."""
        return cls(job["id"], job["type"], untagged(job["args"]), untagged(job.get("positional") or []), job)


class Submissions(ABC):
    """Finds submitted jobs by their task and arguments.

    `task` is a task or a job type's name. Arguments that are left out may have any value.
    """

    @abstractmethod
    def all(self) -> list[Submission]:
        """Return every submitted job, oldest first."""

    def submitted(self, task: Any, /, *positional: Any, **args: Any) -> list[Submission]:
        """Return the jobs that match, oldest first."""
        name = task if isinstance(task, str) else task.name
        known = current_app.tasks.get(name) if isinstance(task, str) else task
        if known is not None:  # A misspelt name would make `assert_not_submitted` pass for ever.
            get_signature(known.run).bind_partial(*positional, **args)
        wanted = _by_name(known, positional, args)

        def matches(job: Submission) -> bool:
            if wanted and job.args is None:
                raise AssertionError(f"the arguments of {name} {job.id} are hidden: ask by its type alone")
            if known is None and job.positional and args.keys() - (job.args or {}).keys():
                raise AssertionError(f"{name} got positional arguments: pass the task to ask by their names")
            return wanted.items() <= _by_name(known, job.positional, job.args or {}).items()

        return [job for job in self.all() if job.type == name and matches(job)]

    def assert_submitted(self, task: Any, /, *positional: Any, **args: Any) -> Submission:
        """Assert that exactly one job matches, and return it."""
        __tracebackhide__ = True
        return self._expect(1, task, positional, args)[0]

    def assert_not_submitted(self, task: Any, /, *positional: Any, **args: Any) -> None:
        """Assert that no job matches."""
        __tracebackhide__ = True
        self._expect(0, task, positional, args)

    def _expect(
        self, count: int, task: Any, positional: Sequence[Any], args: dict[str, Any]
    ) -> list[Submission]:
        __tracebackhide__ = True
        found = self.submitted(task, *positional, **args)
        if len(found) != count:
            wanted = _call(getattr(task, "name", task), positional, args)
            seen = "".join(f"\n  {_call(job.type, job.positional, job.args or {})}" for job in self.all())
            raise AssertionError(
                f"expected {count} of {wanted}, found {len(found)} among:{seen or ' no jobs'}"
            )
        return found


def _by_name(task: Any, positional: Sequence[Any], args: Mapping[str, Any]) -> dict[str | int, Any]:
    """Return all arguments in one mapping. Positional ones are keyed by name if known, else by index."""
    names: list[str] = []
    if task is not None:
        parameters = get_signature(task.run).parameters.values()
        names = [one.name for one in parameters if one.kind < one.VAR_POSITIONAL]
    keys = [*names, *range(len(names), len(positional))]
    return {**dict(zip(keys, positional, strict=False)), **args}


def _call(name: str, positional: Sequence[Any], args: Mapping[str, Any]) -> str:
    return f"{name}({', '.join([*map(repr, positional), *(f'{key}={args[key]!r}' for key in args)])})"
