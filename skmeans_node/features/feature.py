"""Where a stored table holds a feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats


@dataclass(frozen=True)
class Feature:
    """A column of the stored table or, with `level`, the 0/1 mark of one of its categories."""

    index: int
    level: int | None = None


def features_of(rows: Floats, features: Sequence[Feature]) -> Floats:
    """From rows (n, columns) as they are stored to (n, d), NaN where missing."""
    cells = rows[:, [feature.index for feature in features]]
    levels = np.array([np.nan if feature.level is None else feature.level for feature in features])
    return np.where(np.isnan(cells) | np.isnan(levels), cells, cells == levels)
