"""What the team's web app does with apps.parity. Each scenario asserts what Celery gives.

`python -m apps.parity_caller` runs the `MODULE.SCENARIO` on each line of its input, and answers with a line.
"""

import json
import math
import sys
import time
import traceback
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from uuid import uuid4

import pytest
from celery import chain, chord, exceptions, group
from celery.result import AsyncResult, GroupResult, result_from_tuple
from kombu.exceptions import EncodeError

from apps import parity as tasks
from apps.parity import FOLDER, OutOfStock, about, add, app, echo, fail, note, total
from harness.waiting import eventually

WAIT = 60


def lines(topic, count=1):
    path = FOLDER / topic
    return eventually(
        lambda: path.exists() and len(found := path.read_text().splitlines()) >= count and found
    )


def raised(result, **options):
    error = result.get(WAIT, propagate=False, **options)
    assert isinstance(error, Exception), error
    return error


def scenario_calls():
    assert add.delay(1, 2).get(WAIT) == 3
    assert add.apply_async((1,), {"y": 5}).get(WAIT) == 6
    assert total.delay([1, 2, 3]).get(WAIT) == 6
    assert app.send_task(add.name, [2], {"y": 2}).get(WAIT) == 4
    assert tasks.in_flask.delay().get(WAIT) == "shop"
    assert add(1, 1) == 2
    with pytest.raises(TypeError):
        add.delay(1)


def scenario_values():
    values = [datetime(2030, 1, 2, 3, 4, tzinfo=UTC), date(2030, 1, 2), Decimal("1.10"), uuid4(), b"\xff\x00"]
    values += [{"__type__": "order", "id": 1}, {"$from": "here"}, "nul\0", "žluť 🙂", 10**30, None, math.inf]
    assert echo.delay(*values, named=values).get(WAIT) == [values, {"named": values}]
    assert (echo.s(values) | echo.s(values))().get(WAIT) == [[[[values], {}], values], {}]
    assert echo.delay((1, 2), {1: 2}).get(WAIT) == [[[1, 2], {"1": 2}], {}]
    with pytest.raises(EncodeError):
        echo.delay(object())


def scenario_hints():
    assert tasks.sloppy.delay(count="7", when=1, tags=None).get(WAIT) == ["7", 1, None]
    assert tasks.double.delay(tasks.Order(item="pen", count=2)).get(WAIT) == {"item": "pen", "count": 4}


def scenario_routes():
    assert tasks.bulk_echo.delay().get(WAIT) == "bulk"
    assert tasks.bulk_echo.apply_async(queue="urgent").get(WAIT) == "urgent"
    assert group(tasks.limited.s(number) for number in range(3))().get(WAIT) == [0, 1, 2]


def scenario_request():
    own_id, eta = str(uuid4()), datetime.now(UTC)
    expires = eta + timedelta(hours=1)
    options = {"eta": eta, "expires": expires, "priority": 3, "time_limit": 50, "soft_time_limit": 40}
    seen = about.apply_async([1], task_id=own_id, headers={"tenant_code": "acme"}, shadow="alias", **options)
    seen = seen.get(WAIT)
    assert "@" in seen.pop("hostname")
    seen.pop("origin")
    assert [datetime.fromisoformat(seen.pop(name)) for name in ("eta", "expires")] == [eta, expires]
    assert seen == {
        **dict.fromkeys(("id", "root_id", "correlation_id"), own_id),
        **dict.fromkeys(("parent_id", "group", "group_index")),
        **{"args": [1], "kwargs": {}, "retries": 0, "timelimit": [50, 40], "priority": 3, "shadow": "alias"},
        **{"is_eager": False, "called_directly": False, "header": ["acme", "acme"], "stamp": "signal"},
    }
    parent = tasks.spawn.delay()
    child = AsyncResult(parent.get(WAIT)).get(WAIT)
    assert (child["parent_id"], child["root_id"], "@" in child["origin"]) == (parent.id, parent.id, True)
    members = group(about.s(), about.s())()
    assert [(one["group"], one["group_index"]) for one in members.get(WAIT)] == [
        (members.id, 0),
        (members.id, 1),
    ]


def scenario_timing():
    began = time.monotonic()
    assert add.apply_async((1, 1), countdown=0.5).get(WAIT) == 2
    assert time.monotonic() - began >= 0.5
    late = add.apply_async((1, 1), countdown=1, expires=0.2)
    assert isinstance(raised(late), exceptions.TaskRevokedError)
    assert late.state == "REVOKED"


def scenario_results():
    done, failed = add.delay(2, 3), fail.delay()
    with pytest.raises(OutOfStock) as caught:
        failed.get(WAIT)
    assert caught.value.args == failed.info.args == ("pens", 3)
    assert (failed.state, failed.ready(), failed.failed()) == ("FAILURE", True, True)
    assert "raise OutOfStock" in failed.traceback
    assert done.get(WAIT) == 5
    again = app.AsyncResult(done.id)
    assert (again.state, again.info, again.successful()) == ("SUCCESS", 5, True)
    assert (again.name, again.args, again.kwargs) == (add.name, [2, 3], {})
    assert again.date_done <= datetime.now(UTC)
    again.forget()
    assert (again.state, again.info, again.ready()) == ("PENDING", None, False)
    with pytest.raises(exceptions.TimeoutError):
        AsyncResult(str(uuid4())).get(0.1)
    assert tasks.unstorable.delay(topic := str(uuid4())).get(WAIT) is None
    assert lines(topic) == ["ran"]
    assert "Never call result.get()" in str(raised(tasks.wait_for_another.delay()))


def scenario_custom_states():
    result = tasks.gated.delay(gate := str(uuid4()))
    eventually(lambda: result.state == "PROCESSING")
    assert (result.info, result.ready()) == ({"progress": 50, "step": gate}, False)
    # Celery tells `on_message` nothing of a task that ended before the wait, so the wait opens the gate.
    told = []
    assert result.get(WAIT, on_message=told.append, on_interval=(FOLDER / gate).touch) == "through"
    assert told[-1]["status"] == "SUCCESS"
    skipped = tasks.give_up.delay()
    eventually(lambda: skipped.state == "SKIPPED")
    assert add.delay(0, 0).get(WAIT) == 0
    assert (skipped.state, skipped.info) == ("SKIPPED", {"why": "nothing to do"})


def scenario_retries():
    assert tasks.stubborn.delay(2).get(WAIT) == [0, 1]
    assert repr(raised(tasks.stubborn.delay(3))) == "OutOfStock('still')"
    assert tasks.flaky.delay().get(WAIT) == 1
    waiting = tasks.retry_later.delay()
    eventually(lambda: waiting.state == "RETRY")
    assert repr(waiting.info) == "OutOfStock('later')"


def scenario_time_limits():
    soft, hard = tasks.tidy_up.delay(), tasks.hang.delay()
    assert soft.get(WAIT) == "tidied"
    assert isinstance(raised(hard), exceptions.TimeLimitExceeded)


def scenario_revoke():
    waiting = note.apply_async(["never"], countdown=600)
    waiting.revoke()
    assert isinstance(raised(waiting), exceptions.TaskRevokedError)
    spared = tasks.gated.delay(gate := str(uuid4()))
    eventually(lambda: spared.state == "PROCESSING")
    spared.revoke()
    (FOLDER / gate).touch()
    assert spared.get(WAIT) == "through"
    stopped = tasks.gated.delay("shut")
    eventually(lambda: stopped.state == "PROCESSING")
    stopped.revoke(terminate=True)
    eventually(lambda: stopped.state == "REVOKED")


def scenario_signals():
    for succeed, ending in ((True, ["on_success", "task_success"]), (False, ["on_failure", "task_failure"])):
        result = tasks.watched.delay(succeed)
        assert lines(f"sent-{result.id}") == ["after_task_publish"]
        both_attempts = ["task_prerun", "task_postrun"] * 2
        assert sorted(lines(result.id, 8)) == sorted([*both_attempts, "on_retry", "task_retry", *ending])


def scenario_chains():
    result = chain(add.s(1, 1), add.s(10), add.s(100))()
    assert (result.get(WAIT), result.parent.get(WAIT), result.parent.parent.get(WAIT)) == (112, 12, 2)
    assert result_from_tuple(json.loads(json.dumps(result.as_tuple()))).parent.id == result.parent.id
    assert (add.s(1) | add.si(2, 2) | add.s(y=3)).delay(5).get(WAIT) == 7
    assert (add.s(1, 1) | (add.s(1) | add.s(1))).apply_async().get(WAIT) == 4
    last = (add.s(1, 1) | add.s(1) | about.s())()
    assert [last.get(WAIT)[name] for name in ("parent_id", "root_id")] == [
        last.parent.id,
        last.parent.parent.id,
    ]


def scenario_groups():
    result = group(add.s(number) for number in range(5)).delay(10)
    assert result.get(WAIT) == [10, 11, 12, 13, 14]
    assert (result.ready(), result.successful(), result.completed_count()) == (True, True, 5)
    result.save()
    assert GroupResult.restore(result.id).get(WAIT) == [10, 11, 12, 13, 14]
    assert group(add.s(1, 1) | add.s(1), add.s(5, 5))().get(WAIT) == [3, 10]
    assert (add.s(1, 1) | group(add.s(1), add.s(2)))().get(WAIT) == [3, 4]
    assert group([])().get(WAIT) == []
    mixed = group(add.s(1, 1), fail.s())()
    assert [type(value) for value in mixed.get(WAIT, propagate=False)] == [int, OutOfStock]
    assert mixed.failed()


def scenario_chords():
    result = chord(add.s(number, number) for number in range(5))(total.s())
    assert (result.get(WAIT), result.parent.get(WAIT)) == (20, [0, 2, 4, 6, 8])
    assert (add.s(1, 1) | group(add.s(1), add.s(2)) | total.s() | add.s(100))().get(WAIT) == 107
    assert chord([add.s(1, 1) | add.s(1), chord([add.s(1, 1), add.s(2, 2)], total.s())], echo.s())().get(
        WAIT
    ) == [
        [[3, 6]],
        {},
    ]
    twice = group(add.s(1, 1), add.s(2, 2)) | total.s() | group(add.s(1), add.s(2)) | total.s()
    assert twice().get(WAIT) == 15
    assert chord([add.s(1, 1), add.s(2, 2)], group(total.s(), echo.s()))().get(WAIT) == [6, [[[2, 4]], {}]]
    assert chord([add.s(1, 1)], add.si(4, 4))().get(WAIT) == 8
    nested = chain(chord([add.s(1, 1), add.s(2, 2)], chain(total.s(), add.s(1))), chain(add.s(1), add.s(1)))
    assert nested().get(WAIT) == 9
    assert chord([], total.s())().get(WAIT) == 0


def scenario_maps():
    assert add.starmap([(1, 1), (2, 2)]).delay().get(WAIT) == [2, 4]
    assert total.map([[1, 2], [3]]).delay().get(WAIT) == [3, 3]
    assert add.chunks([(number, 1) for number in range(5)], 2)().get(WAIT) == [[1, 2], [3, 4], [5]]


def scenario_failures_in_a_canvas():
    result = (add.s(1, 1) | fail.s() | add.s(1) | add.s(1))()
    with pytest.raises(OutOfStock):
        result.get(WAIT)
    assert repr(raised(AsyncResult(result.id))) == "OutOfStock('pens', 3)"
    topic = str(uuid4())
    body = chord([add.s(1, 1), fail.s(), fail.s()], total.s().on_error(tasks.note_failure.s(topic)))()
    error = raised(AsyncResult(body.id))
    assert isinstance(error, exceptions.ChordError)
    assert "raised OutOfStock('pens', 3)" in str(error)
    assert lines(topic) == [f"ChordError in {body.id}"]


def scenario_a_chords_errback_waits_for_every_member():
    gate, topic = str(uuid4()), str(uuid4())
    body = chord([fail.s(), tasks.gated.s(gate)], total.s()).on_error(tasks.note_failure.s(topic))()
    raised(body.parent[0])
    eventually(lambda: body.parent[1].state == "PROCESSING")
    assert add.delay(1, 1).get(WAIT) == 2  # An errback that was due would have had the free slot before it.
    early = (FOLDER / topic).exists()
    (FOLDER / gate).touch()
    assert (early, lines(topic)) == (False, [f"ChordError in {body.id}"])


def scenario_a_nested_chords_errback_runs_once():
    def nested():
        return chord([chord([fail.s(), add.s(1, 1)], total.s()), add.s(1, 1)], total.s())

    def in_a_row():
        return group(fail.s(), add.s(1, 1)) | total.s() | group(add.s(1), add.s(2)) | total.s()

    for canvas in (nested, in_a_row):
        canvas().on_error(tasks.note_failure.s(topic := str(uuid4())))()
        lines(topic)
        assert (add.s(1, 1) | add.s(1))().get(WAIT) == 3  # Gives a second one its turn.
        assert [line.split()[0] for line in lines(topic)] == ["ChordError"]


def scenario_a_call_that_expires_can_be_repeated():
    task_id = str(uuid4())
    first, second = (about.apply_async(task_id=task_id, expires=600) for _ in range(2))
    assert first.get(WAIT)["id"] == second.get(WAIT)["id"] == task_id


def scenario_links():
    linked, old_style, new_style, unused = (str(uuid4()) for _ in range(4))
    add.apply_async((1, 2), link=tasks.note_result.s(linked), link_error=note.si(unused))
    failed = fail.apply_async(link_error=[tasks.note_result.s(old_style), tasks.note_failure.s(new_style)])
    assert lines(linked) == ["3"]
    assert lines(old_style) == [repr(failed.id)]
    assert lines(new_style) == [f"OutOfStock in {failed.id}"]
    in_chain = (add.s(1, 1) | fail.s() | add.s(1)).on_error(tasks.note_failure.s(topic := str(uuid4())))()
    assert lines(topic) == [f"OutOfStock in {in_chain.parent.id}"]
    assert not (FOLDER / unused).exists()


def scenario_schedules():
    assert lines("beat", 2)
    assert lines("periodic", 2)


def scenario_inspect():
    result = tasks.gated.delay(gate := str(uuid4()))
    eventually(lambda: result.state == "PROCESSING")
    inspect = app.control.inspect(timeout=WAIT, limit=1)
    # A task can report its state before Celery's worker has heard that it began.
    (active,) = eventually(lambda: result.id in str(reply := inspect.active()) and reply).values()
    (FOLDER / gate).touch()
    assert [(one["name"], one["args"]) for one in active if one["id"] == result.id] == [
        (tasks.gated.name, [gate])
    ]
    (registered,) = inspect.registered().values()
    assert {add.name, f"{tasks.limited.name} [rate_limit=50/s]"} <= set(registered)
    (queues,) = inspect.active_queues().values()
    assert {"bulk", "urgent"} < {queue["name"] for queue in queues}
    (stats,) = inspect.stats().values()
    assert (stats["pool"]["max-concurrency"], stats["total"][tasks.gated.name] > 0) == (2, True)


def scenario_eager():
    app.conf.task_always_eager = True
    try:
        assert (add.s(1, 1) | group(add.s(1), add.s(2)) | total.s())().get() == 7
        assert tasks.stubborn.delay(1).get() == [0]
        assert isinstance(fail.delay().result, OutOfStock)
    finally:
        app.conf.task_always_eager = False


if __name__ == "__main__":
    for line in sys.stdin:
        module, name = line.strip().split(".")
        try:
            getattr(import_module(f"apps.{module}"), f"scenario_{name}")()
        except Exception, pytest.fail.Exception:
            print(json.dumps(traceback.format_exc()), flush=True)
        else:
            print(json.dumps(None), flush=True)
