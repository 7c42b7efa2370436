"""A night's incident, handled from the console alone."""

from collections import Counter

from playwright.sync_api import expect

from harness import eventually, start_mesh
from harness.browser import open_console, start_browser
from harness.prometheus import Prometheus, alert_rules
from harness.smtp import mail_server

MAILS = 300


def test_refused_mail_is_found_paused_replayed_and_arrives_once():
    readers = [f"reader{number}@example.com" for number in range(MAILS)]
    with (
        mail_server() as smtp,
        start_mesh(queues=["email"], env={"JOBMESH_SMTP_URL": smtp.url}, lease_seconds=30) as mesh,
        start_browser() as browser,
        open_console(browser, mesh.api_url, mesh.api_key) as page,
    ):
        prometheus = Prometheus(mesh)

        def alerted():
            return prometheus.labels(alert_rules()["JobmeshDeadLetters"]["expr"], "queue")

        eventually(lambda: prometheus.values("jobmesh_dead_jobs"))
        assert not alerted()

        smtp.answers = {reader: [f"554 5.7.1 <{reader}>: Relay access denied"] for reader in readers}
        jobs = [{"type": "email.send", "args": {"to": to, "subject": "Hi", "text": "Hi"}} for to in readers]
        mesh.http.post("/v1/jobs/batch", json={"jobs": jobs}).raise_for_status()
        eventually(lambda: alerted() == ["email"])

        def figure(column):
            titles = page.locator("table").first.locator("th").all_text_contents()
            return page.locator("tr", has_text="email").first.locator("td").nth(titles.index(column))

        page.get_by_role("link", name=str(MAILS), exact=True).click()
        cause = page.get_by_role("article")
        expect(cause).to_have_count(1)
        expect(cause).to_contain_text(f"{MAILS}jobsRefused")
        expect(cause).to_contain_text("Relay access denied")
        cause.get_by_role("button", name="Pause email").click()
        expect(cause).to_contain_text("Queue paused")
        eventually(lambda: not alerted())

        smtp.answers = {}
        cause.get_by_role("button", name="Replay").first.click()
        page.get_by_role("button", name=f"Replay {MAILS} jobs").click()
        expect(page.get_by_text("No dead jobs")).to_be_visible()
        page.get_by_role("link", name="Overview").click()
        expect(page.get_by_role("heading", name="Workers")).to_be_visible()
        expect(figure("Depth")).to_have_text(str(MAILS))
        assert not smtp.mails

        page.get_by_role("button", name="Resume email").click()
        for column, value in {"Succeeded": MAILS, "Failed": MAILS, "Depth": 0, "Dead": 0}.items():
            expect(figure(column)).to_have_text(str(value))
        assert Counter(to for mail in smtp.mails for to in mail.recipients) == dict.fromkeys(readers, 1)

        page.get_by_role("link", name="Audit trail").click()
        expect(page.locator("tbody .tag")).to_contain_text(["queue.resume", "jobs.replay", "queue.pause"])
