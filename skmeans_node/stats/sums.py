"""Counts, sums and squares by cluster, of columns whose totals the clustering did not give, and their moments.

They are taken from a public anchor near each cluster's middle, so that the noise can follow the spread within the
clusters. Shapes: c clusters of all the models, f features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.compute.kernels.grids import FINE_STEPS
from skmeans_node.compute.scan import Chunk
from skmeans_node.features.plan import Interval
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, shaped, unpacked
from skmeans_node.rounds.terms import Bounded, GroupSums, Term
from skmeans_node.spec.wire import Text

BOUNDED_STEPS = 2**12  # the furthest that a value counts from its anchor, under dp
_FURTHEST_STEPS = 2**28  # otherwise: four times as far as the pooled moments allow


class _Sums(Query[Floats]):
    """It reads as (3, c, f): the values, and Σ(x − anchor) and Σ(x − anchor)² in the data's units."""

    stage = "profile"
    groups: Groups
    features: list[int]
    columns: list[Text]  # their names
    anchors: bytes  # (c, f)
    steps: bytes  # (f,)
    most: ClassVar[int] = _FURTHEST_STEPS

    def _add_up(self, rows: OwnRows, within: Interval, loads: Ints | None, signs: Ints | None) -> tuple[Ints, Ints]:
        """The kernel's sums (9, c, f), and a name for each cluster's rows."""
        if loads is None or signs is None:
            loads, signs = np.zeros((1, len(self.features), 3), np.int64), np.zeros(1, np.int64)
        grid = self.anchor_values.copy(), 1 / unpacked(self.steps), float(self.most)
        work = partial(_add_chunk, self.groups, grid, within, loads, signs)
        sums, sets = rows.scan(work, self.features, self.groups.models)
        return np.moveaxis(sums, 2, 0) * ~rows.hidden[self.features], sets[:-1]

    @property
    def anchor_values(self) -> Floats:
        return unpacked(self.anchors).reshape(-1, len(self.features))

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        (values, sums, squares), anchors = self.read(opened, known), self.anchor_values
        return {
            "columns": self.columns,
            "ks": self.groups.ks,
            "anchors": anchors.tolist(),
            "values": values.tolist(),
            "offsets": sums.tolist(),
            "squared_offsets": squares.tolist(),
        }


class ProfileSums(_Sums):
    name: Literal["profile"] = "profile"

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        add_up = partial(self._add_up, rows, rows.fences[self.features])
        return [
            GroupSums(rows, self.features, self.groups.parts[:-1], self.anchor_values, unpacked(self.steps), add_up)
        ]

    def read(self, opened: Floats, known: PublicState) -> Floats:
        values, whole, fine, squares, mixed, fine_squares = shaped(opened, 6, *self.anchor_values.shape)
        steps = unpacked(self.steps)
        squares = squares + (2 * mixed + fine_squares / FINE_STEPS) / FINE_STEPS
        return np.stack([values, (whole + fine / FINE_STEPS) * steps, squares * steps * steps])


class BoundedSums(_Sums):
    """Under dp. A value is cut to its column's declared bounds, and then to BOUNDED_STEPS from its anchor."""

    name: Literal["bounded profile"] = "bounded profile"
    bounds: bytes  # (2, f)
    most = BOUNDED_STEPS

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        sums, _ = self._add_up(rows, Interval(*unpacked(self.bounds).reshape(2, -1)), None, None)
        per_row = len(self.features) * len(self.groups.ks)
        terms = zip(sums[[0, 1, 3]], (1, BOUNDED_STEPS, BOUNDED_STEPS**2), strict=True)
        return [Bounded([], totals, most, per_row * most**2) for totals, most in terms]

    def read(self, opened: Floats, known: PublicState) -> Floats:
        steps = unpacked(self.steps)
        return shaped(opened, 3, *self.anchor_values.shape) * np.stack([np.ones_like(steps), steps, steps**2])[:, None]


def _add_chunk(
    groups: Groups, grid: tuple[Floats, Floats, float], within: Interval, loads: Ints, signs: Ints, chunk: Chunk
) -> list[Ints]:
    from skmeans_node.compute.kernels.summaries import add_sums  # reading a transcript needs no numba

    anchors, per_step, most = grid
    cells, sums = np.ascontiguousarray(within.clip(chunk.cells)), np.zeros((*anchors.shape, 9), np.int64)
    for part, labels in zip(groups.parts, chunk.labels, strict=False):
        add_sums(cells, chunk.first_row, labels, anchors[part], per_step, most, loads, signs, sums[part])
    return [sums, groups.set_names(chunk)]


_ROUNDING = 1e-12
_CLEARLY = 3.0  # standard deviations of noise


@dataclass(frozen=True)
class ClusterMoments:
    """Each feature's count, mean and variance, as (clusters, features). A noise is a standard deviation."""

    n: Floats
    mean: Floats
    variance: Floats  # divided by n, and as measured, so noise can take it below zero
    noise: Floats  # in the mean
    variance_noise: Floats

    @property
    def terms(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        return self.n, self.mean, self.variance, self.noise, self.variance_noise

    @property
    def clear_variance(self) -> Floats:
        """NaN where noise may be most of it."""
        is_clear = self.variance > _CLEARLY * self.variance_noise
        return np.where(is_clear, self.variance, np.where(self.variance_noise > 0, np.nan, 0.0))

    @classmethod
    def around(
        cls,
        anchors: Floats,
        totals: Floats,
        count_noise: Floats | float = 0.0,
        sum_noise: Floats | float = 0.0,
        square_noise: Floats | float = 0.0,
    ) -> Self:
        """From the counts, and the sums and squares of the values less their anchors."""
        n, sums, squares = totals
        divisors = np.maximum(n, 1.0)
        offsets = sums / divisors
        variance = squares / divisors - offsets * offsets
        variance = np.where(np.abs(variance) > _ROUNDING * offsets * offsets, variance, 0.0)
        noise = np.sqrt(np.square(sum_noise) + np.square(count_noise * offsets)) / divisors
        parts = (square_noise, 2 * offsets * sum_noise, count_noise * (variance - offsets * offsets))
        return cls(n, anchors + offsets, variance, noise, np.sqrt(sum(map(np.square, parts))) / divisors)

    @classmethod
    def joined(cls, parts: Sequence["ClusterMoments"]) -> Self:
        """Their features side by side."""
        return cls(*map(np.hstack, zip(*(part.terms for part in parts), strict=True)))

    def of_features(self, features: Sequence[int]) -> Self:
        return type(self)(*(each[:, features] for each in self.terms))

    def above(self, other: "ClusterMoments") -> Self:
        """With the other's lines after its own."""
        return type(self)(*map(np.vstack, zip(self.terms, other.terms, strict=True)))

    def pooled(self) -> Self:
        """One line for all the clusters."""
        n = np.maximum(self.n, 0.0)
        total = ordered_sum(n)[None]
        shares = n / np.maximum(total, 1.0)
        mean = ordered_sum(shares * self.mean)[None]
        variance = ordered_sum(shares * (self.variance + np.square(self.mean - mean)))[None]
        noises = (np.sqrt(ordered_sum(np.square(shares * each)))[None] for each in (self.noise, self.variance_noise))
        return type(self)(total, mean, variance, *noises)
