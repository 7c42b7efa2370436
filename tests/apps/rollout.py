"""An app whose name and version come from the environment. Each run adds a line to a file."""

import os
import time
from pathlib import Path

from celery import bootsteps

from jobmesh import Jobmesh, current_job

NAME, VERSION = os.environ.get("APP_NAME", "shop"), int(os.environ.get("APP_VERSION", 1))

app = Jobmesh(NAME)
app.conf.worker_pool = os.environ.get("APP_POOL", "threads")
app.conf.worker_concurrency = 2
app.conf.task_routes = {"tasks.notify": {"queue": "email"}}

# How the worker fails to become ready. It creates FAULT_FILE when it reaches the fault.
FAULT = os.environ.get("APP_FAULT")


def fail_or_hang():
    Path(os.environ["FAULT_FILE"]).touch()
    if FAULT.endswith("hangs"):
        time.sleep(3600)
    raise RuntimeError(FAULT)


class FailingStep(bootsteps.StartStopStep):
    def start(self, parent):
        fail_or_hang()


if FAULT in ("lifespan raises", "lifespan hangs"):

    @app.lifespan
    def connect():
        fail_or_hang()
        yield

elif FAULT in ("worker step raises", "consumer step raises"):
    app.steps[FAULT.split()[0]].add(FailingStep)


def ran():
    with open(os.environ["RUNS_FILE"], "a") as runs:  # noqa: PTH123
        runs.write(f"{current_job().id}\n")
    return f"{NAME} {VERSION}"


@app.task(name="tasks.notify")
def notify():
    return ran()


if VERSION == 1:

    @app.task(name="tasks.cleanup")
    def cleanup(days: int):
        return ran()

elif VERSION == 2:
    app.conf.beat_schedule = {"tidy": {"task": "tasks.cleanup", "schedule": 3600, "args": [1]}}

    @app.task(name="tasks.cleanup")
    def cleanup(days: int, dry_run: bool = False):
        return ran()

elif VERSION == 3:
    app.conf.beat_schedule = {"sweep": {"task": "tasks.cleanup", "schedule": 3600, "args": [1]}}

    @app.task(name="tasks.cleanup")
    def cleanup(days: int, dry_run: bool = False, force: bool = False):
        return ran()

else:

    @app.task(name="tasks.cleanup")
    def cleanup(region: str):
        return ran()

    @app.task(name="tasks.archive")
    def archive():
        return ran()
