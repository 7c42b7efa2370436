"""Shares a page's width among columns, and splits those that don't fit into further groups."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobmesh_reports.writing import style
from jobmesh_reports.writing.pdf.canvas import BODY, TextStyle, is_rtl

PADDING = 6.0
HEADING = TextStyle(8.5, style.WHITE, bold=True)
TOTAL = TextStyle(8.5, bold=True)

_MAX_WORD = 120.0
_MAX_UNBROKEN = 170.0
_MAX_HEADING_LINES = 6
_MAX_LEAST = 300.0
# Narrower than this, running text wraps after every word.
_PROSE = 110.0
_WORD_SAMPLE = 200


@dataclass
class PrintedColumn:
    """Holds a column's text, ready to print, and the widths that it needs."""

    heading: str
    cells: Sequence[str]
    totals: Sequence[str]
    right: bool
    min_width: float
    """The narrowest that it can be and still read well."""
    full_width: float
    """The width at which nothing wraps."""

    @classmethod
    def of(cls, heading: str, cells: Sequence[str], totals: Sequence[str], kind: str) -> PrintedColumn:
        distinct = set(cells)
        BODY.metrics.measure("".join(distinct))
        widest = max((BODY.width(line) for text in distinct for line in text.split("\n")), default=0)
        total = max(map(TOTAL.width, totals), default=0)
        if kind in ("text", "mixed"):
            longest = sorted(distinct, key=lambda text: (len(text), text))[-_WORD_SAMPLE:]
            word = max(map(BODY.metrics.longest_word, longest), default=0) * BODY.size
            min_width = max(min(word, _MAX_WORD), min(widest, _PROSE))
        else:
            min_width = min(widest, _MAX_UNBROKEN)
        title = HEADING.width(heading)
        title_word = min(HEADING.metrics.longest_word(heading) * HEADING.size, _MAX_WORD)
        min_width = max(
            min_width, min(total, _MAX_UNBROKEN), title_word, min(title / _MAX_HEADING_LINES, _MAX_LEAST)
        )
        min_width = max(min_width, 2 * BODY.size)
        right = kind in ("integer", "decimal", "duration") or sum(map(is_rtl, distinct)) * 2 > len(distinct)
        full_width = max(min_width, widest, total, title)
        return cls(heading, cells, totals, right, min_width + 2 * PADDING, full_width + 2 * PADDING)


def split_columns(
    columns: list[PrintedColumn], span: float
) -> list[tuple[list[PrintedColumn], list[PrintedColumn]]]:
    """Splits the columns into groups that fit a page. Each is a pair: its repeated columns, and its own."""
    if sum(column.min_width for column in columns) <= span:
        return [([], columns)]
    first = columns[0]
    numbers = [str(number) for number in range(1, len(first.cells) + 1)]
    counter = PrintedColumn.of("#", numbers, [""] * len(first.totals), "integer")
    repeated = [counter, first] if first.min_width <= span / 4 else [counter]
    groups: list[tuple[list[PrintedColumn], list[PrintedColumn]]] = [([counter], [])]
    for column in columns:
        if sum(other.min_width for part in groups[-1] for other in part) + column.min_width > span:
            groups.append((repeated, []))
        groups[-1][1].append(column)
    return groups


def widths(columns: list[PrintedColumn], span: float) -> list[float]:
    """Returns each column's width. Spare room goes first to the columns that are closest to not wrapping."""
    result = [column.min_width for column in columns]
    by_need = sorted(range(len(columns)), key=lambda at: columns[at].full_width - columns[at].min_width)
    for served, at in enumerate(by_need):
        result[at] += min(columns[at].full_width - result[at], (span - sum(result)) / (len(columns) - served))
    spare = (span - sum(result)) / len(columns)
    return [width + spare for width in result]
