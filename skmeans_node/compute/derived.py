"""Copies of a stored table that the kernels can read: with its transforms applied, or with only some of its rows.

They are written in slices into a workspace, so a large one lies in a mapped file.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.workspace import Workspace
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.tables.column import Column
from skmeans_node.tables.table import make_canonical, row_slices


def transformed(values: Floats, features: Sequence[Feature], workspace: Workspace) -> tuple[Floats, Sequence[Feature]]:
    """A table and its features, none of which has a transform left to apply."""
    if all(feature.transform is None for feature in features):
        return values, features
    sources = {(feature.index, feature.part): replace(feature, level=None) for feature in features}
    places = {key: place for place, key in enumerate(sources)}
    slices = (features_of(rows, list(sources.values())) for rows in row_slices(values))
    table = _written(slices, len(values), len(sources), workspace)
    return table, [Feature(places[feature.index, feature.part], feature.level) for feature in features]


def selected(values: Floats, keeps: Callable[[Floats], Bools], workspace: Workspace) -> Floats:
    n_rows = sum(int(keeps(rows).sum()) for rows in row_slices(values))
    if n_rows == len(values):
        return values
    return _written((rows[keeps(rows)] for rows in row_slices(values)), n_rows, values.shape[1], workspace)


def recounted(columns: Sequence[Column], values: Floats) -> tuple[Column, ...]:
    """All else that is known of a column stays that of the whole table, so that no error depends on a filter."""
    n_missing = sum((np.isnan(rows).sum(axis=0) for rows in row_slices(values)), np.zeros(values.shape[1], np.int64))
    return tuple(each if each.is_text else replace(each, n_missing=int(n_missing[each.index])) for each in columns)


def _written(slices: Iterable[Floats], n_rows: int, n_columns: int, workspace: Workspace) -> Floats:
    table, at = workspace.zeros(n_rows * n_columns, np.float64).reshape(n_rows, n_columns), 0
    for rows in slices:
        make_canonical(rows, out=table[at : at + len(rows)])
        at += len(rows)
    return table
