"""The rounds that count each model's rows and events, and that take a step of Newton's method for each.

All models of a job share their rounds. Shapes: k clusters, t terms of a model, p of them fitted, j intervals.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from skmeans_node.analyses.outcomes.cases import StepTotals, case_rows
from skmeans_node.analyses.outcomes.curves import interval_counts, interval_noise
from skmeans_node.analyses.outcomes.design import Design
from skmeans_node.arrays import Floats
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, unpacked
from skmeans_node.rounds.terms import Draw, Shared, Term
from skmeans_node.spec.wire import Message, digest, encode
from skmeans_node.stats.row_sets import by_cluster

INFORMATION_REACH = 1.25  # times what an average row adds to a term's information
_LEAST_RESIDUAL_REACH = 0.4
_SQUARE_REACH = 0.75  # in a numeric outcome's units, squared


@dataclass(frozen=True)
class CountsReading:
    sizes: Floats  # (k,)
    by_design: list[Floats]  # each (2, t): rows, and events
    histogram: Floats  # of the times


class OutcomeCounts(Query[CountsReading]):
    name: Literal["outcome counts"] = "outcome counts"
    stage = "outcomes"
    designs: list[Design]
    rungs: bytes  # for a histogram of the first design's times; empty if it has none

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        own, first, rungs = case_rows(rows), self.designs[0], unpacked(self.rungs)
        sizes = np.bincount(own.labels + 1, minlength=first.k + 1)[1:]
        counts = [own.cases(design).counts() for design in self.designs]
        histogram = np.bincount(rungs.searchsorted(own.cases(first).times, side="right"), minlength=len(rungs) + 1)

        def add_up(draw: Draw) -> Floats:
            whole = first.rows.model_copy(update={"own": first.rows.whole})
            parts = [sizes + by_cluster(whole.count_draws(draw))]
            for design, true in zip(self.designs, counts, strict=True):
                of_rows = design.row_noise(draw)[:-1]
                of_events = of_rows / 2 + design.outcome_noise(draw)[:-1]
                noise = np.zeros_like(true)
                for block in design.level_blocks:  # a draw that is added to a known zero would be given away
                    noise[:, block] = of_rows[block], of_events[block] * bool(design.outcome.levels)
                parts.append((true + noise).ravel())
            label = first.time.label if first.time else ""
            parts.append(histogram + first.rows.all_rows.series(draw, len(histogram), "times", label, self.rungs)[0])
            return np.concatenate(parts)

        return [Shared(add_up)]

    def read(self, opened: Floats, known: PublicState) -> CountsReading:
        shapes = [(2, design.n_terms) for design in self.designs]
        sizes, *counts, histogram = in_parts(opened, self.designs[0].k, *shapes, len(self.rungs) // 8 + 1)
        return CountsReading(sizes, counts, histogram)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        found = self.read(opened, known)
        by_design = zip(self.designs, found.by_design, strict=True)
        regressions = [_named(design) | {"rows": rows, "events": events} for design, (rows, events) in by_design]
        times = {"times": unpacked(self.rungs), "time_counts": found.histogram} if self.rungs else {}
        return {"sizes": found.sizes, "regressions": regressions} | times


class AskedFit(Message):
    design: Design
    fitted: list[int]  # terms
    dropped: list[int]  # terms whose rows are left out
    coefficients: bytes  # (p,)
    is_test: bool  # of the groups at no effect: the log-rank test, or a score test
    shares: bytes  # (t,): each level's share of the information, by the public counts
    weight: float  # the information of an average row

    @property
    def n_totals(self) -> int:
        p = len(self.fitted)
        return p * (p + 3) // 2 + len(self._numbers) + (self.design.family == "linear")

    @property
    def _numbers(self) -> list[int]:
        """The places of the numeric covariates among the fitted terms."""
        levels = {term for block in self.design.level_blocks for term in block}
        return [at for at, term in enumerate(self.fitted) if term not in levels]

    @property
    def residual_reach(self) -> float:
        """A row's expected outcome tells of its covariates and its time, so a score has more noise than a count."""
        return max(_LEAST_RESIDUAL_REACH, self.weight if self.design.time else 0.0)

    def centered(self, noise: Floats) -> Floats:
        """From noise on each term's outcomes and on all (t + 1, ...), to noise on the score (p, ...)."""
        return np.asarray((noise[:-1] - np.multiply.outer(unpacked(self.shares), noise[-1]))[self.fitted])

    @property
    def centering(self) -> Floats:
        """(p, t): it takes from each level the mean of its block, since a row has one level of each."""
        matrix = np.eye(self.design.n_terms)
        for block in self.design.level_blocks:
            kept = [term for term in block if term not in self.dropped]
            matrix[np.ix_(kept, kept)] -= 1 / max(len(kept), 1)
        return matrix[self.fitted]

    def noised(self, true: StepTotals, draw: Draw) -> Floats:
        """The events have the noise of their counts. Of all other noise, half lasts from step to step.

        So averaging the steps gains little, and their differences are not exact either. The information's noise is
        centred like the information itself, or it would add up in the levels that have no term of their own.
        """
        design, upper = self.design, np.triu_indices(len(self.fitted))
        fresh = digest(encode(self)).hex()
        lasting = digest(encode(self.model_copy(update={"coefficients": b""}))).hex()
        other_rows = [str(self.dropped)] if any(term >= design.n_groups for term in self.dropped) else []
        residuals = (design.outcome_noise(draw, lasting) + design.outcome_noise(draw, fresh, "step")) / math.sqrt(2)
        score = true.score + self.centered(design.outcome_noise(draw, *other_rows) + self.residual_reach * residuals)
        t, centering = design.n_terms, self.centering
        count = t * t + len(self._numbers) + 1
        others = (draw(digest("information", lasting), count) + draw(digest("step", fresh), count)) / math.sqrt(2)
        square, far = np.split(INFORMATION_REACH * self.weight * others[1:], [t * t])
        square = np.triu(square.reshape(t, t)) + np.triu(square.reshape(t, t), 1).T
        information = (true.information + centering @ square @ centering.T)[upper]
        squares = true.squares + _SQUARE_REACH * others[0]
        return np.concatenate([score, information, true.far_variances[self._numbers] + far, [squares]])[: self.n_totals]

    def unpack(self, totals: Floats) -> StepTotals:
        p, upper = len(self.fitted), np.triu_indices(len(self.fitted))
        score, triangle, far, squares = np.split(totals, np.cumsum([p, len(upper[0]), len(self._numbers)]))
        information, far_variances = np.zeros((p, p)), np.zeros(p)
        information[upper] = information.T[upper] = triangle
        far_variances[self._numbers] = far
        return StepTotals(score, information, far_variances, float(squares.sum()))


class AskedCurves(Message):
    design: Design
    ends: bytes  # of the intervals


class OutcomeStep(Query[tuple[list[StepTotals], Floats]]):
    """It reads as each fit's pooled totals, and the counts (2, k, j) for the curves."""

    name: Literal["outcome step"] = "outcome step"
    stage = "outcomes"
    fits: list[AskedFit]
    curves: AskedCurves | None

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        own, curves = case_rows(rows), self.curves
        true = [
            own.cases(fit.design, fit.dropped).totals(fit.fitted, unpacked(fit.coefficients), is_test=fit.is_test)
            for fit in self.fits
        ]

        def add_up(draw: Draw) -> Floats:
            parts = [fit.noised(each, draw) for fit, each in zip(self.fits, true, strict=True)]
            if curves:
                ends = unpacked(curves.ends)
                counts = interval_counts(own.cases(curves.design), ends)
                parts.append((counts + interval_noise(curves.design, ends, draw)).ravel())
            return np.concatenate(parts)

        return [Shared(add_up)]

    def read(self, opened: Floats, known: PublicState) -> tuple[list[StepTotals], Floats]:
        shape = (2, self.curves.design.k, len(self.curves.ends) // 8 + 1) if self.curves else (2, 0, 0)
        *totals, counts = in_parts(opened, *(fit.n_totals for fit in self.fits), shape)
        return [fit.unpack(own) for fit, own in zip(self.fits, totals, strict=True)], counts

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        found, (events, censored) = self.read(opened, known)
        regressions = [
            _named(fit.design)
            | {"terms": fit.fitted, "is_test": fit.is_test, "coefficients": unpacked(fit.coefficients)}
            | {"score": own.score, "information": own.information, "squared_residuals": own.squares}
            | {"far_variances": own.far_variances}
            for fit, own in zip(self.fits, found, strict=True)
        ]
        curves = {"times": unpacked(self.curves.ends), "events": events, "censored": censored} if self.curves else {}
        return {"regressions": regressions} | curves


def _named(design: Design) -> dict[str, Any]:
    return {"family": design.family, "model": design.model, "columns": [column.name for column in design.columns]}
