"""Counts of values below thresholds, by group."""

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.simd import fill, item, load, store, where
from skmeans_node.compute.kernels.vector import LANES


@lean_kernel
def count_below(
    cells: Floats, rows: Ints, groups: Labels, starts: Ints, columns: Ints, thresholds: Floats, counts: Floats
) -> None:
    """Of the listed rows. A group's questions begin at its place in `starts`, and each is about one of `columns`.

    `thresholds` and `counts` are (questions, a multiple of LANES).
    """
    one, zero = fill(1.0), fill(0.0)  # choosing between two counts would become a masked store, which is slow
    for at in range(len(rows)):
        row = item(rows, at)
        group = np.int64(item(groups, row))
        for question in range(item(starts, group), item(starts, group + 1)):
            x = fill(item(cells, (row, item(columns, question))))
            for first in range(0, thresholds.shape[1], LANES):
                place = (question, first)
                store(counts, place, load(counts, place) + where(x < load(thresholds, place), one, zero))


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


@lean_kernel
def take_rows(first_row: int, groups: Labels, rates: Ints, whole: int, names: Ints, rows: Ints) -> int:
    """List `rates` in every `whole` of each group's rows, name those as `name_sets` does, and give their number."""
    n_taken = 0
    for row in range(len(groups)):
        group, name = groups[row], _mixed(first_row + row)
        if group >= 0 and name & (whole - 1) < rates[group]:
            names[group] += name
            rows[n_taken] = row
            n_taken += 1
    return n_taken
