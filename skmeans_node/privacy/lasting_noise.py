"""The part of the `blurred` rule that averaging does not remove.

A dataset's allowance comes to thousands of rounds, and the mean of that many fresh draws is nearly
zero. So a site also adds noise that stays the same from round to round and job to job:

- for each set of rows, which hides the row by which two sets differ;
- on every row, whichever cluster it is in, for a row on a boundary is seen in very many pairs of sets;
- on the table as a whole, shared out by count, which hides the row by which two versions differ;
- on each outlier, in proportion to how far out it lies, since it would stand clear of ordinary noise.

The rows of a stripe share their draw, so a round needs only the counts by stripe and no pass over the
rows. All of it is drawn anew for a table that has changed.
"""

import math

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.partition import STRIPES, Fence, Moments, Partition, Spread, Tally
from skmeans_node.crypto.randomness import Scrambler, derive_key, normals
from skmeans_node.privacy.frame import Frame
from skmeans_node.spec.wire import digest

SET_NOISE = 0.7  # times w
VERSION_NOISE = 1.4  # times w, over all clusters together
ROW_NOISE = 1.5  # times w or its cluster's own spread, unless that would add ...
ROW_NOISE_COST = 0.002  # ... more than this share to the inertia
FEWEST_ROWS = 50  # in a mean cluster; smaller ones form few sets, and pay enough for the other noise
OUTLIER_NOISE = 0.6  # times an outlier's excess, over all features together
ORDINARY_DEVIATIONS = 2  # its excess starts this many pooled standard deviations beyond lo or hi
MOST_OUTLIERS = 256


class LastingNoise:
    def __init__(
        self, secret: bytes, frame: Frame, spread: Spread, fence: Fence, true: Moments, partition: Partition
    ) -> None:
        grid, n_rows = frame.grid, partition.n_rows
        moments = zip(frame.layout.keys, true.counts, true.sums, true.squares, strict=True)
        versions = (digest(key, n_rows, count, hex(total), hex(squares))[:8] for key, count, total, squares in moments)
        self._grid = grid
        self._versions = np.frombuffer(b"".join(versions), "<u8")  # (d,): each names a column and its content
        self._by_set, by_outlier, by_row, by_version = (
            Scrambler(derive_key(secret, salt=b"", purpose=purpose))
            for purpose in ("sets", "outliers", "rows", "version")
        )

        # A load is (2, d), for the sum and the squares. A stripe's is in units of w, an outlier's in steps.
        stripes = np.arange(min(n_rows, STRIPES))
        sizes = ((n_rows - 1 - stripes) // STRIPES + 1)[:, None]
        draws = self._normals(by_row, stripes[:, None], 0)
        draws -= (sizes * draws).sum(axis=1, keepdims=True) / n_rows  # so the site's total and inertia stay true
        self._row_loads = draws * np.array([1, 2])[:, None, None]  # a square changes twice as fast as its root
        draws = self._normals(by_version, stripes[:, None], 0)
        self._version_loads = draws * VERSION_NOISE / (sizes * math.sqrt(len(stripes)))
        self._n_pooled_rows = max(frame.n_rows, n_rows)

        low, high = _ordinary_range(frame, spread, fence)
        outlying = partition.positions_beyond(low, high)
        rows = partition.rows_at(outlying)
        self._outliers = np.nan_to_num(frame.scaled(rows))
        self._outlier_loads = self._normals(by_outlier, outlying[:, None], 0)
        self._outlier_loads *= _outlier_noise(rows, frame, fence, low, high) / grid.step

    def add_to(self, terms: Floats, centers: Floats, true: Tally, w: Floats) -> Floats:
        """`terms` is (2, k, d), in steps. Returns the variance (d,) of the part that changes when a row moves."""
        k = len(centers)
        counts = true.counts.astype(np.uint64)[:, None]
        # A set is known by its count and its Σq, wherever the centre is.
        totals = true.sums[..., 0] + counts * self._grid.anchors(centers).view(np.uint64)
        # Empty clusters would all share one draw, and show by it.
        noise = self._normals(self._by_set, totals, counts) * (SET_NOISE * (counts > 0))

        row_noise = min(ROW_NOISE, math.sqrt(ROW_NOISE_COST * max(0.0, self._n_pooled_rows / k - FEWEST_ROWS)))
        loads = self._version_loads + row_noise * self._row_loads
        carried = true.stripes[:, : loads.shape[1]].astype(np.float64) @ loads
        carried[0] *= np.maximum(1.0, np.sqrt(np.abs(terms[1]) / np.maximum(counts, 1)) / w)
        noise += carried
        noise *= w
        if len(self._outliers):
            scaled = (centers - self._grid.mean) / self._grid.scale
            nearest = (np.square(scaled).sum(axis=1) - 2 * self._outliers @ scaled.T).argmin(axis=1)
            noise += (nearest == np.arange(k)[:, None]).astype(np.float64) @ self._outlier_loads
        noise[1] *= w
        terms += noise
        return (SET_NOISE * w) ** 2

    def _normals(self, scrambler: Scrambler, first: Ints | np.ndarray, second: np.ndarray | int) -> Floats:
        """(2, n, d): two standard normals for each feature and each pair of numbers, (n, d) or (n, 1)."""
        n, d = len(first), len(self._versions)
        blocks = np.empty((n, d, 2), "<u8")
        blocks[..., 0] = first
        blocks[..., 1] = self._versions + second
        random = np.frombuffer(scrambler.scramble(blocks.tobytes()), "<u4").reshape(-1, 4)
        return normals(memoryview(random[:, :2].T.tobytes())).reshape(2, n, d)


def _ordinary_range(frame: Frame, spread: Spread, fence: Fence) -> tuple[Floats, Floats]:
    """Unbounded for a feature with no value outside it, which spares a pass over the rows."""
    std = np.where(frame.constant | fence.hidden, np.inf, np.sqrt(frame.variance))
    beyond = np.maximum(spread.low[:, None] - spread.tails, spread.tails - spread.high[:, None]) / std[:, None]
    ranked = np.sort(beyond, axis=None)[::-1]
    margin = max(ORDINARY_DEVIATIONS, ranked[MOST_OUTLIERS] if len(ranked) > MOST_OUTLIERS else 0.0)
    width = np.where(beyond.max(axis=1) > margin, margin * std, np.inf)
    return spread.low - width, spread.high + width


def _outlier_noise(rows: Floats, frame: Frame, fence: Fence, low: Floats, high: Floats) -> Floats:
    """(n, d) in the data's units: by the job's own distances, unless that would swamp a column of small values."""
    counted = (rows >= fence.below) & (rows <= fence.above)  # a fenced value is not in the sums
    excess = np.where(counted, np.maximum(0.0, np.maximum(low - rows, rows - high)), 0.0)
    by_distance, by_spread = (
        unit * np.linalg.norm(excess / np.where(unit > 0, unit, 1.0), axis=1, keepdims=True)
        for unit in (frame.grid.scale, np.sqrt(frame.variance))
    )
    noise: Floats = OUTLIER_NOISE / math.sqrt(rows.shape[1]) * np.minimum(by_distance, by_spread)
    return noise
