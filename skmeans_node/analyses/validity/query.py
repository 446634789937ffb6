"""The one question that tells whether clusters are real. Shapes: k clusters, d features.

It asks for the sum of the rows' silhouettes, each site's part of χ² between sites and clusters, histograms along some
lines, and how many values are round numbers. A row adds a bounded amount to each, so every privacy level takes it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, exact_sum, ordered_sum
from skmeans_node.compute.scan import Chunk
from skmeans_node.crypto.randomness import DRAW_RANGE, RowDraws
from skmeans_node.features.plan import periods_of, unrolled
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, packed, unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.wire import Message, Text, digest

N_STEPS = 6  # that each column is tried against
UNIT = 2**24  # of a silhouette and of χ²


@dataclass(frozen=True)
class Clusters:
    """In the scaled space."""

    sizes: Floats  # (k,)
    means: Floats  # (k, d)
    variances: Floats  # (k, d)

    def only(self, which: Bools | list[int]) -> "Clusters":
        return Clusters(self.sizes[which], self.means[which], self.variances[which])

    def pooled(self) -> "Clusters":
        total = ordered_sum(self.sizes)
        shares = self.sizes[:, None] / total
        mean = ordered_sum(shares * self.means)
        variances = ordered_sum(shares * (self.variances + np.square(self.means - mean)))
        return Clusters(total[None], mean[None], variances[None])


class CheckedModel(Message):
    k: int  # as asked
    centers: bytes  # which label the rows
    sizes: list[float]
    means: bytes
    variances: bytes

    @classmethod
    def of(cls, k: int, centers: Floats, clusters: Clusters) -> Self:
        means, variances = packed(clusters.means), packed(clusters.variances)
        return cls(k=k, centers=packed(centers), sizes=clusters.sizes.tolist(), means=means, variances=variances)

    def table(self, values: bytes) -> Floats:
        return unpacked(values).reshape(len(self.sizes), -1)


class CountedLine(Message):
    start: bytes  # in the scaled space, with cycles unrolled
    way: bytes  # to its end
    squared_radius: float | None  # a row further from the line does not count


@dataclass(frozen=True)
class ValidityReading:
    silhouettes: Floats  # (models,) summed
    n_sampled: float
    chi_squares: Floats  # (models,)
    along: Floats  # (lines, bins)
    on_steps: Floats  # (columns, N_STEPS) the values other than zero that are multiples of each


class ValidityTotals(Query[ValidityReading]):
    name: Literal["validity"] = "validity"
    stage = "validity"
    checked: list[CheckedModel]
    least_share: float  # χ² divides by no less, which bounds what a row can add to it
    lines: list[CountedLine]
    n_bins: int
    features: list[int]  # whose values, as the table holds them, are tried against `steps`
    columns: list[Text]  # their names
    steps: bytes  # (features, N_STEPS); every value is a multiple of an infinite one
    sampled: float  # each site draws this share of its rows by its secret; only χ² is of all rows
    noise_share: float

    @property
    def squared_lengths(self) -> dict[str, int]:
        """For each term, the most that one row can add to it.

        A site's χ² is n·|f − p|², in a norm in which shares lie within √(2 / least share) of each other. A row e
        changes that at the rate |e − p|² − |e − f|².
        """
        least_shares = (self._shares(model)[1].min() for model in self.checked)
        lengths = {
            "silhouettes": (len(self.checked) + 1) * UNIT**2,
            "sites": sum((math.ceil(2 * UNIT / share) + UNIT) ** 2 for share in least_shares),
            "lines": len(self.lines),
            "steps": len(self.features) * N_STEPS,
        }
        return {name: length for name, length in lengths.items() if length}

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        work = partial(_add_up, self, rows.frame, rows.hidden, rows.draws("sample") if self.sampled < 1 else None)
        models = [model.table(model.centers) for model in self.checked]
        silhouettes, along, on_steps, *sizes = rows.scan(work, range(len(rows.hidden)), models)
        chi_squares, reaches = zip(*map(self._chi_square, self.checked, sizes), strict=True)
        totals: dict[str, tuple[Ints, float | Floats, float]] = {
            "silhouettes": (silhouettes, UNIT, 1.0),
            "sites": (np.array(chi_squares), np.array(reaches), 1.0),
            "lines": (along, 1.0, self.noise_share),
            "steps": (on_steps * ~rows.hidden[self.features, None], 1.0, 1.0),
        }
        version, terms = digest(*rows.versions), []
        for name, length in self.squared_lengths.items():
            values, reach, share = totals[name]
            terms.append(Bounded([digest(name, version)], values.reshape(1, -1), reach, length, share))
        return terms

    def _shares(self, model: CheckedModel) -> tuple[Floats, Floats]:
        """Of the pooled rows, and what χ² divides by. An empty cluster adds nothing to it."""
        shares = np.array(model.sizes) / max(math.fsum(model.sizes), 1.0)
        return shares, np.maximum(shares, self.least_share)

    def _chi_square(self, model: CheckedModel, sizes: Ints) -> tuple[int, float]:
        """This site's part, and about how far one of its rows moves that."""
        (shares, divisors), n_rows = self._shares(model), max(int(sizes.sum()), 1)
        excess = sizes - sizes.sum() * shares
        parts = excess * excess / (n_rows * divisors)
        reach = float(((2 * np.abs(excess) + 1) / (n_rows * divisors)).max())
        return round(exact_sum(parts) * UNIT), min(reach, 2 / divisors.min()) * UNIT

    def read(self, opened: Floats, known: PublicState) -> ValidityReading:
        m, of_lines, of_steps = len(self.checked), (len(self.lines), self.n_bins), (len(self.features), N_STEPS)
        silhouettes, chi_squares, *counts = in_parts(opened, m + 1, m, of_lines, of_steps)
        return ValidityReading(silhouettes[:-1] / UNIT, float(silhouettes[-1]) / UNIT, chi_squares / UNIT, *counts)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """Lines are in the scaled space, with the columns in alphabetical order."""
        reading, steps = self.read(opened, known), unpacked(self.steps).reshape(-1, N_STEPS)
        return {
            "ks": [model.k for model in self.checked],
            "sampled_rows": reading.n_sampled,
            "silhouettes": reading.silhouettes.tolist(),
            "site_chi_squares": reading.chi_squares.tolist(),
            "lines": [
                {"start": unpacked(line.start).tolist(), "way": unpacked(line.way).tolist(), "bins": bins}
                | {"squared_radius": line.squared_radius}
                for line, bins in zip(self.lines, reading.along.tolist(), strict=True)
            ],
            "columns": self.columns,
            "not_zero": reading.on_steps[:, 0].tolist(),
            "multiples": np.stack([steps, reading.on_steps], axis=2)[:, 1:].tolist(),
        }


def _add_up(
    query: ValidityTotals, frame: PooledScale, hidden: Bools, draws: RowDraws | None, chunk: Chunk
) -> list[Ints]:
    from skmeans_node.compute.kernels import validity as kernels  # reading a transcript needs no numba

    by_model = zip(query.checked, chunk.labels, strict=True)
    sizes = [np.bincount(labels + 1, minlength=len(model.sizes) + 1)[1:] for model, labels in by_model]
    if draws is not None:
        kept = np.flatnonzero(draws.of(chunk.first_row, len(chunk.stored)) < math.ceil(query.sampled * DRAW_RANGE))
        chunk = Chunk(chunk.first_row, chunk.stored[kept], chunk.features, [each[kept] for each in chunk.labels])
    cells, columns = chunk.in_place()
    points, d = cells.take(columns, axis=1), len(hidden)
    with np.errstate(all="ignore"):
        points -= np.where(hidden, np.nan, frame.plan.mean)
        points /= frame.plan.scale

    starts = unpacked(b"".join(line.start for line in query.lines)).reshape(-1, d)
    ways = unpacked(b"".join(line.way for line in query.lines)).reshape(-1, d)
    radii = np.array([line.squared_radius or np.inf for line in query.lines])
    along = kernels.histograms_along(
        unrolled(frame.plan, points), periods_of(frame.plan), starts, ways, radii, query.n_bins
    )

    if frame.grid.fill:  # only now, since filled cells would make a peak of their own
        points[np.isnan(points)] = 0.0
    silhouettes = [
        kernels.sum_of_silhouettes(
            points, labels, model.table(model.means), model.table(model.variances), np.array(model.sizes), UNIT
        )
        for model, labels in zip(query.checked, chunk.labels, strict=True)
    ]
    columns = np.array([chunk.features[at].index for at in query.features], np.int64)
    on_steps = kernels.multiples(chunk.stored, columns, unpacked(query.steps).reshape(-1, N_STEPS))
    return [np.array([*silhouettes, UNIT * int((chunk.labels[0] >= 0).sum())], np.int64), along, on_steps, *sizes]
