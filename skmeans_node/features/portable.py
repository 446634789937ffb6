"""Logarithms, powers and angles that have the same bits on every machine.

numpy's differ in their last bits between processors. All sites must sign the same centres, and a site's totals must
not depend on where it runs. So these are short series in the four operations, which are correctly rounded.
"""

import math

import numpy as np
from numpy.polynomial.polynomial import polyval

from skmeans_node.arrays import Floats

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first times a whole number is exact
_ATANH = [1 / (2 * term + 1) for term in range(11)]
_EXP = [1 / math.factorial(term) for term in range(15)]
_SINE = [(-1) ** term / math.factorial(2 * term + 1) for term in range(9)]
_COSINE = [(-1) ** term / math.factorial(2 * term) for term in range(10)]
_LARGEST_POWER = 700.0
_ANGLE_STEPS = 4  # each cubes the error


@np.errstate(all="ignore")
def log(values: Floats) -> Floats:
    """NaN where there is none."""
    fraction, exponent = np.frexp(values)
    is_low = fraction < math.sqrt(0.5)
    fraction, exponent = np.ldexp(fraction, is_low), exponent - is_low
    ratio = (fraction - 1) / (fraction + 1)
    logs = exponent * _LN2_HIGH + (exponent * _LN2_LOW + 2 * ratio * polyval(ratio * ratio, _ATANH))
    return np.where(values > 0, logs, np.nan)


@np.errstate(all="ignore")
def log1p(values: Floats) -> Floats:
    """The quotient undoes the rounding of 1 + x."""
    whole = 1 + values
    return np.where(whole == 1, values, log(whole) * (values / (whole - 1)))


@np.errstate(all="ignore")
def exp(values: Floats) -> Floats:
    values = np.clip(values, -_LARGEST_POWER, _LARGEST_POWER)
    twos = np.rint(np.nan_to_num(values) / _LN2_HIGH)
    powers: Floats = np.ldexp(polyval(values - twos * _LN2_HIGH - twos * _LN2_LOW, _EXP), twos.astype(np.int32))
    return powers


@np.errstate(all="ignore")
def expm1(values: Floats) -> Floats:
    values = np.clip(values, -_LARGEST_POWER, _LARGEST_POWER)
    whole = exp(values)
    return np.where(whole == 1, values, (whole - 1) * (values / log(whole)))


def asinh(values: Floats) -> Floats:
    squares = values * values
    return np.asarray(np.sign(values) * log1p(np.abs(values) + squares / (1 + np.sqrt(1 + squares))))


def sinh(values: Floats) -> Floats:
    return (expm1(values) - expm1(-values)) / 2


def sine_and_cosine(turns: Floats) -> tuple[Floats, Floats]:
    quarters = np.rint(4 * turns)
    angle = (turns - quarters / 4) * math.tau
    sine, cosine = angle * polyval(angle * angle, _SINE), polyval(angle * angle, _COSINE)
    quadrant = [np.mod(quarters, 4) == each for each in (1, 2, 3)]
    return np.select(quadrant, [cosine, -sine, -cosine], sine), np.select(quadrant, [-sine, -cosine, sine], cosine)


@np.errstate(all="ignore")
def turns_and_length(sine: Floats, cosine: Floats) -> tuple[Floats, Floats]:
    """The polar form of points in the plane. The turns go from 0 up to 1, and are 0 at the origin."""
    length = np.sqrt(sine * sine + cosine * cosine)
    turns = np.where(np.abs(sine) > np.abs(cosine), np.sign(sine) / 4, (cosine < 0) / 2)
    for _ in range(_ANGLE_STEPS):
        near_sine, near_cosine = sine_and_cosine(turns)
        turns = turns + (sine * near_cosine - cosine * near_sine) / np.where(length == 0, 1.0, length * math.tau)
    return np.mod(np.mod(turns, 1.0), 1.0), length  # once can round up to a whole turn
