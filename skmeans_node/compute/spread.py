"""Order statistics of a feature, from its sorted values."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.kernels.rows import Rows, copy_slots
from skmeans_node.compute.kernels.sort import sort_present
from skmeans_node.compute.kernels.vector import LANES
from skmeans_node.compute.partition import Spread
from skmeans_node.compute.workspace import Workspace

_CHUNK_VALUES = 2**16


class FeatureSpread(NamedTuple):
    n_present: int
    low: float
    high: float
    smallest_gap: float
    tails: Floats


def sorted_features(rows: Rows, workspace: Workspace) -> Iterator[Floats]:
    """The values present in each slot, ascending. Each array is overwritten by a later one."""
    d = len(rows.slots)
    values = workspace.zeros(rows.n_rows, np.float64)  # sorting scatters, so this has first call on memory
    lines = workspace.zeros(min(d, LANES) * rows.n_rows, np.float64).reshape(min(d, LANES), rows.n_rows)
    for first in range(0, d, LANES):
        copy_slots(rows, first, lines[: d - first])
        for line in lines[: d - first]:
            values[:] = line
            yield sort_present(values, spare=line.view(np.int64))


def spread_of_sorted(values: Floats, rank: int) -> FeatureSpread:
    if not len(values):
        return FeatureSpread(0, 0.0, 0.0, 0.0, np.zeros(2 * rank))
    smallest = np.inf
    for start in range(0, len(values), _CHUNK_VALUES):
        chunk = values[start : start + _CHUNK_VALUES + 1]
        gaps = chunk[1:] - chunk[:-1]
        smallest = min(smallest, np.where(gaps > 0, gaps, np.inf).min(initial=np.inf))
    depth = max(1, min(rank, len(values) // 4))
    low, high = values[depth - 1], values[-depth]
    outermost = np.minimum(np.arange(rank), depth - 1)
    tails = values[np.concatenate([outermost, -1 - outermost[::-1]])]
    return FeatureSpread(len(values), low, high, smallest if smallest < np.inf else 0.0, tails)


def collect(features: Iterable[FeatureSpread]) -> Spread:
    counts, low, high, gaps, tails = zip(*features, strict=True)
    return Spread(np.array(counts, np.int64), np.array(low), np.array(high), np.array(gaps), np.array(tails))
