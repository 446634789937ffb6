"""CSV, TSV and their kin, plain or compressed.

The text is cut into blocks of whole lines. Arrow splits a block in which every line is one full row; any
other block goes to `csv`, which is slower but knows the line of every row. Both give the same cells.
"""

import csv
import io
import lzma
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, TextIO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from skmeans_node.errors import TableError
from skmeans_node.tables.grid import Batch, Grid
from skmeans_node.tables.layout import SAMPLE_ROWS, Record, find_layout
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.spelling import trim
from skmeans_node.tables.strays import RawBatch, data_rows

Opener = Callable[[], IO[bytes]]

BLOCK_CHARS = 2**22
_ENCODING_SAMPLE_BYTES = 2**22
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# A tie goes to the earlier one: commas also occur inside the numbers and words of the others.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}


def open_delimited(path: Path, opener: Opener, source: TableSource) -> Grid:
    def place(line: int) -> str:
        return f"{path}, line {line}"

    with _readable(path):
        encoding = source.encoding or _detect_encoding(path, opener)
        with io.TextIOWrapper(opener(), encoding) as text:
            first = text.readline().removeprefix("\ufeff")
            hint = first.strip('"\n')
            has_hint = len(hint) == 5 and hint.lower().startswith("sep=")  # Excel's own first line
            n_skipped = max(source.skip_rows or 0, has_hint)
            lines = islice(chain([first], text), n_skipped, None)
            head = list(islice(lines, SAMPLE_ROWS))
            separator = source.separator or (hint[4] if has_hint else _detect_separator(head))
            records = _records(chain(head, lines), separator, n_skipped + 1, place)
            sample = list(islice((record for record in records if any(map(trim, record.cells))), SAMPLE_ROWS))
    layout = find_layout(sample, source, str(path), place)

    widths = Counter(len(record.cells) for record in sample if record.line >= layout.first_line)
    width = max(widths, key=lambda width: (widths[width], width == len(layout.names)))
    if layout.header is None:
        # Trailing separators make columns that have no name in a file with a header, and none here.
        n_used = max(at + 1 for record in sample for at, cell in enumerate(record.cells) if trim(cell))
        has_trailing = n_used < width and len(sample) < SAMPLE_ROWS
        names = [f"c{at + 1}" for at in range(n_used if has_trailing else width)]
    else:
        names = layout.names[:width] if not any(layout.names[width:]) else layout.names
    splitter = _Splitter(separator, max(width, len(names)), len(names), place)
    notes = [
        f"text in {encoding.replace('_', '-')}, separated by {_SEPARATORS.get(separator, repr(separator))}"
    ]
    notes += layout.notes

    def batches(_positions: Sequence[int]) -> Iterator[Batch]:
        with _readable(path), io.TextIOWrapper(opener(), encoding) as text:
            for _ in range(layout.first_line - 1):
                text.readline()
            yield from data_rows(
                splitter.split(text, layout.first_line), layout, source, str(path), place, notes
            )

    return Grid(str(path), names, batches, place, notes, is_laid_out=True, writes_points=separator == ",")


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise _undecodable(path) from None
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise TableError(f"cannot read {path}: {error.strerror}") from None
        raise TableError(f"{path} is compressed, but damaged or cut short; copy it again") from None


def _undecodable(path: Path) -> TableError:
    return TableError(
        f"{path} is not text in the expected encoding; if it is a text file, set encoding, for instance "
        'encoding = "cp1252" (--encoding cp1252)',
        public="its table is not in the expected text encoding",
    )


def _detect_encoding(path: Path, opener: Opener) -> str:
    with opener() as stream:
        sample = stream.read(_ENCODING_SAMPLE_BYTES)
        if rest_of_line := stream.readline(_ENCODING_SAMPLE_BYTES):  # so as not to cut a character in two
            sample += rest_of_line + b"\n" * (len(rest_of_line) % 2)
    # Rows of figures look like noise to the library, hence the threshold.
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise _undecodable(path)
    return match.encoding


def _detect_separator(lines: list[str]) -> str:
    """The one that cuts most lines into the same number of fields."""
    lines = [line for line in lines if trim(line) and not line.startswith("# ")]

    def n_agreeing(separator: str) -> int:
        try:
            widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        except csv.Error:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=n_agreeing)
    return best if n_agreeing(best) > 1 or len(lines) < 3 else ","


def _records(
    lines: Iterable[str], separator: str, line: int, place: Callable[[int], str]
) -> Iterator[Record]:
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
class _Splitter:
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
                yield RawBatch(batch, {})
            else:
                item, n_lines = self._split_any(block, text, line, n_lines)
                yield item
            line += n_lines

    def _split_regular(self, block: str, line: int, n_lines: int) -> Batch | None:
        if '"' in block and (f'{self.separator} "' in block or '  "' in block or '\n "' in block):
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
        if table.num_rows != n_lines or (self.width == 1 and "\n " in "\n" + block):
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        if "\n" in columns[-1][-1].as_py():
            return None  # the block ends inside a quoted cell
        if any(trim(cell) for extra in columns[self.n_columns :] for cell in extra.unique().to_pylist()):
            return None
        return Batch(dict(enumerate(columns[: self.n_columns])), np.arange(line, line + n_lines))

    def _split_any(self, block: str, text: TextIO, line: int, n_lines: int) -> tuple[RawBatch, int]:
        """Also returns the lines used: a quoted cell may run on past the block."""
        n_used = 0
        latest = ""

        def counted() -> Iterator[str]:
            nonlocal n_used, latest
            for latest in chain(io.StringIO(block), iter(text.readline, "")):
                n_used += 1
                yield latest

        rows, lines, misfits = [], [], {}
        for start, cells in _records(counted(), self.separator, line, self.place):
            fits = len(cells) == self.width and not any(map(trim, cells[self.n_columns :]))
            is_empty = not trim(latest) if self.width == 1 else not fits and not any(map(trim, cells))
            if not is_empty:
                if not fits and not misfits:
                    misfits[start] = self._misfit(start, len(cells))
                rows.append(cells if fits else ["?"] * self.width)
                lines.append(start)
            if n_used >= n_lines:
                break
        by_column = list(zip(*rows, strict=True)) or [()] * self.width
        columns = {at: pa.array(by_column[at], pa.string()) for at in range(self.n_columns)}
        return RawBatch(Batch(columns, np.array(lines, np.int64)), misfits), n_used

    def _misfit(self, line: int, n_fields: int) -> TableError:
        expected = self.n_columns if n_fields == self.width else self.width
        fix = (
            "Quote any cell that holds the separator, and give every column a name"
            if n_fields > expected
            else "Give a missing cell its separator"
        )
        return TableError(
            f"{self.place(line)} has {n_fields} field{'s' * (n_fields != 1)} where {expected} are expected. "
            f"{fix}; if the line is a footer, set skip_last_rows (--skip-last-rows 1); if the columns are "
            "split wrongly, set separator (--separator)",
            public="its table has a row with too few or too many cells",
        )
