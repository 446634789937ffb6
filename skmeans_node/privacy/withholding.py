"""What is too small to publish, and how published counts are made to agree with each other."""

import math
from collections.abc import Sequence

import numpy as np

from skmeans_node.arrays import Floats, exact_sum

FEWEST_VALUES = 5  # in a site's column; fewer count as missing there
ROWS_PER_CLUSTER = 10  # on average; it limits k

_FAINT_DEVIATIONS = 1.0  # of the noise; a bin with no more is taken to be empty
_CLEAR_DEVIATIONS = (4.0, 2.0)  # that a bin needs after an empty stretch, where chance has many tries, and otherwise


def fewest_rows(n_sites: int) -> float:
    """Three times the noise in a count, so that a lone row seldom passes for a group."""
    return max(5.0, 3 * math.sqrt(n_sites))


def whole_sizes(counts: Floats, n_rows: int) -> list[int]:
    """Noised counts as whole numbers that add up to `n_rows`. The largest remainders are rounded up."""
    counts = np.maximum(counts, 0.0)
    total = exact_sum(counts)
    shares = counts * (n_rows / total) if total else np.full(len(counts), n_rows / len(counts))
    sizes = np.floor(shares).astype(np.int64)
    sizes[np.argsort(sizes - shares, kind="stable")[: n_rows - sizes.sum()]] += 1
    return sizes.tolist()  # type: ignore[no-any-return]


def whole_counts_of(counts: Floats) -> list[int]:
    """For counts whose own sum is the best measure of their total."""
    return whole_sizes(counts, max(0, round(exact_sum(counts))))


def merged_bins(counts: Sequence[float], fewest: float, noise: float) -> list[tuple[int, float]]:
    """A histogram with no bin too small to publish, as the place where each new bin starts and its count.

    A stretch with no rows, or none that show through the noise, stays as one empty bin. None is left at either end.
    """
    bins: list[tuple[int, float]] = []
    start, total = None, 0.0
    for at, count in enumerate(counts):
        if start is None and count > _FAINT_DEVIATIONS * noise:
            start, total = at, 0.0
        total += count
        doubt = noise * math.sqrt(at + 1 - (at if start is None else start))
        follows_rows = bool(bins) and bins[-1][1] > 0
        if start is not None and total >= max(fewest, _CLEAR_DEVIATIONS[follows_rows] * doubt):
            bins.append((start, total))
            start = None
        elif start is None or total <= _FAINT_DEVIATIONS * doubt:
            if follows_rows:
                bins.append((at if start is None else start, 0.0))
            start = None
    if start is not None and not noise and bins:  # the last few rows join the last bin that has any
        del bins[len(bins) - (not bins[-1][1]) :]
        bins[-1] = bins[-1][0], bins[-1][1] + total
    return bins[:-1] if bins and not bins[-1][1] else bins
