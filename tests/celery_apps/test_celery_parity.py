"""One task module and one caller give the same results under stock Celery with Redis, and under Jobmesh."""

import json
import re
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import clean_environment, eventually, start_mesh
from harness.celery_processes import CELERY, redis_server, running
from jobmesh_cli.stack.ports import HOST, Port

TESTS = Path(__file__).parents[1]
SCENARIOS = [
    f"{path.stem}.{name}"
    for path in [TESTS / "apps" / "parity_caller.py", *sorted(TESTS.glob("apps/*_scenarios.py"))]
    for name in re.findall(r"def scenario_(\w+)", path.read_text())
]

WORKER = [
    *CELERY,
    "-A",
    "apps.parity",
    "worker",
    "--beat",
    "-c",
    "2",
    "-Q",
    "celery,bulk,urgent",
    "-l",
    "info",
]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    env = clean_environment(PYTHONPATH=str(TESTS), PARITY_ENGINE="celery", PARITY_FOLDER=str(folder))
    with redis_server(folder, env) as redis:
        env["PARITY_REDIS_URL"] = redis.url
        with running("worker", [*WORKER, "--without-mingle"], folder, env, "ready."):
            yield env


@pytest.fixture(scope="module")
def on_the_ledger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobmesh")
    gone = Port.free()  # The app still names its old Redis, which Jobmesh must not need.
    env = {"PARITY_ENGINE": "jobmesh", "PARITY_FOLDER": folder}
    env["PARITY_REDIS_URL"] = f"redis://{HOST}:{gone.number}/0"
    with (
        start_mesh(env=env, lease_seconds=10) as mesh,
        running("worker", WORKER, folder, mesh.env, "consuming"),
    ):
        yield mesh.env | {"PARITY_API": f"{mesh.api_url} {mesh.api_key}"}
    gone.release()


@pytest.fixture(scope="module")
def over_http(on_the_ledger):
    url, key = on_the_ledger["PARITY_API"].split()
    return on_the_ledger | {"JOBMESH_URL": url, "JOBMESH_API_KEY": key, "JOBMESH_DATABASE_URL": ""}


@pytest.fixture(scope="module", params=["stock", "over_http", "on_the_ledger"])
def caller(request):
    command, env = [sys.executable, "-m", "apps.parity_caller"], request.getfixturevalue(request.param)
    with ExitStack() as cleanup:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = cleanup.enter_context(subprocess.Popen(command, env=env, text=True, bufsize=1, **pipes))
        cleanup.callback(process.kill)
        yield process


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_same_code_gives_the_same_results(caller, scenario):
    print(scenario, file=caller.stdin)
    failure = json.loads(caller.stdout.readline())
    assert failure is None, failure


def run_random_canvases(env, seeds):
    command = [sys.executable, "-m", "apps.random_canvases", str(seeds.start), str(seeds.stop)]
    output = subprocess.run(command, env=env, text=True, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def with_hung_chords_failed(outcome):
    """Celery never ends a chord if a chord in its header fails. Jobmesh fails it."""
    if isinstance(outcome[0], list):
        return [with_hung_chords_failed(member) for member in outcome]
    return ["FAILURE", "ChordError"] if outcome[0] == "PENDING" else outcome


@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 150), marks=pytest.mark.long)], ids=str)
def test_random_canvases_give_the_same_results_and_make_the_same_calls(stock, on_the_ledger, seeds):
    with ThreadPoolExecutor() as pool:
        by_celery, by_jobmesh = pool.map(run_random_canvases, (stock, on_the_ledger), (seeds, seeds))
    assert len(by_celery) == len(seeds)
    for theirs, ours in zip(by_celery, by_jobmesh, strict=True):
        if (outcome := with_hung_chords_failed(theirs["outcome"])) != theirs["outcome"]:
            # Such a chord's errbacks run too, and nothing else does.
            more = Counter(ours["calls"]) - Counter(theirs["calls"])
            errbacks = [call for call in more if re.fullmatch(r'\["errback\d+", \["ChordError"\]\]', call)]
            theirs |= {"outcome": outcome, "calls": sorted(theirs["calls"] + errbacks)}
        assert ours == theirs


def test_chord_errbacks_run_as_in_celery_for_every_shape_of_body(stock, on_the_ledger):
    def run_chords(env):
        return json.loads(subprocess.check_output([sys.executable, "-m", "apps.chord_errbacks"], env=env))

    with ThreadPoolExecutor() as pool:
        expected, actual = pool.map(run_chords, (stock, on_the_ledger))
    assert '["errback", ["ChordError"]]' in expected["chord, call option, header fails"]
    assert actual == expected


@pytest.mark.parametrize("engine", ["stock", "on_the_ledger"])
def test_a_worker_and_beat_send_the_signals_of_their_lives(engine, request, tmp_path):
    env, noted = request.getfixturevalue(engine), tmp_path / "signals"
    command = [*CELERY, "-A", "apps.parity_lifecycle"]
    worker = [*command, "worker", "-c", "1", "-n", "one@here", "--without-mingle"]

    def sent(*names):
        return lambda: noted.exists() and set(names) <= set(noted.read_text().splitlines())

    with (
        running(
            "beat", [*command, "beat", "--region", "north"], tmp_path, env, sent("beat_init", "region north")
        ),
        running("worker", worker, tmp_path, env, sent("worker_ready")) as process,
    ):
        eventually(sent("import_modules", "celeryd_init", "worker_init", "celeryd_after_setup"))
        eventually(sent("after_setup_logger", "after_setup_task_logger"))
        eventually(sent("worker_process_init", "heartbeat_sent", "parity_lifecycle.greet from task_cls"))
        assert ("select_add('added') adds no queue" in process.log) == (engine != "stock")
        process.signal(signal.SIGTERM)
        eventually(sent("worker_shutting_down", "worker_process_shutdown", "worker_shutdown"))
