"""Groups rows and computes aggregates, in exact decimal arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any

from jobmesh.errors import BadInput
from jobmesh.schemas.report import Aggregate, Function
from jobmesh_reports.ordering import SortKey, sequence_keys, sort_key
from jobmesh_reports.table import EXACT, MAX_SCALE, Column, Row, Table, Value, quoted, scale_of

MAX_GROUP_CELLS = 1_000_000
# A mean shows as many decimals as its column, and carries this many more.
_MEAN_EXTRA_DECIMALS = 6

LABELS: dict[Function, str] = {
    "sum": "Sum",
    "count": "Count",
    "mean": "Mean",
    "min": "Minimum",
    "max": "Maximum",
}


@dataclass(frozen=True)
class Measure:
    """Binds an aggregate to the column that it reads, and describes the column that it produces."""

    function: Function
    source: int | None
    column: Column

    @classmethod
    def of(cls, aggregate: Aggregate, table: Table) -> Measure:
        function = aggregate.function
        if aggregate.column is None:
            return cls(function, None, Column(aggregate.name or "Count", "integer", 0, grouped=True))
        at = table.position(aggregate.column, "aggregates")
        source = table.columns[at]
        column = replace(source, name=aggregate.name or f"{LABELS[function]} of {source.name}")
        if function == "count":
            return cls(function, at, Column(column.name, "integer", 0, grouped=True))
        if source.doubt:  # As text, 9 would be greater than 10.
            raise BadInput(f"the column {quoted(source.name)} has no {function}: {source.doubt}")
        if source.type == "mixed" or (function in ("sum", "mean") and not source.summable):
            raise BadInput(f"the column {quoted(source.name)} is {source.type}, so it has no {function}")
        if function == "mean" and source.numeric:
            scale = MAX_SCALE if source.scale is None else max(source.scale, 2)
            look = source.format
            if look and not look.percent:
                look = look._replace(decimals=max(look.decimals, 2))
            column = replace(column, type="decimal", scale=scale, format=look)
        return cls(function, at, replace(column, grouped=column.grouped or function in ("sum", "mean")))


class Accumulator:
    """Computes one measure over one group. As in SQL, missing values take no part."""

    __slots__ = ("count", "value")

    def __init__(self) -> None:
        self.count = 0
        self.value: Any = None

    def add(self, function: Function, value: Any) -> None:
        if value is None:
            return
        self.count += 1
        if function == "count":
            return
        if self.value is None:
            self.value = value
        elif function == "min":
            self.value = min(self.value, value, key=sort_key)
        elif function == "max":
            self.value = max(self.value, value, key=sort_key)
        elif isinstance(value, timedelta):
            self.value += value
        else:
            self.value = EXACT.add(self.value, value)

    def result(self, function: Function) -> Value:
        if function == "count":
            return Decimal(self.count)
        if function != "mean" or self.value is None:
            return self.value  # type: ignore[no-any-return]
        if isinstance(self.value, timedelta):
            return timedelta(seconds=round(self.value.total_seconds() / self.count))
        mean = EXACT.divide(self.value, self.count)
        places = scale_of(self.value) + _MEAN_EXTRA_DECIMALS
        return mean if scale_of(mean) <= places else EXACT.quantize(mean, Decimal(1).scaleb(-places))


def summarise(
    rows: Iterable[Row], keys: Sequence[int], measures: Sequence[Measure], alphabetical: bool
) -> tuple[list[Row], list[Value]]:
    """Returns a sorted row for each group, and each measure over all rows.

    Text with no order of its own is sorted if `alphabetical`, and otherwise keeps the order of the rows.
    """
    groups: dict[tuple[tuple[type, Value], ...], list[Accumulator]] = {}
    overall = [Accumulator() for _ in measures]
    for row in rows:
        key = tuple((type(row[at]), row[at]) for at in keys)  # With its type, or True would join 1.
        if (accumulators := groups.get(key)) is None:
            if len(groups) * (len(keys) + len(measures)) >= MAX_GROUP_CELLS:
                raise BadInput(f"`group_by` gives more than {len(groups):,} groups. Group more coarsely")
            accumulators = groups[key] = [Accumulator() for _ in measures]
        for measure, accumulator, total in zip(measures, accumulators, overall, strict=True):
            value = True if measure.source is None else row[measure.source]
            accumulator.add(measure.function, value)
            total.add(measure.function, value)

    def results(accumulators: list[Accumulator]) -> list[Value]:
        return [
            accumulator.result(measure.function)
            for measure, accumulator in zip(measures, accumulators, strict=True)
        ]

    orders = [_text_order([key[at][1] for key in groups], alphabetical) for at in range(len(keys))]

    def group_key(key: tuple[tuple[type, Value], ...]) -> list[SortKey]:
        return [order.get(value) or sort_key(value) for order, (_, value) in zip(orders, key, strict=True)]

    ordered = sorted(groups, key=group_key)
    return [[*(value for _, value in key), *results(groups[key])] for key in ordered], results(overall)


def _text_order(values: list[Value], alphabetical: bool) -> dict[Any, SortKey]:
    """Returns the sort keys that replace alphabetical order for a column's text, if any do."""
    labels = dict.fromkeys(value for value in values if isinstance(value, str))
    if len(labels) < len(set(values) - {None}):
        return {}
    if keys := sequence_keys(labels):
        return keys
    return {} if alphabetical else {text: (2, at) for at, text in enumerate(labels)}
