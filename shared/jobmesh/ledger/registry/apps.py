"""Tracks teams' apps: which version of each is current, and which others could still run a job.

A version is registered when a worker of it is ready. Of the registered versions, the one that was first
started last is current. If its workers have been gone for a while and an older version's are alive, that is
a rollback, and the older version becomes current.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from jobmesh.errors import Misconfigured
from jobmesh.ledger.connection import Connection, json_text, transact
from jobmesh.ledger.dispatch import queues
from jobmesh.ledger.registry import types
from jobmesh.ledger.registry.types import RegisteredType

# A version counts as gone once no worker of it has been heard from for this many leases.
GONE_AFTER_LEASES = 2

# How long a call waits for the first worker of the code that made it. Callers are often deployed first.
WAIT_FOR_NEW_VERSION = timedelta(minutes=30)

LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('jobmesh app ' || %s, 0))"

SERVED_OVER_HTTP = "SELECT name FROM jobmesh.queues WHERE name = ANY (%s) AND over_http"

ADD_VERSION = """
    INSERT INTO jobmesh.app_versions (app, id, signatures, first_seen_at)
    VALUES (%(app)s, %(id)s, %(signatures)s, clock_timestamp() - %(startup_duration)s)
    ON CONFLICT (app, id) DO UPDATE SET last_seen_at = now()
    RETURNING is_current
"""

FORGET_OLD_VERSIONS = """
    DELETE FROM jobmesh.app_versions
    WHERE app = %(app)s AND NOT is_current AND last_seen_at < now() - interval '90 days'
"""

CHECK_IN = "UPDATE jobmesh.app_versions SET last_seen_at = now() WHERE app = %(app)s AND id = %(id)s"

# With a null `gone_after`, no version counts as gone.
SHOULD_BECOME_CURRENT = """
    SELECT FROM jobmesh.app_versions mine
    WHERE app = %(app)s AND id = %(id)s AND NOT is_current AND NOT EXISTS (
        SELECT FROM jobmesh.app_versions newer
        WHERE newer.app = mine.app AND newer.first_seen_at > mine.first_seen_at
          AND (newer.last_seen_at > now() - %(lease)s OR newer.is_current
               AND coalesce(newer.last_seen_at > now() - %(gone_after)s::interval, true)))
"""

MAKE_CURRENT = "UPDATE jobmesh.app_versions SET is_current = (id = %(id)s) WHERE app = %(app)s"

ANOTHER_MAY_RUN = """
    SELECT FROM jobmesh.jobs j
    WHERE j.id = %(job)s AND (
        EXISTS (
            SELECT FROM jobmesh.app_versions other
            WHERE other.app = %(app)s AND other.id <> %(id)s AND other.id <> ALL (coalesce(declined_by, '{}'))
              AND signatures ? j.type AND last_seen_at > now() - %(gone_after)s)
        OR j.app = %(app)s AND %(signature)s::text IS NOT NULL AND j.created_at > now() - %(wait)s
           AND NOT EXISTS (
               SELECT FROM jobmesh.app_versions
               WHERE app = j.app AND signatures ->> j.type = %(signature)s))
"""


@dataclass(frozen=True)
class AppVersion:
    """What one version of an app's code can run."""

    app: str
    id: str
    types: Sequence[RegisteredType]
    signatures: Mapping[str, str] = field(default_factory=dict)
    """For each type, a digest of its task's parameters."""
    on_current: Callable[[Connection], None] = lambda _: None
    """Replaces the app's schedules, result backend and `task_revoked` subscription with this version's."""


def validate(conn: Connection, version: AppVersion, served: Sequence[str], lease: timedelta) -> None:
    """Raise the `Misconfigured` that `register` would raise, and change nothing."""
    with conn.transaction(force_rollback=True):
        register(conn, version, served, lease)


def register(
    conn: Connection,
    version: AppVersion,
    served: Sequence[str],
    lease: timedelta,
    startup_duration: timedelta = timedelta(0),
) -> None:
    """Record that a worker of this version is ready, and serves these queues.

    Versions are ordered by when their workers started, `startup_duration` ago, so one that starts slowly does
    not replace a later deploy. A version that is not current only adds the types that its app lacks, so
    restarting an old pod changes nothing that the current version has set.
    """
    parameters = _parameters(version, lease)
    parameters |= {"signatures": json_text(version.signatures), "startup_duration": startup_duration}

    def together() -> None:
        conn.execute(LOCK, [version.app])
        queues.serve(conn, served, version.app)
        if taken := conn.execute(SERVED_OVER_HTTP, [list(served)]).fetchone():
            raise Misconfigured(
                f"the queue {taken[0]!r} belongs to workers over HTTP: "
                "choose another, or have an admin retire it first"
            )
        [(is_current,)] = conn.execute(ADD_VERSION, parameters)
        conn.execute(FORGET_OLD_VERSIONS, parameters)
        if is_current or conn.execute(SHOULD_BECOME_CURRENT, parameters).rowcount:
            _make_current(conn, version, parameters)
        else:
            types.save(conn, version.app, version.types, replace=False)

    transact(conn, together)


def check_in(conn: Connection, version: AppVersion, lease: timedelta, alive_for: timedelta) -> bool:
    """Record that a worker of this version is alive. Returns whether that made the version current.

    `alive_for` is how long the worker has been checking in without a break. After an outage every version
    looks gone, so only a worker that was itself heard from all along may declare a rollback.
    """
    parameters = _parameters(version, lease)
    if alive_for >= GONE_AFTER_LEASES * lease:
        parameters["gone_after"] = GONE_AFTER_LEASES * lease

    def take_over() -> bool:
        conn.execute(LOCK, [version.app])
        if not conn.execute(SHOULD_BECOME_CURRENT, parameters).rowcount:
            return False
        _make_current(conn, version, parameters)
        return True

    conn.execute(CHECK_IN, parameters)
    return bool(conn.execute(SHOULD_BECOME_CURRENT, parameters).rowcount) and transact(conn, take_over)


def another_version_may_run(
    conn: Connection, job_id: str, *, app: str, version: str, signature: str | None, lease: timedelta
) -> bool:
    """Tell whether a job whose arguments don't fit this version should be left for another one.

    That is so while a live version has yet to try it. It is also so for a while if the caller's own copy of
    the task, whose parameters have the digest `signature`, is like no version that has been ready so far.
    """
    parameters = {"job": job_id, "app": app, "id": version, "signature": signature}
    times = {"gone_after": GONE_AFTER_LEASES * lease, "wait": WAIT_FOR_NEW_VERSION}
    return bool(conn.execute(ANOTHER_MAY_RUN, parameters | times).rowcount)


def _parameters(version: AppVersion, lease: timedelta) -> dict[str, object]:
    return {"app": version.app, "id": version.id, "lease": lease, "gone_after": None}


def _make_current(conn: Connection, version: AppVersion, parameters: dict[str, object]) -> None:
    conn.execute(MAKE_CURRENT, parameters)
    types.save(conn, version.app, version.types, replace=True)
    version.on_current(conn)
