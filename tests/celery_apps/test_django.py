"""A Django project with django-celery-results and django-celery-beat, with stock Celery as the oracle."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

from harness import clean_environment, eventually, servers, start_mesh
from harness.celery_processes import CELERY, redis_server, running
from jobmesh import Client

TESTS = Path(__file__).parents[1]
APP = "apps.django_site"

RESULTS = "django_celery_results_taskresult"
# Celery counts a retry among the task's own children, since it is a new message. Here it is the same job.
COMPARED = f"""
    SELECT task_id, status, result::jsonb, content_type, task_name, task_args, task_kwargs,
           periodic_task_name, CASE WHEN status <> 'RETRY' THEN meta::jsonb END AS meta,
           worker IS NOT NULL AS has_worker, traceback IS NOT NULL AS has_traceback,
           date_started <= date_done AS has_times
    FROM {RESULTS} ORDER BY task_id
"""


class Site:
    """The project's own database, and its commands."""

    def __init__(self, conn, env):
        self.conn, self.env = conn, env

    def python(self, *arguments, **env):
        subprocess.run([sys.executable, *arguments], env=self.env | env, check=True)

    def shell(self, code):
        self.python("-c", f"from {APP} import *; django.setup(); {code}")

    def rows(self, query, *parameters):
        return self.conn.execute(query, parameters).fetchall()

    def wait(self, job_id, status):
        query = f"SELECT * FROM {RESULTS} WHERE task_id = %s AND status = %s"
        return eventually(lambda: self.rows(query, job_id, status))[0]


@contextmanager
def new_site():
    with (
        servers.fresh_database(migrated=False) as url,
        psycopg.connect(url, autocommit=True, row_factory=dict_row) as conn,
    ):
        site = Site(conn, clean_environment(PYTHONPATH=str(TESTS), SITE_DATABASE_URL=url))
        site.python("-m", "django", "migrate", "-v0", "--settings", "apps.django_settings")
        conn.execute("CREATE TABLE chores (added_at timestamptz DEFAULT now())")
        yield site


@pytest.fixture(scope="module")
def site():
    with new_site() as site:
        yield site


@pytest.fixture(scope="module")
def mesh(site):
    env = {"SITE_DATABASE_URL": site.env["SITE_DATABASE_URL"]}
    with start_mesh(app=f"{APP}:app", env=env, restart=False, lease_seconds=5) as mesh:
        site.env |= {"JOBMESH_URL": mesh.api_url, "JOBMESH_API_KEY": mesh.api_key}
        yield mesh


def test_the_rows_are_those_that_celery_stores(site, mesh, tmp_path):
    states = dict.fromkeys(
        ["plain", "masked", "second", "body", "saved1", "saved2", "parent", "child"], "SUCCESS"
    )
    states |= {"failed": "FAILURE", "retrying": "RETRY", "running": "PROGRESS"}
    groups = "SELECT group_id, result FROM django_celery_results_groupresult"
    with new_site() as stock, redis_server(tmp_path, stock.env) as redis:
        stock.env["SITE_STOCK_BROKER"] = redis.url
        with running(
            "worker",
            [*CELERY, "-A", APP, "worker", "--without-mingle", "-l", "info"],
            tmp_path,
            stock.env,
            "ready.",
        ):
            for one in (stock, site):
                one.python("-m", APP)
            for job_id, status in states.items():
                stock.wait(job_id, status)
            expected, expected_groups = stock.rows(COMPARED), stock.rows(groups)

    def same():
        rows = site.rows(COMPARED)
        assert [row["task_id"] for row in rows] == [row["task_id"] for row in expected]
        differences = [
            (ours["task_id"], column, ours[column], value)
            for ours, theirs in zip(rows, expected, strict=True)
            for column, value in theirs.items()
            if ours[column] != value
        ]
        assert not differences, "\n".join(map(str, differences))
        return True

    try:
        eventually(same)
    finally:
        mesh.http.post("/v1/jobs/running/cancel")
    assert site.rows(groups) == expected_groups != []
    site.wait("running", "REVOKED")
    site.shell("app.GroupResult.restore('group').delete(); app.AsyncResult('masked').forget()")
    assert site.rows(groups) == site.rows(f"SELECT FROM {RESULTS} WHERE task_id = 'masked'") == []


def test_a_replay_and_a_cancellation_outside_any_worker_are_copied(site, mesh, tmp_path):
    job = mesh.run("site.needs", {"path": str(tmp_path / "file")})
    site.wait(job["id"], "FAILURE")
    (tmp_path / "file").write_text("found")
    mesh.http.post(f"/v1/jobs/{job['id']}/replay").raise_for_status()
    assert site.wait(job["id"], "SUCCESS")["result"] == '"found"'
    later = mesh.submit("site.add", {"a": 1}, delay_seconds=600)
    mesh.http.post(f"/v1/jobs/{later['id']}/cancel").raise_for_status()
    site.wait(later["id"], "REVOKED")


def test_a_sensitive_jobs_arguments_are_not_copied(site, mesh):
    job = mesh.run("site.fail", positional=["hunter2"], sensitive=True)
    assert "hunter2" not in str(site.wait(job["id"], "FAILURE"))


def test_a_result_outlasts_an_outage_of_the_backend_and_the_death_of_its_worker(site, mesh):
    worker = mesh.processes["worker:site"]
    site.conn.execute(f"ALTER TABLE {RESULTS} RENAME TO away")
    try:
        job = mesh.run("site.add", {"a": 40, "b": 2})
        eventually(lambda: "can't copy results" in worker.log)
        worker.kill(stay_down=True)
    finally:
        site.conn.execute(f"ALTER TABLE away RENAME TO {RESULTS}")
    worker.start()
    assert site.wait(job["id"], "SUCCESS")["result"] == "42"
    done = f"SELECT FROM {RESULTS} WHERE task_id = %s AND date_done = %s"
    eventually(lambda: site.rows(done, job["id"], job["finished_at"]))


def test_the_async_orm_recovers_from_a_dropped_connection(mesh):
    for _ in range(2):  # Once for each child.
        assert mesh.run("site.session", {"drop": True})["error"]["type"] == "OperationalError"
    assert [mesh.run("site.session", {"drop": False})["result"] for _ in range(3)] == [0, 0, 0]


def test_a_schedule_that_queries_the_database_ticks_once_for_each_chore_through_a_failover(site, mesh):
    def ticks():
        with mesh.connect() as conn:
            return conn.execute("SELECT FROM jobmesh.jobs WHERE schedule = 'site.chores'").rowcount

    spare = mesh.add_worker("site", concurrency=1)
    site.conn.execute("INSERT INTO chores DEFAULT VALUES")
    eventually(lambda: ticks() == 1)
    mesh.processes["worker:site"].kill(stay_down=True)
    site.conn.execute("INSERT INTO chores DEFAULT VALUES")
    eventually(lambda: ticks() == 2)
    mesh.processes["worker:site"].start()
    spare.stop()
    assert ticks() == 2
    [shown] = mesh.http.get("/v1/schedules").json()["schedules"]
    assert (shown["name"], shown["cron"], shown["every_seconds"]) == ("site.chores", None, None)


def test_django_celery_beat_sends_its_own_entries_and_no_copy_of_beat_schedules(site, mesh, tmp_path):
    site.shell(
        "from django_celery_beat.models import *; "
        "often = IntervalSchedule.objects.create(every=1, period='seconds'); "
        "new = lambda name, task, args: often.periodictask_set.create(name=name, task=task, args=args); "
        "new('chores', 'site.add', '[8]'); new('tidy', 'celery.backend_cleanup', '[]'); "
        "new('own', 'site.add', '[7]')"
    )
    sent = f"SELECT periodic_task_name AS name, result FROM {RESULTS} WHERE periodic_task_name IS NOT NULL"
    own = {"name": "own", "result": json.dumps(7)}
    command = [*CELERY, "-A", APP, "beat", "-S", "django", "-l", "info"]
    with running("beat", command, tmp_path, site.env, "Starting") as beat:
        eventually(lambda: site.rows(sent).count(own) >= 2)
        assert "backend_cleanup" not in beat.log
    assert {"name": "chores", "result": "8"} not in site.rows(sent)


@contextmanager
def run_worker_and_beat(engine, site, directory):
    site.env |= {"SITE_ADMIN_ENTRIES": "1"}
    mesh = None
    with ExitStack() as cleanup:
        if engine == "celery":
            site.env["SITE_STOCK_BROKER"] = cleanup.enter_context(redis_server(directory, site.env)).url
        else:
            mesh = cleanup.enter_context(start_mesh(lease_seconds=10))
            site.env = mesh.env | site.env
        worker = [*CELERY, "-A", APP, "worker", "-P", "solo", "--without-mingle", "-l", "info"]
        beat = [*CELERY, "-A", APP, "beat", "-S", "django", "--max-interval", "1", "-l", "info"]
        ready_text = "ready." if engine == "celery" else "consuming"
        cleanup.enter_context(running("worker", worker, directory, site.env, ready_text))
        cleanup.enter_context(running("beat", beat, directory, site.env, "Starting"))
        yield mesh


@pytest.mark.parametrize("engine", ["celery", "jobmesh"])
def test_rows_in_the_admin_control_the_entries_of_beat_schedule(engine, tmp_path):
    with new_site() as site:

        def list_results(name):
            query = f"SELECT result FROM {RESULTS} WHERE periodic_task_name = %s AND status = 'SUCCESS'"
            return [row["result"] for row in site.rows(query, name)]

        def update_rows(assignments):
            site.conn.execute(f"UPDATE django_celery_beat_periodictask SET {assignments}")
            site.conn.execute("UPDATE django_celery_beat_periodictasks SET last_update = now()")

        site.shell(
            "from django_celery_beat.models import *; "
            "rows = IntervalSchedule.objects.create(every=1, period='days').periodictask_set; "
            "rows.create(name='enabled', task='site.add', args='[-1]'); "
            "rows.create(name='disabled', task='site.add', enabled=False); "
            "rows.create(name='one-off', task='site.add', one_off=True)"
        )
        with run_worker_and_beat(engine, site, tmp_path) as mesh:
            eventually(lambda: len(list_results("enabled")) >= 3 and list_results("one-off"))
            assert set(list_results("enabled")) == {"1"}
            assert (list_results("disabled"), list_results("one-off")) == ([], ["1"])
            assert site.rows("SELECT FROM django_celery_beat_periodictask WHERE name = 'new'")
            if mesh:  # A manual run has the row's arguments, even while the row is disabled.
                update_rows("args = '[9]' WHERE name = 'one-off'")
                with Client(mesh.api_url, mesh.api_key) as client:
                    run_schedule = partial(client.run_schedule, "site.one-off", client="internal")
                    [job_id] = {run_schedule(idempotency_key="key").job.id for _ in range(2)}
                    assert client.wait(job_id).result == 9
            update_rows("enabled = true, args = '[5]' WHERE name = 'disabled'")
            assert set(eventually(lambda: list_results("disabled"))) == {"5"}


def test_beat_creates_no_row_that_would_change_an_entry_or_expose_its_arguments(tmp_path):
    with new_site() as site:
        command = [*CELERY, "-A", APP, "beat", "-S", "django", "-l", "info"]
        with running("beat", command, tmp_path, site.env | {"SITE_UNSTORABLE_ENTRIES": "1"}, "Starting"):
            query = "SELECT name FROM django_celery_beat_periodictask WHERE task <> 'celery.backend_cleanup'"
            assert site.rows(query) == [{"name": "storable"}]
