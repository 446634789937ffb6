"""One site's score and information at given coefficients. The site's own baseline is worked out here, and stays here.

Both add up over sites to those of a pooled model with a stratum, or an intercept, for each site.
Shapes: n rows, p terms, e events. `terms` is (p, n), and `predictor` (n,) is the rows' values times the coefficients.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints

_LARGEST_PREDICTOR = 100.0  # beyond it the fit has failed anyway, and sums of weights stay finite
_MOST_INTERCEPT_STEPS = 100
_LONGEST_INTERCEPT_STEP = 2.0
_SETTLED = 1e-9


@dataclass(frozen=True)
class Derivatives:
    score: Floats  # (p,)
    information: Floats  # (p, p)
    residuals: Floats  # (n,)

    @classmethod
    def none(cls, terms: Floats) -> Self:
        p, n = terms.shape
        return cls(np.zeros(p), np.zeros((p, p)), np.zeros(n))


@dataclass(frozen=True)
class RiskSets:
    """The rows are in falling order of time, so those at risk at an event are the first so many."""

    events: Ints  # (e,) rows
    firsts: Ints  # for each distinct time of an event, its first place in `events`
    n_tied: Ints  # likewise, its events
    n_at_risk: Ints
    n_rows: int

    @classmethod
    def of(cls, times: Floats, is_event: Bools) -> Self:
        events = np.flatnonzero(is_event)
        firsts = np.flatnonzero(np.diff(times[events], prepend=np.inf))
        n_at_risk = np.searchsorted(-times, -times[events[firsts]], side="right")
        return cls(events, firsts, np.diff(firsts, append=len(events)), n_at_risk, len(times))

    def at_risk(self, values: Floats) -> Floats:
        """For each time, the sum of the values (..., n) of the rows at risk."""
        return np.add.reduceat(values[..., : self.n_at_risk[-1]], np.append(0, self.n_at_risk[:-1]), axis=-1).cumsum(-1)

    def tied(self, of_events: Floats) -> Floats:
        """For each time, the sum of the values (..., e) of its events."""
        return np.add.reduceat(of_events, self.firsts, axis=-1)

    def so_far(self, by_time: Floats) -> Floats:
        """For each row, the sum over the times at which it was at risk."""
        lengths = np.diff(self.n_at_risk, prepend=0, append=self.n_rows)
        return np.repeat(np.append(by_time[::-1].cumsum()[::-1], 0.0), lengths)


def cox(terms: Floats, predictor: Floats, sets: RiskSets) -> Derivatives:
    """With Efron's rule: of d tied events, the i-th finds i/d of their weight gone from the risk set."""
    if not len(sets.events):
        return Derivatives.none(terms)
    weights = _weights(predictor)
    gone = (np.arange(len(sets.events)) - sets.firsts.repeat(sets.n_tied)) / sets.n_tied.repeat(sets.n_tied)
    left = sets.at_risk(weights).repeat(sets.n_tied) - gone * sets.tied(weights[sets.events]).repeat(sets.n_tied)
    hazards = sets.so_far(sets.tied(1 / left))
    hazards[sets.events] -= sets.tied(gone / left).repeat(sets.n_tied)

    weighted = terms * weights
    at_risk = sets.at_risk(weighted)
    of_means = (at_risk * sets.tied(1 / left**2)) @ at_risk.T
    if gone.any():
        tied = sets.tied(weighted.take(sets.events, axis=1))
        crossed = (at_risk * sets.tied(gone / left**2)) @ tied.T
        of_means += (tied * sets.tied((gone / left) ** 2)) @ tied.T - crossed - crossed.T
    residuals = -weights * hazards
    residuals[sets.events] += 1
    weighted *= hazards
    return Derivatives(terms @ residuals, weighted @ terms.T - of_means, residuals)


def log_rank(terms: Floats, sets: RiskSets) -> Derivatives:
    """Observed less expected events, and their hypergeometric covariance."""
    if not len(sets.events):
        return Derivatives.none(terms)
    n, d = sets.n_at_risk, sets.n_tied
    shares, variances = sets.at_risk(terms) / n, d * (n - d) / np.maximum(n - 1, 1)
    score = terms.take(sets.events, axis=1).sum(axis=1) - shares @ d
    information = np.diag(shares @ variances) - (shares * variances) @ shares.T
    return replace(Derivatives.none(terms), score=score, information=information)


def logistic(terms: Floats, predictor: Floats, events: Floats) -> Derivatives:
    """A site where all rows have the same outcome tells nothing: its intercept is infinite."""
    n_events = events.sum()
    if n_events in (0, len(events)):
        return Derivatives.none(terms)
    odds = _weights(predictor)
    odds *= n_events / (len(events) - n_events) / _weights(predictor.mean(keepdims=True))
    for _ in range(_MOST_INTERCEPT_STEPS):
        risks = odds / (1 + odds)
        step = (n_events - risks.sum()) / max(risks @ (1 - risks), _SETTLED)
        if abs(step) < _SETTLED:
            break
        odds *= np.exp(np.clip(step, -_LONGEST_INTERCEPT_STEP, _LONGEST_INTERCEPT_STEP))
    return _beside_an_intercept(terms, events - risks, risks / (1 + odds))


def linear(terms: Floats, predictor: Floats, values: Floats) -> Derivatives:
    if not len(values):
        return Derivatives.none(terms)
    residuals = values - predictor
    return _beside_an_intercept(terms, residuals - residuals.mean(), np.ones(len(values)))


def _weights(predictor: Floats) -> Floats:
    return np.exp(np.clip(predictor, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR))


def _beside_an_intercept(terms: Floats, residuals: Floats, weights: Floats) -> Derivatives:
    """The Schur complement, which leaves out what the site's intercept would take up."""
    sums = terms @ weights
    information = (terms * weights) @ terms.T - np.outer(sums, sums) / weights.sum()
    return Derivatives(terms @ residuals, information, residuals)
