"""What P1 asks about one model in a round, and what the noised totals say about it.

Everything is in the scaled space. Shapes: k clusters, d features.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.clip_weights import COUNT_WEIGHT, UNIT

PARTS = 1_000_000  # a job's budget is dealt out in whole parts, so that the shares add up exactly
PULL_LENGTH = math.sqrt(UNIT**2 + COUNT_WEIGHT**2) / UNIT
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
    noise: float  # in a term of `pulls`, or else of `squares`
    count_noise: float

    @classmethod
    def of(cls, probe: Probe, terms: Floats, noise: float) -> "ProbeReading":
        if terms.shape[1] == 2:
            return cls(probe, (terms[:, 0] + terms[:, 1]) / UNIT, terms[:, 0] / UNIT, None, noise, noise * math.sqrt(2))
        counts, noise = terms[:, 0] / COUNT_WEIGHT, noise * PULL_LENGTH
        return cls(probe, counts, counts - terms[:, 1] / UNIT, terms[:, 2:] / UNIT, noise, noise * UNIT / COUNT_WEIGHT)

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
