"""A replay or a retry resumes at the failure that ended the attempt, unless steps have compensated for it."""

import asyncio

import pytest
from celery import current_task
from celery.exceptions import SoftTimeLimitExceeded

from apps.durable_bodies import (
    bodies,
    calls,
    echo,
    fail,
    fail_once,
    fails_at_first,
    note,
    plain_task,
    retrying_task,
    start,
)
from harness.ledger_driver import finish
from jobmesh import Conflict, current_job, durable
from jobmesh.ledger.durable.replay import from_step
from jobmesh.ledger.history.audit import ON_THE_DATABASE
from jobmesh.ledger.jobs import bulk, replay
from jobmesh.ledger.jobs.listing import JobFilter


def run_through_retries(worker, job):
    while worker.drain(job)["state"] in ("retrying", "waiting"):
        worker.skip(1000)
    return worker.job(job)


def replay_and_run(worker, job):
    replay.replay_job(worker.conn, job.id)
    return run_through_retries(worker, job)


def announce(message):
    echo.delay(message)
    current_job().emit(message)


def charge_and_announce():
    announce("ordered")
    try:
        durable.step("charge", fail_once, "charge")
    except durable.StepFailed:
        announce("payment failed")
        raise
    announce("receipt")
    durable.sleep("resume once more", 1)
    announce("shipped")


@pytest.mark.parametrize("resumption", ["replay", "retry", "from_step"])
def test_calls_and_output_after_a_forgotten_failure_hide_no_later_ones(worker, resumption):
    bodies["body"] = charge_and_announce
    job = retrying_task.delay("body") if resumption == "retry" else start(charge_and_announce)
    worker.drain(job)
    if resumption == "replay":
        replay.replay_job(worker.conn, job.id)
    elif resumption == "from_step":
        from_step(worker.conn, job.id, "charge", 1, {})
    assert run_through_retries(worker, job)["state"] == "succeeded"
    expected = ["ordered", "payment failed", "receipt", "shipped"]
    assert worker.get_output(job) == [call for call in calls if call != "charge"] == expected


def test_second_failure_repeats_the_calls_and_output_of_its_handler(worker):
    def body():
        announce("ordered")
        try:
            durable.step("charge", fail, "charge")
        finally:
            announce("payment failed")

    job = start(body)
    worker.drain(job)
    replay_and_run(worker, job)
    expected = ["ordered", "payment failed", "payment failed"]
    assert worker.get_output(job) == [call for call in calls if call != "charge"] == expected


def test_call_that_handled_an_error_of_the_task_is_forgotten(worker):
    def body():
        try:
            fail_once("outside a step")
        except ValueError:
            announce("failed")
            raise
        announce("done")

    job = start(body)
    worker.drain(job)
    assert replay_and_run(worker, job)["state"] == "succeeded"
    assert (
        worker.get_output(job) == [call for call in calls if call != "outside a step"] == ["failed", "done"]
    )


@pytest.mark.parametrize("send_invoice", [echo.delay, lambda value: durable.step("invoice", note, value)])
def test_retry_inside_an_except_block_does_not_run_the_handled_step_again(worker, send_invoice):
    def confirm_invoice():
        if not current_task.request.retries:
            raise current_task.retry(countdown=1)

    def body():
        try:
            return durable.step("card", fail_once, "card")
        except durable.StepFailed:
            send_invoice("invoice")
            durable.step("confirm", confirm_invoice)
            return "invoiced"

    assert (run_through_retries(worker, start(body))["result"], calls) == ("invoiced", ["card", "invoice"])


def raise_explicitly(failure):
    raise LookupError from failure


def raise_implicitly(failure):
    raise LookupError


@pytest.mark.parametrize(
    ("raise_error", "state"), [(raise_explicitly, "succeeded"), (raise_implicitly, "dead")]
)
def test_replay_forgets_only_an_explicit_cause(worker, raise_error, state):
    def body():
        try:
            durable.step("card", fail_once, "card")
        except durable.StepFailed as failure:
            raise_error(failure)

    job = start(body)
    worker.drain(job)
    assert replay_and_run(worker, job)["state"] == state


@pytest.mark.parametrize("passes_exc", [True, False])
def test_except_block_that_only_retries_runs_the_step_again(worker, passes_exc):
    def body():
        try:
            return durable.step("card", fail_once, "card")
        except durable.StepFailed as failure:
            raise current_task.retry(exc=failure if passes_exc else None, countdown=1)  # noqa: B904

    assert run_through_retries(worker, start(body))["result"] == "card"


def test_cleanup_step_waits_for_the_retry(worker):
    def body():
        try:
            if not current_task.request.retries:
                raise current_task.retry(countdown=1)
            durable.step("work", note, "work")
        finally:
            durable.step("unlock", note, "unlock")

    assert (run_through_retries(worker, start(body))["state"], calls) == ("succeeded", ["work", "unlock"])


def build_trip(book_car):
    def book_trip():
        try:
            return [durable.step("flight", note, "flight"), book_car()]
        except Exception:
            durable.step("cancel flight", note, "cancel flight")
            raise

    return book_trip


def exceed_time_limit_once():
    if "car" not in calls:
        raise SoftTimeLimitExceeded(note("car"))
    return note("car")


CAR_BOOKINGS = {
    "step": lambda: durable.step("car", fail_once, "car"),
    "child": lambda: durable.run("car", fails_at_first.s("car")),
    "time limit": lambda: durable.step("car", exceed_time_limit_once),
    "time limit in own code": exceed_time_limit_once,
    "own code": lambda: fail_once("car"),
}


@pytest.mark.parametrize("booking", CAR_BOOKINGS)
def test_compensated_job_is_replayed_only_from_a_step(worker, booking):
    job = start(build_trip(CAR_BOOKINGS[booking]))
    assert worker.drain(job)["state"] == "dead"
    with pytest.raises(Conflict, match="from_step"):
        replay.replay_job(worker.conn, job.id)
    bulk.apply(worker.conn, ON_THE_DATABASE, "replay", JobFilter(type="bodies.plain"))
    assert (worker.drain(job)["state"], calls) == ("dead", ["flight", "car", "cancel flight"])
    from_step(worker.conn, job.id, "flight", 1, {})
    assert (worker.drain(job)["result"], calls[3:]) == (["flight", "car"], ["flight", "car"])


def test_replay_of_a_failed_child_does_not_resume_its_compensated_parent(worker):
    job = start(build_trip(CAR_BOOKINGS["child"]))
    worker.drain(job)
    replay.replay_jobs(worker.conn, worker.children(job))
    assert worker.drain(job)["state"] == "dead"


def test_replay_from_the_compensation_keeps_the_failure(worker):
    job = start(build_trip(CAR_BOOKINGS["step"]))
    worker.drain(job)
    from_step(worker.conn, job.id, "cancel flight", 1, {})
    assert (worker.drain(job)["state"], calls[3:]) == ("dead", ["cancel flight"])


@pytest.mark.parametrize(
    ("booking", "error_type"),
    [("step", "StepFailed"), ("time limit", "SoftTimeLimitExceeded"), ("own code", "StepChanged")],
)
def test_retry_of_a_compensated_job_never_succeeds(worker, booking, error_type):
    def body():
        try:
            build_trip(CAR_BOOKINGS[booking])()
        except Exception as error:
            raise current_task.retry(exc=error, countdown=1) from None

    job = start(body)
    assert run_through_retries(worker, job)["error"]["type"] == error_type
    assert calls == ["flight", "car", "cancel flight"]
    assert "from_step" in replay.get_refusal(worker.conn, job.id)


@pytest.mark.parametrize(
    ("booking", "error_type"),
    [("time limit", "SoftTimeLimitExceeded"), ("time limit in own code", "StepChanged")],
)
def test_time_limit_stays_in_effect_while_the_compensation_waits(worker, booking, error_type):
    def body():
        try:
            return [durable.step("flight", note, "flight"), CAR_BOOKINGS[booking]()]
        except Exception:
            durable.run("cancel flight", echo.s("cancel flight"))
            raise

    job = start(body)
    assert (worker.drain(job)["error"]["type"], calls) == (error_type, ["flight", "car", "cancel flight"])
    assert "from_step" in replay.get_refusal(worker.conn, job.id)
    from_step(worker.conn, job.id, "flight", 1, {})
    assert worker.drain(job)["result"] == ["flight", "car"]


def test_fallback_for_a_time_limit_is_kept_after_a_crash(worker):
    def body():
        try:
            return CAR_BOOKINGS["time limit"]()
        except SoftTimeLimitExceeded:
            return durable.step("train", note, "train")

    job = start(body)
    claimed = worker.claim(job)
    worker.execute(claimed)
    finish(worker.conn, claimed, "lost")
    assert (worker.drain(job)["result"], calls) == ("train", ["car", "train"])


def test_step_runs_again_after_a_time_limit_that_no_step_followed(worker):
    def body():
        try:
            return CAR_BOOKINGS["time limit"]()
        except SoftTimeLimitExceeded:
            durable.sleep("back off", 1)
            raise

    assert run_through_retries(worker, start(body))["result"] == "car"


def raise_retry(failure):
    raise current_task.retry(countdown=1)


@pytest.mark.parametrize("raise_error", [raise_implicitly, raise_retry])
def test_own_error_counts_as_compensated_whatever_its_handler_raises(worker, raise_error):
    def body():
        try:
            return build_trip(CAR_BOOKINGS["own code"])()
        except ValueError as error:
            raise_error(error)

    job = start(body)
    assert (run_through_retries(worker, job)["state"], calls) == ("dead", ["flight", "car", "cancel flight"])
    assert "from_step" in replay.get_refusal(worker.conn, job.id)


def test_call_before_a_bare_retry_for_an_own_error_is_forgotten(worker):
    def body():
        try:
            fail_once("request")
        except ValueError as error:
            echo.delay("failed")
            raise_retry(error)
        echo.delay("receipt")

    assert run_through_retries(worker, start(body))["state"] == "succeeded"
    assert calls == ["request", "failed", "request", "receipt"]


def charge_all_and_report():
    failures = []
    for customer in "AB":
        try:
            if customer == "A":
                durable.step("charge", fail_once, "charge A")
        except durable.StepFailed as failure:
            failures.append(failure)
        else:
            echo.delay(f"receipt {customer}")
    echo.delay(f"{len(failures)} failed")
    if failures:
        raise failures[0]
    durable.sleep("resume once more", 1)


def test_replay_does_not_repeat_calls_that_followed_a_failure_outside_its_handler(worker):
    job = start(charge_all_and_report)
    worker.drain(job)
    assert replay_and_run(worker, job)["state"] == "succeeded"
    assert calls == ["charge A", "receipt B", "1 failed", "charge A", "receipt A", "0 failed"]


def test_simulated_replay_does_not_repeat_those_calls(jobmesh_outbox):
    bodies["body"] = charge_all_and_report
    job = durable.simulate(plain_task, "body")
    job.replay()
    job.skip(1)
    assert (job.state, len(jobmesh_outbox.all())) == ("succeeded", 4)


def test_replay_resumes_a_compensation_that_failed(worker):
    def body():
        try:
            durable.step("car", fail_once, "car")
        except durable.StepFailed:
            durable.step("cancel", fail_once, "cancel")
            raise

    job = start(body)
    worker.drain(job)
    assert "'car' failed" in replay_and_run(worker, job)["error"]["message"]
    assert calls == ["car", "cancel", "cancel"]


async def run_branch(name, semaphore):
    async with semaphore:
        await durable.astep(f"first {name}", fail_once if name == "B" else note, name)
        return await durable.astep(f"second {name}", note, name.lower())


async def gather_branches():
    semaphore = asyncio.Semaphore(2)
    return await asyncio.gather(*(run_branch(name, semaphore) for name in "ABCD"))


async def gather_branches_to_their_end():
    semaphore = asyncio.Semaphore(2)
    results = await asyncio.gather(*(run_branch(name, semaphore) for name in "ABCD"), return_exceptions=True)
    if errors := [result for result in results if isinstance(result, Exception)]:
        raise ExceptionGroup("branches failed", errors)
    return results


@pytest.mark.parametrize("body", [gather_branches, gather_branches_to_their_end])
def test_steps_of_other_coroutines_are_no_compensation(worker, body):
    job = start(body)
    assert worker.drain(job)["state"] == "dead"
    assert replay_and_run(worker, job)["result"] == list("abcd")
    assert calls.count("B") == 2


def test_steps_that_a_task_group_cancelled_run_after_a_replay(worker):
    async def sleep_in_first_attempt():
        await asyncio.sleep(0 if current_job().attempt > 1 else 60)
        return note("slow")

    async def body():
        try:
            async with asyncio.TaskGroup() as tasks:
                slow = tasks.create_task(durable.astep("slow", sleep_in_first_attempt))
                tasks.create_task(durable.astep("fails", fail_once, "B"))
        except ExceptionGroup:
            await durable.sleep("back off", 1)
            raise
        return slow.result()

    job = start(body)
    assert (run_through_retries(worker, job)["state"], calls) == ("dead", ["B"])
    assert replay_and_run(worker, job)["result"] == "slow"


def test_gathered_compensation_prevents_a_replay(worker):
    async def cancel(name):
        await durable.astep(f"cancel {name}", note, name)

    async def body():
        try:
            await asyncio.gather(
                durable.astep("car", fail_once, "car"), durable.astep("hotel", note, "hotel")
            )
        except durable.StepFailed:
            await asyncio.gather(cancel("hotel"), cancel("flight"))
            raise

    job = start(body)
    worker.drain(job)
    assert "from_step" in replay.get_refusal(worker.conn, job.id)
