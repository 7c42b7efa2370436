"""Defines the records that several parts of Jobmesh pass around."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from jobmesh.errors import QuotaExceeded
from jobmesh.schemas.states import FINAL_STATES as FINAL_STATES
from jobmesh.schemas.states import State as State

# Owns the jobs of whoever holds the database's or the broker's credentials.
INTERNAL_CLIENT = "internal"

# A request has up to 32 tags of its own, and inherited ones come on top. Without a bound, a task that
# submits its successor with one new tag each time would make ever larger jobs.
MAX_INHERITED_TAGS = 256


@dataclass(frozen=True, slots=True)
class ClientRecord:
    """A caller that owns jobs and files, with what it is allowed to do."""

    name: str
    admin: bool
    disabled: bool
    types: list[str]
    """Glob patterns of the job types that it may submit."""
    reports: list[str]
    """Glob patterns of the named reports that it may run."""
    stores: list[str]
    """Named stores that it may use: `name`, or `name:prefix/` for a part of one."""
    salt: bytes
    """Keeps the ids that follow from its idempotency keys unguessable."""
    work: list[str] = field(default_factory=list)
    """Glob patterns of the queues whose jobs it may run over HTTP."""
    viewer: bool = False
    """Whether it reads all that an admin does. A viewer has no other grant, and changes nothing."""
    over_rate: QuotaExceeded | None = field(default=None, kw_only=True)
    """Set for one request that is past the client's rate: the error to raise, unless it is a repeat."""


@dataclass(frozen=True, slots=True)
class FileRecord:
    """A file's owner, name, type and size."""

    id: str
    client: str
    name: str
    content_type: str
    size: int


@dataclass(slots=True)
class NewJob:
    """A job that has passed every check. Fields that hold JSON text say so."""

    id: str
    type: str
    queue: str
    client: str
    tenant: str
    args: str | None
    """JSON text of an object. None for a step that has a `template`."""
    app: str | None = None
    """The app that owns the type. None for a built-in type."""
    queue_chosen: bool = False
    """The submitter named the queue, so a replay keeps it."""
    positional: str | None = None
    """JSON text of an array: a Celery call's positional arguments."""
    delay_seconds: float = 0
    run_at: datetime | None = None
    expires_at: datetime | None = None
    priority: int = 5
    max_attempts: int | None = None
    timeout_seconds: float | None = None
    sensitive: bool = False
    concurrency_key: str | None = None
    concurrency_limit: int = 1
    unique_key: str | None = None
    equivalent_keys: list[str] | None = None
    """Other values of `unique_key` that an existing job with equal arguments may have."""
    debounce_seconds: float | None = None
    """If the key is taken, this job's arguments replace those of the one that has it."""
    debounce_max_seconds: float | None = None
    tags: list[str] = field(default_factory=list)
    options: dict[str, Any] | None = None
    """What only the worker reads: `request_id`, `traceparent`, and `celery`, the rest of a Celery call."""
    fingerprint: str | None = None
    """A hash of the request less its arguments, to tell a repeat of it from another use of the same id."""
    args_digest: str | None = None
    """A hash of the arguments as they were submitted, for the same purpose. It is erased with them."""
    files: list[str] = field(default_factory=list)
    """Ids of the files that the arguments name. They are kept for as long as the job."""
    schedule: str | None = None
    workflow: str | None = None
    step: str | None = None
    parent: str | None = None
    """The job whose attempt added it to the workflow."""
    canvas: dict[str, Any] | None = None
    """Its part in a Celery canvas."""
    blockers: int = 0
    """How many steps it waits for."""
    template: str | None = None
    """JSON text of a step's request, if its arguments still refer to earlier results."""


@dataclass(frozen=True, slots=True)
class Origin:
    """What the ledger remembers of the request that made a job."""

    client: str
    fingerprint: str | None
    args_digest: str | None

    def is_repeated_by(self, other: Origin) -> bool:
        """Tell whether `other` is the same request again.

        Once the arguments are erased, any arguments match. Otherwise the answer would confirm a guess at
        them.
        """
        same_request = (self.client, self.fingerprint) == (other.client, other.fingerprint)
        return same_request and self.args_digest in (None, other.args_digest)


@dataclass(frozen=True, slots=True)
class Accepted:
    """What the ledger decided for a job that it inserted."""

    id: str
    state: State
    created_at: datetime
    run_at: datetime
    existed: bool = False
    """Nothing was inserted, and this is the job that has the unique key."""
