"""What the manifests' probes would find on a real mesh."""

import time
from pathlib import Path

import httpx
import pytest

from harness import eventually, start_mesh
from harness.manifests import pods, render

# In the place of the worker's 90. Its threads come round every 5 seconds when it is idle.
STUCK_SECONDS = 7
DEPLOYMENTS = {"api": "jobmesh-api", "dispatcher": "jobmesh-dispatcher", "worker": "jobmesh-email"}


@pytest.fixture(scope="module")
def mesh():
    env = {"POOL": "threads", "STUCK_SECONDS": STUCK_SECONDS}
    with start_mesh(app="watched_tasks:app", cwd=Path(__file__).parent, env=env, restart=False) as mesh:
        yield mesh


def passes(mesh, name, kind):
    (container,) = pods(render("base"))[DEPLOYMENTS[name.partition(":")[0]]]["spec"]["containers"]
    probe = container[f"{kind}Probe"]["httpGet"]
    base = {"http": mesh.api_url, "metrics": mesh.processes[name].monitor_url}[probe["port"]]
    return httpx.get(base + probe["path"], timeout=30, trust_env=False).is_success


def passing(mesh, kind):
    return {service.name for service in mesh.stack.services if passes(mesh, service.name, kind)}


def test_without_the_broker_all_live_and_only_the_api_is_ready(mesh):
    everyone = {"api", "dispatcher", "worker:watched"}
    assert passing(mesh, "startup") == passing(mesh, "readiness") == everyone
    mesh.processes["rabbitmq"].kill(stay_down=True)
    long_enough_at = time.monotonic() + STUCK_SECONDS + 1
    eventually(lambda: passing(mesh, "readiness") == {"api"})
    job = mesh.submit("watched.sleep")
    while time.monotonic() < long_enough_at:  # Reconnecting must not pass for being stuck.
        assert (passing(mesh, "liveness"), passing(mesh, "readiness")) == (everyone, {"api"})
        time.sleep(0.5)
    mesh.processes["rabbitmq"].start()
    eventually(lambda: passing(mesh, "readiness") == everyone)
    assert mesh.wait(job)["state"] == "succeeded"


def test_without_the_database_all_live_and_none_is_ready(mesh):
    mesh.processes["postgres"].stop()
    eventually(lambda: not passing(mesh, "readiness"))
    assert len(passing(mesh, "liveness")) == 3
    mesh.processes["postgres"].start()
    eventually(lambda: len(passing(mesh, "readiness")) == 3)


def test_a_stuck_worker_fails_liveness(mesh):
    mesh.run("watched.block_logs")
    eventually(lambda: passing(mesh, "liveness") == {"api", "dispatcher"}, interval=0.25)
    assert mesh.processes["worker:watched"].alive
