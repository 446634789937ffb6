"""What the protocol may ask of a site's rows.

Every answer is exact: it depends on the rows and the question, never on the threads, the machine or
earlier questions, and no sum depends on the order of the rows. Shapes: n rows, d features, k centres.

A blank row, which has none of the job's features, takes no part: it is in no count and has no label.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skmeans_node.arrays import Bools, Floats, Int128s, Ints, Labels
from skmeans_node.compute.scan import ChunkWork
from skmeans_node.features.feature import Feature

MOMENT_FRACTION_BITS = 384  # the first Π-sum counts in units of 2^-384
MAX_STEPS = 2**55  # on the grid a value is clipped to this; an honest grid never comes near it
EXTREME_RANK = 10  # a site's values beyond this rank, at either end, are its own few extremes
GAP_VALUES = 256  # a gap among more values would be far below any spread, and would take a sort of the table
STRIPES = 251  # row i is in stripe i mod this; a prime, so that no daily or weekly pattern lines up with it


@dataclass(frozen=True)
class Spread:
    """Order statistics of the values that are present. They never leave the site."""

    counts: Ints  # (d,)
    lowest: Floats  # (d, rank) from the smallest up, filled up with +∞
    highest: Floats  # (d, rank) from the largest down, filled up with −∞
    smallest_gap: Floats  # (d,) between the lowest GAP_VALUES distinct values; 0 if there are fewer than two

    @property
    def low(self) -> Floats:
        """(d,): the R-th smallest, R = max(1, min(EXTREME_RANK, count // 4)); 0 if there is none."""
        return self._ordinary_end(self.lowest)

    @property
    def high(self) -> Floats:
        return self._ordinary_end(self.highest)

    def _ordinary_end(self, outermost: Floats) -> Floats:
        ranks = np.clip(self.counts // 4, 1, min(EXTREME_RANK, outermost.shape[1])) - 1
        return np.where(self.counts > 0, outermost[np.arange(len(ranks)), ranks], 0.0)


@dataclass(frozen=True)
class Fence:
    """How values count in sums, each (d,). Labels and distances ignore it."""

    below: Floats  # a value under this ...
    low: Floats  # ... counts as this
    above: Floats
    high: Floats
    hidden: Bools  # every value of such a feature counts as missing


@dataclass(frozen=True)
class Moments:
    """Per feature, over the values that are present, with u = trunc(x · 2^MOMENT_FRACTION_BITS)."""

    counts: list[int]
    sums: list[int]  # Σu
    squares: list[int]  # Σu²
    n_fenced: list[int]  # how many values the fence moved
    n_rows: int  # that are not blank, whatever the fence hides


@dataclass(frozen=True)
class Grid:
    """The public frame of a job, each (d,). It follows from the first Π-sum."""

    mean: Floats
    scale: Floats  # distance² = Σ ((x − c) / scale)², summed in feature order in float64
    origin: Floats
    step: Floats  # a power of two; x counts as q = rint((x − origin) / step), within ±MAX_STEPS
    reach: int  # anchors stay within this many steps, so that no square overflows
    fill: bool  # a missing cell takes the mean; if not, it is left out of distances and sums

    def anchors(self, centers: Floats) -> Ints:
        """The grid points (k, d) that sums are taken from: the centres, unless they lie far out."""
        steps = np.rint((centers - self.origin) / self.step)
        anchors: Ints = np.clip(steps, -self.reach, self.reach).astype(np.int64)
        return anchors


@dataclass(frozen=True)
class Tally:
    """One site's rows by nearest centre (the first, on a tie), from its anchor a, modulo 2^128."""

    counts: Ints  # (k,)
    present: Ints  # (k, d): how many values each sum holds
    sums: Int128s  # (k, d, 2): Σ(q − a)
    squares: Int128s  # (k, d, 2): Σ(q − a)²
    stripes: Ints  # (k, STRIPES): the counts, by stripe


class Partition(Protocol):
    """One job's view of one site's rows. Calls block, and come one at a time."""

    @property
    def n_rows(self) -> int:
        """Blank rows are included."""

    @property
    def n_threads(self) -> int:
        """How many it keeps busy on this machine."""

    def spread(self, rank: int) -> Spread: ...

    def positions_beyond(self, low: Floats, high: Floats) -> Ints:
        """In ascending order, the rows that hold a value under `low` or over `high`, each (d,)."""

    def rows_at(self, positions: Ints) -> Floats:
        """The features (len(positions), d) of some rows, NaN where missing. The positions ascend."""

    def moments(self, fence: Fence | None) -> Moments: ...

    def prepare(self, grid: Grid, fence: Fence | None) -> None:
        """Fix the frame for `tally` and `label`."""

    def tally(self, models: Mapping[int, Floats]) -> dict[int, Tally]:
        """Assign the rows to each model's centres (k, d), given in the data's units.

        A key names a model from round to round, so that work can be kept while its centres move
        little. Its k may change. Whatever was kept for a key that is now absent is dropped.
        """

    def label(self, centers: Floats) -> Iterator[tuple[Labels, Floats]]:
        """Each row's nearest centre and its distance to it, as `reference.nearest` gives them, in chunks."""

    def scan(
        self, work: ChunkWork, models: Sequence[Floats] = (), features: Sequence[Feature] | None = None
    ) -> list[Ints]:
        """The sum of what `work` gives for each chunk of rows. Only `models` need the partition prepared.

        A chunk holds the rows' labels under each model's centres, and `features` in place of the partition's own.
        Labels are kept until a later scan names other models.
        """

    def close(self) -> None: ...


def add_moments(parts: Sequence[Moments]) -> Moments:
    """A whole table's, from those of its parts. Integers add exactly, however it is cut."""

    def total(lists: list[list[int]]) -> list[int]:
        return [sum(values) for values in zip(*lists, strict=True)]

    return Moments(
        total([part.counts for part in parts]),
        total([part.sums for part in parts]),
        total([part.squares for part in parts]),
        total([part.n_fenced for part in parts]),
        sum(part.n_rows for part in parts),
    )


def add_tallies(parts: Sequence[dict[int, Tally]]) -> dict[int, Tally]:
    total = parts[0]
    for part in parts[1:]:
        total = {
            key: Tally(
                tally.counts + part[key].counts,
                tally.present + part[key].present,
                _add_int128(tally.sums, part[key].sums),
                _add_int128(tally.squares, part[key].squares),
                tally.stripes + part[key].stripes,
            )
            for key, tally in total.items()
        }
    return total


def _add_int128(left: Int128s, right: Int128s) -> Int128s:
    total = left + right
    total[..., 1] += (total[..., 0] < left[..., 0]).astype(np.uint64)
    return total
