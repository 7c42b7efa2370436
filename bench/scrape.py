"""How long a scrape of the leading dispatcher takes, with a million jobs in the ledger.

They are counted once as finished and once as waiting. Each figure is the median of 7 scrapes, 15 seconds
apart as Prometheus would make them, after a VACUUM ANALYZE.
"""

import argparse
import os
import platform
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psycopg

from jobmesh_cli.stack.stack import Stack

BATCH = 20_000
FILL = """
    INSERT INTO jobmesh.jobs (id, type, queue, client, tenant, state, run_at, finished_at, args)
    SELECT %(state)s || n, 'email.send', 'email', 'dev', 'dev', %(state)s, now(),
           CASE WHEN %(state)s = 'succeeded' THEN now() END, '{}'
    FROM generate_series(%(first)s::int + 1, %(last)s::int) n
"""


def scrape_milliseconds(url: str, depth: int, pause_seconds: float) -> float:
    times = []
    for _ in range(7):
        time.sleep(pause_seconds)
        answer = httpx.get(url, timeout=60, trust_env=False)
        assert float(answer.text.partition('jobmesh_queue_depth{queue="email"}')[2].split()[0]) == depth
        times.append(answer.elapsed.total_seconds() * 1000)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 jobs, and scrapes a second apart")
    count, pause_seconds = (20_000, 1) if parser.parse_args().quick else (1_000_000, 15)
    env = {name: value for name, value in os.environ.items() if not name.startswith("JOBMESH_")}
    print(f"{os.cpu_count()} cores, {platform.machine()}, load {os.getloadavg()[0]:.1f}")
    with TemporaryDirectory() as folder, Stack(Path(folder), env=env, queues=[]) as stack:
        (dispatcher,) = [service for service in stack.services if service.name == "dispatcher"]
        for state, depth in (("succeeded", 0), ("queued", count)):
            with psycopg.connect(stack.database_url, autocommit=True) as conn:
                for first in range(0, count, BATCH):
                    conn.execute(FILL, {"state": state, "first": first, "last": first + BATCH})
                conn.execute("VACUUM ANALYZE jobmesh.jobs")
            took = scrape_milliseconds(dispatcher.metrics_url, depth, pause_seconds)
            print(f"{count:,} more jobs, {state}: {took:.0f} ms")


if __name__ == "__main__":
    main()
