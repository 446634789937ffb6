"""A profile's tests, effect sizes and 95% intervals. Arrays have a line for each cluster.

With noise, each cluster is weighed by its sampling error and its noise together, so that noise alone gives neither a
small p-value nor an effect. Where no test would hold its level, the result is the reason.

A clustered column has no test or interval: the clusters' boundaries move with the sample, which no formula here
allows for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from skmeans_node.arrays import Bools, Floats, exact_sum, ordered_sum
from skmeans_node.spec.profile import Comparison, Figures, Margins, Welch
from skmeans_node.stats.wilson import WilsonInterval, Z, wilson_interval

_FEWEST_EXPECTED = 5  # rows in a cell, for χ² to follow its distribution
_MOST_SIMULATED = 2_000  # cells
_LOUDEST_EFFECT = 0.05  # a standard deviation of noise
_FAINTEST = 1e-9  # of the pooled variance
_TOO_FEW = "it has no test, as fewer than two clusters have enough values that stand clear of any noise"


N_SIMULATED = 10_000  # tables
_SIMULATED_AT_ONCE = 1_000
_FEW_DEGREES = 30  # from here on, the series for t is right to seven digits
_T_SERIES = (  # Abramowitz and Stegun, 26.7.5
    Z,
    (Z**3 + Z) / 4,
    (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
    (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
    (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
)


def compare_means(n: Floats, mean: Floats, variance: Floats, noise: Floats, *, knows_spread: bool) -> Comparison | str:
    """Analysis of variance, both in Fisher's way and in Welch's. The variances are divided by n.

    Fisher's finds false differences where a small cluster has a wide spread, and Welch's where one lacks the far values
    of a skewed column. No case that we know misleads both.
    """
    total, k = exact_sum(n), len(n)
    if k < 2:
        return _TOO_FEW
    within = exact_sum(n * variance)
    if not (within > 0 or noise.all()):
        return "it has no test, as its values do not vary within the clusters"
    pooled, squared_noise = within / (total - k), noise * noise
    fishers = _weighted_squares(mean, 1 / (pooled / n + squared_noise)) / (k - 1)

    sampling = np.maximum(variance, _FAINTEST * pooled) / (n - 1)
    weights = 1 / (sampling + squared_noise)
    # The noise is known, so only the sampling error makes a weight uncertain.
    unsure = (1 - weights / exact_sum(weights)) * sampling * weights
    doubt = max(_FAINTEST, exact_sum(np.square(unsure) / (n - 1)) / (k * k - 1))
    welch = Welch(
        statistic=_weighted_squares(mean, weights) / (k - 1) / (1 + 2 * (k - 2) * doubt), degrees=1 / (3 * doubt)
    )

    parts, of_noise = n * np.square(mean - exact_sum(n * mean) / total), n * squared_noise * (1 - n / total)
    between = max(exact_sum(parts - of_noise), fishers * (k - 1) * pooled)
    is_heard = knows_spread and _noise_in_squares(parts, of_noise) <= _LOUDEST_EFFECT * (between + within)
    effect = between / (between + within) if is_heard and between + within > 0 else None
    return Comparison(statistic=fishers, degrees=[k - 1, round(total) - k], effect=effect, welch=welch)


def compare_shares(n: Floats, shares: Floats, noise: Floats) -> Comparison | str:
    """Pearson's χ². `n` is (clusters, 1), and the others are (clusters, levels), each level as it was measured."""
    if len(n) < 2:
        return _TOO_FEW
    total = exact_sum(n)
    overall = np.maximum(ordered_sum(n * shares) / total, 0.0)
    is_used = (overall * total > 0.5) | noise.any(axis=0)
    shares, squared_noise, overall = shares[:, is_used], np.square(noise[:, is_used]), overall[is_used]
    if (fewer := min(shares.shape) - 1) < 1:
        return "it has no test, as all of its rows have one value"

    variances = overall / n + squared_noise
    if len(overall) == 2:  # one share tells all
        shares = (shares + 1 - shares[:, ::-1]) / 2
        overall = np.clip(ordered_sum(n * shares) / total, 0.0, 1.0)
        squared_noise = np.tile(ordered_sum(squared_noise, axis=1)[:, None] / 4, 2)
        statistic = _weighted_squares(shares[:, 0], 1 / (overall[0] * overall[1] / n + squared_noise)[:, 0])
    else:
        offsets = shares - ordered_sum(shares / variances) / ordered_sum(1 / variances)
        # A cluster's shares add up to 1, so what they have beyond that is noise.
        surplus = np.square(ordered_sum(offsets, axis=1)) / ordered_sum(variances, axis=1) * noise.any()
        statistic = max(0.0, exact_sum(offsets * offsets / variances) - exact_sum(surplus))

    # Noise makes a count more nearly normal: its tails are like those of a count of variance² / expected rows.
    margins = None
    if (np.square(variances * n * n) < _FEWEST_EXPECTED * overall * n).any():
        if noise.any() or shares.size > _MOST_SIMULATED:
            return "it has no test, as too few rows are to be expected in some of its cells"
        counts = np.rint(n * shares).astype(np.int64)
        margins = Margins(clusters=counts.sum(axis=1).tolist(), levels=counts.sum(axis=0).tolist())

    divisors = np.maximum(overall, np.sqrt(ordered_sum(n * n * squared_noise)) / total)
    parts, of_noise = n * np.square(shares - overall) / divisors, n * squared_noise * (1 - n / total) / divisors
    squared = max(exact_sum(parts - of_noise), statistic) / (total * fewer)
    doubt = _noise_in_squares(parts, of_noise) / (total * fewer)
    is_heard = math.sqrt(squared + doubt) - math.sqrt(max(0.0, squared - doubt)) <= 2 * _LOUDEST_EFFECT
    return Comparison(
        statistic=statistic,
        degrees=[(len(n) - 1) * (len(overall) - 1)],
        effect=min(1.0, math.sqrt(squared)) if is_heard else None,
        margins=margins,
    )


def _weighted_squares(values: Floats, weights: Floats) -> float:
    return exact_sum(weights * np.square(values - exact_sum(weights * values) / exact_sum(weights)))


def _noise_in_squares(squares: Floats, of_noise: Floats) -> float:
    """The standard deviation in their sum, where noise adds `of_noise` to each on average."""
    return math.sqrt(exact_sum(2 * of_noise * of_noise + 4 * of_noise * np.maximum(squares - of_noise, 0.0)))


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
    def _errors(self) -> Floats:
        """Of the means, from sampling. A model from before 0.3.0 has only the standard deviations."""
        of_old = self.of("sd") / np.sqrt(np.maximum(self.of("n"), 2))
        return np.where([[each.error is None] for each in self.figures], of_old, self.of("error"))

    @cached_property
    def _is_share(self) -> Bools:
        return np.array([[each.is_share] for each in self.figures])

    @cached_property
    def _as_shares(self) -> tuple[Floats, WilsonInterval]:
        """Each mean as a share of the way between its column's two values, and the interval of that."""
        zero, one = np.array([each.ends for each in self.figures]).T[..., None]
        share, noise = np.clip((self.of("mean") - zero) / (one - zero), 0, 1), self.of("noise") / (one - zero)
        share[[each.is_clustered for each in self.figures]] = np.nan
        return share, wilson_interval(share, np.maximum(self.of("n"), 2), noise * noise)

    @cached_property
    def is_mostly_noise(self) -> Bools:
        """Whether the noise adds more to an interval than the sampling error does."""
        of_means = self.of("noise") > np.nan_to_num(self._errors)
        return np.where(self._is_share, self._as_shares[1].is_mostly_noise, of_means) & ~np.isnan(self.intervals[0])

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        """Student's for a mean, and Wilson's for a share. Neither passes the column's limits."""
        n, mean, noise = np.maximum(self.of("n"), 2), self.of("mean"), self.of("noise")
        mean[[each.is_clustered for each in self.figures]] = np.nan
        is_share = self._is_share
        half = np.hypot(_t(np.where(is_share | np.isnan(mean), np.inf, n - 1)) * self._errors, Z * noise)
        floor, ceiling = np.array([each.limits or (None, None) for each in self.figures], np.float64).T[..., None]
        of_means = np.fmax(mean - half, np.minimum(floor, mean)), np.fmin(mean + half, np.maximum(ceiling, mean))

        zero, one = np.array([each.ends for each in self.figures]).T[..., None]
        share, interval = self._as_shares
        of_shares = np.clip(interval.low, 0, share), np.clip(interval.high, share, 1)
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
