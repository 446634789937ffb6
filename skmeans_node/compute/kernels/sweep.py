"""One round over a site's rows, a block at a time: skip, screen, score, settle, move.

A row's expiry is its lead (Hamerly's two bounds, as one number) plus its cluster's drift at the time.
Until the drift reaches it, the row cannot have changed cluster, and costs one comparison and no write.
"""

from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.bands import Bands, bands_for, record, screen
from skmeans_node.compute.kernels.rows import StoredRows
from skmeans_node.compute.kernels.score import EXPIRY, Tile, blank_tile, score_tile, settle
from skmeans_node.compute.kernels.simd import item, lane_bits, load, lowest_bit, store, take
from skmeans_node.compute.kernels.sketch import Singles, SketchedCenters, blank_centers, sketch_row
from skmeans_node.compute.kernels.totals import RunningTotals, move_rows, new_totals
from skmeans_node.compute.kernels.vector import TILE
from skmeans_node.compute.workspace import Workspace

_BLOCK_ROWS = 4096
_BLOCK_CELLS = 2**15  # when sketching: a block's rows should still be in the cache when they are summed


class Assignment(NamedTuple):
    """All that is kept for one set of centres. Arrays by row are padded by a tile."""

    centers: SketchedCenters
    labels: Labels  # −1 before the first round, and for a blank row
    expiries: Singles
    bands: Bands
    totals: RunningTotals
    tile: Tile
    queue: Ints  # the rows of a block that are due
    moved: Ints  # those that changed cluster ...
    sources: Labels  # ... and the clusters they left


def new_assignment(rows: StoredRows, k: int, workspace: Workspace, outgrown: Assignment | None) -> Assignment:
    """A model with no leads yet. One with fewer centres hands on its labels and totals, which still agree."""
    totals = new_totals(k, len(rows.columns), None if outgrown is None else outgrown.totals)
    if outgrown is None:
        labels, expiries = (workspace.zeros(rows.n_rows + TILE, kind) for kind in (np.int32, np.float32))
        labels[: rows.n_rows] = -1
    else:
        labels, expiries = outgrown.labels, outgrown.expiries
    if outgrown is not None and len(outgrown.bands.floors):
        bands = outgrown.bands
        bands.fresh[:] = np.inf  # wider bands may be fewer
    else:
        bands = bands_for(k, rows.n_rows, len(rows.slots), workspace)
    room = min(rows.n_rows, _BLOCK_ROWS) + 2 * TILE
    lists = np.zeros(room, np.int64), np.zeros(room, np.int64), np.zeros(room, np.int32)
    return Assignment(blank_centers(k, rows), labels, expiries, bands, totals, blank_tile(k, rows), *lists)


@inlined
def _queue_expired(model: Assignment, start: int, stop: int) -> int:
    size = 0
    for first in range(start, stop, TILE):
        safe = load(model.expiries, first) > take(model.centers.drifts, load(model.labels, first))
        due = ~lane_bits(safe) & ((1 << min(TILE, stop - first)) - 1)
        while due:
            store(model.queue, size, first + lowest_bit(due))
            size += 1
            due &= due - 1
    return size


@inlined
def _relabel(model: Assignment, first: int, lanes: int, n_moved: int) -> int:
    """Take over the verdicts on the tile from queue[first] on. Returns the new length of `moved`."""
    queue, labels, winners = model.queue, model.labels, model.tile.winners
    changed = 0
    for lane in range(lanes):
        row = item(queue, first + lane)
        store(model.expiries, row, item(model.tile.verdicts, (EXPIRY, lane)))
        changed |= (item(labels, row) != item(winners, lane)) << lane
    while changed:
        lane = lowest_bit(changed)
        row = item(queue, first + lane)
        store(model.moved, n_moved, row)
        store(model.sources, n_moved, item(labels, row))
        store(labels, row, item(winners, lane))
        n_moved += 1
        changed &= changed - 1
    return n_moved


@lean_kernel
def sweep(
    rows: StoredRows,
    frame: Floats,
    sketches: Singles,
    model: Assignment,
    is_sketched: bool,
    has_gaps: bool,
    has_leads: bool,
    totalling: bool,
) -> tuple[int, int, int, int, bool]:
    """Bring the labels up to date.

    Returns the rows scored, settled and moved, the distances computed, and whether any sketch has a gap.
    """
    centers, labels, bands, tile, queue = model.centers, model.labels, model.bands, model.tile, model.queue
    d = len(rows.slots)
    all_scored = all_settled = all_moved = band_distances = 0
    block_rows = _BLOCK_ROWS
    if not is_sketched:
        block_rows = min(block_rows, (_BLOCK_CELLS // rows.n_columns // TILE + 1) * TILE)
    for start in range(0, rows.n_rows, block_rows):
        stop = min(start + block_rows, rows.n_rows)
        if not is_sketched:
            for row in range(start, stop):
                has_gaps |= sketch_row(rows, frame, row, sketches)

        if has_leads:
            size = _queue_expired(model, start, stop)
            if len(bands.floors):
                size, cost = screen(
                    sketches, d, has_gaps, bands, centers, labels, model.expiries, queue, size, model.moved
                )
                band_distances += cost
        else:
            size = stop - start
            for i in range(size):
                store(queue, i, start + i)
        for i in range(2 * TILE):
            store(queue, size + i, start)

        n_moved = 0
        for first in range(0, size, TILE):
            lanes = min(TILE, size - first)
            score_tile(sketches, d, centers, queue, first, tile)
            doubtful = lane_bits(load(tile.verdicts, (EXPIRY, 0)) < 0.0) & ((1 << lanes) - 1)
            while doubtful:
                lane = lowest_bit(doubtful)
                tile.winners[lane] = settle(rows, frame, centers, tile, queue[first + lane], lane)
                all_settled += 1
                doubtful &= doubtful - 1
            if len(bands.floors):
                record(bands, centers, tile, queue, first, lanes)
            n_moved = _relabel(model, first, lanes, n_moved)
        all_scored += size

        if totalling:
            move_rows(rows, frame, model.totals, model.moved, n_moved, model.sources, labels)
            all_moved += n_moved
    return all_scored, all_settled, all_moved, all_scored * len(centers.exact) + band_distances, has_gaps
