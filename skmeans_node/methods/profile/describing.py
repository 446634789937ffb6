"""The rounds of `skmeans describe` that follow the moments: histograms and quartiles, then correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.methods.profile.cells import CellTable, exact_cells, noised_cells
from skmeans_node.methods.profile.figures import QUARTILE_NAMES, exact_flags, histogram_of
from skmeans_node.methods.profile.hints import hints_on
from skmeans_node.methods.profile.profiling import published_correlations
from skmeans_node.rounds.frame import Frame
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec.description import Description, LevelSummary, NumberSummary
from skmeans_node.spec.model import SMALLEST_SHOWN, Input
from skmeans_node.stats.blank_rows import BlankRows
from skmeans_node.stats.cluster_moments import ClusterMoments
from skmeans_node.stats.products import CLAMP_DEVIATIONS, Products
from skmeans_node.stats.quantiles import PublicRanges, Quantiles, pooled_quantiles

HISTOGRAM_EDGES = 31
MOST_CORRELATED = 200  # columns
_CLEARLY = 3.0  # standard deviations of noise


def numeric_features(frame: Frame) -> list[int]:
    """In the order that people see."""
    return [at for at in frame.layout.shown_order if not frame.layout.is_mark[at]]


async def describe(rounds: Rounds) -> Description:
    """Under `exact` and `blurred`."""
    frame, quantiles, matrix = rounds.frame, None, np.empty((0, 0))
    n_blank = await rounds.agreed(BlankRows())
    if features := numeric_features(frame):
        quantiles = await pooled_quantiles(rounds, PublicRanges.of(frame), features, width=HISTOGRAM_EDGES)
        clamp = CLAMP_DEVIATIONS if rounds.release.count_noise else None
        matrix = await rounds.agreed(Products.of(frame, features[:MOST_CORRELATED], clamp))
    return await rounds.host.compute(Describing(rounds, quantiles, matrix, n_blank).description)


@dataclass(frozen=True)
class Describing:
    """From the pooled totals to what may be published. `quantiles` and `matrix` are of the `numeric_features`."""

    rounds: Rounds
    quantiles: Quantiles | None
    matrix: Floats
    n_blank: int = 0
    notes: Sequence[str] = ()

    def description(self) -> Description:
        frame, spec = self.rounds.frame, self.rounds.party.spec
        layout, places = frame.layout, {feature: at for at, feature in enumerate(numeric_features(frame))}
        columns: dict[str, NumberSummary | LevelSummary] = {}
        signed, matrix = set(), self.matrix.copy()
        for column, block in zip(layout.inputs, layout.blocks, strict=True):
            if column.levels:
                columns[column.name] = self._levels(column, block)
                continue
            columns[column.name] = summary = self._numbers(column, block[0], at := places[block[0]])
            if summary.mean is None and at < len(matrix):
                matrix[at] = matrix[:, at] = np.nan
            if self._has_negatives(at):
                signed.add(column.name)
        correlations = published_correlations([layout.names[at] for at in places][:MOST_CORRELATED], matrix)
        too_many = f"the correlations cover the first {MOST_CORRELATED} numeric columns; choose others with --columns"
        epsilon, delta = spec.epsilon_delta if spec.epsilon else (None, None)
        return Description(
            title=spec.title,
            purpose=spec.purpose,
            dataset=spec.dataset,
            sites=self.rounds.party.cohort.names,
            privacy=spec.privacy,
            epsilon=epsilon,
            delta=delta,
            where=spec.where,
            n_rows=self._n_rows,
            columns=columns,
            correlations=correlations,
            hints=hints_on(columns, signed, correlations, is_bounded=epsilon is not None),
            left_out=layout.left_out,
            notes=[*self.notes, *[too_many] * (len(places) > MOST_CORRELATED)],
        )

    @property
    def _n_rows(self) -> int:
        return round(self.rounds.frame.n_rows) + self.n_blank

    @property
    def _fewest(self) -> int:
        return max(SMALLEST_SHOWN, math.floor(self.rounds.release.fewest_rows))

    def _presence(self, feature: int) -> tuple[int | None, float | None]:
        frame = self.rounds.frame
        n = min(round(frame.counts[feature]), round(frame.n_rows))
        return (n, 1 - n / self._n_rows) if n >= self._fewest else (None, None)

    def _cells(self, n: int, shares: Floats) -> CellTable:
        if self.rounds.release.count_noise:
            return noised_cells(shares[None], np.array([n]), shares)
        return exact_cells(np.rint(n * shares[None]).astype(np.int64))

    def _is_rare_flag(self, n: int, feature: int) -> bool:
        """Its exact mean would be a small cell."""
        frame = self.rounds.frame
        mean, variance = frame.plan.mean[feature], frame.variance[feature]
        if (
            self.rounds.release.count_noise
            or not exact_flags(ClusterMoments(*np.array([[[n]], [[mean]], [[variance]], [[0]]])))[0]
        ):
            return False
        return not self._cells(n, np.array([mean, 1 - mean])).shown.all()

    def _numbers(self, column: Input, feature: int, at: int) -> NumberSummary:
        frame, (n, missing_share), histogram = self.rounds.frame, self._presence(feature), None
        figures: dict[str, float | None] = dict.fromkeys(("mean", "sd", *QUARTILE_NAMES))
        if n is not None and self.quantiles is not None and not self._is_rare_flag(n, feature):
            sd = math.sqrt(frame.variance[feature] * n / (n - 1))
            found = zip(figures, (frame.plan.mean[feature], sd, *self.quantiles.values[-1, at]), strict=True)
            figures = {name: None if math.isnan(value) else float(value) + 0.0 for name, value in found}
            histogram = histogram_of(self.quantiles, -1, at, n, self._fewest)
        return NumberSummary(n=n, missing_share=missing_share, unit=column.unit, histogram=histogram, **figures)

    def _levels(self, column: Input, block: list[int]) -> LevelSummary:
        frame, (n, missing_share) = self.rounds.frame, self._presence(block[0])
        means = {frame.layout.names[at]: frame.plan.mean[at] for at in block}
        cells = self._cells(n or 0, np.array([means[name] for name in column.feature_names]))
        shares = zip(column.levels, cells.shares[0].tolist(), cells.shown[0], strict=True)
        levels = {level: share if n and is_shown else None for level, share, is_shown in shares}
        return LevelSummary(n=n, missing_share=missing_share, levels=levels)

    def _has_negatives(self, at: int) -> bool:
        assert self.quantiles is not None
        below_zero = self.quantiles.counts[-1, at, :-1][self.quantiles.edges[-1, at] <= 0]
        return bool(math.fsum(below_zero) > _CLEARLY * self.quantiles.noise[-1, at] * math.sqrt(len(below_zero)))
