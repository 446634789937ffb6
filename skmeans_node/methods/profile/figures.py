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

QUARTILE_NAMES = ("q1", "median", "q3")
MOST_HISTOGRAMS = 600  # in one model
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

    def _counts(self, feature: int) -> tuple[Ints, Bools, list[int | None]]:
        """Each line's values, whether it has enough to be shown, and what is published of that."""
        n = self._lines.n[:, feature].astype(np.int64)
        is_known = (n >= self.fewest) | ((n == 0) & self.is_exact & np.append(n[:-1] == 0, self._is_whole[feature]))
        return n, n >= self.fewest, _listed(n, is_known)

    def _cells(self, n: Ints, shares: Floats) -> CellTable:
        sizes = n[:-1] * (n[:-1] >= self.fewest)
        if self.is_exact:
            return exact_cells(np.rint(shares[:-1] * sizes[:, None]).astype(np.int64))
        return noised_cells(shares[:-1], sizes, shares[-1])

    def _numbers(self, column: Input, feature: int) -> Figures:
        (n, shown, published_n), fields = self._counts(feature), dict[str, Any]()
        _, mean, variance, noise = (each[:, feature] for each in self._lines.terms)
        counted, is_flag = np.flatnonzero(shown[:-1]), bool(self.is_flag[feature])
        if is_flag:
            cells = self._cells(n, np.column_stack([mean, 1 - mean]))
            mean, shown = cells.shares[:, 0], shown & cells.shown.all(axis=1)
            variance = mean * (1 - mean)
        if self.quantiles is not None:
            # Those of all rows would tell on which side a withheld value lies.
            has_quartiles = shown & np.append(shown[:-1], self._is_whole[feature] or not self.is_exact)
            quartiles = zip(QUARTILE_NAMES, self.quantiles.values[:, feature].T, strict=True)
            fields = {name: _listed(each, has_quartiles) for name, each in quartiles}
            if self.moments.n.size <= MOST_HISTOGRAMS and not is_flag:
                fields["histograms"] = [
                    histogram_of(self.quantiles, at, feature, int(n[at]), self.fewest) if is_shown else None
                    for at, is_shown in enumerate([*shown[:-1], False])
                ]
        if column.name not in self.clustered:
            fields["comparison"] = compare_means(
                self._lines.n[counted, feature], mean[counted], variance[counted], noise[counted]
            )
        return Figures(
            column=column.name,
            is_clustered=column.name in self.clustered,
            is_flag=is_flag,
            n=published_n,
            mean=_listed(mean, shown),
            noise=_listed(noise, shown),
            sd=_listed(np.sqrt(variance * n / np.maximum(n - 1, 1)), shown),
            **fields,
        )

    def _levels(self, column: Input, features: list[int]) -> list[Figures]:
        (n, has_enough, published_n), lines = self._counts(features[0]), self._lines.of_features(features)
        cells, counted = self._cells(n, lines.mean), np.flatnonzero(has_enough[:-1])
        shares, shown, comparison = cells.shares, cells.shown & has_enough[:, None], None
        if column.name not in self.clustered:
            comparison = compare_shares(lines.n[counted, :1], shares[counted], lines.noise[counted])
        noise = lines.noise * math.sqrt(1 - 1 / len(features))  # making the shares add up takes some away
        return [
            Figures(
                column=column.name,
                level=level,
                is_clustered=column.name in self.clustered,
                n=published_n,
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
    edges, noise = quantiles.edges[feature], float(quantiles.noise[group, feature])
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
    listed: list[Any] = (values + 0).tolist()  # the sum turns −0 into 0
    for at in np.flatnonzero(~shown | (values != values)).tolist():
        listed[at] = None
    return listed
