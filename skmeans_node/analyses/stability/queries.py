"""Questions about resamples of the rows, for `--stability`.

Shapes: r resamples, k clusters, d features, g of them with gaps.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from skmeans_node.analyses.stability.resampled import UNITS_PER_SPREAD, Resampled
from skmeans_node.arrays import Floats
from skmeans_node.privacy.blurred import ROWS_OF_NOISE
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts
from skmeans_node.rounds.terms import Bounded, Term

if TYPE_CHECKING:  # reading a transcript needs no numba
    from skmeans_node.analyses.stability.sample import RowSample


def sample_of(rows: OwnRows) -> "RowSample":
    sample: RowSample = rows.kept["resamples"]
    return sample


@dataclass(frozen=True)
class ResampleSums:
    counts: Floats  # (r, k) of rows
    present: Floats  # (r, k, d) of values
    offsets: Floats  # (r, k, d) from the centres, in the features' units


class ResampleStep(Query[list[ResampleSums]]):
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
        with ThreadPoolExecutor(rows.partition.n_threads) as pool:  # the largest models first, so that all end together
            return list(pool.map(partial(self._term, rows), self.asked[::-1]))[::-1]

    def _term(self, rows: OwnRows, model: Resampled) -> Term:
        heaviest, counts, present, offsets = sample_of(rows).step(model)
        unit, r = model.unit, len(model.numbers)
        totals = np.concatenate([counts[..., None], present[..., self.gapped], offsets], axis=2)
        of_values = (
            np.maximum(UNITS_PER_SPREAD, rows.half_gaps(rows.fences) / unit) if self.is_jittered else np.ones(len(unit))
        )
        reach = np.concatenate([np.ones(1 + len(self.gapped)), of_values]) * heaviest[..., None] * ROWS_OF_NOISE
        # No bound holds on an offset, and privacy dp, which alone needs one, takes no resamples.
        return Bounded(model.names(rows), totals.reshape(r, -1), reach.reshape(r, -1), squared_length=0)

    def read(self, opened: Floats, known: PublicState) -> list[ResampleSums]:
        g, d, found = len(self.gapped), len(self.asked[0].spreads) // 8, []
        shapes = [(*model.resamples.shape[:2], 1 + g + d) for model in self.asked]
        for model, totals in zip(self.asked, in_parts(opened, *shapes), strict=True):
            present = totals[..., :1].repeat(d, axis=2)
            present[..., self.gapped] = totals[..., 1 : 1 + g]
            offsets = totals[..., 1 + g :] * model.unit
            found.append(ResampleSums(totals[..., 0], present, offsets))
        return found

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        shown, lines = known.settled_frame.layout.shown, []
        for model, sums in zip(self.asked, self.read(opened, known), strict=True):
            arrays = {"centers": shown(model.resamples), "counts": sums.counts, "offsets": shown(sums.offsets)}
            arrays |= {"present": shown(sums.present)} if self.gapped else {}
            for at, number in enumerate(model.numbers):
                lines.append({"k": model.k, "number": number} | {name: array[at] for name, array in arrays.items()})
        return {"resamples": lines}


class ResampleOverlaps(Query[list[Floats]]):
    """The distinct rows of each resample, by the model's cluster and the resample's.

    A last line and a last column hold the totals, which have less noise than a sum of the cells would.
    """

    name: Literal["overlaps"] = "overlaps"
    stage = "stability"
    asked: list[Resampled]

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        return [self._term(rows, model) for model in self.asked]

    def _term(self, rows: OwnRows, model: Resampled) -> Term:
        tables = sample_of(rows).overlaps(model)
        totals = np.pad(tables, [(0, 0), (0, 1), (0, 1)])
        totals[:, :-1, -1], totals[:, -1, :-1] = tables.sum(axis=2), tables.sum(axis=1)
        reach, strides, r = np.ones(totals.shape), np.array(model.strides)[:, None], len(tables)
        reach[:, :-1], reach[:, -1, :-1] = strides, np.where(tables > 0, strides, 1).max(axis=1)
        return Bounded(model.names(rows), totals.reshape(r, -1), reach.reshape(r, -1), squared_length=0)

    def read(self, opened: Floats, known: PublicState) -> list[Floats]:
        shapes = [(len(model.numbers), len(model.own) + 1, model.resamples.shape[1] + 1) for model in self.asked]
        return in_parts(opened, *shapes)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        return {
            "strides": [{"k": model.k, "clusters": model.strides or [1] * len(model.own)} for model in self.asked],
            "overlaps": [
                {"k": model.k, "number": number, "rows": table}
                for model, tables in zip(self.asked, self.read(opened, known), strict=True)
                for number, table in zip(model.numbers, tables, strict=True)
            ],
        }
