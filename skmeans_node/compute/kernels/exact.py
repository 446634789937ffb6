"""The float64 distance, bit for bit as `compute.reference` defines it."""

import numpy as np

from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.rows import COUNTED, SCALE, StoredRows, columns_present, filled, prefetch_row, read
from skmeans_node.compute.kernels.simd import item, load, store, where
from skmeans_node.compute.kernels.vector import LANES

SIDE_BY_SIDE = 4  # a sum in a fixed order waits for each addition, so several are run at once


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
