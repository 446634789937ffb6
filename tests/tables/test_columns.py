"""Which columns are offered, under which names, and the settings that say so."""

import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import Table
from tests.tables.helpers import SECRET, cells, column, load, problem, read, refusal


def test_names_match_whatever_the_case_spacing_or_unicode_form():
    assert {column_key(name) for name in ["Body Mass", " body  mass", "BODY_MASS", "\ufeffbody\u00a0mass"]} == {
        "body mass"
    }
    assert column_key("Cafe\u0301") == column_key("CAFÉ")
    assert column_key("PM2.5") != column_key("PM25")


def test_columns_keep_file_order_and_take_their_declared_names(tmp_path):
    table = read(
        tmp_path, "Pat,CHOLESTEROL,x,AGE\n1,200,3,40\n", id="patient", columns=["age", "chol"],
        rename={"cholesterol": "chol", "pat": "patient"},
    )  # fmt: skip
    assert [(c.name, c.index) for c in table.columns] == [("chol", 0), ("age", 1)]
    assert table.values.tolist() == [[200, 40]]
    assert (table.id_name, table.ids().to_pylist()) == ("patient", ["1"])


@pytest.mark.parametrize(
    "setting",
    [
        {"columns": ["x", "chol"]},
        {"id": "chol"},
        {"id": ["x", "chol"]},
        {"keep": ["chol"]},
        {"units": {"chol": "mg/dL"}},
        {"multiply": {"chol": 2}},
        {"missing": {"chol": [0]}},
        {"categories": {"chol": ["a"]}},
        {"rename": {"cholesterol": "chol"}},
    ],
)
def test_a_declared_column_that_the_file_lacks_is_named(tmp_path, setting):
    with pytest.raises(TableError, match="has no column") as caught:
        read(tmp_path, "x,y\n1,2\n", **setting)
    assert caught.value.public == "its table has no column 'chol'"


def test_two_columns_of_one_name_matter_only_when_used(tmp_path):
    table = read(tmp_path, "x,X ,y\n1,2,3\n")
    assert "columns 1 and 2" in problem(table, "x")
    assert cells(table, "y") == [3]
    assert "columns 1 and 2" in refusal(read, tmp_path, "x,X,y\n1,2,3\n", id="x")


def test_a_column_with_no_name_is_left_out_unless_renamed(tmp_path):
    table = read(tmp_path, ",x\n0,5\n1,6\n")
    assert [c.name for c in table.columns] == ["x"]
    assert "left out for having no name: column 1" in table.notes
    assert read(tmp_path, ",x\n0,5\n1,6\n", rename={"c1": "row"}, id="row").ids().to_pylist() == ["0", "1"]


def test_row_numbers_are_marked_but_stay_usable(tmp_path):
    rows = "".join(f"{n + 1},{n + 500},{n + 1990},{n if n != 5 else 0}\n" for n in range(12))
    table = read(tmp_path, "seq,No,year,almost\n" + rows)
    assert [c.name for c in table.columns if c.is_row_number] == ["seq", "No"]
    assert cells(table, "seq") == list(range(1, 13))


def test_levels_match_as_names_do_and_codes_by_value(tmp_path):
    levels = {"sex": ["female", "male"], "cp": [1, 2.5], "pain": ["None", "some"]}
    content = "sex;cp;pain\n Male;1.0;none\nFEMALE;2,5;some\nNA;01;?\nx;9;some\n"
    table = read(tmp_path, content, categories=levels, missing={"sex": ["X"], "cp": [9]})
    assert [cells(table, name) for name in levels] == [[1, 0, None, None], [0, 1, 0, None], [0, 1, None, 1]]
    assert (column(table, "cp").levels, column(table, "sex").n_missing) == (("1", "2.5"), 2)


def test_an_undeclared_level_is_placed_but_not_quoted(tmp_path):
    table = read(tmp_path, f"sex,x\nmale,1\n{SECRET},2\n", categories={"sex": ["male"]})
    assert "line 3, column 'sex': the value is not a declared level" in problem(table, "sex")


@pytest.mark.parametrize(
    "settings",
    [
        {"database": f"postgresql://me:{SECRET}@127.0.0.1/db", "query": "q"},
        {"database": f"postgresql://me@127.0.0.1/db?password={SECRET}", "query": "q"},
        {"password": SECRET},
        {"path": "a", "database": "sqlite:///a", "query": "q"},
        {"database": "sqlite:///a"},
        {"id": "ID", "columns": ["id"]},
        {"columns": ["a", "A"]},
        {"columns": []},
        {"categories": {"a": ["1", "1.0"]}},
        {"categories": {"a": [""]}},
        {"categories": {"a": {"female": ["F", 0], "male": ["M", 0.0]}}},
        {"categories": {"a": ["x"]}, "multiply": {"A": 2}},
        {"multiply": {"a": 0}},
        {"multiply": {"a": float("nan")}},
        {"id": []},
        {"id": ["a", "b"], "columns": ["B"]},
        {"separator": ";;"},
        {"encoding": "base64"},
        {"skip_rows": -1},
    ],
)
def test_settings_that_cannot_be_meant(settings):
    with pytest.raises(ValidationError) as caught:
        TableSource(**settings)
    assert SECRET not in str(caught.value)


def test_paths_that_hold_no_table(tmp_path):
    assert "does not exist" in refusal(load, tmp_path / "absent.csv")
    assert "no Parquet files" in refusal(load, tmp_path)


def test_from_array_copies_and_checks():
    rows = np.array([[-0.0, 1], [np.nan, np.inf]])
    table = Table.from_array(rows, ["a", "b"])
    rows[0, 0] = 9
    assert cells(table, "a") == [0, None] and not np.signbit(table.values[0, 0])
    assert "row 2, column 'b'" in problem(table, "b")
    assert table.ids() is None


def test_the_digest_tells_values_shapes_and_ids_apart():
    tables = [
        Table.from_array([[1], [2]], ["a"]),
        Table.from_array([[2], [1]], ["a"]),
        Table.from_array([[1, 2]], ["a", "b"]),
        Table.from_array([[1], [2]], ["a"], ids=["ab", "c"]),
        Table.from_array([[1], [2]], ["a"], ids=["a", "bc"]),
    ]
    assert len({table.digest for table in tables}) == len(tables)


def test_loading_the_package_does_not_import_pyarrow():
    code = "import sys, skmeans_node.tables.load; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
