"""Applying a model through real nodes: the command, Python, HTTP and a Dask dataset."""

import json
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.crypto.roster import Card
from tests.applied_studies import BOUNDS, customers
from tests.compute.test_cluster import Site
from tests.service.conftest import Served
from tests.support import read_model, skmeans, skmeans_process, wait_for

SETTINGS = {
    "categories": {"region": ["east", "north", "west"]},
    "privacy": ["blurred", "dp"],
    "bounds": BOUNDS,
    "epsilon_budget": 5,
    "missing": {"*": []},
}
MADE = "--columns", "age,income,balance,region", "--transform", "balance=asinh"
TABLES = {name: customers(n, seed) for seed, (name, n) in enumerate({"a": 1_500, "b": 700, "c": 200}.items())}


@pytest.fixture
def sites(tmp_path):
    with Served(tmp_path, dict.fromkeys("abc", np.zeros((1, 1))), settings=SETTINGS) as sites:
        for name, rows in TABLES.items():
            rows.to_csv(tmp_path / name / "data.csv", index=False)
        sites.start().await_links()
        sites.run("b", "run", "data", "-k", "2..3", *MADE, "--out", "made")
        yield sites


def applied_in(folder):
    return json.loads((folder / "applied.json").read_text())


def jobs_used(sites):
    return sites.status("b")["datasets"][0]["jobs_used"]


def test_a_named_model_on_next_months_table_with_approval_and_audit(sites):
    home = sites.root / "b"
    sites.run("b", "name", "made/models/k3.json", "1=savers")
    assert "is signed by every site" in sites.run("b", "audit", "made/models/k3.json").stdout
    customers(800, 9).to_csv(home / "data.csv", index=False)
    sites.offer("c", **SETTINGS, approval="manual")
    job_id = sites.run("b", "apply", "made/models/k3.json", "data", "--refit", "--detach").stdout.strip()
    sites.await_approval("c", job_id)
    asked = " ".join(sites.run("c", "status", job_id).stdout.split())
    assert "Every site gets the whole model" in asked and '"centers"' not in asked
    sites.run("c", "approve", job_id)
    assert "1: savers" in sites.run("b", "result", job_id, "--out", "out").stdout

    names = {path.name for path in (home / "out").iterdir()}
    assert names == {
        "applied.json",
        "profile.csv",
        "table1.html",
        "report.html",
        "flow.svg",
        "labels",
        "study.toml",
        "transcript.jsonl",
    }
    assert (home / "out/labels/b.csv").read_text() == sites.run("b", "predict", "made/models/k3.json").stdout
    assert "1: savers" in {each.text for each in ElementTree.parse(home / "out/flow.svg").iter()}
    entries = sites.audit("a", "--job", job_id)
    assert entries[0]["apply"] == applied_in(home / "out")["model"] and entries[0]["refit"]
    assert "applied" in [each.get("query") for each in entries] and jobs_used(sites) == 2

    sites.offer("c", **SETTINGS)
    first = applied_in(home / "out")
    assert "replace the files" in sites.run("b", "run", "--study", "out", "--out", "out").stdout
    assert applied_in(home / "out") | {"job": job_id} == first and jobs_used(sites) == 2
    assert "holds a model" in sites.run("b", "apply", "made", "data", "--out", "made", ok=False).output
    assert "name the model itself" in sites.run("b", "apply", "out", "data", ok=False).output
    sites.run("b", "apply", "made", "data", "--out", "out")
    assert not (home / "out/flow.svg").exists() and applied_in(home / "out")["agreement"] is None


def test_a_model_of_an_earlier_roster_still_needs_no_consent(sites):
    for name in sites.names:
        sites.kill(name)
    sites.run("c", "rekey")
    sites.cards["c"] = Card.load(sites.root / "c/c.card")
    sites.share_roster()
    sites.start().await_links()
    sites.run("b", "apply", "made", "data", "--out", "out")
    assert jobs_used(sites) == 2


def test_python_http_and_the_budget(sites):
    node, made = api.connect(sites.root / "b"), read_model(sites.root / "b/made")
    model = api.load_model(sites.root / "b/made", sites.root / "b")
    found = node.apply(model, "data", privacy="dp", epsilon=2)
    assert np.array_equal(found.labels_, model.predict(TABLES["b"])) and found.applied_["epsilon"] == 2
    spent = [each for each in sites.audit("c", "--job", found.applied_["job"]) if each["event"] == "spent"]
    assert len(spent) == found.details.n_rounds and sites.status("c")["datasets"][0]["budget"]["largest_job"] < 5

    with sites.http(sites.add_user("b", "alice", "analyst")) as http:
        request = {"dataset": "data", "apply": made, "against": f"{made['attestation']['job'][:6]}:3"}
        job = wait_for(lambda: (answer := http.post("/api/v1/jobs", json=request)).status_code != 401 and answer).json()
        wait_for(lambda: http.get(f"/api/v1/jobs/{job['id']}").json()["state"] == "done")
        agreement = http.get(f"/api/v1/jobs/{job['id']}/files/applied.json").json()["agreement"]
        assert np.shape(agreement["table"]) == (made["k"], 3)
        for wrong in ("made/model.json", job["id"], [1]):
            assert "apply" in http.post("/api/v1/jobs", json=request | {"apply": wrong}).json()["fields"]


def test_a_dask_site_gives_the_one_machine_result(sites):
    (sites.root / "b/parts").mkdir()
    for number, first in enumerate(range(0, 700, 250)):
        part = TABLES["b"][first : first + 250]
        part[part.columns[:: 1 if number else -1]].to_parquet(sites.root / f"b/parts/{number}.parquet", index=False)
    found = []
    with closing(Site(sites.root)) as cluster:
        cluster.hire("first", "second")
        for where in ({}, {"dask": cluster.address}):
            sites.offer("b", **SETTINGS, path="parts", **where)
            asked = "--against", "made/models/k2.json", "--survival", "time,left"
            sites.run("b", "apply", "made/models/k3.json", "data", *asked, "--out", "out")
            names = "outcomes.csv", "profile.csv", "labels/b.csv"
            found.append([(sites.root / "b/out" / name).read_text() for name in names])
            found[-1].append(applied_in(sites.root / "b/out") | {"job": None})
    assert found[0] == found[1] and found[0][2].count("\n") == 701


def test_local_takes_the_models_levels_and_an_exact_model_keeps_the_files_private(tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in TABLES]
    for path, rows in zip(paths, TABLES.values(), strict=True):
        rows.assign(region=rows.region.map({"east": 1, "north": 2, "west": 7})).to_csv(path, index=False)
    made, out = tmp_path / "made", tmp_path / "out"
    skmeans("local", *paths[:2], "-k", 3, *MADE, "--categories", "region=1,2,7", "--privacy", "exact", "--out", made)
    shown = skmeans_process("local", *paths[1:], "--apply", made, "--out", out).stdout
    assert (out / "labels/p2.csv").read_text() == skmeans("predict", made, paths[2]).stdout
    assert "Only you can read these files" in shown and (out / "report.html").stat().st_mode & 0o077 == 0

    frames = [pd.read_csv(path) for path in paths[1:]]
    found = api.local(frames, apply=api.load_model(made), privacy="exact")
    assert found.applied_["sizes"] == np.bincount(found.labels_).tolist()
    assert np.array_equal(found.predict(frames[0], reading={}), found.site_labels_["p1"])


def test_two_spellings_of_a_header_and_the_file_with_an_unknown_level(tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in TABLES]
    for path, rows in zip(paths, TABLES.values(), strict=True):
        rows.rename(columns={"age": "age (years)"}).to_csv(path, index=False)
    for name, age in (("short", "age"), ("long", "age (years)")):
        skmeans("local", *paths, "-k", 2, "--columns", f"{age},region", "--privacy", "exact", "--out", tmp_path / name)
    for first, second in (("short", "long"), ("long", "short")):
        skmeans(
            "local", *paths, "--apply", first, "--against", second, "--privacy", "exact", "--out", "out", cwd=tmp_path
        )
        assert applied_in(tmp_path / "out")["agreement"]["ari"] == 1
    paths[2].write_text(paths[2].read_text().replace("north", "south", 1))
    refused = skmeans("local", *paths, "--apply", "short", ok=False, cwd=tmp_path).output
    assert "'region' of c.csv has the level 'south'" in refused
