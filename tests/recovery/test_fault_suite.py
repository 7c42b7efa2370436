"""The fault suite's short form, and proof that its checker can fail."""

import time

import pytest

from faults.brokers import version_of
from faults.callers import AcceptedJob, Callers
from faults.checker import Entry, check
from faults.durable_checker import StepEntry, check_orders
from faults.injector import Fault, Injector
from faults.mesh import start_mesh
from faults.trial import judge, run_trial
from harness import eventually
from harness.debian_tree import server_tree
from harness.manifests import compose_versions, operator_versions
from harness.standby import query


@pytest.mark.timeout(400)
def test_a_short_run_loses_nothing_and_with_lease_repair_off_the_checker_fails():
    with start_mesh(lease_seconds=4) as mesh:
        report = run_trial(mesh, seed=1, jobs=2000, faults=8, jobs_per_second=60, short_jobs_per_second=60)
        assert not report.verdict.violations, str(report)
        assert report.durable > 0
        assert "worker:node" in mesh.journal.read_text()

        for dispatcher in mesh.named("dispatcher"):
            dispatcher.command[dispatcher.command.index("jobmesh_cli")] = "faults.without_repair"
            dispatcher.restart()
        callers = Callers(mesh, seed=1, jobs_per_second=0)
        job = {"type": "work.threads", "args": {"label": "job-held", "seconds": 600}}
        held = callers.call("POST", "/v1/jobs", job).json()["id"]
        eventually(lambda: held in mesh.journal.read_text())
        for worker in mesh.named("worker:io"):
            worker.kill()
        report = judge(mesh, callers, [], time.monotonic(), patience_seconds=2.5 * mesh.lease_seconds)
        assert report.verdict.violations["a job is stuck"] == [held]


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("servers", "pinned", "nodes"),
    [("compose", compose_versions, 1), ("newest", operator_versions, 1), ("newest", operator_versions, 3)],
)
def test_the_versions_that_are_deployed_lose_nothing(servers, pinned, nodes):
    with start_mesh(lease_seconds=4, nodes=nodes, tree=server_tree(servers)) as mesh:
        [(postgres,)] = query(mesh.postgres, "SELECT current_setting('server_version_num')::int / 10000")
        running = {"postgres": str(postgres), "rabbitmq": version_of(mesh.brokers[0]).rpartition(".")[0]}
        assert running == pinned(), "the pinned versions are not the ones that are tested"
        report = run_trial(mesh, seed=2, jobs=2000, faults=40, jobs_per_second=30)
    assert not report.verdict.violations, str(report)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_jobs_run_on_once_when_the_newest_broker_cancels_their_consumer():
    with start_mesh(lease_seconds=30, tree=server_tree("newest")) as mesh:
        began = time.monotonic()
        callers, injector = Callers(mesh, seed=3, jobs_per_second=30), Injector(mesh, seed=3)
        callers.start()
        eventually(lambda: injector.consumer_timeout(None) or injector.faults, timeout=300)
        callers.stop()
        report = judge(mesh, callers, injector.faults, began)
    assert (report.verdict.violations, report.verdict.repeats) == ({}, {}), str(report)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_cluster_of_brokers_loses_nothing():
    with start_mesh(lease_seconds=4, nodes=3) as mesh:
        report = run_trial(mesh, seed=2, jobs=10_000, faults=40, jobs_per_second=100)
    assert not report.verdict.violations, str(report)


@pytest.mark.long
def test_a_busy_worker_recovers_when_its_connections_to_the_broker_go_silent():
    with start_mesh(lease_seconds=4) as mesh:
        callers, worker = Callers(mesh, seed=1, jobs_per_second=0), mesh.services["worker:io"]
        job = {"type": "work.threads", "args": {"label": "brief", "seconds": 0.02}}
        for _ in range(8):
            callers.call("POST", "/v1/jobs/batch", {"jobs": [job] * 1000})
        eventually(lambda: worker.log.count("attempt ended") > 1000)
        subscriptions = worker.log.count('"consuming"')
        mesh.network.relays["worker:io", "rabbitmq"].silence()
        eventually(lambda: worker.log.count('"consuming"') > subscriptions, timeout=120)


def clean_run():
    """A step `b` after `a`, whose first attempt was lost with its worker."""
    return {
        "accepted_jobs": {
            "a": AcceptedJob("job1", {"succeeded"}),
            "b": AcceptedJob("job2", {"succeeded"}, ["a"]),
        },
        "endings_seen": {"a": ("succeeded", {"attempt": 2})},
        "answers": {
            "a": {"state": "succeeded", "result": {"attempt": 2}, "error": None},
            "b": {"state": "succeeded", "result": {"attempt": 1, "file": "f"}, "error": None},
        },
        "journal": [
            Entry("start", 1, "a", "job1", 1, 0, "worker:io", None),
            Entry("start", 5, "a", "job1", 2, 0, "worker:io#2", None),
            Entry("end", 6, "a", "job1", 2, 0, "worker:io#2", None),
            Entry("start", 7, "b", "job2", 1, 0, "worker:io", [2]),
            Entry("end", 8, "b", "job2", 1, 0, "worker:io", [2]),
        ],
        "faults": [Fault("kill -9 of worker", began=2, cuts_off="worker:io", ended=2)],
        "files": {"f": "job2 1"},
    }


def change_entry(index, **changes):
    return lambda run: run["journal"].insert(index, run["journal"].pop(index)._replace(**changes))


def add_entries(*entries):
    return lambda run: run["journal"].extend(Entry("start", 9, *one, 0, "worker:io", None) for one in entries)


FLAWS = {
    "an accepted job was lost": lambda run: run["answers"].pop("b"),
    "a job is stuck": lambda run: run["answers"]["b"].update(state="queued", result=None),
    "a job ended in the wrong state": lambda run: run["answers"]["b"].update(state="dead", result=None),
    "a job succeeded without a finished run": lambda run: run["journal"].pop(),
    "a job had two outcomes": lambda run: run["endings_seen"].update(a=("dead", None)),
    "a job's file is not its winning run's": lambda run: run["files"].update(f="job2 0"),
    "a step ran early": change_entry(3, time=5.5),
    "a step got a result that was not final": change_entry(3, inputs=[1]),
    "an attempt ran twice": change_entry(0, attempt=2),
    "a run was repeated, and no fault explains it": change_entry(0, worker="worker:cpu"),
    "a tick was doubled": add_entries(("t1", "12:00:00", 1), ("t2", "12:00:00", 1)),
    "one request made two jobs": add_entries(("c", "job1", 1)),
}


def test_the_checker_passes_a_clean_run_and_explains_its_repeat():
    verdict = check(**clean_run())
    assert (verdict.violations, verdict.repeats) == ({}, {"kill -9 of worker": 1})


@pytest.mark.parametrize(("worker", "is_excused"), [("worker:node", True), ("worker:io", False)])
def test_a_fault_of_the_api_excuses_only_a_worker_over_http(worker, is_excused):
    run = clean_run() | {"faults": [Fault("kill -9 of api", began=2, cuts_off="api", ended=2)]}
    change_entry(0, worker=worker)(run)
    assert bool(check(**run).violations) != is_excused


@pytest.mark.parametrize("rule", FLAWS)
def test_the_checker_finds_each_kind_of_flaw(rule):
    run = clean_run()
    FLAWS[rule](run)
    assert list(check(**run).violations) == [rule]


def clean_order():
    """A durable job whose first attempt was lost inside its step."""
    return {
        "orders": {"o": ("job1", ["first", "last"])},
        "answers": {"o": {"state": "succeeded", "result": {"events": ["first", "last"]}, "error": None}},
        "steps": [
            StepEntry("ran", "o", 1, "charge", "x"),
            StepEntry("ran", "o", 2, "charge", "y"),
            StepEntry("returned", "o", 2, "charge", "y"),
            StepEntry("returned", "o", 3, "charge", "y"),
        ],
        "runs": [
            Entry("start", 1, child, f"job1-{child}", 1, 0, "worker:io", None)
            for child in ("call", "child0", "child1")
        ],
    }


ORDER_FLAWS = {
    "a stored step ran again": lambda run: run["steps"].append(StepEntry("ran", "o", 3, "charge", "z")),
    "a step changed its result": lambda run: run["steps"].append(
        StepEntry("returned", "o", 4, "charge", "x")
    ),
    "an accepted job was lost": lambda run: run["answers"].clear(),
    "a durable job stayed waiting": lambda run: run["answers"]["o"].update(state="waiting"),
    "a job ended in the wrong state": lambda run: run["answers"]["o"].update(state="dead"),
    "an event was lost or doubled": lambda run: run["answers"]["o"].update(result={"events": ["first"] * 2}),
    "a child was doubled": lambda run: run["runs"].append(run["runs"][1]._replace(job="twin")),
    "a child never ran": lambda run: run["runs"].pop(),
}


@pytest.mark.parametrize("rule", ORDER_FLAWS)
def test_the_checker_of_durable_jobs_finds_each_kind_of_flaw(rule):
    run = clean_order()
    assert list(check_orders(**run)) == []
    ORDER_FLAWS[rule](run)
    assert list(check_orders(**run)) == [(rule, "o")]
