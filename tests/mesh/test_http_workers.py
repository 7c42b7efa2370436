"""The protocol of workers over HTTP, spoken by hand to one mesh. Each test has a queue of its own."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from harness import eventually, ledger_driver, start_mesh
from harness.lone_api import validation_errors
from jobmesh.errors import Misconfigured
from jobmesh.ledger.access import clients
from jobmesh.ledger.jobs import outcomes

_numbers = count(1)


@pytest.fixture(scope="module")
def mesh():
    with start_mesh(lease_seconds=30) as mesh:
        yield mesh


class Queue:
    """A new queue with one type of the same name, and a key that may work on it."""

    def __init__(self, mesh):
        self.mesh, self.name = mesh, f"http{next(_numbers)}"
        self.http = mesh.new_client(self.name, work=[self.name])
        assert self.register(self.name).json()["queue"] == self.name

    def register(self, name, **fields):
        return self.http.put(f"/v1/types/{name}", json={"queue": self.name, **fields})

    def submit(self, args=None, **options):
        return self.mesh.submit(self.name, args, **options)["id"]

    def ask(self, wait=30, headers=None, **fields):
        body = {"queue": self.name, "types": [self.name], "worker": "one", **fields}
        return self.http.post(
            "/v1/work/claim", json=body, headers={"Prefer": f"wait={wait}", **(headers or {})}
        )

    def claim(self, wait=30, **fields):
        return self.ask(wait, **fields).raise_for_status().json()["jobs"]

    def renew(self, job, **fields):
        body = {"jobs": [{"token": job["token"], **fields}]}
        return self.http.post("/v1/work/renew", json=body).raise_for_status().json()["stop"]

    def finish(self, job, **fields):
        body = {"jobs": [{"token": job["token"], **fields}]}
        return self.http.post("/v1/work/finish", json=body).raise_for_status().json()["refused"]

    def figures(self):
        return next(
            one for one in self.mesh.http.get("/v1/queues").json()["queues"] if one["name"] == self.name
        )

    def outcomes(self, job):
        return [attempt["outcome"] for attempt in self.mesh.job(job)["attempts"]]

    def lose(self, job):
        """Let a job's lease run out now."""
        with self.mesh.connect() as conn:
            [(now,)] = conn.execute("SELECT now() + interval '1 hour'")
            token = ledger_driver.row(conn, job["id"])["token"]
            outcomes.record(
                conn, [outcomes.Outcome(job["id"], token, "lost", False)], ledger_driver.LEASE, now
            )


@pytest.fixture
def queue(mesh):
    return Queue(mesh)


NO = {"type": "Refused", "message": "no"}


def test_a_job_is_claimed_renewed_and_finished_once(mesh, queue):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(queue.claim, max_jobs=5)
        eventually(lambda: queue.figures()["slots"] == 5)
        submitted = queue.submit({"n": 2**70})
        [job] = waiting.result()
    assert (job["id"], job["args"], job["attempt"], job["lease_seconds"]) == (submitted, {"n": 2**70}, 1, 30)
    assert queue.renew(job, progress=40, log=[{"message": "nul \0"}]) == []
    assert (mesh.job(job)["state"], mesh.job(job)["progress"]) == ("running", 40)
    assert queue.finish(job, result={"ok": "\0"}) == []
    assert queue.finish(job, result="again") == queue.renew(job) == [job["token"]]
    ended = mesh.job(job)
    assert (ended["state"], ended["result"], ended["attempts"][0]["worker"]) == (
        "succeeded",
        {"ok": "\0"},
        "one",
    )
    assert "nul" in mesh.http.get(f"/v1/jobs/{submitted}/logs").text
    assert mesh.metric("api", "jobmesh_attempts_total", queue=queue.name, outcome="succeeded") == 1
    assert mesh.metric("api", "jobmesh_job_wait_seconds_count", queue=queue.name) == 1


def test_retries_end_in_a_dead_letter_and_no_message_is_published(mesh, queue):
    job = queue.submit(max_attempts=2)
    queue.finish(*queue.claim(), retry_in_seconds=0)
    for retries in (0, 1):
        [claimed] = queue.claim()
        assert (claimed["retries"], claimed["max_attempts"]) == (retries, 2)
        queue.finish(claimed, error=NO, retry_in_seconds=0.01)
    assert queue.outcomes(job) == ["snoozed", "retried", "failed"]
    assert mesh.job(job)["error"].items() >= NO.items()
    eventually(lambda: mesh.metric("dispatcher", "jobmesh_dead_letters_total", queue=queue.name) == 1)
    assert mesh.metric("dispatcher", "jobmesh_broker_messages", queue=queue.name) == 0


def test_a_repeated_claim_gets_the_same_attempts(queue):
    first, second = queue.submit(), queue.submit()
    [job] = queue.claim(headers={"Idempotency-Key": "a"})
    assert queue.claim(headers={"Idempotency-Key": "a"}) == [job]
    assert (job["id"], job["attempt"]) == (first, 1)
    assert [job["id"] for job in queue.claim(headers={"Idempotency-Key": "a"}, worker="two")] == [second]


def test_waiting_copies_of_one_claim_start_one_job(queue):
    with ThreadPoolExecutor() as threads:
        copies = [threads.submit(queue.claim, headers={"Idempotency-Key": "a"}) for _ in range(4)]
        eventually(lambda: queue.figures()["workers"])
        queue.mesh.http.post("/v1/jobs/batch", json={"jobs": [{"type": queue.name}] * 4}).raise_for_status()
        [job], *other_responses = (copy.result() for copy in copies)
    assert other_responses == [[job]] * 3
    assert queue.finish(job) == []
    assert queue.claim(headers={"Idempotency-Key": "a"}) == []
    assert len(queue.claim(headers={"Idempotency-Key": "b"})) == 1


def test_a_lost_attempt_spends_no_retry_and_its_token_is_refused(mesh, queue):
    queue.submit(max_attempts=1)
    [lost] = queue.claim()
    queue.lose(lost)
    [again] = queue.claim()
    assert (again["attempt"], again["retries"]) == (2, 0)
    assert (queue.finish(lost, result=1), queue.finish(again, result=2)) == ([lost["token"]], [])
    assert mesh.job(again)["result"] == 2


def test_a_claim_whose_worker_hung_up_takes_no_job(queue):
    body = {"queue": queue.name, "types": [queue.name], "worker": "gone"}
    with pytest.raises(httpx.ReadTimeout):
        queue.http.post("/v1/work/claim", json=body, headers={"Prefer": "wait=60"}, timeout=1)
    job = queue.submit()
    assert [one["id"] for one in queue.claim(wait=20)] == [job]


def test_a_job_that_keeps_losing_its_worker_runs_alone(queue):
    poison = queue.submit(priority=9)
    queue.lose(*queue.claim())
    [second] = queue.claim()
    queue.submit()
    [neighbour] = queue.claim()
    queue.lose(second)
    queue.submit()
    assert queue.claim(wait=1, max_jobs=5) == []
    queue.finish(neighbour)
    [alone] = queue.claim(max_jobs=5)
    assert (alone["id"], queue.claim(wait=1, max_jobs=5)) == (poison, [])
    queue.finish(alone)
    assert len(queue.claim(max_jobs=5)) == 1


def test_cancellation_and_time_limits_stop_a_job(mesh, queue):
    queue.submit()
    [job] = queue.claim()
    with ThreadPoolExecutor() as threads:
        threads.submit(mesh.http.post, f"/v1/jobs/{job['id']}/cancel")
        eventually(lambda: queue.renew(job) == [job["token"]])
        assert queue.finish(job, error=NO, retry_in_seconds=1) == []
    assert (mesh.job(job)["state"], queue.outcomes(job)) == ("cancelled", ["cancelled"])

    queue.submit(timeout_seconds=0.1)
    [job] = queue.claim()
    assert mesh.wait(job, "dead")["error"]["type"] == "TimeLimitExceeded"
    assert queue.renew(job) == queue.finish(job) == [job["token"]]


def test_pause_priority_tenants_and_keys_apply(mesh, queue):
    def run_next():
        [job] = queue.claim()
        queue.finish(job)
        return job

    mesh.http.patch(f"/v1/queues/{queue.name}", json={"paused": True}).raise_for_status()
    for tenant in "aaab":
        queue.submit(tenant=tenant)
    urgent = queue.submit(priority=9, tenant="c")
    assert queue.claim(wait=0.5) == []
    mesh.http.patch(f"/v1/queues/{queue.name}", json={"paused": False})
    assert run_next()["id"] == urgent
    assert "b" in [run_next()["tenant"] for _ in range(4)][:3]

    keyed = [queue.submit(concurrency_key="k") for _ in range(2)]
    [first] = queue.claim(max_jobs=5)
    assert queue.claim(wait=0.5, max_jobs=5) == []
    queue.finish(first)
    assert [first["id"], run_next()["id"]] == keyed


def test_a_rate_limit_holds_across_claims(mesh, queue):
    mesh.http.patch(f"/v1/types/{queue.name}", json={"rate_limit_per_second": 0.01}).raise_for_status()
    for _ in range(3):
        queue.submit()
    assert len(queue.claim(max_jobs=5)) == 1
    assert queue.claim(wait=1, max_jobs=5, worker="two") == []


def test_a_busy_workers_backlog_does_not_block_another_type(mesh, queue):
    other = queue.register(f"{queue.name}.other").json()["name"]
    mesh.http.post("/v1/jobs/batch", json={"jobs": [{"type": queue.name}] * 200}).raise_for_status()
    assert len(queue.claim()) == 1
    job = mesh.submit(other)
    assert [one["id"] for one in queue.claim(types=[other], worker="two")] == [job["id"]]


def test_concurrent_claims_share_no_job(mesh, queue):
    mesh.http.post("/v1/jobs/batch", json={"jobs": [{"type": queue.name}] * 300}).raise_for_status()
    claimed, deadline = [], time.monotonic() + 50

    def work(name):
        while len(claimed) < 300 and time.monotonic() < deadline:
            claimed.extend(job["id"] for job in queue.claim(wait=0.2, worker=name, max_jobs=20))

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, "abcd"))
    assert len(claimed) == len(set(claimed)) == 300


def test_leaving_hands_jobs_back(queue):
    job = queue.submit()
    queue.claim()
    queue.http.post("/v1/work/leave", json={"queue": queue.name, "worker": "one"}).raise_for_status()
    assert (queue.outcomes(job), queue.figures()["workers"]) == (["released"], 0)


def test_a_bad_result_fails_alone_and_a_sensitive_job_keeps_its_secret(mesh, queue):
    queue.submit(), queue.submit(), queue.submit({"code": "hunter22"}, sensitive=True)
    large, good, secret = (queue.claim()[0] for _ in range(3))
    error = {"type": "Error", "message": "bad hunter22", "traceback": "at hunter22"}
    jobs = [
        {"token": large["token"], "result": "x" * 2**23},
        {"token": good["token"], "result": 1},
        {"token": good["token"], "result": 2},
        {"token": secret["token"], "error": error, "log": [{"message": "hunter22"}]},
        {"token": "nonsense \0"},
    ]
    assert queue.http.post("/v1/work/finish", json={"jobs": jobs}).json() == {"refused": ["nonsense \0"]}
    assert (mesh.job(large)["error"]["type"], mesh.job(good)["result"]) == ("NotStorable", 1)
    assert mesh.job(secret)["error"]["message"] == "bad [hidden]"
    assert "hunter22" not in str(mesh.job(secret)) + mesh.http.get(f"/v1/jobs/{secret['id']}/logs").text


def test_large_arguments_come_a_few_at_a_time(queue):
    jobs = {queue.submit({"text": "x" * 5_000_000}) for _ in range(2)}
    assert {job["id"] for _ in jobs for [job] in [queue.claim(max_jobs=10)]} == jobs


def test_an_attempt_reads_and_writes_only_its_jobs_files(mesh, queue):
    owner = mesh.new_client(types=["*"])
    given, other = (owner.post("/v1/files", content=b"in").json()["id"] for _ in range(2))
    owner.post("/v1/jobs", json={"type": queue.name, "args": {"file": given}})
    [job] = queue.claim()
    token = {"Jobmesh-Token": job["token"]}
    kept, dropped = (
        queue.http.post("/v1/work/files", content=b"out", headers=token).json() for _ in range(2)
    )
    answers = [queue.http.get(f"/v1/work/files/{file}", headers=token) for file in (given, kept["id"], other)]
    assert [answer.is_success and answer.content for answer in answers] == [b"in", b"out", False]
    assert owner.get(f"/v1/files/{kept['id']}").status_code == 404
    queue.finish(job, result={"files": [kept]})
    assert owner.get(f"/v1/files/{kept['id']}/content").content == b"out"
    assert owner.get(f"/v1/files/{dropped['id']}").status_code == 404
    assert queue.http.get(f"/v1/work/files/{given}", headers=token).status_code == 409


def test_a_key_reaches_only_its_own_queue(mesh, queue):
    stranger, submitter = Queue(mesh), mesh.new_client(types=["*"])
    queue.submit()
    [job] = queue.claim()
    assert stranger.renew(job) == stranger.finish(job) == [job["token"]]
    assert stranger.ask(queue=queue.name).status_code == 403
    assert (
        stranger.http.post("/v1/work/leave", json={"queue": queue.name, "worker": "one"}).status_code == 403
    )
    assert stranger.http.post("/v1/work/files", headers={"Jobmesh-Token": job["token"]}).status_code == 409
    assert submitter.post("/v1/work/finish", json={"jobs": [{"token": job["token"]}]}).status_code == 403
    assert queue.http.get(f"/v1/jobs/{job['id']}").status_code == 404
    assert queue.http.post("/v1/jobs", json={"type": queue.name}).status_code == 403
    assert mesh.job(job)["state"] == "running"


def test_a_withdrawn_grant_ends_a_waiting_claim(mesh, queue):
    with ThreadPoolExecutor() as threads, mesh.connect() as conn:
        waiting = threads.submit(queue.ask)
        eventually(lambda: queue.figures()["workers"])
        clients.save(conn, queue.name)
        eventually(lambda: queue.http.post("/v1/work/renew", json={"jobs": []}).status_code == 403)
        queue.submit()
        assert waiting.result().status_code == 403


def test_no_type_or_queue_is_taken_over(mesh, queue):
    with mesh.connect() as conn:
        ledger_driver.register(conn, "billing", {"billing.charge": {}})
        with pytest.raises(Misconfigured, match="belongs to workers over HTTP"):
            ledger_driver.register(conn, queue.name, {"late": {}})
    names = ("email.send", "billing.charge", Queue(mesh).name, "billing:billing.charge")
    assert [queue.register(name).status_code for name in names] == [409, 409, 409, 422]
    everywhere = mesh.new_client(work=["*"])
    for taken in ("billing", "email"):
        assert everywhere.put("/v1/types/new", json={"queue": taken}).status_code == 409
        claim = {"queue": taken, "types": ["billing.charge"], "worker": "w"}
        assert everywhere.post("/v1/work/claim", json=claim).status_code == 409

    with mesh.connect() as conn:
        ledger_driver.register(conn, "newcomer", {queue.name: {}})
    mesh.http.get("/v1/types")
    assert mesh.submit(queue.name)["queue"] == queue.name


def test_a_schema_is_checked_and_then_checks_jobs(mesh, queue):
    for bad in ({"type": "text"}, {"$ref": "#"}, {"items": {"$ref": "#/absent"}}, {"pattern": "("}):
        assert validation_errors(queue.register(queue.name, schema=bad))
    schema = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}
    assert queue.register(queue.name, schema=schema).json()["schema"] == schema
    refused = mesh.http.post("/v1/jobs", json={"type": queue.name, "args": {"n": "one"}})
    assert list(validation_errors(refused)) == ["args.n"]
    assert mesh.http.delete(f"/v1/queues/{queue.name}").status_code == 204
    assert mesh.http.post("/v1/jobs", json={"type": queue.name}).status_code == 422


def test_jobs_run_while_the_dispatcher_has_no_broker(mesh, queue):
    mesh.processes["dispatcher"].kill(stay_down=True)
    cut_off = mesh.add_dispatcher(env={"JOBMESH_BROKER_URL": f"{mesh.broker_url}-absent"}, wait=False)
    try:
        job = queue.submit()
        queue.finish(*queue.claim(wait=55))
        assert mesh.job(job)["state"] == "succeeded"
        assert mesh.metric(cut_off.name, "jobmesh_broker_up") == 0
    finally:
        cut_off.kill(stay_down=True)
        mesh.processes["dispatcher"].start()
