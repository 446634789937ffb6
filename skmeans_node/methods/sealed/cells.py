"""A site's own cells of the joint table. Every number that a site shares is made here. The methods block.

Only the rows that are in the joint table count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.local import LocalPartition
from skmeans_node.features.agreement import Offer
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.matching import UNMATCHED
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.spec.model import Input
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key
from skmeans_node.tables.table import Table


@dataclass(frozen=True, repr=False)
class PaddedTable:
    """What a site brings to the pooled sums. It has all the job's columns: those that the site lacks are blank."""

    values: Floats
    columns: Sequence[Column]

    @classmethod
    def of(cls, values: Floats, columns: Sequence[Column], lacking: Sequence[Input]) -> Self:
        if not lacking:
            return cls(values, columns)
        (n_rows, blank), keys = values.shape, {column_key(each.name) for each in lacking}
        kept = [column for column in columns if column_key(column.name) not in keys]
        blanks = [Column(each.name, blank, tuple(each.levels), n_missing=n_rows) for each in lacking]
        return cls(np.insert(values, blank, np.nan, axis=1), kept + blanks)

    @classmethod
    def blank(cls, layout: Layout) -> Self:
        """What a node with no data brings."""
        return cls.of(np.empty((1, 0)), (), layout.summarised.inputs)

    def partition(self, layout: Layout) -> LocalPartition:
        return LocalPartition(self.values, layout.features_in(self.columns))


class OwnCells:
    """Arrays cover the site's block of the joint table, with zeros where it holds nothing."""

    def __init__(self, table: Table, layout: Layout, offer: Offer, places: Ints, block_rows: int) -> None:
        """`places` says where each of the table's rows is in the block."""
        is_matched, offered = places != UNMATCHED, part_of(layout.summarised, offer).inputs
        lacking = [column for column in layout.summarised.inputs if column not in offered]
        self.table = PaddedTable.of(
            table.values if is_matched.all() else table.values[is_matched], table.columns, lacking
        )
        self._places = places[is_matched]
        self._block_rows = block_rows

    def holds(self, column: Input | None = None) -> Ints:
        """1 where the site has a value in that column or, with none named, has the row."""
        return self._placed(1 if column is None else ~np.isnan(self._values(column, column.feature_names[0])))

    def counts(self, planned: OwnRows, feature: int) -> Ints:
        """As `holds`, for the values that the job counts."""
        return self._placed(0) if planned.hidden[feature] else self.holds(_column_of(planned, feature))

    def steps(self, planned: OwnRows, grid: FixedPoint, feature: int) -> Ints:
        if planned.hidden[feature]:
            return self._placed(0)
        values, fences = self._values(_column_of(planned, feature), planned.layout.names[feature]), planned.fences
        return self._placed(grid.steps(feature, np.clip(values, fences.low[feature], fences.high[feature])))

    def _placed(self, values: int | Ints | Bools) -> Ints:
        block = np.zeros(self._block_rows, np.int64)
        block[self._places] = values
        return block

    def _values(self, column: Input, name: str) -> Floats:
        alone = Layout([column])
        return features_of(self.table.values, [alone.features_in(self.table.columns)[alone.names.index(name)]])[:, 0]


def _column_of(planned: OwnRows, feature: int) -> Input:
    plan = planned.frame.plan
    return plan.layout.inputs[int(plan.layout.column_numbers[feature])]


def part_of(layout: Layout, offer: Offer) -> Layout:
    held = {column_key(column.name) for column in (*offer.usable, *offer.beside)}
    return Layout([column for column in layout.inputs if column_key(column.name) in held])
