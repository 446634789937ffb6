"""`--stability`: how well each cluster comes back when the rows are resampled, as in Hennig (2007).

Every resample is clustered afresh, all in the same rounds. A cluster's stability is the mean, over the resamples, of
its Jaccard similarity to the most similar cluster there. P1 chooses only the starts; all sites take the same steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.methods.fit import Fit
from skmeans_node.methods.validity.checking import clusters_of
from skmeans_node.privacy.blurred import ROWS_OF_NOISE
from skmeans_node.rounds.query import packed, unpacked
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import Message
from skmeans_node.stats.resamples import Resampled, ResampleOverlaps, ResampleStep, ResampleSums

Restart = Callable[[int, np.random.Generator], Floats]  # at P1: another start for so many clusters

_FINEST_SPREAD = 1e-3  # of a column's own
_NOISE_MULTIPLE = 3.0  # a step is the difference of two noisy centres, so it has twice the variance of one
_HIGHEST_READING = 1.5  # noise can take one resample's similarity past 1; cutting it there would bias the mean


class ResampleStarts(Message):
    centers: list[list[bytes]]  # by model and resample


@dataclass
class _Refits:
    """The resamples of one model."""

    fit: Fit
    spreads: Floats
    centers: list[Floats]
    moving: list[int]

    def asked(self, numbers: Sequence[int]) -> Resampled:
        own = [packed(self.centers[number]) for number in numbers]
        centers, spreads = packed(self.fit.centers), packed(self.spreads)
        return Resampled(k=self.fit.k, centers=centers, spreads=spreads, numbers=list(numbers), own_centers=own)


async def with_stability(rounds: Rounds, fits: Sequence[Fit], models: list[Model], restart: Restart) -> list[Model]:
    spec, fits = rounds.party.spec, [fit for fit in fits if len(fit.centers) > 1]
    if not (spec.stability and fits):
        return models
    numbers = range(spec.stability)
    starts = zip(fits, await _starts(rounds, fits, numbers, restart), strict=True)
    every = [_Refits(fit, _spreads(rounds, fit), centers, list(numbers)) for fit, centers in starts]
    gapped, is_jittered = rounds.frame.gapped.tolist(), bool(rounds.level.count_noise)
    for _ in range(spec.resample_steps):
        if moving := [refits for refits in every if refits.moving]:
            step = ResampleStep(
                asked=[each.asked(each.moving) for each in moving], gapped=gapped, is_jittered=is_jittered
            )
            for refits, found in zip(moving, await rounds.agreed(step), strict=True):
                by_number = zip(refits.moving, found, strict=True)
                refits.moving = [number for number, sums in by_number if _move(rounds, refits, number, sums)]

    overlaps = await rounds.agreed(ResampleOverlaps(asked=[refits.asked(numbers) for refits in every]))
    by_k = {fit.k: _mean_jaccard(tables) for fit, tables in zip(fits, overlaps, strict=True)}

    def with_own(model: Model) -> Model:
        if model.validity is None or model.k not in by_k:
            return model
        validity = model.validity.model_copy(update={"stability": by_k[model.k], "resamples": spec.stability})
        return model.model_copy(update={"validity": validity})

    return list(map(with_own, models))


async def _starts(rounds: Rounds, fits: Sequence[Fit], numbers: range, restart: Restart) -> list[list[Floats]]:
    party = rounds.party

    def drawn() -> list[list[bytes]]:
        rng = np.random.default_rng([party.spec.seed, limits.MAX_MODELS + 1])
        return [[packed(restart(len(fit.centers), rng)) for _ in numbers] for fit in fits]

    if party.is_p1:
        party.broadcast(starts := ResampleStarts(centers=await rounds.host.compute(drawn)))
    else:
        starts = await party.receive(party.cohort.coordinator, ResampleStarts)
    if list(map(len, starts.centers)) != [len(numbers)] * len(fits):
        raise ProtocolError("the coordinator asked about other resamples than the job's")
    return [[_checked(each, fit) for each in of_fit] for fit, of_fit in zip(fits, starts.centers, strict=True)]


def _checked(start: bytes, fit: Fit) -> Floats:
    values, d = unpacked(start), fit.centers.shape[1]
    if len(values) % d or not 0 < len(values) <= fit.k * d or not (np.abs(values) <= 1e6 * limits.MAX_MAGNITUDE).all():
        raise ProtocolError("the start of a resample does not fit the job")
    return values.reshape(-1, d)


def _spreads(rounds: Rounds, fit: Fit) -> Floats:
    clusters, plan = clusters_of(fit, rounds), rounds.frame.plan
    within = ordered_sum(clusters.sizes[:, None] * clusters.variances) / ordered_sum(clusters.sizes)
    # Noise may have hidden a column's spread within the clusters.
    spreads = np.where(within > 0, np.maximum(np.sqrt(within) * plan.scale, _FINEST_SPREAD * plan.std), plan.std)
    return np.where(spreads > 0, spreads, 1.0)


def _move(rounds: Rounds, refits: _Refits, number: int, sums: ResampleSums) -> bool:
    """Returns whether the centres are still on their way. As in the job, a mean of too few values is not taken."""
    frame, level, present = rounds.frame, rounds.level, np.maximum(sums.present, 1.0)
    is_free = (np.minimum(sums.present, sums.counts[:, None]) >= level.fewest_rows) & ~frame.constant
    shifts = sums.offsets / present * is_free
    refits.centers[number] = refits.centers[number] + shifts
    noise = ROWS_OF_NOISE * level.count_noise * refits.spreads / present * is_free
    moved, by_noise = (math.fsum(np.square(each / frame.plan.scale).ravel().tolist()) for each in (shifts, noise))
    return moved > max(rounds.party.spec.tol, 1e-6) * frame.mean_variance + _NOISE_MULTIPLE * by_noise


def _mean_jaccard(tables: Sequence[Floats]) -> list[float]:
    best = []
    for table in tables:
        both, own, other = table[:-1, :-1], table[:-1, -1:], table[-1:, :-1]
        best.append(np.clip((both / np.maximum(own + other - both, 1.0)).max(axis=1), 0.0, _HIGHEST_READING))
    return np.minimum(ordered_sum(np.array(best)) / len(best), 1.0).tolist()  # type: ignore[no-any-return]
