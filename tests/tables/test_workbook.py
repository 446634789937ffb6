"""Workbooks: typed cells, several sheets, and cells that failed to compute."""

import random
from datetime import date

import openpyxl
import pytest

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.readers import workbook
from tests.tables.helpers import SECRET, cells, column, load, problem, read, refusal
from tests.tables.workbooks import write_ods, write_xls, write_xlsb

ROWS = [["id", "x", "y"], ["007", 1.234, 5], [8, "NA", 6], ["NA", 3, None]]
NOTES = [["Read me"], ["Exported in", 2024]]


def write(folder, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.data")
    return folder / "book.data"


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"notes": NOTES, "data": ROWS, "blank": []},
        {
            "data": [
                [],
                [None, "Report"],
                [],
                *([None, *row] for row in ROWS[:2]),
                [],
                *([None, *r] for r in ROWS[2:]),
            ]
        },
    ],
)
def test_a_workbook_equals_its_csv_twin(tmp_path, sheets):
    twin = read(tmp_path, "id,x,y\n007,1.234,5\n8,,6\nNA,3,\n", id="id")
    table = load(write(tmp_path, **sheets), id="id")
    assert cells(table, "x") == [1.234, None, 3]
    assert table.digest == twin.digest


def test_two_tables_need_the_sheet_named(tmp_path):
    sheets = {"old": ROWS, "New": [["x"], [7], [8]]}
    assert "set sheet (--sheet) to one of 'old', 'New'" in refusal(load, write(tmp_path, **sheets))
    assert "no sheet 'other'" in refusal(load, write(tmp_path, **sheets), sheet="other")
    assert cells(load(write(tmp_path, **sheets), sheet="new"), "x") == [7, 8]
    assert cells(load(write(tmp_path, hidden=["old"], **sheets)), "x") == [7, 8]


@pytest.mark.parametrize("cell", ["#DIV/0!", "#REF!", "=1+1", SECRET, date(2024, 1, 31)])
def test_a_failed_cell_is_not_taken_for_missing(tmp_path, cell):
    table = load(write(tmp_path, notes=NOTES, data=[*ROWS, ["p", cell, "#N/A"]]))
    assert "sheet 'data', row 5, column 'x': the cell is not a number" in problem(table, "x")
    assert cells(table, "y") == [5, 6, None, None]


def test_the_decimal_mark_concerns_only_numbers_stored_as_text(tmp_path):
    path = write(tmp_path, data=[["x"], [1.234], [2.5], ["1.234"]])
    assert "row 4" in problem(load(path), "x")
    assert cells(load(path, decimal=","), "x") == [1.234, 2.5, 1234]


def test_dates_booleans_and_totals(tmp_path):
    rows = [
        ["seen", "smoker", "x"],
        [date(2024, 1, 31), True, 1],
        [date(2024, 2, 1), False, 2],
        ["Total", None, 3],
    ]
    assert "row 4 looks like totals" in refusal(load, write(tmp_path, data=rows))
    table = load(write(tmp_path, data=rows), skip_last_rows=1)
    assert column(table, "seen").is_text
    assert cells(table, "smoker") == [1, 0]


def test_a_cell_merged_down_a_column_holds_for_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [["ward", "x"], ["a", 1], ["b", 2], [None, 3], [None, 4]]:
        book.active.append(row)
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "book.xlsx")
    assert cells(load(tmp_path / "book.xlsx", categories={"ward": ["a", "b"]}), "ward") == [0, 1, 1, None]


def test_an_empty_or_damaged_workbook(tmp_path):
    path = write(tmp_path, data=[])
    assert "no rows" in refusal(load, path)
    path.write_bytes(path.read_bytes()[:500])
    assert "damaged" in refusal(load, path)


@pytest.mark.parametrize("write_book", [write_xls, write_xlsb, write_ods])
def test_error_cells_and_merged_cells_in_the_other_formats(tmp_path, write_book):
    rows = [["ward", "x", "y"], ["a", 1, 5], ["b", 2.5, "#N/A"], [None, "#DIV/0!", 7], [None, 4, 8]]
    write_book(tmp_path / "book", {"notes": [*NOTES, ["#DIV/0!"] * 3], "data": rows}, merged=[(2, 3, 0)])
    table = load(tmp_path / "book", categories={"ward": ["a", "b"]})
    assert "sheet 'data', row 4, column 'x': the cell is not a number" in problem(table, "x")
    assert (cells(table, "ward"), cells(table, "y")) == ([0, 1, 1, None], [5, None, 7, 8])


@pytest.mark.parametrize("write_book", [write_xls, write_xlsb, write_ods])
def test_no_damage_escapes_as_the_librarys_own_error(tmp_path, write_book):
    path, rng, n_refused = tmp_path / "book", random.Random(0), 0
    write_book(path, {"data": ROWS}, merged=[])
    whole = path.read_bytes()
    for _ in range(60):
        path.write_bytes(whole[: rng.randrange(8, len(whole))])
        try:
            assert cells(load(path), "x") == [1.234, None, 3]
        except TableError:
            n_refused += 1
    assert n_refused


def test_a_panic_and_an_overflow_in_the_library(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in [["x", "stay"], [1, 1e10]]:
        book.active.append(row)
    book.active["B2"].number_format = "[h]:mm:ss"
    book.save(tmp_path / "book.xlsx")
    assert "out of range" in refusal(load, tmp_path / "book.xlsx")

    def panic(*_):
        raise type("PanicException", (BaseException,), {})(SECRET)

    monkeypatch.setattr(workbook, "_choose_sheet", panic)
    assert "damaged" in refusal(load, tmp_path / "book.xlsx")
