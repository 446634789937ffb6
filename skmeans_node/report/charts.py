"""Charts as inline SVG, so that the report is one file with no script. Only numbers and our own words go in."""

import math
from collections.abc import Callable, Sequence

from skmeans_node.arrays import Floats, Labels

_WIDTH, _HEIGHT = 440, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 14, 12, 42
_PALETTE = (
    "#2166ac",
    "#d6604d",
    "#1b9e77",
    "#e6ab02",
    "#7570b3",
    "#a6761d",
    "#e7298a",
    "#17becf",
    "#66a61e",
    "#555",
)


def cluster_color(cluster: int) -> str:
    return _PALETTE[cluster % len(_PALETTE)]


def heat_color(deviations: float) -> str:
    """Blue below the mean and orange above, which colour-blind readers can tell apart; text stays legible."""
    strength = min(abs(deviations) / 2, 1.0)
    full = (240, 140, 60) if deviations > 0 else (90, 155, 215)
    return "#" + "".join(f"{round(255 + (channel - 255) * strength):02x}" for channel in full)


def line_chart(xs: Sequence[int], ys: Sequence[float], x_title: str, y_title: str, marked: int | None = None) -> str:
    x_ticks = [tick for tick in _ticks(min(xs), max(xs), 8) if tick == int(tick) and min(xs) <= tick <= max(xs)]
    y_ticks = _ticks(0.0, max(ys) or 1.0, 5)  # from zero, or noise would look like a trend
    x = _scale(min(xs), max(xs), _LEFT + 8, _WIDTH - _RIGHT - 8)
    y = _scale(y_ticks[0], y_ticks[-1], _HEIGHT - _BOTTOM, _TOP)
    parts = []
    for tick in y_ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(_text(_LEFT - 6, y(tick) + 4, _short(tick), "end"))
    parts += [_text(x(tick), _HEIGHT - _BOTTOM + 17, f"{tick:.0f}") for tick in x_ticks]
    parts.append(_text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 6, x_title))
    points = " ".join(f"{x(at):.1f},{y(value):.1f}" for at, value in zip(xs, ys, strict=True))
    parts.append(f'<polyline class="line" points="{points}"/>')
    for at, value in zip(xs, ys, strict=True):
        if at == marked or len(xs) <= 40:
            kind, radius = ("marked", 6) if at == marked else ("dot", 2.5)
            parts.append(f'<circle class="{kind}" cx="{x(at):.1f}" cy="{y(value):.1f}" r="{radius}"/>')
    return _svg(_WIDTH, _HEIGHT, f"{y_title} by {x_title}", parts)


def scatter(points: Floats, labels: Labels, centers: Floats) -> str:
    """`points` (n, 2) and `centers` (k, 2)."""
    width, height, margin = 880, 480, 20
    xs, ys = ([*points[:, axis], *centers[:, axis]] for axis in (0, 1))
    x, y = _scale(min(xs), max(xs), margin, width - margin), _scale(min(ys), max(ys), height - margin, margin)
    parts = [
        f'<circle cx="{x(across):.1f}" cy="{y(up):.1f}" r="3" fill="{cluster_color(label)}" opacity=".55"/>'
        for (across, up), label in zip(points.tolist(), labels.tolist(), strict=True)
    ]
    for cluster, (across, up) in enumerate(centers.tolist()):
        place = f'cx="{x(across):.1f}" cy="{y(up):.1f}"'
        parts.append(f'<circle {place} r="12" fill="#fff" stroke="{cluster_color(cluster)}" stroke-width="3"/>')
        parts.append(_text(x(across), y(up) + 4, str(cluster)))
    return _svg(width, height, "This site's rows and the centres", parts)


def _svg(width: int, height: int, title: str, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">{"".join(parts)}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: start + (end - start) * ((value - low) / (high - low) if high > low else 0.5)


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
