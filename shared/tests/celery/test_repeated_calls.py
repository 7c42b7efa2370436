"""A Celery call on the ledger that joined a unique job is recognized when it is repeated."""

import psycopg
import pytest

from harness.ledger_driver import finish, start
from jobmesh.celery.producer import on_ledger
from jobmesh.errors import Conflict, LedgerUnavailable


def test_retry_after_lost_commit_reply_returns_joined_job(task, conn, rows, monkeypatch):
    holder_id, accept = task.apply_async(unique_key="k").id, on_ledger.accept

    def accept_and_lose_reply(*args):
        monkeypatch.setattr(on_ledger, "accept", accept)
        accept(*args)
        finish(conn, start(conn, holder_id))
        raise LedgerUnavailable("connection closed")

    monkeypatch.setattr(on_ledger, "accept", accept_and_lose_reply)
    result = task.apply_async(unique_key="k")
    assert (result.id, result.existed, len(rows())) == (holder_id, True, 1)


def test_repeated_task_id_debounces_nothing(task, rows):
    for version in ("v1", "v2", "v3", "v2"):
        assert task.apply_async([version], task_id=version, unique_key="k", debounce_seconds=60).id == "v1"
    with pytest.raises(Conflict):
        task.apply_async(["v4"], task_id="v2", unique_key="k", debounce_seconds=60)
    assert [job["positional"] for job in rows()] == [["v3"]]


@pytest.mark.parametrize("commits", [False, True])
def test_join_in_open_transaction_blocks_no_job_and_counts_if_committed(
    app, task, conn, database_url, rows, commits
):
    options = {"unique_key": "k", "sensitive": True}
    holder_id = task.apply_async(**options).id
    with psycopg.connect(database_url) as caller_connection:
        with app.within(caller_connection):
            assert task.apply_async(task_id="call", **options).id == holder_id
        assert finish(conn, start(conn, holder_id)) == "succeeded"
        if not commits:
            caller_connection.rollback()
    assert {request["args_digest"] for request in rows("unique_requests")} == {None}
    assert task.apply_async(task_id="call", **options).id == (holder_id if commits else "call")
