"""Where a stored table holds a feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.transforms import forward
from skmeans_node.spec.transform import Transform


@dataclass(frozen=True)
class Feature:
    """A column of the stored table, its transform or, with `level`, the 0/1 mark of one of its categories."""

    index: int
    level: int | None = None
    transform: Transform | None = None
    part: int = 0  # 1 for a cycle's second feature


def features_of(rows: Floats, features: Sequence[Feature]) -> Floats:
    """From rows (n, columns) as they are stored to (n, d), NaN where missing."""
    cells = rows[:, [feature.index for feature in features]]
    for at, feature in enumerate(features):
        if feature.transform is not None:
            cells[:, at] = forward(feature.transform, cells[:, at], feature.part)
    levels = np.array([np.nan if feature.level is None else feature.level for feature in features])
    return np.where(np.isnan(cells) | np.isnan(levels), cells, cells == levels)
