"""What `jobmesh keys limit` allows a client, on each way of submitting."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.ledger_driver import blocked_sessions
from harness.lone_api import validation_errors
from jobmesh import Client, QuotaExceeded
from jobmesh.ledger.access import client_limits

JOB = {"type": "team.any"}


def limited(api, grants=None, **limits):
    http = api.new_client(**grants or {})
    with api.connect() as conn:
        client_limits.change(conn, http.name, **limits)
    return http


def submissions(job):
    return [
        ("/v1/jobs", job),
        ("/v1/jobs/batch", {"jobs": [job]}),
        ("/v1/workflows", {"steps": {"only": job}}),
        ("/v1/schedules/nightly/run", None),
    ]


def post_each(http, key=None, job=JOB):
    return [
        http.post(path, json=body, headers={"Idempotency-Key": key + path} if key else {})
        for path, body in submissions(job)
    ]


def put_schedule(http, job=JOB):
    return http.put("/v1/schedules/nightly", json={"every_seconds": 86_400, "job": job})


def assert_refused(*responses):
    for response in responses:
        assert response.status_code == 429, response.text
        assert int(response.headers["Retry-After"]) >= 1


def jobs_of(api, http):
    return api.sql("SELECT count(*) FROM jobmesh.jobs WHERE client = %s", http.name)[0][0]


@pytest.mark.parametrize("limits", [{"max_waiting": 4}, {"requests_per_second": 0.001}])
def test_past_a_limit_new_work_is_refused_and_a_repeat_is_not(api, http, limits):
    put_schedule(http).raise_for_status()
    firsts = post_each(http, "first")
    assert [one.status_code for one in firsts] == [202] * 4
    with api.connect() as conn:
        client_limits.change(conn, http.name, **limits)
    eventually(lambda: http.post("/v1/jobs", json=JOB).status_code == 429)
    accepted = jobs_of(api, http)

    assert_refused(*post_each(http), *post_each(http, "second"))
    repeats = post_each(http, "first")
    assert [one.status_code for one in repeats] == [202] * 4
    assert repeats[0].json()["id"] == firsts[0].json()["id"]
    assert jobs_of(api, http) == accepted
    api.submit(api.new_client())


def test_concurrent_submissions_fill_the_room_exactly_and_a_start_frees_a_place(api):
    http = limited(api, max_waiting=25)
    unique = api.submit(http, unique_key="one")
    with ThreadPoolExecutor(20) as threads:
        statuses = list(threads.map(lambda _: http.post("/v1/jobs", json=JOB).status_code, range(60)))
    assert sorted(statuses) == [202] * 24 + [429] * 36
    assert api.submit(http, unique_key="one") == unique
    assert_refused(http.post("/v1/jobs", json=JOB | {"unique_key": "two"}))
    api.start(unique)
    assert_refused(http.post("/v1/jobs/batch", json={"jobs": [JOB, JOB]}))
    api.submit(http)
    assert jobs_of(api, http) == 26


def test_request_rate_limits_joining_a_unique_job_but_not_its_repeat(api, http):
    def post(key):
        return http.post("/v1/jobs", json=JOB | {"unique_key": "k"}, headers={"Idempotency-Key": key})

    holder_id = post("created").json()["id"]
    assert post("joined").json()["id"] == holder_id
    with api.connect() as conn:
        client_limits.change(conn, http.name, requests_per_second=0.001)
    eventually(lambda: http.get("/v1/jobs").status_code == 429)
    assert_refused(post("new"))
    assert post("joined").json()["id"] == holder_id


def test_delayed_jobs_and_blocked_steps_wait_too(api):
    http = limited(api, max_waiting=3)
    api.submit(http, delay_seconds=3600)
    http.post("/v1/workflows", json={"steps": {"a": JOB, "b": JOB | {"after": ["a"]}}}).raise_for_status()
    assert_refused(http.post("/v1/jobs", json=JOB))


def test_a_priority_above_the_highest_is_forbidden_and_the_default_is_lowered(api):
    http = limited(api, max_priority=3)
    urgent = JOB | {"priority": 4}
    responses = [*post_each(http, job=urgent)[:3], put_schedule(http, urgent)]
    assert [one.status_code for one in responses] == [403] * 4
    assert http.post("/v1/jobs", json=JOB).json()["priority"] == 3
    assert http.post("/v1/jobs", json=JOB | {"priority": 3}).status_code == 202


def test_a_workers_requests_are_never_counted(api):
    http = limited(api, {"work": ["*"]}, requests_per_second=0.001)
    assert http.get("/v1/jobs").status_code == 200
    assert_refused(http.get("/v1/jobs"))
    for path in ("renew", "finish"):
        assert http.post(f"/v1/work/{path}", json={"jobs": []}).status_code in (200, 422)


def test_past_the_rate_an_event_is_refused_unless_it_is_a_repeat(api, http):
    path = f"/v1/jobs/{api.submit(http)}/events"

    def send(key):
        return http.post(path, json={"name": "paid"}, headers={"Idempotency-Key": key})

    accepted = send("first").raise_for_status()
    with api.connect() as conn:
        client_limits.change(conn, http.name, requests_per_second=0.001)
    eventually(lambda: http.get("/v1/types").status_code == 429)
    assert_refused(send("second"))
    assert send("first").status_code == accepted.status_code
    assert api.sql("SELECT idempotency_key FROM jobmesh.task_events") == [("first",)]


def test_replicas_share_one_allowance(api, http):
    with api.connect() as one, api.connect() as other:
        assert client_limits.take_requests(one, http.name, 0.01, 1) == (1, 0)
        requests, wait_seconds = client_limits.take_requests(other, http.name, 0.01, 1)
    assert requests == 0
    assert 0 < wait_seconds <= 100


def test_the_client_waits_as_it_is_told_even_for_a_call_that_it_would_not_repeat(api):
    http = limited(api, requests_per_second=0.5)
    with Client(api.url, http.key) as client:
        began = time.monotonic()
        client.request("POST", "/v1/jobs", JOB)
        client.request("POST", "/v1/jobs", JOB)
        assert time.monotonic() - began >= 2
    assert jobs_of(api, http) == 2
    with Client(api.url, limited(api, requests_per_second=0.001).key) as client:
        client.submit("team.any")
        with pytest.raises(QuotaExceeded, match=r"0\.001 requests a second") as refusal:
            client.submit("team.any")
    assert refusal.value.retry_after_seconds > 900


def test_one_clients_searches_leave_connections_for_anothers_reads(api, http):
    searcher = api.new_client(admin=True)
    job = api.submit(http)
    with api.connect() as conn, api.connect() as watcher, ThreadPoolExecutor(32) as threads:
        with conn.transaction():
            conn.execute("LOCK jobmesh.audit")  # The searches last until this block ends.
            searches = [threads.submit(searcher.get, "/v1/audit?q=x") for _ in range(32)]
            eventually(lambda: blocked_sessions(watcher))
            for _ in range(20):
                assert http.get(f"/v1/jobs/{job}").status_code == 200
            assert http.get("/v1/jobs?q=x").status_code == 200
            assert blocked_sessions(watcher) == 1
        assert {one.result().status_code for one in searches} == {200}


def jobmesh(api, *words, **env):
    command = [sys.executable, "-m", "jobmesh_cli", *words]
    return subprocess.run(command, env=api.env | env, capture_output=True, text=True, check=True).stdout


def test_the_command_changes_only_the_limits_that_it_is_given(api):
    http = limited(api, max_priority=2, max_waiting=1)
    said = jobmesh(api, "keys", "limit", http.name, "--requests-per-second", "50", "--max-waiting", "0")
    assert "50 requests a second, 0 waiting jobs and priorities up to 2" in said
    assert_refused(http.post("/v1/jobs", json=JOB))
    with api.connect() as conn:
        assert client_limits.change(conn, http.name, reset=True) == client_limits.DEFAULTS


def test_a_client_weighs_its_own_tenants(api, http):
    path = "/v1/tenant-weights"
    jobmesh(api, "tenants", "weight", "a/b", "3", JOBMESH_URL=api.url, JOBMESH_API_KEY=http.key)
    assert api.admin.get(path, params={"client": http.name}).json() == {"weights": {"a/b": 3}}
    other = api.new_client()
    assert other.get(path).json() == {"weights": {}}
    assert (
        other.patch(path, params={"client": http.name}, json={"tenant": "a", "weight": 2}).status_code == 403
    )
    assert "weight" in validation_errors(http.patch(path, json={"tenant": "a/b", "weight": 0}))
    http.patch(path, json={"tenant": "a/b", "weight": 1}).raise_for_status()
    assert http.get(path).json() == {"weights": {}}
