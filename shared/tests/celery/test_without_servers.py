"""The parts of Celery's surface that need no server: eager mode, settings, JSON and private names."""

import ast
import asyncio
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from datetime import UTC, date, datetime
from importlib import import_module
from itertools import count
from pathlib import Path
from random import Random
from types import SimpleNamespace

import amqp.transport
import celery
import pytest
from celery.app.defaults import DEFAULTS
from celery.worker.consumer import Consumer
from hypothesis import given, settings
from hypothesis import strategies as st
from kombu import Exchange, Queue

import jobmesh
from jobmesh import Jobmesh
from jobmesh.celery import beat, internals, notices, typed_json
from jobmesh.celery.producer.canvas import WorkflowBuilder, building
from jobmesh.celery.worker import child_setup
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.errors import Invalid, Misconfigured
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.runtime import encoding
from jobmesh.runtime.execution import execute
from jobmesh.submission import values

LIBRARY = Path(jobmesh.__file__).parent


@pytest.fixture
def app(monkeypatch):
    for name in ("URL", "API_KEY", "DATABASE_URL", "BROKER_URL"):
        monkeypatch.delenv(f"JOBMESH_{name}", raising=False)
    notices.warn_once.cache_clear()
    return Jobmesh("shop", set_as_current=False)


def test_eager_mode_needs_no_server(app):
    app.conf.update(task_always_eager=True, task_store_eager_result=True)
    failures = []

    @app.task(bind=True, shared=False)
    def halve(self, number):
        self.update_state(state="HALVING")
        return number // 2 if number else 1 / 0

    @app.task(shared=False)
    def on_error(request, error, traceback):
        failures.append(type(error))

    def note(task_id):
        failures.append(task_id)

    assert (halve.s(8) | celery.group(halve.s(), halve.s()))().get() == [2, 2]
    assert app.AsyncResult(halve.delay(6).id).get() == 3
    assert halve.apply_async([0], link_error=on_error.s()).failed()
    halve.apply_async([0], link_error=app.task(shared=False, name="note")(note).s(), task_id="odd")
    assert failures == [ZeroDivisionError, "odd"]


def test_an_async_task_runs_eagerly_from_any_kind_of_code(app):
    app.conf.task_always_eager = True

    @app.task(bind=True, shared=False, autoretry_for=(OSError,))
    async def fetch(self, page):
        await asyncio.sleep(0)
        if self.request.is_eager and not self.request.retries:
            raise OSError
        return page

    async def route():
        return [fetch.delay(1).get(), (await fetch.adelay(2)).get(), await fetch(3)]

    assert [fetch.delay(0).get(), *asyncio.run(route()), fetch(4)] == [0, 1, 2, 3, 4]
    with pytest.raises(TypeError):
        fetch.delay()


def test_a_task_that_stops_itself_fails_and_reports_nothing_afterwards(app, tmp_path):
    jobs, reports = [], []

    @app.task(name="shop.quit", shared=False, lazy=False)
    def quit():
        jobs.append(jobmesh.current_job())
        jobs[0].progress("50")
        raise jobmesh.JobStopped

    job = ClaimedJob(**dict.fromkeys(ClaimedJob.__slots__) | {"id": "1", "type": "shop.quit", "args": "{}"})
    job.attempt, job.retries = 1, 0
    outcome = execute(CeleryRunner(app, "here"), job, tmp_path, lambda *report: reports.append(report))
    jobs[0].progress(99)
    assert (outcome.kind, json.loads(outcome.error)["type"]) == ("failed", "JobStopped")
    assert reports == [("progress", 50.0)]


def claimed(job_type, stored_options):
    known = {
        "id": "1",
        "type": job_type,
        "queue": "shop",
        "args": "{}",
        "options": {"celery": stored_options},
    }
    job = ClaimedJob(**dict.fromkeys(ClaimedJob.__slots__) | known)
    job.attempt, job.retries, job.waited_seconds = 1, 0, 0
    return job


def test_stamps_cannot_turn_a_retry_into_a_call_of_another_task(app, tmp_path):
    submitted, seen = [], []
    app.on_ledger = SimpleNamespace(submit=lambda steps, _: submitted.extend(steps.values()))
    app.on_ledger.is_revoked_by_stamp = lambda *_: False

    @app.task(name="shop.flaky", bind=True, shared=False, lazy=False)
    def flaky(self):
        seen.append(self.request.stamps)
        raise self.retry()

    stamps = {"task_id": "other", "link": [app.signature("bank.pay", immutable=True)], "batch": "7"}
    job = claimed("shop.flaky", {"headers": {"stamps": stamps, "stamped_headers": list(stamps)}})
    outcome = execute(CeleryRunner(app, "here"), job, tmp_path, print)
    assert ([step["type"] for step in submitted], outcome.kind) == ([], "retried")
    assert seen == [{"batch": "7"}]


@pytest.mark.parametrize("text", [f'"file_{"0" * 32}"', "[" * 100_000, "7", 7], ids=range(4))
def test_a_literal_holds_only_what_the_ledger_would_refuse(text):
    lookalike = {"__type__": "literal", "__value__": text}
    assert typed_json.untagged(lookalike) == lookalike


def test_a_call_is_refused_only_for_what_cannot_be_read_as_its_hint(app, tmp_path):
    app.conf.task_always_eager = True

    @app.task(name="shop.bill", bind=True, shared=False)
    def bill(self, count: int, code: str = "", days: list[date] = ()):
        if count == "again":
            raise self.retry()
        return count

    @app.task(shared=False, typing=False)
    def unchecked(count: int):
        return count

    for loose in (7, "7", 7.5, None):
        assert bill.delay(loose, code=12, days=[date.min, datetime(2030, 1, 1, 9, tzinfo=UTC)]).get() == loose
    with pytest.raises(Invalid) as refusal:
        bill.delay("seven", code=["x"], days=["soon"])
    assert set(refusal.value.fields) == {"count", "code", "days.0"}
    assert unchecked.delay("seven").get() == "seven"

    app.conf.task_always_eager = False
    with building(WorkflowBuilder(app)) as builder:
        (bill.s(1) | bill.s()).delay()
    assert len(builder.steps) == 2
    job = claimed("shop.bill", {})
    job.positional = '["again"]'
    assert execute(CeleryRunner(app, "here"), job, tmp_path, print).kind == "retried"


def test_set_up_that_children_would_miss_gets_a_warning(app, caplog):
    def open_pool(**_):
        pass

    celery.signals.worker_init.connect(open_pool)
    child_setup.warn_about_other_receivers(child_setup.SetupCalls())
    celery.signals.worker_init.disconnect(open_pool)
    (line,) = (line for line in caplog.messages if "open_pool" in line)
    assert ("worker_init receiver" in line, "worker_process_init" in line) == (True, True)


def test_a_child_keeps_the_logging_that_a_task_module_sets_up(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from jobmesh import Jobmesh\napp = Jobmesh('shop', include=['chores'])"
    )
    (tmp_path / "chores.py").write_text(
        "import celery.signals, structlog\n"
        "structlog.configure(processors=[lambda _, __, line: 'TEAM ' + line['event']])\n"
        "celery.signals.after_setup_logger.connect(lambda **_: print('restyled'), weak=False)"
    )
    program = (
        "import structlog; from jobmesh.celery.worker import runner;"
        "runner.load_in_child('shop:app', [], 'here', None, with_sentry=False);"
        "structlog.get_logger().info('hello')"
    )
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert said.splitlines() == ["restyled", "TEAM hello"]


def test_a_call_without_settings_names_them(app):
    with pytest.raises(Misconfigured, match=r"JOBMESH_URL .* JOBMESH_DATABASE_URL"):
        app.send_task("shop.work")


@pytest.mark.parametrize("kind", [jobmesh.Outage, jobmesh.LedgerUnavailable])
def test_a_call_in_an_outage_raises_what_celerys_callers_catch(app, kind):
    def submit(*_):
        raise kind("it is away")

    vars(app)["_usual_gateway"] = SimpleNamespace(submit=submit)

    @app.task(shared=False)
    def task():
        pass

    for call in (task.s(), task.si() | task.si(), celery.group(task.s(), task.s())):
        with pytest.raises(task.OperationalError, match="it is away") as caught:
            call.delay()
        assert isinstance(caught.value, kind)


def test_an_exchange_that_leads_to_no_queue_gets_a_warning(app, caplog):
    app.conf.task_queues = [Queue("celery"), Queue("feeds", Exchange("news", "topic"), "feed.all")]
    assert app.route("a", (), {}, {"exchange": "news", "routing_key": "feed.all"})["queue"].name == "feeds"
    assert app.route("b", (), {}, {"exchange": "news", "routing_key": "feed.one"})["queue"].name == "celery"
    assert [line.partition(",")[0] for line in caplog.messages] == ["A call of b goes to the default queue"]


@pytest.mark.parametrize("ignored", [True, False])
def test_a_periodic_task_follows_its_tasks_ignore_result(app, ignored):
    @app.task(name="shop.work", shared=False, ignore_result=ignored)
    def work():
        pass

    app.conf.beat_schedule = {"often": {"task": "shop.work", "schedule": 60}}
    job = beat.wanted_schedules(app)["shop.often"]["job"]
    assert job["celery"]["headers"]["ignore_result"] is ignored


def test_each_superseded_setting_is_logged_once_and_without_its_value(app, caplog):
    app.conf.update(broker_url="redis://:hunter2@cache", task_acks_late=True, task_time_limit=5)
    app.conf.update(accept_content=["json"], task_serializer="json", worker_prefetch_multiplier=1)
    notices.check_settings(app.conf)
    notices.check_settings(app.conf)
    assert [line.split()[0] for line in caplog.messages] == [
        "broker_url",
        "task_acks_late",
        "worker_prefetch_multiplier",
    ]
    assert "hunter2" not in caplog.text


def test_what_is_refused_says_what_to_use(app):
    app.conf.worker_direct = True
    with pytest.raises(Misconfigured, match="-Q"):
        notices.check_settings(app.conf)


def test_the_manual_places_every_setting_of_celerys():
    manual = (LIBRARY.parents[1] / "docs/reference/celery.md").read_text()
    rows = [line for line in manual.splitlines() if line.startswith("| `")]
    placed = {
        disposition: {
            name: ""
            for row in rows
            if f"| {disposition}" in row
            for name in re.findall(r"`(\S+)`", row.split("|")[1])
        }
        for disposition in ("Honoured", "Superseded", "Refused")
    }
    for name in DEFAULTS:
        disposition = "Refused" if notices.reason_in(notices.REFUSED, name) else "Honoured"
        disposition = "Superseded" if notices.reason_in(notices.SUPERSEDED, name) else disposition
        assert notices.reason_in(placed[disposition], name) is not None, (name, disposition)


KEYS = st.sampled_from(["__type__", "__value__", "$from", "$tick", "path", "name"])
LEAVES = (
    st.sampled_from(["decimal", "pairs", "literal", "1", "\0", "\udc80"])
    | st.text()
    | st.integers()
    | st.none()
)
LEAVES |= (
    st.floats(allow_nan=False) | st.decimals(allow_nan=False) | st.datetimes() | st.uuids() | st.binary()
)


def containers(inner):
    return st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.recursive(LEAVES, containers, max_leaves=8))
def test_any_value_comes_back_as_it_was_given(value):
    as_argument = values.encode(typed_json.tagged(value), "args", 2**20)
    assert not re.search(r'"\$(from|tick)":', as_argument)
    as_result = values.encode(
        json.loads(encoding.encode(value, "it", dumps=typed_json.dumps)), "result", 2**20
    )
    assert typed_json.loads(as_argument) == typed_json.loads(as_result) == value


def test_any_canvas_has_one_step_for_each_of_its_tasks(app):
    def canvas(dice, depth, numbers):
        if not depth or dice.random() < 0.3:
            return app.signature("shop.work", [next(numbers)], immutable=dice.random() < 0.2)
        parts = [canvas(dice, depth - 1, numbers) for _ in range(dice.randint(1, 3))]
        kind = dice.choice([celery.chain, celery.group, celery.chord])
        return kind(parts, canvas(dice, depth - 1, numbers)) if kind is celery.chord else kind(*parts)

    app.set_current()
    for seed in range(200):
        numbers = count()
        with building(WorkflowBuilder(app)) as builder:
            builder.completing = True
            canvas(Random(seed), 3, numbers).delay()
        assert sorted(step["positional"][-1] for step in builder.steps.values()) == list(range(next(numbers)))
        assert {parent for step in builder.steps.values() for parent in step.get("after", ())} <= set(
            builder.steps
        )


def test_celery_still_has_the_private_names_that_jobmesh_uses():
    assert list(inspect.signature(celery.Celery._task_from_fun).parameters)[:4] == [
        "self",
        "fun",
        "name",
        "base",
    ]
    assert "self._get_backend()" in inspect.getsource(celery.Celery.backend.fget)
    assert "self._get_connection_retry_type(" in inspect.getsource(Consumer.start)
    assert callable(celery.result.AsyncResult._maybe_set_cache)
    assert callable(celery._state._set_task_join_will_block)
    assert callable(celery.canvas._chain.apply_async.__wrapped__)
    assert callable(celery.canvas.Signature._merge.__wrapped__)
    assert isinstance(celery.Celery(set_as_current=False)._fixups, list)
    assert "self._quick_recv" in inspect.getsource(amqp.transport.TCPTransport._read)


def test_private_names_are_used_in_one_module():
    paths = list(LIBRARY.glob("celery/**/*.py"))
    assert Path(internals.__file__) in paths
    found = {
        f"{path.name}: {ast.unparse(node)}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if path != Path(internals.__file__)
        and isinstance(node, ast.Attribute)
        and re.match("_[a-z]", node.attr)
        if ast.unparse(node.value) not in ("self", "os")
    }
    assert not found


def test_each_override_has_a_method_to_override_in_the_installed_celery():
    """mypy checks them against stubs, which may lag behind Celery and omit parts of its worker."""
    found = pkgutil.walk_packages([str(LIBRARY / "celery")], "jobmesh.celery.")
    overrides = {
        (kind, name)
        for module in found
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass)
        for name, member in vars(kind).items()
        if kind.__module__ == module.name and getattr(getattr(member, "func", member), "__override__", False)
    }
    assert (Jobmesh, "send_task") in overrides
    assert not [
        (kind, name) for kind, name in overrides if not any(name in vars(b) for b in kind.__mro__[1:])
    ]
