"""Stores the job types that teams' workers have registered. A type is a name within an app."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jobmesh import routes
from jobmesh.errors import Misconfigured
from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.dispatch import limits

SAVE = """
    INSERT INTO jobmesh.app_types AS old (
        app, name, queue, schema, per_second, batch_size, batch_seconds, defaults)
    SELECT %(app)s, name, queue, schema, rate_limit_per_second, batch_size, batch_seconds, defaults
    FROM json_to_recordset(%(types)s) AS new (
        name text, queue text, schema json, rate_limit_per_second float8,
        batch_size int, batch_seconds float8, defaults json)
    ORDER BY name
    ON CONFLICT (name, app) DO UPDATE
    SET queue = excluded.queue, schema = excluded.schema, per_second = excluded.per_second, retired = false,
        batch_size = excluded.batch_size, batch_seconds = excluded.batch_seconds, defaults = excluded.defaults
    WHERE %(replace)s OR old.retired
"""

# A type without an app gives way to an app's type of that name, unless it runs over HTTP or a worker without
# an app still runs it.
EVERY = """
    SELECT name, app, queue, {schema}, retired,
           ARRAY(SELECT name FROM jobmesh.queues WHERE t.app = ANY (apps)), false, defaults
    FROM jobmesh.app_types t
    UNION ALL
    SELECT name, NULL, queue, {schema}, false, live.queues,
           EXISTS (SELECT FROM jobmesh.queues WHERE name = t.queue AND over_http), NULL
    FROM jobmesh.types t, LATERAL (SELECT ARRAY(
        SELECT queue FROM jobmesh.workers WHERE app IS NULL AND t.name = ANY (types) AND lease_until > now()
        UNION SELECT name FROM jobmesh.queues WHERE name = t.queue AND over_http
    )) AS live (queues)
    WHERE live.queues <> '{{}}' OR NOT EXISTS (SELECT FROM jobmesh.app_types WHERE name = t.name)
    UNION ALL
    SELECT name, NULL, queue, json '{{}}', true, '{{}}', false, NULL FROM jobmesh.retired_types t
    WHERE NOT EXISTS (SELECT FROM jobmesh.types WHERE name = t.name)
      AND NOT EXISTS (SELECT FROM jobmesh.app_types WHERE name = t.name)
    ORDER BY 1, 2
"""


@dataclass(frozen=True, slots=True)
class RegisteredType:
    """A type as its worker describes it."""

    name: str
    queue: str
    schema: dict[str, Any]
    """JSON Schema of its `args`."""
    rate_limit_per_second: float | None = None
    batch_size: int | None = None
    batch_seconds: float | None = None
    defaults: dict[str, Any] | None = None
    """Fields of a job request, for the jobs that don't set them."""


@dataclass(frozen=True, slots=True)
class TypeRecord:
    """A registered type, as the ledger holds it."""

    name: str
    app: str | None
    queue: str
    """After the operator's routes."""
    schema: dict[str, Any]
    retired: bool
    served_queues: list[str]
    """The queues that its app's workers have served."""
    over_http: bool
    defaults: dict[str, Any] | None


def save(conn: Connection, app: str, types: Sequence[RegisteredType], *, replace: bool) -> None:
    """Add an app's types. With `replace`, also overwrite those that it has registered before."""
    conn.execute(SAVE, {"app": app, "types": json_text(types), "replace": replace})
    limits.apply_declared(conn, [one.name for one in types])


def by_name(
    conn: Connection, overrides: routes.Overrides, *, schemas: bool = True
) -> dict[str, list[TypeRecord]]:
    """Return every registered type, retired ones included, under its plain name."""
    found = defaultdict(list)
    for name, app, declared, *rest in conn.execute(EVERY.format(schema="schema" if schemas else "json '{}'")):
        try:
            queue = routes.queue_of(name, declared, overrides, app)
        except Misconfigured:  # Its worker refuses to start, and says why. Other types must go on.
            continue
        found[name].append(TypeRecord(name, app, queue, *rest))
    return dict(found)


def current_queues(conn: Connection, overrides: routes.Overrides) -> dict[str, str]:
    """Return the queue for new jobs of each type, by full name and, if that is unique, by plain name."""
    found = routes.built_in_queues(overrides)
    for name, records in by_name(conn, overrides, schemas=False).items():
        found |= {routes.full_name(one.app, name): one.queue for one in records if not one.retired}
        if len(records) == 1 and not records[0].retired:
            found[name] = records[0].queue
    return found
