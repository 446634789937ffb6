"""Each feature's count, mean and variance by cluster, and how much noise is in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum

_ROUNDING = 1e-12
_CLEARLY = 3.0  # standard deviations of noise


@dataclass(frozen=True)
class ClusterMoments:
    """Each is (clusters, features). A noise is a standard deviation."""

    n: Floats
    mean: Floats
    variance: Floats  # divided by n, and as measured, so noise can take it below zero
    noise: Floats  # in the mean
    variance_noise: Floats

    @property
    def terms(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        return self.n, self.mean, self.variance, self.noise, self.variance_noise

    @property
    def clear_variance(self) -> Floats:
        """NaN where noise may be most of it."""
        is_clear = self.variance > _CLEARLY * self.variance_noise
        return np.where(is_clear, self.variance, np.where(self.variance_noise > 0, np.nan, 0.0))

    @classmethod
    def around(
        cls,
        anchors: Floats,
        totals: Floats,
        count_noise: Floats | float = 0.0,
        sum_noise: Floats | float = 0.0,
        square_noise: Floats | float = 0.0,
    ) -> Self:
        """From the counts, and the sums and squares of the values less their anchors."""
        n, sums, squares = totals
        divisors = np.maximum(n, 1.0)
        offsets = sums / divisors
        variance = squares / divisors - offsets * offsets
        variance = np.where(np.abs(variance) > _ROUNDING * offsets * offsets, variance, 0.0)
        noise = np.sqrt(np.square(sum_noise) + np.square(count_noise * offsets)) / divisors
        parts = (square_noise, 2 * offsets * sum_noise, count_noise * (variance - offsets * offsets))
        return cls(n, anchors + offsets, variance, noise, np.sqrt(sum(map(np.square, parts))) / divisors)

    @classmethod
    def joined(cls, parts: Sequence["ClusterMoments"]) -> Self:
        """Their features side by side."""
        return cls(*map(np.hstack, zip(*(part.terms for part in parts), strict=True)))

    def of_features(self, features: Sequence[int]) -> Self:
        return type(self)(*(each[:, features] for each in self.terms))

    def above(self, other: "ClusterMoments") -> Self:
        """With the other's lines after its own."""
        return type(self)(*map(np.vstack, zip(self.terms, other.terms, strict=True)))

    def pooled(self) -> Self:
        """One line for all the clusters."""
        n = np.maximum(self.n, 0.0)
        total = ordered_sum(n)[None]
        shares = n / np.maximum(total, 1.0)
        mean = ordered_sum(shares * self.mean)[None]
        variance = ordered_sum(shares * (self.variance + np.square(self.mean - mean)))[None]
        noises = (np.sqrt(ordered_sum(np.square(shares * each)))[None] for each in (self.noise, self.variance_noise))
        return type(self)(total, mean, variance, *noises)
