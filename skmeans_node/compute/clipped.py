"""A site's rows as differential privacy sees them: each row adds one integer vector of bounded length.

That vector depends on the row and the question alone, never on another row. Its length is bounded in
integers, after all rounding, so no centre, radius or cell can stretch it. A value outside its declared
bounds counts as the bound, and a row with no value adds nothing. Shapes: d features, k centres, g columns with gaps.
"""

import math
from collections.abc import Sequence

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.jit import kernel
from skmeans_node.compute.kernels.grids import (
    COUNT_WEIGHT,
    OCTAVES,
    OFFSET_WEIGHT,
    SQUARE_WEIGHT,
    UNIT,
    presence_weight,
    row_weight,
    squared_pull_length,
)
from skmeans_node.compute.partition import Grid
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
        n_rows, sums = _marginals(self._values, self._columns, self._levels, self._low, self._high, centers, radii)
        sums[2] *= np.isin(np.arange(len(asked)), np.unique(self._columns, return_index=True)[1])
        weight = row_weight(n_columns)
        return np.append(n_rows * weight, sums[:, asked]), n_columns * UNIT**2 + weight**2

    def octaves(self, centers: Floats, reaches: Floats, asked: Bools) -> tuple[Ints, int]:
        """For each feature asked about, its values by their distance from the centre: see `octave_edges`."""
        self._require_fit(centers, reaches)
        counts = _octaves(self._values, self._columns[asked], centers[asked], reaches[asked])
        return counts.ravel(), len(counts)

    def pulls(self, grid: Grid, centers: Floats, radii: Floats, gapped: Ints) -> tuple[Ints, int]:
        """(k, 2 + d + g): the rows, Σ(1 − |u|²), Σu, and for the features `gapped` the cells present less the missing.

        u is a row's offset in radii, cut to length 1, and is zero in a gap that is not filled. Centres and radii are
        in the scaled space. |u|² + (1 − |u|²)² ≤ 1, so the spread costs nothing.
        """
        sums = self._by_center(grid, centers, radii, self._columns[gapped])
        sums[:, 0] *= COUNT_WEIGHT
        sums[:, 2 + len(self._columns) :] *= presence_weight(len(gapped))
        return sums.ravel(), squared_pull_length(len(gapped))

    def spreads(self, grid: Grid, centers: Floats, radii: Floats) -> tuple[Ints, int]:
        """(k, 2): Σ|u|² and Σ(1 − |u|²), which add up to the rows."""
        sums = self._by_center(grid, centers, radii, self._columns[:0])[:, :2]
        sums[:, 0] = sums[:, 0] * UNIT - sums[:, 1]
        return sums.ravel(), UNIT**2

    def _by_center(self, grid: Grid, centers: Floats, radii: Floats, counted: Ints) -> Ints:
        self._require_fit(grid.mean, grid.scale, centers[0])
        if len(radii) != len(centers):
            raise ValueError("every centre needs a radius")
        frame = np.stack([self._levels, self._low, self._high, grid.mean, grid.scale])
        return _pulls(self._values, self._columns, frame, grid.fill, centers.T.copy(), radii, counted)

    def _require_fit(self, *arrays: Floats) -> None:
        if any(array.shape != self._columns.shape for array in arrays):
            raise ValueError("expected one value for each feature")


@kernel
def _is_blank(values: Floats, row: int, columns: Ints) -> bool:
    for column in columns:  # noqa: SIM110, since numba compiles no generator
        if not np.isnan(values[row, column]):
            return False
    return True


@kernel
def _marginals(
    values: Floats, columns: Ints, levels: Floats, low: Floats, high: Floats, centers: Floats, radii: Floats
) -> tuple[int, Ints]:
    n_rows, sums = 0, np.zeros((3, len(columns)), np.int64)
    for row in range(len(values)):
        if _is_blank(values, row, columns):
            continue
        n_rows += 1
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
    return n_rows, sums


@kernel
def _octaves(values: Floats, columns: Ints, centers: Floats, reaches: Floats) -> Ints:
    counts = np.zeros((len(columns), OCTAVES), np.int64)
    for row in range(len(values)):
        for feature in range(len(columns)):
            distance, edge = abs(values[row, columns[feature]] - centers[feature]), reaches[feature]
            for octave in range(OCTAVES):
                edge /= 2
                if distance > edge:
                    counts[feature, octave] += 1
                    break
    return counts


@kernel
def _pulls(
    values: Floats,
    columns: Ints,
    frame: Floats,
    fill: bool,
    centers: Floats,  # (d, k), so that the innermost loop is vectorised
    radii: Floats,
    counted: Ints,  # the table's columns whose cells are counted
) -> Ints:
    d, k = centers.shape
    levels, low, high, mean, scale = frame[0], frame[1], frame[2], frame[3], frame[4]
    sums = np.zeros((k, 2 + d + len(counted)), np.int64)
    point, squares, pull = np.empty(d), np.empty(k), np.empty(d, np.int64)
    for row in range(len(values)):
        if _is_blank(values, row, columns):
            continue
        for center in range(k):
            squares[center] = 0.0
        for feature in range(d):
            cell, level = values[row, columns[feature]], levels[feature]
            if np.isnan(cell) and not fill:
                point[feature] = np.nan  # which pulls by 0
                continue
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
        for at, column in enumerate(counted):
            sums[nearest, 2 + d + at] += -1 if np.isnan(values[row, column]) else 1
        if length <= UNIT * UNIT:  # the bound itself: whatever the floats did, a longer pull is left out
            sums[nearest, 1] += (UNIT * UNIT - length) // UNIT
            for feature in range(d):
                sums[nearest, 2 + feature] += pull[feature]
    return sums
