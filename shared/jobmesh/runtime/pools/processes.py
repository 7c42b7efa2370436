"""A slot that runs its jobs in a child process, which can be killed with everything that it started."""

import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.runtime import encoding
from jobmesh.runtime.attempt import Attempt, outcome_for
from jobmesh.runtime.execution import RunnerFactory

EXIT_SECONDS = 3


class ChildFailed(Exception):
    """A pool's child died before it had imported the app."""


@dataclass(frozen=True)
class ChildSetup:
    """What a child needs in order to run jobs. It is pickled."""

    make_runner: RunnerFactory
    sys_path: list[str]
    scratch_root: Path
    measures_memory: bool = False
    """Whether the child reports its peak memory with each outcome."""


class Child:
    """A child process. It is spawned, since a fork would inherit the parent's locks and sockets."""

    def __init__(self, setup: ChildSetup) -> None:
        self.jobs_run = 0
        self._pipe, theirs = Pipe()
        # Nothing is ever written here. The child sees it close when this process ends, however it ends.
        lifeline, self._lifeline = os.pipe()
        shared = (theirs.fileno(), lifeline)
        command = [sys.executable, "-P", "-m", "jobmesh.runtime.pools.child", *map(str, shared)]
        self._process = subprocess.Popen(
            command, pass_fds=shared, stdin=subprocess.DEVNULL, start_new_session=True
        )
        theirs.close()
        os.close(lifeline)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)
        self.send(setup.sys_path)  # First, since unpickling the factory imports its module.
        self.send(setup)

    @property
    def alive(self) -> bool:
        """Whether the process is still running."""
        return self._process.poll() is None

    def send(self, message: object) -> None:
        """Send a message, unless the child is dead."""
        with suppress(OSError):  # `receive` reports the death.
            self._pipe.send(message)

    def receive(self) -> Any:
        """Wait for the next message. Returns None if the child is dead."""
        # A process that the task forked may keep the pipe open after the child has died.
        while not self._poll.poll(1000):
            if not self.alive:
                return None
        try:
            return self._pipe.recv()
        except EOFError, OSError:
            return None

    def interrupt(self, hard: bool) -> None:
        """Kill the child's process group if `hard`, and else signal the soft time limit."""
        with suppress(ProcessLookupError):
            if hard:
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.send_signal(signal.SIGUSR1)

    def close(self) -> str:
        """End the child and its process group, and return how it ended."""
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self.interrupt(hard=True)
        code = self._process.wait()
        os.close(self._lifeline)
        return (
            f"exited with code {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )


class ProcessSlot:
    """Runs jobs in one child, and replaces it when it dies or passes its limit of jobs or memory."""

    def __init__(self, setup: ChildSetup, max_jobs: int | None, max_memory_kib: int | None) -> None:
        self._setup = replace(setup, measures_memory=bool(max_memory_kib))
        self._max_jobs = max_jobs or sys.maxsize
        self._max_memory_kib = max_memory_kib or sys.maxsize
        self._child: Child | None = None
        self._needs_replacing = False

    def prepare(self) -> Child:
        """Return a child that is ready for a job, starting one if needed."""
        if self._child and (self._needs_replacing or not self._child.alive):
            self.close()
        if self._child is None:
            self._child, self._needs_replacing = Child(self._setup), False
            if self._child.receive() is None:
                raise ChildFailed(f"a child process {self.close()} while it imported the app")
        return self._child

    def run(self, attempt: Attempt) -> Outcome | None:
        """Run the attempt in the child. If the child dies, the attempt is lost."""
        child = self.prepare()
        if not attempt.begin(child.interrupt):
            attempt.disarm()
            return None
        outcome = problem = None
        try:
            outcome = self._run_in(child, attempt)
        except Exception as error:  # The task reported something that makes no sense, or garbled the pipe.
            problem = f"sent a report that can't be read ({type(error).__name__})"
            child.interrupt(hard=True)
        attempt.disarm()
        if outcome is None or attempt.stop_reason:
            ending = self.close()
            shutil.rmtree(self._setup.scratch_root / str(attempt.job.token), ignore_errors=True)
            if outcome is None:
                outcome = outcome_for(attempt.job)
                outcome.kind, outcome.crashed = "lost", True
                outcome.error = encoding.failure("WorkerLost", f"its process {problem or ending}")
        return outcome

    def _run_in(self, child: Child, attempt: Attempt) -> Outcome | None:
        child.send(attempt.job)
        while message := child.receive():
            kind, value = message
            if kind == "outcome":
                outcome: Outcome = value[0]
                child.jobs_run += 1
                self._needs_replacing = child.jobs_run >= self._max_jobs or value[1] > self._max_memory_kib
                return outcome
            if kind == "commit":
                child.send(attempt.commit(value))
            else:
                attempt.report(kind, value)
        return None

    def close(self) -> str:
        """End the child, and return how it ended."""
        child, self._child = self._child, None
        return child.close() if child else ""
