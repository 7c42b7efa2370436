"""A Jobmesh process, started with the same command as in a container."""

import sys
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from jobmesh_cli.stack.home import Home
from jobmesh_cli.stack.ports import HOST, listening
from jobmesh_cli.stack.process import Process

# -P keeps the current folder off the import path, where a user's email.py would hide Python's.
PYTHON_MODULE = [sys.executable, "-P", "-m"]


class Service(Process):
    """An API, dispatcher or worker process, which is ready when its `/readyz` answers 200."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        *,
        home: Home,
        env: Mapping[str, str],
        cwd: Path | None,
        port: int | None = None,
    ) -> None:
        self.metrics_port = home.port(f"{name} metrics")
        self.monitor_url = f"http://{HOST}:{self.metrics_port}"
        """The base of `/metrics`, `/healthz` and `/readyz`."""
        self.metrics_url = f"{self.monitor_url}/metrics"
        monitor = {"JOBMESH_METRICS_HOST": HOST, "JOBMESH_METRICS_PORT": str(self.metrics_port)}
        super().__init__(
            name,
            [*PYTHON_MODULE, "jobmesh_cli", *arguments],
            logs=home.logs,
            env={**env, **monitor, "PYTHONUNBUFFERED": "1"},
            cwd=cwd,
            ready=lambda: self._is_ready() and (port is None or listening(port)),
        )

    def _is_ready(self) -> bool:
        connection = HTTPConnection(HOST, self.metrics_port, timeout=5)
        try:
            connection.request("GET", "/readyz")
            with connection.getresponse() as response:
                response.read()
                return response.status == 200
        except OSError, HTTPException:
            return False
        finally:
            connection.close()
