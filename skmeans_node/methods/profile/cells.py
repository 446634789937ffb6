"""A table of counts by cluster and level, made fit to publish. Shapes: k clusters, l levels.

A cell of fewer than SMALLEST_SHOWN rows is withheld. Whatever is worked out from the table, such as a test, sees a
fixed stand-in for it, so no figure can be solved for the cell.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, ordered_sum
from skmeans_node.privacy.withholding import small_cells, whole_sizes
from skmeans_node.spec.model import SMALLEST_SHOWN
from skmeans_node.spec.profile import STAND_IN

_FITTING_STEPS = 12


@dataclass(frozen=True)
class CellTable:
    """Each has a line for each cluster, and a last one that is their sum."""

    counts: Ints
    shown: Bools

    @property
    def shares(self) -> Floats:
        return np.asarray(self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1))


def exact_cells(counts: Ints) -> CellTable:
    """A withheld cell takes others of its cluster with it, and the overall counts of their levels."""
    hidden, counts = small_cells(counts), counts.copy()
    for cells, own in zip(counts, hidden, strict=True):
        if own.any():
            total, largest = cells[own].sum(), np.where(own, cells, -1).argmax()
            cells[own] = min(STAND_IN, total // own.sum())
            cells[largest] += total - cells[own].sum()
    return CellTable(np.vstack([counts, counts.sum(axis=0)]), ~np.vstack([hidden, hidden.any(axis=0)]))


def noised_cells(shares: Floats, sizes: Ints, overall: Floats) -> CellTable:
    """Noise has moved every cell already, so the largest of a cluster can take up what the stand-ins change."""
    fitted = _fitted(shares * sizes[:, None], sizes, overall * sizes.sum())
    counts = np.array([whole_sizes(line, size) for line, size in zip(fitted, sizes.tolist(), strict=True)])
    largest = np.arange(len(counts)), counts.argmax(axis=1)
    hidden = (counts > 0) & (counts < SMALLEST_SHOWN)
    counts[hidden] = STAND_IN
    counts[largest] += sizes - counts.sum(axis=1)
    counts = np.vstack([counts, counts.sum(axis=0)]).clip(0)
    return CellTable(counts, ((counts == 0) | (counts >= SMALLEST_SHOWN)) & ~np.vstack([hidden, hidden.all(axis=0)]))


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
