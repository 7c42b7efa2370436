"""Defines the settings that every process shares. A service keeps its own in a subclass of `Environment`."""

from contextlib import suppress
from datetime import timedelta
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from jobmesh.errors import Misconfigured

_ENCODING = "with any of @ / ? # % in the password percent-encoded"


class Environment(BaseSettings):
    """Reads each field from the variable `JOBMESH_<FIELD>`. A field's docstring is its manual entry."""

    model_config = SettingsConfigDict(
        env_prefix="JOBMESH_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        frozen=True,
    )


class Settings(Environment):
    """Every process"""

    database_url: SecretStr | None = None
    """The ledger: `postgresql://user:password@host/database`. It may be a pooler such as PgBouncer."""

    database_direct_url: SecretStr | None = None
    """PostgreSQL itself, if the other URL is a pooler in transaction mode. Workers don't need it."""

    broker_url: SecretStr | None = None
    """RabbitMQ: `amqp://user:password@host/vhost`, or `amqps://`. For dispatchers and workers."""

    result_backend: SecretStr | None = None
    """`redis://...`, where workers copy the results of jobs that plain Celery producers sent to a queue."""

    task_routes: dict[str, str | dict[str, str]] = {}
    """JSON that moves job types to other queues, such as `{"billing.*": "billing-bulk"}`."""

    dispatcher_queues: list[str] = []
    """JSON such as `["images"]`: queues that a dispatcher takes over from the leader. It never leads."""

    lease_seconds: float = Field(30, ge=1)
    """How long a silent worker keeps its jobs. Give all processes the same value."""

    grace_seconds: float = Field(25, ge=0)
    """After SIGTERM, how long a worker lets running jobs finish before it hands them back."""

    retention_days: float = Field(7, gt=0)
    """How long succeeded and cancelled jobs are kept, with their logs and files."""

    dead_retention_days: float = Field(30, gt=0)
    """How long dead jobs and dead letters are kept."""

    audit_retention_days: float = Field(365, gt=0)
    """How long entries of the audit trail are kept."""

    metrics_host: str = "127.0.0.1"
    """The address that serves `/metrics`, `/healthz` and `/readyz`."""

    metrics_port: int = Field(0, ge=0, le=65535)
    """Its port. 0 takes a free one, which is logged."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe level that is logged."""

    # A driver's own message for a malformed URL would quote the password.

    @field_validator("database_url", "database_direct_url")
    @classmethod
    def _names_a_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            from psycopg import ProgrammingError, conninfo  # A producer that speaks HTTP never needs it.

            try:
                parts = conninfo.conninfo_to_dict(url.get_secret_value())
            except ProgrammingError:
                parts = {"port": "unreadable"}
            # A password that was cut short leaves its remainder in the host or the port.
            if "@" in str(parts.get("host", ""))[1:] or str(parts.get("port", "")).strip("0123456789,"):
                raise ValueError(f"must be postgresql://user:password@host/database, {_ENCODING}")
        return url

    @field_validator("broker_url")
    @classmethod
    def _names_a_broker(cls, url: SecretStr | None) -> SecretStr | None:
        with suppress(ValueError):
            parts = urlsplit(url.get_secret_value()) if url else None
            if parts is None or (parts.scheme in ("amqp", "amqps") and parts.port != 0):
                return url
        raise ValueError(f"must be amqp://user:password@host/vhost or amqps://, {_ENCODING}")

    @property
    def direct_url(self) -> str:
        """Return the URL for the few connections that need a session to themselves."""
        return required(self.database_direct_url or self.database_url, "JOBMESH_DATABASE_URL")

    @property
    def lease(self) -> timedelta:
        """Return `lease_seconds` as a duration."""
        return timedelta(seconds=self.lease_seconds)


def required(value: SecretStr | None, variable: str) -> str:
    """Return a secret setting's value. Raises `Misconfigured`, naming `variable`, if it is not set."""
    if value is None:
        raise Misconfigured(f"{variable} is not set")
    return value.get_secret_value()
