"""Says which routes each role may call. A route that no list here names is refused if it may change anything.

Routes are named by their functions. Whose jobs a caller reaches is decided by its `ClientRecord`.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

Role = Literal["viewer", "operator", "admin"]
GroupRoles = Mapping[str, Role | Mapping[str, Role]]

ROLES: tuple[Role, ...] = get_args(Role)
ALL_CLIENTS = "*"

# These need neither a key nor a session. Those that give or take data check a signature of their own.
PUBLIC = frozenset(
    {
        *("check_health", "check_readiness", "openapi", "show_docs", "show_html"),
        *("follow_link", "follow_job_link", "upload_through_link"),
        *("redirect_to_console", "drop_slash", "show_console", "send_asset"),
        *("describe_sign_in", "begin_sign_in", "finish_sign_in", "sign_out"),
    }
)

_OPERATOR = frozenset(
    {
        *("cancel_job", "replay_job", "run_job_now", "send_event", "resend_mail", "make_link"),
        *("cancel_jobs", "replay_jobs", "cancel_workflow", "replay_workflow"),
        *("change_schedule", "run_schedule", "change_queue", "change_type"),
    }
)
_ADMIN = _OPERATOR | {
    *("delete_job", "delete_jobs", "delete_workflow", "delete_dead_letter", "delete_file"),
    *("delete_schedule", "retire_type", "retire_queue", "set_tenant_weight"),
}
CHANGES: Mapping[Role, frozenset[str]] = {"viewer": frozenset(), "operator": _OPERATOR, "admin": _ADMIN}

_WORKERS_READS = frozenset({"download_input"})
# A person could forge a client's webhooks with its secret.
_KEYS_READS = frozenset({"get_webhook_secret"})


def allows(role: Role, method: str, route: str, *, is_person: bool) -> bool:
    """Tell whether a role may call a route."""
    if method not in ("GET", "HEAD"):
        return route in CHANGES[role]
    return route not in _WORKERS_READS and not (is_person and route in _KEYS_READS)


def by_client(groups: Iterable[str], mapping: GroupRoles) -> dict[str, Role]:
    """Return the highest role that these groups give for each client, and for `ALL_CLIENTS`."""
    given: list[tuple[str, Role]] = []
    for group in groups:
        roles = mapping.get(group, {})
        given += roles.items() if isinstance(roles, Mapping) else [(ALL_CLIENTS, roles)]
    return {
        client: max((role for other, role in given if other in (client, ALL_CLIENTS)), key=ROLES.index)
        for client in sorted({client for client, _ in given})
    }
