"""A table of counts by cluster and level, made fit to publish. Shapes: k clusters, l levels.

A cell of 1 to 4 rows gets a dash, and so does the other cell of a column with two values. Under noise the other
figures count it as 2 rows, so that subtraction gives nothing. Exact figures need a disclosure check in any case.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, ordered_sum
from skmeans_node.privacy.withholding import whole_sizes
from skmeans_node.spec.model import SMALLEST_SHOWN

_STAND_IN = 2  # rows
_FITTING_STEPS = 12


@dataclass(frozen=True)
class CellTable:
    """Each has a line for each cluster, and a last one for all rows."""

    counts: Ints
    is_small: Bools

    @property
    def shares(self) -> Floats:
        return np.asarray(self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1))

    @property
    def shown(self) -> Bools:
        return ~(self.is_small | self.is_small[:, ::-1]) if self.counts.shape[1] == 2 else ~self.is_small

    def with_last_line_of(self, other: "CellTable") -> "CellTable":
        return CellTable(
            np.vstack([self.counts[:-1], other.counts[-1:]]), np.vstack([self.is_small[:-1], other.is_small[-1:]])
        )


def exact_cells(counts: Ints) -> CellTable:
    counts = np.vstack([counts, counts.sum(axis=0)])
    return CellTable(counts, _is_small(counts))


def noised_cells(shares: Floats, sizes: Ints, overall: Floats) -> CellTable:
    """Noise has moved every cell already, so the largest of a cluster can take up what the stand-ins change."""
    fitted = _fitted(shares * sizes[:, None], sizes, overall * sizes.sum())
    counts = np.array([whole_sizes(line, size) for line, size in zip(fitted, sizes.tolist(), strict=True)])
    largest, hidden = (np.arange(len(counts)), counts.argmax(axis=1)), _is_small(counts)
    counts[hidden] = _STAND_IN
    counts[largest] += sizes - counts.sum(axis=1)
    counts = np.vstack([counts, counts.sum(axis=0)]).clip(0)
    return CellTable(counts, _is_small(counts) | np.vstack([hidden, hidden.all(axis=0)]))


def _is_small(counts: Ints) -> Bools:
    return (counts > 0) & (counts < SMALLEST_SHOWN)


def present_counts(noised: Floats, sizes: Floats, total: int) -> Floats:
    """Each cluster's values in a column with gaps, as whole numbers that add up to `total`."""
    table = np.column_stack([noised, sizes - noised])
    present = np.clip(_fitted(table, sizes.astype(np.int64), np.array([total, sizes.sum() - total]))[:, 0], 0, sizes)
    whole = np.floor(present)
    while (lacking := total - int(whole.sum())) and (movable := whole < sizes if lacking > 0 else whole > 0).any():
        ranked = np.argsort(np.sign(lacking) * (whole - present), kind="stable")
        whole[ranked[movable[ranked]][: abs(lacking)]] += np.sign(lacking)
    return whole


def _fitted(counts: Floats, by_cluster: Ints, by_level: Floats) -> Floats:
    """The nearest table with these sums and no negative cell. Merely cutting at zero would inflate a rare level."""
    by_level = np.maximum(by_level, 0.0)
    by_level *= by_cluster.sum() / max(float(ordered_sum(by_level)), 1e-9)
    weights, counts = np.sqrt(by_cluster)[:, None], counts.copy()  # a large cluster's counts have more noise
    for _ in range(_FITTING_STEPS):
        movable = weights * np.where((counts > 0).any(axis=0), counts > 0, True)
        counts += weights * (by_level - ordered_sum(counts.clip(0))) / np.maximum(ordered_sum(movable), 1.0)
        lacking = by_cluster - ordered_sum(counts.clip(0), axis=1)
        counts += (lacking / np.maximum((counts > 0).sum(axis=1), 1))[:, None]
    return counts
