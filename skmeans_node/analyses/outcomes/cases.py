"""A site's rows as the models need them. Nothing here leaves the site, and everything here blocks.

A Cox model needs a site's times in order. So the few columns that the models read are gathered at the node, even
from a Dask dataset. Shapes: n rows, c gathered columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from skmeans_node.analyses.outcomes.design import CodedColumn, Design
from skmeans_node.analyses.outcomes.likelihood import RiskSets
from skmeans_node.arrays import Bools, Floats, Labels
from skmeans_node.compute.scan import Chunk
from skmeans_node.privacy.shared import FarValues
from skmeans_node.rounds.own_rows import OwnRows


@dataclass(frozen=True, repr=False)
class Cases:
    """The rows of one model, in falling order of time if it has one."""

    design: Design
    outcomes: Floats  # (n,): 1 for an event, or a number in its units
    times: Floats  # (n,), or empty
    blocks: list[Any]  # for each block of terms, (n,): which of them a row has, or its number

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets.of(self.times, self.outcomes == 1)

    def terms(self, wanted: Sequence[int]) -> Floats:
        """(wanted, n)."""
        places = [(number, at) for number, block in enumerate(self.design.blocks) for at in range(len(block))]
        terms = np.empty((len(wanted), len(self.outcomes)))
        for line, (number, at) in zip(terms, (places[term] for term in wanted), strict=True):
            values = self.blocks[number]
            line[:] = values if values.dtype.kind == "f" else values == at
        return terms

    def counts(self) -> Floats:
        """(2, terms): the rows and the events that have each level. A number's term, or outcome, has none."""
        counts = np.zeros((2, self.design.n_terms))
        for block, values in zip(self.design.blocks, self.blocks, strict=True):
            if values.dtype.kind != "f":
                counts[0, block] = np.bincount(values, minlength=len(block))
                if self.design.outcome.levels:
                    counts[1, block] = np.bincount(values, self.outcomes, len(block))
        return counts

    def without(self, dropped: Sequence[int]) -> "Cases":
        """Without the rows that have one of those levels."""
        kept = ~self.terms(dropped).any(axis=0)
        times = self.times[kept] if len(self.times) else self.times
        return Cases(self.design, self.outcomes[kept], times, [values[kept] for values in self.blocks])


class CaseRows(OwnRows):
    labels: Labels  # (n,), once `gather` has run
    fewest_cases = 1  # with fewer rows in a model, the site takes part with none
    far_values: Mapping[str, FarValues] | None = None  # under noise, by numeric column

    def gather(self, centers: Floats, fewest_cases: int) -> None:
        layout, self.fewest_cases = self.layout, fewest_cases
        places = {name: at for at, name in enumerate(layout.names)}
        features = [places[name] for column in layout.inputs for name in column.feature_names]
        work = partial(_gather_chunk, [len(column.levels) for column in layout.inputs])
        labels, cells = self.scan(work, features, [centers])
        self.labels, self._cells = np.concatenate(labels), np.concatenate(cells, axis=1)
        self._cells[self.hidden[[block[0] for block in layout.blocks]]] = np.nan
        self._cases: dict[tuple[int | str, ...], Cases] = {}
        self._orders: dict[int, Any] = {}

    def complete(self, places: Sequence[int]) -> Bools:
        """The rows that have a cluster, and a value in each of those columns."""
        is_complete = self.labels >= 0
        for place in places:
            is_complete &= ~np.isnan(self._cells[place])
        return is_complete if np.count_nonzero(is_complete) >= self.fewest_cases else np.zeros_like(is_complete)

    def cases(self, design: Design, dropped: Sequence[int] = ()) -> Cases:
        key = (design.model, design.family, design.outcome.place, *dropped)
        if key not in self._cases:
            self._cases[key] = self.cases(design).without(dropped) if dropped else self._made(design)
        return self._cases[key]

    def _made(self, design: Design) -> Cases:
        is_complete = self.complete([column.place for column in design.columns])
        rows, times = np.flatnonzero(is_complete), np.empty(0)
        if design.time:
            if (place := design.time.place) not in self._orders:
                self._orders[place] = np.argsort(-self._cells[place])
            rows = self._orders[place][is_complete[self._orders[place]]]
            times = self._cells[place][rows]
        groups = self.labels[rows]
        if design.arm:
            groups = 2 * groups + self._coded(design.arm)[rows]
        blocks = [groups.astype(np.int8), *(self._coded(column)[rows] for column in design.covariates)]
        return Cases(design, self._coded(design.outcome)[rows].astype(np.float64), times, blocks)

    def _coded(self, column: CodedColumn) -> Any:
        """Whatever it gives for a gap is never used."""
        cells = self._cells[column.place]
        if column.levels:
            return np.searchsorted(column.codes, cells).astype(np.int8)
        if self.far_values is None:
            return (cells - column.center) / column.unit
        return self.far_values[column.name].offsets(cells[:, None], np.array([column.center]), 0)[0][:, 0] / column.unit


def case_rows(rows: OwnRows) -> CaseRows:
    assert isinstance(rows, CaseRows)
    return rows


def _gather_chunk(n_levels: list[int], chunk: Chunk) -> list[Any]:
    """A category becomes the number of its level, in the order that the sites agreed."""
    cells, first = np.empty((len(n_levels), len(chunk.stored))), 0
    for line, count in zip(cells, n_levels, strict=True):
        own = chunk.features[first : first + (count or 1)]
        line[:] = chunk.stored[:, own[0].index]
        if count:
            numbers = np.append(np.argsort([feature.level or 0 for feature in own]), np.nan)
            line[:] = numbers[np.nan_to_num(line, nan=count).astype(np.int64)]
        first += len(own)
    return [[chunk.labels[0]], [cells]]
