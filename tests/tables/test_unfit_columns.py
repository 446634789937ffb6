"""Columns that read as numbers, but that a job must not quietly cluster on."""

import numpy as np
import pytest

from skmeans_node.features.agreement import agree, make_offer
from skmeans_node.methods.dp.declared import agree_on, declare
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.extremes import KEPT, Extremes, ExtremesTally
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.names import looks_like_id
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store import repeats
from skmeans_node.tables.table import Table
from tests.tables.helpers import read

RNG = np.random.default_rng(0)
IDS, X = RNG.permutation(10_000)[:60], RNG.normal(size=60)


@pytest.fixture(params=["array", "frame", "text"])
def table_of(request, tmp_path):
    def make(**columns):
        rows = np.column_stack(list(columns.values()))
        if request.param == "array":
            return Table.from_array(rows, list(columns))
        if request.param == "frame":
            return table_from_frame(columns, TableSource())
        return read(tmp_path, "\n".join(",".join(map(str, row)) for row in [columns, *rows.tolist()]))

    return make


def layout_of(table, listed=False, asked=None):
    return agree([make_offer(table.columns, listed, asked)], ["p1"])


def test_names_of_ids_are_told_from_measurements():
    ids = ["ID", "patient_id", "PatientID", "customerId", "patientid", "Case No.", "id_patient", "MRN"]
    others = ["lipid", "paid", "COVID", "uric acid", "number of visits", "NO", "width", "patient age"]
    assert list(filter(looks_like_id, ids + others)) == ids


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("ids", [IDS, np.arange(60), np.r_[IDS[:57], IDS[:2], np.nan]])
def test_ids_are_left_out_unless_the_job_names_them(table_of, monkeypatch, listed, ids):
    monkeypatch.setattr(repeats, "_SLICE_KEYS", 16)
    table = table_of(patient_id=ids, ward_id=IDS % 5, sample_id=X, lipid=IDS)
    layout = layout_of(table, listed)
    assert layout.names == ["lipid", "sample_id", "ward_id"]
    assert list(layout.left_out) == ["patient_id"] and "looks like an id" in layout.left_out["patient_id"]
    assert layout_of(table, listed, ["patient_id"]).names == ["patient_id"]


@pytest.mark.parametrize("ids", [IDS, IDS % 2])
def test_under_dp_the_rows_do_not_decide_what_is_an_id(ids):
    columns = Table.from_array(np.c_[ids, X], ["patient_id", "x"]).columns

    def names(bounds, asked=None):
        return agree_on([declare(columns, False, bounds, asked, 1.0)], ["p1"]).layout.names

    assert names({"*": (0, 9)}) == ["x"]
    assert (
        names({"*": (0, 9)}, ["patient_id", "x"]) == names({"*": (0, 9), "patient_id": (0, 9)}) == ["patient_id", "x"]
    )


@pytest.mark.parametrize("tiny", [X * 1e-120, 1e-95 + X * 1e-108, np.full(60, 1e-120), np.r_[np.zeros(59), 5e-324]])
def test_a_spread_too_small_to_measure_stops_the_jobs_that_use_it(table_of, tiny):
    table = table_of(x=X, tiny=tiny)
    with pytest.raises(TableError, match=r"'tiny'.*too small to measure"):
        layout_of(table)
    assert layout_of(table, asked=["x"]).names == ["x"]
    assert table.columns[1].problem is None  # such rows can still be labelled


def test_p_values_zeros_and_small_units_are_fine(table_of):
    table = table_of(p=np.r_[1e-300, 1e-120, RNG.random(58)], small=X * 1e-90, zero=np.zeros(60))
    assert layout_of(table).names == ["p", "small", "zero"]


@pytest.mark.parametrize("n_values", [3, 2 * KEPT, 500])
@pytest.mark.parametrize(("n_parts", "n_gaps"), [(1, 0), (1, 3_000), (37, 1)])
def test_extremes_do_not_depend_on_how_the_cells_are_cut(n_values, n_parts, n_gaps):
    cells = np.r_[np.full(n_gaps, np.nan), RNG.integers(n_values, size=9_000)]
    values, counts = np.unique(cells[n_gaps:], return_counts=True)
    pairs = list(zip(values, counts, strict=True))
    streamed, added = ExtremesTally(), Extremes()
    for part in np.array_split(cells, n_parts):
        streamed.add(part)
        added += Table.from_array(part[:, None], ["x"]).columns[0].extremes
    assert list(streamed.result().counts) == list(added.counts) == sorted({*pairs[:KEPT], *pairs[-KEPT:]})


def test_the_site_is_told_of_ids_that_repeat_too_often_to_be_left_out():
    table = Table.from_array(np.c_[np.repeat(IDS[:20], 3), IDS % 5], ["patient_id", "ward_id"])
    assert [len(list(column.cautions())) for column in table.columns] == [1, 0]
