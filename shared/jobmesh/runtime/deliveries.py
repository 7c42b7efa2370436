"""The messages that a worker holds, and the interface of the source that they come from."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import takewhile
from typing import Any, Protocol

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh.runtime.config import WorkerConfig

# How long a job may wait here for a slot, while another replica might have one.
HOLD_SECONDS = 0.5


class Disposition(Enum):
    """What the broker is to do with a message that the worker has finished with."""

    ACK = "ack"
    DEAD_LETTER = "dead_letter"
    REQUEUE = "requeue"


Settlement = tuple[Any, Disposition]


@dataclass(slots=True, eq=False)
class JobMessage:
    """A message from the dispatcher. It names one job or, as a bundle, several of one queue."""

    dispatches: Sequence[Dispatch]
    receipt: Any
    """What the source needs to settle the message."""
    arrived_at: float = field(default_factory=time.monotonic)
    open_jobs: int = 0
    """How many of its jobs still need it. Zero once it is settled."""

    @property
    def is_bundle(self) -> bool:
        """Whether it names more than one job."""
        return len(self.dispatches) > 1


@dataclass(slots=True, eq=False)
class Delivery:
    """One job that a message offers to this worker."""

    dispatch: Dispatch
    message: JobMessage
    needs_free_slot: bool
    """It can't be claimed ahead."""


@dataclass(frozen=True, slots=True)
class PlainMessage:
    """A message that the dispatcher did not publish, so that it has no job yet."""

    queue: str
    headers: dict[str, Any]
    body: bytes | str
    receipt: Any


class DeliverySource(Protocol):
    """Where a worker's deliveries come from. It passes each one to `Runtime.receive`."""

    def settle(self, settlements: list[Settlement]) -> None:
        """Tell the broker what to do with these messages."""

    def wake(self) -> None:
        """Have the source look at the runtime again, which may want it to reconnect."""

    def adopt(self, conn: Connection, message: PlainMessage) -> Disposition:
        """Store a plain message as a job. Raises `Locked` while an open transaction holds its id."""


class Deliveries:
    """Keeps deliveries until they are claimed, and settles each message once no job needs it."""

    def __init__(self, config: WorkerConfig, settle: Callable[[list[Settlement]], None]) -> None:
        self.waiting: dict[str, deque[Delivery]] = {queue: deque() for queue in config.queues}
        self._placeholders: dict[str, list[Delivery]] = {queue: [] for queue in config.queues}
        """Messages whose jobs were given back. Each keeps the broker from refilling one busy slot."""
        self._config = config
        self._settle = settle
        self._settlements: list[Settlement] = []

    def add(self, message: JobMessage) -> None:
        """Keep a delivery for each job that a message names."""
        message.open_jobs, singly = len(message.dispatches), self._config.types_run_singly
        self.waiting[message.dispatches[0].queue] += [
            Delivery(one, message, one.alone or one.type not in singly) for one in message.dispatches
        ]

    def isolated(self) -> list[deque[Delivery]]:
        """Return the deliveries of each queue whose next job must run alone."""
        return [waiting for waiting in self.waiting.values() if waiting and waiting[0].dispatch.alone]

    def take(self, queue: str, count: int, *, ahead: bool) -> list[Delivery]:
        """Remove and return up to `count` deliveries, stopping at one that can't be claimed in this way."""
        waiting, taken = self.waiting[queue], []
        for _ in range(min(len(waiting), count)):
            if waiting[0].needs_free_slot if ahead else waiting[0].dispatch.alone:
                break
            taken.append(waiting.popleft())
        return taken

    def keep_for_free_slots(self, refused: Sequence[Delivery]) -> None:
        """Put deliveries that could not be claimed ahead back in their places."""
        for one in reversed(refused):
            one.needs_free_slot = True
            self.waiting[one.dispatch.queue].appendleft(one)

    def overdue(self, free_slots: Mapping[str, int]) -> list[Delivery]:
        """Return the deliveries that have waited too long for a slot, and should go to another worker."""
        since = time.monotonic() - HOLD_SECONDS
        return [
            delivery
            for queue, waiting in self.waiting.items()
            for delivery in takewhile(lambda one: one.message.arrived_at < since, waiting)
            if delivery.message.is_bundle or free_slots[queue] <= 0
        ]

    def withdrawn(self, overdue: Iterable[Delivery], free_slots: Mapping[str, int]) -> None:
        """Forget deliveries whose jobs have been returned to the ledger."""
        for one in overdue:
            queue = one.dispatch.queue
            self.waiting[queue].remove(one)
            if one.message.open_jobs == 1 and free_slots[queue] <= 0:
                self._placeholders[queue].append(one)
            else:
                self.dispose(one)

    def slot_freed(self, queue: str) -> None:
        """Acknowledge one placeholder, so that the broker sends a delivery for the free slot."""
        if self._placeholders[queue]:
            self.dispose(self._placeholders[queue].pop())

    def claimed(self, delivery: Delivery) -> None:
        """Record a claim. A bundle is acknowledged after its last one, so that the next comes in time."""
        if delivery.message.is_bundle:
            self.dispose(delivery)

    def ended(self, delivery: Delivery, *, dead: bool) -> None:
        """Record a committed outcome. Until then a lone job's message holds the broker's next one back."""
        if not delivery.message.is_bundle:
            self.dispose(delivery, Disposition.DEAD_LETTER if dead else Disposition.ACK)

    def dispose(self, delivery: Delivery, disposition: Disposition = Disposition.ACK) -> None:
        """Record that a job needs its message no more. After the last such job, `settle` tells the source."""
        message = delivery.message
        if message.open_jobs == 1:
            self._settlements.append((message.receipt, disposition))
        message.open_jobs = max(0, message.open_jobs - 1)

    def settle(self) -> None:
        """Pass every recorded disposition to the source."""
        settlements, self._settlements = self._settlements, []
        if settlements:
            self._settle(settlements)

    def drop(self) -> list[JobMessage]:
        """Forget the deliveries that have not been claimed, and return their messages to be settled."""
        self.settle()
        dropped = []
        for held in (*self.waiting.values(), *self._placeholders.values()):
            for delivery in held:
                if delivery.message.open_jobs:
                    delivery.message.open_jobs = 0
                    dropped.append(delivery.message)
            held.clear()
        return dropped
