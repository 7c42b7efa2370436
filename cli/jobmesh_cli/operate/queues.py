"""The `jobmesh queues` commands."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from math import isfinite
from typing import Annotated, Any

from typer import Argument, BadParameter

from jobmesh.errors import NotFound
from jobmesh.ledger.records import State
from jobmesh.schemas.queues import Queue
from jobmesh_cli import output
from jobmesh_cli.locating import Folder
from jobmesh_cli.operate import api, bulk
from jobmesh_cli.operate.options import SECONDS_IN, DryRun, MaxCount, Yes
from jobmesh_cli.output import AsJson, number_column, print_json, unwrapped_column

cli = api.group("Show the queues, and pause, resume, limit, purge or retire one.")

Name = Annotated[str, Argument(metavar="QUEUE")]

# In this order, since a job moves from the first two into the last.
PURGED: tuple[State, ...] = ("scheduled", "retrying", "queued")


@cli.command("list")
def list_queues(as_json: AsJson = False, folder: Folder = None) -> None:
    """Show each queue's backlog and workers."""
    with api.connect(folder) as client:
        queues = api.queue_figures(client)
    print_json({"queues": queues}) if as_json else _print_queues(queues)


@cli.command()
def pause(name: Name, as_json: AsJson = False, folder: Folder = None) -> None:
    """Start no more of its jobs. Running ones finish, and new ones are accepted."""
    with api.connect(folder) as client:
        _print_changed(client.pause_queue(name), as_json)


@cli.command()
def resume(name: Name, as_json: AsJson = False, folder: Folder = None) -> None:
    """Let a paused or held queue's jobs start again."""
    with api.connect(folder) as client:
        _print_changed(client.resume_queue(name), as_json)


@cli.command()
def limit(
    name: Name,
    rate: Annotated[str, Argument(metavar="RATE", help="Such as 50, 50/s, 100/m or 10/h; or off.")],
    as_json: AsJson = False,
    folder: Folder = None,
) -> None:
    """Limit how fast its jobs start, over all workers."""
    per_second = None if rate == "off" else _per_second(rate)
    with api.connect(folder) as client:
        _print_changed(client.limit_queue(name, per_second), as_json)


@cli.command()
def purge(
    name: Name,
    yes: Yes = False,
    dry_run: DryRun = False,
    max_count: MaxCount = None,
    as_json: AsJson = False,
    folder: Folder = None,
) -> None:
    """Cancel its queued, scheduled and retrying jobs. Running ones finish."""
    with api.connect(folder) as client:
        if name not in {queue.name for queue in api.queue_figures(client)}:
            raise NotFound(f"there is no queue {name!r}")
        wanted: dict[str, Any] = {"queue": name}
        # A busy queue would outgrow every count while the question waits, so newer jobs are left out.
        if not (yes or dry_run) and (newest := next(client.list(queue=name), None)):
            wanted["until"] = newest.created_at + timedelta(microseconds=1)
        calls = [partial(client.cancel_jobs, state=state, **wanted) for state in PURGED]
        bulk.confirm_and_run(
            "cancel", "waiting job", calls, yes=yes, dry_run=dry_run, max_count=max_count, as_json=as_json
        )


@cli.command()
def retire(name: Name, folder: Folder = None) -> None:
    """Remove it, with the types that are routed to it, once it has no workers, schedules or jobs."""
    with api.connect(folder) as client:
        client.retire_queue(name)
    print(f"Retired the queue {name}.")


def _per_second(rate: str) -> float:
    number, _, unit = rate.partition("/")
    with suppress(ValueError, KeyError):
        if isfinite(per_second := float(number) / SECONDS_IN[unit or "s"]) and per_second > 0:
            return per_second
    raise BadParameter("give a rate above 0, such as 50, 100/m or 10/h, or off", param_hint="RATE")


def rate_text(per_second: float | None) -> str:
    """Format a rate in the shortest unit of time that gives a whole number, such as `100/m`."""
    if per_second is None:
        return ""
    counts = {unit: round(per_second * seconds, 9) for unit, seconds in SECONDS_IN.items()}
    readable = [unit for unit, count in counts.items() if count >= 1] or ["d"]
    unit = next((unit for unit in readable if counts[unit].is_integer()), readable[0])
    return f"{counts[unit]:.12g}/{unit}"


def _print_changed(queue: Queue, as_json: bool) -> None:
    print_json(queue) if as_json else _print_queues([queue])


def _print_queues(queues: Sequence[Queue]) -> None:
    figures = ("Waiting", "Oldest", "Running", "Dead", "Workers", "Slots", "Limit")
    output.print_table(
        ["Queue", unwrapped_column("State"), *map(number_column, figures)],
        map(_row, queues),
        "No queues yet.",
    )
    for queue in queues:
        if queue.held_until:
            output.note(
                f"{queue.name} is held until {output.utc_time(queue.held_until)}: {queue.hold_reason}"
            )


def _state(queue: Queue) -> str:
    if queue.paused:
        return "paused"
    if queue.held_until:
        return "held"
    return "active" if queue.workers else "no worker"


def _row(queue: Queue) -> tuple[object, ...]:
    state = output.state(_state(queue))
    oldest = output.duration(queue.oldest_age_seconds) if queue.depth else ""
    rate = rate_text(queue.rate_limit_per_second)
    return queue.name, state, queue.depth, oldest, queue.running, queue.dead, queue.workers, queue.slots, rate
