"""From a contributor's rows to its two shares, and from the stored shares to words.

The first holder's share is a seed, which has nothing to do with the rows. The second's is the rows less what that seed
expands to. A random tag ties the two together, so the shares of different tries are never added.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.contributions.terms import CollectionTerms
from skmeans_node.mpc.shares import Shares, as_words
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables.names import reading_option_text


def words_of(terms: CollectionTerms, features: Floats) -> Ints:
    """(rows, words) from the features in the terms' order, with NaN in the gaps. Blank rows are left out."""
    columns, at = [], 0
    for column, pair, ruler in zip(terms.inputs, terms.bounds, terms.rulers, strict=True):
        cells, at = features[:, at : at + len(column.feature_names)], at + len(column.feature_names)
        if pair is None:
            columns += [cells == 1]
            continue
        if len(outside := np.flatnonzero((cells < pair[0]) | (cells > pair[1]))):
            raise SkmeansError(
                f"row {outside[0] + 1}, column '{column.name}': the value is outside the collection's bounds, "
                f"{pair[0]:.15g} to {pair[1]:.15g}, so nothing was sent. Correct it or empty the cell; if it is a code "
                f"for a missing value, give {reading_option_text('missing', column.name, 'CODE')}"
            )
        units = np.rint((cells - float(ruler.origin)) / float(ruler.unit)).clip(0, ruler.top)
        columns += [np.nan_to_num(units), ~np.isnan(cells)]
    return np.hstack(columns).astype(np.int64)[~np.isnan(features).all(axis=1)]


def split(words: Ints, seed: bytes) -> tuple[bytes, bytes]:
    mask = np.frombuffer(_expanded(seed, words.nbytes), "<u8")
    return seed, (as_words(words).ravel() - mask).astype("<u8").tobytes()


def _expanded(seed: bytes, n_bytes: int) -> bytes:
    """SHAKE, since setting up AES for each of many short seeds takes ten times as long."""
    return hashlib.shake_128(b"skmeans contribution" + seed).digest(n_bytes)


@dataclass(frozen=True)
class HeldShares:
    words: Shares  # (rows, words)
    sizes: Ints  # each contribution's number of rows

    @classmethod
    def of(cls, terms: CollectionTerms, holder: str, stored: Sequence[tuple[int, bytes]]) -> "HeldShares":
        """From each contribution's number of rows and its share."""
        if holder == terms.holders[0]:
            row_bytes = terms.row_bytes
            data = b"".join(_expanded(seed, n_rows * row_bytes) for n_rows, seed in stored)
        else:
            data = b"".join(share for _, share in stored)
        sizes = np.array([n_rows for n_rows, _ in stored], np.int64)
        return cls(np.frombuffer(data, "<u8").reshape(-1, terms.n_words), sizes)
