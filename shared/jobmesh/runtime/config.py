"""The configuration of one worker process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.ledger.registry.apps import AppVersion

PoolKind = Literal["threads", "processes", "asyncio"]


@dataclass(frozen=True)
class WorkerConfig:
    """Which queues a worker serves, with what pool and within which limits."""

    name: str
    """Unique among live workers."""
    queues: list[str]
    pool: PoolKind
    slots: int
    """For each queue."""
    time_limits: dict[str, tuple[float | None, float | None]]
    """The soft and the hard limit, in seconds, of each type that it knows."""
    version: AppVersion | None = None
    """The version of a team's app that it runs. None for a built-in worker."""
    async_types: frozenset[str] = frozenset()
    """The types whose code runs on the event loop, and needs no thread in the asyncio pool."""
    max_jobs_per_child: int | None = None
    max_memory_per_child_kib: int | None = None
    soft_limit_of: Callable[[ClaimedJob], float | None] = lambda _: None
    """Returns a job's own soft time limit, which takes the place of its type's."""

    @cached_property
    def batch_sizes(self) -> dict[str, int]:
        """For each type that runs in batches, the most jobs in one."""
        types = self.version.types if self.version else ()
        return {one.name: one.batch_size for one in types if one.batch_size}

    @cached_property
    def types_run_singly(self) -> frozenset[str]:
        """The types that it knows, apart from those that run in batches."""
        return frozenset(self.time_limits.keys() - self.batch_sizes.keys())

    @property
    def app(self) -> str | None:
        """The name of the team's app, or None for a built-in worker."""
        return self.version.app if self.version else None
