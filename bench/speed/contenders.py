"""Each job system, started as its users would start it."""

import os
import struct
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import kombu
import redis

from jobmesh import Client
from jobmesh.ledger.access import clients, keys
from jobmesh.ledger.connection import connect
from jobmesh_cli.stack.ports import HOST, Port, listening
from jobmesh_cli.stack.process import Process
from jobmesh_cli.stack.stack import Stack

APPS = Path(__file__).with_name("apps")
PATIENCE_SECONDS = 180


def wait_until(condition, interval=0.01):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the contender has stalled")
        time.sleep(interval)


def _slots(pool, count):
    processes = "1 process" if count == 1 else f"{count} processes"
    names = {"solo": "solo", "threads": f"{count} threads", "prefork": processes}
    return names.get(pool, f"{pool} with {count:,} slots")


@dataclass
class Contender:
    """A job system under test. As a context manager it starts everything but the workers."""

    backlog = 25_000
    """Enough jobs for several seconds of work."""

    def on(self, servers, template="template1"):
        self.servers, self.template = servers, template
        return self

    def __enter__(self):
        self.cleanup = ExitStack()
        self.folder = Path(self.cleanup.enter_context(TemporaryDirectory(prefix="jobmesh-bench-")))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("JOBMESH_")} | {
            "PYTHONPATH": str(APPS),
            "BENCH_FOLDER": str(self.folder),
            "BENCH_DATABASE_URL": self.servers.new_database(self.template),
            "BENCH_BROKER_URL": self.servers.rabbitmq.url(),
            "BENCH_REDIS_URL": self.servers.redis_url,
        }
        self.processes = {}
        self.cleanup.callback(self._empty_servers)
        try:
            self.start()
        except BaseException:
            self.cleanup.close()
            raise
        return self

    def __exit__(self, *_error):
        self.cleanup.close()

    def _empty_servers(self):
        redis.Redis.from_url(self.servers.redis_url).flushall()
        with kombu.Connection(self.servers.rabbitmq.url()) as connection:
            for queue in ("bench", "plain", "dramatiq"):
                connection.default_channel.queue_delete(queue)

    def start(self):
        pass

    def finished(self):
        return sum(struct.unpack("Q", path.read_bytes())[0] for path in self.folder.glob("*.tally"))

    def fill(self, kind, how_many):
        code = f"import {self.module}; {self.module}.fill({kind!r}, {how_many})"
        subprocess.run([sys.executable, "-c", code], env=self.env, check=True)

    def python(self, name, arguments, ready=lambda: True):
        command = [sys.executable, "-m", *arguments.split()]
        process = self.processes[name] = Process(name, command, logs=self.folder, env=self.env, ready=ready)
        self.cleanup.callback(process.destroy)
        process.start()


@dataclass
class Jobmesh(Contender):
    """Jobmesh with its defaults: keys, logs, metrics, confirms and fsync are all on."""

    pool: str = "threads"
    concurrency: int = 200
    replicas: int = 1
    module = "on_jobmesh"

    def __str__(self):
        return f"Jobmesh, {f'{self.replicas} x ' * (self.replicas > 1)}{_slots(self.pool, self.concurrency)}"

    def start(self):
        env = self.env | {
            "BENCH_POOL": self.pool,
            "JOBMESH_DATABASE_URL": self.env["BENCH_DATABASE_URL"],
            "JOBMESH_BROKER_URL": self.env["BENCH_BROKER_URL"],
            "JOBMESH_SMTP_URL": f"smtp://{HOST}",
        }
        self.stack = Stack(self.folder / "stack", env=env, queues=[], restart=False)
        self.cleanup.callback(self.stack.stop, hurry=True)
        self.stack.start()
        self.processes, self.key = self.stack.processes, self.stack.api_key
        self.port = int(self.stack.api_url.rpartition(":")[2])
        self.client = self.cleanup.enter_context(Client(self.stack.api_url, self.key))
        add = partial(self.stack.add_worker, "bench", app="on_jobmesh:app", concurrency=self.concurrency)
        self.workers = [add() for _ in range(self.replicas)]
        for worker in self.workers:
            worker.stop()  # It has registered its type.

    def start_workers(self):
        for worker in self.workers:
            worker.start(wait=False)

    def fill(self, kind, how_many, options=lambda number: {}):
        for done in range(0, how_many, 1000):
            numbers = range(done, min(done + 1000, how_many))
            batch = [{"type": "bench.run", "args": {"kind": kind}, **options(number)} for number in numbers]
            self.client.request("POST", "/v1/jobs/batch", json={"jobs": batch})

    def key_of_another_client(self):
        with connect(self.stack.database_url) as conn:
            clients.save(conn, "other", types=["bench.*"])
            return keys.create(conn, "other")

    def connect(self):
        return connect(self.stack.database_url)


@dataclass
class JobmeshProducer(Jobmesh):
    """A Python process that calls tasks, through the API or with the database's credentials."""

    over_http: bool = True

    def __str__(self):
        return f"Jobmesh, {'over HTTP' if self.over_http else 'straight to the ledger'}"

    def start(self):
        super().start()
        self.env["BENCH_POOL"] = self.pool
        if self.over_http:
            self.env |= {"JOBMESH_URL": self.stack.api_url, "JOBMESH_API_KEY": self.key}
        else:
            self.env["JOBMESH_DATABASE_URL"] = self.stack.database_url


@dataclass
class CeleryProducer(Contender):
    """A Python process that calls tasks, and waits for the broker to confirm each."""

    module = "on_celery"

    def __str__(self):
        return "Plain Celery, with confirms"

    def start(self):
        self.env["BENCH_CONFIRMS"] = "1"


@dataclass
class PlainCelery(Contender):
    pool: str = "prefork"
    concurrency: int = 4
    prefetch: int = 1
    module = "on_celery"
    backlog = 4_000
    key = "none"

    def __str__(self):
        return f"Plain Celery, {_slots(self.pool, self.concurrency)}, prefetch {self.prefetch}"

    def start(self):
        port = Port.free()
        self.cleanup.callback(port.release)
        self.port = port.number
        arguments = f"uvicorn on_celery:api --host {HOST} --port {self.port} --no-access-log"
        self.python("api", arguments, partial(listening, self.port))

    def start_workers(self):
        pool = f"--pool {self.pool} --concurrency {self.concurrency} --prefetch-multiplier {self.prefetch}"
        self.python("worker", f"celery -A on_celery worker {pool} --without-mingle --without-gossip")


@dataclass
class Procrastinate(Contender):
    workers: int = 2
    concurrency: int = 8
    module = "on_procrastinate"
    backlog = 2_500

    def __str__(self):
        return f"Procrastinate, {self.workers} x {self.concurrency} tasks"

    def start_workers(self):
        for number in range(self.workers):
            arguments = f"--app on_procrastinate.app worker --concurrency {self.concurrency}"
            self.python(f"worker{number}", f"procrastinate {arguments}")


@dataclass
class Dramatiq(Contender):
    workers: int = 2
    threads: int = 8
    module = "on_dramatiq"

    def __str__(self):
        return f"Dramatiq (no record), {self.workers} x {self.threads} threads"

    def start_workers(self):
        self.env["dramatiq_queue_prefetch"] = "200"
        self.python("worker", f"dramatiq on_dramatiq --processes {self.workers} --threads {self.threads}")
