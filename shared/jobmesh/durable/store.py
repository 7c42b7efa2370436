"""The two interfaces that a durable task runs on: where its steps are kept, and what hosts its code."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from jobmesh.durable.pending import Pending
from jobmesh.ledger.connection import Connection, Ledger
from jobmesh.ledger.durable.task_steps import TaskStep
from jobmesh.ledger.workflows.waiting import Wait

Submit = Callable[[Connection | None], str]
"""Submits jobs, in the connection's transaction if there is one, and returns their handle as JSON text."""


class History(NamedTuple):
    """What a job has stored."""

    steps: list[TaskStep]
    output: list[tuple[str, bool | None]]
    """Each piece from outside its steps, and whether a replay has forgotten it."""


class NotEnded(Exception):
    """Some of a step's children have yet to end."""


class ChildFailed(Exception):
    """One of a step's children is dead or cancelled."""

    def __init__(self, error: dict[str, Any]) -> None:
        self.error = error


class EagerCall(Protocol):
    """A call that runs in the caller's own process."""

    id: str
    retries: int


class Host(Protocol):
    """What a durable task needs from the framework that defines it."""

    name: str
    """The task's name."""
    passes_through: tuple[type[Exception], ...]
    """Exceptions that are meant for the whole job, and so are no failure of the step that raised them."""
    time_limit_error: type[Exception]
    """The one of those that a soft time limit raises."""

    @property
    def ledger(self) -> Ledger:
        """The app's pool of connections."""

    def dumps(self, value: Any) -> str:
        """Write JSON from which `loads` restores the value's types."""

    def loads(self, text: str) -> Any:
        """Parse what `dumps` wrote."""

    def run_to_end(self, work: Awaitable[Any]) -> Any:
        """Await something from a thread that runs no event loop."""

    def eager_call(self) -> EagerCall | None:
        """Return the current call of this task, if it is an eager one."""

    def is_retry(self, error: BaseException) -> bool:
        """Tell whether `error` is the task's request for a retry."""

    def discard_plans(self) -> None:
        """Discard the retries, the replacement and the chord members that a dry run has requested."""

    def get_retry_cause(self, error: BaseException) -> BaseException | None:
        """Return the exception that a request for a retry names as its cause."""

    def describe_signature(self, signature: Any) -> Any:
        """Return the task names and arguments of a signature or a canvas, without its options."""

    def prepare_children(self, signature: Any) -> tuple[Wait, Any]:
        """Check a signature, and return its jobs and the ids of those that give its result."""

    def children_result(self, result_ids: Any) -> Any:
        """Return the result of children. Raises `NotEnded` or `ChildFailed`."""

    def run_eagerly(self, signature: Any) -> Any:
        """Run a signature in this process, and return its result. Raises `ChildFailed`."""


class Store(Protocol):
    """Keeps the steps and events of one job: in the ledger, or in memory for a test."""

    attempt: int
    memo: dict[str, Any]
    """Kept with the attempt's outcome, for the next attempt."""
    secrets: list[Any] | None
    """The values that errors must not quote, besides the arguments. None unless the job is sensitive."""

    def now(self) -> float:
        """Return a clock's reading in seconds. Only differences between readings mean anything."""

    def load(self) -> Pending[History]:
        """Forget the failure in `memo` unless it was compensated, and return what the job has stored."""

    def save(self, step: TaskStep) -> Pending[None]:
        """Store a step."""

    def take_event(self, step: TaskStep) -> Pending[TaskStep]:
        """Store a wait for an event, and return it as succeeded, timed out or still waiting."""

    def start_children(self, step: TaskStep, signature: Any) -> Wait | None:
        """Record a signature's jobs on the step, and return the wait that adds them, if one is needed."""

    def children_result(self, step: TaskStep) -> Any:
        """Return the result of a step's children. Raises `NotEnded` or `ChildFailed`."""

    def submit_once(self, step: TaskStep, submit: Submit, borrowed: Connection | None) -> None:
        """Submit jobs and store the step that records it: both, or neither."""

    def skips(self, step: TaskStep) -> bool:
        """Tell whether a wait is over at once, as in an eager call. If not, the job will be suspended."""
