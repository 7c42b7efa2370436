"""Several teams on one mesh, and several versions of one app, with real workers."""

import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from harness import eventually, start_mesh
from harness.commands import run_jobmesh
from harness.servers import erlang


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "runs"


@pytest.fixture(scope="module")
def mesh(runs):
    with start_mesh(env={"RUNS_FILE": runs}, restart=False, lease_seconds=5) as mesh:
        yield mesh


def deploy(mesh, name, version=1, queue=None):
    env = {"APP_NAME": name, "APP_VERSION": str(version)}
    return mesh.add_worker(queue or name, app="apps.rollout:app", env=env)


def call(mesh, name, expression):
    """Prints an expression in a process that has an app's code and an API key."""
    env = mesh.env | {"APP_NAME": name, "JOBMESH_URL": mesh.api_url, "JOBMESH_API_KEY": mesh.api_key}
    script = f"from apps.rollout import *; print({expression})"
    return subprocess.run(
        [sys.executable, "-c", script], env=env, text=True, capture_output=True
    ).stdout.strip()


def in_broker(mesh):
    vhost = mesh.broker_url.rpartition("/")[2]
    return erlang(f'[binary_to_atom(element(4, Q)) || Q <- rabbit_amqqueue:list_names(<<"{vhost}">>)]')


def test_two_teams_each_run_their_own_code_and_one_is_retired(mesh):
    alpha, beta, mailer = deploy(mesh, "alpha"), deploy(mesh, "beta"), deploy(mesh, "alpha", queue="email")
    both = "cleanup.delay(1).get(60), cleanup.apply_async([1], queue='unserved').id"
    assert call(mesh, "beta", both).startswith("beta 1 ")
    assert call(mesh, "alpha", "cleanup.delay(1).get(60), notify.delay().get(60)") == "alpha 1 alpha 1"
    refusal = mesh.http.post("/v1/jobs", json={"type": "tasks.cleanup", "args": {"days": 1}})
    assert refusal.status_code == 422
    assert "alpha:tasks.cleanup" in refusal.text
    assert mesh.run("beta:tasks.cleanup", {"days": 1})["result"] == "beta 1"
    workers = {queue["name"]: queue["workers"] for queue in mesh.http.get("/v1/queues").json()["queues"]}
    assert (workers["email"], workers["alpha.email"], workers["unserved"]) == (0, 1, 0)

    paths = ["/v1/types/alpha:tasks.cleanup", "/v1/queues/alpha", "/v1/queues/alpha.email"]
    for path in [*paths, "/v1/queues/unserved", "/v1/queues/email", "/v1/types/email.send"]:
        assert mesh.http.delete(path).status_code == 409, path
    assert mesh.new_client(types=["*"]).delete(paths[0]).status_code == 403
    assert "alpha.dead" in in_broker(mesh)
    alpha.stop(), mailer.stop()
    operator = {"JOBMESH_URL": mesh.api_url, "JOBMESH_API_KEY": mesh.api_key}
    assert run_jobmesh("types", "retire", "alpha:tasks.cleanup", **operator).returncode == 0
    assert run_jobmesh("queues", "retire", "alpha", **operator).returncode == 0
    assert [mesh.http.delete(path).status_code for path in paths] == [404, 404, 204]
    eventually(lambda: "alpha" not in in_broker(mesh))
    assert "unserved" not in in_broker(mesh)
    assert "alpha" not in run_jobmesh("types", "list", **operator).stdout
    assert mesh.run("tasks.cleanup", {"days": 1})["result"] == "beta 1"
    beta.stop()


def test_three_versions_and_a_rollback_under_load_kill_no_job_and_run_none_twice(mesh, runs):
    takes = {1: {"days": 1}, 2: {"days": 1, "dry_run": True}, 3: {"days": 1, "force": True}}
    callers, submitted, done = [1], [], Event()

    def load():
        while not done.is_set():
            for version in list(callers):
                submitted.append((version, mesh.submit("shop:tasks.cleanup", takes[version])["id"]))
            time.sleep(0.03)

    def schedules():
        return [one["name"] for one in mesh.http.get("/v1/schedules").json()["schedules"]]

    def calls_begin(version):
        eventually(
            lambda: (
                mesh.http.post(
                    "/v1/jobs", json={"type": "shop:tasks.cleanup", "args": takes[version]}
                ).is_success
            )
        )
        callers.append(version)
        eventually(lambda: sum(one == version for one, _ in submitted) > 30)

    first = deploy(mesh, "shop", 1)
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(load)
        try:
            second = deploy(mesh, "shop", 2)
            calls_begin(2)
            first.restart()
            assert schedules() == ["shop.tidy"]
            third = deploy(mesh, "shop", 3)
            first.stop()
            calls_begin(3)
            assert schedules() == ["shop.sweep"]

            callers.remove(3)
            seen = len(submitted)
            eventually(lambda: len(submitted) > seen + 3)
            for version, job in list(submitted):
                if version == 3:
                    mesh.wait(job)
            third.stop()
            eventually(lambda: schedules() == ["shop.tidy"])
            types = {one["name"]: one for one in mesh.http.get("/v1/types").json()["types"]}
            [cleanup] = [one for name, one in types.items() if one["app"] == "shop" and "cleanup" in name]
            assert list(cleanup["schema"]["properties"]) == ["days", "dry_run"]
        finally:
            done.set()
        loading.result()

    ended = [mesh.wait(job) for _, job in submitted]
    assert Counter((job["state"], job["attempt_count"]) for job in ended) == {("succeeded", 1): len(ended)}
    assert {job["result"] for job in ended} == {"shop 1", "shop 2", "shop 3"}
    assert max(Counter(runs.read_text().split()).values()) == 1
    second.stop()


@pytest.fixture(scope="module")
def stable_worker(mesh):
    worker = deploy(mesh, "store", 2)
    yield worker
    worker.stop()


def get_deployed_state(mesh, app):
    """Return the app's versions, the parameters of each of its types, and its schedules."""
    with mesh.connect() as conn:
        versions = conn.execute("SELECT id, is_current FROM jobmesh.app_versions WHERE app = %s", [app])
        types = mesh.http.get("/v1/types").json()["types"]
        schedules = mesh.http.get("/v1/schedules", params={"q": f"{app}."}).json()["schedules"]
        return (
            versions.fetchall(),
            [list(job_type["schema"]["properties"]) for job_type in types if job_type["app"] == app],
            [schedule["name"] for schedule in schedules],
        )


@pytest.mark.usefixtures("stable_worker")
@pytest.mark.parametrize(
    ("pool", "fault"),
    [
        *((pool, "lifespan raises") for pool in ("prefork", "threads", "solo", "asyncio")),
        ("prefork", "lifespan hangs"),
        ("threads", "lifespan hangs"),
        ("threads", "worker step raises"),
        ("threads", "consumer step raises"),
        ("threads", "broker refuses"),
    ],
)
def test_version_whose_worker_never_becomes_ready_changes_nothing(mesh, tmp_path, pool, fault):
    expected = get_deployed_state(mesh, "store")
    assert expected[1:] == ([["days", "dry_run"], []], ["store.tidy"])
    fault_file = tmp_path / "fault"
    env = {"APP_NAME": "store", "APP_VERSION": "4", "APP_POOL": pool, "APP_FAULT": fault}
    env["FAULT_FILE"] = str(fault_file)
    if fault == "broker refuses":
        env["JOBMESH_BROKER_URL"] = f"{mesh.broker_url}-missing-vhost"
    worker = mesh.add_worker("store", app="apps.rollout:app", env=env, wait=False)
    try:
        eventually(lambda: fault_file.exists() or "NOT_ALLOWED" in worker.log_tail(50))
        if fault.endswith("raises"):
            eventually(lambda: not worker.alive)
        assert get_deployed_state(mesh, "store") == expected
        assert mesh.run("store:tasks.cleanup", {"days": 1})["result"] == "store 2"
    finally:
        worker.stop()
    assert get_deployed_state(mesh, "store") == expected
