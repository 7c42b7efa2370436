"""Releasing, resolving, cancelling and reviving steps, on the ledger alone."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from harness import eventually, fresh_database, ledger_driver
from harness.graphs import ERROR, WorkflowDriver, ready_file, ref
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission, backlogs
from jobmesh.ledger.history import dead_letters, retention
from jobmesh.ledger.jobs import erasure, job_actions, outcomes
from jobmesh.ledger.jobs import replay as job_replay
from jobmesh.ledger.jobs.outcomes import Outcome
from jobmesh.ledger.records import FINAL_STATES
from jobmesh.ledger.workflows import step_arguments, workflow_actions
from jobmesh.schemas.workflows import MAX_STEPS
from jobmesh_dispatcher import step_resolver as filler


@pytest.fixture(scope="module")
def database_url():
    with fresh_database() as url:
        yield url


@pytest.fixture
def driver(conn):
    yield WorkflowDriver(conn)
    conn.execute("DELETE FROM jobmesh.workflows")


def test_two_parents_that_end_at_once_release_their_child(driver, conn, database_url):
    graph = driver.submit(a={}, b={}, child={"after": ["a", "b"]})
    a, b = graph.start("a"), graph.start("b")
    with connect(database_url) as first, connect(database_url) as second, ThreadPoolExecutor() as threads:
        with first.transaction():
            ledger_driver.finish(first, a)
            other = threads.submit(ledger_driver.finish, second, b)
            eventually(lambda: ledger_driver.blocked_sessions(conn))
            assert graph.states() == {"a": "running", "b": "running", "child": "waiting"}
        assert other.result() == "succeeded"
    assert (graph.row("child")["state"], graph.row("child")["blockers"]) == ("queued", 0)


def test_two_last_steps_that_end_at_once_end_their_workflow(driver, conn, database_url):
    graph = driver.submit(a={}, b={})
    a, b = graph.start("a"), graph.start("b")
    with connect(database_url) as first, connect(database_url) as second, ThreadPoolExecutor() as threads:
        with first.transaction():
            ledger_driver.finish(first, a)
            other = threads.submit(ledger_driver.finish, second, b)
            eventually(lambda: other.done() or ledger_driver.blocked_sessions(conn))
        other.result()
    assert graph.view()["state"] == "succeeded"


def test_an_outcome_that_is_rolled_back_releases_nothing(driver, conn):
    graph = driver.submit(a={}, b={"after": ["a"]})
    running = graph.start("a")
    with conn.transaction(force_rollback=True):
        ledger_driver.finish(conn, running)
        assert graph.row("b")["state"] == "queued"
    assert graph.states() == {"a": "running", "b": "waiting"}


def test_a_step_names_whichever_dead_step_still_holds_it_back(driver, conn):
    graph = driver.submit(a={}, b={}, both={"after": ["a", "b"]}, last={"after": ["both"]}, apart={})
    graph.fail("a")
    graph.fail("b")
    assert graph.row("last")["error"]["message"] == "it depends on the dead step 'a'"
    assert graph.states()["apart"] == "queued"
    job_replay.replay_jobs(conn, [graph.ids["a"]])
    assert graph.row("last")["error"]["message"] == "it depends on the dead step 'b'"
    assert job_replay.replay_jobs(conn, [graph.ids["last"]]) == []
    job_replay.replay_jobs(conn, [graph.ids["b"]])
    assert graph.states() == dict.fromkeys(graph.ids, "queued") | {"both": "waiting", "last": "waiting"}


def test_a_revived_step_keeps_its_time_and_a_delay_counts_from_the_release(driver, conn):
    tomorrow = datetime.now(UTC) + timedelta(1)
    graph = driver.submit(
        a={}, at={"after": ["a"], "run_at": tomorrow}, later={"after": ["a"], "delay_seconds": 60}
    )
    graph.fail("a")
    job_replay.replay_jobs(conn, [graph.ids["a"]])
    graph.succeed("a")
    assert graph.states() == {"a": "succeeded", "at": "scheduled", "later": "scheduled"}
    assert graph.row("at")["run_at"] == tomorrow
    assert graph.row("later")["run_at"] == graph.row("a")["finished_at"] + timedelta(seconds=60)


def test_a_handler_is_skipped_when_all_goes_well(driver):
    graph = driver.submit(a={}, handler={"after_failure": ["a"]}, then={"after": ["handler"]})
    graph.succeed("a")
    assert graph.view()["state"] == "succeeded"
    assert graph.row("then")["error"]["type"] == "StepSkipped"


def test_a_released_handler_gets_the_error_and_goes_on_though_its_step_is_replayed(driver, conn):
    handler = {"after_failure": ["a"], "args": {"why": ref("a", "/message")}}
    graph = driver.submit(a={}, handler=handler, then={"after": ["handler"]})
    graph.fail("a")
    job_replay.replay_jobs(conn, [graph.ids["a"]])
    graph.succeed("a")
    driver.resolve_references()
    assert graph.row("handler")["args"] == {"why": "no"}
    assert graph.states() == {"a": "succeeded", "handler": "queued", "then": "waiting"}


def test_a_handler_gets_no_traceback_of_a_built_in_type(driver):
    push = {"type": "push.send", "args": {"device_token": "abc", "title": "Hi"}}
    graph = driver.submit(a=push, handler={"after_failure": ["a"], "args": {"error": ref("a")}})
    error = {"type": "OSError", "message": "away"}
    ledger_driver.finish(
        driver.conn, graph.start("a"), "failed", error=json.dumps(error | {"traceback": "File"})
    )
    driver.resolve_references()
    assert graph.row("handler")["args"] == {"error": error}


def test_a_step_whose_dead_parent_was_deleted_is_never_replayed(driver, conn):
    graph = driver.submit(a={}, b={"after": ["a"]}, c={"after": ["b"]})
    graph.fail("a")
    assert erasure.delete_jobs(conn, [graph.ids["a"]])
    assert workflow_actions.replay(conn, graph.id) == []
    assert graph.row("b")["error"]["type"] == "StepDeleted"


def test_pruning_takes_a_workflow_whole(driver, conn):
    def prune_after(days):
        conn.execute("UPDATE jobmesh.jobs SET finished_at = finished_at - %s", [timedelta(days)])
        conn.execute("UPDATE jobmesh.workflows SET finished_at = finished_at - %s", [timedelta(days)])
        retention.prune(conn, timedelta(7), timedelta(30))
        return [sum(graph.row(name) is not None for name in graph.ids) for graph in graphs]

    graphs = good, dead, slow = [driver.submit(a={}, b={"args": {"x": ref("a")}}) for _ in range(3)]
    for graph in graphs:
        graph.succeed("a", 1)
    driver.resolve_references()
    good.succeed("b")
    dead.fail("b")
    assert prune_after(8) == [0, 2, 2]
    assert prune_after(23) == [0, 0, 2]
    assert slow.view()["state"] == "running"


@pytest.mark.parametrize(
    ("pointer", "part"),
    [
        ("/a~1b/1", None),
        ("/m~0n", {"$from": "a"}),
        ("/", "empty"),
        ("/0", "zero"),
        ("/~01", "tilde"),
        ("/a~1b/0", 7),
    ],
)
def test_a_reference_is_a_json_pointer_and_what_it_gives_is_data(driver, pointer, part):
    graph = driver.submit(
        a={}, b={"args": {"x": [{"y": ref("a", pointer)}]}, "positional": [ref("a", pointer)]}
    )
    graph.succeed("a", {"a/b": [7, None], "m~n": {"$from": "a"}, "": "empty", "0": "zero", "~1": "tilde"})
    assert graph.row("b")["stage"] == "unfilled"
    driver.resolve_references()
    step = graph.row("b")
    assert (step["stage"], step["args"], step["positional"]) == ("ready", {"x": [{"y": part}]}, [part])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"n": ref("a", "/nothing")}, "args.n: the result of the step 'a' has nothing at '/nothing'"),
        ({"n": ref("a", "/list/-1")}, "has nothing at '/list/-1'"),
        ({"n": ref("a", "/list/00")}, "has nothing at '/list/00'"),
        ({"n": ref("a", "/text/0")}, "has nothing at '/text/0'"),
        ({"n": ref("a", "/text")}, "args.n: 'seven' is not of type 'integer'"),
        ({"n": ref("a", "/nul")}, "args.n: contains a NUL character"),
        (ref("a", "/list"), "args: should be a JSON object"),
    ],
)
def test_a_step_that_cannot_be_resolved_is_dead_with_the_reason(driver, conn, args, message):
    graph = driver.submit(
        a={}, b={"type": "count", "args": args}, c={"after": ["b"]}, d={"args": ref("a", "/ok")}
    )
    graph.succeed("a", {"list": [1], "text": "seven", "nul": "\0", "ok": {"k": 1}})
    driver.resolve_references()
    assert graph.states() == {"a": "succeeded", "b": "dead", "c": "cancelled", "d": "queued"}
    assert message in graph.row("b")["error"]["message"]
    assert [death.id for death in dead_letters.take_overdue(conn, ledger_driver.LEASE, 10)] == [
        graph.ids["b"]
    ]
    assert graph.row("d")["args"] == {"k": 1}


def test_a_step_reaches_only_its_owners_files_and_keeps_them(driver, conn):
    clients.save(conn, "stranger")
    own, foreign = ready_file(conn, "owner"), ready_file(conn, "stranger")
    graph = driver.submit(a={}, own={"args": {"f": ref("a", "/0")}}, foreign={"args": {"f": ref("a", "/1")}})
    graph.succeed("a", [own, foreign])
    driver.resolve_references()
    assert conn.execute("SELECT job, file FROM jobmesh.job_files").fetchall() == [(graph.ids["own"], own)]
    assert graph.row("foreign")["args"] == {"f": foreign}


def test_a_disabled_owners_step_is_dead_until_it_is_replayed(driver, conn):
    graph = driver.submit(a={}, b={"args": {"x": ref("a")}})
    graph.succeed("a", 1)
    clients.set_disabled(conn, "owner", True)
    driver.resolve_references()
    clients.set_disabled(conn, "owner", False)
    assert graph.row("b")["error"]["type"] == "Forbidden"
    job_replay.replay_jobs(conn, [graph.ids["b"]])
    driver.resolve_references()
    assert graph.row("b")["args"] == {"x": 1}


def test_defaults_follow_from_the_resolved_arguments_and_secrets_never_show(driver):
    reset = {"to": "a@example.com", "template": ref("a", "/template"), "variables": {"token": "hush-1"}}
    graph = driver.submit(
        a={},
        mail={"type": "email.send", "args": reset},
        hook={
            "type": "webhook.deliver",
            "args": {"url": ref("a", "/url"), "payload": 1},
            "concurrency_limit": 2,
        },
        bad={"type": "count", "args": {"n": [ref("a", "/url"), "hush-2"]}, "sensitive": True},
    )
    assert "hush" not in str(graph.view())
    graph.succeed("a", {"template": "password-reset", "url": "https://example.com/"})
    driver.resolve_references()
    assert graph.row("mail")["sensitive"]
    assert (graph.row("hook")["concurrency_key"][:8], graph.row("hook")["concurrency_limit"]) == (
        "webhook:",
        2,
    )
    assert graph.row("bad")["error"]["message"].endswith("args.n: is missing or not valid")
    assert "hush" not in str(graph.view())


def test_resolving_is_bounded_in_bytes(driver, conn, monkeypatch):
    megabyte = "x" * 2**20
    fans = {f"fan{number}": {"args": {"x": [ref("a")] * 8}} for number in range(4)}
    graph = driver.submit(
        a={},
        b={},
        **fans,
        bomb={"args": {"x": [ref("a")] * 5000}},
        wide={"args": {"x": [ref("a", "/0"), ref("b", "/0")]}},
    )
    graph.succeed("a", [1, megabyte])
    assert filler.resolve_references(conn, driver.intake) == 1
    driver.resolve_references()
    assert "would be over 16,777,216 bytes" in graph.row("bomb")["error"]["message"]
    monkeypatch.setattr(filler, "MAX_SOURCE_BYTES", 1000)
    graph.succeed("b", [1, megabyte])
    driver.resolve_references()
    assert "results of over 1,000 bytes" in graph.row("wide")["error"]["message"]


def test_a_second_dispatchers_late_resolving_changes_nothing(driver, conn, monkeypatch):
    graph = driver.submit(
        a={},
        good={"args": {"x": ref("a")}},
        bad={"args": {"x": ref("a", "/no")}},
        handler={"after": ["good"], "after_failure": ["bad"]},
    )
    graph.succeed("a", 1)
    [backlog] = backlogs.with_unresolved_steps(conn)
    seen = step_arguments.unresolved(conn, backlog, 10, 10_000)
    driver.resolve_references()
    monkeypatch.setattr(backlogs, "with_unresolved_steps", lambda _: [backlog])
    monkeypatch.setattr(step_arguments, "unresolved", lambda *_: seen)
    assert filler.resolve_references(conn, driver.intake) == 0
    assert (graph.row("handler")["state"], graph.row("handler")["blockers"]) == ("waiting", 1)


@pytest.mark.long
def test_a_fan_in_of_the_most_steps_with_a_reference_to_each(driver, conn):
    members = {str(number): {} for number in range(MAX_STEPS - 1)}
    graph = driver.submit(**members, last={"args": {"all": [ref(name) for name in members]}})
    started = ledger_driver.claim(conn, admission.admit(conn, [graph.ids[name] for name in members]))
    names = {job: name for name, job in graph.ids.items()}
    ended = [Outcome(job.id, job.token, "succeeded", True, names[job.id]) for job in started]
    for start in range(0, len(ended), 100):
        assert graph.row("last")["state"] == "waiting"
        outcomes.record(conn, ended[start : start + 100], ledger_driver.LEASE)
    assert filler.resolve_references(conn, driver.intake) == 1
    assert graph.row("last")["args"] == {"all": list(range(MAX_STEPS - 1))}


@pytest.mark.long
def test_a_chain_of_the_most_steps_is_cancelled_and_revived_whole(driver, conn):
    chain = {str(number): {"args": {"x": ref(str(number - 1))}} for number in range(MAX_STEPS - 1, 0, -1)}
    graph = driver.submit(**chain, **{"0": {}})
    graph.fail("0")
    assert graph.view()["counts"] == {"dead": 1, "cancelled": MAX_STEPS - 1}
    job_replay.replay_jobs(conn, [graph.ids["0"]])
    assert graph.view()["counts"] == {"queued": 1, "waiting": MAX_STEPS - 1}


class Walk:
    """A random graph, and random things that happen to it, with the rules checked after each."""

    def __init__(self, driver, seed):
        self.conn, self.driver, self.random = driver.conn, driver, random.Random(seed)
        self.needs, steps = {}, {}
        for number in range(self.random.randint(2, 12)):
            parents = self.random.sample(list(steps), min(number, self.random.randint(0, 3)))
            failure = parents[:1] if self.random.random() < 0.2 else []
            after = parents[len(failure) :]
            taken = [parent for parent in after if self.random.random() < 0.4]
            steps[f"s{number}"] = {
                "after": [parent for parent in after if parent not in taken],
                "after_failure": failure,
                "args": {parent: ref(parent) for parent in taken},
            }
            self.needs[f"s{number}"] = dict.fromkeys(after, "succeeded") | dict.fromkeys(failure, "dead")
        self.graph = driver.submit(**dict(self.random.sample(list(steps.items()), len(steps))))
        self.names = {job: name for name, job in self.graph.ids.items()}
        self.messages, self.running, self.reported = [], [], []
        self.rows = {}
        self.check()

    def some(self, items, most=3):
        return self.random.sample(items, min(len(items), self.random.randint(1, most)))

    def in_stage(self, *stages):
        return [self.graph.ids[name] for name in sorted(self.rows) if self.rows[name]["stage"] in stages]

    def publish(self):
        self.driver.resolve_references()
        self.messages += admission.admit(self.conn, self.in_stage("ready"))

    def deliver(self):
        """Any message may come again at any time."""
        for job in ledger_driver.claim(
            self.conn, self.some(self.messages[-4:], 4) + self.some(self.messages)
        ):
            assert job.id not in [other.id for other in self.running], "it runs twice at once"
            assert all(parent == value for parent, value in json.loads(job.args).items())
            self.running.append(job)

    def finish(self, kinds=("succeeded", "succeeded", "failed", "failed", "lost")):
        ended = self.some(self.running)
        self.running = [job for job in self.running if job not in ended]
        new = [
            Outcome(job.id, job.token, self.random.choice(kinds), True, json.dumps(self.names[job.id]), ERROR)
            for job in ended
        ]
        assert len(outcomes.record(self.conn, new, ledger_driver.LEASE)) == len(new)
        self.reported += new

    def report_again(self):
        assert not outcomes.record(self.conn, self.some(self.reported), ledger_driver.LEASE)

    def replay(self):
        job_replay.replay_jobs(
            self.conn,
            self.some(self.in_stage("dead") if self.random.random() < 0.6 else self.in_stage("dead", "done")),
        )

    def cancel(self):
        if self.random.random() < 0.15:
            workflow_actions.cancel(self.conn, self.graph.id)
        else:
            job_actions.cancel(self.conn, self.some(list(self.graph.ids.values()), 1))

    def check(self):
        query = "SELECT step, state, stage, blockers, error FROM jobmesh.jobs WHERE workflow = %s"
        columns = ("state", "stage", "blockers", "error")
        before = {name: row["state"] for name, row in self.rows.items()}
        self.rows = {
            name: dict(zip(columns, rest, strict=True))
            for name, *rest in self.conn.execute(query, [self.graph.id])
        }
        states = {name: row["state"] for name, row in self.rows.items()}
        for name, row in self.rows.items():
            unmet = [parent for parent, needed in self.needs[name].items() if states[parent] != needed]
            hopeless = any(states[parent] in FINAL_STATES for parent in unmet)
            was = before.get(name, "waiting")
            assert was != "succeeded" or row["state"] == was, "a finished step was released again"
            if row["state"] == "waiting":
                assert row["blockers"] == len(unmet) > 0, "it is stranded, or will start early"
                assert not hopeless, "it is stranded"
            elif row["state"] == "queued" and was in ("waiting", "dead", "cancelled"):
                assert not unmet, "it was released early"
            elif row["state"] == "cancelled" and row["error"]:
                assert hopeless, "it was cancelled for nothing, or not revived"
                assert states[self.names[row["error"]["job"]]] in FINAL_STATES, "it blames a live step"
        [(state,)] = self.conn.execute("SELECT state FROM jobmesh.workflows WHERE id = %s", [self.graph.id])
        assert (state != "running") == FINAL_STATES.issuperset(states.values())
        assert state == "running" or (state == "dead") == ("dead" in states.values())
        return state


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 400), marks=pytest.mark.long)])
def test_no_step_of_a_random_graph_starts_early_is_released_twice_or_is_stranded(driver, seeds):
    for seed in seeds:
        print("seed", seed)
        walk = Walk(driver, seed)
        usual = [walk.publish, walk.deliver, walk.finish]
        for event in walk.random.choices(
            4 * usual + 2 * [walk.replay] + [walk.report_again, walk.cancel], k=50
        ):
            event()
            walk.check()
        # With no more failures, a replay of the whole carries it through.
        for _ in range(2):
            workflow_actions.replay(walk.conn, walk.graph.id)
            for _ in range(100):
                if walk.check() != "running":
                    break
                for event in (walk.publish, walk.deliver, lambda walk=walk: walk.finish(["succeeded"])):
                    event()
                    walk.check()
        assert walk.check() != "running"
        for name, row in walk.rows.items():
            if all(walk.rows[parent]["state"] == needed for parent, needed in walk.needs[name].items()):
                assert ledger_driver.history(walk.conn, walk.graph.ids[name]).count("succeeded") == 1, row
