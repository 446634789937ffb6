"""The 95% intervals and p-values of a profile. An interval covers the sampling error and our noise together.

A clustered column has neither: the clusters' boundaries move with the sample, which no formula here allows for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.spec.profile import Comparison, Figures

N_SIMULATED = 10_000  # tables
_SIMULATED_AT_ONCE = 1_000
_Z = 1.959963984540054
_FEW_DEGREES = 30  # from here on, the series for t is right to seven digits
_T_SERIES = (  # Abramowitz and Stegun, 26.7.5
    _Z,
    (_Z**3 + _Z) / 4,
    (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
    (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
)


@dataclass(frozen=True)
class FigureTable:
    """Arrays are (figures, clusters + 1), with NaN for what is withheld."""

    figures: Sequence[Figures]

    def of(self, name: str) -> Floats:
        blank = [None] * len(self.figures[0].n)
        return np.array([getattr(each, name) or blank for each in self.figures], np.float64)

    @cached_property
    def is_level(self) -> Bools:
        return np.array([[each.level is not None] for each in self.figures])

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        """Student's for a mean, and Wilson's for a share. Neither passes the column's limits."""
        n, mean, noise = np.maximum(self.of("n"), 2), self.of("mean"), self.of("noise")
        mean[[each.is_clustered for each in self.figures]] = np.nan
        is_share = np.array([[each.is_share] for each in self.figures])
        # A model from before 0.3.0 has only the standard deviations.
        error = np.where([[each.error is None] for each in self.figures], self.of("sd") / np.sqrt(n), self.of("error"))
        half = np.hypot(_t(np.where(is_share | np.isnan(mean), np.inf, n - 1)) * error, _Z * noise)
        floor, ceiling = np.array([each.limits or (None, None) for each in self.figures], np.float64).T[..., None]
        of_means = np.fmax(mean - half, np.minimum(floor, mean)), np.fmin(mean + half, np.maximum(ceiling, mean))

        zero, one = np.array([each.ends for each in self.figures]).T[..., None]
        share, noise, pull = np.clip((mean - zero) / (one - zero), 0, 1), noise / (one - zero), _Z * _Z / n
        middle = (share + pull / 2) / (1 + pull)
        reach = np.sqrt(pull * share * (1 - share) + pull * pull / 4 + (1 + pull) * np.square(_Z * noise)) / (1 + pull)
        of_shares = np.clip(middle - reach, 0, share), np.clip(middle + reach, share, 1)
        low, high = (
            np.where(is_share, zero + (one - zero) * of_share, np.where((half > 0) & ~np.isnan(mean), of_mean, np.nan))
            for of_share, of_mean in zip(of_shares, of_means, strict=True)
        )
        return low, high


def _t(degrees: Floats) -> Floats:
    quantiles = np.polyval(_T_SERIES[::-1], 1 / degrees)
    if (few := degrees < _FEW_DEGREES).any():
        from scipy.special import stdtrit  # it takes longer to import than a large job takes to write its files

        quantiles[few] = stdtrit(degrees[few], 0.975)
    return quantiles


def p_value(comparison: Comparison) -> float:
    from scipy.special import chdtrc, fdtrc

    if (margins := comparison.margins) is not None:
        return _simulated_p(comparison.statistic, tuple(sorted(margins.clusters)), tuple(sorted(margins.levels)))
    if len(comparison.degrees) == 1:
        return float(chdtrc(*comparison.degrees, comparison.statistic))
    fishers, welch = float(fdtrc(*comparison.degrees, comparison.statistic)), comparison.welch
    return max(fishers, float(fdtrc(comparison.degrees[0], welch.degrees, welch.statistic))) if welch else fishers


@lru_cache(1_024)
def _simulated_p(statistic: float, clusters: tuple[int, ...], levels: tuple[int, ...]) -> float:
    """The share of random tables with these margins whose χ² is as large. The seed is fixed, so a p-value repeats."""
    from scipy.stats import random_table

    tables, expected = random_table(clusters, levels, seed=0), np.outer(clusters, levels) / sum(clusters)
    n_as_large = 1
    for _ in range(N_SIMULATED // _SIMULATED_AT_ONCE):
        drawn = (np.square(tables.rvs(_SIMULATED_AT_ONCE) - expected) / expected).sum(axis=(1, 2))
        n_as_large += int((drawn >= statistic * (1 - 1e-9)).sum())
    return n_as_large / (N_SIMULATED + 1)
