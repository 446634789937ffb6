"""The outermost distinct values of a column, with their counts. Those of two parts add up to those of the whole."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from skmeans_node.arrays import Floats

KEPT = 12  # distinct values at each end


@dataclass(frozen=True)
class Extremes:
    counts: tuple[tuple[float, int], ...] = field(default=(), repr=False)  # ascending; values must not reach a log

    @property
    def values(self) -> list[float]:
        return [value for value, _ in self.counts]

    def __add__(self, other: "Extremes") -> "Extremes":
        counts = sorted((Counter(dict(self.counts)) + Counter(dict(other.counts))).items())
        del counts[KEPT:-KEPT]
        return Extremes(tuple(counts))

    def including(self, cells: Floats) -> "Extremes":
        """Only cells beyond the values kept so far are sorted, and soon there are few. NaN fails every comparison."""
        known = self.values
        outer = (cells <= known[KEPT - 1]) | (cells >= known[KEPT]) if len(known) == 2 * KEPT else cells == cells
        found = np.delete(np.column_stack(np.unique(cells[outer], return_counts=True)), slice(KEPT, -KEPT), axis=0)
        return self + Extremes(tuple((value, int(count)) for value, count in found.tolist()))
