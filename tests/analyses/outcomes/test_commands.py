"""The outcomes through real nodes: the command, Python, HTTP, the console and a Dask dataset."""

import io
import json
import re
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.spec.job import FINE_COST
from tests.compute.test_cluster import Site
from tests.outcome_studies import pooled_lines, study
from tests.report.pages import section_of, text_of
from tests.service.conftest import Served
from tests.support import read_model, skmeans, skmeans_process, wait_for

pytestmark = pytest.mark.slow
ROWS = study(900, 3, 0)
SETTINGS = {"categories": {"stage": ["I", "II", "III"], "arm": ["control", "drug"]}, "privacy": ["exact", "blurred"]}
ASKED = (
    "-k",
    3,
    "--columns",
    "x,y",
    "--survival",
    "time,died",
    "--outcome",
    "cost",
    "--adjust",
    "crp,stage",
    "--by",
    "arm",
)


def own_rows(rows, site):
    return rows[rows.site == site].drop(columns=["site", "group"])


@pytest.fixture
def sites(tmp_path):
    with Served(tmp_path, dict.fromkeys("abc", np.zeros((1, 1))), settings=SETTINGS) as sites:
        for site, name in enumerate("abc"):
            own_rows(ROWS, site).to_csv(tmp_path / name / "data.csv", index=False)
        yield sites.start().await_links()


def texts_in(picture):
    return [each.text for each in ElementTree.parse(picture).iter("{http://www.w3.org/2000/svg}text")]


def test_local_writes_the_files_and_users_text_stays_text(tmp_path):
    names = {"died": "=died<b>", "arm": "@arm & co"}
    paths = [tmp_path / f"{site}.csv" for site in range(3)]
    for site, path in enumerate(paths):
        own_rows(ROWS, site).rename(columns=names).to_csv(path, index=False)
    asked = "local", *paths, "-k", 3, "--columns", "x,y", "--privacy", "exact", "--out", (out := tmp_path / "out")
    shown = skmeans_process(*asked, "--survival", "time,=died<b>", "--adjust", "crp", "--by", "@arm & co").stdout
    lost = ROWS.crp.isna().sum()
    assert f"hazard ratios, adjusted for crp and site. {lost} rows were lost to gaps." in shown

    lines = pd.read_csv(out / "outcomes.csv")
    assert ",".join(lines) == "outcome,model,term,level,cluster,measure,estimate,low,high,p,n,events"
    assert set(lines.outcome) == {"'=died<b>"} and set(lines.term) == {"cluster", "crp", "'@arm & co"}
    labels = pd.concat(pd.read_csv(out / f"labels/p{site}.csv") for site in (1, 2, 3)).cluster.to_numpy()
    expected = pooled_lines(ROWS.assign(group=labels), survival="time,died", adjust=["crp"], by="arm")
    assert sorted(lines.p.dropna()) == pytest.approx(sorted(expected.p), rel=1e-4)
    curves = pd.read_csv(out / "survival.csv")
    assert ",".join(curves) == "cluster,time,at_risk,survival,low,high" and set(curves.cluster) == {*"012", "all"}
    assert {"Number at risk", "Time to =died<b> = 1"} <= set(texts_in(out / "survival.svg"))
    assert "Test of interaction" in texts_in(out / "forest.svg")
    assert {path.stat().st_mode & 0o077 for path in out.glob("*.*")} == {0}
    page = (out / "report.html").read_text()
    assert "died<b>" not in page and section_of(page, "outcomes").count("<svg") == 2
    assert "Cox regression with Efron's rule for ties, stratified by site" in text_of(page)

    skmeans_process("local", "--study", out, "--out", tmp_path / "again")
    assert (tmp_path / "again/outcomes.csv").read_text() == (out / "outcomes.csv").read_text()
    skmeans_process(*asked)
    assert not {"outcomes.csv", "survival.csv", "survival.svg", "forest.svg"} & {path.name for path in out.iterdir()}
    (out / "forest.svg").write_text("<svg>my own</svg>")
    assert "forest.svg" in skmeans(*asked, "--outcome", "cost", ok=False).stderr
    assert (out / "forest.svg").read_text() == "<svg>my own</svg>"


def test_the_command_python_and_http_agree_and_the_price_is_told_and_charged(sites):
    done = sites.run("a", "run", "data", *ASKED, "--out", "out")
    assert f"This job uses {1 + FINE_COST} jobs of each site's allowance" in done.stderr
    written = pd.read_csv(sites.root / "a/out/outcomes.csv")

    options = {"columns": ["x", "y"], "survival": ("time", "died"), "outcome": "cost", "adjust": ["crp", "stage"]}
    model = api.connect(sites.root / "b").submit("data", 3, by="arm", **options).result()
    assert model.outcomes_["estimate"].to_numpy() == pytest.approx(written.estimate.to_numpy(), nan_ok=True)
    assert model.survival_.num_rows == len(pd.read_csv(sites.root / "a/out/survival.csv"))

    with sites.http(sites.add_user("c", "ana", "analyst")) as http:
        request = {"dataset": "data", "k": 3, "by": "arm"} | options | {"survival": "time,died", "outcome": ["cost"]}
        job_id = http.post("/api/v1/jobs", json=request).json()["id"]
        wait_for(lambda: http.get(f"/api/v1/jobs/{job_id}").json()["state"] == "done")
        assert pd.read_csv(io.BytesIO(http.get(f"/api/v1/jobs/{job_id}/files/outcomes.csv").content)).equals(written)
        assert http.get(f"/api/v1/jobs/{job_id}/files/forest.svg").headers["content-type"].startswith("image/svg")
        refused = http.post("/api/v1/jobs", json=request | {"privacy": "dp", "epsilon": 1})
        assert refused.is_client_error and "does not work under" in refused.text

    entries = sites.audit("c")
    assert [entry["cost"] for entry in entries if entry["event"] == "charged"] == [1 + FINE_COST]  # and two repeats
    asked = next(entry for entry in entries if entry["event"] == "asked")
    assert (asked["survival"], asked["by_column"]) == (["time", "died"], "arm")
    assert {"outcome counts", "outcome step"} <= {entry.get("query") for entry in entries}


def test_a_steward_reads_what_it_opens_and_can_keep_a_column_back(sites):
    sites.offer("a", **SETTINGS, approval="manual")
    with sites.http(sites.add_user("a", "ines", "steward")) as http:
        http.headers["Origin"] = str(http.base_url).rstrip("/")
        wait_for(lambda: http.get("/api/v1/status").status_code == 200)
        form = {"dataset": "data", "k": "3", "columns": ["x", "y"], "survival": "time, died", "adjust": ["age"]}
        submitted = http.post("/new", data=form)
        assert submitted.status_code == 303, text_of(submitted.text)
        job_id = re.search(r"/jobs/(\w+)", submitted.headers["location"])[1]
        wait_for(lambda: "Your decision" in http.get(f"/jobs/{job_id}").text)
        preview = text_of(http.get(f"/jobs/{job_id}").text)
        assert "events and censored rows in intervals of time" in preview and "sites which collude" in preview
        assert f"It will use {1 + FINE_COST} jobs of" in preview
        assert "events and censored rows in intervals of time" in sites.run("a", "status", job_id).stdout
        http.post(f"/jobs/{job_id}/approve")
    assert "hazard ratios, adjusted for age and site" in sites.run("b", "result", job_id, "--out", "out").stdout
    assert read_model(sites.root / "b/out")["columns"] == ["x", "y"]

    sites.offer("a", columns=["x", "y", "time"])
    refused = sites.run("b", "run", "data", "-k", 3, "--survival", "time,died", ok=False).stderr
    assert "'died'" in refused


def test_a_dask_site_gives_the_one_machine_result(sites):
    (sites.root / "b/parts").mkdir()
    rows = own_rows(ROWS, 1)
    for number, first in enumerate(range(0, len(rows), 80)):
        rows[first : first + 80].to_parquet(sites.root / f"b/parts/{number}.parquet", index=False)
    found = []
    with closing(Site(sites.root)) as cluster:
        cluster.hire("first", "second")
        for where in ({}, {"dask": cluster.address}):
            sites.offer("b", **SETTINGS, path="parts", **where)
            sites.run("a", "run", "data", *ASKED, "--profile", "relapse,age", "--out", "out")
            found.append([(sites.root / "a/out" / name).read_text() for name in ("outcomes.csv", "survival.csv")])
            found[-1].append(json.dumps(read_model(sites.root / "a/out")["profile"]))
    assert found[0] == found[1] and found[0][0].count("hazard ratio") > 10
