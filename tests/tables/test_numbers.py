"""Cells to numbers: the right value, or a problem that names the place and never the cell."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from skmeans_node.tables.cells.spelling import is_number, read_cells
from skmeans_node.tables.cells.tallies import DecimalMarks
from skmeans_node.tables.readers import splitter
from tests.tables.helpers import SECRET, cells, column, one_column, problem, read


@pytest.mark.parametrize(
    "marker", ["", " ", "?", "NA", "n/a", "#N/A", "NaN", "NULL", "None", "-", ".", "\\N", ".a", ".Z", "._"]
)
def test_usual_spellings_of_missing(tmp_path, marker):
    table = read(tmp_path, one_column(1, marker, 3))
    assert cells(table, "x") == [1, None, 3]
    assert column(table, "x").n_missing == 1


@pytest.mark.parametrize(
    "cell",
    [
        SECRET,
        "#DIV/0!",
        "12b",
        "(5",
        "-5-",
        "(-5)",
        "<",
        "5-7",
        "12 Main St",
        "0x10",
        "1_000",
        "10²",
        "1,2,3",
        "1 2",
        "nan(1)",
    ],
)
def test_a_bad_cell_is_a_problem_of_its_column_alone(tmp_path, cell):
    table = read(tmp_path, one_column(1, 2, cell, 4))
    message = problem(table, "x")
    assert "table.csv, line 4, column 'x': the cell is not a number" in message
    assert cell not in message
    assert not column(table, "x").is_text
    assert cells(table, "y") == [1] * 4


@pytest.mark.parametrize("cell", ["inf", "-Infinity", " inf", "∞", "1e999", "-1.1e100"])
def test_numbers_out_of_range(tmp_path, cell):
    table = read(tmp_path, one_column(1, cell, 3))
    assert "line 3, column 'x': the number is infinite or beyond" in problem(table, "x")
    assert not np.isinf(table.values).any()


@pytest.mark.parametrize("block_chars", [1, 20, 10_000])
def test_the_line_counts_titles_blank_lines_and_broken_cells(tmp_path, monkeypatch, block_chars):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", block_chars)
    content = f'Report\n\nx,y,note\n1,1,"two\nlines"\n\n2,2,a\n3,3,"three\n\nlines"\n{SECRET},4,b\ninf,5,c\n'
    assert "line 11, column 'x'" in problem(read(tmp_path, content), "x")


def test_the_line_counts_blank_lines_among_regular_rows(tmp_path):
    assert "line 7, column 'x'" in problem(read(tmp_path, "x,y\n1,1\n\n\n2,2\n\ninf,3\n\n"), "x")


def test_words_and_dates_are_text_and_take_no_room(tmp_path):
    table = read(tmp_path, f"name,x,seen,y\n{SECRET},1,2024-01-31,5\nbob,2,31.01.2024,6\n7,3,NA,7\n")
    assert [c.name for c in table.columns if c.is_text] == ["name", "seen"]
    assert "line 2, column 'name': the column holds text" in problem(table, "name")
    assert table.values.tolist() == [[1, 5], [2, 6], [3, 7]]


def test_a_fraction_after_many_integers(tmp_path, monkeypatch):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", 2**16)
    assert read(tmp_path, "x,y\n" + "2,3\n" * 300_000 + "1.5,3\n").values[-1, 0] == 1.5


def test_values_are_canonical_and_read_only(tmp_path):
    table = read(tmp_path, one_column("-0.0", "-nan", "-0"))
    assert table.values[:, 0].tobytes() == np.array([0.0, np.nan, 0.0]).tobytes()
    assert table.values.flags.c_contiguous and not table.values.flags.writeable


def test_booleans(tmp_path):
    assert cells(read(tmp_path, one_column("TRUE", "false", "", "True")), "x") == [1, 0, None, 1]
    assert "line 3, column 'x': true or false" in problem(read(tmp_path, one_column(5, "TRUE", 7)), "x")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,y\n1.234,1\n987,1\n", [1.234, 987]),
        (one_column("1.234", "0.125"), [1.234, 0.125]),
        (one_column("1.234", "1234.567"), [1.234, 1234.567]),
        (one_column("1.234", "2,5"), [1234, 2.5]),
        (one_column("1,234", "2,5"), [1.234, 2.5]),
        (one_column("1,234", "2.5"), [1234, 2.5]),
        (one_column("1,234", "1,234,567"), [1234, 1234567]),
        (one_column("1.234", 987, other="2,5"), [1234, 987]),
        (one_column("1.234", 987, other="2.5"), [1.234, 987]),
        (one_column("1,234", 987, other="2,5"), [1.234, 987]),
        ('x,y\n"1,234",2.5\n987,1\n', [1234, 987]),
        ('x,y\n1.234,"1,2"\n987,"1,2,3"\n1,4\n', [1.234, 987, 1]),
    ],
)
@pytest.mark.parametrize("columns", [None, ["x"]])
def test_the_whole_file_settles_the_decimal_mark(tmp_path, monkeypatch, content, expected, columns):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", 1)
    assert cells(read(tmp_path, content, columns=columns), "x") == expected


@pytest.mark.parametrize(
    ("content", "with_point", "with_comma"),
    [
        ('x,y\n987,1\n"1,234",1\n', 1234, 1.234),
        (one_column(987, "1,234"), 1234, 1.234),
        (one_column(987, "1.234"), 1.234, 1234),
        ('x,y\n987,"2,5"\n1.234,1\n', 1.234, 1234),
        ("x;y;z\n987;1.5;2,5\n1.234;1;1\n", 1.234, 1234),
    ],
)
def test_an_ambiguous_number_names_the_setting_that_settles_it(tmp_path, content, with_point, with_comma):
    message = problem(read(tmp_path, content), "x")
    assert "line 3" in message and 'decimal = "," (--decimal ,)' in message
    assert cells(read(tmp_path, content, decimal="."), "x") == [987, with_point]
    assert cells(read(tmp_path, content, decimal=","), "x") == [987, with_comma]


def test_one_mistyped_cell_does_not_turn_thousands_into_fractions(tmp_path):
    table = read(tmp_path, one_column("1,234", "5,678", "12,34", other="2.5"))
    assert "may mark decimals or thousands" in problem(table, "x")


def test_marks_that_contradict_each_other_or_the_setting(tmp_path):
    content = one_column("1.5", "2.5", "3,5")
    assert "line 4, column 'x': the column mixes" in problem(read(tmp_path, content), "x")
    assert "line 4" in problem(read(tmp_path, content, decimal="."), "x")
    assert "line 2" in problem(read(tmp_path, one_column("1.5"), decimal=","), "x")


@pytest.mark.parametrize("code", [0, 0.0, "0"])
def test_a_missing_code_matches_by_value_and_only_in_its_column(tmp_path, code):
    table = read(tmp_path, "Chol,y\n0,0\n0.0,-9\n200,refused\n", missing={"chol": [code], "*": [-9, "Refused"]})
    assert cells(table, "Chol") == [None, None, 200]
    assert cells(table, "y") == [0, None, None]
    assert [c.n_missing for c in table.columns] == [2, 2]


def test_a_missing_code_is_no_evidence_of_the_decimal_mark(tmp_path):
    assert cells(read(tmp_path, one_column("-99.9", "1,5"), missing={"x": [-99.9]}), "x") == [None, 1.5]
    assert "--decimal" in problem(read(tmp_path, one_column("-99.9", "1.234"), missing={"x": [-99.9]}), "x")


@pytest.mark.parametrize("mark", ".,")
def test_the_quick_look_at_plain_numbers_doubts_just_what_the_full_reading_does(mark):
    parts = (
        ["", "+", "-"],
        ["", "0", "01", "7", "12", "123", "1234"],
        ["", ".", ".5", ".500", ".5000"],
        ["", "e1", "e10"],
    )
    for cell in map("".join, product(*parts)):
        if is_number(cell):
            marks, cells = DecimalMarks(None), pa.array([None, cell.replace(".", mark), "1"])
            marks.add_plain(cells, mark, np.arange(3))
            fits_both = all(fits[1] for fits in read_cells(cells.fill_null(""), pa.array([""]), None).fits.values())
            expected = ("." in cell and not fits_both, "." in cell and fits_both)
            assert (marks.proofs[mark].count, marks.doubts[mark].count) == expected, cell
