"""The units that a column's cells carry. One for the whole column is its unit; any mixture is a fault."""

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.tables.counts import CellCount, Fault
from skmeans_node.tables.names import reading_option_text
from skmeans_node.tables.notation import Notation
from skmeans_node.tables.selection import Offered
from skmeans_node.tables.units import MAX_UNIT_LENGTH, unit_key


class CellUnits:
    def __init__(self) -> None:
        self.first: str | None = None
        self._with_first, self._with_other, self._without = CellCount(), CellCount(), CellCount()
        self._n_unknown = 0

    def add(self, notation: Notation | None, values: Floats, lines: Ints) -> None:
        """Zero is the same in most units, and laboratories often write a limit without one."""
        if notation is None:
            if not self._without:
                self._without.add(np.abs(values) > 0, lines)
            return
        carrying: Bools = (notation.unit_at >= 0) & ~np.isnan(values)
        self._without.add((np.abs(values) > 0) & ~(carrying | notation.below | notation.above), lines)
        if carrying.any():
            self.first = self.first or notation.units[notation.unit_at[carrying.argmax()]][:MAX_UNIT_LENGTH]
            wanted = unit_key(self.first)
            is_first = np.array([unit_key(unit[:MAX_UNIT_LENGTH]) == wanted for unit in notation.units])[
                notation.unit_at
            ]
            self._with_first.add(carrying & is_first, lines)
            self._with_other.add(carrying & ~is_first, lines)
            self._n_unknown += int(np.count_nonzero(carrying & ~notation.is_known))

    def n_words(self, column: Offered) -> int:
        """`5 Jan` beside `7 Feb`, or beside a plain 7, is not a number with a unit."""
        return self._n_unknown if self._with_other or (self._without and not column.unit) else 0

    def fault(self, column: Offered) -> Fault | None:
        if self._with_other:
            message = "the cell has another unit or currency than those above it; write the whole column in one"
            return self._with_other.first_line, message, "mixes units"
        if self.first is None:
            return None
        line = self._with_first.first_line
        if conflict := column.unit_conflict(self.first):
            return line, conflict, "mixes units"
        if self._without and not (column.written_unit or column.declared_unit):
            message = (
                "some cells have a unit and others have none; write them one way or, if all are in that unit, name "
                f"it under units ({reading_option_text('units', column.name, 'UNIT')})"
            )
            return max(line, self._without.first_line), message, "mixes units"
        return None
