"""What becomes of a claimed job when its slot goes wrong, with real child processes and no broker."""

import sys
from functools import partial
from queue import SimpleQueue

import pytest

from harness.ledger_driver import add, start
from jobmesh.celery.worker.runner import load_in_child
from jobmesh.runtime.attempt import Attempt
from jobmesh.runtime.deliveries import Delivery, JobMessage
from jobmesh.runtime.pools.pool import Pool
from jobmesh.runtime.pools.processes import ChildSetup, ProcessSlot

WAIT_SECONDS = 60

APP = """
import os
from jobmesh import Jobmesh, current_job

app = Jobmesh("slots")


@app.task(name="t")
def task(do=None):
    if do == "garble":
        current_job().report("log", None)
    elif do == "spoil the app":
        os.remove(__file__)
        os._exit(1)
"""


@pytest.fixture
def run(conn, tmp_path):
    """Gives the outcome of a job in a pool of one slot. `run.broken` has the pool's complaints."""
    (tmp_path / "slot_app.py").write_text(APP)
    load = partial(load_in_child, "slot_app:app", [], "worker", None, with_sentry=False)
    setup = ChildSetup(load, [str(tmp_path), *sys.path], tmp_path)
    ended = SimpleQueue()

    def on_end(attempt, outcome):
        attempt.end(outcome)
        ended.put(attempt.outcome)

    def run(do):
        job = start(conn, *add(conn, args=f'{{"do": "{do}"}}'))
        pool.run(Attempt(job, Delivery(None, JobMessage([], None), False), None, None))
        return ended.get(timeout=WAIT_SECONDS)

    run.broken = []
    pool = Pool("q", [ProcessSlot(setup, None, None)], on_end, run.broken.append)
    pool.start()
    pool.wait_until_prepared()
    yield run
    for thread in pool.close():
        thread.join(WAIT_SECONDS)


def test_a_report_that_cannot_be_read_counts_against_its_job_and_spares_the_worker(run):
    outcome = run("garble")
    assert (outcome.kind, run.broken) == ("lost", [])
    assert "can't be read" in outcome.error
    assert run("nothing").kind == "succeeded"


def test_a_job_that_was_claimed_for_a_slot_that_cannot_start_again_is_handed_back(run):
    assert run("spoil the app").kind == "lost"
    assert (run("nothing").kind, run.broken) == ("released", ["a slot broke"])
