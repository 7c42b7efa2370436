"""What an app's result backend is owed, and what becomes of that when the backend fails or is gone."""

import random
from datetime import timedelta

import pytest
from celery import Celery

from harness import clean_environment, ledger_driver
from harness.celery_processes import redis_server
from harness.ledger_driver import LEASE
from jobmesh import Jobmesh
from jobmesh.celery.worker.result_copier import BackendFailed, copiers_of
from jobmesh.celery.worker.versions import version_of
from jobmesh.ledger.jobs import owed_results, replay
from jobmesh.ledger.registry import apps


@pytest.fixture
def redis(tmp_path):
    with redis_server(tmp_path, clean_environment()) as redis:
        yield redis


@pytest.fixture
def deploy(conn, database_url, monkeypatch):
    """Registers a version of the app with this backend, and returns its worker's copiers."""
    monkeypatch.setenv("JOBMESH_DATABASE_URL", database_url)
    made = []

    def deploy(backend, **settings):
        made.append(app := Jobmesh("shop", backend=backend, set_as_current=False))
        app.conf.update(settings)
        app.task(name="t", shared=False)(work)
        apps.register(conn, version_of(app), ["shop"], LEASE)
        return copiers_of(app, list)

    yield deploy
    for app in made:
        app.ledger.close()


def work():
    pass


def run(conn, kind="succeeded", **fields):
    [job_id] = ledger_driver.add(conn, **{"app": "shop"} | fields)
    error = '{"type": "KeyError", "message": "x"}' if kind == "failed" else None
    ledger_driver.finish(conn, ledger_driver.start(conn, job_id), kind, result="1", error=error)
    return job_id


def owed(conn, backend="shop"):
    return owed_results.page(conn, backend, "", 1000)


def stored(url, job_id):
    return Celery(backend=url, set_as_current=False).backend.get_task_meta(job_id)


@pytest.mark.parametrize("backend", [None, "rpc://", "cache+memory://"])
def test_an_app_without_a_backend_that_others_read_has_no_copier_and_owes_nothing(conn, deploy, backend):
    assert deploy(backend) == []
    run(conn)
    assert owed(conn) == []


def test_only_the_current_versions_backend_is_owed_and_only_its_own_apps_jobs(conn, deploy, redis):
    [old] = deploy(redis.url, result_extended=True)
    job_id, _ = run(conn, args='{"a": 1}'), run(conn, app="other")
    assert old.sweep() == 1
    assert {"result": 1, "name": "t", "kwargs": {"a": 1}}.items() <= stored(redis.url, job_id).items()
    [new] = deploy(redis.url.removesuffix("0") + "1")
    run(conn)
    assert (old.sweep(), new.sweep()) == (0, 1)
    deploy(None)
    run(conn)
    assert owed(conn) == []


@pytest.mark.parametrize(("has_answered", "kept_after_two_hours"), [(False, False), (True, True)])
def test_a_backend_that_is_gone_is_given_up_until_it_answers(
    conn, deploy, redis, has_answered, kept_after_two_hours
):
    def pass_time(hours):
        conn.execute(
            "UPDATE jobmesh.result_backends SET give_up_at = give_up_at - %s", [timedelta(hours=hours)]
        )
        with pytest.raises(BackendFailed):
            deploy(redis.url)[0].sweep()  # A worker's restart does not reset the clock.
        run(conn)

    [copier] = deploy(redis.url)
    if has_answered:
        copier.sweep()
    redis.kill(stay_down=True)
    run(conn)
    with pytest.raises(BackendFailed):
        copier.sweep()
    pass_time(2)
    assert len(owed(conn)) == 2 * kept_after_two_hours
    pass_time(72)
    assert owed(conn) == []
    redis.start()
    copier.sweep()
    run(conn)
    assert copier.sweep() == 1


def test_a_backend_that_cannot_be_opened_stops_neither_the_worker_nor_a_caller(conn, deploy):
    [copier] = deploy("no_such_package.backends:Backend")
    with pytest.raises(BackendFailed):
        copier.sweep()
    job_id = run(conn)
    copier._app.AsyncResult(job_id).forget()
    assert ledger_driver.row(conn, job_id) is None


def test_a_job_that_the_backend_refuses_is_put_off_and_holds_up_no_other(conn, deploy, redis):
    [copier] = deploy(redis.url)
    refused, sound = run(conn), run(conn)
    Celery(backend=redis.url, set_as_current=False).backend.client.lpush(f"celery-task-meta-{refused}", 1)
    assert copier.sweep() == 1
    assert (owed(conn), stored(redis.url, sound)["status"]) == ([refused], "SUCCESS")


def test_a_replay_replaces_the_failure_and_is_owed_to_a_plain_producer_again(conn, deploy, redis):
    [copier] = deploy(redis.url)
    job_id = run(conn, "failed", options={"celery": {"adopted": "digest"}})
    copier.sweep()
    assert stored(redis.url, job_id)["status"] == "FAILURE"
    replay.replay_jobs(conn, [job_id])
    copier.sweep()
    assert stored(redis.url, job_id)["status"] == "PENDING"
    assert owed(conn, owed_results.PLAIN_PRODUCERS) == [job_id]


@pytest.mark.parametrize("seed", range(10))
def test_the_last_state_wins_however_copiers_and_changes_interleave(conn, deploy, seed):
    """Each copier takes, reads, writes and settles in separate steps, between which leases may run out."""
    deploy("django-db")
    rng, job_id = random.Random(seed), run(conn)
    state = {"ledger": 0, "backend": None}

    def copier(name):
        for number in range(10**6):
            lease = owed_results.take(conn, "shop", [job_id], f"{name}{number}", LEASE)
            yield bool(lease.ids)
            if lease.ids:
                read = state["ledger"]
                yield True
                state["backend"] = read
                yield True
                owed_results.settle(conn, lease, lease.ids)

    copiers = [copier(name) for name in "abc"]
    for _ in range(10):
        for _ in range(15):
            if (chance := rng.random()) < 0.15:
                state["ledger"] += 1
                owed_results.owe(conn, "shop", [job_id])
            elif chance < 0.35:
                conn.execute("UPDATE jobmesh.owed_results SET due_at = now()")
            else:
                next(rng.choice(copiers))
        while any([next(one) for one in rng.sample(copiers, 3)]) or owed(conn):  # noqa: C419
            pass
        assert state["backend"] == state["ledger"]
