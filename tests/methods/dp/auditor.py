"""An empirical audit: how well can one site's releases tell two tables apart that differ by one row?

The auditor is a P1 that knows every other row, sees the site's vectors unmasked, and spends a whole job on the
questions that show the row most. The answers come from the site's own code, with OpenDP's noise. From
the auditor's hits and false alarms follow two lower bounds on epsilon.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from unittest import mock

import numpy as np
from scipy import optimize, stats

from skmeans_node.arrays import Floats, Ints
from skmeans_node.methods.dp.questions import BoundedRows, DistanceCounts, WindowSums
from skmeans_node.methods.dp.step import Probe
from skmeans_node.privacy import accounting
from skmeans_node.rounds.query import packed
from tests.methods.dp.helpers import answer, one_site, step_at

OTHERS = np.random.default_rng(0).uniform(0, 20, (50, 2))
TARGETS = {"far outside the bounds": [1e9, 1e9], "on a centre": [60.0, 60.0], "with a missing cell": [math.nan, 1e9]}
_CONFIDENCE = 1 - 1e-6  # of each bound, over all the thresholds that it tries
_THRESHOLDS = np.array([0.5, 1.0, 1.5, 2.0, 2.5, 3.0])  # in standard deviations of the stated noise


@dataclass(frozen=True)
class Finding:
    """Lower bounds on epsilon."""

    of_any_noise: float  # it assumes nothing
    of_gaussian_noise: float  # much tighter, but it takes the noise to be Gaussian

    @property
    def epsilon(self) -> float:
        return max(self.of_any_noise, self.of_gaussian_noise)


def probing_job(site: BoundedRows, rho: float) -> list[Floats]:
    """Every kind of question, with two models side by side, and radii far smaller than the target's offset."""
    probe = Probe(np.full((1, 2), -30.0), np.array([1e-3]))
    about = {"inputs": site.layout.inputs, "parts": 1, "asked": [True, True], "centers": packed(np.full(2, 50.0))}
    return [
        answer(site, WindowSums(radii=packed(np.ones(2)), **about), rho / 5),
        answer(site, DistanceCounts(radii=packed(np.full(2, 50.0)), **about), rho / 5),
        *np.split(answer(site, step_at(site, "lloyd", [probe, probe]), rho * 2 / 5), 2),
        answer(site, step_at(site, "closing", [probe]), rho / 5),
    ]


def audit(target: list[float], epsilon: float, delta: float, trials: int, cut: float = 1.0) -> Finding:
    """`cut` divides the noise, as a fault in the site would."""
    rho, honest = accounting.rho_of(epsilon, delta), accounting.noised
    tables = [one_site(rows, 0, 100, mean=90, gaps=1) for rows in (OTHERS, np.vstack([OTHERS, [target]]))]

    def weakened(vector: Ints, squared_sensitivity: int, price: Fraction) -> list[int]:
        return honest(vector, squared_sensitivity, price * Fraction(cut) ** 2)

    with mock.patch.object(accounting, "noised", lambda vector, *_: vector.tolist()):
        absent, present = (probing_job(rows, rho) for rows in tables)
    # The likelihood ratio: how far each release has moved the way that the target would move it.
    directions = [(b - a) / np.square(b - a).sum() for a, b in zip(absent, present, strict=True)]
    direction, origin = np.concatenate(directions) / len(directions), np.concatenate(absent)
    with mock.patch.object(accounting, "noised", weakened):
        without, with_it = (
            np.array([(np.concatenate(probing_job(rows, rho)) - origin) @ direction for _ in range(trials)])
            for rows in tables
        )
    return Finding(_bound_by_counting(without, with_it, rho, delta, cut), _bound_if_gaussian(without, with_it, delta))


def _bound_by_counting(without: Floats, with_it: Floats, rho: float, delta: float, cut: float) -> float:
    """hits ≤ e^ε · false alarms + δ, with Clopper-Pearson limits on both."""
    level, bound = 1 - (1 - _CONFIDENCE) / len(_THRESHOLDS), 0.0
    for threshold in _THRESHOLDS / math.sqrt(2 * rho) / cut:
        hits, alarms = (
            stats.binomtest(int((scores > threshold).sum()), len(scores)).proportion_ci(level)
            for scores in (with_it, without)
        )
        bound = max(bound, math.log(max(hits.low - delta, 1e-300) / alarms.high))
    return bound


def _bound_if_gaussian(without: Floats, with_it: Floats, delta: float) -> float:
    """The two sets of scores lie μ standard deviations apart, and a Gaussian's ε follows from μ."""
    seen, freedom, per_mu = stats.ttest_ind(with_it, without).statistic, 2 * len(without) - 2, (len(without) / 2) ** 0.5
    standard_error = math.sqrt(1 + seen**2 / (2 * freedom))
    mu = (seen - stats.norm.ppf(_CONFIDENCE) * standard_error) / per_mu

    def excess(epsilon: float) -> float:
        tail = math.exp(epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu))
        return float(stats.norm.cdf(mu / 2 - epsilon / mu) - tail - delta)

    return float(optimize.brentq(excess, 0, mu * (mu + 20))) if mu > 0 and excess(0) > 0 else 0.0
