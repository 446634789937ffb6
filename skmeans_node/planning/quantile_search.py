"""Closing in on quantiles, from counts between thresholds. It asks nothing itself.

No quantile is sought within a few rows of either end, so no minimum or maximum is opened. A cell is one feature in
one group. Shapes: c cells, q quantiles, w thresholds.
"""

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, rising, round_numbers, rounded
from skmeans_node.features.plan import Interval

FEWEST_VALUES = 10  # for any quantile

_END_ROWS = 2.5  # no quantile is sought nearer to an end than this, nor than the noise
_CUTS = 4  # for each quantile, in each later round
_FINE_SHARE = 0.01  # of a group: under `exact`, a quantile's bin holds no more
_NOISY_FINE_SHARE = 0.04  # interpolation does the rest, and each further round would be one more look at the rows
_NOISY_FINE_BINS = 3.0  # times the noise in a bin
_FINE_WIDTH = 0.002  # of the distance between a group's outer quantiles, for a bin that holds a single row
_VAGUE_BIN = 0.3  # of a group
_STEPS = 50  # in a bin; under noise, finer digits would say nothing
_NEAR_SHARE, _NEAR_BIN = 0.018, 0.17  # a threshold that was aimed at a quantile may miss by this, beside such a bin


class QuantileSearch:
    """For each quantile, the narrowest known range [low, high) that holds it, and the shares below its two ends."""

    def __init__(self, shares: Floats, sizes: Floats, noise: Floats, per_unit: Floats, *, is_aimed: bool) -> None:
        """`per_unit` is how many of its values a feature can have between 0 and 1. All but `shares` are (c,)."""
        self._sizes = n = np.maximum(sizes, 1.0)[:, None]
        self._noise, self._per_unit, self._is_aimed = noise[:, None], per_unit[:, None], is_aimed
        self._is_sought: Bools = n >= np.maximum(FEWEST_VALUES, 4 * self._noise)
        margin = np.minimum(np.maximum(_END_ROWS, 2 * self._noise) / n, 0.25)
        ranks = np.floor(shares * (n - 1) + 0.5) + 0.5  # halfway through the row that is nearest to the quantile
        self._shares = np.clip(np.where(self._noise > 0, shares, ranks / n), margin, 1 - margin)
        self._below_low, self._below_high = np.zeros_like(self._shares), np.ones_like(self._shares)

    def start(self, mean: Floats, reach: Floats, limits: Interval, thresholds: Floats, counts: Floats) -> None:
        """A cell's root mean square distance from `mean` is at most `reach`. The counts are those of all cells."""
        # By Chebyshev's inequality, so many of its rows cannot lie further out.
        reach = reach[:, None] / np.sqrt(np.minimum(self._shares, 1 - self._shares))
        last = np.where(np.isfinite(thresholds), thresholds, -np.inf).max(axis=1, keepdims=True)
        self._low = np.minimum(np.maximum(mean[:, None] - reach, limits.low[:, None]), thresholds[:, :1])
        self._high = np.nextafter(np.maximum(np.minimum(mean[:, None] + reach, limits.high[:, None]), last), np.inf)
        self.absorb(np.arange(len(mean)), thresholds, counts)

    def absorb(self, cells: Ints, thresholds: Floats, counts: Floats) -> None:
        running, sizes, is_asked = np.cumsum(counts, axis=1), self._sizes[cells], np.isfinite(thresholds)
        # The noise in the group's size is spread evenly over its bins, which is where it came from.
        n_before = np.cumsum(is_asked, axis=1)
        excess = (running[:, -1:] - sizes) * n_before / (n_before[:, -1:] + 1)
        below = np.clip((running[:, :-1] - excess / 2) / ((running[:, -1:] + sizes) / 2).clip(1.0), 0, 1)
        below = np.where(is_asked, below, 1.0).T
        below = (np.maximum.accumulate(below) + np.minimum.accumulate(below[::-1])[::-1]) / 2
        state = self._low, self._below_low, self._high, self._below_high
        low, below_low, high, below_high, wanted = (each[cells].T.copy() for each in (*state, self._shares))
        for threshold, share in zip(thresholds.T.copy(), below, strict=True):
            is_inside = (low <= threshold) & (threshold < high)
            raises, lowers = is_inside & (share <= wanted), is_inside & (share > wanted)
            low, below_low = np.where(raises, threshold, low), np.where(raises, share, below_low)
            high, below_high = np.where(lowers, threshold, high), np.where(lowers, share, below_high)
        for whole, part in zip(state, (low, below_low, high, below_high), strict=True):
            whole[cells] = part.T

    def next_thresholds(self) -> tuple[Ints, Floats]:
        """The cells that need more, and their thresholds.

        Quantiles that share a range share its cuts. One more, just above its low end, finds a tie there.
        """
        cells = np.flatnonzero((is_open := self._is_open()).any(axis=1))
        low, high, is_open = self._low[cells], self._high[cells], is_open[cells]
        is_shared = (low[..., None] == low[:, None]) & is_open[:, None]
        n_sharing, n_before = is_shared.sum(axis=2), np.tril(is_shared, -1).sum(axis=2)
        places = 1 + _CUTS * n_before[..., None] + np.arange(_CUTS)
        cuts = round_numbers(low, high, _CUTS * np.maximum(n_sharing, 1) + 1, places, 1 / self._per_unit[cells])
        cuts = np.concatenate([np.nextafter(low, np.inf)[..., None], cuts], axis=2)
        is_cut = is_open[..., None] & (low[..., None] < cuts) & (cuts < high[..., None])
        return cells, rising(np.where(is_cut, cuts, np.inf).reshape(len(cells), low.shape[1] * (_CUTS + 1)))

    def _is_open(self) -> Bools:
        n, width, inside = self._sizes, self._high - self._low, self._below_high - self._below_low
        spread = self._high.max(axis=1, keepdims=True) - self._low.min(axis=1, keepdims=True)
        miss = np.minimum(self._shares - self._below_low, self._below_high - self._shares)
        is_near = self._is_aimed & (miss <= _NEAR_SHARE + self._noise / n) & (inside <= _NEAR_BIN)
        is_fine = np.where(
            self._noise > 0,
            is_near | (inside * n <= np.maximum(_NOISY_FINE_SHARE * n, _NOISY_FINE_BINS * self._noise)),
            (inside * n + 1 <= _FINE_SHARE * n) | ((inside * n < 1.5) & (width <= _FINE_WIDTH * spread)),
        )
        is_one_value = np.nextafter(self._low, np.inf) >= self._high
        is_one_value |= np.isfinite(self._per_unit) & (self._grid()[1] <= 1)
        return np.asarray(self._is_sought & ~is_fine & ~is_one_value)

    def values(self) -> Floats:
        low, high = self._low, self._high
        part = (self._shares - self._below_low) / np.maximum(self._below_high - self._below_low, 1e-12)
        between = rounded(low + np.clip(part, 0, 1) * (high - low), (high - low) / _STEPS * (self._noise > 0))
        values = np.where(np.nextafter(low, np.inf) >= high, low, np.clip(between, low, high))
        first, n_values, per_unit = self._grid()
        on_grid = (first + np.floor(np.clip(part, 0, 0.999) * n_values)) / per_unit
        values = np.where(np.isfinite(self._per_unit), on_grid, values)
        # Where the rounds ran out, the rows could all lie at one end of a wide bin.
        is_vague = self._is_open() & (self._below_high - self._below_low > _VAGUE_BIN)
        return np.where(self._is_sought & ~is_vague, np.sort(values, axis=1), np.nan)

    def _grid(self) -> tuple[Floats, Floats, Floats]:
        """Of the numbers that the sites can write in each range: the first in units, how many, and the units in 1."""
        per_unit = np.where(np.isfinite(self._per_unit), self._per_unit, 1.0)
        first, last = (np.rint(end * per_unit) for end in (self._low, self._high))
        first, last = first + (first / per_unit < self._low), last + (last / per_unit < self._high)
        return first, last - first, per_unit
