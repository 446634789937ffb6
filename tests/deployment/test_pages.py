"""The manual's commands, run as they are written."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from skmeans_node import files
from skmeans_node.node.settings.config import SiteConfig
from tests.analyses.profile.helpers import read_profile
from tests.outcome_studies import pooled_lines
from tests.support import ROOT, SHARED_DATA, SKMEANS, free_ports, needs_shared_data, read_model


def follow(page, folder):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    ports = sorted(set(re.findall(r"127\.0\.0\.1:\d+", script)))  # the page's own may be taken here
    free = dict(zip(ports, free_ports(len(ports)) if ports else [], strict=True))
    script = re.sub(r"127\.0\.0\.1:\d+", lambda found: f"127.0.0.1:{free[found[0]]}", script)
    environment = os.environ | {"PATH": f"{Path(SKMEANS).parent}:{os.environ['PATH']}"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script], cwd=folder, env=environment, stdout=output, stderr=output, process_group=0
        )
        try:
            status = shell.wait(240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # the nodes, if the page failed before it stopped them
    assert status == 0, (folder / "output").read_text()
    return (folder / "output").read_text()


@needs_shared_data
def test_the_deployment_page(tmp_path):
    for path in (SHARED_DATA / "heart").glob("*.data"):
        shutil.copyfile(path, tmp_path / path.name)
    output = follow("steward/deploying.md", tmp_path)
    model = read_model(tmp_path / "result")
    assert (len(model["centers"]), model["sites"]) == (4, ["cleveland", "hungarian", "switzerland", "va"])
    assert abs(sum(model["sizes"]) - 920) < 20
    assert [path.name for path in (tmp_path / "result/labels").iterdir()] == ["switzerland.csv"]
    assert re.search(rf"{model['attestation']['job']}\s+heart.*done", output)
    assert len(set(re.findall(r"Fingerprint: (.*)", output))) == 1
    assert "node stopped" in (tmp_path / "va/node.log").read_text()


@needs_shared_data
def test_the_tutorial_on_survival(tmp_path):
    for path in (SHARED_DATA / "survival").glob("flchain-*.csv"):
        shutil.copyfile(path, tmp_path / path.name)
    output = follow("start/tutorial-survival.md", tmp_path)
    page = (ROOT / "docs/start/tutorial-survival.md").read_text()
    shown = "\n".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
    assert [line for line in shown.splitlines() if line not in output] == []

    sites = read_model(tmp_path / "survival")["sites"]
    rows = pd.concat(pd.read_csv(tmp_path / f"{site}.csv").assign(site=site) for site in sites)
    rows["group"] = pd.concat(
        pd.read_csv(tmp_path / f"survival/labels/{site}.csv") for site in sites
    ).cluster.to_numpy()
    pooled = pooled_lines(rows, survival="futime,death", adjust=["age", "sex"]).xs("1", level="cluster")
    found = pd.read_csv(tmp_path / "survival/outcomes.csv").query("cluster == '1'")
    assert found.estimate.tolist() == pytest.approx(pooled.estimate.tolist(), rel=0.02)
    assert all((tmp_path / "survival" / name).exists() for name in ("survival.svg", "forest.svg", "report.html"))


@needs_shared_data
def test_the_tutorial_on_validation(tmp_path):
    for path in (SHARED_DATA / "survival").glob("flchain-*.csv"):
        shutil.copyfile(path, tmp_path / path.name)
    output = follow("start/tutorial-validation.md", tmp_path)
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/start/tutorial-validation.md").read_text(), re.DOTALL)[1]
    assert [line for line in shown.splitlines() if line not in output] == []
    assert (tmp_path / "labels.csv").read_text() == (tmp_path / "validated/labels/flchain-1997.csv").read_text()
    assert "higher risk" in (tmp_path / "derived/calculator.html").read_text()


@needs_shared_data
def test_the_tutorial(tmp_path):
    for path in (SHARED_DATA / "heart").glob("*.data"):
        shutil.copyfile(path, tmp_path / path.name)
    output = follow("start/tutorial.md", tmp_path)
    assert "column 'chol': 0 is repeated" in output and "  --missing chol=0\n" in output and "stopped" in output
    assert "spike" not in output
    chol = json.loads((tmp_path / "look/describe.json").read_text())["columns"]["chol"]
    assert (chol["mean"], chol["missing_share"]) == (pytest.approx(247, abs=3), pytest.approx(0.22, abs=0.01))

    model, lines = read_model(tmp_path / "heart"), read_profile(tmp_path / "heart/profile.csv")
    assert (model["k"], model["validity"]["clustered"]) == (2, False)
    assert min(model["validity"]["stability"]) > 0.85
    by_age = lines.loc["age", ""]["mean"].drop("all").sort_values().index
    disease = lines.loc["diagnosis", "disease"]
    assert disease.share[by_age].tolist() == pytest.approx([0.3, 0.8], abs=0.07)
    assert disease.p["all"] < 0.001
    sites = model["sites"]
    is_ill = pd.concat(pd.read_csv(tmp_path / f"{site}.csv") for site in sites).diagnosis.to_numpy() > 0
    labels = pd.concat(pd.read_csv(tmp_path / f"heart/labels/{site}.csv") for site in sites).cluster.to_numpy()
    for cluster in by_age:
        assert disease.low[cluster] < is_ill[labels == int(cluster)].mean() < disease.high[cluster]

    predicted, labelled = (pd.read_csv(tmp_path / name).cluster for name in ("va-labels.csv", "three/labels/va.csv"))
    assert predicted.equals(labelled)
    assert (tmp_path / "heart/report.private.html").exists()


def test_the_tutorial_with_twenty_practices(tmp_path):
    output = follow("start/tutorial-contributors.md", tmp_path)
    model, patients = read_model(tmp_path / "result"), pd.concat(map(pd.read_csv, tmp_path.glob("practices/*.csv")))
    assert model["sealed"]["contributors"] == {"count": 20, "rows": len(patients), "left_out": 0}
    groups = [35, 23, 5.2, 58, 33, 8.4, 77, 26, 6.0]
    assert [value for center in model["centers"] for value in center[:3]] == pytest.approx(groups, rel=0.1)
    assert f"{len(patients)} rows from 20 contributors" in (ROOT / "docs/start/tutorial-contributors.md").read_text()
    assert "that contribution stands" in output
    assert len(re.findall(r'^"P\d+",[012],', output, re.MULTILINE)) == len(pd.read_csv(tmp_path / "practices/1.csv"))


def test_the_example_config_is_valid():
    assert list(files.read_settings(ROOT / "configs/site.example.toml", SiteConfig).datasets) == ["heart", "visits"]
