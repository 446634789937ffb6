"""The outermost distinct values of a column, with their counts. Those of two parts add up to those of the whole."""

from dataclasses import dataclass, field

import numpy as np

from skmeans_node.arrays import Floats

KEPT = 12  # distinct values at each end
_BOTH_ENDS = np.r_[:KEPT, -KEPT:0]
_FIRST_CELLS = 2**12


@dataclass(frozen=True)
class Extremes:
    counts: tuple[tuple[float, int], ...] = field(default=(), repr=False)  # ascending; values must not reach a log

    @property
    def values(self) -> list[float]:
        return [value for value, _ in self.counts]

    @property
    def magnitude(self) -> float:
        return max(-self.counts[0][0], self.counts[-1][0]) if self.counts else 0.0

    def __add__(self, other: "Extremes") -> "Extremes":
        merged = dict(self.counts)
        for value, count in other.counts:
            merged[value] = merged.get(value, 0) + count
        counts = sorted(merged.items())
        del counts[KEPT:-KEPT]
        return Extremes(tuple(counts))

    def including(self, cells: Floats) -> "Extremes":
        """Only cells beyond the values kept so far are sorted, and soon there are few. NaN fails every comparison."""
        if not self.counts and len(cells) > _FIRST_CELLS:
            return self._with_outer(cells[:_FIRST_CELLS])._with_outer(cells[_FIRST_CELLS:])
        return self._with_outer(cells)

    def _with_outer(self, cells: Floats) -> "Extremes":
        if len(self.counts) == 2 * KEPT:
            outer = (cells <= self.counts[KEPT - 1][0]) | (cells >= self.counts[KEPT][0])
        else:
            outer = cells == cells
        found = cells[outer] + 0.0  # no negative zero
        if not len(found):
            return self
        found.sort()
        bounds = np.concatenate([[0], (found[1:] != found[:-1]).nonzero()[0] + 1, [len(found)]])
        starts, stops = bounds[:-1], bounds[1:]
        if len(starts) > 2 * KEPT:
            starts, stops = starts[_BOTH_ENDS], stops[_BOTH_ENDS]
        return self + Extremes(tuple(zip(found[starts].tolist(), (stops - starts).tolist(), strict=True)))
