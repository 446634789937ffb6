"""What P1 asks about one model in a round, and what the noised totals say about it.

Everything is in the scaled space. Shapes: k clusters, d features.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.kernels.grids import COUNT_WEIGHT, UNIT, presence_weight, squared_pull_length

PARTS = 1_000_000  # a job's budget is dealt out in whole parts, so that the shares add up exactly
PULL_LENGTH = math.sqrt(squared_pull_length(0)) / UNIT
_CLEARLY = 3.0  # standard deviations of noise
_FEW = 0.25  # of a cluster's rows
_SETTLED = 0.003  # of the inertia

Step = Literal["init", "lloyd", "closing"]


@dataclass(frozen=True)
class Probe:
    centers: Floats  # (k, d)
    radii: Floats  # (k,) no row pulls further than this


def noise_in_rows(whole_noise: float, parts: float) -> float:
    """The standard deviation in a total to which a row adds at most 1. `whole_noise` is that with all parts."""
    return whole_noise * math.sqrt(PARTS / parts)


@dataclass(frozen=True)
class ProbeReading:
    probe: Probe
    counts: Floats  # (k,)
    squares: Floats  # (k,) Σ|u|², where u is a row's offset in radii, cut to length 1
    pulls: Floats | None  # (k, d) Σu; the closing round has none
    present: Floats  # (k, d) the values in each pull
    noise: float  # in a term of `pulls`, or else of `squares`
    count_noise: float
    share_noise: float = 0.0  # in `present`, were the count known

    @classmethod
    def of(cls, probe: Probe, terms: Floats, noise: float, gapped: list[list[int]]) -> "ProbeReading":
        d = probe.centers.shape[1]
        if terms.shape[1] == 2:
            counts = (terms[:, 0] + terms[:, 1]) / UNIT
            return cls(
                probe, counts, terms[:, 0] / UNIT, None, counts[:, None].repeat(d, 1), noise, noise * math.sqrt(2)
            )
        counts, noise = terms[:, 0] / COUNT_WEIGHT, noise * math.sqrt(squared_pull_length(len(gapped)))
        present, weight = counts[:, None].repeat(d, 1), presence_weight(len(gapped))
        for block, surplus in zip(gapped, terms[:, 2 + d :].T, strict=True):
            present[:, block] = (counts + surplus / weight)[:, None] / 2
        squares, pulls = counts - terms[:, 1] / UNIT, terms[:, 2 : 2 + d] / UNIT
        share_noise = noise / weight / 2 if gapped else 0.0
        return cls(probe, counts, squares, pulls, present, noise / UNIT, noise / COUNT_WEIGHT, share_noise)

    def shares(self, pooled: Floats) -> tuple[Floats, Floats]:
        """(k, d): how many of a cluster's rows have a value, and the doubt in that. Noise draws it to `pooled` (d,)."""
        counts = np.maximum(self.counts, 2 * self.count_noise)[:, None]
        noise = np.square(self.share_noise / counts) + np.square(self.count_noise / counts / 2)
        gains = pooled * (1 - pooled) / (pooled * (1 - pooled) + noise)
        seen = 1 - (self.counts[:, None] - self.present) / counts
        return np.clip(pooled + gains * (seen - pooled), 0.0, 1.0), np.sqrt(gains * noise)

    def unknown(self, pooled: Floats) -> Bools:
        """(k, d): where a cluster has too few values to tell from none."""
        noise = math.sqrt(self.share_noise * self.share_noise + self.count_noise * self.count_noise / 4)
        return (self.present < _CLEARLY * noise) & (self.shares(pooled)[0] < _FEW)

    @property
    def inertias(self) -> Floats:
        """(k,) with each row's distance cut to the radius."""
        return self.squares * self.probe.radii * self.probe.radii

    @property
    def inertia(self) -> float:
        return max(0.0, math.fsum(self.inertias.tolist()))

    @property
    def inertia_noise(self) -> float:
        """Of the closing round."""
        widest = float(self.probe.radii.max())
        relative = np.square(np.square(self.probe.radii / widest))
        return self.noise * widest * widest * math.sqrt(math.fsum(relative.tolist()))

    @property
    def has_settled(self) -> bool:
        """Whether a further step would gain little, or only follow the noise."""
        assert self.pulls is not None
        weights = self.probe.radii**2 / np.maximum(self.counts, self.count_noise)
        beyond_noise = np.square(self.pulls).sum(axis=1) - 2.5 * self.pulls.shape[1] * self.noise**2
        return bool((weights * beyond_noise).sum() <= _SETTLED * self.inertia)
