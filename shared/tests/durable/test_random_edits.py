"""Random programs are edited between resumptions. Each effect happens once, or the job fails clearly.

Every operation has a label, which is its effect and its result. Changing its arguments adds a version to the
label. If an edit makes the job fail with `StepChanged`, it is rolled back, and the job is replayed.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import pytest

from apps.durable_bodies import async_task, bodies, calls, echo, fail_once, note, plain_task, retrying_task
from harness.ledger_driver import finish
from jobmesh import current_job, durable
from jobmesh.ledger.jobs import replay

EFFECT_KINDS = ["named step", "loop step", "loop step", "call", "call", "child", "emit", "failing step"]
MAX_EDITS = 4


@dataclass(frozen=True)
class Operation:
    kind: str
    label: str
    version: int = 0
    is_edited: bool = False

    @property
    def argument(self):
        return [self.label, self.version]


class Killed(BaseException):
    pass


class Program:
    def __init__(self, rng):
        self.rng, self.labels = rng, map("".join, product("ghijklmn", repeat=2))
        # Every repeated name has been used twice by the first resumption, or it would match by name alone.
        kinds = ["loop step", "loop step", "child", "child"]
        self.fixed = [self.create(kind) for kind in kinds]
        self.operations = []
        for _ in range(3):
            self.operations += [self.create(rng.choice(EFFECT_KINDS)) for _ in range(rng.randint(1, 3))]
            self.operations.append(self.create("sleep"))
        self.kill_after = None

    def create(self, kind):
        return Operation(kind, next(self.labels))

    def edit(self, kind):
        """Insert, remove, move or change one operation that is no wait."""
        operations, rng = list(self.operations), self.rng
        index = rng.choice(
            [index for index, operation in enumerate(operations) if operation.kind != "sleep"] or [None]
        )
        if kind == "insert" or index is None:
            operations.insert(rng.randrange(len(operations) + 1), self.create(rng.choice(EFFECT_KINDS)))
        elif kind == "remove":
            del operations[index]
        elif operations[index].is_edited:
            return  # To both change it and move it behind a wait is the same as a removal and an insertion.
        elif kind == "move":
            operation = operations.pop(index)
            operations.insert(rng.randrange(len(operations) + 1), replace(operation, is_edited=True))
        else:
            operations[index] = replace(operations[index], version=1, is_edited=True)
        self.operations = operations

    def perform(self, operation):
        argument = operation.argument
        match operation.kind:
            case "named step":
                return durable.step(operation.label, note, argument)
            case "loop step":
                return durable.step("loop", note, argument)
            case "child":
                return durable.run("child", echo.s(argument))
            case "failing step":
                try:
                    return durable.step(operation.label, run_failing_step, operation.label)
                except durable.StepFailed:
                    echo.delay([f"{operation.label} failed", 0])
                    raise
            case "call":
                echo.delay(argument)
            case "emit":
                current_job().emit(argument)
            case "sleep":
                durable.sleep(operation.label, 10)
        return argument

    def run(self):
        results = []
        for operation in self.fixed + self.operations:
            results.append(self.perform(operation))
            if operation.label == self.kill_after:
                self.kill_after = None
                raise Killed
        return results

    async def run_async(self):
        return self.run()


def run_failing_step(label):
    return fail_once([label, 0])


def run_attempt(worker, job_id):
    claimed = worker.claim(job_id)
    outcome = worker.execute(claimed)
    if "Killed" in (outcome.error or ""):
        finish(worker.conn, claimed, "lost")
    else:
        worker.commit(outcome)


def run_with_edits(worker, seed):
    """Run one program to its end. Return it, the job, and the outcome of each edit."""
    rng = random.Random(seed)
    program, task = Program(rng), (plain_task, retrying_task, async_task)[seed % 3]
    bodies["program"] = program.run_async if task is async_task else program.run
    job, outcomes = task.delay("program"), []
    while (view := worker.job(job))["state"] != "succeeded" or worker.ready():
        if view["state"] == "dead":
            is_lost = view["attempts"][-1]["outcome"] == "lost"
            if not is_lost and view["error"]["type"] != "StepFailed":
                break
            replay.replay_job(worker.conn, job.id)
        worker.skip(10)
        for job_id in worker.ready():
            if job_id != job.id:
                worker.attempt(job_id)
        if job.id not in worker.ready():
            continue
        is_past_fixed = len(worker.steps(job)) > len(program.fixed)
        if not (is_past_fixed and len(outcomes) < MAX_EDITS and rng.random() < 0.7):
            program.kill_after = rng.choice([None, None, rng.choice(program.operations).label])
            run_attempt(worker, job.id)
            continue
        previous_operations, kind = program.operations, rng.choice(["insert", "remove", "move", "change"])
        program.edit(kind)
        program.kill_after = None
        run_attempt(worker, job.id)
        is_refused = (worker.job(job)["error"] or {}).get("type") == "StepChanged"
        outcomes.append((kind, is_refused))
        if is_refused:
            program.operations = previous_operations
            replay.replay_job(worker.conn, job.id)
    return program, worker.job(job), outcomes


@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_each_effect_happens_once_through_edits_crashes_retries_and_replays(worker, first_seed):
    all_outcomes, success_count = Counter(), 0
    for seed in range(first_seed, first_seed + 20):
        worker.clear()
        calls.clear()
        program, job, outcomes = run_with_edits(worker, seed)
        all_outcomes.update(outcomes)
        operations = program.fixed + program.operations
        effect_counts = Counter(label for label, _ in calls + worker.get_output(job["id"]))
        failed_labels = {
            label.removesuffix(" failed") for label in effect_counts if label.endswith(" failed")
        }
        for label, effect_count in effect_counts.items():
            assert effect_count <= 1 + (label in failed_labels), (seed, label, outcomes)
        if job["state"] == "dead":  # An earlier edit has made a later call ambiguous.
            assert (job["error"]["type"], bool(outcomes)) == ("StepChanged", True), seed
            continue
        success_count += 1
        assert [label for label, _ in job["result"]] == [operation.label for operation in operations], seed
        for operation in operations:
            expected_count = {"sleep": 0, "failing step": 2}.get(operation.kind, 1)
            assert effect_counts[operation.label] == expected_count, (seed, operation, outcomes)
    assert {(kind, False) for kind in ("insert", "remove", "move", "change")} <= all_outcomes.keys()
    assert all_outcomes["change", True]
    assert success_count >= 17
