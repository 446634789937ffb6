"""SPSS, Stata and SAS files, their labels, and a site's own codes for levels."""

import gzip
from datetime import date
from functools import partial
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

from skmeans_node.tables.readers import statistical
from tests.tables.helpers import cells, column, load, problem, read, refusal

FRAME = pd.DataFrame({"id": ["007", "b", "c", "d", "e"], "age": [30, None, 51.5, 62, 47]})
TWIN = "id,age\n007,30\nb,\nc,51.5\nd,62\ne,47\n"


def write_sas7bdat(_frame, path, **_):
    """No Python library writes this format. ReadStat's command made the file from FRAME, with its labels."""
    path.write_bytes(gzip.decompress((Path(__file__).parent / "five-rows.sas7bdat.gz").read_bytes()))


WRITERS = {
    "sav": pyreadstat.write_sav,
    "sav, compressed": partial(pyreadstat.write_sav, row_compress=True),
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "dta": pyreadstat.write_dta,
    "dta of Stata 12": partial(pyreadstat.write_dta, version=12),
    "xpt": pyreadstat.write_xport,
    "xpt 5": partial(pyreadstat.write_xport, file_format_version=5),
    "sas7bdat": write_sas7bdat,
}


@pytest.mark.parametrize("chunk_cells", [2, 4, 10, 1_000])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_equals_its_csv_twin(tmp_path, monkeypatch, kind, chunk_cells):
    monkeypatch.setattr(statistical, "CHUNK_CELLS", chunk_cells)
    WRITERS[kind](FRAME, tmp_path / "t", column_labels=["Patient", "Age at entry"])
    table = load(tmp_path / "t", id="id")
    assert table.digest == read(tmp_path, TWIN, id="id").digest
    assert column(table, "age").label == "Age at entry"


@pytest.mark.parametrize("kind", WRITERS)
def test_a_cut_file_is_refused(tmp_path, kind):
    path = tmp_path / "t"
    WRITERS[kind](pd.DataFrame({"x": [n + 0.5 for n in range(500)]}), path)
    path.write_bytes(path.read_bytes()[:-203])
    assert "damaged or cut short" in refusal(load, path)


def test_declared_missing_values_are_missing_and_their_labels_no_levels(tmp_path):
    frame = pd.DataFrame({"age": [30, 999, 997], "sex": [1, 2, 9], "seen": [date(2024, 1, 31)] * 3})
    labels = {"sex": {1: "female", 2: "male", 9: "refused"}}
    ranges = {"age": [{"lo": 990, "hi": 999}], "sex": [9]}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", missing_ranges=ranges, variable_value_labels=labels)
    frame["age"], frame["sex"], labels["sex"]["a"] = [30, "a", "b"], [1, 2, "a"], labels["sex"].pop(9)
    missing = {"age": ["a", "b"], "sex": ["a"]}
    pyreadstat.write_dta(frame, tmp_path / "t.dta", missing_user_values=missing, variable_value_labels=labels)
    for table in (load(tmp_path / "t.sav"), load(tmp_path / "t.dta")):
        assert (cells(table, "age"), cells(table, "sex")) == ([30, None, None], [0, 1, None])
        assert column(table, "sex").levels == ("female", "male") and column(table, "seen").is_text


def labelled(folder, values, labels, **settings):
    pyreadstat.write_sav(pd.DataFrame({"x": values}), folder / "t.sav", variable_value_labels={"x": labels})
    return load(folder / "t.sav", **settings)


SEX = {1: "Male", 2: "Female"}


@pytest.mark.parametrize(
    ("values", "labels", "settings", "levels", "expected"),
    [
        ([2, 1], SEX, {}, ("Male", "Female"), [1, 0]),
        (["F", "M"], {"F": "female", "M": "male"}, {}, ("female", "male"), [0, 1]),
        ([2, 1], SEX, {"categories": {"x": ["female", "male"]}}, ("female", "male"), [0, 1]),
        ([2, 1], SEX, {"categories": {"x": {"f": ["female"], "m": [1]}}}, ("f", "m"), [0, 1]),
        ([2, 1], SEX, {"categories": {"x": [1, 2]}}, ("1", "2"), [1, 0]),
        ([2, 1], SEX, {"categories": {"x": []}}, (), [2, 1]),
        ([2, 7], SEX | {7: "refused"}, {"missing": {"x": ["Refused"]}}, ("Male", "Female"), [1, None]),
        ([1, 2, 9], {1: "Yes", 2: "No", 9: "Unknown"}, {}, (), [1, 0, None]),
        ([0, 4, 10], {0: "no pain", 10: "worst"}, {}, (), [0, 4, 10]),
        ([40, 999], {999: "not asked"}, {"missing": {"x": ["not asked"]}}, (), [40, None]),
    ],
)
def test_value_labels_serve_as_levels(tmp_path, values, labels, settings, levels, expected):
    table = labelled(tmp_path, values, labels, **settings)
    assert (column(table, "x").levels, cells(table, "x")) == (levels, expected)


def test_a_value_with_no_label_names_the_setting(tmp_path):
    assert "categories = { x = [] }" in problem(labelled(tmp_path, [1, 2, 3], SEX), "x")


def test_a_site_maps_its_codes_to_the_agreed_levels(tmp_path):
    categories = {"sex": {"female": ["F", 0], "male": ["M", 1]}, "grade": {"1": [2], "2": [1]}}
    table = read(tmp_path, "sex,grade\nf,1\n1.0,2\nMale,1\n0,\n", categories=categories)
    assert (column(table, "sex").levels, cells(table, "sex")) == (("female", "male"), [0, 1, 1, 0])
    assert cells(table, "grade") == [1, 0, 1, None]
