"""The part of the `blurred` noise that averaging does not remove.

A dataset's allowance comes to thousands of rounds, and the mean of that many fresh draws is nearly zero. So a site
also adds noise that stays the same from round to round and job to job:

- for each set of rows, which hides the row by which two sets differ;
- on every row, whichever cluster it is in, for a row on a boundary is seen in very many pairs of sets. An outlier's
  is as large as a good part of its distance from its centre, since it would stand clear of ordinary noise;
- on the table as a whole, shared out by count, which hides the row by which two versions differ.

The rows of a stripe share their draw, so a round needs only the counts by stripe and no pass over the rows. All of
it is drawn anew for a column that has changed. Shapes: k clusters, d features, g of them with gaps.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.compute.partition import STRIPES
from skmeans_node.crypto.randomness import Scrambler, derive_key
from skmeans_node.privacy.draws import normals
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.terms import ClusterSums

SET_NOISE = 0.7  # times w
ROW_NOISE = 1.5  # times the rows' own spread, unless that would add ...
ROW_NOISE_COST = 0.002  # ... more than this share to the inertia
FEWEST_ROWS = 50  # in a mean cluster; smaller ones form few sets, and pay enough for the other noise
VERSION_ROWS = (2.0, 8.0)  # the noise on a table is like that of this many rows ...
VERSION_SHARE = 0.06  # ... or this share of a site's rows, if that lies between
OUTLIER_NOISE = 0.5  # times an outlier's excess, over all features together
ORDINARY_DEVIATIONS = 2  # its excess starts this many pooled standard deviations out
MOST_OUTLIERS = 256

_SUMS, _SQUARES, _COUNTS = range(3)


def version_rows(n_values: ArrayLike) -> Floats:
    return np.clip(np.multiply(VERSION_SHARE, n_values), *VERSION_ROWS)


def row_noise(n_rows: float, k: int) -> float:
    return min(ROW_NOISE, math.sqrt(ROW_NOISE_COST * max(0.0, n_rows / k - FEWEST_ROWS)))


class LastingNoise:
    def __init__(self, secret: bytes, rows: OwnRows) -> None:
        self._frame = frame = rows.frame
        self._versions = np.frombuffer(b"".join(version[:8] for version in rows.versions), "<u8")
        self._by_set, by_row, by_version, by_outlier = (
            [Scrambler(derive_key(secret, salt=bytes([term]), purpose=purpose)) for term in range(3)]
            for purpose in ("sets", "rows", "version", "outliers")
        )
        loads = np.stack([self._normals(each, np.arange(STRIPES)[:, None]) for each in by_row])
        # On this grid a matrix product with counts is exact, in whatever order a processor adds.
        self._row_loads = np.rint(loads * 2**16) / 2**16
        self._version_loads = np.stack([self._normals(each, np.zeros((1, 1), np.int64)) for each in by_version[:2]])
        self._n_pooled_rows = max(frame.n_rows, rows.moments.n_rows)

        low, high = _ordinary_range(rows)
        outlying = rows.partition.positions_beyond(low, high)
        cells = rows.partition.rows_at(outlying)
        self._placed = frame.scaled(cells if frame.plan.gap_values is None else _filled(cells, frame.plan.mean))
        self._outliers = np.where(rows.hidden, np.nan, rows.fences.clip(cells))  # as the sums count them
        self._excess = np.fmax(0.0, np.fmax(low - self._outliers, self._outliers - high))
        directions = self._normals(by_outlier[_SUMS], outlying[:, None]) * ~np.isnan(self._outliers) * ~frame.constant
        self._outlier_loads = np.stack(
            [
                directions / np.maximum(_lengths(directions), 1e-9),
                self._normals(by_outlier[_SQUARES], outlying[:, None]),
            ]
        )
        self._outlier_loads[_SQUARES] *= np.abs(self._outlier_loads[_SUMS])

    def add_to(self, sums: Floats, present: Floats, term: ClusterSums, rms: Floats, w: Floats) -> None:
        """`sums` (2, k, d) are the sums and the squares in steps, and `present` (k, g) the counts of values.

        Only the noise that hides a single row is sized by w. The rest follows the rows' true spread `rms`, which
        in a rare flag is far smaller.
        """
        true, gapped, k = term.true, self._frame.gapped, len(term.centers)
        n_values, counts = true.present.astype(np.uint64), true.counts.astype(np.uint64)[:, None]
        shares = true.present / np.maximum(counts, 1)
        own_spread = np.sqrt(np.abs(sums[_SQUARES]) / np.maximum(true.present, 1))

        # A set is known by its count and its Σq, wherever the centre is. Empty ones would all share one draw.
        names = true.sums[..., 0] + n_values * self._frame.grid.anchors(term.centers).view(np.uint64)
        set_noise = SET_NOISE * (counts > 0)
        for power in (_SUMS, _SQUARES):
            sums[power] += set_noise * self._normals(self._by_set[power], names, counts) * (w * w if power else w)

        if size := row_noise(self._n_pooled_rows, k):
            carried = true.stripes.astype(np.float64) @ self._row_loads[: 3 if len(gapped) else 2]
            carried -= carried.sum(axis=1, keepdims=True) * (counts / max(counts.sum(), 1))  # the totals stay true
            carried *= size * np.sqrt(shares)
            sums[_SUMS] += carried[_SUMS] * np.maximum(rms, own_spread)
            sums[_SQUARES] += carried[_SQUARES] * 2 * rms * rms  # a square changes twice as fast as its root
            present += (carried[-1] * np.sqrt(1 - shares))[:, gapped]
        if len(gapped):
            present += set_noise / 2 * self._normals(self._by_set[_COUNTS], names, counts)[:, gapped]

        of_site = true.present.sum(axis=0)
        sizes = np.maximum(version_rows(of_site) * [rms, rms * rms], VERSION_ROWS[0] * np.array([w, w * w]))
        sums += self._version_loads * sizes[:, None] * (true.present / np.maximum(of_site, 1))
        if len(self._outliers):
            self._add_outliers(sums, term.centers, w)

    def _add_outliers(self, sums: Floats, centers: Floats, w: Floats) -> None:
        """A far group that has a centre of its own is not far from it, and so gets no such noise."""
        frame, scaled = self._frame, self._frame.scaled(centers)
        placed = ~np.isnan(self._placed)
        nearest = (placed @ np.square(scaled).T - 2 * np.nan_to_num(self._placed) @ scaled.T).argmin(axis=1)
        from_center = np.abs(self._outliers - centers[nearest]) - ORDINARY_DEVIATIONS * frame.plan.std
        excess = np.clip(np.nan_to_num(from_center), 0.0, self._excess)
        # By the job's own distances, unless that would swamp a column of small values.
        by_distance, by_spread = (
            unit * _lengths(excess / np.where(unit > 0, unit, 1.0)) for unit in (frame.plan.scale, frame.plan.std)
        )
        loads = self._outlier_loads * (OUTLIER_NOISE * np.minimum(by_distance, by_spread) / frame.grid.step)
        np.add.at(sums[_SUMS], nearest, loads[_SUMS])
        np.add.at(sums[_SQUARES], nearest, loads[_SQUARES] * w)

    def _normals(self, scrambler: Scrambler, first: Ints | np.ndarray, second: np.ndarray | int = 0) -> Floats:
        """(n, d): a standard normal for each feature and each pair of numbers, (n, d) or (n, 1)."""
        blocks = np.empty((len(first), len(self._versions), 2), "<u8")
        blocks[..., 0] = first
        blocks[..., 1] = self._versions + second
        return normals(scrambler.scramble(blocks.tobytes())).reshape(blocks.shape[:2])


def _filled(cells: Floats, mean: Floats) -> Floats:
    return np.where(np.isnan(cells), mean, cells)


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(ordered_sum(vectors * vectors, axis=1))[:, None]
    return lengths


def _ordinary_range(rows: OwnRows) -> tuple[Floats, Floats]:
    """Unbounded for a feature with no value outside it, which spares a pass over the rows."""
    spread, frame = rows.spread, rows.frame
    low, high = spread.low, spread.high
    std = np.where(frame.constant | rows.hidden, np.inf, frame.plan.std)[:, None]
    beyond = np.maximum(np.hstack([low[:, None] - spread.lowest, spread.highest - high[:, None]]), 0.0) / std
    ranked = np.sort(beyond, axis=None)[::-1]
    margin = max(ORDINARY_DEVIATIONS, ranked[MOST_OUTLIERS] if len(ranked) > MOST_OUTLIERS else 0.0)
    width = np.where(beyond.max(axis=1) > margin, margin * std[:, 0], np.inf)
    return low - width, high + width
