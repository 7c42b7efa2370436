"""The measures that need a large ledger, or the whole local stack."""

import statistics
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from measures import cpu_seconds, rate_of_working

from jobmesh.ledger.connection import connect_for_loop
from jobmesh.ledger.dispatch import admission, queues
from jobmesh.ledger.migrations import migrate
from jobmesh.ledger.registry import workers
from jobmesh_cli.stack.stack import Stack
from jobmesh_dispatcher.dispatch_pass import DispatchPasses
from jobmesh_dispatcher.window import LOOKBACK_SECONDS

TENANTS = 1000
IDLE_SECONDS = 15

FILL = """
    INSERT INTO jobmesh.jobs (id, type, queue, client, tenant, args, state, run_at, finished_at, attempt)
    SELECT lpad(to_hex(n), 8, '0') || substr(gen_random_uuid()::text, 9), 'bench.run', 'bench', 'dev',
           'tenant' || n % {tenants}, '{{"kind":"empty"}}',
           CASE WHEN n > {finished} THEN 'queued' ELSE 'succeeded' END,
           now(), CASE WHEN n <= {finished} THEN now() END, (n <= {finished})::int
    FROM generate_series(1, {finished} + {waiting}) AS n;
    INSERT INTO jobmesh.attempts (job, number, started_at, finished_at, outcome, worker)
    SELECT id, 1, now(), now(), 'succeeded', 'earlier' FROM jobmesh.jobs WHERE state = 'succeeded' ORDER BY id
"""


GIVE_KEYS = """
    UPDATE jobmesh.jobs SET concurrency_key = seq % {keys},
        lane = CASE WHEN seq > {keys} THEN 'key:1:dev/' || seq % {keys} ELSE '' END
"""


def make_template(servers, name, *, waiting, finished, tenants=1):
    servers.sql(f"CREATE DATABASE {name}")
    migrate(servers.postgres.url(name))
    servers.sql(FILL.format(tenants=tenants, waiting=waiting, finished=finished), name)
    servers.sql("INSERT INTO jobmesh.queues (name, paused) VALUES ('bench', true)", name)
    servers.sql("VACUUM ANALYZE", name)
    return name


def draining_the_million(contender, scale):
    with contender.connect() as conn:
        queues.set_paused(conn, "bench", False)
    return rate_of_working(contender, int(contender.backlog * scale))


def dispatch_pass(servers, template, jobs=100):
    """Measure the median time of a dispatch pass that admits `jobs`, and of the one after they end."""
    with connect_for_loop(servers.new_database(template)) as conn:
        queues.set_paused(conn, "bench", False)
        hour = timedelta(hours=1)
        workers.check_in(
            conn, "w", queue="bench", pool="threads", slots=jobs, types=["bench.run"], lease=hour
        )
        admission.try_to_lead(conn, hour)
        passes, admitting, waking = DispatchPasses(), [], []
        for number in range(60):
            now, began = number * 1.01 * LOOKBACK_SECONDS, time.perf_counter()  # The window can't grow.
            admitted = [one.id for one in passes.run(conn, {"bench"}, now).dispatches]
            admitting.append(time.perf_counter() - began)
            assert len(admitted) == jobs
            conn.execute("DELETE FROM jobmesh.jobs WHERE id = ANY (%s)", [admitted])
            began = time.perf_counter()
            passes.run(conn, (), now)
            waking.append(time.perf_counter() - began)
    return {"ms": 1000 * statistics.median(admitting), "ms after": 1000 * statistics.median(waking)}


def make_keyed_template(servers, keys):
    """Make a ledger with one woken job for each key, and 300,000 more that wait for their keys."""
    name = make_template(servers, f"keys{keys}", waiting=keys + 300_000, finished=0)
    servers.sql(GIVE_KEYS.format(keys=keys), name)
    servers.sql("VACUUM ANALYZE", name)
    return name


def idle_stack(scale):
    """Measure an idle `jobmesh dev`: the servers, the inbox, the API, a dispatcher and six workers."""
    with TemporaryDirectory(prefix="jobmesh-bench-") as folder, Stack(Path(folder, "stack")) as stack:
        time.sleep(5 * scale)
        before = cpu_seconds(stack.processes.values())
        time.sleep(IDLE_SECONDS * scale)
        after = cpu_seconds(stack.processes.values())
    shares = {f"{name} %": 100 * (after[name] - before[name]) / (IDLE_SECONDS * scale) for name in after}
    return {"% of a core": sum(shares.values()), **shares}
