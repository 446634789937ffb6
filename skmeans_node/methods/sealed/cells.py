"""A site's own cells of the joint table. Every number that a site shares is made here. The methods block.

Only the rows that are in the joint table count.
"""

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.local import LocalPartition
from skmeans_node.features.columns import Layout, Offer
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.matching import UNMATCHED
from skmeans_node.methods.sealed.offers import part_of
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.tables.table import Table


def no_rows(layout: Layout) -> LocalPartition:
    """What a node with no data brings to the sums."""
    return LocalPartition(np.full((1, 1), np.nan), [Feature(0)] * len(layout.keys))


class OwnCells:
    """Arrays cover the site's block of the joint table, with zeros where it holds nothing."""

    def __init__(self, table: Table, layout: Layout, offer: Offer, places: Ints, block_rows: int) -> None:
        """`places` says where each of the table's rows is in the block."""
        is_matched, part = places != UNMATCHED, part_of(layout, offer)
        self._rows = table.values if is_matched.all() else table.values[is_matched]
        self._places = places[is_matched]
        self._block_rows = block_rows
        self._features = dict(zip(part.keys, part.features_in(table.columns), strict=True))

    def partition(self, layout: Layout) -> LocalPartition:
        """Over all the job's features. Those that the site lacks read a blank column."""
        blank, rows = Feature(self._rows.shape[1]), self._rows
        features = [self._features.get(key, blank) for key in layout.keys]
        return LocalPartition(np.insert(rows, blank.index, np.nan, axis=1) if blank in features else rows, features)

    def holds(self, key: str | None = None) -> Ints:
        """1 where the site has a value of that feature or, with none named, has the row."""
        return self._placed(1 if key is None else ~np.isnan(self._values(key)))

    def counts(self, planned: OwnRows, feature: int) -> Ints:
        """As `holds`, for the values that the job counts."""
        key = planned.layout.keys[feature]
        return self._placed(0) if planned.hidden[feature] else self.holds(key)

    def steps(self, planned: OwnRows, grid: FixedPoint, feature: int) -> Ints:
        if planned.hidden[feature]:
            return self._placed(0)
        values, fences = self._values(planned.layout.keys[feature]), planned.fences
        return self._placed(grid.steps(feature, np.clip(values, fences.low[feature], fences.high[feature])))

    def _placed(self, values: int | Ints | Bools) -> Ints:
        block = np.zeros(self._block_rows, np.int64)
        block[self._places] = values
        return block

    def _values(self, key: str) -> Floats:
        return features_of(self._rows, [self._features[key]])[:, 0]
