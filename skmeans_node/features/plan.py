"""The one way from a table's cells to the features that are clustered, and back.

Clustering, labelling and `predict` all go through a plan, and the model stores it. Arrays are in the layout's
order of computation unless a name says that they are shown. Shapes: n rows, d features.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.spec.job import Fill
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table, row_slices


@dataclass(frozen=True)
class Interval:
    low: Floats  # (d,), infinite where there is no end
    high: Floats

    @classmethod
    def unbounded(cls, n_features: int) -> Self:
        return cls(np.full(n_features, -np.inf), np.full(n_features, np.inf))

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

    @classmethod
    def of(cls, model: Model) -> Self:
        layout = Layout(model.inputs, model.left_out)
        ends = [(model.fences or {}).get(name, (-np.inf, np.inf)) for name in layout.names]
        mean, std, scale = (layout.computed(np.array(shown)) for shown in (model.mean, model.std, model.scale))
        return cls(layout, model.fill, mean, std, scale, Interval(*np.array(ends).T))

    def model_fields(self) -> dict[str, Any]:
        layout, low, high = self.layout, self.fences.low, self.fences.high
        fenced = [at for at in layout.shown_order if math.isfinite(low[at]) and math.isfinite(high[at])]
        return {
            "columns": [layout.names[feature] for feature in layout.shown_order],
            "inputs": layout.inputs,
            "left_out": layout.left_out,
            "fill": self.fill,
            "mean": layout.shown(self.mean).tolist(),
            "std": layout.shown(self.std).tolist(),
            "scale": layout.shown(self.scale).tolist(),
            "fences": {layout.names[at]: [float(low[at]), float(high[at])] for at in fenced} or None,
        }

    def cells(self, table: Table) -> Iterator[Floats]:
        """The table's rows in chunks (n, d), with categories as 0/1 marks and NaN in the gaps."""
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

    def scaled(self, points: Floats) -> Floats:
        return (points - self.mean) / self.scale

    def unscaled(self, points: Floats) -> Floats:
        return self.mean + points * self.scale


def scales_of(layout: Layout, variance: Floats, scale: str) -> Floats:
    """The marks of a categorical column share one scale, which gives them one numeric column's variance."""
    totals = [math.fsum(variance[block]) for block in layout.blocks]
    numeric = [total for total, column in zip(totals, layout.inputs, strict=True) if not column.levels]
    wanted = 1.0 if scale == "standard" or not any(numeric) else math.fsum(numeric) / len(numeric)
    scales = np.ones(len(variance))
    for column, block, total in zip(layout.inputs, layout.blocks, totals, strict=True):
        if total > 0 and (column.levels or scale == "standard"):
            scales[block] = math.sqrt(total / wanted)
    return scales
