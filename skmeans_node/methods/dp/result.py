"""From the rounds of a private job to its clusters. P1 only chooses; each site reads the totals that it heard.

With several k, P1 scores each by merging the cells of the start. It names the centres that it merged them round, and
every other site rebuilds the cells from the totals that it heard, and scores those centres again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skmeans_node.analyses.context import Fit
from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.methods.dp.search import NoisedCells, Search
from skmeans_node.methods.dp.step import Probe, ProbeReading, Step
from skmeans_node.methods.scores import recommended_k, score_of
from skmeans_node.privacy.withholding import whole_sizes
from skmeans_node.rounds.query import unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Guarantee, Score
from skmeans_node.spec.transform import Transform
from skmeans_node.spec.wire import Message

_ROUNDING = 1e-6  # the search's arithmetic may differ in its last bits between processors
_NOT_MEASURED = "the coordinator's result is not one of the models that were measured"
_OTHER_SCORES = "the coordinator's scores do not follow from the totals"


class ScoredMerge(Message):
    centers: bytes
    score: Score


class ScoredMerges(Message):
    by_k: list[ScoredMerge]  # empty if the job has one k


class HeardSteps:
    def __init__(self) -> None:
        self.last_two: list[tuple[Step, list[ProbeReading]]] = []
        self.inertias: list[list[float]] = []  # by round after the start, then by model
        self._of_start: list[ProbeReading] = []

    def add(self, step: Step, readings: list[ProbeReading]) -> None:
        self.last_two = [*self.last_two[-1:], (step, readings)]
        if step == "init":
            self._of_start += readings
        else:
            self.inertias.append([reading.inertia for reading in readings])

    def best_start(self, k: int) -> int:
        sizes = {len(reading.counts) for _, readings in self.last_two for reading in readings}
        is_closed = [step for step, _ in self.last_two] == ["lloyd", "closing"]
        if not is_closed or sizes != {k} or len(set(map(len, self.inertias))) > 1:
            raise ProtocolError(_NOT_MEASURED)
        return int(np.argmin(self.inertias[-1]))

    async def cells(self, search: Search, k: int) -> NoisedCells:
        """As P1's search found them. `search` is as it was before its first question."""
        heard = iter(self._of_start)

        async def recall(_step: Step, probes: Sequence[Probe], _parts: int) -> list[ProbeReading]:
            if (reading := next(heard, None)) is None or len(reading.counts) != len(probes[0].radii):
                raise ProtocolError(_OTHER_SCORES)
            return [reading]

        return await replace(search, ask=recall).find_cells(k)


def scored_ks(spec: JobSpec) -> list[int]:
    """The job's own and, where it has several, those that their elbows need."""
    if len(spec.ks) == 1:
        return [spec.k_max]
    return sorted({1, *(k + step for k in spec.ks for step in (-1, 0, 1))} - {0})


def check_scores(search: Search, cells: NoisedCells, ks: Sequence[int], merges: Sequence[ScoredMerge]) -> None:
    """It blocks."""
    n_bytes = 8 * len(search.low)
    if [each.score.k for each in merges] != list(ks):
        raise ProtocolError(_OTHER_SCORES)
    for k, each in zip(ks, merges, strict=True):
        if len(each.centers) not in range(n_bytes, (k + 1) * n_bytes, n_bytes):
            raise ProtocolError(_OTHER_SCORES)
        own = search.merged(cells, unpacked(each.centers).reshape(-1, len(search.low)), k).score()
        for (_, ours), (_, theirs) in zip(own, each.score, strict=True):
            if ours != theirs and (None in (ours, theirs) or not math.isclose(ours, theirs, rel_tol=_ROUNDING)):
                raise ProtocolError(_OTHER_SCORES)


def fit_of(spec: JobSpec, frame: PooledScale, rho: float, heard: HeardSteps, scores: Sequence[Score]) -> Fit:
    """Of the start with the least inertia. With several k, `scores` are theirs before one was refined."""
    k = recommended_k(scores) if scores else spec.k_max
    key, pooled = heard.best_start(k), pooled_shares(frame)
    last_step, closing = (readings[key] for _, readings in heard.last_two)
    history = [inertias[key] for inertias in heard.inertias]
    own = score_of(k, np.maximum(closing.counts, 1.0), closing.probe.centers, closing.inertias, closing.inertia)
    centers = frame.limits.clip(frame.plan.unscaled(closing.probe.centers))
    order = np.arange(k) if spec.init else np.lexsort((*centers.T[::-1], -closing.counts))
    return Fit(
        k=k,
        centers=centers[order],
        unknown=last_step.unknown(pooled)[order],
        center_noise=_center_noise(frame, last_step, closing)[order],
        sizes=whole_sizes(closing.counts[order], round(frame.n_rows)),
        radii=_radii(frame, last_step.shares(pooled)[0], closing)[order].tolist(),
        inertia_noise=closing.inertia_noise,
        inertia=closing.inertia,
        n_iter=len(history) - 1,
        converged=last_step.has_settled,
        history=history,
        scores=list(scores) or [own],
        notes=_notes(spec, closing),
        n_models=len(heard.inertias[-1]),
        own={"guarantee": _guarantee(spec, frame, rho, closing)},
    )


def pooled_shares(frame: PooledScale) -> Floats:
    """(d,): how many of the rows have a value, as the sums count them."""
    return np.ones(len(frame.counts)) if frame.grid.fill else frame.counts / frame.n_rows


def _center_noise(frame: PooledScale, last_step: ProbeReading, closing: ProbeReading) -> Floats:
    """(k, d): that of the last step's pull, over the cluster's values. No centre is further off than its radius."""
    n_rows = np.minimum(last_step.counts, closing.counts + 2 * closing.count_noise)[:, None]
    n_values = np.maximum(n_rows * last_step.shares(pooled_shares(frame))[0], last_step.noise)
    return np.asarray(last_step.probe.radii[:, None] * last_step.noise / n_values * frame.plan.scale)


def _radii(frame: PooledScale, shares: Floats, closing: ProbeReading) -> Floats:
    """Scaled up for the gaps, as a label's distance is. Noise never makes a cluster look tighter than it can show."""
    firsts = [block[0] for block in frame.layout.blocks]
    stretch = len(firsts) / np.maximum(ordered_sum(shares[:, firsts], axis=1), 1.0)
    filled = np.maximum(closing.squares, closing.noise) / np.maximum(closing.counts, closing.noise)
    return closing.probe.radii * np.sqrt(stretch * np.minimum(filled, 1.0))


def _notes(spec: JobSpec, closing: ProbeReading) -> list[str]:
    k, notes = len(closing.counts), []
    if n_faint := int((closing.counts < 2 * closing.count_noise).sum()):
        notes.append(f"{n_faint} of the {k} clusters may be empty: their sizes are within the noise")
    if len(spec.ks) > 1:
        notes.append(
            f"every k was scored on the noised cells of the start, and only k={k} was refined; so the scores compare "
            "with each other, and not with the final inertia"
        )
    return notes


def _guarantee(spec: JobSpec, frame: PooledScale, rho: float, closing: ProbeReading) -> Guarantee:
    layout, (epsilon, delta) = frame.layout, spec.epsilon_delta
    bounds = {}
    for column, (at, *_) in zip(layout.inputs, layout.blocks, strict=True):
        if not (column.levels or column.period):
            cut = column.transform or Transform(low=float(frame.limits.low[at]), high=float(frame.limits.high[at]))
            bounds[column.name] = [cut.low or 0.0, cut.high or 0.0]
    return Guarantee(
        epsilon=epsilon,
        delta=delta,
        rho=rho,
        bounds=bounds,
        size_noise=closing.count_noise,
        inertia_noise=closing.inertia_noise,
    )
