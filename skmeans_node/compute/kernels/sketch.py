"""Rows and centres in float32, and how far distances between them can be trusted.

A sketch is (x − mean) / scale. With y a row's sketch and c a centre's, the true distance² lies within
error · (|y|² + |c|²) + FLOOR of |y|² + |c|² − 2 y·c as float32 computes it, in any order: the sum
of d products costs d roundings of 2^-24, the norms as many, and everything else fewer than 32.
That holds while |y|² < ROW_LIMIT. A centre beyond _CENTER_LIMIT is only known to be far away.

A gap that is not filled is NaN in the sketch, and so is all of a blank row. Such a row's distance² is
|y|² + Σ c (c − 2y) over its present cells. The terms are at most y² + 2c², so the same bound holds.
Over any of the features a centre moves no further than over all, so the drifts hold for every row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.rows import FILL, MEAN, PER_SCALE, SCALE, StoredRows, prefetch_row, read
from skmeans_node.compute.kernels.simd import lane_bits, load, store, to_float32, where
from skmeans_node.compute.kernels.vector import LANES, TILE, aligned_zeros

Singles = NDArray[np.float32]

GROUP = 4  # centres scored side by side
FLOOR = 2.0**-100  # covers underflow
ROW_LIMIT = 2.0**90
_CENTER_LIMIT = 2.0**100
MARGIN = 2.0**-20  # a relative allowance for a few float32 roundings, and for all of the reference's


class SketchedCenters(NamedTuple):
    """One model's centres. The float32 arrays are padded to whole groups with centres that never win."""

    exact: Floats  # (k, slots)
    precedence: Ints  # (k,): the clusters in the order in which they win ties
    weights: Singles  # (groups, slots, GROUP): −2c
    weights_by_four: Singles  # the same, four slots of each member in turn, and zeros: for one row at a time
    biases: Singles  # (groups · GROUP,): |c|² less its share of the error, so that scores err low
    gap_biases: Singles  # the same without |c|², which a row with gaps adds up for itself
    slacks: Singles  # (k,): twice that share
    drifts: Singles  # (k,): the most that a row's lead can have shrunk, in all rounds so far
    travels: Singles  # (k,): how far each centre has moved, likewise
    band_travels: Singles  # (TILE,): the same for each round's fastest centre of each band


def blank_centers(k: int, rows: StoredRows) -> SketchedCenters:
    groups = -(-k // GROUP)
    return SketchedCenters(
        np.zeros((k, len(rows.columns))),
        np.arange(k, dtype=np.int64),
        aligned_zeros((groups, len(rows.columns), GROUP), np.float32),
        aligned_zeros((groups, (len(rows.columns) + LANES) * GROUP), np.float32),
        np.full(groups * GROUP, np.inf, np.float32),
        np.full(groups * GROUP, np.inf, np.float32),
        np.zeros(k, np.float32),
        np.zeros(1 + k, np.float32)[1:],  # a blank row looks these two up at −1
        np.zeros(1 + k, np.float32)[1:],
        np.zeros(TILE, np.float32),
    )


@inlined
def band_size(k: int) -> int:
    """Centres per band: whole groups, and enough that a row's bands fit in one vector."""
    return (k + GROUP * TILE - 1) // (GROUP * TILE) * GROUP


@inlined
def relative_error(d: int) -> float:
    return (2.01 * d + 32) * 2.0**-24


@inlined
def sketch_row(rows: StoredRows, frame: Floats, row: int, sketches: Singles) -> bool:
    """Returns whether the sketch has a gap. It spills into the next row's place, so rows must come in order."""
    d = len(rows.slots)
    prefetch_row(rows, row + 16)
    present = gaps = 0
    for slot in range(0, d, LANES):
        x = read(rows, row, slot)
        y = (x - load(frame, (MEAN, slot))) * load(frame, (PER_SCALE, slot))
        lanes = (1 << min(LANES, d - slot)) - 1
        present |= lane_bits(x == x) & lanes
        if lane_bits(y != y) & lanes:  # a missing cell, or ∞ · 0
            y = where(x == x, where(y == y, y, np.inf), load(frame, (FILL, slot)) * 0.0)
            gaps |= lane_bits(y != y) & lanes
        store(sketches, row * d + slot, to_float32(y))
    if not present:
        for slot in range(d):
            store(sketches, row * d + slot, np.float32(np.nan))
    return gaps != 0 or not present


@inlined
def _set_weight(centers: SketchedCenters, cluster: int, slot: int, weight: float) -> None:
    group, member = divmod(cluster, GROUP)
    centers.weights[group, slot, member] = weight
    centers.weights_by_four[group, (slot // 4 * GROUP + member) * 4 + slot % 4] = weight


@lean_kernel
def move_centers(
    centers: SketchedCenters, frame: Floats, d: int, moved: Floats, shifts: Floats, is_first: bool
) -> None:
    """Move the centres to `moved` (k, slots), and add to the drifts. `shifts` (k,) is working space."""
    k = len(moved)
    error = relative_error(d)
    largest = second_largest = 0.0
    for cluster in range(k):
        norm = shift = 0.0
        for slot in range(d):
            x = moved[cluster, slot]
            step = (x - centers.exact[cluster, slot]) / frame[SCALE, slot]
            c = (x - frame[MEAN, slot]) / frame[SCALE, slot]
            shift += step * step
            norm += c * c
            centers.exact[cluster, slot] = x
            _set_weight(centers, cluster, slot, -2 * c)
        if norm < _CENTER_LIMIT:
            centers.biases[cluster] = norm * (1 - error)
            centers.gap_biases[cluster] = -error * norm
            centers.slacks[cluster] = 2 * error * norm
        else:
            for slot in range(d):
                _set_weight(centers, cluster, slot, 0.0)
            centers.biases[cluster] = _CENTER_LIMIT / 2
            centers.gap_biases[cluster] = -_CENTER_LIMIT  # it may be far only where a row has a gap
            centers.slacks[cluster] = np.inf
        if not (norm < np.inf and shift < np.inf):  # float64 itself overflowed, so nothing is known
            centers.biases[cluster], centers.slacks[cluster], shift = -_CENTER_LIMIT, np.inf, np.inf
        shifts[cluster] = shift = math.sqrt(shift) + FLOOR
        second_largest = max(second_largest, min(largest, shift))
        largest = max(largest, shift)
    if is_first:
        return
    for cluster in range(k):
        rival = second_largest if shifts[cluster] == largest else largest
        centers.drifts[cluster] = (centers.drifts[cluster] + shifts[cluster] + rival) * (1 + MARGIN)
        centers.travels[cluster] = (centers.travels[cluster] + shifts[cluster]) * (1 + MARGIN)
    for band, start in enumerate(range(0, k, band_size(k))):
        fastest = 0.0
        for cluster in range(start, min(start + band_size(k), k)):
            fastest = max(fastest, shifts[cluster])
        centers.band_travels[band] = (centers.band_travels[band] + fastest) * (1 + MARGIN)
