"""Tells a new step or call from a stored one whose arguments have changed, before it has any effect.

If a resumed task reaches `send("terms")` while its stored `send("receipt")` has no match yet, only the code
further on can tell which it is. So the function goes on as a dry run, in which nothing is run or submitted.
If `send("receipt")` turns up, the function runs again from the top. Otherwise the job fails.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from jobmesh.durable.errors import StepChanged
from jobmesh.durable.matching import StepKey, StepMatcher, StepUse, describe_changed_arguments

DEFERRED = object()
"""The outcome of a use that a dry run skips."""


class DryRunEnded(Exception):
    """A dry run has gone as far as it can. The task's code never sees this exception."""


class DryRun:
    """Decides which uses of one run of a task's function are deferred."""

    def __init__(self, matcher: StepMatcher, verified_keys: set[StepKey]) -> None:
        self._matcher = matcher
        self._verified_keys = verified_keys
        """The kinds and names whose stored steps an earlier dry run of this attempt has all matched."""
        self._deferred_keys: dict[StepKey, None] = {}
        self._has_stored_calls = any(step.kind == "call" for step in matcher.unmatched.values())

    @property
    def is_active(self) -> bool:
        """Whether a use has been deferred, so that the function must run again or fail."""
        return bool(self._deferred_keys)

    def defer(self, use: StepUse) -> bool:
        """Tell whether a use that has no stored step must be skipped. Raises `DryRunEnded`."""
        matcher = self._matcher
        if use.kind in ("sleep", "event"):
            self.end_if_active()
            return False
        if self.is_active:
            if matcher.is_caught_up and not matcher.find_unmatched(use.key, ignore_removed=False):
                raise DryRunEnded
        elif use.key in self._verified_keys or not (
            matcher.find_unmatched(use.key, ignore_removed=True)
            # A later call may have changed, and then none is submitted.
            or (use.kind == "call" and self._has_stored_calls and not matcher.is_caught_up)
        ):
            return False
        self._deferred_keys[use.key] = None
        return True

    def end_if_active(self) -> None:
        """Raise `DryRunEnded` in a dry run."""
        if self.is_active:
            raise DryRunEnded

    def find_change(self) -> StepChanged | None:
        """Return the error for a stored step that the dry run did not match, or else verify its keys."""
        for key in self._deferred_keys:
            if step := self._matcher.find_unmatched(key, ignore_removed=False):
                return describe_changed_arguments(step)
        self._verified_keys.update(self._deferred_keys)
        return None


class Placeholder:
    """Stands for a deferred step's result. It can be stored and passed on, and using it ends the dry run."""

    __slots__ = ("_end_dry_run",)

    def __init__(self, end_dry_run: Callable[[], NoReturn]) -> None:
        self._end_dry_run = end_dry_run

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> Any:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Stand for the result of a method."""
        return self

    def _reject_operation(self, *args: Any) -> NoReturn:
        self._end_dry_run()

    __bool__ = __iter__ = __eq__ = __hash__ = __repr__ = __format__ = _reject_operation
