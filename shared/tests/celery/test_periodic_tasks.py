"""Each feature of Celery's periodic tasks, with Celery's own `ScheduleEntry` as the oracle for timing."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import Barrier

import pytest
from celery import Task, chord, group
from celery.beat import BeatLazyFunc, ScheduleEntry
from celery.schedules import BaseSchedule, crontab, schedule, solar
from psycopg.rows import dict_row

from harness import ledger_driver
from jobmesh import Jobmesh
from jobmesh.celery import beat
from jobmesh.celery.worker.schedule_evaluator import ScheduleEvaluator
from jobmesh.celery.worker.versions import version_of
from jobmesh.errors import Conflict, Misconfigured
from jobmesh.ledger.registry import apps
from jobmesh.ledger.workflows import schedules, worker_schedules
from jobmesh.submission.schedules import set_paused


def work(*args, **kwargs):
    pass


class Always(BaseSchedule):
    def __init__(self, before_answering=lambda: None):
        super().__init__()
        self.before_answering = before_answering

    def is_due(self, last_run_at):
        self.before_answering()
        return True, 60


class Shop:
    """An app with one periodic task, whose workers' evaluators a test drives pass by pass."""

    def __init__(self, conn):
        self.conn, self.app = conn, Jobmesh("shop", set_as_current=False)
        self.work = self.app.task(name="shop.work", shared=False)(work)

    def deploy(self, timing=None, **fields):
        if timing is not None:
            self.app.conf.beat_schedule = {"it": {"task": "shop.work", "schedule": timing, **fields}}
        version = version_of(self.app)
        apps.register(self.conn, version, ["shop"], ledger_driver.LEASE)
        return ScheduleEvaluator(self.app, version.id, beat.entries_for_a_worker(self.app))

    def ask(self, evaluator):
        """Run a pass as if every entry's wait were over, and return all jobs."""
        evaluator._ask_at.clear()
        evaluator.run_pass()
        return self.conn.cursor(row_factory=dict_row).execute("TABLE jobmesh.jobs ORDER BY seq").fetchall()

    def lapse(self):
        self.conn.execute("UPDATE jobmesh.schedule_evaluators SET lease_until = now()")

    def request_run(self, request_id, timeout=timedelta(minutes=1)):
        stored = schedules.read(self.conn, "internal", "shop.it")
        worker_schedules.request_run(self.conn, stored, request_id, timeout, timedelta(days=1))

    def poll_request(self, request_id):
        return worker_schedules.poll_run_request(self.conn, "shop.it", request_id)

    def view(self):
        return schedules.view(self.conn, "internal", "shop.it")


@pytest.fixture
def shop(conn, database_url, monkeypatch):
    monkeypatch.setenv("JOBMESH_DATABASE_URL", database_url)
    shop = Shop(conn)
    yield shop
    shop.app.ledger.close()


class Lunar(schedule):
    pass


@pytest.mark.parametrize(
    ("timing", "relative", "step"),
    [
        (
            lambda now: crontab(0, 9, day_of_month=13, day_of_week="fri", nowfun=now),
            False,
            timedelta(days=40),
        ),
        (lambda now: crontab(30, "*/3", nowfun=now), False, timedelta(hours=2)),
        (lambda now: solar("sunset", 50.08, 14.42, nowfun=now), False, timedelta(hours=15)),
        (lambda now: schedule(timedelta(hours=1), relative=True, nowfun=now), True, timedelta(minutes=50)),
        (lambda now: Lunar(timedelta(days=29.5), nowfun=now), False, timedelta(days=20)),
    ],
    ids=["friday-13", "nowfun", "solar", "relative", "subclass"],
)
def test_ticks_fall_as_in_celery_whichever_worker_is_elected(shop, timing, relative, step):
    rng, now = random.Random(7), datetime(2031, 3, 27, tzinfo=UTC)
    shop.app.conf.timezone = "Europe/Prague"

    def clock():
        return now.astimezone(shop.app.timezone)

    workers = [shop.deploy(timing(clock), relative=relative) for _ in range(3)]
    shop.conn.execute("UPDATE jobmesh.schedules SET counts_from = %s", [now])
    oracle = ScheduleEntry("it", schedule=timing(clock), relative=relative, app=shop.app)
    for _ in range(30):
        now += step * rng.random()
        if oracle.is_due()[0]:
            oracle = next(oracle)
        if rng.random() < 0.3:
            shop.lapse()
        for worker in rng.sample(workers, 3):
            jobs = shop.ask(worker)
        assert len(jobs) == oracle.total_run_count
    assert 1 < len(jobs) < 30


@pytest.mark.parametrize(
    ("entry", "in_worker"),
    [
        ({"schedule": 30}, False),
        ({"schedule": timedelta(hours=1)}, False),
        ({"schedule": crontab.from_string("*/15 3 * * mon")}, False),
        ({"schedule": timedelta(hours=1), "relative": True}, True),
        ({"schedule": crontab(day_of_month=13, day_of_week="fri")}, True),
        ({"schedule": 30, "kwargs": {"at": BeatLazyFunc(int)}}, True),
    ],
)
def test_each_entry_is_run_by_the_dispatcher_or_by_a_worker_and_never_both(shop, entry, in_worker):
    shop.app.conf.beat_schedule = {"it": {"task": "shop.work", **entry}}
    shop.deploy()
    assert bool(beat.entries_for_a_worker(shop.app)) == in_worker
    assert bool(schedules.soonest(shop.conn, 1)) != in_worker


def test_a_crontab_past_its_starting_deadline_is_left_out(shop):
    shop.app.conf.beat_cron_starting_deadline = 60
    worker = shop.deploy(crontab(0, (datetime.now(UTC).hour + 12) % 24))
    shop.conn.execute("UPDATE jobmesh.schedules SET counts_from = now() - interval '3 days'")
    assert shop.ask(worker) == []
    assert shop.view()["next_run_at"] > datetime.now(UTC) + timedelta(hours=10)


def test_a_tick_has_the_entrys_arguments_and_options_and_calls_its_lazy_functions(shop):
    options = {"priority": 7, "expires": 60, "headers": {"team": "a"}, "task_id": "fixed"}
    worker = shop.deploy(Always(), args=[BeatLazyFunc(next, count())], kwargs={"b": 2}, options=options)
    shop.ask(worker)
    jobs = shop.ask(worker)
    assert [(job["positional"], job["args"], job["priority"], job["schedule"]) for job in jobs] == [
        ([number], {"b": 2}, 7, "shop.it") for number in (0, 1)
    ]
    assert jobs[0]["expires_at"] is not None
    assert {"team": "a", "celery_beat_task": True}.items() <= jobs[0]["options"]["celery"]["headers"].items()
    assert shop.view()["last_job"] == jobs[1]["id"]


def test_each_tick_has_its_own_errback(shop):
    worker = shop.deploy(0.1, options={"link_error": shop.work.s()})
    for _ in range(2):
        shop.conn.execute("UPDATE jobmesh.schedules SET counts_from = now() - interval '1 minute'")
        jobs = shop.ask(worker)
    watched = [job["id"] for job in jobs if job["state"] == "queued"]
    assert [job["positional"] for job in jobs if job["state"] == "waiting"] == [[one] for one in watched]
    assert len(watched) == 2


def test_a_canvas_can_have_a_schedule_of_its_own_class(shop):
    one = shop.work.s
    for name, canvas in {
        "a": one() | one(),
        "b": group(one(), one()),
        "c": chord([one(), one()], one()),
    }.items():
        shop.app.add_periodic_task(Always(), canvas, name=name)
    worker = shop.deploy()
    shop.ask(worker)
    names = [job["schedule"] for job in shop.ask(worker)]
    assert names == (["shop.a"] * 2 + ["shop.b"] * 2 + ["shop.c"] * 3) * 2


def test_a_worker_that_froze_past_its_lease_does_not_repeat_its_successors_tick(shop):
    both_asked = Barrier(2)

    def freeze():
        shop.lapse()
        asked.append(threads.submit(successor.run_pass) if not asked else None)
        both_asked.wait(30)

    asked = []
    frozen, successor = shop.deploy(Always(freeze)), shop.deploy()
    with ThreadPoolExecutor(1) as threads:
        frozen.run_pass()
        asked[0].result()
    assert shop.conn.execute("SELECT count(*) FROM jobmesh.jobs").fetchone() == (1,)


def test_only_one_worker_of_the_current_version_runs_the_apps_code(shop):
    old = shop.deploy(Always(), args=["old"])
    assert len(shop.ask(old)) == 1
    shop.app.task(name="shop.added", shared=False)(work)
    new, spare = shop.deploy(Always(), args=["new"]), shop.deploy()
    for worker in (old, new, spare, old):
        jobs = shop.ask(worker)
    assert [job["positional"] for job in jobs] == [["old"], ["new"]]


def test_it_can_be_paused(shop):
    worker = shop.deploy(Lunar(3600))
    shop.conn.execute("UPDATE jobmesh.schedules SET counts_from = now() - interval '1 day'")
    set_paused(shop.conn, "internal", "shop.it", True)
    assert shop.ask(shop.deploy()) == []
    shop.lapse()
    set_paused(shop.conn, "internal", "shop.it", False)
    assert shop.ask(worker) == []
    assert shop.view()["next_run_at"] > datetime.now(UTC) + timedelta(minutes=50)


@pytest.mark.parametrize(
    "entry",
    [{"schedule": Always(lambda: 1 / 0)}, {"schedule": Always(), "args": [BeatLazyFunc(divmod, 1, 0)]}],
)
def test_an_entry_whose_code_raises_shows_it_and_holds_up_no_other(shop, entry):
    shop.app.conf.beat_schedule = {
        "it": {"task": "shop.work", **entry},
        "sound": {"task": "shop.work", "schedule": Always()},
    }
    assert [job["schedule"] for job in shop.ask(shop.deploy())] == ["shop.sound"]
    assert shop.view()["last_error"]["type"] == "ZeroDivisionError"


class LockingTask(Task):
    """Submits a call only if it gets a lock, and releases the lock if that fails, like celery-singleton."""

    is_locked = False
    before_submit = staticmethod(lambda: None)

    def apply_async(self, *args, **options):
        if self.is_locked:
            return None
        self.is_locked = True
        self.before_submit()
        try:
            return super().apply_async(*args, **options)
        except Exception:
            self.is_locked = False
            raise


@pytest.fixture
def locking_task(shop):
    return shop.app.task(name="shop.locking", base=LockingTask, shared=False)(work)


@pytest.mark.parametrize("in_canvas", [False, True])
def test_each_tick_calls_the_tasks_own_apply_async(shop, locking_task, in_canvas):
    shop.app.add_periodic_task(
        30, locking_task.s() | shop.work.s() if in_canvas else locking_task.s(), name="it"
    )
    worker = shop.deploy()
    assert (locking_task.is_locked, schedules.soonest(shop.conn, 1)) == (False, [])
    shop.conn.execute("UPDATE jobmesh.schedules SET counts_from = now() - interval '1 minute'")
    assert [job["type"] for job in shop.ask(worker)] == ["shop.locking", *["shop.work"] * in_canvas]
    assert locking_task.is_locked


def test_a_tick_that_apply_async_suppresses_is_skipped(shop, locking_task):
    worker = shop.deploy(Always(), task="shop.locking")
    shop.ask(worker)
    assert len(shop.ask(worker)) == 1
    assert shop.view()["last_error"]["type"] == "TickSkipped"


def test_apply_async_sees_the_error_if_its_tick_is_not_committed(shop, locking_task):
    worker = shop.deploy(Always(), task="shop.locking")
    locking_task.before_submit = lambda: set_paused(shop.conn, "internal", "shop.it", True)
    assert (shop.ask(worker), locking_task.is_locked) == ([], False)


def test_a_worker_that_starts_during_a_tick_does_not_discard_it(shop, locking_task):
    worker = shop.deploy(Always(), task="shop.locking")
    locking_task.before_submit = lambda: shop.conn.execute(
        "UPDATE jobmesh.schedules SET version = version + 1"
    )
    assert len(shop.ask(worker)) == 1


def test_a_manual_run_calls_apply_async_once_and_leaves_the_next_tick(shop, locking_task):
    worker = shop.deploy(3600, task="shop.locking", args=[BeatLazyFunc(int, "7")])
    counts_from = schedules.read(shop.conn, "internal", "shop.it").counts_from
    for _ in range(2):
        shop.request_run("first")
        [job] = shop.ask(worker)
        assert (job["id"], job["positional"]) == (shop.poll_request("first").job, [7])
    assert schedules.read(shop.conn, "internal", "shop.it").counts_from == counts_from
    shop.request_run("second")
    assert (shop.poll_request("second"), len(shop.ask(worker))) == (None, 1)
    with pytest.raises(Conflict, match="apply_async submitted no job"):
        shop.poll_request("second")
    locking_task.is_locked = False
    shop.request_run("second")
    assert shop.ask(worker)[1]["id"] == shop.poll_request("second").job


def test_a_paused_canvas_can_be_run_manually(shop, locking_task):
    shop.app.add_periodic_task(3600, locking_task.s() | shop.work.s(), name="it")
    worker = shop.deploy()
    set_paused(shop.conn, "internal", "shop.it", True)
    shop.request_run("request")
    assert [job["workflow"] for job in shop.ask(worker)] == [shop.poll_request("request").workflow] * 2
    assert shop.view()["paused"]


@pytest.mark.parametrize("during_apply_async", [False, True])
def test_a_manual_run_that_timed_out_is_never_submitted(shop, locking_task, during_apply_async):
    def expire_request():
        shop.request_run("request", timedelta(0))
        with pytest.raises(Conflict, match="no worker of the current version"):
            shop.poll_request("request")

    worker = shop.deploy(3600, task="shop.locking")
    shop.request_run("request")
    if during_apply_async:
        locking_task.before_submit = expire_request
    else:
        expire_request()
    assert (shop.ask(worker), locking_task.is_locked) == ([], False)


def test_workers_agree_on_the_name_of_an_unnamed_entry_with_a_lazy_argument(shop):
    signatures = [shop.work.s(BeatLazyFunc(int)) for _ in range(2)]
    versions = set()
    for signature in signatures:
        shop.app.conf.beat_schedule = {}
        shop.app.add_periodic_task(10, signature)
        versions.add(version_of(shop.app).id)
    assert len(versions) == 1


def test_what_is_no_schedule_stops_the_worker(shop):
    with pytest.raises(Misconfigured, match="such as crontab"):
        shop.deploy("*/5 * * * *")
