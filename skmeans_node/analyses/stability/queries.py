"""Questions about resamples of the rows, for `--stability`. Shapes: k clusters, d features, g of them with gaps.

In each resample a row counts a Poisson(1) number of times, drawn from its site's secret. So no site needs the
others' sizes, nobody else knows who is in a resample, and a repeated job draws the same ones.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from skmeans_node.analyses.validity.query import scaled_points
from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.partition import STRIPES
from skmeans_node.compute.scan import Chunk
from skmeans_node.crypto.randomness import DRAW_RANGE, RowDraws
from skmeans_node.features.plan import Interval
from skmeans_node.privacy.blurred import ROWS_OF_NOISE
from skmeans_node.privacy.draws import NORMAL_BYTES, normals
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, shaped, unpacked
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.wire import Message, digest

JITTER = 0.5  # times a value's distance from its centre, or the clusters' spread if that is more
MOST_WEIGHT = 8
_UNITS_PER_SPREAD = 2**12
_AT_ONCE = 10  # resamples in one pass; each keeps a label for every row


class Resampled(Message):
    """One model of the job, and the centres so far in some of its resamples."""

    k: int
    centers: bytes
    spreads: bytes  # (d,) within its clusters, and above zero
    numbers: list[int]
    own_centers: list[bytes]

    def table(self, centers: bytes) -> Floats:
        return unpacked(centers).reshape(-1, len(self.spreads) // 8)

    @property
    def resamples(self) -> list[tuple[int, Floats]]:
        return list(zip(self.numbers, map(self.table, self.own_centers), strict=True))

    @property
    def batches(self) -> Iterator[dict[int, Floats]]:
        resamples = self.resamples
        return (dict(resamples[start : start + _AT_ONCE]) for start in range(0, len(resamples), _AT_ONCE))


@dataclass(frozen=True)
class ResampleSums:
    counts: Floats  # (k,) of rows
    present: Floats  # (k, d) of values
    offsets: Floats  # (k, d) from the centres, in the features' units


class ResampleStep(Query[list[list[ResampleSums]]]):
    """Lloyd's step in every resample.

    A row that changes cluster between two rounds shows in their difference, several times over if its weight is high.
    Under noise each value therefore carries a jitter that is the same in all rounds, resamples and jobs.
    """

    name: Literal["resamples"] = "resamples"
    stage = "stability"
    asked: list[Resampled]
    gapped: list[int]
    is_jittered: bool

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        return [term for model in self.asked for term in self._terms(rows, model)]

    def _terms(self, rows: OwnRows, model: Resampled) -> Iterator[Term]:
        frame, version = rows.frame, digest(*rows.versions)
        unit = unpacked(model.spreads) / _UNITS_PER_SPREAD
        jitters, reach = np.zeros((STRIPES, len(unit))), np.ones(len(unit))
        if self.is_jittered:
            jitters = _jitters(rows)
            reach = np.maximum(_UNITS_PER_SPREAD, rows.half_gaps(rows.fences) / unit)
        reach = ROWS_OF_NOISE * np.concatenate([np.ones(1 + len(self.gapped)), reach])
        summing = _Summing(frame.plan.mean, unit, rows.hidden, rows.fences, frame.grid.fill, jitters)
        for batch in model.batches:
            found = rows.partition.scan(partial(summing.add_up, rows.draws("resamples"), batch), list(batch.values()))
            for number, counts, (present, offsets) in zip(batch, found[::2], found[1::2], strict=True):
                totals = np.column_stack([counts, present[:, self.gapped], offsets]).reshape(1, -1)
                # No bound holds on an offset, and privacy dp, which alone needs one, takes no resamples.
                yield Bounded([digest(version, number)], totals, np.tile(reach, len(counts)), squared_length=0)

    def read(self, opened: Floats, known: PublicState) -> list[list[ResampleSums]]:
        g, d = len(self.gapped), len(self.asked[0].spreads) // 8
        ks = [len(centers) for model in self.asked for _, centers in model.resamples]
        parts = iter(np.split(shaped(opened, sum(ks), 1 + g + d), np.cumsum(ks)))

        def sums(totals: Floats, spreads: Floats) -> ResampleSums:
            present = totals[:, :1].repeat(d, axis=1)
            present[:, self.gapped] = totals[:, 1 : 1 + g]
            return ResampleSums(totals[:, 0], present, totals[:, 1 + g :] * (spreads / _UNITS_PER_SPREAD))

        return [[sums(next(parts), unpacked(model.spreads)) for _ in model.numbers] for model in self.asked]

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        shown = known.settled_frame.layout.shown
        return {
            "resamples": [
                {"k": model.k, "number": number, "centers": shown(centers).tolist(), "counts": sums.counts.tolist()}
                | {"offsets": shown(sums.offsets).tolist()}
                | ({"present": shown(sums.present).tolist()} if self.gapped else {})
                for model, of_model in zip(self.asked, self.read(opened, known), strict=True)
                for (number, centers), sums in zip(model.resamples, of_model, strict=True)
            ]
        }


class ResampleOverlaps(Query[list[list[Floats]]]):
    """The distinct rows of each resample, by the model's cluster and the resample's.

    A last line and a last column hold the totals, which have less noise than a sum of the cells would.
    """

    name: Literal["overlaps"] = "overlaps"
    stage = "stability"
    asked: list[Resampled]

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        version, terms = digest(*rows.versions), []
        for model in self.asked:
            centers = model.table(model.centers)
            for batch in model.batches:
                work = partial(_cross, rows.draws("resamples"), len(centers), batch)
                for number, table in zip(batch, rows.partition.scan(work, [centers, *batch.values()]), strict=True):
                    totals = np.block([[table, table.sum(axis=1, keepdims=True)], [table.sum(axis=0), 0]])
                    terms.append(Bounded([digest(version, number)], totals.reshape(1, -1), 1.0, squared_length=3))
        return terms

    def read(self, opened: Floats, known: PublicState) -> list[list[Floats]]:
        heights = [len(model.table(model.centers)) + 1 for model in self.asked]
        by_model = list(zip(heights, self.asked, strict=True))
        sizes = [height * (len(centers) + 1) for height, model in by_model for _, centers in model.resamples]
        parts = iter(np.split(shaped(opened, sum(sizes)), np.cumsum(sizes)))
        return [[next(parts).reshape(height, -1) for _ in model.numbers] for height, model in by_model]

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        return {
            "overlaps": [
                {"k": model.k, "number": number, "rows": table.tolist()}
                for model, tables in zip(self.asked, self.read(opened, known), strict=True)
                for number, table in zip(model.numbers, tables, strict=True)
            ]
        }


def weights_of(draws: RowDraws, number: int, first_row: int, n_rows: int) -> Ints:
    return _poisson_quantiles().take(draws.of(first_row, n_rows, number))


@cache
def _poisson_quantiles() -> Ints:
    ends = [round(DRAW_RANGE * each) for each in accumulate(1 / math.e / math.factorial(n) for n in range(MOST_WEIGHT))]
    return np.searchsorted(ends, np.arange(DRAW_RANGE), side="right")


def _jitters(rows: OwnRows) -> Floats:
    """(STRIPES, d). They add up to nothing, or the rows of a large cluster would all lean one way."""
    d = len(rows.hidden)
    random = rows.draws("jitters").of(0, STRIPES * d * NORMAL_BYTES // 2).tobytes()
    draws = np.rint(normals(random).reshape(STRIPES, d) * 2**16)  # whole numbers add up alike in any order
    return np.asarray(JITTER * (draws - draws.mean(axis=0)) / 2**16)


@dataclass(frozen=True, repr=False)
class _Summing:
    origin: Floats
    unit: Floats
    hidden: Bools
    fences: Interval
    fills: bool
    jitters: Floats

    def add_up(self, draws: RowDraws, batch: dict[int, Floats], chunk: Chunk) -> list[Ints]:
        from skmeans_node.compute.kernels.validity import add_weighted_offsets  # reading a transcript needs no numba

        points, found = scaled_points(chunk, self.origin, self.unit, self.hidden), []
        points.clip(*((end - self.origin) / self.unit for end in (self.fences.low, self.fences.high)), out=points)
        if self.fills:
            points[np.isnan(points)] = 0.0
        for (number, centers), labels in zip(batch.items(), chunk.labels, strict=True):
            weights = weights_of(draws, number, chunk.first_row, len(points))
            counts, sums = np.zeros(len(centers), np.int64), np.zeros((2, *centers.shape), np.int64)
            placed, least = (centers - self.origin) / self.unit, float(_UNITS_PER_SPREAD)
            add_weighted_offsets(points, labels, weights, placed, self.jitters, chunk.first_row, least, counts, sums)
            found += [counts, sums]
        return found


def _cross(draws: RowDraws, k: int, batch: dict[int, Floats], chunk: Chunk) -> list[Ints]:
    (original, *resampled), tables = chunk.labels, []
    for (number, centers), labels in zip(batch.items(), resampled, strict=True):
        is_drawn = (weights_of(draws, number, chunk.first_row, len(labels)) > 0) & (labels >= 0)
        cells = original[is_drawn] * len(centers) + labels[is_drawn]
        tables.append(np.bincount(cells, minlength=k * len(centers)).reshape(k, -1))
    return tables
