"""What is written where, and that nothing of the user's is lost."""

import os
from dataclasses import replace

import pytest

from skmeans_node import api, files
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.output import read_model, write_result
from skmeans_node.report.result import Result
from skmeans_node.spec.model import Attestation
from tests.support import blobs, dealt, write_csv

ROWS = blobs(150)
NAMES = ["model.json", "report.html", "transcript.jsonl", "labels/p2.csv", "models/k3.json"]


@pytest.fixture(scope="module")
def ending():
    return simulate(dealt(ROWS, 3), "2..3")


@pytest.fixture(autouse=True)
def two_files(tmp_path):
    write_csv(tmp_path / "a.csv", ROWS[:75])
    write_csv(tmp_path / "b.csv", ROWS[75:])
    (tmp_path / "out").mkdir()


def result_of(ending, job):
    attestation = Attestation(job=job, transcript="00", models=[])
    models = [model.model_copy(update={"attestation": attestation}) for model in ending.models]
    labels = {site: table.to_batches for site, table in ending.site_labels.items()}
    return Result(job, models, ending.rounds.copy, labels, {})


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(tmp_path, exists):
    (tmp_path / "link").symlink_to("out/target")
    if exists:
        (tmp_path / "out/target").write_text("old")
    files.write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path / "out") == {"target": b"new"}


@pytest.mark.parametrize("name", ["out/report.private.html", "link"])
def test_a_pipe_is_left_alone(tmp_path, cli, ending, name):
    write_result(result_of(ending, "first"), tmp_path / "out")
    os.mkfifo(tmp_path / "out/report.private.html")
    (tmp_path / "link").symlink_to("out/report.private.html")
    assert "not a regular file" in cli(f"predict out a.csv --out {name}", ok=False).stderr
    assert "not a regular file" in cli("plot out a.csv", ok=False).stderr
    write_result(result_of(ending, "second"), tmp_path / "out")
    assert (tmp_path / name).is_fifo()


@pytest.mark.parametrize("name", [*NAMES, "labels", "models"])
def test_a_foreign_file_stops_the_command_before_the_job(tmp_path, cli, ending, monkeypatch, name):
    monkeypatch.setattr("skmeans_node.cli.local.consortium", lambda _: pytest.fail("the nodes were started"))
    path = tmp_path / "out" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("id,cluster\n7,1\n")
    assert "left alone" in cli("local a.csv b.csv -k 2..3 --out out", ok=False).stderr
    with pytest.raises(api.SkmeansError, match="left alone"):
        write_result(result_of(ending, "job"), tmp_path / "out")
    assert contents(tmp_path / "out") == {name: b"id,cluster\n7,1\n"}


def test_a_loaded_model_and_a_plot_spare_foreign_files(tmp_path, cli, ending):
    (tmp_path / "out/model.json").write_text("{}")
    with pytest.raises(api.SkmeansError, match="left alone"):
        api.FittedModel(ending.model).save(tmp_path / "out")
    api.FittedModel(ending.model).save(tmp_path)
    (tmp_path / "report.private.html").write_text("mine")
    assert "left alone" in cli("plot model.json a.csv", ok=False).stderr
    assert (tmp_path / "out/model.json").read_text() + (tmp_path / "report.private.html").read_text() == "{}mine"


def test_a_rerun_replaces_only_the_earlier_job(tmp_path, cli, ending):
    out = tmp_path / "out"
    (out / "report.html").symlink_to("../published.html")
    assert write_result(result_of(ending, "first"), out) is None
    cli("plot out a.csv")
    cli("predict out a.csv --out out/labels/new.csv")
    (out / "labels/p3.csv").write_text("row,cluster,distance,my remark\n")

    second = result_of(ending, "second")
    second = replace(second, models=second.models[:1], labels={"p1": second.labels["p1"]})
    assert write_result(second, out) == "first"
    assert set(contents(out)) == {
        *NAMES[:3],
        "profile.csv",
        "table1.html",
        "labels/p1.csv",
        "labels/p3.csv",
        "labels/new.csv",
    }
    assert (out / "report.html").is_symlink()
    assert "job second" in (tmp_path / "published.html").read_text()


def test_an_interrupted_delivery_can_be_repeated(tmp_path, ending):
    def interrupt():
        raise KeyboardInterrupt

    result = result_of(ending, "job")
    with pytest.raises(KeyboardInterrupt):
        write_result(replace(result, rounds=interrupt), tmp_path / "out")
    write_result(result, tmp_path / "out")
    assert read_model(tmp_path / "out") == result.models[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run data -k 2 --detach --out out", "give --out to `skmeans result JOB`"),
        ("local a.csv b.csv -k 2 --sizes", "--sizes goes with --mode sealed"),
        ("local a.csv b.csv out/../a.csv -k 2", "p1 and p3 have the same file"),
    ],
)
def test_what_would_be_ignored_or_counted_twice_is_refused(cli, line, cause):
    assert cause in cli(line, ok=False).stderr
