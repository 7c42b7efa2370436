"""Draws bar and line charts."""

import math
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import groupby

from jobmesh_reports.plot import MAX_BARS, Plot, largest, number, thinned
from jobmesh_reports.table import Column, Row, Value
from jobmesh_reports.writing import style
from jobmesh_reports.writing.pdf.canvas import SMALL, Canvas, TextStyle

_HEIGHT = 170.0
_MAX_VERTICAL_BARS = 16
_MAX_DOTS = 40
_LABEL = replace(SMALL, colour=style.INK)
_LEGEND = TextStyle(8.5, bold=True)


@dataclass
class _Axis:
    """Holds the round tick values that cover the data."""

    ticks: list[Decimal]
    column: Column

    @classmethod
    def over(cls, values: list[float], column: Column) -> _Axis:
        low, high = min(values, default=0), max(values, default=0)
        rough = Decimal(f"{(high - low or abs(high) or 1) / 5:.3g}")
        steps = (Decimal(factor).scaleb(rough.adjusted()) for factor in (1, 2, 5, 10))
        step = max(
            next(step for step in steps if step >= rough), Decimal(column.type == "integer")
        ).normalize()
        first = math.floor(Decimal(str(low)) / step)
        last = max(first + 1, math.ceil(Decimal(str(high)) / step))
        if look := column.format:  # Ticks need only as many decimals as their step has.
            decimals = max(0, -step.adjusted() - 2 * look.percent)
            column = replace(column, format=look._replace(decimals=decimals, grouped=True))
        return cls(
            [step * index for index in range(first, last + 1)], replace(column, scale=None, grouped=True)
        )

    def share(self, value: float | Decimal) -> float:
        return float((Decimal(value) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]))

    def label(self, tick: Decimal) -> str:
        return text if len(text := style.shown(tick, self.column)) < 22 else f"{tick:.3g}"


class Chart:
    def __init__(self, canvas: Canvas, plot: Plot) -> None:
        self._canvas, self._table, self._plot = canvas, plot.table, plot
        self._series = list(zip(plot.y, style.SERIES, strict=False))

    def draw(self) -> None:
        table, plot = self._table, self._plot
        if plot.type == "line":
            self._legend("")
            self._lines(thinned(table.rows(), table.row_count, plot.y))
            return
        # All the bars must fit one page, also in landscape.
        limit = min(MAX_BARS, int((self._canvas.room - 70) / self._bar_pitch))
        if table.row_count > limit:
            self._legend(f"The {limit} largest of {table.row_count:,}")
            self._horizontal_bars(largest(table.rows(), plot.y[0])[:limit])
            return
        self._legend("")
        rows = list(table.rows())
        slot = (self._canvas.span - 60) / len(rows)
        fits = all(_LABEL.width(self._label(row)) < slot - 4 for row in rows)
        (self._vertical_bars if fits and len(rows) <= _MAX_VERTICAL_BARS else self._horizontal_bars)(rows)

    @property
    def _bar_pitch(self) -> float:
        return 4 + 9 * len(self._series)

    def _label(self, row: Row) -> str:
        parts = (style.shown(row[at], self._table.columns[at]) or "(empty)" for at in self._plot.x)
        return _LABEL.shorten(" / ".join(parts), self._canvas.span / 3)

    def _figure(self, row: Row, at: int) -> str:
        return SMALL.shorten(style.shown(row[at], self._table.columns[at]), 100)

    def _axis(self, rows: list[Row], from_zero: bool) -> _Axis:
        values = [value for row in rows for at in self._plot.y if (value := number(row, at)) is not None]
        columns = [self._table.columns[at] for at in self._plot.y]
        unit = columns[0].unit if len({column.unit for column in columns}) == 1 else None
        whole = all(column.type == "integer" for column in columns)
        look = columns[0].format if len({column.format for column in columns}) == 1 else None
        column = Column("", "integer" if whole else "decimal", unit=unit, format=look)
        return _Axis.over(values + [0] * from_zero, column)

    def _legend(self, remark: str) -> None:
        canvas, x = self._canvas, self._canvas.left
        for at, colour in self._series:
            name = _LEGEND.shorten(self._table.columns[at].name, (canvas.span - 120) / len(self._series) - 24)
            canvas.box(x, canvas.y + 0.5, 7, 7, colour)
            canvas.text(x + 11, canvas.y, name, _LEGEND.directed(name))
            x += _LEGEND.width(name) + 24
        canvas.text(canvas.right, canvas.y + 1, remark, SMALL, "right")
        canvas.y += 24

    def _grid(self, axis: _Axis) -> float:
        """Draws the value axis of a vertical chart, and returns the left edge of its plot."""
        canvas = self._canvas
        left = canvas.left + max(SMALL.width(axis.label(tick)) for tick in axis.ticks) + 6
        for tick in axis.ticks:
            y = self._y(axis, tick)
            # A box, because lines are drawn over the bars.
            canvas.box(left, y - 0.25, canvas.right - left, 0.5, style.RULE if tick else style.MUTED)
            canvas.text(left - 6, y - SMALL.size / 2, axis.label(tick), SMALL, "right")
        return left

    def _y(self, axis: _Axis, value: float | Decimal) -> float:
        return self._canvas.y + _HEIGHT * (1 - axis.share(value))

    def _vertical_bars(self, rows: list[Row]) -> None:
        canvas, axis = self._canvas, self._axis(rows, from_zero=True)
        left, zero = self._grid(axis), self._y(axis, 0)
        slot = (canvas.right - left) / len(rows)
        width = min(56, slot * 0.7 / len(self._series))
        room = slot if len(self._series) == 1 else width
        figures = all(SMALL.width(self._figure(row, at)) < room for row in rows for at in self._plot.y)
        for index, row in enumerate(rows):
            middle, label = left + slot * (index + 0.5), self._label(row)
            canvas.text(middle, canvas.y + _HEIGHT + 7, label, _LABEL.directed(label), "center")
            for place, (at, colour) in enumerate(self._series):
                if (value := number(row, at)) is not None:
                    x, y = middle + width * (place - len(self._series) / 2), self._y(axis, value)
                    canvas.box(x, min(y, zero), width - 1, abs(y - zero), colour)
                    if figures:
                        canvas.text(x + width / 2, min(y, zero) - 10, self._figure(row, at), _LABEL, "center")
        canvas.y += _HEIGHT + 32

    def _horizontal_bars(self, rows: list[Row]) -> None:
        canvas, axis = self._canvas, self._axis(rows, from_zero=True)
        left = canvas.left + max(_LABEL.width(self._label(row)) for row in rows) + 8
        figure = max(SMALL.width(self._figure(row, at)) for row in rows for at in self._plot.y)
        span = canvas.right - left - figure - 6
        zero = left + span * axis.share(0)
        top = canvas.y = canvas.y - 6
        for row in rows:
            label = self._label(row)
            canvas.text(left - 8, canvas.y + self._bar_pitch / 2 - 4, label, _LABEL.directed(label), "right")
            for place, (at, colour) in enumerate(self._series):
                if (value := number(row, at)) is not None:
                    x, y = left + span * axis.share(value), canvas.y + 2 + 9 * place
                    canvas.box(min(x, zero), y, abs(x - zero), 8.5, colour)
                    canvas.text(max(x, zero) + 4, y + 0.5, self._figure(row, at), SMALL)
            canvas.y += self._bar_pitch
        canvas.line([(zero, top), (zero, canvas.y)], style.MUTED)
        canvas.y += 18

    def _lines(self, numbered: list[tuple[int, Row]]) -> None:
        """Draws the lines. Dates and numbers are placed to scale, and anything else evenly in row order."""
        canvas, x = self._canvas, self._plot.x
        scaled = [(place, row) for _, row in numbered if (place := _on_scale(row[x[0]])) is not None]
        to_scale = len(x) == 1 and scaled and self._table.columns[x[0]].type != "mixed"
        placed = (
            sorted(scaled, key=lambda pair: pair[0]) if to_scale else [(float(n), r) for n, r in numbered]
        )
        axis = self._axis([row for _, row in placed], from_zero=False)
        left = self._grid(axis) + 10
        first, extent = placed[0][0], placed[-1][0] - placed[0][0]
        span = canvas.right - 10 - left
        points = [(left + span * ((place - first) / extent if extent else 0.5), row) for place, row in placed]
        self._label_line(points)
        for at, colour in self._series:
            values = [(x, number(row, at)) for x, row in points]
            for _, run in groupby(values, key=lambda pair: pair[1] is None):  # A missing value leaves a gap.
                path = [(x, self._y(axis, value)) for x, value in run if value is not None]
                if len(path) > 1:
                    canvas.line(path, colour, 1.4 if len(points) < 200 else 0.7)
                for point in path if len(points) <= _MAX_DOTS or len(path) == 1 else []:
                    canvas.line([point, (point[0] + 0.01, point[1])], colour, 4)
        canvas.y += _HEIGHT + 32

    def _label_line(self, points: list[tuple[float, Row]]) -> None:
        canvas, free_from = self._canvas, 0.0
        base = canvas.y + _HEIGHT
        for x, row in points:
            half = _LABEL.width(label := self._label(row)) / 2
            middle = min(max(x, canvas.left + half), canvas.right + 20 - half)
            if middle - half >= free_from:
                canvas.line([(x, base), (x, base + 3)], style.MUTED)
                canvas.text(middle, base + 7, label, _LABEL.directed(label), "center")
                free_from = middle + half + (12 if len(points) <= _MAX_DOTS else 30)


def _on_scale(value: Value) -> float | None:
    if isinstance(value, datetime):
        since = value.replace(tzinfo=None) - datetime.min - (value.utcoffset() or timedelta())  # noqa: DTZ901
        return since / timedelta(days=1) + 1
    return value.toordinal() if isinstance(value, date) else number([value], 0)
