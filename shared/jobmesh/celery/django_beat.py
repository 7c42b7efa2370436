"""Applies django-celery-beat's `PeriodicTask` rows to the `beat_schedule` entries of the same names.

Its scheduler copies each entry to a row when it starts, and from then on follows the row, which the admin
can edit or disable. `fields` here holds the arguments of Celery's `ScheduleEntry`.
"""

import sys
from datetime import datetime
from typing import Any

from celery.schedules import crontab, maybe_schedule

from jobmesh.celery.options import job_defaults

# How soon an edit of a row takes effect, as with django-celery-beat's own scheduler.
POLL_SECONDS = 5.0

# The length of the column `PeriodicTask.name`.
MAX_NAME_LENGTH = 200

# The limit of the integer column `IntervalSchedule.every`.
MAX_INTERVAL_SECONDS = 2**31 - 1

# The options of a call that `PeriodicTask` has columns for.
COLUMN_OPTIONS = ("queue", "exchange", "routing_key", "priority")


def is_installed() -> bool:
    """Return whether this is a Django project that has django-celery-beat among its apps."""
    registry = sys.modules.get("django.apps")
    return bool(registry and registry.apps.apps_ready and registry.apps.is_installed("django_celery_beat"))


def is_database_scheduler(scheduler_class: type) -> bool:
    """Return whether `scheduler_class` is django-celery-beat's scheduler, or a subclass of it."""
    schedulers = sys.modules.get("django_celery_beat.schedulers")
    return bool(schedulers and issubclass(scheduler_class, schedulers.DatabaseScheduler))


def has_row(name: str) -> bool:
    """Return whether there is a `PeriodicTask` named `name`."""
    return bool(_select_row(name).exists())


def save_row(app: Any, fields: dict[str, Any]) -> None:
    """Copy an entry to its row, if a row can hold it. `enabled`, `start_time` and the like are kept."""
    from django_celery_beat.schedulers import ModelEntry  # type: ignore[import-untyped]

    if _fits_in_row(app, fields):
        ModelEntry.from_entry(app=app, **fields)


def load_entry(app: Any, fields: dict[str, Any], settings_entry: Any) -> Any:
    """Return the entry as its row defines it, or None if it has no row."""
    from django_celery_beat.schedulers import ModelEntry

    row = _select_row(fields["name"]).first()
    if row is None:
        return None
    entry = ModelEntry(row, app=app)
    if _fits_in_row(app, fields):  # A row has no column for most options, such as `tenant`.
        options = {
            name: value for name, value in settings_entry.options.items() if name not in COLUMN_OPTIONS
        }
        entry.options = options | entry.options
    else:  # The row then only decides whether the entry runs.
        for name in ("task", "schedule", "args", "kwargs", "options"):
            setattr(entry, name, getattr(settings_entry, name))
    entry.last_run_at = settings_entry.last_run_at
    return entry


def record_run(entry: Any, tick: datetime) -> None:
    """Update the row's `last_run_at` and `total_run_count`, which the admin shows and `one_off` reads."""
    from django.conf import settings
    from django.db.models import F
    from django.utils.timezone import make_naive

    last_run_at = tick if settings.USE_TZ else make_naive(tick)
    _select_row(entry.name).update(last_run_at=last_run_at, total_run_count=F("total_run_count") + 1)


def _select_row(name: str) -> Any:
    from django_celery_beat.models import PeriodicTask  # type: ignore[import-untyped]

    return PeriodicTask.objects.filter(name=name)


def _fits_in_row(app: Any, fields: dict[str, Any]) -> bool:
    """Return whether a row can hold the entry's schedule and arguments. Sensitive ones are never copied."""
    from kombu.utils.json import dumps

    options = job_defaults(app.tasks.get(fields["task"])) | fields["options"]
    if (
        options.get("sensitive")
        or fields["task"].startswith("celery.")  # A canvas, any of whose tasks may be sensitive.
        or len(fields["name"]) > MAX_NAME_LENGTH
        or not all(isinstance(fields["options"].get(name), str | int | None) for name in COLUMN_OPTIONS)
    ):
        return False
    try:
        dumps([fields.get("args"), fields.get("kwargs"), fields["options"].get("headers")])
    except TypeError:  # Such as a `BeatLazyFunc`.
        return False
    return _can_store_schedule(maybe_schedule(fields["schedule"], fields.get("relative", False), app=app))


def _can_store_schedule(schedule: Any) -> bool:
    """Return whether `schedule` has the same ticks after a round trip through a row."""
    from django_celery_beat.schedulers import ModelEntry

    if not any(type(schedule) is kind for kind, *_ in ModelEntry.model_schedules):
        return False
    if getattr(schedule, "relative", False) or schedule.nowfun:
        return False
    # A row stores `str()` of each argument, which breaks a list or a range.
    if isinstance(schedule, crontab):
        return all(isinstance(argument, str | int) for argument in schedule.__reduce__()[1])
    seconds: float = getattr(schedule, "seconds", 0)
    return seconds % 1 == 0 and seconds <= MAX_INTERVAL_SECONDS
