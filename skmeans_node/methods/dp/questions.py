"""The questions that a private job asks about each column alone, and what all of its questions share.

Arrays travel as little-endian float64, in the data's units. Shapes: d features.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.kernels.grids import OCTAVES, OFFSET_WEIGHT, SQUARE_WEIGHT, UNIT, octave_edges, row_weight
from skmeans_node.compute.partition import EXTREME_RANK, Partition
from skmeans_node.features.columns import Layout
from skmeans_node.privacy.dp import PARTS
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, Reading, shaped, unpacked
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.model import Input
from skmeans_node.tables.column import Column

if TYPE_CHECKING:  # reading a transcript needs no compiler
    from skmeans_node.compute.clipped import ClippedRows

_LARGEST_TOTAL = 2.0**80


class BoundedRows(OwnRows):
    """A site's rows as any query sees them, and also cut to their declared bounds."""

    def __init__(self, layout: Layout, columns: Sequence[Column], partition: Partition, clipped: ClippedRows) -> None:
        super().__init__(layout, columns, partition, fewest_values=0, n_extremes=EXTREME_RANK)
        self.clipped = clipped


class PricedQuery(Query[Reading]):
    """It names its own share of the budget, and reads the clipped rows."""

    inputs: list[Input]
    parts: Annotated[int, Field(ge=1, le=PARTS)]

    @property
    def price(self) -> int:
        return self.parts

    def add_up(self, rows: BoundedRows) -> list[tuple[Ints, int]]:
        """For each term: its totals, and the square of the most that one row can add to them."""
        raise NotImplementedError

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        assert isinstance(rows, BoundedRows)
        return [Bounded([], totals[None], UNIT, bound) for totals, bound in self.add_up(rows)]


def plausible(opened: Floats, *shape: int) -> Floats:
    if not (np.abs(opened) < _LARGEST_TOTAL).all():
        raise ProtocolError("the totals cannot be true: they do not fit the question")
    return shaped(opened, *shape)


class WindowSums(PricedQuery[tuple[float, Floats]]):
    """The rows, and for the features asked about their sums within a window and their missing cells."""

    name: Literal["windows"] = "windows"
    asked: list[bool]
    centers: bytes
    radii: bytes

    def add_up(self, rows: BoundedRows) -> list[tuple[Ints, int]]:
        return [
            rows.clipped.marginals(unpacked(self.centers).copy(), unpacked(self.radii).copy(), np.array(self.asked))
        ]

    def read(self, opened: Floats, known: PublicState) -> tuple[float, Floats]:
        """The rows, and (3, d): Σu or a level's count, Σu², and the missing cells of the feature's column."""
        layout, asked = Layout(self.inputs), np.array(self.asked)
        opened = plausible(opened, 1 + 3 * sum(self.asked))
        terms = np.zeros((3, len(asked)))
        terms[:, asked] = opened[1:].reshape(3, -1) / np.array([[OFFSET_WEIGHT], [SQUARE_WEIGHT], [UNIT]])
        for column, block in zip(layout.inputs, layout.blocks, strict=True):
            if column.levels:
                terms[0, block] *= OFFSET_WEIGHT / UNIT
                terms[2, block] = terms[2, block[0]]
        return float(opened[0]) / row_weight(layout.n_cells(asked)), terms

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        layout, (n_rows, (offsets, squares, missing)) = Layout(self.inputs), self.read(opened, known)
        centers, radii, counts = unpacked(self.centers), unpacked(self.radii), n_rows - missing
        sums = counts * centers + radii * offsets
        squares = counts * centers**2 + 2 * centers * radii * offsets + radii**2 * squares
        windows, marks = np.column_stack([centers - radii, centers + radii]), layout.is_one_hot
        sums[marks] = squares[marks] = offsets[marks]
        windows[marks] = 0.0, 1.0
        shown = [feature for feature in layout.shown_order if self.asked[feature]]
        return {
            "phase": "moments",
            "budget_share": self.parts / PARTS,
            "columns": [layout.names[feature] for feature in shown],
            "rows": n_rows,
            "windows": windows[shown].tolist(),
            "counts": counts[shown].tolist(),
            "sums": sums[shown].tolist(),
            "squares": squares[shown].tolist(),
        }


class DistanceCounts(PricedQuery[Floats]):
    """For the features asked about, how many values lie in each octave of distance from a centre."""

    name: Literal["distances"] = "distances"
    asked: list[bool]
    centers: bytes
    radii: bytes  # the edge of the outermost octave

    def add_up(self, rows: BoundedRows) -> list[tuple[Ints, int]]:
        return [rows.clipped.octaves(unpacked(self.centers), unpacked(self.radii), np.array(self.asked))]

    def read(self, opened: Floats, known: PublicState) -> Floats:
        counts = np.zeros((len(self.asked), OCTAVES))
        counts[self.asked] = plausible(opened, sum(self.asked), OCTAVES)
        return counts

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        layout = Layout(self.inputs)
        shown = [feature for feature in layout.shown_order if self.asked[feature]]
        return {
            "budget_share": self.parts / PARTS,
            "columns": [layout.names[feature] for feature in shown],
            "from": unpacked(self.centers)[shown].tolist(),
            "distances": octave_edges(unpacked(self.radii))[shown].tolist(),
            "counts": self.read(opened, known)[shown].tolist(),
        }
