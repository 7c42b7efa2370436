"""Tasks whose annotations name types that are imported only under `TYPE_CHECKING`."""

import json
import re
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import celery
import pytest
from pydantic import AfterValidator, BaseModel

import jobmesh
import jobmesh_cli
from jobmesh.celery.batches import item_schema
from jobmesh.celery.worker.runner import CeleryRunner
from jobmesh.errors import Invalid
from jobmesh.ledger.jobs.claims import ClaimedJob
from jobmesh.runtime.execution import execute
from jobmesh.runtime.hints import Hints
from jobmesh_cli.testing.outbox import Outbox

if TYPE_CHECKING:
    from collections.abc import Iterator
    from decimal import Decimal, getcontext
    from http import HTTPMethod

    from celery import Task


def describe(day: date, amount: Decimal) -> Decimal:
    return [type(day).__name__, amount]


def describe_bound(self: Task, day: date, amount: list[Decimal] | None) -> Decimal:
    return describe(day, amount)


async def describe_async(day: date, amount: Annotated[Decimal, "net"]) -> Decimal:
    return describe(day, amount)


def describe_literal(day: date, amount: Literal[HTTPMethod.GET]):
    return describe(day, amount)


def describe_validated(day: date, amount: Annotated[str, AfterValidator(getcontext)]):
    return describe(day, amount)


TASKS = {
    "plain": (describe, {}),
    "bound": (describe_bound, {"bind": True}),
    "async": (describe_async, {}),
    "literal": (describe_literal, {}),
    "validator": (describe_validated, {}),
    "unique": (describe, {"unique": True}),
    "autoretry": (describe, {"autoretry_for": (OSError,)}),
    "durable": (describe, {"durable": True}),
}
DAY = date(2030, 1, 2)


def run_http_job(app, task, arguments, directory):
    fields = {"id": "1", "type": task.name, "args": json.dumps(arguments), "attempt": 1, "retries": 0}
    job = ClaimedJob(**dict.fromkeys(ClaimedJob.__slots__) | fields)
    outcome = execute(CeleryRunner(app, "here"), job, directory, print)
    assert outcome.kind == "succeeded", outcome.error
    return json.loads(outcome.result)


def test_stock_celery_runs_such_a_task():
    task = celery.Celery(set_as_current=False).task(describe_bound, bind=True, shared=False)
    assert task.apply((DAY, "1.5")).get() == ["date", "1.5"]


@pytest.mark.parametrize("kind", TASKS)
def test_resolvable_annotations_still_validate_and_convert(app, rows, tmp_path, kind):
    function, options = TASKS[kind]
    task = app.task(function, name="shop.describe", shared=False, **options)
    task.delay(DAY, "1.5")
    assert len(rows()) == 1
    with pytest.raises(Invalid, match="day"):
        task.delay("soon", "1.5")
    assert Hints(task.run).schema()["properties"] == {
        "day": {"type": "string", "format": "date"},
        "amount": {},
    }
    assert run_http_job(app, task, {"day": str(DAY), "amount": "1.5"}, tmp_path) == ["date", "1.5"]


def test_batched_task_converts_its_items(app, tmp_path):
    class Order(BaseModel):
        day: date

    @app.task(name="shop.import", bind=True, batch_size=5, shared=False)
    def import_orders(self: Task, orders: list[Order]) -> list[Decimal]:
        return [order.day.year for order in orders]

    assert "day" in item_schema(import_orders)["properties"]
    assert run_http_job(app, import_orders, {"day": str(DAY)}, tmp_path) == 2030


def test_lifespan_runs(app):
    events = []

    @app.lifespan
    def open_pool() -> Iterator[None]:
        events.append("enter")
        yield
        events.append("exit")

    with app.run_lifespans():
        pass
    assert events == ["enter", "exit"]


def test_outbox_matches_arguments_by_name(app):
    task = app.task(describe, name="shop.describe", shared=False)
    app._usual_gateway = outbox = Outbox()
    task.delay(DAY, "1.5")
    assert outbox.assert_submitted(task, amount="1.5").positional == [DAY, "1.5"]


def test_only_one_module_evaluates_annotations():
    pattern = re.compile(r"inspect\.(signature|getfullargspec|get_annotations)\(|get_type_hints\(")
    paths = [
        path for package in (jobmesh, jobmesh_cli) for path in Path(package.__file__).parent.rglob("*.py")
    ]
    assert [path.name for path in paths if pattern.search(path.read_text())] == ["signatures.py"]
