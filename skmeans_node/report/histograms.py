"""The geometry of a column's distribution: a histogram and a box for each group, on one axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from skmeans_node.report.charts import axis, tick_marks
from skmeans_node.spec.profile import Histogram

WIDTH, LEFT, RIGHT = 440, 84, 378
_OPEN_BARS = 26, 428  # where the bins that have no end are drawn, off the axis
_OPEN_WIDTH = 10
Quartiles = tuple[float | None, float | None, float | None]


@dataclass(frozen=True)
class OpenEnd:
    x: float
    height: float
    label: str  # such as "<25"
    is_low: bool
    width = _OPEN_WIDTH


@dataclass(frozen=True)
class Strip:
    """In the picture's own coordinates."""

    base: float
    outline: str  # of the histogram, as an SVG path
    box: list[float] | None
    open_ends: list[OpenEnd]


@dataclass(frozen=True)
class Strips:
    strips: list[Strip]
    ticks: list[tuple[float, str]]
    bottom: float

    width = WIDTH


def strips_of(groups: Sequence[tuple[Histogram | None, Quartiles]], height: float) -> Strips | None:
    """Each histogram is as high as its strip allows, and a bin's area stands for its rows."""
    bins = [_bins(histogram) if histogram else [] for histogram, _ in groups]
    boxes = [[value for value in quartiles if value is not None] for _, quartiles in groups]
    values = [*(end for own in bins for each in own for end in each[:2]), *(value for own in boxes for value in own)]
    values += [edge for histogram, _ in groups if histogram for edge in histogram.edges if edge is not None]
    if not values or min(values) == max(values):
        return None
    x, strips = axis(values, LEFT, RIGHT), []
    for at, (own, box, (histogram, _)) in enumerate(zip(bins, boxes, groups, strict=True)):
        beyond = [histogram.counts[end] / histogram.step for end in (0, -1)] if histogram else []
        base, top = (at + 1) * height - 7, max([*beyond, *(density for *_, density in own)], default=0.0) or 1.0
        ends = _open_ends(histogram, [(height - 11) * density / top for density in beyond]) if histogram else []
        steps = "".join(f"V{base - (height - 11) * density / top:.1f}H{x(end)}" for _, end, density in own)
        outline = f"M{x(own[0][0])} {base}{steps}V{base}Z" if own else ""
        strips.append(Strip(base, outline, list(map(x, box)) if len(box) == 3 else None, ends))
    ticks = [(x(tick), text) for tick, text in tick_marks(min(values), max(values))]
    return Strips(strips, ticks, len(groups) * height)


def _bins(histogram: Histogram) -> list[tuple[float, float, float]]:
    """Those with two ends, each with its density."""
    pairs = zip(pairwise(edge for edge in histogram.edges if edge is not None), histogram.counts[1:-1], strict=True)
    return [(start, end, count / (end - start)) for (start, end), count in pairs if end > start]


def _open_ends(histogram: Histogram, heights: Sequence[float]) -> list[OpenEnd]:
    """Their rows could lie anywhere beyond an edge, so they get no place on the axis."""
    labels = f"<{histogram.edges[1]:,g}", f"≥{histogram.edges[-2]:,g}"
    ends = zip(_OPEN_BARS, heights, labels, (True, False), strict=True)
    return [OpenEnd(x, round(height, 1), label, is_low) for x, height, label, is_low in ends if height]
