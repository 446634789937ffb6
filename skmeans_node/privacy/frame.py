"""The first Π-sum, and the public frame that follows from it: means, scales and the fixed-point grid.

It adds each feature's count, Σx and Σx² as integers wide enough to be exact, so the frame does not
depend on how the rows are split. It never opens a minimum or a maximum. From the totals on, only
correctly rounded operations are used, so every site derives the same bits.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.partition import MOMENT_FRACTION_BITS, Grid, Moments
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.features.columns import Layout
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec

COUNT_UNIT = 2**32  # counts are fixed-point too, since noised ones are not whole
_MOMENT_BITS = 1_600  # a square of up to 1e200 in units of 2^-768, times a count in its unit
_VALUE_BITS = 52  # no value lies further than σ√N from the mean, and that many steps fit a float64
_REACH_BITS = 62  # N squares of 2^62 / √N steps leave room in 128 bits


@dataclass(frozen=True)
class SiteMoments:
    """A site's part of the first Π-sum, each term times COUNT_UNIT."""

    n_rows: int
    counts: list[int]
    sums: list[int]
    squares: list[int]

    @classmethod
    def exact(cls, n_rows: int, moments: Moments) -> "SiteMoments":
        terms = (moments.counts, moments.sums, moments.squares)
        return cls(n_rows * COUNT_UNIT, *([COUNT_UNIT * int(value) for value in term] for term in terms))

    def vector(self) -> Words:
        return words.from_integers([self.n_rows, *self.counts, *self.sums, *self.squares], _MOMENT_BITS)


def mean_and_variance(count: int, total: int, squares: int) -> tuple[float, float]:
    """Each rounded once, from exact integers."""
    if count <= 0:
        return 0.0, 0.0
    unit = count << MOMENT_FRACTION_BITS
    return float(Fraction(total, unit)), float(Fraction(count * squares - total * total, unit * unit))


def read_moments(total: Words) -> Floats:
    """What the first Π-sum opens: the number of rows, then each feature's count, mean and variance."""
    n_rows, *terms = words.to_integers(total)
    d = len(terms) // 3
    try:
        means, variances = zip(*map(mean_and_variance, terms[:d], terms[d : 2 * d], terms[2 * d :]), strict=True)
        return np.array([count / COUNT_UNIT for count in (n_rows, *terms[:d])] + [*means, *variances])
    except OverflowError:
        raise ProtocolError("the totals cannot be true: a moment is out of range") from None


@dataclass(frozen=True)
class Frame:
    layout: Layout
    n_rows: float
    counts: Floats  # (d,) values present
    variance: Floats  # (d,) of those values
    grid: Grid

    @classmethod
    def of(cls, layout: Layout, opened: Floats, scale: str) -> "Frame":
        """Features that are empty everywhere are left out."""
        n_rows, counts, mean, variance = _checked(opened, len(layout.names))
        inputs = zip(layout.inputs, layout.blocks, strict=True)
        empty = [column.name for column, block in inputs if not counts[block].any()]
        kept = layout.without(empty, "it is empty, or nearly so, at every site")
        present = np.isin(layout.keys, kept.keys)
        counts, mean, variance = counts[present], mean[present], variance[present]

        size = np.where(variance > 0, np.sqrt(variance) * math.sqrt(n_rows), np.maximum(np.abs(mean), 1.0))
        step = np.ldexp(1.0, np.frexp(size)[1] - _VALUE_BITS)
        origin = np.where(variance > 0, np.rint(mean / step) * step, mean)
        reach = int(2**_REACH_BITS / math.sqrt(n_rows))
        return cls(
            kept, n_rows, counts, variance, Grid(mean, _scales(kept, variance, scale), origin, step, reach, fill=True)
        )

    @property
    def constant(self) -> Bools:
        return self.variance <= 0

    @property
    def mean_variance(self) -> float:
        """In the scaled space, with the gaps filled. scikit-learn's `tol` is a fraction of this."""
        return float(np.mean(self.variance * self.counts / self.n_rows / self.grid.scale**2))

    def model_fields(self) -> dict[str, Any]:
        """What a model says of its columns, in the order that people see."""
        layout, shown = self.layout, self.layout.shown_order
        # A full column shares the row count's noise, so any difference means that there is a gap.
        lacking = (self.n_rows - float(self.counts[block[0]]) for block in layout.blocks)
        return {
            "columns": [layout.names[feature] for feature in shown],
            "inputs": layout.inputs,
            "mean": self.grid.mean[shown].tolist(),
            "std": np.sqrt(self.variance)[shown].tolist(),
            "scale": self.grid.scale[shown].tolist(),
            "n_rows": round(self.n_rows),
            "imputed": [max(1, round(n_cells)) if n_cells else 0 for n_cells in lacking],
            "left_out": layout.left_out,
        }

    def require_named_columns(self, agreed: Layout, spec: JobSpec) -> None:
        """An empty column is left out, unless the job names its columns or has no other."""
        kept = self.layout
        if kept.inputs != agreed.inputs and (spec.columns or spec.init or not kept.inputs):
            name = next(column.name for column in agreed.inputs if column.name in kept.left_out)
            raise JobError(f"the column '{name}' cannot be used: {kept.left_out[name]}")

    def scaled(self, points: Floats) -> Floats:
        return (points - self.grid.mean) / self.grid.scale


def _scales(layout: Layout, variance: Floats, scale: str) -> Floats:
    """The marks of a categorical column share one scale, which gives them one numeric column's variance."""
    totals = [math.fsum(variance[block]) for block in layout.blocks]
    numeric = [total for total, column in zip(totals, layout.inputs, strict=True) if not column.levels]
    wanted = 1.0 if scale == "standard" or not any(numeric) else math.fsum(numeric) / len(numeric)
    scales = np.ones(len(variance))
    for column, block, total in zip(layout.inputs, layout.blocks, totals, strict=True):
        if total > 0 and (column.levels or scale == "standard"):
            scales[block] = math.sqrt(total / wanted)
    return scales


def _checked(opened: Floats, d: int) -> tuple[float, Floats, Floats, Floats]:
    if len(opened) == 1 + 3 * d:
        n_rows, (counts, mean, variance) = float(opened[0]), opened[1:].reshape(3, d)
        largest = 1e3 * limits.MAX_MAGNITUDE
        counted = 1 <= n_rows <= 2**48 and ((counts >= 0) & (counts <= 2 * n_rows + limits.MAX_SITES)).all()
        if counted and (np.abs(mean) <= largest).all() and ((variance >= 0) & (variance <= largest**2)).all():
            return n_rows, counts, mean, variance
    raise ProtocolError("the totals cannot be true: a count or a variance is negative or out of range")
