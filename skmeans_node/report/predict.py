"""New rows against a model, by the same arithmetic as the job's own labels."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.reference import nearest
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import Table, row_slices


def source_for(model: Model, settings: Mapping[str, Any]) -> TableSource:
    """How to read a table so that it has the model's columns."""
    categories = {column.name: column.levels for column in model.inputs if column.levels}
    try:
        return TableSource.model_validate(
            {**settings, "columns": [column.name for column in model.inputs], "categories": categories}
        )
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None


class Predictor:
    def __init__(self, model: Model) -> None:
        self._layout = Layout(model.inputs)
        self.shown_order = self._layout.shown_order
        computed = np.argsort(self.shown_order)
        self.mean, self.scale = np.array(model.mean)[computed], np.array(model.scale)[computed]
        self.centers = np.ascontiguousarray(np.array(model.centers)[:, computed])

    def cells(self, table: Table) -> Iterator[Floats]:
        """The table's rows in chunks (n, d), with categories as marks and NaN in the gaps."""
        features = self._layout.features_in(table.columns)
        return (features_of(rows, features) for rows in row_slices(table.values))

    def features(self, table: Table) -> Iterator[Floats]:
        return (np.where(np.isnan(cells), self.mean, cells) for cells in self.cells(table))

    def label(self, table: Table) -> Iterator[tuple[Labels, Floats]]:
        return (nearest(rows, self.centers, self.scale) for rows in self.features(table))

    def distances(self, table: Table) -> Iterator[Floats]:
        """In chunks (n, k), in the scaled space."""
        for rows in self.features(table):
            yield np.stack([np.linalg.norm((rows - center) / self.scale, axis=1) for center in self.centers], axis=1)

    def batches(self, table: Table) -> Iterator[pa.RecordBatch]:
        ids, n_done = table.ids(), 0
        for labels, distances in self.label(table):
            own = [] if ids is None else [ids[n_done : n_done + len(labels)].combine_chunks()]
            names = [*([table.id_name] if own else []), "cluster", "distance"]
            yield pa.RecordBatch.from_arrays([*own, pa.array(labels), pa.array(distances)], names=names)
            n_done += len(labels)
