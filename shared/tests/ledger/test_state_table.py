"""Holds the SQL, the other modules and the manual to the table of allowed transitions."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from harness.ledger_driver import LEASE, add, row
from jobmesh.ledger import transitions
from jobmesh.ledger.connection import json_text
from jobmesh.ledger.jobs import claims, outcomes
from jobmesh.ledger.jobs.claims import Claim
from jobmesh.ledger.jobs.outcomes import Kind, Outcome
from jobmesh.ledger.records import FINAL_STATES, NewJob, State
from jobmesh.ledger.transitions import TRANSITIONS

ROOT = Path(__file__).parents[3]
TOKEN = 7

# Ways in which a job's row may differ within one state, and that a statement's conditions look at.
VARIANTS = [
    "blockers = 1",
    "blockers = 2",
    "blockers = 1, delay_seconds = 60",
    "marked_at = now()",
    "marked_at = now(), args = NULL",
]


def rows(**fields):
    return json.dumps([fields])


def claim_parameters(job):
    return [claims.parameters([Claim(job, 0, TOKEN)], "worker", LEASE, None)]


# For each statement, the parameters with which to try it on a job.
CASES = {
    "release_step": lambda job: [[[job]]],
    "debounce": lambda job: [
        [json_text(NewJob("new", "t", "q", "internal", "a", "{}", debounce_seconds=seconds)), job]
        for seconds in (0, 60)
    ],
    "promote": lambda job: [["q", 5, "internal", 10]],
    "run_now": lambda job: [[job]],
    "claim": claim_parameters,
    "decline": claim_parameters,
    "end_attempt": lambda job: [
        outcomes.parameters([Outcome(job, TOKEN, kind, False)], LEASE) for kind in get_args(Kind)
    ],
    "wake": lambda job: [[[job]]],
    "cancel": lambda job: [[rows(id=job)]],
    "cancel_step": lambda job: [[rows(id=job)]],
    "fail_step": lambda job: [[rows(id=job)]],
    "replay": lambda job: [["{}", rows(id=job, blockers=blockers)] for blockers in (0, 1)],
}


def put_in_state(conn, job, state):
    conn.execute(
        """UPDATE jobmesh.jobs
           SET state = %(state)s, token = CASE WHEN %(running)s THEN %(token)s END, worker = 'worker',
               marked_at = CASE WHEN %(running)s THEN now() END, started_at = now(),
               finished_at = CASE WHEN %(final)s THEN now() END
           WHERE id = %(id)s""",
        {
            "id": job,
            "state": state,
            "token": TOKEN,
            "running": state == "running",
            "final": state in FINAL_STATES,
        },
    )


@pytest.mark.parametrize("name", sorted(TRANSITIONS.keys() - {"submit"}))
def test_a_statement_makes_exactly_the_transitions_of_its_entry(conn, name):
    [job] = add(conn)
    conn.execute("INSERT INTO jobmesh.attempts VALUES (now(), now(), 0, %s, 'waiting', 'worker')", [job])
    made = set()
    for state in get_args(State):
        put_in_state(conn, job, state)
        for variant in VARIANTS:
            for parameters in CASES[name](job):
                with conn.transaction(force_rollback=True):
                    conn.execute(f"UPDATE jobmesh.jobs SET {variant}, attempt = (state = 'running')::int")
                    if conn.execute(getattr(transitions, name.upper()), parameters).rowcount:
                        made.add((state, row(conn, job)["state"]))
    sources, targets = TRANSITIONS[name]
    assert made == {(source, target) for source in sources for target in targets}


def test_a_new_job_starts_in_one_of_the_states_of_its_entry(conn):
    jobs = add(conn) + add(conn, delay_seconds=60) + add(conn, blockers=1)
    assert {row(conn, job)["state"] for job in jobs} == TRANSITIONS["submit"].targets


def writes_of_state(source):
    """Find the statements in a source text that insert jobs or assign their `state`."""
    found = re.findall(r"INSERT INTO jobmesh\.jobs\b", source)
    for assignments in re.findall(r'UPDATE jobmesh\.jobs\b(.*?)(?:\bWHERE\b|"""|;)', source, re.DOTALL):
        found += re.findall(r"(?:SET|,)\s+state\s*=|\([\w\s,]*\bstate\b[\w\s,]*\)\s*=", assignments)
    return found


def test_no_other_module_writes_a_jobs_state():
    packages = [ROOT / "shared/jobmesh", ROOT / "cli/jobmesh_cli", *ROOT.glob("services/*/jobmesh_*")]
    files = [path for package in packages for path in package.rglob("*.py")]
    assert [path for path in files if writes_of_state(path.read_text())] == [
        ROOT / "shared/jobmesh/ledger/transitions.py"
    ]


@pytest.mark.parametrize("name", TRANSITIONS)
def test_the_search_for_writes_finds_each_statement(name):
    assert writes_of_state(getattr(transitions, name.upper()))


def test_the_manual_lists_the_same_states_and_transitions():
    states, table, *_ = (ROOT / "docs/reference/job-states.md").read_text().split("\n## ")
    assert re.findall(r"^\| `(\w+)`", states, re.MULTILINE) == list(get_args(State))
    listed = {
        name: tuple(set(re.findall(r"\w+", cell)) for cell in cells)
        for name, *cells in re.findall(r"^\| `(\w+)` \|(.*?)\|(.*?)\|", table, re.MULTILINE)
    }
    assert listed == TRANSITIONS
