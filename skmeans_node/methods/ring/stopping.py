"""When a descent has gone far enough: line 10 of Algorithm 2. Shapes: k clusters, d features."""

import math

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.spec.job import JobSpec

NOISE_MULTIPLE = 2.5
QUIET_ROUNDS = (2, 6)
_NOISE_COST = 0.003  # of the inertia; small clusters are averaged over more rounds until their noise costs less
_FIRST_CRAWL = 15  # iterations before slow progress is a reason to stop
_CRAWL_ROUNDS = 4
_CRAWL_GAIN = 0.25  # a round, times `tol`, at iteration 20; it grows with the square of the iterations


def is_noise(shifts: Floats, totals: Totals, counted: Bools) -> bool:
    """Whether the scaled shifts (k, d) of some centres are no more than the noise explains, column by column."""
    weights = np.maximum(totals.present[counted], 1.0)
    moved, expected = ((weights * np.square(each[counted])).sum(axis=0) for each in (shifts, totals.doubts))
    if not (telling := (expected > 0) & ~totals.frame.constant).any():
        return not moved.any()
    return bool(np.mean(moved[telling] / expected[telling]) <= NOISE_MULTIPLE)


class Stopping:
    def __init__(self, spec: JobSpec) -> None:
        self._tol = spec.tol
        self._is_plain_lloyd = spec.init is not None  # from given centres, it stops as scikit-learn would
        self._n_steps = 0
        self.forget()

    def forget(self) -> None:
        """The centres have been rearranged."""
        self.n_quiet = 0
        self.gains: list[float] = []  # what each step takes off the inertia at least
        self._inertias: list[float] = []

    def judge(self, totals: Totals, shifts: Floats, free: Bools, is_forced: bool) -> bool:
        """Whether this step, of scaled `shifts`, is the last. A forced one moves some centre that is not `free`."""
        self._n_steps += 1
        self._inertias.append(totals.inertia)
        self.gains.append(float((np.maximum(totals.present, 0.0) * np.square(shifts)).sum()))
        is_quiet = totals.noise.any() and not is_forced and is_noise(shifts, totals, free)
        self.n_quiet = self.n_quiet + 1 if is_quiet else 0
        if is_forced:
            return False
        is_still = float(np.square(shifts).sum()) <= self._tol * totals.frame.mean_variance
        return is_still or self.n_quiet >= self._quiet_rounds(totals) or self._crawls()

    def _quiet_rounds(self, totals: Totals) -> float:
        cost = (np.maximum(totals.present, 1.0) * np.square(totals.doubts))[:, totals.inertias.any(axis=0)].sum()
        return float(np.clip(cost / (_NOISE_COST * totals.inertia or math.inf) - 1, *QUIET_ROUNDS))

    def _crawls(self) -> bool:
        """Where the rows have no structure, the centres drift for hundreds of rounds and gain next to nothing."""
        earlier, recent = self._inertias[:-_CRAWL_ROUNDS], self._inertias[-_CRAWL_ROUNDS:]
        if self._is_plain_lloyd or not self._tol or self._n_steps < _FIRST_CRAWL or not earlier:
            return False
        least_gain = _CRAWL_ROUNDS * _CRAWL_GAIN * self._tol * (self._n_steps / 20) ** 2
        return min(recent) > (1 - least_gain) * min(earlier)
