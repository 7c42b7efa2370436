"""Each test runs with `Client` and with `AsyncClient`."""

import asyncio
import inspect
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from jobmesh import AsyncClient, Client, errors


class Blocking:
    """An `AsyncClient` behind the interface of `Client`."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        def call(*args, **kwargs):
            outcome = getattr(self._client, name)(*args, **kwargs)
            return self._each(outcome) if inspect.isasyncgen(outcome) else self._runner.run(outcome)

        return call

    def _each(self, items):
        async def following():
            return await anext(items, None)

        while item := self._runner.run(following()):
            yield item


@pytest.fixture(params=["sync", "async"])
def connect(request, api, http, monkeypatch):
    monkeypatch.setenv("JOBMESH_URL", api.url)
    monkeypatch.setenv("JOBMESH_API_KEY", http.key)
    made = []

    def connect(**options):
        made.append(
            Client(**options) if request.param == "sync" else Blocking(AsyncClient(**options), runner)
        )
        return made[-1]

    with asyncio.Runner() as runner:
        yield connect
        for client in made:
            client.close()


@contextmanager
def losing_replies(http, count):
    """A proxy that passes every POST on, and hangs up on the first `count` instead of answering."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            replies.append(http.post(self.path, content=body, headers=dict(self.headers)))
            if len(replies) > count:
                self.send_response(replies[-1].status_code)
                self.end_headers()
                self.wfile.write(replies[-1].content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", replies
        finally:
            server.shutdown()


def test_a_job_from_submission_to_deletion(api, http, connect):
    client = connect()
    expiry = datetime(2100, 1, 1, tzinfo=UTC)
    job = client.submit("team.any", {"n": 2**80}, tags=["a"], expires_at=expiry, id=f"a+b@c={http.name}")
    assert (job.args, job.expires_at, client.get(job.id)) == ({"n": 2**80}, expiry, job)
    with pytest.raises(TimeoutError):
        client.wait(job, timeout_seconds=0.1)
    assert client.cancel(job).state == "cancelled"
    assert client.replay(job).state == "queued"
    api.finish(
        job.id, result=[2**80], log=[{"time": "2030-01-01T00:00:00Z", "level": "info", "message": "hi"}]
    )
    assert client.wait(job).result == [2**80]
    assert [line.message for line in client.logs(job)] == ["hi"]
    client.delete(job)
    with pytest.raises(errors.NotFound):
        client.get(job)


def test_a_list_runs_through_its_pages(connect):
    client = connect()
    jobs = client.batch({"type": "team.any", "tags": [str(n % 2)]} for n in range(450))
    listed = client.list(tag="0", since=jobs[0].created_at)
    assert [dict(job) for job in listed] == [dict(job, summary=None) for job in jobs[::2][::-1]]
    assert len(client.request("GET", "/v1/jobs?limit=3")["jobs"]) == 3


def test_progress_goes_on_through_a_restart_of_the_api(api, connect):
    client = connect(retry_seconds=120)
    job = client.submit("team.any")
    token = api.start(job.id)
    changes = client.progress(job)
    assert next(changes).state == "running"
    api.report(job.id, token, 30, status={"state": "READING", "meta": "a\u2028b"})
    assert next(changes).status.meta == "a\u2028b"
    api.process.kill()
    api.finish(job.id, token=token)
    api.process.start(wait=False)
    assert [change.state for change in changes] == ["succeeded"]


def test_files_go_up_and_down(connect, tmp_path):
    client = connect()
    source = tmp_path / "résumé 1&2.bin"
    source.write_bytes(bytes(range(256)) * 10_000)
    file = client.upload(source)
    assert (file.name, file.size) == (source.name, 2_560_000)
    assert client.download({"id": file.id}, tmp_path / "copy").read_bytes() == source.read_bytes()
    assert client.read(client.upload(b"short", "a.txt")) == b"short"
    with pytest.raises(errors.NotFound):
        client.download("file_" + "0" * 32, tmp_path / "absent")
    assert {path.name for path in tmp_path.iterdir()} == {source.name, "copy"}


def test_refusals_are_jobmesh_errors(connect):
    client = connect()
    with pytest.raises(errors.Invalid) as refused:
        client.submit("billing.charge", {"cents": 1})
    assert refused.value.fields == {"args.invoice_id": "is required"}
    with pytest.raises(errors.Conflict):
        client.replay(client.submit("team.any"))
    with pytest.raises(errors.Forbidden):
        connect(api_key="wrong").get("a")
    with pytest.raises(errors.Misconfigured, match="JOBMESH_URL"):
        connect(url="jobs.example.com")


def test_a_lost_reply_makes_no_second_job(connect, http):
    with losing_replies(http, 1) as (url, replies):
        job = connect(url=url).submit("team.any")
    assert len(replies) == 2
    assert [found.id for found in connect().list()] == [job.id]


def test_retries_end_and_spare_what_is_unsafe_to_repeat(connect, http):
    job = connect().submit("team.any")
    with losing_replies(http, 100) as (url, replies):
        with pytest.raises(errors.Outage):
            connect(url=url).replay(job)
        assert len(replies) == 1
        with pytest.raises(errors.Outage):
            connect(url=url, retry_seconds=0.1).submit("team.any")
        assert len(replies) > 2


def test_the_two_clients_have_the_same_methods():
    def methods(client):
        public = (name for name in dir(client) if not name.startswith("_"))
        signatures = {name: inspect.signature(getattr(client, name)) for name in public}
        # Compared as text, because each generic method has type parameters of its own.
        return {name: list(map(str, signature.parameters.values())) for name, signature in signatures.items()}

    assert methods(Client) == methods(AsyncClient)


def test_a_client_imports_no_server_or_worker_code():
    code = "import sys; from jobmesh import Client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"celery", "psycopg", "fastapi"} & set(loaded.split())
