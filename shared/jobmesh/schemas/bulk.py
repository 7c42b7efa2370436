"""Defines the bodies of bulk actions, and the groups of dead jobs that suggest filters for them."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, Strict, model_validator

from jobmesh.errors import Invalid
from jobmesh.schemas.base import Model, Resource
from jobmesh.schemas.fields import Flag, Label, Moment
from jobmesh.schemas.states import State

MAX_SEARCH_CHARACTERS = 1000
DEFAULT_MESSAGE_LIMIT = 5
MAX_MESSAGE_LIMIT = 1000
MAX_MESSAGE_CHARACTERS = 1000


class BulkFilter(Model):
    """A job matches if it meets every field that is given."""

    id: Label | None = None
    state: State | None = None
    type: Label | None = None
    queue: Label | None = None
    tag: Label | None = None
    tenant: Label | None = None
    client: Label | None = None
    workflow: Label | None = None
    schedule: Label | None = None
    error: Annotated[str, Field(min_length=1, max_length=5000, pattern=r"^[^\x00]*$")] | None = None
    """Text that the job's error has in `TYPE: MESSAGE`, in either case."""
    error_group: Label | None = None
    """From `GET /v1/errors`."""
    error_message_id: Label | None = None
    """From `GET /v1/errors`: the errors that have exactly one message."""
    q: (
        Annotated[str, Field(max_length=MAX_SEARCH_CHARACTERS, pattern=r"^\s*[^\s\x00\x1c-\x1f][^\x00]*$")]
        | None
    ) = None
    """Text that the job has in its id, arguments or error, in either case."""
    since: Moment | None = None
    """Created at or after this time."""
    until: Moment | None = None
    """Created before this time."""
    all: Flag = False
    """The same as `all` beside the filter."""


class BulkRequest(Model):
    """Which jobs to act on."""

    filter: BulkFilter = Field(default_factory=BulkFilter)
    all: Flag = False
    """Confirms an empty filter."""
    dry_run: Flag = False
    """Only count."""
    max_count: Annotated[int, Strict(), Field(ge=0)] | None = None
    """If the action would change more jobs than this, related jobs included, the answer is 409."""

    @model_validator(mode="after")
    def _on_purpose(self) -> Self:
        if not (self.all or self.filter.model_dump(exclude_defaults=True)):
            raise Invalid({"filter": 'is empty, and so matches every job: add "all": true if you mean that'})
        return self


class BulkResult(Resource):
    """What a bulk action did, or in a dry run would do."""

    count: int
    """All jobs that it changes."""
    related: int = 0
    """The part of `count` that does not match the filter: descendants, parents and dependent steps."""
    skipped: int
    """Jobs that match, but that the action does not change."""
    unreplayable_parents: int = 0
    """For a deletion: the remaining dead or cancelled jobs whose replay needs a deleted child."""
    dry_run: bool


class ErrorMessage(Resource):
    """The dead jobs of a group that have exactly the same message."""

    message: str | None
    """One of more than 1,000 characters has an ellipsis in place of its middle."""
    count: int
    first_died_at: datetime
    last_died_at: datetime
    sample_job_id: str
    """The one that died last."""
    filter: dict[str, Any]
    """Selects these jobs in a listing or a bulk action."""


class ErrorGroup(Resource):
    """Dead jobs of one type and queue whose errors differ only in ids, addresses, names and numbers."""

    queue: str
    type: str
    error_type: str | None
    pattern: str | None
    """The message, with `*` for what varies."""
    count: int
    first_died_at: datetime
    last_died_at: datetime
    sample_job_id: str
    """The one that died last."""
    sample_message: str | None
    messages: list[ErrorMessage]
    """Its distinct messages, most frequent first, up to `message_limit`."""
    message_count: int | None
    """How many it has. Null if there were too many to count, and each `count` in `messages` is a minimum."""
    filter: dict[str, Any]
    """Selects these jobs in a listing or a bulk action."""


class ErrorGroups(Resource):
    """Groups of dead jobs, largest first."""

    groups: list[ErrorGroup]
    complete: bool
    """False if groups were left out, or not every dead job could be counted in time."""
