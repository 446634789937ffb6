"""The start: greedy k-means++ and a few iterations, several times over, and the best by inertia. All on shares.

It works on a sample of the rows. The sample's positions and the dice are public and follow from the seed;
which rows the dice pick, and which start wins, is never opened.
"""

import math
from collections.abc import Callable

import numpy as np

from skmeans_node.methods.sealed.lloyd import explained, lloyd, mask_centers, mask_rows, scores
from skmeans_node.mpc.arithmetic import chosen, first_least, is_negative, shift_right
from skmeans_node.mpc.engine import Engine, Masked, contraction
from skmeans_node.mpc.shares import Shares

SAMPLE_ROWS = 4_000
SAMPLE_ROWS_PER_CLUSTER = 60
ITERATIONS = 10
_DICE_BITS = 20


async def find_start(
    engine: Engine, table: Shares, k: int, n_starts: int, seed: int, value_bits: int, report: Callable[[int], None]
) -> Shares:
    """(k, 1, d), from the table (d, n)."""
    dice, n = np.random.default_rng(seed), table.shape[1]
    n_sampled = min(n, max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * k))
    # On a coarser grid, the distances of all sampled rows add up without overflow.
    coarser = math.ceil(math.log2(n_sampled) / 2) + 1
    sample = await shift_right(engine, table.take(dice.choice(n, n_sampled, replace=False), axis=1), coarser)

    seeds = await _spread_seeds(engine, sample, k, n_starts, dice, report)
    chunks = await mask_rows(engine, sample, k * n_starts)
    clusters = await lloyd(engine, chunks, seeds, value_bits - coarser + 1, ITERATIONS, lambda at: report(k + at))
    best = await first_least(engine, -(await explained(engine, clusters)).sum(axis=1))
    return (await chosen(engine, best, clusters.centers.swapaxes(0, 1)))[:, None] << np.uint64(coarser)


async def _spread_seeds(
    engine: Engine, sample: Shares, k: int, n_starts: int, dice: np.random.Generator, report: Callable[[int], None]
) -> Shares:
    """(k, s, d). Each seed is the best of t rows, drawn in proportion to their distance² from the earlier seeds."""
    n_trials = 2 + int(math.log(k))
    (rows,) = await engine.mask(sample)
    norms = await engine.product(contraction("dn,dn->n"), rows, rows)

    async def distances(points: Shares) -> Shares:
        return norms + await scores(engine, rows, *await mask_centers(engine, points))

    seeds = [sample.T[dice.integers(sample.shape[1], size=n_starts)]]
    nearest = (await distances(seeds[0][None]))[0]  # (s, n)
    for count in range(1, k):
        report(count)
        trials = await _draw(engine, rows, nearest, dice.integers(2**_DICE_BITS, size=(n_trials, n_starts, 1)))
        change = await distances(trials) - nearest
        gains = await engine.keep(await is_negative(engine, change), change)  # (t, s, n), none above zero
        best = await first_least(engine, gains.sum(axis=2))
        picked = await chosen(engine, best, np.concatenate([trials, gains], axis=2))
        seeds.append(picked[:, : len(sample)])
        nearest = nearest + picked[:, len(sample) :]
    return np.stack(seeds)


async def _draw(engine: Engine, rows: Masked, weights: Shares, throws: np.ndarray) -> Shares:
    """(t, s, d): for each throw, the row at which the running weight passes that fraction of the whole."""
    running = np.cumsum(weights, axis=1)
    thresholds = throws.astype(np.uint64) * await shift_right(engine, running[:, -1:], _DICE_BITS)
    passed = await is_negative(engine, thresholds - running)
    passed[..., 1:] ^= passed[..., :-1].copy()
    (marks,) = await engine.mask(await engine.numbers(passed))
    return await engine.product(contraction("tsn,dn->tsd"), marks, rows)
