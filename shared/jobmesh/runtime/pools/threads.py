"""A slot that runs its jobs on its own thread."""

import ctypes
from pathlib import Path
from threading import get_ident

from jobmesh.errors import JobStopped
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.runtime.attempt import Attempt
from jobmesh.runtime.execution import Runner, execute


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    """Raise an error in a thread when it next runs Python code. None withdraws the error."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error and ctypes.py_object(error))


class ThreadSlot:
    """Runs jobs on the calling thread, and interrupts one by raising an exception in that thread."""

    def __init__(self, runner: Runner, scratch_root: Path) -> None:
        self._runner = runner
        self._scratch_root = scratch_root
        self._thread = 0
        self._interrupted = False

    def prepare(self) -> None:
        """Record which thread to interrupt."""
        self._thread = get_ident()

    def run(self, attempt: Attempt) -> Outcome | None:
        """Run the attempt, and return its outcome, or None if it was stopped before it had one."""
        outcome, tried = None, False
        # An interruption can land just outside the task, up to the moment that the attempt is disarmed.
        while True:
            try:
                if not tried:
                    tried = True
                    if attempt.begin(self._interrupt):
                        outcome = execute(
                            self._runner, attempt.job, self._scratch_root, attempt.report, attempt.commit
                        )
                attempt.disarm()
                if self._interrupted:
                    _raise_in(self._thread, None)
                    self._interrupted = False
                return outcome
            except JobStopped, self._runner.soft_limit_error:
                continue

    def _interrupt(self, hard: bool) -> None:
        self._interrupted = True
        _raise_in(self._thread, JobStopped if hard else self._runner.soft_limit_error)

    def close(self) -> None:
        """Do nothing, since a thread holds nothing."""
