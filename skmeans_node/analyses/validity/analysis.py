"""The one round in which every job checks its clusters, for all of its values of k at once."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from skmeans_node.analyses.analysis import Analysis
from skmeans_node.analyses.context import Budget, Fit, JobContext
from skmeans_node.analyses.validity.query import (
    UNIT,
    CheckedModel,
    Clusters,
    CountedLine,
    ValidityReading,
    ValidityTotals,
)
from skmeans_node.analyses.validity.valleys import LineCounts, Rounding, SearchLine, has_valley, lines_between
from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.content.blocks import Facts, Section, footnote
from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import ModelView
from skmeans_node.features.plan import FeaturePlan, unrolled_line
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec.model import Model, Validity

_MOST_LINES, _MOST_PRICED_LINES = 16, 4
_FEW_BINS, _MANY_BINS, _ROWS_FOR_MANY = 16, 32, 1_000
# Under blurring, a secret sample is noise that no number of jobs averages away. A large table needs no more rows.
_LARGEST_SAMPLE = 0.85
_ENOUGH_ROWS, _ENOUGH_PER_CLUSTER = 30_000, 150
_SITES_OF_NOISE = 4  # more sites share the noise of this many, or a small table's valleys would be lost in it
_LOUDEST_SILHOUETTE, _LOUDEST_SQUARED_V = 0.1, 0.03  # with more noise, a figure is left out


_VERDICTS = {
    True: "Yes. The rows thin out clearly between at least two clusters. That does not show that k is right.",
    False: "None found. No clear valley lies between the clusters, whatever the other figures say.",
    None: "Unknown. The rows are too few, or the noise is too large, for a valley between clusters to show.",
}
_SITE_ENDS = (0.1, 0.3, 0.5)
_SITE_WORDS = (
    "the sites have much the same mix of clusters",
    "the sites' mixes differ somewhat",
    "the sites' mixes differ widely",
    "the clusters largely follow the sites, so check that the sites measure and recruit alike",
)


class ValidityChecks(Analysis):
    name = "validity"
    only_checks = True

    def is_asked(self) -> bool:
        return self.spec.k_max > 1 and self.spec.mode != "sealed" and not self.spec.model_texts

    def budget_shares(self) -> dict[str, int]:
        return {"checking that they are real": 6}

    def reveals(self) -> str:
        return (
            "To check the clusters: their silhouette, one figure for how far they follow the sites, histograms along "
            "a few lines between them, and how many of each column's values are round numbers."
        )

    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        if all(len(fit.centers) < 2 for fit in fits):
            return models
        checks = await job.host.compute(lambda: _Checks(job.rounds, fits, job.budget))
        reading = await job.rounds.agreed(checks.query)
        found = await job.host.compute(lambda: checks.validities(reading))
        scores = [
            each.model_copy(update={"silhouette": found[each.k].silhouette}) if each.k in found else each
            for each in models[0].scores
        ]
        return [model.model_copy(update={"validity": found[model.k], "scores": scores}) for model in models]

    @classmethod
    def options_in(cls, model: Model) -> Mapping[str, Any] | None:
        return {} if model.validity else None

    @classmethod
    def renumbered(cls, model: Model, order: Sequence[int]) -> Model:
        return model

    @classmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        assert view.model.validity
        validity = view.model.validity
        found = {"Distinct groups": _VERDICTS[validity.clustered]}
        if validity.silhouette is not None:
            found["Silhouette"] = f"{validity.silhouette:z.2f}, with squared distances (1 is best)."
        if (cramers_v := validity.site_association) is not None:
            found["Clusters and sites"] = f"Cramér's V is {cramers_v:.2f}: {_site_words(view.model, cramers_v)}."
        limit = footnote(
            "Even the pieces of a single cloud can be stable and have a high silhouette. Only a valley between them "
            "shows that they are distinct groups."
        )
        yield Section("validity", "Are the clusters real?", [Facts(list(found.items())), limit])

    @classmethod
    def methods_text(cls, model: Model) -> Iterator[str]:
        assert model.validity
        projecting = "Projecting the records on lines between the clusters showed"
        if model.validity.clustered:
            yield f"{projecting} a clear dip in their density."
        elif model.validity.clustered is not None:
            yield f"{projecting} no clear dip in their density, so the clusters are segments of one distribution."
        checks = {
            "the silhouette with squared Euclidean distances": model.validity.silhouette,
            "Cramér's V between clusters and sites": model.validity.site_association,
        }
        if made := [name for name, found in checks.items() if found is not None]:
            yield f"We checked the clusters by {in_words(made)}."


def _site_words(model: Model, cramers_v: float) -> str:
    """Many small sites differ by chance alone, and the words are about what lies beyond that."""
    n_sites, k = model.n_sites_with_rows or len(model.sites), len(model.centers)
    by_chance = (max(n_sites, k) - 1) / model.n_rows
    words = _SITE_WORDS[bisect_right(_SITE_ENDS, math.sqrt(max(0.0, cramers_v**2 - by_chance)))]
    if by_chance < _SITE_ENDS[0] ** 2:
        return words
    return f"{words} (chance alone gives about {math.sqrt(by_chance):.2f})"


def clusters_of(fit: Fit, rounds: Rounds) -> Clusters:
    plan, sizes = rounds.frame.plan, np.array(fit.sizes, np.float64)
    if fit.moments is None:  # only each cluster's spread over all columns is known
        d = fit.centers.shape[1]
        return Clusters(sizes, plan.scaled(fit.centers), np.square(fit.radii or [])[:, None].repeat(d, axis=1) / d)
    means = fit.moments.mean if rounds.level.is_exact else fit.centers  # which have less noise
    return Clusters(sizes, plan.scaled(means), fit.moments.variance / np.square(plan.scale))


class _Checks:
    def __init__(self, rounds: Rounds, fits: Sequence[Fit], budget: Budget | None) -> None:
        frame, self._n_sites = rounds.frame, rounds.party.n_sites
        self._n_rows, self._rounding = frame.n_rows, Rounding(frame.plan)
        self._count_noise, self._budget = rounds.level.count_noise, budget
        by_k = {fit.k: clusters_of(fit, rounds) for fit in fits}
        searched = [by_k[k] for k in dict.fromkeys([fits[0].k, max(by_k)])]  # the verdict is on the data, not on one k
        most = (_MOST_PRICED_LINES if budget else _MOST_LINES) // len(searched)
        self._lines = [line for clusters in searched for line in lines_between(clusters, most)]

        sampled, noise_share = 1.0, 1.0
        if not (rounds.level.is_exact or budget):
            smallest = max(1.0, min(float(clusters.sizes.min()) for clusters in searched))
            sampled = min(_LARGEST_SAMPLE, max(_ENOUGH_ROWS / frame.n_rows, _ENOUGH_PER_CLUSTER / smallest))
            noise_share = min(1.0, math.sqrt(_SITES_OF_NOISE / self._n_sites))
        self.query = ValidityTotals(
            checked=[CheckedModel.of(fit.k, fit.centers, by_k[fit.k]) for fit in fits],
            least_share=1 / (2 * max(by_k)) if budget else 1 / frame.n_rows,
            lines=[_as_asked(line, frame.plan) for line in self._lines],
            n_bins=_MANY_BINS if frame.n_rows > _ROWS_FOR_MANY * max(1.0, self._count_noise / 3) else _FEW_BINS,
            features=self._rounding.features,
            columns=[frame.layout.names[at] for at in self._rounding.features],
            steps=packed(self._rounding.steps),
            sampled=sampled,
            noise_share=noise_share,
        )

    def validities(self, reading: ValidityReading) -> dict[int, Validity]:
        clustered, n_sampled, found = self._verdict(reading), max(reading.n_sampled, 1.0), {}
        is_heard = self._noise("silhouettes", UNIT) / UNIT / n_sampled <= _LOUDEST_SILHOUETTE
        for model, total, chi_square in zip(self.query.checked, reading.silhouettes, reading.chi_squares, strict=True):
            n_filled = sum(size > 0 for size in model.sizes)
            found[model.k] = Validity(
                clustered=clustered,
                silhouette=float(np.clip(total / n_sampled, -1, 1)) if n_filled > 1 and is_heard else None,
                stability=None,
                site_association=self._cramers_v(float(chi_square), n_filled),
                resamples=None,
            )
        return found

    def _verdict(self, reading: ValidityReading) -> bool | None:
        steps = self._rounding.found(reading.on_steps, self._noise("steps", 1.0))
        noise = self._noise("lines", self.query.noise_share)
        counted = zip(self._lines, reading.along, strict=True)
        return has_valley([LineCounts(counts, noise, self._grain(line, steps), line.pull) for line, counts in counted])

    def _grain(self, line: SearchLine, steps: Floats) -> float:
        _, way = unrolled_line(self._rounding.plan, line.start, line.end)
        widths = self._rounding.scaled(steps, np.stack([line.start, line.end]))
        strides, layout = widths * way, self._rounding.plan.layout
        # A row that changes its level loses one mark and gains another.
        widest = max(
            np.ptp(strides[:, block], axis=1).max() if column.levels else np.abs(strides[:, block]).max()
            for column, block in zip(layout.inputs, layout.blocks, strict=True)
        )
        return float(widest) / max(float(ordered_sum(way * way)), 1e-300)

    def _cramers_v(self, chi_square: float, n_clusters: int) -> float | None:
        n_sites = self._rounding.plan.layout.n_sites_with_rows or self._n_sites
        largest = self._n_rows * (min(n_clusters, n_sites) - 1)
        if largest <= 0 or self._noise("sites", UNIT) / UNIT / largest > _LOUDEST_SQUARED_V:
            return None
        return math.sqrt(min(max(chi_square / largest, 0.0), 1.0))

    def _noise(self, term: str, reach: float) -> float:
        if self._budget is None:
            return self._count_noise * reach
        lengths = self.query.squared_lengths
        return self._budget.level.noise_in(lengths.get(term, 0), len(lengths))


def _as_asked(line: SearchLine, plan: FeaturePlan) -> CountedLine:
    start, way = unrolled_line(plan, line.start, line.end)
    return CountedLine(start=packed(start), way=packed(way), squared_radius=line.squared_radius)
