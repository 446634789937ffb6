"""The totals of a profile under privacy dp, within the declared bounds and at their shares of the budget.

Shapes: k clusters, d summarised features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skmeans_node.analyses.context import Budget, Fit, JobContext
from skmeans_node.analyses.profile.figures import Measured, fits_histograms, whole_counts
from skmeans_node.arrays import Bools, Floats, ordered_sum
from skmeans_node.compute.partition import EXTREME_RANK
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.planning.quantiles import ROUND_TOTALS, PublicRanges, Quantiles, pooled_quantiles
from skmeans_node.planning.two_valued import declared_pairs
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.policy import Bounds
from skmeans_node.stats.sums import BOUNDED_STEPS, BoundedSums, ClusterMoments

MEANS, HISTOGRAMS = "the means and shares by cluster", "the histograms and quartiles"
QUARTILE_ROUNDS = 2
_EDGES = 15
_MOST_TOTALS = ROUND_TOTALS // 10  # in a round of histograms; exact noise takes long to draw
_REACH = 5.0  # standard deviations within the clusters; a value further from its centre counts as that far
_LEAST_WITHIN = 0.04  # of a column's variance
_CLEARLY = 3.0  # standard deviations of noise
_USEFUL_NOISE = 0.25  # in a mean, as a share of its column's spread
_LOST = "the noise hides part of the profile, whose means are then left out; raise --epsilon"
_ROUGH = (
    "the noise hides part of the profile: such a mean is the centre's in a clustered column, and is left out in any "
    "other; raise --epsilon, or use fewer clusters or columns"
)


@dataclass(frozen=True)
class BoundedTotals:
    rounds: Rounds
    rows: OwnRows  # the columns as the table holds them, the profile columns last
    budget: Budget

    @classmethod
    async def prepare(cls, job: JobContext, layout: Layout, budget: Budget) -> Self:
        stored, columns = layout.summarised, job.host.columns
        rows = await job.host.compute(lambda: OwnRows(stored, columns, job.open_rows(stored), 0, EXTREME_RANK))
        return cls(job.rounds, rows, budget)

    async def measure(self, fits: Sequence[Fit]) -> list[Measured]:
        (fit,), layout, budget = fits, self.rows.layout, self.budget
        prior = _Prior.of(self.rounds.frame, layout, budget.bounds, fit)
        budget.pay_for(MEANS)
        lines, is_rough, pairs = await self._moments(layout, fit, prior)
        budget.pay_for(HISTOGRAMS, QUARTILE_ROUNDS)
        numeric = np.flatnonzero(~layout.is_one_hot).tolist()
        quantiles = await self.quantiles(prior.outline, numeric, [fit.centers], _EDGES)
        is_replaced = is_rough & ~np.isnan(prior.centers)
        measured = Measured(
            layout=layout,
            lines=replace(
                lines,
                mean=np.where(is_replaced, prior.centers, lines.mean),
                noise=np.where(is_replaced, prior.center_noise, lines.noise),
            ),
            is_lost=is_rough & ~is_replaced,
            is_constant=np.zeros(len(layout.keys), bool),
            quantiles=quantiles and quantiles.spread_over(numeric, len(layout.keys)),
            pairs=pairs,
            limits=prior.outline.limits,
            level=budget.level,
            has_histograms=fits_histograms(fit, layout),
            notes=[_LOST if fit.is_frozen else _ROUGH] if is_rough.any() else [],
        )
        return [measured]

    async def quantiles(
        self, outline: PublicRanges, features: list[int], models: list[Floats], width: int
    ) -> Quantiles | None:
        groups = Groups.of(models)
        if not 0 < groups.count * len(features) * (width + 1) <= _MOST_TOTALS:
            return None
        noise = self.budget.level.noise_in(len(features) * groups.per_row)
        found = await pooled_quantiles(
            self.rounds,
            self.rows,
            outline,
            features,
            models=models,
            width=width,
            noise=noise,
            most_rounds=QUARTILE_ROUNDS,
        )
        values = np.clip(found.values, outline.limits.low[features, None], outline.limits.high[features, None])
        return replace(found, values=values)

    async def _moments(self, layout: Layout, fit: Fit, prior: "_Prior") -> tuple[ClusterMoments, Bools, Floats]:
        """Of the clusters and then all rows; which of the means the noise swamps; and the two-valued columns."""
        (k, d), limits, sizes = prior.anchors.shape, prior.outline.limits, np.array(fit.sizes, np.float64)
        query = BoundedSums(
            groups=Groups.of([fit.centers]),
            features=list(range(d)),
            columns=layout.names,
            anchors=packed(prior.anchors),
            steps=packed(prior.reach / BOUNDED_STEPS),
            bounds=packed(np.stack([limits.low, limits.high])),
        )
        counts, sums, squares = await self.rounds.agreed(query, self.rows)
        noise = self.budget.level.noise_in(d, n_terms=3)
        is_full = (ordered_sum(counts) >= sizes.sum() - _CLEARLY * noise * math.sqrt(k)) & ~(prior.counts < sizes.sum())
        n = whole_counts(layout, counts, sizes, np.where(is_full, sizes.sum(), prior.counts))

        # All rows are summed from one anchor, whether or not each cluster's own figures stand clear of the noise.
        middle = ordered_sum(n * prior.anchors) / np.maximum(ordered_sum(n), 1.0)
        shifts = prior.anchors - middle
        of_all = (counts, sums + n * shifts, squares + shifts * (2 * sums + n * shifts))
        totals = np.stack(
            [np.vstack([own, ordered_sum(part)]) for own, part in zip((counts, sums, squares), of_all, strict=True)]
        )
        n, noises = np.vstack([n, ordered_sum(n)]), noise * np.sqrt(np.append(np.ones(k), k))[:, None]
        reach = np.vstack(
            [np.tile(prior.reach, (k, 1)), np.sqrt(np.square(prior.reach) + ordered_sum(shifts * shifts) / k)]
        )
        totals[0] = np.maximum(totals[0], np.maximum(n / 2, 1.0))
        anchors = np.vstack([prior.anchors, middle])
        found = ClusterMoments.around(anchors, totals, noises, noises * reach, noises * reach * reach)
        # A draw that raises a count, or pulls a mean towards its anchor, would make its own noise look small.
        offsets = np.minimum(np.abs(found.mean - anchors) + _CLEARLY * found.noise, reach)
        divisors = np.maximum(np.minimum(totals[0], n), 1.0)
        found = replace(found, noise=noises * np.sqrt(reach * reach + offsets * offsets) / divisors)

        doubt = _CLEARLY * (found.variance_noise + found.noise)[-1]
        pairs = declared_pairs(layout, limits, limits.clip(found.mean[-1]), found.variance[-1], doubt)
        pairs = np.where(np.isnan(prior.counts), pairs, prior.pairs)
        is_share = layout.is_one_hot | ~np.isnan(pairs[0])
        is_rough = found.noise > _USEFUL_NOISE * np.where(is_share, 0.5, prior.outline.std)
        for block in layout.blocks:
            is_rough[:, block] = is_rough[:, block].all(axis=1, keepdims=True)
        return replace(found, n=n, mean=np.where(is_share, found.mean, limits.clip(found.mean))), is_rough, pairs


@dataclass(frozen=True)
class _Prior:
    """What is public before the profile: the bounds and, of a column that was clustered as it is, its centres."""

    outline: PublicRanges
    centers: Floats  # (k + 1, d) and last their mean; NaN where there is none
    center_noise: Floats
    pairs: Floats  # (2, d), of the clustered columns
    anchors: Floats  # (k, d)
    reach: Floats  # (d,) from an anchor; noise grows with it
    counts: Floats  # (d,) of the values, as the model gives them; NaN for a profile column

    @classmethod
    def of(cls, frame: PooledScale, layout: Layout, bounds: Bounds, fit: Fit) -> "_Prior":
        limits = Interval(*np.array([bounds.get(name, (0.0, 1.0)) for name in layout.names]).T)
        half, sizes = (limits.high - limits.low) / 2, np.maximum(fit.sizes or 1, 1)[:, None]
        mean, std, reach = limits.low + half, np.where(layout.is_one_hot, half, half / 2), half.copy()
        counts, n_missing = np.full(len(half), np.nan), np.rint(frame.n_rows - frame.counts)
        centers, center_noise = np.full((2, len(sizes), len(half)), np.nan)
        anchors, pairs = np.tile(mean, (len(sizes), 1)), np.full((2, len(half)), np.nan)
        if fit.is_frozen:  # nothing is known yet of these rows by cluster
            fit = replace(fit, centers=np.tile(frame.plan.mean, (len(sizes), 1)))
            fit = replace(fit, unknown=np.ones(fit.centers.shape, bool), center_noise=np.zeros(fit.centers.shape))
        assert fit.center_noise is not None
        between = ordered_sum(sizes * np.square(fit.centers - frame.plan.mean)) / sizes.sum()
        within = np.sqrt(np.maximum(frame.variance - between, _LEAST_WITHIN * frame.variance))
        known = np.where(False if fit.unknown is None else fit.unknown, np.nan, fit.centers)
        places = {name: at for at, name in enumerate(layout.names)}
        for column, block in zip(frame.layout.inputs, frame.layout.blocks, strict=True):
            for source in block if column.transform is None else ():
                at = places[frame.layout.names[source]]
                centers[:, at], counts[at] = known[:, source], sum(fit.sizes or ()) - n_missing[source]
                center_noise[:, at], pairs[:, at] = fit.center_noise[:, source], frame.plan.pairs[:, source]
                if not (column.levels or frame.plan.is_two_valued[source]):
                    mean[at], std[at] = frame.plan.mean[source], frame.plan.std[source]
                    if _REACH * within[source] < half[at] and not fit.is_frozen:
                        anchors[:, at], reach[at] = fit.centers[:, source], _REACH * within[source]
        weights = sizes / sizes.sum()
        centers = np.vstack([centers, ordered_sum(weights * centers)])
        center_noise = np.vstack([center_noise, np.sqrt(ordered_sum(np.square(weights * center_noise)))])
        return cls(PublicRanges(mean, std, limits), centers, center_noise, pairs, anchors, reach, counts)
