"""Ties a worker's parts together, and runs its claim loop, lease renewer and watchdog on three threads."""

import gc
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from math import inf
from queue import Empty, SimpleQueue
from threading import Event, Thread

import structlog

from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.locks import Locked
from jobmesh.ledger.registry import apps
from jobmesh.runtime.attempt import Attempt, Emitted
from jobmesh.runtime.batches import BatchAttempt
from jobmesh.runtime.claim_loop import QUIET_SECONDS, ClaimLoop
from jobmesh.runtime.config import WorkerConfig
from jobmesh.runtime.deliveries import (
    Deliveries,
    DeliverySource,
    Disposition,
    JobMessage,
    PlainMessage,
)
from jobmesh.runtime.execution import RunnerFactory
from jobmesh.runtime.lease_renewer import LeaseRenewer
from jobmesh.runtime.lifespan import LifespanThread
from jobmesh.runtime.output import AttemptOutput, OutputWriter
from jobmesh.runtime.pools.coroutines import AsyncioPool
from jobmesh.runtime.pools.pool import Pool
from jobmesh.runtime.pools.processes import EXIT_SECONDS, ChildSetup, ProcessSlot
from jobmesh.runtime.pools.threads import ThreadSlot
from jobmesh.runtime.reconnecting import ReconnectingConnection
from jobmesh.runtime.scratch import claim_scratch_root
from jobmesh.runtime.stalled_consumer import StalledConsumerCheck
from jobmesh.settings import Settings, required
from jobmesh.telemetry import tracing

log = structlog.get_logger()

TICK_SECONDS = 0.1
IDLE_SECONDS = 1
# While the slots have jobs in hand, their outcomes gather for this long and then share a commit.
GATHER_SECONDS = 0.015
# How soon a plain Celery message is tried again, if an open transaction held its id.
LOCKED_RETRY_SECONDS = 1
# How long a task that was told to stop gets, before its thread is given up on.
UNWIND_SECONDS = 1.0
# And this long for each slot, since thousands of jobs that time out together are stopped in turn.
STOP_SECONDS = 0.002
# After the grace period: how long the last outcomes may wait for the ledger. Then their leases run out.
HAND_BACK_SECONDS = 4.0
# Longer than any one call to the ledger can take.
STUCK_SECONDS = 90

DISCONNECTED = object()


@dataclass(frozen=True)
class SlotFreed:
    """The code of an attempt that kept its slot after its commit has ended."""

    attempt: Attempt


class Runtime:
    """Runs jobs for one worker process. It outlives the broker connection, and never waits on it."""

    def __init__(
        self, config: WorkerConfig, settings: Settings, source: DeliverySource, make_runner: RunnerFactory
    ) -> None:
        url = required(settings.database_url, "JOBMESH_DATABASE_URL")
        self.config = config
        self.stall_check = StalledConsumerCheck(config.queues, settings.lease)
        self.drained = Event()
        self.restart_reason: str | None = None
        self._settings = settings
        self._make_runner = make_runner
        self._source = source
        self._events: deque[object] = deque()
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._connection = ReconnectingConnection(url)
        self._deliveries = Deliveries(config, source.settle)
        self._claim_loop = ClaimLoop(config, settings.lease, self._deliveries, self._start)
        self._renewer = LeaseRenewer(url, config, settings.lease, self.attempts)
        self._output = OutputWriter()
        self._plain_messages: list[PlainMessage] = []
        self._locked_messages: list[tuple[float, PlainMessage]] = []
        self._pools: dict[str, Pool | AsyncioPool] = {}
        self._lifespan: LifespanThread | None = None
        self._grace_ends_at = inf
        self._ticked_at: dict[str, float] = {}
        self._consuming = False
        self._is_subscription_logged = False
        self._start_time = time.monotonic()
        self._slots_ready = False
        self._version_registered = False

    def start(self) -> None:
        """Start the pools and the threads, and return once every slot is ready."""
        self._scratch_root = claim_scratch_root()
        self._pools = self._make_pools()
        for pool in self._pools.values():
            pool.start()
        for name, tick in (
            ("claim-loop", self._run_claim_loop),
            ("lease-renewer", self._renew_leases),
            ("watchdog", self._watch),
        ):
            Thread(target=self._repeat, args=(name, tick), name=name, daemon=True).start()
        for pool in self._pools.values():
            pool.wait_until_prepared()
        if self._lifespan:
            self._lifespan.wait_until_entered()
        self._slots_ready = True
        gc.freeze()  # A full collection of what the imports made would stall every slot.

    def _make_pools(self) -> dict[str, Pool | AsyncioPool]:
        config, root, callbacks = self.config, self._scratch_root, (self._end, self.restart)
        slots = range(config.slots)
        if config.pool == "processes":
            setup = ChildSetup(self._make_runner, sys.path, root)
            limits = (config.max_jobs_per_child, config.max_memory_per_child_kib)
            return {
                queue: Pool(queue, [ProcessSlot(setup, *limits) for _ in slots], *callbacks)
                for queue in config.queues
            }
        runner = self._make_runner()
        self._lifespan = LifespanThread(runner)
        self._lifespan.start()
        return {
            queue: AsyncioPool(queue, config.slots, runner, config.async_types, root, *callbacks)
            if config.pool == "asyncio"
            else Pool(queue, [ThreadSlot(runner, root) for _ in slots], *callbacks)
            for queue in config.queues
        }

    # For the consumer, the signal handlers and the probes. None of these waits or takes a lock.

    def receive(self, message: JobMessage | PlainMessage) -> None:
        """Take a message from the source."""
        self._post(message)

    def set_consuming(self, consuming: bool) -> None:
        """Record whether the source is subscribed. When it stops, unclaimed deliveries are dropped."""
        self.stall_check.reset()
        self._consuming = consuming
        if not consuming:
            self._is_subscription_logged = False
            self._post(DISCONNECTED)

    def attempts(self) -> list[Attempt]:
        """Return the attempts whose outcomes are not yet committed, without those held ahead of a slot."""
        held = list(self._claim_loop.attempts.values())
        return [one for one in held if one.committed_at == inf and not one.is_held_ahead]

    @property
    def draining(self) -> bool:
        """Whether the worker has stopped taking jobs."""
        return self._grace_ends_at < inf

    def drain(self, grace_seconds: float | None = None) -> None:
        """Take no more jobs, and hand back those that outlast the grace period."""
        grace = self._settings.grace_seconds if grace_seconds is None else grace_seconds
        self._grace_ends_at = min(self._grace_ends_at, time.monotonic() + grace)
        self._wakes.put(None)

    def restart(self, reason: str) -> None:
        """Drain, and ask for the process to be started again."""
        if not self.draining:
            log.error("draining, to restart", reason=reason)
            self.restart_reason = reason
            self.drain()

    def why_not_live(self) -> str | None:
        """Return why the liveness probe should fail, or None."""
        stuck = [name for name, at in list(self._ticked_at.items()) if time.monotonic() - at > STUCK_SECONDS]
        return f"stuck: {', '.join(stuck)}" if stuck else None

    def why_not_ready(self) -> str | None:
        """Return why the readiness probe should fail, or None."""
        if self.draining:
            return "draining"
        if outage := self._connection.outage or self._renewer.connection.outage:
            return str(outage)
        return None if self._consuming and self._renewer.checked_in else "not consuming from the broker"

    # The three threads.

    def _repeat(self, name: str, tick: Callable[[], None]) -> None:
        while not self.drained.is_set():
            self._ticked_at[name] = time.monotonic()
            try:
                tick()
            except Exception:
                log.exception("the runtime failed", thread=name)
                self.restart("the runtime failed")
                time.sleep(TICK_SECONDS)

    def _post(self, event: object) -> None:
        """Hand an event to the claim loop's thread, and wake it."""
        self._events.append(event)
        self._wakes.put(None)

    def _run_claim_loop(self) -> None:
        if self._locked_messages and self._locked_messages[0][0] < time.monotonic():
            self._plain_messages.append(self._locked_messages.pop(0)[1])
        with suppress(Empty):
            self._wakes.get(timeout=self._seconds_to_wait())
            while True:
                self._wakes.get_nowait()
        for _ in range(len(self._events)):
            self._take(self._events.popleft())
        if self.draining:
            self._source.settle(
                [(message.receipt, Disposition.REQUEUE) for message in self._drop_unstarted()]
            )
        if self._output.waiting and not self._connection.attempt(self._output.write):
            return  # No outcome may be committed before its attempt's output.
        if self._plain_messages or self._claim_loop.look_for_work():
            self._connection.attempt(self._write_to_ledger)
        elif self._claim_loop.must_notify:
            self._connection.attempt(self._claim_loop.notify)

    def _seconds_to_wait(self) -> float:
        if self._plain_messages or self._output.waiting or self._claim_loop.look_for_work():
            return 0
        if any(map(self._claim_loop.has_jobs_in_hand, self.config.queues)):
            return GATHER_SECONDS
        if self._events:
            return 0
        return QUIET_SECONDS if self._claim_loop.must_notify else IDLE_SECONDS

    def _take(self, event: object) -> None:
        if isinstance(event, Attempt):
            self._claim_loop.ended.append(event)
            self.stall_check.record_activity(event.delivery.dispatch.queue)
        elif isinstance(event, JobMessage):
            self._deliveries.add(event)
            self.stall_check.record_activity(event.dispatches[0].queue)
        elif isinstance(event, Emitted):
            self._queue_piece(event)
        elif isinstance(event, SlotFreed):
            self._claim_loop.free_slot(event.attempt)
            self._deliveries.settle()
            self.stall_check.record_activity(event.attempt.delivery.dispatch.queue)
        elif isinstance(event, PlainMessage):
            self._plain_messages.append(event)
        elif event is DISCONNECTED:  # The broker delivers these again.
            self._drop_unstarted()

    def _queue_piece(self, emitted: Emitted) -> None:
        attempt = emitted.attempt
        attempt.output = attempt.output or AttemptOutput(attempt.job.id, attempt.job.token)
        self._output.add(attempt.output, emitted.emission)

    def _drop_unstarted(self) -> list[JobMessage | PlainMessage]:
        plain = [*self._plain_messages, *(message for _, message in self._locked_messages)]
        self._plain_messages, self._locked_messages = [], []
        return [*self._deliveries.drop(), *plain]

    def _write_to_ledger(self, conn: Connection) -> None:
        for attempt in self._claim_loop.ended:
            attempt.fail_if_output_was_cut()
        self._claim_loop.run(conn)
        while self._plain_messages:
            try:
                self._source.settle(
                    [(self._plain_messages[0].receipt, self._source.adopt(conn, self._plain_messages[0]))]
                )
            except Locked:
                self._locked_messages.append(
                    (time.monotonic() + LOCKED_RETRY_SECONDS, self._plain_messages[0])
                )
            del self._plain_messages[0]

    def _start(self, attempt: Attempt) -> None:
        attempt.on_end = attempt.on_output = self._post
        self._pools[attempt.delivery.dispatch.queue].run(attempt)

    def _end(self, attempt: Attempt, outcome: Outcome | None) -> None:
        if isinstance(attempt, BatchAttempt):
            for member, own in attempt.outcomes(outcome):
                self._end(member, own)
        elif attempt.end(outcome):
            self._events.append(attempt)
            if not self._claim_loop.has_jobs_in_hand(attempt.delivery.dispatch.queue):
                self._wakes.put(None)
        elif attempt.keeps_slot:
            self._post(SlotFreed(attempt))

    def _renew_leases(self) -> None:
        self._renewer.draining = self.draining
        can_serve = self._consuming and not self.draining
        if can_serve and not self._version_registered:
            self._version_registered = self._renewer.connection.attempt(self._register_version)
        self._renewer.serving = can_serve and self._version_registered
        if self._slots_ready:  # A tick has the queues declared, retired ones included.
            self._renewer.tick()
        if self._renewer.serving and self._consuming and not self._is_subscription_logged:
            self._is_subscription_logged = True  # Only now does the API accept the version's new types.
            log.info("consuming", queues=self.config.queues, slots=self.config.slots)
        if self._renewer.serving and self.stall_check.due and not self._connection.outage:
            self._renewer.connection.attempt(
                lambda conn: self.stall_check.check(conn, self._claim_loop.queues_with_free_slots())
            )
        time.sleep(TICK_SECONDS)

    def _register_version(self, conn: Connection) -> None:
        """Register the app's version. Consuming is the last step of startup, so the version can run jobs."""
        if version := self.config.version:
            startup_duration = timedelta(seconds=time.monotonic() - self._start_time)
            apps.register(conn, version, self.config.queues, self._settings.lease, startup_duration)

    def _watch(self) -> None:
        time.sleep(TICK_SECONDS)
        now = time.monotonic()
        for attempt in list(self._claim_loop.attempts.values()):
            if attempt.is_held_ahead:
                if attempt.is_too_late():
                    self._end(attempt, None)
            elif not attempt.outcome:
                self._enforce_deadlines(attempt, now)
            elif attempt.keeps_slot and attempt.committed_at < inf:
                self._reclaim_slot(attempt, now)
        if self.stall_check.is_stalled:
            self._source.wake()
        if any(self._deliveries.waiting.values()):
            self._wakes.put(None)
        checked_out = not self._renewer.checked_in or self._renewer.connection.outage
        finished = self.draining and self._claim_loop.idle and checked_out
        if finished or now > self._grace_ends_at + HAND_BACK_SECONDS:
            self._close()

    def _enforce_deadlines(self, attempt: Attempt, now: float) -> None:
        started_at = attempt.started_at if attempt.begun else inf
        hard_at = started_at + attempt.hard_limit_seconds
        if now > hard_at:
            attempt.stop("timed_out")
        elif now > self._grace_ends_at:
            attempt.stop("released")
        elif now > started_at + attempt.soft_limit_seconds:
            attempt.warn()
        unwound_at = min(hard_at + self.config.slots * STOP_SECONDS, self._grace_ends_at) + UNWIND_SECONDS
        if now > unwound_at and self.config.pool != "processes":
            # A thread or a coroutine can't be killed. Only the end of the process stops it.
            self.restart("a task ran on past its time limit")
            self._end(attempt, None)

    def _reclaim_slot(self, attempt: Attempt, now: float) -> None:
        """Stop code that runs for too long after its job's outcome was committed."""
        deadline = min(attempt.slot_deadline, self._grace_ends_at)
        if now > deadline and attempt.stop_after_commit():
            log.warning("a hook was stopped, after its job had ended", job_id=attempt.job.id)
        if now > deadline + UNWIND_SECONDS and self.config.pool != "processes":
            self.restart("a hook ran on past its time limit")
            self._end(attempt, None)

    def _close(self) -> None:
        deadline = time.monotonic() + (EXIT_SECONDS if self.config.pool == "processes" else 0)
        for thread in [thread for pool in self._pools.values() for thread in pool.close()]:
            thread.join(max(0, deadline - time.monotonic()))
        if self._lifespan:
            self._lifespan.close(EXIT_SECONDS)
        shutil.rmtree(self._scratch_root, ignore_errors=True)
        tracing.flush()
        self.drained.set()
