"""The answer for a whole table from the answers for its parts. Integers add exactly, however it is cut."""

from collections.abc import Sequence

import numpy as np

from skmeans_node.arrays import Int128s
from skmeans_node.compute.partition import Moments, Tally


def add_moments(parts: Sequence[Moments]) -> Moments:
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
