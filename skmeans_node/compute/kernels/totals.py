"""Each cluster's count, Σq and Σq², kept from round to round and changed only for rows that move.

Totals are taken from the grid's origin, modulo 2^128, and shifted to the anchors when reported:
in a ring that is exact. Vectors have no 128-bit lanes, so q is cut in two at bit 28, and the
products gather in 64-bit `pending` sums that are settled before they can overflow.
"""

from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats, Int128s, Ints
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.rows import ORIGIN, PER_STEP, PER_STEP_REST, Rows, fenced, or_mean, read
from skmeans_node.compute.kernels.simd import load, load_wide, rint, store, to_int64, where, wide
from skmeans_node.compute.kernels.vector import LANES, Vector
from skmeans_node.compute.partition import MAX_STEPS

_LOW_BITS = 28
_MAX_PENDING = 127  # each term is under 2^56
_LIMIT = float(MAX_STEPS)


class Totals(NamedTuple):
    counts: Ints  # (k,)
    settled: Int128s  # (k, slots, 4): Σq and Σq², two halves each
    pending: Ints  # (k, 4, slots): Σq, Σlow², Σhigh·low, Σhigh²
    n_pending: Ints  # (k,)


def empty_totals(k: int, n_slots: int) -> Totals:
    return Totals(
        np.zeros(k, np.int64),
        np.zeros((k, n_slots, 4), np.uint64),
        np.zeros((k, 4, n_slots), np.int64),
        np.zeros(k, np.int64),
    )


@inlined
def _on_grid(x: Vector, frame: Floats, slot: int) -> Vector:
    steps = (x - load(frame, (ORIGIN, slot))) * load(frame, (PER_STEP, slot))
    steps *= load(frame, (PER_STEP_REST, slot))
    steps = where(steps < _LIMIT, steps, _LIMIT)  # which also leaves no NaN
    return to_int64(rint(where(steps > -_LIMIT, steps, -_LIMIT)))


@inlined
def _settle(totals: Totals, cluster: int) -> None:
    settled, pending = totals.settled, totals.pending
    for slot in range(settled.shape[1]):
        square = wide(pending[cluster, 1, slot]) + (wide(pending[cluster, 2, slot]) << (_LOW_BITS + 1))
        square += wide(pending[cluster, 3, slot]) << (2 * _LOW_BITS)
        store(settled, (cluster, slot, 0), load_wide(settled, (cluster, slot, 0)) + pending[cluster, 0, slot])
        store(settled, (cluster, slot, 2), load_wide(settled, (cluster, slot, 2)) + square)
        for part in range(4):
            pending[cluster, part, slot] = 0
    totals.n_pending[cluster] = 0


@inlined
def move_row(rows: Rows, frame: Floats, totals: Totals, row: int, source: int, target: int) -> None:
    """Move a row between clusters. A negative `source` is none."""
    pending = totals.pending
    for slot in range(0, len(rows.columns), LANES):
        q = _on_grid(or_mean(fenced(read(rows, row, slot), frame, slot), frame, slot), frame, slot)
        high, low = q >> _LOW_BITS, q & (2**_LOW_BITS - 1)
        terms = (q, low * low, high * low, high * high)
        for part in range(4):
            store(pending, (target, part, slot), load(pending, (target, part, slot)) + terms[part])
        if source >= 0:
            for part in range(4):
                store(pending, (source, part, slot), load(pending, (source, part, slot)) - terms[part])
    for cluster, change in ((target, 1), (source, -1)):
        if cluster >= 0:
            totals.counts[cluster] += change
            totals.n_pending[cluster] += 1
            if totals.n_pending[cluster] == _MAX_PENDING:
                _settle(totals, cluster)


@lean_kernel
def report(totals: Totals, slots: Ints, anchors: Ints, sums: Int128s, squares: Int128s) -> None:
    """Add Σ(q − a) to sums (k, d, 2) and Σ(q − a)² to squares, for anchors (k, d)."""
    for cluster in range(len(anchors)):
        if totals.n_pending[cluster]:
            _settle(totals, cluster)
        for feature in range(len(slots)):
            anchor, at = wide(anchors[cluster, feature]), (cluster, feature, 0)
            plain = load_wide(totals.settled, (cluster, slots[feature], 0))
            shifted = plain - anchor * totals.counts[cluster]
            square = load_wide(totals.settled, (cluster, slots[feature], 2)) - anchor * (plain + shifted)
            store(sums, at, load_wide(sums, at) + shifted)
            store(squares, at, load_wide(squares, at) + square)
