"""Quantiles of the pooled rows, overall and by cluster, from counts below thresholds.

The first round is a histogram. Each later one cuts up the bins that hold a quantile, until those are too small to
matter. Thresholds follow from the pooled moments and from earlier counts, and no quantile is sought within a few
rows of either end, so no minimum or maximum is opened. Shapes: g groups, f features, q quantiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, ordered_sum
from skmeans_node.features.plan import Interval
from skmeans_node.privacy.groups import pooled_bin_noise
from skmeans_node.rounds.frame import Frame
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.stats.below import DECIMALS, CountsBelow
from skmeans_node.stats.groups import Groups
from skmeans_node.stats.round_numbers import rising, round_numbers

QUARTILES = (0.25, 0.5, 0.75)
FEWEST_VALUES = 10  # for any quantile
MOST_ROUNDS = 12  # nearly all columns need two to four; values a million times the usual ones need these
ROUND_TOTALS = 500_000

_HISTOGRAM_DEVIATIONS = 3.0
_CLEARLY = 4.0  # standard deviations of noise
_ROUNDING = 1e-6
_END_ROWS = 2.5  # no quantile is sought nearer to an end than this, nor than the noise
_CUTS = 4  # for each quantile, in each later round
_FINE_SHARE = 0.01  # of a group: under `exact`, a quantile's bin holds no more
_NOISY_FINE_SHARE = 0.04  # interpolation does the rest, and each further round would be one more look at the rows
_NOISY_FINE_BINS = 3.0  # times the noise in a bin
_FINE_WIDTH = 0.002  # of the distance between a group's outer quantiles, for a bin that holds a single row


@dataclass(frozen=True)
class PublicRanges:
    """What is public about a layout's features before any quantile is, each (d,)."""

    mean: Floats
    std: Floats
    limits: Interval  # next to no value lies beyond

    @classmethod
    def of(cls, frame: Frame) -> Self:
        plan = frame.plan
        return cls(plan.mean, plan.std, Interval(*plan.fences.clip(np.array([frame.limits.low, frame.limits.high]))))


@dataclass(frozen=True)
class Quantiles:
    values: Floats  # (g, f, q), NaN where a group has too few values
    edges: Floats  # (f, width) of the first round's histogram, rising and then infinite
    counts: Floats  # (g, f, width + 1) before, between and after those
    noise: Floats  # (g, f) the standard deviation in such a count
    resolution: Floats  # (f,) 1, 0.1 or 0.01 where the sites are known to write no finer; else 0

    def of_groups(self, part: slice) -> Self:
        """Those of one model, and that of all rows."""
        kept = [*range(len(self.values))[part], -1]
        return replace(self, values=self.values[kept], counts=self.counts[kept], noise=self.noise[kept])

    def spread_over(self, features: Sequence[int], n_features: int) -> Self:
        """With a place for every feature of the layout, also for those that were not asked about."""

        def spread(known: Floats, axis: int, otherwise: float) -> Floats:
            every = np.full((*known.shape[:axis], n_features, *known.shape[axis + 1 :]), otherwise)
            np.moveaxis(every, axis, 0)[features] = np.moveaxis(known, axis, 0)
            return every

        by_group = spread(self.counts, 1, 0.0), spread(self.noise, 1, 0.0)
        edges, resolution = spread(self.edges, 0, np.inf), spread(self.resolution, 0, 0.0)
        return type(self)(spread(self.values, 1, np.nan), edges, *by_group, resolution)


async def pooled_quantiles(
    rounds: Rounds,
    outline: PublicRanges,
    features: Sequence[int],
    shares: Sequence[float] = QUARTILES,
    models: Sequence[Floats] = (),
    *,
    width: int = 15,
    drawn_for: PublicRanges | None = None,
    noise: float | None = None,
    most_rounds: int = MOST_ROUNDS,
) -> Quantiles:
    """Of some features of `rounds.rows`, for each cluster of each model and last for all rows.

    A level's mark gets no quantile, and a histogram of two bins.
    `width` is the most edges in a histogram, which spans `drawn_for` if that is given.
    Under dp, `noise` is that of a count.
    """
    groups, chosen, n_sites = Groups.of(models), np.array(features, np.int64), rounds.party.n_sites
    is_blurred = noise is None and rounds.release.count_noise > 0
    edges, is_mark = _histogram_edges(drawn_for or outline, chosen, width), rounds.rows.layout.is_mark[chosen]
    edges[is_mark] = np.where(np.arange(width), np.inf, 0.5)
    counts, votes = await _ask(rounds, groups, chosen, edges[None], asks_decimals=is_blurred)
    sizes = ordered_sum(counts, axis=2)
    noises = pooled_bin_noise(n_sites, sizes) if is_blurred else np.full(sizes.shape, noise or 0.0)
    units = np.array([10.0**decimals for decimals in DECIMALS])
    per_unit = np.where(votes == n_sites, units, np.inf).min(axis=1) if is_blurred else np.full(len(chosen), np.inf)
    counts = np.where(_between_values(edges, per_unit) & (counts < _CLEARLY * noises[..., None]), 0.0, counts)
    sizes = ordered_sum(counts, axis=2)

    search = _Search(outline, chosen, np.array(shares), sizes * ~is_mark, noises, per_unit, edges)
    search.absorb(np.broadcast_to(edges, (groups.count, *edges.shape)), counts)
    for _ in range(most_rounds - 1):
        thresholds = search.next_thresholds()
        if not (is_open := np.isfinite(thresholds).any(axis=(0, 2))).any():
            break
        finer = np.zeros((*sizes.shape, thresholds.shape[2] + 1))
        finer[:, is_open], _ = await _ask(rounds, groups, chosen[is_open], thresholds[:, is_open])
        search.absorb(thresholds, finer)
    return Quantiles(search.values(), edges, counts, noises, 1 / per_unit)


def _between_values(edges: Floats, per_unit: Floats) -> Bools:
    """(f, width + 1): the bins that hold no number as the sites write them, and so only noise."""
    is_coarse = np.isfinite(per_unit)[:, None]
    firsts = np.ceil(edges * np.where(is_coarse, per_unit[:, None], 1.0) - _ROUNDING)
    return np.pad((firsts[:, :-1] == firsts[:, 1:]) & is_coarse, [(0, 0), (1, 1)])


def _histogram_edges(outline: PublicRanges, features: np.ndarray, width: int) -> Floats:
    reach = _HISTOGRAM_DEVIATIONS * outline.std
    low, high = outline.limits.clip(np.array([outline.mean - reach, outline.mean + reach]))[:, features]
    edges = round_numbers(low, high, width - 1, np.arange(width))
    edges[:, 1:][edges[:, :-1] > high[:, None]] = np.inf
    edges[edges > outline.limits.high[features, None]] = np.inf
    edges[low == high] = low[low == high, None]
    return rising(edges)


async def _ask(
    rounds: Rounds, groups: Groups, features: np.ndarray, thresholds: Floats, asks_decimals: bool = False
) -> tuple[Floats, Floats]:
    """In as many rounds as keep each within ROUND_TOTALS."""
    width, names, readings = thresholds.shape[2], rounds.rows.layout.names, []
    at_once = max(1, ROUND_TOTALS // (groups.count * (width + 1)))
    for start in range(0, len(features), at_once):
        some = features[start : start + at_once].tolist()
        query = CountsBelow(
            groups=groups,
            features=some,
            columns=[names[at] for at in some],
            thresholds=packed(thresholds[:, start : start + at_once]),
            width=width,
            asks_decimals=asks_decimals,
        )
        readings.append(await rounds.agreed(query))
    counts, votes = zip(*readings, strict=True)
    return np.concatenate(counts, axis=1), np.concatenate(votes)


class _Search:
    """For each quantile, the narrowest known range [low, high) that holds it, and the shares below its two ends."""

    def __init__(
        self,
        outline: PublicRanges,
        features: np.ndarray,
        shares: Floats,
        sizes: Floats,
        noise: Floats,
        per_unit: Floats,
        edges: Floats,
    ) -> None:
        self._sizes = n = np.maximum(sizes, 1.0)[..., None]
        self._noise = noise[..., None]
        self._per_unit = per_unit[:, None]
        self._is_sought: Bools = n >= np.maximum(FEWEST_VALUES, 4 * self._noise)
        margin = np.minimum(np.maximum(_END_ROWS, 2 * self._noise) / n, 0.25)
        ranks = np.floor(shares * (n - 1) + 0.5) + 0.5  # halfway through the row that is nearest to the quantile
        self._shares = np.clip(np.where(self._noise > 0, shares, ranks / n), margin, 1 - margin)

        # By Chebyshev's inequality, so many of a group's rows cannot lie further out.
        tail = np.minimum(self._shares, 1 - self._shares)
        reach = outline.std[features, None] * np.sqrt(np.maximum(n[-1], n) / (n * tail))
        mean, limits = outline.mean[features, None], outline.limits
        self._low = np.minimum(np.maximum(mean - reach, limits.low[features, None]), edges[:, :1])
        last = np.where(np.isfinite(edges), edges, -np.inf).max(axis=1, keepdims=True)
        self._high = np.nextafter(np.maximum(np.minimum(mean + reach, limits.high[features, None]), last), np.inf)
        self._below_low, self._below_high = np.zeros_like(self._low), np.ones_like(self._low)

    def absorb(self, thresholds: Floats, counts: Floats) -> None:
        running = np.cumsum(counts, axis=2)
        # The noise in the group's size is spread evenly over its bins, which is where it came from.
        n_before = np.cumsum(np.isfinite(thresholds), axis=2)
        excess = (running[..., -1:] - self._sizes) * n_before / (n_before[..., -1:] + 1)
        below = np.clip((running[..., :-1] - excess / 2) / ((running[..., -1:] + self._sizes) / 2).clip(1.0), 0, 1)
        below = np.where(np.isfinite(thresholds), below, 1.0)
        below = (np.maximum.accumulate(below, axis=2) + np.minimum.accumulate(below[..., ::-1], axis=2)[..., ::-1]) / 2
        for at in range(thresholds.shape[2]):
            threshold, share = thresholds[..., at, None], below[..., at, None]
            is_inside = (self._low <= threshold) & (threshold < self._high)
            raises, lowers = is_inside & (share <= self._shares), is_inside & (share > self._shares)
            self._low = np.where(raises, threshold, self._low)
            self._below_low = np.where(raises, share, self._below_low)
            self._high = np.where(lowers, threshold, self._high)
            self._below_high = np.where(lowers, share, self._below_high)

    def next_thresholds(self) -> Floats:
        """Quantiles that share a range share its cuts. One more, just above its low end, finds a tie there."""
        low, high, is_open = self._low, self._high, self._is_open()
        is_shared = (low[..., None] == low[..., None, :]) & is_open[..., None, :]
        n_sharing, n_before = is_shared.sum(axis=3), np.tril(is_shared, -1).sum(axis=3)
        places = 1 + _CUTS * n_before[..., None] + np.arange(_CUTS)
        cuts = round_numbers(low, high, _CUTS * np.maximum(n_sharing, 1) + 1, places, 1 / self._per_unit)
        cuts = np.concatenate([np.nextafter(low, np.inf)[..., None], cuts], axis=3)
        is_cut = is_open[..., None] & (low[..., None] < cuts) & (cuts < high[..., None])
        return rising(np.where(is_cut, cuts, np.inf).reshape(*low.shape[:2], -1))

    def _is_open(self) -> Bools:
        n, width = self._sizes, self._high - self._low
        n_inside = (self._below_high - self._below_low) * n
        spread = self._high.max(axis=2, keepdims=True) - self._low.min(axis=2, keepdims=True)
        is_fine = np.where(
            self._noise > 0,
            n_inside <= np.maximum(_NOISY_FINE_SHARE * n, _NOISY_FINE_BINS * self._noise),
            (n_inside + 1 <= _FINE_SHARE * n) | ((n_inside < 1.5) & (width <= _FINE_WIDTH * spread)),
        )
        is_one_value = (np.nextafter(self._low, np.inf) >= self._high) | (width < 1.5 / self._per_unit)
        return np.asarray(self._is_sought & ~is_fine & ~is_one_value)

    def values(self) -> Floats:
        low, high = self._low, self._high
        part = (self._shares - self._below_low) / np.maximum(self._below_high - self._below_low, 1e-12)
        values = np.where(np.nextafter(low, np.inf) >= high, low, low + np.clip(part, 0, 1) * (high - low))
        is_coarse = np.isfinite(self._per_unit)
        per_unit = np.where(is_coarse, self._per_unit, 1.0)
        first = np.rint(low * per_unit)
        first += first / per_unit < low
        on_grid = np.floor(first + np.clip(part, 0, 0.999) * np.maximum(high * per_unit - first, 0)) / per_unit
        values = np.where(is_coarse, on_grid, values)
        return np.where(self._is_sought, np.sort(values, axis=2), np.nan)
