"""Finding the contributions that no honest contributor could have sent. A contributor's words can be anything.

Masks and marks are 0 or 1 by the way they are read. It remains to check that a value is within its bounds, and zero
under a mask of 0; that a row has at most one level in a column; and that it has some cell. A contributor sends no
squares, since the holders work those out.

The holders learn one bit for each row, which is 1 for every honest row. They learn neither the cell nor the fault.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Ints
from skmeans_node.contributions.cells import CHUNK_CELLS, SharedCells
from skmeans_node.contributions.invitation import HeldShares
from skmeans_node.contributions.terms import MARK_BITS, CollectionTerms, FrozenSet
from skmeans_node.mpc.arithmetic import is_negative
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, Shares, as_words, low_bits, spans
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.mpc.streams import together


@dataclass(frozen=True)
class Checked:
    """The contributions that passed."""

    cells: SharedCells  # with the features in the terms' order
    n_contributors: int
    sizes: Ints  # their numbers of rows. A dealer has as many ones among them, and no more of the truth.


async def checked(
    roles: Roles, engine: Engine, sharing: Sharing, frozen: FrozenSet, held: HeldShares | None
) -> Checked:
    """Every site with a role calls it. A contribution with one bad row is left out whole."""
    terms, n_rows = frozen.terms, frozen.n_rows
    words = np.zeros((n_rows, terms.n_words), np.uint64) if held is None else held.words
    parts = [await _read(engine, terms, words[cut].T) for cut in spans(n_rows, terms.n_words, 2 * CHUNK_CELLS)]
    values, present, is_valid = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    del parts
    verdicts = await sharing.reveal(await engine.numbers(is_valid), roles.holders)

    kept: Bools | slice = slice(0)
    sizes = np.zeros(0, np.int64)
    if held is not None and verdicts is not None:
        passed = np.logical_and.reduceat(verdicts == 1, np.cumsum(held.sizes) - held.sizes)
        kept, sizes = np.repeat(passed, held.sizes), held.sizes[passed]
    counts = await sharing.reveal(engine.constant([sizes.sum(), len(sizes), (sizes == 1).sum()]), roles.role_holders)
    assert counts is not None
    if held is None:
        kept, sizes = slice(counts[0]), _sizes_like(*counts.tolist())
    columns = [at for at, column in enumerate(terms.inputs) for _ in column.feature_names]
    cells = SharedCells(engine, values[:, kept], present[:, kept][columns], [terms.rulers[at] for at in columns])
    return Checked(cells, len(sizes), sizes)


def _sizes_like(n_rows: int, n_contributors: int, n_single: int) -> Ints:
    sizes = np.repeat([1, 2], [n_single, n_contributors - n_single])
    sizes[-1:] += n_rows - sizes.sum()
    return sizes


async def _read(engine: Engine, terms: CollectionTerms, words: Shares) -> tuple[Shares, Shares, Bits]:
    """From words (words, n): the features' values, the inputs' masks, and whether each row is valid."""
    is_numeric = np.array([not column.levels for column in terms.inputs])
    n_bits = np.array([len(column.levels) or 1 for column in terms.inputs])
    is_value = np.concatenate(
        [[False] * len(column.levels) if column.levels else [True, False] for column in terms.inputs]
    )
    bits, values = await engine.numbers(low_bits(words[~is_value])), words[is_value]
    present = np.add.reduceat(bits, np.cumsum(n_bits) - n_bits)

    # None of these may be negative. A value that is not is below 2^63, so its room cannot wrap around.
    tops = as_words([ruler.top for ruler in terms.rulers])[is_numeric, None]
    wide = np.concatenate([values, present[is_numeric] * tops - values])
    one = engine.constant([1])
    narrow = np.concatenate([one - present[~is_numeric], present.sum(axis=0, keepdims=True) - one])
    tests = [(wide, 63)] if len(wide) else []
    tests.append((narrow, len(bits).bit_length()))
    faults = await together(*(is_negative(engine, *test) for test in tests))

    features = bits << np.uint64(MARK_BITS)
    features[np.repeat(is_numeric, n_bits)] = values
    return features, present, await engine.all_of(engine.negated(np.concatenate(faults)))


async def count_fillers(engine: Engine, present: Shares, sizes: Ints) -> Shares:
    """For each line of masks (lines, n): how many contributors have a value in it."""
    n_values = np.add.reduceat(present, np.cumsum(sizes) - sizes, axis=1)
    counts: Shares = n_values[:, sizes == 1].sum(axis=1)
    several = n_values[:, sizes > 1]
    for cut in spans(several.shape[1], len(several), CHUNK_CELLS):
        has_any = await is_negative(engine, -several[:, cut], present.shape[1].bit_length())
        counts += (await engine.numbers(has_any)).sum(axis=1)
    return counts
