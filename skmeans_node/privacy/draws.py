"""A site's secret noise. The same label gives the same bits on every machine.

Logarithms and sines differ in their last bits between processors, and a repeated job would then get new totals and
new draws. So a normal is made by counting bits, which is exact.
"""

from collections.abc import Sequence

import numpy as np

from skmeans_node.arrays import Floats, Int128s
from skmeans_node.crypto.randomness import Expander

NORMAL_BYTES = 16
_DITHER_BITS = 20  # the random low bits start this far below the noise


def normals(random: bytes | memoryview) -> Floats:
    """One for every 16 bytes: 64 coins, smoothed by a uniform number. Its variance is 1.005."""
    coins, uniform = np.frombuffer(random, "<i8").reshape(-1, 2).T
    draws: Floats = (np.bitwise_count(coins.view("<u8")) - 32.0 + uniform * 2.0**-64) / 4
    return draws


def factor(change: Floats) -> Floats:
    """Close to exp(change), and as far above 1 for a change as below 1 for its opposite."""
    return change + np.sqrt(1 + change * change)


class Draws:
    def __init__(self, secret: bytes) -> None:
        self._expander = Expander(secret)

    def normals(self, label: bytes, count: int) -> Floats:
        return normals(self._expander.expand(label, NORMAL_BYTES * count))

    # A float has 53 bits. Below them, an integer would keep zeros or true digits that tell of one site.

    def low_bits(self, label: bytes, noise_size: int) -> int:
        n_bytes = noise_size.bit_length() // 8 + 8
        return int.from_bytes(self._expander.expand(label, n_bytes), "little") % max(1, noise_size >> _DITHER_BITS)

    def dithered(self, labels: Sequence[bytes], integers: Int128s, noise_sizes: Floats) -> Int128s:
        """Each label serves an equal part of the integers. `noise_sizes` broadcasts over them."""
        n_bits = np.frexp(noise_sizes)[1][..., None] - _DITHER_BITS - np.array([0, 64])
        mask = ~(~np.uint64(0) << np.clip(n_bits, 0, 64).astype(np.uint64))  # numpy shifts by 64 to zero
        parts = (self._expander.expand(label, integers.nbytes // len(labels)) for label in labels)
        random = np.frombuffer(b"".join(parts), "<u8").reshape(integers.shape)
        dithered: Int128s = integers ^ (random & mask)
        return dithered
