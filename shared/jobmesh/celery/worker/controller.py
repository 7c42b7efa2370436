"""Celery's worker, with the runtime in the place of its pool. `celery -A app worker` starts this too."""

import os
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from threading import Thread
from typing import Any, override

import click
import structlog
from celery import signals
from celery.apps import worker
from celery.concurrency import get_implementation
from celery.concurrency.base import BasePool
from celery.concurrency.prefork import TaskPool as Prefork
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.utils.nodenames import node_format
from celery.utils.text import str_to_list
from celery.worker import state

from jobmesh import routes
from jobmesh.celery import beat, configured_backend, notices, sentry
from jobmesh.celery.app import Jobmesh, load_app
from jobmesh.celery.purge import purge
from jobmesh.celery.task import is_async
from jobmesh.celery.worker import checks, child_setup, locating, revoked
from jobmesh.celery.worker.consumer import BrokerSource, Consumer
from jobmesh.celery.worker.logs import configure_worker_logs
from jobmesh.celery.worker.request import soft_limit_of
from jobmesh.celery.worker.runner import CeleryRunner, load_in_child
from jobmesh.celery.worker.versions import version_of
from jobmesh.errors import Misconfigured
from jobmesh.ledger.registry import apps
from jobmesh.runtime.config import PoolKind, WorkerConfig
from jobmesh.runtime.execution import RunnerFactory
from jobmesh.runtime.pools import forks
from jobmesh.runtime.reconnecting import ReconnectingConnection
from jobmesh.runtime.worker import Runtime
from jobmesh.settings import required
from jobmesh.telemetry import tracing
from jobmesh.telemetry.monitor import serve_monitor

log = structlog.get_logger()

# Once drained, how long a stalled broker may hold up the end of the process.
CLOSE_SECONDS = 3

GREEN_POOLS = ("gevent", "eventlet")

DEFAULT_ASYNCIO_SLOTS = 100


class AsyncioPoolName(BasePool):
    """What `--pool asyncio` resolves to, since Celery wants a class for each name. It is never started."""


class RuntimePool(BasePool):
    """Starts and stops the runtime where Celery would start and stop its pool."""

    app: Any
    runtime: Runtime
    source: BrokerSource
    setup_calls: child_setup.SetupCalls

    @override
    def on_start(self) -> None:
        """Start the runtime."""
        self.setup_calls.stop_recording()
        tracing.configure(f"jobmesh-{self.app.owner_name}", for_tasks=True)
        self.runtime.start()

    @override
    def on_stop(self) -> None:
        """Drain the runtime. Celery also calls this when it stops by itself, as for `control shutdown`."""
        self.runtime.drain()
        self.runtime.drained.wait()

    on_terminate = on_stop


class Worker(worker.Worker):
    """Builds the runtime from Celery's options, and handles signals and restarts."""

    app: Jobmesh
    pool: RuntimePool  # type: ignore[assignment]
    pool_cls: Any
    hostname: str
    options: dict[str, Any]
    steps: list[Any]
    concurrency: Any
    soft_time_limit: float | None
    time_limit: float | None
    disable_rate_limits: bool
    max_tasks_per_child: int | None
    max_memory_per_child: int | None

    class Blueprint(worker.Worker.Blueprint):
        """The worker's boot steps."""

        default_steps = {  # noqa: RUF012
            f"celery.worker.components:{step}" for step in ("Hub", "Pool", "Timer", "Consumer")
        }

    def __init__(self, app: Any = None, hostname: str | None = None, **options: Any) -> None:
        app = app or self.app
        locating.refuse_a_worker_in_a_child()
        # Two nodes of one name would fight over their control queue.
        self._name = f"{app.main or 'worker'}.{os.getpid()}@{socket.gethostname()}"
        is_default = hostname in (None, f"celery@{socket.gethostname()}")
        warnings.filterwarnings(
            "ignore", category=SecurityWarning
        )  # It is about pickle, which is never read.
        warnings.filterwarnings("ignore", category=CPendingDeprecationWarning, module="celery")
        app.loader.import_default_modules()  # They may connect to the logging signals.
        given = _given(options)
        logfile = options.get("logfile") and node_format(options["logfile"], hostname or self._name)
        configure_worker_logs(app, given.get("loglevel"), logfile)
        notices.check_settings(app.conf)
        notices.check_worker_options(given)
        app.conf.broker_channel_error_retry = True
        if options.get("autoscale"):
            options["concurrency"] = int(str_to_list(options["autoscale"])[0])
        options |= {"autoscale": None, "quiet": True, "consumer_cls": Consumer}
        self._setup_calls = child_setup.SetupCalls()
        self._setup_calls.start_recording()
        super().__init__(app, self._name if is_default else hostname, **options)
        self._setup_calls.set_options(self.options)
        self.pool.setup_calls = self._setup_calls
        if self._pool_kind == "processes":
            app.import_path = app.import_path or locating.import_path_of(app)
            child_setup.start_pool_late(self.steps)
            child_setup.warn_about_other_receivers(self._setup_calls)
        checks.check_app(app)
        if self._is_solo:
            signals.worker_process_init.send(sender=self.hostname)
        self.pool.source = BrokerSource(app)
        config = self._config()
        self.runtime = Runtime(config, app.settings, self.pool.source, self._runner_factory(config))
        self.pool.runtime = self.runtime
        checks.warn_of_added_queues(app)
        self._on_drained: list[Callable[[], None]] = []

    @override
    def setup_defaults(self, **options: Any) -> None:  # type: ignore[override]
        """Choose the kind of pool from Celery's `--pool`."""
        super().setup_defaults(**options)
        pool = self.pool_cls if self.pool_cls in GREEN_POOLS else get_implementation(self.pool_cls)
        kind = pool if isinstance(pool, str) else pool.__module__.rpartition(".")[2]
        if kind in GREEN_POOLS:
            raise Misconfigured(f"Jobmesh has no {kind} pool: use --pool threads or --pool asyncio")
        self._pool_kind: PoolKind = "processes" if issubclass(pool, Prefork) else "threads"
        if pool is AsyncioPoolName:
            self._pool_kind, self.concurrency = "asyncio", self.concurrency or DEFAULT_ASYNCIO_SLOTS
        self._is_solo = kind == "solo"
        self.concurrency = 1 if self._is_solo else self.concurrency
        self.pool_cls = RuntimePool

    @override
    def setup_queues(self, include: Any, exclude: Any = None) -> None:
        """Keep the queues of `-Q` and `-X`, without declaring any."""
        self._included, self._excluded = (
            [self.app.queue_named(name) for name in str_to_list(names) or ()] for names in (include, exclude)
        )

    @override
    def setup_logging(self, colorize: bool | None = None) -> Any:
        """Do nothing, since logging has been set up already."""
        return True

    def _config(self) -> WorkerConfig:
        app = self.app
        types = app.job_types()
        queues = [
            queue
            for queue in dict.fromkeys(self._included or app.job_queues())
            if queue not in self._excluded
        ]
        if not types or not queues:
            raise Misconfigured(
                "the app has no tasks" if queues or not types else "there is no queue to serve"
            )
        for queue in queues:
            routes.check_queue(next((name for name in types if types[name] == queue), min(types)), queue)
        tasks: dict[str, Any] = {name: app.tasks[name] for name in types}
        return WorkerConfig(
            name=self._name,
            queues=queues,
            pool=self._pool_kind,
            slots=self.concurrency,
            time_limits={
                name: (task.soft_time_limit or self.soft_time_limit, task.time_limit or self.time_limit)
                for name, task in tasks.items()
            },
            version=version_of(app, rate_limits=not self.disable_rate_limits),
            async_types=frozenset(name for name, task in tasks.items() if is_async(task)),
            max_jobs_per_child=self.max_tasks_per_child,
            max_memory_per_child_kib=self.max_memory_per_child,
            soft_limit_of=soft_limit_of,
        )

    def _runner_factory(self, config: WorkerConfig) -> RunnerFactory:
        app, version = self.app, config.version.id if config.version else None
        if config.pool != "processes":
            return partial(CeleryRunner, app, self.hostname, version)
        if not app.import_path:
            raise Misconfigured("child processes can't find this app: use `jobmesh worker --app module:app`")
        of_tasks = sorted({app.tasks[name].__module__ for name in config.time_limits} - {"__main__"})
        modules = [*(str_to_list(self.options.get("include", [])) or ()), *of_tasks]
        with_sentry = bool(sentry.integration())
        return partial(
            load_in_child,
            app.import_path,
            modules,
            self.hostname,
            version,
            with_sentry=with_sentry,
            setup_calls=self._setup_calls,
        )

    @override
    def purge_messages(self) -> int:
        """Cancel the app's jobs that wait in this worker's queues, as `--purge` asks."""
        count = purge(self.app, self.runtime.config.queues)
        log.info("purged", jobs=count)
        return count

    @override
    def install_platform_tweaks(self, _worker: Any) -> None:
        """Install the signal handlers that drain the worker."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            forks.handle_signal(number, self._on_signal)
        self._signalled = False

    def _on_signal(self, number: int, _frame: object) -> None:
        """SIGQUIT, or a second Ctrl-C, skips the grace period."""
        hurry = number == signal.SIGQUIT or (number == signal.SIGINT and self._signalled)
        self._signalled = True
        how = "Cold" if hurry else "Warm"
        signals.worker_shutting_down.send(
            sender=self.hostname, sig=signal.Signals(number).name, how=how, exitcode=0
        )
        self.runtime.restart_reason = None
        self.runtime.drain(0 if hurry else None)
        self.pool.source.wake()

    @override
    def start(self) -> None:
        """Validate the app's version, and run until drained."""
        runtime = self.runtime
        serve_monitor(self.app.settings, live=runtime.why_not_live, ready=runtime.why_not_ready)
        Thread(target=self._stop_when_drained, name="stopper", daemon=True).start()
        self._validate_version()
        self._start_schedule_evaluator()
        self._start_result_copiers()
        super().start()
        self._restart_if_asked()

    @override
    def on_consumer_ready(self, consumer: Any) -> None:
        """Start sending `task_revoked`. A worker that never becomes ready must not take those signals."""
        revoked.start(self.app, self.hostname)
        super().on_consumer_ready(consumer)

    def _validate_version(self) -> None:
        """Raise `Misconfigured` if the version can't be registered. This waits for the ledger."""
        config, settings = self.runtime.config, self.app.settings
        if version := config.version:
            connection = ReconnectingConnection(required(settings.database_url, "JOBMESH_DATABASE_URL"))
            while not connection.attempt(
                lambda conn: apps.validate(conn, version, config.queues, settings.lease)
            ):
                pass
            connection.close()

    def _start_schedule_evaluator(self) -> None:
        version = self.runtime.config.version
        if version and (entries := beat.entries_for_a_worker(self.app)):
            from jobmesh.celery.worker.schedule_evaluator import ScheduleEvaluator

            evaluator = ScheduleEvaluator(self.app, version.id, entries)
            evaluator.start()
            self._on_drained.append(evaluator.stop)

    def _start_result_copiers(self) -> None:
        if self.app.settings.result_backend or configured_backend.name_of(self.app):
            from jobmesh.celery.worker.result_copier import copiers_of

            for copier in copiers_of(self.app, self.runtime.attempts):
                copier.start()
                self._on_drained.append(copier.stop)

    def _stop_when_drained(self) -> None:
        self.runtime.drained.wait()
        for stop in self._on_drained:
            stop()
        log.info("drained")
        state.should_stop = 0  # type: ignore[assignment]
        self.pool.source.wake()
        time.sleep(CLOSE_SECONDS)
        self._restart_if_asked()
        os._exit(self.exitcode or 0)

    def _restart_if_asked(self) -> None:
        if self.runtime.restart_reason:
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options without the defaults that `celery worker` fills in."""
    context = click.get_current_context(silent=True)
    return {
        name: value
        for name, value in options.items()
        if value
        and not (context and context.get_parameter_source(name) is click.core.ParameterSource.DEFAULT)
    }


def run_worker(
    app_path: str, queues: list[str], concurrency: int | None = None, pool: str | None = None
) -> None:
    """Run the app's worker until it has drained, and exit with its status."""
    worker = load_app(app_path).Worker(queues=queues, concurrency=concurrency, pool_cls=pool)
    worker.start()
    raise SystemExit(worker.exitcode)
