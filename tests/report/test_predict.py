"""Rows that the job labelled get the same labels again, or a word on why they may not."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
import tomli_w

from skmeans_node import api
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.service.local.sites import require_distinct
from tests.support import blobs, dealt, skmeans, write_csv

GAPS = np.column_stack([np.zeros(150, bool), np.arange(150) % 4 == 0])
ROWS = np.where(GAPS, np.nan, blobs(150) + 200)
CODED = np.nan_to_num(ROWS)
READING = {"missing": {"c2": [0]}, "rename": {"Chol": "c2"}}


@pytest.fixture(scope="module")
def ending():
    return simulate(dealt(ROWS, 3), 3)


@pytest.fixture(autouse=True)
def site(tmp_path, ending):
    """Its file has a title, a footer, an id and a column that the model lacks. new.csv has none of those."""
    (tmp_path / "model.json").write_text(ending.model.to_json())
    (tmp_path / "site").mkdir()
    frame = pd.DataFrame({"who": np.arange(150) * 7, "c1": CODED[:, 0], "Chol": CODED[:, 1], "Other": 1})
    (tmp_path / "site/own.csv").write_text(f"Export\n{frame.to_csv(index=False)}1,2,3,4\n")
    dataset = {"path": "own.csv", "id": "who", "skip_rows": 1, "skip_last_rows": 1}
    dataset |= {"missing": {"c2": [0], "c3": [9]}, "rename": {"Chol": "c2", "Other": "c3"}}
    (tmp_path / "site/site.toml").write_text(tomli_w.dumps({"name": "p1", "datasets": {ending.model.dataset: dataset}}))
    write_csv(tmp_path / "new.csv", CODED, ["c1", "Chol"])


def clusters(done):
    return pd.read_csv(io.StringIO(done.stdout))["cluster"].tolist()


@pytest.mark.parametrize(
    "arguments",
    [
        "--site site",
        "site/own.csv",
        "new.csv --site site",
        "new.csv --site site --missing c1=-999",
        "new.csv --missing c2=0 --rename Chol=c2",
    ],
)
def test_predict_gives_the_jobs_labels(cli, ending, arguments):
    done = cli(f"predict model.json {arguments}")
    assert clusters(done) == ending.labels.tolist()
    assert "Note" not in done.stderr


def test_the_current_folder_is_the_site(tmp_path, ending):
    done = skmeans("predict", "../model.json", "../new.csv", cwd=tmp_path / "site")
    assert clusters(done) == ending.labels.tolist()
    assert "site.toml" in done.stderr


def test_with_no_codes_predict_and_plot_say_so(cli, ending):
    assert "--missing c2=0" in cli("predict model.json new.csv --rename Chol=c2", ok=False).stderr
    done = cli("predict model.json new.csv --rename Chol=c2 --real c2=0")
    assert clusters(done) != ending.labels.tolist()
    assert "missing cells in c2" in done.stderr
    assert "--missing" in cli("plot model.json new.csv --rename Chol=c2 --real c2=0").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "or give the rows as FILE"),
        ("new.csv --site nowhere", "there is no site"),
        ("--site site --missing c1=0", "reading options go with FILE"),
        ("--site site --out site/own.csv", "which is an input"),
        ("new.csv --out model.json", "which is an input"),
    ],
)
def test_a_mistake_in_predict_gets_a_message(cli, arguments, cause):
    assert cause in cli(f"predict model.json {arguments}", ok=False).stderr


@pytest.mark.parametrize("rows", [CODED, CODED.astype(object), pd.DataFrame(CODED, columns=["c1", "Chol"])])
def test_python_takes_codes_and_renames(tmp_path, ending, rows):
    model, labels = api.load_model(tmp_path), ending.labels.tolist()
    with warnings.catch_warnings(action="error"):
        assert model.predict(rows, reading=READING).tolist() == labels
        assert model.transform(rows, reading=READING).argmin(axis=1).tolist() == labels
        assert api.load_model(tmp_path, site=tmp_path / "site").predict(rows).tolist() == labels


def test_python_warns_when_the_codes_are_unknown(ending):
    with pytest.warns(UserWarning, match="missing cells in c2"):
        api.FittedModel(ending.model).predict(CODED)


@pytest.mark.parametrize("kind", [float, int, object, str])
def test_a_masked_cell_is_missing(ending, kind):
    model, masked = api.FittedModel(ending.model, reading={}), np.ma.array(CODED.astype(int).astype(kind), mask=GAPS)
    assert np.array_equal(model.transform(masked), model.transform(np.trunc(ROWS)))
    assert np.array_equal(model.transform(list(masked)), model.transform(np.trunc(ROWS)))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda model: model.predict([[1, 2], [3]]), "different lengths"),
        (lambda model: model.transform(3), "expected rows of 2 columns"),
        (lambda model: model.predict(CODED, reading=3), "reading is a mapping"),
        (lambda model: model.predict(CODED, reading={"missing": 0}), "missing"),
        (lambda model: model.predict(CODED, reading={"missing": {"c9": [0]}}), "no column 'c9'"),
        (lambda _: api.local(dealt(ROWS, 3), 2, columns=3), "columns"),
        (lambda _: api.local(dealt(ROWS, 3), 2, roles=3), "roles"),
        (lambda _: api.local(dealt(ROWS, 3), 2, reading=3), "reading is a mapping"),
        (lambda _: api.local(dealt(ROWS, 3), init={}), "holds no centre"),
        (lambda _: api.local(3, 2), "a list of tables"),
        (lambda _: api.local([ROWS, ROWS], 2), "given twice"),
    ],
)
def test_a_mistake_in_python_raises_our_error(ending, mistake, cause):
    with pytest.raises(api.SkmeansError, match=cause):
        mistake(api.FittedModel(ending.model))


def test_a_file_may_serve_twice_only_for_different_sheets(tmp_path):
    sheets = [{"path": tmp_path / "new.csv", "sheet": name} for name in "aba"]
    with pytest.raises(api.SkmeansError, match="p1 and p3"):
        require_distinct(sheets)
