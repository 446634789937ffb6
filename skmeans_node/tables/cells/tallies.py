"""The evidence that a column's cells give of its decimal mark and its unit, and what follows from it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.tables.cells.spelling import MARKS, OTHER_MARK, Notation
from skmeans_node.tables.names import MAX_UNIT_LENGTH, reading_option_text, unit_key
from skmeans_node.tables.readers.grid import flags
from skmeans_node.tables.selection import Offered
from skmeans_node.tables.store.repeats import string_parts

Fault = tuple[int, str, str]  # the line, the message, and the kind that other sites are told
NOT_A_NUMBER = "holds a cell that is not a number"

_NAMES = {".": "point", ",": "comma"}


@dataclass
class CellCount:
    """How many cells of a column were of some kind, and where the first one stood."""

    count: int = 0
    first_line: int = 0
    latest: Ints | None = None  # the lines of those that were added last

    def add(self, cells: Bools, lines: Ints) -> None:
        found = int(np.count_nonzero(cells))
        if found and not self.count:
            self.first_line = int(lines[cells.argmax()])
        self.count += found
        if found:
            self.latest = lines[cells]

    def __bool__(self) -> bool:
        return self.count > 0


class DecimalMarks:
    """Whether a column writes decimals with a point or a comma."""

    def __init__(self, given: str | None) -> None:
        self.given = given  # declared, or settled by an earlier pass
        self.proofs = {mark: CellCount() for mark in MARKS}  # cells that fit only this decimal mark
        self.doubts = {mark: CellCount() for mark in MARKS}  # cells like 1,234, by the mark they hold

    def add_plain(self, numbers: pa.Array, mark: str, lines: Ints) -> None:
        """The cells must be null, or plain floats with this mark or none."""
        if self.proofs[mark].count <= self.doubts[mark].count:  # after that, more changes nothing
            marked, doubtful = _marked_and_doubtful(numbers, mark)
            self.proofs[mark].add(marked & ~doubtful, lines)
            self.doubts[mark].add(doubtful, lines)

    @property
    def proven(self) -> set[str]:
        return {mark for mark in MARKS if self.proofs[mark]}

    @property
    def doubted(self) -> set[str]:
        return {mark for mark in MARKS if self.doubts[mark]}

    @property
    def needs_witnesses(self) -> bool:
        return bool(self.doubted) and not (self.proven or self.given)

    def settle(self, elsewhere: set[str], writes_points: bool) -> str | None:
        """The decimal mark follows from the column's own cells, else from the marks that other columns prove."""
        if self.given is not None:
            return self.given
        if len(self.proven) == 1:
            (mark,) = self.proven
            # One mistyped 12,34 must not turn a column of 1,234s into fractions, in a file of points.
            outnumbered = self.proofs[mark].count < sum(doubts.count for doubts in self.doubts.values())
            is_usual = writes_points and mark == "."
            return None if outnumbered and elsewhere == {OTHER_MARK[mark]} and not is_usual else mark
        if writes_points and self.doubted == {"."}:
            elsewhere = elsewhere | {"."}  # the format itself is a witness
        return next(iter(elsewhere)) if not self.proven and len(elsewhere) == 1 else None

    def took_thousands_for_decimals(self, settled: str | None) -> bool:
        return self.given is None and settled is not None and bool(self.doubted - {settled})

    def reading(self, settled: str | None) -> str:
        if settled is not None and self.doubts[OTHER_MARK[settled]]:
            return f"numbers with {_NAMES[OTHER_MARK[settled]]}s between thousands"
        return "numbers with a decimal comma" if settled == "," and (self.proven or self.doubted) else "numbers"

    def fault(self, settled: str | None) -> Fault | None:
        if self.given is not None and (other := self.proofs[OTHER_MARK[self.given]]):
            message = f'the number cannot be read with decimal = "{self.given}"; correct it, or the setting'
            return other.first_line, message, NOT_A_NUMBER
        if len(self.proven) > 1:
            message = "the column mixes decimal points and decimal commas; write them one way"
            return max(proofs.first_line for proofs in self.proofs.values()), message, "mixes decimal marks"
        if settled is None and self.doubted:
            line, mark = min((self.doubts[mark].first_line, mark) for mark in self.doubted)
            message = (
                f"the {_NAMES[mark]} may mark decimals or thousands; for decimals set decimal = "
                f'"{mark}" (--decimal {mark}), for thousands set decimal = "{OTHER_MARK[mark]}" '
                f"(--decimal {OTHER_MARK[mark]})"
            )
            return line, message, "holds numbers whose decimal mark is ambiguous"
        return None


def _marked_and_doubtful(numbers: pa.Array, mark: str) -> tuple[Bools, Bools]:
    """A cell is in doubt with one to three digits before the mark, the first not 0, and three after it.

    A column rounded to three places is in doubt throughout, and a pattern would cost more than parsing it does.
    """
    ends, data = string_parts(numbers)
    text, ends = np.frombuffer(data, np.uint8), ends - ends[0]
    starts, stops = ends[:-1].astype(np.intp), ends[1:].astype(np.intp)
    lead = text.take(starts, mode="clip")
    starts += (lead == ord("-")) | (lead == ord("+"))
    first, at_mark, *after = (text.take(at, mode="clip") for at in (starts, stops - 4, stops - 3, stops - 2))
    is_short = (stops - starts >= 5) & (stops - starts <= 7) & flags(numbers.is_valid())
    doubtful = is_short & (first != ord("0")) & (at_mark == ord(mark)) & (np.maximum(*after) <= ord("9"))
    marked, rest = doubtful.copy(), ~doubtful
    marked[rest] = flags(pc.match_substring(numbers.filter(pa.array(rest)), mark).fill_null(False))
    return marked, doubtful


class CellUnits:
    """One unit for the whole column is its unit, and any mixture is a fault."""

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
            by_unit = np.array([unit_key(unit[:MAX_UNIT_LENGTH]) == wanted for unit in notation.units])
            is_first = by_unit[notation.unit_at]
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
