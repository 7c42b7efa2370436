"""The options that several commands take."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_time(text: str) -> datetime:
    """Parse an age such as `2h`, or an ISO 8601 time, which is in UTC unless it has an offset."""
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"(\d+)([smhd])", text):
            return datetime.now(UTC) - timedelta(seconds=int(age[1]) * SECONDS_IN[age[2]])
        given = datetime.fromisoformat(text)
        return given if given.tzinfo else given.replace(tzinfo=UTC)
    raise BadParameter("give an age such as 90m, 2h or 7d, or a time such as 2030-01-31T09:00Z")


def given(**options: object) -> Any:
    """Return the options that the user gave.

    An empty one is refused: it usually comes from an unset shell variable, and would match more jobs.
    """
    for name, value in options.items():
        if value == "":
            raise BadParameter("is empty", param_hint=name)
    return {name: value for name, value in options.items() if value is not None}


OnlyQueue = Annotated[str | None, Option(help="Only this queue.")]
OnlyType = Annotated[str | None, Option(help="Only this job type.")]
OnlyTag = Annotated[str | None, Option(help="Only jobs with this tag.")]
OnlyTenant = Annotated[str | None, Option(help="Only this tenant.")]
Since = Annotated[
    datetime | None, Option(parser=parse_time, metavar="TIME", help="Created since: 2h, 7d, or a UTC time.")
]
Until = Annotated[datetime | None, Option(parser=parse_time, metavar="TIME", help="Created before.")]
Limit = Annotated[int, Option(min=1, help="How many to show.")]

Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only count.")]
MaxCount = Annotated[int | None, Option(min=0, help="Change nothing if more jobs than this would change.")]
ErrorGroupId = Annotated[str | None, Option(metavar="ID", help="Only this error of `jobmesh dead`.")]
ErrorMessageId = Annotated[
    str | None, Option(metavar="ID", help="Only this exact message of `jobmesh dead`.")
]
Search = Annotated[
    str | None,
    Option(
        "--search", "-q", metavar="TEXT", help="Only jobs with this text in their id, arguments or error."
    ),
]
ErrorText = Annotated[str | None, Option(metavar="TEXT", help="Only errors with this text.")]

Wait = Annotated[bool, Option("--wait", help="Wait for the end. Exits with 3 unless it succeeded.")]
WaitSeconds = Annotated[float | None, Option(min=0, help="Wait no longer than this, then exit with 4.")]
Save = Annotated[
    Path | None, Option(file_okay=False, metavar="FOLDER", help="Wait, and put the output files here.")
]
