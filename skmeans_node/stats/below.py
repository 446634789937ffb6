"""How many values lie in each bin between some thresholds, by group and feature. Histograms and quantiles follow."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.scan import Chunk
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import Known, Query, shaped, unpacked
from skmeans_node.rounds.terms import BinCounts, Term, Votes
from skmeans_node.spec.wire import Text
from skmeans_node.stats.groups import Groups

DECIMALS = (0, 1, 2)
_SAMPLED_ROWS = 500
_MOST_OFF_GRID = 0.05  # a share, so that no single row decides a site's vote


class CountsBelow(Query[tuple[Floats, Floats]]):
    """It reads as counts (groups, f, width + 1), and the sites' votes (f, DECIMALS) if those were asked for."""

    name: Literal["below"] = "below"
    stage = "profile"
    groups: Groups
    features: list[int]
    columns: list[Text]  # their names
    thresholds: bytes  # (groups or 1, f, width), rising and then infinite; a bin holds its lower end
    width: int
    asks_decimals: bool = False  # each site votes on whether it writes a feature with so few

    def _edges(self) -> tuple[Floats, Bools]:
        """(groups, f, width + 2), and which bins are asked about."""
        shape = (self.groups.count, len(self.features), self.width)
        thresholds = np.broadcast_to(unpacked(self.thresholds).reshape(-1, *shape[1:]), shape)
        edges = np.pad(thresholds, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        return edges, (edges[..., :-1] < edges[..., 1:]) & np.isfinite(thresholds[..., :1])

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        edges, asked = self._edges()
        below, sets = rows.scan(partial(count_chunk, self.groups, edges[..., 1:]), self.features, self.groups.models)
        below = below * ~rows.hidden[self.features, None]
        group, at, _ = np.nonzero(asked)
        counts = BinCounts(
            names=[],
            totals=np.diff(below, prepend=0)[asked][None],
            reach=1.0,
            squared_length=len(self.features) * self.groups.per_row,
            rows=rows,
            features=np.array(self.features)[at],
            sets=sets[group],
            set_sizes=below[group, at, -1],
            bins=np.column_stack([edges[..., :-1][asked], edges[..., 1:][asked]]),
        )
        return [counts, Votes(_decimals(rows, self.features))] if self.asks_decimals else [counts]

    def read(self, opened: Floats, known: Known) -> tuple[Floats, Floats]:
        _, asked = self._edges()
        n_votes = len(self.features) * len(DECIMALS) * self.asks_decimals
        counts = np.zeros(asked.shape)
        counts[asked], votes = np.split(shaped(opened, int(asked.sum()) + n_votes), [len(opened) - n_votes])
        return counts, votes.reshape(-1, len(DECIMALS))

    def line(self, opened: Floats, known: Known) -> dict[str, Any]:
        """For each group and column, the thresholds and the counts before, between and after them."""
        (edges, asked), (counts, votes) = self._edges(), self.read(opened, known)
        n_bins = asked.sum(axis=2).tolist()

        def cut(lines: Floats, shorter: int) -> list[list[list[float]]]:
            return [
                [line[: max(0, n - shorter)] for line, n in zip(*of_group, strict=True)]
                for of_group in zip(lines.tolist(), n_bins, strict=True)
            ]

        line = {"columns": self.columns, "ks": self.groups.ks, "thresholds": cut(edges[..., 1:], 1)}
        return line | {"bins": cut(counts, 0)} | ({"decimals": votes.tolist()} if self.asks_decimals else {})


def count_chunk(groups: Groups, thresholds: Floats, chunk: Chunk) -> list[Ints]:
    from skmeans_node.compute.kernels.below import count_below  # reading a transcript needs no numba
    from skmeans_node.compute.kernels.vector import LANES, aligned_zeros

    width = thresholds.shape[2]
    padded, counts = aligned_zeros((2, *thresholds.shape[:2], width + -width % LANES), np.float64)
    padded[..., :width] = thresholds
    for part, labels in groups.in_chunk(chunk):
        count_below(*chunk.in_place(), labels, padded[part], counts[part])
    return [counts[..., :width].astype(np.int64), groups.set_names(chunk)]


def _decimals(rows: OwnRows, features: list[int]) -> Bools:
    n_rows = rows.partition.n_rows
    sample = rows.partition.rows_at(np.arange(0, n_rows, max(1, n_rows // _SAMPLED_ROWS)))[:, features]
    sample = np.where(rows.hidden[features], np.nan, sample)[..., None]
    units = np.array([10.0**decimals for decimals in DECIMALS])
    n_off = (np.abs(np.rint(sample * units) / units - sample) > 0).sum(axis=0)
    return np.asarray(n_off <= 1 + _MOST_OFF_GRID * (~np.isnan(sample)).sum(axis=0))
