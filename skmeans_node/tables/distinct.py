"""How many different values a long column holds, in bounded memory.

Each value has a 64-bit key, and the keys are counted one bucket at a time. Equal values meet in one bucket, in
whichever part of the table they lie.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats

Keys = NDArray[np.uint64]

BUCKET_ROWS = 2**23
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplying by it loses nothing


def count_buckets(n_rows: int) -> int:
    return n_rows // BUCKET_ROWS + 1


def number_keys(cells: Floats) -> Keys:
    """Of the cells that are not missing. Different numbers have different keys."""
    return _scattered(cells[cells == cells].view(np.uint64))


def _scattered(words: Keys) -> Keys:
    words = (words ^ (words >> np.uint64(32))) * _SCATTER
    return words ^ (words >> np.uint64(29))


def in_bucket(keys: Keys, bucket: int, n_buckets: int) -> Keys:
    return keys if n_buckets == 1 else keys[keys % np.uint64(n_buckets) == bucket]


def count_repeats(parts: Iterable[Keys]) -> int:
    """How many keys equal an earlier one."""
    keys = np.concatenate([np.empty(0, np.uint64), *parts])
    keys.sort()
    return int(np.count_nonzero(keys[1:] == keys[:-1]))
