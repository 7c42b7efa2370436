"""Tracks the workers and dispatchers that are alive."""

from datetime import timedelta

from jobmesh.ledger.connection import Connection

# Wakes the dispatcher only when something has changed, not at each check-in.
CHECK_IN = """
    WITH known AS (
        SELECT FROM jobmesh.workers WHERE queue = %(queue)s AND name = %(name)s AND lease_until > now()
    )
    INSERT INTO jobmesh.workers (name, queue, pool, slots, types, app, lease_until, reads_bundles_until)
    VALUES (%(name)s, %(queue)s, %(pool)s, %(slots)s, %(types)s, %(app)s,
            now() + %(lease)s, now() + %(lease)s)
    ON CONFLICT (queue, name) DO UPDATE
    SET pool = excluded.pool, slots = excluded.slots, types = excluded.types, app = excluded.app,
        lease_until = excluded.lease_until, reads_bundles_until = excluded.lease_until
    RETURNING CASE WHEN NOT EXISTS (SELECT FROM known) THEN pg_notify('jobmesh', '') END
"""

CHECK_OUT = "DELETE FROM jobmesh.workers WHERE name = %s"


def check_in(
    conn: Connection,
    name: str,
    *,
    queue: str,
    pool: str,
    slots: int,
    types: list[str],
    lease: timedelta,
    app: str | None = None,
) -> None:
    """Record that a worker is serving a queue, for the length of a lease."""
    parameters = {"name": name, "queue": queue, "pool": pool, "slots": slots, "types": types, "app": app}
    conn.execute(CHECK_IN, parameters | {"lease": lease})


def check_out(conn: Connection, name: str) -> None:
    """Record that a worker has stopped."""
    conn.execute(CHECK_OUT, [name])
