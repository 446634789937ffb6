"""One column to numbers, with a tally of everything that could make the reading wrong.

Nothing is judged until the last row is in: the first cell that settles `1,234`, or the first that is
not a number, may come after a million that look fine.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.spec.errors import TableError
from skmeans_node.spec.limits import MAX_MAGNITUDE
from skmeans_node.tables.grid import MIXED, flags, is_number_type, matches, plain, text_of
from skmeans_node.tables.names import level_key
from skmeans_node.tables.spelling import AMBIGUOUS, MARKS, MISSING, OTHER_MARK, read_cells, trim
from skmeans_node.tables.table import Column, cell_error, out_of_range, string_parts

_COMMON_MISSING = ("", "NA", "?", "N/A", "NULL", "null", "None", "\\N")
_MARK_NAMES = {".": "point", ",": "comma"}
_NO_TEXT = pa.scalar(None, pa.string())


@dataclass
class CellCount:
    count: int = 0
    first_line: int = 0

    def add(self, cells: Bools, lines: Ints) -> None:
        found = int(np.count_nonzero(cells))
        if found and not self.count:
            self.first_line = int(lines[cells.argmax()])
        self.count += found

    def __bool__(self) -> bool:
        return self.count > 0


class NumericReader:
    def __init__(self, name: str, codes: Sequence[str | int | float], decimal: str | None) -> None:
        self.name = name
        self.decimal = decimal  # declared, or settled by an earlier pass
        self.proofs: dict[str, CellCount] = defaultdict(CellCount)  # cells that fit only this decimal mark
        self.doubts: dict[str, CellCount] = defaultdict(CellCount)  # cells like 1,234, by the mark they hold
        self.n_rows = self.n_missing = 0
        self._words, self._booleans, self._too_large = CellCount(), CellCount(), CellCount()
        spelled = [trim(str(code)) for code in codes]
        self._codes = np.array([key for key in map(level_key, spelled) if not isinstance(key, str)], float)
        self._missing_words = pa.array(sorted(MISSING | {code.lower() for code in spelled}))
        self._missing_exactly = pa.array([*_COMMON_MISSING, *spelled])
        self._is_clean = True  # a failed cast is slow, so it is not retried on a column of words

    def read(self, cells: pa.Array, lines: Ints) -> Floats:
        cells = plain(cells)
        codes = self._codes
        if cells.type == MIXED:
            values = _floats(cells.field("typed number"))
            untyped = np.isnan(values)
            values[untyped] = self._read_text(text_of(cells).filter(pa.array(untyped)), lines[untyped])
        elif is_number_type(cells.type):
            # By way of text, a decimal gets the same float as it would from a CSV file.
            values = _floats(cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells)
            self.n_missing += int(np.count_nonzero(np.isnan(values)))
            if pa.types.is_floating(cells.type):
                with np.errstate(over="ignore"):  # the code 999.9 as a float32 column holds it
                    codes = codes.astype(f"f{cells.type.bit_width // 8}").astype(np.float64)
        else:
            values = self._read_text(text_of(cells), lines)
        if len(codes):
            coded = np.isin(values, codes)
            self.n_missing += int(np.count_nonzero(coded))
            values[coded] = np.nan
        too_large = np.abs(values) > MAX_MAGNITUDE
        self._too_large.add(too_large, lines)
        values[too_large] = np.nan
        self.n_rows += len(values)
        return values

    def _read_text(self, texts: pa.Array, lines: Ints) -> Floats:
        if self._is_clean and (values := self._read_clean(texts, lines)) is not None:
            return values
        cells = read_cells(texts, self._missing_words, self.decimal)
        words = np.isnan(cells.values) & ~cells.missing
        self.n_missing += int(np.count_nonzero(cells.missing))
        self._words.add(words, lines)
        self._booleans.add(cells.boolean, lines)
        for mark in MARKS:
            fits, fits_other = cells.fits[mark], cells.fits[OTHER_MARK[mark]]
            self.proofs[mark].add(fits & ~fits_other, lines)
            self.doubts[mark].add(fits & fits_other & cells.holds[mark], lines)
        self._is_clean = int(np.count_nonzero(words | cells.boolean)) * 10 <= len(words)
        return cells.values

    def _read_clean(self, texts: pa.Array, lines: Ints) -> Floats | None:
        """The fast path: plain digits with one kind of mark, and the commonest missing values."""
        raw = string_parts(texts)[1].tobytes()
        held = [mark for mark in MARKS if mark.encode() in raw]
        if len(held) > 1 or b"(" in raw or (held and self.decimal not in (None, held[0])):
            return None  # Arrow would take "nan(1)" for NaN
        texts = pc.ascii_trim(texts, " ") if b" " in raw else texts
        missing = pc.is_in(texts, self._missing_exactly)
        digits = pc.if_else(missing, _NO_TEXT, texts) if missing.true_count else texts
        try:
            values = _floats(pc.replace_substring(digits, ",", ".") if held == [","] else digits)
        except pa.ArrowInvalid:
            return None
        self.n_missing += int(np.count_nonzero(np.isnan(values)))
        for mark in held:
            if self.proofs[mark].count <= self.doubts[mark].count:  # after that, more changes nothing
                marked = flags(pc.match_substring(texts, mark)) & ~flags(missing)
                doubtful = matches(texts, AMBIGUOUS) & marked
                self.proofs[mark].add(marked & ~doubtful, lines)
                self.doubts[mark].add(doubtful, lines)
        return values

    @property
    def is_text(self) -> bool:
        return self._words.count * 2 > self.n_rows - self.n_missing

    @property
    def proven_marks(self) -> set[str]:
        return set() if self.is_text else {mark for mark in MARKS if self.proofs[mark]}

    @property
    def testimony(self) -> set[str]:
        """What other columns may rely on. Among cells like `1,2,3`, `1,2` is a list and proves nothing."""
        return set() if self._words.count * 100 > self.n_rows else self.proven_marks

    @property
    def doubted_marks(self) -> set[str]:
        return set() if self.is_text else {mark for mark in MARKS if self.doubts[mark]}

    def column(self, index: int, decimal: str | None, place: Callable[[int], str]) -> Column:
        """The verdict, given the decimal mark that the whole source bears out, if any."""
        if self.is_text:
            message = (
                "the column holds text, not numbers; leave it out, or declare its levels under categories "
                f"(--categories {self.name}=A,B)"
            )
            problem = cell_error(place(self._words.first_line), self.name, message, "holds text, not numbers")
            return Column(self.name, -1, is_text=True, n_missing=self.n_missing, problem=problem, reading="text")
        reading = "numbers"
        if self.n_missing == self.n_rows:
            reading = "empty"
        elif self._booleans:
            reading = "true and false, as 1 and 0"
        elif decimal == "," and (self.proven_marks or self.doubted_marks):
            reading = "numbers with a decimal comma"
        if decimal is not None and self.doubts[OTHER_MARK[decimal]]:
            reading = f"numbers with {_MARK_NAMES[OTHER_MARK[decimal]]}s between thousands"
        problem_found = self._first_problem(decimal, place)
        return Column(self.name, index, n_missing=self.n_missing, problem=problem_found, reading=reading)

    def _first_problem(self, decimal: str | None, place: Callable[[int], str]) -> TableError | None:
        found: list[tuple[int, TableError]] = []

        def report(line: int, message: str, kind: str) -> None:
            found.append((line, cell_error(place(line), self.name, message, kind)))

        not_a_number = "holds a cell that is not a number"
        if self._words:
            message = (
                f"the cell is not a number ({self._words.count:,} such in the column); correct it or, if it "
                f"means missing, list it under missing (--missing {self.name}=CODE)"
            )
            report(self._words.first_line, message, not_a_number)
        if 0 < self._booleans.count < self.n_rows - self.n_missing - self._words.count:
            message = "true or false in a column that also holds numbers; write it as 1 or 0"
            report(self._booleans.first_line, message, not_a_number)
        if self._too_large:
            line = self._too_large.first_line
            found.append((line, out_of_range(place(line), self.name)))
        if self.decimal is not None and (other := self.proofs[OTHER_MARK[self.decimal]]):
            message = f'the number cannot be read with decimal = "{self.decimal}"; correct it, or the setting'
            report(other.first_line, message, not_a_number)
        elif len(self.proven_marks) > 1:
            message = "the column mixes decimal points and decimal commas; write them one way"
            report(max(self.proofs[mark].first_line for mark in MARKS), message, "mixes decimal marks")
        elif decimal is None and self.doubted_marks:
            line, mark = min((self.doubts[mark].first_line, mark) for mark in self.doubted_marks)
            message = (
                f"the {_MARK_NAMES[mark]} may mark decimals or thousands; for decimals set decimal = "
                f'"{mark}" (--decimal {mark}), for thousands set decimal = "{OTHER_MARK[mark]}" '
                f"(--decimal {OTHER_MARK[mark]})"
            )
            report(line, message, "holds numbers whose decimal mark is ambiguous")
        return min(found, key=lambda entry: entry[0])[1] if found else None


def settle_decimal(reader: NumericReader, elsewhere: set[str], writes_points: bool) -> str | None:
    """A column's decimal mark: from its own cells, else from the marks that other columns prove."""
    if reader.decimal is not None:
        return reader.decimal
    own = reader.proven_marks
    if len(own) == 1:
        (mark,) = own
        # One mistyped 12,34 must not turn a column of 1,234s into fractions, in a file of points.
        outnumbered = reader.proofs[mark].count < sum(reader.doubts[held].count for held in MARKS)
        is_usual = writes_points and mark == "."
        return None if outnumbered and elsewhere == {OTHER_MARK[mark]} and not is_usual else mark
    if writes_points and reader.doubted_marks == {"."}:
        elsewhere = elsewhere | {"."}  # the format itself is a witness
    return next(iter(elsewhere)) if not own and len(elsewhere) == 1 else None


def _floats(cells: pa.Array) -> Floats:
    return np.array(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), dtype=np.float64)
