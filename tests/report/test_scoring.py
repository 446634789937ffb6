"""`predict` on next month's rows: drift, bad rows, margins, and the clusters' names."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.features import portable
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import model_digest
from tests.applied_studies import CHANGES, PREPARING, UNDER_DP, customers, drift_of, in_thousands, labelled, run
from tests.report.pages import summary_of, table_of
from tests.support import read_model, skmeans

ROWS = customers(2_000, 0)
AS_THEY_ARE = "--missing", "*=[]"


@pytest.fixture(scope="module")
def model():
    transform = PREPARING["transform"] | {"income": "log1p"}
    return run(ROWS, 3, **PREPARING | {"transform": transform}).model


@pytest.fixture
def predict(model, tmp_path):
    (tmp_path / "model.json").write_text(model.to_json())

    def run_on(rows, *options, ok=True):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return skmeans("predict", ".", "rows.csv", *AS_THEY_ARE, *options, ok=ok, cwd=tmp_path)

    return run_on


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_rows", "options"), [(300, PREPARING), (5_000, PREPARING | {"fill": "mean"}), (9_000, UNDER_DP)]
)
def test_fresh_samples_of_any_size_raise_no_alarm_and_real_changes_do(n_rows, options):
    for seed in range(3):
        model = run(customers(n_rows, seed), 3, noise_seed=seed, **options).model
        for n in (1, 2, 3, 10, 40, 300, 5_000):
            assert [drift_of(model, customers(n, 100 + each))["warnings"] for each in range(4)] == [[]] * 4
        assert drift_of(model, customers(200_000, 50 + seed))["warnings"] == []
        for column, change in CHANGES.values():
            named = drift_of(model, change(customers(400, 99)))["warnings"]
            assert named[0].startswith(f"'{column}' has changed") and all("shares" in each for each in named[1:])


def test_the_command_warns_by_name_and_is_otherwise_quiet(predict):
    fresh = customers(500, 1)
    assert predict(fresh).stderr == ""
    warned = predict(in_thousands(fresh).assign(claims=np.nan))
    assert "'income' has changed: its mean lies 9." in warned.stderr and "Check its unit" in warned.stderr
    assert "'claims' has changed: 100% of its cells are missing, against 0%" in warned.stderr
    assert len(pd.read_csv(io.StringIO(warned.stdout))) == 500
    assert "The clusters' shares have changed" in predict(fresh[fresh.age > 60]).stderr
    compared = predict(fresh, "--drift").stderr
    assert "Stability index" in compared and "balance" in compared and "Warning" not in compared


def test_python_warns_and_gives_the_figures_of_a_job(model):
    fitted, rows = api.FittedModel(model, reading={"missing": {"*": []}}), customers(900, 2, shares=(0.2, 0.3, 0.5))
    with pytest.warns(api.DriftWarning) as caught:
        fitted.predict(rows)
    found, applied = fitted.drift(rows), run(rows, apply=model.to_json(), privacy="exact").model.applied
    assert [str(each.message) for each in caught] == [f"{each}." for each in found["warnings"]]
    for name in ("sizes", "shares", "stability_index", "relative_distance", "outlier_share"):
        assert found[name] == pytest.approx(getattr(applied, name))
    for name, column in applied.columns.items():
        assert found["columns"][name].pop("changes") == column.changes
        assert found["columns"][name] == pytest.approx(column.model_dump(exclude={"changes"}))
    assert fitted.drift(rows[:0])["n_rows"] == 0


def with_bad_rows(n_rows):
    rows = customers(n_rows, 3).astype({"age": object}).assign(customer=[f"c{at}" for at in range(n_rows)])
    rows.loc[[4, n_rows - 2], "income"] = -20.0
    rows.loc[7, "region"] = "south"
    rows.loc[n_rows - 5, "age"] = "forty"
    return rows


def test_a_bad_row_is_named(predict):
    rows = with_bad_rows(50)
    message = predict(rows[:20].assign(income=1.0), ok=False).stderr
    assert "line 9, column 'region': the cell is none of the model's levels" in message and "--skip-bad-rows" in message
    message = predict(rows.drop([7, 45]), "--id", "customer", ok=False).stderr
    assert "row 5 (customer c4): column 'income'" in message and "2 such" in message and "--skip-bad-rows" in message


@pytest.mark.parametrize("n_rows", [50, pytest.param(200_000, marks=pytest.mark.slow)])
def test_bad_rows_are_skipped_and_the_rest_scored_as_before(predict, n_rows):
    rows, options = with_bad_rows(n_rows), ("--id", "customer", "--keep", "left")
    done, bad = predict(rows, "--skip-bad-rows", *options), [4, 7, n_rows - 5, n_rows - 2]
    found = pd.read_csv(io.StringIO(done.stdout))
    assert list(found)[-3:] == ["left", "problem", "margin"]
    assert np.flatnonzero(found.cluster.isna()).tolist() == np.flatnonzero(found.problem.notna()).tolist() == bad
    assert [text.split()[0] for text in found.problem[bad]] == ["'income'", "'region'", "'age'", "'income'"]
    expected = pd.read_csv(io.StringIO(predict(rows.drop(bad), *options).stdout))
    assert found.drop(bad).drop(columns="problem").to_numpy().tolist() == expected.to_numpy().tolist()
    assert "No cluster for 1 row, where 'region' holds none of its levels. See row 8 (customer c7)." in done.stderr


def test_one_odd_answer_or_a_lone_bad_row_is_skipped_and_a_bad_column_is_not(predict):
    rows = customers(200, 3).assign(fraud=["maybe", *["no"] * 193, *["yes"] * 6])
    assert (
        pd.read_csv(io.StringIO(predict(rows, "--skip-bad-rows").stdout)).cluster.isna().tolist()
        == [True] + [False] * 199
    )
    assert "'age' holds no number" in predict(rows[1:2].assign(age="abc"), "--skip-bad-rows").stdout
    assert "no row can be labelled" in predict(rows.assign(age="abc"), "--skip-bad-rows", ok=False).stderr


def test_even_a_noisy_model_tells_an_empty_or_constant_column_and_says_what_it_can_hide(tmp_path):
    options = UNDER_DP | {"columns": ["age", "income", "visits"], "transform": {}}
    model, rows = run(customers(700, 0), 2, **options).model, customers(3_000, 1)
    found = drift_of(model, rows.assign(income=np.nan, visits=0.0))["columns"]
    assert (found["income"]["changes"], found["visits"]["changes"][0], found["visits"]["spread"]) == (
        ["gaps"],
        "mean",
        0,
    )
    (tmp_path / "model.json").write_text(model.to_json())
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert (
        "own noise can hide a shift"
        in skmeans("predict", ".", "rows.csv", *AS_THEY_ARE, "--drift", cwd=tmp_path).stderr
    )


def test_a_balance_in_cents_shows_through_asinh(model):
    found = drift_of(model, customers(3_000, 1).assign(balance=lambda rows: 100 * rows.balance))
    assert "spread" in found["columns"]["balance"]["changes"] and "Check its unit" in found["warnings"][0]


def test_python_skips_bad_rows_too(model):
    fitted, rows = api.FittedModel(model, reading={"missing": {"*": []}}), with_bad_rows(50).astype({"age": str})
    with pytest.warns(UserWarning, match="No cluster for") as caught:
        assert np.flatnonzero(fitted.predict(rows, skip_bad_rows=True) < 0).tolist() == [4, 7, 45, 48]
    assert len(caught) == 3
    with warnings.catch_warnings(action="error"):
        assert fitted.predict_table(ROWS, skip_bad_rows=True)["problem"].null_count == len(ROWS)


def test_the_margin_is_the_lead_over_the_next_centre_and_small_on_few_cells(model):
    rows = ROWS.dropna()
    distances = np.sort(api.FittedModel(model).transform(rows, reading={"missing": {"*": []}}))
    whole = labelled(model, rows)
    assert whole.column_names[-1] == "margin"
    assert whole["margin"].to_numpy() == pytest.approx(distances[:, 1] - distances[:, 0], abs=1e-9)
    only_visits = labelled(model, rows[["visits"]].reindex(columns=rows.columns))
    assert np.median(only_visits["distance"]) < np.median(whole["distance"])
    assert np.median(only_visits["margin"]) < 0.7 * np.median(whole["margin"])
    assert labelled(run(ROWS, 1, columns=["age"]).model, rows)["margin"].null_count == len(rows)


def test_asinh_is_numpys_and_has_a_way_back():
    values = np.concatenate([[0.0], *(sign * np.logspace(-200, 100, 601) for sign in (-1, 1))])
    assert portable.asinh(values) == pytest.approx(np.arcsinh(values), rel=1e-14, abs=0)
    assert portable.sinh(portable.asinh(values)) == pytest.approx(values, rel=1e-12, abs=0)
    ending = run(ROWS, 2, columns=["age", "balance"], transform={"balance": "asinh"}, privacy="exact", tol=0)
    expected = np.sinh(np.arcsinh(ROWS.balance).groupby(ending.labels).mean())
    assert ending.centers[:, 1] == pytest.approx(expected)


def test_names_follow_like_and_show_in_python(model):
    named = api.FittedModel(model).named(["low risk", None, "=high"])
    assert named.cluster_names_ == ["low risk", None, "=high"] and model.names is None
    assert named.profile_["cluster_name"].to_pylist()[:4] == ["low risk", None, "=high", None]
    assert "2: =high" in summary_of(named.details)
    later = run(customers(2_000, 4, shares=(0.15, 0.35, 0.5)), 3, **PREPARING, like=named).model
    assert later.names == named.cluster_names_
    assert np.argsort(np.array(later.centers)[:, 0]).tolist() == np.argsort(named.cluster_centers_[:, 0]).tolist()
    for wrong in (["a"], "abc", {3: "a"}, ["a", "A", None], {0: "x" * 31}, [1, 2, 3]):
        with pytest.raises(SkmeansError):
            named.named(wrong)


@pytest.mark.slow
def test_naming_writes_the_files_again_and_keeps_the_signatures(tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in ("bern", "genf", "chur")]
    for at, path in enumerate(paths):
        (in_thousands if at == 2 else pd.DataFrame)(ROWS[at::3]).to_csv(path, index=False)
    out = tmp_path / "out"
    skmeans("local", *paths, "-k", "2..3", "--columns", "age,income", "--survival", "time,left", "--out", out)
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    assert "0: =<b>low" in skmeans("name", out, "0==<b>low").stdout

    model = read_model(out)
    assert model_digest(model) in model["attestation"]["models"]
    assert json.loads((out / f"models/k{model['k']}.json").read_text()) == model
    page = (out / "report.html").read_text()
    assert (
        "0: =<b>low" in table_of(page, "sizes") and "<b>low" not in page and "At p3, &#39;income&#39; lies far" in page
    )
    for name in ("profile.csv", "outcomes.csv", "survival.csv"):
        assert pd.read_csv(out / name).cluster_name[0] == "'=<b>low"
    assert all("0: =&lt;b&gt;low" in (out / name).read_text() for name in ("forest.svg", "survival.svg"))
    assert set(pd.read_csv(io.StringIO(skmeans("predict", out, paths[0]).stdout)).cluster_name.dropna()) == {"'=<b>low"}
    assert "no cluster 7" in skmeans("name", out, "7=x", ok=False).output

    skmeans("name", out, "0=")
    assert [path.name for path, content in before.items() if path.read_bytes() != content] == []
    skmeans("name", out, "1=high")
    skmeans("local", "--study", out, "--like", out, "--out", out)
    assert pd.read_csv(out / "labels/p1.csv").query("cluster == 1").cluster_name.unique().tolist() == ["high"]
    assert "replace the files" in skmeans("local", "--study", out, "--out", out).stdout
