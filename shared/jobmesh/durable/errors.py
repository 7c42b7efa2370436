"""Defines the exceptions that a durable task's steps and waits raise."""

from typing import Any

from jobmesh.errors import JobmeshError


class StepError(dict[str, Any]):
    """The stored error of a step. Read its `type` and `message` as keys or as attributes."""

    @property
    def type(self) -> str:
        """The name of the exception's class."""
        return str(self["type"])

    @property
    def message(self) -> str:
        """The exception's text."""
        return str(self["message"])


class StepFailed(JobmeshError):
    """A step or a child has failed, and has no retries left. It is raised alike on every resumption."""

    def __init__(self, step: str, error: dict[str, Any]) -> None:
        super().__init__(step, {key: value for key, value in error.items() if key != "traceback"})
        self.step = step
        self.error = StepError(error)
        if trace := error.get("traceback"):
            self.add_note(f"\nThe step's own traceback:\n{trace}")

    def __str__(self) -> str:
        return f"the step {self.step!r} failed with {self.error.type}: {self.error.message}"


class Timeout(JobmeshError, TimeoutError):
    """The event that a task waited for did not come in time."""


class StepChanged(JobmeshError):
    """The task's code no longer fits the steps that the job has stored. The task cannot catch this."""


class LimitExceeded(JobmeshError):
    """The job has as many steps, or as many stored bytes, as one job may have."""


class Suspended(BaseException):
    """Unwinds a task that has to wait. If the task catches it, the job is suspended all the same."""
