"""Counts of values below thresholds, by group."""

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.simd import fill, item, load, store, where
from skmeans_node.compute.kernels.vector import LANES


@lean_kernel
def count_below(cells: Floats, columns: Ints, groups: Labels, thresholds: Floats, counts: Floats) -> None:
    """`thresholds` and `counts` are (groups, columns, a multiple of LANES). A row of group −1 is passed over."""
    for row in range(len(cells)):
        group = np.int64(item(groups, row))
        if group >= 0:
            for at in range(len(columns)):
                x = fill(item(cells, (row, item(columns, at))))
                for first in range(0, thresholds.shape[2], LANES):
                    place = (group, at, first)
                    count = load(counts, place)
                    store(counts, place, where(x < load(thresholds, place), count + 1.0, count))


@inlined
def _mixed(position: int) -> np.int64:
    """SplitMix64's finaliser. Its sums tell sets of rows apart, and need not be secret."""
    bits = np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))


@lean_kernel
def name_sets(first_row: int, groups: Labels, names: Ints) -> None:
    """Add up, modulo 2^64, a number for each row of a group. Any change of its rows changes the sum."""
    for row in range(len(groups)):
        if groups[row] >= 0:
            names[groups[row]] += _mixed(first_row + row)
