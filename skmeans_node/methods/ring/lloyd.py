"""The loop of Algorithm 2, at P1, for any number of models in the same rounds.

A model ends with a round that measures its last centres, so its sizes and inertia are those of its labels.

A cluster that is too small to publish is never moved to its mean. If its rows lie far out, its centre is drawn
towards its neighbour until it has enough of them. Otherwise it is given up, and another cluster is split.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.methods.ring.sizes import Sizes
from skmeans_node.methods.ring.split import split, splittable
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.rounds.query import Release
from skmeans_node.spec.job import CLOSING_ROUNDS, JobSpec

NOISE_MULTIPLE = 2.5
QUIET_ROUNDS = 2
_SPARE_REFILLS = 3
_PULL = 0.12  # of the way to the neighbour
_MOST_PULLS = 10
_SPLIT_GAIN = 0.64  # halving a normal cloud takes this share off its variance along the cut


def is_noise(shifts: Floats, totals: Totals, counted: Bools) -> bool:
    """Whether the scaled shifts (k, d) of some centres are no more than the noise explains, column by column."""
    weights = np.maximum(totals.present[counted], 1.0)
    moved, expected = ((weights * np.square(each[counted])).sum(axis=0) for each in (shifts, totals.doubts))
    if not (telling := (expected > 0) & ~totals.frame.constant).any():
        return not moved.any()
    return bool(np.mean(moved[telling] / expected[telling]) <= NOISE_MULTIPLE)


class Descent:
    """One model on its way from its start to its end."""

    def __init__(self, spec: JobSpec, release: Release, key: int, k: int, centers: Floats) -> None:
        self.key = key
        self.k = k
        self.n_iter = 0
        self.converged = False
        self.running = True
        self.has_result = False
        self._spec = spec
        self._count_noise, self._fewest_rows = release.count_noise, release.fewest_rows
        self._rng = np.random.default_rng([spec.seed, key])
        self._refills_left = 0 if spec.init else _SPARE_REFILLS + k
        self._n_closing = 0
        self._restart(centers, np.zeros(len(centers)))

    def _restart(self, centers: Floats, n_pulls: Floats) -> None:
        self.centers = self._previous = centers
        self._sizes = Sizes(len(centers), centers.shape[1], self._count_noise)
        self._n_pulls = n_pulls
        self._n_quiet = 0

    def advance(self, totals: Totals) -> None:
        self._sizes.absorb(totals)
        small, large = self._sizes.sides(self._fewest_rows)
        if self.converged and self._count_noise and self._refills_left and not large.all():
            self.converged = False
        if not self.converged and self.n_iter < self._spec.max_iter:
            self.n_iter += 1
            pulls = self._pulls(totals, small, large)
            if self._refill(totals, small & ~pulls.any(axis=1)) or self._move(totals, large, pulls):
                return
        self._close(totals)

    def repeats(self, other: "Descent", totals: Totals) -> bool:
        """Whether two starts have met. Measuring both would only give more draws of the noise to average."""
        if self.k != other.k or self.centers.shape != other.centers.shape or len(self.centers) != len(totals.counts):
            return False
        own, theirs = totals.frame.scaled(self.centers), totals.frame.scaled(other.centers)
        twins = (np.square(theirs).sum(axis=1) - 2 * own @ theirs.T).argmin(axis=1)
        if len(set(twins.tolist())) < len(twins):
            return False
        # Each of the two has noise of its own.
        return is_noise((own - theirs[twins]) / 2, totals, np.ones(len(twins), bool))

    def _pulls(self, totals: Totals, small: Bools, large: Bools) -> Floats:
        """(k, d): a step towards its neighbour for each small cluster that saves more than any split would."""
        pulls = np.zeros_like(self.centers)
        if not (self._count_noise and self._refills_left and large.any()):
            return pulls
        best_split = _SPLIT_GAIN * (totals.variances * totals.present)[splittable(totals, self._fewest_rows)].max(
            initial=0
        )
        for cluster in np.flatnonzero(small & (self._n_pulls < _MOST_PULLS)).tolist():
            ways = self.centers[large] - self.centers[cluster]
            squares = np.square(ways / totals.frame.grid.scale).sum(axis=1)
            if self._fewest_rows * squares.min() > best_split:
                pulls[cluster] = _PULL * ways[squares.argmin()]
        return pulls

    def _refill(self, totals: Totals, given_up: Bools) -> bool:
        """Split other clusters in the place of those that are given up."""
        n_wanted = self.k - len(given_up) + int(given_up.sum())
        donors = np.flatnonzero(splittable(totals, self._fewest_rows) & ~given_up)
        if (n_splits := min(n_wanted, len(donors), self._refills_left)) == 0:
            self._refills_left *= n_wanted == 0 or not self._count_noise
            return False
        errors = totals.errors[donors] if totals.errors[donors].any() else totals.counts[donors]
        chances = np.maximum(errors / errors.max(), 1e-300)
        parents = self._rng.choice(donors, n_splits, replace=False, p=chances / chances.sum())
        self._refills_left -= n_splits
        centers = np.where(self._n_pulls[:, None] > 0, self.centers, totals.moved(self._fewest_rows))
        self._n_pulls[parents] = 0
        n_pulls = np.append(self._n_pulls[~given_up], np.zeros(n_splits))
        self._restart(split(totals, centers, ~given_up, parents, self._rng), n_pulls)
        return True

    def _move(self, totals: Totals, large: Bools, pulls: Floats) -> bool:
        """Lines 7 and 10. Returns whether the centres changed, and so need measuring again."""
        frame, old, sizes = totals.frame, self.centers, self._sizes
        is_pulled = np.asarray(pulls.any(axis=1))
        self._n_pulls += is_pulled
        self._n_pulls[sizes.counts > 2 * self._fewest_rows + 2 * self._count_noise] = 0
        free = (sizes.counts >= self._fewest_rows) & (self._n_pulls == 0)
        unknown = free[:, None] & (sizes.present < self._fewest_rows)
        new = np.where(unknown, frame.grid.mean, np.where(free[:, None], totals.moved(self._fewest_rows), old + pulls))
        sizes.forget(is_pulled)
        if (np.abs(new - old) <= frame.grid.step).all() and not self._count_noise:
            self.converged = True
            return False
        shifts = (new - old) / frame.grid.scale
        self.converged = float(np.square(shifts).sum()) <= self._spec.tol * frame.mean_variance
        if self._count_noise:
            self._n_quiet = self._n_quiet + 1 if not is_pulled.any() and is_noise(shifts, totals, free) else 0
            if self._n_quiet >= QUIET_ROUNDS:
                self.converged = True
                # These are three draws of the same centres, and their mean has less noise than any one.
                new = np.where(free[:, None] & ~unknown, old + ((new - old) + (self._previous - old)) / 3, new)
        self._previous = old
        self.centers = new
        return True

    def _close(self, totals: Totals) -> None:
        """A cluster that reads small is measured again if it is thought large enough, and else withheld."""
        self._n_closing += 1
        small = (self._sizes.counts < self._fewest_rows) & bool(self._count_noise)
        reads_small = (totals.counts < self._fewest_rows) & bool(self._count_noise)
        if not (small | reads_small).any():
            self.has_result, self.running = True, False
        elif small.all() or self._n_closing >= CLOSING_ROUNDS:
            self.running = False
        elif small.any() or self._n_closing >= CLOSING_ROUNDS - 2:
            kept = ~small if small.any() else ~reads_small
            self._restart(self.centers[kept], self._n_pulls[kept])
        else:
            # The same question would get the same answer, so the largest cluster takes one more step.
            is_largest = totals.counts == totals.counts.max()
            is_known = self._sizes.present >= self._fewest_rows
            self.centers = np.where(is_largest[:, None] & is_known, totals.means, self.centers)


async def lloyd(
    ask: Callable[[Mapping[int, Floats]], Awaitable[dict[int, Totals]]], descents: Sequence[Descent]
) -> None:
    """Lines 2 to 10."""
    while running := [descent for descent in descents if descent.running]:
        totals = await ask({descent.key: descent.centers for descent in running})
        for descent in running:
            descent.advance(totals[descent.key])
        for descent in running:
            ahead = (other for other in descents[: descent.key] if other.running or other.has_result)
            if descent.running and any(descent.repeats(other, totals[descent.key]) for other in ahead):
                descent.running = False
