"""One model's fit by Newton's method, from pooled totals.

Every site takes these steps for itself and must get the same bits, so there is no library algebra here.
Shapes: t terms, p of them fitted.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.analyses.outcomes.cases import StepTotals
from skmeans_node.analyses.outcomes.design import Design
from skmeans_node.analyses.outcomes.queries import INFORMATION_REACH, AskedFit
from skmeans_node.arrays import Floats, exact_sum, ordered_sum
from skmeans_node.features import portable
from skmeans_node.rounds.query import packed
from skmeans_node.spec.model import SMALLEST_SHOWN

MOST_STEPS = 15
_PATIENT_STEPS = 6  # after so many, the steps must shrink
_LONGEST_STEP = 2.0
_LARGEST_COEFFICIENT = 10.0  # a ratio of 22,000
_EXACT_STEP = 2e-6
_OF_SAMPLING, _OF_NOISE = 0.25, 1.2  # standard errors in a last step under noise, which never comes to rest
_GRAIN = 2.0**-30  # a question keys its noise, so it must not show the last bits, in which processors differ
_OVERSHOT = 0.5  # of the slope at a step's start
_FAINTEST_PIVOT, _FAINTEST_SHARE = 1e-6, 1e-9
_CLEAR_AT_FIRST, _CLEAR_LATER = 3.0, 1.5  # standard deviations of the noise in a pivot
_INVOLVED = 0.1  # of a collinear term's spread, for another to have a part in it

_COLLINEAR = "it cannot be told apart from other terms of the model (they are collinear{})"
_CONSTANT = "it hardly varies within the sites{}"


@dataclass(frozen=True)
class Inverse:
    matrix: Floats  # (p, p), with zeros for the weak terms
    weak: dict[int, list[int]]  # each term that adds nothing to the earlier ones, and those that it repeats


def inverse_of(information: Floats, noise: float, centering: Floats) -> Inverse:
    """By the sweep operator. A pivot must stand clear of `noise`, times the squared length of its contrast."""
    swept, done, weak = information.copy(), list[int](), {}
    spreads = np.sqrt(np.abs(np.diag(information)))
    for at in range(len(swept)):
        pivot, on_earlier = float(swept[at, at]), swept[done, at]
        least = max(_FAINTEST_PIVOT, _FAINTEST_SHARE * information[at, at])
        contrast = centering[at] - product(on_earlier[None], centering[done])[0] if done else centering[at]
        if pivot <= max(least, noise * _dot(contrast, contrast)):
            is_involved = np.abs(on_earlier) * spreads[done] > _INVOLVED * spreads[at]
            weak[at] = np.array(done, int)[is_involved].tolist() if information[at, at] > max(least, noise) else []
            continue
        column = swept[:, at].copy()
        swept -= np.outer(column, column) / pivot
        swept[:, at] = swept[at] = column / pivot
        swept[at, at] = -1 / pivot
        done.append(at)
    swept[list(weak)] = swept[:, list(weak)] = 0.0
    return Inverse(-swept, weak)


def product(left: Floats, right: Floats) -> Floats:
    return ordered_sum(left[:, :, None] * right[None], axis=1)


def _dot(one: Floats, other: Floats) -> float:
    return exact_sum(one * other)


class NewtonFit:
    def __init__(self, design: Design, counts: Floats, noise: float, *, is_test: bool = False) -> None:
        """`counts` (2, t) are the terms' rows and events, and `noise` is that in a count."""
        self.design, self.noise, self.is_test = design, noise, is_test
        rows, events = np.maximum(counts, 0.0)
        self._n_rows, n_events = (max(float(ordered_sum(each[: design.n_groups])), 1.0) for each in (rows, events))
        rate = min(n_events / self._n_rows, 1.0)
        information = {"cox": events, "logistic": events * (1 - events / np.maximum(rows, 1)), "linear": rows}
        self._weight = {"cox": rate, "logistic": rate * (1 - rate), "linear": 1.0}[design.family]

        # A level with no events has an infinite coefficient, which comes to the same as leaving out its rows.
        self.telling = rows if is_test else telling_counts(design, rows, events)
        is_dropped = self.telling < (SMALLEST_SHOWN - 0.5 if noise else 0.5)
        self.dropped = [term for block in design.level_blocks for term in block if is_dropped[term]]
        weights = np.maximum(rows if is_test else information[design.family], 0.0) * ~is_dropped
        self._shares = weights / max(float(ordered_sum(weights[: design.n_groups])), 1.0)
        anchors = [block[int(weights[block].argmax())] for block in design.level_blocks]
        self.fitted = [term for term in range(design.n_terms) if term not in (*anchors, *self.dropped)]

        self.coefficients = np.zeros(design.n_terms)
        if design.outcome.levels and not is_test:
            crude = portable.log((events + 0.5) / (np.maximum(rows if design.time else rows - events, 0) + 0.5))
            groups = [term for term in self.fitted if term < design.n_groups]
            self.coefficients[groups] = (crude - crude[anchors[0]])[groups]
        self.unclear: dict[int, str] = {}  # terms whose coefficients mean nothing, and why
        self.has_failed, self.is_moving = False, bool(self.fitted)
        self.sampling, self.of_noise = np.zeros((2, design.n_terms, design.n_terms))
        self.squares = 0.0
        self.test: tuple[float, int] | None = None  # χ² and its degrees of freedom
        self._lengths: list[float] = []
        self._last: tuple[Floats, float] | None = None  # the step that led here, and the slope at its start

    def asked(self) -> AskedFit:
        return AskedFit(
            design=self.design,
            fitted=list(self.fitted),
            dropped=self.dropped,
            coefficients=packed(np.rint(self.coefficients[self.fitted] / _GRAIN) * _GRAIN),
            is_test=self.is_test,
            shares=packed(self._shares),
            weight=self._weight,
        )

    def take(self, found: StepTotals) -> None:
        """The pooled answer to `asked`."""
        if self._steps_back(found.score):
            return
        asked, is_first = self.asked(), not self._lengths
        loads = asked.centered(self.design.spread(np.eye(self.design.n_draws)))
        in_score = product(loads, loads.T) * self.noise**2 * (1 + asked.residual_reach**2)
        in_information = self.noise * INFORMATION_REACH * self._weight
        if self.is_test:
            inverse, self.is_moving = inverse_of(found.information + in_score, 0.0, asked.centering), False
            statistic = _dot(found.score, product(inverse.matrix, found.score[:, None])[:, 0])
            self.test = statistic, len(self.fitted) - len(inverse.weak)
            return
        clear = in_information * (_CLEAR_AT_FIRST if is_first else _CLEAR_LATER)
        inverse = inverse_of(found.information, clear, asked.centering)
        step, pairs = product(inverse.matrix, found.score[:, None])[:, 0], np.ix_(self.fitted, self.fitted)
        self.sampling[pairs] = inverse.matrix
        self.of_noise[pairs] = product(product(inverse.matrix, in_score), inverse.matrix)
        self.squares = found.squares - _dot(step, found.score)
        self._move(step, found.score)
        # The errors on far values last, so they widen the intervals but are no reason to stop sooner.
        far = np.where(found.far_variances > _CLEAR_LATER * in_information, found.far_variances, 0.0)
        self.of_noise[pairs] += product(inverse.matrix * far, inverse.matrix)
        if is_first:
            self._set_aside(inverse.weak)
        elif inverse.weak:
            self.has_failed, self.is_moving = True, False

    def _steps_back(self, score: Floats) -> bool:
        """Far values can make a step overshoot. The slopes at its two ends then tell where the summit lay."""
        last, self._last = self._last, None
        if last is None or len(self._lengths) >= MOST_STEPS - 1:
            return False
        step, slope = last
        if (now := _dot(step[self.fitted], score)) >= -_OVERSHOT * slope - 1:
            return False
        self.coefficients -= step * now / (now - slope)
        self._lengths.append(self._lengths[-1])
        return True

    def _move(self, step: Floats, score: Floats) -> None:
        length, lengths = float(np.abs(step).max()), self._lengths
        is_linear = self.design.family == "linear"
        sampling = self.sampling * (self.squares / self._n_rows if is_linear else 1.0)
        of_sampling, of_noise = (np.sqrt(np.abs(np.diag(each)))[self.fitted] for each in (sampling, self.of_noise))
        short = _OF_SAMPLING * of_sampling + _OF_NOISE * of_noise if self.noise else _EXACT_STEP
        is_settled = bool((np.abs(step) <= short).all())
        if is_linear:  # a second step measures the residuals, and any further ones mend the noise in the information
            self.coefficients[self.fitted] += step
            lengths.append(length)
            self.is_moving = len(lengths) < (_PATIENT_STEPS if self.noise and not is_settled else 2)
            return
        whole = np.zeros(self.design.n_terms)
        whole[self.fitted] = step * _LONGEST_STEP / max(length, _LONGEST_STEP)
        self.coefficients += whole
        self._last = whole, _dot(whole[self.fitted], score)
        is_stuck = len(lengths) >= _PATIENT_STEPS and length > 0.9 * max(lengths[-2:])
        lengths.append(length)
        is_vast = float(np.abs(self.coefficients).max()) > _LARGEST_COEFFICIENT
        self.has_failed = is_vast or (not is_settled and (is_stuck or len(lengths) >= MOST_STEPS))
        self.is_moving = not (is_settled or self.has_failed)

    def _set_aside(self, weak: dict[int, list[int]]) -> None:
        """The model goes on without them. The terms that they repeat then stand for both, so are not shown either."""
        collinear = _COLLINEAR.format(", or differ by less than the noise" if self.noise else "")
        constant = _CONSTANT.format(", or has too few rows for the noise" if self.noise else "")
        for at, repeated in weak.items():
            for place in (at, *repeated):
                self.unclear[self.fitted[place]] = collinear if repeated else constant
            self.coefficients[self.fitted[at]] = 0.0
        self.fitted = [term for at, term in enumerate(self.fitted) if at not in weak]
        self.is_moving = bool(self.fitted) and (self.is_moving or bool(weak))


def telling_counts(design: Design, rows: Floats, events: Floats) -> Floats:
    """What a model learns from: events, the rarer of two outcomes, or rows."""
    return {"cox": events, "logistic": np.minimum(events, rows - events), "linear": rows}[design.family]
