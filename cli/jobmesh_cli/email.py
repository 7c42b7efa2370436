"""`jobmesh email`: work on templates without sending anything."""

import json
from pathlib import Path
from typing import Annotated

import typer

cli = typer.Typer(help="Work on email templates.", no_args_is_help=True)


@cli.command()
def preview(
    template: Annotated[str | None, typer.Argument(help="Its name. By default, all of them.")] = None,
    variables: Annotated[
        str | None, typer.Option(help="A JSON object. By default, the one in NAME.json beside the template.")
    ] = None,
    templates: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="The folder. By default, JOBMESH_EMAIL_TEMPLATES."),
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where to write.")] = Path("email-preview"),
) -> None:
    """Render templates as the worker does, to an HTML and a text file each."""
    from jobmesh_email.content import Templates
    from jobmesh_email.settings import EmailSettings

    settings = EmailSettings()
    folder = templates or settings.email_templates
    if folder and out.resolve().is_relative_to(folder.resolve()):
        raise typer.BadParameter("must lie outside the folder of templates", param_hint="--out")
    library = Templates(folder, settings.email_variables)
    for name in [template] if template else library.names():
        content = library.render(name, library.sample(name) if variables is None else _object(variables))
        html, text = out / f"{name}.html", out / f"{name}.txt"
        html.parent.mkdir(parents=True, exist_ok=True)
        html.write_text(content.html or "", encoding="utf-8")
        text.write_text(content.text, encoding="utf-8")
        typer.echo(f"{name}\n  Subject: {content.subject}\n  {html}\n  {text}")


def _object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"is not JSON: {error}", param_hint="--variables") from None
    if not isinstance(value, dict):
        raise typer.BadParameter("must be a JSON object", param_hint="--variables")
    return value
