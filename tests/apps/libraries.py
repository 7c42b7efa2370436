"""A Django project with Celery libraries and boot steps, which runs on stock Celery or on Jobmesh."""

import json
import os
import time
from pathlib import Path

import django
import structlog
from celery import Celery, bootsteps, signals
from celery.worker.components import Pool
from celery_once import QueueOnce
from celery_singleton import Singleton
from click import Option
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django_structlog.celery.steps import DjangoStructLogInitStep

from jobmesh import Jobmesh

DIRECTORY = Path(os.environ["LIBRARIES_DIRECTORY"])
REDIS_URL = os.environ["LIBRARIES_REDIS_URL"]
MAX_MEMORY_MIB = 250

settings.configure(
    INSTALLED_APPS=["djcelery_email", "django_structlog"],
    EMAIL_BACKEND="djcelery_email.backends.CeleryEmailBackend",
    CELERY_EMAIL_BACKEND=f"{__name__}.FlakyEmailBackend",
    CELERY_EMAIL_TASK_CONFIG={"default_retry_delay": 0},
    DJANGO_STRUCTLOG_CELERY_ENABLED=True,
)
django.setup()
EmailMessage.mixed_subtype = "mixed"  # django-celery-email reads it, and Django 6 has removed it.

app = (Jobmesh if os.environ["LIBRARIES_ENGINE"] == "jobmesh" else Celery)("libraries")
app.conf.update(
    broker_url=REDIS_URL,
    imports=["djcelery_email.tasks"],
    worker_max_memory_per_child=MAX_MEMORY_MIB * 1024,
    worker_prefetch_multiplier=1,
    singleton_backend_url=REDIS_URL,
    ONCE={"backend": "celery_once.backends.Redis", "settings": {"url": REDIS_URL}},
    beat_schedule={name: {"task": name, "schedule": 0.3} for name in ("once", "singleton", "clock")},
)


def append_line(name, value):
    with (DIRECTORY / name).open("a") as file:
        file.write(f"{json.dumps(value)}\n")


class FlakyEmailBackend(BaseEmailBackend):
    """Refuses each address that starts with `flaky` once."""

    def send_messages(self, email_messages):
        [[address]] = [message.to for message in email_messages]
        if address.startswith("flaky") and not (DIRECTORY / address).exists():
            (DIRECTORY / address).touch()
            raise ConnectionError
        append_line("delivered", address)
        return 1


def run_until_released(name):
    append_line(name, "started")
    while not (DIRECTORY / "release").exists():
        time.sleep(0.05)


@app.task(name="once", base=QueueOnce, once={"graceful": True})
def run_once():
    run_until_released("once")


@app.task(name="singleton", base=Singleton)
def run_singleton():
    run_until_released("singleton")


@app.task(name="clock")
def record_tick():
    append_line("clock", os.getpid())


@app.task(name="context", bind=True)
def record_context(self):
    context = structlog.contextvars.get_contextvars()
    append_line("context", [context.get("request_id"), context.get("task_id") == self.request.id])
    append_line("receivers", sorted(self.request.get("receivers", [])))


@app.task(name="allocate")
def allocate_memory():
    append_line("allocated", os.getpid())
    return len(b"x" * (MAX_MEMORY_MIB << 20))


def connect_receiver(label):
    def add_label(task, **_):
        task.request.receivers = [*task.request.get("receivers", []), label]

    signals.task_prerun.connect(add_label, weak=False)


class ConnectInStart(bootsteps.StartStopStep):
    def __init__(self, parent, region=None, **options):
        super().__init__(parent, **options)
        self.region = region

    def start(self, parent):
        if not getattr(parent, "is_child", False):
            append_line("setup", "guarded")
        connect_receiver(f"start in {self.region}")


class ConnectInConsumerStep(bootsteps.Step):
    def __init__(self, parent, **options):
        connect_receiver("consumer step")


class ConnectNothing(bootsteps.Step):
    def __init__(self, parent, **options):
        append_line("setup", "step")


app.user_options["worker"].add(Option(["--region"]))
app.steps["worker"] |= {DjangoStructLogInitStep, ConnectInStart, ConnectNothing}
app.steps["consumer"].add(ConnectInConsumerStep)
if not isinstance(app, Jobmesh):  # Celery may otherwise fork before that step starts.
    Pool.requires = (*Pool.requires, ConnectInStart)


@signals.worker_init.connect
def connect_in_worker_init(**_):
    connect_receiver("worker_init")


@signals.worker_init.connect
def raise_peak_memory(**_):
    append_line("setup", len(b"x" * (MAX_MEMORY_MIB << 20)) and "worker_init")
