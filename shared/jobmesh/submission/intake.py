"""Checks a job request, and turns it into the row that the ledger will insert."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache

from jobmesh.errors import Forbidden, Invalid
from jobmesh.files.settings import FileSettings
from jobmesh.job_defaults import with_defaults
from jobmesh.ledger import files
from jobmesh.ledger.access import endpoints
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.records import ClientRecord, FileRecord, NewJob
from jobmesh.schemas.base import JobDefaults, Submitter
from jobmesh.schemas.jobs import JobRequest
from jobmesh.schemas.webhook import WebhookDeliver
from jobmesh.settings import Settings
from jobmesh.submission import identity, parameters, uniqueness, validation, values
from jobmesh.submission.catalog import Caller, Catalog, JobType
from jobmesh.submission.quotas import Quotas

MAX_ARGS_BYTES = 16 * 2**20
MAX_CELERY_BYTES = 2**20
MAX_FILES = 10_000
MAX_SOFT_LIMIT_SECONDS = 3650 * 86_400

# A whole JSON string that has the form of a file's id.
_FILE_ID = re.compile(r'"(?<!\\")(file_[0-9a-f]{32})"')
_NO_DEFAULTS = JobDefaults()
_file_settings = cache(FileSettings)


class Intake:
    """Validates job requests against the catalog of types. A process needs only one."""

    def __init__(self, settings: Settings) -> None:
        self.catalog = Catalog(settings.task_routes)
        self.quotas = Quotas()

    def prepare(
        self,
        conn: Connection,
        client: ClientRecord,
        request: JobRequest,
        *,
        id: str | None = None,
        filter_errors: Callable[[Invalid], Mapping[str, str]] = lambda error: error.fields,
    ) -> NewJob:
        """Check a request, and return the job to insert.

        Raises `Invalid` or `Forbidden`. The job's id is `id`, else the request's own, else a new one.

        `filter_errors` picks the errors that count, for arguments that are not complete yet.
        """
        if client.disabled:
            raise Forbidden(f"the client {client.name!r} is disabled")
        caller = _caller_of(request)
        job_type = self.catalog.find(conn, client, request.type, caller)
        chosen = "priority" in request.model_fields_set
        if job_type.defaults:
            given = request.model_dump(
                include=request.model_fields_set & job_type.defaults.keys() | {"concurrency_key"},
                exclude_none=True,
            )
            request = request.model_copy(update=with_defaults(given, job_type.defaults))
        _check_options(request, job_type)
        queue = self.catalog.queue_for(conn, client, job_type, caller)
        args = values.encode(request.args, "args", MAX_ARGS_BYTES)
        positional = None
        if request.positional:
            positional = values.encode(request.positional, "positional", MAX_ARGS_BYTES)
        if request.celery:
            values.encode(request.celery, "celery", MAX_CELERY_BYTES)

        named = named_files(conn, client, args + positional if positional else args)
        try:
            defaults = _check_arguments(client, request, job_type, named)
        except Invalid as error:
            if found := filter_errors(error):
                raise Invalid(found) from None
            defaults = _NO_DEFAULTS
        if request.concurrency_key:
            key, limit = request.concurrency_key, request.concurrency_limit or 1
        elif defaults.concurrency_key:
            key, limit = defaults.concurrency_key, request.concurrency_limit or defaults.concurrency_limit
        elif request.concurrency_limit:
            raise Invalid({"concurrency_limit": "needs a concurrency_key"})
        else:
            key, limit = None, 1

        contract = job_type.contract
        unique_keys = uniqueness.build_unique_keys(request, job_type)
        return NewJob(
            id=id or request.id or identity.new_id(),
            type=job_type.name,
            app=job_type.app,
            queue=queue,
            queue_chosen=queue != job_type.queue,
            client=client.name,
            tenant=request.tenant or client.name,
            args=args,
            positional=positional,
            delay_seconds=round(request.delay_seconds or request.debounce_seconds or 0, 6),
            run_at=request.run_at,
            expires_at=_expiry(request),
            priority=self.quotas.priority(conn, client.name, request.priority, chosen=chosen),
            max_attempts=request.max_attempts or (contract.max_attempts if contract else None),
            timeout_seconds=request.timeout_seconds or (contract.timeout_seconds if contract else None),
            sensitive=defaults.sensitive if request.sensitive is None else request.sensitive,
            concurrency_key=key,
            concurrency_limit=limit,
            unique_key=unique_keys[0] if unique_keys else None,
            equivalent_keys=unique_keys[1:] or None,
            debounce_seconds=request.debounce_seconds,
            debounce_max_seconds=request.debounce_max_seconds,
            tags=request.tags + _endpoint_tags(conn, client, request, job_type),
            options={"celery": request.celery} if request.celery else None,
            files=list(named),
        )


def _expiry(request: JobRequest) -> datetime | None:
    if request.expires_in_seconds is None:
        return request.expires_at
    if request.expires_at is not None:
        problem = "give expires_in_seconds or expires_at, not both"
        raise Invalid(dict.fromkeys(("expires_in_seconds", "expires_at"), problem))
    return datetime.now(UTC) + timedelta(seconds=request.expires_in_seconds)


def _caller_of(request: JobRequest) -> Caller:
    app, home, signature = map((request.celery or {}).get, ("app", "home", "signature"))
    if app is not None and not (isinstance(app, str) and re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", app)):
        raise Invalid({"celery.app": "should have up to 100 letters, digits and _.-"})
    return Caller(request.queue, app, home if isinstance(home, str) else None, has_code=signature is not None)


def _check_options(request: JobRequest, job_type: JobType) -> None:
    if request.delay_seconds is not None and request.run_at is not None:
        raise Invalid(dict.fromkeys(("delay_seconds", "run_at"), "give delay_seconds or run_at, not both"))
    if job_type.contract and (request.positional or request.celery):
        field = "positional" if request.positional else "celery"
        raise Invalid({field: f"{job_type.name} is a built-in type, which takes only named arguments"})
    if request.celery and request.args.get("__type__", "pairs") != "pairs":  # Only that tag gives a mapping.
        raise Invalid({"args": "should be named arguments, and not one tagged value"})
    soft = (request.celery or {}).get("soft_time_limit", 0)  # A worker's watchdog computes with it.
    if not (isinstance(soft, int | float) and 0 <= soft <= MAX_SOFT_LIMIT_SECONDS):
        raise Invalid({"celery.soft_time_limit": f"should be from 0 to {MAX_SOFT_LIMIT_SECONDS:,} seconds"})


def _check_arguments(
    client: ClientRecord,
    request: JobRequest,
    job_type: JobType,
    named: Mapping[str, FileRecord],
) -> JobDefaults:
    if job_type.contract:
        try:
            arguments = validation.parse(job_type.contract, request.args, context={"files": named})
            return arguments.admit(Submitter(client, named, _file_settings))
        except Invalid as error:
            raise error.under("args") from None
    if not request.celery:  # Celery holds no call to its hints, and its values are not the schema's JSON.
        parameters.check(job_type, request.positional or [], request.args)
    return _NO_DEFAULTS


def _endpoint_tags(
    conn: Connection, client: ClientRecord, request: JobRequest, job_type: JobType
) -> list[str]:
    """Checks the endpoint that a webhook names, and returns the tag that its deliveries are found by."""
    endpoint = request.args.get("endpoint")
    if job_type.contract is not WebhookDeliver or not isinstance(endpoint, str):
        return []
    if not endpoints.signer(conn, endpoint, client.name):
        raise Invalid({"args.endpoint": "there is no such endpoint"})
    return [] if endpoint in request.tags else [endpoint]


def named_files(conn: Connection, client: ClientRecord, text: str) -> Mapping[str, FileRecord]:
    """Finds the client's files whose ids are in the arguments. Any other string of that form is only text."""
    if '"file_' not in text or not (ids := set(_FILE_ID.findall(text))):
        return {}
    found = files.reachable(conn, client, sorted(ids))
    if len(found) > MAX_FILES:
        raise Invalid({"args": f"names {len(found):,} files, and the limit is {MAX_FILES:,}"})
    return found
