"""Runs a bulk action: counts the matching jobs, asks the user, then changes them."""

import sys
from collections.abc import Callable, Sequence

from jobmesh.errors import Conflict, JobmeshError
from jobmesh.schemas.bulk import BulkResult
from jobmesh_cli.output import counted, note, plain, print_json

DONE = {"replay": "Replayed", "delete": "Deleted", "cancel": "Cancelled"}


Call = Callable[..., BulkResult]
"""A client's bulk action with its filter bound. It takes `dry_run` and `max_count`."""


def confirm_and_run(
    verb: str,
    noun: str,
    calls: Sequence[Call],
    *,
    yes: bool,
    dry_run: bool,
    max_count: int | None,
    as_json: bool,
) -> None:
    """Makes the calls, which together change no more jobs than the user agreed to, and prints the result."""
    if dry_run:
        result = _count(calls, max_count)
    elif yes and max_count is None:
        result = _total([call() for call in calls], dry_run=False)
    else:
        result = _within_count(verb, noun, calls, yes, max_count)
    if as_json:
        print_json(result)
        return
    print(plain(f"{f'Would {verb}' if dry_run else DONE[verb]} {_format_count(result, noun)}."))
    if result.skipped:
        hint = " `jobmesh jobs replay ID` gives the reason for one." if verb == "replay" else ""
        note(f"Left {result.skipped:,}, whose state, expiry, type, key or workflow does not allow it.{hint}")
    warn_of_unreplayable_parents(result)


def warn_of_unreplayable_parents(result: BulkResult) -> None:
    """Report the parents whose replay needs a job that a deletion erases."""
    if count := result.unreplayable_parents:
        parents = counted(count, "parent job")
        note(f"This prevents the replay of {parents}. Only a durable task can be replayed with --from-step.")


def _format_count(result: BulkResult, noun: str) -> str:
    matching = counted(result.count - result.related, noun)
    if not result.related:
        return matching
    return f"{counted(result.count, 'job')} ({matching} and {counted(result.related, 'related job')})"


def _within_count(
    verb: str, noun: str, calls: Sequence[Call], yes: bool, max_count: int | None
) -> BulkResult:
    """Counts, asks and acts. If more jobs have come to match by then, it counts and asks again."""
    found = _count(calls, max_count)
    allowed = max_count if yes and max_count is not None else found.count
    if allowed and not yes:
        warn_of_unreplayable_parents(found)
        _ask(f"{verb} {_format_count(found, noun)}")
    done: list[BulkResult] = []
    try:
        if len(calls) > 1:  # Or the first could change jobs although they are too many together.
            _count(calls, allowed)
        for call in calls:
            done.append(call(max_count=allowed))
            allowed -= done[-1].count
    except Conflict:
        if (changed := _total(done, dry_run=False)).count:
            raise Conflict(
                f"{DONE[verb].lower()} {_format_count(changed, noun)}, and stopped since more came to match"
            ) from None
        if yes:
            raise
        note("More jobs match now, so nothing was changed.")
        return _within_count(verb, noun, calls, yes, max_count)
    return _total(done, dry_run=False)


def _count(calls: Sequence[Call], max_count: int | None) -> BulkResult:
    found = _total([call(dry_run=True) for call in calls], dry_run=True)
    if max_count is not None and found.count > max_count:
        raise Conflict(f"the count is {found.count:,}, which is over {max_count:,}, so nothing was changed")
    return found


def _total(parts: Sequence[BulkResult], *, dry_run: bool) -> BulkResult:
    fields = BulkResult.model_fields.keys() - {"dry_run"}
    totals = {name: sum(getattr(part, name) for part in parts) for name in fields}
    return BulkResult(**totals, dry_run=dry_run)


def _ask(action: str) -> None:
    if not sys.stdin.isatty():
        raise JobmeshError(f"this would {action}: add --yes to go ahead")
    print(f"{action.capitalize()}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise JobmeshError("nothing was changed")
