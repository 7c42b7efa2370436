"""Runs a dispatch pass: reads a snapshot, sizes each queue's window, and admits the jobs that are next."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import datetime

import structlog

from jobmesh.ledger import notifications
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import admission, snapshots, successors, takeovers
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh.ledger.dispatch.key_lists import KEY
from jobmesh.ledger.dispatch.recent_jobs import Bounds
from jobmesh.ledger.dispatch.snapshots import Admitted, Snapshot, WaitList
from jobmesh.ledger.dispatch.turns import Candidate, CandidateQuery, Turns, candidates, recent_candidates
from jobmesh_dispatcher.bundles import bundle_size
from jobmesh_dispatcher.job_limits import JobLimits, choose
from jobmesh_dispatcher.key_waker import KeyWaker
from jobmesh_dispatcher.window import Window

log = structlog.get_logger()

JOBS_PER_PASS = 1000
# Every queue waits while timers are made ready, so a pass takes only a few milliseconds' worth.
TIMERS_PER_PASS = 250


@dataclass
class PassResult:
    """What one dispatch pass saw and did."""

    snapshot: Snapshot
    dispatches: list[Dispatch] = field(default_factory=list)
    bundle_sizes: dict[str, int] = field(default_factory=dict)
    """For each queue, the most jobs to publish in one message."""
    moved: int = 0
    """Jobs that came due or moved to a wait list, so that the next pass will see others."""
    passed_over: int = 0
    """Jobs that were chosen, but had just expired or been cancelled, or must let an older one go first."""


@dataclass
class _Queue:
    """What the leader remembers of a queue. A new leader does without, and catches up in a few passes."""

    window: Window = field(default_factory=Window)
    turns: defaultdict[int, Turns] = field(default_factory=lambda: defaultdict(Turns))
    """By priority."""
    lookahead: int = 0
    """Grows while the head of the queue is held back, so that a long run of such jobs moves in bulk."""
    has_had_bundles: bool = False


@dataclass(frozen=True)
class _QueuePlan:
    """Which priority of a queue to admit, how many jobs, and the queries that find them."""

    priority: int
    room: int
    queries: list[CandidateQuery]


class DispatchPasses:
    """Runs dispatch passes, and remembers each queue's window and turns between them.

    With a `name`, it admits jobs only for the queues that this dispatcher has taken over from the leader.
    """

    def __init__(self, name: str | None = None) -> None:
        self.bounds: Bounds | None = None
        """Another thread sets these while an old snapshot keeps dead rows in the way."""
        self.last_pass_at: datetime | None = None
        self.name = name
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._waker = KeyWaker()

    def run(self, conn: Connection, open_queues: Container[str], now: float) -> PassResult:
        """Run one pass. The caller publishes the dispatches that it returns."""
        bounds = self.bounds
        snapshot = snapshots.read(conn, bounds)
        self.last_pass_at = snapshot.taken_at
        result, limits = PassResult(snapshot), JobLimits(snapshot)
        waiting = {one.queue for one in snapshot.wait_lists} | {one.queue for one in snapshot.key_groups}
        reachable = {queue for queue in waiting if queue in open_queues or queue in snapshot.over_http}
        may_admit = reachable.difference(snapshot.paused)
        woken = [] if self.name else self._release_jobs(conn, limits, may_admit, now, result)

        # Of two lists with one name, the more urgent sorts last and stays.
        wait_lists: defaultdict[str, dict[str, WaitList]] = defaultdict(dict)
        for wait_list in sorted([*snapshot.wait_lists, *woken]):
            wait_lists[wait_list.queue][wait_list.name] = wait_list
        admitted: defaultdict[str, list[Admitted]] = defaultdict(list)
        for group in snapshot.admitted:
            admitted[group.queue].append(group)

        plans = {}
        for queue in wait_lists.keys() | admitted.keys():
            if snapshot.dispatchers.get(queue) == self.name:
                published = self._fit(conn, snapshot, queue, admitted[queue], now)
                lists = list(wait_lists[queue].values())
                if queue in may_admit and (plan := self._plan(snapshot, limits, queue, lists, published)):
                    plans[queue] = plan
        if plans:
            self._admit(conn, limits, plans, self._candidates(conn, plans, bounds), result)
        return result

    def _release_jobs(
        self, conn: Connection, limits: JobLimits, may_admit: set[str], now: float, result: PassResult
    ) -> list[WaitList]:
        """End the waits for times, other jobs and keys, in every queue. Returns the woken jobs' lists."""
        snapshot = result.snapshot
        if snapshot.timer_in_seconds is not None and snapshot.timer_in_seconds <= 0:
            result.moved += admission.promote_due(conn, TIMERS_PER_PASS)
        result.moved += successors.release(conn, snapshot.wait_lists)
        woken = self._waker.wake(conn, snapshot, limits, may_admit, now)
        if snapshot.dispatchers and (result.moved or woken):
            notifications.notify(conn)
        return woken

    def _fit(
        self, conn: Connection, snapshot: Snapshot, queue: str, admitted: list[Admitted], now: float
    ) -> list[Admitted]:
        """Size a queue's window, and take back what no longer belongs in it. Returns the published jobs."""
        state = self._queues[queue]
        window = state.window
        workers = snapshot.workers_of(queue)
        published = [group for group in admitted if not group.running]
        slots = sum(group.slots for group in workers)
        running = sum(group.jobs for group in admitted if group.running and not group.joined)
        window.observe(now, published=sum(group.jobs for group in published), free_slots=slots - running)
        # A job that no worker can take would keep its key from the other queues.
        keys_are_stranded = not workers and any(group.key for group in published)
        # A worker of 0.1.0 runs only a bundle's first job. The others would fill the window for a lease.
        old_worker_came = state.has_had_bundles and not all(group.read_bundles for group in workers)
        if keys_are_stranded or old_worker_came:
            window.change(-admission.withdraw_least_urgent(conn, queue, None))
            state.has_had_bundles = False
            return []
        if window.excess:
            top = max(group.priority for group in published)
            outranked = sum(group.jobs for group in published if group.priority < top)
            excess = window.excess if window.overfull(now) else min(window.excess, outranked)
            if excess:
                window.change(-admission.withdraw_least_urgent(conn, queue, excess))
        return published

    def _plan(
        self,
        snapshot: Snapshot,
        limits: JobLimits,
        queue: str,
        wait_lists: list[WaitList],
        published: list[Admitted],
    ) -> _QueuePlan | None:
        """Plan to admit a queue's highest priority that is not blocked, as far as there is room."""
        state = self._queues[queue]
        rooms = {
            wait_list: room for wait_list in wait_lists if (room := limits.room(queue, wait_list.name)) > 0
        }
        if not rooms:
            return None
        priority = max(wait_list.priority for wait_list in rooms)
        size = state.window.size
        if rate := snapshot.rates.get(("queue", queue)):
            size = min(size, rate.allowance)
        # Less urgent jobs take no room from these. The next pass withdraws them.
        room = min(JOBS_PER_PASS, size - sum(group.jobs for group in published if group.priority >= priority))
        if room <= 0:
            return None
        after = state.turns[priority].last_client
        queries = [
            CandidateQuery(
                queue,
                wait_list.name,
                priority,
                after(wait_list.name),
                max(min(room, list_room), state.lookahead),
            )
            for wait_list, list_room in rooms.items()
            if wait_list.priority == priority
        ]
        return _QueuePlan(priority, room, queries)

    def _candidates(
        self, conn: Connection, plans: dict[str, _QueuePlan], bounds: Bounds | None
    ) -> dict[str, list[Candidate]]:
        """Read the jobs that are next in each queue."""
        turns = {queue: self._queues[queue].turns[plan.priority] for queue, plan in plans.items()}
        queries = [query for plan in plans.values() for query in plan.queries]
        jobs: list[Candidate] = []
        if bounds and (short := [query for query in queries if query.queue not in bounds.backlogged]):
            jobs += recent_candidates(conn, short, bounds)
            queries = [query for query in queries if query.queue in bounds.backlogged]
        if queries:
            jobs += candidates(conn, queries, turns)
        found: defaultdict[str, list[Candidate]] = defaultdict(list)
        for job in jobs:
            found[job.queue].append(job)
        return found

    def _admit(
        self,
        conn: Connection,
        limits: JobLimits,
        plans: dict[str, _QueuePlan],
        found: dict[str, list[Candidate]],
        result: PassResult,
    ) -> None:
        chosen: list[str] = []
        blocked: dict[str, str] = {}
        # Where queues share a concurrency key, it goes to the one that has waited longest.
        for queue in sorted(found, key=lambda queue: min(found[queue])):
            state, plan, jobs = self._queues[queue], plans[queue], found[queue]
            workers = result.snapshot.workers_of(queue)
            if self.name and any(job.key for job in jobs):
                log.warning("left a queue with concurrency keys to the leader", queue=queue)
                takeovers.hand_back(conn, self.name, queue)
                continue
            if not workers:  # A job that nobody can take would keep its key from the other queues.
                jobs = [job for job in jobs if not job.key]
            choice = choose(jobs, state.turns[plan.priority], plan.room, limits)
            state.lookahead = min(JOBS_PER_PASS, 2 * len(choice.blocked)) // len(plan.queries)
            chosen += (job.id for job in choice.admitted)
            blocked |= choice.blocked
            by_other_limits = {job for job, name in choice.blocked.items() if not name.startswith(KEY)}
            self._waker.pass_on(job for job in jobs if job.id in by_other_limits)
            result.bundle_sizes[queue] = bundle_size(state.window.claims_per_second, workers)
            state.has_had_bundles |= result.bundle_sizes[queue] > 1

        if blocked:
            result.moved += admission.move_to_wait_lists(conn, blocked)
        if chosen:
            result.dispatches = admission.admit(conn, chosen)
            result.passed_over = len(chosen) - len(result.dispatches)
            for dispatch in result.dispatches:
                self._queues[dispatch.queue].window.change(1)
