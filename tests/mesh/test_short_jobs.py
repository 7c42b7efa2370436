"""Real workers that claim short jobs ahead, from bundles, meet long jobs, a pause, failures and a killer."""

import time
from contextlib import contextmanager
from threading import Event, Thread

import pytest

from harness import eventually
from harness.probing import outcomes, start_probe

SLOTS = 2


@pytest.fixture(scope="module", params=["prefork", "threads", "asyncio"])
def probe(request):
    # With this lease, no repair of a lost message can come to the rescue.
    with start_probe(request.param, SLOTS, lease_seconds=600) as probe:
        yield probe


@contextmanager
def short_jobs(probe):
    """Keep a backlog of empty jobs. Yields the list of them once the worker is claiming ahead."""
    enough, jobs = Event(), []

    def keep_busy():
        while not enough.is_set():
            if len(jobs) - len(probe.journal("end", jobs)) < 1000:
                jobs.extend(probe.submit(500))
            enough.wait(0.05)

    feeder = Thread(target=keep_busy)
    feeder.start()
    try:
        with probe.mesh.connect() as conn:
            query = "SELECT FROM jobmesh.jobs WHERE stage = 'admitted' AND claimed_ahead"
            eventually(lambda: conn.execute(query).rowcount > SLOTS)
        yield jobs
    finally:
        enough.set()
        feeder.join()


def wait_for_all(probe, jobs):
    eventually(lambda: len({entry.job for entry in probe.journal("end", jobs)}) == len(jobs))


def test_long_jobs_that_follow_short_ones_are_given_back(probe):
    gate = probe.new_gate()
    with short_jobs(probe) as short:
        long = probe.submit(8 * SLOTS, {"gate": gate})
        eventually(lambda: len(probe.journal("start", long)) >= SLOTS)
    assert len(probe.journal("start", long)) == SLOTS
    replica = probe.mesh.add_worker("probe", concurrency=len(long), env={"PROBE_POOL": "threads"})
    eventually(lambda: len(probe.journal("start", long)) == len(long))
    wait_for_all(probe, short)
    probe.open(gate)
    assert probe.succeed_once(long) == [["succeeded"]] * len(long)
    assert len(probe.journal("start", short)) == len(short)
    replica.stop()

    _, gate = probe.hold(SLOTS)  # The first worker can still fill every slot.
    probe.open(gate)


def test_after_a_pause_only_the_jobs_that_had_slots_go_on(probe):
    with short_jobs(probe) as jobs:
        probe.mesh.http.patch("/v1/queues/probe", json={"paused": True}).raise_for_status()
        paused_at = time.time()
    eventually(lambda: not probe.mesh.http.get("/v1/jobs?state=running").json()["jobs"])
    assert sum(entry.time > paused_at for entry in probe.journal("start", jobs)) <= SLOTS
    assert len(probe.journal("start", jobs)) < len(jobs)
    probe.mesh.http.patch("/v1/queues/probe", json={"paused": False}).raise_for_status()
    wait_for_all(probe, jobs)
    assert len(probe.journal("start", jobs)) == len(jobs)


def test_each_job_that_dies_in_a_bundle_gets_one_dead_letter(probe):
    with short_jobs(probe) as jobs:
        doomed = probe.submit(20, {"how": "quote"}, type="probe.misbehave")
        eventually(lambda: all(probe.dead_letters(job) for job in doomed))
    assert [len(probe.dead_letters(job)) for job in doomed] == [1] * 20
    wait_for_all(probe, jobs)


def test_a_job_that_kills_its_worker_goes_dead_and_takes_no_short_job_with_it():
    with start_probe("threads", SLOTS, lease_seconds=2) as probe:
        with short_jobs(probe) as jobs:
            [killer] = probe.submit(1, {"whom": "own process"}, type="probe.kill")
            eventually(lambda: probe.journal("start", [killer]))
        ended = probe.mesh.wait(killer, timeout=180)
        assert (ended["state"], outcomes(ended)[-4:]) == ("dead", ["lost"] * 4)
        assert len(probe.journal("start", [killer])) <= 5
        wait_for_all(probe, jobs)
        assert [job["id"] for job in probe.mesh.http.get("/v1/jobs?state=dead").json()["jobs"]] == [
            killer["id"]
        ]
