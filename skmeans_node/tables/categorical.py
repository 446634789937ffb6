"""One column to the indices of its declared levels. Levels are never learnt from the rows.

A declared level beats a spelling of missing, so `None` or `NA` can be a level.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats, Ints
from skmeans_node.tables.grid import plain, text_of
from skmeans_node.tables.names import level_key
from skmeans_node.tables.numeric import CellCount
from skmeans_node.tables.spelling import is_missing
from skmeans_node.tables.table import Column, cell_error

_UNDECLARED = -1.0


class CategoryReader:
    def __init__(self, name: str, codes: Sequence[str | int | float], levels: Sequence[str]) -> None:
        self.name = name
        self._levels = tuple(levels)
        self._indices = {level_key(str(code)): np.nan for code in codes}
        self._indices |= {level_key(level): float(index) for index, level in enumerate(levels)}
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

    def _index_of(self, cell: str) -> float:
        return self._indices.get(level_key(cell), np.nan if is_missing(cell) else _UNDECLARED)

    def column(self, index: int, place: Callable[[int], str]) -> Column:
        problem = None
        if self._undeclared:
            message = (
                f"the value is not a declared level ({self._undeclared.count:,} such in the column); add it "
                f"under categories (--categories) or, if it means missing, under missing (--missing "
                f"{self.name}=CODE)"
            )
            kind = "holds a value that is not a declared level"
            problem = cell_error(place(self._undeclared.first_line), self.name, message, kind)
        reading = f"a category of {len(self._levels)} declared levels"
        return Column(self.name, index, self._levels, False, self._n_missing, problem, reading)
