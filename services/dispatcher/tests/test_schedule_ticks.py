"""When ticks fall and what each one does, on the ledger alone."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from harness import eventually, fresh_database, ledger_driver
from harness.graphs import WorkflowDriver, ready_file, ref
from jobmesh.errors import Conflict
from jobmesh.ledger import files
from jobmesh.ledger.access import client_limits, clients
from jobmesh.ledger.connection import connect
from jobmesh.ledger.jobs import erasure, job_actions
from jobmesh.ledger.workflows import schedules
from jobmesh.schemas.schedules import ScheduleRequest
from jobmesh.submission import validation
from jobmesh.submission.schedules import put_schedule, run_for_tick, set_paused
from jobmesh.submission.timetable import Timetable
from jobmesh_dispatcher import ticks

HOUR = timedelta(hours=1)


@pytest.fixture(scope="module")
def database_url():
    with fresh_database() as url:
        yield url


class Clockwork(WorkflowDriver):
    def put(self, name="s", **body):
        timing = {} if "cron" in body else {"every_seconds": 3600}
        work = {} if "workflow" in body else {"job": {"type": "t", "args": {"at": {"$tick": "time"}}}}
        put_schedule(
            self.conn, self.intake, self.client, name, validation.parse(ScheduleRequest, timing | work | body)
        )
        return self.view(name)

    def view(self, name="s"):
        return schedules.view(self.conn, "owner", name)

    def read(self):
        return schedules.read(self.conn, "owner", "s")

    def let_pass(self, span):
        self.conn.execute("UPDATE jobmesh.schedules SET next_run_at = next_run_at - %s", [span])

    def tick(self):
        while ticks.submit_due(self.conn, self.intake, lambda seconds: None):
            pass

    def runs(self):
        return [args for (args,) in self.conn.execute("SELECT args FROM jobmesh.jobs ORDER BY seq")]


@pytest.fixture
def clock(conn):
    yield Clockwork(conn)
    conn.execute("DELETE FROM jobmesh.schedules; DELETE FROM jobmesh.workflows; DELETE FROM jobmesh.jobs")


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "03-28T12:00+01", ["03-29T03:00+02:00", "03-30T02:30+02:00"]),
        ("15,45 2 * * *", "03-28T12:00+01", ["03-29T03:00+02:00", "03-30T02:15+02:00"]),
        ("30 * * * *", "03-29T01:00+01", ["03-29T01:30+01:00", "03-29T03:30+02:00"]),
        ("30 2 * * *", "10-24T12:00+02", ["10-25T02:30+02:00", "10-26T02:30+01:00"]),
        ("30 2 * * *", "10-25T02:10+01", ["10-26T02:30+01:00"]),
        ("30 * * * *", "10-25T02:00+02", ["10-25T02:30+02:00", "10-25T02:30+01:00", "10-25T03:30+01:00"]),
        ("@daily", "10-24T12:00+02", ["10-25T00:00+02:00", "10-26T00:00+01:00"]),
    ],
)
def test_the_skipped_and_the_repeated_hour(cron, start, expected):
    timetable, moment = Timetable(cron, None, "Europe/Berlin"), datetime.fromisoformat(f"2026-{start}")
    for local in expected:
        moment = timetable.after(moment)
        assert timetable.local(moment).isoformat(timespec="minutes") == f"2026-{local}"


def test_a_tick_is_refused_while_its_client_has_no_room():
    with fresh_database() as url, connect(url) as own:
        clock = Clockwork(own)
        client_limits.change(own, "owner", max_waiting=1)
        clock.put(overlap="allow")
        for _ in range(2):
            clock.let_pass(HOUR)
            clock.tick()
        assert len(clock.runs()) == 1
        assert clock.view()["last_error"]["type"] == "QuotaExceeded"


def test_the_latest_tick_is_the_one_that_counting_them_all_reaches():
    chance = random.Random(5)
    changes = {
        "Europe/Berlin": [(3, 29), (10, 25)],
        "Australia/Lord_Howe": [(4, 5), (10, 4)],
        "America/Santiago": [(4, 5), (9, 6)],
    }
    for _ in range(300):
        zone = chance.choice(list(changes))
        minute, hour = (
            chance.choice(["0", "10,40", "*/20"]),
            chance.choice(["*", "0", "2", "1-3", "23", "*/2"]),
        )
        timetable = Timetable(f"{minute} {hour} * * *", None, zone)
        midnight = datetime(2026, *chance.choice(changes[zone]), tzinfo=ZoneInfo(zone)).astimezone(UTC)
        first = last = timetable.after(midnight - chance.uniform(30, 50) * HOUR)
        now = midnight + chance.uniform(-1, 5) * HOUR
        while (following := timetable.after(last)) <= now:
            last = following
        assert (timetable.latest(first, now), timetable.after(now)) == (last, following), (timetable, now)


def test_a_tick_is_given_in_its_zone_also_in_the_repeated_hour(clock):
    args = {"time": {"$tick": "time"}, "dates": [{"$tick": "date"}, {"$tick": "date", "days": -1}]}
    clock.put(cron="30 * * * *", timezone="Europe/Berlin", job={"type": "t", "args": args})
    for tick in (datetime(2025, 10, 25, 22, 30, tzinfo=UTC), datetime(2025, 10, 26, 1, 30, tzinfo=UTC)):
        assert ticks.take_tick(clock.conn, clock.intake, replace(clock.read(), next_run_at=tick, now=tick))
    dates = ["2025-10-26", "2025-10-25"]
    assert clock.runs() == [
        {"time": f"2025-10-26T0{hour}", "dates": dates} for hour in ("0:30:00+02:00", "2:30:00+01:00")
    ]


@pytest.mark.parametrize(("missed", "hours_ago"), [("latest", [0.5]), ("skip", []), ("all", [2.5, 1.5, 0.5])])
def test_ticks_that_were_missed(clock, missed, hours_ago):
    began = clock.put(missed=missed)["next_run_at"] - HOUR
    clock.let_pass(3.5 * HOUR)
    clock.tick()
    assert [datetime.fromisoformat(run["at"]) for run in clock.runs()] == [
        began - ago * HOUR for ago in hours_ago
    ]
    assert clock.view()["next_run_at"] == began + HOUR / 2
    assert bool(clock.view()["last_error"]) == (missed == "skip")


def test_of_missed_ticks_over_a_week_old_only_the_latest_is_made_up_for(clock):
    clock.put(every_seconds=86_400, missed="all")
    clock.let_pass(timedelta(400.5))
    clock.tick()
    assert len(clock.runs()) == 7 + 1


@pytest.mark.parametrize("work", [{}, {"workflow": {"steps": {"only": {"type": "t"}}}}])
@pytest.mark.parametrize(("overlap", "counts"), [("allow", [1, 2, 3]), ("skip", [1, 1, 2])])
def test_a_run_that_is_still_going(clock, work, overlap, counts):
    def runs_after_an_hour():
        clock.let_pass(HOUR + timedelta(microseconds=len(seen)))
        clock.tick()
        seen.append(len(clock.runs()))

    seen = []
    clock.put(overlap=overlap, **work)
    runs_after_an_hour()
    runs_after_an_hour()
    assert (clock.view()["last_error"] or {}).get("type") == {"skip": "TickSkipped"}.get(overlap)
    job_actions.cancel(clock.conn, [job for (job,) in clock.conn.execute("SELECT id FROM jobmesh.jobs")])
    runs_after_an_hour()
    assert (seen, clock.view()["last_error"]) == (counts, None)


def test_of_two_dispatchers_that_read_a_tick_one_takes_it(clock):
    clock.put()
    clock.let_pass(HOUR)
    seen = clock.read()
    assert [ticks.take_tick(clock.conn, clock.intake, seen) for _ in range(2)] == [True, False]
    assert len(clock.runs()) == 1


def test_a_schedule_that_a_worker_took_over_after_it_was_listed_keeps_its_tick(clock):
    clock.put()
    clock.let_pass(HOUR)
    clock.conn.execute("UPDATE jobmesh.schedules SET every_seconds = NULL")
    stored = clock.read()
    assert not ticks.take_tick(clock.conn, clock.intake, stored)
    assert clock.read().counts_from == stored.counts_from


def test_a_dispatcher_that_dies_in_mid_tick_leaves_the_tick_and_blocks_no_other(clock, database_url):
    clock.put()
    clock.put("other")
    clock.let_pass(HOUR)
    with connect(database_url) as doomed, doomed.transaction(force_rollback=True):
        assert ticks.take_tick(doomed, clock.intake, clock.read())
        clock.tick()
        assert len(clock.runs()) == 1
    clock.tick()
    assert len(clock.runs()) == 2


def test_no_run_appears_after_a_pause_has_returned(clock, database_url):
    clock.put()
    clock.let_pass(HOUR)
    with connect(database_url) as ticking, connect(database_url) as pausing, ThreadPoolExecutor() as threads:
        with ticking.transaction():
            ticks.take_tick(ticking, clock.intake, clock.read())
            pause = threads.submit(set_paused, pausing, "owner", "s", True)
            eventually(lambda: ledger_driver.blocked_sessions(clock.conn))
        pause.result()
    assert clock.put()["paused"]
    set_paused(clock.conn, "owner", "s", False)
    clock.let_pass(HOUR)
    seen = clock.read()
    set_paused(clock.conn, "owner", "s", True)
    assert not ticks.take_tick(clock.conn, clock.intake, seen)
    assert len(clock.runs()) == 1


def test_only_a_change_of_timing_moves_the_next_tick(clock):
    clock.put()
    clock.let_pass(HOUR)
    due = clock.view()["next_run_at"]
    assert clock.put()["next_run_at"] == clock.put(job={"type": "count"}, paused=False)["next_run_at"] == due
    clock.tick()
    assert clock.put()["next_run_at"] == due + HOUR
    clock.tick()
    assert clock.runs() == [{}]
    assert clock.put(every_seconds=60)["next_run_at"] < due + HOUR


@pytest.mark.parametrize("revoke", ["disable", "withdraw"])
def test_a_tick_that_is_refused_shows_on_its_schedule_and_holds_up_no_other(clock, conn, revoke):
    clock.put()
    owner, clock.client = clock.client, clients.save(conn, "other", types=["*"])
    put_schedule(
        conn, clock.intake, clock.client, "s", ScheduleRequest(every_seconds=3600, job={"type": "t"})
    )
    clients.set_disabled(conn, owner.name, revoke == "disable")
    clients.save(conn, owner.name, types=["*" if revoke == "disable" else "count"])
    clock.let_pass(HOUR)
    clock.tick()
    clients.set_disabled(conn, owner.name, False)
    clients.save(conn, owner.name, types=["*"])
    clock.tick()
    assert clock.runs() == [{}]
    error = clock.view()["last_error"]
    assert error["type"] == "Forbidden"
    assert ("is disabled" if revoke == "disable" else "not been granted") in error["message"]
    clock.let_pass(HOUR)
    clock.tick()
    assert clock.view()["last_state"] == "queued"


def test_a_workflow_on_a_schedule(clock):
    steps = {"a": {"type": "t"}, "b": {"type": "t", "args": {"x": ref("a"), "day": {"$tick": "date"}}}}
    clock.put(workflow={"steps": steps}, expires_after_seconds=600)
    clock.let_pass(HOUR)
    clock.tick()
    tick = clock.view()["last_run_at"]
    a, b = (job for (job,) in clock.conn.execute("SELECT id FROM jobmesh.jobs ORDER BY seq"))
    ledger_driver.finish(clock.conn, ledger_driver.start(clock.conn, a), result="1")
    clock.resolve_references()
    step = ledger_driver.row(clock.conn, b)
    assert (step["args"], step["schedule"]) == ({"x": 1, "day": tick.date().isoformat()}, "s")
    assert (step["expires_at"], step["workflow"]) == (tick + HOUR / 6, clock.view()["last_workflow"])


def test_a_schedule_keeps_its_files(clock, conn):
    def survives_the_sweep():
        files.review(conn, timedelta(0), timedelta(0), 100)
        return files.linked(conn, file) is not None

    file = ready_file(conn, "owner")
    clock.put(job={"type": "t", "args": {"file": file}})
    assert survives_the_sweep()
    with pytest.raises(Conflict, match="schedule"):
        files.delete(conn, file)
    clock.let_pass(HOUR)
    clock.tick()
    assert erasure.delete_jobs(conn, job_actions.cancel(conn, [clock.view()["last_job"]]))
    assert survives_the_sweep()
    clock.put()
    assert not survives_the_sweep()


def test_a_tick_that_an_open_transaction_holds_up_stays_due_and_lets_others_pass(clock, database_url):
    clock.put()
    clock.put("other")
    clock.let_pass(HOUR)
    schedule = clock.read()
    with connect(database_url) as holder, holder.transaction(force_rollback=True):
        job_actions.insert(holder, [run_for_tick(holder, clock.intake, schedule, schedule.next_run_at)])
        clock.tick()
        assert clock.view("other")["last_job"]
        assert (clock.view()["last_job"], clock.view()["last_error"]) == (None, None)
    clock.tick()
    assert len(clock.runs()) == 2
