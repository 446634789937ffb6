"""The profile of a private job's clusters, and the description of its columns, each at its share of the budget.

Every site works these questions out for itself. Shapes: k clusters, d summarised features.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.compute.partition import EXTREME_RANK
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.methods.dp import shares
from skmeans_node.methods.dp.declared import Domain
from skmeans_node.methods.dp.readings import PARTS
from skmeans_node.methods.dp.release import PrivateRelease
from skmeans_node.methods.fit import Fit
from skmeans_node.methods.profile.describing import HISTOGRAM_EDGES, MOST_CORRELATED, Describing, numeric_features
from skmeans_node.methods.profile.figures import Measured, whole_counts
from skmeans_node.methods.profile.profiling import MOST_HISTOGRAMS, asking_about
from skmeans_node.methods.validity.checking import with_validity
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec.description import Description
from skmeans_node.spec.model import SMALLEST_SHOWN, Model
from skmeans_node.spec.profile import ClusterProfile
from skmeans_node.stats.cluster_moments import ClusterMoments
from skmeans_node.stats.groups import Groups
from skmeans_node.stats.products import NOISY_STEPS, Products
from skmeans_node.stats.quantiles import ROUND_TOTALS, PublicRanges, Quantiles, pooled_quantiles
from skmeans_node.stats.sums import BOUNDED_STEPS, BoundedSums

_EDGES = 15
_QUARTILE_ROUNDS = 2
_MOST_TOTALS = ROUND_TOTALS // 10  # in a round of histograms; exact noise takes long to draw
_REACH = 5.0  # standard deviations within the clusters; a value further from its centre counts as that far
_LEAST_WITHIN = 0.04  # of a column's variance
_CLAMP = 3.0  # standard deviations, in the correlations
_CLEARLY = 3.0  # standard deviations of noise
_QUARTILE_ROWS = 15.0  # times the noise in a bin; with fewer rows, a quartile could be far off
_USEFUL_NOISE = 0.25  # in a mean, as a share of its column's spread; and in a correlation
_ROUGH = (
    "the noise hides part of the profile: a clustered column's mean with no interval is the centre's, and other such "
    "figures are left out; raise --epsilon, or use fewer clusters or columns"
)


def held_back(rounds: Rounds) -> int:
    """The parts that the search for the clusters must leave."""
    return PARTS * (100 - shares.budget_shares(rounds.party.spec)[shares.CLUSTERS]) // 100


@dataclass(frozen=True)
class PrivateStudy:
    rounds: Rounds
    release: PrivateRelease
    domain: Domain

    def _pay_for(self, part: str) -> None:
        self.release.parts_per_query = PARTS * shares.budget_shares(self.rounds.party.spec)[part] // 100

    async def checked(self, fit: Fit, model: Model) -> Model:
        if len(fit.centers) < 2:
            return model
        self._pay_for(shares.CHECKS)
        return (await with_validity(self.rounds, [fit], [model], self.release.noise_in))[0]

    async def description(self, notes: list[str]) -> Description:
        """The histograms also get what the moments did not need."""
        frame, quantiles, matrix = self.rounds.frame, None, np.empty((0, 0))
        if features := numeric_features(frame):
            if len(features) > 1:
                self._pay_for(shares.CORRELATIONS)
                query = Products.of(frame, features[:MOST_CORRELATED], _CLAMP)
                counts, matrix = frame.counts[query.features], await self.rounds.agreed(query)
                noise = self.release.noise_in(query.squared_length) / NOISY_STEPS**2 / np.minimum.outer(counts, counts)
                matrix = np.where(noise < _USEFUL_NOISE / 2, matrix, np.nan)
                told = f"the correlations have noise of about ±{noise.min():.2g} or more"
                notes = [*notes, told if np.isfinite(matrix).any() else "the correlations are lost in the noise"]
            matrix = np.where(np.eye(max(1, len(matrix)), dtype=bool), 1.0, matrix if len(matrix) else 1.0)
            self.release.parts_per_query = self.release.parts_left // _QUARTILE_ROUNDS
            quantiles = await self._quantiles(PublicRanges.of(frame), features, [], HISTOGRAM_EDGES)
        return Describing(self.rounds, quantiles, matrix, notes=notes).description()

    async def _quantiles(
        self, outline: PublicRanges, features: list[int], models: list[Floats], width: int
    ) -> Quantiles | None:
        groups = Groups.of(models)
        if not 0 < groups.count * len(features) * (width + 1) <= _MOST_TOTALS:
            return None
        noise = self.release.noise_in(len(features) * groups.per_row)
        found = await pooled_quantiles(
            self.rounds, outline, features, models=models, width=width, noise=noise, most_rounds=_QUARTILE_ROUNDS
        )
        is_clear = ordered_sum(found.counts, axis=2) >= _QUARTILE_ROWS * noise
        values = np.clip(found.values, outline.limits.low[features, None], outline.limits.high[features, None])
        return replace(found, values=np.where(is_clear[..., None], values, np.nan))

    async def profiled(self, fit: Fit, model: Model) -> Model:
        rounds, host, layout = self.rounds, self.rounds.host, self.domain.layout.summarised
        partition = host.open(layout.features_in(host.columns))
        rows = await host.compute(lambda: OwnRows(layout, host.columns, partition, 0, EXTREME_RANK))
        rows.clustered = rounds.rows.partition
        prior = _Prior.of(self.domain, rounds, fit)
        with asking_about(rounds, rows):
            self._pay_for(shares.MEANS)
            moments, is_rough = await self._moments(layout, fit, prior)
            self._pay_for(shares.HISTOGRAMS)
            self.release.parts_per_query //= _QUARTILE_ROUNDS
            numeric = np.flatnonzero(~layout.is_mark).tolist()
            quantiles = await self._quantiles(prior.outline, numeric, [fit.centers], _EDGES)
        clustered, no_flags = {column.name for column in model.inputs}, np.zeros(len(layout.keys), bool)
        quantiles = quantiles and quantiles.spread_over(numeric, len(layout.keys))
        measured = Measured(
            layout,
            clustered,
            moments,
            None,
            quantiles,
            no_flags,
            SMALLEST_SHOWN,
            is_exact=False,
            has_histograms=moments.n.size <= MOST_HISTOGRAMS,
        )
        profile = ClusterProfile(figures=await host.compute(measured.figures), hides_small_cells=False)
        return model.model_copy(update={"profile": profile, "notes": model.notes + [_ROUGH] * is_rough})

    async def _moments(self, layout: Layout, fit: Fit, prior: "_Prior") -> tuple[ClusterMoments, bool]:
        """And whether any mean was lost in the noise."""
        (k, d), limits, sizes = prior.anchors.shape, prior.outline.limits, np.array(fit.sizes, np.float64)
        query = BoundedSums(
            groups=Groups.of([fit.centers]),
            features=list(range(d)),
            columns=layout.names,
            anchors=packed(prior.anchors),
            steps=packed(prior.reach / BOUNDED_STEPS),
            bounds=packed(np.stack([limits.low, limits.high])),
        )
        totals, noise = await self.rounds.agreed(query), self.release.noise_in(d, n_terms=3)
        is_full = (ordered_sum(totals[0]) >= sizes.sum() - _CLEARLY * noise * math.sqrt(k)) & ~(
            prior.counts < sizes.sum()
        )
        n = whole_counts(layout, totals[0], sizes, np.where(is_full, sizes.sum(), prior.counts))
        divisors = np.maximum(totals[0], np.maximum(n / 2, 1.0))
        found = ClusterMoments.around(prior.anchors, np.stack([divisors, *totals[1:]]), noise * prior.reach, noise)

        variance_noise = noise * np.square(prior.reach) / divisors
        variance = np.where(found.variance > _CLEARLY * variance_noise, found.variance, np.nan)
        unseen = np.isnan(variance) * np.minimum(2 * variance_noise, np.square(prior.reach)) / divisors
        mean_noise = np.sqrt(np.square(found.noise) + unseen)
        is_lost = mean_noise > _USEFUL_NOISE * prior.outline.std
        for block in layout.blocks:
            is_lost[:, block] = is_lost[:, block].all(axis=1, keepdims=True)
        mean = np.where(layout.is_mark, found.mean, limits.clip(found.mean))
        mean = np.where(is_lost, np.nan_to_num(prior.centers), mean)
        n = n * ~(is_lost & np.isnan(prior.centers))
        return ClusterMoments(n, mean, variance, np.where(is_lost, np.nan, mean_noise)), bool(is_lost.any())


@dataclass(frozen=True)
class _Prior:
    """What is public before the profile: the bounds and, of a column that was clustered as it is, its centres."""

    outline: PublicRanges
    centers: Floats  # (k, d), NaN where there is none
    anchors: Floats  # (k, d)
    reach: Floats  # (d,) from an anchor; noise grows with it
    counts: Floats  # (d,) of the values, as the model gives them; NaN for a profile column

    @classmethod
    def of(cls, domain: Domain, rounds: Rounds, fit: Fit) -> "_Prior":
        frame, layout = rounds.frame, domain.layout.summarised
        limits = Interval(*np.array([domain.ranges.get(name, (0.0, 1.0)) for name in layout.names]).T)
        half, sizes = (limits.high - limits.low) / 2, np.maximum(fit.sizes or 1, 1)[:, None]
        mean, std, reach = limits.low + half, np.where(layout.is_mark, half, half / 2), half.copy()
        counts, n_missing = np.full(len(half), np.nan), np.rint(frame.n_rows - frame.counts)
        centers, anchors = np.full((len(sizes), len(half)), np.nan), np.tile(mean, (len(sizes), 1))
        between = ordered_sum(sizes * np.square(fit.centers - frame.plan.mean)) / sizes.sum()
        within = np.sqrt(np.maximum(frame.variance - between, _LEAST_WITHIN * frame.variance))
        known = np.where(False if fit.unknown is None else fit.unknown, np.nan, fit.centers)
        places = {name: at for at, name in enumerate(layout.names)}
        for column, block in zip(frame.layout.inputs, frame.layout.blocks, strict=True):
            for source in block if column.transform is None else ():
                at = places[frame.layout.names[source]]
                centers[:, at], counts[at] = known[:, source], round(frame.n_rows) - n_missing[source]
                if not column.levels:
                    mean[at], std[at] = frame.plan.mean[source], frame.plan.std[source]
                    if _REACH * within[source] < half[at]:
                        anchors[:, at], reach[at] = fit.centers[:, source], _REACH * within[source]
        return cls(PublicRanges(mean, std, limits), centers, anchors, reach, counts)
