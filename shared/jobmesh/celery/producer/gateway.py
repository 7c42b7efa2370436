"""The interface through which Celery calls reach the ledger, and `Within`, which lends it a transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import TYPE_CHECKING, Any, Protocol

from jobmesh.errors import Misconfigured

if TYPE_CHECKING:
    from jobmesh.ledger.connection import Connection

Lender = Callable[[], AbstractContextManager["Connection"]]

borrowed: ContextVar[Lender | None] = ContextVar("jobmesh_borrowed", default=None)

Request = dict[str, Any]
"""The fields of a `JobRequest`, or of a workflow's step."""

View = dict[str, Any]
"""A job as the API shows it."""


class Gateway(Protocol):
    """Submits and reads jobs, either over HTTP or on a connection to the ledger."""

    def submit(self, steps: dict[str, Request], workflow_id: str | None = None) -> str | None:
        """Commit a workflow, or a plain job if there is one step and no `workflow_id`.

        Returns the id of the job that had the plain job's unique key, if one did.
        """

    def workflow(self, workflow_id: str) -> View | None:
        """Return a workflow, or None if there is none."""

    def job(self, job_id: str, wait_seconds: float = 0) -> View | None:
        """The job once it has ended, or after `wait_seconds`. None if there is none.

        A caller that waits has a deadline of its own, and is told of an outage at once.
        """

    def cancel(self, ids: Sequence[str], *, running: bool) -> None:
        """Cancel jobs, also if they are submitted later. Those that have started stop only with `running`."""

    def cancel_stamped(self, stamps: dict[str, list[Any]], *, running: bool) -> None:
        """Do the same for the jobs that have any of these stamps."""

    def save_group(self, group_id: str, members: Any) -> None:
        """Store a group's `as_tuple()`, or None to record that it is deleted."""

    def saved_group(self, group_id: str) -> Any:
        """Return what `save_group` stored, or raise `NotFound`."""

    def cancel_matching(self, wanted: dict[str, Any], *, dry_run: bool = False) -> int:
        """Cancel the caller's jobs that match a filter, and return how many there were."""

    def set_status(self, job_id: str, status: dict[str, Any]) -> bool:
        """Set a job's custom state, unless it has ended. Returns False if there is no such job."""

    def delete(self, job_id: str) -> None:
        """Erase a job, unless it or its workflow has yet to end."""


class Within:
    """Makes calls join the caller's transaction, so that a rollback submits nothing.

    Use `with` for a psycopg or SQLAlchemy connection or session, and `async with` for their async forms.
    """

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._lock = Lock()

    def __enter__(self) -> None:
        if hasattr(self._holder, "run_sync"):
            raise TypeError("an async session or connection needs `async with app.within(...)`")
        self._begin(_driver_connection(self._holder))

    def __exit__(self, *_: object) -> None:
        borrowed.reset(self._token)

    async def __aenter__(self) -> None:
        holder = self._holder
        is_async = hasattr(holder, "run_sync")
        self._begin(await holder.run_sync(_driver_connection) if is_async else _driver_connection(holder))

    async def __aexit__(self, *_: object) -> None:
        borrowed.reset(self._token)

    def _begin(self, theirs: Any) -> None:
        self._theirs = theirs
        self._token = borrowed.set(self._lend)

    @contextmanager
    def _lend(self) -> Iterator[Connection]:
        from jobmesh.ledger.connection import borrow

        with self._lock, borrow(self._theirs) as conn:
            yield conn


def in_callers_transaction() -> bool:
    """Tell whether calls join a transaction that may stay open for as long as the caller likes."""
    return isinstance(getattr(borrowed.get(), "__self__", None), Within)


def _driver_connection(holder: Any) -> Any:
    import psycopg

    if hasattr(holder, "get_bind"):  # A SQLAlchemy session.
        holder = holder.connection()
    if hasattr(holder, "exec_driver_sql"):  # A SQLAlchemy connection, which commits only what it has begun.
        if not holder.in_transaction():
            holder.begin()
        holder = holder.connection.driver_connection
    elif hasattr(holder, "ensure_connection"):  # Django's.
        holder.ensure_connection()
        holder = holder.connection
    if not isinstance(holder, psycopg.Connection | psycopg.AsyncConnection):
        kind = f"{type(holder).__module__}.{type(holder).__name__}"
        raise Misconfigured(f"app.within needs the driver psycopg 3 (postgresql+psycopg://), and got {kind}")
    return holder
