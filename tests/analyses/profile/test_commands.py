"""A study through the commands and the Python API, on real nodes."""

import json
import stat

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.spec.job import FINE_COST
from tests.analyses.profile.helpers import patients, read_profile
from tests.support import Sites, blobs, dealt, read_model, skmeans

ROWS = patients(1_500).drop(columns="group")
FRAMES = {name: ROWS[at::3] for at, name in enumerate("abc")}


@pytest.fixture
def cli(tmp_path):
    for name, frame in FRAMES.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    return lambda line, ok=True: skmeans(*line.split(), ok=ok, cwd=tmp_path)


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_a_description_goes_on_to_a_comparison_in_the_same_folder(cli, tmp_path):
    out = tmp_path / "out"
    shown = cli("local a.csv b.csv c.csv --describe --columns age,albumin,ward --privacy exact --out out").output
    assert f"heart: {(ROWS.ward == 'heart').mean():.1%}" in shown
    assert names_in(out) == {"describe.json", "report.html", "study.toml", "transcript.jsonl"}
    described = json.loads((out / "describe.json").read_text())
    assert (described["format"], described["n_rows"]) == (1, len(ROWS))
    assert described["correlations"]["matrix"][0][1] == pytest.approx(ROWS.age.corr(ROWS.albumin), abs=1e-6)

    shown = cli("local --study out -k 3..4 --columns age,albumin --profile sex,death --out out").output
    assert f"They replace the files of job {described['job']}" in shown
    assert "death by cluster: Cramér's V = 0." in shown
    assert "describe.json" not in names_in(out)
    best = read_model(out)["k"]
    assert (out / "profile.csv").read_text() == (out / f"profiles/k{best}.csv").read_text()
    assert read_profile(out / "profile.csv").loc["sex", "female", "all"].n == (ROWS.sex == "female").sum()
    assert {stat.S_IMODE((out / f"profiles/k{k}.csv").stat().st_mode) for k in (3, 4)} == {0o600}

    cli("local --study out --describe --out out")
    assert names_in(out) == {"describe.json", "report.html", "study.toml", "transcript.jsonl"}


def test_a_file_of_the_users_under_our_name_is_left_alone(cli, tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("profile.csv", "describe.json"):
        (tmp_path / "out" / name).write_text("mine\n")
        assert "left alone" in cli("local a.csv b.csv c.csv -k 2 --out out", ok=False).output
        (tmp_path / "out" / name).unlink()


def test_the_split_of_a_budget_is_shown_before_the_job(cli):
    shown = cli("local a.csv b.csv c.csv -k 2 --profile stay --privacy dp --epsilon 1 --bounds age=0:99", ok=False)
    assert shown.output.index("20% for the means and shares by cluster") < shown.output.index("'stay' has none")


def test_names_stay_text_in_python_and_in_the_files(tmp_path):
    odd = {"age": "=cmd|' /C calc'!A0", "ward": "<script>w</script>"}
    frames = {name: frame.rename(columns=odd).replace("lung", "@SUM(1)") for name, frame in FRAMES.items()}
    model = api.local(frames, 3, columns=[odd["age"], "albumin"], profile=odd["ward"])
    assert "@SUM(1)" in model.profile_["level"].to_pylist()
    model.save(tmp_path / "model")
    lines = pd.read_csv(tmp_path / "model/profile.csv")
    assert not lines.column.str.startswith("=").any()
    assert "'@SUM(1)" in lines.level.tolist()

    described = api.describe(frames, columns=list(odd.values()))
    assert described.columns[odd["age"]]["median"] == pytest.approx(ROWS.age.median(), abs=2)
    described.save(tmp_path / "described")
    for folder in ("model", "described"):
        assert "<script>" not in (tmp_path / folder / "report.html").read_text()
    with pytest.raises(api.SkmeansError, match="call describe"):
        api.local(frames, describe=True)


def test_at_a_consortium(tmp_path):
    rows = np.column_stack([blobs(900), np.random.default_rng(0).integers(2, size=900)])
    with Sites(tmp_path, dict(zip("abc", dealt(rows, 3), strict=True))).start().await_links() as sites:
        shown = sites.run("b", "describe", "data", "--out", "look").output
        described = json.loads((tmp_path / "b/look/describe.json").read_text())
        assert f"About {described['n_rows']} rows" in shown
        assert described["n_rows"] == pytest.approx(900, abs=15)
        sites.run("c", "result", described["job"][:6], "--out", "look")
        assert json.loads((tmp_path / "c/look/describe.json").read_text()) == described
        assert "(rule: privacy)" in sites.run("b", "describe", "data", "--privacy", "exact", ok=False).output

        node = api.connect(tmp_path / "a")
        assert node.describe("data").columns == described["columns"]
        job = node.submit("data", range(2, 5), profile=["c3"])
        model, used = job.result(), node.status()["datasets"][0]["jobs_used"]
        assert used == 2 + FINE_COST  # the repeated description was free
        sites.run("c", "result", job.id, "-k", 4, "--out", "four")
        assert read_profile(tmp_path / "c/four/profile.csv").loc["c3", ""].n.tolist()[:4] == list(
            model.models_[4].cluster_sizes_
        )
        assert node.status()["datasets"][0]["jobs_used"] == used
        with pytest.raises(api.SkmeansError, match="use description"):
            node.job(described["job"]).result()
