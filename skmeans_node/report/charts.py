"""The colours and the geometry of the charts. `templates/parts.html` draws them as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from skmeans_node.report.figures import figure

_WIDTH, _HEIGHT = 440, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 426, 12, 188
_PALETTE = ("#2166ac", "#d6604d", "#1b9e77", "#e6ab02", "#7570b3", "#a6761d", "#e7298a", "#17becf", "#66a61e", "#555")
_PALE = ("#9ecae1", "#fdbe85", "#a1d99b", "#d4b9da", "#fee391", "#fcae9e", "#99d8c9", "#c7c7c7")


def level_color(level: int) -> str:
    return _PALE[level % len(_PALE)]


def cluster_color(cluster: int) -> str:
    return _PALETTE[cluster % len(_PALETTE)]


def heat_color(deviations: float) -> str:
    """Blue below the mean and orange above, which colour-blind readers can tell apart; text stays legible."""
    strength = min(abs(deviations) / 2, 1.0)
    full = (240, 140, 60) if deviations > 0 else (90, 155, 215)
    return "#" + "".join(f"{round(255 + (channel - 255) * strength):02x}" for channel in full)


@dataclass(frozen=True)
class LineChart:
    """In the picture's own coordinates."""

    points: list[tuple[float, float]]
    marked: tuple[float, float] | None
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]

    width, height, left, right, bottom = _WIDTH, _HEIGHT, _LEFT, _RIGHT, _BOTTOM


def line_chart(values: dict[int, float], marked: int | None = None) -> LineChart:
    first, last = min(values), max(values)
    x_ticks = [tick for tick in _ticks(first, last, 8) if tick == int(tick) and first <= tick <= last]
    y_ticks = _ticks(0.0, max(0.0, *values.values()) or 1.0, 5)  # from zero, or noise would look like a trend
    x, y = axis([first, last], _LEFT + 8, _RIGHT - 8), axis(y_ticks, _BOTTOM, _TOP)
    return LineChart(
        points=[(x(at), y(value)) for at, value in values.items()],
        marked=(x(marked), y(values[marked])) if marked in values else None,
        x_ticks=[(x(tick), f"{tick:.0f}") for tick in x_ticks],
        y_ticks=[(y(tick), _short(tick)) for tick in y_ticks],
    )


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
