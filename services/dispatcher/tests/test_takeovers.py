"""A dispatcher takes queues over from the leader."""

from datetime import timedelta

import pytest

from harness.leader_driver import Leader, ids
from harness.ledger_driver import LEASE, add, add_worker
from jobmesh.ledger.dispatch import takeovers


@pytest.fixture
def leader(conn):
    for queue in "qr":
        add_worker(conn, 4, queue=queue)
    return Leader(conn)


@pytest.fixture
def other(conn, leader):
    assert takeovers.take(conn, "other", ["r"], LEASE) == {"r"}
    return Leader(conn, "other")


def test_each_admits_only_its_own_queues(conn, leader, other):
    for first, second in [(leader, other), (other, leader)]:
        jobs = {leader: add(conn, 9), other: add(conn, 9, queue="r")}
        assert [ids(one.run_through()) for one in (first, second)] == [jobs[first], jobs[second]]


def test_a_queue_goes_to_a_spare_or_back_to_the_leader_only_when_the_term_is_over(conn, leader, other):
    assert takeovers.take(conn, "spare", ["r"], LEASE) == set()
    assert takeovers.take(conn, "other", ["r"], timedelta(0)) == {"r"}
    jobs = add(conn, queue="r")
    assert (other.admit(), ids(leader.admit())) == ([], jobs)
    assert takeovers.take(conn, "spare", ["r"], LEASE) == {"r"}


def test_a_queue_with_concurrency_keys_is_left_to_the_leader(conn, leader, other):
    jobs = add(conn, 2, queue="r", concurrency_key="k")
    assert other.admit() == []
    assert takeovers.take(conn, "other", ["r"], LEASE) == set()
    assert ids(leader.admit()) == jobs[:1]
