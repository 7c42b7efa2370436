"""Keeps a running job's steps in the ledger."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from jobmesh.durable.pending import Pending
from jobmesh.durable.store import History, Host, Submit
from jobmesh.durable.writer import MAX_TIMEOUTS, StoreTimeout, is_statement_timeout, writer_for
from jobmesh.errors import JobStopped, LedgerUnavailable
from jobmesh.job import RunningJob
from jobmesh.ledger import files
from jobmesh.ledger.connection import Connection, transact
from jobmesh.ledger.durable import compensation, task_events, task_steps
from jobmesh.ledger.durable.task_steps import HeldStep, TaskStep
from jobmesh.ledger.jobs import output
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime.reconnecting import RETRY_SECONDS


class LedgerStore:
    """Implements `Store` for one attempt. An outage of the ledger delays its calls, and fails none."""

    now = staticmethod(time.monotonic)

    def __init__(self, job: RunningJob, host: Host) -> None:
        self.attempt = job.attempt
        self.memo = job.memo
        self.secrets = job.secrets if job.sensitive else None
        self._job = job
        self._host = host
        self._writer = writer_for(host.ledger.url)

    def load(self) -> Pending[History]:
        """Return the job's steps and output. A first attempt has none, and needs no query."""
        if self.attempt == 1:
            return Pending.of(History([], []))
        job_id, memo = self._job.id, dict(self.memo)

        def load_history(conn: Connection) -> History:
            compensation.forget_failure(conn, job_id, memo)
            return History(task_steps.load(conn, job_id), output.load_replayable(conn, job_id))

        return self._writer.run(load_history)

    def save(self, step: TaskStep) -> Pending[None]:
        """Commit a step, with the files that its result names, which a failed attempt would else discard."""
        job = self._job
        held = HeldStep(job.id, job.token, replace(step))
        if not (named := [file for file in job.outputs if file in (step.result or "")]):
            return self._writer.save(held)

        def with_files(conn: Connection) -> None:
            if not task_steps.save(conn, [held]):
                raise JobStopped
            files.hand_over(conn, named, job.token)

        return self._writer.run(lambda conn: transact(conn, partial(with_files, conn)))

    def take_event(self, step: TaskStep) -> Pending[TaskStep]:
        """Take the oldest event of the step's name, if there is one."""
        job = self._job
        return self._writer.run(lambda conn: task_events.take(conn, job.id, job.token, step))

    def start_children(self, step: TaskStep, signature: Any) -> Wait:
        """Return the wait that adds the children. Their step is stored in the same transaction."""
        wait, step.result_ids = _retry_during_outage(partial(self._host.prepare_children, signature))
        step.children = [child.id for child in wait.jobs]
        return replace(wait, steps=[step])

    def children_result(self, step: TaskStep) -> Any:
        """Read the children's result from the ledger."""
        return _retry_during_outage(partial(self._host.children_result, step.result_ids))

    def submit_once(self, step: TaskStep, submit: Submit, borrowed: Connection | None) -> None:
        """Submit jobs and store their step in one transaction, which is the task's own if it lends one."""

        def both(conn: Connection) -> None:
            if stored := task_steps.find(conn, self._job.id, step.position):  # A commit's reply was lost.
                step.result = stored.result
                return
            step.result = submit(conn)  # Which checks the token.
            step.size = len(step.result)
            task_steps.save_unchecked(conn, self._job.id, [step])

        def in_own_transaction() -> None:
            with self._host.ledger.connection() as conn, conn.transaction():
                both(conn)
                if not task_steps.save(conn, [HeldStep(self._job.id, self._job.token, step)]):
                    raise JobStopped

        if borrowed:
            both(borrowed)
        else:
            _retry_during_outage(in_own_transaction)

    def skips(self, step: TaskStep) -> bool:
        """Return False, since a real job really waits."""
        return False


def _retry_during_outage[T](work: Callable[[], T]) -> T:
    timeout_count = 0
    while True:
        try:
            return work()
        except LedgerUnavailable as outage:
            timeout_count += is_statement_timeout(outage)
            if timeout_count == MAX_TIMEOUTS:
                raise StoreTimeout from outage
            time.sleep(RETRY_SECONDS)
