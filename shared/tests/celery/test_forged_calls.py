"""Any client may write a job's `celery` field by hand, from its acceptance to its run."""

import pytest

from harness.ledger_driver import add, finish, start
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.errors import Invalid
from jobmesh.ledger.access import clients
from jobmesh.ledger.jobs import job_actions
from jobmesh.runtime.execution import execute
from jobmesh.submission import Intake, JobRequest


@pytest.fixture
def run(app, conn, tmp_path):
    """Submit a job as the client `web`, and give what the task was called with."""
    calls = []

    @app.task(name="shop.work", shared=False, lazy=False, ignore_result=True)
    def work(*args, **kwargs):
        calls.append((args, kwargs))

    def run(stored_options, **fields):
        request = JobRequest(type="shop.work", celery={"home": "shop", **stored_options}, **fields)
        job = Intake(app.settings).prepare(conn, clients.save(conn, "web", types=["shop.work"]), request)
        job_actions.insert(conn, [job])
        assert execute(CeleryRunner(app, "here"), start(conn, job.id), tmp_path, print).kind == "succeeded"
        return calls.pop()

    return run


@pytest.mark.parametrize(("owner", "seen"), [("web", {"card": "4242"}), ("other", None)])
def test_an_errback_sees_only_its_own_clients_jobs(conn, run, owner, seen):
    [failed] = add(conn, client=owner, args='{"card": "4242"}')
    finish(conn, start(conn, failed), "failed", error='{"type": "KeyError", "message": "sku"}')
    (request, error, _), _ = run({"errback": {"failed": failed, "passed": True}}, positional=[failed])
    assert (request.kwargs, error is not None) == (seen, seen is not None)


def test_named_arguments_cannot_be_one_tagged_value(run):
    """Celery would not call the task, and with `ignore_result` that would look like a success."""
    with pytest.raises(Invalid, match="named arguments"):
        run({}, args={"__type__": "decimal", "__value__": "1"})
    assert run({}, args={"__type__": "pairs", "__value__": [["__type__", "x"]]}) == ((), {"__type__": "x"})
