"""Names for the array types that cross module borders, and sums and round numbers on which all sites agree.

People read round numbers easily, jobs repeat them, and tied values fall on them. Powers of ten come from a table, so
every site gets the same bits, and those of the number as a file spells it.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Labels = NDArray[np.int32]
Int128s = NDArray[np.uint64]  # a last axis of two: the low and the high half, in two's complement


def ordered_sum(values: Floats, axis: int = 0) -> Floats:
    """Added strictly from first to last, so that every site gets the same bits whatever its processor or numpy."""
    return np.asarray(np.cumsum(values, axis=axis).take(-1, axis=axis))


def exact_sum(values: Floats) -> float:
    """Of all the values, rounded once, and so the same at every site too."""
    return math.fsum(values.ravel().tolist())


_STEPS = [(digit, power) for power in range(-130, 131) for digit in (1, 2, 5)]
_SIZES = np.array([float(f"{digit}e{power}") for digit, power in _STEPS])
_TIMES = np.array([float(f"{digit}e{max(power, 0)}") for digit, power in _STEPS])
_OVER = np.array([float(f"1e{max(-power, 0)}") for _, power in _STEPS])
_ROUNDING = 1e-9


def round_numbers(low: Floats, high: Floats, n_steps: Ints | int, places: Ints, finest: Floats | float = 0.0) -> Floats:
    """Cut each range into at most `n_steps` round steps, and give the cuts at `places`, which adds a last axis.

    Place 0 is the last multiple of the step that is not above `low`. Cuts may lie beyond `high`.
    """
    wanted = np.maximum((high - low) / n_steps, finest) * (1 - _ROUNDING)
    step = np.minimum(np.searchsorted(_SIZES, wanted), len(_SIZES) - 1)[..., None]
    multiples = np.floor(low[..., None] / _SIZES[step] + _ROUNDING) + places
    return np.asarray(multiples * _TIMES[step] / _OVER[step])


def rounded(values: Floats, coarsest: Floats | float) -> Floats:
    """To the largest round step that is not above `coarsest`. Where that is not positive, they stay as they are."""
    step = np.clip(np.searchsorted(_SIZES, coarsest, side="right") - 1, 0, len(_SIZES) - 1)
    return np.where(np.greater(coarsest, 0), np.rint(values / _SIZES[step]) * _TIMES[step] / _OVER[step], values)


def rising(thresholds: Floats) -> Floats:
    """Along the last axis: sorted, with repeats turned into infinities at the end."""
    ordered = np.sort(thresholds + 0.0, axis=-1)
    ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]] = np.inf
    return np.sort(ordered, axis=-1)
