"""Runs an earlier release and this one, in any mix, against one ledger, broker and file store."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import servers
from jobmesh_cli.stack.home import Home
from jobmesh_cli.stack.service import PYTHON_MODULE, Service

# The commit of each release, by the ledger revision that it migrates to.
RELEASES = {"0001": "88686fd", "0002": "f66d7b9"}
PREVIOUS_RELEASE = RELEASES[max(RELEASES)]
ROOT = Path(__file__).parents[2]


class Release:
    """The `jobmesh` command of the source tree in `folder`."""

    def __init__(self, name, folder, home, cleanup, settings):
        self.name, self.folder, self._home, self._cleanup = name, folder, home, cleanup
        packages = [folder / "shared", folder / "cli", *folder.glob("services/*"), ROOT / "tests"]
        self.env = servers.clean_environment(**settings, PYTHONPATH=os.pathsep.join(map(str, packages)))

    def run(self, *arguments):
        """Run a command that must succeed, and return its output."""
        command = [*PYTHON_MODULE, "jobmesh_cli", *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *arguments, port=None):
        """Start a command in the background, without waiting until it is ready."""
        name = "-".join([self.name, *arguments[:2]])
        service = Service(name, arguments, home=self._home, env=self.env, cwd=None, port=port)
        self._cleanup.callback(lambda: print(f"log of {name}:\n{service.log_tail(8)}"))
        self._cleanup.callback(service.destroy)
        service.start(wait=False)
        return service

    def start_api(self):
        """Start this release's API on a free port. The process has a `url`."""
        port = self._home.port(f"{self.name} api")
        api = self.start("api", "--port", str(port), port=port)
        api.url = f"http://127.0.0.1:{port}"
        return api


@contextmanager
def both_releases(release=PREVIOUS_RELEASE, **settings):
    """Yield the release at Git commit `release` and this checkout, sharing one empty database.

    Both run on this environment's libraries, so the earlier release's email worker cannot start: it passes
    an argument that css-inline 1.0 removed.
    """
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="jobmesh-upgrade-")))
        previous = folder / "previous"
        previous.mkdir()
        archive = subprocess.check_output(["git", "archive", release], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=previous, check=True)
        home = Home(folder / "home")
        cleanup.callback(home.close)
        settings |= {
            "JOBMESH_DATABASE_URL": cleanup.enter_context(servers.fresh_database(migrated=False)),
            "JOBMESH_BROKER_URL": cleanup.enter_context(servers.fresh_vhost()),
            "JOBMESH_FILES_URL": str(folder / "files"),
        }
        yield Release("old", previous, home, cleanup, settings), Release("new", ROOT, home, cleanup, settings)
