"""The faults. Two run at a time: one on Jobmesh's own processes and links, and one on the servers."""

import errno
import random
import shutil
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf

import psutil
import psycopg

from faults.brokers import members_of
from faults.thread_group import ThreadGroup
from harness.commands import survivors
from harness.servers import erlang
from harness.waiting import eventually
from jobmesh.ledger.connection import REPLY_SECONDS
from jobmesh_cli.stack.process import StartFailed
from jobmesh_dispatcher.old_snapshots import OLD_SECONDS

# The mean seconds between two faults of Jobmesh's processes, and between two of the servers.
PAUSES = (1.5, 1.5)


@dataclass
class Fault:
    """One injected failure, and when it was in effect."""

    name: str
    began: float
    cuts_off: str | None = None
    """The worker that it may cost its jobs, or `api` for those in Node. No other fault excuses a repeat."""
    ended: float = inf


class Injector(ThreadGroup):
    """Injects random faults from two threads, and records them in `faults`."""

    def __init__(self, mesh, seed, pauses=PAUSES):
        self.faults = []
        self._mesh = mesh
        on_services = [self.kill, self.kill, self.kill_child, self.freeze, self.rolling_restart]
        on_services += [self.cut_link, self.stall_link, self.silence_link]
        on_servers = [self.kill_postgres, self.restart_postgres, self.freeze_postgres, self.long_outage]
        on_servers += [self.kill_broker, self.restart_broker, self.freeze_broker, self.memory_alarm]
        on_servers += [self.consumer_timeout, self.absent_store, self.fail_over, self.old_snapshot]
        on_servers += [self.full_store] if mesh.can_fill_store else []
        on_servers += [self.wipe_broker] if len(mesh.brokers) == 1 else [self.kill_broker] * 3
        groups = [
            (kinds, pause, random.Random(f"{seed}:{len(kinds)}"))
            for kinds, pause in zip((on_services, on_servers), pauses, strict=True)
        ]
        super().__init__(partial(self._run, *group) for group in groups)

    def _run(self, kinds, pause_seconds, chance):
        """Inject the faults in shuffled rounds, so that every kind comes up."""
        while True:
            for kind in chance.sample(kinds, len(kinds)):
                if self._stopping.wait(pause_seconds * chance.uniform(1 / 3, 5 / 3)):
                    return
                kind(chance)

    @contextmanager
    def _fault(self, name, victim=None, after_seconds=0):
        cuts_off = victim is not None and victim.startswith(("worker", "api"))
        fault = Fault(name, time.time(), victim if cuts_off else None)
        self.faults.append(fault)
        yield
        fault.ended = time.time() + after_seconds

    def _let_fault_last(self, chance):
        """Sleep for less than a lease, or for more."""
        time.sleep(self._mesh.lease_seconds * chance.choice([0.3, 1.5]))

    # Jobmesh's processes.

    def _service(self, chance):
        service = chance.choice(self._mesh.named(chance.choice(["api", "dispatcher", "worker", "worker"])))
        return service, service.name.partition(":")[0].partition("#")[0]

    def kill(self, chance):
        """Kill one of Jobmesh's processes, and start it again."""
        service, kind = self._service(chance)
        with self._fault(f"kill -9 of {kind}", service.name):
            children = service.children()
            service.kill()
            eventually(lambda: not survivors(children))  # One may still start the job that it was handed.
        service.start(wait=False)

    def kill_child(self, chance):
        """Kill one child process of a prefork worker."""
        worker = chance.choice(self._mesh.named("worker:cpu"))
        # A worker whose children can't even start ends with an error, for its supervisor to deal with.
        if worker.ready() and (children := worker.children()):
            with self._fault("kill -9 of a pool child", worker.name), suppress(psutil.NoSuchProcess):
                chance.choice(children).kill()

    def freeze(self, chance):
        """Suspend one of Jobmesh's processes for a while."""
        service, kind = self._service(chance)
        # A job that was claimed just before may only start on waking.
        with self._fault(f"SIGSTOP of {kind}", service.name, after_seconds=1):
            service.freeze()
            self._let_fault_last(chance)
            service.thaw()

    def rolling_restart(self, chance):
        """Stop and start each process of one kind in turn."""
        for service in self._mesh.named(
            chance.choice(["api", "dispatcher", "worker:io", "worker:cpu", "worker:node"])
        ):
            with self._fault("SIGTERM and restart", service.name):
                service.stop()
            with suppress(StartFailed):  # The other thread may keep a server down for longer than this waits.
                service.start()

    def _link(self, chance):
        service, kind = self._service(chance)
        servers = [server for name, server in self._mesh.network.relays if name == service.name]
        server = "postgres" if kind == "api" else chance.choice(servers)
        victim = None if server == "rabbitmq" else service.name
        return self._mesh.network.relays[service.name, server], server, victim

    def cut_link(self, chance):
        """Cut one process off from one server for a while."""
        link, server, victim = self._link(chance)
        with self._fault(f"cut link to {server}", victim):
            link.cut()
            self._let_fault_last(chance)
            link.restore()

    def stall_link(self, chance):
        """Stall one process's connections to one server for a while."""
        link, server, victim = self._link(chance)
        with self._fault(f"stalled link to {server}", victim, after_seconds=1):
            link.stall()
            self._let_fault_last(chance)
            link.restore()

    def silence_link(self, chance):
        """Silence one process's open connections to one server for good."""
        link, server, victim = self._link(chance)
        with self._fault(f"silent link to {server}", victim, after_seconds=REPLY_SECONDS + 1):
            link.silence()

    # The servers.

    def _kill_server(self, name, server, meanwhile=lambda: None):
        with self._fault(name):
            server.kill()
            meanwhile()
            server.start()

    def _freeze_server(self, name, server, chance):
        with self._fault(name):
            server.freeze()
            self._let_fault_last(chance)
            server.thaw()

    def kill_postgres(self, _chance):
        """Kill PostgreSQL, and start it again."""
        self._kill_server("kill -9 of PostgreSQL", self._mesh.postgres)

    def restart_postgres(self, _chance):
        """Restart PostgreSQL cleanly."""
        with self._fault("restart of PostgreSQL"):
            self._mesh.postgres.restart()

    def freeze_postgres(self, chance):
        """Suspend PostgreSQL for a while."""
        self._freeze_server("SIGSTOP of PostgreSQL", self._mesh.postgres, chance)

    def long_outage(self, _chance):
        """Keep PostgreSQL down for two leases."""
        with self._fault("PostgreSQL down for two leases"):
            self._mesh.postgres.stop()
            time.sleep(2 * self._mesh.lease_seconds)
            self._mesh.postgres.start()

    def fail_over(self, chance):
        """Replace PostgreSQL with a standby, which gets connections for a while before its promotion."""
        mesh = self._mesh
        primary, standby = mesh.postgres, mesh.add_standby()
        with self._fault("promotion of a PostgreSQL standby"):
            primary.destroy()
            mesh.point_at(standby)
            self._let_fault_last(chance)
            standby.promote()
            mesh.postgres = standby
        shutil.rmtree(primary.data)

    def old_snapshot(self, _chance):
        """Hold a snapshot open for long enough that the dispatcher changes how it reads the ledger."""
        with self._fault("old snapshot in PostgreSQL"), psycopg.connect(self._mesh.postgres.url()) as report:
            report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            report.execute("SELECT 1")
            time.sleep(3 * OLD_SECONDS)

    def kill_broker(self, chance):
        """Kill the broker, or in a cluster a queue's leader, and start it again."""
        nodes = self._mesh.brokers
        if len(nodes) == 1:
            return self._kill_server("kill -9 of RabbitMQ", nodes[0])
        members = members_of(chance.choice(["io", "cpu"]), nodes)
        assert len(members) == len(nodes), "the queue is not replicated"
        return self._kill_server(
            "kill -9 of the queue's leader", members[0], lambda: self._let_fault_last(chance)
        )

    def restart_broker(self, chance):
        """Restart one broker node cleanly."""
        node = chance.choice(self._mesh.brokers)
        with self._fault("restart of RabbitMQ"):
            node.ask_to_stop()
            node.wait()
            node.start()

    def freeze_broker(self, chance):
        """Suspend one broker node for a while."""
        self._freeze_server("SIGSTOP of RabbitMQ", chance.choice(self._mesh.brokers), chance)

    def wipe_broker(self, _chance):
        """Kill the broker, and start it again without its data."""
        [node] = self._mesh.brokers
        self._kill_server("wiped broker data", node, lambda: shutil.rmtree(node.folder / "data"))

    def memory_alarm(self, chance):
        """Raise a memory alarm on one node, which blocks publishers."""
        node = chance.choice(self._mesh.brokers)
        with self._fault("broker memory alarm"):
            erlang("vm_memory_monitor:set_vm_memory_high_watermark({absolute, 1})", node)
            self._let_fault_last(chance)
            erlang("vm_memory_monitor:set_vm_memory_high_watermark(0.4)", node)

    def consumer_timeout(self, _chance):
        """Make the broker time out deliveries.

        Counted only if the broker did time a delivery out. A channel reads the setting when it opens.
        """

        def set_timeout(milliseconds, policy):
            for node in self._mesh.brokers:
                erlang(
                    f"application:set_env(rabbit, consumer_timeout, {milliseconds}), "
                    f"application:set_env(rabbit, channel_tick_interval, {min(milliseconds, 60_000)}), "
                    f"catch rabbit_policy:{policy}, "
                    '[catch rabbit_networking:close_connection(C, "fault") '
                    "|| C <- rabbit_networking:local_connections()], ok",
                    node,
                )

        def timeouts():
            # RabbitMQ 4.3 cancels the consumer without a word in its log. Older ones close the channel.
            cancelled = sum(worker.log.count("ConsumerCancelled") for worker in self._mesh.named("worker"))
            return cancelled + sum(node.log.count("Timeout used: 300 ms") for node in self._mesh.brokers)

        began, before, name = time.time(), timeouts(), '<<"jobmesh">>, <<"hasty">>'
        terms = '<<"^(io|cpu)$">>, [{<<"consumer-timeout">>, 300}], 0, <<"queues">>'
        set_timeout(300, f'set({name}, {terms}, <<"faults">>)')
        while timeouts() == before and time.time() < began + 10:
            time.sleep(0.1)
        if timeouts() > before:
            self.faults.append(Fault("consumer timeout in mid-job", began, ended=time.time()))
        set_timeout(1_800_000, f'delete({name}, <<"faults">>)')

    def absent_store(self, chance):
        """Move the file store's folder away for a while."""
        store, away = self._mesh.store, self._mesh.store.with_name("away")
        if store.exists():
            with self._fault("absent file store"):
                store.rename(away)
                self._let_fault_last(chance)
                away.rename(store)

    def full_store(self, chance):
        """Fill the file store's disk for a while."""
        ballast = self._mesh.store_disk / "ballast"
        with self._fault("full file store"):
            try:
                with ballast.open("wb", buffering=0) as file:
                    while True:
                        file.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            self._let_fault_last(chance)
            ballast.unlink()
