"""Each cluster's count, Σq and Σq², kept from round to round and changed only for rows that move.

Totals are taken from the grid's origin, modulo 2^128, and shifted to the anchors when reported:
in a ring that is exact. Vectors have no 128-bit lanes, so q is cut in two at bit 28, and the
products gather in 64-bit `pending` sums that are settled before they can overflow.
"""

from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats, Int128s, Ints, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.rows import (
    FILL,
    ORIGIN,
    PER_STEP,
    PER_STEP_REST,
    StoredRows,
    fence_at,
    fenced,
    prefetch_row,
    read,
)
from skmeans_node.compute.kernels.simd import (
    fill,
    item,
    lane_bits,
    load,
    load_wide,
    prefetch,
    rint,
    store,
    to_int64,
    where,
    wide,
)
from skmeans_node.compute.kernels.vector import LANES, aligned_zeros
from skmeans_node.compute.partition import MAX_STEPS, STRIPES

_LOW_BITS = 28
_MAX_PENDING = 127  # each term is under 2^56
_BATCH = 16  # rows that share one load of the frame
_LIMIT = float(MAX_STEPS)


class RunningTotals(NamedTuple):
    counts: Ints  # (k,)
    absent: Ints  # (k, slots): the gaps, which add nothing
    settled: Int128s  # (k, slots, 4): Σq and Σq², two halves each
    pending: Ints  # (slots / LANES, k, 4, LANES): Σq, Σlow², Σhigh·low, Σhigh²
    n_pending: Ints  # (k,)
    stripes: Ints  # (k, STRIPES)


def new_totals(k: int, n_slots: int, fewer: RunningTotals | None) -> RunningTotals:
    """Empty totals, or those of fewer clusters followed by empty ones."""
    pending = aligned_zeros((n_slots // LANES, k, 4, LANES), np.int64)
    counts, n_pending, stripes = (np.zeros(shape, np.int64) for shape in (k, k, (k, STRIPES)))
    totals = RunningTotals(
        counts, aligned_zeros((k, n_slots), np.int64), np.zeros((k, n_slots, 4), np.uint64), pending, n_pending, stripes
    )
    if fewer is not None:  # reported since they last changed, so nothing is pending
        totals.counts[: len(fewer.counts)] = fewer.counts
        totals.absent[: len(fewer.counts)] = fewer.absent
        totals.settled[: len(fewer.counts)] = fewer.settled
        totals.stripes[: len(fewer.counts)] = fewer.stripes
    return totals


@inlined
def _settle(totals: RunningTotals, cluster: int) -> None:
    settled, pending = totals.settled, totals.pending
    for vector in range(len(pending)):
        for lane in range(LANES):
            square = wide(item(pending, (vector, cluster, 1, lane)))
            square += wide(item(pending, (vector, cluster, 2, lane))) << (_LOW_BITS + 1)
            square += wide(item(pending, (vector, cluster, 3, lane))) << (2 * _LOW_BITS)
            sum_at, square_at = (cluster, vector * LANES + lane, 0), (cluster, vector * LANES + lane, 2)
            store(settled, sum_at, load_wide(settled, sum_at) + item(pending, (vector, cluster, 0, lane)))
            store(settled, square_at, load_wide(settled, square_at) + square)
        for part in range(4):
            store(pending, (vector, cluster, part, 0), fill(np.int64(0)))
    totals.n_pending[cluster] = 0


@inlined
def _count(totals: RunningTotals, cluster: int, stripe: int, change: int) -> None:
    store(totals.stripes, (cluster, stripe), item(totals.stripes, (cluster, stripe)) + change)
    store(totals.counts, cluster, item(totals.counts, cluster) + change)
    store(totals.n_pending, cluster, item(totals.n_pending, cluster) + 1)
    if item(totals.n_pending, cluster) > _MAX_PENDING - _BATCH:
        _settle(totals, cluster)


@inlined
def move_rows(
    rows: StoredRows, frame: Floats, totals: RunningTotals, moved: Ints, n_moved: int, sources: Labels, labels: Labels
) -> None:
    """Move each row from its source, if that is not −1, to its label. `moved` has a batch to spare."""
    pending, absent = totals.pending, totals.absent
    for i in range(min(n_moved, _BATCH)):
        prefetch_row(rows, item(moved, i))
    for first in range(0, n_moved, _BATCH):
        stop = min(first + _BATCH, n_moved)
        for vector in range(len(pending)):
            slot = vector * LANES
            fence, filler, origin = fence_at(frame, slot), load(frame, (FILL, slot)), load(frame, (ORIGIN, slot))
            per_step, per_step_rest = load(frame, (PER_STEP, slot)), load(frame, (PER_STEP_REST, slot))
            first_column, last_column = item(rows.columns, slot), item(rows.columns, slot + LANES - 1)
            for i in range(first, stop):
                prefetch(rows.cells, item(moved, i + _BATCH) * rows.n_columns + first_column)
                prefetch(rows.cells, item(moved, i + _BATCH) * rows.n_columns + last_column)
                source, target = item(sources, i), item(labels, item(moved, i))
                x = fenced(read(rows, item(moved, i), slot), fence)
                if lane_bits(x != x):
                    x = where(x == x, x, filler)
                    gaps = where(x == x, fill(np.int64(0)), 1)
                    store(absent, (target, slot), load(absent, (target, slot)) + gaps)
                    if source >= 0:
                        store(absent, (source, slot), load(absent, (source, slot)) - gaps)
                    x = where(x == x, x, origin)
                steps = (x - origin) * per_step * per_step_rest
                steps = where(steps < _LIMIT, steps, _LIMIT)  # which also leaves no NaN
                q = to_int64(rint(where(steps > -_LIMIT, steps, -_LIMIT)))
                # Shifting down by 32 shows the compiler that a 32-bit multiplication will do.
                high, low = (q << (32 - _LOW_BITS)) >> 32, q & (2**_LOW_BITS - 1)
                terms = (q, low * low, high * low, high * high)
                for part in range(4):
                    at = (vector, target, part, 0)
                    store(pending, at, load(pending, at) + terms[part])
                if source >= 0:
                    for part in range(4):
                        at = (vector, source, part, 0)
                        store(pending, at, load(pending, at) - terms[part])
        for i in range(first, stop):
            stripe = item(moved, i) % STRIPES
            _count(totals, item(labels, item(moved, i)), stripe, 1)
            if item(sources, i) >= 0:
                _count(totals, item(sources, i), stripe, -1)


@lean_kernel
def report(totals: RunningTotals, slots: Ints, present: Ints, anchors: Ints, sums: Int128s, squares: Int128s) -> None:
    """Add Σ(q − a) to sums (k, d, 2) and Σ(q − a)² to squares, for anchors and counts of values (k, d)."""
    for cluster in range(len(anchors)):
        if totals.n_pending[cluster]:
            _settle(totals, cluster)
        for feature in range(len(slots)):
            anchor, at = wide(anchors[cluster, feature]), (cluster, feature, 0)
            plain = load_wide(totals.settled, (cluster, slots[feature], 0))
            shifted = plain - anchor * present[cluster, feature]
            square = load_wide(totals.settled, (cluster, slots[feature], 2)) - anchor * (plain + shifted)
            store(sums, at, load_wide(sums, at) + shifted)
            store(squares, at, load_wide(squares, at) + square)
