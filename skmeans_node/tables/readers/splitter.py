"""Delimited text to cells, each row with its true line.

The text is cut into blocks of whole lines. Arrow splits a block in which every line is a full row or empty;
any other block goes to `csv`, which is slower but knows the line of every row. Both give the same cells.
"""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.spelling import trim, trim_all
from skmeans_node.tables.readers.grid import CellBatch
from skmeans_node.tables.readers.layout import Record
from skmeans_node.tables.readers.strays import RawBatch

BLOCK_CHARS = 2**22


def records(lines: Iterable[str], separator: str, line: int, place: Callable[[int], str]) -> Iterator[Record]:
    """Every record, with the line on which it starts. Reads no further than the record it yields."""
    taken: list[str] = []

    def watched() -> Iterator[str]:
        for text in lines:
            taken.append(text)
            yield text

    padded = separator != " "
    try:
        for cells in csv.reader(watched(), delimiter=separator, skipinitialspace=padded):
            if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                # A stray quote swallows the rows after it, and only strict parsing notices.
                list(csv.reader(taken, delimiter=separator, skipinitialspace=padded, strict=True))
            yield Record(line, cells)
            line += len(taken)
            taken.clear()
    except csv.Error:
        raise TableError(
            f"{place(line)}: a quotation mark opens a cell that is not closed, or a cell is longer than "
            f"{csv.field_size_limit():,} characters; correct the line",
            public="its table has a cell with an unclosed quotation mark",
        ) from None


@dataclass(frozen=True)
class Splitter:
    separator: str
    width: int  # fields in a row
    n_columns: int  # the rest are trailing separators, and must be empty
    place: Callable[[int], str]

    def split(self, text: TextIO, line: int) -> Iterator[RawBatch]:
        # Wide tables get longer blocks, or the cost per column would dominate.
        block_chars = BLOCK_CHARS * min(8, 1 + self.width // 250)
        while block := text.read(block_chars) + text.readline():
            block = block.removeprefix("\ufeff") if line == 1 else block
            block += "" if block.endswith("\n") else "\n"
            n_lines = block.count("\n")
            if (batch := self._split_regular(block, line, n_lines)) is not None:
                yield RawBatch(batch, {}, n_lines - len(batch))
            else:
                item, n_lines = self._split_any(block, text, line, n_lines)
                yield item
            line += n_lines

    def _split_regular(self, block: str, line: int, n_lines: int) -> CellBatch | None:
        if '"' in block and ' "' in block:
            return None  # Arrow keeps quotes that follow a space
        names = [str(position) for position in range(self.width)]
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        lines = np.arange(line, line + n_lines)
        if table.num_rows < n_lines:  # Arrow has skipped the empty ones
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            lines = lines[np.diff(ends, prepend=-1) > 1]
        if not 0 < table.num_rows == len(lines):
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        if self.width == 1 and pc.equal(trim_all(columns[0]), "").true_count:
            return None  # a line of spaces is an empty row, but "" is a missing cell
        if "\n" in columns[-1][-1].as_py():
            return None  # the block ends inside a quoted cell
        if any(trim(cell) for extra in columns[self.n_columns :] for cell in extra.unique().to_pylist()):
            return None
        return CellBatch(dict(enumerate(columns[: self.n_columns])), lines)

    def _split_any(self, block: str, text: TextIO, line: int, n_lines: int) -> tuple[RawBatch, int]:
        """Also returns the lines used: a quoted cell may run on past the block."""
        n_used = n_empty = 0
        latest = ""

        def counted() -> Iterator[str]:
            nonlocal n_used, latest
            for latest in chain(io.StringIO(block), iter(text.readline, "")):
                n_used += 1
                yield latest

        rows, lines, misfits = [], [], dict[int, TableError]()
        for start, cells in records(counted(), self.separator, line, self.place):
            fits = len(cells) == self.width and not any(map(trim, cells[self.n_columns :]))
            is_empty = not trim(latest) if self.width == 1 else not fits and not any(map(trim, cells))
            n_empty += is_empty
            if not is_empty:
                if not fits and not misfits:
                    misfits[start] = self._misfit(start, len(cells))
                rows.append(cells if fits else ["?"] * self.width)
                lines.append(start)
            if n_used >= n_lines:
                break
        by_column = list(zip(*rows, strict=True)) or [()] * self.width
        columns = {at: pa.array(by_column[at], pa.string()) for at in range(self.n_columns)}
        return RawBatch(CellBatch(columns, np.array(lines, np.int64)), misfits, n_empty), n_used

    def _misfit(self, line: int, n_fields: int) -> TableError:
        expected = self.n_columns if n_fields == self.width else self.width
        fields = "field" if n_fields == 1 else "fields"
        fix = (
            "Quote any cell that holds the separator, and give every column a name"
            if n_fields > expected
            else "Give a missing cell its separator"
        )
        return TableError(
            f"{self.place(line)} has {n_fields} {fields} where {expected} are expected. "
            f"{fix}; if the line is a footer, set skip_last_rows (--skip-last-rows 1); if the columns are "
            "split wrongly, set separator (--separator)",
            public="its table has a row with too few or too many cells",
        )
