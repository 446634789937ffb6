"""A site's rows as the models need them. Nothing here leaves the site, and everything here blocks.

A Cox model needs a site's times in order. So the few columns that the models read are gathered at the node, even
from a Dask dataset. Shapes: n rows, c gathered columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from skmeans_node.analyses.outcomes import likelihood
from skmeans_node.analyses.outcomes.design import CodedColumn, Design
from skmeans_node.analyses.outcomes.likelihood import RiskSets
from skmeans_node.analyses.outcomes.terms import RowTerms
from skmeans_node.arrays import Bools, Floats, Ints, Labels
from skmeans_node.compute.scan import Chunk
from skmeans_node.privacy.shared import FAR_NOISE, FarValues, error_share
from skmeans_node.rounds.own_rows import OwnRows

# A covariate is opened only times a row's residual or risk, which hide it too. So its far values get a smaller error.
_OF_COVARIATES = 0.5
_ERROR_SHARE = error_share(_OF_COVARIATES * FAR_NOISE)


@dataclass(frozen=True)
class StepTotals:
    """What a step of a fit adds up over the sites. Shapes: p fitted terms."""

    score: Floats  # (p,)
    information: Floats  # (p, p)
    far_variances: Floats  # (p,): what the errors on far values add to the score
    squares: float  # of a linear model's residuals


@dataclass(frozen=True, repr=False)
class FarCases:
    """A numeric covariate's far values. Its block has them with one secret error, and the score with another.

    A row's residual comes from its true value: an error there would grow exponentially, and decide the estimate.
    """

    rows: Ints
    excess: Floats  # with the block's error
    to_true: Floats  # from the block's value
    to_scored: Floats


@dataclass(frozen=True, repr=False)
class Cases:
    """The rows of one model, in falling order of time if it has one."""

    design: Design
    outcomes: Floats  # (n,): 1 for an event, or a number in its units
    times: Floats  # (n,), or empty
    terms: RowTerms
    far: Mapping[int, FarCases]  # by term, under noise

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets.of(self.terms, self.times, self.outcomes == 1)

    def counts(self) -> Floats:
        """(2, terms): the rows and the events that have each level. A number's term, or outcome, has none."""
        counts = np.zeros((2, self.design.n_terms))
        for block, levels in self.terms.levels:
            counts[0, block] = np.bincount(levels, minlength=len(block))
            if self.design.outcome.levels:
                counts[1, block] = np.bincount(levels, self.outcomes, len(block))
        return counts

    def totals(self, fitted: list[int], coefficients: Floats, *, is_test: bool) -> StepTotals:
        terms, family, of_terms = self.terms, self.design.family, np.zeros(self.design.n_terms)
        of_terms[fitted] = coefficients
        predictor, to_true = terms.predictor(of_terms), np.zeros(len(self.outcomes))
        for term, own in self.far.items():
            to_true[own.rows] += of_terms[term] * own.to_true
        predictor += to_true
        if family == "logistic":
            found = likelihood.logistic(terms, predictor, self.outcomes)
        elif family == "linear":
            found = likelihood.linear(terms, predictor, self.outcomes)
        elif is_test:
            found = likelihood.log_rank(terms, self.risk_sets)
        else:
            found = likelihood.cox(terms, predictor, self.risk_sets)

        score, far_variances = found.score, np.zeros(terms.count)
        for term, own in self.far.items():
            residuals = found.residuals[own.rows]
            score[term] += own.to_scored @ residuals
            far_variances[term] = _ERROR_SHARE * np.square(own.excess * residuals).sum()
        squares = np.square(found.residuals + to_true).sum() if family == "linear" else 0.0
        return StepTotals(
            score[fitted], found.information[np.ix_(fitted, fitted)], far_variances[fitted], float(squares)
        )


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
        self._orders: dict[int, Ints] = {}
        self._levels: dict[int, Any] = {}

    def complete(self, places: Sequence[int]) -> Bools:
        """The rows that have a cluster, and a value in each of those columns."""
        is_complete = self.labels >= 0
        for place in places:
            is_complete &= ~np.isnan(self._cells[place])
        return is_complete if np.count_nonzero(is_complete) >= self.fewest_cases else np.zeros_like(is_complete)

    def count_values(self, place: int, codes: Floats) -> Floats:
        """How many rows with a cluster hold each of those in that column."""
        cells = self._cells[place][self.labels >= 0]
        return np.array([np.count_nonzero(cells == code) for code in codes], np.float64)

    def cases(self, design: Design, dropped: Sequence[int] = ()) -> Cases:
        key = (design.model, design.family, design.outcome.place, *dropped)
        if key not in self._cases:
            rows = self._rows_of(design)
            if dropped:  # without the rows that have one of those levels
                is_dropped = np.isin(range(design.n_terms), dropped).astype(np.float64)
                rows = rows[self.cases(design).terms.predictor(is_dropped) == 0]
            self._cases[key] = self._made(design, rows)
        return self._cases[key]

    def _rows_of(self, design: Design) -> Ints:
        is_complete = self.complete([column.place for column in design.columns])
        if not design.time:
            return np.flatnonzero(is_complete)
        if (place := design.time.place) not in self._orders:
            self._orders[place] = np.argsort(-self._cells[place])
        return self._orders[place][is_complete[self._orders[place]]]

    def _made(self, design: Design, rows: Ints) -> Cases:
        groups = self.labels[rows]
        if design.arm:
            groups = 2 * groups + self._coded(design.arm, rows)[0]
        blocks, far = [groups.astype(np.int8)], dict[int, FarCases]()
        for block, column in zip(design.blocks[1:], design.covariates, strict=True):
            values, own = self._coded(column, rows, _OF_COVARIATES)
            blocks.append(values)
            far |= {block[0]: own} if own else {}
        times = self._cells[design.time.place][rows] if design.time else np.empty(0)
        outcomes = self._coded(design.outcome, rows)[0].astype(np.float64)
        return Cases(design, outcomes, times, RowTerms(design.blocks, blocks), far)

    def _coded(self, column: CodedColumn, rows: Ints, reach: float = 1.0) -> tuple[Any, FarCases | None]:
        cells = self._cells[column.place]
        if column.levels:
            if column.place not in self._levels:
                self._levels[column.place] = np.searchsorted(column.codes, cells).astype(np.int8)
            return self._levels[column.place][rows], None
        cells = cells[rows]
        if self.far_values is None:
            return (cells - column.center) / column.unit, None
        blurring = self.far_values[column.name]
        near, excess = (each[:, 0] / column.unit for each in blurring.parts(cells[:, None], np.array([column.center])))
        far = np.flatnonzero(excess)
        true, (error, other) = excess[far], reach * blurring.errors_of(rows[far])[..., 0]
        near[far] += true * (1 + error)
        return near, FarCases(far, true * (1 + error), -true * error, true * (other - error))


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
