"""What one Π-sum opens about one model, and what follows from it. Shapes: k clusters, d features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.privacy.frame import COUNT_UNIT, Frame
from skmeans_node.spec.errors import ProtocolError

_ROUNDING = 1e-12  # a difference this small, beside its terms, is rounding
_IMPOSSIBLE_DEVIATIONS = 10


@dataclass(frozen=True)
class Totals:
    """Sums and squares are in steps of the grid, taken from each centre's anchor."""

    frame: Frame
    centers: Floats  # (k, d) as broadcast
    counts: Floats  # (k,)
    sums: Floats  # (k, d)
    squares: Floats  # (k, d)
    noise: Floats  # (d,) the variance of the noise in a sum

    @classmethod
    def split(cls, frame: Frame, models: Mapping[int, Floats], opened: Floats) -> dict[int, "Totals"]:
        if len(opened) != sum(len(centers) + 2 * centers.size + centers.shape[1] for centers in models.values()):
            raise ProtocolError("the totals cannot be true: they do not fit the centres")
        totals = {}
        for key, centers in models.items():
            k, d = centers.shape
            counts, terms, opened = opened[:k], opened[k : k + 2 * k * d + d], opened[k + 2 * k * d + d :]
            terms = terms.reshape(2 * k + 1, d)
            totals[key] = cls(frame, centers, counts / COUNT_UNIT, terms[:k], terms[k:-1], terms[-1])
        return totals

    @np.errstate(over="ignore", invalid="ignore")  # false totals may be of any size
    def check(self, n_sites: int, exact: bool) -> None:
        """Raise on totals that no set of rows could give."""
        counts, lost = self.counts, abs(self.counts.sum() - self.frame.n_rows)
        finite = all(np.isfinite(term).all() for term in (counts, self.sums, self.squares, self.noise))
        if exact:
            whole = (counts >= 0).all() and (counts == np.rint(counts)).all() and lost == 0
            bound = self.squares * counts[:, None] * (1 + _ROUNDING)
            possible = whole and (self.squares >= 0).all() and (np.square(self.sums) <= bound).all()
        else:
            slack = _IMPOSSIBLE_DEVIATIONS * math.sqrt(n_sites)
            counted = (counts > -slack).all() and lost < slack * math.sqrt(len(counts) + 1)
            possible = counted and (self.noise >= 0).all()
            noise = self.noise * np.sqrt(1 + np.abs(counts))[:, None]  # each row brings some of its own
            possible = possible and (self.squares >= -_IMPOSSIBLE_DEVIATIONS * noise).all()
        if not (finite and possible):
            raise ProtocolError("the totals cannot be true: no set of rows gives such counts and sums")

    @cached_property
    def _anchors(self) -> Floats:
        return self.frame.grid.anchors(self.centers).astype(np.float64)

    @cached_property
    def _unit(self) -> Floats:
        """One step, in the scaled space."""
        return self.frame.grid.step / self.frame.grid.scale

    @cached_property
    def _divisors(self) -> Floats:
        return np.maximum(self.counts, 1.0)[:, None]

    @cached_property
    def means(self) -> Floats:
        """Line 7 of Algorithm 2. They land on the grid, so that a fixed point is reached exactly."""
        grid = self.frame.grid
        steps = self._anchors + np.floor(self.sums / self._divisors + 0.5)
        return np.where(self.frame.constant, grid.mean, grid.origin + grid.step * steps)

    @cached_property
    def variances(self) -> Floats:
        """(k, d) about the means, in the scaled space."""
        mean_square = self.squares / self._divisors
        variances = mean_square - np.square(self.sums / self._divisors)
        return np.where(variances > _ROUNDING * np.abs(mean_square), variances, 0.0) * self._unit**2

    @cached_property
    def errors(self) -> Floats:
        """(k,) what each cluster would add to the inertia with its centre at its mean."""
        errors: Floats = self.variances.sum(axis=1) * np.maximum(self.counts, 0.0)
        return errors

    @cached_property
    def inertias(self) -> Floats:
        """(k, d) squared distances to the centres as broadcast, in the scaled space."""
        grid = self.frame.grid
        offsets = (self.centers - grid.origin) / grid.scale - self._anchors * self._unit
        sums, squares = self.sums * self._unit, self.squares * self._unit**2
        inertias: Floats = squares - 2 * offsets * sums + self.counts[:, None] * offsets**2
        return inertias

    @property
    def inertia(self) -> float:
        return max(0.0, float(self.inertias.sum()))

    @property
    def scaled_noise(self) -> Floats:
        return self.noise * self._unit**2

    def in_data_units(self) -> tuple[Floats, Floats]:
        """Σx and Σx², each (k, d)."""
        grid, counts = self.frame.grid, self.counts[:, None]
        anchors, sums = grid.origin + grid.step * self._anchors, grid.step * self.sums
        return sums + counts * anchors, grid.step**2 * self.squares + 2 * anchors * sums + counts * anchors**2
