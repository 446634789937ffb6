"""Exact Σu and Σu² per feature, where u = trunc(x · 2^MOMENT_FRACTION_BITS).

Within a block of rows, a value is cut into three pieces of 23 bits, counted down from the block's
largest. Their products and the sums of those are whole numbers under 2^53, so float64 holds them
exactly. The rare value with bits below the last piece is added on its own.
Totals are long integers: 32-bit digits in int64 cells, whose spare bits put off the carries.
"""

import math

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.rows import StoredRows, count_blank, fence_at, fenced, frame_of, read
from skmeans_node.compute.kernels.simd import (
    fill,
    lane_bits,
    lane_of,
    load,
    magnitude,
    multiply_add,
    prefetch,
    rint,
    store,
    where,
)
from skmeans_node.compute.kernels.vector import LANES, aligned_zeros
from skmeans_node.compute.partition import MOMENT_FRACTION_BITS, Fence, Moments

_BLOCK_ROWS = 256
_CARRY_ROWS = 2**16 * _BLOCK_ROWS
_PIECE_BITS = 23
_PIECE = float(2**_PIECE_BITS)
_WINDOW_BITS = 3 * _PIECE_BITS - 1  # the first piece is at most 2^22, as the signed others are
_DIGIT_MASK = 2**32 - 1
_DIGITS = (2 * (1024 + MOMENT_FRACTION_BITS) + 64) // 32 + 2  # for any float64, squared, 2^64 times


def moments_of(rows: StoredRows, fence: Fence | None) -> Moments:
    n_slots, frame = len(rows.columns), frame_of(rows, fence)
    counts = np.zeros((2, n_slots))  # present, and moved by the fence
    sums, squares = np.zeros((2, n_slots, _DIGITS), np.int64)
    _add_rows(rows, frame, counts, sums, squares, aligned_zeros((_BLOCK_ROWS + 11, LANES), np.float64))
    present, moved = counts[:, rows.slots].astype(np.int64).tolist()
    n_blank = 0 if rows.n_rows in present else count_blank(rows, frame)
    return Moments(present, _integers(sums[rows.slots]), _integers(squares[rows.slots]), moved, rows.n_rows - n_blank)


def _integers(digits: Ints) -> list[int]:
    return [int.from_bytes(number.tobytes(), "little", signed=True) for number in digits.astype("<u4")]


@inlined
def _add(digits: Ints, slot: int, value: int, shift: int) -> None:
    """digits[slot] += value · 2^shift"""
    digit, bit = shift >> 5, shift & 31
    low, high = (value & _DIGIT_MASK) << bit, (value >> 32) << bit
    digits[slot, digit] += low & _DIGIT_MASK
    digits[slot, digit + 1] += (low >> 32) + (high & _DIGIT_MASK)
    digits[slot, digit + 2] += high >> 32


@inlined
def _carry(digits: Ints) -> None:
    for slot in range(len(digits)):
        for digit in range(_DIGITS - 1):
            digits[slot, digit + 1] += digits[slot, digit] >> 32
            digits[slot, digit] &= _DIGIT_MASK


@inlined
def _add_alone(sums: Ints, squares: Ints, slot: int, x: float) -> None:
    fraction, exponent = math.frexp(x)
    mantissa, shift = int(abs(fraction) * 2.0**53), exponent - 53 + MOMENT_FRACTION_BITS
    if shift < 0:
        mantissa, shift = mantissa >> min(-shift, 63), 0
    _add(sums, slot, mantissa if x > 0 else -mantissa, shift)
    high, low = mantissa >> 27, mantissa & (2**27 - 1)
    _add(squares, slot, low * low, 2 * shift)
    _add(squares, slot, high * low, 2 * shift + 28)
    _add(squares, slot, high * high, 2 * shift + 54)


@inlined
def _window_shift(largest: float) -> int:
    """The last piece counts in units of u = 2^this."""
    return max(0, math.frexp(largest)[1] - _WINDOW_BITS + MOMENT_FRACTION_BITS)


@lean_kernel
def _add_rows(rows: StoredRows, frame: Floats, counts: Floats, sums: Ints, squares: Ints, block: Floats) -> None:
    d, totals = len(rows.slots), _BLOCK_ROWS  # the lines of `block` from `totals` on are for its results
    for start in range(0, rows.n_rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, rows.n_rows - start)
        for slot in range(0, d, LANES):
            lanes = min(LANES, d - slot)
            zero, fence = fill(0.0), fence_at(frame, slot)
            present, moved, largest = load(counts, (0, slot)), load(counts, (1, slot)), zero
            for i in range(size):
                raw = read(rows, start + i, slot)
                x = fenced(raw, fence)
                present = where(x == x, present + 1.0, present)
                moved = where((x < raw) | (x > raw), moved + 1.0, moved)
                x = where(x == x, x, 0.0)
                largest = where(magnitude(x) > largest, magnitude(x), largest)
                store(block, (i, 0), x)
            store(counts, (0, slot), present)
            store(counts, (1, slot), moved)

            for lane in range(LANES):
                shift = _window_shift(lane_of(largest, lane))
                block[totals, lane] = math.ldexp(1.0, MOMENT_FRACTION_BITS - 2 * _PIECE_BITS - shift)
                block[totals + 1, lane] = shift
            to_first_piece = load(block, (totals, 0))
            sum_a = sum_b = sum_c = aa = ab = ac = bb = bc = cc = zero
            ahead = (start + _BLOCK_ROWS) * rows.n_columns + slot * _BLOCK_ROWS
            for i in range(size):
                prefetch(rows.cells, ahead + i * LANES)
                x = load(block, (i, 0))
                scaled = x * to_first_piece
                a = rint(scaled)
                rest = (scaled - a) * _PIECE
                b = rint(rest)
                c = (rest - b) * _PIECE
                too_fine = c != rint(c)
                if lane_bits(too_fine):
                    for lane in range(lanes):
                        if lane_of(too_fine, lane):
                            _add_alone(sums, squares, slot + lane, block[i, lane])
                    a, b, c = where(too_fine, 0.0, a), where(too_fine, 0.0, b), where(too_fine, 0.0, c)
                sum_a, sum_b, sum_c = sum_a + a, sum_b + b, sum_c + c
                aa, ab, ac = multiply_add(a, a, aa), multiply_add(a, b, ab), multiply_add(a, c, ac)
                bb, bc, cc = multiply_add(b, b, bb), multiply_add(b, c, bc), multiply_add(c, c, cc)

            by_power = (sum_c, sum_b, sum_a, cc, bc + bc, bb, ac + ac, ab + ab, aa)
            for line in range(len(by_power)):
                store(block, (totals + 2 + line, 0), by_power[line])
            for lane in range(lanes):
                shift = int(block[totals + 1, lane])
                for power in range(3):
                    _add(sums, slot + lane, int(block[totals + 2 + power, lane]), shift + power * _PIECE_BITS)
                for line, power in enumerate((0, 1, 2, 2, 3, 4)):
                    total = int(block[totals + 5 + line, lane])
                    _add(squares, slot + lane, total, 2 * shift + power * _PIECE_BITS)
        if (start + size) % _CARRY_ROWS == 0 or start + size == rows.n_rows:
            _carry(sums)
            _carry(squares)
