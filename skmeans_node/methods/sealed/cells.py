"""A site's own cells of the joint table. Every number that a site puts into a sealed job is made here.

Only the rows that are in the joint table count. Under `blurred`, the ring's rules for lone extremes, for
columns with very few values and for the first Π-sum apply unchanged. The methods block.
"""

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Fence
from skmeans_node.features.columns import Layout
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.matching import UNMATCHED
from skmeans_node.methods.sealed.offers import places_in
from skmeans_node.privacy import blur
from skmeans_node.privacy.frame import COUNT_UNIT, SiteMoments
from skmeans_node.tables.table import Table


class OwnCells:
    def __init__(self, table: Table, part: Layout, places: Ints, block_rows: int) -> None:
        """`part` has the site's columns. `places` says where each of its rows is in its block of the joint table."""
        is_matched = places != UNMATCHED
        self._rows = table.values if is_matched.all() else table.values[is_matched]
        self._places = places[is_matched]
        self._block_rows = block_rows
        self._part = part
        self._features = part.features_in(table.columns)
        self._own = {key: at for at, key in enumerate(part.keys)}
        self._fence: Fence | None = None
        self._half_gaps = np.zeros(len(self._features))
        self.warnings: list[str] = []

    def moments(self, layout: Layout, noise_secret: bytes | None, fence_extremes: bool) -> SiteMoments:
        """Over all the job's features, with zeros for those held elsewhere. No secret means no noise."""
        terms = np.zeros((3, len(layout.keys)), object)
        if self._features:
            partition = LocalPartition(self._rows, self._features)
            if noise_secret is None:
                own = SiteMoments.exact(partition.n_rows, partition.moments(None))
            else:
                own = self._blurred_moments(partition, noise_secret, fence_extremes)
            partition.close()
            terms[:, places_in(layout, self._part)] = np.array([own.counts, own.sums, own.squares], object)
        return SiteMoments(0, *terms.tolist())

    def _blurred_moments(self, partition: LocalPartition, secret: bytes, fence_extremes: bool) -> SiteMoments:
        spread = partition.spread(blur.EXTREME_RANK)
        self._fence = blur.fence(spread, fence_extremes)
        self._half_gaps = np.where(self._fence.hidden, 0.0, spread.smallest_gap / 2)
        true = partition.moments(self._fence)
        for name, n_fenced, n_values in zip(self._part.names, true.n_fenced, spread.counts, strict=True):
            if n_fenced:
                self.warnings.append(
                    f"'{name}': {n_fenced:,} lone extreme value(s) counted as the nearest ordinary one, so that "
                    "the result does not show them (fence_extremes = false turns this off)"
                )
            if 0 < n_values < blur.FEWEST_VALUES:
                self.warnings.append(f"'{name}' has too few values here to hide them, and counted as missing")

        noised = blur.Blur(secret, self._part.keys, spread).moments(partition.n_rows, true)
        # The number of rows is public here. Taking its noise out of the counts lets a full column read as full.
        excess = noised.n_rows - partition.n_rows * COUNT_UNIT
        counts = [max(COUNT_UNIT, count - excess) if count else 0 for count in noised.counts]
        sums, squares = (
            [total // (old or 1) * new for total, old, new in zip(term, noised.counts, counts, strict=True)]
            for term in (noised.sums, noised.squares)
        )
        return SiteMoments(0, counts, sums, squares)

    def holds(self, key: str | None = None) -> Ints:
        """(block rows,): 1 where the site has a value of that feature or, with none named, has the row."""
        return self._placed(1 if key is None else ~np.isnan(self._values(self._own[key])))

    def steps(self, grid: FixedPoint, features: list[int]) -> Ints:
        """(features, block rows), with zeros where the site holds nothing."""
        block = np.zeros((len(features), self._block_rows), np.int64)
        for row, feature in zip(block, features, strict=True):
            row[self._places] = grid.steps(feature, self._fenced(self._own[grid.frame.layout.keys[feature]]))
        return block

    def half_gaps(self, grid: FixedPoint) -> Ints:
        """(d,) in steps."""
        gaps = np.array([self._half_gaps[self._own[key]] if key in self._own else 0 for key in grid.frame.layout.keys])
        steps: Ints = np.minimum(np.ceil(gaps / grid.sizes), 2**grid.value_bits).astype(np.int64)
        return steps

    def _placed(self, values: int | np.ndarray) -> Ints:
        block = np.zeros(self._block_rows, np.int64)
        block[self._places] = values
        return block

    def _values(self, own: int) -> Floats:
        feature = self._features[own]
        cells = np.ascontiguousarray(self._rows[:, feature.index])
        return cells if feature.level is None else np.where(np.isnan(cells), np.nan, cells == feature.level)

    def _fenced(self, own: int) -> Floats:
        values, fence = self._values(own), self._fence
        if fence is None:
            return values
        if fence.hidden[own]:
            return np.full(len(values), np.nan)
        values = np.where(values < fence.below[own], fence.low[own], values)
        return np.where(values > fence.above[own], fence.high[own], values)
