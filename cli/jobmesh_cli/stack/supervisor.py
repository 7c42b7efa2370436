"""Restarts processes that die."""

import time
from collections.abc import Callable, Iterable
from threading import Event, Thread

from jobmesh.errors import JobmeshError
from jobmesh_cli.stack.process import Process

POLL_SECONDS = 0.1
# One that dies younger than this is crashing at its start. It waits longer each time, up to the cap.
SETTLED_SECONDS = 3.0
MAX_PAUSE_SECONDS = 5.0


class Supervisor:
    """Restarts dead processes from a thread, with a growing pause for one that keeps crashing."""

    def __init__(self, processes: Callable[[], Iterable[Process]], on_restart: Callable[[str], None]) -> None:
        self._processes = processes
        self._on_restart = on_restart
        self._pauses: dict[Process, float] = {}
        self._due: dict[Process, float] = {}
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="supervisor", daemon=True)

    def start(self) -> None:
        """Start watching the processes."""
        self._thread.start()

    def stop(self) -> None:
        """Stop watching, so that nothing is restarted after this returns."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(POLL_SECONDS):
            for process in self._processes():
                if process.wanted and not process.alive:
                    self._revive_when_due(process)
                else:
                    self._due.pop(process, None)

    def _revive_when_due(self, process: Process) -> None:
        now = time.monotonic()
        if process not in self._due:
            exited_young = (process.exit_code or 0) >= 0 and now - process.started_at < SETTLED_SECONDS
            pause = min(2 * self._pauses.get(process, 0) + 0.25, MAX_PAUSE_SECONDS) if exited_young else 0
            self._pauses[process] = pause
            self._due[process] = now + pause
        if now < self._due[process]:
            return
        del self._due[process]
        code = process.exit_code
        try:
            if process.revive():
                self._on_restart(
                    f"{process.name} exited with {code} and was started again; see {process.log_path}"
                )
        except OSError, JobmeshError:  # Out of memory or disk, say. The other processes still need us.
            self._due[process] = now + MAX_PAUSE_SECONDS
