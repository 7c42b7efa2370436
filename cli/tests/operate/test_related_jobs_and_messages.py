"""The commands show a group's distinct messages, and count every job that an action changes."""

import json

import pytest

from harness.commands import run_jobmesh
from harness.lone_api import start_api


@pytest.fixture(scope="module")
def api():
    with start_api() as api:
        yield api


@pytest.fixture
def http(api):
    return api.new_client()


@pytest.fixture
def run_command(api, http):
    return lambda *arguments: run_jobmesh(*arguments, JOBMESH_URL=api.url, JOBMESH_API_KEY=http.key)


def test_one_message_of_a_group_is_deleted(api, http, run_command):
    jobs = [api.submit(http) for _ in range(3)]
    for job, status in zip(jobs, ["503", "503", "401\x1b"], strict=True):
        api.finish(job, "failed", error={"type": "CrmError", "message": f"CRM request failed: {status}"})
    [group] = json.loads(run_command("dead", "--json").stdout)["groups"]
    message_id = group["messages"][1]["filter"]["error_message_id"]
    line = rf"{message_id}   1 job  CRM request failed: 401\x1b"
    assert line in run_command("dead").stdout
    assert "and 1 more job" in run_command("dead", "list", "--message-limit", "1").stdout
    assert line in run_command("dead", "delete", "--group", group["filter"]["error_group"]).stderr
    assert jobs[2] in run_command("jobs", "list", "--message", message_id).stdout
    assert run_command("dead", "delete", "--message", message_id, "--yes").stdout == "Deleted 1 dead job.\n"
    assert sorted(job["id"] for job in http.get("/v1/jobs").json()["jobs"]) == sorted(jobs[:2])


def test_counts_include_descendants(api, http, run_command):
    parents = [api.submit(http, "billing.charge", {"invoice_id": "1"}) for _ in range(3)]
    for parent in parents:
        api.fail_family(parent, children := api.start_children(parent, 3))
    assert "prevents the replay of 1 parent job" in run_command("jobs", "delete", children[0]).stderr
    assert run_command("jobs", "delete", parents[2]).stdout == f"{parents[2]} deleted, with 2 related jobs\n"
    command = ("dead", "delete", "--type", "billing.charge")
    description = "8 jobs (2 dead jobs and 6 related jobs)"
    assert f"this would delete {description}" in run_command(*command).stderr
    assert "the count is 8" in run_command(*command, "--yes", "--max-count", "2").stderr
    assert run_command(*command, "--yes").stdout == f"Deleted {description}.\n"
