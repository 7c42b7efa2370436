"""One run of the suite."""

import time
from collections import Counter
from dataclasses import dataclass, replace

from faults.callers import FINAL, Callers
from faults.checker import Verdict, check, read_journal
from faults.durable_checker import check_orders, read_steps
from faults.injector import PAUSES, Injector

UNFINISHED = ("waiting", "scheduled", "queued", "running", "retrying")


@dataclass
class Report:
    """The results of one run, which print as a summary."""

    verdict: Verdict
    states: Counter[str]
    faults: Counter[str]
    lost_too_often: int
    seconds: float
    durable: int
    among_faults: int = 0

    def __str__(self):
        def listed(counts):
            return [f"  {count:7,}  {name}" for name, count in sorted(counts.items())]

        broken = {f"{rule}, such as {jobs[0]}": len(jobs) for rule, jobs in self.verdict.violations.items()}
        return "\n".join(
            [
                f"{self.states.total():,} jobs in {self.seconds:.0f} s, {self.verdict.ticks:,} of them ticks",
                *listed(self.states),
                f"{self.durable:,} were durable",
                f"{self.among_faults:,} started among the faults",
                f"{self.lost_too_often} went dead after four lost attempts",
                f"{self.faults.total():,} faults",
                *listed(self.faults),
                f"{self.verdict.repeats.total():,} runs were repeated, each because of",
                *listed(self.verdict.repeats),
                f"{sum(broken.values()):,} violations",
                *listed(broken),
            ]
        )


def run_trial(mesh, *, seed, jobs, faults, jobs_per_second, short_jobs_per_second=0, pauses=PAUSES):
    """Run the load until at least `jobs` have started among at least `faults`, and return the `Report`."""
    began = time.monotonic()
    callers, injector = (
        Callers(mesh, seed, jobs_per_second, short_jobs_per_second),
        Injector(mesh, seed, pauses),
    )
    callers.start()
    injector.start()

    def carry_on():
        time.sleep(0.2)
        callers.check()
        injector.check()

    while len(callers.accepted_jobs) < jobs or len(injector.faults) < faults:
        carry_on()
    # Jobs that only drain once the faults are over prove little.
    while (started := len({entry.job for entry in read_journal(mesh.journal)})) < jobs:
        for _ in range(min(100, 1 + (jobs - started) // 100)):
            carry_on()
    injector.stop()
    callers.stop()
    for service in mesh.services.values():  # Its twin would hide one that has ended or never recovered.
        service.wait_ready()
    return replace(judge(mesh, callers, injector.faults, began), among_faults=started)


def judge(mesh, callers, faults, began, patience_seconds=90):
    """Wait for as long as jobs keep ending, and then check."""
    fewest, deadline = float("inf"), 0
    while left := sum(1 for state in UNFINISHED for _ in callers.all_jobs(state=state)):
        if left < fewest:
            fewest, deadline = left, time.monotonic() + patience_seconds
        if time.monotonic() > deadline:
            break
        time.sleep(0.5 + left / 10_000)  # Listing a backlog takes CPU from draining it.
    # A job can slip between two of those listings, so the last look is at all of them at once.
    answers = {job["id"]: job for job in callers.all_jobs()}
    if not left and any(job["state"] not in FINAL for job in answers.values()):
        return judge(mesh, callers, faults, began, patience_seconds)

    named = [job["result"]["file"] for job in answers.values() if "file" in (job["result"] or {})]
    files = {file: callers.call("GET", f"/v1/files/{file}/content").text for file in named}
    journal = read_journal(mesh.journal)
    others = {job: answer for job, answer in answers.items() if not answer["type"].startswith("order.")}
    verdict = check(callers.accepted_jobs, callers.endings_seen, others, journal, faults, files)
    for rule, job in check_orders(callers.orders, answers, read_steps(mesh.steps_journal), journal):
        verdict.violations[rule].append(job)
    return Report(
        verdict,
        states=Counter(job["state"] for job in answers.values()),
        faults=Counter(fault.name for fault in faults),
        lost_too_often=sum((job["error"] or {}).get("type") == "WorkerLost" for job in answers.values()),
        seconds=time.monotonic() - began,
        durable=len(callers.orders),
    )
