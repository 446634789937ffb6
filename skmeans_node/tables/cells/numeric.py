"""One column to numbers, with a tally of everything that could make the reading wrong.

Nothing is judged until the last row is in: the first cell that settles `1,234`, or the first that is
not a number, may come after a million that look fine.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.spec.limits import MAX_MAGNITUDE
from skmeans_node.tables.cells.codes import is_mistyped_range, lowest_meant, ranges_among, within
from skmeans_node.tables.cells.extremes import ExtremesTally
from skmeans_node.tables.cells.meanings import are_written_dates
from skmeans_node.tables.cells.spelling import MARKS, MISSING, OTHER_MARK, Notation, read_cells, trim
from skmeans_node.tables.cells.tallies import NOT_A_NUMBER, CellCount, CellUnits, DecimalMarks, Fault
from skmeans_node.tables.column import OUT_OF_RANGE, Column, cell_error
from skmeans_node.tables.names import level_key, reading_option_text
from skmeans_node.tables.readers.grid import MIXED, flags, is_number_type, matches, plain, text_of
from skmeans_node.tables.selection import Offered
from skmeans_node.tables.store.repeats import string_parts

_COMMON_MISSING = ("", "NA", "?", "N/A", "NULL", "null", "None", "\\N")
_SAMPLED_WORDS = 20
_NO_TEXT = pa.scalar(None, pa.string())


class NumericReader:
    def __init__(self, offered: Offered, decimal: str | None) -> None:
        self.marks = DecimalMarks(decimal)
        self._offered = offered
        self._n_rows = self._n_missing = self._first_line = 0
        self._words, self._truths, self._answers = CellCount(), CellCount(), CellCount()
        self._below, self._above, self._too_large = CellCount(), CellCount(), CellCount()
        self._units, self._extremes = CellUnits(), ExtremesTally()
        spelled = [trim(str(code)) for code in offered.missing]
        self._codes = np.array([key for key in map(level_key, spelled) if not isinstance(key, str)], float)
        self._ranges = ranges_among(offered.missing)
        self._unmet_ranges = set(filter(is_mistyped_range, offered.declared_codes))  # unless cells are written so
        self._first_words: list[str] = []
        self._missing_words = pa.array(sorted(MISSING | {code.lower() for code in spelled}))
        self._missing_exactly = pa.array([*_COMMON_MISSING, *spelled])
        self._is_clean = True  # a failed cast is slow, so it is not retried on a column of words

    def read(self, cells: pa.Array, lines: Ints) -> Floats:
        """The result may be a view of the cells, and is not canonical."""
        cells = plain(cells)
        if self._unmet_ranges:
            self._unmet_ranges -= set(map(trim, text_of(cells).unique().to_pylist()))
        if cells.type == MIXED:
            values = _floats(cells.field("typed number")).copy()
            untyped = np.isnan(values)
            values[~untyped] = self._read_typed(pa.array(values[~untyped]), lines[~untyped])
            values[untyped] = self._read_text(text_of(cells).filter(pa.array(untyped)), lines[untyped])
        elif is_number_type(cells.type):
            values = self._read_typed(cells, lines)
        else:
            values = self._read_text(text_of(cells), lines)
        if self._offered.factor is not None:
            with np.errstate(over="ignore"):
                values = values * self._offered.factor
        if np.fmax.reduce(values) > MAX_MAGNITUDE or np.fmin.reduce(values) < -MAX_MAGNITUDE:
            too_large = np.abs(values) > MAX_MAGNITUDE
            self._too_large.add(too_large, lines)
            values = np.where(too_large, np.nan, values)
        self._extremes.add(values)
        self._first_line = self._first_line or int(lines[0])
        self._n_rows += len(values)
        return values

    def _read_typed(self, cells: pa.Array, lines: Ints) -> Floats:
        # By way of text, a decimal gets the same float as it would from a CSV file.
        values = _floats(cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells)
        self._n_missing += int(np.count_nonzero(np.isnan(values)))
        codes = self._codes
        if len(codes) and pa.types.is_floating(cells.type):
            with np.errstate(over="ignore"):  # the code 999.9 as a float32 column holds it
                codes = codes.astype(f"f{cells.type.bit_width // 8}").astype(np.float64)
        values = self._without_codes(values, codes)
        self._units.add(None, values, lines)
        return values

    def _without_codes(self, values: Floats, codes: Floats) -> Floats:
        if not (len(codes) or self._ranges):
            return values
        coded = np.isin(values, codes) | within(values, self._ranges)
        self._n_missing += int(np.count_nonzero(coded))
        return np.where(coded, np.nan, values)

    def _read_text(self, texts: pa.Array, lines: Ints) -> Floats:
        notation = None
        if not self._is_clean or (values := self._read_clean(texts, lines)) is None:
            values, notation = self._read_any(texts, lines)
        if (values == 0).any() and not (np.abs(values) > 0).any():  # 1e-400 must not pass for a column of zeros
            values = np.where((values == 0) & matches(texts, r"[1-9].*[eE]-\d{3}"), math.ulp(0.0), values)
        values = self._without_codes(values, self._codes)
        self._units.add(notation, values, lines)
        if notation is not None:
            self._below.add(notation.below & ~np.isnan(values), lines)
            self._above.add(notation.above & ~np.isnan(values), lines)
        return values

    def _read_any(self, texts: pa.Array, lines: Ints) -> tuple[Floats, Notation]:
        cells = read_cells(texts, self._missing_words, self.marks.given)
        words = np.isnan(cells.values) & ~cells.missing
        self._n_missing += int(np.count_nonzero(cells.missing))
        self._words.add(words, lines)
        if words.any() and not self._first_words:
            self._first_words = list(map(trim, texts.take(np.flatnonzero(words)[:_SAMPLED_WORDS]).to_pylist()))
        self._truths.add(cells.truths, lines)
        self._answers.add(cells.answers, lines)
        for mark in MARKS:
            fits, fits_other = cells.fits[mark], cells.fits[OTHER_MARK[mark]]
            self.marks.proofs[mark].add(fits & ~fits_other, lines)
            self.marks.doubts[mark].add(fits & fits_other & cells.holds[mark], lines)
        unclean = words | cells.truths | cells.answers | (cells.notation.unit_at >= 0)
        self._is_clean = int(np.count_nonzero(unclean)) * 10 <= len(words)
        return cells.values, cells.notation

    def _read_clean(self, texts: pa.Array, lines: Ints) -> Floats | None:
        """The fast path: plain digits with one kind of mark, and the commonest missing values."""
        raw = string_parts(texts)[1].tobytes()
        held = [mark for mark in MARKS if mark.encode() in raw]
        if len(held) > 1 or b"(" in raw or (held and self.marks.given not in (None, held[0])):
            return None  # Arrow would take "nan(1)" for NaN
        texts = pc.ascii_trim(texts, " ") if b" " in raw else texts
        missing = self._missing_in(texts)
        digits = pc.if_else(missing, _NO_TEXT, texts) if missing.any() else texts
        try:
            values = _floats(pc.replace_substring(digits, ",", ".") if held == [","] else digits)
        except pa.ArrowInvalid:
            return None
        self._n_missing += int(np.count_nonzero(np.isnan(values)))
        for mark in held:
            self.marks.add_plain(digits, mark, lines)
        return values

    def _missing_in(self, texts: pa.Array) -> Bools:
        """Each common spelling is empty or has a character past the digits, which is quicker to rule out."""
        ends, data = string_parts(texts)
        if self._offered.missing or not np.diff(ends).all() or np.frombuffer(data, np.uint8).max(initial=0) > ord("9"):
            return flags(pc.is_in(texts, self._missing_exactly))
        return np.zeros(len(texts), np.bool_)

    @property
    def bad_cells(self) -> dict[str, CellCount]:
        """By what is wrong with them. They read as missing."""
        return {"holds no number": self._words, "holds too large a number": self._too_large}

    def forgive_bad_cells(self) -> None:
        self._n_missing += self._words.count + self._too_large.count
        self._words, self._too_large = CellCount(), CellCount()

    @property
    def _n_filled(self) -> int:
        return self._n_rows - self._n_missing

    @property
    def is_text(self) -> bool:
        """`No` beside `Mild`, and `<18` beside `18-65` or `>65`, are levels."""
        n_words = self._words.count + self._units.n_words(self._offered)
        if self._answers.count + self._truths.count < self._n_filled:
            n_words += self._answers.count
        n_limits = self._below.count + self._above.count
        if n_words + n_limits >= self._n_filled and (n_words or (self._below and self._above)):
            return True
        return n_words * 2 > self._n_filled

    @property
    def kind(self) -> Literal["dates", "text", "empty", "answers", "numbers"]:
        if self.is_text:
            return "dates" if are_written_dates(self._first_words) else "text"
        if not self._n_filled:
            return "empty"
        return "answers" if self._answers or self._truths else "numbers"

    @property
    def testimony(self) -> set[str]:
        """What other columns may rely on. Among cells like `1,2,3`, `1,2` is a list and proves nothing."""
        return set() if self.is_text or self._words.count * 100 > self._n_rows else self.marks.proven

    def column(self, index: int, decimal: str | None, place: Callable[[int], str]) -> Column:
        """The verdict, given the decimal mark that the whole source bears out, if any."""
        offered, name = self._offered, self._offered.name
        column = Column(name, index, n_missing=self._n_missing)
        if self.kind == "dates":
            message = "the column holds dates; leave it out, or export a number in its place, such as an age or days"
            problem = cell_error(place(self._words.first_line), name, message, "holds dates, not numbers")
            return replace(column, index=-1, is_text=True, problem=problem, reading="dates", no_quantity="dates")
        if self.is_text:
            message = (
                "the column holds text, not numbers; leave it out, or declare its levels under categories "
                f"({reading_option_text('categories', name, 'A,B')})"
            )
            line = self._words.first_line or self._first_line
            problem = cell_error(place(line), name, message, "holds text, not numbers")
            return replace(column, index=-1, is_text=True, problem=problem, reading="text")
        reading = self.marks.reading(decimal)
        if not self._n_filled:
            reading = "empty"
        elif self._truths or self._answers:
            reading = f"{'true and false' if self._truths else 'yes and no'}, as 1 and 0"
        line, message, kind = min(self._faults(decimal), default=(0, "", ""))
        unit = offered.unit or (self._units.first if offered.factor is None else None)
        return replace(
            column,
            problem=cell_error(place(line), name, message, kind) if message else None,
            reading=reading,
            unit=unit,
            is_unit_from_cells=unit != offered.unit,
            factor=offered.factor or 1.0,
            n_limits=self._below.count + self._above.count,
            n_values=self._n_filled,
            seeks_codes=offered.seeks_codes,
            declared_codes=offered.declared_codes,
            has_other_entries=offered.has_other_entries,
            real_values=offered.real_values,
            extremes=self._extremes.result(),
        )

    def _faults(self, decimal: str | None) -> Iterator[Fault]:
        if self._words:
            message = (
                f"the cell is not a number ({self._words.count:,} such in the column); correct it or, if it "
                f"means missing, list it under missing ({reading_option_text('missing', self._offered.name, 'CODE')})"
            )
            yield self._words.first_line, message, NOT_A_NUMBER
        if 0 < self._truths.count + self._answers.count < self._n_filled - self._words.count:
            words, found = ("true or false", self._truths) if self._truths else ("yes or no", self._answers)
            yield found.first_line, f"{words} in a column that also holds numbers; write it as 1 or 0", NOT_A_NUMBER
        for entry in sorted(self._unmet_ranges):
            if any(value >= lowest_meant(entry) for value in self._extremes.result().values[-1:]):
                message = f'no cell is written {entry!r}, as missing has it; write a range as "300..320" or ">=120"'
                yield self._first_line, message, "has a code for missing values that cannot be read"
        if self._too_large:
            yield self._too_large.first_line, *OUT_OF_RANGE
        yield from filter(None, (self._units.fault(self._offered), self.marks.fault(decimal)))


def _floats(cells: pa.Array) -> Floats:
    floats = cells if pa.types.is_float64(cells.type) else cells.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False), dtype=np.float64)
