"""One sheet of a workbook: xlsx, xls, xlsb or ods. The sheet is held in memory, as the format demands.

The sheet is chosen for the user only when just one visible sheet holds a table.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)
from xlrd import XLRDError
from xlrd.compdoc import CompDocError

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.grid import CellBatch, CellGrid, array_of, spell
from skmeans_node.tables.layout import SAMPLE_ROWS, Record, find_layout, kind_of, no_rows
from skmeans_node.tables.names import column_key
from skmeans_node.tables.sheet_marks import SheetMarks, read_marks
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.spelling import trim
from skmeans_node.tables.strays import RawBatch, data_rows

SheetRows = list[list[object]]

_BATCH_ROWS = 2**14
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_PART_DAMAGE = (ElementTree.ParseError, struct.error, XLRDError, CompDocError, LookupError, ValueError, AssertionError)
_DAMAGE = (CalamineError, OSError, *_ZIP_DAMAGE, *_PART_DAMAGE)


def open_workbook(path: Path, source: TableSource) -> CellGrid:
    try:
        # Given a name, the library would go by its extension.
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheet = _choose_sheet(book, path, source.sheet)
            marks = read_marks(path, sheet)
            rows = _cells(book.get_sheet_by_name(sheet, load_merged_cells=marks.merged is None), marks)
    except PasswordError:
        raise TableError(f"{path} is protected by a password; save a copy without one") from None
    except OverflowError:
        raise TableError(f"{path} has a date or a duration that is out of range; correct the cell") from None
    except BaseException as error:
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":  # Rust's, and not importable
            raise
        raise TableError(f"{path} is not a workbook, or is damaged; if it is an archive, unpack it") from None

    label = f"{path}, sheet {sheet!r}"

    def place(line: int) -> str:
        return f"{label}, row {line}"

    width = len(rows[0]) if rows else 0
    n_skipped = source.skip_rows or 0
    used = [at for at in range(width) if any(row[at] != "" for row in islice(rows, n_skipped, None))]
    if not used:
        raise no_rows(label)
    first = used[0] if source.header else 0  # without names, only its place says which column is which
    rows = [row[first : used[-1] + 1] for row in rows]
    sample = list(islice(_filled_records(rows, n_skipped), SAMPLE_ROWS))
    layout = find_layout(sample, source, label, place)
    notes = [f"sheet {sheet!r} of a workbook", *layout.notes]

    def raw() -> Iterator[RawBatch]:
        for start in range(layout.first_line - 1, len(rows), _BATCH_ROWS):
            part = rows[start : start + _BATCH_ROWS]
            columns = {at: array_of(cells) for at, cells in enumerate(zip(*part, strict=True))}
            batch = CellBatch(columns, np.arange(start + 1, start + 1 + len(part)))
            filled = batch.keep(np.array([any(cell != "" for cell in row) for row in part]))
            yield RawBatch(filled, {}, len(batch) - len(filled))

    def batches(_positions: Sequence[int]) -> Iterator[CellBatch]:
        return data_rows(raw(), layout, source, label, place, notes)

    return CellGrid(
        label, layout.names, batches, place, notes, is_laid_out=True, writes_points=False, variables=layout.variables
    )


def _filled_records(rows: SheetRows, n_skipped: int = 0) -> Iterator[Record]:
    for line, row in enumerate(islice(rows, n_skipped, None), n_skipped + 1):
        cells = [trim(spell(cell)) for cell in row]
        if any(cells):
            yield Record(line, cells)


def _choose_sheet(book: CalamineWorkbook, path: Path, wanted: str | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets]
        found = [name for name in names if name == wanted]
        found = found or [name for name in names if column_key(name) == column_key(wanted)]
        cause = f"has no sheet {wanted!r}"
    else:
        names = found = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if len(names) > 1:
            found = [name for name in names if _holds_table(book.get_sheet_by_name(name, load_merged_cells=False))]
        cause = "has more than one sheet with a table" if found else "has no sheet with a table of numbers"
    if len(found) != 1:
        raise TableError(
            f"{path} {cause}; set sheet (--sheet) to one of {', '.join(map(repr, found or names))}",
            public="the sheet of its workbook is not settled",
        )
    return found[0]


def _cells(sheet: CalamineSheet, marks: SheetMarks) -> SheetRows:
    """A cell merged down a column holds for each of its rows, though only the first stores it."""
    rows: SheetRows = [list(row) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), text in marks.failed.items():
        rows.extend([] for _ in range(top + 1 - len(rows)))
        rows[top].extend([""] * (left + 1 - len(rows[top])))
        rows[top][left] = text
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if marks.merged is None else marks.merged:
        if left == right and top < len(rows) and left < width:
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _holds_table(sheet: CalamineSheet) -> bool:
    rows: SheetRows = [list(row) for row in sheet.to_python(nrows=SAMPLE_ROWS)]
    return sum(any(kind_of(cell) is not None for cell in record.cells) for record in _filled_records(rows)) > 1
