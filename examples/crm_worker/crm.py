"""A team's own worker, which copies contacts from a third party's paged API into a table.

Someone waits for one contact's refresh, and nobody for the full sync. They have a queue each, and so
workers of their own: a long sync never delays a refresh.

CRM_URL=... CRM_TOKEN=... CRM_DATABASE=contacts.db jobmesh dev --app crm:app --reload
"""

import os
import sqlite3
from contextlib import closing
from typing import Any
from urllib.parse import quote

import httpx

from jobmesh import Jobmesh, Snooze, current_job

app = Jobmesh("crm")
app.conf.update(
    task_routes={"crm.refresh_contact": {"queue": "crm-high"}, "crm.sync_contacts": {"queue": "crm-low"}},
    worker_pool="threads",
    worker_concurrency=8,
)


class CrmUnavailable(Exception):
    """Worth another try. Any other error, such as a refused token, makes the job dead at once."""


RETRIED = {"autoretry_for": (CrmUnavailable, httpx.TransportError), "retry_backoff": True, "max_retries": 10}


@app.task(name="crm.refresh_contact", **RETRIED)
def refresh_contact(contact_id: str) -> dict[str, Any]:
    contact = fetch(f"/contacts/{quote(contact_id, safe='')}")
    save([contact])
    return contact


@app.task(name="crm.sync_contacts", **RETRIED)
def sync_contacts() -> dict[str, int]:
    """The job's memo outlives a retry or a snooze, so the next attempt goes on from the same page."""
    job = current_job()
    place = job.memo
    while True:
        page = fetch("/contacts", {"cursor": place["cursor"]} if place else {})
        save(page["contacts"])
        synced = place.get("synced", 0) + len(page["contacts"])
        if not page["next_cursor"]:
            return {"synced": synced}
        place.update(cursor=page["next_cursor"], synced=synced)
        job.progress(100 * synced / max(page["total"], synced, 1))


def fetch(path: str, params: dict[str, str] | None = None) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['CRM_TOKEN']}"}
    response = httpx.get(os.environ["CRM_URL"] + path, params=params, headers=headers, timeout=10)
    if response.status_code == 429:  # A snooze frees the slot, and spends no retry.
        asked = response.headers.get("Retry-After", "")
        raise Snooze(int(asked) if asked.isdecimal() else 60)
    if response.is_server_error:
        raise CrmUnavailable(f"the CRM answered {response.status_code}")
    return response.raise_for_status().json()


def save(contacts: list[dict[str, Any]]) -> None:
    """Writing a contact twice is harmless, as it must be: after a crash, pages are fetched again."""
    with closing(sqlite3.connect(os.environ["CRM_DATABASE"])) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS contacts (id TEXT PRIMARY KEY, email TEXT)")
        database.executemany("INSERT OR REPLACE INTO contacts VALUES (:id, :email)", contacts)
