"""`unique=True` gives equal arguments one job and unequal ones two, from Python and over HTTP."""

import random
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import pytest
from kombu.utils import json as kombu_json
from pydantic import BaseModel, Field

from harness.ledger_driver import LEASE
from jobmesh.celery.worker.versions import version_of
from jobmesh.ledger.access import clients
from jobmesh.ledger.registry import apps
from jobmesh.submission import Intake, JobRequest
from jobmesh.submission.acceptance import Submission, accept

DAY = date(2027, 1, 8)
NOON = datetime(2027, 1, 8, 12, tzinfo=UTC)
ORDER_ID = UUID("0a1b2c3d-0000-4000-8000-00000000000f")


class Color(Enum):
    RED = "red"
    BLUE = "blue"


class Order(BaseModel):
    day: date
    total: Decimal = Decimal(0)
    tags: set[str] = Field(default_factory=set)


@dataclass
class Cat:
    born: date


@dataclass
class Kitten(Cat):
    pass


@pytest.fixture(autouse=True)
def register_types(monkeypatch):
    for registry in ("_encoders", "_decoders"):
        monkeypatch.setattr(kombu_json, registry, dict(getattr(kombu_json, registry)))
    kombu_json.register_type(Color, "colour", lambda member: member.value, Color)
    kombu_json.register_type(set, "set", list, set)
    kombu_json.register_type(Order, "shop.Order", Order.model_dump, Order.model_validate)
    kombu_json.register_type(Kitten, "kitten", asdict, lambda fields: Kitten(**fields))
    kombu_json.register_type(Cat, "cat", asdict, lambda fields: Cat(**fields))


@pytest.fixture
def register_app(app, conn):
    """Return a function that registers the app's types, and returns one that submits as the API does."""

    def register_version():
        apps.register(conn, version_of(app), [app.declared_queue("shop.sync")], LEASE)
        intake, client = Intake(app.settings), clients.get(conn, "internal")
        app.on_ledger._intake.catalog.refresh(conn)

        def submit_json(*positional, **args):
            request = JobRequest(type="shop.sync", positional=list(positional), args=args)
            return accept(conn, intake, Submission(client, [request]))[0].id

        return submit_json

    return register_version


def define_task(app, hint):
    @app.task(name="shop.sync", unique=True, shared=False, typing=False)
    def sync_shop(value: hint):
        pass

    return sync_shop


# A hint, equal Python values, JSON values equal to them, and Python values that differ from all others.
CASES = [
    (date, [DAY, "2027-01-08"], ["2027-01-08"], [date(2027, 1, 9)]),
    (Any, [DAY], ["2027-01-08"], [NOON, Cat(DAY), Kitten(DAY), {"born": DAY}]),
    (
        datetime | None,
        [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
        ["2027-01-08T12:00:00.000Z", "2027-01-08T13:00:00+01:00"],
        [NOON.replace(tzinfo=None), NOON.replace(microsecond=1), None],
    ),
    (date | datetime, [NOON], ["2027-01-08T12:00:00+00:00"], [DAY]),
    (time, [time(9, 30)], ["09:30", "09:30:00.000"], [time(9, 31)]),
    (timedelta, ["PT90M"], ["PT1H30M", "PT5400S"], ["PT1H"]),
    (UUID, [ORDER_ID, ORDER_ID.hex], [str(ORDER_ID).upper()], [UUID(int=1)]),
    (Decimal | None, [Decimal("1.50"), 1.5], [1.5, "1.500", "15e-1"], [Decimal("1.5" + "0" * 40 + "1")]),
    (Decimal, [Decimal("-0.0")], [0], [Decimal("1e999999999"), Decimal("sNaN"), Decimal("Infinity")]),
    (float | str, ["1.50"], ["1.50"], ["1.5", 1.5]),
    (str, ["2027-01-08T12:00:00Z"], ["2027-01-08T12:00:00Z"], ["2027-01-08T12:00:00+00:00"]),
    (bytes, ["é".encode()], ["é"], [b"\xff", "/w==", b"\0"]),
    (float, [1, 1.0], [1, 1.0], [True, "1", 1.5, float("nan"), float("inf"), 2**53, 2**53 + 1]),
    (set[int], [{1, 2}, [2, 1, 2]], [[2, 1.0]], [{1}]),
    (list[int], [[1, 2], (1, 2)], [[1, 2]], [[2, 1], [1, 2, 2], [[1, 2]]]),
    (tuple[UUID, date], [(ORDER_ID, DAY)], [[ORDER_ID.hex, "2027-01-08"]], [(ORDER_ID, NOON)]),
    (Color, [Color.RED, "red"], ["red"], [Color.BLUE]),
    (
        list[Order] | list[int],
        [[{"day": DAY}]],
        [[{"tags": [], "total": "0.00", "day": "2027-01-08"}]],
        [[{"day": DAY, "total": 1}]],
    ),
    (Order, [Order(day=DAY, tags={"a", "b"})], [{"day": "2027-01-08", "tags": ["b", "a"]}], [Order(day=DAY)]),
    (Cat | None, [Cat(DAY)], [{"born": "2027-01-08"}], [Kitten(DAY)]),
    (dict[str, Decimal], [{"a": Decimal(1), "$from": 2}], [{"$from": "2.0", "a": 1}], [{"a": 2, "$from": 1}]),
    (Any, [{"__type__": "date", "__value__": "2027-01-08"}], [], [DAY]),
]


@pytest.mark.parametrize(("hint", "python_values", "json_values", "other_values"), CASES)
def test_equal_values_share_a_job(app, register_app, hint, python_values, json_values, other_values):
    task = define_task(app, hint)
    submit_json = register_app()
    job_ids = {task.delay(value).id for value in python_values}
    job_ids |= {submit_json(value=value) for value in json_values}
    assert len(job_ids) == 1
    assert [task.delay(value).existed for value in other_values] == [False] * len(other_values)


def test_defaults_equal_explicit_arguments(app, register_app):
    @app.task(name="shop.sync", unique=True, shared=False)
    def sync_shop(
        day: date = DAY, wait: timedelta = timedelta(1), *, ids: frozenset[int] = frozenset({1, 2})
    ):
        pass

    submit_json = register_app()
    job_ids = {sync_shop.delay().id, submit_json(), submit_json("2027-01-08", ids=[2, 1], wait="PT24H")}
    assert len(job_ids) == 1
    assert not sync_shop.delay(ids=[1]).existed


def test_keyword_does_not_hide_positional_only_argument(app):
    @app.task(name="shop.sync", unique=True, shared=False, typing=False)
    def sync_shop(name, /, **fields):
        pass

    assert [sync_shop.delay(name, name="x").existed for name in "aba"] == [False, False, True]


def test_batched_item_is_equal_by_position_and_by_name(app, register_app):
    @app.task(name="shop.sync", unique=True, shared=False, batch_size=2)
    def sync_shop(orders: list[Order]):
        pass

    submit_json = register_app()
    assert (
        sync_shop.delay({"day": DAY}).id
        == sync_shop.delay(day=DAY).id
        == submit_json(day="2027-01-08", total="0.0")
    )


def test_job_submitted_before_registration_keeps_its_key(app, register_app):
    task = define_task(app, Order)
    job_id = task.delay({"day": DAY}).id
    register_app()
    assert task.delay({"day": DAY}).id == job_id


def generate_hint(rng, depth):
    """Return a random hint, and a function that generates a Python value with one of its JSON encodings."""
    if depth and rng.random() < 0.8:
        hint, generate = generate_hint(rng, depth - 1)

        def generate_list():
            pairs = [generate() for _ in range(rng.randrange(3))]
            return [value for value, _ in pairs], [encoded for _, encoded in pairs]

        def generate_dict():
            pairs = [(key, generate()) for key in rng.sample("ab", rng.randrange(3))]
            return {key: pair[0] for key, pair in pairs}, {key: pair[1] for key, pair in reversed(pairs)}

        return rng.choice([(list[hint] | None, generate_list), (dict[str, hint], generate_dict)])
    hint, values, encoders = rng.choice(
        [
            (datetime, [NOON, NOON + timedelta(hours=1)], [str, lambda value: f"{value:%FT%T}.000Z"]),
            (Decimal, [Decimal("1.0"), Decimal(1), Decimal(10)], [str, float, "{:e}".format]),
            (UUID, [ORDER_ID, UUID(int=1)], [str, lambda value: value.hex]),
            (set[int], [{0, 8}, {8, 0}, {8}], [sorted, lambda value: sorted(value, reverse=True)]),
            (float, [1, 1.0, 2], [int, float]),
            (str, ["1", "1.0", ORDER_ID.hex, str(ORDER_ID)], [str]),
        ]
    )
    return hint, lambda: (value := rng.choice(values), rng.choice(encoders)(value))


@pytest.mark.parametrize("seed", range(12))
def test_calls_share_a_job_exactly_if_python_compares_arguments_as_equal(app, register_app, seed):
    rng, calls = random.Random(seed), []
    hint, generate = generate_hint(rng, depth=2)
    task = define_task(app, hint)
    submit_json = register_app()
    for _ in range(30):
        value, encoded = generate()
        submit, argument = rng.choice([(task.delay, value), (submit_json, encoded)])
        job_id = str(submit(argument) if rng.random() < 0.5 else submit(value=argument))
        for earlier_value, earlier_job_id in calls:
            assert (job_id == earlier_job_id) == (value == earlier_value), (hint, value, earlier_value)
        calls.append((value, job_id))
