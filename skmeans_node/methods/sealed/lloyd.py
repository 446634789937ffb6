"""Lloyd's iteration on shares, for several starts side by side.

Distances stay at double scale, so nothing is truncated. A tie goes to the first centre, and a mean is rounded to the
nearest step. A coordinate with no value is zero, which is the pooled mean. An empty cluster keeps its centre.
All iterations are run: stopping early would show when the centres settled.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skmeans_node.methods.sealed.rows import LoadedRows
from skmeans_node.mpc.arithmetic import chosen, first_least, is_negative, means, shift_right
from skmeans_node.mpc.shares import Bits, Shares
from skmeans_node.mpc.streams import together

Report = Callable[[int], None]
_LARGEST_SETTLED = 2**54  # so many times k still fits a word

_STATES_KEPT = 12
_NUDGE_STEPS = 8  # far less than a cluster's width, and enough to give the split a direction
_SMALL_BITS = 9  # of a rating, for the number of small clusters


@dataclass(frozen=True)
class Grouping:
    """The rows that are nearest to each of `centers`."""

    centers: Shares  # (k, s, d)
    sums: Shares  # (k, s, d)
    lengths: Shares  # (k, s): the sum of the rows' squared lengths
    counts: Shares  # (k, s, g + 1): the values in each column with gaps, and last the rows

    @classmethod
    async def to(cls, rows: LoadedRows, centers: Shares) -> "Grouping":
        return cls(centers, *await rows.totals(centers))

    @property
    def sizes(self) -> Shares:
        return self.counts[..., -1]

    async def means(self, rows: LoadedRows) -> Shares:
        return await means(rows.engine, self.sums, self.counts, rows.counted_by, rows.n_rows, otherwise=self.centers)

    async def explained(self, rows: LoadedRows, about: Shares) -> Shares:
        """(k, s, d): Σx² less the squared error about those centres, which is c(2Σx − Nc)."""
        rest = 2 * self.sums - await rows.engine.multiply(self.counts[..., rows.counted_by], about)
        return await rows.engine.multiply(about, rest)


async def lloyd(rows: LoadedRows, centers: Shares, n_iter: int, report: Report) -> tuple[Grouping, Shares]:
    """The last grouping, and its means."""
    for iteration in range(1, n_iter + 1):
        report(iteration)
        grouping = await Grouping.to(rows, centers)
        centers = await grouping.means(rows)
    return grouping, centers


async def has_settled(rows: LoadedRows, before: Shares, after: Shares, most_squared_steps: float) -> Bits:
    """(1,): whether the centres (k, 1, d) together moved no further. Each is checked too, in case the sum wraps."""
    engine, most = rows.engine, int(min(most_squared_steps, _LARGEST_SETTLED))
    moved = (await engine.multiply(after - before, after - before)).sum(axis=2)
    moved = np.concatenate([moved, moved.sum(axis=0, keepdims=True)])
    return await engine.all_of(await is_negative(engine, moved - engine.constant([most + 1])))


async def lloyd_with_rescue(
    rows: LoadedRows, centers: Shares, n_iter: int, report: Report, fewest: Shares, dice: np.random.Generator
) -> tuple[Grouping, Shares]:
    """The best grouping of any start, as a single start, and its means. Cluster j needs fewest[j] rows.

    Every other iteration, a smaller cluster's centre moves next to that of the cluster with most error, and splits it.
    Far rows may draw it back, so the result is the best state that was passed: the one with the fewest small clusters,
    and of those the one with the least inertia. Nobody learns whether a centre moved, or which state won.
    """
    engine, (_, _, d) = rows.engine, centers.shape
    states: deque[tuple[Shares, Shares]] = deque(maxlen=_STATES_KEPT)
    for iteration in range(1, n_iter + 1):
        report(iteration)
        state = await Grouping.to(rows, centers)
        moves = iteration % 2 == 1 and iteration < n_iter - 1
        centers, (rating, is_small, is_split) = await together(state.means(rows), _judge(rows, state, fewest, moves))
        states.appendleft((rating, _packed(state, centers)))  # the newest comes first, and so wins a tie
        if is_split is not None:
            nudges = engine.constant(dice.integers(-_NUDGE_STEPS, _NUDGE_STEPS + 1, centers.shape))
            targets = await chosen(engine, is_split, centers) + nudges
            centers = centers + await engine.keep(is_small[..., None], targets - centers)

    ratings, packed = map(np.concatenate, zip(*states, strict=True))
    best = await chosen(engine, await first_least(engine, ratings), packed)
    before, sums, centers, lengths, counts = np.split(best[:, None], [d, 2 * d, 3 * d, 3 * d + 1], axis=2)
    return Grouping(before, sums, lengths[..., 0], counts), centers


def _packed(state: Grouping, means: Shares) -> Shares:
    """(s, k, everything), so that one choice picks it all."""
    parts = state.centers, state.sums, means, state.lengths[..., None], state.counts
    return np.concatenate(parts, axis=2).swapaxes(0, 1)


async def _judge(rows: LoadedRows, state: Grouping, fewest: Shares, moves: bool) -> tuple[Shares, Bits, Bits | None]:
    """Each start's rating (s,), lower being better; which clusters (k, s) are small; and which they would split."""
    engine = rows.engine
    margins = state.sizes - np.stack([fewest, 2 * fewest])[..., None]
    explained, (is_small, cannot_split) = await together(
        state.explained(rows, state.centers), is_negative(engine, margins, max(6, rows.n_rows.bit_length()))
    )
    errors = state.lengths - explained.sum(axis=2)

    async def worst() -> Bits | None:
        return await first_least(engine, await engine.keep(cannot_split, errors) - errors) if moves else None

    inertia, smalls, is_split = await together(
        shift_right(engine, errors.sum(axis=0), _SMALL_BITS), engine.numbers(is_small), worst()
    )
    return inertia + (smalls.sum(axis=0) << (62 - _SMALL_BITS)), is_small, is_split
