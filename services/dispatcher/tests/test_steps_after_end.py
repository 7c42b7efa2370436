"""Steps that wait for others to end in any way, as a chord's errback does."""

import random

import pytest

from harness import fresh_database
from harness.graphs import WorkflowDriver, ref
from jobmesh.errors import Invalid
from jobmesh.ledger.history import dead_letters
from jobmesh.ledger.jobs import replay
from jobmesh.ledger.records import FINAL_STATES
from jobmesh.ledger.workflows import steps

CHORD = {
    "a": {},
    "b": {},
    "body": {"after": ["a", "b"]},
    "undo": {"after_failure": ["body"], "after_end": ["a", "b"]},
    "then": {"after": ["undo"]},
}


@pytest.fixture(scope="module")
def database_url():
    with fresh_database() as url:
        yield url


@pytest.fixture
def driver(conn):
    yield WorkflowDriver(conn)
    conn.execute("DELETE FROM jobmesh.workflows")


def test_a_handler_waits_for_every_member(driver):
    graph = driver.submit(**CHORD)
    graph.fail("a")
    assert (graph.states()["body"], graph.states()["undo"]) == ("cancelled", "waiting")
    graph.succeed("b")
    assert graph.states()["undo"] == "queued"


def test_a_handler_is_skipped_if_a_replay_has_mended_the_failure(driver, conn):
    graph = driver.submit(**CHORD)
    graph.fail("a")
    replay.replay_jobs(conn, [graph.ids["a"]])
    for name in ("b", "a", "body"):
        graph.succeed(name)
    assert (graph.view()["state"], graph.row("then")["error"]["type"]) == ("succeeded", "StepSkipped")
    assert replay.replay_jobs(conn, [graph.ids["undo"]]) == []


def test_a_handler_that_an_older_worker_cancelled_comes_back_with_the_dead_letter(driver, conn):
    graph = driver.submit(**CHORD)
    conn.execute("UPDATE jobmesh.edges SET on_end = false")  # As that worker reads them.
    graph.fail("a")
    conn.execute("UPDATE jobmesh.edges SET on_end = true WHERE child = %s", [graph.ids["undo"]])
    assert graph.row("undo")["error"]["type"] == steps.STEP_FAILED
    dead_letters.archive(conn, [dead_letters.DeadLetter("q", "rejected", graph.ids["a"], 1, "{}", "")])
    graph.succeed("b")
    assert (graph.states()["undo"], graph.states()["then"]) == ("queued", "waiting")


@pytest.mark.parametrize("more", [{"after": ["a"]}, {"after_failure": ["a"]}, {"args": {"x": ref("a")}}])
def test_a_step_waits_for_another_in_one_way(driver, more):
    with pytest.raises(Invalid, match="after_end"):
        driver.submit(a={}, b={"after_end": ["a"], **more})


def verdict(step, states):
    """The states that a step which has not run may be in, by the manual's rules."""
    failure, ends = step["after_failure"], step["after_end"]
    if any(states[one] in ("dead", "cancelled") for one in step["after"]):
        return {"cancelled"}
    released = all(states[one] == "succeeded" for one in step["after"])
    ended = all(states[one] in FINAL_STATES for one in failure + ends)
    if failure and ended and not any(states[one] == "dead" for one in failure + ends):
        return {"cancelled", "waiting"} if ends and not released else {"cancelled"}
    return {"queued" if ended and released else "waiting"}


@pytest.mark.parametrize("seed", range(30))
def test_each_step_of_a_random_graph_starts_when_the_rules_say(driver, conn, seed):
    chance, wanted = random.Random(seed), {}
    for number in range(10):
        parents = chance.sample(list(wanted), min(number, chance.randint(0, 4)))
        failure = [parents.pop()] if parents and chance.random() < 0.4 else []
        cut = chance.choice([0, 0, 1, 2])
        wanted[f"s{number}"] = {"after": parents[:cut], "after_end": parents[cut:], "after_failure": failure}
    graph = driver.submit(**wanted)
    before, replays = dict.fromkeys(wanted, "waiting"), 3
    while True:
        states = graph.states()
        for name, step in wanted.items():
            if before[name] in ("waiting", "cancelled"):
                assert states[name] in verdict(step, states), name
        before = states
        ready, dead = ([name for name in wanted if states[name] == state] for state in ("queued", "dead"))
        if dead and replays and chance.random() < 0.4:
            replay.replay_jobs(conn, [graph.ids[chance.choice(dead)]])
            replays -= 1
        elif ready:
            chance.choice([graph.succeed, graph.succeed, graph.fail])(chance.choice(ready))
        else:
            break
    assert graph.view()["state"] != "running"
