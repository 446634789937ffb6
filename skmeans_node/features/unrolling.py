"""Cycles as angles. Along any straight line a circle has two peaks, however evenly the rows lie round it."""

import math

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.features.portable import turns_and_length


def periods_of(plan: FeaturePlan) -> Floats:
    """(d,): the circumference in the scaled space for a cycle's first feature, and zero for all others."""
    periods = np.zeros(len(plan.scale))
    for first, _ in _cycles(plan):
        periods[first] = math.tau / plan.scale[first]
    return periods


def unrolled(plan: FeaturePlan, points: Floats) -> Floats:
    """Scaled points (n, d), with each cycle's way round its circle in its first feature, and zero in its second."""
    cycles = _cycles(plan)
    found = points.copy() if cycles else points
    for block in cycles:
        turns = _polar(plan, points, block)[0]
        found[:, block] = np.column_stack([turns * math.tau / plan.scale[block[0]], 0 * turns])
    return found


def unrolled_line(plan: FeaturePlan, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """Its start and its way, the shorter one round. Where no direction prevails at its ends, it keeps level."""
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
