"""A model's terms for one site's rows, kept as blocks of levels and numbers, and the sums that a fit needs of them.

A row has one level in each block, so most of a table of its terms would be zeros. Shapes: n rows, t terms, m distinct
combinations of levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skmeans_node.arrays import Floats, Ints


@dataclass(frozen=True, repr=False)
class RowTerms:
    blocks: Sequence[range]
    values: Sequence[Any]  # for each block, (n,): which of its levels a row has, or its number as a float

    @property
    def count(self) -> int:
        return self.blocks[-1].stop

    @property
    def levels(self) -> list[tuple[range, Ints]]:
        return [(block, own) for block, own in zip(self.blocks, self.values, strict=True) if own.dtype.kind != "f"]

    @property
    def _numbers(self) -> list[tuple[int, Floats]]:
        return [(block[0], own) for block, own in zip(self.blocks, self.values, strict=True) if own.dtype.kind == "f"]

    @cached_property
    def _combinations(self) -> tuple[Ints, Floats]:
        """Each row's combination (n,), and the terms (t, m) of each."""
        of_rows, terms = np.zeros(len(self.values[0]), np.intp), np.zeros((self.count, 1))
        for block, levels in self.levels:
            of_rows = of_rows * len(block) + levels
            occurs = np.bincount(of_rows) > 0
            earlier, level = np.divmod(np.flatnonzero(occurs), len(block))
            of_rows, terms = (np.cumsum(occurs) - 1)[of_rows], terms[:, earlier]
            terms[block[0] + level, np.arange(len(level))] = 1
        return of_rows, terms

    def of_rows(self, rows: Ints) -> "RowTerms":
        return RowTerms(self.blocks, [values[rows] for values in self.values])

    def predictor(self, coefficients: Floats) -> Floats:
        """(n,)."""
        of_rows, terms = self._combinations
        predictor: Floats = (coefficients @ terms)[of_rows]
        for term, numbers in self._numbers:
            predictor += coefficients[term] * numbers
        return predictor

    def sums(self, weights: Floats) -> Floats:
        """(t,)."""
        of_rows, terms = self._combinations
        sums = terms @ np.bincount(of_rows, weights, terms.shape[1])
        for term, numbers in self._numbers:
            sums[term] = weights @ numbers
        return sums

    def products(self, weights: Floats) -> Floats:
        """(t, t)."""
        of_rows, terms = self._combinations
        products: Floats = (terms * np.bincount(of_rows, weights, terms.shape[1])) @ terms.T
        for term, numbers in self._numbers:
            products[term] = products[:, term] = self.sums(weights * numbers)
        return products

    def sums_by(self, groups: Ints, n_groups: int, weights: Floats) -> Floats:
        """(t, n_groups)."""
        sums = np.empty((self.count, n_groups))
        for block, levels in self.levels:
            places = levels * np.intp(n_groups) + groups
            sums[block] = np.bincount(places, weights, len(block) * n_groups).reshape(len(block), n_groups)
        for term, numbers in self._numbers:
            sums[term] = np.bincount(groups, weights * numbers, n_groups)
        return sums
