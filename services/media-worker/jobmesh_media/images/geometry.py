"""Computes an output's size from the source's shape and the requested box."""

from dataclasses import dataclass
from typing import NamedTuple

from jobmesh.schemas.image import ImageOutput


class Size(NamedTuple):
    width: int
    height: int

    def times(self, factor: float) -> Size:
        return Size(max(1, round(self.width * factor)), max(1, round(self.height * factor)))

    def within(self, other: Size) -> Size:
        return Size(min(self.width, other.width), min(self.height, other.height))

    @property
    def pixels(self) -> int:
        return self.width * self.height

    def transposed(self) -> Size:
        return Size(self.height, self.width)


@dataclass(frozen=True)
class Layout:
    scaled: Size
    """The whole picture at the output's scale."""
    canvas: Size
    """The output. The picture is centred on it, and so cropped or padded."""


def lay_out(source: Size, output: ImageOutput) -> Layout:
    """Decides how far the source is scaled, and how large the canvas is."""
    ratios = [box / side for box, side in zip((output.width, output.height), source, strict=True) if box]
    wanted = max(ratios) if output.fit == "cover" else min(ratios, default=1)
    scale = wanted if output.enlarge else min(wanted, 1)
    scaled = source.times(scale)
    if output.fit == "inside":
        return Layout(scaled, scaled)
    box = Size(output.width or 0, output.height or 0)
    # A picture too small to cover the box still gets the box's shape.
    return Layout(scaled, box if output.fit == "pad" else box.times(scale / wanted).within(scaled))
