"""What Celery's calls write to the ledger, with no worker to take it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice

import psycopg
import pytest
import sqlalchemy
from celery import Celery, chain, chord, exceptions, group
from celery.schedules import crontab
from cronsim import CronSim
from kombu import Queue
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from harness import clean_environment, ledger_driver
from harness.manual import code_blocks
from jobmesh import JobStopped
from jobmesh.celery import beat, typed_json
from jobmesh.celery.producer import sending
from jobmesh.errors import Conflict, Forbidden, Invalid, Misconfigured
from jobmesh.job import RunningJob, running
from jobmesh.ledger.access import clients
from jobmesh.ledger.dispatch import admission, queues
from jobmesh.schemas.workflows import MAX_STEPS
from jobmesh.submission import Intake, JobRequest, catalog


def test_a_producer_with_the_code_submits_before_any_worker_has_started(app, task, rows, conn):
    task.delay(1)
    task.apply_async(queue="urgent")
    assert sorted((job["queue"], job["state"]) for job in rows()) == [
        ("shop", "queued"),
        ("urgent", "queued"),
    ]
    assert {"shop", "urgent"} <= set(queues.names(conn))
    with pytest.raises(Invalid, match="no worker has registered"):
        app.send_task("shop.wrok")


def test_data_that_looks_like_a_placeholder_stays_data_in_a_call_and_a_canvas(app, task, rows):
    data = {"a": {"$from": "x"}, "b": {"$literal": 1}, "c": {"$tick": "date"}}
    kwargs = {"url": "https://example.com", "payload": data}
    calls = [app.signature("webhook.deliver", kwargs=kwargs), task.s(**kwargs)]
    for call in (*calls, group([call.clone() for call in calls], app=app)):
        call.delay()
    assert [typed_json.untagged(job["args"]) for job in rows()] == [kwargs] * 4


def test_an_unregistered_type_needs_a_grant_and_makes_no_queue(app, conn):
    intake, client = Intake(app.settings), clients.save(conn, "web", types=["shop.*"])
    assert intake.prepare(conn, client, JobRequest(type="shop.new", celery={"home": "shop"})).queue == "shop"
    assert "shop" not in queues.names(conn)
    with pytest.raises(Forbidden):
        intake.prepare(conn, client, JobRequest(type="bank.pay", celery={"home": "shop"}))
    for fields in ({"celery": {"home": "email"}}, {"celery": {"home": "shop"}, "queue": "email"}):
        with pytest.raises(Invalid, match="reserves"):
            intake.prepare(conn, client, JobRequest(type="shop.new", **fields))


def test_a_built_in_type_takes_plain_json_and_jobmeshs_own_options(app, rows):
    payload = {"at": datetime(2030, 1, 1, tzinfo=UTC)}
    app.send_task("webhook.deliver", kwargs={"url": "https://example.com", "payload": payload}, tenant="acme")
    (job,) = rows()
    assert (job["queue"], job["tenant"], job["args"]["payload"]) == (
        "webhooks",
        "acme",
        {"at": "2030-01-01T00:00:00Z"},
    )


@pytest.mark.parametrize(
    ("highest", "expected"),
    [(None, [5, 0, 1, 9, 9]), (10, [0, 0, 1, 9, 9]), (255, [0, 0, 1, 1, 9])],
)
def test_priority_goes_as_on_rabbitmq(app, task, rows, highest, expected):
    app.conf.task_queues = [Queue("celery", max_priority=highest)]
    ids = [task.apply_async(priority=priority).id for priority in (None, 0, 1, 9, 255)]
    priorities = {job["id"]: job["priority"] for job in rows()}
    assert [priorities[job] for job in ids] == expected


def test_routes_by_key_and_by_argument(app, task, rows):
    app.conf.task_queues = [Queue("celery"), Queue("feeds", routing_key="feed.import"), Queue("big")]
    app.conf.task_routes = [lambda name, args, *_, **__: {"queue": "big"} if args[0] > 9 else None]
    task.delay(1), task.delay(10), task.apply_async([2], routing_key="feed.import")
    assert {job["positional"][0]: job["queue"] for job in rows()} == {1: "shop", 10: "big", 2: "feeds"}


def test_a_sensitive_call_leaves_no_copy_of_its_arguments_or_headers(task, rows, conn):
    call = task.apply_async(["hunter2"], argsrepr="hunter2", headers={"token": "hunter2"}, sensitive=True)
    ledger_driver.finish(conn, ledger_driver.start(conn, call.id))
    assert call.successful()
    assert "hunter2" not in str(rows())


def test_later_steps_are_as_sensitive_and_of_the_same_tenant(task, rows):
    canvas = task.s() | group(task.s(), task.s().set(tenant="acme")) | task.si()
    canvas.apply_async(sensitive=True, tenant="acme")
    assert [(job["sensitive"], job["tenant"]) for job in rows()] == [(True, "acme")] * 4


def test_a_client_can_wait_for_only_so_many_unknown_types_and_queues(app, conn, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_UNREGISTERED", 2)
    intake = Intake(app.settings)
    web, other = (clients.save(conn, name, types=["shop.*"]) for name in ("web", "other"))

    def prepare(client, name, queue):
        return intake.prepare(conn, client, JobRequest(type=name, celery={"home": queue}))

    queues.serve(conn, ["shop"])
    prepare(web, "shop.a", "shop"), prepare(web, "shop.a", "new"), prepare(web, "shop.a", "shop")
    for name, queue in (("shop.b", "shop"), ("shop.a", "newer")):
        with pytest.raises(Invalid, match="start its worker"):
            prepare(web, name, queue)
        assert prepare(other, name, queue).queue == queue


@pytest.mark.parametrize("seconds", [10**400, -1, "5"], ids=["huge", "negative", "text"])
def test_a_soft_time_limit_must_be_a_span_of_time(task, seconds):
    with pytest.raises(Invalid, match="soft_time_limit"):
        task.apply_async(soft_time_limit=seconds)


def test_a_revoke_is_kept_though_no_worker_is_up(app, task, conn):
    call = task.delay()
    call.revoke()
    assert app.AsyncResult(call.id).state == "REVOKED"
    assert admission.admit(conn, [call.id]) == []


def test_one_task_id_is_one_job(task, rows):
    task.apply_async([1], task_id="order-7", countdown=60)
    task.apply_async([1], task_id="order-7", countdown=60)
    with pytest.raises(Conflict):
        task.apply_async([2], task_id="order-7")
    assert len(rows()) == 1


def test_a_canvas_is_one_workflow_however_often_it_is_called(task, rows):
    canvas = task.s() | group(task.s(), task.s()) | task.s() | task.si()
    plain = task.s() | task.s()
    assert canvas.delay(1).id != canvas.delay(2).id
    assert plain.delay(1).id != plain.delay(1).id
    assert sorted(workflow["step_count"] for workflow in rows("workflows")) == [2, 2, 5, 5]


def test_what_follows_a_chords_group_waits_for_all_of_it(task, rows):
    last = chain(chord([task.s(), task.s()], group(task.s(), task.s())), chord([task.s()], task.s()))()
    assert sorted(job["blockers"] for job in rows()) == [0, 0, 1, 2, 2, 2]
    assert last.id in {job["id"] for job in rows()}


def test_a_canvas_with_one_bad_step_submits_nothing(app, task, rows):
    with pytest.raises(Invalid):
        chord([task.s(), task.s()], app.signature("shop.unknown"))()
    assert rows() == []
    assert len(group(task.s(), task.s())()) == len(rows()) == 2


def test_a_group_beyond_a_workflows_limit_goes_in_parts(task, rows, monkeypatch):
    assert sending.MAX_STEPS == MAX_STEPS
    monkeypatch.setattr(sending, "MAX_STEPS", 3)
    result = group(task.s(number) for number in range(7))()
    assert {member.id for member in result} == {job["id"] for job in rows()}


def test_a_stock_app_in_the_same_process_is_left_alone(task, rows):
    stock = Celery("stock", broker="memory://", backend="cache+memory://", set_as_current=False)
    first = stock.signature("other.first")
    (first | stock.signature("other.second"))()
    with stock.connection_for_read() as broker, broker.SimpleQueue("celery") as queue:
        assert [link["task"] for link in queue.get(timeout=10).payload[2]["chain"]] == ["other.second"]
    assert rows() == []


def test_calls_and_results_outlive_their_connections(task, conn, rows):
    def cut_off():
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        assert conn.execute(f"SELECT pg_terminate_backend(pid, 10000) {others}").rowcount

    task.delay(1)
    cut_off()
    result = task.delay(2)
    cut_off()
    assert (result.state, result.args, len(rows())) == ("PENDING", [2], 2)


def test_get_meets_its_timeout_while_the_api_is_away(app, monkeypatch):
    with closing(socket.socket()) as is_stalled:
        is_stalled.bind(("127.0.0.1", 0))
        monkeypatch.setenv("JOBMESH_URL", f"http://127.0.0.1:{is_stalled.getsockname()[1]}")
        monkeypatch.setenv("JOBMESH_API_KEY", "key")
        with pytest.raises(exceptions.TimeoutError):
            app.AsyncResult("any").get(timeout=0.2)


# The fork is deliberate: a web server may also fork after the connection pool has started its threads.
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_a_forked_process_has_connections_of_its_own(app, task, rows):
    def session():
        with app.ledger.connection() as conn:
            return conn.info.backend_pid

    task.delay("before")
    parents = session()
    if (child := os.fork()) == 0:
        try:
            task.delay("child")
            os._exit(int(session() == parents))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    task.delay("after")
    assert (session(), len(rows())) == (parents, 3)


@pytest.fixture
def attempt(task, conn, tmp_path):
    """This thread runs a sensitive job of the client `web`, which has no grant."""
    clients.save(conn, "web")
    job_id = task.delay().id
    conn.execute("UPDATE jobmesh.jobs SET state = 'running', token = 7, client = 'web', marked_at = now()")
    job = RunningJob(job_id, task.name, "shop", "web", "acme", None, True, 1, 7, {}, tmp_path, print)
    token = running.set(job)
    yield job
    running.reset(token)


def test_a_tasks_calls_are_its_clients_and_can_hand_on_a_new_file(app, task, attempt, rows):
    handed, kept = (app.files.save(b"rows", name=name)["id"] for name in ("handed.csv", "kept.csv"))
    (task.s(handed) | task.s())()
    children = [job for job in rows() if job["id"] != attempt.id]
    assert [(job["client"], job["tenant"], job["sensitive"]) for job in children] == [
        ("web", "acme", True)
    ] * 2
    assert {file["id"]: file["state"] for file in rows("files")} == {handed: "ready", kept: "pending"}


def test_a_stale_attempt_submits_nothing(task, attempt, rows, conn):
    conn.execute("UPDATE jobmesh.jobs SET token = 8")
    for call in (task.s(), task.s() | task.s()):
        with pytest.raises(JobStopped):
            call.delay()
    assert len(rows()) == 1


SETTINGS = "SELECT string_agg(name || setting, ',' ORDER BY name) AS all FROM pg_settings"


@contextmanager
def psycopg_connection(url):
    with psycopg.connect(url, row_factory=dict_row) as conn:
        yield conn, lambda: conn.execute(SETTINGS).fetchone()["all"]


@contextmanager
def sqlalchemy_session(url):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with Session(engine) as session:
        yield session, lambda: session.scalar(sqlalchemy.text(SETTINGS))
    engine.dispose()


@contextmanager
def sqlalchemy_connection(url):
    with sqlalchemy_session(url) as (session, _), session.get_bind().connect() as conn:
        yield conn, lambda: conn.scalar(sqlalchemy.text(SETTINGS))


@pytest.mark.parametrize("connect", [psycopg_connection, sqlalchemy_session, sqlalchemy_connection])
def test_a_call_joins_the_callers_transaction(app, task, rows, database_url, connect):
    with connect(database_url) as (theirs, settings):
        before = settings()
        theirs.rollback()
        with app.within(theirs):
            task.delay("undone"), (task.s() | task.s())()
        theirs.rollback()
        with app.within(theirs):
            with pytest.raises(Invalid):
                app.send_task("shop.unknown")
            task.delay("kept")
        assert (rows(), settings()) == ([], before)
        theirs.commit()
    assert [job["positional"] for job in rows()] == [["kept"]]


def test_an_awaited_call_joins_an_async_transaction(app, task, rows, database_url):
    async def submit(theirs):
        for ending in (theirs.rollback, theirs.commit):
            async with app.within(theirs):
                await asyncio.gather(task.adelay(ending.__name__), task.aapply_async([ending.__name__]))
            await ending()

    async def both():
        async with await psycopg.AsyncConnection.connect(database_url) as conn:
            await submit(conn)
        engine = create_async_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
        async with AsyncSession(engine) as session:
            await submit(session)
        await engine.dispose()

    asyncio.run(both())
    assert [job["positional"] for job in rows()] == [["commit"]] * 4


def test_another_driver_is_refused_by_name(app):
    with (
        Session(sqlalchemy.create_engine("sqlite://")) as session,
        pytest.raises(Misconfigured, match="psycopg 3"),
    ):
        app.within(session).__enter__()


def test_each_deploy_brings_the_schedules_in_step(app, task, conn, rows):
    def deploy(entries):
        app.conf.beat_schedule = entries
        beat.sync(conn, app, beat.wanted_schedules(app))
        return {row["name"]: row for row in rows("schedules")}

    app.conf.timezone = "Europe/Prague"
    nightly = {"task": task.name, "schedule": crontab(minute=0, hour=3), "options": {"expires": 60}}
    often = {"task": "elsewhere.poll", "schedule": timedelta(hours=1), "options": {"queue": "polls"}}
    app.add_periodic_task(60, task.s(1) | task.s(), name="chained")
    first = deploy(app.conf.beat_schedule | {"nightly": nightly, "often": often})
    assert [first["shop.nightly"][field] for field in ("cron", "timezone", "expires_after_seconds")] == [
        "0 3 * * *",
        "Europe/Prague",
        60,
    ]
    assert len(first["shop.chained"]["work"]["workflow"]["steps"]) == 2
    second = deploy({"often": often})
    assert [(name, row["next_run_at"]) for name, row in second.items()] == [
        ("shop.often", first["shop.often"]["next_run_at"])
    ]
    assert deploy({}) == {}
    assert rows() == []


@pytest.mark.parametrize(
    "fields",
    [
        {"minute": "*/20", "hour": "9-10", "day_of_week": "mon-fri"},
        {"day_of_month": "2-30/9", "month_of_year": "*/3"},
        {"day_of_month": "1-7", "day_of_week": "mon"},
        {"day_of_month": "8-14,22-28", "day_of_week": "tue,fri"},
        {"day_of_month": "13", "day_of_week": "sun,fri"},
    ],
)
def test_a_crontab_keeps_its_meaning(fields):
    wanted, start = crontab(**{"minute": 0, "hour": 0} | fields), datetime(2030, 1, 1, tzinfo=UTC)
    expected = [
        day.replace(hour=hour, minute=minute)
        for day in (start + timedelta(days=number) for number in range(800))
        if day.day in wanted.day_of_month and day.month in wanted.month_of_year
        if day.isoweekday() % 7 in wanted.day_of_week
        for hour in sorted(wanted.hour)
        for minute in sorted(wanted.minute)
    ]
    assert (
        list(islice(CronSim(beat.cron_of(wanted), start - timedelta(seconds=1)), len(expected))) == expected
    )


def test_importing_the_app_leaves_the_heavy_libraries_for_later():
    program = (
        "import json, sys; from jobmesh import Jobmesh; Jobmesh('shop'); print(json.dumps([*sys.modules]))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert not {"psycopg", "httpx", "pydantic", "jsonschema", "structlog"}.intersection(modules)


def test_the_manuals_transaction(database_url, rows):
    ((_, code),) = code_blocks("guides/transactions.md")
    env = clean_environment(JOBMESH_DATABASE_URL=database_url)
    job_id = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()
    assert [(job["id"], job["positional"]) for job in rows()] == [(job_id, [1])]
