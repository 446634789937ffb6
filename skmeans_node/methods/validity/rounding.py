"""To which step each column was rounded. An age in years has a gap between any two ages, and those are no valleys."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.feature import forward
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.spec.transform import Transform
from skmeans_node.stats.validity import N_STEPS

_ROUND_STEPS = np.array([float(f"{digit}e{power}") for power in range(-104, 104) for digit in (1, 5)])
_COARSEST = 1.25  # standard deviations; apart from 1, a wider step is a gap between groups
_COMPASS_POINTS = np.array([8, 16, 36, 72])
_ON_STEP = 0.65  # of the values; chance puts half of them on a step that is twice their own


@dataclass(frozen=True)
class Rounding:
    plan: FeaturePlan

    @cached_property
    def features(self) -> list[int]:
        """Those that hold numbers; of a cycle, the first."""
        layout = self.plan.layout
        return [block[0] for column, block in zip(layout.inputs, layout.blocks, strict=True) if not column.levels]

    @cached_property
    def steps(self) -> Floats:
        """(features, N_STEPS) in the data's units: an infinite one, 1, and the round steps below the spread."""
        plan, layout = self.plan, self.plan.layout
        low, high = layout.in_data_units(np.stack([plan.mean, plan.mean + plan.std]))
        places = np.searchsorted(_ROUND_STEPS, _COARSEST * (high - low))[:, None] - np.arange(1, N_STEPS - 1)
        steps = _ROUND_STEPS[np.maximum(places, 0)]
        for column, block in zip(layout.inputs, layout.blocks, strict=True):
            if column.period:
                steps[block] = column.period / _COMPASS_POINTS
        return np.column_stack([np.tile([np.inf, 1.0], (len(steps), 1)), steps])[self.features]

    def found(self, multiples: Floats, noise: float) -> Floats:
        """(d,) in the data's units. It is zero where no step shows, and 1 for the mark of a category."""
        is_on = multiples[:, 1:] > _ON_STEP * multiples[:, :1] + 2 * noise
        steps = self.plan.layout.is_one_hot.astype(np.float64)
        steps[self.features] = (self.steps[:, 1:] * is_on).max(axis=1)
        return np.where(self.plan.is_two_valued, self.plan.pairs[1] - self.plan.pairs[0], steps)

    def scaled(self, steps: Floats, points: Floats) -> Floats:
        """(n, d): the steps in the scaled space, at some of its points. A logarithm makes the lower steps wider."""
        plan, layout = self.plan, self.plan.layout
        widths, values = np.tile(steps, (len(points), 1)), layout.in_data_units(plan.unscaled(points))
        for column, (at, *_) in zip(layout.inputs, layout.blocks, strict=True):
            if column.period:
                widths[:, at] = steps[at] * math.tau / column.period
            elif column.transform and steps[at]:
                unclipped = Transform(function=column.transform.function)
                below = np.floor(values[:, at] / steps[at]) * steps[at]
                ends = forward(unclipped, below + steps[at] * np.arange(3)[:, None])
                widths[:, at] = np.nan_to_num(np.fmax(ends[1] - ends[0], ends[2] - ends[1]))
        return widths / plan.scale
