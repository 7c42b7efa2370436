"""The fixtures. Each imports what it needs when a test first asks for it."""

import os
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jobmesh_cli.stack.stack import Stack
    from jobmesh_cli.testing.django_project import DjangoProject
    from jobmesh_cli.testing.live import LiveJobs
    from jobmesh_cli.testing.outbox import Outbox

LOG_LINES = 20

_DJANGO: pytest.StashKey[DjangoProject] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the plugin's settings in pytest's configuration."""
    parser.addini("jobmesh_app", "Your Jobmesh app as module:app, imported from pytest's rootdir.")
    parser.addini("jobmesh_queues", "The built-in queues that get a worker, such as email.", type="args")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    """Prepare a Django project's tests, before pytest-django sorts them by their use of the database."""
    django = sys.modules.get("django.conf")
    if django and django.settings.configured and config.pluginmanager.has_plugin("django"):
        from jobmesh_cli.testing.django_project import DjangoProject

        config.stash[_DJANGO] = DjangoProject(config, items)
    yield


@pytest.fixture
def jobmesh_outbox(monkeypatch: pytest.MonkeyPatch) -> Outbox:
    """Records the jobs that `.delay()` and its kin submit. Nothing runs, and no server is needed."""
    from jobmesh.celery.app import Jobmesh
    from jobmesh_cli.testing.outbox import Outbox

    outbox = Outbox()
    for name in ("JOBMESH_URL", "JOBMESH_API_KEY", "JOBMESH_DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(Jobmesh, "gateway", outbox)
    monkeypatch.setattr(Jobmesh, "submitter", outbox)
    return outbox


@pytest.fixture(scope="session")
def jobmesh_env() -> Mapping[str, str]:
    """Override it to give the stack's processes further variables."""
    return {}


@pytest.fixture(scope="session")
def jobmesh_stack(
    request: pytest.FixtureRequest, pytestconfig: pytest.Config, jobmesh_env: Mapping[str, str]
) -> Iterator[Stack]:
    """A private mesh that runs your app. While it does, this process's Jobmesh settings name it."""
    from jobmesh.celery.app import Jobmesh
    from jobmesh.celery.producer.over_http import HttpGateway
    from jobmesh_cli.stack.stack import Stack

    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory(prefix="jobmesh-test-") as folder:
        for name in [name for name in os.environ if name.startswith("JOBMESH_")]:
            patch.delenv(name)  # A developer's shell may name production's servers.
        paths = [*map(str, pytestconfig.getini("pythonpath")), os.getenv("PYTHONPATH")]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        app = pytestconfig.getini("jobmesh_app") or None
        if project := pytestconfig.stash.get(_DJANGO, None):
            from jobmesh_cli.testing.django_project import WORKER_APP

            request.getfixturevalue("django_db_setup")
            env |= project.stack_environment(Path(folder), app or "")
            app = app and WORKER_APP
        stack = Stack(
            Path(folder),
            env={**env, **jobmesh_env},
            queues=pytestconfig.getini("jobmesh_queues"),
            app=app,
            cwd=pytestconfig.rootpath,
        )
        try:
            stack.start()
            for name, value in stack.env.items():
                if name.startswith("JOBMESH_"):
                    patch.setenv(name, value)
            patch.setenv("JOBMESH_URL", stack.api_url)
            patch.setenv("JOBMESH_API_KEY", stack.api_key)
            patch.setenv("no_proxy", "127.0.0.1", prepend=",")
            # An app keeps the gateway of its first call, which may have come before this.
            patch.setattr(Jobmesh, "gateway", HttpGateway())
            yield stack
        finally:
            stack.stop(hurry=True)


@pytest.fixture
def jobmesh_jobs(jobmesh_stack: Stack) -> Iterator[LiveJobs]:
    """The jobs and mail of this test on the real stack. Jobs that it leaves unfinished are cancelled."""
    from jobmesh_cli.testing.live import LiveJobs

    with closing(LiveJobs(jobmesh_stack)) as jobs:
        yield jobs


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Add the end of each worker's log to the report of a failed test."""
    report = yield
    if (
        report.failed
        and report.when == "call"
        and (stack := getattr(item, "funcargs", {}).get("jobmesh_stack"))
    ):
        workers = [one for one in stack.services if one.name.startswith("worker:")]
        report.sections += [(f"log of {one.name}", one.log_tail(LOG_LINES)) for one in workers]
    return report
