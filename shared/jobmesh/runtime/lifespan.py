"""Keeps a runner's lifespan open in a worker whose jobs run in its main process."""

from concurrent.futures import Future
from threading import Event, Thread
from typing import override

import structlog

from jobmesh.runtime.execution import Runner

log = structlog.get_logger()


class LifespanThread(Thread):
    """Enters and leaves the lifespan on a thread of its own, so that a stuck cleanup can be given up on."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(name="lifespan", daemon=True)
        self._runner = runner
        self._entered: Future[None] = Future()
        self._leave = Event()

    @override
    def run(self) -> None:
        """Enter the lifespan, and leave it after `close`."""
        try:
            with self._runner.lifespan():
                self._entered.set_result(None)
                self._leave.wait()
        except BaseException as error:
            if self._entered.done():
                log.exception("the app's lifespan failed as it ended")
            else:
                self._entered.set_exception(error)

    def wait_until_entered(self) -> None:
        """Wait until the lifespan has started, and raise its error if it could not."""
        self._entered.result()

    def close(self, seconds: float) -> None:
        """Leave the lifespan, and wait at most this long for its cleanup."""
        self._leave.set()
        self.join(seconds)
        if self.is_alive():
            log.warning("the app's lifespan did not end in time", seconds=seconds)
