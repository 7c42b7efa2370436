"""CPU time for each step of a workflow as it grows tenfold. Flat figures mean a cost in proportion.

It drives the ledger alone, one transition at a time and with no broker or worker, so the figures are the
cost of accepting, resolving, claiming and ending a step, and of releasing the next. They add up this
process's time and PostgreSQL's.
"""

import argparse
import json
import os
import platform
import time
from datetime import timedelta
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import connect, connect_for_loop
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.jobs import claims, outcomes, replay
from jobmesh.ledger.migrations import migrate
from jobmesh.ledger.records import INTERNAL_CLIENT
from jobmesh.ledger.registry import apps, types
from jobmesh.ledger.workflows import workflow_actions, workflow_views
from jobmesh.schemas.workflows import WorkflowRequest
from jobmesh.settings import Settings
from jobmesh.submission import Intake
from jobmesh.submission.workflows import accept_workflow
from jobmesh_cli.stack.home import Home
from jobmesh_cli.stack.postgres import Postgres
from jobmesh_dispatcher.step_resolver import resolve_references

LEASE = timedelta(minutes=5)
TOKENS = count(1)


def fan_in(size):
    members = {str(number): {} for number in range(size - 1)}
    return members | {"last": {"after": list(members)}}


def fan_in_with_references(size):
    members = {str(number): {} for number in range(size - 1)}
    return members | {"last": {"args": {"all": [{"$from": name} for name in members]}}}


def chain_with_references(size):
    return {"0": {}} | {str(n): {"args": {"x": {"$from": str(n - 1)}}} for n in range(1, size)}


class Driver:
    """Moves a workflow through the ledger and times each phase."""

    def __init__(self, url):
        self.conn, self.worker = connect(url), connect_for_loop(url)
        self.intake, self.client = Intake(Settings()), clients.get(self.conn, INTERNAL_CLIENT)
        version = apps.AppVersion("bench", "1", [types.RegisteredType("t", "q", {})])
        apps.register(self.conn, version, ["q"], timedelta(seconds=30))

    def cpu_seconds(self):
        backends = (psutil.Process(conn.info.backend_pid).cpu_times() for conn in (self.conn, self.worker))
        return time.process_time() + sum(spent.user + spent.system for spent in backends)

    def accept(self, steps):
        request = WorkflowRequest(steps={name: {"type": "t", **step} for name, step in steps.items()})
        return accept_workflow(self.conn, self.intake, self.client, request)

    def run(self, job, kind="succeeded"):
        if job.template:
            resolve_references(self.conn, self.intake)
        [dispatch] = admission.admit(self.worker, [job.id])
        token = next(TOKENS)
        claims.claim(self.worker, [claims.Claim(job.id, dispatch.number, token)], "bench", LEASE)
        outcomes.record(self.worker, [outcomes.Outcome(job.id, token, kind, True, json.dumps(token))], LEASE)

    def measure(self, steps):
        """Return the seconds for each phase."""
        marks = [self.cpu_seconds()]
        receipt = self.accept(steps)
        marks.append(self.cpu_seconds())
        self.run(receipt.jobs[0], "failed")
        replay.replay_jobs(self.conn, [receipt.jobs[0].id])
        marks.append(self.cpu_seconds())
        for job in receipt.jobs:
            self.run(job)
        marks.append(self.cpu_seconds())
        view = workflow_views.workflow(self.conn, self.client, receipt.id)
        marks.append(self.cpu_seconds())
        assert view["counts"] == {"succeeded": len(steps)}, view["counts"]
        workflow_actions.delete(self.conn, receipt.id)
        marks.append(self.cpu_seconds())
        return [later - earlier for earlier, later in pairwise(marks)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="100 and 1,000 steps")
    sizes = (100, 1000) if parser.parse_args().quick else (1000, 10_000)
    print(f"{os.cpu_count()} cores, {platform.machine()}, load {os.getloadavg()[0]:.1f}; CPU ms a step")
    print(
        f"{'':<24}{'steps':>7}",
        *(f"{name:>12}" for name in ("accept", "die, replay", "run", "read", "delete")),
    )
    with TemporaryDirectory(prefix="jobmesh-bench-") as folder:
        postgres = Postgres(Home(Path(folder)))
        try:
            postgres.start()
            migrate(postgres.url())
            driver = Driver(postgres.url())
            for shape in (fan_in, fan_in_with_references, chain_with_references):
                for size in sizes:
                    each = (f"{1000 * seconds / size:12.3f}" for seconds in driver.measure(shape(size)))
                    print(f"{shape.__name__.replace('_', ' '):<24}{size:>7}", *each, flush=True)
        finally:
            postgres.destroy()


if __name__ == "__main__":
    main()
