"""Unique and debounced jobs by each way in, and the guide's examples, on the guide's own app."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import eventually, start_mesh
from harness.manual import code_blocks, run_example
from jobmesh import AsyncClient, Client, Invalid, Jobmesh

GUIDE = "guides/unique-and-batched.md"
ARGS = {"product": 1, "title": "x"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    (folder / "search.py").write_text(code_blocks(GUIDE, "The example app")[0][1])
    return folder


@pytest.fixture(scope="module")
def mesh(folder):
    with start_mesh(app="search:app", cwd=folder, lease_seconds=30) as mesh:
        yield mesh


@pytest.fixture
def app(mesh, monkeypatch):
    """An app that calls the mesh's tasks by name, with the database's credentials."""
    monkeypatch.setenv("JOBMESH_DATABASE_URL", mesh.database_url)
    app = Jobmesh("search", set_as_current=False)
    yield app
    app.ledger.close()


def job(key, **options):
    return {"type": "search.reindex", "args": ARGS, "unique_key": key, "delay_seconds": 600} | options


def post(mesh, key, **options):
    return mesh.http.post("/v1/jobs", json=job(key, **options))


def send(app, key, **options):
    return app.send_task("search.reindex", [1, "x"], unique_key=key, **options)


@pytest.mark.parametrize("heading", ["Unique jobs", "Debounce", "Batches"])
def test_the_guides_example_prints_what_it_says(mesh, folder, heading):
    [(_, code)] = code_blocks(GUIDE, heading)
    assert run_example(mesh, GUIDE, folder, heading) == code.rpartition("  # ")[2]


def test_concurrent_submissions_make_one_job_and_say_who_made_it(mesh):
    with ThreadPoolExecutor(16) as threads:
        answers = [one.json() for one in threads.map(lambda _: post(mesh, "race"), range(48))]
    assert len({one["id"] for one in answers}) == 1
    assert [one["existed"] for one in answers].count(False) == 1


def test_a_batch_answers_each_of_its_jobs_in_order(mesh):
    before = post(mesh, "b1").json()
    jobs = mesh.http.post("/v1/jobs/batch", json={"jobs": list(map(job, ["b2", "b1", None, "b2"]))}).json()[
        "jobs"
    ]
    assert [one.get("existed", False) for one in jobs] == [False, True, False, True]
    assert (jobs[1]["id"], jobs[3]["id"]) == (before["id"], jobs[0]["id"])


def test_the_clients_and_the_command_get_the_existing_job(mesh):
    first = post(mesh, "clients").json()["id"]

    async def submit():
        async with AsyncClient(mesh.api_url, mesh.api_key) as client:
            return await client.submit("search.reindex", ARGS, unique_key="clients")

    with Client(mesh.api_url, mesh.api_key) as client:
        jobs = [client.submit("search.reindex", ARGS, unique_key="clients"), asyncio.run(submit())]
    assert [(one.id, one.existed) for one in jobs] == [(first, True)] * 2
    words = ["submit", "search.reindex", "product:=1", "title=x", "--unique-key", "clients"]
    env = mesh.env | {"JOBMESH_URL": mesh.api_url, "JOBMESH_API_KEY": mesh.api_key}
    done = subprocess.run(
        [sys.executable, "-m", "jobmesh_cli", *words], env=env, text=True, capture_output=True
    )
    assert (done.stdout.strip(), "existed" in done.stderr) == (first, True)


def test_a_unique_task_has_one_key_over_http_and_from_celery(mesh, folder):
    first = mesh.submit("search.rebuild", {"shop": "both"}, delay_seconds=600)
    script = "from search import *; print(rebuild.delay('both').id, rebuild.delay('another').existed)"
    env = mesh.env | {"JOBMESH_URL": mesh.api_url, "JOBMESH_API_KEY": mesh.api_key}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=env, text=True)
    assert output.split() == [first["id"], "False"]


def test_celery_call_over_http_that_repeats_its_task_id_debounces_nothing(mesh, folder):
    script = """if True:
        from search import reindex
        for title in ("v1", "v2", "v3", "v2"):
            result = reindex.apply_async([1, title], task_id=title, unique_key="ids", debounce_seconds=600)
        print(result.id, result.existed)
    """
    env = mesh.env | {"JOBMESH_URL": mesh.api_url, "JOBMESH_API_KEY": mesh.api_key}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=env, text=True)
    assert output.split() == ["v1", "True"]
    assert mesh.job("v1")["positional"] == [1, "v3"]


def test_a_key_in_an_open_transaction_holds_up_only_its_own_calls(mesh, app):
    with psycopg.connect(mesh.database_url) as theirs, ThreadPoolExecutor() as threads:
        with app.within(theirs):
            first, second = send(app, "held"), send(app, "held")
        assert (second.id, first.existed, second.existed) == (first.id, False, True)
        waiting = [threads.submit(send, app, "held", countdown=600) for _ in range(5)]  # More than its pool.
        assert send(app, "free").get(timeout=30) == "x"
        assert not any(one.done() for one in waiting)
        theirs.rollback()
        assert len({one.result().id for one in waiting} - {first.id}) == 1


def test_a_held_key_holds_up_no_other_request(mesh, app, monkeypatch):
    monkeypatch.setenv("JOBMESH_API_KEY", mesh.api_key)
    with psycopg.connect(mesh.database_url) as theirs, ThreadPoolExecutor() as threads:
        with app.within(theirs):
            first = send(app, "held-http", countdown=600)
        waiting = threads.submit(post, mesh, "held-http")
        assert [post(mesh, f"other{n}").status_code for n in range(10)] == [202] * 10
        theirs.commit()
        answer = waiting.result() if waiting.result().is_success else post(mesh, "held-http")
        assert answer.json()["id"] == first.id


def test_a_replay_onto_a_taken_key_is_a_conflict_and_stalls_nothing(mesh):
    old = post(mesh, "replay").json()["id"]
    mesh.http.post(f"/v1/jobs/{old}/cancel")
    holder = post(mesh, "replay").json()["id"]
    refusal = mesh.http.post(f"/v1/jobs/{old}/replay")
    assert (refusal.status_code, holder in refusal.text) == (409, True)
    mesh.http.post(f"/v1/jobs/{holder}/cancel")
    assert mesh.http.post(f"/v1/jobs/{old}/replay").is_success
    assert mesh.wait(old)["state"] == "succeeded"


def test_a_schedule_makes_no_job_while_its_key_is_taken(mesh):
    holder = post(mesh, "tick").json()["id"]
    schedule = {"every_seconds": 1, "job": job("tick")}
    mesh.http.put("/v1/schedules/s", json=schedule).raise_for_status()
    eventually(lambda: mesh.http.get("/v1/schedules/s").json()["last_job"] == holder, 20)
    assert mesh.http.post("/v1/schedules/s/run").json()["job"]["id"] == holder
    mesh.http.post(f"/v1/jobs/{holder}/cancel")
    eventually(lambda: mesh.http.get("/v1/schedules/s").json()["last_job"] != holder, 20)
    mesh.http.delete("/v1/schedules/s")


def test_a_sensitive_jobs_key_is_never_shown(mesh):
    answers = [post(mesh, "ann@example.com", sensitive=True) for _ in range(2)]
    assert [(one.status_code, "ann@" in one.text) for one in answers] == [(202, False)] * 2
    schedule = {"every_seconds": 3600, "job": job("ann@example.com", sensitive=True)}
    assert "ann@" not in mesh.http.put("/v1/schedules/secret", json=schedule).raise_for_status().text


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"unique_key": None, "delay_seconds": None, "debounce_seconds": 1}, "debounce_seconds"),
        ({"debounce_seconds": 1}, "debounce_seconds"),
        ({"debounce_max_seconds": 1}, "debounce_max_seconds"),
        ({"delay_seconds": None, "debounce_seconds": 2, "debounce_max_seconds": 1}, "debounce_max_seconds"),
        ({"unique_key": ""}, "unique_key"),
        ({"unique_key": None, "celery": {"app": "search", "signature": "x", "unique": 1}}, "celery.unique"),
    ],
)
def test_options_that_do_not_go_together_are_refused(mesh, options, field):
    refusal = post(mesh, "bad", **options)
    assert (refusal.status_code, field in refusal.text) == (422, True)


def test_a_key_is_refused_where_it_cannot_work(mesh, app):
    step = app.signature("search.reindex", [1, "x"], immutable=True)
    with pytest.raises(Invalid, match="workflow or a canvas"):
        (step | step.clone().set(unique_key="k")).delay()
    with (
        psycopg.connect(mesh.database_url) as theirs,
        app.within(theirs),
        pytest.raises(Invalid, match="after the commit"),
    ):
        send(app, "k", debounce_seconds=1)
