"""What every reader hands to the conversion: named columns of raw cells, batch by batch.

A reader never interprets text. Cells that the source has typed as numbers stay numbers, so the doubt
about `1.234` never touches them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Ints

# A column of a workbook or of SQLite can hold both numbers and text. Every cell has its text.
MIXED = pa.struct([("typed number", pa.float64()), ("cell text", pa.string())])
_OPAQUE = "(not text)"


@dataclass(frozen=True)
class CellBatch:
    columns: dict[int, pa.Array]  # by position in the header
    lines: Ints  # where each row is in the source, for `CellGrid.place`

    def __len__(self) -> int:
        return len(self.lines)

    def keep(self, rows: Bools) -> "CellBatch":
        if rows.all():
            return self
        mask = pa.array(rows)
        return CellBatch({at: cells.filter(mask) for at, cells in self.columns.items()}, self.lines[rows])


@dataclass(frozen=True)
class Variable:
    """What a source says about a column, besides its name."""

    label: str | None = None
    unit: str | None = None
    value_labels: dict[str, str] = field(default_factory=dict)  # by code


@dataclass(frozen=True)
class CellGrid:
    label: str  # the source, in messages
    names: list[str]  # "" for a column that has none
    batches: Callable[[Sequence[int]], Iterator[CellBatch]]  # a fresh pass, with at least these columns
    place: Callable[[int], str]
    notes: list[str] = field(default_factory=list)  # a pass may add to them
    is_laid_out: bool = False  # by or for people, so that it may end in a row of totals
    writes_points: bool = True  # `1.234` is a fraction unless the source shows otherwise
    variables: dict[int, Variable] = field(default_factory=dict)  # by position
    cautions: list[str] = field(default_factory=list)  # notes that the site is shown with every job


def is_number_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def spell(cell: object) -> str:
    """A typed cell as a person would write it: a workbook holds the id 7 as 7.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e21:
        return str(int(cell))
    if isinstance(cell, Decimal):
        whole, _, fraction = f"{cell:f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    if isinstance(cell, bytes | memoryview):
        return "0x" + cell.hex()
    return "" if cell is None else str(cell)


def array_of(cells: Sequence[object]) -> pa.Array:
    """One column of Python values, from a workbook or a database."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {float}:
        return pa.array(cells, pa.float64())
    if kinds == {int}:
        with suppress(OverflowError):
            return pa.array(cells, pa.int64())
    if kinds == {str}:
        return pa.array(cells, pa.string())
    numbers = [
        float(cell) if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool) else None
        for cell in cells
    ]
    texts = pa.array([spell(cell) for cell in cells], pa.string())
    return pa.StructArray.from_arrays([pa.array(numbers, pa.float64()), texts], fields=list(MIXED))


def plain(cells: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(cells.type):
        return cells
    values = cells.dictionary  # polars holds them as string views, which Arrow cannot take from
    return (values.cast(pa.string()) if pa.types.is_string_view(values.type) else values).take(cells.indices)


def text_of(cells: pa.Array) -> pa.Array:
    """Any column as strings, with "" for null."""
    cells = plain(cells)
    kind = cells.type
    if kind == MIXED:
        cells = cells.field("cell text")
    elif pa.types.is_float64(kind) or pa.types.is_duration(kind) or isinstance(kind, pa.BaseExtensionType):
        # Arrow would write a long id as 1.2e+11, and a duration as a bare number in an unknown unit.
        cells = _spelled(cells)
    elif kind != pa.string():
        try:
            cells = cells.cast(pa.string())
        except pa.ArrowException:
            cells = _spelled(cells)
    return cells.fill_null("") if cells.null_count else cells


def as_written(cells: pa.Array) -> pa.Array:
    """Ids as text, without the padding of a type: a decimal id is 7, not 7.00, and a char(8) loses its spaces."""
    cells = plain(cells)
    if pa.types.is_decimal(cells.type):
        return pa.array(map(spell, cells.to_pylist()), pa.string())
    if pa.types.is_float32(cells.type):
        cells = cells.cast(pa.string()).cast(pa.float64())
    return pc.utf8_trim(text_of(cells), " \0\ufeff")  # joined files leave byte-order marks


def _spelled(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        return pc.if_else(cells.is_valid(), _OPAQUE, "")
    if pa.types.is_duration(cells.type):
        return pc.binary_join_element_wise(cells.cast(pa.int64()).cast(pa.string()), f"({cells.type.unit})", " ")
    return pa.array([spell(cell) for cell in cells.to_pylist()], pa.string())


def flags(mask: pa.Array) -> Bools:
    return np.asarray(mask.to_numpy(zero_copy_only=False), dtype=np.bool_)


def matches(texts: pa.Array, pattern: str) -> Bools:
    return flags(pc.match_substring_regex(texts, pattern))
