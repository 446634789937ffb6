"""The outcomes as model.json stores them, and the effects, intervals and tests that follow from that.

A regression keeps its coefficients and their covariance, so any cluster can serve as the reference afterwards.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from skmeans_node.analyses.outcomes.design import ModelName
from skmeans_node.arrays import Floats
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import Message, Text

NAME = "outcomes"
Measure = Literal["hazard ratio", "odds ratio", "difference"]

_WIDEST_ERROR = 2.5  # of a log ratio; the interval would span more than four powers of ten
_TOO_WIDE = "its interval is too wide to mean anything"


class Curve(Message):
    """Each list has an entry for the first so many of the times. They are empty for too few rows."""

    at_risk: list[int]
    survival: list[float]
    low: list[float]
    high: list[float]
    is_mostly_noise: list[bool]


class Survival(Message):
    time: Text
    unit: Text | None
    times: list[float]  # from 0
    curves: list[Curve]  # for each cluster, and last for all rows


class Counted(Message):
    """A count of 1 to 4, or one that noise may have made of that, is None."""

    n: int | None
    events: int | None


class ModelTerm(Counted):
    withheld: Text | None  # the reason
    is_estimated: bool  # an exact estimate that rests on few events is withheld, but counts in a joint test


class Covariate(Message):
    name: Text
    levels: list[Text]
    terms: list[int]
    step: float  # of a number: people are shown the effect of so many units


class ScoreTest(Message):
    statistic: float
    degrees: int


class Regression(Message):
    """Its first terms are the clusters or, with a treatment, each cluster's two arms."""

    outcome: Text
    event: Text | None  # the value that counts as one
    model: ModelName
    measure: Measure
    fences: list[float] | None  # a numeric outcome's values count as no further out
    treatment: Covariate | None
    covariates: list[Covariate]
    withheld: Text | None  # the reason why it has no estimates
    whole: Counted | None
    clusters: list[Counted]
    n_lost: int | None  # rows, to gaps; None for a few
    terms: list[ModelTerm]
    coefficients: list[float]  # in the data's units
    sampling_covariance: list[list[float]]
    noise_covariance: list[list[float]]
    residual_degrees: int | None  # of a linear model
    score_test: ScoreTest | None  # for survival, the log-rank test


class OutcomeResult(Message):
    clusters: list[int]  # the place of each cluster in the lists below, which --like does not reorder
    regressions: list[Regression]
    survival: Survival | None


def outcomes_in(model: Model) -> OutcomeResult | None:
    stored = model.analyses.get(NAME, {}).get("result")
    return None if stored is None else OutcomeResult.model_validate(stored)


@dataclass(frozen=True)
class Effect:
    """A line of outcomes.csv. The reference of a comparison, and a joint test, have no estimate."""

    term: str
    level: str | None
    cluster: int | Literal["all"] | None
    counted: Counted | None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    step: float = 1.0  # the units of a number that it is for
    is_reference: bool = False
    is_mostly_noise: bool = False
    remark: str | None = None  # why it is withheld, or which test it is


def effects_of(regression: Regression, clusters: Sequence[int], *, for_people: bool = False) -> list[Effect]:
    """For people, a number's effect is for a step that suits its spread, and a withheld cluster is no reference."""
    if regression.withheld:
        term = regression.treatment.name if regression.treatment else "cluster"
        return [Effect(term, None, "all", regression.whole, remark=regression.withheld)]
    contrasts = _Contrasts(regression)
    if regression.treatment:
        return list(_of_treatment(contrasts, regression.treatment, clusters))
    return [*_of_clusters(contrasts, clusters, for_people), *_of_covariates(contrasts, for_people)]


class _Contrasts:
    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.unit = np.eye(len(regression.terms))
        self._coefficients = np.array(regression.coefficients)
        self._sampling, self._noise = np.array(regression.sampling_covariance), np.array(regression.noise_covariance)

    def withheld(self, weights: Floats) -> str | None:
        return next(filter(None, (self.regression.terms[at].withheld for at in np.flatnonzero(weights))), None)

    def estimated(self, effect: Effect, weights: Floats, other: str = "") -> Effect:
        """`other` names what it is compared with, which has the negative weight."""
        from scipy.special import stdtr, stdtrit  # slow to import, and a node needs neither

        if reason := self.withheld(np.maximum(weights, 0)):
            return replace(effect, remark=reason)
        if reason := self.withheld(weights):
            return replace(effect, remark=f"{other} is withheld" if other else reason)
        sampling, noise = (float(weights @ each @ weights) for each in (self._sampling, self._noise))
        value, error = float(weights @ self._coefficients), math.sqrt(sampling + noise)
        degrees = self.regression.residual_degrees or math.inf
        is_ratio, reach = self.regression.measure != "difference", float(stdtrit(degrees, 0.975)) * error
        ends = value, value - reach, value + reach
        if is_ratio and (
            max(map(abs, ends)) > 700 or (error > _WIDEST_ERROR and (other or effect.cluster is not None))
        ):
            return replace(effect, remark=_TOO_WIDE)
        estimate, low, high = map(math.exp if is_ratio else float, ends)
        p = 2 * float(stdtr(degrees, -abs(value) / error))
        return replace(effect, estimate=estimate, low=low, high=high, p=p, is_mostly_noise=noise > sampling)

    def tested(self, effect: Effect, alike: Sequence[Floats], name: str) -> Effect:
        """Wald's test that all of these contrasts are equal. It leaves out those that have no estimate."""
        from scipy.special import chdtrc, fdtrc

        lacking = [not term.is_estimated for term in self.regression.terms]
        known = np.array([weights for weights in alike if not weights[lacking].any()])
        if len(known) < 2:
            return replace(effect, remark="fewer than two clusters have an estimate")
        differences, count = known[1:] - known[0], len(known) - 1
        values, degrees = differences @ self._coefficients, self.regression.residual_degrees
        sampling, noise = (differences @ each @ differences.T for each in (self._sampling, self._noise))
        statistic = float(values @ np.linalg.solve(sampling + noise, values))
        p = fdtrc(count, degrees, statistic / count) if degrees else chdtrc(count, statistic)
        remark = name + _of_some(len(known), len(alike))
        return replace(effect, p=float(p), remark=remark, is_mostly_noise=bool(noise.trace() > sampling.trace()))


def _of_some(n_tested: int, k: int) -> str:
    return f", of {n_tested} of the {k} clusters" if n_tested < k else ""


def _of_clusters(contrasts: _Contrasts, clusters: Sequence[int], for_people: bool) -> Iterator[Effect]:
    from scipy.special import chdtrc

    regression, unit, first = contrasts.regression, contrasts.unit, clusters[0]
    if for_people:
        first = next((at for at in clusters if not regression.terms[at].withheld), first)
    joint = Effect("cluster", None, "all", regression.whole)
    if len(clusters) == 1:
        yield joint
        return
    for number, at in enumerate(clusters):
        effect = Effect("cluster", None, number, regression.clusters[at])
        if at != first:
            yield contrasts.estimated(effect, unit[at] - unit[first], "cluster 0")
        else:
            reason = regression.terms[at].withheld
            yield replace(effect, is_reference=not reason, remark=reason)
    if (test := regression.score_test) and test.degrees:
        name = "log-rank test" if regression.measure == "hazard ratio" else "score test"
        p = float(chdtrc(test.degrees, test.statistic))
        yield replace(joint, p=p, remark=name + _of_some(test.degrees + 1, len(clusters)))
    else:
        yield contrasts.tested(
            joint, list(unit[list(clusters)]), "F test" if regression.residual_degrees else "Wald test"
        )


def _of_covariates(contrasts: _Contrasts, for_people: bool) -> Iterator[Effect]:
    """A level is compared with the first one that is not withheld."""
    regression, unit = contrasts.regression, contrasts.unit
    for column in regression.covariates:
        if not column.levels:
            effect = Effect(column.name, None, None, regression.whole, step=column.step if for_people else 1.0)
            yield contrasts.estimated(effect, effect.step * unit[column.terms[0]])
            continue
        first = next((at for at in column.terms if not regression.terms[at].withheld), None)
        for level, at in zip(column.levels, column.terms, strict=True):
            effect = Effect(column.name, level, None, regression.terms[at], remark=regression.terms[at].withheld)
            if first is None or at <= first:
                yield replace(effect, is_reference=at == first)
            else:
                yield contrasts.estimated(effect, unit[at] - unit[first], "its reference")


def _of_treatment(contrasts: _Contrasts, treatment: Covariate, clusters: Sequence[int]) -> Iterator[Effect]:
    regression, name, level = contrasts.regression, treatment.name, treatment.levels[1]
    alike = [contrasts.unit[2 * at + 1] - contrasts.unit[2 * at] for at in clusters]
    for number, (at, weights) in enumerate(zip(clusters, alike, strict=True)):
        yield contrasts.estimated(Effect(name, level, number, regression.clusters[at]), weights)
    if len(clusters) > 1:
        yield contrasts.tested(Effect(name, level, "all", regression.whole), alike, "test of interaction")


def median_of(times: Sequence[float], curve: Curve) -> tuple[float | None, float | None, float | None]:
    """The median and its interval, each None if it is not reached.

    Times are known only to an interval. So the median is interpolated within its own, and the ends are rounded outward.
    """
    at, low, high = (
        next((at for at, value in enumerate(values) if value <= 0.5), None)
        for values in (curve.survival, curve.low, curve.high)
    )
    median = at and float(np.interp(0.5, [curve.survival[at], curve.survival[at - 1]], [times[at], times[at - 1]]))
    return median, low and times[low - 1], high and times[high]
