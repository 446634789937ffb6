"""The integer grid of `clipped`, and what each term weighs on it. Reading totals needs these, but no compiler."""

import math

UNIT = 5 * 2**18  # a pull as long as its radius is this many steps
OFFSET_WEIGHT, SQUARE_WEIGHT = 3 * UNIT // 5, 4 * UNIT // 5  # 3² + 4² = 5²
COUNT_WEIGHT = UNIT // 2  # beside a pull


def row_weight(n_columns: int) -> int:
    """Of the row count among the marginals: squared, an eighth of what the columns weigh together."""
    return math.isqrt(n_columns * UNIT**2 // 8)
