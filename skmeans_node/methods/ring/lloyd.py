"""The loop of Algorithm 2, at P1, for any number of models in the same rounds.

A model ends with a round that measures its last centres, so its sizes and inertia are those of its labels.
"""

from collections.abc import Sequence

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.methods.ring.rounds import Rounds
from skmeans_node.methods.ring.split import smallest_cluster, split, splittable
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy import blur
from skmeans_node.spec.job import CLOSING_ROUNDS

_SPARE_REFILLS = 3


class Descent:
    """One model on its way from its start to its end."""

    def __init__(self, rounds: Rounds, key: int, k: int, centers: Floats) -> None:
        self.key = key
        self.k = k
        self.centers = centers
        self.n_iter = 0
        self.converged = False
        self.inertias: list[float] = []
        self.running = True
        self.result: tuple[int, Totals] | None = None  # the round that measured it, and the totals
        self._spec = rounds.party.spec
        self._blurred = self._spec.privacy == "blurred"
        self._smallest = smallest_cluster(rounds)
        self._tolerance = self._spec.tol * rounds.frame.mean_variance
        self._rng = np.random.default_rng([self._spec.seed, key])
        self._refills_left = _SPARE_REFILLS + k
        self._was_small = np.zeros(len(centers), bool)
        self._previous = centers
        self._n_quiet = 0
        self._n_closing = 0

    def advance(self, round_index: int, totals: Totals) -> None:
        self.inertias.append(totals.inertia)
        small = totals.counts < self._smallest
        if not self.converged and self.n_iter < self._spec.max_iter:
            self.n_iter += 1
            if self._refill(totals, small) or self._move(totals, small):
                return
        self._close(round_index, totals, small)

    def repeats(self, other: "Descent", totals: Totals) -> bool:
        """Whether two starts have met. Measuring both would only give more draws of the noise to average."""
        if self.k != other.k or self.centers.shape != other.centers.shape or len(self.centers) != len(totals.counts):
            return False
        own, theirs = totals.frame.scaled(self.centers), totals.frame.scaled(other.centers)
        twins = (np.square(theirs).sum(axis=1) - 2 * own @ theirs.T).argmin(axis=1)
        if len(set(twins.tolist())) < len(twins):
            return False
        # Each of the two has noise of its own.
        return blur.is_noise((own - theirs[twins]) / 2, np.maximum(totals.counts, 1.0), totals.scaled_noise)

    def _refill(self, totals: Totals, small: Bools) -> bool:
        """Give up the clusters that are empty, and split others in their place."""
        # Under noise, a cluster that reads small once may not be.
        given_up = small & self._was_small if self._blurred else small
        self._was_small = small
        n_wanted = self.k - len(small) + int(given_up.sum())
        if self._spec.init is not None or n_wanted == 0:
            return False
        donors = np.flatnonzero(splittable(totals, self._smallest))
        n_splits = min(n_wanted, len(donors), self._refills_left)
        if n_splits == 0:
            return False
        chances = np.maximum(totals.errors[donors] / totals.errors[donors].max(), 1e-300)
        parents = self._rng.choice(donors, n_splits, replace=False, p=chances / chances.sum())
        self._refills_left -= n_splits
        self.centers = split(totals, ~small, parents, self._rng)
        self._was_small = np.zeros(len(self.centers), bool)
        self._n_quiet = 0
        return True

    def _move(self, totals: Totals, small: Bools) -> bool:
        """Lines 7 and 10. Returns whether the centres changed, and so need measuring again."""
        grid, old = totals.frame.grid, self.centers
        new = np.where(small[:, None], old, totals.means)
        if (np.abs(new - old) <= grid.step).all():
            self.converged = True
            return False
        shifts = (new - old) / grid.scale
        self.converged = float(np.square(shifts).sum()) <= self._tolerance
        if self._blurred:
            quiet = blur.is_noise(shifts[~small], totals.counts[~small], totals.scaled_noise)
            self._n_quiet = self._n_quiet + 1 if quiet else 0
            if self._n_quiet >= blur.QUIET_ROUNDS:
                self.converged = True
                # These are three draws of the same centres, and their mean has less noise than any one.
                new = np.where(small[:, None], old, old + ((new - old) + (self._previous - old)) / 3)
        self._previous = old
        self.centers = new
        return True

    def _close(self, round_index: int, totals: Totals, small: Bools) -> None:
        self._n_closing += 1
        if not (self._blurred and small.any()):
            self.result, self.running = (round_index, totals), False
        elif small.all() or self._n_closing >= CLOSING_ROUNDS:
            self.running = False
        else:
            self.centers = self.centers[~small]


async def lloyd(rounds: Rounds, starts: Sequence[tuple[int, Floats]]) -> list[Descent]:
    """Each start is a k and its centres, of which there may be fewer."""
    descents = [Descent(rounds, key, k, centers) for key, (k, centers) in enumerate(starts)]
    while running := [descent for descent in descents if descent.running]:
        totals = await rounds.ask("lloyd", {descent.key: descent.centers for descent in running})
        for descent in running:
            descent.advance(rounds.count - 1, totals[descent.key])
        for descent in running:
            ahead = (other for other in descents[: descent.key] if other.running or other.result)
            if descent.running and any(descent.repeats(other, totals[descent.key]) for other in ahead):
                descent.running = False
    return descents
