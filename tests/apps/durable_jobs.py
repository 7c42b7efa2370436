"""Durable tasks for a real mesh, with one queue on each pool. Each step's run adds a line to a file."""

import os
import signal
import time
from pathlib import Path

from celery.exceptions import SoftTimeLimitExceeded

from jobmesh import Jobmesh, current_job, durable

app = Jobmesh("durables")
app.conf.update(worker_pool=os.environ.get("DURABLE_POOL", "prefork"), worker_concurrency=1)


def record(what):
    with Path(os.environ["DURABLE_FOLDER"], current_job().id).open("a") as file:
        print(what, file=file)
    return what


@app.task(name="durables.plain", durable=True)
def plain():
    first = durable.step("first", record, "first")
    data = durable.wait_for_event("go")
    durable.sleep("nap", 0.05)
    return [first, data, durable.run("child", generation.s(0).set(queue=current_job().queue))]


@app.task(name="durables.async", durable=True)
async def asynchronous():
    first = durable.step("first", record, "first")
    data = await durable.wait_for_event("go")
    durable.sleep("nap", 0.05)
    return [first, data, await durable.run("child", generation.s(0).set(queue=current_job().queue))]


def run_until_interrupted():
    record("slow")
    while True:
        time.sleep(0.01)


@app.task(name="durables.limited", durable=True, soft_time_limit=1, time_limit=30)
def limited():
    job = current_job()
    for name in ("a", "b"):
        durable.step("write", lambda path: job.id and record(path.name), job.scratch / name)
    try:
        return durable.step("slow", run_until_interrupted)
    except SoftTimeLimitExceeded:
        return durable.run("fallback", generation.s(0).set(queue=job.queue))


@app.task(name="durables.generation", durable=True)
def generation(below: int):
    if not below:
        return 1
    return 1 + durable.run("child", generation.s(below - 1).set(concurrency_key="family"))


@app.task(name="durables.killed", durable=True)
def killed():
    durable.step("first", record, "first")
    if current_job().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return durable.step("second", record, "second")


@app.task(name="durables.mail", durable=True)
def mail():
    message = {"to": "ada@example.com", "subject": "Approved", "text": "It ships."}
    return durable.run("mail", app.signature("email.send", kwargs=message))


@app.task(name="durables.counts", durable=True)
def counts(steps: int):
    for number in range(steps):
        durable.step("count", record, number)
    raise ValueError("at the end")
