"""The contributors' cells on shares. Nobody knows them, so all that a site does to its own cells is done on shares.

A value is a whole number on its feature's ruler, and zero where it is missing. Shapes: d features, n rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.contributions.terms import VALUE_BITS, Ruler
from skmeans_node.mpc.arithmetic import chosen, first_least, is_negative, shift_right, shifted_shares
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Shares, low_bits, spans

CHUNK_CELLS = 2**17
SAMPLE_ROWS = 1_000
_HIGH_BITS, _LOW_BITS = 33, 32  # of the fraction of a factor, in two words


def column(integers: Sequence[int] | Ints) -> Shares:
    """(d, 1): public numbers of any size, modulo 2^64."""
    return np.array([int(each) % 2**64 for each in integers], np.uint64)[:, None]


@dataclass(frozen=True)
class SharedCells:
    engine: Engine
    values: Shares  # (d, n)
    present: Shares  # (d, n), 0 or 1
    rulers: list[Ruler]

    @property
    def n_rows(self) -> int:
        return len(self.values.T)

    def of_rows(self, rows: slice | Ints) -> "SharedCells":
        return replace(self, values=self.values[:, rows], present=self.present[:, rows])

    def of_features(self, features: Ints) -> "SharedCells":
        return SharedCells(
            self.engine, self.values[features], self.present[features], [self.rulers[f] for f in features]
        )

    def chunks(self) -> Iterator["SharedCells"]:
        return map(self.of_rows, spans(self.n_rows, len(self.rulers), CHUNK_CELLS))

    def sample(self) -> "SharedCells":
        """Evenly spaced rows will do. Contributions are in the order of their invitations' ids, which are random."""
        return self.of_rows(slice(0, None, -(-self.n_rows // SAMPLE_ROWS)))

    def less(self, offsets: Sequence[int] | Ints) -> Shares:
        """A missing value stays zero."""
        return self.values - self.present * column(offsets)

    async def steps(self, means: Sequence[float | Fraction], sizes: Sequence[float], coarser: int = 0) -> Shares:
        """(d, n): the whole number nearest to (x − mean) / size, which must be within ±2^28, less its `coarser` bits.

        The factor has 65 bits of fraction, so the result is the one that a site gets from the same number as a float.
        The low word's last bit depends on the shares, and changes one cell in 2^33 by a step.
        """
        centers = [(Fraction(mean) - ruler.origin) / ruler.unit for mean, ruler in zip(means, self.rulers, strict=True)]
        factors = [ruler.unit / Fraction(size) * 2**_HIGH_BITS for size, ruler in zip(sizes, self.rulers, strict=True)]
        high, low = zip(*(divmod(round(factor * 2**_LOW_BITS), 2**_LOW_BITS) for factor in factors), strict=True)
        offsets = [round(center * factor) for center, factor in zip(centers, factors, strict=True)]
        engine, parts = self.engine, []
        for chunk in self.chunks():
            rough, wrap = shifted_shares(engine, chunk.values * column(low), _LOW_BITS)
            fine = chunk.values * column(high) - chunk.present * column(offsets) + rough
            fine += engine.constant([2 ** (_HIGH_BITS - 1)]) - (await engine.numbers(wrap) << np.uint64(63 - _LOW_BITS))
            parts.append(await shift_right(engine, fine, _HIGH_BITS + coarser))
        return np.concatenate(parts, axis=1)

    async def smallest_gaps(self, most: Sequence[int]) -> "SharedCells":
        """As one row: the least difference between neighbouring rows' values that is not zero, or else `most`.

        It stands for the step between a column's values, which is 1 for a flag, a score or a count.
        """
        engine, flags, limit = self.engine, low_bits(self.present), self.engine.constant(most)
        gaps = np.concatenate([np.diff(self.values), -np.diff(self.values)], axis=1).T
        both = (np.tile(part, 2).T for part in (flags[:, 1:], flags[:, :-1]))
        counts = await engine.all_of(np.stack([await is_negative(engine, -gaps, VALUE_BITS), *both]))
        gaps = np.concatenate([limit + await engine.keep(counts, gaps - limit), limit[None]])
        least = (await chosen(engine, await first_least(engine, gaps), gaps))[:, None]
        return replace(self, values=least, present=engine.constant(np.ones(least.shape)))


async def squares_of(engine: Engine, values: Shares) -> Shares:
    cuts = spans(values.shape[1], len(values), CHUNK_CELLS)
    return np.concatenate([await engine.multiply(values[:, cut], values[:, cut]) for cut in cuts], axis=1)
