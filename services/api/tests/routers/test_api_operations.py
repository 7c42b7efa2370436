"""Bulk actions, groups of errors, limits and the audit trail."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from harness import eventually, ledger_driver
from harness.lone_api import validation_errors
from jobmesh import AsyncClient, Client
from jobmesh.errors import Conflict, Forbidden, NotFound
from jobmesh.ledger.access import clients, keys
from jobmesh.ledger.history import audit
from jobmesh.ledger.jobs import bulk, error_groups, listing, selection
from jobmesh.ledger.jobs.listing import JobFilter


@pytest.fixture
def client(api, http):
    with Client(api.url, http.key) as client:
        yield client


@pytest.fixture
def admin(api):
    with Client(api.url, api.admin.key) as admin:
        yield admin


def dead(api, http, message="no", kind="ValueError", **options):
    job = api.submit(http, **options)
    api.finish(job, "failed", error={"type": kind, "message": message})
    return job


def tally(result):
    return result.count, result.skipped


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"filter": {}},
        {"filter": {"tag": None, "all": False}},
        {"filter": {"tag": ""}},
        {"filter": {"tags": "a"}},
    ],
)
def test_a_filter_that_says_nothing_deletes_nothing(api, http, body):
    job = dead(api, http)
    assert next(iter(validation_errors(http.post("/v1/jobs/delete", json=body)))).startswith("filter")
    assert http.get(f"/v1/jobs/{job}").status_code == 200


def test_a_bulk_replay_skips_an_expired_job_and_keeps_its_error(api, http, client):
    expired, _ = (dead(api, http, expires_at="9000-01-01T00:00:00Z") for _ in range(2))
    api.sql("UPDATE jobmesh.jobs SET expires_at = now() WHERE id = %s RETURNING id", expired)
    for dry_run in (True, False):
        assert tally(client.replay_jobs(state="dead", dry_run=dry_run)) == (1, 1)
    assert client.get(expired).error.type == "ValueError"


def test_each_field_narrows_a_filter_to_the_callers_own_jobs(api, http, client):
    foreign = dead(api, api.new_client(), tags=["x"])
    dead(api, http, "100% Wrong_", tags=["x"])
    later = client.get(
        dead(api, http, kind="KeyError", type="billing.charge", args={"invoice_id": "1"}, tenant="acme")
    )
    for wanted in [
        {"tag": "x"},
        {"tenant": "acme"},
        {"type": "team.any"},
        {"queue": "billing"},
        {"error": "% wrong_"},
        {"error": "KeyError"},
        {"since": later.created_at},
        {"until": later.created_at},
    ]:
        for action in (client.replay_jobs, client.delete_jobs):
            assert tally(action(dry_run=True, **wanted)) == (1, 0), wanted
    assert http.post("/v1/jobs/delete", json={"all": True}).json()["count"] == 2
    assert api.admin.get(f"/v1/jobs/{foreign}").status_code == 200


def test_each_action_takes_only_the_states_that_it_suits(api, http, client):
    done, running, _queued = (api.submit(http) for _ in range(3))
    api.finish(done)
    api.start(running)
    assert tally(client.cancel_jobs(all=True)) == (2, 1)
    assert client.get(running).cancel_requested
    failed = dead(api, http)
    assert tally(client.replay_jobs(all=True)) == (1, 0)
    assert client.get(failed).state == "queued"
    assert tally(client.replay_jobs(state="cancelled")) == (1, 0)
    assert tally(client.delete_jobs(all=True, dry_run=True)) == tally(client.delete_jobs(all=True)) == (1, 3)
    assert sorted(job.state for job in client.list()) == ["queued", "queued", "running"]


def test_a_step_is_deleted_only_once_its_workflow_has_ended(api, client):
    steps = {"a": {"type": "team.any"}, "b": {"type": "team.any", "after": ["a"]}}
    workflow = client.submit_workflow(steps)
    with api.connect() as conn:
        ledger_driver.finish(conn, ledger_driver.start(conn, workflow.steps["a"].id))
    assert tally(client.delete_jobs(workflow=workflow.id)) == (0, 2)
    client.cancel_workflow(workflow)
    assert tally(client.delete_jobs(all=True)) == (2, 0)
    assert list(client.workflows()) == []


def test_slices_and_batches_reach_each_job_once(api, http, monkeypatch):
    monkeypatch.setattr(bulk, "JOBS_A_BATCH", 70)
    sizes, cancel = [], bulk.job_actions.cancel

    def cancel_while_more_arrive(conn, ids):
        sizes.append(len(ids))
        ledger_driver.add(conn, client=http.name, tenant="wanted")
        return cancel(conn, ids)

    monkeypatch.setattr(bulk.job_actions, "cancel", cancel_while_more_arrive)
    with api.connect() as conn:
        for tenant, count in [("wanted", 100), ("other", selection.ROWS_A_SLICE), ("wanted", 100)]:
            ledger_driver.add(conn, count, client=http.name, tenant=tenant)
        done = bulk.apply(
            conn, audit.Actor(http.name), "cancel", JobFilter(client=http.name, tenant="wanted")
        )
    assert (tally(done), sizes) == ((200, 0), [70, 30, 70, 30])
    assert api.admin.get("/v1/audit", params={"actor": http.name}).json()["entries"][0]["count"] == 200


@pytest.mark.parametrize("action", ["replay", "cancel", "delete"])
def test_past_max_count_nothing_changes(api, http, client, action):
    for _ in range(2):
        api.submit(http)
        dead(api, http)
    act, before = getattr(client, f"{action}_jobs"), list(client.list())
    for options in ({"max_count": 0}, {"max_count": 1}, {"max_count": 1, "dry_run": True}):
        with pytest.raises(Conflict, match="nothing was changed"):
            act(all=True, **options)
    for bad in (-1, "2", 1.5, True):
        assert "max_count" in validation_errors(
            http.post(f"/v1/jobs/{action}", json={"all": True, "max_count": bad})
        )
    assert list(client.list()) == before
    assert api.admin.get("/v1/audit", params={"actor": http.name}).json()["entries"] == []
    assert act(all=True, max_count=2).count == 2


def test_max_count_spares_the_jobs_that_come_to_match_midway(api, http, client, monkeypatch):
    monkeypatch.setattr(selection, "_END_OF_SLICE", selection._END_OF_SLICE.replace("LIMIT 5000", "LIMIT 1"))
    first, late, last = dead(api, http), api.submit(http), dead(api, http)
    batches, delete = [], bulk.erasure.delete_jobs

    def delete_while_another_dies(conn, ids):
        if not batches:
            api.finish(late, "failed")
        batches.append(ids)
        return delete(conn, ids)

    monkeypatch.setattr(bulk.erasure, "delete_jobs", delete_while_another_dies)
    with api.connect() as conn:
        bulk.apply(conn, audit.Actor(http.name), "delete", JobFilter(client=http.name, state="dead"), 2)
    assert (batches, [job.id for job in client.list()]) == ([[first], [last]], [late])


def test_a_groups_filter_lists_and_deletes_its_own_jobs_alone(api, http, client):
    dead(api, api.new_client(), "the receiver answered 401")
    causes = [
        ["the receiver answered 401"] * 2,
        ["the receiver answered 503"] * 3,
        ["no customer Ada", "no customer bo"],
        ["so " * 100 + "full"],
        ["so " * 100 + "empty"],
    ]
    jobs = [sorted(dead(api, http, message) for message in messages) for messages in causes]
    groups = client.error_groups().groups
    assert sorted(sorted(job.id for job in client.list(**group.filter)) for group in groups) == sorted(jobs)
    assert sorted(job.id for job in client.list(error="ANSWERED 401")) == jobs[0]
    assert client.delete_jobs(**groups[0].filter, max_count=groups[0].count).count == 3
    assert list(client.list(error="503")) == []
    assert len(list(client.list())) == 6


@pytest.mark.parametrize("state", ["dead", None])
@pytest.mark.parametrize("seconds", [0, 60])
def test_a_listing_by_error_reaches_each_job_once_across_slices(api, http, monkeypatch, state, seconds):
    monkeypatch.setattr(listing, "FIRST_TEXT_SLICE", 3)
    monkeypatch.setattr(listing, "SEARCH_SECONDS", seconds)
    jobs = [dead(api, http, "wanted" if number % 3 else "other") for number in range(10)]
    found, before = [], listing.NEWEST
    with api.connect() as conn:
        while before:
            wanted = JobFilter(state=state, error="wanted")
            page, before = listing.page(conn, clients.get(conn, http.name), wanted, 2, before)
            found += [job["id"] for job in page]
    assert found[::-1] == [job for number, job in enumerate(jobs) if number % 3]


def test_a_job_that_stops_matching_meanwhile_is_spared(api, http, client):
    job = api.submit(http)
    with api.connect() as worker, api.connect() as watcher, ThreadPoolExecutor() as threads:
        with worker.transaction():
            ledger_driver.start(worker, job)
            cancelling = threads.submit(client.cancel_jobs, state="queued")
            eventually(lambda: ledger_driver.blocked_sessions(watcher))
        assert tally(cancelling.result()) == (0, 1)
    assert not client.get(job).cancel_requested


def test_dead_jobs_are_grouped_by_what_their_errors_have_in_common(api, http, client):
    dead(api, api.new_client(), "somebody else's")
    for message in [
        "refused ada@example.com after 3 tries at mail.example.com",
        "refused bo@example.org, cy@example.org after 12 tries at [::1]:587",
        "refused 0193f1c2-aaaa-7bbb-8ccc-ddddeeeeffff after 1.5 tries at https://example.com/a",
    ]:
        last = dead(api, http, message)
    dead(api, http, "the disk is full")
    dead(api, http, "the disk is full", "OSError")
    found = client.error_groups()
    assert (found.complete, [group.count for group in found.groups]) == (True, [3, 1, 1])
    largest = found.groups[0]
    assert (largest.pattern, largest.sample_job_id, largest.sample_message) == (
        "refused * after * tries at *",
        last,
        message,
    )
    assert not http.get("/v1/errors?limit=2").json()["complete"]
    assert client.error_groups(tag="none").groups == []
    for group in found.groups:
        assert client.replay_jobs(**group.filter).count == group.count
    assert client.error_groups().groups == []


@pytest.mark.parametrize(
    ("frequent", "rare"),
    [
        ("CRM request failed: 503", "CRM request failed: 401"),
        ("<Response [503]>", "<Response [401]>"),
        ("timed out at crm.example.com", "timed out at billing.example.com"),
        (f"{'so ' * 400}1{' so' * 400}", f"{'so ' * 400}2{' so' * 400}"),
    ],
    ids=["status", "response", "host", "truncated"],
)
def test_action_takes_one_message_of_a_group(api, http, client, admin, frequent, rare):
    other_clients_job = dead(api, api.new_client(), rare)
    frequent_ids = [dead(api, http, frequent) for _ in range(2)]
    rare_id = dead(api, http, rare)
    [group] = client.error_groups().groups
    assert (group.count, group.message_count) == (3, 2)
    assert [(entry.count, entry.sample_job_id) for entry in group.messages] == [
        (2, frequent_ids[-1]),
        (1, rare_id),
    ]
    expected = [text if len(text) <= 1000 else f"{text[:499]}…{text[-500:]}" for text in (frequent, rare)]
    assert [entry.message for entry in group.messages] == expected
    rare_filter = group.messages[1].filter
    assert [job.id for job in client.list(**rare_filter)] == [rare_id]
    assert client.delete_jobs(error_message_id=rare_filter["error_message_id"], max_count=1).count == 1
    assert sorted(job.id for job in client.list()) == sorted(frequent_ids)
    assert admin.get(other_clients_job).state == "dead"
    [entry] = admin.audit(actor=http.name)
    assert entry.detail == {"filter": {"client": http.name, "error_message_id": "[hidden]"}}


def test_group_with_too_many_distinct_messages_lists_the_frequent_ones(api, http, client, monkeypatch):
    with api.connect() as conn:
        ids = ledger_driver.add(conn, 12_000, client=http.name)
        conn.execute(
            "UPDATE jobmesh.jobs SET state = 'dead', finished_at = now(), error = json_build_object("
            "'type', 'E', 'message', 'no invoice ' || CASE WHEN seq %% 100 = 0 THEN 0 ELSE seq END)"
            " WHERE id = ANY (%s)",
            [ids],
        )
        monkeypatch.setattr(error_groups, "MAX_COUNTED_MESSAGES", 100)
        monkeypatch.setattr(error_groups, "SEARCH_SECONDS", 600)
        [group], complete = error_groups.of_dead_jobs(conn, JobFilter(client=http.name), 10, 1000)
    assert (complete, group["count"], group["message_count"], len(group["messages"])) == (
        True,
        12_000,
        None,
        50,
    )
    assert (group["messages"][0]["message"], group["messages"][0]["count"]) == ("no invoice 0", 120)
    assert len(client.error_groups(message_limit=7).groups[0].messages) == 7
    assert "message_limit" in validation_errors(http.get("/v1/errors?message_limit=1001"))
    assert client.delete_jobs(all=True).count == 12_000


def test_only_an_admin_pauses_and_limits(api, client, admin):
    for call in (
        lambda: client.pause_queue("team"),
        lambda: client.limit_type("team.any", 1),
        lambda: list(client.audit()),
    ):
        with pytest.raises(Forbidden):
            call()
    for call in (lambda: admin.limit_queue("nowhere", 1), lambda: admin.limit_type("nothing", 1)):
        with pytest.raises(NotFound):
            call()
    assert list(validation_errors(api.admin.patch("/v1/queues/team", json={"rate_limit_per_second": 0}))) == [
        "rate_limit_per_second"
    ]
    assert admin.limit_queue("team", 2.5).paused is False
    assert admin.pause_queue("team").rate_limit_per_second == 2.5
    assert admin.limit_queue("team", None).paused
    assert admin.resume_queue("team").rate_limit_per_second is None
    assert admin.limit_type("team.any", 4).rate_limit_per_second == 4
    assert admin.limit_type("team.any", None).rate_limit_per_second is None
    trail = [(entry.action, *entry.detail.values()) for entry in admin.audit(subject="team")]
    assert trail == [("queue.resume",), ("queue.limit", None), ("queue.pause",), ("queue.limit", 2.5)]


def test_the_audit_trail_has_each_change_and_no_arguments(api, http, client, admin):
    job = dead(api, http, "hush is wrong", args={"secret": "hush"})
    client.replay_jobs(error="hush", dry_run=True)
    client.replay_jobs(error="hush")
    client.cancel(job)
    client.cancel(job)
    client.replay(job)
    client.cancel_jobs(queue="team")
    client.delete(job)
    client.put_schedule("s", cron="@daily", job={"type": "team.any", "args": {"secret": "hush"}})
    client.pause_schedule("s")
    client.run_schedule("s")
    client.delete_schedule("s")

    async def trail():
        async with AsyncClient(api.url, api.admin.key) as admin:
            return [entry async for entry in admin.audit(actor=http.name)][::-1]

    entries = asyncio.run(trail())
    assert [(entry.action, entry.subject or entry.count) for entry in entries] == [
        ("jobs.replay", 1),
        ("job.cancel", job),
        ("job.replay", job),
        ("jobs.cancel", 1),
        ("job.delete", job),
        *((f"schedule.{verb}", "s") for verb in ("put", "pause", "run", "delete")),
    ]
    assert {entry.key_id for entry in entries} == {keys.id_of(http.key)}
    assert "hush" not in json.dumps([entry.detail for entry in entries])


def test_changes_to_keys_are_in_the_trail_until_it_is_pruned(api, http, admin):
    with api.connect() as conn:
        key = keys.rotate(conn, http.name, timedelta(0))
        keys.revoke(conn, keys.id_of(key))
        clients.set_disabled(conn, http.name, True)
        assert [entry.action for entry in admin.audit(subject=keys.id_of(key))] == [
            "key.revoke",
            "key.create",
        ]
        assert key not in api.admin.get("/v1/audit").text
        api.sql(
            "UPDATE jobmesh.audit SET created_at = now() - interval '2 days' WHERE action = 'client.save'"
        )
        assert [entry.action for entry in admin.audit(subject=http.name)][-1] == "client.save"
        audit.prune(conn, timedelta(1))
    assert [entry.action for entry in admin.audit(subject=http.name)] == [
        "client.disable",
        "client.rotate_keys",
    ]
