"""What two holders declare alike, and how a row is written in whole numbers under it.

A row is a list of words. A numeric column has two: its value in units from the low bound, and a bit that says whether
it is present. A categorical column has a bit for each level. Of a bit's word only the lowest bit is ever read, so a
mask or a mark cannot be anything but 0 or 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from skmeans_node.spec import limits
from skmeans_node.spec.model import Input
from skmeans_node.spec.policy import EVERY_COLUMN, Bounds, check_range
from skmeans_node.spec.wire import Digest, Message, Name, digest, encode
from skmeans_node.tables.names import column_key, toml_key
from skmeans_node.tables.source import TableSource

VALUE_BITS = 28
MARK_BITS = 20  # a mark is scaled up by so many, so that noise can be finer than one row
WORD_BYTES = 8
SEED_BYTES = TAG_BYTES = RECEIPT_BYTES = 16


@dataclass(frozen=True)
class Ruler:
    """A feature's value is origin + unit × q, for a whole q from 0 to top."""

    origin: Fraction
    unit: Fraction
    top: int

    @classmethod
    def between(cls, low: float, high: float) -> "Ruler":
        """The unit is a power of ten, so that decimal numbers are kept as they were written."""
        first, last = Fraction(repr(low)), Fraction(repr(high))
        unit = Fraction(10) ** (len(str(math.ceil(last - first))) - 8)
        while (last - first) / (unit / 10) < 2**VALUE_BITS:
            unit /= 10
        origin = math.ceil(first / unit) * unit
        return cls(origin, unit, math.floor((last - origin) / unit))

    def value(self, q: int | Fraction) -> Fraction:
        return self.origin + self.unit * q


_OF_A_MARK = Ruler(Fraction(0), Fraction(1, 2**MARK_BITS), 2**MARK_BITS)


class CollectionTerms(Message):
    name: Name
    holders: Annotated[list[Name], Field(min_length=2, max_length=2)]  # the first gets a seed, the second the words
    inputs: Annotated[list[Input], Field(min_length=1)]
    bounds: list[Annotated[list[float], Field(min_length=2, max_length=2)] | None]  # None for categories
    min_contributors: int
    max_rows: int  # of one contribution

    @model_validator(mode="after")
    def _bounds_every_number(self) -> Self:
        if [pair is None for pair in self.bounds] != [bool(column.levels) for column in self.inputs]:
            raise ValueError("each column has either bounds or categories")
        for pair in filter(None, self.bounds):
            check_range(*pair)
        return self

    @cached_property
    def digest(self) -> bytes:
        return digest("collection", encode(self))

    @cached_property
    def rulers(self) -> list[Ruler]:
        """There is one for each input."""
        return [Ruler.between(*pair) if pair else _OF_A_MARK for pair in self.bounds]

    @cached_property
    def n_words(self) -> int:
        return sum(len(column.levels) or 2 for column in self.inputs)

    @cached_property
    def n_features(self) -> int:
        return sum(len(column.feature_names) for column in self.inputs)

    @property
    def row_bytes(self) -> int:
        return WORD_BYTES * self.n_words

    @property
    def capacity(self) -> int:
        """The most rows of all contributors together."""
        return min(limits.MAX_COLLECTION_ROWS, limits.MAX_SEALED_CELLS // self.n_features)

    @property
    def allowed(self) -> list[str]:
        """Each input's values, in words."""
        return [
            "{!r} to {!r} {}".format(*map(_short, pair), column.unit or "").rstrip()
            if pair
            else ", ".join(column.levels)
            for column, pair in zip(self.inputs, self.bounds, strict=True)
        ]

    def columns_in_words(self) -> list[str]:
        return [f"{column.name} ({allowed})" for column, allowed in zip(self.inputs, self.allowed, strict=True)]

    def difference(self, other: "CollectionTerms") -> str:
        """The first that there is, with this side's setting before the other's."""
        own, theirs = self.columns_in_words(), other.columns_in_words()
        pairs: list[tuple[str, object, object]] = [
            ("holders", " and ".join(self.holders), " and ".join(other.holders)),
            *((f"column {at}", *sides) for at, sides in enumerate(zip(own, theirs, strict=False), 1)),
            ("the number of columns", len(own), len(theirs)),
            ("min_contributors", self.min_contributors, other.min_contributors),
            ("max_rows", self.max_rows, other.max_rows),
        ]
        return next((f"{what}: {one} against {another}" for what, one, another in pairs if one != another), "its name")


def _short(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


class FrozenSet(Message):
    """What a holder says of a closed collection. Both must say the same."""

    terms: CollectionTerms
    receipts: Digest  # of all of them, in order
    n_contributors: Annotated[int, Field(ge=1, le=limits.MAX_COLLECTION_ROWS)]
    n_rows: Annotated[int, Field(ge=1, le=limits.MAX_COLLECTION_ROWS)]


def declared_terms(
    name: str, source: TableSource, bounds: Bounds, holders: Sequence[str], min_contributors: int, max_rows: int
) -> CollectionTerms:
    """The terms that a collection's table in site.toml declares. The errors are for the steward."""
    if source.columns is None:
        raise ValueError("a collection needs `columns`, since they are fixed before anyone contributes")
    keys = set(map(column_key, source.columns))
    for setting, named in (("bounds", bounds), ("categories", source.categories), ("units", source.units)):
        if unknown := [each for each in named if column_key(each) not in keys and each != EVERY_COLUMN]:
            raise ValueError(f"{setting} names '{unknown[0]}', which is not among the columns")
    ranges = {column_key(each): list(pair) for each, pair in bounds.items()}
    levels = {column_key(each): list(own) for each, own in source.categories.items()}
    units = {column_key(each): unit for each, unit in source.units.items()}
    inputs = [
        Input(name=each, levels=levels.get(column_key(each), []), unit=units.get(column_key(each)))
        for each in source.columns
    ]
    pairs = [None if each.levels else ranges.get(column_key(each.name), ranges.get(EVERY_COLUMN)) for each in inputs]
    for column, pair in zip(inputs, pairs, strict=True):
        if pair is None and not column.levels:
            raise ValueError(
                f"'{column.name}' needs categories or bounds: bounds = {{ {toml_key(column.name)} = [0, 100] }}"
            )
    terms = CollectionTerms(
        name=name,
        holders=sorted(holders),
        inputs=inputs,
        bounds=pairs,
        min_contributors=min_contributors,
        max_rows=max_rows,
    )
    if terms.n_features > limits.MAX_SEALED_FEATURES:
        raise ValueError(f"a collection takes up to {limits.MAX_SEALED_FEATURES:,} columns and levels")
    if max_rows > (most := limits.MAX_UPLOAD_BYTES // terms.row_bytes):
        raise ValueError(f"an upload may take {limits.MAX_UPLOAD_BYTES:,} bytes, so set max_rows to {most:,} or less")
    if min_contributors > terms.capacity:
        raise ValueError(f"a collection of these columns holds {terms.capacity:,} rows, so lower min_contributors")
    return terms
