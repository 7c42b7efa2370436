"""A statement that keeps timing out fails its own job, and no other."""

import threading

import pytest

from apps.durable_bodies import app, calls, note, start
from jobmesh import durable
from jobmesh.durable.writer import StoreTimeout, Writer
from jobmesh.ledger import connection
from jobmesh.ledger.durable.task_steps import HeldStep, TaskStep


@pytest.fixture
def writer(worker, monkeypatch):
    """A writer whose statements time out after 0.3 seconds, which the worker's tasks use too."""
    monkeypatch.setitem(connection.SETTINGS, "statement_timeout", "300ms")
    writer = Writer(app.ledger.url)
    monkeypatch.setattr("jobmesh.durable.ledger_store.writer_for", lambda url: writer)
    yield writer
    writer.run(lambda conn: conn.close()).wait()


def test_locked_job_does_not_block_the_others_in_its_batch(worker, writer):
    locked, other = (worker.claim(start(note)) for _ in range(2))
    with worker.conn.transaction():
        worker.conn.execute("SELECT FROM jobmesh.jobs WHERE id = %s FOR UPDATE", [locked.id])
        batch_ready = threading.Event()
        writer.run(lambda conn: batch_ready.wait(30))
        locked_save, other_save = (
            writer.save(HeldStep(job.id, job.token, TaskStep(1, "step", 1, "step")))
            for job in (locked, other)
        )
        batch_ready.set()
        other_save.wait()
        with pytest.raises(StoreTimeout):
            locked_save.wait()
    assert (len(worker.steps(locked.id)), len(worker.steps(other.id))) == (0, 1)


def test_task_cannot_handle_a_store_timeout(worker, writer):
    def body():
        try:
            durable.step("first", note, "first")
        except Exception:
            durable.step("handler", note, "handler")

    claimed = worker.claim(start(body))
    with worker.conn.transaction():
        worker.conn.execute("SELECT FROM jobmesh.jobs FOR UPDATE")
        outcome = worker.execute(claimed)
    assert (worker.commit(outcome), calls) == ("dead", ["first"])
    assert "statement_timeout" in worker.job(claimed.id)["error"]["message"]
