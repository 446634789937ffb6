"""Lloyd's step in many resamples at once. A tile of rows meets all of them while it is in the cache.

Distances are in float32, so a near tie can fall otherwise on another processor. That is safe: only a row's own site
places it. The sums are of whole numbers, kept from round to round, and changed only for the rows that move.
Shapes: t tiles, r resamples, k centres, d features, and w, which is d padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.simd import (
    fill,
    item,
    lane_bits,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    prefetch,
    rint,
    store,
    where,
)
from skmeans_node.compute.kernels.sketch import Singles
from skmeans_node.compute.kernels.vector import LANES, TILE, Vector

# The lines of the counts: the rows' weights, the table's rows that are drawn at all, and the rows of the sample.
WEIGHTED, DRAWN, SAMPLED = range(3)

_FURTHEST = 1e16  # so that float32 holds the sum of the squares


class TiledRows(NamedTuple):
    """Arrays by row are padded to whole tiles, with rows that stand for none."""

    points: Singles  # (t, d, TILE), which place the rows; NaN in the gaps
    values: Floats  # (t · TILE, w), which are summed; NaN in the gaps
    strides: Ints  # (t · TILE,): how many rows of the table each stands for
    roots: Floats  # their square roots
    stripes: Ints  # (t · TILE,): each row's line of `jitters`
    jitters: Floats  # (stripes, w)
    draws: NDArray[np.uint8]  # (t, r, TILE): how often each row is drawn


class Tallies(NamedTuple):
    """The resamples of one of the job's models. A value counts in whole units, from the pooled mean."""

    own: Labels  # (t · TILE,): each row's cluster in that model
    centers: Floats  # (its clusters, w)
    anchors: Floats  # the same in units
    per_unit: Floats  # (w,)
    least: float  # a row's jitter is multiplied by its distance from its own centre, or by this if it is more
    labels: NDArray[np.int16]  # (t, r, TILE); k before the first round, which is why the next two have k + 1
    counts: Ints  # (r, k + 1, its clusters, 3): WEIGHTED, DRAWN and SAMPLED
    sums: Floats  # (r, k + 1, 2, w): the weights of the values, and the weighted values


def as_singles(points: Floats) -> Singles:
    return np.clip(points, -_FURTHEST, _FURTHEST).astype(np.float32, order="C")


@inlined
def _with_square(total: Vector, x: Vector, center: np.float32) -> Vector:
    return where(x == x, multiply_add(x - center, x - center, total), total)


@inlined
def _nearest(points: Singles, tile: int, centers: Singles, resample: int) -> Vector:
    """Three centres are measured side by side, and the last one again to fill up. The first wins a tie."""
    last, zero = centers.shape[1] - 1, fill(np.float32(0))
    best, winner = zero + np.inf, fill(np.int16(0))
    for first in range(0, last + 1, 3):
        second, third = min(first + 1, last), min(first + 2, last)
        to_first = to_second = to_third = zero
        for feature in range(centers.shape[2]):
            x = load(points, (tile, feature, 0))
            to_first = _with_square(to_first, x, item(centers, (resample, first, feature)))
            to_second = _with_square(to_second, x, item(centers, (resample, second, feature)))
            to_third = _with_square(to_third, x, item(centers, (resample, third, feature)))
        best, winner = where(to_first < best, to_first, best), where(to_first < best, first, winner)
        best, winner = where(to_second < best, to_second, best), where(to_second < best, second, winner)
        best, winner = where(to_third < best, to_third, best), where(to_third < best, third, winner)
    return winner


@inlined
def _move_row(rows: TiledRows, tallies: Tallies, tile: int, lane: int, number: int, target: np.int64) -> None:
    row, source = tile * TILE + lane, np.int64(item(tallies.labels, (tile, number, lane)))
    stride, own, stripe = item(rows.strides, row), np.int64(item(tallies.own, row)), item(rows.stripes, row)
    n_draws, counts, sums = item(rows.draws, (tile, number, lane)), tallies.counts, tallies.sums
    # It has the mean and the variance of so many rows' draws together.
    weight = stride + np.rint(item(rows.roots, row) * (n_draws - 1.0))
    store(tallies.labels, (tile, number, lane), np.int16(target))
    for cluster, sign in ((source, -1), (target, 1)):
        for line, amount in enumerate((np.int64(weight), stride * (n_draws > 0), min(stride, 1))):
            store(counts, (number, cluster, own, line), item(counts, (number, cluster, own, line)) + sign * amount)
    for slot in range(0, len(tallies.per_unit), LANES):
        x = load(rows.values, (row, slot))
        offset = (x - load(tallies.centers, (own, slot))) * load(tallies.per_unit, slot)
        size = where(magnitude(offset) > tallies.least, magnitude(offset), tallies.least)
        value = rint(offset + load(rows.jitters, (stripe, slot)) * size + load(tallies.anchors, (own, slot)))
        for line, amounts in enumerate((where(x == x, fill(weight), 0.0), where(x == x, value * weight, 0.0))):
            store(sums, (number, source, line, slot), load(sums, (number, source, line, slot)) - amounts)
            store(sums, (number, target, line, slot), load(sums, (number, target, line, slot)) + amounts)


@lean_kernel
def reassign(rows: TiledRows, tallies: Tallies, numbers: Ints, centers: Singles, winners: NDArray[np.int16]) -> None:
    """Bring the resamples of these numbers up to date with their centres (r, k, d). `winners` is working space."""
    for tile in range(len(rows.points)):
        for start in range(0, TILE * len(tallies.per_unit), LANES):
            prefetch(rows.values, (tile * TILE, start))
        for at in range(len(numbers)):
            number, nearest = item(numbers, at), _nearest(rows.points, tile, centers, at)
            changed = lane_bits(load(tallies.labels, (tile, number, 0)) != nearest)
            store(winners, 0, nearest)
            while changed:
                lane = lowest_bit(changed)
                _move_row(rows, tallies, tile, lane, number, np.int64(item(winners, lane)))
                changed &= changed - 1
