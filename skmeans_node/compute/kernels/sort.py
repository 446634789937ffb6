"""A sort in linear time, since numpy's grows faster than the table and is slow on some builds.

Floats become integers with the same order. A range of them is dealt into about as many buckets as it
has values, by the leading bits in which they differ. Crowded buckets are dealt again, which takes at
least four more bits each time. One insertion sort then finishes all the small ones.
"""

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.simd import item, store

_SMALL = 16
_MAX_BUCKETS = 2**16
_MAX_DEPTH = 17
_MAGNITUDE = 2**63 - 1
_INFINITY = 0x7FF << 52


def sort_present(values: Floats, spare: Ints) -> Floats:
    """The values that are not NaN, ascending. Overwrites `values`, and `spare`, which is as long."""
    ends = np.empty(min(2 * len(values), _MAX_BUCKETS), np.int64)
    crowded = np.empty((min(len(values) // _SMALL + 1, _MAX_DEPTH * _MAX_BUCKETS), 2), np.int64)
    return values[: _sort(values.view(np.int64), spare, ends, crowded)]


@inlined
def _flip(bits: int) -> int:
    """A float's bits to its key, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@inlined
def _deal(keys: Ints, start: int, stop: int, spare: Ints, ends: Ints) -> int:
    """Returns the number of buckets, and leaves where each one stops in `ends`; 0 if all keys are equal."""
    low = high = keys[start]
    for i in range(start, stop):
        low, high = min(low, item(keys, i)), max(high, item(keys, i))
    if low == high:
        return 0
    shift, most = 0, min(2 * (stop - start), _MAX_BUCKETS)
    while (high >> shift + 1) - (low >> shift + 1) >= most // 2:  # halved, so that it cannot overflow
        shift += 1
    first = low >> shift
    n_buckets = (high >> shift) - first + 1
    for bucket in range(n_buckets):
        store(ends, bucket, 0)
    for i in range(start, stop):
        store(spare, i - start, item(keys, i))
        bucket = (item(keys, i) >> shift) - first
        store(ends, bucket, item(ends, bucket) + 1)
    place = start
    for bucket in range(n_buckets):
        size = item(ends, bucket)
        store(ends, bucket, place)
        place += size
    for i in range(stop - start):
        bucket = (item(spare, i) >> shift) - first
        place = item(ends, bucket)
        store(keys, place, item(spare, i))
        store(ends, bucket, place + 1)
    return int(n_buckets)


@lean_kernel
def _sort(keys: Ints, spare: Ints, ends: Ints, crowded: Ints) -> int:
    n = 0
    for bits in keys:
        store(keys, n, _flip(bits))
        n += bits & _MAGNITUDE <= _INFINITY
    crowded[0, 0], crowded[0, 1] = 0, n
    n_crowded = int(n > _SMALL)
    while n_crowded:
        n_crowded -= 1
        start = crowded[n_crowded, 0]
        for bucket in range(_deal(keys, start, crowded[n_crowded, 1], spare, ends)):
            stop = item(ends, bucket)
            if stop - start > _SMALL:
                crowded[n_crowded, 0], crowded[n_crowded, 1] = start, stop
                n_crowded += 1
            start = stop
    for i in range(1, n):
        key, place = item(keys, i), i
        while place and item(keys, place - 1) > key:
            store(keys, place, item(keys, place - 1))
            place -= 1
        store(keys, place, key)
    for i in range(n):
        store(keys, i, _flip(item(keys, i)))
    return n
