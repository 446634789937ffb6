"""How many values lie in each bin between some thresholds, by group and feature. Histograms and quantiles follow."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.scan import WHOLE_RATE, Chunk
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, unpacked
from skmeans_node.rounds.terms import BinCounts, Term, Votes
from skmeans_node.spec.wire import Text

DECIMALS = (0, 1, 2)
_SAMPLED_ROWS = 500
_MOST_OFF_GRID = 0.05  # a share, so that no single row decides a site's vote


class CountsBelow(Query[tuple[Floats, Floats]]):
    """It reads as counts (cells, width + 1), and the sites' votes (f, DECIMALS) if those were asked for."""

    name: Literal["below"] = "below"
    stage = "profile"
    groups: Groups
    features: list[int]
    columns: list[Text]  # their names
    cells: bytes  # the pairs that are asked about, rising, each as group × f + its place in `features`
    thresholds: bytes  # (cells, width), rising and then infinite; a bin holds its lower end
    rates: list[int]  # of each group's rows, this many in WHOLE_RATE are counted
    asks_decimals: bool = False  # each site votes on whether it writes a feature with so few

    def _pairs(self) -> tuple[Ints, Ints]:
        return np.divmod(unpacked(self.cells).astype(np.int64), len(self.features))

    def _edges(self) -> tuple[Floats, Bools]:
        """(cells, width + 2), and which bins are asked about."""
        thresholds = unpacked(self.thresholds).reshape(len(self.cells) // 8, -1)
        edges = np.pad(thresholds, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        return edges, edges[:, :-1] < edges[:, 1:]

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        (edges, asked), (groups, places), features = self._edges(), self._pairs(), np.array(self.features)
        work = partial(count_chunk, self.groups, groups, places, edges[:, 1:], np.array(self.rates))
        below, sets = rows.scan(work, self.features, self.groups.models)
        below, cell = below * ~rows.hidden[features[places], None], np.nonzero(asked)[0]
        counts = BinCounts(
            names=[],
            totals=np.diff(below, prepend=0)[asked][None],
            reach=1.0,
            squared_length=len(self.features) * self.groups.per_row,
            rows=rows,
            features=features[places][cell],
            sets=sets[groups][cell],
            set_sizes=below[cell, -1],
            bins=np.column_stack([edges[:, :-1][asked], edges[:, 1:][asked]]),
        )
        return [counts, Votes(_decimals(rows, self.features))] if self.asks_decimals else [counts]

    def read(self, opened: Floats, known: PublicState) -> tuple[Floats, Floats]:
        _, asked = self._edges()
        counts = np.zeros(asked.shape)
        n_voted = len(self.features) if self.asks_decimals else 0
        counts[asked], votes = in_parts(opened, int(asked.sum()), (n_voted, len(DECIMALS)))
        return counts, votes

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """For each pair of a group and a column, the thresholds and the counts before, between and after them."""
        (edges, asked), (counts, votes) = self._edges(), self.read(opened, known)
        return {
            "columns": self.columns,
            "ks": self.groups.ks,
            "sampled": [rate / WHOLE_RATE for rate in self.rates],
            "cells": np.column_stack(self._pairs()),
            "thresholds": edges[:, 1:-1],
            "bins": np.where(asked, counts, np.nan),
        } | ({"decimals": votes.tolist()} if self.asks_decimals else {})


def count_chunk(
    groups: Groups, owners: Ints, places: Ints, thresholds: Floats, rates: Ints, chunk: Chunk
) -> list[Ints]:
    """For each question, which `owners` and `places` give its group and its feature. Then each group's name."""
    from skmeans_node.compute.kernels.summaries import count_below  # reading a transcript needs no numba
    from skmeans_node.compute.kernels.vector import LANES, aligned_zeros

    (cells, columns), width = chunk.in_place(), thresholds.shape[1]
    shape = len(thresholds), width + -width % (2 * LANES)
    padded, counts = aligned_zeros(shape, np.float64), aligned_zeros(shape, np.int64)
    padded[:, :width] = thresholds
    starts, names = np.searchsorted(owners, np.arange(groups.count + 1)), np.zeros(groups.count, np.int64)
    rates = rates * (np.diff(starts) > 0)
    for part, labels in groups.in_chunk(chunk):
        if rates[part].any():
            rows, names[part] = chunk.sample(labels, rates[part])
            own = labels[rows]
            rows, ends = rows[np.argsort(own.astype(np.int16), kind="stable")], np.cumsum(np.bincount(own))
            count_below(cells, rows, ends, starts[part.start :], columns[places], padded, counts)
    return [counts[:, :width], names]


def _decimals(rows: OwnRows, features: list[int]) -> Bools:
    n_rows = rows.partition.n_rows
    sample = rows.partition.rows_at(np.arange(0, n_rows, max(1, n_rows // _SAMPLED_ROWS)))[:, features]
    sample = np.where(rows.hidden[features], np.nan, sample)[..., None]
    units = np.array([10.0**decimals for decimals in DECIMALS])
    n_off = (np.abs(np.rint(sample * units) / units - sample) > 0).sum(axis=0)
    return np.asarray(n_off <= 1 + _MOST_OFF_GRID * (~np.isnan(sample)).sum(axis=0))
