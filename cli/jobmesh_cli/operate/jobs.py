"""The `jobmesh jobs` commands."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from jobmesh.client import Client, Job, JobSummary
from jobmesh.errors import Conflict, JobmeshError, Outage
from jobmesh.ledger.records import State
from jobmesh.schemas.bulk import BulkResult
from jobmesh.schemas.jobs import Attempt
from jobmesh_cli import output
from jobmesh_cli.locating import Folder
from jobmesh_cli.operate import api, bulk, durable, following
from jobmesh_cli.operate.following import error_text
from jobmesh_cli.operate.options import (
    ErrorGroupId,
    ErrorMessageId,
    ErrorText,
    Limit,
    OnlyQueue,
    OnlyTag,
    OnlyTenant,
    OnlyType,
    Save,
    Search,
    Since,
    Until,
    Wait,
    WaitSeconds,
    given,
)
from jobmesh_cli.output import (
    AsJson,
    note,
    number_column,
    plain,
    print_json,
    print_table,
    unwrapped_column,
    utc_time,
)

cli = api.group("Show jobs, and cancel, replay, run or delete them by id.")

Id = Annotated[str, Argument(metavar="ID", help="The job's id.")]
Ids = Annotated[list[str], Argument(metavar="ID...", help="One or more jobs' ids.")]


@cli.command("list")
def list_jobs(
    queue: OnlyQueue = None,
    type: OnlyType = None,
    tag: OnlyTag = None,
    tenant: OnlyTenant = None,
    since: Since = None,
    until: Until = None,
    state: Annotated[State | None, Option(help="Only this state.")] = None,
    schedule: Annotated[str | None, Option(help="Only this schedule's runs.")] = None,
    group: ErrorGroupId = None,
    message: ErrorMessageId = None,
    error: ErrorText = None,
    search: Search = None,
    limit: Limit = 20,
    as_json: AsJson = False,
    folder: Folder = None,
) -> None:
    """Show jobs, newest first."""
    wanted = given(queue=queue, type=type, tag=tag, tenant=tenant, since=since, until=until)
    wanted |= given(
        state=state, schedule=schedule, error_group=group, error_message_id=message, error=error, q=search
    )
    with api.connect(folder) as client:
        found = list(islice(client.list(**wanted), limit + 1))
    if as_json:
        print_json({"jobs": found[:limit], "complete": len(found) <= limit})
        return
    rows = [
        (job.id, job.type, output.state(_state(job)), output.ago(job.created_at), job.summary)
        for job in found
    ]
    print_table(
        [unwrapped_column("ID"), "Type", unwrapped_column("State"), number_column("Created"), "Summary"],
        rows[:limit],
        "No jobs match.",
    )
    if len(found) > limit:
        note("There are more: raise --limit.")


@cli.command()
def show(
    job_id: Id,
    wait: Wait = False,
    wait_seconds: WaitSeconds = None,
    save: Save = None,
    as_json: AsJson = False,
    folder: Folder = None,
) -> None:
    """Show a job with its arguments, attempts and result."""
    print_job = print_json if as_json else _print_job
    with api.connect(folder) as client:
        job = client.get(job_id)
    if wait or save or wait_seconds is not None:
        following.create_folder(save)
        with following.wait_for_job(folder, job, wait_seconds, save) as job:
            print_job(job)
    else:
        print_job(job)


@cli.command()
def logs(job_id: Id, as_json: AsJson = False, folder: Folder = None) -> None:
    """Show what a job's attempts logged."""
    with api.connect(folder) as client:
        lines = client.logs(job_id)
    if as_json:
        print_json({"logs": lines})
        return
    for line in lines:
        message = output.plain_lines(line.message).replace("\n", "\n    ")
        print(f"{utc_time(line.time)} #{line.attempt} {plain(line.level):<7} {message}")
    if not lines:
        note("The job has logged nothing.")


@cli.command()
def cancel(ids: Ids, as_json: AsJson = False, folder: Folder = None) -> None:
    """Cancel jobs, also running ones."""

    def cancel_one(client: Client, job_id: str) -> Job:
        job = client.cancel(job_id)
        if job.ended and job.state != "cancelled":
            raise Conflict(f"it had already ended as {job.state}")
        return job

    _for_each(ids, cancel_one, as_json, folder, Client.cancel_jobs)


@cli.command()
def replay(
    ids: Ids,
    from_step: Annotated[
        str | None, Option(metavar="NAME", help="Forget this step of a durable task, and the later ones.")
    ] = None,
    occurrence: Annotated[int, Option(min=1, help="Which use of that name, if the task repeats it.")] = 1,
    as_json: AsJson = False,
    folder: Folder = None,
) -> None:
    """Run dead or cancelled jobs again."""
    count = None if from_step else Client.replay_jobs
    _for_each(
        ids,
        lambda client, job_id: client.replay(job_id, from_step=from_step, occurrence=occurrence),
        as_json,
        folder,
        count,
    )


cli.command("steps")(durable.steps)
cli.command("send")(durable.send)


@cli.command()
def run(ids: Ids, as_json: AsJson = False, folder: Folder = None) -> None:
    """Run scheduled or retrying jobs now."""
    _for_each(ids, Client.run_now, as_json, folder)


@cli.command()
def delete(ids: Ids, as_json: AsJson = False, folder: Folder = None) -> None:
    """Erase jobs that have ended, with their descendants, logs and files."""
    _for_each(ids, Client.delete, as_json, folder, Client.delete_jobs)


def _for_each(
    ids: Sequence[str],
    act: Callable[[Client, str], Job | None],
    as_json: bool,
    folder: Path | None,
    bulk_action: Callable[..., BulkResult] | None = None,
) -> None:
    """Apply `act` to each job and print the results. An error for one job doesn't stop the others.

    A dry run of `bulk_action`, which is the bulk form of `act`, counts the related jobs that change too.
    """
    done, refused = [], []
    with api.connect(folder) as client:
        for job_id in dict.fromkeys(ids):
            try:
                planned = bulk_action(client, id=job_id, dry_run=True) if bulk_action else None
                job = act(client, job_id)
            except JobmeshError as error:
                refused.append({"id": job_id, "error": str(error)})
                note(f"jobmesh: {job_id}: {error}")
                if isinstance(error, Outage):
                    break
                continue
            related = {"related": planned.related} if planned and planned.related else {}
            done.append({"id": job_id, "state": job.state if job else "deleted", **related})
            if not as_json:
                suffix = f", with {output.counted(related['related'], 'related job')}" if related else ""
                print(plain(job_id), (_state(job) if job else "deleted") + suffix)
            if planned:
                bulk.warn_of_unreplayable_parents(planned)
    if as_json:
        print_json({"jobs": done, "refused": refused})
    if refused:
        raise Exit(1)


def _state(job: JobSummary) -> str:
    if job.state != "running":
        return job.state
    if job.cancel_requested:
        return "stopping"
    return "running" if job.progress is None else f"running {job.progress:.0f}%"


def _print_job(job: Job) -> None:
    output.print_fields(
        {
            "ID": job.id,
            "Type": job.type,
            "State": output.state(_state(job)),
            "Waits for": job.waiting_for and durable.wait_text(job.waiting_for),
            "Error": error_text(job.error),
            "Queue": f"{job.queue}, priority {job.priority}",
            "Client": job.client,
            "Tenant": None if job.tenant == job.client else job.tenant,
            "Tags": ", ".join(job.tags),
            "Key": job.concurrency_key,
            "Workflow": job.workflow and f"{job.workflow}, step {job.step}",
            "Schedule": job.schedule,
            "Created": utc_time(job.created_at),
            "Due": utc_time(job.run_at) if job.state in ("scheduled", "retrying") else None,
            "Expires": utc_time(job.expires_at),
            "Finished": utc_time(job.finished_at),
        }
    )
    if job.sensitive:
        output.print_section("Arguments", "Hidden, since the job is sensitive.")
    parts = {
        "Positional arguments": job.positional or None,
        "Arguments": job.args or None,
        "Result": job.result,
    }
    for title, value in parts.items():
        if value is not None:
            output.print_section(title, output.indented_json(value))
    if job.attempts:
        output.print_section("Attempts")
        columns = [
            number_column("#"),
            unwrapped_column("Started"),
            number_column("Took"),
            unwrapped_column("Outcome"),
        ]
        print_table([*columns, "Worker", "Error"], map(_attempt_row, job.attempts))
    if job.error and job.error.traceback:
        output.print_section("Traceback", job.error.traceback)


def _attempt_row(attempt: Attempt) -> tuple[object, ...]:
    end = attempt.finished_at
    took = end and output.duration((end - attempt.started_at).total_seconds())
    outcome = output.state(attempt.outcome or "running")
    error = attempt.error and attempt.error.type
    return attempt.number, utc_time(attempt.started_at), took, outcome, attempt.worker, error
