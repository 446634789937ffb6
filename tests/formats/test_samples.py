"""What an earlier release stored opens whole: keys, settings, jobs, models, labels, budgets and the audit log."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from skmeans_node.node.store import FORMAT
from tests.support import read_model, skmeans, skmeans_process, wait_for


def copy_of(version, folder):
    return shutil.copytree(Path(__file__).with_name(f"format-{version}"), folder / "site")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_site_opens_whole(tmp_path, version):
    site = copy_of(version, tmp_path)
    # This node would dial the port that its first site once had, which is not ours to call now.
    alone = "import sys; from skmeans_node.net import mesh; mesh.dialled_by = lambda *_: []; "
    command = [sys.executable, "-c", alone + "from skmeans_node.cli.main import main; main()", "node"]
    with subprocess.Popen(command, cwd=site) as node:
        try:
            wait_for((site / "control.json").exists)
            status = json.loads(skmeans("status", "--json", cwd=site).stdout)
            assert [job["state"] for job in status["jobs"]] == ["done", "done", "refused", "waiting"]
            (dataset,) = status["datasets"]
            assert (dataset["jobs_used"], dataset["budget"]["spent"]) == (2, pytest.approx(20, abs=0.01))
            for job in status["jobs"][:2]:
                stored, fetched = site / job["privacy"], tmp_path / job["privacy"]
                skmeans("result", job["id"], "--out", fetched, cwd=site)
                assert read_model(stored).items() <= read_model(fetched).items()
                assert (fetched / "labels/c.csv").read_text() == (stored / "labels/c.csv").read_text()
                assert len((fetched / "transcript.jsonl").read_text().splitlines()) == read_model(stored)["n_rounds"]
                for model in (stored, fetched):
                    assert "signed by every site" in skmeans("audit", model, cwd=site).stdout
            skmeans("approve", status["jobs"][3]["id"], cwd=site)
        finally:
            node.terminate()
    assert "intact" in skmeans("audit", cwd=site).stdout
    predicted = skmeans("predict", "blurred", "data.csv", cwd=site).stdout.splitlines()
    assert [line.rsplit(",", 2)[0] for line in predicted] == (site / "blurred/labels/c.csv").read_text().splitlines()


def test_state_of_a_later_format_is_left_alone(tmp_path):
    site = copy_of(FORMAT, tmp_path)
    with closing(sqlite3.connect(site / "state/node.db")) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    assert "upgrade skmeans" in skmeans_process("node", cwd=site, ok=False).stderr
    (site / "later.json").write_text(json.dumps(read_model(site / "blurred") | {"format": 2}))
    assert "upgrade skmeans" in skmeans("predict", "later.json", "data.csv", cwd=site, ok=False).stderr
