"""Types that belong to apps, apps that have versions, and retiring them, on a ledger with no worker."""

import json
from datetime import timedelta

import pytest
from celery.schedules import schedule

from harness import ledger_driver
from harness.ledger_driver import LEASE, row
from jobmesh import Jobmesh
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.celery.worker.versions import version_of
from jobmesh.errors import Conflict, Invalid, Misconfigured
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import transact
from jobmesh.ledger.dispatch import admission, controls, queues
from jobmesh.ledger.history.audit import ON_THE_DATABASE
from jobmesh.ledger.jobs import claims, job_actions, outcomes, replay
from jobmesh.ledger.registry import apps, retirement, workers
from jobmesh.ledger.workflows import schedules
from jobmesh.runtime.execution import execute
from jobmesh.settings import Settings
from jobmesh.submission import Intake, JobRequest, catalog
from jobmesh_dispatcher.dispatch_pass import DispatchPasses

NAME = "tasks.cleanup"


def old_code(days): ...
def new_code(days, dry_run=False): ...


@pytest.fixture
def make(database_url, monkeypatch, tmp_path):
    """Makes an app with one task, named `NAME`."""
    for name in ("JOBMESH_URL", "JOBMESH_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("JOBMESH_DATABASE_URL", database_url)
    monkeypatch.setattr(catalog, "FRESH_SECONDS", -1)
    made = []

    def make(name, code=old_code, beat=None, **options):
        app = Jobmesh(name, set_as_current=False)
        app.conf.beat_schedule = beat or {}
        app.cleanup = app.task(name=NAME, shared=False, lazy=False, **options)(code)
        for other in [other for other in app.tasks if other != NAME and not other.startswith("celery.")]:
            del app.tasks[other]  # Shared tasks of other tests.
        made.append(app)
        return app

    yield make
    for app in made:
        app.ledger.close()


def start(conn, app, served=None):
    version = version_of(app)
    apps.register(conn, version, served or app.job_queues(), LEASE)
    return version


def over_http(conn, name=NAME, client=None, overrides=None, **fields):
    intake = Intake(Settings(task_routes=overrides or {}))
    request = JobRequest(type=name, **{"args": {"days": 1}} | fields)
    return intake.prepare(conn, client or clients.get(conn, "internal"), request)


def place(conn, result):
    job = row(conn, result.id)
    return job["app"], job["queue"]


def test_each_apps_call_goes_to_its_own_worker_even_before_that_has_started(conn, make):
    alpha, beta = make("alpha"), make("beta")
    start(conn, beta)
    assert place(conn, alpha.cleanup.delay(1)) == ("alpha", "alpha")
    start(conn, alpha)
    assert place(conn, alpha.cleanup.delay(1)) == ("alpha", "alpha")
    assert place(conn, beta.send_task(NAME, [1])) == ("beta", "beta")


def test_an_ambiguous_name_is_refused_with_the_choices(conn, make):
    start(conn, make("alpha")), start(conn, make("beta"))
    with pytest.raises(Invalid, match=r"'alpha:tasks.cleanup'.*'beta:tasks.cleanup'"):
        over_http(conn)
    assert over_http(conn, "beta:tasks.cleanup").queue == "beta"
    assert over_http(conn, queue="alpha").app == "alpha"
    assert over_http(conn, client=clients.save(conn, "web", types=["beta:*"])).app == "beta"


def test_a_task_that_is_routed_to_another_apps_queue_runs_there(conn, make):
    web, billing = make("web", queue="billing"), make("billing")
    start(conn, web, ["web"]), start(conn, billing)
    assert over_http(conn).app == "billing"
    [dispatch] = admission.admit(conn, [web.cleanup.delay(1).id])
    assert claims.claim(conn, [ledger_driver.claim_for(dispatch)], "worker", LEASE, "billing")


def test_on_a_queue_that_two_apps_serve_each_takes_only_its_own(conn, make):
    alpha, beta = make("alpha", queue="default"), make("beta", queue="default")
    start(conn, alpha), start(conn, beta)
    workers.check_in(
        conn, "w", queue="default", pool="threads", slots=9, types=[NAME], lease=LEASE, app="beta"
    )
    ours, theirs = beta.cleanup.delay(1).id, alpha.cleanup.delay(1).id
    assert [one.id for one in DispatchPasses().run(conn, {"default"}, 0).dispatches] == [ours]
    [dispatch] = admission.admit(conn, [theirs])
    assert not claims.claim(conn, [ledger_driver.claim_for(dispatch)], "w", LEASE, "beta")
    assert (row(conn, theirs)["state"], row(conn, theirs)["attempt"]) == ("scheduled", 0)


def test_one_apps_rate_limit_does_not_touch_the_others(conn, make):
    alpha, beta = make("alpha", rate_limit="1/h"), make("beta")
    start(conn, alpha)
    assert controls.type_rates(conn) == {NAME: 1 / 3600}
    start(conn, beta)

    def started(app):
        dispatches = admission.admit(conn, [app.cleanup.delay(1).id for _ in range(3)])
        return len(claims.claim(conn, list(map(ledger_driver.claim_for, dispatches)), "w", LEASE, app.main))

    assert (started(alpha), started(beta)) == (1, 3)


def test_lifting_an_operators_limit_brings_back_the_tasks_own(conn, make):
    app = make("shop", rate_limit="2/s")
    start(conn, app)
    controls.set_type_rate(conn, ON_THE_DATABASE, NAME, NAME, 50)
    start(conn, app)
    assert controls.type_rates(conn) == {NAME: 50}
    controls.set_type_rate(conn, ON_THE_DATABASE, NAME, NAME, None)
    assert controls.type_rates(conn) == {NAME: 2}


@pytest.mark.parametrize("reserved", ["email", "reports", "webhooks"])
def test_a_built_in_queues_name_means_a_queue_of_the_apps_own(conn, make, reserved):
    shop, elsewhere = make("shop", queue=reserved), Jobmesh("web", set_as_current=False)
    start(conn, shop)
    calls = [shop.cleanup.delay(1), elsewhere.send_task(NAME, [1], queue=reserved)]
    elsewhere.ledger.close()
    assert {place(conn, call) for call in calls} == {("shop", f"shop.{reserved}")}
    assert queues.served(conn) == [f"shop.{reserved}"]


def test_a_queue_that_no_worker_has_served_is_listed_but_not_declared(conn, make):
    call = make("shop").cleanup.apply_async([1], queue="typo")
    assert [(one.name, one.depth) for one in queues.figures(conn)] == [("typo", 1)]
    assert queues.served(conn) == []
    job_actions.cancel(conn, [call.id])
    assert queues.figures(conn) == []


NIGHTLY = {"nightly": {"task": NAME, "schedule": 3600, "args": [1]}}


def deployed(conn):
    """The arguments that the API takes, and the schedules."""
    [found] = Intake(Settings()).catalog.granted(conn, clients.save(conn, "web", types=[NAME]))
    schedule_names = [name for (name,) in conn.execute("SELECT name FROM jobmesh.schedules")]
    return list(found.schema["properties"]), schedule_names


def vanish(conn, version):
    statement = "UPDATE jobmesh.app_versions SET last_seen_at = now() - interval '1 hour' WHERE id = %s"
    conn.execute(statement, [version.id])


def test_an_old_pod_changes_nothing_and_a_rollback_takes_effect_by_itself(conn, make):
    old = start(conn, make("shop"))
    new = start(conn, make("shop", new_code, NIGHTLY))
    assert start(conn, make("shop")).id == old.id != new.id
    assert not apps.check_in(conn, old, LEASE, alive_for=timedelta(days=1))
    assert deployed(conn) == (["days", "dry_run"], ["shop.nightly"])

    vanish(conn, new)
    assert not apps.check_in(conn, old, LEASE, alive_for=LEASE), "after an outage, all versions look gone"
    assert apps.check_in(conn, old, LEASE, alive_for=timedelta(days=1))
    assert deployed(conn) == (["days"], [])

    start(conn, make("shop", new_code, NIGHTLY))
    assert deployed(conn) == (["days", "dry_run"], ["shop.nightly"])


def test_a_scheduled_canvas_does_not_change_the_version_from_start_to_start(make):
    def version():
        app = make("shop")
        app.add_periodic_task(60, app.cleanup.s(1) | app.cleanup.s(), name="chained")
        return version_of(app).id

    assert version() == version()


def attempt(conn, app, job_id, tmp_path):
    """Runs a job on a worker of this app, and gives its new state."""
    conn.execute("UPDATE jobmesh.jobs SET state = 'queued' WHERE id = %s", [job_id])
    job = ledger_driver.start(conn, job_id)
    outcome = execute(CeleryRunner(app, "here", version_of(app).id), job, tmp_path, lambda *_: None)
    return outcomes.record(conn, [outcome], LEASE)[job.token]


def test_a_job_passes_over_a_version_that_cannot_run_it(conn, make, tmp_path):
    old, new = make("shop"), make("shop", new_code)
    start(conn, old)
    job = new.cleanup.delay(1, dry_run=True).id
    assert attempt(conn, old, job, tmp_path) == "scheduled", "its caller was deployed before its worker"
    start(conn, new)
    assert attempt(conn, old, job, tmp_path) == "scheduled"
    assert attempt(conn, new, job, tmp_path) == "succeeded"
    assert (row(conn, job)["attempt"], ledger_driver.history(conn, job)) == (1, ["succeeded"])


def test_a_job_whose_value_only_a_new_hint_allows_passes_over_the_old_version(conn, make, tmp_path):
    def whole(days: int): ...
    def fractional(days: float): ...

    old, new = make("shop", whole), make("shop", fractional)
    start(conn, old), start(conn, new)
    job_actions.insert(conn, [job := over_http(conn, args={"days": 0.5})])
    assert [attempt(conn, app, job.id, tmp_path) for app in (old, new)] == ["scheduled", "succeeded"]


def test_a_job_dies_once_no_version_can_run_it(conn, make, tmp_path):
    old, new = make("shop"), make("shop", new_code)
    start(conn, old)
    rolled_back = start(conn, new)
    hopeless, orphaned = old.send_task(NAME, [1, 2, 3]).id, new.cleanup.delay(1, dry_run=True).id
    assert [attempt(conn, app, hopeless, tmp_path) for app in (old, old, new)] == ["scheduled"] * 2 + ["dead"]
    vanish(conn, rolled_back)
    assert attempt(conn, old, orphaned, tmp_path) == "dead"
    assert [row(conn, job)["error"]["type"] for job in (hopeless, orphaned)] == ["TypeError"] * 2


def test_a_replay_goes_to_the_types_current_queue_unless_the_caller_chose_one(conn, make):
    before = make("shop")
    start(conn, before, ["shop", "urgent"])
    calls = [before.cleanup.delay(1).id, before.cleanup.apply_async([1], queue="urgent").id]
    start(conn, make("shop", queue="maintenance"))

    def replayed(overrides=None):
        replay.replay_jobs(conn, job_actions.cancel(conn, calls), overrides)
        return [row(conn, job)["queue"] for job in calls]

    assert replayed() == ["maintenance", "urgent"]
    assert replayed({"tasks.*": "bulk"}) == ["bulk", "urgent"]
    job_actions.cancel(conn, calls)
    transact(conn, lambda: retirement.retire_queue(conn, "urgent", []))
    replay.replay_jobs(conn, calls)
    assert row(conn, calls[1])["queue"] == "maintenance"


@pytest.mark.parametrize("options", [{}, {"countdown": 60}])
def test_a_type_is_retired_only_when_unused_and_its_next_worker_brings_it_back(conn, make, options):
    shop, other = make("shop"), make("other")
    start(conn, shop), start(conn, other)
    other.cleanup.delay(1)
    call = shop.cleanup.apply_async([1], **options)
    with pytest.raises(Conflict, match=call.id):
        retirement.retire_type(conn, "shop", NAME)
    job_actions.cancel(conn, [call.id])
    retirement.retire_type(conn, "shop", NAME)
    with pytest.raises(Invalid, match="retired"):
        shop.cleanup.delay(1)
    assert over_http(conn).app == "other"
    start(conn, shop)
    assert place(conn, shop.cleanup.delay(1)) == ("shop", "shop")


def test_a_call_that_is_repeated_by_another_version_is_the_same_job(conn, make):
    for app in (make("shop"), make("shop", new_code)):
        app.cleanup.apply_async([1], task_id="once")
    assert json.dumps(row(conn, "once")["positional"]) == "[1]"


def test_validating_a_version_changes_nothing(conn, make):
    start(conn, make("shop", beat=NIGHTLY))
    apps.validate(conn, version_of(make("shop", new_code)), ["shop", "added"], LEASE)
    assert (deployed(conn), queues.served(conn)) == ((["days"], ["shop.nightly"]), ["shop"])
    refused = version_of(make("shop", beat={"too_often": {"task": NAME, "schedule": -1}}))
    with pytest.raises(Misconfigured, match="too_often"):
        apps.validate(conn, refused, ["shop"], LEASE)


def test_version_that_starts_slowly_does_not_replace_a_later_deploy(conn, make):
    start(conn, make("shop", new_code))
    apps.register(conn, version_of(make("shop")), ["shop"], LEASE, startup_duration=timedelta(minutes=5))
    assert deployed(conn) == (["days", "dry_run"], [])


@pytest.mark.parametrize(
    "entry", ["task", "canvas", "evaluated by a worker", "canvas evaluated by a worker", "of another app"]
)
def test_beat_schedule_blocks_retirement(conn, make, entry):
    shop = make("shop")
    start(conn, shop)
    declaring_app = shop
    if entry == "of another app":
        declaring_app = Jobmesh("web", set_as_current=False)
        declaring_app.task(name="web.own", shared=False)(old_code)
    signature = declaring_app.signature(NAME, [1])
    timing = schedule(3600, relative=True) if "evaluated by a worker" in entry else 3600
    declaring_app.add_periodic_task(
        timing, signature | shop.cleanup.s() if "canvas" in entry else signature, name="nightly"
    )
    start(conn, declaring_app)
    name = f"{declaring_app.main}.nightly"
    with pytest.raises(Conflict, match=f"the schedule '{name}'"):
        retirement.retire_type(conn, "shop", NAME)
    with pytest.raises(Conflict, match=f"the schedule '{name}'"):
        retirement.retire_queue(conn, "shop", [("shop", NAME)])
    schedules.delete(conn, "internal", name)
    retirement.retire_queue(conn, "shop", [("shop", NAME)])
