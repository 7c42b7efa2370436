"""Wakes the next jobs in a concurrency key's wait lists when the key is freed.

A pass therefore costs the same however many keys have jobs waiting.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from math import inf

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import admission, key_lists
from jobmesh.ledger.dispatch.key_lists import KeyGroup, KeyList
from jobmesh.ledger.dispatch.snapshots import Snapshot, WaitList
from jobmesh.ledger.dispatch.turns import Candidate, CandidateQuery, TenantTurn, Turns, candidates
from jobmesh_dispatcher.job_limits import JobLimits

MAX_WOKEN_OF_A_LIST = 1000
MAX_REMEMBERED_TURNS = 10_000

# A sweep finds the lists that no freed key will wake: their woken job was cancelled, or the leader has
# changed.
LISTS_A_SWEEP = 100
SWEEP_SECONDS = 1.0


@dataclass
class _Sweep:
    """How far the lists of one group have been swept, and when."""

    last_list: str | None = None
    swept_at: float = -inf


class KeyWaker:
    """Remembers each key's holders after a pass, to find the keys that have been freed by the next."""

    def __init__(self) -> None:
        self._turns: OrderedDict[KeyList, TenantTurn] = OrderedDict()
        """For the lists that were last woken."""
        self._holders: Counter[str] = Counter()
        self._passed_on: Counter[str] = Counter()
        self._sweeps: dict[KeyGroup, _Sweep] = {}

    def wake(
        self, conn: Connection, snapshot: Snapshot, limits: JobLimits, open_queues: Container[str], now: float
    ) -> list[WaitList]:
        """Wake jobs whose keys have room, and return the lists that they are now in.

        Call it once in each pass, before any job is let through `limits`.
        """
        passed_on, self._passed_on = self._passed_on, Counter()
        freed = (self._holders - limits.holders).keys() | passed_on.keys()
        self._holders = limits.holders  # It also counts what this pass goes on to admit.
        names = [(queue, prefix + key) for queue, prefix in snapshot.key_groups for key in freed]
        lists = {*key_lists.find(conn, names), *self._sweep(conn, snapshot, open_queues, now)}
        counts = {
            one: min(MAX_WOKEN_OF_A_LIST, max(room, passed_on[one.key]))
            for one in lists
            if (room := limits.room(one.queue, one.name)) > 0
        }
        if counts and (woken := [job.id for job in self._next_jobs(conn, counts)]):
            admission.move_to_wait_lists(conn, dict.fromkeys(woken, ""))
        return [WaitList(one.queue, "", one.priority) for one in counts]

    def pass_on(self, held_back: Iterable[Candidate]) -> None:
        """Let other jobs have the keys of these, which were free when another limit held the jobs back."""
        for job in held_back:
            if job.key:
                self._passed_on[job.key] += 2  # The next ones may be held back too, so the number grows.

    def _sweep(
        self, conn: Connection, snapshot: Snapshot, open_queues: Container[str], now: float
    ) -> list[KeyList]:
        """Return the next lists of each group: now and then, and whenever its queue has no other jobs."""
        busy = {one.queue for one in snapshot.wait_lists if not one.name}
        self._sweeps = {group: self._sweeps.get(group) or _Sweep() for group in snapshot.key_groups}
        found: list[KeyList] = []
        for group, sweep in self._sweeps.items():
            if group.queue in open_queues and (
                group.queue not in busy or now >= sweep.swept_at + SWEEP_SECONDS
            ):
                lists = key_lists.page(conn, group, sweep.last_list, LISTS_A_SWEEP)
                sweep.last_list = lists[-1].name if len(lists) == LISTS_A_SWEEP else None
                sweep.swept_at = now
                found += lists
        return found

    def _next_jobs(self, conn: Connection, counts: dict[KeyList, int]) -> list[Candidate]:
        """Return so many jobs of each list. Its tenants take turns, whatever the queue's other jobs do."""
        turns = {one: self._turns.pop(one, TenantTurn()) for one in counts}
        queries = [
            CandidateQuery(one.queue, one.name, one.priority, one.client, count, turns[one])
            for one, count in counts.items()
        ]
        found: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
        for job in candidates(conn, queries, {}, one_client=True):
            found[job.queue, job.wait_list].append(job)
        chosen = []
        for one, count in counts.items():
            its_turns = Turns(one.client, {one.client: turns[one]})
            for job in its_turns.in_order(found[one.queue, one.name])[:count]:
                its_turns.take(job)
                chosen.append(job)
            self._turns[one] = its_turns.tenants[one.client]
        while len(self._turns) > MAX_REMEMBERED_TURNS:
            self._turns.popitem(last=False)
        return chosen
