"""The servers and Jobmesh's processes, started together, kept running and stopped in order."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Self

from jobmesh.errors import Misconfigured
from jobmesh.ledger.access import clients, keys
from jobmesh.ledger.connection import connect
from jobmesh.ledger.migrations import migrate
from jobmesh.routes import built_in_queues
from jobmesh.settings import Settings
from jobmesh_cli.stack.app_queues import queues_of
from jobmesh_cli.stack.home import Home, write_private
from jobmesh_cli.stack.inbox import Inbox
from jobmesh_cli.stack.ports import HOST
from jobmesh_cli.stack.postgres import Postgres
from jobmesh_cli.stack.process import Process
from jobmesh_cli.stack.rabbitmq import RabbitMQ
from jobmesh_cli.stack.service import Service
from jobmesh_cli.stack.supervisor import Supervisor

USUAL_PORT = 8000
ADMIN_CLIENT = "dev"
GRACE_SECONDS = Settings.model_fields["grace_seconds"].default


class Stack:
    """A mesh that lives in `folder`. Use it as a context manager.

    `env` is the processes' whole environment; a server whose setting it holds is not started. `port` is
    the API's: 0 for any, None for 8000 if that is free. `queues` are the built-in ones to serve (None for
    all), and each queue of `app`, imported from `cwd`, gets a worker too.
    """

    def __init__(
        self,
        folder: Path,
        *,
        env: Mapping[str, str] = os.environ,
        port: int | None = 0,
        queues: Iterable[str] | None = None,
        app: str | None = None,
        cwd: Path | None = None,
        dispatchers: int = 1,
        restart: bool = True,
        announce: Callable[[str], None] = lambda _message: None,
    ) -> None:
        self.env = {name: value for name, value in env.items() if value or not name.startswith("JOBMESH_")}
        self.app = app
        self.processes: dict[str, Process] = {}
        self.api_key = ""
        self._port = port
        self._queues = queues
        self._cwd = cwd
        self._dispatchers = dispatchers
        self._restart = restart
        self._announce = announce
        self._own: list[Process] = []
        self._app_workers: dict[str, Service] = {}
        self._supervisor = Supervisor(lambda: list(self.processes.values()), self._restarted)
        self._stack_file_lock = Lock()
        self.home = Home(folder)
        self.maildir = Path(self.env.get("JOBMESH_MAILDIR", self.home.folder / "maildir")).absolute()
        self.stack_file = self.home.folder / "stack.json"
        self.env_file = self.home.folder / "env"

    @property
    def database_url(self) -> str:
        """The URL of the ledger."""
        return self.env["JOBMESH_DATABASE_URL"]

    @property
    def broker_url(self) -> str:
        """The URL of the broker."""
        return self.env["JOBMESH_BROKER_URL"]

    @property
    def services(self) -> list[Service]:
        """Jobmesh's own processes, without the servers."""
        return [process for process in list(self.processes.values()) if isinstance(process, Service)]

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop(hurry=True)
            raise
        return self

    def __exit__(self, *_error: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the servers and Jobmesh's processes, and return once every queue is being consumed."""
        self.stack_file.unlink(missing_ok=True)
        port = self._api_port()
        self.api_url = f"http://{HOST}:{port}"
        self.env.setdefault("JOBMESH_PUBLIC_URL", self.api_url)
        self.env.setdefault("JOBMESH_FILES_URL", str(self.home.folder / "files"))
        self._start_servers()
        app_queues = queues_of(self.app, self.env, self._cwd) if self.app else []
        if postgres := self.processes.get("postgres"):
            postgres.wait_ready()
        migrate(self.env.get("JOBMESH_DATABASE_DIRECT_URL") or self.database_url)
        self.api_key = self._admin_key()
        write_private(self.env_file, f"export JOBMESH_URL={self.api_url} JOBMESH_API_KEY={self.api_key}\n")

        self._add_service("api", ["api", "--host", HOST, "--port", str(port)], {}, port)
        if rabbitmq := self.processes.get("rabbitmq"):
            rabbitmq.wait_ready()
        for _ in range(self._dispatchers):
            self.add_dispatcher(wait=False)
        for queue in self._built_in_queues() if self._queues is None else self._queues:
            if queue not in app_queues:
                self.add_worker(queue, wait=False)
        self._app_workers = {queue: self.add_worker(queue, app=self.app, wait=False) for queue in app_queues}
        for process in self._own:
            process.wait_ready()
        self._write_stack_file()
        if self._restart:
            self._supervisor.start()

    def stop(self, *, hurry: bool = False) -> None:
        """Stop Jobmesh's processes, then the servers that they need until the end."""
        self._supervisor.stop()
        try:
            if not hurry:
                _stop_together(self.services)
                _stop_together(self._own)
        finally:
            for process in reversed(self._own):
                process.destroy()
            self.stack_file.unlink(missing_ok=True)
            self.home.close()

    def add[P: Process](self, process: P) -> P:
        """Start any process, to be supervised and stopped with the rest."""
        self._own.append(process)
        process.start(wait=False)
        self.processes[process.name] = process
        return process

    def add_dispatcher(self, *, env: Mapping[str, str] | None = None, wait: bool = True) -> Service:
        """Start a dispatcher. They are named `dispatcher`, then `dispatcher#2` and so on."""
        return self._wait_if_asked(self._add_service("dispatcher", ["dispatcher"], env or {}), wait)

    def add_worker(
        self,
        queue: str,
        *,
        app: str | None = None,
        concurrency: int | None = None,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Service:
        """Start a worker.

        They are named `worker:QUEUE`, then `worker:QUEUE#2` and so on. A queue of the stack's app is served
        by that app unless `app` names another.
        """
        app = app or (self.app if queue in self._app_workers else None)
        arguments = ["worker", queue]
        arguments += ["--app", app] if app else []
        arguments += ["--concurrency", str(concurrency)] if concurrency else []
        return self._wait_if_asked(self._add_service(f"worker:{queue}", arguments, env or {}), wait)

    def reload(self) -> None:
        """Restart the app's workers on its present code, or without an app, all of Jobmesh's processes.

        If the app no longer loads, this raises and the old workers run on.
        """
        queues = queues_of(self.app, self.env, self._cwd) if self.app else []
        _stop_together(self._app_workers.values() if self.app else self.services)
        for queue in self._app_workers.keys() - queues:
            del self.processes[self._app_workers.pop(queue).name]
        for queue in queues - self._app_workers.keys():
            self._app_workers[queue] = self.add_worker(queue, app=self.app, wait=False)
        replaced = self._app_workers.values() if self.app else self.services
        for service in replaced:
            service.start(wait=False)
        try:
            for service in replaced:
                service.wait_ready()
        finally:
            self._write_stack_file()

    def _api_port(self) -> int:
        port = self.home.port("api", USUAL_PORT if self._port is None else self._port)
        if self._port and port != self._port:
            raise Misconfigured(f"can't listen on port {self._port}: choose another, or --port 0 for any")
        return port

    def _built_in_queues(self) -> list[str]:
        routes = json.loads(self.env.get("JOBMESH_TASK_ROUTES", "{}"))
        return list(dict.fromkeys(built_in_queues(routes).values()))

    def _start_servers(self) -> None:
        if "JOBMESH_BROKER_URL" not in self.env:  # First, since it is the slowest.
            rabbitmq = self.add(RabbitMQ(self.home))
            self.processes["epmd"] = rabbitmq.epmd
            self.env["JOBMESH_BROKER_URL"] = rabbitmq.url()
        if "JOBMESH_DATABASE_URL" not in self.env:
            self.env["JOBMESH_DATABASE_URL"] = self.add(Postgres(self.home)).url()
        for part in ("new", "cur", "tmp"):
            (self.maildir / part).mkdir(mode=0o700, parents=True, exist_ok=True)
        if "JOBMESH_SMTP_URL" not in self.env:
            self.env["JOBMESH_SMTP_URL"] = self.add(Inbox(self.home, self.maildir, self.env)).url
            self.env["JOBMESH_MAILDIR"] = str(self.maildir)
        self.env.setdefault("JOBMESH_EMAIL_FROM", "Jobmesh <jobmesh@example.com>")

    def _admin_key(self) -> str:
        """Return the last run's key, or a new one if the ledger no longer accepts that."""
        with connect(self.database_url) as conn:
            key: str | None = self.home.recall("api key")
            if not (key and keys.authenticate(conn, key)):
                clients.save(conn, ADMIN_CLIENT, admin=True)
                key = keys.create(conn, ADMIN_CLIENT)
                self.home.keep("api key", key)
            return key

    def _add_service(
        self, kind: str, arguments: list[str], env: Mapping[str, str], port: int | None = None
    ) -> Service:
        names = (f"{kind}#{number}" if number > 1 else kind for number in count(1))
        name = next(name for name in names if name not in self.processes)
        service = Service(name, arguments, home=self.home, env={**self.env, **env}, cwd=self._cwd, port=port)
        service.stop_seconds = float(service.env.get("JOBMESH_GRACE_SECONDS", GRACE_SECONDS)) + 10
        return self.add(service)

    def _wait_if_asked(self, service: Service, wait: bool) -> Service:
        if wait:
            service.wait_ready()
            self._write_stack_file()
        return service

    def _restarted(self, message: str) -> None:
        self._write_stack_file()
        self._announce(message)

    def _write_stack_file(self) -> None:
        with self._stack_file_lock:
            description = {
                "api_url": self.api_url,
                "api_key": self.api_key,
                "database_url": self.database_url,
                "broker_url": self.broker_url,
                "smtp_url": self.env["JOBMESH_SMTP_URL"],
                "files_url": self.env["JOBMESH_FILES_URL"],
                "maildir": str(self.maildir),
                "metrics_urls": [service.metrics_url for service in self.services],
                "pids": {name: process.pid for name, process in list(self.processes.items())},
            }
            write_private(self.stack_file, json.dumps(description, indent=2) + "\n")


def _stop_together(processes: Collection[Process]) -> None:
    for process in processes:
        process.ask_to_stop()
    for process in processes:
        process.stop()
