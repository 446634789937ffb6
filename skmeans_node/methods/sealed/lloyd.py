"""Lloyd's iteration on shares, for several starts side by side.

Distances stay at double scale, so nothing is truncated. A tie goes to the first centre, and a mean is rounded to the
nearest step. A coordinate with no value is zero, which is the pooled mean. An empty cluster keeps its centre.
All iterations are run: stopping early would show when the centres settled.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skmeans_node.methods.sealed.rows import LoadedRows
from skmeans_node.mpc.arithmetic import is_negative, means
from skmeans_node.mpc.shares import Bits, Shares

Report = Callable[[int], None]
_LARGEST_SETTLED = 2**54  # so many times k still fits a word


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
