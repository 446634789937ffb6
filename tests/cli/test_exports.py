"""Exports as people send them, through the commands: units across sites, kept settings, found levels, suggestions."""

import csv
import io
import json
import stat
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from skmeans_node import api
from skmeans_node.node.settings.config import Dataset
from skmeans_node.tables.load import load_table
from tests.support import skmeans

pytestmark = pytest.mark.slow


def patients(seed, n=60):
    rng = np.random.default_rng(seed)
    is_old = np.arange(n) % 2
    return pd.DataFrame(
        {
            "patient": [f"{seed}-{row}" for row in range(n)],
            "age": rng.integers(30, 40, n) + 40 * is_old,
            "chol": np.round(rng.normal(180 + 100 * is_old, 8)),
            "sex": np.where(is_old, "male", "female"),
        }
    )


def clusters(text):
    return [row["cluster"] for row in csv.DictReader(io.StringIO(text))]


@pytest.fixture
def exports(tmp_path, monkeypatch):
    """One site sends SPSS, one a unit in the header, and one its own codes and another unit in the cells."""
    monkeypatch.chdir(tmp_path)
    first, second, third = map(patients, range(3))
    first["sex"] = 1 + (first["sex"] == "male")
    labels = {"column_labels": {"age": "Age <at> entry"}, "variable_value_labels": {"sex": {1: "Female", 2: "Male"}}}
    pyreadstat.write_sav(first, "a.sav", **labels)
    second = second.astype({"chol": str})
    second.loc[[0, 2], ["chol", "age"]] = "<170", 999
    second.rename(columns={"chol": "chol (mg/dL)"}).to_csv("b.csv", index=False)
    third["chol"], third["sex"] = [f"{value / 40} mmol/L" for value in third["chol"]], third["sex"].str[0]
    third.to_csv("c.csv", index=False)
    levels = "--categories sex=female,male --level p3:sex:female=f --level p3:sex:male=m"
    return f"local a.sav b.csv c.csv -k 2 --privacy exact --out out --id patient {levels}".split()


def test_three_exports_are_stopped_until_settled_and_then_predicted_as_they_were_read(exports, tmp_path):
    assert "missing = { age = [999] }" in skmeans(*exports, ok=False).stderr
    exports += ["--missing", "age=999"]
    assert "'chol' is in mg/dL at p2, but in mmol/L at p3" in skmeans(*exports, ok=False).stderr
    summary = skmeans(*exports, "--multiply", "p3:chol=40").stdout
    assert "at p2: in 'chol', 2 cells are a detection limit" in " ".join(summary.split())

    model, report = json.loads((tmp_path / "out/model.json").read_text()), (tmp_path / "out/report.html").read_text()
    assert model["sizes"] == [90, 90] and model["inputs"][1]["unit"] == "mg/dL"
    assert sorted(center[1] for center in model["centers"]) == pytest.approx([180, 280], abs=3)
    assert "Age &lt;at&gt; entry" in report and "chol (mg/dL)" in report
    assert "detection limit" not in report
    assert "2 cells are a detection limit" in (tmp_path / "out/report.private.html").read_text()
    for name in ("study.toml", "report.private.html"):
        assert stat.S_IMODE((tmp_path / "out" / name).stat().st_mode) == 0o600

    for site, name in (("p2", "b.csv"), ("p3", "c.csv")):
        predicted = skmeans("predict", "out", name)
        assert (predicted.stdout, predicted.stderr) == ((tmp_path / f"out/labels/{site}.csv").read_text(), "")
    (tmp_path / "new.csv").write_text("age,chol,sex\n999,4.5 mmol/L,f\n999,7.0 mmol/L,m\n")
    unsettled = skmeans("predict", "out/model.json", "new.csv", ok=False)
    assert "--as SITE" in unsettled.stderr and "--multiply chol=" in unsettled.stderr
    assert clusters(skmeans("predict", "out", "new.csv", "--as", "p3").stdout) == clusters(predicted.stdout)[:2]
    assert (
        "--multiply chol=" in skmeans("predict", "out", "b.csv", "--as", "p3", "--missing", "age=999", ok=False).stderr
    )
    skmeans("plot", "out", "b.csv")
    assert "counted as that limit: chol 2" in (tmp_path / "out/report.private.html").read_text()


def test_a_named_text_column_takes_its_levels_from_the_tables_and_an_index_is_the_id(tmp_path):
    frames = [patients(seed).set_index("patient").rename(columns={"chol": "chol [mg/dL]"}) for seed in range(3)]
    frames[2].loc["2-0", "sex"], frames[1]["sex"] = "diverse", frames[1]["sex"].str.upper()
    reading = {"id": "patient", "missing": {"chol": [0]}}
    model = api.local(frames, 2, columns=["sex", "chol [mg/dL]"], privacy="exact", reading=reading)
    assert [name.lower() for name in model.center_columns_] == ["sex=diverse", "sex=female", "sex=male", "chol [mg/dl]"]
    model.save(tmp_path)
    assert (tmp_path / "labels/p1.csv").read_text().startswith('patient,cluster,distance,missing,outlier,margin\n"0-0"')
    rows = pd.DataFrame({"sex": ["male"], "chol [mg/dL]": [0]})
    assert api.load_model(tmp_path).predict(rows).tolist() == [model.labels_[1]]


def test_polars_categories_go_through_real_nodes():
    kinds = pl.Categorical, pl.Enum(["female", "male"]), pl.String
    frames = [pl.DataFrame(patients(seed).to_dict("list")).cast({"sex": kind}) for seed, kind in enumerate(kinds)]
    model = api.local(frames, 2, columns=["age", "sex"], privacy="exact", reading={"id": "patient"})
    assert list(model.center_columns_) == ["age", "sex=female", "sex=male"]
    assert model.predict(frames[1]).tolist() == model.labels_[60:120].tolist() == model.labels_[:2].tolist() * 30
    assert model.labels_[0] != model.labels_[1]


def test_a_suggested_block_reads_the_file(tmp_path):
    frame = patients(0).rename(columns={"chol": "chol (mg/dL)", "sex": 'sex "at birth"'})
    frame.loc[:2, "age"], frame["seen"], frame["No"] = -9, pd.date_range("2024-01-01", periods=60), range(60)
    frame.to_csv(tmp_path / "Ward 7.csv", index=False, sep=";")
    printed = skmeans("check", "--suggest", tmp_path / "Ward 7.csv").stdout
    block = tomllib.loads(printed)["datasets"]["ward-7"]
    assert block == {
        "path": str(tmp_path / "Ward 7.csv"),
        "id": "patient",
        "columns": ["age", "chol", 'sex "at birth"'],
        "categories": {'sex "at birth"': ["female", "male"]},
        "missing": {"age": [-9]},
        "units": {"chol": "mg/dL"},
    }
    assert "# Left out 'seen'" in printed and "# Left out 'No'" in printed
    assert [column.job_problem for column in load_table(Dataset(**block).source, tmp_path).columns] == [None] * 3
