"""What a site keeps of a private job's rounds, so that it signs no figure on P1's word.

With several k, P1 scores each by merging the cells of the start. It names the centres that it merged them round, and
every other site rebuilds the cells from the totals that it heard, and scores those centres again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skmeans_node.methods.dp.readings import Probe, ProbeReading, Step
from skmeans_node.methods.dp.search import NoisedCells, Search
from skmeans_node.rounds.query import unpacked
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Score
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
