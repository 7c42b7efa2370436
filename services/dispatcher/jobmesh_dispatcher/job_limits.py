"""Chooses which jobs to admit, in their turns and within the limits on single jobs.

Those limits are a concurrency key, a type's rate, a batch that is still gathering, and the lack of a worker
that knows the type. A job that a limit blocks moves to that limit's wait list. The list is read only while
the limit has room, so any number of blocked jobs cost the others nothing.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobmesh.ledger.dispatch import batches, key_lists
from jobmesh.ledger.dispatch.snapshots import Snapshot
from jobmesh.ledger.dispatch.turns import Candidate, Turns
from jobmesh.routes import full_name

UNLIMITED = sys.maxsize


class JobLimits:
    """The room that each limit has during one dispatch pass. An admitted job counts as started."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.holders: Counter[str] = Counter()
        """How many jobs hold each concurrency key."""
        self._allowance = {
            name: rate.allowance for (scope, name), rate in snapshot.rates.items() if scope == "type"
        }
        for group in snapshot.admitted:
            if group.key:
                self.holders[group.key] += group.jobs
            if not group.running:
                self._spend(group.app, group.type, group.jobs)
        self._batched_types = snapshot.batched_types
        self._gathering = snapshot.gathering
        self._ready_batches = {name: one.ready_batches for name, one in snapshot.gathering.items()}
        self._queue_apps = {workers.queue: workers.queue_apps for workers in snapshot.workers}
        self._runners: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
        """For a queue and a type's name, the apps whose live workers know it."""
        for workers in snapshot.workers:
            for job_type in workers.types:
                self._runners[workers.queue, job_type].add(workers.app)
        self._free_slots = _free_slots_by_type(snapshot)

    def room(self, queue: str, wait_list: str) -> int:
        """Return how many jobs of a wait list its limit would let through now."""
        if batch := self._gathering.get((queue, wait_list)):
            return min(
                self._ready_batches[queue, wait_list], self._room_for_type(queue, batch.app, batch.type)
            )
        match wait_list.split(":", 1):
            case ["type", job_type]:
                return self._room_for_type(queue, None, job_type)
            case ["app", app_and_type]:
                app, job_type = app_and_type.split(":", 1)
                return self._room_for_type(queue, app, job_type)
            case ["after", _]:  # The pass empties this list once the job that it names has ended.
                return 0
            case ["key", limit_and_key]:
                limit, key = limit_and_key.split(":", 1)
                return int(limit) - self.holders[key]
        return UNLIMITED

    def blocking(self, job: Candidate) -> str | None:
        """Return the wait list of the limit that blocks this job, if any does."""
        if job.key and self.holders[job.key] >= job.key_limit:
            return key_lists.name_of(job.key, job.key_limit)
        # A job that has lost an attempt runs on its own, and one that holds a key must not sit on it.
        if (job.app, job.type) in self._batched_types and not (job.losses or job.key):
            gathering = batches.wait_list(job.app, job.type, job.client)
            if job.wait_list != gathering or self.room(job.queue, gathering) <= 0:
                return gathering
        if self._room_for_type(job.queue, job.app, job.type) <= 0:
            return f"app:{job.app}:{job.type}" if job.app else f"type:{job.type}"
        return None

    def let_through(self, job: Candidate) -> None:
        """Count a job that is being admitted against its limits."""
        if job.key:
            self.holders[job.key] += 1
        if (job.queue, job.wait_list) in self._ready_batches:
            self._ready_batches[job.queue, job.wait_list] -= 1
        self._spend(job.app, job.type, 1)
        if (job.queue, job.type) in self._free_slots:
            self._free_slots[job.queue, job.type] -= 1

    def _limits_on(self, app: str | None, job_type: str) -> set[str]:
        return self._allowance.keys() & {job_type, full_name(app, job_type)} if self._allowance else set()

    def _spend(self, app: str | None, job_type: str, jobs: int) -> None:
        for name in self._limits_on(app, job_type):
            self._allowance[name] -= jobs

    def _room_for_type(self, queue: str, app: str | None, job_type: str) -> int:
        if queue in self._queue_apps:
            runners = self._runners[queue, job_type]
            # The same rule as the claim's: an app that serves a queue keeps its jobs in it to itself.
            if not (runners & {app, None} if app in self._queue_apps[queue] else runners):
                return 0
        allowances = [self._allowance[name] for name in self._limits_on(app, job_type)]
        return min([self._free_slots.get((queue, job_type), UNLIMITED), *allowances])


def _free_slots_by_type(snapshot: Snapshot) -> dict[tuple[str, str], int]:
    """Count the free slots for each type that only some of a queue's workers over HTTP can run.

    Beyond those, its jobs would fill the window while the other workers stand idle.
    """
    free: dict[tuple[str, str], int] = {}
    for queue in set(snapshot.over_http).intersection(workers.queue for workers in snapshot.workers):
        groups = [workers for workers in snapshot.workers if workers.queue == queue]
        slots: Counter[str] = Counter()
        for workers in groups:
            slots.update(dict.fromkeys(workers.types, workers.slots))
        total = sum(workers.slots for workers in groups)
        free |= {(queue, job_type): count for job_type, count in slots.items() if count < total}
    for group in snapshot.admitted if free else ():
        if (group.queue, group.type) in free:
            free[group.queue, group.type] -= group.jobs
    return free


@dataclass
class Choice:
    """The jobs to admit, and those to move to a wait list."""

    admitted: list[Candidate] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)
    """The new wait list of each job that a limit blocks."""


def choose(candidates: Iterable[Candidate], turns: Turns, room: int, limits: JobLimits) -> Choice:
    """Choose up to `room` jobs that no limit blocks."""
    choice = Choice()
    for job in turns.in_order(candidates):
        if wait_list := limits.blocking(job):
            if wait_list != job.wait_list:
                choice.blocked[job.id] = wait_list
        elif len(choice.admitted) < room:
            limits.let_through(job)
            turns.take(job)
            choice.admitted.append(job)
    return choice
