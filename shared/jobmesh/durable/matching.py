"""Finds the stored step, if any, that belongs to each step, call or wait that a resumed task reaches.

A stored step matches by its kind, its name and a digest of its arguments, and equal ones match by count.
A name that the job has used once also matches with other arguments, unless it is a call's.
"""

import asyncio
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import is_
from typing import Any

from jobmesh.durable.errors import LimitExceeded, StepChanged
from jobmesh.durable.fingerprint import Fingerprint, compute_digest
from jobmesh.ledger.durable.task_steps import MAX_STEPS, Kind, TaskStep

WAIT_KINDS = ("sleep", "event", "run")

_FUNCTION_NAMES = {
    "step": "durable.step",
    "sleep": "durable.sleep",
    "event": "durable.wait_for_event",
    "run": "durable.run",
    "call": "a task's call",
}

type StepKey = tuple[Kind, str]

type Coroutine = asyncio.Task[Any] | None
"""The asyncio task that runs a coroutine beside the durable task's own, or None for that one."""


@dataclass(slots=True, eq=False)
class StepUse:
    """One step, call or wait, as the task's code reaches it."""

    kind: Kind
    name: str
    number: int
    """1 for this run's first use of the name, 2 for the second, and so on."""
    digest: str
    """`DATA.N`, then `:STATE.N` if the fingerprint has a distinct state. Each `N` counts the equal uses."""
    step: TaskStep | None = None
    coroutine: Coroutine = None
    handled_error: BaseException | None = None
    """The exception whose `except` or `finally` block reached it."""

    @property
    def key(self) -> StepKey:
        """The kind and the name."""
        return self.kind, self.name


class StepMatcher:
    """Hands out each stored step at most once, and numbers the new ones, in one run of a task's function."""

    def __init__(self, stored: list[TaskStep]) -> None:
        self._step_count = len(stored)
        self._last_position = max((step.finish_position or step.position for step in stored), default=0)
        self._by_occurrence = {(step.kind == "call", step.name, step.occurrence): step for step in stored}
        self._optional_calls = {(step.name, step.digest): step for step in stored if step.is_optional}
        stored = [step for step in stored if not step.is_optional]
        self.unmatched = {step.position: step for step in stored}
        self._by_exact_digest = {
            (step.kind, step.name, _get_exact_digest(step.digest)): step for step in stored if step.digest
        }
        self._by_data_digest = {
            (step.kind, step.name, _get_data_digest(step.digest)): step for step in stored if step.digest
        }
        self._by_key: defaultdict[StepKey, list[TaskStep]] = defaultdict(list)
        self._predecessors: dict[int, TaskStep] = {}
        """By an event's position: the last step, call or `run` before it."""
        predecessor = None
        for step in stored:
            self._by_key[step.kind, step.name].append(step)
            if step.kind == "event" and predecessor:
                self._predecessors[step.position] = predecessor
            elif step.kind not in ("sleep", "event"):
                predecessor = step
        self._unmatched_by_key = {key: steps.copy() for key, steps in self._by_key.items()}
        """`find_unmatched` removes the matched steps from the end of each list."""
        waits = [step for step in stored if step.kind in WAIT_KINDS]
        self._last_wait_position = waits[-1].position if waits else 0
        # A finished `run` may be a loop's item that a deploy has removed.
        self._unmatched_waits = {
            step.position for step in waits if step.kind != "run" or not step.finished or step is waits[-1]
        }
        self._last_stored_position = stored[-1].position if stored else 0
        self._counts: Counter[object] = Counter()
        self._last_use_index: dict[StepKey, int] = {}
        self._use_index = 0
        self._matched_by_name: dict[StepKey, TaskStep] = {}
        self._matched_by_data: set[int] = set()
        self._last_objects: dict[object, list[Callable[[], object]]] = {}
        self._next_occurrences: Counter[tuple[bool, str]] = Counter()

    @property
    def has_passed_waits(self) -> bool:
        """Whether the stored waits have been matched."""
        return not self._unmatched_waits

    @property
    def is_caught_up(self) -> bool:
        """Whether the run has reached the point at which the previous attempt stopped."""
        return self.has_passed_waits and self._last_stored_position not in self.unmatched

    def match_exactly(self, name: str, kind: Kind, fingerprint: Fingerprint) -> StepUse:
        """Count a use of `name`, and give it the stored step that has exactly its arguments, if any."""
        if (kind, name) in self._matched_by_name:
            raise describe_changed_arguments(self._matched_by_name[kind, name])
        # A call's name is a task's, which the user may also give to a step.
        number = self._count((kind == "call", name))
        data, state, objects = fingerprint
        digest = f"{data}.{self._count((kind, name, data))}"
        if state and not self._has_same_objects((kind, name, data), objects):
            digest += f":{compute_digest(data + state)}.{self._count((kind, name, data, state))}"
        use = StepUse(kind, name, number, digest)
        counted = self._get_unmatched_by_count(use)
        if counted and counted.digest is None:
            _check_kind(counted, kind)
            self._take(use, counted)
        elif exact := self._find_exact(use):
            self._take(use, exact)
        elif kind == "call":
            use.step = self._optional_calls.pop((name, digest), None)
        return use

    def match_loosely(self, use: StepUse) -> None:
        """Give a use that has no exact match the stored step with the same data, or else with the same name.

        Gathered steps are all counted before this is called for the first of them.
        """
        step = self._by_data_digest.get((*use.key, _get_data_digest(use.digest)))
        namesakes = self._by_key.get(use.key, ())
        if step and step.position in self.unmatched:
            self._matched_by_data.add(step.position)
            self._take(use, step)
        elif (
            use.kind != "call"
            and len(namesakes) == self._counts[False, use.name] == 1
            and namesakes[0].position in self.unmatched
        ):
            self._matched_by_name[use.key] = namesakes[0]
            self._take(use, namesakes[0])
        elif counted := self._get_unmatched_by_count(use):
            _check_kind(counted, use.kind)

    def add_step(self, use: StepUse) -> TaskStep:
        """Create the step of a use that has no stored one. Raises `LimitExceeded`."""
        if self._step_count >= MAX_STEPS:
            raise LimitExceeded(
                f"the job has {MAX_STEPS:,} steps, which is the limit: "
                "do more in each step, or continue in another job"
            )
        self._step_count += 1
        is_call, occurrence = use.kind == "call", use.number
        while (is_call, use.name, occurrence) in self._by_occurrence:
            self._next_occurrences[is_call, use.name] += 1
            occurrence = self._next_occurrences[is_call, use.name]
        use.step = TaskStep(self.allocate_position(), use.name, occurrence, use.kind, digest=use.digest)
        self._by_occurrence[is_call, use.name, occurrence] = use.step
        return use.step

    def allocate_position(self) -> int:
        """Return a position that follows every other."""
        self._last_position += 1
        return self._last_position

    def find_unmatched(self, key: StepKey, *, ignore_removed: bool) -> TaskStep | None:
        """Return a stored step of this kind and name that no use has matched.

        With `ignore_removed`, one that the run has passed on its way to the last stored wait does not count.
        """
        first_position = self._last_wait_position if ignore_removed and self.has_passed_waits else 0
        steps = self._unmatched_by_key.get(key, [])
        while steps and steps[-1].position not in self.unmatched:
            steps.pop()
        return steps[-1] if steps and steps[-1].position >= first_position else None

    def check_event_order(self, use: StepUse, *, is_dry_run: bool) -> None:
        """Raise `StepChanged` if a loop is about to give one item the event that answered another."""
        predecessor = self._predecessors.get(use.step.position) if use.step else None
        if (
            predecessor
            and predecessor.position in self.unmatched
            and (is_dry_run or len(self._by_key[use.key]) > 1)
            and self._last_use_index.get((predecessor.kind, predecessor.name), 0)
            > self._last_use_index.get(use.key, 0)
        ):
            raise describe_changed_arguments(predecessor)

    def record_use(self, use: StepUse) -> None:
        """Record the order of uses, for `check_event_order`."""
        self._use_index += 1
        self._last_use_index[use.key] = self._use_index

    def _count(self, key: object) -> int:
        self._counts[key] += 1
        return self._counts[key]

    def _has_same_objects(self, key: object, objects: Sequence[object]) -> bool:
        """Tell whether the previous use had these very objects, whose attributes then identify no item."""
        previous = [reference() for reference in self._last_objects.get(key, ())]
        self._last_objects[key] = [_create_reference(item) for item in objects]
        return (
            bool(objects) and len(previous) == len(objects) and all(map(is_, previous, objects, strict=True))
        )

    def _find_exact(self, use: StepUse) -> TaskStep | None:
        step = self._by_exact_digest.get((*use.key, _get_exact_digest(use.digest)))
        if step and step.position in self._matched_by_data:  # Another item has got its result.
            raise describe_changed_arguments(step)
        return step if step and step.position in self.unmatched else None

    def _get_unmatched_by_count(self, use: StepUse) -> TaskStep | None:
        step = self._by_occurrence.get((use.kind == "call", use.name, use.number))
        return step if step and step.position in self.unmatched else None

    def _take(self, use: StepUse, step: TaskStep) -> None:
        use.step = self.unmatched.pop(step.position)
        self._unmatched_waits.discard(step.position)


def describe_changed_arguments(step: TaskStep) -> StepChanged:
    """Return the error for a stored step whose name the code now uses with other arguments."""
    subject = "call of" if step.kind == "call" else "step"
    return StepChanged(
        f"the job stored a {subject} {step.name!r} (occurrence {step.occurrence}) that the code no longer "
        "reaches with the same arguments, or in the same order: restore the earlier code and replay the job, "
        "or replay it with from_step. Compute arguments that vary, such as the time, in a step"
    )


def _create_reference(value: object) -> Callable[[], object]:
    """Return a reference that is weak if `value` allows that, so that a loop does not retain its items."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _check_kind(step: TaskStep, kind: Kind) -> None:
    if step.kind != kind:
        raise StepChanged(
            f"this job stored {step.name!r} for {_FUNCTION_NAMES[step.kind]}, and the code now uses that "
            f"name for {_FUNCTION_NAMES[kind]}: give the new step another name"
        )


def _get_data_digest(digest: str) -> str:
    return digest.partition(":")[0]


def _get_exact_digest(digest: str) -> str:
    return digest.rpartition(":")[2]
