"""The totals of a profile under `exact` and `blurred`. All models share each round.

The last round of the clustering already holds the means and variances of the columns that it used as they are. Those
are not asked again, since a second answer would halve their noise. Any other column is measured like a clustered
one first: enough sites must fill it, and it gets fences. The recommended model's sums of the columns of --profile
have the fine noise, and are asked in no other way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.analyses.profile.figures import Measured, fits_histograms, whole_counts
from skmeans_node.analyses.profile.fine import fine_moments
from skmeans_node.arrays import Bools, Floats, ordered_sum
from skmeans_node.compute.scan import finest_steps
from skmeans_node.features.columns import Layout
from skmeans_node.planning.plan import measure_columns, open_own_rows, warn_of_changed_values
from skmeans_node.planning.quantiles import PublicRanges, Quantiles, pooled_quantiles
from skmeans_node.planning.two_valued import with_counted_pairs
from skmeans_node.planning.units import check_units
from skmeans_node.privacy.groups import pooled_sum_noise
from skmeans_node.privacy.lasting import version_rows
from skmeans_node.privacy.withholding import whole_sizes
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PrivacyLevel, packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale, confined
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.profile import CorrelationMatrix
from skmeans_node.stats.moments import ProfileMoments
from skmeans_node.stats.products import CLAMP_DEVIATIONS, PRODUCT_NOISE, Products
from skmeans_node.stats.sums import ClusterMoments, ProfileSums
from skmeans_node.stats.votes import FilledColumns

MOST_QUARTILE_CELLS = 50_000  # clusters of all the models × columns
MOST_MAPPED = 32  # features; the work grows with their square
_MAPPED_ROWS = 50_000  # under noise, a sample of so many gives the correlations
_CLEARLY = 3.0  # standard deviations of noise
_NO_QUARTILES = f"the profile has no quartiles, as clusters × columns comes to over {MOST_QUARTILE_CELLS:,}"


@dataclass(frozen=True)
class PooledTotals:
    rounds: Rounds
    rows: OwnRows  # the columns as the table holds them, the profile columns last
    frame: PooledScale  # of those
    fits_in_rounds: bool
    fine: Sequence[int] = ()  # the inputs that get the fine noise

    @classmethod
    async def prepare(cls, job: JobContext, layout: Layout) -> Self | None:
        """None if the clustered columns are all that it needs, which `of_clustered` then takes."""
        rounds = job.rounds
        if job.fits_in_rounds and not (layout.beside or layout.has_transforms):
            return None
        rows = await open_own_rows(rounds, layout.summarised, job.open_rows)
        if layout.beside:
            names = [column.name for column in layout.summarised.inputs]
            n_sites = await rounds.agreed(FilledColumns(inputs=names, text_elsewhere=[]), rows)
            if scarce := [column.name for column in layout.beside if n_sites[column.name] < layout.min_sites]:
                cause = f"fewer than {layout.min_sites} sites have values in it, so its totals would show theirs"
                raise JobError(
                    f"the column '{scarce[0]}' cannot be profiled: {cause}", rule="min_sites", option="profile"
                )
        # No interval may pass a column's limits, and only the columns of --profile get intervals.
        frame = await measure_columns(rounds, rows, ProfileMoments, needs_limits=bool(job.spec.profile))
        frame = await with_counted_pairs(rounds, rows, frame)
        warn_of_changed_values(job.host, rows, {column.name for column in layout.beside})
        await check_units(rounds, rows, frame, layout.beside)
        fine = range(len(layout.inputs), len(frame.layout.inputs)) if job.spec.has_fine_noise else ()
        return cls(rounds, rows, await job.recounted(rows, frame), job.fits_in_rounds, fine)

    @classmethod
    def of_clustered(cls, rounds: Rounds) -> Self:
        return cls(rounds, rounds.rows, rounds.frame, fits_in_rounds=True)

    @property
    def fitted(self) -> PooledScale | None:
        """The scale of the clustering, if these rounds made it."""
        return self.rounds.frame if self.fits_in_rounds else None

    async def measure(self, fits: Sequence[Fit]) -> list[Measured]:
        correlations, by_model = await self.rounds.together(self._correlations(fits[0]), self._by_cluster(fits))
        return [replace(measured, correlations=correlations) for measured in by_model]

    async def _by_cluster(self, fits: Sequence[Fit]) -> list[Measured]:
        layout, level, every = self.frame.layout, self.rounds.level, range(len(self.frame.counts))
        groups, known = Groups.of([fit.centers for fit in fits]), self._known_features(fits[0])
        fine = {at for column in self.fine for at in layout.blocks[column]}
        summed = [at for at in every if at not in known]
        # A histogram of levels would be a second look at their counts.
        is_share = layout.is_one_hot | self.frame.plan.is_two_valued
        asked = [at for at in every if not (layout.is_one_hot[at] if at in known else at in fine and is_share[at])]
        has_quartiles = sum(groups.ks) * len(asked) <= MOST_QUARTILE_CELLS
        has_histograms = fits_histograms(fits[0], layout)
        quantiles = None
        parts = [[(list(known), fit.moments.of_features(list(known.values())))] if fit.moments else [] for fit in fits]

        async def add_sums(first: int, last: int, features: list[int]) -> None:
            if features and first < last:
                own = quantiles and quantiles.of_groups(slice(groups.parts[first].start, groups.parts[last].start))
                found = await self._sums(Groups.of(groups.models[first:last]), features, own)
                for of_model, moments in zip(parts[first:last], found, strict=True):
                    of_model.append((features, moments))

        if level.is_exact:
            await add_sums(0, len(fits), summed)
        if asked and has_quartiles:
            so_far = list(map(_in_order, parts)) if level.is_exact or not summed else []
            quantiles = await self._quantiles(groups, asked, fits, so_far, has_histograms)
        sizes, fine_lines = None, None
        if fine:
            await add_sums(0, 1, [at for at in summed if at not in fine])
            await add_sums(1, len(fits), summed)
            medians = (
                quantiles.values[groups.parts[0], :, 1] if quantiles else np.full((groups.ks[0], len(every)), np.nan)
            )
            sizes, features, fine_lines = await fine_moments(
                self.rounds, self.rows, self.frame, self.fine, fits[0], medians
            )
            fits = [replace(fits[0], sizes=sizes), *fits[1:]]
            parts[0].append((features, ClusterMoments(*(each[:-1] for each in fine_lines.terms))))
        elif not level.is_exact:
            await add_sums(0, len(fits), summed)

        def measured(number: int) -> Measured:
            lines = self._with_overall(self._with_sizes(_in_order(parts[number]), fits[number]))
            if fine_lines and not number:
                others = [at for at in every if at not in fine]
                lines = _in_order([(others, lines.of_features(others)), (features, fine_lines)])
                lines = replace(lines, mean=self._confined(lines))
            return Measured(
                layout=layout,
                lines=lines,
                is_lost=np.broadcast_to(is_hidden, lines.n.shape),
                is_constant=is_hidden,
                quantiles=quantiles and quantiles.of_groups(groups.parts[number]),
                pairs=self.frame.plan.pairs,
                limits=self.frame.limits,
                level=level,
                has_histograms=has_histograms,
                notes=[] if has_quartiles else [_NO_QUARTILES],
                sizes=None if number else sizes,
            )

        is_hidden = hidden_features(self.frame, level)
        return await self.rounds.host.compute(lambda: list(map(measured, range(len(fits)))))

    async def _quantiles(
        self, groups: Groups, asked: list[int], fits: Sequence[Fit], known: list[ClusterMoments], has_histograms: bool
    ) -> Quantiles:
        """`known` has each model's moments, if those of all features are known by now."""
        frame, ranges = self.frame, PublicRanges.of(self.frame)
        aimed_at = n_values = None
        if not self.rounds.level.is_exact and all(fit.sizes for fit in fits):
            sizes = np.array([*(size for fit in fits for size in fit.sizes or ()), frame.n_rows])
            n_values = sizes * frame.counts[asked].min() / frame.n_rows
        if known and not has_histograms:
            means = np.vstack([*(each.mean for each in known), ranges.mean])
            variances = np.vstack([*(each.clear_variance for each in known), frame.variance])
            aimed_at = means[:, asked], np.sqrt(np.where(np.isnan(variances), frame.variance, variances))[:, asked]
        found = await pooled_quantiles(
            self.rounds, self.rows, ranges, asked, models=groups.models, aimed_at=aimed_at, n_values=n_values
        )
        return found.spread_over(asked, len(frame.counts))

    def _known_features(self, fit: Fit) -> dict[int, int]:
        """Those whose moments the clustering gave, each with its place there."""
        if (fitted := self.fitted) is None or fit.moments is None:
            return {}
        known: dict[str, int] = {}
        for column, block in zip(fitted.layout.inputs, fitted.layout.blocks, strict=True):
            is_filled = fitted.grid.fill and fitted.counts[block[0]] != fitted.n_rows
            if not (column.transform or is_filled):
                known |= {fitted.layout.names[at]: at for at in block}
        return {at: known[name] for at, name in enumerate(self.frame.layout.names) if name in known}

    async def _sums(self, groups: Groups, features: list[int], quantiles: Quantiles | None) -> list[ClusterMoments]:
        """For each model. A cluster's anchor is its median, which for a level is 0 or 1."""
        frame, rounds, is_one_hot = self.frame, self.rounds, self.frame.layout.is_one_hot[features]
        anchors, (low, high) = np.tile(frame.plan.mean[features], (groups.count - 1, 1)), frame.plan.pairs[:, features]
        gaps = np.fmax(is_one_hot, high - low)
        if quantiles is not None:
            medians, counts = quantiles.values[:-1, features, 1], quantiles.counts[:-1, features]
            anchors = np.where(
                is_one_hot, counts[..., 1] > counts[..., 0], np.where(np.isnan(medians), anchors, medians)
            )
            gaps = np.maximum(gaps, quantiles.resolution[features])
        query = ProfileSums(
            groups=groups,
            features=features,
            columns=[frame.layout.names[at] for at in features],
            anchors=packed(np.where(frame.constant[features], frame.plan.mean[features], anchors)),
            steps=packed(finest_steps(frame.plan.std[features], frame.n_rows)),
        )
        totals, found = await rounds.agreed(query, self.rows), []
        for part in groups.parts[:-1]:
            own, anchors = totals[:, part], query.anchor_values[part]
            if rounds.level.is_exact:
                found.append(ClusterMoments.around(anchors, own))
            else:
                squares = self._at_least_the_tables(features, anchors, own)
                noises = pooled_sum_noise(rounds.party.n_sites, own[0], squares, gaps * ~frame.constant[features])
                found.append(ClusterMoments.around(anchors, own, *noises))
        return found

    def _at_least_the_tables(self, features: list[int], anchors: Floats, totals: Floats) -> Floats:
        """The clusters' squares about their anchors. Noise can cancel a far row's, but not in the columns' moments."""
        n, sums, squares = np.maximum(totals[0], 1.0), totals[1], np.maximum(totals[2], 0.0)
        offsets = anchors - self.frame.plan.mean[features]
        expected = ordered_sum(n * self.frame.variance[features] - offsets * (2 * sums + n * offsets))
        return np.asarray(squares + np.maximum(expected - ordered_sum(squares), 0.0) * n / ordered_sum(n))

    def _with_sizes(self, moments: ClusterMoments, fit: Fit) -> ClusterMoments:
        frame, is_full = self.frame, self._is_full
        if self.rounds.level.is_exact:
            return replace(moments, mean=frame.limits.clip(moments.mean))  # rounding can carry one past
        sizes = np.maximum(np.rint(moments.n.max(axis=1)), 0.0)
        if fit.sizes is not None:
            sizes = np.array(fit.sizes, np.float64)
        elif is_full.any():
            sizes = np.array(whole_sizes(ordered_sum(moments.n[:, is_full], axis=1), round(frame.n_rows)), np.float64)
        # As the model counts a column's missing cells.
        totals = sizes.sum() - np.where(is_full, 0, np.maximum(1, np.rint(frame.n_rows - frame.counts)))
        if not self._has_same_rows:
            totals = np.where(is_full, totals, np.nan)
        return replace(moments, n=whole_counts(frame.layout, moments.n, sizes, totals), mean=self._confined(moments))

    def _confined(self, moments: ClusterMoments) -> Floats:
        within = confined(moments.mean, self.frame.limits, _CLEARLY * moments.noise)
        return np.where(self.frame.layout.is_one_hot | self.frame.plan.is_two_valued, moments.mean, within)

    @property
    def _has_same_rows(self) -> bool:
        """A row with none of the clustered columns is in no cluster, though it may have profile values."""
        return self.fitted is not None and self.frame.n_rows == self.fitted.n_rows

    @property
    def _is_full(self) -> Bools:
        return np.asarray(self.frame.counts == self.frame.n_rows)

    def _with_overall(self, moments: ClusterMoments) -> ClusterMoments:
        """The columns' own moments have less noise than the sum of the clusters'."""
        last = moments.pooled()
        if self._has_same_rows and not self.rounds.level.is_exact:
            last = replace(overall_moments(self.frame, self.rounds.level), n=last.n)
        return moments.above(last)

    async def _correlations(self, fit: Fit) -> CorrelationMatrix | None:
        """Of the features that set the recommended model's clusters apart most."""
        if (frame := self.fitted) is None or len(fit.centers) < 2 or fit.is_frozen:
            return None
        between = ordered_sum(np.array(fit.sizes)[:, None] * np.square(frame.scaled(fit.centers)))
        ranked = [at for at in np.argsort(-between, kind="stable").tolist() if not frame.constant[at]]
        if len(features := sorted(ranked[:MOST_MAPPED])) < 2:
            return None
        matrix = np.round(await correlations_of(self.rounds, frame, features, _MAPPED_ROWS), 3)
        return published_correlations([frame.layout.names[at] for at in features], matrix)


def _in_order(parts: Sequence[tuple[list[int], ClusterMoments]]) -> ClusterMoments:
    """From some features with their moments, and then others."""
    order = np.argsort([at for features, _ in parts for at in features]).tolist()
    return ClusterMoments.joined([moments for _, moments in parts]).of_features(order)


def hidden_features(frame: PooledScale, level: PrivacyLevel) -> Bools:
    """Under noise, a column that reads constant may have a few other values, so its means are not known."""
    is_hidden = np.zeros(len(frame.counts), bool)
    for block in () if level.is_exact else frame.layout.blocks:
        is_hidden[block] = frame.reads_constant[block].all()
    return is_hidden


def overall_moments(frame: PooledScale, level: PrivacyLevel) -> ClusterMoments:
    """One line, with the noise that the sites put in their tables' moments."""
    counts, n_sites = np.maximum(frame.counts, 1.0), max(1.0, level.count_noise * level.count_noise)
    rows = level.count_noise * version_rows(counts / n_sites) / counts
    # One row of a rare flag moves its mean by more than a few rows of its spread.
    gaps = np.fmax(frame.layout.is_one_hot, frame.plan.pairs[1] - frame.plan.pairs[0]) * ~frame.constant
    noise = np.maximum(rows * frame.plan.std, level.count_noise * gaps / counts)
    terms = frame.counts, frame.plan.mean, frame.variance, noise, np.minimum(rows, 0.3) * frame.variance
    return ClusterMoments(*(line[None] for line in terms))


async def correlations_of(
    rounds: Rounds, frame: PooledScale, features: list[int], most_rows: float = math.inf
) -> Floats:
    """NaN where one is withheld. Under noise, a large table gives them from a sample of `most_rows`."""
    if rounds.level.is_exact:
        return (await rounds.agreed(Products.of(frame, features, None))).r
    found = await rounds.agreed(Products.of(frame, features, CLAMP_DEVIATIONS, most_rows))
    is_two_valued = (frame.layout.is_one_hot | frame.plan.is_two_valued)[features]
    return found.trusted(PRODUCT_NOISE * rounds.level.count_noise, is_two_valued, found.widening_beyond_fences())


def published_correlations(columns: list[str], matrix: Floats) -> CorrelationMatrix:
    rows = [[None if math.isnan(value) else value + 0.0 for value in row] for row in matrix.tolist()]
    return CorrelationMatrix(columns=columns, matrix=rows)
