"""A type or queue that a schedule uses can't be retired, and a replay never uses a retired one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, ledger_driver
from jobmesh import Client
from jobmesh.errors import Conflict, Invalid
from jobmesh.ledger.history import audit
from jobmesh.ledger.registry import http_workers, retirement


@pytest.fixture
def admin(api):
    with Client(api.url, api.admin.key) as admin:
        yield admin


@pytest.fixture
def name(api, http):
    """The name of a new app, of its queue and of its only type."""
    api.register(http.name, http.name, {"type": "object"})
    return http.name


def get_queue_names(api):
    return [queue["name"] for queue in api.admin.get("/v1/queues").json()["queues"]]


def register_over_http(api, name, queue):
    with api.connect() as conn:
        http_workers.register_type(conn, audit.ON_THE_DATABASE, name, queue, "{}")


@pytest.mark.parametrize("retired", ["type", "queue"])
@pytest.mark.parametrize("over_http", [False, True])
def test_replay_is_refused_until_a_worker_registers_the_type_again(api, http, admin, retired, over_http):
    name = http.name

    def register_type():
        if over_http:
            register_over_http(api, name, name)
        else:
            api.register(name, name, {})

    register_type()
    job = api.submit(http, name)
    api.finish(job, "failed")
    getattr(admin, f"retire_{retired}")(name)
    with pytest.raises(Conflict, match="has been retired"):
        admin.replay(job)
    for options in ({"dry_run": True}, {"max_count": 0}, {}):
        result = admin.replay_jobs(type=name, **options)
        assert (result.count, result.skipped) == (0, 1)
    with pytest.raises(Invalid, match="has been retired"):
        admin.submit(name)
    assert admin.get(job).state == "dead"
    assert (name in get_queue_names(api)) == (retired == "type")
    register_type()
    assert admin.replay(job).state == "queued"


def test_job_of_an_unregistered_type_does_not_return_to_a_retired_queue(api, admin, name):
    with api.connect() as conn:
        [job] = ledger_driver.add(conn, type="never.registered", queue=name)
    admin.cancel(job)
    admin.retire_queue(name)
    with pytest.raises(Conflict, match=f"the queue '{name}' has been retired"):
        admin.replay(job)


def test_job_without_an_app_is_not_replayed_on_another_apps_type(api, admin, name):
    api.register(name, f"{name}.other", {})
    with api.connect() as conn:
        [job] = ledger_driver.add(conn, type=name, queue=name)
    admin.cancel(job)
    admin.retire_type(f"{name}:{name}")
    with pytest.raises(Conflict, match="has been retired"):
        admin.replay(job)


def test_workflow_replay_leaves_the_steps_of_a_retired_type_cancelled(api, admin, name):
    steps = {"a": {"type": "team.any"}, "b": {"type": name, "after": ["a"]}, "c": {"type": name}}
    workflow = admin.submit_workflow(steps)

    def get_states():
        return [admin.get(workflow.steps[step].id).state for step in "abc"]

    def finish_first_step(kind):
        with api.connect() as conn:
            ledger_driver.finish(conn, ledger_driver.start(conn, workflow.steps["a"].id), kind)

    finish_first_step("failed")
    admin.cancel_workflow(workflow)
    admin.retire_type(name)
    admin.replay(workflow.steps["a"].id)
    assert get_states() == ["queued", "cancelled", "cancelled"]
    finish_first_step("failed")
    admin.replay_workflow(workflow)
    assert get_states() == ["queued", "cancelled", "cancelled"]
    finish_first_step("succeeded")
    with pytest.raises(Conflict, match="has been retired"):
        admin.replay_workflow(workflow)
    assert api.admin.get(f"/console/api/workflows/{workflow.id}").json()["replayable"] == 0


def test_replay_that_races_with_a_retirement_is_refused(api, http, admin, name):
    job = api.submit(http, name)
    api.finish(job, "failed")
    with api.connect() as conn, api.connect() as observer, ThreadPoolExecutor() as executor:
        with conn.transaction():
            retirement.retire_type(conn, name, name)
            replay = executor.submit(admin.replay, job)
            eventually(lambda: ledger_driver.blocked_sessions(observer))
        with pytest.raises(Conflict, match="has been retired"):
            replay.result()


@pytest.mark.parametrize("retired", ["type", "queue"])
@pytest.mark.parametrize("use", ["job", "full name", "workflow step", "paused"])
def test_schedule_blocks_retirement(admin, name, retired, use):
    job = {"type": f"{name}:{name}" if use == "full name" else name}
    steps = {"first": {"type": "team.any"}, "second": job | {"after": ["first"]}}
    work = {"workflow": {"steps": steps}} if use == "workflow step" else {"job": job}
    admin.put_schedule(name, cron="@yearly", paused=use == "paused", **work)
    retire = getattr(admin, f"retire_{retired}")
    with pytest.raises(Conflict, match=f"the schedule '{name}' of the client"):
        retire(name)
    admin.delete_schedule(name)
    retire(name)


def test_schedule_blocks_only_the_queue_and_the_apps_type_that_it_uses(api, admin, name):
    api.register(name, f"{name}.other", {})
    admin.put_schedule(name, cron="@yearly", job={"type": "team.any", "queue": f"{name}.other"})
    admin.put_schedule(f"{name}.own", cron="@yearly", job={"type": f"{name}:{name}"})
    admin.retire_type(f"{name}.other:{name}")
    with pytest.raises(Conflict, match=f"the schedule '{name}' of the client"):
        admin.retire_queue(f"{name}.other")
