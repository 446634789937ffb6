"""A site's own rows in one job, as queries see them. Nothing here leaves the site, and everything here blocks."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.partition import Fence, Moments, Partition, Spread
from skmeans_node.compute.scan import ChunkWork, Scanner
from skmeans_node.crypto.randomness import RowDraws, derive_key
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import Feature
from skmeans_node.features.plan import Interval
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.wire import digest
from skmeans_node.tables.column import Column


class OwnRows:
    frame: PooledScale  # once `prepare` has run
    secret: bytes  # the site's noise secret; the round sets it
    filtered_out: Mapping[str, bool]  # with a filter: by each column's key, whether it leaves out values that count

    def __init__(
        self, layout: Layout, columns: Sequence[Column], partition: Partition, fewest_values: int, n_extremes: int
    ) -> None:
        """A feature with under `fewest_values` counts as missing. `n_extremes` are kept at each end of each."""
        self.layout = layout
        self.columns = columns
        self.partition = partition
        self.clustered: Scanner = partition  # it labels the rows; another where these columns are only summarised
        self.fences = Interval.unbounded(len(layout.keys))
        self.kept: dict[str, Any] = {}  # what an analysis has prepared for its queries
        self._n_extremes = n_extremes
        self.unfenced = partition.moments(None)
        self.hidden: Bools = np.array(self.unfenced.counts) < fewest_values
        self._fence: Fence | None = None
        self.moments: Moments = self.unfenced  # as the sums count the values
        if np.array(self.unfenced.counts)[self.hidden].any():
            self._apply_fences()

    @cached_property
    def spread(self) -> Spread:
        return self.partition.spread(self._n_extremes)

    @cached_property
    def versions(self) -> list[bytes]:
        """For each feature, a name for it and its content. Noise is keyed by these, so new data get new noise."""
        own, n_rows = self.unfenced, self.partition.n_rows
        moments = zip(self.layout.keys, own.counts, own.sums, own.squares, strict=True)
        return [digest(key, n_rows, count, hex(total), hex(squares)) for key, count, total, squares in moments]

    def share_versions(self, plain: "OwnRows") -> None:
        """Take those of the untransformed columns, or each slightly different transform would redraw all noise."""
        versions = list(self.versions)
        for block, plain_block in zip(self.layout.blocks, plain.layout.blocks, strict=True):
            for feature, source in zip_longest(block, plain_block):
                versions[feature] = digest(plain.versions[plain_block[0]]) if source is None else plain.versions[source]
        self.versions = versions

    def scan(self, work: ChunkWork, features: Sequence[int], models: Sequence[Floats] = ()) -> list[Ints]:
        """A pass over some of the layout's features, with the rows' labels under each model."""
        return self.clustered.scan(work, models, [self._places[at] for at in features])

    @cached_property
    def _places(self) -> list[Feature]:
        return self.layout.features_in(self.columns)

    def draws(self, purpose: str) -> RowDraws:
        """They last as long as the job's columns are unchanged."""
        return RowDraws(derive_key(self.secret, salt=digest(*self.versions), purpose=f"rows' {purpose}"))

    def half_gaps(self, within: Interval) -> Floats:
        """(d,): half the smallest step between a feature's values, once they are clamped."""
        spread = self.spread
        width = within.clip(spread.highest[:, 0]) - within.clip(spread.lowest[:, 0])
        return np.where(self.hidden, 0.0, np.minimum(spread.smallest_gap, width) / 2)

    def fence(self, fences: Interval) -> None:
        self.fences = fences
        beyond = (self.spread.lowest[:, 0] < fences.low) | (self.spread.highest[:, 0] > fences.high)
        if (beyond & ~self.hidden).any():
            self._apply_fences()

    def prepare(self, frame: PooledScale) -> None:
        self.frame = frame
        self.partition.prepare(frame.grid, self._fence)

    def _apply_fences(self) -> None:
        low, high = self.fences.low, self.fences.high
        self._fence = Fence(low, low, high, high, self.hidden)
        self.moments = self.partition.moments(self._fence)
