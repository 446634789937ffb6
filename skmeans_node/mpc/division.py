"""Means on shares, rounded exactly to the nearest whole number.

Where the counts are few and small, their reciprocals are looked up, which takes six exchanges with a dealer.
Otherwise it is long division. Both give the same numbers.
"""

import math
from functools import cache

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.mpc.arithmetic import is_negative, shifted_shares
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Shares
from skmeans_node.mpc.streams import together

MEAN_BITS = 29  # no mean lies beyond ±2^29
MOST_LOOKED_UP = 2**19  # counts × the values that each can take
_MOST_COUNT_BITS = 16  # past this, two words of a reciprocal are too coarse
_HIGH_BITS = 61 - MEAN_BITS
_MOST_SHORT = 4  # a quotient from a reciprocal is never too high, and too low by at most this


async def means(engine: Engine, sums: Shares, counts: Shares, which: Ints, most: int, otherwise: Shares) -> Shares:
    """⌊sum / count + ½⌋, where sums[..., j] is over counts[..., which[j]] values, and no count is above `most`.

    The mean of no values is zero. Where the last count is zero, all must be, and the result is `otherwise`.
    """
    count_bits = max(2, most.bit_length())
    if count_bits <= _MOST_COUNT_BITS and counts.size << count_bits <= MOST_LOOKED_UP:
        return await _by_reciprocals(engine, sums, counts, which, count_bits, otherwise)
    is_zero = await is_negative(engine, counts - engine.constant([1]), count_bits)
    ones, kept = await together(engine.numbers(is_zero), engine.keep(is_zero[..., -1:], otherwise))
    return await _long_division(engine, sums + kept, (counts + ones)[..., which], count_bits)


@cache
def _reciprocals(count_bits: int) -> Shares:
    """(3, counts): 2^(64 − count_bits) / count in a high and a low part, and whether the count is zero."""
    counts, low_bits = np.arange(2**count_bits, dtype=np.uint64), 64 - count_bits - _HIGH_BITS
    whole = np.uint64(2 ** (64 - count_bits)) // np.maximum(counts, 1)
    return np.stack([whole >> low_bits, whole % 2**low_bits, (counts == 0).astype(np.uint64)])


async def _by_reciprocals(
    engine: Engine, sums: Shares, counts: Shares, which: Ints, count_bits: int, otherwise: Shares
) -> Shares:
    high, low, is_zero = await engine.look_up(_reciprocals(count_bits), counts)
    factors = np.stack([high[..., which], low[..., which], np.broadcast_to(is_zero[..., -1:], sums.shape)])
    by_high, by_low, kept = await engine.multiply(np.stack([sums, sums, otherwise]), factors)
    sums, counts = sums + kept, (counts + is_zero)[..., which]

    # The rough quotient, and what it takes from the sum, in one exchange.
    high_part, high_wrap = shifted_shares(engine, by_high + (kept << _HIGH_BITS), _HIGH_BITS)
    low_part, low_wrap = shifted_shares(engine, by_low, 64 - count_bits)
    rough, one = high_part + low_part, engine.constant(np.ones(sums.shape))
    taken, wrapped = await together(
        engine.multiply(rough, counts), engine.keep(np.stack([high_wrap, low_wrap])[:, None], np.stack([one, counts]))
    )
    quotient, taken = np.stack([rough, taken]) - (wrapped[0] << (63 - _HIGH_BITS)) - (wrapped[1] << (count_bits - 1))

    remainder = 2 * (sums - taken) + counts
    fits = await is_negative(engine, _multiples(2 * counts, _MOST_SHORT) - remainder - one, count_bits + 4)
    corrected: Shares = quotient + (await engine.numbers(fits)).sum(axis=0)
    return corrected


async def _long_division(engine: Engine, sums: Shares, counts: Shares, count_bits: int) -> Shares:
    """By counts above zero. All multiples of a digit are compared at once."""
    divisor, one = 2 * counts, engine.constant(np.ones(sums.shape))
    remainder = 2 * sums + counts + (divisor << MEAN_BITS)
    quotient, n_bits = engine.constant(np.full(sums.shape, -(2**MEAN_BITS))), MEAN_BITS + 1
    widest = max(2, min(8, int(math.log2(engine.comparisons_per_exchange / sums.size))))
    for n_digits in range(math.ceil(n_bits / widest), 0, -1):
        width = n_bits // n_digits
        place = divisor << np.uint64(n_bits - width)
        fits = await is_negative(engine, _multiples(place, 2**width - 1) - remainder - one, count_bits + n_bits + 1)
        digit, taken = (await engine.keep(fits[:, None], np.stack([one, place]))).sum(axis=0)
        n_bits -= width
        quotient += digit << n_bits
        remainder -= taken
    return quotient


def _multiples(values: Shares, count: int) -> Shares:
    return np.multiply.outer(np.arange(1, count + 1, dtype=np.uint64), values)
