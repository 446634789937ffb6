"""What each row adds to the checks of a clustering. Points are in the scaled space, with NaN in their gaps.

Every operation rounds once and in a fixed order, and a row adds whole numbers. So the totals are the same on any
machine, however the rows are cut. Shapes: n rows, d features; k centres or lines, padded to whole vectors.
"""

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels, ordered_sum
from skmeans_node.compute.jit import lean_kernel
from skmeans_node.compute.kernels.simd import fill, item, load, magnitude, rint, store, to_int64, where
from skmeans_node.compute.kernels.vector import LANES, aligned_zeros, widened

_FEWEST_SHARE = 0.5  # of a line's squared length, that a row's present cells must cover to place it
_OFF_STEP = 1e-4  # of a step; a value that was stored as float32 is still on it


def sum_of_silhouettes(
    points: Floats, labels: Labels, means: Floats, variances: Floats, sizes: Floats, unit: int
) -> int:
    """It goes by squared distances, in units. A row alone in its cluster adds nothing, as in scikit-learn."""
    variances = widened(np.where(sizes > 0, variances.T, np.inf), np.inf)
    squares = aligned_zeros(variances.shape[1:], np.float64)
    return _add_silhouettes(points, labels, widened(means.T), variances, sizes, float(unit), squares)


def histograms_along(
    points: Floats, periods: Floats, starts: Floats, ways: Floats, squared_radii: Floats, n_bins: int
) -> Ints:
    """(lines, bins), from half a line before its start to half a line past its end, of the rows near each.

    A feature with a period above zero wraps round, on the far side from the middle of the line.
    """
    ends = np.column_stack([ordered_sum(ways * ways, axis=1), squared_radii])
    counts, places = np.zeros((len(ways) + LANES, n_bins + 1), np.int64), aligned_zeros((LANES,), np.int64)
    _count_along(points, periods, widened(starts.T), widened(ways.T), widened(ends.T), places, counts)
    return counts[: len(ways), :n_bins]


def multiples(stored: Floats, columns: Ints, steps: Floats) -> Ints:
    """(columns, up to LANES steps): the values other than zero that are whole multiples of each step."""
    per_step, counts = aligned_zeros((2, len(columns), LANES), np.float64)
    per_step[:, : steps.shape[1]] = 1 / steps
    cells = np.ascontiguousarray(stored).view()
    cells.flags.writeable = False  # or numba would compile the kernel twice
    _count_multiples(cells, columns, per_step, counts)
    return np.array(counts[:, : steps.shape[1]], np.int64)


@lean_kernel
def _add_silhouettes(
    points: Floats, labels: Labels, means: Floats, variances: Floats, sizes: Floats, unit: float, squares: Floats
) -> int:
    """`means` and `variances` are (d, k), the latter infinite for no cluster. `squares` is working space.

    A row's mean squared distance to a cluster's rows is that to their mean, plus their variance.
    """
    total = 0
    for row in range(len(points)):
        own = np.int64(item(labels, row))
        if own < 0 or sizes[own] <= 1:
            continue
        for first in range(0, len(squares), LANES):
            square = fill(0.0)
            for feature in range(points.shape[1]):
                x = item(points, (row, feature))
                if x == x:
                    offset = load(means, (feature, first)) - x
                    square += offset * offset + load(variances, (feature, first))
            store(squares, first, square)
        within = squares[own] * sizes[own] / (sizes[own] - 1)  # the row is not one of the others
        squares[own] = np.inf
        least = load(squares, 0)
        for first in range(LANES, len(squares), LANES):
            square = load(squares, first)
            least = where(square < least, square, least)
        store(squares, 0, least)
        between = np.inf
        for lane in range(LANES):
            between = min(between, item(squares, lane))
        silhouette = (between - within) / max(between, within)
        if abs(silhouette) <= 1:
            total += int(np.rint(silhouette * unit))
    return total


@lean_kernel
def _count_along(
    points: Floats, periods: Floats, starts: Floats, ways: Floats, ends: Floats, places: Ints, counts: Ints
) -> None:
    """`ends` (2, lines) has each line's squared length and radius. `places` is working space.

    A last bin takes the rows that do not count, since a branch for them could not be predicted.
    """
    d, n_bins = points.shape[1], counts.shape[1] - 1
    for row in range(len(points)):
        for first in range(0, starts.shape[1], LANES):
            along = length = square = fill(0.0)
            n_present = 0
            for feature in range(d):
                x = item(points, (row, feature))
                if x == x:
                    offset, way = x - load(starts, (feature, first)), load(ways, (feature, first))
                    period = item(periods, feature)
                    if period > 0:
                        offset -= rint((offset - way * 0.5) / period) * period
                    along, length, square = along + offset * way, length + way * way, square + offset * offset
                    n_present += 1
            share = along / length
            is_near = (square - share * along) * (d / max(n_present, 1)) < load(ends, (1, first))
            is_placed = length > load(ends, (0, first)) * _FEWEST_SHARE
            place = (share + 0.5) * (n_bins / 2)
            place = where(place < 0.0, n_bins, where(is_near & is_placed & (place < n_bins), place, n_bins))
            store(places, 0, to_int64(place))
            for lane in range(LANES):
                at = (first + lane, item(places, lane))
                store(counts, at, item(counts, at) + 1)


@lean_kernel
def _count_multiples(cells: Floats, columns: Ints, per_step: Floats, counts: Floats) -> None:
    for row in range(len(cells)):
        for at in range(len(columns)):
            x = item(cells, (row, item(columns, at)))
            if abs(x) > 0:
                steps, count = load(per_step, (at, 0)) * x, load(counts, (at, 0))
                miss = magnitude(steps - rint(steps))
                is_off = (miss > _OFF_STEP) | (miss > magnitude(steps) * _OFF_STEP)  # nor is a tiny value a multiple
                store(counts, (at, 0), where(is_off, count, count + 1.0))
