"""Dates, postcodes and telephone numbers are no quantities, in whatever format they come."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.suggestion import with_few_levels, with_found_levels
from tests.groups import as_sites
from tests.tables.helpers import cells, column, load

RNG = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 900, 120), "D"))
ZIPS = RNG.choice([4109, 10115, 20095, 80331], 120)


def compact(form):
    return DAYS.dt.strftime(form).astype(int).to_numpy()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        *(("x", compact(form), "dates") for form in ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m", "%Y%m%d%H%M%S")),
        ("x", np.append(compact("%Y%m%d")[3:], [0, 99991231, 99999999]), "dates"),
        *(
            (name, ZIPS, "codes")
            for name in ("zip", "ZIP Code", "home_postcode", "postalCode", "PLZ", "zip5", "dx_code", "billing_zip")
        ),
        *((name, ZIPS * 100_003, "codes") for name in ("phone", "Phone number", "mobile", "tel2")),
        ("x", np.append(compact("%Y%m%d"), [20230400, 20231345, 18991230, 88888888]), "dates"),
        ("date_seen", compact("%y%m%d"), "dates"),
        ("year_to_date", ZIPS * 7, None),
        ("lines_of_code", ZIPS, None),
        ("revenue_mobile", ZIPS * 100, None),
        ("x", RNG.integers(19_000_000, 21_000_000, 120), None),
        ("x", RNG.integers(190_000, 210_000, 120), None),
        ("year", DAYS.dt.year.to_numpy(), None),
        ("phone", RNG.integers(0, 2, 120), None),
        ("mobile", RNG.integers(0, 900, 120), None),
        ("sex_code", RNG.integers(1, 3, 120), None),
        ("phone_calls", ZIPS * 100, None),
        ("zip", ZIPS + 0.5, None),
        ("zipper", ZIPS, None),
    ],
)
def test_what_counts_as_no_quantity(name, values, expected):
    assert table_from_frame({name: values}, TableSource()).columns[0].no_quantity == expected


def test_a_job_leaves_them_out_unless_it_names_them():
    rows = pd.DataFrame({"x": RNG.normal(size=120), "seen": compact("%Y%m%d") * 1.0, "zip": ZIPS})
    rows.loc[:39, "seen"] = np.nan  # one site cannot tell
    model = simulate(as_sites(rows), 2).model
    assert model.columns == ["x"] and model.left_out["seen"] == "it holds dates" and "a code" in model.left_out["zip"]
    assert simulate(as_sites(rows), 2, columns=["x", "seen", "zip"]).model.columns == ["x", "seen", "zip"]


def test_under_dp_the_name_alone_decides():
    rows = pd.DataFrame(RNG.normal(size=(900, 2)), columns=["x", "zip"])
    with Simulation(as_sites(rows), settings=EVERY_CONSENT | {"bounds": {"*": [-5, 5]}}) as simulation:
        assert simulation.run(2, privacy="dp", epsilon=50).model.columns == ["x"]


SPSS_DAY = (date(2023, 4, 15) - date(1582, 10, 14)).days
SAS_DAY = (date(2023, 4, 15) - date(1960, 1, 1)).days


@pytest.mark.parametrize(
    ("write", "display_format", "stored", "written"),
    [
        *((pyreadstat.write_dta, form, SAS_DAY, "2023-04-15") for form in ("%td", "%tdDD/NN/CCYY", "%-td", "%dD_m_Y")),
        (pyreadstat.write_dta, "%tm", 63 * 12 + 3, "2023-04-01"),
        (pyreadstat.write_dta, "%tq", 63 * 4 + 1, "2023-04-01"),
        (pyreadstat.write_dta, "%ty", 2023, "2023-01-01"),
        (pyreadstat.write_dta, "%tcDDmonCCYY_HH:MM", (SAS_DAY * 24 + 9) * 3_600_000, "2023-04-15 09:00:00"),
        *((pyreadstat.write_sav, form, SPSS_DAY * 86_400, "2023-04-15") for form in ("MOYR8", "QYR8", "EDATE10")),
        (pyreadstat.write_sav, "DATETIME20", SPSS_DAY * 86_400 + 60, "2023-04-15 00:01:00"),
        *(
            (pyreadstat.write_xport, form, SAS_DAY, "2023-04-15")
            for form in ("MONYY7.", "EURDFDD10.", "DDMMYYP10.", "YYQ6.")
        ),
        (pyreadstat.write_xport, "E8601DT19.", SAS_DAY * 86_400, "2023-04-15 00:00:00"),
    ],
)
def test_a_date_is_left_out_whatever_its_display_format(tmp_path, write, display_format, stored, written):
    write(
        pd.DataFrame({"x": [1.5, 2], "seen": [stored, None]}), tmp_path / "t", variable_format={"seen": display_format}
    )
    table = load(tmp_path / "t", keep=["seen"])
    assert (column(table, "seen").is_text, column(table, "seen").no_quantity) == (True, "dates")
    assert table.read_carried()["seen"].to_pylist() == [written, ""]


@pytest.mark.parametrize(
    ("write", "display_format", "unit"),
    [
        (pyreadstat.write_sav, "TIME8", "s"),
        (pyreadstat.write_sav, "DTIME11", "s"),
        (pyreadstat.write_xport, "TIME8.", "s"),
        (pyreadstat.write_xport, "DAYGRP.", None),
        (pyreadstat.write_sav, "DOLLAR8", None),
    ],
)
def test_a_duration_keeps_its_seconds_even_past_a_day(tmp_path, write, display_format, unit):
    write(pd.DataFrame({"stay": [90.0, 108_000.0]}), tmp_path / "t", variable_format={"stay": display_format})
    table = load(tmp_path / "t")
    assert (cells(table, "stay"), column(table, "stay").unit) == ([90, 108_000], unit)


@pytest.mark.parametrize("code", [-9, 999_999_999_999_999])
@pytest.mark.parametrize("declared", [True, False])
def test_a_date_may_have_a_labelled_code(tmp_path, code, declared):
    frame, labels = pd.DataFrame({"x": [1.5, 2], "seen": [SPSS_DAY * 86_400.0, code]}), {"seen": {code: "not known"}}
    missing = {"missing_ranges": {"seen": [code]}} if declared else {}
    pyreadstat.write_sav(
        frame, tmp_path / "t", variable_format={"seen": "DATE11"}, variable_value_labels=labels, **missing
    )
    table = load(tmp_path / "t", keep=["seen"])
    assert (cells(table, "x"), table.read_carried()["seen"].to_pylist()) == ([1.5, 2], ["2023-04-15", ""])


@pytest.mark.parametrize(
    "spell", [lambda days: days, lambda days: days.dt.date, lambda days: days.dt.strftime("%d.%m.%Y")]
)
def test_dates_never_become_levels(tmp_path, spell):
    few = pd.Series(np.resize(DAYS[:10], 120))
    pd.DataFrame({"x": RNG.normal(size=120), "seen": spell(few)}).to_parquet(tmp_path / "t")
    settings = [{"path": tmp_path / "t"}]
    assert not with_found_levels(settings, ["seen"])[0].get("categories")
    assert not with_few_levels(settings)[0].get("categories")
    assert "holds dates" in str(column(load(tmp_path / "t"), "seen").problem)


def test_only_text_with_few_levels_is_described(tmp_path):
    remarks = [f"remark {at}" if at < 6 else None for at in range(120)]
    columns = {"ward": RNG.choice(["a", "b"], 120), "name": [f"n{at}" for at in range(120)], "remark": remarks}
    pa.parquet.write_table(pa.table(columns | {"here": columns["ward"]}), tmp_path / "one")
    pa.parquet.write_table(pa.table(columns | {"ward": ["c"] * 120}), tmp_path / "other")
    found = with_few_levels([{"path": tmp_path / name} for name in ("one", "other")])
    assert [settings["categories"] for settings in found] == [{"ward": ["a", "b", "c"]}] * 2
