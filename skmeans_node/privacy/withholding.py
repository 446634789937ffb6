"""What is too small to publish, and how published counts are made to agree with each other."""

import math

import numpy as np

from skmeans_node.arrays import Floats

FEWEST_VALUES = 5  # in a site's column; fewer count as missing there
ROWS_PER_CLUSTER = 10  # on average; it limits k


def fewest_rows(n_sites: int) -> float:
    """Three times the noise in a count, so that a lone row seldom passes for a group."""
    return max(5.0, 3 * math.sqrt(n_sites))


def whole_sizes(counts: Floats, n_rows: int) -> list[int]:
    """Noised counts as whole numbers that add up to `n_rows`. The largest remainders are rounded up."""
    counts = np.maximum(counts, 0.0)
    total = math.fsum(counts.tolist())
    shares = counts * (n_rows / total) if total else np.full(len(counts), n_rows / len(counts))
    sizes = np.floor(shares).astype(np.int64)
    sizes[np.argsort(sizes - shares, kind="stable")[: n_rows - sizes.sum()]] += 1
    return sizes.tolist()  # type: ignore[no-any-return]
