"""Counts, `max_count` and the audit trail include the descendants, parents and dependents that change."""

import random

import pytest

from harness import ledger_driver
from jobmesh import Client
from jobmesh.errors import Conflict
from jobmesh.ledger.access import clients
from jobmesh.ledger.history import audit
from jobmesh.ledger.jobs import bulk, revocations, selection
from jobmesh.ledger.jobs.listing import JobFilter

PARENT = {"type": "billing.charge", "args": {"invoice_id": "1"}}


@pytest.fixture
def client(api, http):
    with Client(api.url, http.key) as client:
        yield client


def create_families(api, http, action, parent_count):
    """Create parents with three children each, in states that `action` applies to."""
    families = {}
    for _ in range(parent_count):
        parent = api.submit(http, **PARENT)
        families[parent] = api.start_children(parent, 3)
        if action != "cancel":
            api.fail_family(parent, families[parent])
    return families


def get_states(api, http):
    return dict(api.sql("SELECT id, state FROM jobmesh.jobs WHERE client = %s", http.name))


def count_changes(before, after):
    return sum(after.get(job_id) != state for job_id, state in before.items())


def get_audit_counts(api, http):
    return [
        entry["count"] for entry in api.admin.get("/v1/audit", params={"actor": http.name}).json()["entries"]
    ]


@pytest.mark.parametrize("action", ["delete", "cancel", "replay"])
def test_bulk_action_counts_descendants(api, http, client, action):
    create_families(api, http, action, 20)
    run_action, before = getattr(client, f"{action}_jobs"), get_states(api, http)
    planned = run_action(type=PARENT["type"], dry_run=True)
    assert (planned.count, planned.related, planned.skipped) == (80, 60, 0)
    for dry_run in (True, False):
        with pytest.raises(Conflict, match="nothing was changed"):
            run_action(type=PARENT["type"], max_count=79, dry_run=dry_run)
    assert (get_states(api, http), get_audit_counts(api, http)) == (before, [])
    assert run_action(type=PARENT["type"], max_count=80) == planned.model_copy(update={"dry_run": False})
    assert (count_changes(before, get_states(api, http)), get_audit_counts(api, http)) == (80, [80])


@pytest.mark.parametrize("collection", ["jobs", "workflows"])
@pytest.mark.parametrize("action", ["delete", "cancel", "replay"])
def test_action_on_one_job_or_workflow_counts_descendants(api, http, client, action, collection):
    [parent] = create_families(api, http, action, 1)
    path = f"/v1/{collection}/{parent if collection == 'jobs' else client.get(parent).workflow}"
    before = get_states(api, http)
    assert getattr(client, f"{action}_jobs")(id=parent, dry_run=True).count == 4
    response = http.delete(path) if action == "delete" else http.post(f"{path}/{action}")
    assert response.headers["Jobmesh-Changed-Count"] == "4"
    assert (count_changes(before, get_states(api, http)), get_audit_counts(api, http)) == (4, [4])


@pytest.mark.parametrize("max_count", [None, 8])
@pytest.mark.parametrize("action", ["delete", "cancel", "replay"])
def test_family_that_spans_slices_is_counted_once(api, http, monkeypatch, action, max_count):
    monkeypatch.setattr(selection, "_END_OF_SLICE", selection._END_OF_SLICE.replace("LIMIT 5000", "LIMIT 1"))
    create_families(api, http, action, 2)
    job_filter, expected = JobFilter(client=http.name), bulk.BulkCounts(count=8)
    with api.connect() as conn:
        assert bulk.count(conn, action, job_filter, max_count) == expected
        assert bulk.apply(conn, audit.Actor(http.name), action, job_filter, max_count) == expected


def test_max_count_holds_when_a_job_gains_children_after_the_count(api, http, monkeypatch):
    parent, record = api.submit(http), audit.record

    def record_after_starting_children(*args, **kwargs):
        api.start_children(parent, 3)
        return record(*args, **kwargs)

    monkeypatch.setattr(audit, "record", record_after_starting_children)
    with api.connect() as conn:
        counts = bulk.apply(conn, audit.Actor(http.name), "cancel", JobFilter(client=http.name), max_count=1)
    assert counts == bulk.BulkCounts(skipped=1)
    assert "cancelled" not in get_states(api, http).values()


def test_jobs_with_one_unique_key_count_once_across_batches(api, http, monkeypatch):
    monkeypatch.setattr(bulk, "JOBS_A_BATCH", 1)
    for _ in range(3):
        api.finish(api.submit(http, unique_key="report"), "failed")
    job_filter, expected = JobFilter(client=http.name), bulk.BulkCounts(count=1, skipped=2)
    with api.connect() as conn:
        assert bulk.count(conn, "replay", job_filter) == expected
        assert bulk.apply(conn, audit.Actor(http.name), "replay", job_filter, max_count=1) == expected


def test_cancelling_a_running_step_counts_the_steps_that_follow(api, http, client):
    steps = {"a": {"type": "team.any"}, "b": PARENT | {"after": ["a"]}, "c": PARENT | {"after": ["b"]}}
    workflow = client.submit_workflow(steps)
    with api.connect() as conn:
        attempt = ledger_driver.start(conn, workflow.steps["a"].id)
        assert [client.cancel_jobs(state="running", dry_run=dry_run).count for dry_run in (True, False)] == [
            3,
            3,
        ]
        ledger_driver.finish(conn, attempt, "cancelled")
    assert set(get_states(api, http).values()) == {"cancelled"}


def test_cancelling_a_parent_counts_its_running_child_once(api, http, client):
    [(parent, children)] = create_families(api, http, "cancel", 1).items()
    api.start(children[0])
    assert [client.cancel_jobs(id=job_id).count for job_id in (parent, parent, children[0])] == [4, 0, 0]


def test_cancelling_one_step_reads_few_rows_of_a_large_workflow(api, client):
    workflow = client.submit_workflow({str(index): {"type": "team.any"} for index in range(1000)})
    query = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'jobs'"
    job_id = workflow.steps["0"].id
    with api.connect() as conn, conn.transaction():
        assert revocations.revoke(conn, clients.get(conn, workflow.client), [job_id], {}, True) == [job_id]
        [(row_count,)] = conn.execute(query)
    assert row_count < 100


def test_deleting_a_needed_child_is_reported_and_refuses_the_parents_replay(api, http, client):
    [(parent, children)] = create_families(api, http, "delete", 1).items()
    for dry_run in (True, False):
        assert client.delete_jobs(id=children[1], dry_run=dry_run).unreplayable_parents == 1
    expected_reason = f"{children[1]}, which was deleted: replay it with from_step='parts'"
    with pytest.raises(Conflict, match=expected_reason):
        client.replay(parent)
    with pytest.raises(Conflict, match=expected_reason):
        client.replay_workflow(client.get(parent).workflow)
    for options in ({"dry_run": True}, {"max_count": 0}, {}):
        result = client.replay_jobs(type=PARENT["type"], **options)
        assert (result.count, result.skipped) == (0, 1)
    assert set(get_states(api, http).values()) == {"dead"}


@pytest.mark.parametrize("seed", range(8))
def test_counts_equal_the_changes_in_random_workflows(api, http, client, seed):
    rng = random.Random(seed)
    for _ in range(3):
        steps = {}
        for name in map(str, range(10)):
            steps[name] = {"type": "team.any", "tags": [rng.choice("abc")]}
            for dependency in rng.sample(list(steps)[:-1], min(len(steps) - 1, rng.randrange(3))):
                kind = rng.choice(["after", "after", "after_failure", "after_end"])
                kind = "after" if kind in steps[name] else kind  # `after_failure` takes only one step.
                steps[name].setdefault(kind, []).append(dependency)
        client.submit_workflow(steps)
    ended = ("succeeded", "dead", "cancelled")
    for action in [*rng.choices(["cancel", "replay"], k=6), "cancel", "delete"]:
        queued = sorted(job_id for job_id, state in get_states(api, http).items() if state == "queued")
        with api.connect() as conn:
            for job_id in rng.sample(queued, len(queued) // 2):
                ledger_driver.finish(
                    conn, ledger_driver.start(conn, job_id), rng.choice(["succeeded", "failed"])
                )
        job_filter = {"tag": rng.choice("abc")}
        if action == "replay":
            job_filter["state"] = rng.choice(["dead", "cancelled"])
        run_action, before = getattr(client, f"{action}_jobs"), get_states(api, http)
        planned = run_action(**job_filter, dry_run=True)
        assert get_states(api, http) == before
        result = run_action(**job_filter, max_count=planned.count)
        after = get_states(api, http)
        changed = [
            job for job in before if job not in after or (before[job] in ended) != (after[job] in ended)
        ]
        assert (result.count, result.related, result.skipped) == (
            len(changed),
            planned.related,
            planned.skipped,
        )
        assert planned.count == len(changed)
