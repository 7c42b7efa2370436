"""Detects a resumption on which a timer would make the task take another branch than it did before.

`completion_order.py` repeats the outcome of a race between steps. A race between a step and a timer, as in
`asyncio.timeout`, cannot be repeated, since a stored step takes no time.
"""

from collections import defaultdict

from jobmesh.durable.errors import StepChanged
from jobmesh.ledger.durable.task_steps import TaskStep
from jobmesh.runtime import encoding

# The stored error of a step whose coroutine was cancelled while the task went on.
CANCELLED_ERROR = encoding.failure("StepCancelled", "the task cancelled the step before it had returned")


class RaceDetector:
    """Finds the steps that a task began while a concurrent step was running, and now skips."""

    def __init__(self, stored: list[TaskStep]) -> None:
        self._overlapping: defaultdict[int, list[int]] = defaultdict(list)
        """By a concurrent step's position: those of the steps that the task's own coroutine began in it."""
        self._expected: list[tuple[int, TaskStep]] = []
        running_position = running_until = 0
        for step in stored:
            if step.finished and step.finish_position and step.finish_position > running_until:
                running_position, running_until = step.position, step.finish_position
            elif not step.finish_position and step.position < running_until:
                self._overlapping[running_position].append(step.position)

    def record_outcome(self, step: TaskStep) -> None:
        """Record that the task has got the outcome of `step`."""
        self._expected += [(position, step) for position in self._overlapping.pop(step.position, ())]

    def check_branch(self, unmatched: dict[int, TaskStep]) -> None:
        """Raise `StepChanged` if the task has got an outcome without the steps that came before it."""
        while self._expected:
            position, step = self._expected.pop()
            if position in unmatched:
                raise describe_race(step)


def describe_race(step: TaskStep) -> StepChanged:
    """Return the error for a step that the task stopped waiting for in an earlier attempt, but not now."""
    return StepChanged(
        f"an earlier attempt went on without the result of the step {step.name!r}, and this one has not: "
        "put a timeout inside the step's function instead of around the step, and replay with from_step"
    )
