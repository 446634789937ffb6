"""Names for the array types that cross module borders, and a sum on which all sites agree."""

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
