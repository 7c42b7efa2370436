"""Durable tasks can be tested with no servers."""

import pytest
from celery import Task

from apps.durable_bodies import app, async_task, bodies, calls, echo, fail, note, plain_task, retrying_task
from jobmesh import Conflict, Invalid, durable


def approve_or_refund():
    payment = durable.step("charge", note, "paid")
    try:
        approval = durable.wait_for_event("approval", timeout_seconds=100)
    except durable.Timeout:
        durable.step("refund", note, "refunded")
        raise
    durable.sleep("cool-off", seconds=60)
    return [payment, durable.run("label", echo.s(approval))]


async def approve_or_refund_async():
    return approve_or_refund()


@pytest.fixture(params=[(plain_task, approve_or_refund), (async_task, approve_or_refund_async)])
def task(request):
    task, bodies["order"] = request.param
    return task


def test_events_are_sent_and_time_is_skipped(task):
    job = durable.simulate(task, "order")
    assert job.waiting_for == {"kind": "event", "name": "approval"}
    job.send_event("approval", 7)
    job.skip(59)
    with pytest.raises(AssertionError, match="cool-off"):
        _ = job.result
    job.skip(1)
    assert job.result == ["paid", 7]
    assert [step.name for step in job.steps] == ["charge", "approval", "cool-off", "label"]
    with pytest.raises(Conflict):
        job.send_event("approval")


def test_compensated_timeout_is_replayed_only_from_a_step(task):
    job = durable.simulate(task, "order", children={"label": OSError("no paper")})
    job.skip(100)
    with pytest.raises(durable.Timeout):
        _ = job.result
    with pytest.raises(Conflict, match="from_step"):
        job.replay()
    with pytest.raises(Invalid, match="no step 'aproval'"):
        job.replay(from_step="aproval")
    job.replay(from_step="approval")
    job.send_event("approval")
    job.skip(60)
    assert (job.error.error.message, calls) == ("no paper", ["paid", "refunded"])


def test_resuming_after_every_step_exposes_code_that_is_not_safe_to_repeat(jobmesh_outbox):
    def body():
        note("outside")
        durable.step("inside", note, "inside")
        echo.delay("sent")

    bodies["body"] = body
    assert durable.simulate(plain_task, "body", resume_after_every_step=True).state == "succeeded"
    assert (calls.count("outside"), calls.count("inside")) == (3, 1)
    jobmesh_outbox.assert_submitted(echo, "sent")


def test_the_jobs_own_retries_run_out_across_suspensions():
    bodies["body"] = lambda: durable.step("call", fail, retry=durable.Retry(1))
    job = durable.simulate(retrying_task, "body")
    job.skip(3600)
    assert (job.state, len(calls)) == ("dead", 2 * 4)


def test_an_eager_call_skips_sleeps_and_a_plain_call_refuses_them():
    bodies["body"] = lambda: [
        durable.step("a", note, 1),
        durable.sleep("b", 3600),
        durable.run("c", echo.s(2)),
    ]
    assert plain_task.apply(["body"]).get() == [1, None, 2]
    with pytest.raises(RuntimeError, match=r"durable\.simulate"):
        plain_task("body")


def test_a_class_based_task_can_be_durable():
    class Waits(Task):
        name, durable = "bodies.class", True

        def run(self):
            return durable.wait_for_event("go")

    job = durable.simulate(app.register_task(Waits))
    job.send_event("go", 1)
    assert job.result == 1


def test_steps_need_a_durable_task():
    with pytest.raises(RuntimeError, match="durable=True"):
        durable.step("a", int)
    with pytest.raises(Invalid, match="did you mean 'durable'"):
        app.task(durabel=True)
