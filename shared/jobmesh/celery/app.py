"""`Jobmesh`: a Celery app whose jobs live in the ledger.

What only some processes need (the database's driver, the HTTP client, validation) is imported at first use.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from functools import cache, cached_property, partial
from types import MethodType
from typing import TYPE_CHECKING, Any, override

from celery.app.utils import find_app
from celery.utils.imports import import_from_cwd

from jobmesh.celery import internals, purge
from jobmesh.celery.base import BaseApp
from jobmesh.celery.producer.gateway import Within
from jobmesh.celery.task import blocking, run_in_thread, submit_in_thread
from jobmesh.errors import Misconfigured
from jobmesh.runtime.signatures import get_signature

if TYPE_CHECKING:
    from jobmesh.runtime.hints import Hints


# What a script that was `__main__` is called in a pool's child.
SPAWNED_MAIN = "__mp_main__"

# Bounds each request to a silent broker. A worker's events and control replies have connections of their own,
# and even closing one waits for an answer.
SOCKET_SECONDS = {"read_timeout": 15, "write_timeout": 15}


class Jobmesh(BaseApp):
    """A Celery app that commits each call to the ledger, and whose workers run on Jobmesh's runtime."""

    control_cls = "jobmesh.celery.control:Control"

    import_path: str | None = None
    """How a pool's child processes find this app."""

    @cached_property
    @override
    def Worker(self) -> Any:
        """The class that `celery worker` starts."""
        return self.subclass_with_self("jobmesh.celery.worker.controller:Worker")  # type: ignore[arg-type]

    @cached_property
    @override
    def Beat(self) -> Any:
        """The class that `celery beat` starts."""
        return self.subclass_with_self("jobmesh.celery.beat:Beat")  # type: ignore[arg-type]

    @override
    def make_backend(self) -> Any:
        """Return the backend that reads results from the ledger."""
        from jobmesh.celery.backend import LedgerBackend

        return LedgerBackend(self)

    @override
    def with_steps(self, fun: Any, name: str) -> Any:
        """Wrap the function of a task that has `durable=True`."""
        from jobmesh.celery.durable_host import CeleryHost
        from jobmesh.durable.wrapper import make_durable

        # Celery may build a task twice, and takes a second callable under its name for a mistake.
        wrappers = vars(self).setdefault("_durable_wrappers", {})
        return wrappers.setdefault((fun, name), make_durable(fun, CeleryHost(self, name)))

    def within(self, transaction: Any) -> Within:
        """Return a block whose calls join the transaction of a psycopg, SQLAlchemy or Django connection."""
        return Within(transaction)

    @cached_property
    def _lifespans(self) -> list[Callable[[], Any]]:
        return []

    def lifespan[F: Callable[[], Any]](self, function: F) -> F:
        """Mark a generator function, plain or async, that runs around the life of each process with jobs.

        The code before its `yield` runs before the first job, and the code after it once the last has ended.
        """
        generator = inspect.unwrap(function)  # It may be a context manager already, as FastAPI's are.
        if not (inspect.isgeneratorfunction(generator) or inspect.isasyncgenfunction(generator)):
            raise TypeError("@app.lifespan needs a function with a `yield`")
        self._lifespans.append(function)
        return function

    @contextmanager
    def run_lifespans(self) -> Iterator[None]:
        """Enter the lifespans in order, and leave them in reverse. A worker does this, and a test can."""
        from jobmesh.runtime import event_loop

        with ExitStack() as stack:
            for function in self._lifespans:
                if inspect.isasyncgenfunction(function):
                    manager: Any = asynccontextmanager(function)()
                elif inspect.isgeneratorfunction(function):
                    manager = contextmanager(function)()
                else:
                    manager = function()
                stack.enter_context(
                    event_loop.entered(manager) if hasattr(manager, "__aenter__") else manager
                )
            yield

    run_async = staticmethod(run_in_thread)

    @override
    def send_task(self, name: str, args: Any = None, kwargs: Any = None, *more: Any, **options: Any) -> Any:
        """Submit a job by its type's name, and return its result handle once it is committed."""
        from jobmesh.celery.producer import sending

        options |= dict(zip(("countdown", "eta", "task_id"), more, strict=False))
        return sending.send_task(self, name, args or (), kwargs or {}, options)

    async def asend_task(self, name: str, *args: Any, **options: Any) -> Any:
        """Call `send_task` without blocking the event loop."""
        return await submit_in_thread(self.send_task, name, *args, **options)

    @override
    def producer_or_acquire(self, producer: Any = None) -> AbstractContextManager[Any]:  # type: ignore[override]
        """Collect a group's calls, so that they are committed together."""
        from jobmesh.celery.producer.sending import together

        return together(self)

    @override
    def type_checker(self, fun: Any, bound: bool = False) -> Any:
        """Return the check that a call's arguments must pass. `typing=False` turns it off."""
        fun = getattr(fun, "coroutine_function", fun)
        if check := getattr(fun, "check_call", None):  # A batched task's.
            return staticmethod(check)
        return staticmethod(_with_hints(super().type_checker(fun, bound), self, fun, bound=bound))

    @override
    def register_task(self, task: Any, **options: Any) -> Any:
        """Register a class-based task, whose `run` may be `async def`."""
        task = task() if isinstance(task, type) else task
        if getattr(task, "durable", False) and not hasattr(task.run, "durable_host"):
            task.name = task.name or self.gen_task_name(type(task).__name__, type(task).__module__)
            task.run = self.with_steps(task.run, task.name)
        if (run := blocking(task.run)) != task.run:
            task.run = run
        internals.keep_requests_in_context(task)
        return super().register_task(task, **options)

    @override
    def gen_task_name(self, name: str, module: Any) -> str:
        """Name a task, so that a script's tasks have the same names in a pool's child."""
        if module == SPAWNED_MAIN:
            return f"{self.main or '__main__'}.{name}"
        return super().gen_task_name(name, module)

    @override
    def connection_for_read(self, url: str | None = None, **kwargs: Any) -> Any:
        """Return a connection to Jobmesh's broker, whatever the app was configured with."""
        from kombu import Connection

        from jobmesh.broker.tls import tls_options
        from jobmesh.settings import required

        if stand_in := purge.connection_of_command(self):
            return stand_in
        url = required(self.settings.broker_url, "JOBMESH_BROKER_URL")
        return Connection(
            url,
            ssl=tls_options(url, self.conf.broker_use_ssl),
            connect_timeout=4,
            heartbeat=kwargs.get("heartbeat") or 0,
            transport_options=SOCKET_SECONDS | (kwargs.get("transport_options") or {}),
        )

    connection_for_write = connection_for_read


def load_app(path: str) -> Jobmesh:
    """Import `module:app` from the current folder, in any form that `celery -A` takes."""
    try:
        app = find_app(path, imp=import_from_cwd)
    except (ModuleNotFoundError, AttributeError) as error:
        raise Misconfigured(f"can't import the app {path!r}: {error}") from error
    if not isinstance(app, Jobmesh):
        raise Misconfigured(f"{path} is not a Jobmesh app: write Jobmesh(...) in place of Celery(...)")
    app.import_path = path
    return app


def _with_hints(check_names: Callable[..., Any], app: Any, fun: Any, *, bound: bool) -> Callable[..., None]:
    """Add a check of the type hints to Celery's check of the arguments' number and names."""

    @cache
    def hints() -> Hints:
        from jobmesh.runtime.hints import Hints

        return Hints(MethodType(fun, object()) if bound else fun)

    def check(*args: Any, **kwargs: Any) -> None:
        from jobmesh.celery.producer.canvas import current_builder

        check_names(*args, **kwargs)
        builder = current_builder.get()
        has_placeholders = builder and builder.completing
        may_be_a_retry = getattr(app.current_worker_task, "__header__", None) is header
        if not (has_placeholders or may_be_a_retry):
            hints().check(args, kwargs)

    # Celery chooses an eager errback's arguments by this signature, and by whether it is a partial.
    check.__signature__ = get_signature(check_names)  # type: ignore[attr-defined]
    header = partial(check) if bound else check
    return header
