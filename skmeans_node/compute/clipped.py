"""A site's rows as differential privacy sees them: each row adds one integer vector of bounded length.

That vector depends on the row and the question alone, never on another row. Its length is bounded in
integers, after all rounding, so no centre, radius or cell can stretch it. A value outside its declared
bounds counts as the bound. Shapes: d features, k centres.
"""

import math
from collections.abc import Sequence

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.clip_weights import COUNT_WEIGHT, OFFSET_WEIGHT, SQUARE_WEIGHT, UNIT, row_weight
from skmeans_node.compute.jit import kernel
from skmeans_node.features.feature import Feature


class ClippedRows:
    """Each method gives the sum over the rows, and the square of the most that one row can add to it (L2)."""

    def __init__(self, values: Floats, features: Sequence[Feature], low: Floats, high: Floats) -> None:
        self._values = np.ascontiguousarray(values, np.float64).view()
        self._values.flags.writeable = False  # or numba would compile each kernel twice
        self._columns = np.array([feature.index for feature in features], np.int64)
        self._levels = np.array([np.nan if feature.level is None else feature.level for feature in features], float)
        self._low, self._high = low, high
        if not ((self._columns >= 0) & (self._columns < values.shape[1])).all():
            raise IndexError("a feature is not a column of the table")

    def marginals(self, centers: Floats, radii: Floats, asked: Bools) -> tuple[Ints, int]:
        """The rows, then for each feature asked about Σu, Σu² and the missing cells.

        u is (x − centre) / radius, cut to ±1. The mark of a category has its count in place of Σu, and only
        a column's first mark counts the missing cells.
        """
        self._require_fit(centers, radii)
        n_columns = len(set(self._columns[asked].tolist()))
        sums = _marginals(self._values, self._columns, self._levels, self._low, self._high, centers, radii)
        sums[2] *= np.isin(np.arange(len(asked)), np.unique(self._columns, return_index=True)[1])
        weight = row_weight(n_columns)
        return np.append(len(self._values) * weight, sums[:, asked]), n_columns * UNIT**2 + weight**2

    def pulls(self, mean: Floats, scale: Floats, centers: Floats, radii: Floats) -> tuple[Ints, int]:
        """(k, 2 + d): the rows, Σ(1 − |u|²) and Σu, where u is a row's offset in radii, cut to length 1.

        Centres and radii are in the scaled space. |u|² + (1 − |u|²)² ≤ 1, so the spread costs nothing.
        """
        sums = self._by_center(mean, scale, centers, radii)
        sums[:, 0] *= COUNT_WEIGHT
        return sums.ravel(), UNIT**2 + COUNT_WEIGHT**2

    def spreads(self, mean: Floats, scale: Floats, centers: Floats, radii: Floats) -> tuple[Ints, int]:
        """(k, 2): Σ|u|² and Σ(1 − |u|²), which add up to the rows."""
        sums = self._by_center(mean, scale, centers, radii)[:, :2]
        sums[:, 0] = sums[:, 0] * UNIT - sums[:, 1]
        return sums.ravel(), UNIT**2

    def _by_center(self, mean: Floats, scale: Floats, centers: Floats, radii: Floats) -> Ints:
        self._require_fit(mean, scale, centers[0])
        if len(radii) != len(centers):
            raise ValueError("every centre needs a radius")
        by_feature = np.ascontiguousarray(centers.T)
        return _pulls(self._values, self._columns, self._levels, self._low, self._high, mean, scale, by_feature, radii)

    def _require_fit(self, *arrays: Floats) -> None:
        if any(array.shape != self._columns.shape for array in arrays):
            raise ValueError("expected one value for each feature")


@kernel
def _marginals(
    values: Floats, columns: Ints, levels: Floats, low: Floats, high: Floats, centers: Floats, radii: Floats
) -> Ints:
    sums = np.zeros((3, len(columns)), np.int64)
    for row in range(len(values)):
        for feature in range(len(columns)):
            cell, level = values[row, columns[feature]], levels[feature]
            if np.isnan(cell):
                sums[2, feature] += UNIT
            elif np.isnan(level):
                offset = (min(max(cell, low[feature]), high[feature]) - centers[feature]) / radii[feature]
                offset = offset if abs(offset) <= 1 else (1.0 if offset > 0 else -1.0)
                sums[0, feature] += int(offset * OFFSET_WEIGHT)
                sums[1, feature] += int(offset * offset * SQUARE_WEIGHT)
            elif cell == level:
                sums[0, feature] += UNIT
    return sums


@kernel
def _pulls(
    values: Floats,
    columns: Ints,
    levels: Floats,
    low: Floats,
    high: Floats,
    mean: Floats,
    scale: Floats,
    centers: Floats,  # (d, k), so that the innermost loop is vectorised
    radii: Floats,
) -> Ints:
    d, k = centers.shape
    sums = np.zeros((k, 2 + d), np.int64)
    point, squares, pull = np.empty(d), np.empty(k), np.empty(d, np.int64)
    for row in range(len(values)):
        for center in range(k):
            squares[center] = 0.0
        for feature in range(d):
            cell, level = values[row, columns[feature]], levels[feature]
            if np.isnan(cell):
                cell = mean[feature]
            elif np.isnan(level):
                cell = min(max(cell, low[feature]), high[feature])
            else:
                cell = 1.0 if cell == level else 0.0
            point[feature] = value = (cell - mean[feature]) / scale[feature]
            for center in range(k):
                squares[center] += (value - centers[feature, center]) ** 2
        nearest = 0
        for center in range(1, k):
            if squares[center] < squares[nearest]:
                nearest = center

        steps, length = UNIT / max(radii[nearest], math.sqrt(squares[nearest])), 0
        for feature in range(d):
            offset = (point[feature] - centers[feature, nearest]) * steps
            pull[feature] = int(offset) if abs(offset) <= 2 * UNIT else 0  # towards zero; never a NaN
            length += pull[feature] * pull[feature]
        sums[nearest, 0] += 1
        if length <= UNIT * UNIT:  # the bound itself: whatever the floats did, a longer pull is left out
            sums[nearest, 1] += (UNIT * UNIT - length) // UNIT
            for feature in range(d):
                sums[nearest, 2 + feature] += pull[feature]
    return sums
