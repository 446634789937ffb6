"""Whole-number forms of a site's values, for sums by group and for products of columns."""

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import lean_kernel
from skmeans_node.compute.kernels.simd import item
from skmeans_node.compute.kernels.steps import FINE_STEPS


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
