"""One model on its way from its start to its end, at P1.

It ends with a round that measures its last centres, so its sizes and inertia are those of its labels.

A cluster that is too small to publish is never moved to its mean. If its rows lie far out, its centre is drawn
towards its neighbour until it has enough of them, and is held there. Otherwise it is given up, and another cluster
is split.
"""

import math

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.methods.ring.split import split, split_gains
from skmeans_node.methods.ring.totals import CLEAR_DEVIATIONS, Totals
from skmeans_node.rounds.query import PrivacyLevel
from skmeans_node.rounds.scale import confined
from skmeans_node.spec.job import CLOSING_ROUNDS, JobSpec

_MOST_READINGS = 6


class Sizes:
    """How large P1 takes the clusters to be. One noised count cannot tell four rows from seven; a few can."""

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
    """When a descent has gone far enough: line 10 of Algorithm 2."""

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


_ROUNDING = 1e-9
_SPARE_REFILLS = 3
_REARRANGING_ITERATIONS = 40  # noise cannot show that the rows will never fill k clusters, so the tries must end
_PULL = 0.08  # of the way to the neighbour
_MOST_PULLS = 10  # for one cluster; easing it back counts too
_EASING = 0.4  # of the way back to its mean, for a held cluster with rows to spare


class Descent:
    def __init__(self, spec: JobSpec, level: PrivacyLevel, key: int, k: int, centers: Floats) -> None:
        self.key = key
        self.k = k
        self.n_iter = 0
        self.converged = False
        self.running = True
        self.has_result = False
        self.is_publishable = False  # as last measured
        self.stopping = Stopping(spec)
        self._spec = spec
        self._has_noise = not level.is_exact
        self._noise, self._fewest_rows = level.count_noise, level.fewest_rows
        self._rng = np.random.default_rng([spec.seed, key])
        self._refills_left = 0 if spec.init else _SPARE_REFILLS + k
        self._n_closing = 0
        self._restart(centers, np.zeros(len(centers)))

    def _restart(self, centers: Floats, n_pulls: Floats) -> None:
        self.centers = centers
        self._sizes = Sizes(len(centers), centers.shape[1], self._noise)
        self._n_pulls = n_pulls
        self.stopping.forget()

    def advance(self, totals: Totals) -> None:
        self._sizes.absorb(totals)
        small, large = self._sizes.sides(self._fewest_rows)
        self.is_publishable = len(large) == self.k and bool(large.all())
        if self.converged and self._has_noise and self._refills_left and not large.all():
            self.converged = False
        if not self.converged and self.n_iter < self._spec.max_iter:
            self.n_iter += 1
            if self._has_noise and self.n_iter > _REARRANGING_ITERATIONS:
                self._refills_left = 0
            pulls = self._pulls(totals, small, large)
            if self._refill(totals, small & ~pulls.any(axis=1)) or self._move(totals, pulls):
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
        if not (self._has_noise and self._refills_left and large.any() and small.any()):
            return pulls
        best_split = max(split_gains(totals, self._fewest_rows).max(), totals.error_noise.min())
        for cluster in np.flatnonzero(small & (self._n_pulls < _MOST_PULLS)).tolist():
            ways = self.centers[large] - self.centers[cluster]
            squares = np.square(ways / totals.frame.grid.scale).sum(axis=1)
            if self._fewest_rows * squares.min() > best_split:
                lacking = np.clip(self._fewest_rows - self._sizes.counts[cluster], 1, 3)
                pulls[cluster] = _PULL * lacking * ways[squares.argmin()]
        return pulls

    def _refill(self, totals: Totals, given_up: Bools) -> bool:
        """Split other clusters in the place of those that are given up."""
        if not (n_wanted := self.k - len(given_up) + int(given_up.sum())):
            return False
        gains = split_gains(totals, self._fewest_rows) * ~given_up
        if not (n_splits := min(n_wanted, int(np.count_nonzero(gains)), self._refills_left)):
            if self._has_noise:
                self._refills_left = 0
            return False
        parents = self._rng.choice(len(gains), n_splits, replace=False, p=gains / gains.sum())
        self._refills_left -= n_splits
        centers = np.where(self._n_pulls[:, None] > 0, self.centers, totals.moved(self._fewest_rows))
        self._n_pulls[parents] = 0
        n_pulls = np.append(self._n_pulls[~given_up], np.zeros(n_splits))
        self._restart(split(totals, centers, ~given_up, parents, self._rng), n_pulls)
        return True

    def _move(self, totals: Totals, pulls: Floats) -> bool:
        """Lines 7 and 10. Returns whether the centres changed, and so need measuring again."""
        frame, old, sizes, fewest = totals.frame, self.centers, self._sizes, self._fewest_rows
        shifts = totals.moved(fewest) - old
        is_held, has_spare = self._n_pulls > 0, sizes.sides(fewest + self._noise)[1]
        is_eased = is_held & has_spare & (self._n_pulls < _MOST_PULLS - 3)
        is_free = (sizes.counts >= fewest) & ~is_held
        is_forced = np.asarray(pulls.any(axis=1) | is_eased)
        self._n_pulls += is_forced
        self._n_pulls[sizes.counts > 4 * fewest] = 0
        sizes.forget(is_forced)

        unknown = is_free[:, None] & (sizes.present < fewest)
        new = np.where(is_free[:, None], totals.moved(fewest), old + pulls + _EASING * shifts * is_eased[:, None])
        new = np.where(unknown, frame.grid.mean, new)
        if (np.abs(new - old) <= frame.grid.step).all() and not self._has_noise:
            self.converged = True
            return False
        self.converged = self.stopping.judge(totals, (new - old) / frame.grid.scale, is_free, bool(is_forced.any()))
        if n_quiet := self.stopping.n_quiet:
            # These are draws of the same centres, and their mean has less noise than any one.
            new = np.where(is_free[:, None] & ~unknown, old + (new - old) / (1 + n_quiet), new)
        self.centers = confined(new, frame.limits, slack=_ROUNDING * frame.plan.std)
        return True

    def _close(self, totals: Totals) -> None:
        """A cluster that reads small is measured again if it is thought large enough, and else withheld."""
        self._n_closing += 1
        small = (self._sizes.counts < self._fewest_rows) & self._has_noise
        reads_small = (totals.counts < self._fewest_rows) & self._has_noise
        if not (small | reads_small).any():
            self.has_result, self.running = True, False
        elif small.all() or reads_small.all() or self._n_closing >= CLOSING_ROUNDS:
            self.running = False
        elif small.any() or self._n_closing >= CLOSING_ROUNDS - 2:
            kept = ~small if small.any() else ~reads_small
            self._restart(self.centers[kept], self._n_pulls[kept])
        else:
            # The same question would get the same answer, so the largest cluster takes one more step.
            is_largest = totals.counts == totals.counts.max()
            is_known = self._sizes.present >= self._fewest_rows
            self.centers = np.where(is_largest[:, None] & is_known, totals.means, self.centers)
