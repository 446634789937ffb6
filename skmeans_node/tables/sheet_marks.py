"""What calamine does not report of a sheet: cells that failed to compute, and in ods the merged ones.

It reads `#DIV/0!`, and a formula that was never computed, as empty. They are not missing values.
Rows and columns count from 0.
"""

import io
import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import xlrd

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
    failed: dict[Cell, str] = field(default_factory=dict)
    merged: list[tuple[Cell, Cell]] | None = None  # top left, bottom right; None where calamine reports them


def read_marks(path: Path, sheet: str) -> SheetMarks:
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
