"""The 95% intervals and p-values of a profile. An interval covers the sampling error and our noise together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.spec.profile import Comparison, Figures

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
        """Student's for a mean, and Wilson's for a share."""
        n, mean, noise = np.maximum(self.of("n"), 2), self.of("mean"), self.of("noise")
        is_share = np.array([[each.is_share] for each in self.figures])
        sampling = np.square(np.nan_to_num(self.of("sd"))) / n
        half = np.sqrt(np.square(_t(np.where(is_share, np.inf, n - 1))) * sampling + np.square(_Z * noise))

        share, pull = np.clip(mean, 0, 1), _Z * _Z / n
        middle = (share + pull / 2) / (1 + pull)
        reach = np.sqrt(pull * share * (1 - share) + pull * pull / 4 + (1 + pull) * np.square(_Z * noise)) / (1 + pull)
        low, high = np.clip(middle - reach, 0, share), np.clip(middle + reach, share, 1)
        return np.where(is_share, low, mean - half), np.where(is_share, high, mean + half)


def _t(degrees: Floats) -> Floats:
    quantiles = np.polyval(_T_SERIES[::-1], 1 / degrees)
    if (few := degrees < _FEW_DEGREES).any():
        from scipy.special import stdtrit  # it takes longer to import than a large job takes to write its files

        quantiles[few] = stdtrit(degrees[few], 0.975)
    return quantiles


def p_value(comparison: Comparison) -> float:
    from scipy.special import chdtrc, fdtrc

    tail = fdtrc if len(comparison.degrees) == 2 else chdtrc
    return float(tail(*comparison.degrees, comparison.statistic))
