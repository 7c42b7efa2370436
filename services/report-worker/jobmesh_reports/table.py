"""Defines the typed table that every reader returns and every writer takes."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Context, Decimal
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize
from uuid import uuid4

from jobmesh.errors import BadInput
from jobmesh.schemas.table import ColumnInfo, ColumnType, Findings

Value = str | Decimal | bool | date | time | timedelta | None
Row = Sequence[Value]

# Wider than any sum of the numbers that the readers accept, so arithmetic never rounds.
EXACT = Context(prec=2000)
# A spreadsheet keeps this many digits of a number.
FLOAT_DIGITS = 15
# Numbers with more decimals than this are measurements, which padding with zeros would only clutter.
MAX_SCALE = 6
BATCH_CELLS = 50_000


class NumberFormat(NamedTuple):
    """Describes how a workbook shows a number."""

    decimals: int
    grouped: bool
    percent: bool
    """The workbook shows the number times 100, with a percent sign."""
    currency: str
    currency_last: bool

    def with_currency(self, digits: str) -> str:
        if not self.currency:
            return digits
        if self.currency_last:
            return f"{digits} {self.currency}"
        space = " " * self.currency.rstrip(".").isalpha()
        return f"{'-' * digits.startswith('-')}{self.currency}{space}{digits.lstrip('-')}"


class Formatted(Decimal):
    """A number from a workbook, which remembers its cell's format. Arithmetic on it gives a plain Decimal."""

    __slots__ = ("format",)
    format: NumberFormat

    def __reduce__(self) -> tuple[Any, ...]:
        return Formatted, (str(self),), (None, {"format": self.format})


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType = "text"
    scale: int | None = None
    """How many decimals its numbers show. None shows each as it is."""
    unit: str | None = None
    grouped: bool = False
    """Its numbers show thousands separators, which a year or an id must not."""
    doubt: str | None = None
    """Why a column that looks like numbers or dates was not read as such."""
    format: NumberFormat | None = None
    """How the workbook shows the column's numbers. Its sums are shown the same way."""

    @property
    def numeric(self) -> bool:
        return self.type in ("integer", "decimal")

    @property
    def summable(self) -> bool:
        return self.numeric or self.type == "duration"

    def info(self) -> ColumnInfo:
        return ColumnInfo(name=self.name, type=self.type, unit=self.unit)


@dataclass
class Table:
    columns: list[Column]
    row_count: int
    rows: Callable[[], Iterable[Row]]
    """Each call goes through the rows afresh, so that no writer needs them all in memory."""
    findings: Findings = field(default_factory=Findings)

    def position(self, name: str, argument: str) -> int:
        return position([column.name for column in self.columns], name, argument)


class Spool[T]:
    """Keeps rows on disk in batches, so that a large table needs little memory."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid4().hex}.spool"
        self._path.touch()
        self.count = 0

    def add(self, batch: list[T]) -> None:
        with self._path.open("ab") as file:
            pickle.dump(batch, file)
        self.count += len(batch)

    def keep(self, wanted: Callable[[T], bool]) -> None:
        kept: Spool[T] = Spool(self._path.parent)
        for batch in self.batches():
            if batch := list(filter(wanted, batch)):
                kept.add(batch)
        kept._path.replace(self._path)
        self.count = kept.count

    def batches(self) -> Iterator[list[T]]:
        with self._path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def __iter__(self) -> Iterator[T]:
        for batch in self.batches():
            yield from batch


def find(names: Sequence[str], wanted: str) -> int | None:
    """Returns the index of an exact match, or else of the only name that differs in case or spacing."""
    if wanted in names:
        return names.index(wanted)
    loose = [index for index, name in enumerate(names) if _normalized(name) == _normalized(wanted)]
    return loose[0] if len(loose) == 1 else None


def _normalized(name: str) -> list[str]:
    return normalize("NFC", name).casefold().split()


def position(names: Sequence[str], wanted: str, argument: str) -> int:
    index = find(names, wanted)
    if index is None:
        raise BadInput(f"`{argument}`: there is no column {quoted(wanted)}. The columns are {listing(names)}")
    return index


def unique(names: Iterable[str]) -> list[str]:
    """Names the unnamed columns, and adds a number to each repeated name."""
    given = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    taken = set(given)
    result: dict[str, None] = {}
    for name in given:
        free, number = name, 1
        while free in result or (number > 1 and free in taken):
            number += 1
            free = f"{name}_{number}"
        result[free] = None
    return list(result)


def plain(value: Value) -> str:
    """Writes a value as text for programs to read: all its digits, no separators, and ISO dates."""
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}:{str(rest).partition(':')[2]}"
    return "" if value is None else value.isoformat()


def scale_of(number: Decimal) -> int:
    return max(0, -int(number.as_tuple().exponent))


def quoted(value: Value) -> str:
    text = plain(value)
    return repr(text if len(text) <= 60 else text[:60] + "…")


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - 60} more" if len(names) > 60 else ""
    return ", ".join(map(quoted, names[:60])) + more
