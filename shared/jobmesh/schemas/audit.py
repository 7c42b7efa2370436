"""Defines the responses that show the audit trail."""

from datetime import datetime
from typing import Any

from jobmesh.schemas.base import Resource


class AuditEntry(Resource):
    """Something that an operator did."""

    id: str
    created_at: datetime
    actor: str
    """A client's name, `user:NAME` for a person, or `database:ROLE` for a command on the ledger."""
    key_id: str | None
    request_id: str | None
    action: str
    """Such as `job.replay`, `jobs.delete` or `queue.pause`."""
    subject: str | None
    """The id or name of what it was done to."""
    detail: dict[str, Any]
    count: int | None
    """The jobs that the action changed, related jobs included. Null if it was not an action on jobs."""


class AuditPage(Resource):
    """The audit trail, newest first."""

    entries: list[AuditEntry]
    next_cursor: str | None
