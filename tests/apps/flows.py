"""Tasks that show what a workflow or a schedule handed them."""

import os
import time
from pathlib import Path

from jobmesh import Jobmesh, current_job

app = Jobmesh("flows")
app.conf.update(worker_pool="threads", worker_concurrency=8)

FOLDER = Path(os.environ["FLOWS_FOLDER"])


@app.task(name="flows.echo")
def echo(value=None, gate=None):
    while gate and not (FOLDER / gate).exists():
        time.sleep(0.02)
    return value


@app.task(name="flows.total")
def total(numbers: list[int]):
    return sum(numbers)


@app.task(name="flows.fail_once")
def fail_once(value=None):
    if current_job().attempt == 1:
        raise ValueError("not the first time")
    return value
