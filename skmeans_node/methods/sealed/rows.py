"""Rows on shares, and their distances from centres on shares. It does not matter who knows the rows, if anyone.

A missing cell is a zero, and its column has a line of flags that says so. Over a row's present cells,
|x − c|² is |x|² − 2x·c + flags·c², so gaps cost one more product, and only in the columns that have them.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.mpc.arithmetic import first_least
from skmeans_node.mpc.engine import Engine, Holdings, Matrix
from skmeans_node.mpc.shares import Bits, Shares, low_bits, spans
from skmeans_node.mpc.streams import together

CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class SharedRows:
    values: Shares  # (d + 1, n): the cells in steps of the grid, then each row's squared length
    flags: Shares  # (g + 1, n): 1 for a present cell, then 1 for a row that has any
    squares: Shares  # (d,): each feature's Σx²
    counted_by: Ints  # (d,), public: each feature's line of flags, which is the last if it has no gaps
    value_bits: int  # a cell is within ±2^value_bits
    holdings: Holdings | None = None


@dataclass(frozen=True)
class LoadedRows:
    """The rows are in chunks, so that the memory for distances is bounded."""

    engine: Engine
    chunks: list[Matrix]
    lengths: list[Shares]  # of each chunk's rows, squared
    takes_part: Bits  # (n,)
    squares: Shares
    n_rows: int
    n_gapped: int
    counted_by: Ints
    value_bits: int

    @classmethod
    async def of(cls, engine: Engine, rows: SharedRows, n_centers: int) -> "LoadedRows":
        values, flags, holdings = rows.values, rows.flags, rows.holdings
        cuts = spans(values.shape[1], max(n_centers, len(values) - 1), CHUNK_VALUES)
        chunks = [await engine.load(values[:, cut], flags[:, cut], holdings and holdings.of_items(cut)) for cut in cuts]
        lengths = [values[-1, cut].copy() for cut in cuts]
        shapes = values.shape[1], len(flags) - 1, rows.counted_by, rows.value_bits
        return cls(engine, chunks, lengths, low_bits(flags[-1]), rows.squares, *shapes)

    async def scores(self, chunk: Matrix, centers: Shares, *, less_first: bool = False) -> Shares:
        """(k, s, rows): |x − c|² less |x|². Taking away the first centre's score too saves its product."""
        k, s, d = centers.shape
        weights = centers[1:] - centers[0] if less_first else centers
        # A bit to spare for a centre that noise or a move has carried past the edge, and one for a difference.
        times = chunk.times(weights.reshape(-1, d), self.value_bits + 1 + less_first)
        squares, products = await together(self.engine.multiply(centers, centers), times)
        by_flags = np.zeros((len(weights) * s, self.n_gapped + 1), np.uint64)
        np.add.at(by_flags.T, self.counted_by, (squares[1:] - squares[0] if less_first else squares).reshape(-1, d).T)
        scores = np.zeros((k * s, products.shape[1]), np.uint64)
        own = scores[-len(products) :]
        np.subtract(by_flags[:, -1:], np.left_shift(products, 1, out=products), out=own)
        if self.n_gapped:
            own += await chunk.flags_times(by_flags[:, :-1])
        return scores.reshape(k, s, -1)

    async def nearest(self, chunk: Matrix, centers: Shares) -> Bits:
        """(k, s, rows): marks each row's nearest centre, and the first of equals."""
        return await first_least(self.engine, await self.scores(chunk, centers, less_first=len(centers) > 1))

    async def totals(self, centers: Shares) -> tuple[Shares, Shares, Shares]:
        """Over each centre's nearest rows: the sums (k, s, d), squared lengths (k, s) and counts (k, s, g + 1)."""
        k, s, d = centers.shape
        totals = np.zeros((k, s, d + self.n_gapped + 2), np.uint64)
        for chunk in self.chunks:
            totals += (await chunk.totals((await self.nearest(chunk, centers)).reshape(k * s, -1))).reshape(k, s, -1)
        return totals[..., :d], totals[..., d], totals[..., d + 1 :]
