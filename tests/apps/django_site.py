"""A Django project that runs on stock Celery or on Jobmesh. As a script, it makes the calls to compare."""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import django
from celery import Celery, chord, group
from celery.schedules import BaseSchedule, crontab
from django.db import connection
from kombu import Queue

from jobmesh import Jobmesh

os.environ["DJANGO_SETTINGS_MODULE"] = "apps.django_settings"
app = (Celery if "SITE_STOCK_BROKER" in os.environ else Jobmesh)("site")
app.config_from_object("django.conf:settings", namespace="CELERY")


class UntilDone(BaseSchedule):
    """Due once for each row of the table `chores`, which it queries."""

    def is_due(self, last_run_at):
        with connection.cursor() as cursor:
            cursor.execute("SELECT max(added_at) > %s FROM chores", [last_run_at])
            return bool(cursor.fetchone()[0]), 0.2


app.conf.beat_schedule = {"chores": {"task": "site.add", "schedule": UntilDone(), "args": [0, 0]}}
if "SITE_ADMIN_ENTRIES" in os.environ:
    app.conf.beat_schedule = {
        name: {"task": "site.add", "schedule": 1, "args": [1]}
        for name in ("enabled", "disabled", "one-off", "new")
    }


@app.task(name="site.add")
def add(a, b=0):
    return a + b


if "SITE_UNSTORABLE_ENTRIES" in os.environ:
    app.conf.beat_schedule = {
        name: {"task": "site.add", "schedule": 60, "args": [1], **fields}
        for name, fields in {
            "storable": {"schedule": crontab("*/5", 3)},
            "list": {"schedule": crontab([0, 30])},
            "range": {"schedule": crontab(0, range(9, 17))},
            "nowfun": {"schedule": crontab(nowfun=lambda: datetime.now(UTC))},
            "relative": {"relative": True},
            "century": {"schedule": timedelta(days=36_500)},
            "queue": {"options": {"queue": Queue("other")}},
        }.items()
    }
    app.add_periodic_task(60, add.s(1).set(sensitive=True) | add.s(), name="canvas")


@app.task(name="site.total")
def total(numbers):
    return sum(numbers)


@app.task(name="site.fail")
def fail(*_):
    raise KeyError("no such thing")


@app.task(name="site.unwanted", ignore_result=True)
def unwanted(fails):
    assert not fails


@app.task(name="site.retry", bind=True)
def retry(self):
    raise self.retry(exc=OSError("later"), countdown=600)


@app.task(name="site.report", bind=True)
def report(self, gate):
    self.update_state(state="PROGRESS", meta={"done": 1})
    while not Path(gate).exists():
        time.sleep(0.05)


@app.task(name="site.parent")
def parent():
    add.apply_async((3,), task_id="child")


@app.task(name="site.needs")
def needs(path):
    return Path(path).read_text()


@app.task(name="site.session")
async def session(drop):
    from asgiref.sync import sync_to_async
    from django_celery_results.models import TaskResult

    if drop:
        await sync_to_async(
            lambda: connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        )()
    return await TaskResult.objects.filter(task_id="none").acount()


def make_calls():
    unwanted.apply_async([False], task_id="ignored")
    unwanted.apply_async([True], task_id="ignored-failure")
    add.apply_async([1], task_id="ignored-call", ignore_result=True)
    add.apply_async((1,), {"b": 2}, task_id="plain", link_error=add.s().set(task_id="unneeded"))
    add.apply_async([1], task_id="masked", argsrepr="(hidden)", headers={"periodic_task_name": "nightly"})
    parent.apply_async(task_id="parent")
    fail.apply_async(task_id="failed")
    retry.apply_async(task_id="retrying")
    (add.s(1, 1).set(task_id="first") | add.s(5).set(task_id="second")).delay()
    members = [add.s(number).set(task_id=f"member{number}") for number in (1, 2)]
    chord(members, total.s().set(task_id="body")).delay()
    saved = group(add.s(number).set(task_id=f"saved{number}") for number in (1, 2))
    saved.apply_async(task_id="group").save()
    report.apply_async(("gate",), task_id="running")


if __name__ == "__main__":
    django.setup()
    make_calls()
