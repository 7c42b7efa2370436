"""Jobmesh beside plain Celery, Procrastinate and Dramatiq, on the same servers, taking turns."""

import argparse
import json
import os
import platform
import statistics
from functools import partial
from pathlib import Path

import large
import measures
from chart import draw
from contenders import CeleryProducer, Dramatiq, Jobmesh, JobmeshProducer, PlainCelery, Procrastinate
from servers import start_servers
from steal import undisturbed, with_stolen_share

# Where there are several set-ups, each is tried once and the best one is measured.
ON_THREADS = [Jobmesh("threads", 200)]
IN_PROCESSES = [[Jobmesh("prefork", slots)] for slots in (2, 16)]
PLAIN = [PlainCelery("prefork", *setup) for setup in ((1, 256), (2, 64), (4, 16), (4, 1))]
# Without child processes, plain Celery enforces no time limit.
PLAIN_UNPOOLED = [PlainCelery("threads", 4, 64), PlainCelery("solo", 1, 256)]
PLAIN_ON_THREADS = [PlainCelery("threads", 200, prefetch) for prefetch in (4, 32, 1)]
PROCRASTINATE = [Procrastinate(*setup) for setup in ((1, 8), (2, 8), (2, 32))]
DRAMATIQ = [Dramatiq(*setup) for setup in ((2, 1), (2, 8), (1, 8))]
TRIAL_SCALE = 0.4

MATCHES = {
    "http": (measures.http_to_finished, [*IN_PROCESSES, ON_THREADS, PLAIN, PLAIN_UNPOOLED]),
    "accept": (measures.accepting, [ON_THREADS, PLAIN[:1]]),
    "io": (measures.waiting_on_io, [ON_THREADS, [Jobmesh("threads", 400)], PLAIN_ON_THREADS]),
    "asyncio": (measures.waiting_on_io, [[Jobmesh("asyncio", 1000)], PLAIN_ON_THREADS]),
    "flight": (measures.in_flight, [[Jobmesh("asyncio", 5000)]]),
    "drain": (measures.draining, [[Jobmesh("threads", 8, 2)], ON_THREADS, PROCRASTINATE, DRAMATIQ]),
    "latency": (measures.idle_latency, [ON_THREADS, [PLAIN[0], PLAIN[-1]]]),
    "produce": (
        measures.producing,
        [[JobmeshProducer()], [JobmeshProducer(over_http=False)], [CeleryProducer()]],
    ),
    "snapshot": (measures.under_an_old_snapshot, [ON_THREADS]),
    "overtake": (measures.overtaking, [[Jobmesh("threads", 20)]]),
    "clients": (measures.sharing_with_a_client, [[Jobmesh("threads", 20)]]),
}


def measured(measure, contender, servers, scale, template="template1"):
    with contender.on(servers, template) as started:
        return with_stolen_share(measure, started, scale)


def best_of(setups, run):
    def score(setup):
        figures = undisturbed(partial(run, setup))
        print(f"  tried {setup}: {rounded(figures, 1)}", flush=True)
        return figures.get("jobs/s") or -figures["ms"]

    return max(setups, key=score) if len(setups) > 1 else setups[0]


def medians(runners, repeats):
    """Return each runner's median figures.

    They take turns, so that drift in the machine affects all alike.
    """
    runs = [{name: undisturbed(run) for name, run in runners.items()} for _ in range(repeats)]
    return {
        name: {figure: statistics.median(one[name][figure] for one in runs) for figure in runs[0][name]}
        for name in runners
    }


def rounded(figures, how_many=None):
    return ", ".join(
        f"{value:,.{0 if value >= 100 else 1}f} {name}" for name, value in list(figures.items())[:how_many]
    )


def runners_of(name, servers, scale, search):
    if name in MATCHES:
        measure, contenders = MATCHES[name]
        trial = partial(measured, measure, servers=servers, scale=scale * TRIAL_SCALE)
        chosen = [best_of(setups, trial) if search else setups[0] for setups in contenders]
        return {str(one): partial(measured, measure, one, servers, scale) for one in chosen}
    million = int(1_000_000 * scale)
    if name == "million":
        full = large.make_template(servers, "full_ledger", waiting=million, finished=million)
        return {
            "empty ledger": partial(measured, measures.draining, Jobmesh(), servers, scale),
            "full ledger": partial(measured, large.draining_the_million, Jobmesh(), servers, scale, full),
        }
    if name == "pass":
        make = partial(large.make_template, servers, finished=0, tenants=large.TENANTS)
        one_pass = partial(with_stolen_share, large.dispatch_pass, servers)
        return {
            f"{size:,} waiting": partial(one_pass, make(f"waiting{size}", waiting=size))
            for size in (10_000, million)
        }
    if name == "admit":
        backlog = large.make_template(servers, "backlog", waiting=100_000, finished=0)
        return {"1,000 jobs a pass": partial(with_stolen_share, large.dispatch_pass, servers, backlog, 1000)}
    if name == "keys":
        one_pass = partial(with_stolen_share, large.dispatch_pass, servers)
        return {
            f"{keys:,} keys": partial(one_pass, large.make_keyed_template(servers, keys))
            for keys in (300, int(100_000 * scale))
        }
    return {"jobmesh dev": partial(with_stolen_share, large.idle_stack, scale)}


def main():
    everything = [*MATCHES, "million", "pass", "admit", "keys", "idle"]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(everything)}; by default all")
    parser.add_argument("--quick", action="store_true", help="one short run each, to see that it works")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-search", action="store_true", help="take each contender's first set-up")
    parser.add_argument("--slow-disk", action="store_true", help="make each flush take 2 ms longer")
    parser.add_argument("--json", type=Path, help="write the figures here")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(everything):
        parser.error(f"there is no measure {min(unknown)!r}")
    scale, repeats = (0.2, 1) if options.quick else (1, options.repeats)

    print(f"{os.cpu_count()} cores, {platform.machine()}, medians of {repeats}")
    results = {}
    with start_servers(options.slow_disk) as servers:
        for name in options.measures or everything:
            print(name, flush=True)
            results[name] = medians(runners_of(name, servers, scale, not options.no_search), repeats)
            for contender, figures in results[name].items():
                print(f"  {contender}: {rounded(figures)}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=2))
    if options.chart:
        options.chart.write_text(draw(results))


main()
