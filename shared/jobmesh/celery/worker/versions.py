"""Works out which version of its app a worker runs, from what its code can do."""

import hashlib
import json
from typing import Any

from celery.utils.time import rate

from jobmesh import routes
from jobmesh.celery import beat, configured_backend
from jobmesh.celery.app import Jobmesh
from jobmesh.celery.batches import batching_of_task, item_schema
from jobmesh.celery.options import job_defaults
from jobmesh.celery.producer.calls import signature_digest
from jobmesh.celery.worker import revoked
from jobmesh.celery.worker.unique_schema import build_unique_schema
from jobmesh.errors import Invalid, Misconfigured
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs import owed_results
from jobmesh.ledger.registry.apps import AppVersion
from jobmesh.ledger.registry.types import RegisteredType
from jobmesh.runtime.hints import Hints


def version_of(app: Jobmesh, *, rate_limits: bool = True) -> AppVersion | None:
    """Return the app's types and schedules under an id that changes with them. None if it is built in."""
    tasks: dict[str, Any] = {
        name: app.tasks[name] for name in sorted(app.job_types()) if name not in routes.task_routes
    }
    if not tasks:
        return None
    types = [
        RegisteredType(
            name,
            app.declared_queue(name),
            _schema_of(task),
            (rate_limits and rate(task.rate_limit)) or None,
            batch_size=batching_of_task(task)[0],
            batch_seconds=batching_of_task(task)[1],
            defaults=_checked_defaults(task),
        )
        for name, task in tasks.items()
    ]
    signatures = {name: signature_digest(task.run) for name, task in tasks.items()}
    schedules = beat.wanted_schedules(app)
    backend = configured_backend.digest_of(app)
    content = json.dumps(
        [list(map(repr, types)), signatures, schedules, backend], sort_keys=True, default=str
    )
    digest = hashlib.sha256(content.encode()).hexdigest()[:12]

    def make_current(conn: Connection) -> None:
        beat.sync(conn, app, schedules)
        owed_results.set_backend(conn, app.owner_name, backend)
        revoked.register(conn, app)

    return AppVersion(app.owner_name, digest, types, signatures, make_current)


def _checked_defaults(task: Any) -> dict[str, Any] | None:
    """Return the options that a task sets for its jobs, if any. Raises `Misconfigured` for a wrong one."""
    if not (defaults := job_defaults(task)):
        return None
    # These bring every schema along, which most workers never need.
    from jobmesh.submission import JobRequest, validation

    try:
        request = validation.parse(JobRequest, {"type": task.name, **defaults})
    except Invalid as error:
        raise Misconfigured(f"the task {task.name} has a wrong option: {error}") from None
    return request.model_dump(include=set(defaults))


def _schema_of(task: Any) -> dict[str, Any]:
    return build_unique_schema(task) or Hints(task.run).schema() | item_schema(task)
