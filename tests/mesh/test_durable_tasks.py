"""Durable tasks on real workers, through the API, the clients and the command line."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from harness import eventually, start_mesh
from harness.commands import run_jobmesh
from jobmesh import AsyncClient, Client, Conflict, Invalid

TYPESCRIPT = Path(__file__).parents[2] / "clients" / "typescript"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def mesh(folder):
    env = {"DURABLE_FOLDER": folder}
    with start_mesh(["email"], app="apps.durable_jobs:app", env=env, lease_seconds=30) as mesh:
        yield mesh


@pytest.fixture
def client(mesh):
    with Client(mesh.api_url, mesh.api_key) as client:
        yield client


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio"])
def test_plain_and_async_tasks_wait_and_resume_on_every_pool(mesh, client, folder, pool):
    worker = mesh.add_worker(pool, app="apps.durable_jobs:app", env={"DURABLE_POOL": pool})
    jobs = [client.submit(f"durables.{kind}", queue=pool) for kind in ("plain", "async")]
    for job in jobs:  # Both wait at once, on one slot.
        assert mesh.wait(job.id, "waiting")["waiting_for"]["name"] == "go"
    for job in jobs:
        client.send_event(job, "go", {"n": 1})
        assert client.wait(job, 60).result == ["first", {"n": 1}, 1]
        assert (folder / job.id).read_text() == "first\n"
        assert [step.kind for step in client.steps(job)] == ["step", "event", "sleep", "run"]
    job = client.submit("durables.limited", queue=pool)
    assert (client.wait(job, 60).result, (folder / job.id).read_text()) == (1, "a\nb\nslow\n")
    worker.stop()


def test_three_generations_finish_on_one_slot_under_one_concurrency_key(mesh):
    assert mesh.run("durables.generation", {"below": 2}, concurrency_key="family")["result"] == 3


def test_a_stored_step_survives_a_kill(mesh, folder):
    job = mesh.run("durables.killed")
    assert [attempt["outcome"] for attempt in job["attempts"]] == ["lost", "succeeded"]
    assert (folder / job["id"]).read_text() == "first\nsecond\n"


def test_a_child_may_be_a_built_in_type(mesh):
    assert mesh.run("durables.mail")["result"]["recipients"][0]["status"] == "accepted"


def test_a_durable_task_can_be_scheduled(mesh, client):
    client.put_schedule(
        "family", every_seconds=3600, job={"type": "durables.generation", "args": {"below": 1}}
    )
    client.run_schedule("family")
    [job] = client.list(schedule="family")
    assert client.wait(job, 60).result == 2


def test_an_event_wakes_its_job_with_the_notification_connections_cut(mesh, client):
    job = client.submit("durables.plain")
    mesh.wait(job.id, "waiting")
    cut = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND query LIKE 'LISTEN%'"""
    with mesh.connect() as conn:
        eventually(lambda: conn.execute(cut).rowcount)
        client.send_event(job, "go")
        eventually(lambda: conn.execute(cut) and client.get(job).state == "succeeded")


def test_only_a_jobs_owner_sends_it_events_and_each_arrives_once(mesh, client):
    job = client.submit("durables.plain")
    stranger, path = mesh.new_client(), f"/v1/jobs/{job.id}"
    assert stranger.post(f"{path}/events", json={"name": "go"}).status_code == 404
    assert stranger.get(f"{path}/steps").status_code == 404
    for body in ({}, {"name": ""}, {"name": "go", "data": "\0"}):
        assert mesh.http.post(f"{path}/events", json=body).status_code == 422

    async def send():
        async with AsyncClient(mesh.api_url, mesh.api_key) as other:
            await other.send_event(job, "go", 1, idempotency_key="once")

    asyncio.run(send())
    assert client.wait(job, 60).result[1] == 1
    asyncio.run(send())  # A repeat is answered as the first was, though the job has ended since.
    with pytest.raises(Conflict):
        client.send_event(job, "go")
    assert [entry.detail for entry in client.audit(subject=job.id)] == [{"name": "go"}]


def test_steps_are_paged_and_a_replay_may_name_one(mesh, client, folder):
    job = client.wait(client.submit("durables.counts", {"steps": 250}), 60)
    assert [step.result for step in client.steps(job)] == list(range(250))
    with pytest.raises(Invalid, match="from_step"):
        client.replay(job, from_step="none")
    client.wait(client.replay(job, from_step="count", occurrence=249), 60)
    client.wait(client.replay(job), 60)
    assert (folder / job.id).read_text().split()[250:] == ["248", "249"]


def test_the_command_line_shows_the_wait_sends_the_event_and_lists_the_steps(mesh, client):
    def jobs(*words):
        done = run_jobmesh("jobs", *words, JOBMESH_URL=mesh.api_url, JOBMESH_API_KEY=mesh.api_key)
        assert done.returncode == 0, done.stderr
        return done.stdout

    job = mesh.wait(mesh.submit("durables.plain"), "waiting")["id"]
    assert "event go" in jobs("show", job)
    jobs("send", job, "go", "by=ada", "parcels:=[1]")
    assert client.wait(job, 60).result[1] == {"by": "ada", "parcels": [1]}
    assert [line.split()[0] for line in jobs("steps", job).splitlines()][-4:] == [
        "first",
        "go",
        "nap",
        "child",
    ]


def test_the_typescript_client_sends_events_and_lists_steps(mesh):
    script = """
        const client = new (require("./dist").Jobmesh)({ url: process.argv[1], apiKey: process.argv[2] });
        (async () => {
          const job = await client.submit("durables.plain", {});
          await client.sendEvent(job, "go", [1]);
          await client.wait(job);
          const results = [];
          for await (const step of client.steps(job)) results.push(step.result);
          const dead = await client.wait(await client.submit("durables.counts", { steps: 1 }));
          const replayed = await client.wait(await client.replay(dead, { from_step: "count" }));
          console.log(JSON.stringify([results, replayed.attempt_count]));
        })();
    """
    subprocess.run([TYPESCRIPT.parents[1] / "scripts" / "packages" / "node"], check=True)
    output = subprocess.check_output(["node", "-e", script, mesh.api_url, mesh.api_key], cwd=TYPESCRIPT)
    assert json.loads(output) == [["first", [1], None, 1], 2]
