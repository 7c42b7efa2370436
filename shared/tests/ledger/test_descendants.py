"""Finding a job's descendants takes time in proportion to their number."""

from harness.ledger_driver import add, finish, start
from jobmesh.ledger.records import NewJob
from jobmesh.ledger.workflows import families
from jobmesh.ledger.workflows.waiting import Wait


def test_children_are_not_compared_pairwise_when_one_parent_dominates_the_statistics(conn):
    [parent_id] = add(conn)
    child_ids = [f"child{index}" for index in range(1000)]
    children = [NewJob(child_id, "t", "q", "internal", "a", "{}") for child_id in child_ids]
    finish(conn, start(conn, parent_id), "waiting", wait=Wait(children, awaited=child_ids))
    conn.execute("ANALYZE jobmesh.jobs")
    assert set(families.descendants(conn, [parent_id])) == set(child_ids)
    plan = "\n".join(
        line for (line,) in conn.execute(f"EXPLAIN ANALYZE {families.DESCENDANTS}", [[parent_id]])
    )
    assert "Rows Removed" not in plan, plan
