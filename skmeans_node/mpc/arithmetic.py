"""Comparison, shifts, the least of several values, sorting and means, on shares. Every result is exact.

So a job's result does not depend on the masks, and a restart cannot show a second version of it.
"""

import math
from functools import cache

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Bits, Shares
from skmeans_node.mpc.streams import together

_HALF_RANGE = 2**62
_EXCHANGES_SAVED = 16  # roughly, by comparing all pairs at once

MEAN_BITS = 29  # no mean lies beyond ±2^29
MOST_LOOKED_UP = 2**19  # counts × the values that each can take
_MOST_COUNT_BITS = 16  # past this, two words of a reciprocal are too coarse
_HIGH_BITS = 61 - MEAN_BITS
_MOST_SHORT = 4  # a quotient from a reciprocal is never too high, and too low by at most this


async def is_negative(engine: Engine, values: Shares, n_bits: int = 63) -> Bits:
    """The values must lie from −2^n_bits up to but not including 2^n_bits. Fewer bits cost less."""
    return await engine.top_bit(values, n_bits + 1)


def shifted_shares(engine: Engine, values: Shares, n_bits: int) -> tuple[Shares, Bits]:
    """(rough, wrap) for values within ±2^62: rough − wrap × 2^(63 − n_bits) is ⌊value / 2^n_bits⌋, or one less.

    Once a value is raised into [0, 2^63), its shares overflow just when either has its top bit set.
    """
    raised = values + engine.constant([_HALF_RANGE])
    top = raised >> 63
    rough = (raised >> n_bits) - (top << (63 - n_bits)) - engine.constant([_HALF_RANGE >> n_bits])
    return rough, top.astype(np.uint8)


async def shift_right(engine: Engine, values: Shares, n_bits: int) -> Shares:
    """⌊value / 2^n_bits⌋, for values within ±2^62 and n_bits from 1 to 62."""
    rough, wrap = shifted_shares(engine, values, n_bits)
    carry = await engine.top_bit(values & np.uint64(2**n_bits - 1), n_bits + 1)
    carried, wrapped = await engine.numbers(np.stack([carry, wrap]))
    shifted: Shares = rough + carried - (wrapped << (63 - n_bits))
    return shifted


async def first_least(engine: Engine, values: Shares) -> Bits:
    """Marks the least along the first axis, and the first of equals. Differences must fit 63 bits."""
    count = len(values)
    if count == 1:
        return engine.negated(np.zeros(values.shape, np.uint8))
    n_further_comparisons = (count - 1) * (count - 2) // 2 * values[0].size
    if n_further_comparisons <= _EXCHANGES_SAVED * engine.comparisons_per_exchange:
        return await engine.all_of(await _precedes(engine, values))

    n_pairs = count // 2
    left = values[: 2 * n_pairs : 2]
    lead = values[1::2] - left
    right_won = await is_negative(engine, lead)
    winners = await first_least(
        engine, np.concatenate([left + await engine.keep(right_won, lead), values[2 * n_pairs :]])
    )
    right = await engine.all_of(np.stack([winners[:n_pairs], right_won]))
    marks = np.empty(values.shape, np.uint8)
    marks[: 2 * n_pairs : 2], marks[1::2], marks[2 * n_pairs :] = winners[:n_pairs] ^ right, right, winners[n_pairs:]
    return marks


async def _precedes(engine: Engine, values: Shares) -> Bits:
    """(count − 1, count, ...): for each value, whether it comes before each of the others. Ties keep their order."""
    earlier, later = np.triu_indices(len(values), 1)
    later_is_less = await is_negative(engine, values[later] - values[earlier])
    precedes = np.empty((len(values) - 1, *values.shape), np.uint8)
    precedes[earlier, later], precedes[later - 1, earlier] = later_is_less, engine.negated(later_is_less)
    return precedes


async def sorting(engine: Engine, values: Shares) -> Bits:
    """The permutation matrix (place, item) that sorts the values (items,)."""
    count = len(values)
    if count == 1:
        return engine.negated(np.zeros((1, 1), np.uint8))
    n_after = (await engine.numbers(await _precedes(engine, values))).sum(axis=0)
    room = engine.constant(np.arange(count)[::-1, None] - 1) - n_after  # negative from the item's place on
    return first_set(await is_negative(engine, room, count.bit_length()), axis=0)


def first_set(bits: Bits, axis: int) -> Bits:
    """Where bits that stay set once they are set along `axis` are set first."""
    return np.diff(bits, axis=axis, prepend=np.uint8(0)) & np.uint8(1)


async def chosen(engine: Engine, marks: Bits, values: Shares) -> Shares:
    """The marked entry along the first axis. `values` may have further axes at its end."""
    marks = marks.reshape(marks.shape + (1,) * (values.ndim - marks.ndim))
    picked: Shares = (await engine.keep(marks, values)).sum(axis=0)
    return picked


async def rearranged(engine: Engine, marks: Bits, values: Shares) -> Shares:
    """For each line of marks (m, items), the marked one of the values (items, d)."""
    matrix = await engine.load(values.T, np.zeros((0, len(values)), np.uint64))
    return await matrix.totals(marks)


async def means(engine: Engine, sums: Shares, counts: Shares, which: Ints, most: int, otherwise: Shares) -> Shares:
    """⌊sum / count + ½⌋, where sums[..., j] is over counts[..., which[j]] values, and no count is above `most`.

    The mean of no values is zero. Where the last count is zero, all must be, and the result is `otherwise`.
    Where the counts are few and small, their reciprocals are looked up, which takes six exchanges with a dealer.
    Otherwise it is long division. Both give the same numbers.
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
    """The counts must be above zero. All multiples of a digit are compared at once."""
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
