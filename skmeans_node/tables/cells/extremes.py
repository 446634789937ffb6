"""The outermost distinct values of a column, with their counts. Those of two parts add up to those of the whole."""

from dataclasses import dataclass, field

import numpy as np

from skmeans_node.arrays import Floats

KEPT = 18  # distinct values at each end
_BOTH_ENDS = np.r_[:KEPT, -KEPT:0]
_WAITING_CELLS = 2**11


@dataclass(frozen=True)
class Extremes:
    counts: tuple[tuple[float, int], ...] = field(default=(), repr=False)  # ascending; values must not reach a log

    @property
    def values(self) -> list[float]:
        return [value for value, _ in self.counts]

    def __add__(self, other: "Extremes") -> "Extremes":
        merged = dict(self.counts)
        for value, count in other.counts:
            merged[value] = merged.get(value, 0) + count
        counts = sorted(merged.items())
        del counts[KEPT:-KEPT]
        return Extremes(tuple(counts))


class ExtremesTally:
    """Only cells beyond the values kept so far are collected, and soon there are few."""

    def __init__(self) -> None:
        self._known = Extremes()
        self._waiting: list[Floats] = []
        self._n_waiting = 0

    def add(self, cells: Floats) -> None:
        counts = self._known.counts
        if len(counts) == 2 * KEPT:
            self._collect(cells[(cells <= counts[KEPT - 1][0]) | (cells >= counts[KEPT][0])])
        elif counts or len(cells) <= _WAITING_CELLS:
            self._collect(cells[cells == cells])
        else:  # the first few rule out most of the others
            self.add(cells[:_WAITING_CELLS])
            rest = cells[_WAITING_CELLS:]
            if self.result().counts:
                self.add(rest)
            else:
                self._collect(rest[rest == rest])

    def _collect(self, cells: Floats) -> None:
        if len(cells):
            self._waiting.append(cells)
            self._n_waiting += len(cells)
        if self._n_waiting >= _WAITING_CELLS:
            self.result()

    def result(self) -> Extremes:
        if self._waiting:
            cells = np.concatenate(self._waiting) + 0.0  # no negative zero
            cells.sort()
            bounds = np.concatenate([[0], (cells[1:] != cells[:-1]).nonzero()[0] + 1, [len(cells)]])
            starts, stops = bounds[:-1], bounds[1:]
            if len(starts) > 2 * KEPT:
                starts, stops = starts[_BOTH_ENDS], stops[_BOTH_ENDS]
            self._known += Extremes(tuple(zip(cells[starts].tolist(), (stops - starts).tolist(), strict=True)))
            self._waiting, self._n_waiting = [], 0
        return self._known
