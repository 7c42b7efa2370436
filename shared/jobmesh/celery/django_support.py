"""What a worker does for a Django project. Nothing here imports Django unless the project has."""

import sys
from collections.abc import Coroutine
from datetime import datetime
from typing import Any


def _django_db() -> Any:
    """Return `django.db` if this is a Django project. Sentry imports it wherever Django is installed."""
    db = sys.modules.get("django.db")
    return db if db and sys.modules["django.conf"].settings.configured else None


def close_connections() -> None:
    """Close this thread's database connections, so that the next query does not meet a dropped one."""
    if db := _django_db():
        for connection in db.connections.all(initialized_only=True):
            try:
                connection.close()
            except db.Error:  # It was broken already, and Django has let go of it.
                continue


def with_own_connections[T](coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Give an async task its own thread for Django's queries, and close its connections when it ends.

    Django does the same for an async view. Otherwise all of a process's queries would share one thread, whose
    connection nothing ever closes, even once it has dropped.
    """
    return _in_own_context(coroutine) if _django_db() else coroutine


async def _in_own_context[T](coroutine: Coroutine[Any, Any, T]) -> T:
    from asgiref.sync import ThreadSensitiveContext, sync_to_async

    context: Any = ThreadSensitiveContext
    async with context():
        try:
            return await coroutine
        finally:
            await sync_to_async(close_connections)()


def correct_times(backend: Any, job_id: str, started: datetime | None, changed: datetime | None) -> None:
    """Give a row of django-celery-results the job's own times, in place of the time of the copy."""
    if model := getattr(backend, "TaskModel", None):
        from django.conf import settings
        from django.db.models.functions import Least
        from django.utils.timezone import make_naive

        times: dict[str, Any] = {
            column: moment if settings.USE_TZ else make_naive(moment)
            for column, moment in (("date_started", started), ("date_done", changed))
            if moment and hasattr(model, column)
        }
        if times:
            first = min(times.values())
            model.objects.filter(task_id=job_id).update(date_created=Least("date_created", first), **times)
