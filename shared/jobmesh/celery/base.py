"""The part of the app that the producer builds on: its settings, its connections and its routes.

What only some processes need (the database's driver, the HTTP client, validation) is imported at first use.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, override
from weakref import WeakSet

from kombu.common import Broadcast

from jobmesh import routes
from jobmesh.celery import internals, notices
from jobmesh.celery.producer.gateway import borrowed
from jobmesh.errors import Misconfigured
from jobmesh.job import running

if TYPE_CHECKING:
    from jobmesh.celery.producer.gateway import Gateway
    from jobmesh.celery.producer.on_ledger import LedgerGateway
    from jobmesh.files import Files
    from jobmesh.ledger.connection import Ledger
    from jobmesh.settings import Settings

_apps: WeakSet[BaseApp] = WeakSet()
_inherited: list[object] = []


class BaseApp(internals.CeleryOverrides):
    """Holds the app's connections, and decides which queue each task goes to."""

    @override
    def on_init(self) -> None:
        """Remember the app, so that a forked process can drop its connections."""
        _apps.add(self)

    @cached_property
    def settings(self) -> Settings:
        """Jobmesh's settings, read from the environment."""
        from jobmesh.settings import Settings

        return Settings()

    @cached_property
    def ledger(self) -> Ledger:
        """The pool of connections to the ledger."""
        from jobmesh.ledger.connection import Ledger
        from jobmesh.settings import required

        return Ledger(required(self.settings.database_url, "JOBMESH_DATABASE_URL"))

    @cached_property
    def files(self) -> Files:
        """The file store."""
        from jobmesh.files import Files

        return Files(self.ledger)

    @property
    def gateway(self) -> Gateway:
        """The gateway for the calling code. Inside a task, that is always the ledger's."""
        return self.on_ledger if running.get() else self._usual_gateway

    @property
    def submitter(self) -> Gateway:
        """The gateway for new jobs. Inside `within`, that is always the ledger's."""
        return self.on_ledger if borrowed.get() else self.gateway

    @cached_property
    def on_ledger(self) -> LedgerGateway:
        """The gateway that writes straight to the ledger."""
        from jobmesh.celery.producer.on_ledger import LedgerGateway

        return LedgerGateway(lambda: self.ledger, self.settings)

    @cached_property
    def _usual_gateway(self) -> Gateway:
        notices.check_settings(self.conf)
        has_url, has_key = (bool(os.environ.get(name)) for name in ("JOBMESH_URL", "JOBMESH_API_KEY"))
        if self.settings.database_url and not (has_url and has_key):
            return self.on_ledger
        if not (has_url or has_key):
            raise Misconfigured("set JOBMESH_URL and JOBMESH_API_KEY, or else JOBMESH_DATABASE_URL")
        from jobmesh.celery.producer.over_http import HttpGateway

        return HttpGateway()

    @cached_property
    def owner_name(self) -> str:
        """The name under which the ledger knows this app. It is safe inside a queue's or a type's name."""
        return re.sub(r"[^A-Za-z0-9_.-]", "_", self.main or "celery")[:100]

    def job_types(self) -> dict[str, str]:
        """Return the queue of each of this app's tasks, after the operator's routes."""
        self.loader.import_default_modules()
        return {
            name: routes.queue_of(name, self.declared_queue(name), self.settings.task_routes, self.owner_name)
            for name in self.tasks
            if not name.startswith("celery.")
        }

    def job_queues(self) -> list[str]:
        """Return the queues that the tasks are routed to, and those that `task_queues` lists."""
        listed = map(self.queue_named, self.amqp.queues if self.conf.task_queues else ())
        return list(dict.fromkeys([*self.job_types().values(), *listed]))

    def declared_queue(self, name: str) -> str:
        """Return the queue in which this app's own routes put a task."""
        task: Any = self.tasks[name]
        if name in routes.task_routes:
            if not task.__module__.startswith("jobmesh_"):
                raise Misconfigured(f"{name} is the name of a built-in job type: give the task another")
            return routes.task_routes[name]["queue"]
        try:
            return self.queue_named(self.route(name, (), {}, {})["queue"].name)
        except LookupError, ValueError:  # A router that reads the arguments, and got none.
            return self.queue_named(self.conf.task_default_queue)

    def queue_named(self, name: str) -> str:
        """The queue that a name in this app's routes stands for.

        Celery's default queue stands for the app's name. A team's app can't share a built-in worker's queue,
        so it gets one of its own for such a name.
        """
        queue = self.main if name == "celery" and self.main else name
        if queue in routes.BUILT_IN_APPS and routes.task_routes.keys().isdisjoint(self.tasks):
            return routes.team_queue(self.owner_name, queue)
        return queue

    def route(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return a call's options with those that the task and `task_routes` add. `queue` is kombu's."""
        task = self.tasks.get(name)
        own = {key: getattr(task, key, None) for key in ("queue", "routing_key", "priority")}
        given = {
            key: value for source in (own, options) for key, value in source.items() if value is not None
        }
        router: Any = self.amqp.router
        routed: dict[str, Any] = router.route(given, name, args, kwargs, task)
        queue, key = routed.get("queue"), routed.get("routing_key")
        if key and (queue is None or queue.name == self.conf.task_default_queue):
            bound = next(
                (one for one in self.amqp.queues.values() if key in (one.routing_key, one.name)), None
            )
            if queue and not bound and routed.get("exchange"):
                notices.warn_once(
                    f"A call of {name}",
                    "goes to the default queue, since its exchange is not used and no queue has exactly its "
                    "routing key: name one with `queue`",
                )
            queue = bound or queue
        if queue is None or isinstance(queue, Broadcast):
            raise Misconfigured(
                f"{name} is routed to an exchange, and a job needs one queue: name it with `queue`"
            )
        return routed | {"queue": queue}


def _leave_connections_to_the_parent() -> None:
    """Set inherited connections aside after a fork. Closing one would end the parent's session too."""
    for app in _apps:
        _inherited.extend(vars(app).pop(name, None) for name in ("ledger", "files", "_usual_gateway"))


os.register_at_fork(after_in_child=_leave_connections_to_the_parent)
