"""The plain stack: FastAPI calls `.delay()`, with late acks, RabbitMQ, and results in Redis."""

import os

import jobs
from celery import Celery
from fastapi import FastAPI
from pydantic import BaseModel

app = Celery("plain", broker=os.environ["BENCH_BROKER_URL"], backend=os.environ["BENCH_REDIS_URL"])
app.conf.update(task_acks_late=True, task_default_queue="plain")
app.conf.broker_transport_options = {"confirm_publish": "BENCH_CONFIRMS" in os.environ}
api = FastAPI()


@app.task(name="bench.run")
def run(kind, sent_at=None):
    jobs.run(kind, sent_at)


class Job(BaseModel):
    type: str
    args: dict


# `async def` blocks the loop for each publish, but measures faster than FastAPI's thread pool.
@api.post("/v1/jobs", status_code=202)
async def submit(job: Job):
    return {"id": run.delay(**job.args).id}


def fill(kind, how_many):
    with app.producer_or_acquire() as producer:
        for _ in range(how_many):
            run.apply_async(kwargs={"kind": kind}, producer=producer)
