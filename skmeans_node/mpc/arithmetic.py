"""Comparison, the least of several values, shifts and division, on shares. Every result is exact.

So a job's result does not depend on the masks, and a restart cannot show a second version of it.
"""

import math

import numpy as np

from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Bits, Shares

_COMPARISONS_PER_DIGIT = 2**14  # about as dear as the rounds that a digit takes
_HALF_RANGE = 2**62


async def is_negative(engine: Engine, values: Shares) -> Bits:
    return (values >> 63).astype(np.uint8) ^ await engine.carry(values << np.uint64(1))


async def shift_right(engine: Engine, values: Shares, n_bits: int) -> Shares:
    """⌊value / 2^n_bits⌋, for values within ±2^62 and n_bits from 1 to 62."""
    raised = values + engine.constant([_HALF_RANGE])
    low_carry, wrap = await engine.numbers(await engine.carry(np.stack([raised << (64 - n_bits), raised])))
    shifted: Shares = (raised >> n_bits) + low_carry - (wrap << (64 - n_bits))
    return shifted - engine.constant([_HALF_RANGE >> n_bits])


async def first_least(engine: Engine, values: Shares) -> Bits:
    """Marks the least along the first axis, and the first of equals. Differences must fit 63 bits."""
    matches = []
    while len(values) > 1:
        n_paired = len(values) // 2 * 2
        left = values[:n_paired:2]
        lead = values[1:n_paired:2] - left
        matches.append((await is_negative(engine, lead), len(values)))
        # The value of the last winner is not needed.
        winners = left + await engine.keep(matches[-1][0], lead) if len(values) > 2 else left
        values = np.concatenate([winners, values[n_paired:]])

    marks = engine.negated(np.zeros(values.shape, np.uint8))
    for right_won, n_entrants in reversed(matches):
        n_pairs = len(right_won)
        right = right_won if n_entrants == 2 else await engine.both(marks[:n_pairs], right_won)
        entrants = np.empty((n_entrants, *marks.shape[1:]), np.uint8)
        entrants[: 2 * n_pairs : 2], entrants[1::2] = marks[:n_pairs] ^ right, right
        entrants[2 * n_pairs :] = marks[n_pairs:]
        marks = entrants
    return marks


async def chosen(engine: Engine, marks: Bits, values: Shares) -> Shares:
    """The marked entry along the first axis. `values` may have further axes at its end."""
    marks = marks.reshape(marks.shape + (1,) * (values.ndim - marks.ndim))
    picked: Shares = (await engine.keep(marks, values)).sum(axis=0)
    return picked


async def divide(engine: Engine, sums: Shares, counts: Shares, value_bits: int, otherwise: Shares) -> Shares:
    """⌊sum / count + ½⌋ within ±2^value_bits, or `otherwise` where both are zero. The counts broadcast.

    Long division, with all multiples of a digit compared at once. The first digit tries one multiple too
    many, which fits only a zero divisor, so finding those takes no comparison of its own.
    """
    divisor = counts + counts
    remainder = 2 * sums + counts + (divisor << value_bits)
    quotient = np.zeros_like(sums) - engine.constant([1 << value_bits])
    n_bits, one, is_zero = value_bits + 1, engine.constant(np.ones(counts.shape)), None
    widest = max(2, min(8, int(math.log2(_COMPARISONS_PER_DIGIT / sums.size))))
    for n_digits in range(math.ceil(n_bits / widest), 0, -1):
        width = n_bits // n_digits
        n_bits -= width
        place = divisor << np.uint64(n_bits)
        multiples = np.arange(1, 2**width + (is_zero is None), dtype=np.uint64).reshape(-1, *[1] * sums.ndim) * place
        fits = engine.negated(await is_negative(engine, remainder - multiples))
        is_zero = fits[-1] if is_zero is None else is_zero
        digit, taken = (await engine.keep(fits[:, None], np.stack([one, place]))).sum(axis=0)
        quotient += digit << n_bits
        remainder -= taken
    assert is_zero is not None
    return quotient + await engine.keep(is_zero, otherwise - quotient)
