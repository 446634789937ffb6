"""Each feature's count, mean and variance by cluster, and how much noise is in the mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, ordered_sum

_MOST_LOST = 0.5  # of the rows, in clusters whose spread is lost in the noise and so counts as none


@dataclass(frozen=True)
class ClusterMoments:
    """Each is (clusters, features)."""

    n: Floats
    mean: Floats
    variance: Floats  # divided by n. It is NaN where noise hides it, and `noise` then covers the sampling error too.
    noise: Floats  # a standard deviation

    @property
    def terms(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.n, self.mean, self.variance, self.noise

    @classmethod
    def around(cls, anchors: Floats, totals: Floats, sum_noise: Floats | float, count_noise: float) -> Self:
        """From the counts, and the sums and squares of the values less their anchors."""
        n, sums, squares = totals
        divisors = np.maximum(n, 1.0)
        offsets = sums / divisors
        noise = np.sqrt(np.square(sum_noise) + np.square(count_noise * offsets)) / divisors
        variance = squares / divisors - offsets * offsets
        return cls(n, anchors + offsets, np.where(variance >= 0, variance, np.where(noise > 0, np.nan, 0.0)), noise)

    @classmethod
    def joined(cls, parts: Sequence["ClusterMoments"]) -> Self:
        """Their features side by side."""
        return cls(*map(np.hstack, zip(*(part.terms for part in parts), strict=True)))

    def of_features(self, features: Sequence[int]) -> Self:
        return type(self)(*(each[:, features] for each in self.terms))

    def where(self, chosen: Bools, other: "ClusterMoments") -> Self:
        """With the other's in the chosen features."""
        return type(self)(*(np.where(chosen, *pair) for pair in zip(other.terms, self.terms, strict=True)))

    def pooled(self, counted: Bools) -> Self:
        """One line for the cells that are `counted`."""
        n, mean = np.where(counted, self.n, 0.0), np.where(counted, self.mean, 0.0)
        total = ordered_sum(n)[None]
        shares = n / np.maximum(total, 1.0)
        overall = ordered_sum(shares * mean)[None]
        variance = ordered_sum(shares * (np.nan_to_num(self.variance) + np.square(mean - overall)))[None]
        is_lost = ordered_sum(shares * np.isnan(self.variance)) > _MOST_LOST
        noise = np.sqrt(ordered_sum(np.square(shares * np.where(counted, self.noise, 0.0))))[None]
        return type(self)(total, overall, np.where(is_lost, np.nan, variance), noise)
