"""From a model's pooled totals to the figures that may be published. Shapes: k clusters, d features.

A cluster with too few values in a column, or too much noise, is withheld there. The overall figures still cover it.
Only correctly rounded operations are used, since every site must sign the same bytes.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skmeans_node.analyses.context import Fit
from skmeans_node.analyses.describe.hints import HEAVY_TAILS
from skmeans_node.analyses.profile.cells import CellTable, exact_cells, noised_cells, present_counts
from skmeans_node.analyses.profile.comparison import compare_means, compare_shares
from skmeans_node.arrays import Bools, Floats, Ints, ordered_sum, rounded
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.planning.quantiles import Quantiles
from skmeans_node.privacy.withholding import merged_bins, whole_sizes
from skmeans_node.rounds.query import PrivacyLevel
from skmeans_node.spec.model import SMALLEST_SHOWN, Input
from skmeans_node.spec.profile import FAINT_DEVIATIONS, Comparison, CorrelationMatrix, Figures, Histogram
from skmeans_node.stats.sums import ClusterMoments

QUARTILE_NAMES = ("q1", "median", "q3")
NEARLY_CONSTANT = "it is constant, or so few of its values differ from the rest that they are hidden"
_MOST_HISTOGRAMS = 600  # clusters × columns, in the recommended model
_NOISE_STEPS = 30  # that a noised figure keeps, in its noise
_CLEARLY = 3.0  # standard deviations of noise
_APART = 0.05  # a median from its lower quartile, as a share of that or of the standard deviation
_ORDINARY_DEVIATIONS = 2.0  # of the noise in a sum of squares


@dataclass(frozen=True, kw_only=True)
class Measured:
    """One model's totals, for all the features of a layout."""

    layout: Layout
    lines: ClusterMoments  # the clusters, and last all rows. Counts are whole, and equal for the levels of a column.
    is_lost: Bools  # (k + 1, d): the means that say nothing, for the noise or because a column's rare values are hidden
    is_constant: Bools  # (d,): lost for the second reason
    quantiles: Quantiles | None  # in the same lines
    pairs: Floats  # (2, d): the values of the two-valued columns
    limits: Interval
    level: PrivacyLevel
    has_histograms: bool
    correlations: CorrelationMatrix | None = None
    notes: Sequence[str] = ()
    sizes: list[int] | None = None  # of the clusters, if they were measured again
    clustered: Collection[str] = ()  # the names of the columns that made the clusters

    @property
    def fewest(self) -> int:
        return fewest_shown(self.level)

    def figures(self) -> list[Figures]:
        found = []
        for column, block in zip(self.layout.inputs, self.layout.blocks, strict=True):
            in_order = sorted(block, key=lambda at: column.feature_names.index(self.layout.names[at]))
            if column.levels:
                found += self._levels(column, in_order)
            elif np.isnan(self.pairs[0, block[0]]):
                found.append(self._numbers(column, block[0]))
            else:
                found.append(self._two_values(column, block[0]))
        return found

    @cached_property
    def _shown(self) -> Bools:
        return (self.lines.n >= self.fewest) & ~self.is_lost

    @cached_property
    def _published_counts(self) -> list[list[Any]]:
        """By feature, each line's values. Without noise, it is no secret that a cluster has none."""
        n = self.lines.n.astype(np.int64)
        return _listed(n.T, ((n >= self.fewest) | ((n == 0) & self.level.is_exact)).T)

    @cached_property
    def _safe_variance(self) -> Floats:
        """(k + 1, d), for intervals and tests. What noise may have taken from a variance is given back to it.

        The noise on a far row can cancel its square. The clusters' squares then fall short of those of all rows, which
        have less noise, and the row may be in any cluster whose mean it could explain.
        """
        n, mean, variance, _, doubt = self.lines.terms
        safe = np.where(np.isnan(self.lines.clear_variance), np.maximum(variance, 0.0) + doubt, np.maximum(variance, 0))
        if self.level.is_exact:
            return safe
        offsets = (mean - mean[-1])[:-1]
        measured = ordered_sum(n[:-1] * (safe[:-1] + offsets * offsets))
        ordinary = _ORDINARY_DEVIATIONS * np.sqrt(ordered_sum(np.square(n * doubt)))
        lacking = np.maximum(n[-1] * variance[-1] - measured - ordinary, 0.0)
        shared = lacking * n[:-1] / np.maximum(n[-1], 1.0)
        safe[:-1] += np.clip(np.square(n[:-1] * offsets), shared, lacking) / np.maximum(n[:-1], 1.0)
        return safe

    @cached_property
    def _numeric(self) -> dict[str, list[list[Any]]]:
        """By field and feature, each line's figure as it is published. All features at once, since they may be many."""
        n, mean, _, noise, _ = self.lines.terms
        # Digits far below the noise say nothing, and would make up most of a large model's file.
        step = np.nan_to_num(np.fmin.reduce(np.where(self._shown, noise, np.nan))) / _NOISE_STEPS
        degrees = np.maximum(n - 1, 1)
        error = np.sqrt(self._safe_variance / degrees)
        numbers = {"mean": mean, "noise": noise, "sd": np.sqrt(self.lines.clear_variance * n / degrees)}
        fields = {name: np.where(self._shown, rounded(each, step), np.nan) for name, each in numbers.items()}
        # Values that are all equal give no interval, and not one of no width.
        fields["error"] = np.where(self._shown & (error > 0), rounded(error, np.minimum(step, error / 100)), np.nan)
        if self.quantiles is not None:
            quartiles = np.where(n >= self.fewest, np.moveaxis(self.quantiles.clear_values, 2, 0), np.nan)
            fields |= dict(zip(QUARTILE_NAMES, quartiles, strict=True))
        return {name: _listed(each.T, ~np.isnan(each.T)) for name, each in fields.items()}

    def _common_fields(self, column: Input, feature: int, test: Comparison | str | None) -> dict[str, Any]:
        remark = test if isinstance(test, str) else None
        if isinstance(test, Comparison) and (~self._shown[:-1, feature] & (self.lines.n[:-1, feature] > 0)).any():
            remark = "its test leaves out the clusters that have too few values"
            remark += "" if self.level.is_exact else ", or too much noise"
        if self.is_constant[feature]:
            remark = NEARLY_CONSTANT
        return {
            "column": column.name,
            "is_clustered": column.name in self.clustered,
            "n": self._published_counts[feature],
            "comparison": test if isinstance(test, Comparison) else None,
            "remark": remark,
        }

    def _numbers(self, column: Input, feature: int) -> Figures:
        fields: dict[str, Any] = {name: each[feature] for name, each in self._numeric.items()}
        n, test = self._published_counts[feature], None
        if self.quantiles is not None and self.has_histograms:
            fields["histograms"] = [
                None if mean is None else histogram_of(self.quantiles, at, feature, n[at], self.fewest)
                for at, mean in enumerate([*fields["mean"][:-1], None])
            ]
        if column.name in self.clustered:
            del fields["error"]
        else:
            tested, lines = np.flatnonzero(self._shown[:-1, feature]), self.lines
            terms = (each[tested, feature] for each in (lines.n, lines.mean, self._safe_variance, lines.noise))
            test = compare_means(*terms, knows_spread=fields["sd"][-1] is not None)
            fields["limits"] = floor, _ = self._limits(feature, fields)
            if floor is not None:  # undo noise that has carried a mean below it
                fields["mean"] = [
                    floor if mean is not None and 0 < floor - mean < _CLEARLY * noise else mean
                    for mean, noise in zip(fields["mean"], fields["noise"], strict=True)
                ]
        return Figures(**self._common_fields(column, feature, test), **fields)

    def _limits(self, feature: int, fields: dict[str, Any]) -> list[float | None]:
        """A long tail can widen an interval past the lowest value, which is not opened. A quartile lies above that."""
        low, high = float(self.limits.low[feature]), float(self.limits.high[feature])
        mean, sd = fields["mean"][-1], fields["sd"][-1]
        if self.quantiles is not None and mean is not None and sd is not None:
            q1, median, q3 = self.quantiles.values[-1, feature]
            lower, middle, _ = self.quantiles.values[self._shown[:, feature], feature].T
            has_tail = (math.isfinite(low) or q1 > 0) and mean > median and sd > HEAVY_TAILS * (q3 - q1)
            # Where most values are equal, as in a grade, the few below them can put the mean under the quartile.
            if has_tail and (middle - lower > _APART * np.minimum(np.abs(lower), sd)).all():
                low = float(np.fmax(low, lower.min()))
        return [end if math.isfinite(end) else None for end in (low, high)]

    def _table(self, column: Input, feature: int, shares: Floats, noise: Floats) -> tuple[CellTable, Bools, Any]:
        """From the levels' shares (k + 1, levels) as measured: the cells, which are shown, and the test."""
        n, is_shown = self.lines.n[:, feature].astype(np.int64), self._shown[:, feature]
        if self.level.is_exact:
            cells = exact_cells(np.rint(shares * n[:, None]).astype(np.int64)[:-1])
        elif is_shown.all():
            cells = noised_cells(shares[:-1], n[:-1], shares[-1])
        else:
            sizes = (n * is_shown)[:-1]
            cells = noised_cells(shares[:-1], sizes, ordered_sum(shares[:-1] * sizes[:, None]))
            cells = cells.with_last_line_of(noised_cells(shares[-1:], n[-1:], shares[-1]))
        tested, test = np.flatnonzero(is_shown[:-1]), None
        if column.name not in self.clustered:
            test = compare_shares(self.lines.n[tested, feature, None], shares[tested], noise[tested])
        return cells, cells.shown & is_shown[:, None], test

    def _two_values(self, column: Input, feature: int) -> Figures:
        (low, high), n, noise = self.pairs[:, feature].tolist(), self.lines.n[:, feature], self.lines.noise[:, feature]
        share = (self.lines.mean[:, feature] - low) / (high - low)
        as_if_twice = np.tile(noise[:, None] * math.sqrt(2) / (high - low), 2)  # two levels are measured apart
        cells, shown, test = self._table(column, feature, np.column_stack([1 - share, share]), as_if_twice)
        share, is_shown = cells.shares[:, 1], shown[:, 1]
        is_faint = np.minimum(share, 1 - share) * (high - low) < FAINT_DEVIATIONS * noise
        numbers = {
            "mean": low + (high - low) * share,
            "noise": noise,
            "sd": np.where(is_faint, np.nan, (high - low) * np.sqrt(share * (1 - share) * n / np.maximum(n - 1, 1))),
        }
        if self.quantiles is not None:
            quartiles = np.where(share[:, None] > [0.75, 0.5, 0.25], high, low).T
            is_known = ~np.isnan(self.quantiles.values[:, feature].T) | ~self.quantiles.counts[:, feature].any()
            numbers |= dict(zip(QUARTILE_NAMES, np.where(is_known, quartiles, np.nan), strict=True))
        fields: dict[str, Any] = {name: _listed(each, is_shown) for name, each in numbers.items()}
        return Figures(**self._common_fields(column, feature, test), is_flag=True, values=[low, high], **fields)

    def _levels(self, column: Input, features: list[int]) -> list[Figures]:
        noise = self.lines.noise[:, features]
        cells, shown, test = self._table(column, features[0], self.lines.mean[:, features], noise)
        noise = noise_in_shares(noise)
        return [
            Figures(
                **self._common_fields(column, features[0], test),
                level=level,
                mean=_listed(cells.shares[:, at], shown[:, at]),
                noise=_listed(noise[:, at], shown[:, at]),
            )
            for at, level in enumerate(column.levels)
        ]


def fewest_shown(level: PrivacyLevel) -> int:
    """The values that a figure needs."""
    return max(SMALLEST_SHOWN, math.floor(level.fewest_rows))


def fits_histograms(fit: Fit, layout: Layout) -> bool:
    return len(fit.centers) * len(layout.keys) <= _MOST_HISTOGRAMS


def noise_in_shares(measured: Floats) -> Floats:
    """(lines, levels): once each line's surplus over 1 is taken from all its levels alike. Two levels get the same."""
    n_levels, squares = measured.shape[1], measured * measured
    return np.asarray(np.sqrt(squares * (1 - 2 / n_levels) + ordered_sum(squares, axis=1)[:, None] / n_levels**2))


def whole_counts(layout: Layout, noised: Floats, sizes: Floats, totals: Floats) -> Floats:
    """(k, d): noised counts of values, made to fit the clusters' sizes and each feature's total, which may be NaN."""
    counts = noised.copy()
    for block in layout.blocks:
        if len(block) > 1:
            counts[:, block] = ordered_sum(noised[:, block], axis=1)[:, None] / len(block)
    whole = np.where(totals >= sizes.sum(), sizes[:, None], np.clip(np.rint(counts), 0, sizes[:, None]))
    for block in (block for block in layout.blocks if totals[block[0]] < sizes.sum()):
        whole[:, block] = present_counts(counts[:, block[0]], sizes, round(totals[block[0]]))[:, None]
    return whole


def histogram_of(quantiles: Quantiles, group: int, feature: int, n: int, fewest: float) -> Histogram | None:
    edges, noise = quantiles.edges[group, feature], float(quantiles.noise[group, feature])
    edges = edges[np.isfinite(edges)].tolist()
    counts = quantiles.counts[group, feature, : len(edges) + 1].tolist()
    bins = merged_bins(counts, fewest, noise)
    if len(bins) < 2 or len(edges) < 2:
        return None
    step = float(f"{edges[1] - edges[0]:.1g}")
    return Histogram(
        edges=[None, *(edges[start - 1] for start, _ in bins[1:]), None],
        counts=whole_sizes(np.array([count for _, count in bins]), n),
        step=step,
    )


def _listed(values: Floats | Ints, shown: Bools) -> list[Any]:
    listed = (values + 0).astype(object)  # the sum turns −0 into 0
    listed[~shown | (values != values)] = None
    return list(listed.tolist())
