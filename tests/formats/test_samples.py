"""What an earlier release stored opens whole: keys, settings, jobs, models, labels, budgets and the audit log."""

import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd
import pytest

from skmeans_node.crypto.roster import Card
from skmeans_node.node.store import FORMAT
from skmeans_node.spec.release import RELEASE
from tests.formats.make_holders import CONTRIBUTED, MEAN
from tests.support import Sites, blobs, free_ports, read_model, skmeans, skmeans_process, wait_for


def copy_of(sample, folder):
    return shutil.copytree(Path(__file__).with_name(sample), folder / "site")


@contextmanager
def running(site):
    """The node would dial and listen on the ports that its sites once had, which are not ours now."""
    alone = (
        "import socket; from skmeans_node.crypto.roster import Roster; from skmeans_node.service import daemon; "
        "Roster.dialled_by = lambda *_: []; daemon.listen = lambda *_: socket.create_server(('127.0.0.1', 0)); "
    )
    command = [sys.executable, "-c", alone + "from skmeans_node.cli.main import main; main()", "node"]
    with subprocess.Popen(command, cwd=site) as node:
        try:
            wait_for(lambda: node.poll() is not None or (site / "control.json").exists())
            yield json.loads(skmeans("status", "--json", cwd=site).stdout)
        finally:
            node.terminate()


def assert_same_result(site, job, stored, fetched):
    skmeans("result", job["id"], "--out", fetched, cwd=site)
    for path in stored.rglob("*.json"):
        assert (
            json.loads(path.read_text()).items() <= json.loads((fetched / path.relative_to(stored)).read_text()).items()
        )
    (labels,) = stored.glob("labels/*.csv")
    was = pd.read_csv(labels)
    assert pd.read_csv(fetched / "labels" / labels.name)[was.columns].equals(was)
    if (stored / "transcript.jsonl").exists():
        lines = [(folder / "transcript.jsonl").read_text().splitlines() for folder in (stored, fetched)]
        assert all(json.loads(old).items() <= json.loads(new).items() for old, new in zip(*lines, strict=True))
    elif job["mode"] == "ring":
        assert len((fetched / "transcript.jsonl").read_text().splitlines()) == read_model(stored)["n_rounds"]
    for model in (stored, fetched):
        assert "signed by every site" in skmeans("audit", model, cwd=site).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "results"),
    [("format-1", ["blurred", "dp"]), ("format-1-coordinator", ["blurred", "exact", "dp", "sealed"])],
)
def test_a_site_of_the_first_release_opens_whole(tmp_path, sample, results):
    site = copy_of(sample, tmp_path)
    log = skmeans("audit", "--json", cwd=site).stdout
    with running(site) as status:
        *_, unfinished = status["jobs"]
        assert [job["state"] for job in status["jobs"]] == ["done"] * len(results) + ["refused", "failed"]
        assert f"upgraded from 0.1.0 to {RELEASE} while the job was open; run it again" in unfinished["message"]
        (dataset,) = status["datasets"]
        assert (dataset["jobs_used"], dataset["budget"]["spent"]) == (len(results), pytest.approx(20, abs=0.01))
        for job, name in zip(status["jobs"], results, strict=False):
            assert_same_result(site, job, site / name, tmp_path / name)
    assert skmeans("audit", "--json", cwd=site).stdout.startswith(log)
    assert "intact" in skmeans("audit", cwd=site).stdout
    (labels,) = site.glob("blurred/labels/*.csv")
    was = pd.read_csv(labels)
    predicted = pd.read_csv(io.StringIO(skmeans("predict", "blurred", "data.csv", cwd=site).stdout))
    assert predicted[was.columns].equals(was)


@pytest.mark.slow
def test_a_site_of_the_second_release_opens_whole(tmp_path):
    site, results = copy_of("format-2", tmp_path), ["blurred", "exact", "dp", "sealed"]
    log = skmeans("audit", "--json", cwd=site).stdout
    with running(site) as status:
        *done, described, private, _, unfinished = status["jobs"]
        assert [job["state"] for job in status["jobs"]] == ["done"] * 6 + ["refused", "failed"]
        assert f"upgraded from 0.2.0 to {RELEASE} while the job was open; run it again" in unfinished["message"]
        for job, name in zip(done, results, strict=True):
            assert_same_result(site, job, site / name, tmp_path / name)
            assert (tmp_path / name / "study.toml").read_text() == (site / name / "study.toml").read_text()
            was, now = (pd.read_csv(folder / name / "profile.csv") for folder in (site, tmp_path))
            kept = [column for column in was if column not in ("low", "high")]  # a clustered column has none now
            pd.testing.assert_frame_equal(now[kept], was[kept])
            skmeans("result", job["id"], "--out", name, cwd=site)  # its earlier files are known to be ours
        was = json.loads((site / "described/describe.json").read_text())
        skmeans("result", described["id"], "--out", "described", cwd=site)
        now = json.loads((site / "described/describe.json").read_text())
        assert all(column.items() <= now["columns"][name].items() for name, column in was["columns"].items())
        assert "epsilon 20" in skmeans("result", private["id"], "--out", "private", cwd=site).stdout
    assert skmeans("audit", "--json", cwd=site).stdout.startswith(log)
    assert "intact" in skmeans("audit", cwd=site).stdout


@contextmanager
def running_together(sample, root):
    """Its sites get ports that are ours now, and a roster with those."""
    with Sites(root, {"one": blobs(10), "two": blobs(10)}) as sites:
        for name, upload_port in zip(sites.names, free_ports(2), strict=True):
            folder, address = sites.folder(name), sites.cards[name].address
            shutil.rmtree(folder.path)
            shutil.copytree(Path(__file__).with_name(sample) / name, folder.path)
            settings = re.sub(r'(?m)^listen = ".*"', f'listen = "{address}"', folder.config.read_text())
            folder.config.write_text(re.sub(r"(?m)^(upload_listen = .*:)\d+", rf"\g<1>{upload_port}", settings))
            sites.cards[name] = Card(name=name, address=address, certificate=Card.load(folder.card(name)).certificate)
        sites.share_roster()
        yield sites.start().await_links()


@pytest.mark.slow
def test_the_user_the_private_study_and_the_collections_of_the_second_release_still_serve(tmp_path):
    with running_together("format-2-holders", tmp_path) as sites:
        site, as_lena = sites.root / "one", ("--credential", "lena.json")
        assert re.search(r"lena +analyst +yes", sites.run("one", "user", "list").stdout)
        status = json.loads(sites.run("one", "status", "--json", *as_lena).stdout)
        (collected, private), (data, *collections) = status["jobs"], status["datasets"]
        assert (data["jobs_used"], data["budget"]["spent"]) == (1, pytest.approx(20, abs=0.01))
        held = [(each["name"], each["collection"]["state"], each["collection"]["contributors"]) for each in collections]
        assert held == [("closed", "closed", 3), ("open", "open", 3)]

        assert_same_result(site, private, site / "dp", tmp_path / "dp")
        sites.run("one", "run", "--study", "dp/study.toml", "--out", "again", *as_lena)
        assert (site / "again/labels/one.csv").exists()
        assert tomllib.loads((site / "again/study.toml").read_text())["title"] == "A study"
        assert sites.status("one")["datasets"][0]["budget"]["spent"] > 25

        sites.run("one", "result", collected["id"], "--out", "fetched")
        assert read_model(site / "collected").items() <= read_model(site / "fetched").items()
        assert "signed by every site" in sites.run("one", "audit", "fetched").stdout
        assert "15 rows from 3 contributors" in sites.run("two", "close", "open").stdout
        for name, rows in CONTRIBUTED.items():
            sites.run("one", "run", name, *MEAN, "--out", name)
            assert read_model(site / name)["mean"] == pytest.approx(rows.mean(axis=0), abs=1e-9)
        assert all("is intact" in sites.run(name, "audit").stdout for name in sites.names)


def test_state_of_a_later_format_is_left_alone(tmp_path):
    site = copy_of("format-1", tmp_path)
    with closing(sqlite3.connect(site / "state/node.db")) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    assert "upgrade skmeans" in skmeans_process("node", cwd=site, ok=False).stderr
    (site / "later.json").write_text(json.dumps(read_model(site / "blurred") | {"format": 2}))
    assert "upgrade skmeans" in skmeans("predict", "later.json", "data.csv", cwd=site, ok=False).stderr
