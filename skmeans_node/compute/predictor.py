"""New rows against a model, by the same arithmetic as the job's own labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.reference import nearest
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table, row_slices


class Predictor:
    def __init__(self, model: Model) -> None:
        self.layout = Layout(model.inputs)
        self.shown_order = self.layout.shown_order
        computed = np.argsort(self.shown_order)
        self.mean, self.scale = np.array(model.mean)[computed], np.array(model.scale)[computed]
        self.centers = np.ascontiguousarray(np.array(model.centers)[:, computed])
        self.fill = self.mean if model.fill == "mean" else None
        self._columns = np.array([at for at, each in enumerate(model.inputs) for _ in each.feature_names])[computed]

    def cells(self, table: Table) -> Iterator[Floats]:
        """The table's rows in chunks (n, d), with categories as marks and NaN in the gaps."""
        features = self.layout.features_in(table.columns)
        return (features_of(rows, features) for rows in row_slices(table.values))

    def nearest(self, cells: Floats, among: slice = slice(None)) -> tuple[Labels, Floats]:
        return nearest(cells, self.centers[among], self.scale, fill=self.fill, columns=self._columns)

    def label(self, table: Table) -> Iterator[tuple[Labels, Floats]]:
        return map(self.nearest, self.cells(table))

    def label_stored(self, rows: Floats, features: Sequence[Feature]) -> tuple[Labels, Floats]:
        return self.nearest(features_of(rows, features))

    def distances(self, table: Table) -> Iterator[Floats]:
        """In chunks (n, k), in the scaled space."""
        for cells in self.cells(table):
            yield np.stack([self.nearest(cells, slice(at, at + 1))[1] for at in range(len(self.centers))], axis=1)
