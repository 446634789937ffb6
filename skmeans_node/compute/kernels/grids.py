"""The integer grids that kernels count on, and what each term of `compute.clipped` weighs on its grid.

Reading totals needs these, but no compiler. They stand in this folder so that a change makes the kernels compile anew.
"""

import math

import numpy as np

from skmeans_node.arrays import Floats

FINE_STEPS = 2**16  # in a step, where a sum keeps the remainders too

UNIT = 5 * 2**18  # a pull as long as its radius is this many steps
OFFSET_WEIGHT, SQUARE_WEIGHT = 3 * UNIT // 5, 4 * UNIT // 5  # 3² + 4² = 5²
COUNT_WEIGHT = UNIT // 2  # beside a pull
OCTAVES = 20


def row_weight(n_columns: int) -> int:
    """Squared, the row count among the marginals weighs an eighth of what the columns weigh together."""
    return math.isqrt(n_columns * UNIT**2 // 8)


def presence_weight(n_gapped: int) -> int:
    """Squared, the columns' ±1 for a present or missing cell together weigh half of what the count weighs."""
    return math.isqrt(COUNT_WEIGHT**2 // (2 * n_gapped)) if n_gapped else 0


def squared_pull_length(n_gapped: int) -> int:
    return UNIT**2 + COUNT_WEIGHT**2 + n_gapped * presence_weight(n_gapped) ** 2


def octave_edges(reaches: Floats) -> Floats:
    """(d, OCTAVES): an octave holds the distances from half its edge up to its edge."""
    return np.ldexp(reaches[:, None], -np.arange(OCTAVES))
