"""Numbering a job's clusters after an earlier model's. It uses only what is published, so it costs no privacy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from skmeans_node.analyses.registry import analyses_in
from skmeans_node.arrays import Floats
from skmeans_node.features.columns import Layout
from skmeans_node.spec.fields import EarlierModel
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.tables.names import column_key

if TYPE_CHECKING:
    from skmeans_node.methods.driver import Outcome

_FURTHEST = 1e9  # scales; the squares of such steps add up without overflow


def as_asked(outcome: Outcome, spec: JobSpec) -> Outcome:
    """With the job's title and purpose, and with its models and labels numbered as --like asks."""
    models = [model.model_copy(update={"title": spec.title, "purpose": spec.purpose}) for model in outcome.models]
    if spec.like is None:
        return replace(outcome, models=models)
    numbered = [numbered_like(model, spec.like) for model in models]
    numbers = np.array([*numbered[0][1], -1], np.int32)  # the label -1, for no cluster, stays
    labels, joint_labels = outcome.labels, outcome.joint_labels
    return replace(
        outcome,
        models=[model for model, _ in numbered],
        labels=None if labels is None else lambda: ((numbers[found], distances) for found, distances in labels()),
        joint_labels=None if joint_labels is None else numbers[joint_labels],
    )


def numbered_like(model: Model, like: EarlierModel) -> tuple[Model, list[int]]:
    """The model with its clusters in their new order, and the new number of each."""
    numbers = list(range(len(model.centers)))
    if np.isnan(earlier := as_features(model, earlier_centers(model, like))).all():
        note = "--like had no effect: its model has none of this job's columns"
        return model.model_copy(update={"notes": [*model.notes, note]}), numbers
    was = {at: like.clusters[before].number for at, before in _pairs(model, earlier)}
    # Numbers leave no gap, so a cluster that is new, or whose number is now too high, takes one that is free.
    free = iter(sorted(set(numbers) - set(was.values())))
    numbers = [was[at] if was.get(at, math.inf) < len(numbers) else next(free) for at in numbers]
    order = np.argsort(numbers).tolist()
    for analysis in analyses_in(model):
        model = analysis.renumbered(model, order)
    names = {cluster.number: cluster.name for cluster in like.clusters}
    model = model.reordered(order).model_copy(update={"like": like, "earlier_numbers": [was.get(at) for at in order]})
    return model.with_names({numbers[at]: names[before] for at, before in was.items()}), numbers


def earlier_centers(model: Model, like: EarlierModel) -> Floats:
    """In the model's columns, with NaN where the earlier model has no value."""
    centers = np.array([[*cluster.center, np.nan] for cluster in like.clusters])
    for center, cluster in zip(centers, like.clusters, strict=True):
        center[np.isin(np.arange(len(center)), cluster.unknown)] = np.nan
    places = {column_key(name): at for at, name in enumerate(like.columns)}
    return centers[:, [places.get(column_key(name), -1) for name in model.columns]]


def as_features(model: Model, points: Floats) -> Floats:
    layout = Layout(model.inputs)
    return layout.shown(layout.as_features(layout.computed(points)))


def _pairs(model: Model, earlier: Floats) -> Sequence[tuple[int, int]]:
    """Those whose moves have the least sum of square roots.

    With squares, a cluster that stayed put would give up its number to spare another a long move. Every operation is
    correctly rounded, so that all sites find the same pairs.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and few jobs need it

    costs = []
    for center, unknown in zip(model.fitted_centers, model.unknown or [[]] * len(model.centers), strict=True):
        steps = np.clip((earlier - center) / model.scale, -_FURTHEST, _FURTHEST)
        steps[:, unknown] = np.nan
        known = [row[~np.isnan(row)].tolist() for row in steps * steps]
        costs.append([math.fsum(squares) / len(squares) if squares else _FURTHEST**2 for squares in known])
    rows, columns = linear_sum_assignment(np.sqrt(np.sqrt(costs)))
    return list(zip(rows.tolist(), columns.tolist(), strict=True))
