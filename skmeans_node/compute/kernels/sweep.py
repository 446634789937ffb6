"""One round over a site's rows: skip, score, settle, move.

A row's lead is a lower bound on how much further its second centre is than its first (Hamerly's two
bounds, as one number). Its `expiry` is the lead plus its cluster's drift at the time, so a row that
cannot have changed cluster costs one comparison and no write. The others are scored in float32, a
tile at a time, one row per lane. Where float32 leaves doubt, float64 decides among the contenders.
"""

from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.exact import squared_distance
from skmeans_node.compute.kernels.rows import Rows, prefetch_row
from skmeans_node.compute.kernels.simd import (
    fill,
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
    Centers,
    Singles,
    relative_error,
    sketch_row,
)
from skmeans_node.compute.kernels.totals import Totals, move_row
from skmeans_node.compute.kernels.vector import LANES, TILE, Vector

_BLOCK_ROWS = 4096
_BLOCK_CELLS = 2**15  # when sketching: a block's rows should still be in the cache when they are summed
_LINE = 16  # float32 numbers in a cache line


class Assignment(NamedTuple):
    labels: Labels  # (n,), −1 before the first round
    expiries: Singles  # (n,)


class Bench(NamedTuple):
    """Working space."""

    queue: Ints  # the rows of a block that must be scored
    moves: Ints  # (rows of a block, 2): a row that changed cluster, and its old label
    starts: Ints  # (TILE,): where each lane's sketch starts
    tile: Singles  # (slots, TILE)
    scores: Singles  # (padded k, TILE)
    winners: Labels  # (TILE,)
    verdicts: Singles  # (3, TILE): lead, expiry, and the score above which a centre is no contender
    terms: Floats  # (slots,)


def bench_for(rows: Rows, k: int) -> Bench:
    block_rows = min(rows.n_rows, _BLOCK_ROWS)
    return Bench(
        np.zeros(block_rows + 2 * TILE, np.int64),
        np.zeros((block_rows + 2 * LANES, 2), np.int64),
        np.zeros(TILE, np.int64),
        np.zeros((len(rows.columns), TILE), np.float32),
        np.zeros((k + GROUP, TILE), np.float32),
        np.zeros(TILE, np.int32),
        np.zeros((3, TILE), np.float32),
        np.zeros(len(rows.columns)),
    )


@inlined
def _rank(score: Vector, cluster: int, best: Vector, second: Vector, winner: Vector) -> Vector:
    worse = where(score > best, score, best)
    second = where(worse < second, worse, second)
    return where(score < best, score, best), second, where(score < best, cluster, winner)


@inlined
def _score_tile(sketches: Singles, centers: Centers, bench: Bench, queued: int) -> None:
    """Fill the bench's scores, winners and verdicts for the tile of rows from queue[queued] on."""
    weights, biases, tile, scores = centers.weights, centers.biases, bench.tile, bench.scores
    n_groups, d = weights.shape[0], weights.shape[1]
    for lane in range(0, TILE, LANES):
        store(bench.starts, lane, load(bench.queue, queued + lane) * d)
    for slot in range(0, d, 4):
        transpose_four(sketches, bench.starts, slot, tile)
    zero = fill(np.float32(0))
    norm = zero
    for slot in range(d):
        y = load(tile, (slot, 0))
        norm = multiply_add(y, y, norm)

    best = second = zero + np.inf
    winner = fill(np.int32(0))
    lane = 0
    for group in range(n_groups):
        while lane * n_groups < (group + 1) * TILE:  # fetch the next tile a little at a time
            start = bench.queue[queued + TILE + lane] * d
            for slot in range(0, d, _LINE):
                prefetch(sketches, start + slot)
            prefetch(sketches, start + d - 1)
            lane += 1
        first = group * GROUP
        s0, s1 = fill(biases[first]), fill(biases[first + 1])
        s2, s3 = fill(biases[first + 2]), fill(biases[first + 3])
        for slot in range(d):
            y = load(tile, (slot, 0))
            s0 = multiply_add(y, fill(weights[np.uint64(group), np.uint64(slot), 0]), s0)
            s1 = multiply_add(y, fill(weights[np.uint64(group), np.uint64(slot), 1]), s1)
            s2 = multiply_add(y, fill(weights[np.uint64(group), np.uint64(slot), 2]), s2)
            s3 = multiply_add(y, fill(weights[np.uint64(group), np.uint64(slot), 3]), s3)
        for member, score in enumerate((s0, s1, s2, s3)):
            store(scores, (first + member, 0), score)
            best, second, winner = _rank(score, first + member, best, second, winner)

    error = relative_error(d)
    usable = norm < ROW_LIMIT
    winner = where(usable, winner, 0)
    ceiling = best + take(centers.slacks, winner) + norm * (2 * error) + 2 * FLOOR
    base = norm * (1 - error) - FLOOR  # a score plus this is at most the distance²
    lead = sqrt(second + base) * (1 - MARGIN) - sqrt(ceiling + base) * (1 + MARGIN)
    lead = where(usable & (lead > 0.0), lead, -np.inf)
    store(bench.winners, 0, winner)
    store(bench.verdicts, (0, 0), lead)
    store(bench.verdicts, (1, 0), (lead + take(centers.drifts, winner)) * (1 - MARGIN))
    store(bench.verdicts, (2, 0), where(usable, ceiling, np.inf))


@inlined
def _settle(rows: Rows, frame: Floats, centers: Centers, bench: Bench, row: int, lane: int) -> int:
    winner, least = -1, np.inf
    for cluster in range(len(centers.exact)):
        if not bench.scores[cluster, lane] > bench.verdicts[2, lane]:
            distance = squared_distance(rows, frame, row, centers.exact, cluster, bench.terms)
            if winner < 0 or distance < least:
                winner, least = cluster, distance
    return max(winner, 0)


@lean_kernel
def sweep(
    rows: Rows,
    frame: Floats,
    sketches: Singles,
    centers: Centers,
    assignment: Assignment,
    totals: Totals,
    bench: Bench,
    must_sketch: bool,
    must_score: bool,
) -> tuple[int, int, int]:
    """Bring the assignment and the totals up to date. Returns the rows scored, settled and moved."""
    labels, expiries, drifts = assignment.labels, assignment.expiries, centers.drifts
    queue, moves = bench.queue, bench.moves
    n_scored = n_settled = n_moved = 0
    block_rows = _BLOCK_ROWS
    if must_sketch:
        block_rows = min(block_rows, (_BLOCK_CELLS // rows.n_columns // TILE + 1) * TILE)
    for start in range(0, rows.n_rows, block_rows):
        stop = min(start + block_rows, rows.n_rows)
        if must_sketch:
            for row in range(start, stop):
                sketch_row(rows, frame, row, sketches)
        size = 0
        if must_score:
            size = stop - start
            for i in range(size):
                queue[i] = start + i
        else:
            for row in range(start, stop):
                queue[np.uint64(size)] = row
                size += not expiries[np.uint64(row)] > drifts[np.uint32(labels[np.uint64(row)])]
        for i in range(size, size + 2 * TILE):
            queue[i] = start

        n_moves = 0
        for queued in range(0, size, TILE):
            _score_tile(sketches, centers, bench, queued)
            for lane in range(min(TILE, size - queued)):
                row = np.uint64(queue[np.uint64(queued + lane)])
                winner = bench.winners[lane]
                if not bench.verdicts[0, lane] > 0:
                    winner = _settle(rows, frame, centers, bench, np.int64(row), lane)
                    n_settled += 1
                moves[np.uint64(n_moves), 0], moves[np.uint64(n_moves), 1] = row, labels[row]
                n_moves += winner != labels[row]
                labels[row], expiries[row] = winner, bench.verdicts[1, lane]

        for i in range(min(n_moves, LANES)):
            prefetch_row(rows, moves[i, 0])
        for i in range(n_moves):
            prefetch_row(rows, moves[i + LANES, 0])
            move_row(rows, frame, totals, moves[i, 0], moves[i, 1], np.int64(labels[moves[i, 0]]))
        n_scored += size
        n_moved += n_moves
    return n_scored, n_settled, n_moved
