"""Which client and tags a Celery call's jobs get, and which calls count as repeats or as mistakes."""

from datetime import timedelta

import psycopg
import pytest
from celery import Task, chain, chord, group
from celery.app.task import Context

from harness import ledger_driver
from jobmesh.celery import beat, options
from jobmesh.errors import Conflict, Forbidden, Invalid, Misconfigured, QuotaExceeded
from jobmesh.job import RunningJob, running
from jobmesh.ledger.access import client_limits, clients, keys
from jobmesh.submission import tags


def test_a_job_in_a_transaction_belongs_to_the_keys_client(app, task, rows, conn, database_url, monkeypatch):
    clients.save(conn, "web", types=["shop.*"])
    key = keys.create(conn, "web")
    monkeypatch.setenv("JOBMESH_API_KEY", key + "\n")
    with psycopg.connect(database_url) as theirs, app.within(theirs):
        task.delay(), (task.s() | task.s())()
        with pytest.raises(Forbidden, match=r"webhook\.deliver"):
            app.send_task("webhook.deliver", kwargs={"url": "https://example.com", "payload": {}})
        clients.set_disabled(conn, "web", True)
        with pytest.raises(Forbidden, match="'web' is disabled"):
            task.delay()
        monkeypatch.setenv("JOBMESH_API_KEY", key + "0")
        with pytest.raises(Forbidden, match="JOBMESH_API_KEY is unknown, expired or revoked"):
            task.delay()
    assert [(job["client"], job["tenant"]) for job in rows()] == [("web", "web")] * 3


def test_a_call_in_a_transaction_is_held_to_the_clients_limits(
    app, task, rows, conn, database_url, monkeypatch
):
    clients.save(conn, "web", types=["shop.*"])
    client_limits.change(conn, "web", max_waiting=2, max_priority=3)
    monkeypatch.setenv("JOBMESH_API_KEY", keys.create(conn, "web"))
    with psycopg.connect(database_url) as theirs, app.within(theirs):
        with pytest.raises(Forbidden, match="priorities up to 3"):
            task.apply_async(priority=4)
        task.delay()
        with pytest.raises(QuotaExceeded):
            (task.s() | task.s())()
        task.delay()
        with pytest.raises(QuotaExceeded):
            task.delay()
    assert [job["priority"] for job in rows()] == [3, 3]


CANVASES = {
    "chain": lambda s: s() | s() | s(),
    "group": lambda s: group(s(), s() | s()),
    "chord": lambda s: chord([s(), s() | s()], s()).on_error(s()),
    "nested": lambda s: s() | chord([s(), chord([s(), s()], s())], group(s(), s())) | s(),
    "links": lambda s: s().set(link=s() | s(), link_error=[s(), group(s(), s())]),
    "errbacks": lambda s: chain(s(), s()).on_error(s()),
    "chord_in_group": lambda s: group(s(), chord([s(), s()], s())),
}


@pytest.mark.parametrize("shape", CANVASES)
def test_every_step_has_the_canvass_tags_and_no_others(task, rows, shape):
    own = [*map(str, range(30)), "chord", "member:0"]
    CANVASES[shape](task.s).apply_async(tags=own)
    CANVASES[shape](task.s).set(tags=own).delay()
    assert {tuple(job["tags"] or ()) for job in rows()} == {tuple(own)}


def test_a_step_keeps_its_own_tags_and_passes_them_on(task, rows):
    chord([task.s().set(tags=["ada"]), task.s().set(tags=["bob"])], task.s()).apply_async(tags=["june"])
    assert [set(job["tags"]) for job in rows()] == [{"june", "ada"}, {"june", "bob"}, {"june", "ada", "bob"}]


def test_a_chord_has_one_errback_job_however_deep_it_is(task, rows):
    inner = chord([task.s(), task.s() | task.s()], task.s())
    chord([inner, task.s()], task.s()).on_error(task.s("undo"))()
    *steps, errback = rows()
    assert (len(steps), errback["positional"][1], errback["blockers"]) == (6, "undo", 6)


def test_a_group_is_restored_without_its_chords_body(app, task):
    header = chord([task.s(), task.s(), task.s()], task.s())().parent
    assert [one.id for one in app.GroupResult.restore(header.id, app=app)] == [one.id for one in header]


def test_what_a_task_submits_has_its_jobs_tags_beside_its_own(app, task, rows, conn, tmp_path):
    first, own = [f"a{n}" for n in range(32)], [f"b{n}" for n in range(32)]
    job = ledger_driver.start(conn, task.apply_async(tags=first).id)
    facts = (job.id, job.type, job.queue, job.client, job.tenant, None, False, 1, job.token)
    token = running.set(RunningJob(*facts, {}, tmp_path, print))
    try:
        task.delay(), group(task.s(), task.s())(), task.apply_async(tags=own)
    finally:
        running.reset(token)
    assert [job["tags"] for job in rows()] == [first] * 4 + [first + own]


def test_inherited_tags_are_bounded_and_keep_the_first():
    held = ["ada"]
    for page in range(1000):
        held = tags.inherit([f"page:{page}"], [held])
    assert (len(held), held[0], held[-1]) == (tags.MAX_INHERITED_TAGS + 1, "ada", "page:999")


def test_a_call_with_relative_times_can_be_repeated(app, task, rows):
    times, hook = {"expires": 600, "countdown": 5}, {"url": "https://example.com", "payload": {}}
    for _ in range(2):
        task.apply_async(task_id="one", **times)
        app.send_task("webhook.deliver", kwargs=hook, task_id="built-in", **times)
        task.apply_async(task_id="linked", link=task.s(), link_error=task.s(), **times)
        (task.s().set(task_id="a", **times) | task.s().set(task_id="b", **times))()
        group(task.s().set(task_id="c"), task.s().set(task_id="d")).apply_async(task_id="both", **times)
    assert len(rows()) == 9
    assert timedelta(seconds=540) < rows()[0]["expires_at"] - rows()[0]["created_at"] < timedelta(seconds=660)
    with pytest.raises(Conflict):
        task.apply_async(task_id="one", expires=601, countdown=5)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("concurency_key", "concurrency_key"),
        ("concurrencyKey", "concurrency_key"),
        ("count_down", "countdown"),
        ("expire", "expires"),
        ("priorty", "priority"),
        ("tennant", "tenant"),
        ("tag", "tags"),
        ("delay_seconds", "countdown"),
    ],
)
def test_a_misspelt_option_is_refused_with_the_right_name(app, task, rows, wrong, right):
    for call in (
        lambda: task.apply_async(**{wrong: 1}),
        lambda: task.apply(**{wrong: 1}),
        lambda: app.send_task(task.name, **{wrong: 1}),
        (task.s() | task.s().set(**{wrong: 1})).delay,
    ):
        with pytest.raises(Invalid, match=f"{wrong}.*did you mean '{right}'"):
            call()
    app.conf.beat_schedule = {"a": {"task": task.name, "schedule": 60, "options": {wrong: 1}}}
    with pytest.raises(Misconfigured, match=f"did you mean '{right}'"):
        beat.wanted_schedules(app)
    assert rows() == []


def test_a_misspelt_key_of_a_task_or_a_beat_entry_is_refused(app):
    for wrong, right in (("max_retires", "max_retries"), ("concurency_key", "concurrency_key")):
        with pytest.raises(Invalid, match=f"did you mean '{right}'"):
            app.task(**{wrong: 1})
    app.conf.beat_schedule = {"a": {"task": "shop.work", "schedule": 60, "option": {}}}
    with pytest.raises(Misconfigured, match="did you mean 'options'"):
        beat.wanted_schedules(app)


def test_celerys_other_options_and_custom_ones_pass(app, task, rows):
    custom = "once unique_on lock_expiry tenant_id user_id meta periodic_task_name expiration timeout flags"
    task.apply_async(**dict.fromkeys(custom.split(), 1), retry=False, retry_policy={}, compression="gzip")
    assert len(rows()) == 1
    options.check_call(Context().as_execution_options())
    options.check_task(dict.fromkeys([*custom.split(), *vars(Task), "shared", "lazy", "filter"]), Task)

    class Own(Task):
        queues = ()

    @app.task(base=Own, queues=["a"], shared=False)
    def own():
        pass

    assert own.queues == ["a"]
