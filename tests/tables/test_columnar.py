"""Parquet files, folders of them, and data frames."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.readers import arrow
from skmeans_node.tables.source import TableSource
from tests.tables.helpers import SECRET, cells, column, load, problem, read, refusal, unprivileged


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([1, None], pa.int8()), [1, None]),
        (pa.array([2**64 - 1, 0], pa.uint64()), [2.0**64, 0]),
        (pa.array([1.234, float("nan")]), [1.234, None]),
        (pa.array([0.5, None], pa.float32()), [0.5, None]),
        (pa.array([Decimal("1.234"), Decimal("0.100")]), [1.234, 0.1]),
        (pa.array([True, False, None]), [1, 0, None]),
        (pa.array(["1.234", "NA", None], pa.large_string()), [1.234, None, None]),
        (pa.array(["7", "8", "7"]).dictionary_encode(), [7, 8, 7]),
        (pa.nulls(2), [None, None]),
    ],
)
def test_types_that_are_numbers(tmp_path, array, expected):
    table = load(write(tmp_path / "t.bin", **{"PM2.5": array}))
    assert cells(table, "PM2.5") == expected
    assert column(table, "PM2.5").n_missing == expected.count(None)


@pytest.mark.parametrize(
    "cell",
    [date(2024, 1, 31), datetime(2024, 1, 31, 12), timedelta(seconds=5), [1, 2], {"a": 1}, b"\xff", "a"],
)
def test_types_that_are_text(tmp_path, cell):
    table = load(write(tmp_path / "t.parquet", x=[cell, None], y=[1, 2]))
    assert column(table, "x").is_text
    assert table.values.tolist() == [[1], [2]]


def test_codes_and_levels_match_narrow_floats(tmp_path):
    narrow = pa.array([999.9, 0.1], pa.float32())
    path = write(tmp_path / "t.parquet", x=narrow, dose=narrow, flag=[True, False], cp=[2.0, None])
    levels = {"dose": ["0.1", "999.9"], "flag": ["0", "1"], "cp": ["1", "2"]}
    table = load(path, missing={"x": [999.9]}, categories=levels)
    assert cells(table, "x")[0] is None
    assert [cells(table, name) for name in levels] == [[1, 0], [1, 0], [1, None]]


@pytest.mark.parametrize(
    "ids",
    [
        [123456789012, 7],
        [123456789012.0, 7.0],
        ["123456789012", "7"],
        ["123456789012", "7       "],
        pa.array([123456789012, 7], pa.decimal128(38, 10)),
    ],
)
def test_parquet_equals_its_csv_twin(tmp_path, ids):
    table = load(write(tmp_path / "t.parquet", id=ids, x=[0.1, None]), id="id")
    assert table.digest == read(tmp_path, "id,x\n123456789012,0.1\n7,\n", id="id").digest


def test_a_saved_pandas_index_is_left_out(tmp_path):
    pd.DataFrame({"x": [1, 2, 3]}, index=[5, 9, 7]).to_parquet(tmp_path / "t.parquet")
    assert [c.name for c in load(tmp_path / "t.parquet").columns] == ["x"]


def test_an_empty_partition_is_a_table_of_no_rows(tmp_path):
    table = load(write(tmp_path / "t.parquet", id=pa.array([], pa.string()), x=pa.array([], pa.int8())), id="id")
    assert (table.values.shape, len(table.ids())) == ((0, 1), 0)


def test_a_folder_is_read_in_order_and_by_name(tmp_path):
    write(tmp_path / "year=2024" / "b.parquet", Y=[40, 50], x=[4.5, float("inf")])
    write(tmp_path / "year=2023" / "a.parquet", x=[1, 2], y=[10, 20])
    (tmp_path / "_SUCCESS").touch()
    table = load(tmp_path)
    assert cells(table, "y") == [10, 20, 40, 50]
    assert "b.parquet, row 2, column 'x'" in problem(table, "x")
    assert cells(load(tmp_path, columns=["year"]), "year") == [2023, 2023, 2024, 2024]
    write(tmp_path / "year=2025" / "c.parquet", x=[1])
    assert "different columns" in refusal(load, tmp_path)


def test_a_folder_with_rows_in_another_format_is_refused(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    (tmp_path / "README.md").write_text("Monthly exports")
    assert load(tmp_path).n_rows == 1
    (tmp_path / "b.csv").write_text("x\n2\n")
    assert "b.csv is not a Parquet file" in refusal(load, tmp_path)


def test_damage_and_settings_that_do_not_apply(tmp_path):
    path = write(tmp_path / "t.parquet", x=[SECRET])
    assert "skip_last_rows applies only" in refusal(load, path, skip_last_rows=1)
    path.write_bytes(path.read_bytes()[:-20])
    assert "damaged" in refusal(load, path)


def test_a_pandas_frame_goes_through_the_same_conversion():
    frame = pd.DataFrame(
        {
            "X": pd.array([1, None, 0], "Int64"),
            "mixed": [1.5, "?", "2.5"],
            "sex": pd.Categorical(["m", "f", None]),
            "note": ["a", None, "b"],
        },
        index=pd.Index(["007", "NA", "c"], name="id"),
    )
    table = table_from_frame(frame, TableSource(id="id", missing={"x": [0]}, categories={"sex": ["f", "m"]}))
    assert [cells(table, name) for name in ("X", "mixed", "sex")] == [
        [1, None, None],
        [1.5, None, 2.5],
        [1, 0, None],
    ]
    assert column(table, "note").is_text
    assert table.ids().to_pylist() == ["007", "NA", "c"]


def test_an_arrow_slice_and_something_that_is_no_frame():
    sliced = pa.table({"id": ["a", "b", "c"], "x": ["1,5", "2.5", "3"]}).slice(1)
    table = table_from_frame(sliced, TableSource(id="id"))
    assert (cells(table, "x"), table.ids().to_pylist()) == ([2.5, 3], ["b", "c"])
    assert "pass a data frame" in refusal(table_from_frame, SECRET, TableSource())


def test_linked_subfolders_are_read_once_and_broken_links_refused(tmp_path):
    folder = write(tmp_path / "rows" / "a" / "1.parquet", x=[1]).parents[1]
    (folder / "b").symlink_to(write(tmp_path / "elsewhere" / "2.parquet", x=[2]).parent)
    assert cells(load(folder), "x") == [1, 2]
    for target, cause in (("a", "count twice"), (".", "count twice"), ("unmounted", "rows could be left out")):
        (folder / "latest").symlink_to(target)
        assert cause in refusal(load, folder)
        (folder / "latest").unlink()


def test_a_partition_may_start_with_an_underscore(tmp_path):
    write(tmp_path / "_day=1" / "a.parquet", x=[1])
    write(tmp_path / "_temporary" / "b.parquet", x=[2])
    assert cells(load(tmp_path), "x") == [1]


def test_an_unreadable_subfolder_is_refused(open_folder):
    write(open_folder / "a" / "1.parquet", x=[1])
    write(open_folder / "b" / "2.parquet", x=[2]).parent.chmod(0)
    load(open_folder / "a")  # so that nothing is left to import
    with unprivileged():
        assert "rows could be left out" in refusal(load, open_folder)


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
)
@pytest.mark.parametrize("given", ["lake", "lake/table", "lake/table/data"])
def test_a_folder_that_also_holds_deleted_rows_is_refused(tmp_path, log, name, given):
    table = write(tmp_path / "lake" / "table" / "data" / "a.parquet", x=[1]).parents[1]
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    message = refusal(load, tmp_path / given)
    assert name in message and "Export its live rows" in message


@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, lambda frame, path: write_arrow(path, pa.table(frame))])
def test_a_named_range_index_is_found_as_the_id(tmp_path, monkeypatch, save):
    frame = pd.DataFrame({"x": range(3_000)}, index=pd.RangeIndex(100, 6_100, 2, name="patient"))
    save(frame, tmp_path / "t")
    monkeypatch.setattr(arrow, "BATCH_CELLS", 1)
    assert load(tmp_path / "t", id="Patient").ids().to_pylist() == list(map(str, frame.index))
    assert [c.name for c in load(tmp_path / "t").columns] == ["x"]


def test_a_range_index_that_no_longer_fits_the_rows_is_not_an_id():
    cut = pa.table(pd.DataFrame({"x": [1, 2, 3]}).rename_axis("patient")).slice(1)
    assert "no column 'patient'" in refusal(table_from_frame, cut, TableSource(id="patient"))


def write_arrow(path, table, new=pa.ipc.new_file):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table, max_chunksize=2_000)
    return path


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_an_arrow_file_equals_its_csv_twin(tmp_path, new):
    path = write_arrow(tmp_path / "t.feather", pa.table({"id": ["a", "b"], "x": [0.1, None]}), new)
    assert load(path, id="id").digest == read(tmp_path, "id,x\na,0.1\nb,\n", id="id").digest
    path.write_bytes(path.read_bytes()[:-30])
    assert "damaged" in refusal(load, path)


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["m", "f"]), pl.String])
@pytest.mark.parametrize("save", [None, pl.DataFrame.write_ipc, pl.DataFrame.write_parquet])
def test_polars_categories(tmp_path, kind, save):
    sex = pl.Series(["m", None, "f"], dtype=kind)
    frame = pl.DataFrame({"sex": sex, "other": sex, "id": sex, "x": [1, 2, 3]})
    settings = {"id": "id", "categories": {"sex": ["f", "m"]}}
    if save:
        save(frame, tmp_path / "t")
    table = load(tmp_path / "t", **settings) if save else table_from_frame(frame, TableSource(**settings))
    assert (cells(table, "sex"), column(table, "other").is_text) == ([1, None, 0], True)
    assert table.ids().to_pylist() == ["m", "", "f"]
