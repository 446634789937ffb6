"""From a model's pooled totals to the figures that may be published.

A cluster with too few values in a column is withheld there, and the overall figures then cover the other clusters
only. Only correctly rounded operations are used, since every site must sign the same bytes.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, ordered_sum
from skmeans_node.features.columns import Layout
from skmeans_node.methods.profile.cells import CellTable, exact_cells, noised_cells, present_counts
from skmeans_node.methods.profile.comparison import compare_means, compare_shares
from skmeans_node.privacy.withholding import merged_bins, whole_sizes
from skmeans_node.spec.model import Input
from skmeans_node.spec.profile import Figures, Histogram
from skmeans_node.stats.cluster_moments import ClusterMoments
from skmeans_node.stats.quantiles import Quantiles
from skmeans_node.stats.round_numbers import rounded

QUARTILE_NAMES = ("q1", "median", "q3")
_NOISE_STEPS = 30  # that a noised figure keeps, in its noise
_WHOLE = 1e-7


@dataclass(frozen=True)
class Measured:
    """One model's totals, for all the features of a layout."""

    layout: Layout
    clustered: Collection[str]  # the names of the columns that made the clusters
    moments: ClusterMoments  # its counts are whole, and the same for all levels of a column
    overall: ClusterMoments | None  # one line, where that was measured with less noise than the clusters' sum has
    quantiles: Quantiles | None  # of the clusters, and last of all rows
    is_flag: Bools  # for each feature, whether it holds only 0 and 1
    fewest: int  # values that a cluster needs in a column
    is_exact: bool
    has_histograms: bool

    def figures(self) -> list[Figures]:
        found = []
        for column, block in zip(self.layout.inputs, self.layout.blocks, strict=True):
            in_order = sorted(block, key=lambda at: column.feature_names.index(self.layout.names[at]))
            found += self._levels(column, in_order) if column.levels else [self._numbers(column, block[0])]
        return found

    @cached_property
    def _counted(self) -> Bools:
        return self.moments.n >= self.fewest

    @cached_property
    def _is_whole(self) -> Bools:
        """For each feature, whether the clusters that are shown hold all its values."""
        return np.asarray((self._counted | (self.moments.n == 0)).all(axis=0))

    @cached_property
    def _lines(self) -> ClusterMoments:
        """The clusters, and then all rows."""
        own, last = self.moments, self.moments.pooled(self._counted)
        if self.overall is not None:
            last = last.where(self._is_whole, ClusterMoments(last.n, *self.overall.terms[1:]))
        return ClusterMoments(*(np.vstack(pair) for pair in zip(own.terms, last.terms, strict=True)))

    @cached_property
    def _published_counts(self) -> list[list[Any]]:
        """By feature, each line's values. Without noise, it is no secret that a cluster has none."""
        n = self._lines.n.astype(np.int64)
        is_empty = (n == 0) & self.is_exact
        is_empty[-1] &= self._is_whole
        return _listed(n.T, ((n >= self.fewest) | is_empty).T)

    def _cells(self, feature: int, shares: Floats) -> CellTable:
        sizes = (self.moments.n[:, feature] * self._counted[:, feature]).astype(np.int64)
        if self.is_exact:
            return exact_cells(np.rint(shares[:-1] * sizes[:, None]).astype(np.int64))
        return noised_cells(shares[:-1], sizes, shares[-1])

    @cached_property
    def _numeric(self) -> dict[str, list[list[Any]]]:
        """By field and feature, each line's figure as it is published. All features at once, since they may be many."""
        n, mean, variance, noise = (each.copy() for each in self._lines.terms)
        shown = n >= self.fewest
        for feature, cells in self._flag_cells.items():
            mean[:, feature] = cells.shares[:, 0]
            variance[:, feature] = mean[:, feature] * (1 - mean[:, feature])
            shown[:, feature] &= cells.shown.all(axis=1)
        # Digits far below the noise say nothing, and would make up most of a large model's file.
        step = np.nan_to_num(np.fmin.reduce(np.where(shown, noise, np.nan))) / _NOISE_STEPS * ~self.is_flag
        numbers = {"mean": mean, "noise": noise, "sd": np.sqrt(variance * n / np.maximum(n - 1, 1))}
        fields = {name: np.where(shown, rounded(each, step), np.nan) for name, each in numbers.items()}
        if self.quantiles is not None:
            quartiles = np.moveaxis(self.quantiles.values, 2, 0)
            shown[-1] &= self._is_whole | (not self.is_exact)  # or they would tell on which side a withheld value lies
            fields |= dict(zip(QUARTILE_NAMES, np.where(shown, quartiles, np.nan), strict=True))
        return {name: _listed(each.T, ~np.isnan(each.T)) for name, each in fields.items()}

    @cached_property
    def _flag_cells(self) -> dict[int, CellTable]:
        """The ones and the zeros."""
        flags, mean = np.flatnonzero(self.is_flag & ~self.layout.is_mark).tolist(), self._lines.mean
        return {at: self._cells(at, np.column_stack([mean[:, at], 1 - mean[:, at]])) for at in flags}

    def _numbers(self, column: Input, feature: int) -> Figures:
        fields: dict[str, Any] = {name: each[feature] for name, each in self._numeric.items()}
        n, cells = self._published_counts[feature], self._flag_cells.get(feature)
        if self.quantiles is not None and self.has_histograms and cells is None:
            fields["histograms"] = [
                None if mean is None else histogram_of(self.quantiles, at, feature, n[at], self.fewest)
                for at, mean in enumerate([*fields["mean"][:-1], None])
            ]
        if column.name not in self.clustered:
            counted = np.flatnonzero(self._counted[:, feature])
            sizes, mean, variance, noise = (each[counted, feature] for each in self.moments.terms)
            if cells is not None:
                mean = cells.shares[counted, 0]
                variance = mean * (1 - mean)
            fields["comparison"] = compare_means(sizes, mean, variance, noise)
        is_clustered = column.name in self.clustered
        return Figures(column=column.name, is_clustered=is_clustered, is_flag=cells is not None, n=n, **fields)

    def _levels(self, column: Input, features: list[int]) -> list[Figures]:
        lines = self._lines.of_features(features)
        has_enough = lines.n[:, 0] >= self.fewest
        cells, counted = self._cells(features[0], lines.mean), np.flatnonzero(has_enough[:-1])
        shares, shown, comparison = cells.shares, cells.shown & has_enough[:, None], None
        if column.name not in self.clustered:
            comparison = compare_shares(lines.n[counted, :1], shares[counted], lines.noise[counted])
        noise = lines.noise * math.sqrt(1 - 1 / len(features))  # making the shares add up takes some away
        return [
            Figures(
                column=column.name,
                level=level,
                is_clustered=column.name in self.clustered,
                n=self._published_counts[features[0]],
                mean=_listed(shares[:, at], shown[:, at]),
                noise=_listed(noise[:, at], shown[:, at]),
                comparison=comparison,
            )
            for at, level in enumerate(column.levels)
        ]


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


def exact_flags(moments: ClusterMoments) -> Bools:
    """Only values of 0 and 1 have this variance in every cluster."""
    is_like = np.abs(moments.variance - moments.mean * (1 - moments.mean)) < _WHOLE
    is_whole = np.abs(moments.n * moments.mean - np.rint(moments.n * moments.mean)) < _WHOLE * moments.n
    return np.asarray(
        ((is_like & is_whole) | (moments.n == 0)).all(axis=0) & (moments.n * moments.mean > 0.5).any(axis=0)
    )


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
