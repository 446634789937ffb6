"""The first half of the start: from the pooled mean, split the cells with most error until there are about 6k.

Every centre here is a mean, or a mean moved by a part of its cell's spread. No row becomes a centre.
"""

import math

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.methods.ring.questions import CELLS_PER_CLUSTER
from skmeans_node.methods.ring.rounds import Rounds
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy import blur
from skmeans_node.spec import limits
from skmeans_node.spec.job import START_ROUNDS

_GROWTH = 0.6  # the share of the cells that is split at once
_ENOUGH = 0.9
_ROWS_PER_CELL = 5
_SPLIT_DEVIATIONS = 0.5


def smallest_cluster(rounds: Rounds) -> float:
    return 1.0 if rounds.party.spec.privacy == "exact" else blur.smallest_cluster(rounds.party.n_sites)


def splittable(totals: Totals, smallest: float) -> Bools:
    return (totals.errors > 0) & (totals.counts >= 2 * smallest)


def split(totals: Totals, kept: Bools, parents: Ints, rng: np.random.Generator) -> Floats:
    """The means of the kept clusters. Each parent moves to one side, and its twin is appended."""
    variances = totals.variances[parents] * ~totals.frame.constant
    # Mostly along the widest features. The chance in it avoids the ties that whole numbers would give.
    widest = np.maximum(variances.max(axis=1, keepdims=True), np.finfo(float).tiny)
    directions = rng.standard_normal(variances.shape) * (variances / widest) ** 2
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), np.finfo(float).tiny)
    offsets = _SPLIT_DEVIATIONS * np.sqrt(widest) * directions * totals.frame.grid.scale
    centers = totals.means.copy()
    twins = centers[parents] + offsets
    centers[parents] -= offsets
    return np.concatenate([centers[kept], twins])


async def split_into_cells(rounds: Rounds, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The cells' means and counts."""
    spec, frame, smallest = rounds.party.spec, rounds.frame, smallest_cluster(rounds)
    affordable = min(frame.n_rows / max(_ROWS_PER_CELL, 2 * smallest), limits.MAX_ROUND_VALUES / len(frame.counts))
    wanted = max(spec.k_max, min(CELLS_PER_CLUSTER * spec.k_max, int(affordable)))
    enough = max(spec.k_max, _ENOUGH * wanted)
    patience = 1 if spec.privacy == "exact" else blur.SPLIT_PATIENCE

    async def measure(centers: Floats) -> tuple[Totals, Bools]:
        totals = (await rounds.ask("init", {0: centers}))[0]
        kept = totals.counts >= smallest
        return totals, kept if kept.any() else totals.counts == totals.counts.max()

    totals, kept = await measure(frame.grid.mean[None])
    most_cells, n_stalls = 1, 0
    while kept.sum() < enough and n_stalls < patience and rounds.count + 1 <= START_ROUNDS:
        n_splits = min(wanted - kept.sum(), math.ceil(_GROWTH * kept.sum()))
        candidates = np.flatnonzero(splittable(totals, smallest))
        parents = candidates[np.argsort(-totals.errors[candidates], kind="stable")[:n_splits]]
        totals, kept = await measure(split(totals, kept, parents, rng))
        if len(parents):
            totals, kept = await measure(totals.means[kept])
        n_stalls = 0 if kept.sum() > most_cells else n_stalls + 1
        most_cells = max(most_cells, int(kept.sum()))
    return totals.means[kept], np.maximum(totals.counts[kept], 1.0)
