"""Defines the exceptions that users of Jobmesh raise and catch. The `jobmesh` package exports them all."""

from collections.abc import Mapping


class JobmeshError(Exception):
    """The base of every error that Jobmesh raises."""


class Misconfigured(JobmeshError):
    """A setting is missing or wrong. The message names it."""


class Outage(JobmeshError):
    """A server that Jobmesh needs is unavailable for now.

    Built-in job types retry it; to do so in a task, list it in `autoretry_for`.
    """


class LedgerUnavailable(Outage):
    """PostgreSQL did not answer. A write may or may not have been committed."""


class StoreUnavailable(Outage):
    """The file store is absent, full or unreachable."""


class BadInput(JobmeshError):
    """The job's input can never work. The message tells its sender what to change."""


class Invalid(JobmeshError, ValueError):
    """A request is refused for its content. `fields` maps a path such as `args.to.0` to what is wrong."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        super().__init__(dict(fields))
        self.fields = dict(fields)

    def __str__(self) -> str:
        return "; ".join(f"{path}: {problem}" if path else problem for path, problem in self.fields.items())

    def under(self, prefix: str) -> Invalid:
        """Return the same validation errors, with `prefix` put before each path."""
        return Invalid(
            {f"{prefix}.{path}" if path else prefix: problem for path, problem in self.fields.items()}
        )


class Forbidden(JobmeshError):
    """The key is not valid, or its client has no permission for this."""


class NotFound(JobmeshError, LookupError):
    """What the request names does not exist, or belongs to another client."""


class Conflict(JobmeshError):
    """The current state of the job, or of whatever the request names, does not allow this."""


class QuotaExceeded(JobmeshError):
    """The client is past one of its limits, so nothing was done. Try again after `retry_after_seconds`."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class Snooze(BaseException):
    """Raise in a task to run the job again after `seconds`, without spending a retry."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class JobStopped(BaseException):
    """Raised inside a task that must stop: it was cancelled, timed out or taken from this worker.

    Like `KeyboardInterrupt`, it passes through `except Exception`. Clean up in `finally`.
    """
