"""A resumption takes the same branch of a race as before, or fails with `StepChanged`."""

import asyncio

import pytest

from apps.durable_bodies import calls, note, start
from jobmesh import current_job, durable


async def respond(name, delay_seconds):
    """Return `name` after a delay that only the first attempt has."""
    await asyncio.sleep(delay_seconds if current_job().attempt == 1 else 0)
    return note(name)


def resume(worker, body):
    job = start(body)
    assert worker.drain(job)["state"] == "waiting"
    worker.send(job, "go")
    return worker.drain(job)


@pytest.mark.parametrize("cancels_loser", [True, False])
def test_first_completed_step_wins_again(worker, cancels_loser):
    winners = []

    async def body():
        delays = {"slow": 60 if cancels_loser else 0.2, "fast": 0}
        tasks = [asyncio.create_task(durable.astep(name, respond, name, delays[name])) for name in delays]
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners.append(winner.result())
        if cancels_loser:
            loser.cancel()
        await durable.wait_for_event("go")

    assert resume(worker, body)["state"] == "succeeded"
    assert (winners, calls) == (["fast", "fast"], ["fast"] if cancels_loser else ["fast", "slow"])


def test_steps_complete_in_their_stored_order(worker):
    orders = []

    async def body():
        steps = [durable.astep("fetch", respond, index, (index * 7 % 20) / 2000) for index in range(20)]
        orders.append([await step for step in asyncio.as_completed(steps)])
        await durable.wait_for_event("go")

    assert resume(worker, body)["state"] == "succeeded"
    assert orders[0] == orders[1] != sorted(orders[0])


def test_first_event_wins_again_after_the_other_has_come(worker):
    winners = []

    async def body():
        tasks = [asyncio.create_task(durable.await_event(name)) for name in ("rejected", "approved")]
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        winners.append(winner.result())
        await durable.wait_for_event("go")

    job = start(body)
    worker.drain(job)
    for name in ("approved", "rejected", "go"):
        worker.send(job, name, name)
        worker.drain(job)
    assert (worker.job(job)["state"], winners) == ("succeeded", ["approved", "approved"])


async def fall_back_after_cancellation():
    try:
        async with asyncio.timeout(0.05):
            await durable.step("primary", respond, "primary", 60)
        await durable.step("use primary", note, "use primary")
    except TimeoutError:
        await durable.step("fallback", note, "fallback")
    await durable.wait_for_event("go")


async def fall_back_without_cancellation():
    primary = asyncio.create_task(durable.astep("primary", respond, "primary", 1))
    done, _ = await asyncio.wait([primary], timeout=0.05)
    name = "use primary" if done else "fallback"
    await durable.step(name, note, name)
    await durable.wait_for_event("go")


@pytest.mark.parametrize("body", [fall_back_after_cancellation, fall_back_without_cancellation])
def test_step_that_lost_against_a_timer_fails_the_resumption(worker, body):
    error = resume(worker, body)["error"]
    assert (error["type"], "'primary'" in error["message"]) == ("StepChanged", True)
    assert "use primary" not in calls
    assert calls.count("fallback") == 1


def test_step_that_beat_its_timer_resumes(worker):
    async def body():
        async with asyncio.timeout(60):
            result = await durable.step("primary", note, "primary")
        await durable.wait_for_event("go")
        return result

    assert resume(worker, body)["result"] == "primary"
