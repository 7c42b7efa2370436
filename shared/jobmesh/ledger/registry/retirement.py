"""Retires an unused type or queue, and refuses replays that would use it. Its next worker brings it back."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from jobmesh import routes
from jobmesh.errors import Conflict, NotFound
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import limits
from jobmesh.ledger.notifications import notify
from jobmesh.ledger.registry import types

# A retirement holds this lock exclusively and a replay holds it shared, so one sees the other's commit.
_LOCK_KEY = "hashtextextended('jobmesh retirement', 0)"
_LOCK_FOR_RETIREMENT = f"SELECT pg_advisory_xact_lock({_LOCK_KEY})"
_LOCK_FOR_REPLAY = f"SELECT pg_advisory_xact_lock_shared({_LOCK_KEY})"

_WORKER_FOR_TYPE = """
    SELECT name FROM jobmesh.workers
    WHERE lease_until > now() AND %(name)s = ANY (types) AND app IS NOT DISTINCT FROM %(app)s LIMIT 1
"""

_WORKER_FOR_QUEUE = "SELECT name FROM jobmesh.workers WHERE lease_until > now() AND queue = %(name)s LIMIT 1"

# Between them, these partial indexes hold every job that has not ended.
_UNFINISHED = (
    "stage = 'admitted'",
    "stage = 'ready'",
    "stage = 'timer'",
    "stage = 'unfilled'",
    "stage = 'blocked' AND workflow IS NULL",
    "workflow IS NOT NULL AND finished_at IS NULL",
)
_JOB = " UNION ALL ".join(f"SELECT id FROM jobmesh.jobs WHERE {part} AND {{matches}}" for part in _UNFINISHED)
_JOB_OF_TYPE = _JOB.format(matches="type = %(name)s AND coalesce(app = %(app)s, true)") + " LIMIT 1"
_JOB_IN_QUEUE = _JOB.format(matches="queue = %(name)s") + " LIMIT 1"

# One row for the job, or for each workflow step, of every schedule. Of a schedule that a worker evaluates,
# the ledger has only the types.
_SCHEDULED_REQUESTS = """
    SELECT DISTINCT s.client, s.name, request ->> 'type', s.apps ->> (request ->> 'type'),
           request ->> 'queue', request -> 'celery' ->> 'home'
    FROM jobmesh.schedules s, LATERAL (
        SELECT s.work -> 'job' WHERE s.work -> 'job' IS NOT NULL
        UNION ALL SELECT value FROM json_each(s.work -> 'workflow' -> 'steps')
        UNION ALL SELECT json_build_object('type', unnest(s.types))
                  WHERE s.cron IS NULL AND s.every_seconds IS NULL
    ) AS requests (request)
    ORDER BY 1, 2
"""

_DESTINATIONS = """
    SELECT app, type, queue, array_agg(id) FROM jobmesh.jobs WHERE id = ANY (%s) GROUP BY app, type, queue
"""

_RETIRE_TYPE = """
    WITH without_app AS (
        DELETE FROM jobmesh.types WHERE name = %(name)s AND %(app)s::text IS NULL RETURNING name, queue
    ), recorded AS (
        INSERT INTO jobmesh.retired_types (name, queue) SELECT name, queue FROM without_app
        ON CONFLICT (name) DO UPDATE SET queue = excluded.queue
    )
    UPDATE jobmesh.app_types SET retired = true WHERE name = %(name)s AND app = %(app)s
"""

# A worker that is registering for the queue holds this row, and is seen by the checks that follow.
_LOCK_QUEUE = "SELECT FROM jobmesh.queues WHERE name = %(name)s FOR UPDATE"

_RETIRE_QUEUE = """
    WITH departed AS (DELETE FROM jobmesh.workers WHERE queue = %(name)s),
    removed AS (DELETE FROM jobmesh.queues WHERE name = %(name)s RETURNING name, served)
    INSERT INTO jobmesh.retired_queues (name) SELECT name FROM removed WHERE served
    ON CONFLICT (name) DO UPDATE SET retired_at = now()
"""

_RETIRED_QUEUES = """
    SELECT name FROM jobmesh.retired_queues r
    WHERE NOT EXISTS (SELECT FROM jobmesh.queues WHERE name = r.name AND served)
"""

_PRUNE = "DELETE FROM jobmesh.retired_queues WHERE retired_at < now() - %s"


def retire_type(conn: Connection, app: str | None, name: str) -> None:
    """Stop accepting jobs of a type. Call it in a transaction. Raises `Conflict` if the type is in use."""
    parameters = {"app": app, "name": name}
    conn.execute(_LOCK_FOR_RETIREMENT)
    schedule = _find_schedule(conn, [(app, name)])
    _refuse_if_used(conn, f"the type {name!r}", _WORKER_FOR_TYPE, schedule, _JOB_OF_TYPE, parameters)
    _retire(conn, app, name)


def retire_queue(conn: Connection, name: str, its_types: Sequence[tuple[str | None, str]]) -> None:
    """Remove a queue, with the types (each an app and a name) that are routed to it.

    Call it in a transaction. Raises `Conflict` if the queue is in use.
    """
    parameters = {"name": name}
    conn.execute(_LOCK_FOR_RETIREMENT)
    has_a_row = conn.execute(_LOCK_QUEUE, parameters).rowcount
    schedule = _find_schedule(conn, its_types, name)
    _refuse_if_used(conn, f"the queue {name!r}", _WORKER_FOR_QUEUE, schedule, _JOB_IN_QUEUE, parameters)
    if not (has_a_row or its_types):
        raise NotFound(f"there is no queue {name!r}")
    conn.execute(_RETIRE_QUEUE, parameters)
    limits.set_rate(conn, "queue", name, None)
    for app, type_name in its_types:
        _retire(conn, app, type_name)


def find_replay_refusals(conn: Connection, ids: Sequence[str]) -> dict[str, str]:
    """Map each of `ids` whose type is retired, or that would return to a retired queue, to the reason."""
    conn.execute(_LOCK_FOR_REPLAY)
    registered = types.by_name(conn, {}, schemas=False)
    routed, retired = types.current_queues(conn, {}), set(retired_queues(conn))
    refusals: dict[str, str] = {}
    for app, name, queue, job_ids in conn.execute(_DESTINATIONS, [list(ids)]):
        full_name = routes.full_name(app, name)
        records = [record for record in registered.get(name, ()) if app in (None, record.app)]
        # A job without an app means the type whose workers serve its queue, if several have its name.
        records = [record for record in records if queue in (record.queue, *record.served_queues)] or records
        if records and all(record.retired for record in records):
            reason = f"the job type {full_name!r} has been retired: start a worker that has it first"
        elif full_name not in routed and queue in retired:
            reason = f"the queue {queue!r} has been retired: start a worker that serves it first"
        else:
            continue
        refusals |= dict.fromkeys(job_ids, reason)
    return refusals


def retired_queues(conn: Connection) -> list[str]:
    """List the queues that should no longer be in the broker."""
    return [name for (name,) in conn.execute(_RETIRED_QUEUES)]


def prune(conn: Connection, keep: timedelta) -> int:
    """Forget the queues that were retired more than `keep` ago, which is how long their dead jobs stay."""
    return conn.execute(_PRUNE, [keep]).rowcount


def _retire(conn: Connection, app: str | None, name: str) -> None:
    conn.execute(_RETIRE_TYPE, {"app": app, "name": name})
    limits.set_rate(conn, "type", routes.full_name(app, name), None)
    limits.apply_declared(conn, [name])
    notify(conn)


def _find_schedule(
    conn: Connection, job_types: Sequence[tuple[str | None, str]], queue: str | None = None
) -> str | None:
    """Describe a schedule, paused or not, that submits one of `job_types` or submits to `queue`."""
    registered = types.current_queues(conn, {})
    full_names = {routes.full_name(app, name) for app, name in job_types}
    plain_names = {name for _, name in job_types}
    for client, schedule, name, app, chosen_queue, default_queue in conn.execute(_SCHEDULED_REQUESTS):
        # `app` may be only the app that declared the schedule, and `name` may be APP:NAME already.
        is_qualified = app is not None and routes.full_name(app, name) in registered
        uses_type = (
            routes.full_name(app, name) in full_names if is_qualified else name in full_names | plain_names
        )
        destination = chosen_queue or (None if is_qualified or name in registered else default_queue)
        if uses_type or (destination and routes.team_queue(app, destination) == queue):
            return f"the schedule {schedule!r} of the client {client!r}"
    return None


def _refuse_if_used(
    conn: Connection,
    subject: str,
    find_worker: str,
    schedule: str | None,
    find_job: str,
    parameters: Mapping[str, object],
) -> None:
    if worker := conn.execute(find_worker, parameters).fetchone():
        raise Conflict(f"the worker {worker[0]} serves {subject}: stop it first")
    if schedule:
        raise Conflict(f"{schedule} submits jobs for {subject}: change or delete the schedule first")
    if job := conn.execute(find_job, parameters).fetchone():
        raise Conflict(f"the job {job[0]} waits for {subject}: let it run, or cancel it first")
