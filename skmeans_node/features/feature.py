"""Where a stored table holds a feature, and the transforms: from values to features, and from their means back.

A cycle has two features, its sine and its cosine. In the data's units, their mean is a direction and a
concentration, which is 1 if all rows point the same way and 0 if no direction prevails.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features import portable
from skmeans_node.spec.transform import Transform
from skmeans_node.tables.names import option_text


@dataclass(frozen=True)
class Feature:
    """A column of the stored table, its transform or, with `level`, the 0/1 mark of one of its categories."""

    index: int
    level: int | None = None
    transform: Transform | None = None
    part: int = 0  # 1 for a cycle's second feature


def features_of(rows: Floats, features: Sequence[Feature]) -> Floats:
    """From rows (n, columns) as they are stored to (n, d), NaN where missing."""
    cells = rows.take([feature.index for feature in features], axis=1)
    for at, feature in enumerate(features):
        if feature.transform is not None:
            cells[:, at] = forward(feature.transform, cells[:, at].copy(), feature.part)
        elif feature.level is not None:
            cells[:, at] = np.where(np.isnan(cells[:, at]), np.nan, cells[:, at] == feature.level)
    return cells


@np.errstate(invalid="ignore")
def forward(transform: Transform, values: Floats, part: int = 0) -> Floats:
    """NaN stays NaN, and so becomes a value that the function does not take. `part` 1 is a cycle's cosine."""
    if transform.low is not None or transform.high is not None:
        values = np.clip(values, transform.low, transform.high)
    if transform.period is not None:
        return portable.sine_and_cosine(np.fmod(values, transform.period) / transform.period)[part] + 0.0
    match transform.function:
        case "log":
            return portable.log(values)
        case "log1p":
            return portable.log1p(values)
        case "sqrt":
            return np.sqrt(values)
        case "asinh":
            return portable.asinh(values)
    return values


def point_features(transform: Transform, points: Floats) -> Floats:
    """The way back from `in_data_units`, for points (..., features of the column)."""
    if transform.period is None:
        return forward(transform, points)
    return np.stack([forward(transform, points[..., 0], part) for part in (0, 1)], axis=-1) * points[..., 1:]


def in_data_units(transform: Transform, points: Floats) -> Floats:
    """The points are (..., features of the column). Under a logarithm, a mean comes back as the geometric mean."""
    if transform.period is not None:
        turns, length = portable.turns_and_length(points[..., 0], points[..., 1])
        return np.stack([turns * transform.period, np.minimum(length, 1.0)], axis=-1)
    match transform.function:
        case "log":
            return portable.exp(points)
        case "log1p":
            return portable.expm1(points)
        case "sqrt":
            return np.square(np.maximum(points, 0.0))
        case "asinh":
            return portable.sinh(points)
    return points


def takes(transform: Transform, lowest: float, *, or_only_above: bool = False) -> bool:
    """Whether the function takes every value from `lowest` up, or every value above it."""
    edge = {"log": 0.0, "log1p": -1.0, "sqrt": 0.0}.get(transform.function or "")
    if transform.low is not None and transform.low > lowest:
        lowest, or_only_above = transform.low, False
    return edge is None or lowest > edge or (lowest == edge and (or_only_above or transform.function == "sqrt"))


def why_not(transform: Transform, name: str, lowest: float) -> str:
    """Why the function does not take a `lowest` value, without quoting that value."""
    if transform.function == "log" and lowest == 0:
        return f"zero has no logarithm; use {option_text('transform', f'{name}=log1p')}, which is log(1 + x)"
    return f"{domain_of(transform)}; asinh takes any number"


def domain_of(transform: Transform) -> str:
    what = {"log": "log takes only numbers above 0", "log1p": "log1p takes only numbers above -1"}
    return what.get(transform.function or "", "sqrt takes no negative number")
