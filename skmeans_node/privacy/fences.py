"""Pooled fences: one far row must not show in the totals, and thirty must, even at one to a site.

A threshold on each side of a column moves outward until too few rows lie beyond it to publish. Nothing further out
is ever asked, so a lone row's size is not learned. The fence lies one step beyond. Every site follows the same
steps from the same noised counts. Arrays are (2, d): the low side, then the high side.
"""

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.features.plan import Interval
from skmeans_node.spec import limits

FIRST_DEVIATIONS = 4.0
STEP = 4.0
# Round numbers at which columns often end: counts, flags, scores and percentages.
LIMITS = ((0.0, 1.0), (100.0, 10.0, 5.0, 4.0, 3.0, 2.0, 1.0, 0.0))

_SIDES = np.array([[-1.0], [1.0]])
_FIRST_SPARSE_OFFSET = 0.5
_MOST_INWARD_STEPS = 20
_SPARSE_LENIENCY = 0.7  # a sparse column takes many steps, and one low reading should not end them


class FenceSearch:
    def __init__(self, center: Floats, variance: Floats, is_one_hot: Bools, fewest_rows: float) -> None:
        """The rough moments have each site's few extremes clamped. A sparse column has no spread left then."""
        self._center = center
        self._fewest_rows = fewest_rows
        self._is_one_hot = is_one_hot
        self._is_sparse = np.tile(variance == 0, (2, 1))
        self._offsets = np.tile(FIRST_DEVIATIONS * np.sqrt(variance), (2, 1))
        self._passed = np.zeros_like(self._offsets)  # the furthest offset that had enough rows beyond it
        self._n_differing = np.zeros_like(self._offsets)  # while a sparse column's threshold moves inward
        self._n_steps = 0
        self.asked: Bools = np.tile(~is_one_hot, (2, 1))

    @property
    def thresholds(self) -> Floats:
        """Infinite where nothing is asked."""
        return np.asarray(np.where(self.asked, self._center + _SIDES * self._offsets, _SIDES * np.inf))

    def absorb(self, counts: Floats) -> None:
        """How many rows lie beyond the thresholds."""
        offsets, asked = self._offsets, self.asked
        self._n_steps += 1
        # A sparse column's first threshold is its common value. If enough rows differ, they set its scale.
        opening = asked & (offsets == 0) & (counts >= self._fewest_rows)
        inward = asked & (counts < self._n_differing / 2) & (self._n_differing > 0)
        needed = self._fewest_rows * np.where(self._is_sparse, _SPARSE_LENIENCY, 1.0)
        outward = asked & (offsets > 0) & ~inward & (counts >= needed) & (offsets < limits.MAX_MAGNITUDE)
        inward &= self._n_steps <= _MOST_INWARD_STEPS
        self._n_differing = np.select([opening, inward], [counts, self._n_differing], 0.0)
        self._passed = np.where(outward, offsets, self._passed)
        self._offsets = np.select(
            [opening, inward, outward], [_FIRST_SPARSE_OFFSET, offsets / STEP, offsets * STEP], offsets
        )
        self.asked = opening | inward | outward

    def fences(self) -> Interval:
        ends = np.where(self._is_one_hot, _SIDES * np.inf, self._center + _SIDES * STEP * self._offsets)
        return Interval(*ends)

    def value_limits(self, counts_beyond: tuple[Floats, Floats]) -> Interval:
        """For each side, the tightest of LIMITS that too few rows pass to publish. The counts are (d, limits)."""
        ends = np.tile(_SIDES * np.inf, len(self._center))
        for side, sign in enumerate(_SIDES[:, 0]):
            reached = np.where(self._passed[side] > 0, self._center + sign * self._passed[side], -sign * np.inf)
            for limit, counts in zip(LIMITS[side], counts_beyond[side].T, strict=True):
                ends[side, (counts < self._fewest_rows) & (sign * reached < sign * limit)] = limit
        ends[:, ends[0] > ends[1]] = _SIDES * np.inf
        ends[:, self._is_one_hot] = [[0.0], [1.0]]
        return Interval(*ends)
