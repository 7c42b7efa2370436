"""A worker of revision 0002 never gives a wrong result to a job that waited for several retries."""

import json

import pytest

from harness import eventually
from harness.releases import RELEASES, both_releases
from jobmesh import Client

WORKER = ("worker", "shop", "--app", "shop:app", "--concurrency", "1")

APP = """
from jobmesh import Jobmesh

app = Jobmesh("shop")

@app.task(name="shop.send", bind=True)
def send(self, items):
    if len(items) == 1:
        return items
    for item in items:
        self.retry([item], {}, countdown=600, throw=False)
"""


@pytest.mark.timeout(300)
def test_a_worker_of_revision_0002_fails_the_job_and_a_replay_finishes_it(tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    with both_releases(RELEASES["0002"]) as (old, new):
        for release in (old, new):
            release.env["PYTHONPATH"] += f":{tmp_path}"
        new.run("migrate")
        api, _, worker = services = [new.start_api(), new.start("dispatcher"), new.start(*WORKER)]
        for service in services:
            service.wait_ready()
        key = json.loads(new.run("keys", "create", "web", "--type", "*", "--json"))["key"]
        with Client(api.url, key) as client:
            job_id = client.submit("shop.send", {"items": "ab"}).id
            eventually(lambda: client.get(job_id).state == "waiting")
            worker.stop()
            old_worker = old.start(*WORKER)
            for retry in client.list(state="scheduled"):
                client.run_now(retry.id)
            job = client.wait(job_id)
            assert (job.state, "newer than Jobmesh 0.2.0" in job.error.message) == ("dead", True)
            old_worker.stop()
            worker.start()
            client.replay(job_id)
            assert client.wait(job_id).result == "b"
