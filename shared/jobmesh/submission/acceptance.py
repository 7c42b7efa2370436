"""Commits submitted jobs to the ledger.

A batch is all or nothing, and a repeated request makes no new job.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice

import psycopg

from jobmesh.errors import Conflict, Forbidden, Invalid, JobmeshError, QuotaExceeded
from jobmesh.ledger.connection import Connection, transact
from jobmesh.ledger.jobs import job_actions
from jobmesh.ledger.jobs.unique_requests import EarlierRequest, find_earlier_requests
from jobmesh.ledger.locks import without_waiting
from jobmesh.ledger.records import Accepted, ClientRecord, NewJob, Origin
from jobmesh.schemas.jobs import JobRequest
from jobmesh.submission import identity
from jobmesh.submission.intake import Intake
from jobmesh.submission.validation import MAX_ERRORS

# How long one held id may delay the others in its group. Its own submission then fails with `Locked`.
GROUP_LOCK_MILLISECONDS = 2


@dataclass(slots=True)
class Submission:
    """One client's request for one job, or for a batch of them."""

    client: ClientRecord
    requests: Sequence[JobRequest]
    idempotency_key: str | None = None
    context: Mapping[str, str] = field(default_factory=dict)
    """`request_id` and `traceparent`, for the worker's logs and traces."""
    is_batch: bool = False
    """Validation errors are named by their place in `jobs`."""
    stays_open: bool = False
    """It joins the caller's own transaction, whose locks last for as long as the caller likes."""


@dataclass(slots=True)
class SubmittedJob:
    """The job that a request, or an earlier copy of it, created or joined."""

    id: str
    created: tuple[NewJob, Accepted] | None
    """None if an earlier request made the job."""
    existed: bool | None = None
    """Whether another request's job had the unique key. None for a job without a key."""


@dataclass(slots=True)
class _Entry:
    """One job of a submission, checked and ready to insert."""

    id: str
    origin: Origin | None = None
    """None if the request brings neither an id nor a key, and so can't be repeated."""
    job: NewJob | None = None
    """None for a repeat that would no longer pass the checks."""

    def repeats(self, earlier_requests: Mapping[str, EarlierRequest]) -> bool:
        """Say whether the request that already used this id was the same request."""
        earlier = earlier_requests.get(self.id)
        return bool(earlier and self.origin and earlier.origin.is_repeated_by(self.origin))


def accept(conn: Connection, intake: Intake, submission: Submission) -> list[SubmittedJob]:
    """Commit all of a submission's jobs, or none."""
    entries = _prepare(conn, intake, submission)
    with intake.quotas.reserve(conn, submission.client, len(entries)) as refusal:
        return _commit(conn, submission, entries, refusal)


def _commit(
    conn: Connection, submission: Submission, entries: Sequence[_Entry], refusal: QuotaExceeded | None
) -> list[SubmittedJob]:
    """Insert the entries. With a `refusal`, raise it unless they add no job."""
    if refusal:
        ids = [entry.id for entry in entries if entry.origin]
        earlier_requests = find_earlier_requests(conn, submission.client.name, ids)
        new_entries = [entry for entry in entries if not entry.repeats(earlier_requests)]
        # Joining a job adds no waiting job, but stores a row, which the client's request rate must bound.
        # Only the insert can tell whether a unique key is taken.
        may_join = not submission.client.over_rate
        if not all(may_join and entry.job and entry.job.unique_key for entry in new_entries):
            raise refusal

    def commit() -> list[SubmittedJob]:
        inserted = _insert(conn, entries, stays_open=submission.stays_open)
        results = _results(conn, submission, entries, inserted)
        if refusal and any(result.created for result in results):
            raise refusal
        return results

    if len(entries) == 1 and not refusal and not (entries[0].job and entries[0].job.unique_key):
        return commit()  # One insert needs no transaction around it.
    if submission.stays_open or not any(entry.job and entry.job.unique_key for entry in entries):
        return transact(conn, commit)
    with without_waiting(conn):  # A key that is held must not tie up a connection that others share.
        return transact(conn, commit)


def accept_each(
    conn: Connection, intake: Intake, submissions: Sequence[Submission]
) -> list[list[SubmittedJob] | Exception]:
    """Commit several one-job submissions in one statement.

    Each fails alone, unless the ledger is unavailable.
    """
    outcomes: dict[int, list[SubmittedJob] | Exception] = {}
    entries: dict[int, _Entry] = {}
    refused: dict[int, tuple[_Entry, QuotaExceeded]] = {}
    with ExitStack() as reservations:
        for index, submission in enumerate(submissions):
            try:
                (entry,) = _prepare(conn, intake, submission)
                if refusal := reservations.enter_context(intake.quotas.reserve(conn, submission.client, 1)):
                    refused[index] = entry, refusal
                else:
                    entries[index] = entry
            except Exception as error:
                outcomes[index] = _own_error(error)
        outcomes |= _commit_together(conn, submissions, entries)
    # These come last, since one may repeat a request of the same group.
    for index, (entry, refusal) in refused.items():
        try:
            outcomes[index] = _commit(conn, submissions[index], [entry], refusal)
        except Exception as error:
            outcomes[index] = _own_error(error)
    return [outcomes[index] for index in range(len(submissions))]


def _commit_together(
    conn: Connection, submissions: Sequence[Submission], entries: Mapping[int, _Entry]
) -> dict[int, list[SubmittedJob] | Exception]:
    """Insert the entries, each given by the index of its submission, and return each one's outcome."""
    outcomes: dict[int, list[SubmittedJob] | Exception] = {}

    def insert(some: Sequence[_Entry]) -> dict[str, Accepted]:
        if not any(
            entry.origin or (entry.job and (entry.job.files or entry.job.unique_key)) for entry in some
        ):
            return _insert(conn, some)  # Nobody else can hold a new random id.
        with without_waiting(conn, GROUP_LOCK_MILLISECONDS):
            return _insert(conn, some)

    # Of two with one id the first is inserted, and the second is then judged as its repeat.
    firsts = {entry.id: entry for entry in reversed([*entries.values()])}
    try:
        inserted = insert([entry for entry in entries.values() if firsts[entry.id] is entry])
    except Exception as error:
        _own_error(error)
        inserted = None

    for index, entry in entries.items():
        try:
            own = insert([entry]) if inserted is None else inserted
            outcomes[index] = _results(conn, submissions[index], [entry], own)
        except Exception as error:
            outcomes[index] = _own_error(error)
    return outcomes


def _own_error(error: Exception) -> Exception:
    """Return an error that concerns one submission.

    Raise one that concerns the ledger, and so all of them.
    """
    of_a_row = (psycopg.errors.DeadlockDetected, psycopg.errors.ProgramLimitExceeded)
    of_the_ledger = (psycopg.OperationalError, psycopg.InternalError, psycopg.ProgrammingError)
    if isinstance(error, of_the_ledger) and not isinstance(error, of_a_row):
        raise error
    return error


def _insert(conn: Connection, entries: Sequence[_Entry], *, stays_open: bool = False) -> dict[str, Accepted]:
    new = [entry.job for entry in entries if entry.job]
    return job_actions.insert(conn, new, stays_open=stays_open) if new else {}


def _prepare(conn: Connection, intake: Intake, submission: Submission) -> list[_Entry]:
    client, key = submission.client, submission.idempotency_key
    # A key stands for the whole request, so a batch that has grown or shrunk is no repeat.
    whole = identity.fingerprint(submission.requests) if key else None
    entries: dict[str, _Entry] = {}
    problems: dict[str, str] = {}
    for index, request in enumerate(submission.requests):
        if own_id := request.id or (key and identity.repeatable_id(client, key, index)):
            fingerprint = identity.fingerprint([request]) if request.id else whole
            entry = _Entry(own_id, Origin(client.name, fingerprint, identity.args_digest(request)))
        else:
            entry = _Entry(identity.new_id())
        try:
            if entries.setdefault(entry.id, entry) is not entry:
                raise Invalid({"id": "is also the id of an earlier job in this batch"})
            entry.job = _prepare_job(conn, intake, submission, request, entry)
        except Invalid as error:
            problems |= (error.under(f"jobs.{index}") if submission.is_batch else error).fields
        if len(problems) >= MAX_ERRORS:
            break
    if problems:
        raise Invalid(dict(islice(problems.items(), MAX_ERRORS)))
    return list(entries.values())


def _prepare_job(
    conn: Connection, intake: Intake, submission: Submission, request: JobRequest, entry: _Entry
) -> NewJob | None:
    try:
        job = intake.prepare(conn, submission.client, request, id=entry.id)
    except Invalid, Forbidden:
        # A file or a grant may have gone since the first request, whose job was accepted all the same.
        if entry.origin and entry.repeats(find_earlier_requests(conn, submission.client.name, [entry.id])):
            return None
        raise
    if submission.stays_open and job.debounce_seconds is not None:
        problem = "would lock the waiting job inside app.within: make the call after the commit"
        raise Invalid({"debounce_seconds": problem})
    if entry.origin:
        job.fingerprint, job.args_digest = entry.origin.fingerprint, entry.origin.args_digest
    job.options = {**submission.context, **(job.options or {})} or None
    return job


def _results(
    conn: Connection, submission: Submission, entries: Sequence[_Entry], inserted: dict[str, Accepted]
) -> list[SubmittedJob]:
    """Return each entry's job, and remove those from `inserted`.

    An entry that is not there must be a repeat.
    """
    repeats = [entry.id for entry in entries if entry.id not in inserted]
    earlier_requests = find_earlier_requests(conn, submission.client.name, repeats)
    results = []
    for request, entry in zip(submission.requests, entries, strict=True):
        existed = False if entry.job and entry.job.unique_key else None
        if entry.job and (accepted := inserted.pop(entry.id, None)):
            created = None if accepted.existed else (entry.job, accepted)
            results.append(SubmittedJob(accepted.id, created, accepted.existed or existed))
        elif entry.repeats(earlier_requests):
            job_id = earlier_requests[entry.id].job_id
            results.append(SubmittedJob(job_id, None, job_id != entry.id or existed))
        else:
            raise _no_repeat(request)
    return results


def _no_repeat(request: JobRequest) -> JobmeshError:
    if request.id:
        return Conflict(f"another job already has the id {request.id!r}")
    return Invalid({"Idempotency-Key": "was already used for a request with a different body"})
