"""The geometry of a column's distribution: a histogram and a box for each group, on one axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from skmeans_node.report.charts import axis, tick_marks
from skmeans_node.spec.profile import Histogram

WIDTH, LEFT, RIGHT = 440, 28, 420
Quartiles = tuple[float | None, float | None, float | None]


@dataclass(frozen=True)
class Strip:
    """In the picture's own coordinates."""

    base: float
    outline: str  # of the histogram, as an SVG path
    box: list[float] | None


@dataclass(frozen=True)
class Strips:
    strips: list[Strip]
    ticks: list[tuple[float, str]]
    bottom: float

    width = WIDTH


def strips_of(groups: Sequence[tuple[Histogram | None, Quartiles]], height: float) -> Strips | None:
    """Each histogram is as high as its strip allows, and a bin's area stands for its rows."""
    bins = [_bins(histogram, quartiles) if histogram else [] for histogram, quartiles in groups]
    boxes = [[value for value in quartiles if value is not None] for _, quartiles in groups]
    values = [*(end for own in bins for each in own for end in each[:2]), *(value for own in boxes for value in own)]
    if not values or min(values) == max(values):
        return None
    x, strips = axis(values, LEFT, RIGHT), []
    for at, (own, box) in enumerate(zip(bins, boxes, strict=True)):
        base, top = (at + 1) * height - 7, max((density for *_, density in own), default=1.0)
        steps = "".join(f"V{base - (height - 11) * density / top:.1f}H{x(end)}" for _, end, density in own)
        outline = f"M{x(own[0][0])} {base}{steps}V{base}Z" if own else ""
        strips.append(Strip(base, outline, list(map(x, box)) if len(box) == 3 else None))
    ticks = [(x(tick), text) for tick, text in tick_marks(min(values), max(values))]
    return Strips(strips, ticks, len(groups) * height)


def _bins(histogram: Histogram, quartiles: Quartiles) -> list[tuple[float, float, float]]:
    """An open end is drawn a step wide, or so wide that it takes in its quartiles."""
    inner = [edge for edge in histogram.edges if edge is not None]
    known = [value for value in quartiles if value is not None]
    edges = [min([inner[0] - histogram.step, *known]), *inner, max([inner[-1] + histogram.step, *known])]
    pairs = zip(pairwise(edges), histogram.counts, strict=True)
    return [(start, end, count / (end - start)) for (start, end), count in pairs if end > start]
