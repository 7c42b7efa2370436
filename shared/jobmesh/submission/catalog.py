"""Knows which job types exist, and finds the one that a request means."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any
from uuid import UUID

from jsonschema import FormatChecker
from jsonschema.protocols import Validator
from pydantic import TypeAdapter
from referencing import Registry

from jobmesh import routes
from jobmesh.errors import Forbidden, Invalid, Misconfigured, NotFound
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import queues
from jobmesh.ledger.records import ClientRecord
from jobmesh.ledger.registry import types
from jobmesh.schemas.base import Arguments
from jobmesh.schemas.built_in import CONTRACTS
from jobmesh.submission.validation import SchemaValidator

# How long a schema or route that a deploy has changed may still be used.
FRESH_SECONDS = 1.0

# For each client, the pairs of a type and a queue that no worker has registered. Each is a metric's series.
MAX_UNREGISTERED = 1000


def _reads_as(hint: type) -> Callable[[object], bool]:
    adapter: TypeAdapter[Any] = TypeAdapter(hint)
    return lambda value: not isinstance(value, str) or adapter.validate_python(value) is not None


# Text is read as the worker will read it for a parameter with such a hint.
_FORMATS = FormatChecker(())
for _format, _hint in {"date-time": datetime, "date": date, "duration": timedelta, "uuid": UUID}.items():
    _FORMATS.checks(_format, raises=ValueError)(_reads_as(_hint))


@dataclass
class JobType:
    """A built-in type, or one that an app's worker has registered."""

    name: str
    queue: str
    schema: dict[str, Any]
    contract: type[Arguments] | None = None
    app: str | None = None
    served_queues: list[str] = field(default_factory=list)
    """The queues that its app's workers have served."""
    is_shared: bool = False
    """Another app has a type of the same name."""
    retired: bool = False
    defaults: dict[str, Any] | None = None
    """The fields that its task sets for the requests that don't."""
    over_http: bool = False

    @property
    def full_name(self) -> str:
        """Return `APP:NAME`, or the plain name of a built-in type."""
        return routes.full_name(self.app, self.name)

    @property
    def unique_name(self) -> str:
        """Return the shortest name that means this type alone."""
        return self.full_name if self.is_shared else self.name

    @cached_property
    def validator(self) -> Validator:
        # The default registry would fetch a schema's remote references.
        """Return the validator of the JSON Schema of its arguments."""
        return SchemaValidator(self.schema, registry=Registry(), format_checker=_FORMATS)


@dataclass(frozen=True, slots=True)
class Caller:
    """The hints in a request that decide between several apps' types of one name."""

    queue: str | None = None
    """The queue that it chose."""
    app: str | None = None
    """The app that made the call, if it is a Celery call."""
    home: str | None = None
    """Where the job waits if no worker has registered its type yet."""
    has_code: bool = False
    """The calling app has the task itself, and does not just know its name."""


_ANYONE = Caller()


def is_granted(client: ClientRecord, name: str, app: str | None = None) -> bool:
    """Say whether a client may submit a type. A grant may match the plain name, or `APP:NAME`."""
    names = {name, routes.full_name(app, name)}
    return client.admin or any(fnmatchcase(one, pattern) for pattern in client.types for one in names)


class Catalog:
    """Finds types by name. Threads may share it, because a refresh replaces what is known all at once."""

    def __init__(self, overrides: routes.Overrides) -> None:
        self.overrides = overrides
        routed = routes.built_in_queues(overrides)
        self._built_in = {
            name: JobType(name, routed[name], contract.model_json_schema(), contract)
            for name, contract in CONTRACTS.items()
        }
        self.built_in_queues = set(routed.values())
        self._registered: dict[str, list[JobType]] = {}
        """By plain name and by full name."""
        self._team_queues: set[str] = set()
        self._unregistered: dict[str, set[tuple[str, str]]] = {}
        self._fresh_until = 0.0

    def granted(self, conn: Connection, client: ClientRecord) -> list[JobType]:
        """Return the types that a client may submit."""
        self.refresh(conn)
        return self._granted(client)

    def find(self, conn: Connection, client: ClientRecord, name: str, caller: Caller = _ANYONE) -> JobType:
        """Return the type that a request means.

        Raises `Invalid` if there is none or several, or `Forbidden`.
        """
        found = self._built_in.get(name) or self._find_registered(conn, client, name, caller)
        if not is_granted(client, found.name, found.app):
            raise Forbidden(f"the client {client.name!r} has not been granted the job type {name!r}")
        return found

    def get(self, conn: Connection, client: ClientRecord, name: str) -> JobType:
        """Return the type that a URL names, freshly read. Raises `NotFound`, or `Invalid` if ambiguous."""
        self.refresh(conn)
        if name not in self._built_in and all(one.retired for one in self._registered.get(name, ())):
            raise NotFound(self._unknown(client, name))
        return self.find(conn, client, name)

    def without_app(self, conn: Connection, name: str) -> JobType:
        """Return the registered type of this name that belongs to no app, freshly read."""
        self.refresh(conn)
        for one in self._registered.get(name, ()):
            if one.app is None and not one.retired:
                return one
        raise NotFound(f"the job type {name!r} was retired, or JOBMESH_TASK_ROUTES gives it no usable queue")

    def queue_for(self, conn: Connection, client: ClientRecord, job_type: JobType, caller: Caller) -> str:
        """Return a job's queue. Raises `Invalid` if no worker would ever take it from there.

        A caller that has the task's code may name a type or a queue whose first worker has yet to start.
        """
        if caller.queue is None and caller.home is None:
            return job_type.queue
        if job_type.contract:
            if caller.queue not in (None, job_type.queue):
                raise Invalid({"queue": f"{job_type.name} runs only on the queue {job_type.queue!r}"})
            return job_type.queue
        queue = routes.team_queue(job_type.app, caller.queue or job_type.queue)
        try:
            routes.check_queue(job_type.name, queue)
        except Misconfigured as error:
            raise Invalid({"queue": str(error)}) from None
        if queue in self.built_in_queues:
            raise Invalid({"queue": f"a built-in worker reserves the queue {queue!r}"})
        if caller.home is not None:
            self._count_unregistered(client, job_type, queue)
        elif queue not in self._team_queues:
            self.refresh(conn)
            if queue not in self._team_queues:
                raise Invalid({"queue": f"no worker has registered the queue {queue!r}"})
        return queue

    def refresh(self, conn: Connection) -> None:
        """Read the registered types and queues again."""
        registered: dict[str, list[JobType]] = {}
        team_queues = set(queues.served(conn))
        for name, records in types.by_name(conn, self.overrides).items():
            is_shared = sum(not record.retired for record in records) > 1
            for one in records:
                found = JobType(name, one.queue, one.schema, None, one.app, one.served_queues, is_shared)
                found.retired, found.over_http, found.defaults = one.retired, one.over_http, one.defaults
                for key in {name, found.full_name}:
                    registered.setdefault(key, []).append(found)
                if not one.retired:
                    team_queues.add(one.queue)
        self._registered, self._team_queues = registered, team_queues
        self._fresh_until = time.monotonic() + FRESH_SECONDS

    def _find_registered(self, conn: Connection, client: ClientRecord, name: str, caller: Caller) -> JobType:
        choices = _choices(self._registered.get(name, []), client, caller)
        # A caller that has the code needs no registration, so it does not pay for a refresh on every call.
        if time.monotonic() > self._fresh_until or not (choices or caller.home):
            self.refresh(conn)
            choices = _choices(self._registered.get(name, []), client, caller)
        if len(choices) > 1:
            listed = ", ".join(f"{one.full_name!r} (on the queue {one.queue!r})" for one in choices)
            raise Invalid({"type": f"several apps have a type {name!r}: choose from {listed}"})
        if choices and choices[0].retired:
            raise Invalid({"type": f"the job type {name!r} has been retired"})
        if choices:
            return choices[0]
        if caller.home is None:
            raise Invalid({"type": self._unknown(client, name)})
        app = caller.app if caller.has_code else None
        try:
            queue = routes.queue_of(name, caller.home, self.overrides, app)
        except Misconfigured as error:
            raise Invalid({"queue": str(error)}) from None
        return JobType(name, queue, {}, app=app)

    def _count_unregistered(self, client: ClientRecord, job_type: JobType, queue: str) -> None:
        is_served = queue in self._team_queues
        if client.admin or (is_served and job_type.name in self._registered):
            return
        unregistered = self._unregistered.setdefault(client.name, set())
        if len(unregistered) >= MAX_UNREGISTERED and (job_type.name, queue) not in unregistered:
            many = f"the client has named {MAX_UNREGISTERED:,} types and queues that no worker has registered"
            raise Invalid({"type" if is_served else "queue": f"{many}: start its worker first"})
        unregistered.add((job_type.name, queue))

    def _granted(self, client: ClientRecord) -> list[JobType]:
        every = {one.full_name: one for same in self._registered.values() for one in same} | self._built_in
        usable = (one for one in every.values() if not one.retired and is_granted(client, one.name, one.app))
        return sorted(usable, key=lambda one: (one.name, one.full_name))

    def _unknown(self, client: ClientRecord, name: str) -> str:
        nearest = get_close_matches(name, [one.unique_name for one in self._granted(client)], n=1, cutoff=0)
        hint = f"; the nearest is {nearest[0]!r}" if nearest else ""
        return f"no worker has registered the job type {name!r}{hint}"


def _choices(named: list[JobType], client: ClientRecord, caller: Caller) -> list[JobType]:
    """Narrow down the types of one name to those that the caller can mean."""
    if caller.app and (own := [one for one in named if one.app == caller.app]):
        return own
    queue = caller.queue or caller.home
    if caller.has_code:  # So it means another app's task only if it sends the job to that app's queue.
        named = [one for one in named if queue in (one.queue, *one.served_queues)]
    if len(named) < 2:
        return named
    preferences: list[Callable[[JobType], bool]] = [
        lambda one: not one.retired,
        lambda one: is_granted(client, one.name, one.app),
        lambda one: queue in (one.queue, *one.served_queues),
        # An app may have a task only to call it, and route it to a queue that another app serves.
        lambda one: (
            one.queue in one.served_queues or not any(one.queue in other.served_queues for other in named)
        ),
        # It has no other name than the plain one, whereas an app's type is also APP:NAME.
        lambda one: one.over_http,
    ]
    for preferred in preferences:
        named = list(filter(preferred, named)) or named
    return named
