"""Each contributed feature's count, mean and variance, from exact totals on shares.

Under noise, each holder adds its own before they are opened. A collection never changes, so a draw is keyed by the
collection and the feature alone, and any number of jobs see the same figures.
"""

from fractions import Fraction

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.contributions.cells import SharedCells, column, squares_of
from skmeans_node.contributions.fences import Extent, Reveal
from skmeans_node.contributions.terms import VALUE_BITS
from skmeans_node.mpc.arithmetic import shift_right
from skmeans_node.privacy.blurred import ROWS_OF_NOISE, TABLE_COUNT_NOISE

_LOW_BITS = 32  # a sum of squares takes two words
_SQUARES_IN_A_WORD = 2 ** (61 - 2 * VALUE_BITS)
_COUNT_UNIT = 2**16
_ROWS_ACROSS = 3  # an ordinary row lies about a third of the span from the centre


async def measure(cells: SharedCells, extent: Extent, normals: Floats | None, reveal: Reveal) -> list[list[float]]:
    """In the data's units. `normals` (3, d) are this holder's own draws, for the counts, the sums and the squares."""
    engine, offsets, d = cells.engine, cells.less(extent.center), len(cells.rulers)
    row = extent.span / _ROWS_ACROSS
    sizes = np.stack([np.full(d, TABLE_COUNT_NOISE * _COUNT_UNIT), ROWS_OF_NOISE * row, ROWS_OF_NOISE * row * row])
    on_counts, on_sums, on_squares = (
        list(map(round, z)) for z in (sizes * (0 if normals is None else normals)).tolist()
    )

    groups = np.add.reduceat(await squares_of(engine, offsets), np.arange(0, cells.n_rows, _SQUARES_IN_A_WORD), axis=1)
    upper = await shift_right(engine, groups, _LOW_BITS)
    high, low = (part.sum(axis=1, keepdims=True) for part in (upper, groups - (upper << np.uint64(_LOW_BITS))))
    high += column([noise >> _LOW_BITS for noise in on_squares])
    low += column([noise % 2**_LOW_BITS for noise in on_squares])
    carry = await shift_right(engine, low, _LOW_BITS)  # or the two words would say more than their total
    counts = cells.present.sum(axis=1, keepdims=True) * np.uint64(_COUNT_UNIT) + column(on_counts)
    sums = offsets.sum(axis=1, keepdims=True) + column(on_sums)
    totals = await reveal(np.hstack([counts, sums, high + carry, low - (carry << np.uint64(_LOW_BITS))]))

    figures = []
    for at, (ruler, (count, total, *squares)) in enumerate(zip(cells.rulers, totals.tolist(), strict=True)):
        n = min(max(Fraction(count, _COUNT_UNIT), Fraction(1)), Fraction(cells.n_rows))
        variance = ((squares[0] << _LOW_BITS) + squares[1]) / n - (total / n) ** 2
        if normals is not None:  # what is smaller than the noise cannot be told from it
            variance = max(variance, Fraction(sizes[2, at]) / n)
        lowest, highest = extent.fences[:, at].tolist()
        mean = min(max(int(extent.center[at]) + total / n, lowest), highest)
        figures.append([float(n), float(ruler.value(mean)), float(variance * ruler.unit**2)])
    return figures
