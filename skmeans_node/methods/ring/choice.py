"""From the rounds that a site heard to the models that it signs.

P1 says only which descents ended, and after how many iterations. Every site picks the best start for each k, scores
it and writes its notes from the totals that it heard itself, with correctly rounded operations. So all arrive at
the same bytes, and none signs a figure on P1's word.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from skmeans_node.analyses.context import Fit
from skmeans_node.analyses.validity.query import Clusters
from skmeans_node.analyses.validity.valleys import halves
from skmeans_node.arrays import Floats, exact_sum, ordered_sum
from skmeans_node.methods.ring.totals import CLEAR_DEVIATIONS, Totals, cluster_moments
from skmeans_node.methods.scores import recommended_k, score_of, with_elbows
from skmeans_node.privacy.lasting import VERSION_ROWS
from skmeans_node.privacy.withholding import whole_sizes
from skmeans_node.rounds.query import PrivacyLevel
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Score, Seconds, withheld_note
from skmeans_node.spec.wire import Message


class EndedDescent(Message):
    key: int
    k: int
    n_iter: Annotated[int, Field(ge=0)]
    converged: bool


class Conclusion(Message):
    ended: Annotated[list[EndedDescent], Field(max_length=limits.MAX_MODELS)]
    seconds: Seconds


class Heard:
    """What a site keeps of Lloyd's rounds, by model."""

    def __init__(self) -> None:
        self.cells: Totals | None = None  # of the last round of the start
        self.latest: dict[int, Totals] = {}
        self.history: dict[int, list[float]] = defaultdict(list)
        self.starts_kept: dict[int, list[int]] = {}  # which of a model's first centres are left, if none was added

    def add(self, by_model: Mapping[int, Totals]) -> None:
        for key, totals in by_model.items():
            kept, before = self.starts_kept.get(key, list(range(len(totals.counts)))), self.latest.get(key)
            if before is not None and len(totals.counts) < len(before.counts) == len(kept):
                staying = {center.tobytes() for center in totals.centers}
                kept = [
                    start for start, center in zip(kept, before.centers, strict=True) if center.tobytes() in staying
                ]
            self.starts_kept[key], self.latest[key] = kept, totals
            self.history[key].append(totals.inertia)


def choose(spec: JobSpec, level: PrivacyLevel, heard: Heard, ended: Sequence[EndedDescent]) -> list[Fit]:
    """For each k the best start. The recommended k comes first."""
    _check(spec, level, heard, ended)
    fits, notes, by_k = [], [], {}
    for k in spec.ks:
        if not (starts := [end for end in ended if end.k == k]):
            notes.append(f"with k={k}, no cluster is large enough to be published")
            continue
        end = starts[0]
        for other in starts[1:]:
            if _is_better(heard.latest[other.key], heard.latest[end.key]):
                end = other
        totals = heard.latest[end.key]
        n_filled = int((totals.counts > 0).sum())
        if level.is_exact and n_filled < k and not totals.errors.any():
            notes.append(f"the data hold only {n_filled} distinct rows, too few for k={k}; lower k")
            break
        fits.append(_fit(spec, level, heard, end))
        by_k[k] = totals
    if not fits:
        raise JobError(notes[0], option="k")
    scores = elbows_of([fit.scores[0] for fit in fits], by_k, heard.cells)
    best = recommended_k(scores)
    fits = [replace(fit, scores=scores, notes=[*notes, *fit.notes], n_models=len(heard.latest)) for fit in fits]
    return sorted(fits, key=lambda fit: fit.k != best)


def _check(spec: JobSpec, level: PrivacyLevel, heard: Heard, ended: Sequence[EndedDescent]) -> None:
    for end in ended:
        totals = heard.latest.get(end.key)
        if totals is None or end.n_iter > len(heard.history[end.key]):
            raise ProtocolError("the coordinator's result is not one of the models that were measured")
        if end.k not in spec.ks or len(totals.counts) > end.k:
            raise ProtocolError("the coordinator's result is for another k than the job's")
        if not level.is_exact and totals.counts.min() < level.fewest_rows:
            raise ProtocolError("the coordinator's result holds a cluster that is too small to publish")


def _is_better(one: Totals, other: Totals) -> bool:
    """More clusters, or else less inertia. A loud column whose difference may be noise does not outvote the rest."""
    if len(one.counts) != len(other.counts):
        return len(one.counts) > len(other.counts)
    noise = np.sqrt(np.square(one.column_noise) + np.square(other.column_noise))
    if not (telling := (noise > 0) & ~one.frame.constant).any():
        return one.inertia < other.inertia
    differences = (ordered_sum(one.measured_inertias) - ordered_sum(other.measured_inertias))[telling]
    noise = noise[telling]
    usual = np.sort(noise)[(len(noise) - 1) // 2]
    weights = np.where(
        np.abs(differences) > CLEAR_DEVIATIONS * noise, 1.0, np.minimum(1.0, np.square(2 * usual / noise))
    )
    return exact_sum(weights * differences) < 0


def _length(values: Floats) -> float:
    return math.sqrt(exact_sum(np.square(values)))


def _score(k: int, totals: Totals) -> Score:
    filled = totals.counts > 0
    counts, centers = totals.counts[filled], totals.frame.scaled(totals.centers[filled])
    inertias = ordered_sum(totals.inertias[filled], axis=1)
    if len(totals.frame.gapped):  # the spread between clusters counts every cell, so that within them must too
        shares = totals.frame.counts / totals.frame.n_rows
        centers = centers * np.sqrt(np.minimum(shares, 1.0))
    score = score_of(k, counts, centers, inertias, totals.inertia)
    return score.model_copy(update={"n_clusters": len(totals.counts)})


def _fit(spec: JobSpec, level: PrivacyLevel, heard: Heard, end: EndedDescent) -> Fit:
    totals, k = heard.latest[end.key], end.k
    frame, n_clusters = totals.frame, len(totals.counts)
    order = np.arange(n_clusters) if spec.init else np.lexsort((*totals.centers.T[::-1], -totals.counts))
    withheld = sorted(set(range(k)) - set(heard.starts_kept[end.key])) if spec.init else None
    if withheld is not None and len(withheld) != k - n_clusters:
        raise ProtocolError("the coordinator's result lacks a cluster that is large enough to publish")

    notes = []
    if withheld:
        notes.append(withheld_note(withheld, k, level.fewest_rows))
    elif n_clusters < k:
        # Noise hides which of the two it is.
        notes.append(
            f"only {n_clusters} of the {k} clusters can be published: either the data hold too few distinct rows for "
            f"more, or any more would hold too few rows to hide them (under about {math.ceil(level.fewest_rows)}); "
            "lower k"
        )
    if n_empty := int((totals.counts == 0).sum()):
        notes.append(f"{n_empty} of the {k} clusters hold no row")
    if not end.converged:
        notes.append(f"the centres were still moving after {end.n_iter} iterations; raise --max-iter")

    unknown = np.zeros(totals.centers.shape, bool)
    unknown[:, frame.gapped] = ((totals.centers == frame.grid.mean) & ~frame.constant)[:, frame.gapped]
    unknown &= totals.present < level.fewest_rows + CLEAR_DEVIATIONS * level.count_noise
    moments = cluster_moments(totals, order, level)
    return Fit(
        k=k,
        centers=totals.centers[order],
        n_iter=end.n_iter,
        unknown=unknown[order],
        center_noise=None if level.is_exact else moments.noise,
        sizes=whole_sizes(totals.counts[order], round(frame.n_rows)),
        radii=_radii(totals)[order].tolist(),
        inertia=totals.inertia,
        inertia_noise=None if level.is_exact else _inertia_noise(totals, level),
        converged=end.converged,
        history=heard.history[end.key],
        scores=[_score(k, totals)],
        withheld_starts=withheld,
        notes=notes,
        moments=moments,
    )


def _radii(totals: Totals) -> Floats:
    """A small cluster's own may be lost in the noise, so none is taken to be below that."""
    inertias = np.maximum(totals.inertias, totals.error_noise * totals.inertias.any(axis=0))
    return np.sqrt(ordered_sum(inertias / np.maximum(totals.present, 1.0), axis=1))


def _inertia_noise(totals: Totals, level: PrivacyLevel) -> float:
    """The noise of the clusters, and at most that of each site's table."""
    of_tables = VERSION_ROWS[1] * level.count_noise * ordered_sum(totals.inertias) / totals.frame.counts
    return _length(np.concatenate([totals.column_noise, of_tables]))


def elbows_of(scores: Sequence[Score], by_k: Mapping[int, Totals], cells: Totals | None) -> list[Score]:
    """The neighbours of a k that were not fitted are estimated from open totals. `cells` are those of the start."""
    if len(scores) < 2:
        return list(scores)
    frame = by_k[scores[0].k].frame
    inertias = {k: ordered_sum(totals.measured_inertias) for k, totals in by_k.items()}
    doubts = {k: totals.column_noise for k, totals in by_k.items()}
    inertias[1] = frame.variance * frame.counts / np.square(frame.plan.scale)
    for k, totals in by_k.items():
        if k - 1 not in inertias and k > 1:
            inertias[k - 1], doubts[k - 1] = inertias[k] + _merging_loss(totals), doubts[k]
        if k + 1 not in inertias and cells is not None:
            inertias[k + 1], doubts[k + 1] = inertias[k] - _splitting_gain(totals, cells), doubts[k]

    def by_column(values: Floats) -> Floats:
        return np.array([ordered_sum(values[block]) for block in frame.layout.blocks])

    inertias = {k: by_column(own) for k, own in inertias.items()}
    doubts = {k: np.sqrt(by_column(own * own)) for k, own in doubts.items()}
    return with_elbows(scores, inertias, frame.n_effective_columns, doubts)


def _between(n_one: Floats, n_other: Floats, offsets: Floats) -> Floats:
    """What each feature's inertia grows by when two groups of so many values are joined."""
    return np.asarray(n_one * n_other / np.maximum(n_one + n_other, 1.0) * offsets * offsets)


def _merging_loss(totals: Totals) -> Floats:
    """(d,): of the two clusters that cost least to join."""
    centers, present = totals.frame.scaled(totals.centers), np.maximum(totals.present, 0.0)
    least = []
    for at in range(1, len(centers)):
        losses = _between(present[at], present[:at], centers[:at] - centers[at])
        least.append(losses[ordered_sum(losses, axis=1).argmin()])
    return min(least, key=ordered_sum, default=np.zeros(centers.shape[1]))


def _splitting_gain(totals: Totals, cells: Totals) -> Floats:
    """(d,): of the cluster whose cells fall into two halves best."""
    frame, filled = totals.frame, cells.counts > 0
    means, present = frame.scaled(cells.means[filled]), np.maximum(cells.present[filled], 0.0)
    pieces = Clusters(cells.counts[filled], means, 0 * means)
    squares = [ordered_sum(present * np.square(means - center), axis=1) for center in frame.scaled(totals.centers)]
    owners, gains = np.argmin(squares, axis=0), [np.zeros(means.shape[1])]
    for owner in np.flatnonzero(np.bincount(owners) > 1):
        own, own_present = pieces.only(owners == owner), present[owners == owner]
        side = halves(own)
        offsets = own.only(side).pooled().means[0] - own.only(~side).pooled().means[0]
        gains.append(_between(ordered_sum(own_present[side]), ordered_sum(own_present[~side]), offsets))
    return max(gains, key=ordered_sum)
