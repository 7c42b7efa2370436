"""Durable tasks that run unchanged on revision 0002 and on this checkout, and log each effect to a file."""

import asyncio
import os
import time
from pathlib import Path

from jobmesh import Jobmesh, current_job, durable

app = Jobmesh("shop")

EFFECTS = Path(os.environ["UPGRADE_EFFECTS"])


@app.task(name="shop.record")
def record(effect):
    with EFFECTS.open("a") as file:
        file.write(f"{effect}\n")
    return effect


def fail_once(effect):
    is_first = effect not in EFFECTS.read_text().splitlines()
    record(effect)
    if is_first:
        raise ValueError(effect)
    return effect


@app.task(name="shop.loop", durable=True)
def loop():
    results = []
    for item in "ABC":
        results.append(durable.step("send", record, f"step {item}"))
        results.append(durable.run("child", record.s(f"child {item}")))
        record.delay(f"call {item}")
        current_job().emit(f"{item} at {time.time()}")
        if item == "B":
            durable.wait_for_event("go")
    durable.sleep("resume once more", 0.1)
    return results


@app.task(name="shop.charge", durable=True)
def charge():
    try:
        durable.step("charge", fail_once, "charge")
    except durable.StepFailed:
        record.delay("payment failed")
        current_job().emit("payment failed")
        raise
    record.delay("receipt")
    current_job().emit("receipt")


@app.task(name="shop.book", durable=True)
def book():
    try:
        return [durable.step("flight", record, "flight"), durable.step("car", fail_once, "car")]
    except durable.StepFailed:
        durable.step("cancel", record, "cancel flight")
        raise


@app.task(name="shop.invoice", bind=True, durable=True)
def invoice(self):
    try:
        return durable.step("card", fail_once, "card")
    except durable.StepFailed:
        durable.step("invoice", record, "invoice")
        if not self.request.retries:
            raise self.retry(countdown=3600)  # noqa: B904
        return "invoiced"


@app.task(name="shop.gather", durable=True)
async def gather():
    async def fetch(item):
        await asyncio.sleep(0.2)
        return fail_once(item) if item == "X" else record(item)

    return await asyncio.gather(*(durable.astep("fetch", fetch, item) for item in "XYZ"))
