"""Collects pages as lists of boxes, lines and text, in points from the top left corner."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal
from unicodedata import bidirectional

from jobmesh.errors import BadInput
from jobmesh_reports.writing import style
from jobmesh_reports.writing.pdf.fonts import BOLD, REGULAR, FontMetrics, printable

PAPERS = {"a4": (595.28, 841.89), "letter": (612.0, 792.0)}
MARGIN = 40.0
FOOTER_HEIGHT = 14.0
MAX_PAGES = 5000
# Leaves room for Arabic's tall letters and for stacked accents.
LEADING = 1.38

Anchor = Literal["left", "right", "center"]


@dataclass(frozen=True)
class TextStyle:
    size: float
    colour: str = style.INK
    bold: bool = False
    rtl: bool = False

    @property
    def metrics(self) -> FontMetrics:
        return BOLD if self.bold else REGULAR

    @property
    def line_height(self) -> float:
        return self.size * LEADING

    def width(self, text: str) -> float:
        return self.metrics.width(text) * self.size

    def wrap(self, text: str, width: float) -> list[str]:
        return self.metrics.wrap(text, width / self.size + 1e-6)

    def shorten(self, text: str, width: float) -> str:
        return self.metrics.shorten(printable(text), width / self.size + 1e-6)

    def directed(self, text: str) -> TextStyle:
        """Returns this style in the direction of the text's first letter, for use on all of its lines."""
        return replace(self, rtl=True) if is_rtl(text) else self


BODY = TextStyle(8.5)
SMALL = TextStyle(7.5, style.MUTED)


def is_rtl(text: str) -> bool:
    if text.isascii():
        return False
    return next((kind for kind in map(bidirectional, text) if kind in ("L", "R", "AL")), "L") != "L"


def too_long() -> BadInput:
    return BadInput(
        f"the PDF would have more than {MAX_PAGES:,} pages. Use `group_by`, or ask for xlsx or csv"
    )


class Canvas:
    """Fills pages from the top. `y` is where the next thing goes."""

    def __init__(self, width: float, height: float, footer: str) -> None:
        self.width, self.height = width, height
        self.left, self.right, self.bottom = MARGIN, width - MARGIN, height - MARGIN - FOOTER_HEIGHT
        self.footer_y = height - MARGIN + 4
        self.pages: list[str] = []
        """The finished ones, as JSON."""
        self._footer = SMALL.shorten(footer, self.span - 100)
        self._start_page()

    @property
    def span(self) -> float:
        return self.right - self.left

    @property
    def room(self) -> float:
        return self.bottom - self.y

    def _start_page(self) -> None:
        self.y = MARGIN
        self._page: dict[str, list[Any]] = {"boxes": [], "lines": [], "texts": []}

    def end_page(self) -> None:
        if len(self.pages) == MAX_PAGES:
            raise too_long()
        self.text(self.left, self.footer_y, self._footer, SMALL.directed(self._footer))
        self.pages.append(json.dumps(self._page, separators=(",", ":"), ensure_ascii=False))
        self._start_page()

    def box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self._page["boxes"].append([*(round(length, 2) for length in (x, y, width, height)), colour])

    def line(self, points: list[tuple[float, float]], colour: str, thickness: float = 0.5) -> None:
        self._page["lines"].append([[(round(x, 2), round(y, 2)) for x, y in points], colour, thickness])

    def rule(self, colour: str, thickness: float = 0.5) -> None:
        self.line([(self.left, self.y), (self.right, self.y)], colour, thickness)

    def text(self, x: float, y: float, text: str, font: TextStyle, anchor: Anchor = "left") -> None:
        """Draws one line of text. Typst measures `x` from the page's own left, right or centre."""
        origin = 0 if anchor == "left" else self.width if anchor == "right" else self.width / 2
        look = None if font is BODY else asdict(font)
        self._page["texts"].append((anchor, round(x - origin, 2), round(y, 2), text, look))

    def paragraph(self, text: str, font: TextStyle) -> None:
        font = font.directed(text)
        for line in font.wrap(" ".join(printable(text).split()), self.span):
            self.text(
                self.right if font.rtl else self.left, self.y, line, font, "right" if font.rtl else "left"
            )
            self.y += font.line_height
