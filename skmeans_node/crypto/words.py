"""Vectors of integers modulo 2^bits, which numpy has no type for.

A vector is an array (length, bits / 32) of little-endian 32-bit limbs. Sums pile up in int64 limbs
and are carried once, so adding a mask is one numpy call.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Int128s, Ints
from skmeans_node.spec.errors import ProtocolError

Words = NDArray[np.uint32]

_HALF = 2.0**64


def carried(piled: Ints) -> Words:
    """Reduce limbs that have outgrown 32 bits, or gone below zero. It overwrites its argument."""
    for limb in range(piled.shape[1] - 1):
        piled[:, limb + 1] += piled[:, limb] >> 32
    return piled.astype("<u4")


def add(left: Words, right: Words) -> Words:
    return carried(np.add(left, right, dtype=np.int64))


def subtract(left: Words, right: Words) -> Words:
    return carried(np.subtract(left, right, dtype=np.int64))


def from_bytes(data: bytes | memoryview, like: Words) -> Words:
    if len(data) != like.nbytes:
        raise ProtocolError("a partial state has the wrong length")
    return np.frombuffer(data, "<u4").reshape(like.shape)


def from_integers(integers: Sequence[int], bits: int) -> Words:
    data = b"".join((integer % 2**bits).to_bytes(bits // 8, "little") for integer in integers)
    return np.frombuffer(data, "<u4").reshape(len(integers), bits // 32)


def to_integers(words: Words) -> list[int]:
    return [int.from_bytes(word.tobytes(), "little", signed=True) for word in words]


def from_int128s(integers: Int128s) -> Words:
    return np.ascontiguousarray(integers, "<u8").reshape(-1, 2).view("<u4")


def from_floats(values: Floats) -> Words:
    """Round to the nearest 128-bit integers."""
    values = np.clip(values.ravel(), -(2.0**126), 2.0**126)
    high = np.rint(values / _HALF)
    low = np.minimum(np.rint(values - high * _HALF), 2.0**63 - 1024)
    halves = np.empty((len(values), 2), "<i8")
    halves[:, 0] = low
    halves[:, 1] = high
    halves[:, 1] += halves[:, 0] >> 63  # a negative low half borrows
    return halves.view("<u4")


def to_floats(words: Words) -> Floats:
    """Convert 128-bit integers. The low half is read as signed, or small negative numbers would cancel away."""
    halves = words.view("<i8")
    low = halves[:, 0]
    values: Floats = (halves[:, 1] - (low >> 63)) * _HALF + low
    return values
