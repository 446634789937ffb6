"""One site's score and information at given coefficients. The site's own baseline is worked out here, and stays here.

Both add up over sites to those of a pooled model with a stratum, or an intercept, for each site.
Shapes: n rows, t terms, e events. `predictor` (n,) is the rows' values times the coefficients.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skmeans_node.analyses.outcomes.terms import RowTerms
from skmeans_node.arrays import Bools, Floats, Ints

_LARGEST_PREDICTOR = 100.0  # beyond it the fit has failed anyway, and sums of weights stay finite
_MOST_INTERCEPT_STEPS = 100
_LONGEST_INTERCEPT_STEP = 2.0
_SETTLED = 1e-9


@dataclass(frozen=True)
class Derivatives:
    score: Floats  # (t,)
    information: Floats  # (t, t)
    residuals: Floats  # (n,)

    @classmethod
    def none(cls, terms: RowTerms) -> Self:
        return cls(np.zeros(terms.count), np.zeros((terms.count, terms.count)), np.zeros(len(terms.values[0])))


@dataclass(frozen=True, repr=False)
class RiskSets:
    """The rows are in falling order of time, and so are the distinct times of the events."""

    events: Ints  # (e,) rows
    of_events: RowTerms
    n_tied: Ints  # the events at each time
    firsts: Ints  # (n,): the first of those times at which a row is at risk, or their number if there is none

    @classmethod
    def of(cls, terms: RowTerms, times: Floats, is_event: Bools) -> Self:
        events = np.flatnonzero(is_event)
        starts = np.flatnonzero(np.diff(times[events], prepend=np.inf))
        n_at_risk = np.searchsorted(-times, -times[events[starts]], side="right")
        firsts = np.repeat(np.arange(len(starts) + 1), np.diff(n_at_risk, prepend=0, append=len(times)))
        return cls(events, terms.of_rows(events), np.diff(starts, append=len(events)), firsts)

    def at_risk(self, terms: RowTerms, weights: Floats) -> Floats:
        """(t, times): the weighted sums of the rows at risk."""
        return terms.sums_by(self.firsts, len(self.n_tied) + 1, weights)[:, :-1].cumsum(axis=1)

    def tied(self, of_events: Floats) -> Floats:
        """For each time, the sum of the values (e,) of its events."""
        return np.add.reduceat(of_events, np.cumsum(self.n_tied) - self.n_tied)


def cox(terms: RowTerms, predictor: Floats, sets: RiskSets) -> Derivatives:
    """With Efron's rule: of d tied events, the i-th finds i/d of their weight gone from the risk set."""
    if not len(sets.events):
        return Derivatives.none(terms)
    weights, times = _weights(predictor), sets.firsts[sets.events]
    at_risk = sets.at_risk(terms, weights)
    gone = (np.arange(len(times)) - (np.cumsum(sets.n_tied) - sets.n_tied)[times]) / sets.n_tied[times]
    left = at_risk[terms.blocks[0]].sum(axis=0)[times] - gone * sets.tied(weights[sets.events])[times]
    hazards = np.append(sets.tied(1 / left)[::-1].cumsum()[::-1], 0.0)[sets.firsts]
    hazards[sets.events] -= sets.tied(gone / left)[times]

    of_means = (at_risk * sets.tied(1 / left**2)) @ at_risk.T
    if gone.any():
        tied = sets.of_events.sums_by(times, len(sets.n_tied), weights[sets.events])
        crossed = (at_risk * sets.tied(gone / left**2)) @ tied.T
        of_means += (tied * sets.tied((gone / left) ** 2)) @ tied.T - crossed - crossed.T
    expected = weights * hazards
    residuals = -expected
    residuals[sets.events] += 1
    return Derivatives(terms.sums(residuals), terms.products(expected) - of_means, residuals)


def log_rank(terms: RowTerms, sets: RiskSets) -> Derivatives:
    """Observed less expected events, and their hypergeometric covariance. The only terms are the groups."""
    if not len(sets.events):
        return Derivatives.none(terms)
    at_risk, d = sets.at_risk(terms, np.ones(len(sets.firsts))), sets.n_tied
    n = at_risk.sum(axis=0)
    shares, variances = at_risk / n, d * (n - d) / np.maximum(n - 1, 1)
    score = sets.of_events.sums(np.ones(len(sets.events))) - shares @ d
    return Derivatives(score, np.diag(shares @ variances) - (shares * variances) @ shares.T, np.empty(0))


def logistic(terms: RowTerms, predictor: Floats, events: Floats) -> Derivatives:
    """A site where all rows have the same outcome tells nothing: its intercept is infinite."""
    n_events = events.sum()
    if n_events in (0, len(events)):
        return Derivatives.none(terms)
    odds = _weights(predictor - predictor.mean()) * (n_events / (len(events) - n_events))
    for _ in range(_MOST_INTERCEPT_STEPS):
        risks = odds / (1 + odds)
        expected = risks.sum()
        step = (n_events - expected) / max(expected - risks @ risks, _SETTLED)
        if abs(step) < _SETTLED:
            break
        odds *= np.exp(np.clip(step, -_LONGEST_INTERCEPT_STEP, _LONGEST_INTERCEPT_STEP))
    return _beside_an_intercept(terms, events - risks, risks / (1 + odds))


def linear(terms: RowTerms, predictor: Floats, values: Floats) -> Derivatives:
    if not len(values):
        return Derivatives.none(terms)
    residuals = values - predictor
    return _beside_an_intercept(terms, residuals - residuals.mean(), np.ones(len(values)))


def _weights(predictor: Floats) -> Floats:
    return np.exp(np.clip(predictor, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR))


def _beside_an_intercept(terms: RowTerms, residuals: Floats, weights: Floats) -> Derivatives:
    """The Schur complement, which leaves out what the site's intercept would take up."""
    products = terms.products(weights)
    sums = products[terms.blocks[0]].sum(axis=0)  # every row has one term of the first block
    return Derivatives(terms.sums(residuals), products - np.outer(sums, sums) / weights.sum(), residuals)
