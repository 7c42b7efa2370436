"""Run `pytest` in this folder. The `jobmesh_*` fixtures come with Jobmesh."""

import sqlite3
from contextlib import closing

import pytest
from crm import app, refresh_contact, sync_contacts


def test_a_refresh_can_be_checked_without_servers(jobmesh_outbox):
    refresh_contact.delay("c7")

    jobmesh_outbox.assert_submitted(refresh_contact, contact_id="c7")
    jobmesh_outbox.assert_not_submitted(sync_contacts)


def test_a_sync_goes_on_from_its_page_after_a_rate_limit_and_an_outage(jobmesh_jobs, mock_crm, jobmesh_env):
    mock_crm.faults = {10: 429, 30: 503}

    assert jobmesh_jobs.result(sync_contacts.delay()) == {"synced": 35}

    assert mock_crm.pages_asked == [0, 10, 10, 20, 30, 30]
    with closing(sqlite3.connect(jobmesh_env["CRM_DATABASE"])) as database:
        assert database.execute("SELECT count(*) FROM contacts").fetchone() == (35,)


def test_a_backlog_of_syncs_does_not_delay_a_refresh(jobmesh_jobs, mock_crm):
    mock_crm.pages_flow.clear()
    syncs = [sync_contacts.delay() for _ in range(10)]

    assert jobmesh_jobs.result(refresh_contact.delay("c7"))["email"] == "c7@example.com"

    assert not any(sync.ready() for sync in syncs)
    assert len(jobmesh_jobs.submitted(sync_contacts)) == 10


def test_an_unknown_contact_is_not_retried(jobmesh_jobs, mock_crm):
    refresh_contact.delay("nobody")

    with pytest.raises(AssertionError, match="is dead: HTTPStatusError"):
        jobmesh_jobs.drain()
    job = jobmesh_jobs.assert_submitted("crm.refresh_contact", contact_id="nobody")
    assert job.fields["attempt_count"] == 1


def test_a_built_in_type_is_called_by_its_name(jobmesh_jobs):
    app.send_task("email.send", kwargs={"to": "ops@example.com", "subject": "Synced", "text": "All done."})

    jobmesh_jobs.drain()

    assert [mail["Subject"] for mail in jobmesh_jobs.mails()] == ["Synced"]
