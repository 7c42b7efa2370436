"""Mails each customer a link to their own report, every night at 02:30 where they live.

jobmesh dev
. .jobmesh/env && python nightly_reports.py --now

Run it on each deploy, or whenever the customers change. It puts one schedule for each, which moves no tick,
and deletes the schedules of those who have left. `--now` also runs each one at once.
"""

import argparse
from dataclasses import dataclass

from jobmesh import Client

MANAGER = "nightly-reports"
LINK_DAYS = 7
YESTERDAY = {"$tick": "date", "days": -1}


@dataclass(frozen=True)
class Customer:
    id: str
    name: str
    email: str
    timezone: str
    usage: dict[str, int]


CUSTOMERS = [
    Customer("c-101", "Harbour Books", "books@example.com", "Europe/London", {"Storage": 12, "Mail": 340}),
    Customer("c-102", "Alpine Tools", "tools@example.com", "Europe/Zurich", {"Storage": 80, "Video": 7}),
    Customer("c-103", "Kauri Coffee", "coffee@example.com", "Pacific/Auckland", {"Mail": 1250}),
]


def nightly_workflow(customer: Customer) -> dict:
    # For figures that are fresh each night, put a named report in place of `rows`:
    #   "report": "usage", "params": {"customer": customer.id, "day": YESTERDAY}
    report = {
        "rows": [{"Service": service, "Units": units} for service, units in customer.usage.items()],
        "title": f"Usage of {customer.name}",
        "subtitle": YESTERDAY,
        "link_ttl_seconds": LINK_DAYS * 86_400,
    }
    mail = {
        "to": {"name": customer.name, "email": customer.email},
        "template": "report-ready",
        "variables": {
            "name": customer.name,
            "title": "Your daily usage",
            "facts": {"Day": YESTERDAY},
            "report_url": {"$from": "render", "path": "/files/0/url"},
            "valid_for": f"{LINK_DAYS} days",
        },
    }
    steps = {
        "render": {"type": "report.render", "args": report},
        "mail": {"type": "email.send", "args": mail},
    }
    # The tenant makes customers take turns, and finds all of one's jobs if they ask to be forgotten.
    return {"tenant": customer.id, "steps": steps}


def keep_in_step(jobs: Client, customers: list[Customer]) -> list[str]:
    wanted = {f"usage-{customer.id}": customer for customer in customers}
    for name, customer in wanted.items():
        schedule = jobs.put_schedule(
            name,
            cron="30 2 * * *",
            timezone=customer.timezone,
            workflow=nightly_workflow(customer),
            managed_by=MANAGER,
        )
        print(f"{name}: next at {schedule.next_run_at}")
    for schedule in list(jobs.schedules()):
        if schedule.managed_by == MANAGER and schedule.name not in wanted:
            jobs.delete_schedule(schedule.name)
            print(f"{schedule.name}: deleted")
    return list(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--now", action="store_true", help="also run each schedule at once")
    run_now = parser.parse_args().now
    with Client() as jobs:
        names = keep_in_step(jobs, CUSTOMERS)
        for run in [jobs.run_schedule(name) for name in names if run_now]:
            workflow = jobs.wait_workflow(run.workflow)
            print(f"{workflow.schedule}: {workflow.state}")


if __name__ == "__main__":
    main()
