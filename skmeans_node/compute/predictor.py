"""New rows against a model, by the same arithmetic as the job's own labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.reference import nearest
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table


class Predictor:
    def __init__(self, model: Model) -> None:
        self.plan = FeaturePlan.of(model)
        self.centers = self.plan.layout.computed(np.array(model.fitted_centers))

    def nearest(self, cells: Floats, among: slice = slice(None)) -> tuple[Labels, Floats]:
        plan = self.plan
        return nearest(cells, self.centers[among], plan.scale, fill=plan.gap_values, columns=plan.cell_numbers)

    def label(self, table: Table) -> Iterator[tuple[Labels, Floats]]:
        return map(self.nearest, self.plan.cells(table))

    def label_stored(self, rows: Floats, features: Sequence[Feature]) -> tuple[Labels, Floats]:
        return self.nearest(features_of(rows, features))

    def distances(self, table: Table) -> Iterator[Floats]:
        """In chunks (n, k), in the scaled space."""
        for cells in self.plan.cells(table):
            yield np.stack([self.nearest(cells, slice(at, at + 1))[1] for at in range(len(self.centers))], axis=1)
