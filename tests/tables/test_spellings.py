"""A file gives the same table as its clean twin, however it was saved."""

import bz2
import csv
import gzip
import io
import lzma
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skmeans_node.tables.readers import delimited, splitter
from skmeans_node.tables.table import Table
from tests.tables.helpers import cells, column, read, refusal

CLEAN = "id,größe,income\n007,1.5,1200\nNA,-2.25,NA\nZoë,3,1234567.5\n"
TWIN = Table.from_array([[1.5, 1200], [-2.25, np.nan], [3, 1234567.5]], ["größe", "income"], ids=["007", "NA", "Zoë"])
SEMICOLONS = CLEAN.replace(",", ";")
SPELLINGS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1234567.5", '"1,234,567.5"'),
    "lakhs": CLEAN.replace("1234567.5", '"12,34,567.5"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200").replace("1234567", "1.234.567"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u00a0200").replace("1234567", "1 234 567"),
    "thousands apostrophes": CLEAN.replace("1200", "1'200").replace("1234567", "1’234’567"),
    "exponents": CLEAN.replace("1200", "1.2E+03").replace("1.5", "+15e-1"),
    "typographic minus": CLEAN.replace("-", "−"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "aligned": " id größe     income\n007   1.5       1200  \n NA -2.25\t\tNA\nZoë     3  1234567.5",
    "aligned, with a title": "Ward report of May\n\n" + CLEAN.replace(",", "   "),
    "aligned, with decimal commas": CLEAN.replace(",", "  ").replace(".", ","),
    "printed by R": "    id größe    income\n1  007  1.50    1200.0\n2   NA -2.25        NA\n10 Zoë  3.00 1234567.5\n",
    "written by R": '"id" "größe" "income"\n"a b" "007" 1.5 1200\n"2" "NA" -2.25 NA\n"3" "Zoë" 3 1234567.5\n',
    "title": "Ward report, 2024\n\n" + SEMICOLONS,
    "title with a comma": "Ward report, 2024\n" + CLEAN,
    "padded title": "Ward report,,\n,,\n" + CLEAN,
    "export details": "# Exported: 2024-01-31\nYear:,2024\n" + CLEAN,
    "sep line": "\ufeffsep=;\n" + SEMICOLONS,
    "numpy header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,,\n  \nNA") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separator in rows only": CLEAN.replace("\n", ",\n").replace("income,", "income"),
    "trailing separator in header only": CLEAN.replace("income", "income,"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("1200", '"1200"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "header case": CLEAN.replace("id,größe,income", " ID ,GRO\u0308SSE,Income "),
    "repeated header": CLEAN.replace("\nZoë", "\n\ufeffid,größe,income\nZoë"),
    "joined files": CLEAN.replace("\nZoë", "\n\ufeffZoë"),
    "id last": "größe, income, id\n1.5, 1200, 007\n-2.25, NA, NA\n3, 1234567.5, Zoë\n",
    "pandas index": ",id,größe,income\n0,007,1.5,1200\n1,NA,-2.25,\n2,Zoë,3,1234567.5\n",
    "index saved twice": "Unnamed: 0,id,größe,income\n0,007,1.5,1200\n1,NA,-2.25,\n2,Zoë,3,1234567.5\n",
}


@pytest.mark.parametrize("block_chars", [1, splitter.BLOCK_CHARS])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_its_clean_twin(tmp_path, monkeypatch, spelling, block_chars):
    monkeypatch.setattr(splitter, "BLOCK_CHARS", block_chars)
    table = read(tmp_path, SPELLINGS[spelling], id="id", columns=["größe", "income"])
    assert [cells(table, name) for name in ("größe", "income")] == [[1.5, -2.25, 3], [1200, None, 1234567.5]]
    assert table.ids().to_pylist() == ["007", "NA", "Zoë"]
    assert table.digest == TWIN.digest


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("odd", ["–", "é", "µ", "1\u00a02", "€"])
def test_a_few_letters_among_figures_are_decoded(tmp_path, encoding, odd):
    ids = [f"{odd}{row}" for row in range(30)]
    text = "id,x\n" + "".join(f"{name},{row}.5\n" for row, name in enumerate(ids))
    assert read(tmp_path, text.encode(encoding), id="id").ids().to_pylist() == ids


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("sample_bytes", [100, 102, 104])
def test_the_encoding_sample_may_end_anywhere(tmp_path, monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(delimited, "_ENCODING_SAMPLE_BYTES", sample_bytes)
    table = read(tmp_path, ("id,x\n" + "ééé,1\n" * 50).encode(encoding), id="id", repeated_ids=True)
    assert set(table.ids().to_pylist()) == {"ééé"}


def test_another_encoding_after_the_sample_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_ENCODING_SAMPLE_BYTES", 100)
    content = ("id,x\n" + "a,1\n" * 5000 + "é,2\n").encode("cp1252")
    assert "--encoding" in refusal(read, tmp_path, content)
    assert read(tmp_path, content, id="id", repeated_ids=True, encoding="windows-1252").ids()[-1].as_py() == "é"


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["возраст", "холестерин"]),
        ("cp1252", ["première", "año"]),
        ("cp1252", ["µg", "°C – max"]),
        ("cp1253", ["ηλικία", "βάρος"]),
    ],
)
def test_a_code_page_is_recognised_and_the_site_is_told(tmp_path, encoding, names):
    content = (",".join(names) + "\n" + "".join(f"{row},{row}.5\n" for row in range(30))).encode(encoding)
    table = read(tmp_path, content)
    assert [column.name for column in table.columns] == names
    assert f"read as {encoding}, which is only a guess" in table.cautions[0]
    assert read(tmp_path, content, encoding=encoding).cautions == read(tmp_path, CLEAN).cautions == ()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1 200\n3 400\n5 600\n", [1200, 3400, 5600]),
        ("full name,x\nAnn Lee,1\nBo Ek,2\nCy Orr,3\n", [1, 2, 3]),
        ("x\n1 mg\n2 mg\n", [1, 2]),
    ],
)
def test_spaces_inside_cells_are_no_separator(tmp_path, content, expected):
    assert cells(read(tmp_path, content), "x") == expected


@pytest.mark.parametrize("rows", ["1  5\n2  5  6\n3  5  6\n", "1  2024-01-31 10:00  6\n2  2024-01-31 11:00  7\n"])
def test_a_gap_or_a_space_in_aligned_cells_never_shifts_the_columns(tmp_path, rows):
    assert "line 2" in refusal(read, tmp_path, "n  x  y\n" + rows, separator="spaces")


def test_utf_16_without_its_mark_names_the_setting(tmp_path):
    content = CLEAN.encode("utf-16-le")
    assert "utf-16-le" in refusal(read, tmp_path, content)
    assert read(tmp_path, content, id="id", encoding="utf-16-le").digest == TWIN.digest


def test_notes_say_what_was_detected(tmp_path):
    content = ("Report;;\n" + SEMICOLONS + ";;\n\n").encode("utf-16")
    assert read(tmp_path, content).notes == (
        "text in utf-16, separated by semicolons",
        "skipped 1 title row above the header",
        "skipped 2 empty rows",
    )


def test_a_cut_archive_is_refused(tmp_path):
    assert "cut short" in refusal(read, tmp_path, gzip.compress(CLEAN.encode())[:-12])


def test_a_header_that_starts_like_parquet_is_text(tmp_path):
    assert cells(read(tmp_path, "PAR1,PAR2\n1,2\n"), "PAR1") == [1]


@settings(max_examples=40, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.text('ab,;"\n ', max_size=6), st.none() | st.floats(-1e100, 1e100)),
        min_size=1,
        max_size=4,
    ),
    block_chars=st.integers(1, 60),
    separator=st.sampled_from(",;\t"),
)
def test_any_quoting_and_any_float_survive_any_block_size(rows, block_chars, separator):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([("x", "n", "id"), *((value, 1, f"<{name}>") for name, value in rows)])
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitter, "BLOCK_CHARS", block_chars)
        table = read(Path(folder), text.getvalue(), id="id", repeated_ids=True, decimal=".")
    assert cells(table, "x") == [value for _, value in rows]
    assert table.ids().to_pylist() == [f"<{name}>" for name, _ in rows]
    assert column(table, "x").n_missing == sum(value is None for _, value in rows)
