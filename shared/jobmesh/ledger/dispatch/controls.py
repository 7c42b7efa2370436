"""Lets an operator pause a queue, or limit the rate of a queue or a type, and audits each change."""

from jobmesh.errors import NotFound
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import limits, queues
from jobmesh.ledger.history import audit
from jobmesh.ledger.history.audit import Actor
from jobmesh.ledger.jobs import held_jobs

TYPE_RATES = "SELECT name, per_second FROM jobmesh.rate_limits WHERE scope = 'type'"


def require_queue(conn: Connection, name: str) -> None:
    """Raise `NotFound` unless the queue exists."""
    if name not in queues.names(conn):
        raise NotFound(f"there is no queue {name!r}")


def set_paused(conn: Connection, actor: Actor, queue: str, paused: bool) -> None:
    """Pause or resume a queue.

    A pause takes two commits, so the audit entry is written first. That way no pause is missing from the
    trail.
    """
    audit.record(conn, actor, "queue.pause" if paused else "queue.resume", queue)
    queues.set_paused(conn, queue, paused)


def set_queue_rate(conn: Connection, actor: Actor, name: str, per_second: float | None) -> None:
    """Limit how many of a queue's jobs start each second, or with None lift the limit."""

    def change(conn: Connection) -> None:
        limits.set_rate(conn, "queue", name, per_second)

    audit.recorded(conn, actor, "queue.limit", name, change, {"rate_limit_per_second": per_second})
    held_jobs.wait_for_all()


def set_type_rate(
    conn: Connection, actor: Actor, name: str, unique_name: str, per_second: float | None
) -> None:
    """Limit a type in place of its task's own `rate_limit`, or with None go back to that."""

    def change(conn: Connection) -> None:
        if per_second is None:  # The limit may date from before another app took the same name.
            limits.set_rate(conn, "type", name, None)
        limits.set_rate(conn, "type", unique_name, per_second)
        limits.apply_declared(conn, [name])

    audit.recorded(conn, actor, "type.limit", unique_name, change, {"rate_limit_per_second": per_second})
    held_jobs.wait_for_all()


def type_rates(conn: Connection) -> dict[str, float]:
    """Return each type's limit, in starts a second."""
    return dict(conn.execute(TYPE_RATES).fetchall())
