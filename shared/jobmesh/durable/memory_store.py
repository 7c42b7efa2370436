"""Keeps a durable task's steps in memory, for a simulation, an eager call or a plain call."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from jobmesh.durable.pending import Pending
from jobmesh.durable.store import ChildFailed, History, Host, Submit
from jobmesh.errors import JobStopped
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.durable.compensation import get_failure
from jobmesh.ledger.durable.task_steps import TaskStep

simulated: dict[str, MemoryStore] = {}
"""The stores of the simulations that are running, by the id of their eager call."""


class MemoryStore:
    """Implements `Store` with a clock that moves only when it is told to."""

    secrets: list[Any] | None = None

    def __init__(
        self,
        host: Host,
        mode: Literal["simulated", "eager", "called"],
        children: Mapping[str, Any] | None = None,
    ) -> None:
        self.attempt = 0
        self.retries = 0
        self.memo: dict[str, Any] = {}
        self.clock_seconds = 0.0
        self.events: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        """By name: each event's time of arrival and its data."""
        self.stops_after_each_step = False
        self._host = host
        self._mode = mode
        self._given_results = children or {}
        self._signatures: dict[int, Any] = {}
        self._steps: dict[int, tuple[float, TaskStep]] = {}
        """By position, each with the time when it was saved."""

    def now(self) -> float:
        """Return the simulated time."""
        return self.clock_seconds

    @property
    def steps(self) -> list[TaskStep]:
        """Copies of the steps, in order."""
        return [self._copy(position) for position in sorted(self._steps)]

    def load(self) -> Pending[History]:
        """Return copies of the steps. No output is stored."""
        if (failure := get_failure(self.memo)) and not failure.is_compensated:
            self.forget_steps(failure.positions)
            for position in self._steps.keys() & failure.optional_positions:
                self._steps[position][1].is_optional = True
        return Pending.of(History(self.steps, []))

    def forget_steps(self, positions: Iterable[int]) -> None:
        """Delete the steps at `positions`."""
        for position in positions:
            self._steps.pop(position, None)

    def save(self, step: TaskStep) -> Pending[None]:
        """Keep a copy of the step."""
        return self._keep(step, None)

    def take_event(self, step: TaskStep) -> Pending[TaskStep]:
        """Take the oldest event of the step's name, unless it came after the deadline."""
        if step.position in self._steps and self._steps[step.position][1].state == "waiting":
            step = replace(step, wait_seconds=self._copy(step.position).wait_seconds)
        events, left = self.events[step.name], step.wait_seconds
        if events and (left is None or events[0][0] <= self.clock_seconds + left):
            step.state, step.result = "succeeded", events.pop(0)[1]
        elif left is not None and left <= 0:
            step.state = "timed_out"
        return self._keep(step, step)

    def start_children(self, step: TaskStep, signature: Any) -> None:
        """Keep the signature, which runs when its result is asked for."""
        self._signatures[step.position] = signature

    def children_result(self, step: TaskStep) -> Any:
        """Return the result that the test gave for this step, or else run the children in this process."""
        if step.name not in self._given_results:
            return self._host.run_eagerly(self._signatures[step.position])
        given = self._given_results[step.name]
        if isinstance(given, Exception):
            raise ChildFailed({"type": type(given).__name__, "message": str(given)})
        return given

    def submit_once(self, step: TaskStep, submit: Submit, borrowed: Connection | None) -> None:
        """Submit the jobs, and then keep the step."""
        step.result = submit(None)
        self.save(step).wait()

    def skips(self, step: TaskStep) -> bool:
        """Skip an eager call's sleeps and any call's backoff. Only a simulation can be suspended."""
        if self._mode == "simulated":
            return False
        if step.kind == "event" or (step.kind == "sleep" and self._mode == "called"):
            raise RuntimeError(
                f"{self._host.name} waits at {step.name!r}, which only a job can: "
                "submit it with .delay(), or test it with durable.simulate()"
            )
        return True

    def _copy(self, position: int) -> TaskStep:
        saved_at, step = self._steps[position]
        passed = self.clock_seconds - saved_at
        # Rounded, or what floating point leaves of a wait could be too short to move the clock.
        left = None if step.wait_seconds is None else round(step.wait_seconds - passed, 5)
        return replace(step, wait_seconds=left)

    def _keep(self, step: TaskStep, answer: Any) -> Pending[Any]:
        self._steps[step.position] = (self.clock_seconds, replace(step))
        if not self.stops_after_each_step or step.state in ("waiting", "retrying"):
            return Pending.of(answer)
        stopped: Pending[Any] = Pending()
        stopped.fail(JobStopped())
        return stopped
