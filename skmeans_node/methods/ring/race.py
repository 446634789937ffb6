"""The loop of Algorithm 2, at P1, for several starts in the same rounds.

A start is dropped when it meets another, or falls too far behind to catch up. Under noise, a clustering with small,
far-flung clusters has many near rivals that the start's cells were too coarse to tell apart. There, a start that has
ended gives its place to a variation of the best so far.
"""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.methods.ring.descent import Descent
from skmeans_node.methods.ring.split import swapped
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.rounds.query import PrivacyLevel
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.job import JobSpec

Step = Callable[[Mapping[int, Floats]], Awaitable[dict[int, Totals]]]

_WORK_OF_ALL_STARTS = 1e9  # for one round; a larger table has fewer starts, since its cells foretell the best one
_SMALL_WORK = 2e7
_GAINS_TO_COME = (20, 5)  # times a start's latest gain, in a small and in a large table
_FIRST_JUDGED = 3  # iterations
_VARYING_ROUNDS = 36
_FINE_CLUSTER = 30  # times the smallest that can be published
_FAR_FLUNG = 2.5  # times the mean squared distance of all rows from their centres
_RIVAL_GAP = 0.02  # of the inertia, that such clusters must save to be worth varying


def _work(frame: PooledScale, k: int) -> float:
    return frame.n_rows * len(frame.counts) * (k + 20)


def affordable_starts(spec: JobSpec, frame: PooledScale) -> int:
    return spec.starts or int(np.clip(_WORK_OF_ALL_STARTS / sum(_work(frame, k) for k in spec.ks), 1, spec.n_starts))


class Race:
    def __init__(self, spec: JobSpec, level: PrivacyLevel, starts: Sequence[tuple[int, Floats]]) -> None:
        """Each start is a k and its centres, of which there may be fewer."""
        self._spec, self._level = spec, level
        self.descents = [Descent(spec, level, key, *start) for key, start in enumerate(starts)]
        self._latest: dict[int, Totals] = {}
        self._rng = np.random.default_rng([spec.seed, limits.MAX_MODELS])

    async def run(self, step: Step) -> None:
        """Lines 2 to 10."""
        n_rounds = 0
        while running := [descent for descent in self.descents if descent.running]:
            self._latest |= await step({descent.key: descent.centers for descent in running})
            n_rounds += 1
            for descent in running:
                descent.advance(self._latest[descent.key])
            for k in {descent.k: None for descent in running}:
                self._thin_out([descent for descent in self.descents if descent.k == k], n_rounds)

    def _thin_out(self, of_k: list[Descent], n_rounds: int) -> None:
        alive = [descent for descent in of_k if descent.running or descent.has_result]
        fit = [descent for descent in alive if descent.is_publishable]
        best = min(fit, key=lambda descent: self._latest[descent.key].inertia, default=None)
        for at, descent in enumerate(alive):
            totals = self._latest[descent.key]
            ahead = (other for other in alive[:at] if other.running or other.has_result)
            if descent.running and any(descent.repeats(other, totals) for other in ahead):
                descent.running = False
            elif descent.running and best is not None and (best.running or best.has_result):
                descent.running = not self._is_beaten(descent, self._latest[best.key])
        if best is not None and self._is_worth_varying(self._latest[best.key], n_rounds):
            for _ in range(self._spec.n_starts - sum(descent.running for descent in of_k)):
                if len(self.descents) < limits.MAX_MODELS:
                    centers = swapped(self._latest[best.key], self._level.fewest_rows, self._rng)
                    self.descents.append(Descent(self._spec, self._level, len(self.descents), best.k, centers))

    def _is_beaten(self, descent: Descent, best: Totals) -> bool:
        totals, gains = self._latest[descent.key], descent.stopping.gains
        if len(gains) < _FIRST_JUDGED:
            return False
        to_come = _GAINS_TO_COME[_work(totals.frame, descent.k) > _SMALL_WORK] * gains[-1]
        is_clear = totals.inertias.any(axis=0) | best.inertias.any(axis=0)
        noise = math.sqrt(2 * np.square(best.column_noise[is_clear]).sum())
        return totals.inertia - to_come - noise > best.inertia

    def _is_worth_varying(self, best: Totals, n_rounds: int) -> bool:
        spec, level, frame = self._spec, self._level, best.frame
        if level.is_exact or spec.init is not None or _work(frame, len(best.counts)) > _SMALL_WORK:
            return False
        is_far_flung = best.errors * frame.n_rows > _FAR_FLUNG * best.counts * best.inertia
        is_fine = is_far_flung & (best.counts < _FINE_CLUSTER * level.fewest_rows)
        # The job's rounds must cover a variation's own iterations too.
        has_time = n_rounds < min(_VARYING_ROUNDS, spec.max_iter // 4)
        return has_time and len(is_fine) > 1 and best.errors[is_fine].sum() > _RIVAL_GAP * best.inertia
