"""How large P1 takes a model's clusters to be. One noised count cannot tell four rows from seven; a few can."""

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.methods.ring.totals import CLEAR_DEVIATIONS, Totals

_MOST_READINGS = 6


class Sizes:
    def __init__(self, k: int, n_features: int, count_noise: float) -> None:
        self._count_noise = count_noise
        self.counts: Floats = np.zeros(k)
        self.present: Floats = np.zeros((k, n_features))
        self._n_readings = np.zeros(k)

    def absorb(self, totals: Totals) -> None:
        """A reading far from the earlier ones shows that the cluster has changed, and replaces them."""
        is_same = np.abs(totals.counts - self.counts) < CLEAR_DEVIATIONS * self._count_noise
        self._n_readings = np.where(is_same, np.minimum(self._n_readings + 1, _MOST_READINGS), 1)
        self.counts += (totals.counts - self.counts) / self._n_readings
        self.present += (totals.present - self.present) / self._n_readings[:, None]

    def forget(self, clusters: Bools) -> None:
        self._n_readings[clusters] = 0

    def sides(self, fewest_rows: float) -> tuple[Bools, Bools]:
        """The clusters that are known to be too small, and those that are known not to be."""
        doubt = 1.5 * self._count_noise / np.sqrt(self._n_readings)
        is_known = (np.abs(self.counts - fewest_rows) >= doubt) | (self._n_readings >= _MOST_READINGS - 2)
        is_small = self.counts < fewest_rows
        return is_known & is_small, is_known & ~is_small
