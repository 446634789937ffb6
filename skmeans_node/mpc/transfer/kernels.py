"""The loops of a transfer that numpy would need many passes for. None branches on a secret."""

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Ints
from skmeans_node.compute.jit import kernel
from skmeans_node.mpc.shares import Packed, Shares

_BLOCK_WORDS = 32


@kernel
def transpose(planes: Packed, rows: Shares) -> None:
    """From 128 planes of packed bits (128, words) to a row for each transfer (words, 64, 2)."""
    block = np.zeros((64, _BLOCK_WORDS), np.uint64)
    for first in range(0, planes.shape[1], _BLOCK_WORDS):
        count = min(_BLOCK_WORDS, planes.shape[1] - first)
        for half in range(2):
            for bit in range(64):
                source, target = planes[64 * half + bit, first : first + count], block[bit]
                for at in range(count):
                    target[at] = source[at]
            width, low_half = 32, np.uint64(2**32 - 1)
            while width:
                for bit in range(64):
                    if not bit & width:
                        upper, lower, shift = block[bit], block[bit + width], np.uint64(width)
                        for at in range(_BLOCK_WORDS):
                            swapped = ((upper[at] >> shift) ^ lower[at]) & low_half
                            lower[at] ^= swapped
                            upper[at] ^= swapped << shift
                width //= 2
                low_half ^= low_half << np.uint64(width)
            for at in range(count):
                for bit in range(64):
                    rows[first + at, bit, half] = block[bit, at]


@kernel
def xor_block(rows: Shares, low: np.uint64, high: np.uint64) -> Shares:
    """Each row (n, 2) ⊕ the same block."""
    out = np.empty_like(rows)
    for row in range(len(rows)):
        out[row, 0], out[row, 1] = rows[row, 0] ^ low, rows[row, 1] ^ high
    return out


@kernel
def xor_tweaks(rows: Shares, numbers: Ints, out: Shares) -> None:
    """Block b of a line of `out` becomes its row (n, 2) ⊕ (its number, b)."""
    for row in range(len(out)):
        for block in range(out.shape[1] // 2):
            out[row, 2 * block] = rows[row, 0] ^ np.uint64(numbers[row])
            out[row, 2 * block + 1] = rows[row, 1] ^ np.uint64(block)


@kernel
def xor_rows(blocks: Shares, rows: Shares, out: Shares) -> None:
    """Every block of a line ⊕ its row (n, 2)."""
    for row in range(len(out)):
        for block in range(out.shape[1] // 2):
            out[row, 2 * block] = blocks[row, 2 * block] ^ rows[row, 0]
            out[row, 2 * block + 1] = blocks[row, 2 * block + 1] ^ rows[row, 1]


@kernel
def offer_lines(
    unchosen: Shares,
    other: Shares,
    lines: Shares,
    signs: Shares,
    bit: int,
    shares: Shares,
    low: NDArray[np.uint32],
    high: NDArray[np.uint8],
) -> None:
    """For transfers (m, l): the messages, cut into four low bytes and single further ones, and the offerer's shares."""
    for weight in range(signs.shape[0]):
        for line in range(signs.shape[1]):
            at = weight * signs.shape[1] + line
            pad, message, values, own, first = unchosen[at], other[at], lines[line], shares[weight], low[at]
            sign, shift = signs[weight, line], np.uint64(bit)
            for item in range(len(pad)):
                message[item] = pad[item] - message[item] + sign * values[item]
                first[item] = message[item]
            for item in range(len(pad)):
                own[item] -= pad[item] << shift
            for byte in range(len(high)):
                further, shift = high[byte, at], np.uint64(32 + 8 * byte)
                for item in range(len(pad)):
                    further[item] = message[item] >> shift


@kernel
def take_lines(
    chosen: Shares, choices: Shares, bit: int, shares: Shares, low: NDArray[np.uint32], high: NDArray[np.uint8]
) -> None:
    """The chooser's side of `offer_lines`."""
    for weight in range(choices.shape[0]):
        for line in range(choices.shape[1]):
            at = weight * choices.shape[1] + line
            pad, own, first, mask = chosen[at], shares[weight], low[at], np.uint64(0) - choices[weight, line]
            for byte in range(len(high)):
                further, shift = high[byte, at], np.uint64(32 + 8 * byte)
                for item in range(len(pad)):
                    pad[item] += (np.uint64(further[item]) << shift) & mask
            for item in range(len(pad)):
                own[item] += (pad[item] + (np.uint64(first[item]) & mask)) << np.uint64(bit)
