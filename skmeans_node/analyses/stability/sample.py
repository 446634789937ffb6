"""The rows of a site that the resamples are drawn from: all of a small table, and a secret sample of a large one.

In each resample a row counts a Poisson(1) number of times, drawn from its site's secret. So no site needs the
others' sizes, nobody else knows who is in a resample, and a repeated job draws the same ones.

A large cluster gives one row in every `stride`, and a small one gives all. A sampled row's weight varies only as much
as that of all the rows that it stands for, so the resamples differ as those of the whole table would. They also
scatter around the whole table's centres, and not around the sample's.
Shapes: r resamples, k clusters, d features.
"""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from skmeans_node.analyses.stability.resampled import UNITS_PER_SPREAD, Resampled
from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.kernels import resamples as kernels
from skmeans_node.compute.kernels.sketch import Singles
from skmeans_node.compute.kernels.vector import TILE, aligned_zeros, widened
from skmeans_node.compute.partition import STRIPES
from skmeans_node.compute.scan import Chunk
from skmeans_node.crypto import words
from skmeans_node.crypto.randomness import DRAW_RANGE, RowDraws
from skmeans_node.privacy.draws import NORMAL_BYTES, normals
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.spec.wire import digest

JITTER = 0.5  # times a value's distance from its centre, or the clusters' spread if that is more
MOST_WEIGHT = 8
_FEWEST_SHIFTED = 30  # sampled values of a cluster at a site; a shift takes their mean jitter from each of them
_TILES_AT_ONCE = 128
_MOST_UNITS = 2.0**40  # only a given centre with no rows can lie further out


class RowSample:
    """Its methods block."""

    def __init__(self, rows: OwnRows, models: Sequence[Resampled], *, is_jittered: bool) -> None:
        """Each model names all of its resamples."""
        centers, strides = [model.own for model in models], [np.array(model.strides) for model in models]
        chunks = rows.partition.scan(partial(_chosen, rows.draws("resampled sample"), strides), centers)[0]
        chosen = np.hstack(sorted(chunks, key=lambda each: each[0, :1].tolist()))  # a cluster may add them in any order
        n_rows, d, plan = chosen.shape[1], len(rows.hidden), rows.frame.plan
        positions, strides, *labels = np.pad(chosen, [(0, 0), (0, -n_rows % TILE)])
        self._origin, self._scale = plan.mean, plan.scale * (math.sqrt(rows.frame.mean_variance) or 1.0)

        n_tiles, n_resamples, draws = len(positions) // TILE, len(models[0].numbers), rows.draws("resamples")
        self.name = digest(draws.key, chosen[:2].tobytes())  # the same for two samples with the same weights
        self._positions, self._n_table_rows = chosen[0], rows.partition.n_rows
        jitters = _jitters(rows) if is_jittered else np.zeros((STRIPES + 1, d))
        self._rows = tiled = kernels.TiledRows(
            points=aligned_zeros((n_tiles, d, TILE), np.float32),
            values=widened(np.broadcast_to(0.0, (len(positions), d))),
            strides=strides,
            roots=np.sqrt(strides),
            stripes=positions % STRIPES,
            jitters=widened(jitters[:STRIPES]),
            draws=np.ones((n_tiles, n_resamples + 1, TILE), np.uint8),  # the last is the sample as it is
        )
        for number in range(n_resamples):
            tiled.draws[:, number] = weights_of(draws, number, positions).reshape(-1, TILE)
        for start in range(0, n_rows, _TILES_AT_ONCE * TILE):
            part = slice(start, min(start + _TILES_AT_ONCE * TILE, n_rows))
            cells = rows.partition.rows_at(positions[part])
            values = np.where(rows.hidden, np.nan, rows.fences.clip(cells))
            if rows.frame.grid.fill:
                cells, values = (np.where(np.isnan(each), plan.mean, each) for each in (cells, values))
            tiled.values[part, :d] = values
            points = self._placed(np.pad(cells, [(0, -len(cells) % TILE), (0, 0)])).reshape(-1, TILE, d)
            tiled.points[start // TILE :][: len(points)] = points.swapaxes(1, 2)
        self._tallies = {model.k: self._no_tallies(model, own) for model, own in zip(models, labels, strict=True)}
        for model in models:
            if max(model.strides) > 1:
                self._move_to_true_means(rows, model, jitters[STRIPES])

    def step(self, model: Resampled) -> tuple[Ints, ...]:
        """The largest stride and the weighted rows (r, k), and the values and their offsets in units (r, k, d)."""
        tallies, d = self._assign(model.k, model.numbers, model.resamples), len(self._origin)
        counts = tallies.counts[model.numbers, :-1]
        present, sums = np.moveaxis(tallies.sums[model.numbers, :-1, :, :d], 2, 0)
        heaviest = np.where(counts[..., kernels.SAMPLED] > 0, model.strides, 1).max(axis=2)
        offsets = np.rint(sums - present * self._in_units(model.resamples, model.unit))
        return heaviest, counts[..., kernels.WEIGHTED].sum(axis=2), present.astype(np.int64), offsets.astype(np.int64)

    def overlaps(self, model: Resampled) -> Ints:
        """Each resample's distinct rows, by the cluster of the job's model and then by its own."""
        tallies = self._assign(model.k, model.numbers, model.resamples)
        return tallies.counts[model.numbers, :-1, :, kernels.DRAWN].swapaxes(1, 2)

    def weights(self, number: int) -> Ints:
        """Of all the table's rows, in one resample. The leak test tells them to its attacker."""
        rows, weights = self._rows, np.zeros(self._n_table_rows, np.int64)
        own = rows.strides + np.rint(rows.roots * (rows.draws[:, number].ravel() - 1.0))
        weights[self._positions] = own[: len(self._positions)]
        return weights

    def _assign(self, k: int, numbers: Sequence[int], centers: Floats) -> kernels.Tallies:
        winners = aligned_zeros((TILE,), np.int16)
        kernels.reassign(self._rows, self._tallies[k], np.array(numbers), self._placed(centers), winners)
        return self._tallies[k]

    def _move_to_true_means(self, rows: OwnRows, model: Resampled, jitter: Floats) -> None:
        """Shift each sampled cluster's values so that they have the mean of all its rows at this site.

        That mean is as far off as if all those rows had a jitter, or many resamples would average to the true sums.
        """
        grid, true, d = rows.frame.grid, rows.partition.tally({0: model.own})[0], len(self._origin)
        steps = words.to_floats(words.from_int128s(true.sums)).reshape(-1, d) / np.maximum(true.present, 1)
        means = self._in_units(grid.origin + grid.step * (grid.anchors(model.own) + steps), model.unit)
        means += UNITS_PER_SPREAD * jitter / np.sqrt(np.maximum(true.present, 1))
        tallies = self._assign(model.k, [len(model.numbers)], model.own[None])
        present, sums = tallies.sums[-1, :-1, :, :d].swapaxes(0, 1)
        strides = np.array(model.strides)[:, None]
        is_moved = (strides > 1) & (present >= _FEWEST_SHIFTED * strides)
        tallies.anchors[:, :d] += np.where(is_moved, means - sums / np.maximum(present, 1), 0.0)

    def _no_tallies(self, model: Resampled, own: Ints) -> kernels.Tallies:
        (r, k, _), centers = model.resamples.shape, widened(model.own)
        return kernels.Tallies(
            own=own.astype(np.int32),
            centers=centers,
            anchors=widened(self._in_units(model.own, model.unit)),
            per_unit=widened(1 / model.unit),
            least=float(UNITS_PER_SPREAD),
            labels=np.full(self._rows.draws.shape, k, np.int16),
            counts=np.zeros((r + 1, k + 1, len(centers), 3), np.int64),
            sums=aligned_zeros((r + 1, k + 1, 2, centers.shape[1]), np.float64),
        )

    def _in_units(self, centers: Floats, unit: Floats) -> Floats:
        return np.clip((centers - self._origin) / unit, -_MOST_UNITS, _MOST_UNITS)

    @np.errstate(over="ignore")
    def _placed(self, points: Floats) -> Singles:
        return kernels.as_singles((points - self._origin) / self._scale)


def _chosen(draws: RowDraws, strides: Sequence[Ints], chunk: Chunk) -> list[Any]:
    """The rows' positions, strides and labels under each model, in lines. A row goes by its smallest cluster."""
    own = np.min([of_model[labels] for of_model, labels in zip(strides, chunk.labels, strict=True)], axis=0)
    kept = np.flatnonzero(draws.of(chunk.first_row, len(own)) * own < DRAW_RANGE)
    labels = [each[kept] for each in chunk.labels]
    return [[np.array([chunk.first_row + kept, own[kept] * (labels[0] >= 0), *labels])]]


def weights_of(draws: RowDraws, number: int, positions: Ints) -> Ints:
    return _poisson_quantiles().take(draws.at(positions, number))


@cache
def _poisson_quantiles() -> Ints:
    ends = [round(DRAW_RANGE * each) for each in accumulate(1 / math.e / math.factorial(n) for n in range(MOST_WEIGHT))]
    return np.searchsorted(ends, np.arange(DRAW_RANGE), side="right")


def _jitters(rows: OwnRows) -> Floats:
    """(STRIPES + 1, d): one for each stripe, and the last for the clusters' means.

    Those of the stripes add up to nothing, or the rows of a large cluster would all lean one way.
    """
    shape = STRIPES + 1, len(rows.hidden)
    random = rows.draws("jitters").of(0, math.prod(shape) * NORMAL_BYTES // 2).tobytes()
    draws = np.rint(normals(random).reshape(shape) * 2**16)  # whole numbers add up alike in any order
    return np.asarray(JITTER * (draws - draws[:STRIPES].mean(axis=0)) / 2**16)
