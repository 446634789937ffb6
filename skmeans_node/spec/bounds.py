"""A column's public range, as a steward declares it."""

from collections.abc import Mapping

from skmeans_node.spec import limits

Bounds = Mapping[str, tuple[float, float]]
EVERY_COLUMN = "*"


def check_range(low: float, high: float) -> None:
    if not -limits.MAX_MAGNITUDE <= low < high <= limits.MAX_MAGNITUDE:
        raise ValueError(f"bounds go from a low to a higher number, within ±{limits.MAX_MAGNITUDE:g}")
    if high - low < max(limits.MIN_SPREAD, 1e-12 * abs(high)):
        raise ValueError("bounds are too close together to tell values apart")
