"""The `jobmesh dev` command."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jobmesh.errors import JobmeshError
from jobmesh.settings import Settings
from jobmesh_cli.signals import interrupt_on_signals

if TYPE_CHECKING:
    from jobmesh_cli.stack.log_printer import LogPrinter
    from jobmesh_cli.stack.stack import Stack


def dev(
    folder: Annotated[Path, Option("--dir", help="Where the data and logs are kept.")] = Path(".jobmesh"),
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The API's port; 0 for any.", show_default="8000, if free")
    ] = None,
    app: Annotated[
        str | None, Option(metavar="MODULE:APP", help="Your app, from the current folder.")
    ] = None,
    reload: Annotated[bool, Option("--reload", help="Restart your workers when a .py file changes.")] = False,
    flower: Annotated[bool, Option("--flower", help="Also run Flower, Celery's monitor.")] = False,
) -> None:
    """Run the whole mesh on this machine, until Ctrl-C."""
    from jobmesh_cli.stack.flower import start_flower
    from jobmesh_cli.stack.log_printer import LogPrinter
    from jobmesh_cli.stack.stack import Stack

    Settings()  # A bad setting is refused before any server starts.
    interrupt_on_signals()
    with suppress(KeyboardInterrupt), closing(LogPrinter()) as printer:
        changes = _watch_code() if reload else iter(())
        stack = Stack(folder, port=port, app=app, announce=printer.say)
        printer.say(f"Starting Jobmesh in {stack.home.folder} ...")
        printer.follow(stack.processes)
        with stack:
            try:
                monitor = f"\n{start_flower(stack).welcome}\n" if flower else ""
                printer.say(_welcome(stack) + monitor)
                for changed in changes:
                    _reload(stack, printer, changed)
                while True:
                    signal.pause()
            finally:
                printer.say("Stopping. Running jobs may finish; Ctrl-C again stops at once.")


def _watch_code() -> Iterator[str]:
    """Start watching the Python files, and yield one file's name for each batch of changes."""
    from watchfiles import PythonFilter, watch

    batches = watch(
        ".",
        watch_filter=PythonFilter(),
        ignore_permission_denied=True,
        yield_on_timeout=True,
        rust_timeout=200,
    )
    next(batches)  # Watching begins here, so an edit made while the stack starts is not missed.
    return (Path(min(path for _change, path in batch)).name for batch in batches if batch)


def _reload(stack: Stack, printer: LogPrinter, changed: str) -> None:
    printer.say(f"{changed} changed: reloading")
    try:
        stack.reload()
    except JobmeshError as error:
        printer.say(f"Not reloaded: {error}")
    else:
        printer.say("Reloaded")


def _welcome(stack: Stack) -> str:
    """Return the text shown once the stack is ready. It holds no secret, since output is often shared."""
    queues = [name.removeprefix("worker:") for name in stack.processes if name.startswith("worker:")]
    mail = stack.maildir / "new" if "inbox" in stack.processes else "goes to JOBMESH_SMTP_URL"
    return f"""
Jobmesh is ready.

  API      {stack.api_url}  (reference at {stack.api_url}/docs)
  Console  {stack.api_url}/console  (sign in with the key in {stack.env_file})
  Queues   {", ".join(queues)}
  Mail     {mail}
  Logs     {stack.home.logs}
  Secrets  {stack.stack_file}

To set JOBMESH_URL and JOBMESH_API_KEY in another shell:

  . {shlex.quote(str(stack.env_file))}
"""
