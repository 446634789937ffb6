"""The `blurred` rule: what a site adds to its numbers, and what P1 does about the noise.

The noise is the size of two rows' deviation from their centre, so the difference of two totals no
longer shows the row that moved. Below, z is a standard normal and w the site's own scale of a feature.
This noise is fresh for every question; `lasting_noise.py` adds what repeating a question cannot wear down.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from skmeans_node.compute.partition import MOMENT_FRACTION_BITS, Fence, Moments, Spread
from skmeans_node.crypto.randomness import Expander, normals
from skmeans_node.privacy.frame import COUNT_UNIT, SiteMoments, mean_and_variance
from skmeans_node.spec.wire import digest

EXTREME_RANK = 10
FENCE_WIDTHS = 10
FEWEST_VALUES = 5
ROWS_OF_NOISE = 2
VARIANCE_JITTER = 0.1
ROWS_PER_CLUSTER = 10
NOISE_MULTIPLE = 2.5
QUIET_ROUNDS = 2
SPLIT_PATIENCE = 3  # an error that reads zero may be noise, so splitting gives up only after this many

_LARGEST_W = 2.0**62  # in steps; its square must fit 128 bits
_DITHER_BITS = 20  # the random low bits start this far below the noise
_MOMENT_RANDOM_BYTES = 400  # as many random bits as the widest dither needs, twice


def smallest_cluster(n_sites: int) -> float:
    """A cluster whose noised count is lower is never moved or published."""
    return max(5.0, 3 * math.sqrt(n_sites))


def fence(spread: Spread, fence_extremes: bool) -> Fence:
    """Lone extremes count as the nearest ordinary value, and very few values as none."""
    width = spread.high - spread.low
    margin = np.where((width > 0) & fence_extremes, FENCE_WIDTHS * width, np.inf)
    hidden = spread.counts < FEWEST_VALUES
    return Fence(spread.low - margin, spread.low, spread.high + margin, spread.high, hidden)


class Blur:
    """One site's noise.

    A draw is keyed by the site's secret, the question and the true answer. So the same question of the
    same data gets the same answer, and two answers that differ never share a draw.
    """

    def __init__(self, secret: bytes, feature_keys: Sequence[str], spread: Spread) -> None:
        self._draws = Expander(secret)
        self._keys = feature_keys
        self._secret = secret
        self._spread = spread
        self._half_gap = np.where(spread.counts < FEWEST_VALUES, 0.0, spread.smallest_gap / 2)

    def moments(self, n_rows: int, true: Moments) -> SiteMoments:
        """n′, n′μ′ and n′(μ′² + v′), multiplied out exactly so that a variance cannot turn negative."""
        counts, sums, squares = [], [], []
        for feature, n in enumerate(true.counts):
            count = self._count(n) if n else 0
            mean, variance = self._mean_and_variance(feature, n_rows, true) if n else (0, 0)
            counts.append(count)
            sums.append(count * mean)
            squares.append(count * (mean * mean + variance))
        return SiteMoments(self._count(n_rows), counts, sums, squares)

    def _count(self, n: int) -> int:
        """n′ = max(1, n + z). Equal counts share a draw, or many full columns would average it away."""
        z = normals(self._draws.expand(digest("count", n), 8))[0]
        return max(COUNT_UNIT, n * COUNT_UNIT + round(z * COUNT_UNIT))

    def _mean_and_variance(self, feature: int, n_rows: int, true: Moments) -> tuple[int, int]:
        """μ′ = μ + 2wz/n and v′ = v·exp(2z/n), in the units of the first Π-sum."""
        n, total, squares = true.counts[feature], true.sums[feature], true.squares[feature]
        w = max(math.sqrt(mean_and_variance(n, total, squares)[1]), float(self._half_gap[feature]))
        label = digest("moments", self._keys[feature], n_rows, n, hex(total), hex(squares), w.hex())
        random = self._draws.expand(label, 8 + _MOMENT_RANDOM_BYTES)
        z_mean, z_variance = normals(random[:8]).tolist()
        middle = 8 + _MOMENT_RANDOM_BYTES // 2

        mean_noise = Fraction(ROWS_OF_NOISE * w / n) * 2**MOMENT_FRACTION_BITS
        mean = total // n + int(mean_noise * Fraction(z_mean)) + _low_bits(random[8:middle], int(mean_noise))
        variance = (n * squares - total * total) // (n * n)
        variance = int(variance * Fraction(math.exp(ROWS_OF_NOISE * z_variance / n)))
        return mean, variance + _low_bits(random[middle:], variance // n)


# A float has 53 bits. Below them, an integer would keep zeros or true digits that tell of one site.


def _low_bits(random: memoryview, noise_size: int) -> int:
    return int.from_bytes(random, "little") % max(1, noise_size >> _DITHER_BITS)
