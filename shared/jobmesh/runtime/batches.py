"""Runs several jobs in one slot, while each keeps its own attempt, token and outcome.

The pool sees a batch as one attempt. In the slot its jobs are executed in turn, and `current_batch` lets
the runner do the work of all of them during the first.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, override

from pydantic_core import from_json

from jobmesh.errors import JobStopped
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import State
from jobmesh.runtime import encoding
from jobmesh.runtime.attempt import Attempt, outcome_for

# The kind of report which says whose the following reports are.
_NEXT_JOB = "next_job"


@dataclass(slots=True)
class ClaimedBatch(ClaimedJob):
    """What a slot gets in place of one job: the first job's fields, and all the jobs."""

    jobs: list[ClaimedJob] = field(default_factory=list)


@dataclass(slots=True)
class BatchOutcome(Outcome):
    """What a slot gives back for a batch: the outcomes of the jobs that it got to."""

    outcomes: list[Outcome] = field(default_factory=list)


@dataclass
class RunningBatch:
    """The jobs that a slot is executing in turn."""

    jobs: list[ClaimedJob]
    state: Any = None
    """Whatever the runner keeps from one job to the next."""
    later_results: Callable[[], str] = str
    """Returns, as text, the results that the runner already has for the jobs still to come."""
    interrupted: bool = False
    """The runner's call was cut short, so no later job may start another."""


current_batch: ContextVar[RunningBatch | None] = ContextVar("jobmesh_batch", default=None)


def execute_batch(
    batch: ClaimedBatch,
    execute: Callable[[ClaimedJob, Callable[[Outcome], State | None]], Outcome],
    report: Callable[[str, Any], None],
    commit: Callable[[Outcome], State | None] | None,
) -> BatchOutcome:
    """Execute each job of a batch, until one is stopped."""
    outcomes = []
    written: list[str] = []
    assigned: set[str] = set()

    def pass_files_on(outcome: Outcome) -> Outcome:
        # A call writes its files as one job, but the result of any later job may name them. A job keeps those
        # that it names, so that they are erased with it, and those that nobody names.
        written.extend(outcome.files)
        outcome.files = []
        if outcome.kind == "succeeded" and written:
            named, files = outcome.result or "", dict.fromkeys(written)
            later = running.later_results() if files.keys() - assigned else ""
            outcome.files = [
                file for file in files if file in named or not (file in assigned or file in later)
            ]
            assigned.update(files)
        return outcome

    def commit_early(outcome: Outcome) -> State | None:
        return commit(pass_files_on(outcome)) if commit else None

    running = RunningBatch(batch.jobs)
    current_batch.set(running)
    try:
        for index, job in enumerate(batch.jobs):
            report(_NEXT_JOB, index)
            outcome = execute(job, commit_early)
            if running.interrupted or (
                outcome.error and from_json(outcome.error)["type"] == JobStopped.__name__
            ):
                break
            outcomes.append(pass_files_on(outcome))
    finally:
        current_batch.set(None)
    return BatchOutcome(batch.id, batch.token, "succeeded", in_workflow=False, outcomes=outcomes)


class BatchMember(Attempt):
    """The attempt of one job in a batch."""

    past_soft_limit = False

    @override
    def end(self, outcome: Outcome | None, *, keeps_slot: bool = False) -> bool:
        """Set the outcome. A job whose batch ran out of time is not to blame until it has run on its own."""
        if not self.outcome:
            outcome = outcome or outcome_for(self.job)
            if self.stop_reason == "cancelled":  # The call went on only for the others.
                outcome.kind, outcome.result = "cancelled", None
            elif outcome.kind != "succeeded" and (
                self.stop_reason == "timed_out" or (self.past_soft_limit and not self.stop_reason)
            ):
                self.stop_reason = None
                _mark_unfinished(outcome)
        return super().end(outcome, keeps_slot=keeps_slot and self.holds_slot)


class BatchAttempt(Attempt):
    """Stands for a batch in the pool. Its call is interrupted only once all its jobs have been stopped."""

    def __init__(self, members: list[BatchMember]) -> None:
        first = members[0]
        own = {one.name: getattr(first.job, one.name) for one in fields(ClaimedJob)}
        batch = ClaimedBatch(**own, jobs=[one.job for one in members])
        super().__init__(batch, first.delivery, None, None)
        self.members = members
        self._reporting = first
        soft, hard = (
            max(one.soft_limit_seconds for one in members),
            max(one.hard_limit_seconds for one in members),
        )
        for one in members:
            one.soft_limit_seconds, one.hard_limit_seconds = soft, hard
            one.has_message, one.holds_slot = one is first, one is members[-1]

    @override
    def report(self, kind: str, value: Any) -> None:
        """Pass a report on to the job that the slot is executing."""
        if kind == _NEXT_JOB:
            self._reporting = self.members[value]
        else:
            self._reporting.on_output = self.on_output
            self._reporting.report(kind, value)

    @override
    def commit(self, outcome: Outcome) -> State | None:
        """Commit the outcome of the job that the slot is executing."""
        self._reporting.on_end = self.on_end
        return self._reporting.commit(outcome)

    @override
    def begin(self, interrupt: Callable[[bool], None]) -> bool:
        """Start every job's clock. False if all of them were stopped already."""
        wanted = [one.begin(partial(self._pass_on, one)) for one in self.members]
        return any(wanted) and super().begin(interrupt)

    @override
    def disarm(self) -> None:
        """Stop passing interruptions on to the call."""
        super().disarm()
        for one in self.members:
            one.disarm()

    def _pass_on(self, member: Attempt, hard: bool) -> None:
        if hard:
            if member.stop_reason and all(one.stop_reason or one.outcome for one in self.members):
                self.stop(member.stop_reason)
        elif member is next((one for one in self.members if not (one.stop_reason or one.outcome)), None):
            for one in self.members:
                one.past_soft_limit = True
            self.warn()

    def outcomes(self, outcome: Outcome | None) -> Iterator[tuple[Attempt, Outcome]]:
        """Pair each job with its outcome. The last one frees the slot."""
        given = {one.token: one for one in outcome.outcomes} if isinstance(outcome, BatchOutcome) else {}
        crash = outcome.error if outcome else None
        for one in self.members:
            if self.stop_reason and not one.stop_reason:  # The pool has stopped the batch as a whole.
                one.stop(self.stop_reason)
            yield one, given.get(one.job.token) or _mark_unfinished(outcome_for(one.job), crash)


def _mark_unfinished(outcome: Outcome, error: str | None = None) -> Outcome:
    """Record that a job's batch crashed or ran out of time, so that the job runs again on its own."""
    outcome.kind, outcome.crashed = "lost", True
    outcome.args = outcome.positional = None
    outcome.error = error or encoding.failure(
        "BatchStopped", "its batch was stopped before the job had a result"
    )
    return outcome
