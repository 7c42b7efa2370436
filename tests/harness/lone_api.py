"""An API on PostgreSQL with no broker, dispatcher or worker. The test moves jobs on through the ledger."""

import json
import secrets
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from harness import ledger_driver, servers
from jobmesh.ledger.access import clients, keys
from jobmesh.ledger.connection import connect
from jobmesh.ledger.durable.task_steps import TaskStep
from jobmesh.ledger.jobs import claims, outcomes
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows.waiting import Wait
from jobmesh_cli.stack.home import Home
from jobmesh_cli.stack.service import Service

LEASE = timedelta(minutes=5)
# Past its limit of idle connections, or their age, httpx may close one that another thread has just taken.
POOL = httpx.Limits(max_connections=100, max_keepalive_connections=100, keepalive_expiry=60)

CHARGE_SCHEMA = {
    "type": "object",
    "properties": {"invoice_id": {"type": "string"}, "cents": {"type": "integer"}},
    "required": ["invoice_id"],
    "additionalProperties": False,
    "x-positional": ["invoice_id", "cents"],
}


@contextmanager
def start_api(**settings):
    """Run an API that knows the built-in types, `billing.charge`, and `team.any`, which takes anything."""
    with ExitStack() as cleanup:
        yield LoneApi(cleanup, **settings)


def validation_errors(response):
    """Assert that the response is a 422, and return its message for each field."""
    assert response.status_code == 422, response.text
    assert response.headers["content-type"] == "application/problem+json"
    return {error["field"]: error["message"] for error in response.json()["errors"]}


class LoneApi:
    """An API process on a new database, with methods that do a worker's part through the ledger."""

    def __init__(self, cleanup, **settings):
        self._cleanup = cleanup
        self._numbers = count(1)
        self.database_url = cleanup.enter_context(servers.fresh_database())
        home = Home(Path(cleanup.enter_context(TemporaryDirectory(prefix="jobmesh-api-"))))
        cleanup.callback(home.close)
        self._home = home
        self.maildir = home.folder / "maildir"
        self.env = servers.clean_environment(
            JOBMESH_DATABASE_URL=self.database_url,
            JOBMESH_FILES_URL=str(home.folder / "files"),
            JOBMESH_MAILDIR=str(self.maildir),
            **settings,
        )
        self.process, self.url = self._start_process("api")
        self.register("team.any", "team", {"type": "object"})
        self.register("billing.charge", "billing", CHARGE_SCHEMA)
        self.admin = self.new_client(admin=True)

    def _start_process(self, name):
        port = self._home.port(name)
        process = Service(
            name, ["api", "--port", str(port)], home=self._home, env=self.env, cwd=None, port=port
        )
        self._cleanup.callback(process.destroy)
        process.start()
        return process, f"http://127.0.0.1:{port}"

    def start_replica(self):
        """Start a second API process on the same ledger, and return its URL."""
        return self._start_process("replica")[1]

    def connect(self):
        """Open a connection to the ledger, for `with`."""
        return connect(self.database_url)

    def sql(self, statement, *parameters):
        """Run a statement and return its rows, if it has any."""
        with self.connect() as conn:
            cursor = conn.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def register(self, name, queue, schema):
        """Register a job type, as a starting worker would."""
        with self.connect() as conn:
            ledger_driver.register(conn, queue, {name: schema})

    def new_client(self, name=None, **grants):
        """Return an `httpx.Client` with a new client's `name` and `key`, by default granted every type."""
        name = name or f"client{next(self._numbers)}"
        with self.connect() as conn:
            clients.save(conn, name, **(grants or {"types": ["*"]}))
            key = keys.create(conn, name)
        headers = {"Authorization": f"Bearer {key}"}
        http = httpx.Client(base_url=self.url, headers=headers, timeout=60, limits=POOL, trust_env=False)
        http.name, http.key = name, key
        return self._cleanup.enter_context(http)

    def submit(self, http, type="team.any", args=None, **options):
        """Submit a job and return its id."""
        response = http.post("/v1/jobs", json={"type": type, "args": args or {}, **options})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def start(self, job_id):
        """Claim a job as a worker would, and return the attempt's token."""
        token = secrets.randbits(62)
        [(dispatch,)] = self.sql(
            "UPDATE jobmesh.jobs SET state = 'queued', marked_at = now() WHERE id = %s RETURNING dispatch",
            job_id,
        )
        with self.connect() as conn:
            assert claims.claim(conn, [claims.Claim(job_id, dispatch, token)], "worker-1", LEASE)
        return token

    def report(self, job_id, token, progress=None, **values):
        """Renew an attempt's lease, with its progress or logs."""
        with self.connect() as conn:
            assert claims.renew(conn, [claims.Renewal(job_id, token, progress, **_as_json(values))], LEASE)

    def finish(self, job_id, kind="succeeded", token=None, **values):
        """End an attempt, having started one if there is no `token`. `values` are result, error and so on."""
        if kind in ("failed", "retried"):
            values.setdefault("error", {"type": "ValueError", "message": "no"})
        outcome = outcomes.Outcome(job_id, token or self.start(job_id), kind, False, **_as_json(values))
        with self.connect() as conn:
            assert outcomes.record(conn, [outcome], LEASE)

    def start_children(self, job_id, child_count):
        """Suspend a job on a `durable.run` step named `parts`, and return the ids of its children."""
        ids = [f"{job_id}.{index}" for index in range(child_count)]
        children = [NewJob(child_id, "team.any", "team", "", "", "{}", app="team") for child_id in ids]
        step = TaskStep(1, "parts", 1, "run", children=ids, result_ids=ids)
        with self.connect() as conn:
            wait = Wait(children, awaited=ids, steps=[step], name=step.name)
            assert ledger_driver.finish(conn, ledger_driver.start(conn, job_id), "waiting", wait=wait)
        return ids

    def fail_family(self, job_id, child_ids):
        """Fail the children that `start_children` returned, and then their parent because of the first."""
        errors = {child_id: {"type": "ValueError", "message": "no"} for child_id in child_ids}
        errors[job_id] = {"type": "StepFailed", "message": "the step 'parts' failed", "job": child_ids[0]}
        with self.connect() as conn:
            for failing_id, error in errors.items():
                ledger_driver.finish(
                    conn, ledger_driver.start(conn, failing_id), "failed", error=json.dumps(error)
                )
            conn.execute("UPDATE jobmesh.task_steps SET state = 'failed' WHERE job = %s", [job_id])


def _as_json(values):
    return {name: json.dumps(value) for name, value in values.items()}
