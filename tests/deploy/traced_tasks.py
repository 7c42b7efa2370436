"""A team's tasks that use OpenTelemetry themselves."""

import os
import sys
import time

from jobmesh import Client, Jobmesh

app = Jobmesh("traced")
app.conf.update(worker_pool=os.environ.get("POOL", "prefork"), worker_concurrency=1)


@app.task(name="traced.echo")
def echo(text):
    return {"text": text, "modules": [name for name in sys.modules if name.startswith("opentelemetry")]}


@app.task(name="traced.nest")
def nest(text, url, key):
    from opentelemetry import trace

    with trace.get_tracer("team").start_as_current_span("own work"), Client(url, key) as client:
        return client.submit("traced.echo", {"text": text}).id


@app.task(name="traced.fail", autoretry_for=(ValueError,), max_retries=1, default_retry_delay=0)
def fail(text):
    raise ValueError(text)


@app.task(name="traced.hang")
def hang():
    time.sleep(600)
