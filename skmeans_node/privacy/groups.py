"""The `blurred` noise on totals by cluster that follow the clustering: histograms, and sums of further columns.

An allowance of jobs gives dozens of clusterings that differ by a few rows, and a table's versions differ by a few
too. So, as in `lasting`, a draw is keyed by what it hides. One that is keyed by a set of rows is the same whenever
that set is asked about, and new in every bin once a single row changes. If it were keyed by the true count, an
unchanged answer would show that the row lies in another bin. All draws are new for a column that has changed.
"""

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Ints
from skmeans_node.crypto.randomness import Scrambler, derive_key
from skmeans_node.privacy.draws import normals
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.terms import BinCounts

BIN_NOISE = 2.0  # rows, at each site ...
BIN_NOISE_GROWTH = 0.1  # ... or this times the root of the set's size, which stays well below the sampling error
BIN_VERSION_NOISE = 2.0  # rows, on the whole table; the groups share it by size


def bin_noise(secret: bytes, term: BinCounts) -> Floats:
    rows, bins = term.rows, (term.bins + 0.0).view(np.int64)  # −0 and 0 are one edge
    versions = version_numbers(rows)[term.features]
    sizes = np.maximum(BIN_NOISE, BIN_NOISE_GROWTH * np.sqrt(term.set_sizes))
    shares = term.set_sizes / np.maximum(rows.moments.counts, 1)[term.features]
    by_set = keyed_normals(secret, "bins of sets", *bins.T, versions, term.sets)
    by_version = keyed_normals(secret, "bins of versions", *bins.T, versions, 0)
    return np.asarray(sizes * by_set + BIN_VERSION_NOISE * shares * by_version)


def pooled_bin_noise(n_sites: int, n_values: Floats) -> Floats:
    """About the standard deviation in a bin of groups of these sizes."""
    return np.sqrt(np.maximum(n_sites * BIN_NOISE**2, BIN_NOISE_GROWTH**2 * n_values))


def version_numbers(rows: OwnRows) -> Ints:
    return np.frombuffer(b"".join(version[:8] for version in rows.versions), "<i8")


def keyed_normals(secret: bytes, purpose: str, *keys: NDArray[np.integer] | int) -> Floats:
    """A standard normal for each tuple of 64-bit keys, which broadcast. A purpose always has the same, even, number."""
    scrambler = Scrambler(derive_key(secret, salt=b"", purpose=purpose))
    parts = np.broadcast_arrays(*keys)
    state = np.zeros((*parts[0].shape, 2), "<i8")
    for first, second in zip(parts[::2], parts[1::2], strict=True):  # CBC-MAC, for messages of one length
        blocks = state ^ np.stack([first, second], axis=-1)
        state = np.frombuffer(scrambler.scramble(blocks.astype("<i8").tobytes()), "<i8").reshape(state.shape)
    return normals(state.tobytes()).reshape(parts[0].shape)
