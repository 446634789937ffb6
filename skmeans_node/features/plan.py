"""The one way from a table's cells to the features that are clustered, and back.

Clustering, labelling and `predict` all go through a plan, and the model stores it. Arrays are in the layout's
order of computation unless a name says that they are shown. Shapes: n rows, d features.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.features.preparing import require_defined
from skmeans_node.spec.fields import Fill
from skmeans_node.spec.model import Model
from skmeans_node.tables.column import Column
from skmeans_node.tables.table import Table, row_slices

# Splitting a flag removes all of its variance, and splitting a normal column 64%. So at equal weight, k-means prefers
# flags whatever they mean.
CATEGORY_WEIGHT = 1 / 3


@dataclass(frozen=True)
class Interval:
    low: Floats  # (d,), infinite where there is no end
    high: Floats

    @classmethod
    def unbounded(cls, n_features: int) -> Self:
        return cls(np.full(n_features, -np.inf), np.full(n_features, np.inf))

    def __getitem__(self, features: Sequence[int] | Ints) -> "Interval":
        return Interval(self.low[features], self.high[features])

    def clip(self, points: Floats) -> Floats:
        return np.clip(points, self.low, self.high)


@dataclass(frozen=True)
class FeaturePlan:
    layout: Layout
    fill: Fill
    mean: Floats
    std: Floats
    scale: Floats
    fences: Interval  # in sums, a value beyond a fence counts as the fence; labels use the true value
    pairs: Floats  # (2, d): the values of a numeric column that holds just two, and NaN for any other feature

    @classmethod
    def of(cls, model: Model) -> Self:
        layout = Layout(model.inputs, model.left_out)
        ends = [(model.fences or {}).get(name, (-np.inf, np.inf)) for name in layout.names]
        mean, std, scale = (layout.computed(np.array(shown)) for shown in (model.fitted_mean, model.std, model.scale))
        pairs = [(model.two_valued or {}).get(name, (np.nan, np.nan)) for name in layout.names]
        return cls(layout, model.fill, mean, std, scale, Interval(*np.array(ends).T), np.array(pairs).T)

    @property
    def is_two_valued(self) -> Bools:
        return np.asarray(~np.isnan(self.pairs[0]))

    def model_fields(self) -> dict[str, Any]:
        layout, low, high = self.layout, self.fences.low, self.fences.high
        fenced = [at for at in layout.shown_order if math.isfinite(low[at]) and math.isfinite(high[at])]
        two_valued = [at for at in layout.shown_order if self.is_two_valued[at]]
        return {
            "columns": [layout.names[feature] for feature in layout.shown_order],
            "inputs": layout.inputs,
            "left_out": layout.left_out,
            "fill": self.fill,
            **self.both_ways("mean", self.mean),
            "std": layout.shown(self.std).tolist(),
            "scale": layout.shown(self.scale).tolist(),
            "fences": {layout.names[at]: [float(low[at]), float(high[at])] for at in fenced} or None,
            "two_valued": {layout.names[at]: self.pairs[:, at].tolist() for at in two_valued} or None,
        }

    def both_ways(self, field: str, points: Floats) -> dict[str, Any]:
        """A model's field in the data's units, which people read, and as features, which give the labels."""
        layout = self.layout
        as_features = layout.shown(points).tolist() if layout.has_transforms else None
        return {field: layout.shown(layout.in_data_units(points)).tolist(), f"transformed_{field}": as_features}

    def require_defined(self, columns: Sequence[Column], where: str | None = None) -> None:
        transforms = ((column.name, column.transform) for column in self.layout.inputs if column.transform)
        require_defined(transforms, columns, where)

    def cells(self, table: Table) -> Iterator[Floats]:
        """The table's rows in chunks (n, d), with categories as 0/1 marks and NaN in the gaps."""
        self.require_defined(table.columns)
        features = self.layout.features_in(table.columns)
        return (features_of(rows, features) for rows in row_slices(table.values))

    @property
    def gap_values(self) -> Floats | None:
        """What a missing cell counts as, or None if it is left out."""
        return self.mean if self.fill == "mean" else None

    @cached_property
    def column_numbers(self) -> Ints:
        """(d,): the input that each feature comes from."""
        numbers = np.empty(len(self.mean), np.int64)
        for number, block in enumerate(self.layout.blocks):
            numbers[block] = number
        return numbers

    @cached_property
    def cell_numbers(self) -> Ints:
        """(d,): the marks of a categorical column share one, as they count once among a row's present cells."""
        return np.where(self.layout.is_one_hot, self.column_numbers, len(self.mean) + np.arange(len(self.mean)))

    def scaled(self, points: Floats) -> Floats:
        return (points - self.mean) / self.scale

    def unscaled(self, points: Floats) -> Floats:
        return self.mean + points * self.scale


def scales_of(layout: Layout, variance: Floats, scale: str, is_two_valued: Bools) -> Floats:
    """The features of a categorical column or a cycle share one scale, which gives them one numeric column's variance.

    With no scaling, a cycle is a circle as long as its period, so that near values keep their difference.
    """
    totals = [math.fsum(variance[block]) for block in layout.blocks]
    units = [math.tau / column.period if column.period else 1.0 for column in layout.inputs]
    numeric = [totals[at] / (unit * unit) for at, unit in enumerate(units) if not layout.inputs[at].levels]
    wanted = 1.0 if scale != "none" or not any(numeric) else math.fsum(numeric) / len(numeric)
    scales = np.ones(len(variance))
    for column, block, total, unit in zip(layout.inputs, layout.blocks, totals, units, strict=True):
        is_scaled = total > 0 and (column.levels or scale != "none")
        weight = column.weight
        if scale == "balanced" and (column.levels or is_two_valued[block[0]]):
            weight *= CATEGORY_WEIGHT
        scales[block] = (math.sqrt(total / wanted) if is_scaled else unit) / math.sqrt(weight)
    return scales
