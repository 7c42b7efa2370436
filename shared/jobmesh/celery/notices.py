"""Warns of or refuses the Celery settings and options that Jobmesh does not follow."""

import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from celery.app.defaults import DEFAULTS

from jobmesh.errors import Misconfigured

log = logging.getLogger("jobmesh.celery")

NO_BEAT = "schedules are kept in the ledger, and the dispatcher runs them"
NO_PREFETCH = "a worker holds jobs ready only while they are short"

# By the names of the settings, which may be patterns. The first that matches counts.
SUPERSEDED = {
    "broker_*": "the broker is JOBMESH_BROKER_URL, and Jobmesh reconnects to it for ever",
    "task_serializer event_serializer *accept_content task_compression task_protocol": (
        "arguments and results are kept in the ledger, as JSON"
    ),
    "result_cache_max result_chord_* result_exchange* result_persistent": "results are read from the ledger",
    "result_backend_always_retry result_backend_*retries*": "results are copied until the backend has them",
    "task_acks_* task_reject_on_worker_lost task_retry_on_worker_lost worker_lost_wait "
    "worker_deduplicate_successful_tasks worker_cancel_long_running_tasks_on_connection_loss": (
        "a job is settled after its outcome is committed, and runs again if its worker is lost"
    ),
    "worker_*prefetch* worker_eta_task_limit": NO_PREFETCH,
    "task_publish_retry* task_default_delivery_mode": "a call commits its job, or tries for 30 seconds",
    "task_default_exchange* task_default_queue_type task_create_missing_queue_* worker_detect_*": (
        "the dispatcher declares every queue"
    ),
    "task_send_sent_event": "a job is in the ledger from its submission on, and events begin at its start",
    "worker_*soft_shutdown*": "after SIGTERM, running jobs get JOBMESH_GRACE_SECONDS",
    "worker_state_db": "revocations are kept in the ledger",
    "worker_*log_* worker_redirect_stdouts*": "logs are JSON lines, unless setup_logging takes over",
    "worker_autoscaler worker_consumer worker_agent worker_pool_* worker_proc_alive_timeout": (
        "Jobmesh runs its own pool, of a fixed size"
    ),
    "beat_schedule_filename beat_sync_every beat_*remote_control*": NO_BEAT,
}

REFUSED = {
    "worker_direct": "give that worker a queue of its own, with -Q",
    "security_*": "messages carry no arguments to sign: use amqps:// and API keys",
}

SUPERSEDED_OPTIONS = {
    "autoscale": "the pool has a fixed size, which is its maximum: scale replicas instead",
    "beat": NO_BEAT,
    "statedb": SUPERSEDED["worker_state_db"],
    "prefetch_multiplier": NO_PREFETCH,
    "optimization": NO_PREFETCH,
}


@cache
def warn_once(subject: str, message: str) -> None:
    """Log a warning, once in each process."""
    log.warning("%s %s", subject, message)


def check_settings(conf: Any) -> None:
    """Warn of superseded settings and refuse unsupported ones. It shows no values, which may be secret."""
    for name, default in DEFAULTS.items():
        if name == "broker_channel_error_retry":  # A worker turns it on.
            continue
        if conf.get(name) == default or (name.endswith("accept_content") and _is_json(conf[name])):
            continue
        if instead := reason_in(REFUSED, name):
            raise Misconfigured(f"Jobmesh does not support Celery's setting {name}: {instead}")
        if reason := reason_in(SUPERSEDED, name):
            warn_once(name, f"is superseded: {reason}")


def check_worker_options(given: Mapping[str, Any]) -> None:
    """Warn of the options of `celery worker` that Jobmesh does not follow."""
    for name in given.keys() & SUPERSEDED_OPTIONS:
        warn_once(f"--{name.replace('_', '-')}", f"is superseded: {SUPERSEDED_OPTIONS[name]}")


def _is_json(accepted: Any) -> bool:
    return set(accepted or ()) <= {"json", "application/json"}


def reason_in(table: dict[str, str], name: str) -> str | None:
    """Return the reason that a table gives for a setting, or None."""
    for patterns, reason in table.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return reason
    return None
