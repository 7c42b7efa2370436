"""A dispatcher that has nothing to admit yet sleeps only until it will have."""

from types import SimpleNamespace

from harness.ledger_driver import LEASE, add, add_worker, claim, finish
from jobmesh.ledger.dispatch import limits
from jobmesh.ledger.registry import apps
from jobmesh.ledger.registry.types import RegisteredType
from jobmesh_dispatcher.leader import Leader
from jobmesh_dispatcher.queue_dispatcher import QueueDispatcher


def passes_of(make, database_url):
    """Return a function that runs passes until nothing moves, and gives what they published and asked for."""
    published, waits = [], []
    broker = SimpleNamespace(
        connected=True, open_queues={"q"}, publish=lambda jobs, *_: published.extend(jobs)
    )
    admitter = make(database_url, LEASE, broker, lambda _: None)
    admitter.loop.wake_within = waits.append

    def run():
        published.clear()
        while waits.clear() or admitter._pass():
            pass
        return list(published), list(waits)

    return run


def test_it_wakes_for_a_rate_limit_when_all_the_jobs_were_waiting_for_a_key(conn, database_url):
    run = passes_of(Leader, database_url)
    add_worker(conn, 4)
    add(conn, 4, concurrency_key="k")
    published, _ = run()
    limits.set_rate(conn, "queue", "q", 0.001)
    finish(conn, *claim(conn, published))
    published, [wait_seconds] = run()
    assert (published, round(wait_seconds, -2)) == ([], 1000)


def test_one_that_has_taken_a_queue_over_wakes_for_its_batches(conn, database_url):
    run = passes_of(lambda *rest: QueueDispatcher("other", ["q"], *rest), database_url)
    batched = RegisteredType("t", "q", {}, batch_size=10, batch_seconds=1000)
    apps.register(conn, apps.AppVersion("app", "1", [batched]), ["q"], LEASE)
    add_worker(conn, 4)
    add(conn, app="app")
    published, [wait_seconds] = run()
    assert (published, round(wait_seconds, -2)) == ([], 1000)
