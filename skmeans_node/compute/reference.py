"""The definition of the nearest centre, in plain float64. Every fast path must agree with it.

distance² = Σ ((x − c) / scale)², summed in feature order. On a tie the first centre wins.
"""

import numpy as np

from skmeans_node.arrays import Floats, Labels

_CHUNK_PAIRS = 2**16  # rows × centres at a time, which keeps the work in the processor's cache


def nearest(values: Floats, centers: Floats, scale: Floats) -> tuple[Labels, Floats]:
    """For rows (n, d) with no missing cell: the nearest of the centres (k, d), and the distance to it."""
    labels = np.empty(len(values), np.int32)
    distances = np.empty(len(values))
    chunk_rows = max(1, _CHUNK_PAIRS // len(centers))
    for start in range(0, len(values), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        rows = values[chunk]
        squares = np.zeros((len(rows), len(centers)))
        with np.errstate(over="ignore", under="ignore"):
            for feature in range(centers.shape[1]):
                squares += np.square((rows[:, feature, None] - centers[:, feature]) / scale[feature])
        labels[chunk] = squares.argmin(axis=1)
        distances[chunk] = np.sqrt(squares.min(axis=1))
    return labels, distances
