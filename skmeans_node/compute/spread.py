"""Order statistics of each feature, from one pass that keeps only its outermost values."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.kernels.rows import copy_slots, rows_of
from skmeans_node.compute.kernels.vector import LANES
from skmeans_node.compute.partition import GAP_VALUES, Spread
from skmeans_node.features.feature import Feature

_CHUNK_ROWS = 2**15


class Ends(NamedTuple):
    """The outermost values of one feature over some rows. The arrays ascend."""

    n_present: int
    lowest: Floats  # up to `rank` values
    highest: Floats
    distinct: Floats  # the lowest GAP_VALUES distinct values


def ends_of(values: Floats, features: Sequence[Feature], rank: int) -> list[Ends]:
    d = len(features)
    by_slot = [Ends(0, np.empty(0), np.empty(0), np.empty(0))] * d
    first_rows = min(len(values), _CHUNK_ROWS // 8)  # few, since all of their values are sorted
    for start, stop in pairwise([0, *range(first_rows, len(values), _CHUNK_ROWS), len(values)]):
        chunk = rows_of(values[start:stop], features)
        lines = np.empty((LANES, chunk.n_rows))
        for first in range(0, d, LANES):
            copy_slots(chunk, first, lines[: d - first])
            for slot, line in enumerate(lines[: d - first], first):
                by_slot[slot] = _extended(by_slot[slot], line, rank)
    return [by_slot[slot] for slot in rows_of(values, features).slots]


def _extended(seen: Ends, values: Floats, rank: int) -> Ends:
    """Only values beyond those kept so far are sorted, and soon there are few. NaN fails both comparisons."""
    low = np.sort(values.compress(values < (seen.distinct[-1] if len(seen.distinct) == GAP_VALUES else np.inf)))
    high = values[values > seen.highest[0]] if len(seen.distinct) == GAP_VALUES else low[-rank:]
    return _joined([seen, Ends(int(np.count_nonzero(values == values)), low[:rank], high, _lowest_distinct(low))], rank)


def _joined(parts: Sequence[Ends], rank: int) -> Ends:
    counts, lowest, highest, distinct = zip(*parts, strict=True)
    return Ends(
        sum(counts),
        np.sort(np.concatenate(lowest))[:rank],
        np.sort(np.concatenate(highest))[-rank:].copy(),  # a view would keep them all
        _lowest_distinct(np.sort(np.concatenate(distinct))),
    )


def _lowest_distinct(ascending: Floats) -> Floats:
    is_new = np.append(True, ascending[1:] != ascending[:-1])[: len(ascending)]
    return ascending[np.flatnonzero(is_new)[:GAP_VALUES]]


def add_ends(parts: Sequence[list[Ends]], rank: int) -> list[Ends]:
    return [_joined(of_feature, rank) for of_feature in zip(*parts, strict=True)]


def spread_of(parts: Sequence[list[Ends]], rank: int) -> Spread:
    by_feature = add_ends(parts, rank)
    lowest, gaps = np.full((len(by_feature), rank), np.inf), np.zeros(len(by_feature))
    highest = -lowest
    for feature, ends in enumerate(by_feature):
        lowest[feature, : len(ends.lowest)] = ends.lowest
        highest[feature, : len(ends.highest)] = ends.highest[::-1]
        if len(ends.distinct) > 1:
            gaps[feature] = np.diff(ends.distinct).min()
    return Spread(np.array([ends.n_present for ends in by_feature], np.int64), lowest, highest, gaps)
