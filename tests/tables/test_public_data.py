"""Public data sets, as published, against pandas told exactly how to read each."""

import numpy as np
import pandas as pd
import pytest

from tests.tables.helpers import SHARED_DATA, load

pytestmark = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the public data in ../shared/data")


@pytest.mark.parametrize(
    ("pattern", "settings", "options", "n_rows"),
    [
        ("heart/*.data", {"header": False}, {"header": None, "na_values": "?"}, 920),
        ("wine/*.csv", {}, {"sep": ";"}, 6497),
        ("penguins/*.csv", {}, {}, 344),
        ("beijing/*Dongsi*", {}, {}, 35064),
        ("benchmarks/[sy]*", {}, {}, 11484),
    ],
)
def test_every_number_is_read(pattern, settings, options, n_rows):
    for path in SHARED_DATA.glob(pattern):
        table = load(path, **settings)
        expected = pd.read_csv(path, **options).select_dtypes("number")
        np.testing.assert_allclose(table.values, expected.to_numpy(float), rtol=1e-15)
        assert all(column.is_text or column.problem is None for column in table.columns)
        n_rows -= table.n_rows
    assert n_rows == 0


def test_the_swiss_hospital_has_no_cholesterol():
    path = SHARED_DATA / "heart" / "processed.switzerland.data"
    (chol,) = load(path, header=False, rename={"c5": "chol"}, columns=["chol"], missing={"chol": [0]}).columns
    assert (chol.n_missing, chol.reading) == (123, "empty")
