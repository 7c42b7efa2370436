"""How crashes of a job's own process, and deaths of its whole worker, count against it."""

from itertools import product

from harness.ledger_driver import add, claim, finish
from jobmesh.ledger.dispatch import admission
from jobmesh.ledger.jobs import replay


def lose(conn, job, *, crashed):
    """Whether the attempt ran alone, and the job's state after it."""
    [dispatch] = admission.admit(conn, [job])
    [started] = claim(conn, [dispatch])
    return dispatch.alone, finish(conn, started, "lost", crashed=crashed)


def test_only_deaths_of_workers_make_a_job_run_alone_and_only_its_own_loss_kills_it(conn):
    for crashes in product([True, False], repeat=6):
        [job] = add(conn)
        for earlier, crashed in enumerate(crashes):
            alone, state = lose(conn, job, crashed=crashed)
            assert alone == (crashes[:earlier].count(False) >= 2), crashes
            assert (state == "dead") == (earlier >= 3 and (crashed or alone)), crashes
            if state == "dead":
                break
        assert state == "dead", crashes


def test_a_replay_forgets_crashes(conn):
    [job] = add(conn)
    assert [lose(conn, job, crashed=True) for _ in range(4)][-1] == (False, "dead")
    replay.replay_jobs(conn, [job])
    assert [lose(conn, job, crashed=False)[0] for _ in range(4)] == [False, False, True, True]
