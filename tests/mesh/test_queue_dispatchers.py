"""A second dispatcher admits one queue's jobs in place of the leader."""

import pytest

from harness import eventually
from harness.probing import start_probe


@pytest.fixture(scope="module")
def probe():
    # With this lease, a frozen leader keeps its lock.
    with start_probe("threads", 4, lease_seconds=600, restart=False) as probe:
        probe.mesh.add_dispatcher(env={"JOBMESH_DISPATCHER_QUEUES": '["probe"]'})
        yield probe


def is_taken_over(probe):
    with probe.mesh.connect() as conn:
        query = "SELECT FROM jobmesh.queues WHERE dispatcher IS NOT NULL AND dispatcher_until > now()"
        return conn.execute(query).rowcount == 1


def test_it_needs_no_leader_and_the_leader_takes_over_when_it_dies(probe):
    leader, other = (probe.mesh.processes[name] for name in ("dispatcher", "dispatcher#2"))
    eventually(lambda: is_taken_over(probe))
    leader.freeze()
    try:
        probe.succeed_once(probe.submit(50))
    finally:
        leader.thaw()
    assert probe.mesh.metric(other.name, "jobmesh_dispatcher_leading") == 0
    probe.succeed_once(probe.submit(5, delay_seconds=0.2))

    jobs = probe.submit(100)
    other.kill()
    assert probe.succeed_once(jobs + probe.submit(10)) == [["succeeded"]] * 110
    other.start()


def test_it_leaves_jobs_with_concurrency_keys_to_the_leader(probe):
    eventually(lambda: is_taken_over(probe))
    jobs = probe.submit(5, {"seconds": 0.05}, concurrency_key="one")
    probe.succeed_once(jobs)
    starts, ends = probe.journal("start", jobs), probe.journal("end", jobs)
    assert all(end.time <= start.time for end, start in zip(ends, starts[1:], strict=False))
    assert not is_taken_over(probe)
