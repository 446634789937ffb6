"""Arrays of shares, and the key streams that they are drawn from.

A number is the sum of its two shares modulo 2^64, read as signed. A bit is the XOR of its two shares.
"""

import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import ArrayLike, NDArray

from skmeans_node.arrays import Ints

Shares = NDArray[np.uint64]
Bits = NDArray[np.uint8]  # one to a byte
Packed = NDArray[np.uint64]  # 64 bits to a word
Shape = tuple[int, ...]

_ZEROS = memoryview(bytes(2**18))
_SWAPS = [(width, np.uint64(sum(1 << bit for bit in range(64) if not bit & width))) for width in (32, 16, 8, 4, 2, 1)]


class KeyStream:
    """AES in counter mode. Two sites with one key draw the same words, if they draw in the same order."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def draw(self, shape: Shape) -> Shares:
        size = math.prod(shape)
        words = np.empty(size + 2, "<u8")  # `update_into` may ask for a block to spare
        self.draw_into(words.data.cast("B"), 8 * size)
        return words[:size].reshape(shape)

    def draw_into(self, out: memoryview, n_bytes: int) -> None:
        for at in range(0, n_bytes, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: n_bytes - at], out[at:])

    def permutation(self, count: int) -> Ints:
        return np.argsort(self.draw((count,)), kind="stable")


def as_words(integers: ArrayLike) -> Shares:
    return np.asarray(integers, np.int64).view(np.uint64)


def low_bits(values: Shares) -> Bits:
    """The low bits of a number's shares are shares of its low bit."""
    return values.astype(np.uint8) & np.uint8(1)


def spans(count: int, cost_of_each: int, most: int) -> list[slice]:
    """Cuts range(count) into pieces that cost at most `most`, or hold a single item."""
    step = max(1, most // max(1, cost_of_each))
    return [slice(at, min(at + step, count)) for at in range(0, count, step)]


def pack(bits: Bits) -> Packed:
    """Pack the bits along the last axis."""
    *others, count = bits.shape
    words = np.zeros((*others, -(-count // 64)), "<u8")
    words.view(np.uint8)[..., : -(-count // 8)] = np.packbits(bits, axis=-1, bitorder="little")
    return words


def unpack(words: Packed, shape: Shape) -> Bits:
    return np.unpackbits(words.view(np.uint8), count=math.prod(shape), bitorder="little").reshape(shape)


def bit_planes(values: Shares) -> Packed:
    """(64, words): row i holds bit i of every value, packed. It transposes 64 × 64 blocks of bits."""
    padded = np.zeros(-(-values.size // 64) * 64, np.uint64)
    padded[: values.size] = values.ravel()
    planes = np.ascontiguousarray(padded.reshape(-1, 64).T)
    for width, low_half in _SWAPS:
        pairs = planes.reshape(32 // width, 2, -1)
        upper, lower = pairs[:, 0], pairs[:, 1]
        swapped = upper >> width
        swapped ^= lower
        swapped &= low_half
        lower ^= swapped
        swapped <<= width
        upper ^= swapped
    return planes
