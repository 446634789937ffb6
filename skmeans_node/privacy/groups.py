"""The `blurred` noise on totals by cluster that follow the clustering: histograms, and sums of further columns.

An allowance of jobs gives dozens of clusterings that differ by a few rows, and a table's versions differ by a few
too. So, as in `lasting`, a draw is keyed by what it hides. One that is keyed by a set of rows is the same whenever
that set is asked about, and new in every bin once a single row changes. If it were keyed by the true count, an
unchanged answer would show that the row lies in another bin. All draws are new for a column that has changed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.compute.partition import STRIPES
from skmeans_node.crypto.randomness import Scrambler, derive_key
from skmeans_node.privacy.draws import normals
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.terms import BinCounts, GroupSums, Keyed

BIN_NOISE = 2.0  # rows, at each site ...
BIN_NOISE_GROWTH = 0.1  # ... or this times the root of the set's size, which stays well below the sampling error
BIN_VERSION_NOISE = 2.0  # rows, on the whole table; the groups share it by size
SUM_NOISE = 1.5  # times w, the site's own scale of a feature: once for the set, and once more for the question
SUM_VERSION_NOISE = 2.0  # times w
ROW_NOISE = 0.5  # on each row's value: this times the rows' spread, and this times its own deviation
ROW_SQUARE_NOISE = 1.0  # times a row's own square

_LOAD_STEPS = 16  # a row's draw is a whole number of these parts, so that its sums are exact
_TURNS = 4_093  # the rows of a stripe share a draw, and take it with one of this many signs


def bin_noise(secret: bytes, term: BinCounts) -> Floats:
    rows, bins = term.rows, (term.bins + 0.0).view(np.int64)  # −0 and 0 are one edge
    versions = version_numbers(rows)[term.features]
    sizes = np.maximum(BIN_NOISE, BIN_NOISE_GROWTH * np.sqrt(term.set_sizes))
    shares = term.set_sizes / np.maximum(rows.moments.counts, 1)[term.features]
    by_set = keyed_normals(secret, "bins of sets", *bins.T, versions, term.sets)
    by_version = keyed_normals(secret, "bins of versions", *bins.T, versions, 0)
    return np.asarray(sizes * by_set + BIN_VERSION_NOISE * shares * by_version)


def pooled_bin_noise(n_sites: int, n_values: Floats) -> Floats:
    """About the standard deviation in a bin of groups of these sizes. The last group is that of all rows."""
    of_versions = n_sites * np.square(BIN_VERSION_NOISE * np.clip(n_values / np.maximum(n_values[-1], 1), 0, 1))
    return np.asarray(np.sqrt(np.maximum(n_sites * BIN_NOISE**2, BIN_NOISE_GROWTH**2 * n_values) + of_versions))


def noised_sums(secret: bytes, term: GroupSums, factors: Floats) -> Floats:
    """(6, c, f). A row on a boundary is seen in many pairs of sets, so each row also carries noise of its own."""
    rows, versions = term.rows, version_numbers(term.rows)[term.features]
    draws = keyed_normals(secret, "rows of sums", np.arange(STRIPES * 3).reshape(-1, 1, 3), versions[:, None])
    signs = np.where(keyed_normals(secret, "signs of sums", np.arange(_TURNS), rows.partition.n_rows) > 0, 1, -1)
    true, sets = term.add_up(np.rint(draws * _LOAD_STEPS).astype(np.int64), signs)
    n, whole, _, squares, _, _, *carried = true.astype(np.float64)

    of_site, mean_squares = np.maximum(_by_model(n, term.models), 1), _by_model(squares, term.models)
    rms = np.sqrt(mean_squares / of_site)
    # A rare flag has next to no spread, and one row still moves its sum by a whole step between values.
    w = np.maximum(rms, 2 * rows.half_gaps(rows.fences)[term.features] / term.steps)
    kinds, anchors = np.arange(3)[:, None, None], (term.anchors + 0.0).view(np.int64)
    of_set = keyed_normals(secret, "sums of sets", versions, sets[:, None], kinds, 0)
    of_question = keyed_normals(secret, "sums", versions, sets[:, None], kinds, anchors, true[1], true[3])
    of_version = keyed_normals(secret, "sums of versions", versions, kinds) * (kinds > 0)
    noise = SUM_NOISE * (of_set + of_question) + SUM_VERSION_NOISE * of_version * (n / of_site)
    noised = np.stack([n, whole, squares]) * factors + noise * np.stack([np.ones_like(w), w, w * w])
    noised[1] += ROW_NOISE * (rms * carried[0] + carried[1]) / _LOAD_STEPS
    noised[2] += ROW_SQUARE_NOISE * carried[2] / _LOAD_STEPS
    return np.asarray(np.insert(noised, [2, 3, 3], 0.0, axis=0))


def pooled_sum_noise(n_sites: int, n: Floats, squares: Floats, gaps: Floats) -> tuple[float, Floats, Floats]:
    """From one model's pooled totals (k, f): about the standard deviation in a count, each sum and each square.

    `gaps` (f,) are the steps between a feature's values, as far as they are known.
    """
    n, squares = np.maximum(n, 1.0), np.maximum(squares, 0.0)
    mean_square, shares = ordered_sum(squares) / ordered_sum(n), n / ordered_sum(n)
    w_squared = np.maximum(mean_square, gaps * gaps)
    of_sets = n_sites * (2 * SUM_NOISE**2 + np.square(SUM_VERSION_NOISE * shares))
    in_sums = np.sqrt(of_sets * w_squared + ROW_NOISE**2 * (n * mean_square + squares))
    # A row's own noise is a share of its own square. Here the rows are taken to be bell-shaped, with no far one.
    in_squares = np.sqrt(of_sets * np.square(w_squared) + 3 * np.square(ROW_SQUARE_NOISE * squares) / n)
    return SUM_NOISE * math.sqrt(2 * n_sites), in_sums, in_squares


def _by_model(totals: Floats, models: list[slice]) -> Floats:
    """For each cluster, the sum over its model's clusters."""
    return np.concatenate([np.broadcast_to(ordered_sum(totals[part]), totals[part].shape) for part in models])


def keyed_noise(secret: bytes, term: Keyed) -> Floats:
    draws = np.stack([keyed_normals(secret, "named totals", *keys) for keys in term.keys])
    return np.asarray(ordered_sum(draws) * term.reach / math.sqrt(len(draws)))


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
