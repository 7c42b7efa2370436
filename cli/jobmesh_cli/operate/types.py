"""The `jobmesh types` commands."""

from typing import Annotated

from typer import Argument

from jobmesh.schemas.queues import TypeList
from jobmesh_cli import output
from jobmesh_cli.locating import Folder
from jobmesh_cli.operate import api
from jobmesh_cli.operate.queues import rate_text
from jobmesh_cli.output import AsJson, number_column

cli = api.group("Show the job types, and retire one.")


@cli.command("list")
def list_types(as_json: AsJson = False, folder: Folder = None) -> None:
    """Show each type's app, queue and rate limit."""
    with api.connect(folder) as client:
        answer = client.request("GET", "/v1/types")
    if as_json:
        output.print_json(answer)
        return
    rows = [
        (
            one.name,
            "built in" if one.built_in else one.app or "",
            one.queue,
            rate_text(one.rate_limit_per_second),
        )
        for one in TypeList.model_validate(answer).types
    ]
    output.print_table(["Type", "App", "Queue", number_column("Limit")], rows, "This key may submit no type.")


@cli.command()
def retire(name: Annotated[str, Argument(metavar="TYPE")], folder: Folder = None) -> None:
    """Stop accepting its jobs, once no worker, schedule or waiting job uses it."""
    with api.connect(folder) as client:
        client.retire_type(name)
    print(f"Retired the type {name}.")
