"""A repeated request gets the job of its first copy, also if that copy joined a unique or debounced job."""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import node
from harness.lone_api import validation_errors
from jobmesh import Client

DEBOUNCE = {"debounce_seconds": 600}


def build_job(version, **options):
    return {"type": "team.any", "args": {"version": version}, "unique_key": "k"} | options


def post_job(http, key, version, **options):
    return http.post("/v1/jobs", json=build_job(version, **options), headers={"Idempotency-Key": key})


def submit_version(http, version, via="key", **options):
    """Submit the request for `version`, which is the same request each time, and return its job."""
    key = f"{http.name}-{version}"
    if via == "batch":
        body = {
            "jobs": [{"type": "billing.charge", "args": {"invoice_id": key}}, build_job(version, **options)]
        }
        response = http.post("/v1/jobs/batch", json=body, headers={"Idempotency-Key": key})
        return response.raise_for_status().json()["jobs"][1]
    if via == "id":
        return http.post("/v1/jobs", json=build_job(version, id=key, **options)).raise_for_status().json()
    return post_job(http, key, version, **options).raise_for_status().json()


def list_versions(api, http):
    query = "SELECT args -> 'version' FROM jobmesh.jobs WHERE client = %s AND type = 'team.any' ORDER BY seq"
    return [version for (version,) in api.sql(query, http.name)]


def list_digests(api, http):
    query = "SELECT args_digest FROM jobmesh.unique_requests WHERE client = %s ORDER BY created_at"
    return [digest for (digest,) in api.sql(query, http.name)]


@pytest.mark.parametrize("via", ["key", "id", "batch"])
def test_repeat_does_not_restore_older_debounced_arguments(api, http, via):
    jobs = [submit_version(http, version, via, **DEBOUNCE) for version in (1, 2, 3, 2, 1)]
    assert {job["id"] for job in jobs} == {jobs[0]["id"]}
    assert [job["existed"] for job in jobs] == [False, True, True, True, False]
    assert jobs[-1]["run_at"] == jobs[2]["run_at"]
    assert list_versions(api, http) == [3]


@pytest.mark.parametrize("via", ["key", "id", "batch"])
@pytest.mark.parametrize("options", [{}, DEBOUNCE])
def test_repeat_after_joined_job_ended_returns_that_job(api, http, via, options):
    holder_id = submit_version(http, 1, via, **options)["id"]
    submit_version(http, 2, via, **options)
    api.finish(holder_id)
    newer_id = submit_version(http, 3, via, **options)["id"]
    repeat = submit_version(http, 2, via, **options)
    assert (repeat["id"], repeat["state"], repeat["existed"]) == (holder_id, "succeeded", True)
    assert http.get(f"/v1/jobs/{newer_id}").json()["args"] == {"version": 3}


@pytest.mark.parametrize("change", [{"args": {}}, {"priority": 1}, {"unique_key": "l"}, {"unique_key": None}])
def test_joined_key_or_id_is_refused_for_another_body(api, http, change):
    submit_version(http, 1)
    post_job(http, "key", 2).raise_for_status()
    post_job(http, "other", 2, id=http.name).raise_for_status()
    assert "Idempotency-Key" in validation_errors(post_job(http, "key", 2, **change))
    assert post_job(http, "other", 2, id=http.name, **change).status_code == 409
    assert list_versions(api, http) == [1]


def test_joined_id_belongs_to_its_client(api, http):
    holder_id, other_http = submit_version(http, 1)["id"], api.new_client()
    post_job(http, "key", 2, id=http.name).raise_for_status()
    assert post_job(other_http, "key", 2, id=http.name).json()["id"] == http.name
    assert post_job(http, "key", 2, id=http.name).json()["id"] == holder_id


def test_concurrent_copies_on_two_replicas_debounce_once(api, http):
    urls = [api.url, api.start_replica()] * 6

    def post_copy(url, version):
        body, headers = build_job(version, **DEBOUNCE), {"Idempotency-Key": str(version)}
        return http.post(f"{url}/v1/jobs", json=body, headers=headers).raise_for_status().json()

    with ThreadPoolExecutor(len(urls)) as threads:
        for version in range(5):
            jobs = list(threads.map(post_copy, urls, [version] * len(urls)))
            assert len({(job["id"], job["existed"], job["run_at"]) for job in jobs}) == 1
    assert list_versions(api, http) == [4]


def test_digests_are_erased_with_sensitive_arguments_and_records_with_the_job(api, http):
    holder_id = submit_version(http, 1, sensitive=True)["id"]
    post_job(http, "key", 2, sensitive=True).raise_for_status()
    assert post_job(http, "key", 3, sensitive=True).status_code == 422
    api.finish(holder_id)
    assert list_digests(api, http) == [None, None]
    assert post_job(http, "key", 3, sensitive=True).json()["id"] == holder_id
    http.delete(f"/v1/jobs/{holder_id}").raise_for_status()
    assert list_digests(api, http) == []


def test_sensitive_call_that_joins_ordinary_job_stores_no_digest(api, http):
    holder_id = api.submit(http, unique_key="k")
    assert submit_version(http, 2, sensitive=True)["id"] == holder_id
    assert list_digests(api, http) == [None]


def test_ordinary_call_that_joins_sensitive_job_is_compared_until_the_erasure(api, http):
    holder_id = api.submit(http, unique_key="k", sensitive=True)
    assert post_job(http, "key", 2, **DEBOUNCE).json()["id"] == holder_id
    assert "Idempotency-Key" in validation_errors(post_job(http, "key", 3, **DEBOUNCE))
    api.finish(holder_id)
    assert list_digests(api, http) == [None]


def test_repeated_manual_run_of_schedule_returns_joined_job(api, http):
    holder_id = submit_version(http, 1)["id"]
    http.put("/v1/schedules/s", json={"every_seconds": 86_400, "job": build_job(2)}).raise_for_status()
    first = http.post("/v1/schedules/s/run", headers={"Idempotency-Key": "run"})
    api.finish(holder_id)
    repeat = http.post("/v1/schedules/s/run", headers={"Idempotency-Key": "run"})
    assert [response.json()["job"]["id"] for response in (first, repeat)] == [holder_id] * 2
    assert list_versions(api, http) == [1]


def test_python_client_retry_returns_joined_job(api, http):
    holder_id = submit_version(http, 1)["id"]

    def finish_job_and_lose_response(_):
        client._http.event_hooks = {}
        api.finish(holder_id)
        raise httpx.ReadError("connection closed")

    with Client(api.url, http.key) as client:
        client._http.event_hooks = {"response": [finish_job_and_lose_response]}
        job = client.submit("team.any", unique_key="k")
    assert (job.id, job.state, job.existed) == (holder_id, "succeeded", True)


def test_typescript_client_retry_returns_joined_job(api, http):
    node.build()
    holder_id = submit_version(http, 1)["id"]
    script = """
        const { Jobmesh } = require("./dist");
        const client = new Jobmesh(), send = fetch;
        globalThis.fetch = async (...request) => {
          globalThis.fetch = send;
          await client.cancel((await (await send(...request)).json()).id);
          return new Response("", { status: 502 });
        };
        client.submit("team.any", {}, { unique_key: "k" }).then((job) => console.log(JSON.stringify(job)));
    """
    env = api.env | {"JOBMESH_URL": api.url, "JOBMESH_API_KEY": http.key}
    job = json.loads(subprocess.check_output(["node", "-e", script], cwd=node.CLIENT, env=env))
    assert (job["id"], job["state"], job["existed"]) == (holder_id, "cancelled", True)


@pytest.mark.parametrize("seed", range(3))
def test_repeat_returns_first_job_and_changes_no_arguments(api, http, seed):
    rng, first_copies = random.Random(seed), {}
    for step in range(40):
        if first_copies and rng.random() < 0.5:
            version = rng.choice(list(first_copies))
            options, first_job = first_copies[version]
            expected_versions = list_versions(api, http)
            job = submit_version(http, version, **options)
            assert (job["id"], job["existed"]) == (first_job["id"], first_job["existed"])
            assert list_versions(api, http) == expected_versions
        else:
            options = {"via": rng.choice(["key", "id", "batch"]), "unique_key": rng.choice("kl")}
            options |= rng.choice([{}, DEBOUNCE])
            job = submit_version(http, step, **options)
            first_copies[step] = options, job
        if job["finished_at"] is None and rng.random() < 0.3:
            api.finish(job["id"], rng.choice(["succeeded", "failed"]))
