"""Comparison, shifts, the least of several values and sorting, on shares. Every result is exact.

So a job's result does not depend on the masks, and a restart cannot show a second version of it.
"""

import numpy as np

from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Bits, Shares

_HALF_RANGE = 2**62
_EXCHANGES_SAVED = 16  # roughly, by comparing all pairs at once


async def is_negative(engine: Engine, values: Shares, n_bits: int = 63) -> Bits:
    """For values from −2^n_bits up to but not including 2^n_bits. Fewer bits cost less."""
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
