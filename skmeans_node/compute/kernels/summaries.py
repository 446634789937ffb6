"""What each row adds to a summary by group: whole-number forms of its values, and counts below thresholds."""

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.grids import FINE_STEPS
from skmeans_node.compute.kernels.simd import fill, item, load, prefetch, store, where
from skmeans_node.compute.kernels.vector import LANES

_CACHED_ROWS = 32  # they meet all of their questions while they are in the cache


@lean_kernel
def count_steps(cells: Floats, columns: Ints, origins: Floats, per_step: Floats, most: float, out: Floats) -> None:
    """Fill out (n, columns) with whole steps from the origins, within ±most, and with 0 in the gaps."""
    for row in range(len(cells)):
        for at in range(len(columns)):
            steps = np.rint((item(cells, (row, item(columns, at))) - origins[at]) * per_step[at])
            out[row, at] = min(max(steps, -most), most) if steps == steps else 0.0


@lean_kernel
def add_sums(
    cells: Floats,
    first_row: int,
    groups: Labels,
    anchors: Floats,
    per_step: Floats,
    most: float,
    loads: Ints,
    signs: Ints,
    sums: Ints,
) -> None:
    """A value lies q steps and r fine steps from its group's anchor, within ±most.

    A row carries three loads for each column.
    `sums` (groups, columns, 9) gets 1, q, r, q², qr, r², and the loads times 1, |q| and q².
    """
    for row in range(len(cells)):
        group, place = groups[row], first_row + row
        if group < 0:
            continue
        stripe, sign = place % len(loads), signs[place // len(loads) % len(signs)]
        for at in range(cells.shape[1]):
            steps = (cells[row, at] - anchors[group, at]) * per_step[at]
            if steps == steps:
                steps = min(max(steps, -most), most)
                q, r = np.int64(np.rint(steps)), np.int64(np.rint((steps - np.rint(steps)) * FINE_STEPS))
                sums[group, at, 0] += 1
                sums[group, at, 1] += q
                sums[group, at, 2] += r
                sums[group, at, 3] += q * q
                sums[group, at, 4] += q * r
                sums[group, at, 5] += r * r
                sums[group, at, 6] += sign * loads[stripe, at, 0]
                sums[group, at, 7] += sign * loads[stripe, at, 1] * abs(q)
                sums[group, at, 8] += sign * loads[stripe, at, 2] * q * q


@lean_kernel
def count_below(
    cells: Floats, rows: Ints, ends: Ints, starts: Ints, columns: Ints, thresholds: Floats, counts: Ints
) -> None:
    """Count among the listed rows. A group's rows end at its place in `ends`, and its questions begin at `starts`.

    Each question is about one of `columns`. `thresholds` and `counts` are (questions, a multiple of 2 · LANES).
    """
    one = fill(np.int64(1))
    for group in range(len(ends)):
        for first in range(ends[group - 1] if group else 0, ends[group], _CACHED_ROWS):
            stop = min(first + _CACHED_ROWS, ends[group])
            for at in range(stop, min(stop + _CACHED_ROWS, len(rows))):
                for column in range(0, cells.shape[1], LANES):
                    prefetch(cells, (item(rows, at), column))
            for question in range(starts[group], starts[group + 1]):
                for slot in range(0, thresholds.shape[1], 2 * LANES):
                    left, right, column = (question, slot), (question, slot + LANES), item(columns, question)
                    lower, upper = load(thresholds, left), load(thresholds, right)
                    n_lower, n_upper = load(counts, left), load(counts, right)
                    for at in range(first, stop):
                        x = fill(item(cells, (item(rows, at), column)))
                        n_lower, n_upper = n_lower + where(x < lower, one, 0), n_upper + where(x < upper, one, 0)
                    store(counts, left, n_lower)
                    store(counts, right, n_upper)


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
def name_values(first_row: int, values: Floats, bits: Ints) -> int:
    """Likewise for a column's content. `bits` are its values, read as integers."""
    name = np.int64(0)
    for row in range(len(values)):
        if values[row] == values[row]:
            name += _mixed(int(_mixed(first_row + row) ^ bits[row]))
    return int(name)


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
