"""Turns deliveries into claims and outcomes into commits, in batches of whatever is waiting.

All of its state belongs to one thread. Every step keeps its input until the ledger has answered, so a
reply that is lost only means doing the step again.
"""

import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from itertools import islice
from random import Random

import psycopg

from jobmesh.errors import Conflict, Invalid
from jobmesh.ledger import notifications
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs import claims, outcomes
from jobmesh.ledger.jobs.batch_claims import claim_batch
from jobmesh.ledger.jobs.claims import Claim, ClaimedJob
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import State
from jobmesh.ledger.transitions import START_WITHIN_SECONDS
from jobmesh.runtime import encoding
from jobmesh.runtime.attempt import Attempt, outcome_for
from jobmesh.runtime.batches import BatchAttempt, BatchMember
from jobmesh.runtime.claiming_ahead import AheadLimit
from jobmesh.runtime.config import WorkerConfig
from jobmesh.runtime.deliveries import Deliveries, Delivery
from jobmesh.runtime.reporting import report_end, report_start

MAX_BATCH_ROWS = 1024
MAX_BATCH_BYTES = 16 * 2**20

# Waking every listener costs more than a small batch does. So a busy worker notifies them this often,
# and otherwise as soon as it has been quiet for a moment.
NOTIFY_SECONDS = 0.02
QUIET_SECONDS = 0.003

RECHECK_ISOLATED_SECONDS = 1.0

_NOT_STORABLE = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded)


def _claim_for(delivery: Delivery, token: int = 0, *, ahead: bool = False) -> Claim:
    return Claim(delivery.dispatch.id, delivery.dispatch.number, token, ahead)


class ClaimLoop:
    """Claims jobs for the slots, and commits the outcomes of the attempts that have ended."""

    def __init__(
        self, config: WorkerConfig, lease: timedelta, deliveries: Deliveries, start: Callable[[Attempt], None]
    ) -> None:
        self.attempts: dict[int, Attempt] = {}
        """By token, from the claim until the outcome is committed and the slot is free."""
        self.ended: list[Attempt] = []
        self.must_notify = False
        """It has changed jobs, and not yet woken the dispatcher and the callers who wait."""
        self._notified_at = 0.0
        self._config = config
        self._lease = lease
        self._deliveries = deliveries
        self._start = start
        self._claiming: dict[int, tuple[Claim, Delivery]] = {}
        """By token."""
        self._tokens = Random()  # It has a seed of its own, which no task can set.
        self._picked_at = 0.0
        self._free_slots = dict.fromkeys(config.queues, config.slots)
        """Below zero while jobs are claimed ahead."""
        self._ahead_limits = {queue: AheadLimit() for queue in config.queues}
        self._last_claimed: dict[str, Attempt] = {}
        self._alone = False
        self._rechecked_at = 0.0
        self._batch_size = MAX_BATCH_ROWS

    @property
    def idle(self) -> bool:
        """Whether no job is running or about to be claimed."""
        return not self.attempts and not self._claiming

    def has_jobs_in_hand(self, queue: str) -> bool:
        """Tell whether a slot of the queue would find a claimed job to start. Any thread may ask."""
        last = self._last_claimed.get(queue)
        return last is not None and not last.has_started

    def queues_with_free_slots(self) -> list[str]:
        """Return the queues that have a free slot and no delivery waiting for it."""
        waiting = self._deliveries.waiting
        return [queue for queue, free in self._free_slots.items() if free > 0 and not waiting[queue]]

    def look_for_work(self) -> bool:
        """Choose the next deliveries to claim, and return whether `run` has anything to do."""
        if self.ended:
            return True
        self._pick()
        return bool(
            self._claiming or self._isolated_to_recheck() or self._deliveries.overdue(self._free_slots)
        )

    def run(self, conn: Connection) -> None:
        """Commit the waiting outcomes, claim the next jobs, and withdraw overdue deliveries."""
        self.must_notify = self.must_notify or self.look_for_work()
        try:
            while self.ended:
                taken = self._next_outcomes()
                states = self._with_lost_replies(conn, taken, self._record(conn, taken))
                self._release_committed(states, len(taken))
            self._drop_stale_isolated(conn)
            self._pick()
            while self._claiming:
                self._claim(conn)
            self._withdraw_overdue(conn)
        except psycopg.OperationalError:  # If the batch was too slow, it would be so for ever.
            self._batch_size = max(1, min(self._batch_size, len(self.ended or self._claiming)) // 4)
            raise
        self._batch_size = min(MAX_BATCH_ROWS, 2 * self._batch_size)
        self._deliveries.settle()
        if self.must_notify and time.monotonic() > self._notified_at + NOTIFY_SECONDS:
            self.notify(conn)

    def notify(self, conn: Connection) -> None:
        """Wake the dispatcher and the callers who wait for results."""
        notifications.notify(conn)
        self._notified_at, self.must_notify = time.monotonic(), False

    def _isolated_to_recheck(self) -> list[deque[Delivery]]:
        return (
            self._deliveries.isolated()
            if time.monotonic() > self._rechecked_at + RECHECK_ISOLATED_SECONDS
            else []
        )

    def _drop_stale_isolated(self, conn: Connection) -> None:
        """Drop an isolated job that another worker took while this one was emptying itself for it."""
        for waiting in self._isolated_to_recheck():
            if not claims.still_open(conn, [_claim_for(waiting[0])]):
                self._deliveries.dispose(waiting.popleft())
            self._rechecked_at = time.monotonic()

    def _withdraw_overdue(self, conn: Connection) -> None:
        """Return overdue jobs through the ledger, since a requeued message would come straight back."""
        if overdue := self._deliveries.overdue(self._free_slots):
            claims.withdraw(conn, [_claim_for(one) for one in overdue])
            self._deliveries.withdrawn(overdue, self._free_slots)

    def _pick(self) -> None:
        """Take deliveries for the free slots, and ahead of them while the jobs are short."""
        if self._claiming or (self._alone and self.attempts):
            return
        isolated = self._deliveries.isolated()
        self._alone = bool(isolated) and not self.attempts
        if isolated:  # Nothing more starts until the worker is empty, and then that job runs alone.
            if self._alone:
                self._add_claims([isolated[0].popleft()], ahead=False)
            return
        self._picked_at = time.monotonic()
        for queue, free in self._free_slots.items():
            room_ahead = self._ahead_limits[queue].jobs(self._picked_at) + min(0, free)
            picked = self._deliveries.take(queue, free, ahead=False)
            self._add_claims(picked, ahead=False)
            # A batch is claimed last, and a job that was claimed ahead would have taken its slot by then.
            if not any(one.dispatch.type in self._config.batch_sizes for one in picked):
                self._add_claims(self._deliveries.take(queue, room_ahead, ahead=True), ahead=True)

    def _add_claims(self, picked: list[Delivery], *, ahead: bool) -> None:
        for delivery in picked:
            claim = _claim_for(delivery, self._tokens.getrandbits(63), ahead=ahead)
            self._claiming[claim.token] = claim, delivery

    def _claim(self, conn: Connection) -> None:
        config, taken = self._config, list(islice(self._claiming.values(), self._batch_size))
        if unknown := [claim for claim, one in taken if one.dispatch.type not in config.time_limits]:
            claims.decline(conn, unknown)
        single = [claim for claim, one in taken if one.dispatch.type in config.types_run_singly]
        claimed = claims.claim(conn, single, config.name, self._lease, config.app) if single else {}
        for claim, delivery in taken:
            if job := claimed.get(claim.token):
                self._begin(job, delivery, ahead=claim.ahead)
                del self._claiming[claim.token]
        if len(claimed) < len(taken):
            self._handle_unclaimed(conn, [pair for pair in taken if pair[0].token not in claimed])

    def _handle_unclaimed(self, conn: Connection, rest: list[tuple[Claim, Delivery]]) -> None:
        """Start the batches among these, keep the jobs that need a free slot, and drop the duplicates."""
        ahead = [claim for claim, _ in rest if claim.ahead]
        still_open = claims.still_open(conn, ahead) if ahead else set()
        kept = {claim.token: delivery for claim, delivery in rest if claim.ahead and claim.id in still_open}
        self._deliveries.keep_for_free_slots(list(kept.values()))
        for token in kept:
            del self._claiming[token]
        for claim, delivery in rest:
            if claim.token not in kept:
                if not self._begin_batch(conn, claim, delivery):
                    self._deliveries.dispose(delivery)
                del self._claiming[claim.token]

    def _begin_batch(self, conn: Connection, claim: Claim, delivery: Delivery) -> bool:
        """Start a delivered job of a batched type, and those that join it. False if nothing started."""
        config = self._config
        size = config.batch_sizes.get(delivery.dispatch.type)
        jobs = claim_batch(conn, claim, size, config.name, self._lease, config.app) if size else []
        if len(jobs) == 1:
            self._begin(jobs[0], delivery)
        elif jobs:
            batch = BatchAttempt([BatchMember(job, delivery, *self._time_limits(job)) for job in jobs])
            self._free_slots[delivery.dispatch.queue] -= 1
            for member in batch.members:
                self.attempts[member.job.token] = member
                member.on_start = report_start
            self._deliveries.claimed(delivery)
            self._start(batch)
        return bool(jobs)

    def _begin(self, job: ClaimedJob, delivery: Delivery, *, ahead: bool = False) -> None:
        attempt = self.attempts[job.token] = Attempt(job, delivery, *self._time_limits(job))
        attempt.on_start = report_start
        if ahead:  # Counted from before the claim was sent, since a pause relies on this time.
            attempt.start_by, attempt.start_recorded = self._picked_at + START_WITHIN_SECONDS, False
        self._free_slots[delivery.dispatch.queue] -= 1
        self._last_claimed[delivery.dispatch.queue] = attempt
        self._deliveries.claimed(delivery)
        self._start(attempt)

    def _time_limits(self, job: ClaimedJob) -> tuple[float | None, float | None]:
        soft, hard = self._config.time_limits.get(job.type, (None, None))
        return self._config.soft_limit_of(job) or soft, job.timeout_seconds or hard

    def _next_outcomes(self) -> list[Outcome]:
        taken: list[Outcome] = []
        size = 0
        for attempt in self.ended[: self._batch_size]:
            if (one := attempt.outcome) and size < MAX_BATCH_BYTES:
                taken.append(one)
                size += sum(map(len, filter(None, (one.result, one.log, one.args, one.positional))))
        return taken

    def _with_lost_replies(
        self, conn: Connection, taken: list[Outcome], states: dict[int, State]
    ) -> dict[int, State]:
        """Add the states of the outcomes that an earlier try committed, so that their hooks still run."""
        refused = [self.attempts[one.token].job for one in taken if one.token not in states]
        return states | outcomes.recorded_earlier(conn, refused, self._config.name) if refused else states

    def _release_committed(self, states: dict[int, State], how_many: int) -> None:
        """Free the slots and settle the messages of the oldest attempts, whose outcomes are committed."""
        done, self.ended = self.ended[:how_many], self.ended[how_many:]
        now = time.monotonic()
        for attempt in done:
            if attempt.has_message:
                self._deliveries.ended(attempt.delivery, dead=states.get(attempt.job.token) == "dead")
                if attempt.has_started:
                    self._ahead_limits[attempt.delivery.dispatch.queue].record(attempt.run_seconds, now)
            if not attempt.keeps_slot:
                self.free_slot(attempt)
        self._deliveries.settle()
        for attempt in done:
            attempt.confirm_commit(states.get(attempt.job.token))
            report_end(attempt, states.get(attempt.job.token))

    def free_slot(self, attempt: Attempt) -> None:
        """Forget an attempt whose outcome is committed and whose code has ended."""
        if self.attempts.pop(attempt.job.token, None) and attempt.holds_slot:
            queue = attempt.delivery.dispatch.queue
            self._deliveries.slot_freed(queue)
            self._free_slots[queue] += 1
            if self._last_claimed.get(queue) is attempt:
                del self._last_claimed[queue]

    def _record(self, conn: Connection, taken: list[Outcome]) -> dict[int, State]:
        """Commit outcomes. A refused batch goes in row by row, and a refused row as a failure."""
        try:
            return outcomes.record(conn, taken, self._lease)
        except (*_NOT_STORABLE, Conflict, Invalid) as error:
            if len(taken) > 1:
                return {token: state for one in taken for token, state in self._record(conn, [one]).items()}
            failed = outcome_for(self.attempts[taken[0].token].job)
            reason = error.sqlstate if isinstance(error, psycopg.Error) else error
            failed.in_bundle, failed.held_seconds = taken[0].in_bundle, taken[0].held_seconds
            failed.error = encoding.failure("NotStorable", f"the ledger refused the outcome ({reason})")
            return outcomes.record(conn, [failed], self._lease)
