"""A copy of the package gets one more module and one more line in the registry, and nothing else."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.report.pages import section_of, table_of, text_of
from tests.service.conftest import Served
from tests.support import ROOT, blobs, dealt, read_model, skmeans_process, wait_for

pytestmark = pytest.mark.slow
ROWS = np.column_stack([blobs(900), np.random.default_rng(1).normal(size=900)])
SETTINGS = {"privacy": ["exact", "blurred", "dp"], "bounds": {"*": [-30, 30]}, "epsilon_budget": 100}
TOLD = "How many rows of each cluster are positive in c3."


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    copy = shutil.copytree(ROOT / "skmeans_node", tmp_path_factory.mktemp("package") / "skmeans_node")
    shutil.copy(Path(__file__).with_name("toy.py"), copy / "analyses")
    registry = copy / "analyses/registry.py"
    registry.write_text(registry.read_text().replace(",\n)\n", ',\n    "toy:Positives",\n)\n', 1))
    return copy.parent


@pytest.fixture
def sites(package, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(package))
    with Served(tmp_path, dict(zip("abc", dealt(ROWS, 3), strict=True)), settings=SETTINGS) as sites:
        yield sites.start().await_links()


def at_a(sites, *arguments, ok=True):
    return skmeans_process(*arguments, cwd=sites.root / "a", ok=ok)


def positives_by_cluster(sites, job_id):
    for name in sites.names:
        skmeans_process("result", job_id, "--out", "fetched", cwd=sites.root / name)
    labels = np.concatenate([pd.read_csv(sites.root / name / f"fetched/labels/{name}.csv").cluster for name in "abc"])
    return np.bincount(labels[ROWS[:, 2] > 0]).tolist()


def test_it_is_in_the_form_the_stewards_preview_the_audit_log_and_the_report(sites):
    sites.offer("a", **SETTINGS, approval="manual")
    steward = sites.add_user("a", "ines", "steward")
    with sites.http(steward) as http:
        http.headers["Origin"] = str(http.base_url).rstrip("/")
        wait_for(lambda: http.get("/api/v1/status").status_code == 200)
        assert re.search(r'<label for="positives_in">Count positives in</label>', http.get("/new?draft=1").text)
        assert "positives_in" in http.get("/openapi.json").json()["components"]["schemas"]["JobRequest"]["properties"]
        form = {"dataset": "data", "k": "3", "privacy": "exact", "positives_in": "c3"}
        submitted = http.post("/new", data=form)
        assert submitted.status_code == 303, text_of(submitted.text)
        job_id = re.search(r"/jobs/(\w+)", submitted.headers["location"])[1]
        wait_for(lambda: "Your decision" in http.get(f"/jobs/{job_id}").text)
        preview = text_of(http.get(f"/jobs/{job_id}").text)
        assert "Count positives in c3" in preview and TOLD in preview and "It will use 3 jobs of" in preview
        http.post(f"/jobs/{job_id}/approve")

    expected = positives_by_cluster(sites, job_id)
    page = (sites.root / "a/fetched/report.html").read_text()
    assert [int(cells[0]) for cells in table_of(page, "positives").values()] == expected
    assert TOLD in text_of(section_of(page, "revealed"))
    model = read_model(sites.root / "a/fetched")
    assert model["columns"] == ["c1", "c2"] == [each["column"] for each in model["profile"]["figures"]]

    entries = [
        json.loads(line) for line in skmeans_process("audit", "--json", cwd=sites.root / "b").stdout.splitlines()
    ]
    assert any(entry["event"] == "summed" and entry["query"] == "positives" for entry in entries)
    assert any('"positives_in": "c3"' in json.dumps(entry) for entry in entries)
    assert [entry["cost"] for entry in entries if entry["event"] == "charged"] == [3]
    assert "signed by every site" in at_a(sites, "audit", "fetched").stdout


def test_it_is_in_the_command_with_its_file_its_numbers_and_its_share_of_the_budget(sites):
    assert "--positives-in TEXT" in at_a(sites, "run", "--help").stdout
    asked = "run", "data", "-k", 3, "--positives-in", "c3"
    summary, out = at_a(sites, *asked, "--privacy", "exact", "--out", "first").stdout, sites.root / "a"
    counts = pd.read_csv(out / "first/positives.csv").positives.tolist()
    assert counts == positives_by_cluster(sites, read_model(out / "first")["attestation"]["job"])
    assert re.search(rf"positive rows\n─+\nCluster 0 +{counts[0]}\n", summary)
    assert tomllib.loads((out / "first/study.toml").read_text())["positives-in"] == "c3"
    assert '"phase":"positives"' in (out / "first/transcript.jsonl").read_text()

    backwards = read_model(out / "first")
    backwards["centers"].reverse()
    (out / "backwards.json").write_text(json.dumps(backwards))
    at_a(sites, "run", "--study", "first", "--like", "backwards.json", "--out", "first")
    assert pd.read_csv(out / "first/positives.csv").positives.tolist() == counts[::-1]

    at_a(sites, *asked, "--like", "first", "--out", "blurred")
    assert pd.read_csv(out / "blurred/positives.csv").positives.tolist() == pytest.approx(counts[::-1], abs=12)
    private = at_a(sites, *asked, "--privacy", "dp", "--epsilon", 20, "--out", "dp")
    assert "10% for counting positives" in private.stderr
    assert pd.read_csv(out / "dp/positives.csv").positives.sum() == pytest.approx(sum(counts), abs=25)
    assert "does not work in sealed mode" in at_a(sites, *asked, "--mode", "sealed", ok=False).stderr
