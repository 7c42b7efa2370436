"""Runs a worker's claim loop on a real ledger, while the test plays the broker and the pool."""

from math import inf

from harness.ledger_driver import LEASE
from jobmesh.ledger.dispatch import admission
from jobmesh.runtime.attempt import outcome_for
from jobmesh.runtime.claim_loop import ClaimLoop
from jobmesh.runtime.config import WorkerConfig
from jobmesh.runtime.deliveries import Deliveries, JobMessage

CONFIG = WorkerConfig("worker", ["q"], "threads", slots=3, time_limits={"t": (None, None)})


class Worker:
    """A worker with three slots. Each method runs the loop once, and returns the ids of the running jobs."""

    def __init__(self, conn, config=CONFIG):
        self.conn = conn
        self.running = []
        self.held = []
        """The attempts that wait for a slot."""
        self.settled = []
        """A message's receipt is the id of its first job."""
        self.deliveries = Deliveries(config, self.settled.extend)
        self.loop = ClaimLoop(config, LEASE, self.deliveries, self.held.append)

    def deliver(self, ids, *, bundled=False, arrived_at=inf):
        """Admit jobs, and deliver them in a message each or all in one."""
        admitted = admission.admit(self.conn, ids)
        for jobs in [admitted] if bundled else [[one] for one in admitted]:
            self.deliveries.add(JobMessage(jobs, jobs[0].id, arrived_at))
        return self._run_loop()

    def succeed(self, *results):
        """End the oldest attempts with these results."""
        for result in results:
            self._end_oldest("succeeded", result)
        return self._run_loop()

    def fail(self):
        """End the oldest attempt with a failure."""
        self._end_oldest("failed", None)
        return self._run_loop()

    def _end_oldest(self, kind, result):
        attempt = self.running.pop(0)
        outcome = outcome_for(attempt.job)
        outcome.kind, outcome.result = kind, result
        attempt.end(outcome)
        attempt.run_seconds = 0  # However slow the test's machine is.
        self.loop.ended.append(attempt)
        self._fill_slots()

    def _fill_slots(self):
        while self.held and len(self.running) < CONFIG.slots:
            attempt = self.held.pop(0)
            if attempt.begin(lambda _hard: None):
                self.running.append(attempt)
            else:
                attempt.end(None)
                self.loop.ended.append(attempt)

    def _run_loop(self):
        self.loop.run(self.conn)
        self._fill_slots()
        return [attempt.job.id for attempt in self.running]
