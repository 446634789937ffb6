"""Public data sets, as published, against pandas told exactly how to read each."""

import numpy as np
import pandas as pd
import pytest

from tests.tables.helpers import SHARED_DATA, column, load, refusal

pytestmark = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the public data in ../shared/data")


@pytest.mark.parametrize(
    ("pattern", "settings", "options", "n_rows"),
    [
        ("heart/*.data", {"header": False}, {"header": None, "na_values": "?"}, 920),
        ("wine/*.csv", {}, {"sep": ";"}, 6497),
        ("penguins/*.csv", {}, {}, 344),
        pytest.param("beijing/*", {}, {}, 420768, marks=pytest.mark.slow),
        ("benchmarks/*", {}, {}, 136476),
    ],
)
def test_every_number_is_read(pattern, settings, options, n_rows):
    for path in SHARED_DATA.glob(pattern):
        table = load(path, **settings)
        expected = pd.read_csv(path, **options).select_dtypes("number")
        np.testing.assert_allclose(table.values, expected.to_numpy(float), rtol=1e-15)
        stopped = [column.name for column in table.columns if not column.is_text and column.job_problem]
        assert stopped == (["c5"] if path.name == "processed.va.data" else [])  # its cholesterol has zeros
        n_rows -= table.n_rows
    assert n_rows == 0


def test_the_swiss_hospital_has_no_cholesterol():
    path = SHARED_DATA / "heart" / "processed.switzerland.data"
    (chol,) = load(path, header=False, rename={"c5": "chol"}, columns=["chol"], missing={"chol": [0]}).columns
    assert (chol.n_missing, chol.reading) == (123, "empty")


EXPORTS = SHARED_DATA / "exports"


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("currency-brackets.csv", {"balance": "$"}),
        ("percent.csv", {"share": "%"}),
        ("units.csv", {"crp": "mg/L"}),
        *((f"{name}.csv", {}) for name in ("trailing-minus", "unicode-minus", "detection-limit", "stata-missing")),
        *((name, {}) for name in ("yes-no.csv", "checked.csv", "aligned.txt")),
        *((name, {}) for name in ("declared-missing.sav", "extended-missing.dta", "transport.xpt")),
    ],
)
def test_an_export_equals_the_clean_table(name, units):
    table, clean = (load(EXPORTS / each, id="customer") for each in (name, "clean.csv"))
    assert table.digest == clean.digest
    assert [(c.name, c.levels, c.job_problem) for c in table.columns] == [(c.name, (), None) for c in clean.columns]
    assert {column.name: column.unit for column in table.columns if column.unit} == units


def test_exports_with_two_readings_name_the_setting():
    assert "missing = { age = [999] }" in str(column(load(EXPORTS / "code-999.csv"), "age").job_problem)
    message = refusal(load, EXPORTS / "repeated-ids.csv", id="customer")
    assert "'customer'" in message and "repeated_ids = true" in message
    for settings in ({"id": "customer"}, {}):
        assert "REDCap export with repeating instruments" in refusal(load, EXPORTS / "repeat-rows.csv", **settings)
