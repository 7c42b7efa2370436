"""After a deploy, each stored result goes to its own call, or the job fails with `StepChanged`."""

import asyncio
import time
import weakref
from dataclasses import dataclass

import pytest
from celery import chain, chord, current_task, group
from sqlalchemy.orm import DeclarativeBase, Mapped, make_transient_to_detached, mapped_column

from apps.durable_bodies import bodies, calls, echo, fail_once, note, plain_task, start, total
from harness.ledger_driver import finish
from jobmesh import current_job, durable
from jobmesh.ledger.jobs import replay


def resume_after_deploy(worker, old_body, new_body, *args):
    """Run `old_body` until it waits for the event `go`, and resume it as `new_body`. Return the job."""
    job = start(old_body, *args)
    assert worker.drain(job)["state"] == "waiting"
    calls.append("deploy")
    bodies[old_body.__name__] = new_body
    worker.send(job, "go")
    return worker.drain(job)


def build_body(effect, items):
    """Return a task's body that calls `effect` for each item, and then waits."""

    def body():
        results = [effect(item) for item in items]
        durable.wait_for_event("go")
        return results

    return body


def send_call(item):
    echo.delay(item)
    return item


def run_step(item):
    return durable.step("send", note, item)


def run_closure(item):
    return durable.step("send", lambda: note(item))


def run_child(item):
    return durable.run("send", echo.s(item))


def send_canvas(item):
    group([echo.s(item)]).delay()
    return item


@dataclass
class Parcel:
    name: str

    def send(self):
        return note(self.name)


def run_method(item):
    return durable.step("send", Parcel(item).send)


class Record:
    def __init__(self, name):
        self.name = name


def run_with_record(item):
    return durable.step("send", lambda record: note(record.name), Record(item))


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    loaded_at: Mapped[float]


def run_with_model(item):
    order = Order(id=item, loaded_at=time.monotonic())
    make_transient_to_detached(order)
    return durable.step("send", lambda: note(order.id))


def run_with_job(item):
    job = current_job()
    return durable.step("send", lambda path: job.id and note(item), job.scratch / "output")


def run_with_large_values(item):
    catalog, parcel = list(range(3000)), {"contents": list(range(3000)), "name": item}
    return durable.step("send", lambda: catalog and note(parcel["name"]))


EFFECTS = [send_call, send_canvas, run_step, run_closure, run_method, run_child]
EFFECTS += [run_with_model, run_with_job, run_with_large_values]


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("items", ["NABC", "ANBMC", "CBA", "CNAB", "BC"])
def test_edited_loop_runs_only_new_items(worker, effect, items):
    job = resume_after_deploy(worker, build_body(effect, "ABC"), build_body(effect, items))
    assert job["result"] == list(items), job["error"]
    assert calls == [*"ABC", "deploy", *(item for item in items if item not in "ABC")]


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("items", ["abc", "AbC", "NAbC"])
def test_changed_arguments_fail_before_any_effect_and_resume_after_rollback(worker, effect, items):
    job = resume_after_deploy(worker, build_body(effect, "ABC"), build_body(effect, items))
    assert (job["error"]["type"], calls) == ("StepChanged", [*"ABC", "deploy"])
    bodies["body"] = build_body(effect, "ABC")
    replay.replay_job(worker.conn, job["id"])
    assert (worker.drain(job["id"])["result"], calls) == (list("ABC"), [*"ABC", "deploy"])


LAMBDAS = {"A": lambda: note("A"), "B": lambda: note("B"), "C": lambda: note("C"), "N": lambda: note("N")}


def run_own_function(item):
    return durable.step("send", LAMBDAS[item])


def run_with_large_dict(item):
    return durable.step("send", lambda rows: note(rows[0]), dict.fromkeys(range(3000), item))


@pytest.mark.parametrize("effect", [run_with_record, run_own_function, run_with_large_dict])
@pytest.mark.parametrize("items", ["NABC", "ANBC"])
def test_objects_and_functions_are_distinguished_by_their_state(worker, effect, items):
    old_body = build_body(effect, "ABC")
    assert resume_after_deploy(worker, old_body, build_body(effect, "CAB"))["result"] == list("CAB")
    job = resume_after_deploy(worker, old_body, build_body(effect, items))
    assert (job["error"]["type"], calls) == ("StepChanged", [*"ABC", "deploy"] * 2)


def test_loop_keeps_its_results_if_its_function_is_replaced(worker):
    new_body = build_body(lambda item: durable.step("send", fail_once, item), "AB")
    assert resume_after_deploy(worker, build_body(run_step, "AB"), new_body)["result"] == ["A", "B"]


def test_steps_may_modify_an_argument_that_they_share(worker):
    def fetch(item, cache):
        return cache.setdefault(item, note(item))

    def body():
        cache = {}
        for batch in ("AB", "CD"):
            for item in batch:
                durable.step("fetch", fetch, item, cache)
            durable.wait_for_event("go")

    job = start(body)
    for _ in range(2):
        worker.drain(job)
        worker.send(job, "go")
    assert (worker.drain(job)["state"], calls) == ("succeeded", list("ABCD"))


def test_loop_does_not_retain_its_items(worker):
    def body():
        records = weakref.WeakSet()
        for index in range(20):
            records.add(record := Record(index))
            durable.step("send", lambda *_: None, index, record)
        return len(records)

    assert worker.drain(start(body))["result"] == 1


@pytest.mark.parametrize(
    ("items", "result", "expected_calls"), [("NA", "last", ["N", "last"]), ("N", None, [])]
)
def test_dry_run_does_not_replace_the_job(worker, items, result, expected_calls):
    def new_body():
        for item in items:
            echo.delay(item)
        return current_task.replace(echo.s("last"))

    job = resume_after_deploy(worker, build_body(send_call, "A"), new_body)
    assert (job["result"], calls) == (result, ["A", "deploy", *expected_calls])


def test_stored_call_of_a_unique_job_keeps_its_existed(worker):
    def body():
        handles = [echo.apply_async(["A"], unique_key="key") for _ in range(2)]
        durable.wait_for_event("go")
        return [handles[0].existed, handles[1].existed, handles[0].id == handles[1].id]

    assert resume_after_deploy(worker, body, body)["result"] == [False, True, True]


@pytest.mark.parametrize("count_after_restart", range(4))
def test_client_with_changing_attributes_matches_by_count(worker, count_after_restart):
    class Client:
        request_count = 0

        def poll(self):
            self.request_count += 1
            return note(len(calls))

    def build_polling_body(request_count):
        client = Client()
        client.request_count = request_count
        return build_body(lambda _: durable.step("poll", client.poll), range(3))

    job = resume_after_deploy(worker, build_polling_body(0), build_polling_body(count_after_restart))
    assert job["result"] == [0, 1, 2]


def test_step_with_unique_name_matches_whatever_its_arguments(worker):
    body = build_body(lambda name: durable.step(name, lambda _: note(name), time.monotonic()), "AB")
    assert (resume_after_deploy(worker, body, body)["result"], calls) == (["A", "B"], ["A", "B", "deploy"])


def test_loop_in_its_first_iteration_fails_if_an_item_is_inserted(worker):
    job = resume_after_deploy(worker, build_body(run_step, "A"), build_body(run_step, "NA"))
    assert (job["error"]["type"], calls) == ("StepChanged", ["A", "deploy"])


def test_removed_call_does_not_block_later_calls_of_its_task(worker):
    def old_body():
        echo.delay("terms")
        durable.wait_for_event("go")

    def new_body():
        durable.wait_for_event("go")
        echo.delay("shipped")

    assert resume_after_deploy(worker, old_body, new_body)["state"] == "succeeded"
    assert calls == ["terms", "deploy", "shipped"]


def test_new_call_of_another_task_is_not_submitted_if_a_later_call_changed(worker):
    def new_body():
        total.delay([1, 2])
        try:
            build_body(send_call, "B")()
        except Exception:
            durable.step("handler", note, "handler")

    job = resume_after_deploy(worker, build_body(send_call, "A"), new_body)
    assert (job["error"]["type"], calls) == ("StepChanged", ["A", "deploy"])


def test_dry_run_leaves_no_trace_in_arguments_output_or_retries(worker):
    def old_body(items):
        echo.delay(items.pop())
        durable.wait_for_event("go")

    def new_body(items):
        handle = echo.delay("terms")
        current_job().emit(handle.id)
        echo.delay(items.pop())
        durable.wait_for_event("go")
        return [items, handle.id]

    job = resume_after_deploy(worker, old_body, new_body, ["kept", "receipt"])
    items, new_job_id = job["result"]
    assert (items, worker.job(new_job_id)["result"]) == (["kept"], "terms")
    assert worker.get_output(job["id"]) == [new_job_id]


def test_task_never_sees_a_result_that_a_dry_run_skipped(worker):
    formatted = []

    def format_result(item):
        formatted.append(f"{run_step(item)}")

    job = resume_after_deploy(worker, build_body(format_result, "AB"), build_body(format_result, "NAB"))
    assert (job["error"]["type"], formatted, calls) == ("StepChanged", ["A", "B"], ["A", "B", "deploy"])


@pytest.mark.parametrize("effect", [send_call, run_step])
@pytest.mark.parametrize("items", ["NAB", "BA", "BC"])
def test_event_in_a_loop_is_never_given_to_another_item(worker, effect, items):
    def ask(item):
        return [effect(item), durable.wait_for_event("go")]

    job = start(build_body(ask, "AB"))
    worker.send(job, "go", "answer to A")
    worker.drain(job)
    bodies["body"] = build_body(ask, items)
    worker.send(job, "go", "answer to B")
    assert (worker.drain(job)["error"]["type"], sorted(calls)) == ("StepChanged", ["A", "B"])


def test_item_is_inserted_in_a_loop_that_sleeps(worker):
    def send_and_sleep(item):
        run_step(item)
        durable.sleep("interval", 10)

    job = start(build_body(send_and_sleep, "ABC"))
    worker.send(job, "go")
    for iteration in range(5):
        worker.drain(job)
        worker.skip(10)
        if iteration == 1:
            bodies["body"] = build_body(send_and_sleep, "NABC")
    assert (worker.job(job)["state"], calls) == ("succeeded", list("ABNC"))


def test_loop_over_a_set_resumes_in_another_order_after_a_crash(worker):
    job = start(lambda: [run_step(item) for item in "DB"])
    claimed = worker.claim(job)
    worker.execute(claimed)
    finish(worker.conn, claimed, "lost")
    bodies["<lambda>"] = lambda: [run_step(item) for item in "ADCB"]
    assert (worker.drain(job)["result"], calls) == (list("ADCB"), list("DBAC"))


def test_gathered_steps_and_calls_match_in_any_order(worker):
    def build_async_body(items):
        async def send_later(item):
            await asyncio.sleep(items.index(item) / 100)
            return (await echo.adelay(f"call {item}")).id

        async def body():
            results = await asyncio.gather(*(durable.astep("send", note, item) for item in items))
            job_ids = await asyncio.gather(*map(send_later, sorted(items)))
            await durable.wait_for_event("go")
            return [results, job_ids]

        return body

    results, job_ids = resume_after_deploy(worker, build_async_body("ABC"), build_async_body("CNBA"))[
        "result"
    ]
    assert results == list("CNBA")
    assert [worker.job(job_id)["result"] for job_id in job_ids] == [f"call {item}" for item in "ABCN"]
    assert calls[calls.index("deploy") :] == ["deploy", "N", "call N"]


def test_gathered_steps_with_equal_arguments_keep_their_index_after_a_failure(worker):
    class Opaque:
        __slots__ = ("function",)

    async def body():
        items = [Opaque() for _ in range(3)]
        for item, function in zip(
            items, [lambda: note(0), lambda: fail_once(1), lambda: note(2)], strict=True
        ):
            item.function = function
        return await asyncio.gather(
            *(durable.astep("run", lambda item: item.function(), item) for item in items)
        )

    job = start(body)
    worker.drain(job)
    replay.replay_job(worker.conn, job.id)
    assert (worker.drain(job)["result"], sorted(calls)) == ([0, 1, 2], [0, 1, 1, 2])


def test_reused_canvases_match_on_resumption(worker):
    def body():
        canvases = [chain(echo.s(1), echo.s()), chord((echo.s(n) for n in range(2)), total.s())]
        for canvas in canvases * 2:
            canvas.clone().delay()
            durable.run("canvas", canvas)
        signature = echo.s("twice")
        for _ in range(2):
            signature.delay()
        durable.wait_for_event("go")

    assert resume_after_deploy(worker, body, body)["state"] == "succeeded"
    assert calls[-1] == "deploy"


@pytest.mark.parametrize(
    ("old_pieces", "new_pieces", "expected"),
    [
        ("AB", "NAB", "ABN"),
        ("AB", "BA", "AB"),
        ("AB", "A", "AB"),
        (["at 9:59"], ["at 10:01"], ["at 9:59"]),
        (["id fa-1b"], ["id 0c-de"], ["id fa-1b"]),
        ("12", "012", "120"),
        ("AB", "AN", "ABN"),
        ("AA", "AAA", "AAA"),
    ],
)
def test_output_outside_steps_is_stored_once(worker, old_pieces, new_pieces, expected):
    def build_emitting_body(pieces):
        def body():
            build_body(current_job().emit, pieces)()
            current_job().emit("A")

        return body

    job = resume_after_deploy(worker, build_emitting_body(old_pieces), build_emitting_body(new_pieces))
    assert worker.get_output(job["id"]) == [*expected, "A"]


def test_simulation_reports_a_call_whose_arguments_vary(jobmesh_outbox):
    bodies["body"] = lambda: echo.delay(time.monotonic())
    job = durable.simulate(plain_task, "body", resume_after_every_step=True)
    assert isinstance(job.error, durable.StepChanged)
    assert len(jobmesh_outbox.all()) == 1
