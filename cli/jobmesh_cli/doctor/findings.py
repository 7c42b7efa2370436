"""Runs a check with a time limit and collects its results."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import Thread
from typing import TYPE_CHECKING, Literal

from jobmesh.errors import JobmeshError

if TYPE_CHECKING:
    from jobmesh_cli.doctor.target import Target

Check = Callable[["Target"], Iterator["Finding"]]


@dataclass(frozen=True)
class Finding:
    """One line of the report: what was checked, how it went, and how to fix it."""

    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None


class RunningCheck:
    """Runs one check on its own thread, so that a silent server doesn't delay the other checks."""

    def __init__(self, name: str, check: Check, target: Target) -> None:
        self._name = name
        self._found: list[Finding] = []
        self._thread = Thread(target=self._run, args=(check, target), daemon=True)
        self._thread.start()

    def findings(self, deadline: float) -> list[Finding]:
        """Wait for the check and return its findings, with a failure added if it misses `deadline`."""
        self._thread.join(max(0, deadline - time.monotonic()))
        if not self._thread.is_alive():
            return self._found
        fix = "Look for a frozen server or a firewall that drops packets, or raise --timeout-seconds."
        return [*self._found, Finding(self._name, "failed", "no answer in time", fix)]

    def _run(self, check: Check, target: Target) -> None:
        try:
            for finding in check(target):
                self._found.append(finding)
        except Exception as error:
            # Only Jobmesh's own messages are known to hold no secret.
            detail = str(error) if isinstance(error, JobmeshError) else type(error).__name__
            self._found.append(Finding(self._name, "failed", detail, f"Check the {self._name} settings."))
