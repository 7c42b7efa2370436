"""Stores `beat_schedule` as schedules in the ledger. The workers of the app's current version do that.

The dispatcher runs an entry whose timing and work are plain data. Any other needs the app's code, and is run
by `worker/schedule_evaluator.py`.
"""

import json
import re
import signal
from collections import UserList
from collections.abc import Iterator, Mapping, Set
from copy import deepcopy
from datetime import timedelta
from typing import Any, override

from celery import schedules as celery_schedules
from celery import signals
from celery.app.defaults import DEFAULTS
from celery.apps import beat
from celery.beat import BeatLazyFunc
from celery.utils.imports import load_extension_class_names, symbol_by_name

from jobmesh.celery import django_beat, notices
from jobmesh.celery.base import BaseApp
from jobmesh.celery.options import check_beat_entry, check_call
from jobmesh.celery.producer.calls import Call
from jobmesh.celery.producer.canvas import WorkflowBuilder, building
from jobmesh.errors import Invalid, Misconfigured
from jobmesh.ids import new_id
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection, json_text, transact
from jobmesh.ledger.records import INTERNAL_CLIENT
from jobmesh.ledger.workflows import schedules

MAX_NAME_LENGTH = 200
CANVASES = ("celery.chain", "celery.group", "celery.chord")
# The result copier does this task's work.
CLEANUP_TASK = "celery.backend_cleanup"

_ENTRY_FIELDS = ("task", "schedule", "args", "kwargs", "relative")


def wanted_schedules(app: BaseApp) -> dict[str, dict[str, Any]]:
    """Return the fields of a `ScheduleRequest` for each entry, by name. Raises `Misconfigured`.

    An entry that needs the app's code has no timing among them, and of its job only the type.
    """
    wanted = {}
    for name, (key, entry) in _entries(app).items():
        try:
            check_beat_entry(entry)
            check_call(entry.get("options") or {})
            timing = _timing(app, entry)
            work = None if _needs_app_code(app, entry) else _work(app, _steady(key), entry)
            fields = timing | work if timing and work else {"job": {"type": entry["task"]}}
        except (ValueError, TypeError, KeyError) as error:
            raise Misconfigured(f"beat_schedule[{key!r}] can't be a schedule: {error}") from None
        wanted[name] = fields | {"timezone": getattr(app.timezone, "key", "UTC"), "managed_by": _manager(app)}
    return wanted


def entries_for_a_worker(app: BaseApp) -> dict[str, dict[str, Any]]:
    """Return the arguments of Celery's `ScheduleEntry` for each entry that needs the app's code, by name."""
    wanted = wanted_schedules(app)
    return {
        name: fields for name, fields in _build_entry_fields(app).items() if not _has_timing(wanted[name])
    }


def _build_entry_fields(app: BaseApp) -> dict[str, dict[str, Any]]:
    return {
        name: {field: entry[field] for field in _ENTRY_FIELDS if field in entry}
        | {"name": key, "options": _options(_steady(key), entry)}
        for name, (key, entry) in _entries(app).items()
    }


def _entries(app: BaseApp) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return each entry with its key, by the name of its schedule."""
    entries: dict[str, tuple[str, dict[str, Any]]] = {}
    for key, entry in app.conf.beat_schedule.items():
        name = f"{app.main or 'celery'}.{_steady(key)}".replace("/", "-")[:MAX_NAME_LENGTH]
        if name in entries:
            raise Misconfigured(f"two entries of beat_schedule would be the schedule {name!r}: rename one")
        if entry.get("task") != CLEANUP_TASK:
            entries[name] = key, entry
    return entries


def _steady(key: object) -> str:
    """An unnamed entry's key is its signature's repr, in which an address would differ for each worker."""
    return re.sub(r" at 0x[0-9a-f]+", "", str(key))


def _has_timing(fields: dict[str, Any]) -> bool:
    return "cron" in fields or "every_seconds" in fields


def _needs_app_code(app: BaseApp, entry: dict[str, Any]) -> bool:
    """Return whether the app's code decides, at each tick, whether to submit a job and with what."""
    tasks = [app.tasks[name] for name in _find_task_names(entry) if name in app.tasks]
    return (
        django_beat.is_installed()
        or _has_lazy_arguments(entry)
        or _has_override(app, "send_task")
        or any(_has_override(task, method) for task in tasks for method in ("apply_async", "shadow_name"))
    )


def _find_task_names(entry: dict[str, Any]) -> set[str]:
    """Return the names of the entry's task, and of the tasks of the signatures nested in it."""
    return {entry["task"], *_iterate_signature_tasks(entry)}


def _iterate_signature_tasks(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        # An argument may have the key `task` too, and must not be listed as a type.
        if isinstance(value.get("task"), str) and "subtask_type" in value:
            yield value["task"]
        value = list(value.values())
    if isinstance(value, list | tuple | UserList):
        for item in value:
            yield from _iterate_signature_tasks(item)


def _has_override(instance: Any, method: str) -> bool:
    """Return whether `instance`, or a class of it outside Celery and Jobmesh, defines `method`."""
    owner = next(owner for owner in (instance, *type(instance).__mro__) if method in vars(owner))
    return owner is instance or not owner.__module__.startswith(("celery.", "jobmesh."))


def _has_lazy_arguments(entry: dict[str, Any]) -> bool:
    arguments = [*(entry.get("args") or ()), *(entry.get("kwargs") or {}).values()]
    return any(isinstance(argument, BeatLazyFunc) for argument in arguments)


def _options(key: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Return an entry's options without `task_id`, since each run needs an id of its own."""
    options = {name: value for name, value in (entry.get("options") or {}).items() if name != "task_id"}
    headers = {**(options.get("headers") or {}), "celery_beat_task": True, "periodic_task_name": key}
    return options | {"origin": "schedule", "headers": headers}


def sync(conn: Connection, app: BaseApp, wanted: dict[str, dict[str, Any]]) -> None:
    """Put the app's schedules, and delete those that it no longer has."""

    def together() -> None:
        schedules.lock_managed(conn, _manager(app))
        for name in schedules.managed(conn, INTERNAL_CLIENT, _manager(app)):
            if name not in wanted:
                schedules.delete(conn, INTERNAL_CLIENT, name)
        if wanted:
            _put(conn, app, wanted)

    transact(conn, together)


def _put(conn: Connection, app: BaseApp, wanted: dict[str, dict[str, Any]]) -> None:
    # These bring every schema along, which a worker without schedules never needs.
    from jobmesh.schemas.schedules import ScheduleRequest
    from jobmesh.submission import Intake, validation
    from jobmesh.submission.schedules import put_schedule

    intake, owner = Intake(app.settings), clients.get(conn, INTERNAL_CLIENT)
    for name, fields in sorted(wanted.items()):
        if not _has_timing(fields):
            schedules.save(conn, _for_a_worker(conn, app, name, fields), [])
            continue
        try:
            put_schedule(conn, intake, owner, name, validation.parse(ScheduleRequest, fields))
        except Invalid as error:
            raise Misconfigured(f"the schedule {name!r} of beat_schedule is refused: {error}") from None


def _for_a_worker(conn: Connection, app: BaseApp, name: str, fields: dict[str, Any]) -> schedules.NewSchedule:
    task_names = sorted(_find_task_names(_entries(app)[name][1]))
    return schedules.NewSchedule(
        client=INTERNAL_CLIENT,
        name=name,
        cron=None,
        every_seconds=None,
        timezone=fields["timezone"],
        overlap="allow",
        missed="latest",
        expires_after_seconds=None,
        managed_by=fields["managed_by"],
        types=task_names,
        work=json_text({"job": fields["job"]}),
        apps=json_text(dict.fromkeys(task_names, app.owner_name)),
        paused=None,
        first_tick=schedules.clock(conn),
    )


def _manager(app: BaseApp) -> str:
    return f"beat_schedule of {app.main or 'celery'}"


def _work(app: BaseApp, key: str, entry: dict[str, Any]) -> dict[str, Any] | None:
    """Return the job or workflow for the dispatcher, or None if it can't be the same for every run."""
    options = _options(key, entry)
    expires = options.pop("expires") if isinstance(options.get("expires"), int | float) else None
    signature = {"task": entry["task"], "args": entry.get("args") or (), "kwargs": entry.get("kwargs") or {}}
    with building(WorkflowBuilder(app, publishes=False)) as builder:
        if entry["task"] in CANVASES:
            builder.completing = True
            canvas_of(app, **signature).apply_async(**options)
        else:
            builder.add(Call(new_id(), entry["task"], signature["args"], signature["kwargs"], options))
    if any("errback" in step.get("celery", ()) for step in builder.steps.values()):
        return None  # An errback is given the id of the job that failed.
    # Steps are named by their random ids, which would make each start of a worker look like a new version.
    text = json.dumps({name: _without_ids(app, step) for name, step in builder.steps.items()})
    for number, name in enumerate(builder.steps, 1):
        text = text.replace(name, f"step{number}")
    steps = json.loads(text)
    work = {"job": steps.popitem()[1]} if len(steps) == 1 else {"workflow": {"steps": steps}}
    return work | {"expires_after_seconds": expires}


def canvas_of(app: BaseApp, task: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return a new copy of the canvas that `add_periodic_task` has taken apart into an entry."""
    fields = {"task": task, "args": args, "kwargs": deepcopy(kwargs), "options": {}}
    return app.signature(fields | {"subtask_type": task.removeprefix("celery.")})


def _without_ids(app: BaseApp, step: dict[str, Any]) -> dict[str, Any]:
    """Remove a step's ids, since each run gets its own, and name a queue in case no worker has yet."""
    from jobmesh.submission.identity import without_trace_headers

    del step["id"]
    if stored_options := step.get("celery"):
        stored_options.setdefault("home", step.get("queue") or app.queue_named("celery"))
        for header in ("root_id", "parent_id", "group"):
            stored_options["headers"].pop(header, None)
        stored_options["headers"] = without_trace_headers(stored_options["headers"])
    return step


def _timing(app: BaseApp, entry: dict[str, Any]) -> dict[str, Any] | None:
    """Return the timing for the dispatcher, or None if only the schedule's own code can work it out."""
    given = entry["schedule"]
    if not (isinstance(given, int | float | timedelta) or hasattr(given, "is_due")):
        raise ValueError("its schedule should be seconds, a timedelta, or an object such as crontab(...)")
    schedule: Any = celery_schedules.maybe_schedule(given, entry.get("relative", False), app=app)
    if type(schedule) is celery_schedules.schedule and not schedule.relative:
        return {"every_seconds": schedule.seconds}
    if (
        type(schedule) is celery_schedules.crontab
        and getattr(schedule, "nowfun", None) is None
        and hasattr(app.timezone, "key")
        and app.conf.beat_cron_starting_deadline is None
    ):
        cron = cron_of(schedule)
        return {"cron": cron} if cron else None
    return None


def cron_of(crontab: Any) -> str | None:
    """Return a crontab as a cron expression, or None if none means the same.

    Celery wants both the day and the weekday to match. Cron does only if one begins with `*`.
    """
    days, weekdays = _field(crontab.day_of_month, 31), _field(crontab.day_of_week, 7)
    if "*" not in (days, weekdays):
        if 1 in crontab.day_of_month:
            days = f"*/31,{days}"  # Which stands for the first of the month alone, as */7 does for Sunday.
        elif 0 in crontab.day_of_week:
            weekdays = f"*/7,{weekdays}"
        elif nth := _nth_weekdays(crontab.day_of_month, crontab.day_of_week):
            weekdays, days = nth, "*"
        else:
            return None
    minutes, hours = _field(crontab.minute, 60), _field(crontab.hour, 24)
    return f"{minutes} {hours} {days} {_field(crontab.month_of_year, 12)} {weekdays}"


def _field(values: Set[int], count: int) -> str:
    return "*" if len(values) == count else ",".join(map(str, sorted(values)))


def _nth_weekdays(days: Set[int], weekdays: Set[int]) -> str | None:
    weeks = {(day + 6) // 7 for day in days}
    if days != {day for day in range(1, 32) if (day + 6) // 7 in weeks}:
        return None
    return ",".join(f"{weekday}#{week}" for weekday in sorted(weekdays) for week in sorted(weeks))


class Beat(beat.Beat):
    """`celery beat` only idles, unless a scheduler of the team's own has entries from elsewhere."""

    app: Any
    scheduler_cls: Any
    schedule: Any

    @override
    def run(self) -> None:
        """Wait for a signal to stop, or run the team's own scheduler."""
        if self.scheduler_cls not in (None, DEFAULTS["beat_scheduler"]):
            self.app.loader.import_default_modules()
            self.app.finalize()  # Its receivers may add periodic tasks.
            self.scheduler_cls = _leaving_out(self.scheduler_cls, set(self.app.conf.beat_schedule))
            if django_beat.is_database_scheduler(self.scheduler_cls):  # So that the admin lists the entries.
                for fields in _build_entry_fields(self.app).values():
                    django_beat.save_row(self.app, fields)
            self.app.conf.beat_schedule = {}
            super().run()
            return
        stops = {signal.SIGTERM, signal.SIGINT}
        signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # First, so that the app's threads inherit it.
        self.app.loader.import_default_modules()
        signals.beat_init.send(sender=self.Service(app=self.app, schedule_filename=self.schedule))
        notices.warn_once("celery beat", f"is superseded, and can be removed: {notices.NO_BEAT}")
        signal.sigwait(stops)

    @override
    def banner(self, service: Any) -> str:
        """Return a greeting. Celery's own names the broker, which this process does not need."""
        return f"celery beat is starting, with {self.scheduler_cls.__name__}."


def _leaving_out(scheduler: Any, keys: set[str]) -> type:
    """Return a scheduler that does not send its stored copies of the entries that workers see to."""
    aliases: Any = load_extension_class_names("celery.beat_schedulers")
    base = symbol_by_name(scheduler, dict(aliases))

    def apply_entry(self: Any, entry: Any, *args: Any, **kwargs: Any) -> None:
        if entry.name not in keys and entry.task != CLEANUP_TASK:
            base.apply_entry(self, entry, *args, **kwargs)

    def is_due(self: Any, entry: Any) -> Any:
        """Keep the scheduler from counting runs of the entries that it does not send."""
        return (False, self.max_interval) if entry.name in keys else base.is_due(self, entry)

    # Without a producer it does not connect to the broker.
    return type(base.__name__, (base,), {"apply_entry": apply_entry, "is_due": is_due, "producer": None})
