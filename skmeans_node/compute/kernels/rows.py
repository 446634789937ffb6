"""How kernels read features from the stored table, and the float64 distance, bit for bit as `reference` defines it.

Kernels see the features in the table's own order, so that neighbouring columns are one load.
A position in that order is a slot. Slots are padded to whole vectors; what the padding holds is
never used. Only the float64 distance depends on the job's order of features, and follows `slots`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.simd import count_bits, item, lane_bits, lane_of, load, prefetch, store, take, where
from skmeans_node.compute.kernels.vector import LANES, Vector, aligned_zeros
from skmeans_node.compute.partition import Fence, Grid
from skmeans_node.features.feature import Feature

# The lines of a frame, which is one array (FRAME_LINES, slots) of all that is fixed per feature.
# FILL is the value of a missing cell, or NaN. COUNTED is 1 for one feature of each column.
FRAME_LINES = 12
BELOW, LOW, ABOVE, HIGH, MEAN, SCALE, PER_SCALE, ORIGIN, PER_STEP, PER_STEP_REST, FILL, COUNTED = range(FRAME_LINES)

SIDE_BY_SIDE = 4  # a sum in a fixed order waits for each addition, so several are run at once


class StoredRows(NamedTuple):
    cells: Floats  # (n · n_columns,)
    n_rows: int
    n_columns: int
    columns: Ints  # (slots,)
    levels: Floats  # (slots,), NaN for a numeric column
    slots: Ints  # (d,), the slot of each feature
    n_adjacent: int  # the rows before this one can be read by plain loads


def rows_of(values: Floats, features: Sequence[Feature]) -> StoredRows:
    n_rows, n_columns = values.shape
    if not all(0 <= feature.index < n_columns for feature in features):
        raise IndexError("a feature is not a column of the table")
    order = sorted(range(len(features)), key=lambda position: features[position].index)
    ordered = [features[position] for position in order]
    adjacent = ordered == [Feature(ordered[0].index + slot) for slot in range(len(ordered))]
    ordered += ordered[-1:] * (-len(ordered) % LANES)
    cells = np.ascontiguousarray(values, np.float64).reshape(-1)
    cells.flags.writeable = False  # or numba would compile each kernel twice
    return StoredRows(
        cells,
        n_rows,
        n_columns,
        np.array([feature.index for feature in ordered], np.int64),
        np.array([np.nan if feature.level is None else feature.level for feature in ordered], np.float64),
        np.argsort(order).astype(np.int64),
        n_rows - LANES if adjacent else 0,  # a load may run past the row, but never past the table
    )


def frame_of(rows: StoredRows, fence: Fence | None, grid: Grid | None = None) -> Floats:
    lines = np.zeros((FRAME_LINES, len(rows.slots)))
    lines[BELOW], lines[ABOVE] = -np.inf, np.inf
    if fence is not None:
        lines[BELOW : HIGH + 1] = fence.below, fence.low, fence.above, fence.high
        # To hide a feature, every value is under the fence and counts as NaN.
        lines[BELOW, fence.hidden], lines[LOW, fence.hidden] = np.inf, np.nan
    if grid is not None:
        with np.errstate(all="ignore"):
            lines[MEAN : ORIGIN + 1] = grid.mean, grid.scale, 1 / grid.scale, grid.origin
            # 1 / step in two factors, because it overflows for the smallest steps.
            lines[PER_STEP] = np.minimum(1 / grid.step, 2.0**1000)
            lines[PER_STEP_REST] = 1 / (grid.step * lines[PER_STEP])
        lines[FILL] = grid.mean if grid.fill else np.nan
    frame = aligned_zeros((FRAME_LINES, len(rows.columns)), np.float64)
    frame[SCALE] = 1
    frame[:, rows.slots] = lines
    frame[COUNTED, np.unique(rows.columns, return_index=True)[1]] = 1
    return frame


@inlined
def read(rows: StoredRows, row: int, slot: int) -> Vector:
    """A row's features from `slot` on, with NaN where they are missing."""
    start = row * rows.n_columns
    if row < rows.n_adjacent:
        return load(rows.cells, start + rows.columns[0] + slot)
    cells = take(rows.cells, load(rows.columns, slot) + start)
    levels = load(rows.levels, slot)
    return where((levels == levels) & (cells == cells), where(cells == levels, 1.0, levels * 0.0), cells)


@inlined
def fence_at(frame: Floats, slot: int) -> tuple[Vector, ...]:
    below, low = load(frame, (BELOW, slot)), load(frame, (LOW, slot))
    return below, low, load(frame, (ABOVE, slot)), load(frame, (HIGH, slot))


@inlined
def fenced(x: Vector, fence: tuple[Vector, ...]) -> Vector:
    below, low, above, high = fence
    return where(x < below, low, where(x > above, high, x))


@inlined
def filled(x: Vector, frame: Floats, slot: int) -> Vector:
    return where(x == x, x, load(frame, (FILL, slot)))


@inlined
def columns_present(x: Vector, frame: Floats, slot: int) -> int:
    n_present: int = count_bits(lane_bits((x == x) & (load(frame, (COUNTED, slot)) > 0.0)))
    return n_present


@inlined
def prefetch_row(rows: StoredRows, row: int) -> None:
    start = row * rows.n_columns
    for slot in range(0, len(rows.columns), LANES):
        prefetch(rows.cells, start + item(rows.columns, slot))
    prefetch(rows.cells, start + item(rows.columns, len(rows.columns) - 1))


@lean_kernel
def count_blank(rows: StoredRows, frame: Floats) -> int:
    n_blank = 0
    for row in range(rows.n_rows):
        slot = 0
        while slot < len(rows.slots) and not columns_present(read(rows, row, slot), frame, slot):
            slot += LANES
        n_blank += slot >= len(rows.slots)
    return n_blank


@lean_kernel
def copy_slots(rows: StoredRows, first_slot: int, out: Floats) -> None:
    """Fill out (up to LANES, n) with one line for each slot from `first_slot` on."""
    for row in range(rows.n_rows):
        prefetch(rows.cells, (row + 16) * rows.n_columns + rows.columns[first_slot])
        x = read(rows, row, first_slot)
        for lane in range(LANES):
            if lane < len(out):
                out[lane, row] = lane_of(x, lane)


@inlined
def _square(rows: StoredRows, frame: Floats, row: int, centers: Floats, cluster: int, terms: Floats, line: int) -> int:
    """Put the row's terms on a line of `terms`. Returns how many columns it has a value in."""
    n_present = 0
    for slot in range(0, len(rows.columns), LANES):
        x = filled(read(rows, row, slot), frame, slot)
        difference = (x - load(centers, (cluster, slot))) / load(frame, (SCALE, slot))
        store(terms, (line, slot), where(x == x, difference * difference, 0.0))
        n_present += columns_present(x, frame, slot)
    return n_present


@inlined
def squared_distance(rows: StoredRows, frame: Floats, row: int, centers: Floats, cluster: int, terms: Floats) -> float:
    """`centers` is (k, slots), and `terms` (SIDE_BY_SIDE, slots) is working space."""
    _square(rows, frame, row, centers, cluster, terms, 0)
    total = 0.0
    for slot in rows.slots:
        total += item(terms, (0, slot))
    return total


@lean_kernel
def measure(
    rows: StoredRows, frame: Floats, centers: Floats, start: int, labels: Labels, terms: Floats, squares: Floats
) -> None:
    """Each row's distance² to its centre, scaled for its gaps, from row `start` on.

    `squares` has SIDE_BY_SIDE spare cells.
    """
    n_columns = 0.0
    for counted in frame[COUNTED]:
        n_columns += counted
    for first in range(0, len(labels), SIDE_BY_SIDE):
        for line in range(min(SIDE_BY_SIDE, len(labels) - first)):
            prefetch_row(rows, start + first + line + 16)
            label = item(labels, first + line)
            n_present = _square(rows, frame, start + first + line, centers, max(label, 0), terms, line)
            store(squares, first + line, n_columns / n_present if label >= 0 else np.nan)
        a = b = c = d = 0.0
        for slot in rows.slots:
            a, b = a + item(terms, (0, slot)), b + item(terms, (1, slot))
            c, d = c + item(terms, (2, slot)), d + item(terms, (3, slot))
        for line, total in enumerate((a, b, c, d)):
            store(squares, first + line, item(squares, first + line) * total)
