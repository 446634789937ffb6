"""One column to the indices of its declared levels. Levels are never learnt from the rows.

A declared level beats a spelling of missing, so `None` or `NA` can be a level.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats, Ints
from skmeans_node.tables.cells.codes import ranges_among, within
from skmeans_node.tables.cells.spelling import is_missing
from skmeans_node.tables.cells.tallies import CellCount
from skmeans_node.tables.column import Column, cell_error
from skmeans_node.tables.names import level_key, reading_option_text, toml_key
from skmeans_node.tables.readers.grid import plain, text_of
from skmeans_node.tables.selection import Offered

_UNDECLARED = -1.0


class CategoryReader:
    def __init__(self, offered: Offered) -> None:
        self._offered = offered
        levels = offered.levels.codes
        self._indices = {level_key(str(code)): np.nan for code in offered.missing}
        self._indices |= {level_key(level): float(index) for index, level in enumerate(levels)}
        self._indices |= {
            level_key(code): float(index) for index, codes in enumerate(levels.values()) for code in codes
        }
        self._ranges = ranges_among(offered.missing)
        self._undeclared = CellCount()
        self._n_missing = 0

    def read(self, cells: pa.Array, lines: Ints) -> Floats:
        cells = plain(cells)
        if not pa.types.is_float64(cells.type):  # floats are slow to spell, so only distinct ones are
            cells = text_of(cells)
        encoded = cells.dictionary_encode(null_encoding="encode")
        distinct = np.array([self._index_of(cell) for cell in text_of(encoded.dictionary).to_pylist()], float)
        values: Floats = distinct[encoded.indices.to_numpy()]
        self._n_missing += int(np.count_nonzero(np.isnan(values)))
        undeclared = values == _UNDECLARED
        self._undeclared.add(undeclared, lines)
        values[undeclared] = np.nan
        return values

    @property
    def bad_cells(self) -> dict[str, CellCount]:
        """By what is wrong with them. They read as missing."""
        return {"holds none of its levels": self._undeclared}

    def forgive_bad_cells(self) -> None:
        self._undeclared = CellCount()

    def _index_of(self, cell: str) -> float:
        key = level_key(cell)
        is_coded = not isinstance(key, str) and within(np.array([key], float), self._ranges)[0]
        return self._indices.get(key, np.nan if is_coded or is_missing(cell) else _UNDECLARED)

    def column(self, index: int, place: Callable[[int], str]) -> Column:
        name, levels, problem = self._offered.name, self._offered.levels, None
        if self._undeclared:
            cause, fix = "is not a declared level", "add it under categories (--categories)"
            if levels.are_labels:
                cause = "has no value label, unlike others"
                option = reading_option_text("categories", name, "[]")
                fix = f"for numbers, set categories = {{ {toml_key(name)} = [] }} ({option})"
            message = (
                f"the value {cause} ({self._undeclared.count:,} such in the column); {fix} or, if it means missing, "
                f"list it under missing ({reading_option_text('missing', name, 'CODE')})"
            )
            kind = "holds a value that is not a declared level"
            problem = cell_error(place(self._undeclared.first_line), name, message, kind)
        if levels.are_answers:
            return Column(name, index, n_missing=self._n_missing, problem=problem, reading="yes and no, as 1 and 0")
        reading = f"a category of {len(levels.codes)} {'labelled' if levels.are_labels else 'declared'} levels"
        return Column(name, index, tuple(levels.codes), n_missing=self._n_missing, problem=problem, reading=reading)
