"""Quantiles of the pooled rows, overall and by cluster, from counts below thresholds.

The first round is a histogram. Each later one cuts up the bins that hold a quantile, until those are too small to
matter. Thresholds follow from the pooled moments and from earlier counts. Shapes: g groups, f features, q quantiles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, ordered_sum, rising, round_numbers, rounded
from skmeans_node.compute.scan import WHOLE_RATE, sampling_rates
from skmeans_node.features.plan import Interval
from skmeans_node.planning.quantile_search import QuantileSearch
from skmeans_node.privacy.groups import pooled_bin_noise
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.job import QUANTILE_ROUNDS
from skmeans_node.stats.below import DECIMALS, CountsBelow

if TYPE_CHECKING:  # reading a transcript needs no compiler
    from skmeans_node.rounds.rounds import Rounds

QUARTILES = (0.25, 0.5, 0.75)
ROUND_TOTALS = 500_000
SAMPLED_VALUES = 20_000  # of a group; a quartile of so many is off by about a third of a percentile

_HISTOGRAM_DEVIATIONS = 3.0
_OCTILES = np.array([-1.1503, -0.6745, -0.3186, 0.0, 0.3186, 0.6745, 1.1503])  # of a normal distribution
_AIM_STEPS = 50  # in a standard deviation, at least
_CLEARLY = 4.0  # standard deviations of noise
_CLEAR_ROWS = 15.0  # times the noise in a bin
_ROUNDING = 1e-6


@dataclass(frozen=True)
class PublicRanges:
    """What is public about a layout's features before any quantile is, each (d,)."""

    mean: Floats
    std: Floats
    limits: Interval  # next to no value lies beyond

    @classmethod
    def of(cls, frame: PooledScale) -> Self:
        plan = frame.plan
        return cls(plan.mean, plan.std, Interval(*plan.fences.clip(np.array([frame.limits.low, frame.limits.high]))))


@dataclass(frozen=True)
class Quantiles:
    values: Floats  # (g, f, q), NaN where a group has too few values
    edges: Floats  # (g, f, width) of the first round's histogram, rising and then infinite
    counts: Floats  # (g, f, width + 1) before, between and after those
    noise: Floats  # (g, f) the standard deviation in such a count
    resolution: Floats  # (f,) 1, 0.1 or 0.01 where the sites are known to write no finer; else 0

    @property
    def clear_values(self) -> Floats:
        """Those fit to publish. In a small group, noise can carry a quartile past all of its rows."""
        is_clear = ordered_sum(self.counts, axis=2) >= _CLEAR_ROWS * self.noise
        is_clear &= (self.noise == 0) | ~np.isnan(self.values).any(axis=2)
        return np.where(is_clear[..., None], self.values, np.nan)

    def of_groups(self, part: slice) -> Self:
        """Those of one model, and that of all rows."""
        kept = [*range(len(self.values))[part], -1]
        return replace(self, **{name: getattr(self, name)[kept] for name in ("values", "edges", "counts", "noise")})

    def spread_over(self, features: Sequence[int], n_features: int) -> Self:
        """With a place for every feature of the layout, also for those that were not asked about."""

        def spread(known: Floats, axis: int, otherwise: float) -> Floats:
            every = np.full((*known.shape[:axis], n_features, *known.shape[axis + 1 :]), otherwise)
            np.moveaxis(every, axis, 0)[features] = np.moveaxis(known, axis, 0)
            return every

        by_group = spread(self.counts, 1, 0.0), spread(self.noise, 1, 0.0)
        edges, resolution = spread(self.edges, 1, np.inf), spread(self.resolution, 0, 0.0)
        return type(self)(spread(self.values, 1, np.nan), edges, *by_group, resolution)


async def pooled_quantiles(
    rounds: Rounds,
    rows: OwnRows,
    ranges: PublicRanges,
    features: Sequence[int],
    shares: Sequence[float] = QUARTILES,
    models: Sequence[Floats] = (),
    *,
    width: int = 15,
    aimed_at: tuple[Floats, Floats] | None = None,
    n_values: Floats | None = None,
    noise: float | None = None,
    most_rounds: int = QUANTILE_ROUNDS,
) -> Quantiles:
    """Of some features, for each cluster of each model and last for all rows.

    The histogram has at most `width` edges. A level gets no quantile, and two bins. Where no histogram is wanted,
    `aimed_at` gives each group's means and standard deviations (g, f), and the first thresholds are the octiles of a
    bell. With `n_values` (g,), a large group is counted on a sample. Under dp, `noise` is that of a count.
    """
    groups, chosen, n_sites = Groups.of(models), np.array(features, np.int64), rounds.party.n_sites
    is_blurred, is_one_hot = noise is None and not rounds.level.is_exact, rows.layout.is_one_hot[chosen]
    rates = sampling_rates(np.zeros(groups.count) if n_values is None else n_values, SAMPLED_VALUES)
    asking, shape = _Asking(rounds, rows, groups, chosen, rates), (groups.count, len(chosen))
    if aimed_at is None:
        edges = np.tile(_histogram_edges(ranges, chosen, width), (groups.count, 1, 1))
    else:
        mean, std = (each[..., None] for each in aimed_at)
        edges = rising(rounded(mean + std * _OCTILES, std / _AIM_STEPS))
    edges[:, is_one_hot] = np.where(np.arange(edges.shape[2]), np.inf, 0.5)
    first = edges.reshape(-1, edges.shape[2])
    counts, votes = await asking.counts(np.arange(len(first)), first, asks_decimals=is_blurred)

    noises, per_unit = np.full(shape, noise or 0.0), np.full(len(chosen), np.inf)
    if is_blurred:
        noises = pooled_bin_noise(n_sites, ordered_sum(counts, axis=1).reshape(shape))
        per_unit = np.where(votes == n_sites, [10**decimals for decimals in DECIMALS], np.inf).min(axis=1)
    cell_units = np.tile(per_unit, groups.count)
    counts = np.where(_between_values(first, cell_units) & (counts < _CLEARLY * noises.reshape(-1, 1)), 0.0, counts)
    sizes = ordered_sum(counts, axis=1).reshape(shape)

    sought = (sizes * ~is_one_hot).ravel()
    search = QuantileSearch(np.array(shares), sought, noises.ravel(), cell_units, is_aimed=aimed_at is not None)
    whole, of_cell = np.maximum(sizes, 1.0) * WHOLE_RATE / np.array(rates)[:, None], np.tile(chosen, groups.count)
    reach = ranges.std[chosen] * np.sqrt(np.maximum(whole[-1] / whole, 1.0))
    search.start(ranges.mean[of_cell], reach.ravel(), ranges.limits[of_cell], first, counts)
    for _ in range(most_rounds - 1):
        cells, thresholds = search.next_thresholds()
        if not len(cells):
            break
        search.absorb(cells, thresholds, (await asking.counts(cells, thresholds))[0])
    return Quantiles(search.values().reshape(*shape, -1), edges, counts.reshape(*shape, -1), noises, 1 / per_unit)


def _between_values(thresholds: Floats, per_unit: Floats) -> Bools:
    """(cells, width + 1): the bins that hold no number as the sites write them, and so only noise."""
    is_coarse = np.isfinite(per_unit)[:, None]
    firsts = np.ceil(thresholds * np.where(is_coarse, per_unit[:, None], 1.0) - _ROUNDING)
    return np.pad((firsts[:, :-1] == firsts[:, 1:]) & is_coarse, [(0, 0), (1, 1)])


def _histogram_edges(ranges: PublicRanges, features: np.ndarray, width: int) -> Floats:
    reach = _HISTOGRAM_DEVIATIONS * ranges.std
    low, high = ranges.limits.clip(np.array([ranges.mean - reach, ranges.mean + reach]))[:, features]
    edges = round_numbers(low, high, width - 1, np.arange(width))
    edges[:, 1:][edges[:, :-1] > high[:, None]] = np.inf
    edges[edges > ranges.limits.high[features, None]] = np.inf
    edges[low == high] = low[low == high, None]
    return rising(edges)


@dataclass(frozen=True)
class _Asking:
    rounds: Rounds
    rows: OwnRows
    groups: Groups
    features: Ints
    rates: list[int]

    async def counts(self, cells: Ints, thresholds: Floats, asks_decimals: bool = False) -> tuple[Floats, Floats]:
        """In as many rounds as keep each within ROUND_TOTALS. A feature's cells are all in one of them."""
        owners, places = np.divmod(cells, len(self.features))
        counts, votes = np.zeros((len(cells), thresholds.shape[1] + 1)), []
        turns = np.cumsum(np.bincount(places)) * counts.shape[1] // (ROUND_TOTALS + 1)
        for turn in np.unique(turns[places]):
            own = np.flatnonzero(turns[places] == turn)
            asked, at = np.unique(places[own], return_inverse=True)
            query = CountsBelow(
                groups=self.groups,
                features=self.features[asked].tolist(),
                columns=[self.rows.layout.names[feature] for feature in self.features[asked]],
                cells=packed(owners[own] * len(asked) + at),
                thresholds=packed(thresholds[own]),
                rates=self.rates,
                asks_decimals=asks_decimals,
            )
            counts[own], cast = await self.rounds.agreed(query, self.rows)
            votes.append(cast)
        return counts, np.concatenate(votes)
