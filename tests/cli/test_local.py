"""`demo`, `local` and `predict`, through real node processes."""

import csv
import gzip
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.cluster import KMeans

from skmeans_node import api
from skmeans_node.service.local.consortium import consortium
from skmeans_node.service.local.sites import DATASET
from skmeans_node.service.options import make_spec
from tests.support import (
    SHARED_DATA,
    SKMEANS,
    blobs,
    dealt,
    needs_shared_data,
    read_model,
    skmeans,
    skmeans_process,
    wait_for,
    write_csv,
)

ROWS = blobs(300, spread=2).round(4)


@pytest.fixture
def paths(tmp_path):
    return [
        write_csv(tmp_path / f"{name}.csv", part, ["x", "y"]) for name, part in zip("abc", dealt(ROWS, 3), strict=True)
    ]


def labels_in(folder):
    return pd.concat(pd.read_csv(path) for path in sorted((folder / "labels").iterdir()))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_demo_matches_pooled_k_means():
    lines = re.findall(r"^(?:pooled|skmeans,) .*?([\d,.]+) +([\d.]+)% ", skmeans_process("demo").stdout, re.MULTILINE)
    (pooled, _), *ours = [(float(inertia.replace(",", "")), float(same)) for inertia, same in lines]
    assert len(ours) == 2
    assert all(inertia < 1.01 * pooled and same > 97 for inertia, same in ours)


def test_the_demo_writes_its_data_again_but_not_over_other_data(tmp_path):
    for _ in range(2):
        skmeans("demo", "--write-data", tmp_path)
    (tmp_path / "p2/patients.csv").write_text("ours")
    assert "holds other data" in skmeans("demo", "--write-data", tmp_path, ok=False).stderr
    assert (tmp_path / "p2/patients.csv").read_text() == "ours"


def test_exact_over_csv_gzip_and_parquet_equals_scikit_learn(tmp_path, paths):
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(paths[1].read_bytes()))
    pd.DataFrame(ROWS[200:, ::-1], columns=["Y", "X"]).to_parquet(tmp_path / "c.parquet")
    write_csv(tmp_path / "init.csv", ROWS[:3, ::-1], ["y", "x"])
    options = ["--privacy", "exact", "--scale", "none", "--init", "init.csv", "--tol", "0", "-k", "3", "--out", "out"]
    skmeans("local", "a.csv", "b.csv.gz", "c.parquet", *options, cwd=tmp_path)

    reference, model = KMeans(3, init=ROWS[:3], tol=0).fit(ROWS), read_model(tmp_path / "out")
    labels = labels_in(tmp_path / "out")
    assert list(labels.columns) == ["row", "cluster", "distance", "missing", "outlier", "margin"]
    assert labels["row"].tolist() == list(range(1, 101)) * 3
    assert (labels["cluster"] == reference.labels_).all()
    assert labels["distance"].to_numpy() == pytest.approx(reference.transform(ROWS).min(axis=1), abs=1e-6)
    assert np.array(model["centers"]) == pytest.approx(reference.cluster_centers_, abs=1e-9)
    assert (model["format"], model["privacy"], model["mode"], model["converged"]) == (1, "exact", "ring", True)
    assert list(model["seconds"]) == ["load", "init", "lloyd", "finish"]
    lines = list(map(json.loads, (tmp_path / "out/transcript.jsonl").read_text().splitlines()))
    phases, fitting = [line["phase"] for line in lines], ["filled", "moments"] + ["lloyd"] * len(model["history"])
    assert phases[: len(fitting)] == fitting
    assert {line["round"] for line in lines} == set(range(model["n_rounds"]))
    assert "lloyd" not in phases[len(fitting) :]


def test_untidy_files_and_data_frames_give_the_clean_files_result(tmp_path, paths):
    skmeans("local", *paths, "-k", 3, "--out", tmp_path / "clean")
    lines = [f"{y:.4f};{x:.4f};".replace(".", ",") for x, y in ROWS[100:200]]
    (tmp_path / "german.csv").write_text("\r\n".join(["Export März", "", " Y ;Ix;", *lines, ""]), "utf-16", newline="")
    pd.DataFrame(ROWS[200:], columns=["X", "y"]).to_excel(tmp_path / "c.xlsx", index=False)
    skmeans("local", "a.csv", "german.csv", "c.xlsx", "-k", 3, "--rename", "p2:Ix=x", "--out", "untidy", cwd=tmp_path)
    assert read_model(tmp_path / "untidy")["centers"] == read_model(tmp_path / "clean")["centers"]

    frames = [pd.DataFrame(part, columns=["x", "y"]) for part in dealt(ROWS, 3)]
    fitted = api.local(frames, 3, reading={"missing": {"x": [-999]}})
    assert np.array_equal(fitted.transform([[-999, 1]]), fitted.transform([[np.nan, 1]]))
    assert fitted.cluster_centers_.tolist() == read_model(tmp_path / "clean")["centers"]
    assert fitted.labels_.tolist() == labels_in(tmp_path / "clean")["cluster"].tolist()


def test_ids_and_names_stay_text(tmp_path):
    ids = ["007", "NA", "=HYPERLINK(1)", "-5", "@x", 'a,"b"', *(f"id{n}" for n in range(94))]
    for name, part in zip("ab", dealt(ROWS, 3), strict=False):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            rows = ([row_id, *row] for row_id, row in zip(ids, part.tolist(), strict=True))
            csv.writer(file).writerows([["=id", "<script>x</script>", "[/y]"], *rows])
    done = skmeans("local", "a.csv", "b.csv", "--id", "=id", "-k", 2, "--out", "out", cwd=tmp_path)
    assert "[/y]" in done.stdout
    written = [row[0] for row in csv.reader((tmp_path / "out/labels/p2.csv").read_text().splitlines())]
    assert written[:7] == ["'=id", "007", "NA", "'=HYPERLINK(1)", "-5", "'@x", 'a,"b"']
    report = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;x" in report
    assert not re.search("<script|HYPERLINK|id93", report)
    assert "id93" not in (tmp_path / "out/model.json").read_text() + (tmp_path / "out/transcript.jsonl").read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n" + "1,2\n" * 9, "p2 refused the job: it has fewer than 10 rows"),
        ("x,z\n" + "1,2\n3,5\n" * 9, "the column 'y' is missing at p2"),
        ("x,y\n" + "1,2\n3,5\n" * 9 + "4,oops\n7,1\n", r"p2: its column 'y'.*\n.*b.csv, line 20, column 'y'"),
        ("x,y\n" + "1,low\n3,high\n" * 9, r"p2: its column 'y'.*\n.*b.csv, line 2, column 'y'"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, paths, content, cause):
    paths[1].write_text(content)
    assert re.search(cause, skmeans("local", *paths, "-k", 2, "--out", tmp_path / "out", ok=False).stderr)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("local a.csv -k 2", "at least two files"),
        ("local a.csv nowhere.csv -k 2", "does not exist"),
        ("local a.csv b.csv", "such as -k 4"),
        ("local a.csv b.csv -k 2 --out a.csv/out", "cannot write"),
        ("local a.csv b.csv -k 2 --categories sex", "COLUMN=A,B"),
        ("local a.csv b.csv -k 2 --decimal p3:,", "no site p3"),
        ("local a.csv b.csv -k 2 --skip-rows many", "skip_rows"),
        ("predict a.csv a.csv", "is not a skmeans model"),
        ("init ../up", "name"),
        ("init ok --address nowhere", "HOST:PORT"),
        ("roster a.csv b.csv --out roster.toml", "a.csv is not a site's card"),
        ("node", "there is no site"),
        ("status", "there is no site"),
        ("run data -k 2", "there is no site"),
    ],
)
def test_a_mistake_gets_a_message(tmp_path, paths, arguments, cause):
    run = skmeans_process if arguments == "node" else skmeans  # a node takes over the signals
    assert cause in run(*arguments.split(), cwd=tmp_path, ok=False).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "c.csv"]


def test_no_node_outlives_a_killed_local(tmp_path, paths):
    with subprocess.Popen(
        [SKMEANS, "local", *paths, "-k", "2"], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as local:
        nodes = wait_for(lambda: (children := psutil.Process(local.pid).children(recursive=True))[3:] and children)
        local.kill()

    wait_for(lambda: all(has_ended(node.pid) for node in nodes))
    assert list(tmp_path.glob("skmeans-*")) == []


@needs_shared_data
def test_the_four_hospitals_keep_every_row(tmp_path):
    command = "local", *sorted(SHARED_DATA.glob("heart/*.data")), "--no-header", "-k", 4, "--out", tmp_path
    assert "--missing c5=0" in skmeans(*command, ok=False).stderr
    done = skmeans(*command, "--real", "c5=0")
    assert len(labels_in(tmp_path)) == 920
    assert len(read_model(tmp_path)["centers"]) == 4
    assert "Warning at p3: 'c5' lies far" in done.stdout  # the Swiss cholesterol of 0


@needs_shared_data
def test_the_wines_go_from_raw_files_to_a_report(tmp_path):
    skmeans("local", *sorted(SHARED_DATA.glob("wine/*.csv")), "-k", "2..4", "--out", tmp_path)
    assert (len(labels_in(tmp_path)), len(read_model(tmp_path)["columns"])) == (6_497, 12)
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == ["k2.json", "k3.json", "k4.json"]
    assert "each can subtract its own sums" in (tmp_path / "report.html").read_text()


def test_a_question_and_a_model_of_over_a_megabyte_pass_between_the_command_and_its_nodes():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1_500, 400))).add_prefix("x")
    fitted = api.local([frame[site::3] for site in range(3)], 150, init=frame[:150], max_iter=1, privacy="exact")
    assert fitted.cluster_centers_.shape == (150, 400)


def test_a_node_that_dies_is_named_and_the_others_are_stopped(paths):
    with consortium([{"path": path} for path in paths]) as sites:
        pids = [node.process.pid for node in sites.clients]
        os.kill(pids[1], signal.SIGKILL)
        with pytest.raises(api.SkmeansError, match="the node of p2 stopped with status -9"):
            sites.run(make_spec(DATASET, 2, {}))
    assert not sites.clients[0].folder.path.exists()
    wait_for(lambda: all(map(has_ended, pids)))


def test_python_needs_no_main_guard_and_may_call_from_a_running_loop_as_a_notebook_does(tmp_path, paths):
    script = tmp_path / "script.py"
    script.write_text(
        "import asyncio, psutil\n"
        "from skmeans_node import api\n"
        "async def cell():\n"
        "    return api.local(['a.csv', 'b.csv', 'c.csv'], 3)\n"
        "print(len(asyncio.run(cell()).labels_), psutil.Process().children())\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.stdout == "300 []\n", done.stderr
