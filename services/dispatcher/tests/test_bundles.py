"""Several jobs in one message."""

import random

import pytest

from harness.leader_driver import Leader
from harness.ledger_driver import add, add_worker, claim, finish
from jobmesh.broker import messages
from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh_dispatcher.bundles import bundled


def size_after_claims(conn, jobs):
    """Return the bundle size, once the workers have taken so many jobs in a moment."""
    leader = Leader(conn)
    add(conn, jobs)
    for job in claim(conn, leader.admit()):
        finish(conn, job)
    add(conn)
    return leader.one_pass().bundle_sizes["q"]


@pytest.mark.parametrize(("jobs", "replicas", "size"), [(10, 1, 1), (100, 1, 16), (100, 4, 4)])
def test_a_bundle_is_a_moment_of_one_workers_work(conn, jobs, replicas, size):
    for replica in range(replicas):
        add_worker(conn, 100, name=str(replica))
    assert size_after_claims(conn, jobs) == size


@pytest.mark.parametrize("change", ["reads_bundles_until = NULL", "lease_until = lease_until + '1 second'"])
def test_there_are_none_while_a_worker_of_the_first_release_is_alive(conn, change):
    """Such a worker adds a row without the new column, or takes over the row of a newer worker."""
    for name in ("new", "old"):
        add_worker(conn, 100, name=name)
    conn.execute(f"UPDATE jobmesh.workers SET {change} WHERE name = 'old'")
    assert size_after_claims(conn, 100) == 1


def test_when_such_a_worker_comes_the_jobs_that_were_sent_in_bundles_are_sent_again(conn):
    """It has run only the first job of each, and acknowledged the message."""
    leader = Leader(conn)
    add_worker(conn, 100)
    add(conn, 200)
    for job in claim(conn, leader.admit()):
        finish(conn, job)
    sent = leader.one_pass()
    assert sent.bundle_sizes["q"] > 1
    add_worker(conn, 1, name="old")
    conn.execute("UPDATE jobmesh.workers SET reads_bundles_until = NULL WHERE name = 'old'")
    leader.one_pass()
    assert {one.id for one in leader.admit()} == {one.id for one in sent.dispatches}
    assert leader.admit() == []


@pytest.mark.parametrize("seed", range(20))
def test_any_jobs_come_out_of_their_messages_as_they_went_in(seed):
    chance, sizes = random.Random(seed), {"q": 4}
    jobs = [
        Dispatch(
            f'j"é{n}', chance.randrange(9), chance.choice("qqqr"), chance.choice("tu"), chance.random() < 0.1
        )
        for n in range(50)
    ]
    read = [
        messages.dispatches_in(messages.headers_of(first), messages.body_of(others), first.queue)
        for first, *others in bundled(jobs, sizes)
    ]
    assert [job for message in read for job in message] == jobs
    assert all(len(message) <= sizes.get(message[0].queue, 1) for message in read)
    assert all(len(message) == 1 for message in read if any(job.alone for job in message))
    assert len(read) < len(jobs)


@pytest.mark.parametrize(
    ("body", "jobs"),
    [
        (b"\xff", 1),
        (b"[]", 1),
        (b'[[],{},{"jobmesh":[["a","t"]]}]', 1),
        (b'[[],{},{"jobmesh":[["a","t",1]]}]', 2),
        (b'[[],{},{"jobmesh":[["a\\u0000","t",1]]}]', 0),
        (b'[[],{},{"jobmesh":[["a","t",99999999999]]}]', 0),
    ],
)
def test_a_body_never_gives_a_job_that_would_make_a_claim_fail(body, jobs):
    headers = messages.headers_of(Dispatch("first", 1, "q", "t", False))
    assert len(messages.dispatches_in(headers, body, "q")) == jobs
