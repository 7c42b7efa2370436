"""A durable job's page shows its steps and its wait, and can send it an event."""

import json
from dataclasses import asdict

from playwright.sync_api import expect

from harness import ledger_driver
from harness.browser import visit
from jobmesh.ledger.durable import task_events, task_steps
from jobmesh.ledger.durable.compensation import FAILURE_KEY, Failure
from jobmesh.ledger.durable.task_steps import TaskStep
from jobmesh.ledger.workflows.waiting import Wait

ERROR = json.dumps({"type": "ValueError", "message": "out of stock"})


def test_the_timeline_links_to_children_and_an_event_wakes_the_job(api, http, page):
    job, child = api.submit(http), api.submit(http)
    waiting = TaskStep(5, "approval", 1, "event", wait_seconds=7 * 86400, run_seconds=40)
    with api.connect() as conn:
        claimed = ledger_driver.start(conn, job)
        steps = [
            TaskStep(1, "<b>charge</b>", 1, "step", "succeeded", '{"payment": "pay_1"}', tries=2),
            TaskStep(2, "reserve", 1, "step", "failed", error=ERROR, tries=1),
            TaskStep(3, "cool-off", 1, "sleep", "succeeded"),
            TaskStep(4, "labels", 1, "run", "succeeded", '["label"]', children=[child]),
        ]
        task_steps.save_unchecked(conn, job, steps)
        wait = Wait(events=["approval"], seconds=7 * 86400, steps=[waiting], kind="event", name="approval")
        ledger_driver.finish(conn, claimed, "waiting", wait=wait)
        conn.execute(
            """UPDATE jobmesh.task_steps SET started_at = now() - (6 - position) * interval '20 s',
                   finished_at = finished_at - (5 - position) * interval '20 s'"""
        )

    visit(page, f"jobs/{job}")
    expect(page.get_by_text("Waiting for the event “approval”.")).to_be_visible()
    names = page.locator(".step > summary strong")
    expect(names).to_have_text(["<b>charge</b>", "reserve", "cool-off", "labels", "approval"])
    names.nth(3).click()
    expect(page.locator(".step").get_by_role("link")).to_have_attribute("href", f"#/jobs/{child}")

    page.get_by_role("button", name="Send event").click()
    for data in ("yes", '{"id": 12345678901234567890}'):
        page.get_by_label("Data, as JSON").fill(data)
        page.get_by_role("button", name="Send", exact=True).click()
        expect(page.get_by_text("not JSON" if data == "yes" else "Sent approval.")).to_be_visible()
    with api.connect() as conn:
        claimed = ledger_driver.start(conn, job)
        assert task_events.take(conn, job, claimed.token, waiting).result == '{"id":12345678901234567890}'
        memo = json.dumps({FAILURE_KEY: asdict(Failure("reserve", claimed.attempt, True, [2]))})
        ledger_driver.finish(conn, claimed, "failed", error=ERROR, memo=memo)

    expect(page.get_by_text("may have undone earlier work")).to_be_visible()
    expect(page.get_by_role("button", name="Replay", exact=True)).to_have_count(0)
    page.locator(".step", has_text="labels").get_by_role("button", name="Replay from here").click()
    page.get_by_role("dialog").get_by_role("button", name="Replay").click()
    expect(names).to_have_text(["<b>charge</b>", "reserve", "cool-off"])
