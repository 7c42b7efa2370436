"""The console shows a group's distinct messages, and every job that an action would change."""

from playwright.sync_api import expect

from harness.browser import open_console, visit


def click_button(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def list_job_ids(http):
    return sorted(job["id"] for job in http.get("/v1/jobs").json()["jobs"])


def test_one_message_of_a_group_is_deleted(api, http, browser):
    statuses = [503, 503, 503, 401, 401, *range(500, 503), 504, "<b>429</b>"]
    jobs = [api.submit(http) for _ in statuses]
    for job, status in zip(jobs, statuses, strict=True):
        api.finish(job, "failed", error={"type": "CrmError", "message": f"CRM request failed: {status}"})
    with open_console(browser, api.url, http.key) as page:
        visit(page, "dead")
        messages = page.get_by_role("list", name="Distinct messages").get_by_role("listitem")
        expect(messages).to_contain_text(
            ["3CRM request failed: 503", "2CRM request failed: 401", "<b>429</b>"]
        )
        expect(messages.last).to_contain_text("2With 2 other messages")
        click_button(page, "Delete group")
        expect(page.get_by_role("dialog")).to_contain_text("2 jobsCRM request failed: 401")
        click_button(page, "Back")
        page.get_by_role("link", name="Show more").click()
        expect(messages).to_have_count(7)
        page.get_by_role("link", name="CRM request failed: 401").click()
        expect(page.get_by_role("row").filter(has_text="CrmError")).to_have_count(2)
        page.go_back()
        click_button(messages.filter(has_text="401"), "Delete")
        page.get_by_label("Type 2 to confirm").fill("2")
        click_button(page, "Delete 2 jobs")
        expect(messages).to_have_count(6)
    assert list_job_ids(http) == sorted(jobs[:3] + jobs[5:])


def test_confirmations_count_descendants(api, http, page):
    parents = [api.submit(http, "billing.charge", {"invoice_id": "1"}) for _ in range(3)]
    for parent in parents:
        api.fail_family(parent, api.start_children(parent, 3))
    visit(page, f"jobs/{parents[0]}")
    click_button(page, "Replay")
    expect(page.get_by_text("The job will run again, with 3 related jobs.")).to_be_visible()
    click_button(page, "Cancel")
    click_button(page, "Cancel 4 jobs")
    expect(page.get_by_text("Cancelled the job, with 3 related jobs.")).to_be_visible()
    click_button(page, "Delete")
    click_button(page, "Delete 4 jobs")
    expect(page.get_by_text("Deleted the job, with 3 related jobs.")).to_be_visible()
    visit(page, f"jobs?client={http.name}&type=billing.charge")
    expect(page.get_by_role("row").filter(has_text="StepFailed")).to_have_count(2)
    click_button(page, "Delete matching")
    expect(page.get_by_role("dialog")).to_contain_text("2 selected jobs and 6 related jobs")
    page.get_by_label("Type 8 to confirm").fill("8")
    click_button(page, "Delete 8 jobs")
    expect(page.get_by_text("Deleted 8 jobs.")).to_be_visible()
    assert list_job_ids(http) == []
    visit(page, "audit")
    expect(page.get_by_role("row").filter(has_text="job.delete")).to_contain_text("4 jobs")


def test_parent_of_a_deleted_child_offers_only_a_replay_from_a_step(api, http, page):
    parent = api.submit(http)
    api.fail_family(parent, children := api.start_children(parent, 1))
    visit(page, f"jobs/{children[0]}")
    click_button(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("prevents the replay of 1 parent job")
    click_button(page, "Delete job")
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    visit(page, f"jobs/{parent}")
    expect(page.get_by_text("which was deleted: replay it with from_step='parts'")).to_be_visible()
    expect(page.get_by_role("button", name="Replay", exact=True)).to_have_count(0)
    page.locator(".step", has_text="parts").locator("summary").click()
    expect(page.get_by_role("button", name="Replay from here")).to_be_visible()
