"""The servers that all contenders share, each run with a new database."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from jobmesh_cli.stack.home import Home
from jobmesh_cli.stack.ports import HOST, listening
from jobmesh_cli.stack.postgres import Postgres
from jobmesh_cli.stack.process import Process
from jobmesh_cli.stack.rabbitmq import RabbitMQ


class Servers:
    def __init__(self, home):
        self.postgres, self.rabbitmq = Postgres(home), RabbitMQ(home)
        port = home.port("redis")
        command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
        self.redis = Process("redis", command, logs=home.logs, env=os.environ, ready=partial(listening, port))
        self.redis_url = f"redis://{HOST}:{port}/0"
        self.all = [self.rabbitmq, self.postgres, self.redis]

    def sql(self, statement, database="postgres"):
        with psycopg.connect(self.postgres.url(database), autocommit=True) as conn:
            conn.execute(statement)

    def new_database(self, template="template1"):
        self.sql("DROP DATABASE IF EXISTS bench WITH (FORCE)")
        self.sql(f"CREATE DATABASE bench TEMPLATE {template} STRATEGY file_copy")
        return self.postgres.url("bench")


@contextmanager
def start_servers(slow_disk=False):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="jobmesh-bench-")))
        home = Home(folder / "servers")
        cleanup.callback(home.close)
        servers = Servers(home)
        if slow_disk:
            folder.chmod(0o755)  # PostgreSQL may run as another user.
            library, source = folder / "slow_disk.so", Path(__file__).with_name("slow_disk.c")
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
            for server in (servers.postgres, servers.rabbitmq):
                server.env["LD_PRELOAD"] = str(library)
        for server in servers.all:
            cleanup.callback(server.destroy)
            server.start(wait=False)
        for server in servers.all:
            server.wait_ready()
        yield servers
