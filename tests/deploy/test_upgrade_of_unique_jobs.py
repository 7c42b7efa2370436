"""Unique keys, request digests, dead jobs and database roles of release 0.2.0 keep working."""

import subprocess
import sys
from uuid import uuid4

from harness.ledger_driver import add, finish, start
from harness.releases import RELEASES, both_releases
from jobmesh.ledger.connection import connect
from jobmesh.ledger.jobs import replay

APP = """
from datetime import UTC, datetime
from decimal import Decimal
from jobmesh import Jobmesh

app = Jobmesh("shop")
CALL = [datetime(2027, 1, 8, tzinfo=UTC), Decimal("1.50")]

@app.task(name="shop.sync", unique=True)
def sync_orders(since: datetime, total: Decimal, ratio: float = 1.0):
    pass

@app.task(name="shop.index")
def index_product(version):
    pass
"""


def run_calls(release, *calls):
    """Evaluate each of the `calls` with the release's library, and return the job ids."""
    script = APP + "".join(f"print({call}.id)\n" for call in calls)
    return subprocess.check_output([sys.executable, "-c", script], env=release.env, text=True).split()


def test_stored_keys_digests_and_dead_jobs_survive_the_upgrade():
    repeatable_call = "sync_orders.apply_async([CALL[0], 2], task_id='repeatable')"
    with both_releases(RELEASES["0002"]) as (old, new):
        old.run("migrate")
        waiting_id, _ = run_calls(old, "sync_orders.delay(*CALL)", repeatable_call)
        with connect(old.env["JOBMESH_DATABASE_URL"]) as conn:
            conn.execute(
                "UPDATE jobmesh.jobs SET state = 'cancelled', finished_at = now() WHERE id = 'repeatable'"
            )
            dead_ids = []
            for version in (1, 2):
                dead_ids += run_calls(
                    old, f"index_product.apply_async([{version}], unique_key='k', debounce_seconds=0)"
                )
                conn.execute(
                    "UPDATE jobmesh.jobs SET state = 'dead', finished_at = now() WHERE id = %s", dead_ids[-1:]
                )
            new.run("migrate")
            assert run_calls(new, "sync_orders.delay(*CALL)", repeatable_call) == [waiting_id, "repeatable"]
            replay.replay_job(conn, dead_ids[1])
            finish(conn, start(conn, dead_ids[1]))
            assert replay.replay_jobs(conn, dead_ids) == []


def test_dead_job_with_equal_arguments_in_another_form_stays_replayable():
    with both_releases(RELEASES["0002"]) as (old, new):
        old.run("migrate")
        with connect(old.env["JOBMESH_DATABASE_URL"]) as conn:
            [dead_id] = run_calls(old, "sync_orders.delay(*CALL)")
            conn.execute("UPDATE jobmesh.jobs SET state = 'dead', finished_at = now()")
            [newer_id] = run_calls(old, "sync_orders.delay(CALL[0], total=CALL[1])")
            new.run("migrate")
            finish(conn, start(conn, newer_id))
            assert replay.replay_jobs(conn, [dead_id]) == [dead_id]


def test_role_with_privileges_on_all_tables_submits_and_ends_jobs_after_the_upgrade():
    with both_releases(RELEASES["0002"]) as (old, new), connect(old.env["JOBMESH_DATABASE_URL"]) as conn:
        old.run("migrate")
        role = f'"Shop {uuid4().hex}"'
        conn.execute(f"CREATE ROLE {role}")
        conn.execute(f"GRANT USAGE ON SCHEMA jobmesh TO {role}")
        conn.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA jobmesh TO {role}")
        conn.execute(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA jobmesh TO {role}")
        new.run("migrate")
        conn.execute(f"SET ROLE {role}")
        for options in ({}, {"unique_key": "k", "sensitive": True}):
            [job_id] = add(conn, fingerprint="f", **options)
            assert finish(conn, start(conn, job_id)) == "succeeded"
        privileges = """
            SELECT DISTINCT has_table_privilege(oid, 'DELETE'), has_table_privilege(oid, 'TRUNCATE')
            FROM pg_class WHERE relnamespace = 'jobmesh'::regnamespace AND relkind = 'r'
        """
        assert conn.execute(privileges).fetchall() == [(True, False)]
