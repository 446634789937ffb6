"""The rounds of `skmeans describe` that follow the moments: histograms and quartiles, then correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.methods.profile.cells import CellTable, exact_cells, noised_cells
from skmeans_node.methods.profile.figures import NEARLY_CONSTANT, QUARTILE_NAMES, histogram_of, noise_in_shares
from skmeans_node.methods.profile.hints import hints_on
from skmeans_node.methods.profile.profiling import correlations_of, overall_moments, published_correlations
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.description import Description, LevelSummary, NumberSummary
from skmeans_node.spec.model import DISCLOSURE_CHECK, SMALLEST_SHOWN, Input
from skmeans_node.stats.blank_rows import BlankRows
from skmeans_node.stats.cluster_moments import ClusterMoments
from skmeans_node.stats.quantiles import PublicRanges, Quantiles, pooled_quantiles

HISTOGRAM_EDGES = 31
MOST_CORRELATED = 200  # columns
_MOST_NOTES = 20
_CLEARLY = 3.0  # standard deviations of noise


def numeric_features(frame: PooledScale) -> list[int]:
    """In the order that people see."""
    return [at for at in frame.layout.shown_order if not frame.layout.is_one_hot[at]]


async def describe(rounds: Rounds) -> Description:
    """Under `exact` and `blurred`."""
    frame, quantiles, matrix = rounds.frame, None, np.empty((0, 0))
    n_blank = await rounds.agreed(BlankRows())
    if features := numeric_features(frame):
        quantiles = await pooled_quantiles(rounds, PublicRanges.of(frame), features, width=HISTOGRAM_EDGES)
        matrix = await correlations_of(rounds, frame, features[:MOST_CORRELATED])
    overall = overall_moments(frame, rounds.level)
    return await rounds.host.compute(Describing(rounds, overall, quantiles, matrix, n_blank).description)


@dataclass(frozen=True)
class Describing:
    """From the pooled totals to what may be published. `quantiles` and `matrix` are of the `numeric_features`."""

    rounds: Rounds
    overall: ClusterMoments
    quantiles: Quantiles | None
    matrix: Floats
    n_blank: int = 0
    missing_noise: float = 0.0  # in a count of missing cells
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
            if self._has_negatives(block[0], at):
                signed.add(column.name)
        correlations = published_correlations([layout.names[at] for at in places][:MOST_CORRELATED], matrix)
        flags = {name for name, is_flag in zip(layout.names, frame.plan.is_two_valued, strict=True) if is_flag}
        measurements = {name: summary for name, summary in columns.items() if name not in flags}
        too_many = f"the correlations cover the first {MOST_CORRELATED} numeric columns; choose others with --columns"
        notes = [*self.notes, *self._withheld(matrix), *([too_many] if len(places) > MOST_CORRELATED else [])]
        epsilon, delta = spec.epsilon_delta if spec.epsilon else (None, None)
        return Description(
            disclosure_check=None if self.rounds.level.count_noise else DISCLOSURE_CHECK,
            title=spec.title,
            purpose=spec.purpose,
            dataset=spec.dataset,
            sites=self.rounds.party.cohort.names,
            privacy=spec.privacy,
            epsilon=epsilon,
            delta=delta,
            where=spec.where,
            n_sites_with_rows=layout.n_sites_with_rows,
            n_rows=self._n_rows,
            missing_noise=_two_digits(self.missing_noise / self._n_rows),
            columns=columns,
            correlations=correlations,
            hints=hints_on(measurements, signed, correlations, is_bounded=epsilon is not None),
            left_out=layout.left_out,
            notes=notes,
        )

    @property
    def _n_rows(self) -> int:
        return round(self.rounds.frame.n_rows) + self.n_blank

    @property
    def _fewest(self) -> int:
        return max(SMALLEST_SHOWN, math.floor(self.rounds.level.fewest_rows))

    def _presence(self, feature: int) -> tuple[int | None, float | None]:
        frame = self.rounds.frame
        n = min(round(self.overall.n[0, feature]), round(frame.n_rows))
        return (n, 1 - n / self._n_rows) if n >= self._fewest else (None, None)

    def _cells(self, n: int, shares: Floats) -> CellTable:
        if self.rounds.level.count_noise:
            return noised_cells(shares[None], np.array([n]), shares)
        return exact_cells(np.rint(n * shares[None]).astype(np.int64))

    def _is_hidden(self, feature: int) -> bool:
        """Under noise, a column that reads constant may have a few other values, so its mean is not known."""
        return bool(self.rounds.level.count_noise and self.rounds.frame.reads_constant[feature])

    def _withheld(self, matrix: Floats) -> list[str]:
        layout = self.rounds.frame.layout
        blocks = zip(layout.inputs, layout.blocks, strict=True)
        hidden = [column.name for column, block in blocks if all(map(self._is_hidden, block))]
        notes = [f"'{name}' has no mean or shares: {NEARLY_CONSTANT}" for name in hidden[:_MOST_NOTES]]
        if self.rounds.level.count_noise and (n_withheld := int(np.triu(np.isnan(matrix), 1).sum())):
            verb = "is" if n_withheld == 1 else "are"
            notes.append(
                f"{n_withheld:,} of the {len(matrix) * (len(matrix) - 1) // 2:,} correlations {verb} withheld, since "
                "too few rows, the noise or the capping of far values could put them far off"
            )
        return notes

    def _numbers(self, column: Input, feature: int, at: int) -> NumberSummary:
        frame, (n, missing_share), histogram = self.rounds.frame, self._presence(feature), None
        mean, (low, high) = self.overall.mean[0, feature], frame.plan.pairs[:, feature]
        figures, is_shown = dict.fromkeys(("mean", "sd", *QUARTILE_NAMES), math.nan), n is not None
        if n is not None and frame.plan.is_two_valued[feature]:
            is_shown = bool(self._cells(n, np.array([high - mean, mean - low]) / (high - low)).shown.all())
        if n is not None and is_shown and not self._is_hidden(feature):
            figures |= {"mean": mean, "sd": math.sqrt(self.overall.clear_variance[0, feature] * n / (n - 1))}
        if n is not None and is_shown and self.quantiles is not None:
            quartiles = self.quantiles.clear_values[-1, at]
            if frame.plan.is_two_valued[feature]:  # noise can leave one between the two
                quartiles = low + (high - low) * np.rint(np.clip((quartiles - low) / (high - low), 0, 1))
            figures |= dict(zip(QUARTILE_NAMES, quartiles, strict=True))
            histogram = histogram_of(self.quantiles, -1, at, n, self._fewest)
        found = {name: None if math.isnan(value) else float(value) + 0.0 for name, value in figures.items()}
        noise = None if found["mean"] is None else _two_digits(self.overall.noise[0, feature])
        return NumberSummary(
            n=n, missing_share=missing_share, unit=column.unit, noise=noise, histogram=histogram, **found
        )

    def _levels(self, column: Input, block: list[int]) -> LevelSummary:
        frame, (n, missing_share) = self.rounds.frame, self._presence(block[0])
        features = sorted(block, key=lambda at: column.feature_names.index(frame.layout.names[at]))
        cells, is_known = (
            self._cells(n or 0, self.overall.mean[0, features]),
            n and not all(map(self._is_hidden, block)),
        )
        shares = zip(column.levels, cells.shares[0].tolist(), cells.shown[0], strict=True)
        levels = {level: share if is_known and is_shown else None for level, share, is_shown in shares}
        noise = _two_digits(noise_in_shares(self.overall.noise[:, block]).max()) if is_known else None
        return LevelSummary(n=n, missing_share=missing_share, noise=noise, levels=levels)

    def _has_negatives(self, feature: int, at: int) -> bool:
        if self.quantiles is None:
            return bool(self.rounds.frame.limits.low[feature] < 0)
        below_zero = self.quantiles.counts[-1, at, :-1][self.quantiles.edges[-1, at] <= 0]
        return bool(math.fsum(below_zero) > _CLEARLY * self.quantiles.noise[-1, at] * math.sqrt(len(below_zero)))


def _two_digits(noise: float) -> float | None:
    return float(f"{noise:.2g}") or None
