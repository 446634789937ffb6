"""The start: greedy k-means++ and a few iterations, several times over, and the best by inertia. All on shares.

It works on a sample of the rows. The sample's positions and the dice are public and follow from the seed;
which rows the dice pick, and which start wins, is never opened.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.methods.sealed.lloyd import Report, lloyd, lloyd_with_rescue
from skmeans_node.methods.sealed.rows import LoadedRows, SharedRows
from skmeans_node.mpc.arithmetic import chosen, first_least, first_set, is_negative, shift_right
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Shares
from skmeans_node.mpc.streams import together

SAMPLE_ROWS = 4_000
SAMPLE_ROWS_PER_CLUSTER = 60
ITERATIONS = 10
_DICE_BITS = 20
_SEEKING = slice(1, None, 4)  # the starts whose last seed looks for a far group
_TYPICAL_BITS, _FARTHEST_BITS = 5, 12  # the fourth powers of a whole sample then fit a word


def sample_size(n_rows: int, k: int) -> int:
    return min(n_rows, max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * k))


def coarser_bits(n_sampled: int) -> int:
    """On a grid that is so much coarser, the distances of all sampled rows add up without overflow."""
    return math.ceil(math.log2(n_sampled) / 2) + 1


def n_trials(k: int) -> int:
    return 2 + int(math.log(k))


@dataclass(frozen=True)
class Care:
    """What a blurred job's start takes care of, beyond the inertia."""

    fewest: Shares  # (k,): the rows that each cluster needs
    typical: float  # public: about a row's mean squared length, or more


async def find_start(
    sample: SharedRows,
    loaded: LoadedRows,
    shape: tuple[int, int],
    dice: np.random.Generator,
    report: Report,
    care: Care | None,
) -> Shares:
    """(k, 1, d) on the sample's grid, from `shape` (k, s) seeds."""
    engine, k = loaded.engine, shape[0]
    seeds = await _spread_seeds(sample, loaded, shape, dice, report, care)
    if care is not None:
        best, _ = await lloyd_with_rescue(loaded, seeds, ITERATIONS, lambda at: report(k + at), care.fewest, dice)
        return best.centers  # not their means, which may have a small cluster again
    last, centers = await lloyd(loaded, seeds, ITERATIONS, lambda at: report(k + at))
    is_best = await first_least(engine, -(await last.explained(loaded, centers)).sum(axis=(0, 2)))
    start: Shares = (await chosen(engine, is_best, centers.swapaxes(0, 1)))[:, None]
    return start


async def _spread_seeds(
    sample: SharedRows,
    loaded: LoadedRows,
    shape: tuple[int, int],
    dice: np.random.Generator,
    report: Report,
    care: Care | None,
) -> Shares:
    """(k, s, d). Each seed is the best of t rows, drawn in proportion to their distance² from the earlier seeds."""
    engine, (k, n_starts), cells, lengths = loaded.engine, shape, sample.values[:-1], sample.values[-1]
    if len(loaded.chunks) > 1:  # there are few points here, so all rows can pass at once
        loaded = replace(loaded, chunks=[await engine.load(sample.values, sample.flags, sample.holdings)])

    async def distances(points: Shares) -> Shares:
        squares: Shares = lengths + await loaded.scores(loaded.chunks[0], points)
        return squares

    seeds = [cells.T[dice.integers(loaded.n_rows, size=n_starts)]]
    nearest = (await distances(seeds[0][None]))[0]  # (s, n)
    for count in range(1, k):
        report(count)
        weights, throws = nearest.copy(), dice.integers(2**_DICE_BITS, size=(n_trials(k), n_starts, 1))
        if care is not None and count == k - 1 and n_starts > 1:
            weights[_SEEKING] = await _favouring_far_rows(engine, nearest[_SEEKING], care.typical)
            throws[:, _SEEKING] = throws[0, _SEEKING]
        trials = await _draw(loaded, weights, throws)
        change = await distances(trials) - nearest
        gains = await engine.keep(await is_negative(engine, change), change)  # (t, s, n), none above zero
        best = await first_least(engine, gains.sum(axis=2))
        picked = await chosen(engine, best, np.concatenate([trials, gains], axis=2))
        seeds.append(picked[:, : len(cells)])
        nearest = nearest + picked[:, len(cells) :]
    return np.stack(seeds)


async def _favouring_far_rows(engine: Engine, squares: Shares, typical: float) -> Shares:
    """Distances to the eighth power. A small group far away has too little weight by their squares to be drawn."""
    n_bits, most = max(1, int(typical).bit_length() - _TYPICAL_BITS), engine.constant([2**_FARTHEST_BITS])
    coarse, is_near = await together(
        shift_right(engine, squares, n_bits), is_negative(engine, squares - (most << n_bits))
    )
    capped = most + await engine.keep(is_near, coarse - most)
    fourth = await engine.multiply(capped, capped)
    return await engine.multiply(fourth, fourth)


async def _draw(loaded: LoadedRows, weights: Shares, throws: Ints) -> Shares:
    """(t, s, d): for each throw, the row at which the running weight passes that fraction of the whole."""
    engine, running = loaded.engine, np.cumsum(weights, axis=1)
    thresholds = throws.astype(np.uint64) * await shift_right(engine, running[:, -1:], _DICE_BITS)
    marks = first_set(await is_negative(engine, thresholds - running), axis=2)
    drawn = await loaded.chunks[0].totals(marks.reshape(-1, loaded.n_rows))
    return drawn[:, : len(loaded.counted_by)].reshape(*marks.shape[:2], -1)
