"""Injects random faults under steady load, and checks that no job was lost."""

import argparse
from pathlib import Path

from faults import soak
from faults.brokers import version_of
from faults.injector import PAUSES
from faults.mesh import start_mesh
from faults.trial import run_trial

parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=100_000, help="at least this many run among the faults")
parser.add_argument("--faults", type=int, default=200, help="at least this many")
parser.add_argument("--rate", type=float, default=80, help="jobs of all kinds a second")
parser.add_argument("--short-rate", type=float, default=250, help="empty jobs a second, in bursts")
parser.add_argument(
    "--pauses",
    type=float,
    nargs=2,
    default=PAUSES,
    help="mean seconds between faults: of Jobmesh, of the servers",
)
parser.add_argument("--lease", type=float, default=4, help="seconds")
parser.add_argument("--nodes", type=int, default=1, help="of RabbitMQ")
parser.add_argument("--tree", help="run servers from this tree; see scripts/packages/servers")
parser.add_argument("--pooler", action="store_true", help="reach PostgreSQL through PgBouncer")
parser.add_argument("--soak", type=float, metavar="MINUTES", help="no faults: watch memory and tables")
parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the logs and the journal here")
options = parser.parse_args()

settings = {
    "pooler": options.pooler,
    "nodes": options.nodes,
    "tree": options.tree,
    "keep": options.keep and options.keep.absolute(),
}
load = {"seed": options.seed, "jobs_per_second": options.rate}
if options.soak:
    with start_mesh(lease_seconds=30, env=soak.SETTINGS, **settings) as mesh:
        grew = soak.run_soak(mesh, minutes=options.soak, **load)
    raise SystemExit(f"these kept growing: {'; '.join(grew)}" if grew else 0)
with start_mesh(lease_seconds=options.lease, **settings) as mesh:
    print(
        f"seed {options.seed}, RabbitMQ {version_of(mesh.brokers[0])} on {options.nodes} node(s)", flush=True
    )
    report = run_trial(
        mesh,
        jobs=options.jobs,
        faults=options.faults,
        short_jobs_per_second=options.short_rate,
        pauses=options.pauses,
        **load,
    )
print(report)
raise SystemExit(bool(report.verdict.violations))
