"""The colours and the geometry of line charts and histograms, in a picture's own coordinates."""

import colorsys
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from skmeans_node.content.blocks import Chart
from skmeans_node.content.numbers import figure
from skmeans_node.spec.profile import Histogram

_WIDTH, _HEIGHT = 440, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 426, 12, 188
_PALETTE = ("#2166ac", "#d6604d", "#1b9e77", "#e6ab02", "#7570b3", "#a6761d", "#e7298a", "#17becf", "#66a61e", "#555")
_GOLDEN_TURN, _SHADES = (3 - math.sqrt(5)) / 2, (0.24, 0.68, 0.2, 0.62)  # the palette lies between them
_PALE = ("#9ecae1", "#fdbe85", "#a1d99b", "#d4b9da", "#fee391", "#fcae9e", "#99d8c9", "#c7c7c7")


def level_color(level: int) -> str:
    return _PALE[level % len(_PALE)]


def cluster_color(cluster: int) -> str:
    """Beyond the palette, each turns the hue by the golden angle, which never comes round, and changes the shade."""
    if cluster < len(_PALETTE):
        return _PALETTE[cluster]
    channels = colorsys.hls_to_rgb(cluster * _GOLDEN_TURN % 1, _SHADES[cluster % len(_SHADES)], 0.7)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def heat_color(deviations: float) -> str:
    """Blue below the mean and orange above, which colour-blind readers can tell apart; text stays legible."""
    strength = min(abs(deviations) / 2, 1.0)
    full = (240, 140, 60) if deviations > 0 else (90, 155, 215)
    return "#" + "".join(f"{round(255 + (channel - 255) * strength):02x}" for channel in full)


@dataclass(frozen=True)
class LineChart:
    x_title: str
    points: list[tuple[float, float]]
    marked: tuple[float, float] | None
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]

    width, height, left, right, bottom = _WIDTH, _HEIGHT, _LEFT, _RIGHT, _BOTTOM


def line_chart(values: dict[int, float], x_title: str, caption: str, marked: int | None = None) -> Chart:
    first, last = min(values), max(values)
    x_ticks = [tick for tick in _ticks(first, last, 8) if tick == int(tick) and first <= tick <= last]
    y_ticks = _ticks(0.0, max(0.0, *values.values()) or 1.0, 5)  # from zero, or noise would look like a trend
    x, y = axis([first, last], _LEFT + 8, _RIGHT - 8), axis(y_ticks, _BOTTOM, _TOP)
    shape = LineChart(
        x_title=x_title,
        points=[(x(at), y(value)) for at, value in values.items()],
        marked=(x(marked), y(values[marked])) if marked in values else None,
        x_ticks=[(x(tick), f"{tick:.0f}") for tick in x_ticks],
        y_ticks=[(y(tick), _short(tick)) for tick in y_ticks],
    )
    return Chart("line", shape, caption, caption)


def axis(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    """From the range of the values to that stretch of the picture."""
    low, high = min(values), max(values)
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


def tick_marks(low: float, high: float) -> list[tuple[float, str]]:
    """Round values within the range, with as many digits as tell them apart."""
    ticks = [tick for tick in _ticks(low, high, 7) if low <= tick <= high]
    texts = [_short(tick + 0.0) for tick in ticks]
    if len(ticks) < 2 or len(set(texts)) < len(texts):
        return [(end, figure(end, high - low)) for end in (low + (high - low) / 8, high - (high - low) / 8)]
    return list(zip(ticks, texts, strict=True))


def _ticks(low: float, high: float, most: int) -> list[float]:
    """Round values that enclose the range."""
    rough = max(high - low, abs(high) * 1e-3) / most or 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(multiple * power for multiple in (1, 2, 5, 10, 20) if multiple * power >= rough)
    return [step * at for at in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _short(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if size <= abs(value) < 1e15:
            return f"{value / (1e3 if suffix == 'k' else size):.4g}{suffix}"
    return f"{value:,.4g}"


_STRIP_LEFT, _STRIP_RIGHT = 84, 378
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
    base: float
    outline: str  # of the histogram, as an SVG path
    box: list[float] | None
    open_ends: list[OpenEnd]


@dataclass(frozen=True)
class Strips:
    strips: list[Strip]
    ticks: list[tuple[float, str]]
    bottom: float
    clusters: Sequence[int]  # one for each strip, or none for all rows

    width = _WIDTH


def strips_of(
    groups: Sequence[tuple[Histogram | None, Quartiles]], height: float, clusters: Sequence[int] = ()
) -> Strips | None:
    """Each histogram is as high as its strip allows, and a bin's area stands for its rows."""
    bins = [_bins(histogram) if histogram else [] for histogram, _ in groups]
    boxes = [[value for value in quartiles if value is not None] for _, quartiles in groups]
    values = [*(end for own in bins for each in own for end in each[:2]), *(value for own in boxes for value in own)]
    values += [edge for histogram, _ in groups if histogram for edge in histogram.edges if edge is not None]
    if not values or min(values) == max(values):
        return None
    x, strips = axis(values, _STRIP_LEFT, _STRIP_RIGHT), []
    for at, (own, box, (histogram, _)) in enumerate(zip(bins, boxes, groups, strict=True)):
        beyond = [histogram.counts[end] / histogram.step for end in (0, -1)] if histogram else []
        base, top = (at + 1) * height - 7, max([*beyond, *(density for *_, density in own)], default=0.0) or 1.0
        ends = _open_ends(histogram, [(height - 11) * density / top for density in beyond]) if histogram else []
        steps = "".join(f"V{base - (height - 11) * density / top:.1f}H{x(end)}" for _, end, density in own)
        outline = f"M{x(own[0][0])} {base}{steps}V{base}Z" if own else ""
        strips.append(Strip(base, outline, list(map(x, box)) if len(box) == 3 else None, ends))
    ticks = [(x(tick), text) for tick, text in tick_marks(min(values), max(values))]
    return Strips(strips, ticks, len(groups) * height, clusters)


def _bins(histogram: Histogram) -> list[tuple[float, float, float]]:
    """Those with two ends, each with its density."""
    pairs = zip(pairwise(edge for edge in histogram.edges if edge is not None), histogram.counts[1:-1], strict=True)
    return [(start, end, count / (end - start)) for (start, end), count in pairs if end > start]


def _open_ends(histogram: Histogram, heights: Sequence[float]) -> list[OpenEnd]:
    """Their rows could lie anywhere beyond an edge, so they get no place on the axis."""
    labels = f"<{histogram.edges[1]:,g}", f"≥{histogram.edges[-2]:,g}"
    ends = zip(_OPEN_BARS, heights, labels, (True, False), strict=True)
    return [OpenEnd(x, round(height, 1), label, is_low) for x, height, label, is_low in ends if height]
