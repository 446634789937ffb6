"""The operations on shares that use up correlated randomness. All else is built from them, or is local.

There are two sources of that randomness, and an engine for each: `dealer.py` and `transfer/`. Both give shares
of the same numbers. Adding shares, and multiplying them by public numbers, is plain numpy.

Every site with a role makes the same calls in the same order. No branch or shape depends on a value.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skmeans_node.arrays import Bools, Ints
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, Shares, as_words


@dataclass(frozen=True)
class Holdings:
    """Where a matrix's shares can differ from zero, for the first holder and the second. It is public."""

    lines: Bools  # (2, lines)
    items: Bools  # (2, items)

    def of_items(self, which: slice | Ints) -> "Holdings":
        return Holdings(self.lines, self.items[:, which])


class Matrix(ABC):
    """Lines of numbers and then lines of 0/1 flags, with a column for each item, ready for many products."""

    @abstractmethod
    async def times(self, weights: Shares, n_bits: int) -> Shares:
        """(m, items): weights (m, d), strictly within ±2^n_bits, times the first d lines of numbers."""

    @abstractmethod
    async def flags_times(self, weights: Shares) -> Shares:
        """(m, items): weights (m, g) times the first g lines of flags."""

    @abstractmethod
    async def totals(self, marks: Bits) -> Shares:
        """(m, lines): for each line of marks (m, items), the sum of the marked columns."""


class Engine(ABC):
    comparisons_per_exchange: int  # so many cost about as much time as one exchange between cities

    def __init__(self, roles: Roles) -> None:
        self._is_first = roles.is_first

    def constant(self, integers: ArrayLike) -> Shares:
        """Shares of public numbers."""
        return as_words(integers) * np.uint64(self._is_first)

    def negated(self, bits: Bits) -> Bits:
        return bits ^ np.uint8(self._is_first)

    @abstractmethod
    async def top_bit(self, values: Shares, n_bits: int) -> Bits:
        """The top bit of each value modulo 2^n_bits, for n_bits from 2 to 64."""

    @abstractmethod
    async def all_of(self, bits: Bits) -> Bits:
        """The AND along the first axis, which is not empty."""

    @abstractmethod
    async def keep(self, bits: Bits, values: Shares) -> Shares:
        """The values where the bits are set, and zero elsewhere. The shapes broadcast."""

    async def numbers(self, bits: Bits) -> Shares:
        """Shared bits as shared numbers."""
        return await self.keep(bits, self.constant([1]))

    @abstractmethod
    async def multiply(self, x: Shares, y: Shares) -> Shares:
        """The products, entry by entry. The shapes broadcast."""

    @abstractmethod
    async def look_up(self, table: Shares, places: Shares) -> Shares:
        """(lines, *places.shape): columns of a public table (lines, 2^b), at places that count modulo 2^b."""

    @abstractmethod
    async def load(self, numbers: Shares, flags: Shares, holdings: Holdings | None = None) -> Matrix:
        """Both are (lines, items). `holdings` is about the numbers, and can save traffic."""
