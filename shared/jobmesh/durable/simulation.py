"""Runs a durable task in a test, with no servers and no real waiting."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import dropwhile
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from jobmesh.durable.memory_store import MemoryStore, simulated
from jobmesh.durable.store import Host
from jobmesh.errors import Conflict, Invalid, JobStopped, Snooze
from jobmesh.ids import new_id
from jobmesh.job import RunningJob, simulated_job
from jobmesh.ledger import stored_json
from jobmesh.ledger.connection import json_text
from jobmesh.ledger.durable.compensation import FAILURE_KEY, get_failure
from jobmesh.ledger.durable.task_steps import Kind, StepState
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh.runtime.execution import Waiting


@dataclass(frozen=True)
class SimulatedStep:
    """A step as `GET /v1/jobs/{id}/steps` would show it."""

    name: str
    kind: Kind
    state: StepState
    result: Any
    error: dict[str, Any] | None


class Simulation:
    """A job that runs in this process. Each method lets it run on until it has ended or has to wait."""

    def __init__(
        self,
        task: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        children: Mapping[str, Any] | None,
        resume_after_every_step: bool,
    ) -> None:
        host: Host | None = getattr(task.run, "durable_host", None)
        if host is None:
            raise TypeError(f"{task.name} is not a task with durable=True")
        self.id = new_id()
        self.state: Literal["waiting", "succeeded", "dead"] = "waiting"
        self.error: BaseException | None = None
        """The exception that the job died of."""
        self._task = task
        self._created_at = datetime.now(UTC)
        self._host = host
        self._arguments = host.dumps([args, kwargs])
        self._store = MemoryStore(host, "simulated", children)
        self._store.stops_after_each_step = resume_after_every_step
        self._wait = Wait()
        self._wake_at = inf
        self._result: Any = None
        self._resume()

    @property
    def result(self) -> Any:
        """What the task returned. Raises its exception if it is dead, and `AssertionError` if it waits."""
        if self.error:
            raise self.error
        if self.state == "waiting":
            raise AssertionError(f"{self._task.name} has not ended, and waits for {self.waiting_for}")
        return self._result

    @property
    def waiting_for(self) -> dict[str, str | None] | None:
        """The `kind` and `name` of what the job waits for, or None once it has ended."""
        return {"kind": self._wait.kind, "name": self._wait.name} if self.state == "waiting" else None

    @property
    def steps(self) -> list[SimulatedStep]:
        """The stored steps, in order."""
        return [
            SimulatedStep(
                step.name,
                step.kind,
                step.state,
                self._host.loads(step.result or "null"),
                stored_json.loads(step.error or "null"),
            )
            for step in self._store.steps
        ]

    def send_event(self, name: str, data: Any = None) -> None:
        """Send the job an event. Raises `Conflict` if it has ended."""
        if self.state != "waiting":
            raise Conflict(f"the job is {self.state}, and takes no more events")
        self._store.events[name].append((self._store.clock_seconds, json_text(data)))
        if name in self._wait.events:
            self._resume()

    def skip(self, seconds: float) -> None:
        """Let time pass. Each sleep, timeout and backoff in that time ends at its own moment."""
        until = self._store.clock_seconds + seconds
        while self.state == "waiting" and self._wake_at <= until and self._wake_at < inf:
            self._store.clock_seconds = self._wake_at
            self._resume()
        self._store.clock_seconds = until

    def replay(self, from_step: str | None = None, occurrence: int = 1) -> None:
        """Resume a dead job at the step that failed, or without `from_step` and the later steps."""
        if self.state != "dead":
            raise Conflict(f"the job is {self.state}, and only a dead one can be replayed")
        if from_step is not None:
            self._delete_steps_from(from_step, occurrence)
        if (failure := get_failure(self._store.memo)) and failure.is_compensated:
            if from_step is None:
                raise Conflict(failure.describe_refusal())
            del self._store.memo[FAILURE_KEY]
        self.state, self.error, self._store.retries = "waiting", None, 0
        self._resume()

    def _delete_steps_from(self, name: str, occurrence: int) -> None:
        later_steps = dropwhile(
            lambda step: (step.name, step.occurrence) != (name, occurrence), self._store.steps
        )
        if not (positions := [step.position for step in later_steps]):
            raise Invalid({"from_step": f"the job has no step {name!r} with occurrence {occurrence}"})
        self._store.forget_steps(positions)

    def _resume(self) -> None:
        simulated[self.id] = self._store
        try:
            while not self._attempt():
                pass
        finally:
            del simulated[self.id]
        seconds = self._wait.seconds
        self._wake_at = inf if seconds is None else self._store.clock_seconds + seconds

    @contextmanager
    def _as_current_job(self) -> Iterator[None]:
        with TemporaryDirectory(prefix="jobmesh-simulation-") as scratch:
            job = RunningJob(
                id=self.id,
                type=self._host.name,
                queue="simulation",
                client="simulation",
                tenant="simulation",
                created_at=self._created_at,
                sensitive=False,
                attempt=self._store.attempt + 1,
                token=0,
                memo=self._store.memo,
                scratch_root=Path(scratch),
                report=lambda *_: None,
            )
            token = simulated_job.set(job)
            try:
                yield
            finally:
                simulated_job.reset(token)

    def _attempt(self) -> bool:
        """Run the function from its top. Returns False if it was interrupted, and should run again."""
        args, kwargs = self._host.loads(self._arguments)
        try:
            with self._as_current_job():
                retries = self._store.retries
                ended = self._task.apply(args, kwargs, task_id=self.id, retries=retries, throw=False)
        except JobStopped:
            return False
        except Waiting as waiting:
            self._wait = waiting.wait
        except Snooze as snooze:
            self._wait = Wait(seconds=snooze.seconds, kind="sleep")
        else:
            if ended.successful():
                self.state, self._result = "succeeded", self._host.loads(self._host.dumps(ended.result))
            else:
                self.state, self.error = "dead", ended.result
        return True


def simulate(
    task: Any,
    /,
    *args: Any,
    children: Mapping[str, Any] | None = None,
    resume_after_every_step: bool = False,
    **kwargs: Any,
) -> Simulation:
    """Start a durable task in this process, and run it until it ends or has to wait.

    Children run eagerly, unless `children` gives a result or an exception under their step's name.
    `resume_after_every_step` starts the function again after each step, as a crash there would.
    """
    return Simulation(task, args, kwargs, children, resume_after_every_step)
