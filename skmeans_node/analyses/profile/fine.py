"""The recommended model's sizes, and its sums of the columns of --profile, with the fine noise.

Shapes: k clusters, f features. A level, or the higher of two values, is only counted: its square would be a second
look at the same rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from skmeans_node.analyses.context import Fit
from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.compute.scan import Chunk
from skmeans_node.content.view import value_name
from skmeans_node.privacy.shared import FAR_NOISE, FINE_NOISE, SPREADS_PER_ROW, FarValues, error_share
from skmeans_node.privacy.withholding import whole_counts_of
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, packed, unpacked
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.terms import Draw, Shared, Term
from skmeans_node.spec.wire import Message, Text
from skmeans_node.stats.row_sets import RowSet, SetNames, by_cluster
from skmeans_node.stats.sums import ClusterMoments

_STEPS = 2**10  # in a column's standard deviation
_SQUARE_REACH = 3.0  # times the variance within the clusters
_LEAST_WITHIN = 0.1  # of a column's variance
_CLEARLY = 2.0  # standard deviations of noise


class FineColumn(Message):
    name: Text
    features: list[int]
    rows: RowSet
    levels: list[Text]  # one for each feature, or both of a numeric column's two values, or none
    threshold: float = 0.5  # above it, a row has a feature's level
    anchors: bytes = b""  # (k,), of a number
    std: float = 1.0
    within: float = 1.0  # the standard deviation within the clusters, roughly

    def noise(self, draw: Draw) -> Floats:
        """(4, k, features), like the totals."""
        counts = by_cluster(self.rows.count_draws(draw))
        noise = np.zeros((4, len(counts), len(self.features)))
        noise[0] = counts[:, None]
        if not self.levels:
            sizes = self.within * np.array([SPREADS_PER_ROW, *[_SQUARE_REACH * self.within] * 2])
            for term, size in enumerate(sizes.tolist(), 1):
                noise[term, :, 0] = size * by_cluster(self.rows.sum_draws(draw, term, size.hex()))
            return noise
        n_levels = len(self.levels)
        if n_levels == 2:  # what one level gains, the other loses
            flips = by_cluster(self.rows.sum_draws(draw, self.levels[1], 2))
            of_levels = [-flips, flips][-len(self.features) :]
        else:
            of_levels = [by_cluster(self.rows.sum_draws(draw, level, n_levels)) for level in self.levels]
        noise[1] = counts[:, None] / n_levels + np.column_stack(of_levels)
        return noise


class FineSums(Query[tuple[Floats, Floats]]):
    """It reads as the sizes (k,), and (4, k, f): the values, Σ(x − anchor), its squares, and those of the excess."""

    name: Literal["fine profile"] = "fine profile"
    stage = "profile"
    groups: Groups
    whole: RowSet
    columns: list[FineColumn]

    def _by_feature(self) -> list[FineColumn]:
        return [column for column in self.columns for _ in column.features]

    def _anchors(self) -> Floats:
        none = np.zeros(self.groups.ks[0])
        return np.column_stack([unpacked(each.anchors) if each.anchors else none for each in self._by_feature()])

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        features, columns = [at for column in self.columns for at in column.features], self._by_feature()
        std = np.array([column.std for column in columns])
        thresholds = np.array([column.threshold if column.levels else np.nan for column in columns])
        far = FarValues.of(rows.secret, rows, features, std, "far values of the profile")
        work = partial(_add_chunk, far, self._anchors(), thresholds, std / _STEPS)
        sizes, steps = rows.scan(work, features, self.groups.models)
        totals = steps * _units(np.full(len(std), 1 / _STEPS)) * ~rows.hidden[features]

        def add_up(draw: Draw) -> Floats:
            noise = np.concatenate([column.noise(draw) for column in self.columns], axis=2)
            return np.append(sizes + by_cluster(self.whole.count_draws(draw)), totals + noise / _units(std))

        return [Shared(add_up)]

    def read(self, opened: Floats, known: PublicState) -> tuple[Floats, Floats]:
        k, std = self.groups.ks[0], np.array([column.std for column in self._by_feature()])
        sizes, totals = in_parts(opened, k, (4, k, len(std)))
        return sizes, totals * _units(std)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """As that of any other sums by cluster."""
        sizes, (values, sums, squares, excess) = self.read(opened, known)
        names = [
            f"{column.name}={column.levels[at]}" if column.features[1:] else column.name
            for column in self.columns
            for at in range(len(column.features))
        ]
        totals = {"values": values, "offsets": sums, "squared_offsets": squares, "squared_excess": excess}
        return {"columns": names, "ks": self.groups.ks, "sizes": sizes, "anchors": self._anchors()} | totals


def _units(unit: Floats) -> Floats:
    """Those of the four totals. They travel in standard deviations."""
    return np.stack([np.ones_like(unit), unit, unit * unit, unit * unit])[:, None]


def _add_chunk(far: FarValues, anchors: Floats, thresholds: Floats, step: Floats, chunk: Chunk) -> list[Ints]:
    labels, k = chunk.labels[0], len(anchors)
    near, excess = far.parts(chunk.cells, anchors[labels])
    excess *= 1 + far.errors_of(chunk.first_row + np.arange(len(labels)))[0]
    offsets = np.where(np.isnan(thresholds), near + excess, chunk.cells > thresholds)
    sums = np.zeros((4, *anchors.shape), np.int64)
    for at in range(anchors.shape[1]):
        counted = (labels >= 0) & ~np.isnan(chunk.cells[:, at])
        whole, beyond = (np.rint(each[counted, at] / step[at]) for each in (offsets, excess))
        terms = (None, whole, whole * whole, beyond * beyond) if np.isnan(thresholds[at]) else (None, whole)
        for total, weights in zip(sums, terms, strict=False):
            total[:, at] = np.bincount(labels[counted], weights, k)
    return [np.bincount(labels[labels >= 0], minlength=k), sums]


async def fine_moments(
    rounds: Rounds, rows: OwnRows, frame: PooledScale, inputs: Sequence[int], fit: Fit, medians: Floats
) -> tuple[list[int], list[int], ClusterMoments]:
    """The sizes, and the features of those inputs with their moments: a line for each cluster, and one for all rows.

    `medians` (k, d) are NaN where earlier rounds gave none.
    """
    layout, groups, sizes = frame.layout, Groups.of([fit.centers]), np.array(fit.sizes, np.float64)
    names = await rounds.agreed(
        SetNames(
            groups=groups,
            features=[layout.blocks[at][0] for at in inputs],
            columns=[layout.inputs[at].name for at in inputs],
            sets=[[place] for place in range(len(inputs))],
        ),
        rows,
    )
    columns = [_column(frame, at, names.row_set([place]), medians, sizes) for place, at in enumerate(inputs)]
    counts, totals = await rounds.agreed(FineSums(groups=groups, whole=names.row_set(), columns=columns), rows)
    features, whole_sizes, parts = list[int](), whole_counts_of(counts), []
    for column in columns:
        own = totals[..., len(features) : len(features) + len(column.features)]
        moments = _of_shares(column, own, frame) if column.levels else _of_numbers(column, own)
        n = np.array(whole_sizes if column.rows.is_whole else np.minimum(whole_counts_of(own[0, :, 0]), whole_sizes))
        parts.append(replace(moments, n=np.tile(np.append(n, n.sum())[:, None], len(column.features)) + 0.0))
        features += column.features
    return whole_sizes, features, ClusterMoments.joined(parts)


def _column(frame: PooledScale, at: int, rows: RowSet, medians: Floats, sizes: Floats) -> FineColumn:
    column, block = frame.layout.inputs[at], frame.layout.blocks[at]
    if column.levels:
        features = [frame.layout.names.index(name) for name in column.feature_names]
        return FineColumn(name=column.name, features=features, rows=rows, levels=column.levels)
    (feature,) = block
    if frame.plan.is_two_valued[feature]:
        low, high = frame.plan.pairs[:, feature].tolist()
        levels = [value_name(low), value_name(high)]
        return FineColumn(name=column.name, features=block, rows=rows, levels=levels, threshold=(low + high) / 2)
    mean, variance = float(frame.plan.mean[feature]), float(frame.variance[feature]) or 1.0
    anchors = np.where(np.isnan(medians[:, feature]), mean, medians[:, feature])
    between = float(ordered_sum(sizes * np.square(anchors - mean))) / max(float(ordered_sum(sizes)), 1.0)
    within = math.sqrt(max(variance - between, _LEAST_WITHIN * variance))
    return FineColumn(
        name=column.name,
        features=block,
        rows=rows,
        levels=[],
        anchors=packed(anchors),
        std=math.sqrt(variance),
        within=within,
    )


def _of_shares(column: FineColumn, totals: Floats, frame: PooledScale) -> ClusterMoments:
    n, counts = (np.vstack([each, ordered_sum(each)]) for each in totals[:2])
    n = np.maximum(n, 1.0)
    shares = counts / n
    noise = FINE_NOISE * np.sqrt(1 + np.square(np.clip(shares, 0, 1) - 1 / len(column.levels))) / n
    if len(column.features) == 2:  # readers take two levels to be measured apart, and average them
        noise = noise * math.sqrt(2)
    low, high = np.nan_to_num(frame.plan.pairs[0, column.features]), frame.plan.pairs[1, column.features]
    gap = np.where(np.isnan(high), 1.0, high - low)
    return ClusterMoments(n, low + gap * shares, gap * gap * shares * (1 - shares), gap * noise, gap * gap * noise)


def _of_numbers(column: FineColumn, totals: Floats) -> ClusterMoments:
    """The errors of the far values belong to the noise, and not to the spread."""
    in_sums, in_squares = (
        FINE_NOISE * SPREADS_PER_ROW * column.within,
        FINE_NOISE * _SQUARE_REACH * column.within * column.within,
    )
    of_far = np.where(totals[3] > _CLEARLY * in_squares, totals[3], 0.0) * error_share(FAR_NOISE)
    sums = np.stack([totals[0], totals[1], totals[2] - of_far])
    anchors = unpacked(column.anchors)[:, None]
    clusters = ClusterMoments.around(anchors, sums, FINE_NOISE, np.sqrt(in_sums * in_sums + of_far), in_squares)
    return clusters.above(clusters.pooled())
