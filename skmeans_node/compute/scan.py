"""A pass over a site's rows for any statistic that is a sum of whole numbers.

The work runs where the rows are, a chunk at a time, so memory stays bounded and no row moves. Whole numbers add up
to the same totals however the table is cut into chunks, threads or files.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.tables.table import row_slices

WHOLE_RATE = 2**30  # at which a sample takes every row; a power of two

_STEP_BITS = 26


@dataclass(frozen=True, repr=False)
class Chunk:
    first_row: int  # its place in the whole table
    stored: Floats  # (n, columns)
    features: Sequence[Feature]
    labels: list[Labels]  # (n,) under each model; −1 for a blank row

    @cached_property
    def cells(self) -> Floats:
        """(n, d), NaN where missing. No fence is applied."""
        return features_of(self.stored, self.features)

    def in_place(self) -> tuple[Floats, Ints]:
        """An array that holds the features, and the column of each. It spares a kernel the copy that `cells` is."""
        if all(feature.level is None and feature.transform is None for feature in self.features):
            cells, columns = self.stored.view(), np.array([feature.index for feature in self.features], np.int64)
        else:
            cells, columns = np.ascontiguousarray(self.cells).view(), np.arange(len(self.features))
        cells.flags.writeable = False  # or numba would compile each kernel twice
        return cells, columns

    def sample(self, groups: Labels, rates: Ints) -> tuple[Ints, Ints]:
        """Some rows of each group, chosen by their place in the table, and a name for each group's choice."""
        from skmeans_node.compute.kernels.summaries import take_rows  # reading a transcript needs no numba

        names, rows = np.zeros(len(rates), np.int64), np.empty(len(groups), np.int64)
        return rows[: take_rows(self.first_row, groups, rates, WHOLE_RATE, names, rows)], names


ChunkWork = Callable[[Chunk], list[Any]]  # it must pickle, for Dask. Arrays are added up, and lists are joined.


class Scanner(Protocol):
    def scan(self, work: ChunkWork, models: Sequence[Floats], features: Sequence[Feature]) -> list[Ints]: ...


@dataclass(frozen=True, repr=False)
class GivenLabels:
    """Rows whose labels under one model are known already."""

    values: Floats
    labels: Labels

    def scan(self, work: ChunkWork, models: Sequence[Floats], features: Sequence[Feature]) -> list[Ints]:
        labels = [np.ascontiguousarray(self.labels, np.int32)] * len(models)
        return add_scans(map(work, chunks_of(self.values, 0, features, labels)))


def chunks_of(values: Floats, first_row: int, features: Sequence[Feature], labels: Sequence[Labels]) -> Iterator[Chunk]:
    """It gives at least one, so that a table with no rows still gives totals of the right shape."""
    start = 0
    for rows in row_slices(values) if len(values) else [values]:
        yield Chunk(first_row + start, rows, features, [each[start : start + len(rows)] for each in labels])
        start += len(rows)


def add_scans(parts: Iterable[list[Ints]]) -> list[Ints]:
    return reduce(lambda left, right: [one + other for one, other in zip(left, right, strict=True)], parts)


def sampling_rates(sizes: Floats, most_rows: float) -> list[int]:
    return [math.ceil(WHOLE_RATE * min(1.0, most_rows / max(size, 1.0))) for size in sizes.tolist()]


def finest_steps(std: Floats, n_rows: float) -> Floats:
    """Powers of two in which the squares of all rows' deviations add up to no more than a float64 holds exactly."""
    return np.asarray(np.ldexp(1.0, np.frexp(std * math.sqrt(n_rows))[1] - _STEP_BITS))
