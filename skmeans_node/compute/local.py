"""A partition whose rows are on this machine, in memory or in a mapped file.

The rows are cut into one shard per thread, and the shards' integers are added. No BLAS or OpenMP is used, so a node
keeps exactly as many cores busy as it was given threads. What a shard remembers between rounds only saves work: any
question gets the same answer from a fresh one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.kernels.moments import moments_of
from skmeans_node.compute.kernels.rows import SCALE, SIDE_BY_SIDE, StoredRows, frame_of, measure, rows_of
from skmeans_node.compute.kernels.sketch import Singles, move_centers
from skmeans_node.compute.kernels.sweep import Assignment, new_assignment, sweep
from skmeans_node.compute.kernels.totals import report
from skmeans_node.compute.kernels.vector import TILE, aligned_zeros
from skmeans_node.compute.partition import Fence, Grid, Moments, Spread, Tally, add_moments, add_tallies
from skmeans_node.compute.reference import nearest
from skmeans_node.compute.scan import ChunkWork, add_scans, chunks_of
from skmeans_node.compute.spread import ends_of, spread_of
from skmeans_node.compute.workspace import Workspace, transformed
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.tables.table import row_slices

Part = TypeVar("Part")
Answer = TypeVar("Answer")

MIN_SHARD_CELLS = 2**16  # below this, waking a thread costs more than it saves
LABEL_CHUNK_ROWS = 2**16
MATCHING_COST_ROWS = 200  # looking for a centre among a model's takes as long as scoring this many rows


@dataclass
class Work:
    """What the passes have cost so far, summed over models. For benchmarks: it never leaves the site."""

    rows_seen: int = 0
    rows_scored: int = 0  # in float32, against every centre
    rows_settled: int = 0  # in float64
    rows_moved: int = 0
    distances: int = 0  # in float32, d multiply-adds each


class Shard:
    """A run of rows that one thread works on, and what it remembers of each model."""

    def __init__(
        self, rows: StoredRows, first_row: int, grid: Grid, fence: Fence | None, workspace: Workspace, sketches: Singles
    ) -> None:
        self.work = Work()
        self._rows = rows
        self._first_row = first_row
        self._grid = grid
        self._frame = frame_of(rows, fence, grid)
        self._workspace = workspace
        self._sketches = sketches
        self._is_sketched = False
        self._has_gaps = False  # in the sketches
        self._models: dict[int, Assignment] = {}
        self._labels: dict[bytes, Labels] = {}  # by the centres of the last scan

    def tally(self, models: Mapping[int, Floats]) -> dict[int, Tally]:
        self._models = {key: model for key, model in self._models.items() if key in models}
        tallies = {}
        for key, centers in models.items():
            moved = self._by_slot(centers)
            self._models[key] = model = self._assign(self._models.pop(key, None), moved, totalling=True)
            with np.errstate(all="ignore"):  # a far centre may overflow on its way to being clipped
                anchors = np.ascontiguousarray(self._grid.anchors(centers))
            sums, squares = np.zeros((2, *centers.shape, 2), np.uint64)
            totals = model.totals
            present = totals.counts[:, None] - totals.absent.take(self._rows.slots, axis=1)
            report(totals, self._rows.slots, present, anchors, sums, squares)
            stripes = np.roll(totals.stripes, self._first_row, axis=1)
            tallies[key] = Tally(totals.counts.copy(), present, sums, squares, stripes)
        return tallies

    def label(self, centers: Floats) -> Iterator[tuple[Labels, Floats]]:
        """The rows are assigned in this call, and measured as the chunks are taken."""
        return self._measure(self._by_slot(centers), self._labelled(centers))

    def labels(self, models: Sequence[Floats]) -> list[Labels]:
        named = {centers.tobytes() for centers in models}
        self._labels = {name: labels for name, labels in self._labels.items() if name in named}
        for centers in models:
            self._labels[centers.tobytes()] = self._labelled(centers)
        return [self._labels[centers.tobytes()] for centers in models]

    def _labelled(self, centers: Floats) -> Labels:
        if (known := self._labels.get(centers.tobytes())) is not None:
            return known
        moved = self._by_slot(centers)
        kept, places = self._take_similar(moved)
        if kept is not None:
            kept.centers.precedence[:] = places
        numbers = np.argsort(places).astype(np.int32)
        labels = self._assign(kept, moved[numbers], totalling=False).labels[: self._rows.n_rows]
        numbers = np.append(numbers, np.int32(-1))  # so that −1 stays −1
        for start in range(0, len(labels), LABEL_CHUNK_ROWS):
            labels[start : start + LABEL_CHUNK_ROWS] = numbers.take(labels[start : start + LABEL_CHUNK_ROWS])
        return labels

    def _measure(self, centers: Floats, labels: Labels) -> Iterator[tuple[Labels, Floats]]:
        terms = aligned_zeros((SIDE_BY_SIDE, len(self._rows.columns)), np.float64)
        for start in range(0, len(labels), LABEL_CHUNK_ROWS):
            chunk = labels[start : start + LABEL_CHUNK_ROWS].copy()
            squares = np.zeros(len(chunk) + SIDE_BY_SIDE)
            measure(self._rows, self._frame, centers, start, chunk, terms, squares)
            yield chunk, np.sqrt(squares[: len(chunk)], out=squares[: len(chunk)])

    def _take_similar(self, centers: Floats) -> tuple[Assignment | None, Ints]:
        """The model that is nearest to these centres in some order, and each centre's place in it."""
        k, models = len(centers), self._models
        self._models = {key: model for key, model in models.items() if len(model.centers.exact) != k}
        alike = [model for model in models.values() if len(model.centers.exact) == k]
        found, found_places, least = None, np.arange(k), np.inf
        if len(alike) * k * MATCHING_COST_ROWS <= self._rows.n_rows:
            for model in alike:
                places, gaps = nearest(centers, model.centers.exact, self._frame[SCALE])
                if gaps.max() < least and len(set(places)) == k:
                    found, found_places, least = model, places.astype(np.int64), gaps.max()
        return found, found_places

    def _by_slot(self, centers: Floats) -> Floats:
        if centers.shape[1:] != self._rows.slots.shape or not len(centers):
            raise ValueError("centres must have the shape (k, d)")
        padded = aligned_zeros((len(centers), len(self._rows.columns)), np.float64)
        padded[:, self._rows.slots] = centers
        return padded

    def _assign(self, kept: Assignment | None, centers: Floats, *, totalling: bool) -> Assignment:
        rows, k = self._rows, len(centers)
        if kept is not None and len(kept.centers.exact) > k:
            kept = None
        model = kept if kept and len(kept.centers.exact) == k else new_assignment(rows, k, self._workspace, kept)
        has_leads = model is kept
        move_centers(model.centers, self._frame, len(rows.slots), centers, np.empty(k), not has_leads)
        scored, settled, moved, distances, self._has_gaps = sweep(
            rows, self._frame, self._sketches, model, self._is_sketched, self._has_gaps, has_leads, totalling
        )
        self._is_sketched = True
        self.work.rows_seen += rows.n_rows
        self.work.rows_scored += scored
        self.work.rows_settled += settled
        self.work.rows_moved += moved
        self.work.distances += distances
        return model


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
    def n_threads(self) -> int:
        return len(self._parts)

    @property
    def work(self) -> Work:
        """What the passes have cost since `prepare`."""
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
            Shard(rows, first, grid, fence, self._workspace, sketches)
            for rows, first, sketches in zip(self._parts, firsts, self._room_for_sketches(), strict=True)
        ]

    def _room_for_sketches(self) -> list[Singles]:
        """Cut from one array. Apart, those of some shards would fill the budget where the whole goes to a file."""
        sizes = [(rows.n_rows * len(rows.slots) // TILE + 2) * TILE for rows in self._parts]
        return np.split(self._workspace.zeros(sum(sizes), np.float32), np.cumsum(sizes[:-1], dtype=np.int64))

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
