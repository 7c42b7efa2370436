"""The `jobmesh dead` commands."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

from typer import BadParameter, Option

from jobmesh.client import Client
from jobmesh.schemas.bulk import DEFAULT_MESSAGE_LIMIT, MAX_MESSAGE_LIMIT, BulkResult, ErrorGroup
from jobmesh_cli import output
from jobmesh_cli.locating import Folder
from jobmesh_cli.operate import api, bulk
from jobmesh_cli.operate.options import (
    DryRun,
    ErrorGroupId,
    ErrorMessageId,
    ErrorText,
    MaxCount,
    OnlyQueue,
    OnlyTag,
    OnlyTenant,
    OnlyType,
    Search,
    Since,
    Until,
    Yes,
    given,
)
from jobmesh_cli.output import AsJson, counted, note, print_json

cli = api.group("Show dead jobs by error, and replay or delete them in bulk.")

# The job itself has the rest.
MESSAGE_CHARACTERS = 300


@cli.command("list")
def list_groups(
    queue: OnlyQueue = None,
    type: OnlyType = None,
    tag: OnlyTag = None,
    tenant: OnlyTenant = None,
    since: Since = None,
    until: Until = None,
    group: ErrorGroupId = None,
    message_limit: Annotated[
        int, Option(min=1, max=MAX_MESSAGE_LIMIT, help="How many distinct messages to show for each group.")
    ] = DEFAULT_MESSAGE_LIMIT,
    as_json: AsJson = False,
    folder: Folder = None,
) -> None:
    """Show dead jobs grouped by error, largest group first, with each group's distinct messages."""
    wanted = given(queue=queue, type=type, tag=tag, tenant=tenant, since=since, until=until)
    with api.connect(folder) as client:
        found = client.error_groups(message_limit=message_limit, **wanted | given(error_group=group))
    if as_json:
        print_json(found)
        return
    for error_group in found.groups:
        _print_group(error_group)
    if not found.complete:
        note("These are not all: narrow the search with --queue, --type or --since.")
    if found.groups:
        note("To list a group's jobs: jobmesh jobs list --state dead --group ID --type TYPE")
        note("For the jobs with one message, give --message ID in place of --group ID.")
    note("To replay a group: jobmesh dead replay --group ID --type TYPE" if found.groups else "No dead jobs.")


def _truncate_message(message: str | None) -> str:
    """Keep both ends of a long message, since two may differ only at the last."""
    if message is None or len(message) <= MESSAGE_CHARACTERS:
        return message or ""
    return f"{message[: MESSAGE_CHARACTERS // 2]}…{message[-MESSAGE_CHARACTERS // 2 :]}"


def _format_messages(group: ErrorGroup) -> list[str]:
    """Return a line with the id and the count of each listed message, and one for the other messages."""
    width = max(len(counted(message.count, "job")) for message in group.messages)
    lines = [
        f"{message.filter['error_message_id']}  {counted(message.count, 'job'):>{width}}  "
        + _truncate_message(message.message)
        for message in group.messages
    ]
    if other_count := group.count - sum(message.count for message in group.messages):
        lines.append(f"and {counted(other_count, 'more job')}: raise --message-limit of `jobmesh dead`")
    return lines


def _print_group(group: ErrorGroup) -> None:
    has_one_message = group.message_count == 1
    message = _truncate_message(group.sample_message if has_one_message else group.pattern)
    output.print_fields(
        {
            "Group": group.filter["error_group"],
            "Dead": f"{counted(group.count, 'job')} of {group.type} on {group.queue}",
            "Error": f"{group.error_type}: {message}",
            "Latest": f"{group.sample_job_id}, {output.ago(group.last_died_at)}",
        }
    )
    if not has_one_message:
        print("Messages", *(f"  {output.plain(line)}" for line in _format_messages(group)), sep="\n")
    print()


def _warn_of_distinct_messages(groups: Sequence[ErrorGroup]) -> None:
    """Show the messages of a group that has several, since they may have different causes."""
    for group in groups:
        if group.message_count != 1:
            note(f"The group has different messages in {group.type}. To take just one, give --message ID.")
            for line in _format_messages(group):
                note(f"  {line}")


def _add_bulk_command(verb: str, act: Callable[..., BulkResult], purpose: str) -> None:
    @cli.command(verb, help=purpose)
    def command(
        queue: OnlyQueue = None,
        type: OnlyType = None,
        tag: OnlyTag = None,
        tenant: OnlyTenant = None,
        since: Since = None,
        until: Until = None,
        group: ErrorGroupId = None,
        message: ErrorMessageId = None,
        error: ErrorText = None,
        search: Search = None,
        everything: Annotated[bool, Option("--all", help="Every dead job.")] = False,
        yes: Yes = False,
        dry_run: DryRun = False,
        max_count: MaxCount = None,
        as_json: AsJson = False,
        folder: Folder = None,
    ) -> None:
        wanted = given(queue=queue, type=type, tag=tag, tenant=tenant, since=since, until=until)
        wanted |= given(error_group=group, error_message_id=message, error=error, q=search)
        if not (wanted or everything):
            raise BadParameter("choose jobs with --group, --error, --queue or another filter, or give --all")
        with api.connect(folder) as client:
            if group and (dry_run or not yes):
                _warn_of_distinct_messages(client.error_groups(**wanted).groups)
            bulk.confirm_and_run(
                verb,
                "dead job",
                [partial(act, client, state="dead", **wanted)],
                yes=yes,
                dry_run=dry_run,
                max_count=max_count,
                as_json=as_json,
            )


_add_bulk_command(
    "replay", Client.replay_jobs, "Run the dead jobs that match again. It counts them, and asks first."
)
_add_bulk_command(
    "delete", Client.delete_jobs, "Erase the dead jobs that match. It counts them, and asks first."
)
