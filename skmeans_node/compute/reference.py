"""The definition of the nearest centre, in plain float64. Every fast path must agree with it.

distance² = Σ ((x − c) / scale)², summed in feature order over a row's present cells. On a tie the
first centre wins. A row with no present cell has no centre.
"""

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels

_CHUNK_PAIRS = 2**16  # rows × centres at a time, which keeps the work in the processor's cache


def nearest(
    values: Floats, centers: Floats, scale: Floats, *, fill: Floats | None = None, columns: Ints | None = None
) -> tuple[Labels, Floats]:
    """For rows (n, d) with NaN in their gaps: the nearest of the centres (k, d) and the distance, or −1 and NaN.

    With `fill` (d,), a gap takes that value. Otherwise the distance is scaled by √(columns ÷ present cells),
    where `columns` (d,) numbers each feature's column, so that the marks of a categorical column count once.
    """
    labels = np.empty(len(values), np.int32)
    distances = np.empty(len(values))
    counted = np.arange(len(scale)) if columns is None else np.unique(columns, return_index=True)[1]
    chunk_rows = max(1, _CHUNK_PAIRS // len(centers))
    for start in range(0, len(values), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        rows = values[chunk]
        is_blank = np.isnan(rows).all(axis=1)
        if fill is not None:
            rows = np.where(np.isnan(rows), fill, rows)
        present = ~np.isnan(rows)
        squares = np.zeros((len(rows), len(centers)))
        with np.errstate(all="ignore"):
            for feature in range(centers.shape[1]):
                terms = np.square((rows[:, feature, None] - centers[:, feature]) / scale[feature])
                terms[~present[:, feature]] = 0.0
                squares += terms
            stretched = squares.min(axis=1) * (len(counted) / present[:, counted].sum(axis=1))
        labels[chunk] = np.where(is_blank, -1, squares.argmin(axis=1))
        distances[chunk] = np.where(is_blank, np.nan, np.sqrt(stretched))
    return labels, distances


def margins(values: Floats, centers: Floats, scale: Floats, *, fill: Floats | None = None) -> Floats:
    """Each row's distance to its second centre less that to its nearest. NaN where it has no such two.

    Gaps do not scale it up, so that a row with few cells has a small one. A matrix product only picks the two
    centres, which keeps its rounding out of the result.
    """
    found, origin = np.full(len(values), np.nan), centers.mean(axis=0)
    placed = (centers - origin) / scale
    chunk_rows = max(1, _CHUNK_PAIRS // max(centers.shape))
    for start in range(0, len(values), chunk_rows) if len(centers) > 1 else ():
        points = (values[start : start + chunk_rows] - origin) / scale
        gaps = np.divmod(np.flatnonzero(np.isnan(points)), points.shape[1])
        points[gaps] = 0.0 if fill is None else ((fill - origin) / scale)[gaps[1]]
        n_gaps = np.bincount(gaps[0], minlength=len(points))
        scores, distances = np.square(placed).sum(axis=1) - points @ (2 * placed.T), []
        if fill is None and len(gapped := np.flatnonzero(n_gaps)):
            is_present = ~np.isnan(values[start + gapped])
            scores[gapped] = is_present @ np.square(placed).T - points[gapped] @ (2 * placed.T)
        for _ in range(2):
            picked = scores.argmin(axis=1)
            scores[np.arange(len(picked)), picked] = np.inf
            offsets = points - placed.take(picked, axis=0)
            if fill is None:
                offsets[gaps] = 0.0
            distances.append(np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))
        own = found[start : start + chunk_rows]
        np.abs(distances[1] - distances[0], out=own)
        own[n_gaps == points.shape[1]] = np.nan
    return found
