"""Celery libraries and boot steps behave the same on Jobmesh as on stock Celery, which runs each test too."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from harness import clean_environment, eventually, start_mesh
from harness.celery_processes import CELERY, redis_server, running

TESTS = Path(__file__).parents[1]

# Two slots run the locked tasks until they are released, so every other job runs in the third.
WORKER = [*CELERY, "-A", "apps.libraries", "worker", "--beat", "-c", "3", "--region", "north", "-l", "info"]


class Project:
    """Calls the project's tasks, and reads the lines that they append to its files."""

    def __init__(self, directory, env):
        self.directory, self.env = directory, env

    def run_code(self, code):
        subprocess.run(
            [sys.executable, "-c", f"from apps.libraries import *; {code}"], env=self.env, check=True
        )

    def read_lines(self, name):
        path = self.directory / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def wait_for_lines(self, name, count):
        eventually(lambda: len(self.read_lines(name)) >= count)
        return self.read_lines(name)


@pytest.fixture(scope="module", params=["celery", "jobmesh"])
def project(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    env = clean_environment(PYTHONPATH=str(TESTS))
    with ExitStack() as cleanup:
        redis = cleanup.enter_context(redis_server(directory, env))
        if request.param == "jobmesh":
            env = cleanup.enter_context(start_mesh(lease_seconds=10)).env
        env = env | {
            "LIBRARIES_ENGINE": request.param,
            "LIBRARIES_DIRECTORY": str(directory),
            "LIBRARIES_REDIS_URL": redis.url,
        }
        project = Project(directory, env)
        cleanup.enter_context(
            running(
                "worker", [*WORKER, "--without-mingle"], directory, env, lambda: project.read_lines("clock")
            )
        )
        for name in ("once", "singleton"):
            project.wait_for_lines(name, 1)
        yield project


def test_django_celery_email_retries_every_failed_message(project):
    addresses = [f"{name}@example.com" for name in ("flaky1", "flaky2", "flaky3", "sound")]
    project.run_code(
        "from django.core.mail import send_mass_mail; "
        f"send_mass_mail([('Hi', 'Hello', 'shop@example.com', [address]) for address in {addresses}])"
    )
    assert sorted(project.wait_for_lines("delivered", 4)) == addresses


def test_receivers_that_steps_and_init_receivers_connect_run_in_the_children(project):
    project.run_code("structlog.contextvars.bind_contextvars(request_id='r1'); record_context.delay()")
    assert project.wait_for_lines("context", 1) == [["r1", True]]
    assert project.wait_for_lines("receivers", 1) == [["consumer step", "start in north", "worker_init"]]
    assert project.read_lines("setup") == ["worker_init", "step", "guarded"]


def test_max_memory_per_child_counts_only_the_childs_own_peak(project):
    tick_count = len(project.read_lines("clock"))
    [pid] = set(project.wait_for_lines("clock", tick_count + 4)[tick_count:])
    project.run_code("allocate_memory.delay()")
    assert project.wait_for_lines("allocated", 1) == [pid]
    eventually(lambda: not psutil.pid_exists(pid))


def test_celery_once_and_celery_singleton_lock_periodic_tasks(project):
    project.wait_for_lines("clock", len(project.read_lines("clock")) + 4)
    assert (project.read_lines("once"), project.read_lines("singleton")) == (["started"], ["started"])
    (project.directory / "release").touch()
    for name in ("once", "singleton"):
        project.wait_for_lines(name, 2)
