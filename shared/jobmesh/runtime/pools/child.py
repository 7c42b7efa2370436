"""A pool's child process: `python -m jobmesh.runtime.pools.child PIPE_FD LIFELINE_FD`."""

import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import RLock, Thread
from typing import Any

from jobmesh.job import running
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import State
from jobmesh.runtime.execution import execute
from jobmesh.runtime.pools import forks
from jobmesh.runtime.pools.memory import measure_peak_kib
from jobmesh.runtime.pools.processes import ChildSetup


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main(pipe_fd: int, lifeline: int) -> None:
    """Make the runner, and run each job that the parent sends until the pipe closes."""
    for fd in (pipe_fd, lifeline):
        os.set_inheritable(fd, False)
    Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    # systemd signals every process of a service, and the parent decides when a job must stop. Unlike
    # SIG_IGN, a handler is not handed down to the programs that a task starts.
    forks.handle_signal(signal.SIGTERM, lambda *_: None)
    pipe, sending = Connection(pipe_fd), RLock()

    def send(kind: str, value: Any) -> None:
        with sending:
            pipe.send((kind, value))

    def commit(outcome: Outcome) -> State | None:
        send("commit", outcome)
        state: State | None = pipe.recv()
        return state

    def on_soft_limit(*_: object) -> None:
        if (job := running.get()) and not job.ended:
            raise runner.soft_limit_error

    forks.handle_signal(signal.SIGUSR1, on_soft_limit)
    sys.path[:] = pipe.recv()
    setup: ChildSetup = pipe.recv()
    runner = setup.make_runner()
    with runner.lifespan(), suppress(EOFError, ConnectionError):
        send("ready", None)
        while True:
            outcome = execute(runner, pipe.recv(), setup.scratch_root, send, commit)
            send("outcome", (outcome, measure_peak_kib() if setup.measures_memory else 0))
    runner.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
