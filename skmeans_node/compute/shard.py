"""A run of rows that one thread works on, and what it remembers of each model between rounds.

What is remembered only saves work: any question gets the same answer from a fresh shard.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.kernels.exact import measure
from skmeans_node.compute.kernels.rows import Rows, frame_of
from skmeans_node.compute.kernels.sketch import Centers, blank_centers, move_centers
from skmeans_node.compute.kernels.sweep import Assignment, Bench, bench_for, sweep
from skmeans_node.compute.kernels.totals import Totals, empty_totals, report
from skmeans_node.compute.kernels.vector import LANES
from skmeans_node.compute.partition import Fence, Grid, Tally
from skmeans_node.compute.workspace import Workspace


@dataclass
class Work:
    """What the rounds have cost so far, summed over models. For benchmarks: it never leaves the site."""

    rows_seen: int = 0
    rows_scored: int = 0  # in float32, against every centre
    distances: int = 0  # in float32, d multiply-adds each
    rows_settled: int = 0  # in float64
    rows_moved: int = 0


@dataclass
class _Model:
    centers: Centers
    assignment: Assignment
    totals: Totals
    bench: Bench


class Shard:
    def __init__(self, rows: Rows, grid: Grid, fence: Fence | None, workspace: Workspace) -> None:
        self.work = Work()
        self._rows = rows
        self._grid = grid
        self._frame = frame_of(rows, fence, grid)
        self._workspace = workspace
        self._sketches = workspace.zeros(rows.n_rows * len(rows.slots) + LANES, np.float32)
        self._is_sketched = False
        self._models: dict[int, _Model] = {}

    def tally(self, models: Mapping[int, Floats]) -> dict[int, Tally]:
        self._models = {key: model for key, model in self._models.items() if key in models}
        tallies = {}
        for key, centers in models.items():
            self._models[key] = model = self._assign(self._models.pop(key, None), centers)
            with np.errstate(all="ignore"):  # a far centre may overflow on its way to being clipped
                anchors = np.ascontiguousarray(self._grid.anchors(centers))
            sums, squares = np.zeros((2, *centers.shape, 2), np.uint64)
            report(model.totals, self._rows.slots, anchors, sums, squares)
            tallies[key] = Tally(model.totals.counts.copy(), sums, squares)
        return tallies

    def label(self, centers: Floats) -> Labels:
        model = self._models.popitem()[1] if self._models else None
        return self._assign(model, centers).assignment.labels

    def distances(self, centers: Floats, start: int, labels: Labels) -> Floats:
        """From the rows from `start` on, to the centres that `labels` name."""
        distances, terms = np.empty(len(labels)), np.empty(len(self._rows.columns))
        measure(self._rows, self._frame, self._by_slot(centers), start, labels, terms, distances)
        return distances

    def _by_slot(self, centers: Floats) -> Floats:
        if centers.shape[1:] != self._rows.slots.shape or not len(centers):
            raise ValueError("centres must have the shape (k, d)")
        padded = np.zeros((len(centers), len(self._rows.columns)))
        padded[:, self._rows.slots] = centers
        return padded

    def _assign(self, kept: _Model | None, centers: Floats) -> _Model:
        moved = self._by_slot(centers)
        k = len(moved)
        model = kept if kept is not None and len(kept.centers.exact) == k else self._resized(kept, k)
        move_centers(model.centers, self._frame, moved, np.empty(k))
        if model is not kept:
            model.centers.drifts[:] = 0
        scored, settled, n_moved = sweep(
            self._rows,
            self._frame,
            self._sketches,
            model.centers,
            model.assignment,
            model.totals,
            model.bench,
            not self._is_sketched,
            model is not kept,
        )
        self._is_sketched = True
        self.work.rows_seen += self._rows.n_rows
        self.work.rows_scored += scored
        self.work.distances += scored * k
        self.work.rows_settled += settled
        self.work.rows_moved += n_moved
        return model

    def _resized(self, kept: _Model | None, k: int) -> _Model:
        """New centres void the leads. If none was dropped, the labels and totals still agree."""
        rows = self._rows
        totals = empty_totals(k, len(rows.columns))
        if kept is None:
            zeros = self._workspace.zeros
            assignment = Assignment(zeros(rows.n_rows, np.int32), zeros(rows.n_rows, np.float32))
        else:
            assignment = kept.assignment
        if kept is not None and len(kept.totals.counts) < k:
            for new, old in zip(totals, kept.totals, strict=True):
                new[: len(old)] = old
        else:
            assignment.labels[:] = -1
        return _Model(blank_centers(k, rows), assignment, totals, bench_for(rows, k))
