"""A steady load of jobs, workflows and a schedule, and a record of all that the API told its callers."""

import random
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import SimpleQueue

import httpx

from faults.thread_group import ThreadGroup

FINAL = ("succeeded", "dead", "cancelled")
CALLERS = 4
TIMEOUT_SECONDS = 180


@dataclass
class AcceptedJob:
    """A job that the API accepted."""

    label: str
    ends_as: set[str]
    after: list[str] = field(default_factory=list)
    """Ids of the steps that it takes its inputs from."""


class Callers(ThreadGroup):
    """Submits jobs at a steady rate, and records which were accepted and how they were seen to end."""

    def __init__(self, mesh, seed, jobs_per_second, short_jobs_per_second=0):
        self.accepted_jobs = {}
        self.orders = {}
        """The label of each durable job, and the data of the events that it is sent."""
        self._last_events = SimpleQueue()
        self.endings_seen = {}
        """Each job's state and result, as they were when a caller first saw it ended."""
        headers = {"Authorization": f"Bearer {mesh.stack.api_key}"}
        self._http = httpx.Client(base_url=mesh.stack.api_url, headers=headers, timeout=10, trust_env=False)
        self._jobs_per_second = jobs_per_second
        self._short_jobs_per_second = short_jobs_per_second
        self._labels = count()
        chances = [random.Random(f"{seed}:{number}") for number in range(CALLERS)]
        work = [*((self._submit, chance) for chance in chances), (self._watch, None)]
        if short_jobs_per_second:
            work.append((self._burst, random.Random(f"{seed}:bursts")))
        super().__init__(partial(self._repeat, *one) for one in work)

    def call(self, method, path, body=None, key=None, **params):
        """Send a request, and repeat it with the same idempotency key until it is answered."""
        headers, deadline = {"Idempotency-Key": key} if key else {}, time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                response = self._http.request(method, path, json=body, headers=headers, params=params)
                if response.status_code != 503:
                    assert response.status_code < 400 or response.status_code == 409, response.text
                    return response
            except httpx.TransportError:
                pass
            time.sleep(0.2)
        raise TimeoutError(f"the API has not answered {method} {path} for {TIMEOUT_SECONDS} seconds")

    def start(self):
        """Create a schedule that ticks every second, and start submitting."""
        job = {"type": "work.threads", "args": {"label": {"$tick": "time"}}, "tags": ["tick"]}
        self.call("PUT", "/v1/schedules/pulse", {"every_seconds": 1, "overlap": "allow", "job": job})
        super().start()

    def stop(self):
        """Stop submitting, and delete the schedule."""
        super().stop()
        self._send_last_events()
        self.call("DELETE", "/v1/schedules/pulse")

    def all_jobs(self, **params):
        """Yield every job that matches, page by page."""
        while True:
            page = self.call("GET", "/v1/jobs", limit=1000, **params).json()
            yield from page["jobs"]
            if not page["next_cursor"]:
                return
            params["cursor"] = page["next_cursor"]

    def _repeat(self, step, chance):
        due = time.monotonic()  # After an outage a caller catches up, as its own queue of work would make it.
        while not self._stopping.is_set():
            due += step(chance)
            self._stopping.wait(due - time.monotonic())

    def _watch(self, _chance):
        for job in self.call("GET", "/v1/jobs", limit=200).json()["jobs"]:
            if job["state"] in FINAL:
                self.endings_seen.setdefault(job["id"], (job["state"], job["result"]))
        self._send_last_events()
        time.sleep(0.5)
        return 0

    def _submit(self, chance):
        kinds = [self._one, self._batch, self._workflow, self._cancelled, self._order]
        [kind] = chance.choices(kinds, [10, 5, 3, 1, 3])
        return kind(chance) * CALLERS / self._jobs_per_second

    def _job(self, chance):
        [trait] = chance.choices(
            [{}, {"seconds": 0.05}, {"seconds": 1.5}, {"failures": 2}, {"writes": True}], [70, 15, 1, 8, 6]
        )
        return {
            "type": chance.choices(["work.threads", "work.processes", "work.node"], [3, 1, 1])[0],
            "args": {"label": f"job{next(self._labels)}", **trait},
            "tenant": chance.choice("abc"),
            **chance.choice([{}] * 7 + [{"priority": 9}, {"delay_seconds": 1}]),
            **({"concurrency_key": f"key{chance.randrange(50)}"} if chance.random() < 0.1 else {}),
        }

    def _one(self, chance):
        job = self._job(chance)
        doomed = job["args"]["doomed"] = chance.random() < 0.1
        accepted = self.call("POST", "/v1/jobs", job, job["args"]["label"]).json()
        self.accepted_jobs[accepted["id"]] = AcceptedJob(
            job["args"]["label"], {"dead" if doomed else "succeeded"}
        )
        return 1

    def _cancelled(self, chance):
        job = self._job(chance)
        accepted = self.call("POST", "/v1/jobs", job, job["args"]["label"]).json()
        self.accepted_jobs[accepted["id"]] = AcceptedJob(job["args"]["label"], {"succeeded", "cancelled"})
        self.call("POST", f"/v1/jobs/{accepted['id']}/cancel")
        return 1

    def _order(self, chance):
        """Submit a durable job. Its first event races with its start, and its second comes later."""
        label = f"job{next(self._labels)}"
        request = {"type": chance.choice(["order.threads", "order.processes"]), "args": {"label": label}}
        job = self.call("POST", "/v1/jobs", request, label).json()["id"]
        self.orders[job] = (label, ["first", "last"])
        self._send_event(job, "first")
        self._last_events.put(job)
        return 4

    def _send_event(self, job, data):
        self.call("POST", f"/v1/jobs/{job}/events", {"name": "go", "data": data}, data)

    def _send_last_events(self):
        for _ in range(self._last_events.qsize()):
            self._send_event(self._last_events.get(), "last")

    def _batch(self, chance):
        return self._submit_together([self._job(chance) for _ in range(chance.randint(2, 40))])

    def _burst(self, chance):
        """Submit so many empty jobs that they travel in bundles, and are claimed ahead."""
        [kind] = chance.choices(["work.threads", "work.processes"], [2, 1])
        labels = [f"job{next(self._labels)}" for _ in range(chance.randint(100, 1000))]
        jobs = [{"type": kind, "args": {"label": label}} for label in labels]
        return self._submit_together(jobs) / self._short_jobs_per_second

    def _submit_together(self, jobs):
        answer = self.call("POST", "/v1/jobs/batch", {"jobs": jobs}, jobs[0]["args"]["label"]).json()
        for job, accepted in zip(jobs, answer["jobs"], strict=True):
            self.accepted_jobs[accepted["id"]] = AcceptedJob(job["args"]["label"], {"succeeded"})
        return len(jobs)

    def _workflow(self, chance):
        steps = {}
        for number in range(chance.randint(2, 10)):
            after = chance.sample(sorted(steps), min(len(steps), chance.randint(1, 3)))
            step = steps[f"step{number}"] = self._job(chance) | {"after": after}
            step["args"]["inputs"] = [{"$from": name, "path": "/attempt"} for name in after]
        answer = self.call("POST", "/v1/workflows", {"steps": steps}, steps["step0"]["args"]["label"]).json()
        ids = {name: job["id"] for name, job in answer["steps"].items()}
        for name, step in steps.items():
            after = [ids[parent] for parent in step["after"]]
            self.accepted_jobs[ids[name]] = AcceptedJob(step["args"]["label"], {"succeeded"}, after)
        return len(steps)
