"""Counts of the few rows that are unlike the rest: far out, off a pair of values, or blank."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.scan import Chunk
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, packed, shaped, unpacked
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.wire import Text, digest

_SITES_OF_NOISE = 3  # more sites share the noise of this many, or thirty rows at thirty sites would be lost in it


def shared_noise(n_sites: int) -> float:
    """Each site's part of the noise in a count that must show a few rows."""
    return min(1.0, math.sqrt(_SITES_OF_NOISE / n_sites))


class TailCounts(Query[tuple[Floats, Floats]]):
    """How many rows lie beyond some thresholds, on each side of each feature.

    A site counts only among the few outermost values that it keeps. That is enough to say whether a tail can be
    published, says nothing about a larger one, and needs no pass over the rows.
    """

    name: Literal["tails"] = "tails"
    features: list[Text]
    below: bytes  # (d, thresholds), infinite where nothing is asked
    above: bytes
    n_sites: int

    @classmethod
    def of(cls, features: list[str], below: Floats, above: Floats, n_sites: int) -> Self:
        return cls(features=features, below=packed(below), above=packed(above), n_sites=n_sites)

    def _thresholds(self) -> tuple[Floats, Floats]:
        below, above = (unpacked(side).reshape(len(self.features), -1) for side in (self.below, self.above))
        return below, above

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        (below, above), spread = self._thresholds(), rows.spread
        beyond = (spread.lowest[:, None] < below[..., None], spread.highest[:, None] > above[..., None])
        counts = np.hstack([side.sum(axis=2) for side in beyond]) * ~rows.hidden[:, None]
        names = [digest(*named) for named in zip(rows.versions, map(packed, np.hstack([below, above])), strict=True)]
        return [Bounded(names, counts, reach=1.0, squared_length=counts.size, noise_share=shared_noise(self.n_sites))]

    def read(self, opened: Floats, known: PublicState) -> tuple[Floats, Floats]:
        below, above = self._thresholds()
        counts = shaped(opened, len(below), below.shape[1] + above.shape[1])
        return counts[:, : below.shape[1]], counts[:, below.shape[1] :]

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """For each column and side, pairs of a threshold and the rows beyond it."""
        line: dict[str, Any] = {"columns": self.features}
        for side, thresholds, counts in zip(
            ("below", "above"), self._thresholds(), self.read(opened, known), strict=True
        ):
            pairs = np.stack([thresholds, counts], axis=2)
            line[side] = [of_feature[np.isfinite(of_feature[:, 0])].tolist() for of_feature in pairs]
        return line


_MOST_COUNTED = 30  # at each site
_GLANCE_ROWS = 100  # they are enough to rule out nearly every column, which spares a pass over it


class OtherValues(Query[Floats]):
    """How many of a feature's values are neither of two given ones, as (features, pairs).

    A site counts only the first few. So the answer is about zero for a column that holds just that pair, and says next
    to nothing of any other column.
    """

    name: Literal["other values"] = "other values"
    features: list[int]
    columns: list[Text]  # their names
    pairs: bytes  # (features, pairs, 2)
    noise_share: float

    def _pairs(self) -> Floats:
        return unpacked(self.pairs).reshape(len(self.features), -1, 2)

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        (counts,) = rows.scan(partial(_count_others, self._pairs()), self.features)
        counts = np.minimum(counts, _MOST_COUNTED) * ~rows.hidden[self.features, None]
        names = [digest(rows.versions[at], packed(own)) for at, own in zip(self.features, self._pairs(), strict=True)]
        return [Bounded(names, counts, reach=1.0, squared_length=counts.size, noise_share=self.noise_share)]

    def read(self, opened: Floats, known: PublicState) -> Floats:
        return shaped(opened, *self._pairs().shape[:2])

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        return {"columns": self.columns, "pairs": self._pairs().tolist(), "others": self.read(opened, known).tolist()}


def _count_others(pairs: Floats, chunk: Chunk) -> list[Ints]:
    def others(cells: Floats, low: Floats, high: Floats) -> Ints:
        return np.asarray(((cells != low) & (cells != high) & ~np.isnan(cells)).sum(axis=0))

    columns = [feature.index for feature in chunk.features]
    counts = others(chunk.stored[:_GLANCE_ROWS, columns, None], pairs[..., 0], pairs[..., 1])
    for at, pair in np.argwhere(counts < _MOST_COUNTED).tolist():
        counts[at, pair] = others(chunk.stored[:, columns[at]].copy(), *pairs[at, pair])
    return [counts]


_BLANK_REACH = 1.5  # as much noise as a site's number of rows has


class BlankRows(Query[int]):
    """How many rows have none of the job's columns. No other total counts them. One that may be noise reads as 0."""

    name: Literal["blank"] = "blank"

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        n_rows = rows.partition.n_rows
        return [Bounded([digest(n_rows)], np.array([[n_rows - rows.moments.n_rows]]), _BLANK_REACH, 1)]

    def read(self, opened: Floats, known: PublicState) -> int:
        count = float(shaped(opened, 1)[0])
        return round(count) if count > 3 * _BLANK_REACH * known.noise else 0
