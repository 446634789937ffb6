"""The first half of the start: from the pooled mean, split the cells with most error until there are about 6k.

Every centre here is a mean, or a mean moved by a part of its cell's spread. No row becomes a centre.
"""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.methods.ring.step import CELLS_PER_CLUSTER, MOST_SCOUTS
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.job import START_ROUNDS

_GROWTH = 0.6  # the share of the cells that is split at once
_ENOUGH = 0.85
_ROWS_PER_CELL = 5
_SPLIT_DEVIATIONS = 0.5
_SPLIT_GAIN = 0.64  # halving a normal cloud takes this share off its variance along the cut
_TAIL_DEVIATIONS = 3.0
_PATIENCE = 3  # under noise, one split that gains no cell says little
_RARE_DEVIATIONS = 0.4  # a mean this near to a column's limit shows that few rows leave it
_FAINT_SPREAD = 1e-3  # of the pooled spread; a split needs a direction even where noise hides the cell's own


def splittable(totals: Totals, fewest_rows: float) -> Bools:
    """Under noise, an error that reads zero need not be."""
    return ((totals.errors > 0) | totals.noise.any()) & (totals.counts >= 2 * fewest_rows)


def split_gains(totals: Totals, fewest_rows: float) -> Floats:
    """(k,): about what halving each cluster would take off the inertia. Only one that cannot be split has zero."""
    gains = _SPLIT_GAIN * (totals.variances * totals.present).max(axis=1)
    least = _FAINT_SPREAD**4 * (gains.max() or 1.0) * totals.counts
    return np.where(splittable(totals, fewest_rows), np.maximum(gains, least), 0.0)


def swapped(totals: Totals, fewest_rows: float, rng: np.random.Generator) -> Floats:
    """A variation of a model: a centre that would be missed little goes, and a cluster with much error gets two."""
    centers, plan = totals.centers.copy(), totals.frame.plan
    scaled = plan.scaled(centers)
    apart = np.square(scaled[:, None] - scaled).sum(axis=2) + np.diag(np.full(len(centers), np.inf))
    leaving = (totals.counts * apart.min(axis=1) * rng.exponential(size=len(centers)) ** 2).argmin()
    parent = (totals.errors * rng.exponential(size=len(centers)) * (np.arange(len(centers)) != leaving)).argmax()
    spread = np.sqrt(totals.variances[parent])
    if rng.random() < 0.5:
        offset = spread * rng.standard_normal(len(spread))
    else:  # far out along one column, on the side where its tail is likely to be
        feature = (spread * rng.exponential(size=len(spread))).argmax()
        side = np.sign(scaled[:, feature].max() + scaled[:, feature].min())
        offset = np.where(np.arange(len(spread)) == feature, side * _TAIL_DEVIATIONS * spread, 0.0)
    centers[leaving] = totals.frame.limits.clip(plan.unscaled(scaled[parent] + offset))
    return centers


def split(totals: Totals, centers: Floats, kept: Bools, parents: Ints, rng: np.random.Generator) -> Floats:
    """The kept centres. Each parent moves to one side, and its twin is appended."""
    frame, scale = totals.frame, totals.frame.grid.scale
    variances = totals.variances[parents] * ~frame.constant
    variances[~variances.any(axis=1)] = np.square(_FAINT_SPREAD * frame.plan.std / scale)
    axes, parts = _axes(frame)
    by_axis = np.zeros((len(parents), axes.max() + 1))
    np.add.at(by_axis.T, axes, variances.T)
    # Mostly along the widest axes. The chance in it avoids the ties that whole numbers would give.
    widest = np.maximum(by_axis.max(axis=1, keepdims=True), np.finfo(float).tiny)
    directions = rng.standard_normal(by_axis.shape) * (by_axis / widest) ** 2
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), np.finfo(float).tiny)
    directions = directions[:, axes] * parts
    offsets = _SPLIT_DEVIATIONS * np.sqrt(widest) * directions * scale
    # Most rows of a cell that leans on a limit lie at the limit. The cut must pass them by.
    margins = np.minimum(np.sqrt(variances) * scale, (frame.limits.high - frame.limits.low) / 2) * np.abs(directions)
    middles = np.clip(centers[parents], frame.limits.low + margins, frame.limits.high - margins)
    middles = np.where(frame.limits.clip(centers[parents]) == centers[parents], middles, centers[parents])
    centers = centers.copy()
    centers[parents] = middles - offsets
    return np.concatenate([centers[kept], middles + offsets])


def _axes(frame: PooledScale) -> tuple[Ints, Floats]:
    """Each feature's axis, and its part in it. A column of two values is one axis, which points to the rarer value.

    So the start is the same whether that column is written in words or in numbers, and whichever value is higher.
    """
    mean, (low, high) = frame.plan.mean, frame.plan.pairs
    firsts, parts = np.arange(len(mean)), np.where(mean - low > high - mean, -1.0, 1.0)
    for block in frame.layout.two_level_blocks:
        firsts[block] = block[0]
        parts[block] = np.where(np.arange(2) == mean[block].argmin(), 1, -1) * math.sqrt(0.5)
    return np.unique(firsts, return_inverse=True)[1], parts


def scouts(frame: PooledScale) -> Floats:
    """Cells for rare values. A flag's rows may be too few for a cell in any one group, and enough in all."""
    mean, std, found = frame.plan.mean, frame.plan.std, []
    for limit in (frame.limits.low, frame.limits.high):
        for feature in np.flatnonzero((np.abs(mean - limit) < _RARE_DEVIATIONS * std) & (mean != limit)).tolist():
            scout = mean.copy()
            scout[feature] += std[feature] ** 2 / (mean[feature] - limit[feature])  # where a flag's ones would lie
            found.append(np.clip(frame.plan.fences.clip(scout), frame.limits.low, frame.limits.high))
    found.sort(key=lambda scout: -float(np.abs(frame.scaled(scout)).max()))
    return np.array(found[:MOST_SCOUTS]).reshape(-1, len(mean))


async def split_into_cells(
    ask: Callable[[Floats], Awaitable[Totals]], frame: PooledScale, k: int, fewest_rows: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The cells' means (m, d), and the number of values in each of them (m, d)."""
    affordable = min(frame.n_rows / max(_ROWS_PER_CELL, 2 * fewest_rows), limits.MAX_ROUND_VALUES / len(frame.counts))
    wanted = max(k, min(CELLS_PER_CLUSTER * k, int(affordable)))
    n_rounds = 0

    async def measure(centers: Floats) -> tuple[Totals, Floats, Bools]:
        nonlocal n_rounds
        n_rounds += 1
        totals = await ask(centers)
        # A cell that reads small once may not be. It stays, unmoved, unless it reads very small.
        kept = totals.counts >= fewest_rows / 2
        return totals, totals.moved(fewest_rows), kept if kept.any() else totals.counts == totals.counts.max()

    totals, means, kept = await measure(np.concatenate([frame.grid.mean[None], scouts(frame)]))
    wanted += int(kept.sum()) - 1
    enough, patience = max(k, _ENOUGH * wanted), _PATIENCE if totals.noise.any() else 1
    most_cells, n_stalls = int(kept.sum()), 0
    while kept.sum() < enough and n_stalls < patience and n_rounds + 2 <= START_ROUNDS:
        n_splits = min(wanted - kept.sum(), math.ceil(_GROWTH * kept.sum()))
        candidates = np.flatnonzero(splittable(totals, fewest_rows))
        parents = candidates[
            np.lexsort((-totals.counts[candidates] * (patience > 1), -totals.errors[candidates]))[:n_splits]
        ]
        totals, means, kept = await measure(split(totals, means, kept, parents, rng))
        if len(parents):
            totals, means, kept = await measure(means[kept])
        n_stalls = 0 if kept.sum() > most_cells else n_stalls + 1
        most_cells = max(most_cells, int(kept.sum()))
    return means[kept], np.maximum(totals.present[kept], 1.0 / 16)
