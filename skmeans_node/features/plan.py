"""The one way from a table's cells to the features that are clustered, and back.

Clustering, labelling and `predict` all go through a plan, and the model stores it. Arrays are in the layout's
order of computation unless a name says that they are shown. Shapes: n rows, d features.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of, takes, why_not
from skmeans_node.features.portable import turns_and_length
from skmeans_node.features.where import conditions_on, lowest_allowed
from skmeans_node.spec.errors import TableError
from skmeans_node.spec.fields import Fill
from skmeans_node.spec.model import Model
from skmeans_node.spec.transform import Transform
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key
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


def require_defined(transforms: Iterable[tuple[str, Transform]], columns: Sequence[Column], where: str | None) -> None:
    """`columns` are the whole table's. If the rows that a filter picks could decide it, an error would show them.

    So a filter excuses a value only by a condition on that column itself, such as `crp > 0`.
    """
    lowest = {column_key(column.name): column.extremes.values[0] for column in columns if column.extremes.values}
    for name, transform in transforms:
        if (own := lowest.get(column_key(name))) is None or takes(transform, own):
            continue
        allowed, is_excluded = lowest_allowed(conditions_on(name, where, columns), own)
        if not takes(transform, allowed, or_only_above=is_excluded):
            cause = why_not(transform, name, own)
            raise TableError(
                f"column {name!r} holds a value that its transform does not take: {cause}",
                public=f"its column {name!r} holds a value that its transform does not take: {cause}",
            )


def periods_of(plan: FeaturePlan) -> Floats:
    """(d,): the circumference in the scaled space for a cycle's first feature, and zero for all others."""
    periods = np.zeros(len(plan.scale))
    for first, _ in _cycles(plan):
        periods[first] = math.tau / plan.scale[first]
    return periods


def unrolled(plan: FeaturePlan, points: Floats) -> Floats:
    """Scaled points (n, d), with each cycle's way round its circle in its first feature, and zero in its second.

    Along any straight line a circle has two peaks, however evenly the rows lie round it. As an angle it has none.
    """
    cycles = _cycles(plan)
    found = points.copy() if cycles else points
    for block in cycles:
        turns = _polar(plan, points, block)[0]
        found[:, block] = np.column_stack([turns * math.tau / plan.scale[block[0]], 0 * turns])
    return found


def unrolled_line(plan: FeaturePlan, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """A line's start and its way, the shorter one round. Where no direction prevails at its ends, it keeps level."""
    ends = np.stack([start, end])
    start, end = unrolled(plan, ends)
    way, periods = end - start, periods_of(plan)
    for block in _cycles(plan):
        at, concentration = block[0], min(1.0, float(_polar(plan, ends, block)[1].max()))
        shorter = way[at] - np.rint(way[at] / periods[at]) * periods[at]
        start[at], way[at] = start[at] + shorter * (1 - concentration) / 2, shorter * concentration
    return start, way


def _cycles(plan: FeaturePlan) -> list[list[int]]:
    return [block for column, block in zip(plan.layout.inputs, plan.layout.blocks, strict=True) if column.period]


def _polar(plan: FeaturePlan, points: Floats, block: list[int]) -> tuple[Floats, Floats]:
    return turns_and_length(*(plan.mean[block] + points[:, block] * plan.scale[block]).T)
