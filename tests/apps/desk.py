"""Tasks for the tests of the command line and the clients."""

import logging
import time
from pathlib import Path
from typing import Any

from jobmesh import Jobmesh, current_job

app = Jobmesh("desk")
app.conf.update(worker_pool="threads", worker_concurrency=4)


@app.task(name="desk.echo")
def echo(value: Any):
    return value


@app.task(name="desk.fail")
def fail(message: str, unless: str | None = None):
    if not (unless and Path(unless).exists()):
        logging.getLogger(__name__).warning(message)
        raise RuntimeError(message)


@app.task(name="desk.hold")
def hold(gate: str):
    current_job().progress(40)
    while not Path(gate).exists():
        time.sleep(0.02)


@app.task(name="desk.copy")
def copy(source: str, names: list[str]):
    """Lists its copies under names that the file store has not vetted."""
    content = app.files.read(source)
    return {"files": [app.files.save(content, name="copy") | {"name": name} for name in names]}
