"""Sealed jobs as a user runs them: the `skmeans` command, and real node processes over TLS."""

import csv
import json
import os
import re

import numpy as np
import pytest
import tomli_w

from skmeans_node.service.local.sites import with_dealer
from skmeans_node.service.options import make_spec
from tests.support import (
    SHARED_DATA,
    Sites,
    blobs,
    needs_shared_data,
    read_model,
    skmeans,
    skmeans_process,
    wait_for,
    write_csv,
)


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@needs_shared_data
def test_local_on_the_penguins_cut_by_column(tmp_path):
    birds = [row for path in sorted((SHARED_DATA / "penguins").glob("*.csv")) for row in read_rows(path)]
    rng, scratch, out = np.random.default_rng(0), tmp_path / "tmp", tmp_path / "out"
    scratch.mkdir()
    parts = {
        "a.csv": (["bill_length_mm", "bill_depth_mm"], rng.permutation(324)),
        "b.csv": (["flipper_length_mm", "body_mass_g"], 20 + rng.permutation(324)),
    }
    for name, (columns, order) in parts.items():
        lines = [["id", *columns], *([f"bird-{at}", *(birds[at][column] for column in columns)] for at in order)]
        (tmp_path / name).write_text("\n".join(map(",".join, lines)))
    command = ["local", "a.csv", "b.csv", "--split", "columns", "--id", "id", "-k", 3, "--out", out]
    done = skmeans_process(*command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)})

    model = read_model(out)
    assert "302 rows at 2 sites, in 3 clusters" in done.stdout  # two of the 304 have no measurement
    assert (model["mode"], model["privacy"], model["n_iter"]) == ("sealed", "blurred", 10)
    assert (model["sizes"], model["inertia"], model["converged"]) == (None, None, True)
    assert model["sealed"]["dealer"] is None and "there was no dealer" in done.stdout
    files = sorted(path.name for path in out.rglob("*.*"))
    assert files == ["model.json", "p1.csv", "p2.csv", "profile.csv", "report.html", "study.toml"]
    assert "could together recover every row" in (out / "report.html").read_text()
    assert not list(scratch.iterdir())

    first, second = (read_rows(out / "labels" / name) for name in ("p1.csv", "p2.csv"))
    assert list(first[0]) == ["id", "cluster"]
    measured = [at for at in range(20, 324) if birds[at]["body_mass_g"] != "NA"]
    assert [row["id"] for row in first] == [f"bird-{at}" for at in parts["a.csv"][1] if at in measured]
    labels = {row["id"]: row["cluster"] for row in first}
    assert labels == {row["id"]: row["cluster"] for row in second}
    gentoo, others = (
        {labels[f"bird-{at}"] for at in measured if (birds[at]["species"] == "Gentoo") == wanted}
        for wanted in (True, False)
    )
    assert len(gentoo) == 1 and len(others) == 2 and not gentoo & others


def test_long_lived_nodes_survive_a_kill_and_sign_the_model(tmp_path):
    rows = np.column_stack([np.arange(200), blobs(200, d=4)])
    settings = {"id": "c1", "modes": ["sealed"], "splits": ["columns"], "min_sites": 2}
    with Sites(tmp_path, {"bank": rows[:, :3], "insurer": rows, "notary": rows}) as sites:
        sites.offer("bank", role_holders=["insurer", "notary"], **settings)
        sites.offer("insurer", role_holders=["bank", "notary"], columns=["c4", "c5"], **settings)
        config = sites.folder("notary").config
        top = config.read_text().partition("\n[datasets.")[0]
        config.write_text(top + "\n" + tomli_w.dumps({"datasets": {"data": {"dealer": True}}}))
        sites.start().await_links()

        job = sites.run("insurer", "run", "data", "-k", 3, "--split", "columns", "--sizes", "--detach").stdout.strip()
        wait_for(lambda: sites.call("insurer", "job", job=job)["phase"] in ("init", "lloyd"))
        sites.kill("insurer")
        sites.start("insurer").await_links()
        done = sites.run("bank", "result", job, "--out", "out")
        assert "no labels were made" in done.stdout and not (tmp_path / "bank" / "out" / "labels").exists()
        assert sum(read_model(tmp_path / "bank" / "out")["sizes"]) == 200
        assert "signed by every site" in sites.run("bank", "audit", "out").stdout
        assert "whole rows" in sites.run("bank", "plot", "out", ok=False).stderr
        entries = [json.loads(line) for line in sites.run("bank", "audit", "--json", "--job", job).stdout.splitlines()]

    events = [entry["event"] for entry in entries]
    assert (events.count("roles"), events.count("charged"), events.count("opened"), events[-1]) == (2, 1, 1, "done")
    predicted = skmeans("predict", tmp_path / "bank" / "out", write_csv(tmp_path / "new.csv", rows)).stdout
    assert {row["cluster"] for row in csv.DictReader(predicted.splitlines())} == {"0", "1", "2"}


@pytest.mark.slow
def test_two_nodes_alone_see_the_traffic_before_they_approve(tmp_path):
    rows = np.column_stack([np.arange(200), blobs(200, d=4)])
    settings = {"id": "c1", "modes": ["sealed"], "splits": ["columns"], "min_sites": 2, "allow_joint_labels": True}
    with Sites(tmp_path, {"bank": rows[:, :3], "insurer": rows}) as sites:
        sites.offer("bank", role_holders=["insurer"], **settings)
        sites.offer("insurer", role_holders=["bank"], columns=["c4", "c5"], approval="manual", **settings)
        sites.start().await_links()
        job = sites.run("bank", "run", "data", "-k", 3, "--split", "columns", "--starts", 2, "--detach").stdout.strip()
        sites.await_approval("insurer", job)
        request = " ".join(sites.run("insurer", "status", job).stdout.split())
        assert re.search(r"it sends about \d+ MB between the two holders: \d+ s on a fast network", request)
        sites.run("insurer", "approve", job)
        sites.run("bank", "result", job, "--out", "out")
        assert "signed by every site" in sites.run("bank", "audit", "out").stdout
    assert {row["cluster"] for row in read_rows(tmp_path / "bank" / "out" / "labels" / "bank.csv")} == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("n_rows", "roles", "n_nodes"), [(100, None, 2), (40_000, None, 3), (100, "p2,p1,p3", 3), (40_000, "p1,p2", 2)]
)
def test_local_adds_a_dealer_only_where_doing_without_costs_too_much(tmp_path, n_rows, roles, n_nodes):
    tables = [{"path": write_csv(tmp_path / f"{at}.csv", blobs(n_rows, d=3, seed=at))} for at in range(2)]
    spec = make_spec("local", 4, {"mode": "sealed", "roles": roles and roles.split(",")})
    assert len(with_dealer(tables, spec)) == n_nodes
