"""What all sites know once the moments are pooled: the feature plan, the counts and the fixed-point grid.

Only correctly rounded operations are used, so every site derives the same bits. Shapes: d features.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.partition import Grid
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import FeaturePlan, Interval, scales_of
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.fields import Fill

_VALUE_BITS = 52  # no value lies further than σ√N from the mean, and that many steps fit a float64
_REACH_BITS = 62  # N squares of 2^62 / √N steps leave room in 128 bits


@dataclass(frozen=True)
class PooledScale:
    plan: FeaturePlan
    n_rows: float
    counts: Floats  # (d,) values present
    variance: Floats  # (d,) of those values
    grid: Grid
    limits: Interval  # round numbers that next to no value passes, such as 0 and 1 for a flag

    @classmethod
    def of(
        cls,
        layout: Layout,
        opened: Floats,
        scale: str,
        fill: Fill = "mean",
        fences: Interval | None = None,
        value_limits: Interval | None = None,
    ) -> Self:
        """`opened` has the number of rows, then each feature's count, mean and variance."""
        n_rows, counts, mean, variance = checked_moments(opened, len(layout.names))
        unbounded = Interval.unbounded(len(mean))
        value_limits = value_limits or unbounded
        mean = confined(mean, value_limits, slack=np.sqrt(variance) / 4)
        size = np.where(variance > 0, np.sqrt(variance) * math.sqrt(n_rows), np.maximum(np.abs(mean), 1.0))
        step = np.ldexp(1.0, np.frexp(size)[1] - _VALUE_BITS)
        origin = np.where(variance > 0, np.rint(mean / step) * step, mean)
        scales, no_pairs = (
            scales_of(layout, variance, scale, np.zeros(len(mean), bool)),
            np.full((2, len(mean)), np.nan),
        )
        plan = FeaturePlan(layout, fill, mean, np.sqrt(variance), scales, fences or unbounded, no_pairs)
        grid = Grid(mean, scales, origin, step, int(2**_REACH_BITS / math.sqrt(n_rows)), fill == "mean")
        return cls(plan, n_rows, counts, variance, grid, value_limits)

    def with_pairs(self, pairs: Floats) -> "PooledScale":
        return replace(self, plan=replace(self.plan, pairs=pairs))

    def rescaled(self, layout: Layout, scale: str, variance: Floats) -> "PooledScale":
        scales = scales_of(layout, variance, scale, self.plan.is_two_valued)
        return replace(
            self, plan=replace(self.plan, layout=layout, scale=scales), grid=replace(self.grid, scale=scales)
        )

    @property
    def layout(self) -> Layout:
        return self.plan.layout

    @property
    def constant(self) -> Bools:
        return self.variance <= 0

    @property
    def reads_constant(self) -> Bools:
        """Also where the limits meet: too few values differ to be published, and every mean is confined to the rest."""
        return np.asarray(self.constant | (self.limits.low == self.limits.high))

    @cached_property
    def gapped(self) -> Ints:
        """The features whose values a cluster must count. A full one shares the row count's noise, so equals it."""
        return np.flatnonzero((self.counts != self.n_rows) & (not self.grid.fill))

    @property
    def mean_variance(self) -> float:
        """In the scaled space, with gaps as zeros. scikit-learn's `tol` is a fraction of this."""
        n_axes = len(self.counts) - len(self.layout.two_level_blocks)  # as many as if those were written in numbers
        return float(np.sum(self.variance * self.counts / self.n_rows / self.grid.scale**2)) / n_axes

    @property
    def n_effective_columns(self) -> float:
        """The variance of the scaled rows, as a multiple of that of their widest column."""
        variances = [math.fsum((self.variance / np.square(self.plan.scale))[block]) for block in self.layout.blocks]
        return math.fsum(variances) / max(variances) if any(variances) else 1.0

    def model_fields(self) -> dict[str, Any]:
        lacking = (self.n_rows - float(self.counts[block[0]]) for block in self.layout.blocks)
        imputed = [max(1, round(n_cells)) if n_cells else 0 for n_cells in lacking]
        counted = {"n_rows": round(self.n_rows), "imputed": imputed, "n_sites_with_rows": self.layout.n_sites_with_rows}
        return self.plan.model_fields() | counted

    def scaled(self, points: Floats) -> Floats:
        return self.plan.scaled(points)


def confined(means: Floats, value_limits: Interval, slack: Floats) -> Floats:
    """Undo noise that has carried a mean past a limit.

    A few rows may lie beyond a limit, so a mean that passes it by more than `slack` is believed. None passes zero.
    """
    inside = value_limits.clip(means)
    return np.where((np.abs(means - inside) <= slack) | (inside == 0), inside, means)


def checked_moments(opened: Floats, d: int) -> tuple[float, Floats, Floats, Floats]:
    if len(opened) == 1 + 3 * d:
        n_rows, (counts, mean, variance) = float(opened[0]), opened[1:].reshape(3, d)
        largest = 1e3 * limits.MAX_MAGNITUDE
        counted = 1 <= n_rows <= 2**48 and ((counts >= 0) & (counts <= 2 * n_rows + limits.MAX_SITES)).all()
        if counted and (np.abs(mean) <= largest).all() and ((variance >= 0) & (variance <= largest**2)).all():
            return n_rows, counts, mean, variance
    raise ProtocolError("the totals cannot be true: a count or a variance is negative or out of range")
