"""One sheet of a workbook: xlsx, xls, xlsb or ods. The sheet is held in memory, as the format demands.

The sheet is chosen for the user only when just one visible sheet holds a table. calamine reads `#DIV/0!`, and a formula
that was never computed, as empty, though they are not missing values. So `_read_marks` finds those in the file itself,
and in ods also the merged cells.
"""

import io
import posixpath
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import xlrd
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
from skmeans_node.tables.cells.spelling import trim
from skmeans_node.tables.names import column_key
from skmeans_node.tables.readers.grid import CellBatch, CellGrid, array_of, spell
from skmeans_node.tables.readers.layout import SAMPLE_ROWS, Record, find_layout, kind_of, no_rows
from skmeans_node.tables.readers.strays import RawBatch, data_rows
from skmeans_node.tables.source import TableSource

SheetRows = list[list[object]]

_BATCH_ROWS = 2**14
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_PART_DAMAGE = (ElementTree.ParseError, struct.error, XLRDError, CompDocError, LookupError, ValueError, AssertionError)
_DAMAGE = (CalamineError, OSError, *_ZIP_DAMAGE, *_PART_DAMAGE)

Cell = tuple[int, int]

_NOT_COMPUTED = "#FORMULA"
_MAY_HOLD_FAILURES = re.compile(rb"""t=["']e["']|<(\w+:)?f[ >/]""")
# Record types of [MS-XLSB].
_ROW, _CELL_ERROR, _FORMULA_ERROR, _SHEET = 0, 3, 11, 156
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


@dataclass
class SheetMarks:
    """What calamine does not report of a sheet. Rows and columns count from 0."""

    failed: dict[Cell, str] = field(default_factory=dict)
    merged: list[tuple[Cell, Cell]] | None = None  # top left, bottom right; None where calamine reports them


def open_workbook(path: Path, source: TableSource) -> CellGrid:
    try:
        # Given a name, the library would go by its extension.
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheet = _choose_sheet(book, path, source.sheet)
            marks = _read_marks(path, sheet)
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


def _read_marks(path: Path, sheet: str) -> SheetMarks:
    with path.open("rb") as stream:
        if stream.read(2) != b"PK":
            return _xls(path, sheet)
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return _xlsx(archive, sheet)
        return _xlsb(archive, sheet) if "xl/workbook.bin" in archive.namelist() else _ods(archive, sheet)


def _error_text(code: int) -> str:
    return str(xlrd.error_text_from_code.get(code, "#VALUE!"))


def _xls(path: Path, name: str) -> SheetMarks:
    with xlrd.open_workbook(path, logfile=io.StringIO(), on_demand=True, ragged_rows=True) as book:
        sheet = book.sheet_by_name(name)
        return SheetMarks(
            {
                (row, column): _error_text(sheet.cell_value(row, column))
                for row in range(sheet.nrows)
                for column, kind in enumerate(sheet.row_types(row))
                if kind == xlrd.XL_CELL_ERROR
            }
        )


def _linked_part(archive: zipfile.ZipFile, workbook: str, link: str) -> bytes:
    links = ElementTree.fromstring(archive.read(f"xl/_rels/{workbook}.rels"))
    target = {entry.attrib["Id"]: entry.attrib["Target"] for entry in links}[link]
    return archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))


def _xlsx(archive: zipfile.ZipFile, sheet: str) -> SheetMarks:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = {entry.attrib["name"]: entry.attrib for entry in sheets}[sheet]
    xml = _linked_part(archive, "workbook.xml", next(value for key, value in attributes.items() if key.endswith("}id")))
    marks, row = SheetMarks(), -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)) if _MAY_HOLD_FAILURES.search(xml) else ():
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1  # both references are optional
            for cell in element.iterfind("{*}c"):
                column = _column_number(cell.attrib["r"]) if "r" in cell.attrib else column + 1
                value, kind = cell.findtext("{*}v"), cell.get("t")
                if kind == "e":
                    marks.failed[row, column] = value or "#VALUE!"
                elif not value and kind != "str" and cell.find("{*}f") is not None:
                    marks.failed[row, column] = _NOT_COMPUTED
            element.clear()
    return marks


def _column_number(reference: str) -> int:
    letters = reference.rstrip("0123456789")
    return int(sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))) - 1


def _xlsb(archive: zipfile.ZipFile, sheet: str) -> SheetMarks:
    links = dict(_name_and_link(body) for kind, body in _records(archive.read("xl/workbook.bin")) if kind == _SHEET)
    marks, row = SheetMarks(), 0
    for kind, body in _records(_linked_part(archive, "workbook.bin", links[sheet])):
        if kind == _ROW:
            (row,) = struct.unpack_from("<I", body)
        elif kind in (_CELL_ERROR, _FORMULA_ERROR):
            column, code = struct.unpack_from("<I4xB", body)
            marks.failed[row, column] = _error_text(code)
    return marks


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each starts with its type and its length, both in groups of seven bits."""
    stream = io.BytesIO(data)

    def number() -> int:
        value = shift = 0
        while (byte := stream.read(1)[0]) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    while stream.tell() < len(data):
        yield number(), stream.read(number())


def _name_and_link(body: bytes) -> tuple[str, str]:
    """After two numbers come the link and the name, each with its length before it."""
    end = 12 + 2 * max(0, int.from_bytes(body[8:12], "little", signed=True))  # -1 for no link
    return body[end + 4 :].decode("utf-16-le"), body[12:end].decode("utf-16-le")


def _ods(archive: zipfile.ZipFile, sheet: str) -> SheetMarks:
    marks, name, row = SheetMarks(merged=[]), None, 0
    with archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                name = element.get(f"{_TABLE}name")
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                if name == sheet:
                    rows = range(row, row + int(element.get(f"{_TABLE}number-rows-repeated", 1)))
                    _mark_ods_row(marks, element, rows)
                    row = rows.stop
                element.clear()
    return marks


def _mark_ods_row(marks: SheetMarks, cells: ElementTree.Element, rows: range) -> None:
    columns = range(0)
    for cell in cells:
        columns = range(columns.stop, columns.stop + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
        height, width = (int(cell.get(f"{_TABLE}number-{what}-spanned", 1)) for what in ("rows", "columns"))
        if height > 1 and marks.merged is not None:
            marks.merged += [((rows[0], at), (rows[0] + height - 1, at + width - 1)) for at in columns]
        if f"{_TABLE}formula" in cell.attrib or cell.get(f"{_CALC}value-type") == "error":
            shown = cell.findtext("{*}p")
            if cell.get(f"{_CALC}value-type") == "error" or (shown or "").startswith(("#", "Err:")):
                marks.failed |= {(row, column): shown or "#VALUE!" for row in rows for column in columns}
            elif shown is None and f"{_OFFICE}value-type" not in cell.attrib:
                marks.failed |= {(row, column): _NOT_COMPUTED for row in rows for column in columns}
