"""A partition whose rows are on this machine, in memory or in a mapped file.

The rows are cut into one shard per thread, and the shards' integers are added. No BLAS or OpenMP
is used, so a node keeps exactly as many cores busy as it was given threads.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import accumulate, chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.combine import add_moments, add_tallies
from skmeans_node.compute.derived import transformed
from skmeans_node.compute.kernels import validity
from skmeans_node.compute.kernels.below import count_below
from skmeans_node.compute.kernels.moments import moments_of
from skmeans_node.compute.kernels.rows import rows_of
from skmeans_node.compute.kernels.summaries import count_steps
from skmeans_node.compute.partition import Fence, Grid, Moments, Spread, Tally
from skmeans_node.compute.scan import Chunk, ChunkWork, add_scans, chunks_of
from skmeans_node.compute.shard import Shard, Work
from skmeans_node.compute.spread import ends_of, spread_of
from skmeans_node.compute.workspace import Workspace
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.tables.table import row_slices

Part = TypeVar("Part")
Answer = TypeVar("Answer")

MIN_SHARD_CELLS = 2**16  # below this, waking a thread costs more than it saves


class LocalPartition:
    def __init__(
        self, values: Floats, features: Sequence[Feature], *, scratch: Path | None = None, threads: int = 1
    ) -> None:
        """`values` is (n, columns) in C order, with NaN for a missing cell. It must not change."""
        self._workspace = Workspace(scratch)
        self._stored = values
        self._values, self._features = values, features = transformed(values, features, self._workspace)
        self._rows = rows_of(values, features)
        n_parts = max(1, min(threads, len(values), len(values) * len(features) // MIN_SHARD_CELLS))
        self._parts = [self._rows]
        if n_parts > 1:
            self._parts = [rows_of(part, features) for part in np.array_split(values, n_parts)]
        self._pool = ThreadPoolExecutor(n_parts, "compute") if n_parts > 1 else None
        self._shards: list[Shard] = []

    @property
    def n_rows(self) -> int:
        return self._rows.n_rows

    @property
    def work(self) -> Work:
        """Since `prepare`."""
        return Work(*map(sum, zip(*(astuple(shard.work) for shard in self._shards), strict=True)))

    def spread(self, rank: int) -> Spread:
        parts = np.array_split(self._values, len(self._parts))
        return spread_of(self._map(lambda values: ends_of(values, self._features, rank), parts), rank)

    def positions_beyond(self, low: Floats, high: Floats) -> Ints:
        bounded = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
        features, found, first = [self._features[at] for at in bounded.tolist()], [np.empty(0, np.int64)], 0
        for rows in row_slices(self._values) if features else ():
            cells = features_of(rows, features)
            found.append(first + np.flatnonzero(((cells < low[bounded]) | (cells > high[bounded])).any(axis=1)))
            first += len(rows)
        return np.concatenate(found)

    def rows_at(self, positions: Ints) -> Floats:
        return features_of(self._values[positions], self._features)

    def moments(self, fence: Fence | None) -> Moments:
        return add_moments(self._map(lambda rows: moments_of(rows, fence), self._parts))

    def prepare(self, grid: Grid, fence: Fence | None, first_row: int = 0) -> None:
        """`first_row` is the place of these rows in a larger table."""
        firsts = accumulate((rows.n_rows for rows in self._parts[:-1]), initial=first_row)
        self._shards = []  # frees the budget first
        self._shards = [
            Shard(rows, first, grid, fence, self._workspace) for rows, first in zip(self._parts, firsts, strict=True)
        ]

    def tally(self, models: Mapping[int, Floats]) -> dict[int, Tally]:
        return add_tallies(self._map(lambda shard: shard.tally(models), self._prepared()))

    def label(self, centers: Floats) -> Iterator[tuple[Labels, Floats]]:
        return chain.from_iterable(self._map(lambda shard: shard.label(centers), self._prepared()))

    def scan(
        self,
        work: ChunkWork,
        models: Sequence[Floats] = (),
        features: Sequence[Feature] | None = None,
        first_row: int = 0,
    ) -> list[Ints]:
        parts = np.array_split(self._values if features is None else self._stored, len(self._parts))
        firsts = list(accumulate(map(len, parts), initial=first_row))
        wanted = self._features if features is None else features

        def of_part(at: int) -> list[Ints]:
            labels = self._prepared()[at].labels(models) if models else []
            return add_scans(map(work, chunks_of(parts[at], firsts[at], wanted, labels)))

        return add_scans(self._map(of_part, list(range(len(parts)))))

    def close(self) -> None:
        self._shards = []
        if self._pool is not None:
            self._pool.shutdown()

    def _prepared(self) -> list[Shard]:
        if not self._shards:
            raise RuntimeError("the partition is closed, or was never prepared")
        return self._shards

    def _map(self, function: Callable[[Part], Answer], parts: list[Part]) -> list[Answer]:
        return list((map if self._pool is None else self._pool.map)(function, parts))


def warm_up() -> None:
    """Compile or load every kernel that a partition uses, by clustering two rows."""
    zero, one = np.zeros(1), np.ones(1)
    partition = LocalPartition(np.array([[0.0], [np.nan]]), [Feature(0)])
    partition.spread(1)
    partition.moments(None)
    partition.prepare(Grid(mean=zero, scale=one, origin=zero, step=one, reach=1, fill=False), None)
    partition.tally({0: np.zeros((1, 1))})
    list(partition.label(np.zeros((1, 1))))
    partition.scan(_warm_up_profile, [np.zeros((1, 1))])
    partition.close()
    validity.warm_up()


def _warm_up_profile(chunk: Chunk) -> list[Ints]:
    """The kernels of every job's profile, on a sample of no rows."""
    (cells, columns), labels, nothing = chunk.in_place(), chunk.labels[0], np.zeros((0, 0))
    rows, names = chunk.sample(labels, np.zeros(1, np.int64))
    count_below(cells, rows, labels, names, columns, nothing, nothing)
    count_steps(cells[:0], columns, np.zeros(1), np.ones(1), 1.0, nothing)
    return [names]
