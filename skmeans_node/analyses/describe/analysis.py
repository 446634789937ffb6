"""The rounds of `skmeans describe` that follow the moments, and what may be published of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skmeans_node.analyses.analysis import Analysis
from skmeans_node.analyses.context import Budget, Fit, JobContext
from skmeans_node.analyses.describe import display
from skmeans_node.analyses.describe.hints import hints_on
from skmeans_node.analyses.profile.bounded import HISTOGRAMS, QUARTILE_ROUNDS, BoundedTotals
from skmeans_node.analyses.profile.cells import CellTable, exact_cells, noised_cells
from skmeans_node.analyses.profile.figures import (
    NEARLY_CONSTANT,
    QUARTILE_NAMES,
    fewest_shown,
    histogram_of,
    noise_in_shares,
)
from skmeans_node.analyses.profile.pooled import (
    correlations_of,
    hidden_features,
    overall_moments,
    published_correlations,
)
from skmeans_node.arrays import Bools, Floats
from skmeans_node.content.blocks import Section
from skmeans_node.content.view import ModelView
from skmeans_node.planning.quantiles import PublicRanges, Quantiles, pooled_quantiles
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import OptionConflict
from skmeans_node.spec.job import QUANTILE_ROUNDS, job_options
from skmeans_node.spec.model import DISCLOSURE_CHECK, Input, Model
from skmeans_node.spec.profile import Description, LevelSummary, NumberSummary
from skmeans_node.stats.counts import BlankRows
from skmeans_node.stats.products import NOISY_STEPS, Products
from skmeans_node.stats.sums import ClusterMoments

CORRELATIONS = "the correlations"
_DP_CLAMP = 3.0  # standard deviations, in the correlations
HISTOGRAM_EDGES = 31
MOST_CORRELATED = 200  # columns
_MOST_NOTES = 20
_CLEARLY = 3.0  # standard deviations of noise


def numeric_features(frame: PooledScale) -> list[int]:
    """In the order that people see."""
    return [at for at in frame.layout.shown_order if not frame.layout.is_one_hot[at]]


class Describing(Analysis):
    name = "--describe"

    def is_asked(self) -> bool:
        return self.spec.describe

    def check(self) -> None:
        spec, given = self.spec, dict(self.spec)
        if spec.mode == "sealed":
            cause = "--describe does not work in sealed mode, which opens only clusters; use ring mode"
            raise OptionConflict("describe", cause)
        refused = [
            each.flag for each in job_options().values() if each.in_description == "refused" and given.get(each.name)
        ]
        if spec.k_max > 1 or refused:
            cause = "--describe shows the columns as they are, and finds no clusters"
            raise OptionConflict("describe", f"{cause}; leave out {'-k' if spec.k_max > 1 else refused[0]}")

    def max_rounds(self) -> int:
        return 1 + (QUARTILE_ROUNDS if self.spec.is_paid_from_budget else 1 + QUANTILE_ROUNDS)

    def budget_shares(self) -> dict[str, int]:
        return {HISTOGRAMS: 37, CORRELATIONS: 25}

    def reveals(self) -> str:
        return "Each column's histogram and quartiles, and the correlations."

    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        totals = await (_bounded_totals(job.rounds, job.budget) if job.budget else _pooled_totals(job.rounds))
        return [models[0].model_copy(update={"description": await job.host.compute(totals.description)})]

    @classmethod
    def options_in(cls, model: Model) -> Mapping[str, Any] | None:
        return {"describe": True} if model.description else None

    @classmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        assert view.model.description
        return display.description_sections(view.model.description, is_brief=view.is_brief)


async def _pooled_totals(rounds: Rounds) -> "_ColumnTotals":
    frame, quantiles, matrix = rounds.frame, None, np.empty((0, 0))
    n_blank = await rounds.agreed(BlankRows())
    if features := numeric_features(frame):
        quantiles = await pooled_quantiles(rounds, rounds.rows, PublicRanges.of(frame), features, width=HISTOGRAM_EDGES)
        matrix = await correlations_of(rounds, frame, features[:MOST_CORRELATED])
    return _ColumnTotals(rounds, overall_moments(frame, rounds.level), quantiles, matrix, n_blank)


async def _bounded_totals(rounds: Rounds, budget: Budget) -> "_ColumnTotals":
    """The histograms also get what the moments did not need."""
    frame, overall, quantiles, notes = rounds.frame, budget.within_bounds, None, []
    features = numeric_features(frame)
    matrix = np.eye(min(1, len(features)))
    if len(features) > 1:
        budget.pay_for(CORRELATIONS)
        query = Products.of(frame, features[:MOST_CORRELATED], _DP_CLAMP)
        noise = budget.level.noise_in(query.squared_length) / NOISY_STEPS**2
        # The frame's variances come from windows, which may have cut off a tail.
        widest = np.maximum(overall.variance + overall.variance_noise, frame.variance)[0] / frame.variance
        is_two_valued = frame.plan.is_two_valued[query.features]
        matrix = (await rounds.agreed(query)).trusted(noise, is_two_valued, widest[query.features])
    if features:
        budget.level.parts_per_query = budget.level.parts_left // QUARTILE_ROUNDS
        asking = BoundedTotals(rounds, rounds.rows, budget)
        quantiles = await asking.quantiles(PublicRanges.of(frame), features, [], HISTOGRAM_EDGES)
        notes = [] if quantiles else ["there are too many columns for histograms and quartiles"]
    if np.isnan(overall.clear_variance[0, features]).any():
        notes.append("a spread that is left out is lost in the noise; narrower bounds or a larger --epsilon help")
    return _ColumnTotals(rounds, overall, quantiles, matrix, 0, budget.missing_noise, notes)


@dataclass(frozen=True)
class _ColumnTotals:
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
            disclosure_check=DISCLOSURE_CHECK if self.rounds.level.is_exact else None,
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

    def _presence(self, feature: int) -> tuple[int | None, float | None]:
        frame = self.rounds.frame
        n = min(round(self.overall.n[0, feature]), round(frame.n_rows))
        return (n, 1 - n / self._n_rows) if n >= fewest_shown(self.rounds.level) else (None, None)

    def _cells(self, n: int, shares: Floats) -> CellTable:
        if not self.rounds.level.is_exact:
            return noised_cells(shares[None], np.array([n]), shares)
        return exact_cells(np.rint(n * shares[None]).astype(np.int64))

    @cached_property
    def _is_hidden(self) -> Bools:
        return hidden_features(self.rounds.frame, self.rounds.level)

    def _withheld(self, matrix: Floats) -> list[str]:
        layout = self.rounds.frame.layout
        blocks = zip(layout.inputs, layout.blocks, strict=True)
        hidden = [column.name for column, block in blocks if self._is_hidden[block[0]]]
        notes = [f"'{name}' has no mean or shares: {NEARLY_CONSTANT}" for name in hidden[:_MOST_NOTES]]
        if not self.rounds.level.is_exact and (n_withheld := int(np.triu(np.isnan(matrix), 1).sum())):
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
        if n is not None and is_shown and not self._is_hidden[feature]:
            figures |= {"mean": mean, "sd": math.sqrt(self.overall.clear_variance[0, feature] * n / (n - 1))}
        if n is not None and is_shown and self.quantiles is not None:
            quartiles = self.quantiles.clear_values[-1, at]
            if frame.plan.is_two_valued[feature]:  # noise can leave one between the two
                quartiles = low + (high - low) * np.rint(np.clip((quartiles - low) / (high - low), 0, 1))
            figures |= dict(zip(QUARTILE_NAMES, quartiles, strict=True))
            histogram = histogram_of(self.quantiles, -1, at, n, fewest_shown(self.rounds.level))
        found = {name: None if math.isnan(value) else float(value) + 0.0 for name, value in figures.items()}
        noise = None if found["mean"] is None else _two_digits(self.overall.noise[0, feature])
        return NumberSummary(
            n=n, missing_share=missing_share, unit=column.unit, noise=noise, histogram=histogram, **found
        )

    def _levels(self, column: Input, block: list[int]) -> LevelSummary:
        frame, (n, missing_share) = self.rounds.frame, self._presence(block[0])
        features = sorted(block, key=lambda at: column.feature_names.index(frame.layout.names[at]))
        cells, is_known = self._cells(n or 0, self.overall.mean[0, features]), n and not self._is_hidden[block[0]]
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
