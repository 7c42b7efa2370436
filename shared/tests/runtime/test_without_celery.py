"""The runtime runs jobs from any delivery source with any runner, in a process that can't import Celery."""

import os
import subprocess
import sys

import pytest

from harness.ledger_driver import add, history, row

RUNNER = """
import os
import time
from contextlib import nullcontext

from jobmesh import Snooze, current_job


class Runner:
    soft_limit_error = TimeoutError
    lifespan = nullcontext

    def run(self, execution):
        if "snooze" in execution.claimed.args:
            current_job().memo["seen"] = True
            raise Snooze(3600)
        if "fail" in execution.claimed.args:
            raise ValueError("no")
        execution.succeed(current_job().id)
        if "after_commit" in execution.claimed.args:
            assert execution.commit() == "succeeded"
            print("went on", flush=True)
            while "hang" in execution.claimed.args:
                time.sleep(0.01)
            if "exit" in execution.claimed.args:
                os._exit(1)
            raise ValueError("too late")

    def close(self):
        pass
"""

WORKER = """
import sys
from queue import SimpleQueue

from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission
from jobmesh.runtime.config import WorkerConfig
from jobmesh.runtime.deliveries import JobMessage
from jobmesh.runtime.worker import Runtime
from jobmesh.settings import Settings
from plain_runner import Runner

url, pool, *ids = sys.argv[1:]
settled, seen = SimpleQueue(), []


class Source:
    def settle(self, settlements):
        for _, disposition in settlements:
            settled.put(disposition.value)

    def wake(self):
        pass


config = WorkerConfig("plain", ["q"], pool, slots=1, time_limits={"t": (None, 3)})
runtime = Runtime(config, Settings(database_url=url), Source(), Runner)
runtime.start()
with connect(url) as conn:
    for job in ids:
        # A job that finds the slot still busy is given back, and has to be delivered again.
        while not conn.execute("SELECT attempt FROM jobmesh.jobs WHERE id = %s", [job]).fetchone()[0]:
            runtime.receive(JobMessage(admission.admit(conn, [job]), receipt=job))
            disposition = settled.get(timeout=60)
        seen.append(disposition)
runtime.drain()
runtime.drained.wait()
print(*seen)
"""


def run_worker(database_url, tmp_path, pool, ids):
    for library in ("celery", "kombu"):  # These hide the real ones, from the pool's children too.
        (tmp_path / f"{library}.py").write_text("raise ImportError('the runtime must not need this')")
    (tmp_path / "plain_runner.py").write_text(RUNNER)
    command = [sys.executable, "-c", WORKER, database_url, pool, *ids]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)


@pytest.mark.parametrize("pool", ["threads", "processes", "asyncio"])
def test_code_that_goes_on_after_the_commit_harms_nothing(conn, database_url, tmp_path, pool):
    mishaps = ["raise", "hang", "exit" if pool == "processes" else "raise", "raise"]
    ids = [add(conn, args=f'{{"after_commit": "{mishap}"}}')[0] for mishap in mishaps]
    output = run_worker(database_url, tmp_path, pool, ids)
    assert output.splitlines()[-1] == "ack ack ack ack"
    assert output.count("went on") == 4
    assert [(history(conn, job), row(conn, job)["result"]) for job in ids] == [
        (["succeeded"], job) for job in ids
    ]


@pytest.mark.parametrize("pool", ["threads", "processes", "asyncio"])
def test_jobs_run_without_celery(conn, database_url, tmp_path, pool):
    ids = [add(conn, args=f'{{"do": "{do}"}}')[0] for do in ("succeed", "fail", "snooze")]
    output = run_worker(database_url, tmp_path, pool, ids)
    assert output.splitlines()[-1] == "ack dead_letter ack"
    succeeded, failed, snoozed = (row(conn, job) for job in ids)
    assert (history(conn, ids[0]), succeeded["result"]) == (["succeeded"], ids[0])
    assert (failed["state"], failed["error"]["type"]) == ("dead", "ValueError")
    assert snoozed["memo"] == {"seen": True}
