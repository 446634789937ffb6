"""The one round in which every job checks its clusters, for all of its values of k at once."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.features.plan import FeaturePlan, unrolled_line
from skmeans_node.methods.fit import Fit
from skmeans_node.methods.validity.lines import Line, lines_between
from skmeans_node.methods.validity.rounding import Rounding
from skmeans_node.methods.validity.valleys import LineCounts, has_valley
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec.model import Model, Validity
from skmeans_node.stats.validity import UNIT, CheckedModel, Clusters, CountedLine, ValidityReading, ValidityTotals

PricedNoise = Callable[[int, int], float]  # in a total, from its term's squared length and the number of terms

_MOST_LINES, _MOST_PRICED_LINES = 16, 4
_FEW_BINS, _MANY_BINS, _ROWS_FOR_MANY = 16, 32, 1_000
# Under blurring, a secret sample is noise that no number of jobs averages away. A large table needs no more rows.
_LARGEST_SAMPLE = 0.85
_ENOUGH_ROWS, _ENOUGH_PER_CLUSTER = 30_000, 150
_SITES_OF_NOISE = 4  # more sites share the noise of this many, or a small table's valleys would be lost in it
_LOUDEST_SILHOUETTE, _LOUDEST_SQUARED_V = 0.1, 0.03  # with more noise, a figure is left out


async def with_validity(
    rounds: Rounds, fits: Sequence[Fit], models: list[Model], priced_noise: PricedNoise | None = None
) -> list[Model]:
    """`priced_noise` is given where the answers are paid for from a privacy budget."""
    if all(len(fit.centers) < 2 for fit in fits):
        return models
    checks = await rounds.host.compute(lambda: _Checks(rounds, fits, priced_noise))
    reading = await rounds.agreed(checks.query)
    found = await rounds.host.compute(lambda: checks.validities(reading))
    scores = [
        each.model_copy(update={"silhouette": found[each.k].silhouette}) if each.k in found else each
        for each in models[0].scores
    ]
    return [model.model_copy(update={"validity": found[model.k], "scores": scores}) for model in models]


def clusters_of(fit: Fit, rounds: Rounds) -> Clusters:
    plan, sizes = rounds.frame.plan, np.array(fit.sizes, np.float64)
    if fit.moments is None:  # only each cluster's spread over all columns is known
        d = fit.centers.shape[1]
        return Clusters(sizes, plan.scaled(fit.centers), np.square(fit.radii or [])[:, None].repeat(d, axis=1) / d)
    means = fit.centers if rounds.level.count_noise else fit.moments.mean  # the centres have less noise
    return Clusters(sizes, plan.scaled(means), fit.moments.variance / np.square(plan.scale))


class _Checks:
    def __init__(self, rounds: Rounds, fits: Sequence[Fit], priced_noise: PricedNoise | None) -> None:
        frame, self._n_sites = rounds.frame, rounds.party.n_sites
        self._n_rows, self._rounding = frame.n_rows, Rounding(frame.plan)
        self._count_noise, self._priced_noise = rounds.level.count_noise, priced_noise
        by_k = {fit.k: clusters_of(fit, rounds) for fit in fits}
        searched = [by_k[k] for k in dict.fromkeys([fits[0].k, max(by_k)])]  # the verdict is on the data, not on one k
        most = (_MOST_PRICED_LINES if priced_noise else _MOST_LINES) // len(searched)
        self._lines = [line for clusters in searched for line in lines_between(clusters, most)]

        sampled, noise_share = 1.0, 1.0
        if self._count_noise and not priced_noise:
            smallest = max(1.0, min(float(clusters.sizes.min()) for clusters in searched))
            sampled = min(_LARGEST_SAMPLE, max(_ENOUGH_ROWS / frame.n_rows, _ENOUGH_PER_CLUSTER / smallest))
            noise_share = min(1.0, math.sqrt(_SITES_OF_NOISE / self._n_sites))
        self.query = ValidityTotals(
            checked=[CheckedModel.of(fit.k, fit.centers, by_k[fit.k]) for fit in fits],
            least_share=1 / (2 * max(by_k)) if priced_noise else 1 / frame.n_rows,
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

    def _grain(self, line: Line, steps: Floats) -> float:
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
        if self._priced_noise is None:
            return self._count_noise * reach
        lengths = self.query.squared_lengths
        return self._priced_noise(lengths.get(term, 0), len(lengths))


def _as_asked(line: Line, plan: FeaturePlan) -> CountedLine:
    start, way = unrolled_line(plan, line.start, line.end)
    return CountedLine(start=packed(start), way=packed(way), squared_radius=line.squared_radius)
