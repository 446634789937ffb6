"""One sheet of a workbook: xlsx, xls, xlsb or ods. The sheet is held in memory, as the format demands.

The sheet is chosen for the user only when just one visible sheet holds a table.
"""

import io
import posixpath
import re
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

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.grid import Batch, CellGrid, array_of, spell
from skmeans_node.tables.layout import SAMPLE_ROWS, Record, find_layout, no_rows
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.spelling import is_number, trim
from skmeans_node.tables.strays import RawBatch, data_rows

SheetRows = list[list[object]]

_BATCH_ROWS = 2**14
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError)
_DAMAGE = (CalamineError, OSError, ElementTree.ParseError, *_ZIP_DAMAGE)
_MAY_HOLD_FAILURES = re.compile(rb"""t=["']e["']|<(\w+:)?f[ >/]""")


def open_workbook(path: Path, source: TableSource) -> CellGrid:
    try:
        # Given a name, the library would go by its extension.
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheet, rows = _choose_sheet(book, path, source.sheet)
        _restore_failed_cells(path, sheet, rows)
    except PasswordError:
        raise TableError(f"{path} is protected by a password; save a copy without one") from None
    except _DAMAGE:
        raise TableError(f"{path} is not a workbook, or is damaged; if it is an archive, unpack it") from None

    label = f"{path}, sheet {sheet!r}"

    def place(line: int) -> str:
        return f"{label}, row {line}"

    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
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
            batch = Batch(columns, np.arange(start + 1, start + 1 + len(part)))
            filled = batch.keep(np.array([any(cell != "" for cell in row) for row in part]))
            yield RawBatch(filled, {}, len(batch) - len(filled))

    def batches(_positions: Sequence[int]) -> Iterator[Batch]:
        return data_rows(raw(), layout, source, label, place, notes)

    return CellGrid(label, layout.names, batches, place, notes, is_laid_out=True, writes_points=False)


def _filled_records(rows: SheetRows, n_skipped: int = 0) -> Iterator[Record]:
    for line, row in enumerate(islice(rows, n_skipped, None), n_skipped + 1):
        cells = [trim(spell(cell)) for cell in row]
        if any(cells):
            yield Record(line, cells)


def _choose_sheet(book: CalamineWorkbook, path: Path, wanted: str | None) -> tuple[str, SheetRows]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets]
        found = [name for name in names if name == wanted]
        found = found or [name for name in names if column_key(name) == column_key(wanted)]
        cause = f"has no sheet {wanted!r}"
    else:
        names = found = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if len(names) > 1:
            found = [name for name in names if _holds_table(book.get_sheet_by_name(name))]
        cause = "has more than one sheet with a table" if found else "has no sheet with a table of numbers"
    if len(found) != 1:
        raise TableError(
            f"{path} {cause}; set sheet (--sheet) to one of {', '.join(map(repr, found or names))}",
            public="the sheet of its workbook is not settled",
        )
    return found[0], _unmerged(book.get_sheet_by_name(found[0]))


def _unmerged(sheet: CalamineSheet) -> SheetRows:
    """A cell merged down a column holds for each of its rows, though only the first stores it."""
    rows: SheetRows = [list(row) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or []:
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _holds_table(sheet: CalamineSheet) -> bool:
    rows: SheetRows = [list(row) for row in sheet.to_python(nrows=SAMPLE_ROWS)]
    return sum(any(map(is_number, record.cells)) for record in _filled_records(rows)) > 1


def _restore_failed_cells(path: Path, sheet: str, rows: SheetRows) -> None:
    """The library reads `#DIV/0!`, and a formula that was never computed, as empty. They are not missing."""
    for reference, text in _failed_cells(path, sheet):
        letters = reference.rstrip("0123456789")
        line = int(reference[len(letters) :])
        column = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
        rows.extend([] for _ in range(line - len(rows)))
        rows[line - 1].extend([""] * (column - len(rows[line - 1])))
        rows[line - 1][column - 1] = text


def _failed_cells(path: Path, sheet: str) -> Iterator[tuple[str, str]]:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return  # not xlsx
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        attributes = {entry.attrib["name"]: entry.attrib for entry in sheets}[sheet]
        link = next(value for key, value in attributes.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = {entry.attrib["Id"]: entry.attrib["Target"] for entry in links}[link]
        xml = archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
    if not _MAY_HOLD_FAILURES.search(xml):
        return
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}c") and "r" in element.attrib:
            value, kind = element.findtext("{*}v"), element.get("t")
            if kind == "e":
                yield element.attrib["r"], value or "#VALUE!"
            elif not value and kind != "str" and element.find("{*}f") is not None:
                yield element.attrib["r"], "#FORMULA"
        elif element.tag.endswith("}row"):
            element.clear()
