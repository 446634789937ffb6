"""Every resample is clustered afresh, all in the same rounds. P1 chooses only the starts.

A cluster's stability is the mean, over the resamples, of its Jaccard similarity to the most similar cluster there.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from skmeans_node.analyses.analysis import Analysis
from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.analyses.stability.queries import ResampleOverlaps, ResampleStep, ResampleSums
from skmeans_node.analyses.stability.resampled import Resampled
from skmeans_node.analyses.validity.analysis import clusters_of
from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.compute.reference import nearest
from skmeans_node.content.blocks import Section, TableBlock, TableCell, TableLine, explanation
from skmeans_node.content.view import ModelView
from skmeans_node.privacy.blurred import ROWS_OF_NOISE
from skmeans_node.rounds.query import packed, unpacked
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, OptionConflict, ProtocolError
from skmeans_node.spec.model import Model
from skmeans_node.spec.option import CLUSTERS, DP, SEALED, option
from skmeans_node.spec.wire import Message

SAMPLED_ROWS = 240_000  # shared out evenly among the clusters; with fewer, those of a split cloud read clearly lower
_SAMPLED_CELLS = 2**24  # a wide table gives fewer rows
_FEWEST_SAMPLED = 200  # of a cluster
_RESAMPLES_PER_JOB = 200  # so many, over all values of k, count as one job against an allowance
_MOST_STEPS = 30  # in a resample
# Hennig's own guide: at 0.5 or below a cluster has dissolved, 0.75 is stable, and 0.85 highly so.
_ENDS, _WORDS = (0.6, 0.75, 0.85), ("unstable", "doubtful", "stable", "highly stable")
_FINEST_SPREAD = 1e-3  # of a column's own
_NOISE_MULTIPLE = 3.0  # a step is the difference of two noisy centres, so it has twice the variance of one
_HIGHEST_READING = 1.5  # noise can take one resample's similarity past 1; cutting it there would bias the mean


class ResampleStarts(Message):
    centers: list[list[bytes]]  # by model and resample


class SampleSize(Message):
    """A model has it only if its resamples were drawn from a sample."""

    rows_per_cluster: int


@dataclass
class _Refits:
    """The resamples of one model."""

    fit: Fit
    spreads: Floats
    enough_rows: int  # of a cluster, for the sample
    centers: Floats  # (resamples, k, d)

    def __post_init__(self) -> None:
        self.moving = np.arange(len(self.centers))
        self.strides = np.maximum(np.array(self.fit.sizes) // self.enough_rows, 1)
        self.is_sampled = self.strides.max() > 1

    def asked(self, numbers: Ints) -> Resampled:
        return Resampled(
            k=self.fit.k,
            centers=packed(self.fit.centers),
            spreads=packed(self.spreads),
            numbers=numbers.tolist(),
            own_centers=list(map(packed, self.centers[numbers])),
            strides=self.strides.tolist(),
        )

    def move(self, rounds: Rounds, sums: ResampleSums) -> None:
        """Those that have arrived stop moving. As in the job, a mean of too few values is not taken."""
        frame, level, present = rounds.frame, rounds.level, np.maximum(sums.present, 1.0)
        counts, centers = sums.counts[..., None], self.centers[self.moving]
        fewest = np.full(counts.shape, level.fewest_rows)
        if self.is_sampled:  # a sampled row counts for many, by the stride of the model's cluster in which it lies
            own = nearest(centers.reshape(-1, centers.shape[2]), self.fit.centers, frame.plan.scale)[0]
            fewest *= self.strides[own].reshape(counts.shape)
        is_free = (np.minimum(sums.present, counts) >= fewest) & ~frame.constant
        shifts = sums.offsets / present * is_free
        self.centers[self.moving] += shifts
        strides = np.maximum(counts // self.enough_rows, 1)
        noise = ROWS_OF_NOISE * level.count_noise * strides * self.spreads / present * is_free
        moved, by_noise = (
            ordered_sum(np.square(each / frame.plan.scale).reshape(len(each), -1), axis=1) for each in (shifts, noise)
        )
        least = max(rounds.party.spec.tol, 1e-6) * frame.mean_variance
        self.moving = self.moving[moved > least + _NOISE_MULTIPLE * by_noise]


class Stability(Analysis):
    name = "stability"
    only_checks = True

    class Options(Message):
        stability: Annotated[int, Field(ge=2, le=limits.MAX_RESAMPLES)] | None = option(
            None,
            "Resamples, to check stability",
            CLUSTERS,
            "integer",
            "The rows are clustered again so many times, such as 20. It uses one more job of the allowance, and more "
            f"if all values of k together have over {_RESAMPLES_PER_JOB} resamples.",
            "N",
            never_with=(DP, SEALED),
            with_model="refused",
        )

    @property
    def _n_resamples(self) -> int:
        return int(self.options.stability) * len(self.spec.ks)

    def check(self) -> None:
        if self.spec.privacy == "dp":
            cause = (
                "--stability does not work under --privacy dp: each resample is a whole further clustering, and with "
                "the budget split among them it would measure the noise and not the clusters"
            )
        elif self.spec.mode == "sealed":
            cause = "--stability does not work in sealed mode, which opens no totals to compare resamples by"
        elif self.spec.k_max < 2:
            cause = "--stability needs a k of 2 or more"
        elif self._n_resamples > limits.MAX_RESAMPLES:
            cause = (
                f"that is {self._n_resamples:,} resamples over all values of k, and the limit is "
                f"{limits.MAX_RESAMPLES:,}; narrow the range of k or lower --stability"
            )
        else:
            return
        raise OptionConflict("stability", cause)

    def cost(self) -> int:
        return math.ceil(self._n_resamples / _RESAMPLES_PER_JOB)

    def max_rounds(self) -> int:
        return _MOST_STEPS + 1

    def reveals(self) -> str:
        n_resamples = self.options.stability
        return f"The clusters' counts and sums in {n_resamples} resamples, whose rows each site draws in secret."

    def check_size(self, n_features: int) -> None:
        """A round of resamples holds their sums, and the last one their tables against the clusters."""
        n_values = self.options.stability * sum(k * (max(k, 2 * n_features) + 2) for k in self.spec.ks)
        if n_values > 2 * limits.MAX_ROUND_VALUES:
            cause = "the resamples are too many for one round; lower --stability or k, or choose fewer columns"
            raise JobError(cause, option="stability")

    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        from skmeans_node.analyses.stability.sample import RowSample  # reading a model needs no numba

        rounds, numbers = job.rounds, np.arange(self.options.stability)
        if not (fits := [fit for fit in fits if len(fit.centers) > 1]):
            return models
        n_sampled = min(SAMPLED_ROWS, _SAMPLED_CELLS // len(rounds.frame.counts))
        enough_rows = max(n_sampled // max(len(fit.centers) for fit in fits), _FEWEST_SAMPLED)
        starts = zip(fits, await _starts(job, fits, len(numbers)), strict=True)
        every = [_Refits(fit, _spreads(rounds, fit), enough_rows, centers) for fit, centers in starts]
        gapped, is_jittered = rounds.frame.gapped.tolist(), not rounds.level.is_exact
        sampled = partial(RowSample, rounds.rows, [each.asked(numbers) for each in every], is_jittered=is_jittered)
        rounds.rows.kept["resamples"] = await job.host.compute(sampled)
        for _ in range(min(self.spec.max_iter, _MOST_STEPS)):
            if moving := [refits for refits in every if len(refits.moving)]:
                asked = [each.asked(each.moving) for each in moving]
                step = ResampleStep(asked=asked, gapped=gapped, is_jittered=is_jittered)
                for refits, sums in zip(moving, await rounds.agreed(step), strict=True):
                    refits.move(rounds, sums)

        overlaps = await rounds.agreed(ResampleOverlaps(asked=[refits.asked(numbers) for refits in every]))
        by_k = {fit.k: _mean_jaccard(tables) for fit, tables in zip(fits, overlaps, strict=True)}
        # A row is sampled at the least stride that any model gives it.
        if all(refits.is_sampled for refits in every):
            size = SampleSize(rows_per_cluster=enough_rows)
            models = [self.with_result(model, size) if model.k in by_k else model for model in models]
        return [_with_stability(model, by_k[model.k], len(numbers)) if model.k in by_k else model for model in models]

    @classmethod
    def options_in(cls, model: Model) -> Mapping[str, Any] | None:
        return {"stability": model.validity.resamples} if model.validity and model.validity.resamples else None

    @classmethod
    def renumbered(cls, model: Model, order: Sequence[int]) -> Model:
        assert model.validity and model.validity.stability
        return _with_stability(model, [model.validity.stability[at] for at in order], model.validity.resamples)

    @classmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        assert view.model.validity and view.model.validity.stability
        validity, lines = view.model.validity, []
        for at, value in enumerate(view.model.validity.stability):
            if at not in view.blank:
                word = _WORDS[bisect_right(_ENDS, round(value, 2))]
                cells: list[str | TableCell] = [TableCell(f"{value:.2f}", bar=value, cluster=at), word]
                lines.append(TableLine(view.model.cluster_title(at, "Cluster"), cells))
        about = explanation(
            f"The rows were resampled {validity.resamples} times, and clustered afresh each time. A cluster's "
            "stability is its mean Jaccard similarity to the best match there; at 1, the same rows came together "
            f"every time.{cls._sampling(view.model)}"
        )
        table = TableBlock([f"Stability over {validity.resamples} resamples", ""], lines, ends_in_text=True)
        yield Section("validity", "", [about, table])

    @classmethod
    def methods_text(cls, model: Model) -> Iterator[str]:
        assert model.validity
        yield (
            f"Stability was assessed by each cluster's mean Jaccard similarity over {model.validity.resamples} Poisson "
            f"bootstrap resamples (Hennig, 2007).{cls._sampling(model)}"
        )

    @classmethod
    def _sampling(cls, model: Model) -> str:
        if (sample := cls.result_in(model)) is None:
            return ""
        return (
            f" Each large cluster was represented by a random sample of about {sample['rows_per_cluster']:,} or more "
            "of its rows, with weights scaled to vary as those of the whole table would."
        )


def _with_stability(model: Model, similarities: list[float], resamples: int | None) -> Model:
    """model.json has them among the other checks."""
    assert model.validity
    validity = model.validity.model_copy(update={"stability": similarities, "resamples": resamples})
    return model.model_copy(update={"validity": validity})


async def _starts(job: JobContext, fits: Sequence[Fit], n_resamples: int) -> list[Floats]:
    party = job.party

    def drawn() -> list[list[bytes]]:
        rng = np.random.default_rng([party.spec.seed, limits.MAX_MODELS + 1])
        return [[packed(job.restart(len(fit.centers), rng)) for _ in range(n_resamples)] for fit in fits]

    if party.is_p1:
        party.broadcast(starts := ResampleStarts(centers=await job.host.compute(drawn)))
    else:
        starts = await party.receive(party.cohort.coordinator, ResampleStarts)
    if list(map(len, starts.centers)) != [n_resamples] * len(fits):
        raise ProtocolError("the coordinator asked about other resamples than the job's")
    return list(map(_checked, starts.centers, fits))


def _checked(starts: list[bytes], fit: Fit) -> Floats:
    values, d = unpacked(b"".join(starts)), fit.centers.shape[1]
    is_shaped = len(set(map(len, starts))) == 1 and len(starts[0]) in range(8 * d, 8 * d * fit.k + 1, 8 * d)
    if not (is_shaped and (np.abs(values) <= 1e6 * limits.MAX_MAGNITUDE).all()):
        raise ProtocolError("the start of a resample does not fit the job")
    return values.reshape(len(starts), -1, d).copy()


def _spreads(rounds: Rounds, fit: Fit) -> Floats:
    clusters, plan = clusters_of(fit, rounds), rounds.frame.plan
    within = ordered_sum(clusters.sizes[:, None] * clusters.variances) / ordered_sum(clusters.sizes)
    # Noise may have hidden a column's spread within the clusters.
    spreads = np.where(within > 0, np.maximum(np.sqrt(within) * plan.scale, _FINEST_SPREAD * plan.std), plan.std)
    return np.where(spreads > 0, spreads, 1.0)


def _mean_jaccard(tables: Floats) -> list[float]:
    both, own, other = tables[:, :-1, :-1], tables[:, :-1, -1:], tables[:, -1:, :-1]
    best = np.clip((both / np.maximum(own + other - both, 1.0)).max(axis=2), 0.0, _HIGHEST_READING)
    return np.minimum(ordered_sum(best) / len(best), 1.0).tolist()  # type: ignore[no-any-return]
