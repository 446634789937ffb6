"""From the finished descents to the published models.

P1 only chooses: it names the round that measured each model. Every site then builds the models from
the totals that it heard itself, with correctly rounded operations, so that all arrive at the same bytes.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field

from skmeans_node.arrays import Floats
from skmeans_node.methods.ring.lloyd import Descent
from skmeans_node.methods.ring.rounds import Rounds
from skmeans_node.methods.ring.split import smallest_cluster
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import CLOSING_ROUNDS
from skmeans_node.spec.model import Model, Score, Seconds, withheld_note
from skmeans_node.spec.wire import Message, Text


class Choice(Message):
    round_index: int
    key: int
    n_iter: int
    converged: bool
    history: list[float]
    score: Score


class Verdict(Message):
    choices: Annotated[list[Choice], Field(min_length=1, max_length=limits.MAX_MODELS)]  # the recommended first
    notes: list[Text]
    n_models: int
    seconds: Seconds


def choose(rounds: Rounds, descents: Sequence[Descent], seconds: Seconds) -> Verdict:
    """For each k the start with the least inertia, and the smallest k whose score is within the noise of the best."""
    spec = rounds.party.spec
    choices, notes, doubts = [], [], {}
    for k in spec.ks:
        ended = [(descent, *descent.result) for descent in descents if descent.k == k and descent.result]
        if not ended:
            notes.append(f"with k={k}, no cluster is large enough to be published")
            continue
        descent, round_index, totals = min(ended, key=lambda end: (-len(end[2].counts), end[2].inertia))
        n_filled = int((totals.counts > 0).sum())
        if spec.privacy == "exact" and n_filled < k and not totals.errors.any():
            notes.append(f"the data hold only {n_filled} distinct rows, too few for k={k}; lower k")
            break
        doubts[k] = _relative_noise(totals, rounds.party.n_sites)
        choices.append(
            Choice(
                round_index=round_index,
                key=descent.key,
                n_iter=descent.n_iter,
                converged=descent.converged,
                history=descent.inertias,
                score=_score(k, totals),
            )
        )
    if not choices:
        raise JobError(notes[0])
    top = max((choice.score for choice in choices), key=merit)
    enough = merit(top)[0], merit(top)[1] * (1 - doubts[top.k])
    best = next(choice for choice in choices if merit(choice.score) >= enough)
    ordered = [best, *(choice for choice in choices if choice is not best)]
    return Verdict(choices=ordered, notes=notes, n_models=len(descents), seconds=seconds)


def _relative_noise(totals: Totals, n_sites: int) -> float:
    """Of the difference of two inertias. A site's noise is 2wz in a sum and 2w²z in a sum of squares."""
    variance = len(totals.counts) * float(np.square(totals.scaled_noise).sum()) / (4 * n_sites)
    return min(0.5, math.sqrt(2 * variance) / totals.inertia) if totals.inertia else 0.0


def merit(score: Score) -> tuple[bool, float]:
    separates_fully = score.inertia == 0 and score.n_clusters > 1
    return score.n_clusters == score.k, math.inf if separates_fully else score.calinski_harabasz or 0.0


def _score(k: int, totals: Totals) -> Score:
    """Both scores follow from the totals that are open anyway, so they reveal nothing more."""
    filled = totals.counts > 0
    counts, centers = totals.counts[filled], totals.frame.scaled(totals.centers[filled])
    score = score_of(k, counts, centers, totals.inertias[filled].sum(axis=1), totals.inertia)
    return score.model_copy(update={"n_clusters": len(totals.counts)})


def score_of(k: int, counts: Floats, centers: Floats, inertias: Floats, within: float) -> Score:
    """Of clusters that hold rows, in the scaled space."""
    n_clusters = len(counts)
    calinski_harabasz = davies_bouldin = None
    if n_clusters > 1 and within > 0:
        between = float(counts @ np.square(centers - counts @ centers / counts.sum()).sum(axis=1))
        calinski_harabasz = between / (n_clusters - 1) / (within / max(1.0, counts.sum() - n_clusters))
        radii = np.sqrt(np.maximum(inertias, 0) / counts)
        apart = np.array([np.linalg.norm(centers - center, axis=1) for center in centers])
        overlaps = (radii[:, None] + radii) / np.where(apart > 0, apart, np.inf)
        davies_bouldin = float(overlaps.max(axis=1).mean())
    return Score(
        k=k,
        n_clusters=n_clusters,
        inertia=within,
        calinski_harabasz=calinski_harabasz,
        davies_bouldin=davies_bouldin,
    )


def publish(rounds: Rounds, verdict: Verdict) -> list[Model]:
    """The recommended model first."""
    ks = [choice.score.k for choice in verdict.choices]
    if len(set(ks)) != len(ks) or not all(k in rounds.party.spec.ks for k in ks):
        raise ProtocolError("the coordinator's result is for another k than the job's")
    return [_model(rounds, verdict, choice) for choice in verdict.choices]


def _withheld_starts(rounds: Rounds, choice: Choice, n_published: int) -> list[int]:
    """Replays the closing rounds, in which P1 drops the clusters that are small and measures the others again."""
    k, smallest = choice.score.k, smallest_cluster(rounds)
    if n_published == k:
        return []
    closing = range(max(1, choice.round_index - CLOSING_ROUNDS), choice.round_index + 1)
    kept = np.arange(k)
    for before, after in pairwise(rounds.recall(at, choice.key).counts for at in closing):
        if len(after) < len(before) == len(kept):
            kept = kept[before >= smallest]
    if len(kept) != n_published:
        raise ProtocolError("the coordinator's result lacks a cluster that is large enough to publish")
    return sorted(set(range(k)) - set(kept.tolist()))


def _model(rounds: Rounds, verdict: Verdict, choice: Choice) -> Model:
    spec, frame, k = rounds.party.spec, rounds.frame, choice.score.k
    shown = frame.layout.shown_order
    totals, smallest = rounds.recall(choice.round_index, choice.key), smallest_cluster(rounds)
    if spec.privacy == "blurred" and totals.counts.min() < smallest:
        raise ProtocolError("the coordinator's result holds a cluster that is too small to publish")
    order = np.arange(len(totals.counts)) if spec.init else np.lexsort((*totals.centers.T[::-1], -totals.counts))

    notes = list(verdict.notes)
    withheld = _withheld_starts(rounds, choice, len(order)) if spec.init else None
    if withheld:
        notes.append(withheld_note(withheld, k, smallest))
    elif len(order) < k:
        # Noise hides which of the two it is.
        notes.append(
            f"only {len(order)} of the {k} clusters can be published: either the data hold too few distinct rows "
            f"for more, or any more would hold too few rows to hide them (under about {math.ceil(smallest)}); lower k"
        )
    if n_empty := int((totals.counts == 0).sum()):
        notes.append(f"{n_empty} of the {k} clusters hold no row")
    if not choice.converged:
        notes.append(f"the centres were still moving after {choice.n_iter} iterations; raise --max-iter")
    return Model(
        dataset=spec.dataset,
        sites=rounds.party.cohort.names,
        privacy=spec.privacy,
        mode=spec.mode,
        k=k,
        centers=totals.centers[order][:, shown].tolist(),
        withheld_starts=withheld,
        sizes=[round(count) for count in totals.counts[order].tolist()],
        inertia=max(0.0, math.fsum(totals.inertias.ravel().tolist())),
        n_iter=choice.n_iter,
        converged=choice.converged,
        **frame.model_fields(),
        notes=notes,
        n_rounds=rounds.count,
        n_models=verdict.n_models,
        history=choice.history,
        scores=sorted((each.score for each in verdict.choices), key=lambda score: score.k),
        seconds=verdict.seconds,
    )
