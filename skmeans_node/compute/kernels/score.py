"""A tile of rows against every centre, in float32, one row per lane.

A score is the distance² less the row's own norm, and errs low. A row's lead is a lower bound on how
much further its second centre is than its first. Where there is no lead, float64 decides.
"""

from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined
from skmeans_node.compute.kernels.rows import SIDE_BY_SIDE, StoredRows, squared_distance
from skmeans_node.compute.kernels.simd import (
    fill,
    item,
    lane_bits,
    load,
    multiply_add,
    prefetch,
    sqrt,
    store,
    take,
    transpose_four,
    where,
)
from skmeans_node.compute.kernels.sketch import (
    FLOOR,
    GROUP,
    MARGIN,
    ROW_LIMIT,
    Singles,
    SketchedCenters,
    relative_error,
)
from skmeans_node.compute.kernels.vector import LANES, LINE_BYTES, TILE, Vector, aligned_zeros

EXPIRY, CEILING, BASE, RADIUS = range(4)


class Tile(NamedTuple):
    starts: Ints  # (TILE,): where each lane's sketch starts
    sketches: Singles  # (slots, TILE)
    scores: Singles  # (padded k, TILE)
    winners: Labels  # (TILE,)
    # (4, TILE). EXPIRY: the lead plus the winner's drift, or −∞. CEILING: a centre that scores more
    # cannot win. BASE: a score plus this is at most the distance². RADIUS: at least the winner's distance.
    verdicts: Singles
    terms: Floats  # working space for float64 distances


def blank_tile(k: int, rows: StoredRows) -> Tile:
    return Tile(
        aligned_zeros((TILE,), np.int64),
        aligned_zeros((len(rows.columns), TILE), np.float32),
        aligned_zeros((k + GROUP, TILE), np.float32),
        aligned_zeros((TILE,), np.int32),
        aligned_zeros((4, TILE), np.float32),
        np.zeros((SIDE_BY_SIDE, len(rows.columns))),
    )


@inlined
def prefetch_sketch(sketches: Singles, row: int, d: int) -> None:
    for slot in range(0, d, LINE_BYTES // 4):
        prefetch(sketches, row * d + slot)
    prefetch(sketches, row * d + d - 1)


@inlined
def _rank(score: Vector, cluster: int, best: Vector, second: Vector, winner: Vector) -> Vector:
    worse = where(score > best, score, best)
    second = where(worse < second, worse, second)
    return where(score < best, score, best), second, where(score < best, cluster, winner)


@inlined
def _score_group(columns: Singles, d: int, centers: SketchedCenters, group: int) -> tuple[Vector, ...]:
    weights, biases, cluster = centers.weights, centers.biases, group * GROUP
    s0, s1 = fill(item(biases, cluster)), fill(item(biases, cluster + 1))
    s2, s3 = fill(item(biases, cluster + 2)), fill(item(biases, cluster + 3))
    for slot in range(d):
        y = load(columns, (slot, 0))
        s0 = multiply_add(y, fill(item(weights, (group, slot, 0))), s0)
        s1 = multiply_add(y, fill(item(weights, (group, slot, 1))), s1)
        s2 = multiply_add(y, fill(item(weights, (group, slot, 2))), s2)
        s3 = multiply_add(y, fill(item(weights, (group, slot, 3))), s3)
    return s0, s1, s2, s3


@inlined
def _score_group_with_gaps(columns: Singles, d: int, centers: SketchedCenters, group: int) -> tuple[Vector, ...]:
    weights, biases, cluster = centers.weights, centers.gap_biases, group * GROUP
    s0 = s1 = s2 = s3 = fill(np.float32(0))
    for slot in range(d):
        y = load(columns, (slot, 0))
        s0 = add_if_present(y, fill(item(weights, (group, slot, 0))), s0)
        s1 = add_if_present(y, fill(item(weights, (group, slot, 1))), s1)
        s2 = add_if_present(y, fill(item(weights, (group, slot, 2))), s2)
        s3 = add_if_present(y, fill(item(weights, (group, slot, 3))), s3)
    s0, s1 = s0 * 0.25 + item(biases, cluster), s1 * 0.25 + item(biases, cluster + 1)
    return s0, s1, s2 * 0.25 + item(biases, cluster + 2), s3 * 0.25 + item(biases, cluster + 3)


@inlined
def add_if_present(four_y: Vector, weight: Vector, total: Vector) -> Vector:
    """Adds 4c (c − 2y) for a weight of −2c. Taking it fourfold saves a multiplication."""
    return multiply_add(where(four_y == four_y, four_y + weight, 0.0), weight, total)


@inlined
def score_tile(sketches: Singles, d: int, centers: SketchedCenters, queue: Ints, first: int, tile: Tile) -> None:
    """Score the rows from queue[first] on. The queue must hold rows for two whole tiles."""
    n_groups, columns = len(centers.weights), tile.sketches
    for lane in range(0, TILE, LANES):
        store(tile.starts, lane, load(queue, first + lane) * d)
    norm = other_norm = zero = fill(np.float32(0))
    for slot in range(0, d, 4):
        transpose_four(sketches, tile.starts, slot, columns)
    for slot in range(d):
        y = load(columns, (slot, 0))
        norm, other_norm = other_norm, multiply_add(y, y, norm)
    norm += other_norm
    has_gaps = lane_bits(norm != norm) != 0
    if has_gaps:
        norm, some_cell = zero, zero + np.nan
        for slot in range(d):
            y = load(columns, (slot, 0))
            norm, some_cell = where(y == y, multiply_add(y, y, norm), norm), where(y == y, y, some_cell)
            store(columns, (slot, 0), y * 4.0)
        norm = where(some_cell == some_cell, norm, np.nan)  # which marks a blank row

    best = second = zero + np.inf
    winner = fill(np.int32(0))
    fetched = 0
    for group in range(n_groups):
        while fetched * n_groups < (group + 1) * TILE:  # the next tile, a little at a time
            prefetch_sketch(sketches, item(queue, first + TILE + fetched), d)
            fetched += 1
        if has_gaps:
            scores = _score_group_with_gaps(columns, d, centers, group)
        else:
            scores = _score_group(columns, d, centers, group)
        for member, score in enumerate(scores):
            store(tile.scores, (group * GROUP + member, 0), score)
            best, second, winner = _rank(score, group * GROUP + member, best, second, winner)
    _judge(d, centers, norm, best, second, winner, tile)


@inlined
def _judge(
    d: int, centers: SketchedCenters, norm: Vector, best: Vector, second: Vector, winner: Vector, tile: Tile
) -> None:
    """Turn a tile's two best scores into its verdicts. A blank row goes to −1, for good."""
    error = relative_error(d)
    usable = norm < ROW_LIMIT
    winner = where(usable, winner, 0)
    ceiling = best + take(centers.slacks, winner) + norm * (2 * error) + 2 * FLOOR
    base = norm * (1 - error) - FLOOR
    radius = sqrt(ceiling + base) * (1 + MARGIN)
    lead = sqrt(second + base) * (1 - MARGIN) - radius
    certain = usable & (lead > 0.0)
    expiry = where(certain, (lead + take(centers.drifts, winner)) * (1 - MARGIN), -np.inf)
    store(tile.winners, 0, where(norm == norm, winner, -1))
    store(tile.verdicts, (EXPIRY, 0), where(norm == norm, expiry, np.inf))
    store(tile.verdicts, (CEILING, 0), where(usable, ceiling, np.inf))
    store(tile.verdicts, (BASE, 0), base)
    store(tile.verdicts, (RADIUS, 0), where(certain, radius, np.inf))


@inlined
def settle(rows: StoredRows, frame: Floats, centers: SketchedCenters, tile: Tile, row: int, lane: int) -> int:
    """The winner by the float64 definition, among the centres that float32 could not rule out."""
    winner, least = -1, np.inf
    for cluster in centers.precedence:
        if not tile.scores[cluster, lane] > tile.verdicts[CEILING, lane]:
            distance = squared_distance(rows, frame, row, centers.exact, cluster, tile.terms)
            if winner < 0 or distance < least:
                winner, least = cluster, distance
    return max(winner, 0)
