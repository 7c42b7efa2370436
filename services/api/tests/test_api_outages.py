from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import servers
from harness.waiting import eventually

# The driver itself gives a frozen server 20 seconds.
PROMPT_SECONDS = 15


@pytest.mark.parametrize("fault", ["freeze", "destroy"])
def test_without_postgresql_every_request_gets_a_prompt_503(api, http, fault):
    job = api.submit(http)
    postgres = servers.postgres()
    with ThreadPoolExecutor(40) as pool:
        waiting = pool.submit(http.post, "/v1/jobs", json={"type": "team.any"}, headers={"Prefer": "wait=50"})
        eventually(lambda: len(http.get("/v1/jobs").json()["jobs"]) == 2)
        try:
            getattr(postgres, fault)()
            calls = [pool.submit(http.post, "/v1/jobs", json={"type": "team.any"}) for _ in range(15)]
            calls += [pool.submit(http.get, f"/v1/jobs/{job}") for _ in range(15)]
            for response in (call.result() for call in calls):
                assert (response.status_code, response.headers["retry-after"]) == (503, "2")
                assert response.elapsed.total_seconds() < PROMPT_SECONDS
            assert (http.get("/readyz").status_code, http.get("/healthz").status_code) == (503, 200)
            assert waiting.result().status_code == 202
        finally:
            servers.postgres()
    eventually(lambda: http.post("/v1/jobs", json={"type": "team.any"}).status_code == 202)
    eventually(lambda: http.get("/readyz").status_code == 200)


def test_a_slow_statement_is_no_outage(api, http):
    job = api.submit(http)
    with ThreadPoolExecutor(1) as pool, api.connect() as conn:
        with conn.transaction():
            conn.execute("SELECT FROM jobmesh.jobs WHERE id = %s FOR UPDATE", [job])
            answer = pool.submit(http.post, f"/v1/jobs/{job}/cancel")
            blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '1.5 s'"
            eventually(lambda: api.sql(blocked))
        assert answer.result().json()["state"] == "cancelled"


def test_shutdown_ends_waits_and_streams(api, http):
    job = api.submit(http)
    with ThreadPoolExecutor(1) as pool, http.stream("GET", f"/v1/jobs/{job}/events") as stream:
        waiting = pool.submit(http.post, "/v1/jobs", json={"type": "team.any"}, headers={"Prefer": "wait=50"})
        eventually(lambda: len(http.get("/v1/jobs").json()["jobs"]) == 2)
        api.process.ask_to_stop()
        assert stream.read().count(b"event: state") == 1
        assert waiting.result().status_code == 202
    assert api.process.wait(PROMPT_SECONDS) == 0
    api.process.start()


def test_a_request_that_outlasts_the_grace_period_gets_a_503(api, http):
    api.process.env["JOBMESH_GRACE_SECONDS"] = "1"
    api.process.restart()
    job = api.submit(http)
    with ThreadPoolExecutor(1) as pool, api.connect() as conn, conn.transaction():
        conn.execute("SELECT FROM jobmesh.jobs WHERE id = %s FOR UPDATE", [job])
        answer = pool.submit(http.post, f"/v1/jobs/{job}/cancel")
        eventually(lambda: api.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        api.process.ask_to_stop()
        assert (answer.result().status_code, answer.result().headers["retry-after"]) == (503, "2")
    assert api.process.wait() == 0
    api.process.start()
