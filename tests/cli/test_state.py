"""Backups, restores and damage, with real nodes."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from skmeans_node.node.accounts.audit_check import AuditFilter, audit_page
from tests.support import SKMEANS, Sites, blobs, dealt, read_model, skmeans, skmeans_process, wait_for

pytestmark = pytest.mark.slow
TABLES = dict(zip("abc", dealt(blobs(300), 3), strict=True))
SETTINGS = {"privacy": ["blurred", "dp"], "bounds": {"*": [-25, 25]}, "epsilon_budget": 40}


@pytest.fixture
def sites(tmp_path_factory):
    with Sites(tmp_path_factory.mktemp("sites"), TABLES, settings=SETTINGS) as made:
        made.start().await_links().run("b", "run", "data", "-k", 3, "--starts", 1, "--out", "first")
        made.job_id = read_model(made.root / "b/first")["attestation"]["job"]
        made.run("b", "backup", made.root / "b.tar")
        shutil.copy(made.folder("b").checkpoint, made.root / "checkpoint")
        yield made


@pytest.fixture
def alone(sites, tmp_path):
    """A copy of b as it was backed up, which dials nobody and is not dialled."""
    with Sites(tmp_path, {"b": TABLES["b"], "x": TABLES["c"]}) as made:
        subprocess.run(
            ["tar", "-xpf", sites.root / "b.tar", "--exclude", "*.toml", "--exclude", ".control.port"],
            cwd=tmp_path / "b",
            check=True,
        )
        made.cards["b"] = made.cards["b"].model_validate(
            made.cards["b"].model_dump() | {"certificate": sites.cards["b"].certificate}
        )
        made.share_roster()
        shutil.copy(sites.root / "checkpoint", tmp_path / "b")
        yield made


def used(sites, name):
    (dataset,) = wait_for(lambda: sites.status(name))["datasets"]
    return dataset["jobs_used"], dataset["budget"] and round(dataset["budget"]["spent"])


def test_a_backup_of_a_running_node_restores_its_jobs_and_refills_no_budget(sites):
    assert (sites.root / "b.tar").stat().st_mode & 0o077 == 0
    assert "never overwritten" in sites.run("b", "backup", sites.root / "b.tar", ok=False).stderr
    sites.run("b", "run", "data", "-k", 3, "--privacy", "dp", "--epsilon", 30, "--out", "second")
    sites.kill("b")
    site = (sites.root / "b").rename(sites.root / "lost")
    (sites.root / "b").mkdir()
    subprocess.run(["tar", "-xpf", sites.root / "b.tar"], cwd=sites.root / "b", check=True)
    assert not (sites.root / "b/data.csv").exists() and sites.folder("b").database.stat().st_mode & 0o077 == 0
    shutil.copy(site / "data.csv", sites.root / "b")

    sites.start("b").await_links()
    assert used(sites, "b") == (2, 30)
    assert "entries were lost in a restore" in sites.run("b", "audit").stdout
    shown = audit_page(sites.folder("b"), AuditFilter(), None, 1)
    assert (shown["verifies"], shown["intact"]) == (True, False)
    sites.run("b", "result", sites.job_id, "--out", "again")
    assert (sites.root / "b/again/labels/b.csv").read_text() == (site / "first/labels/b.csv").read_text()


def test_a_steward_deletes_a_job_and_keep_days_does_so_in_time(sites):
    assert "steward" in sites.run("a", "delete", sites.job_id, "--credential", "analyst.token", ok=False).stderr
    sites.run("a", "delete", sites.job_id)
    assert "was deleted at this site" in sites.run("a", "result", sites.job_id, ok=False).stderr
    log = sites.run("a", "audit", "--job", sites.job_id).stdout
    assert all(word in log for word in ("asked", "charged", "done", "deleted", "is intact"))

    config, before = sites.folder("c").config, used(sites, "c")
    config.write_text("keep_days = 1e-9\n" + config.read_text())
    wait_for(lambda: sites.status("c")["jobs"] == [])
    assert (used(sites, "c"), list(sites.folder("c").state.glob("labels/*"))) == (before, [])


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-4096]),
        lambda path: path.write_bytes(b"not a database" * 500),
        lambda path: path.write_bytes(b""),
        lambda path: shutil.rmtree(path.parent),
        cut_short,
    ],
    ids=["a page short", "overwritten", "emptied", "removed", "cut short"],
)
def test_damaged_or_missing_state_stops_the_node_and_names_the_way_back(alone, damage):
    folder = alone.folder("b")
    damage(folder.database)
    message = skmeans_process("node", cwd=folder.path, ok=False).stderr
    assert all(part in message for part in (str(folder.database), "restore the site's newest backup", "--start-over"))
    assert str(folder.database) in skmeans("audit", cwd=folder.path, ok=False).stderr


def test_starting_over_keeps_the_damaged_file_and_the_charges(alone):
    folder = alone.folder("b")
    assert "is sound" in skmeans_process("node", "--start-over", cwd=folder.path, ok=False).stderr
    cut_short(folder.database)
    alone.processes["b"] = subprocess.Popen(
        [SKMEANS, "node", "--start-over"], cwd=folder.path, stderr=subprocess.DEVNULL
    )
    assert used(alone, "b") == (1, None)
    assert len(list(folder.state.glob("damaged-*/node.db"))) == len(list(folder.state.glob("damaged-*/labels/*"))) == 1
    assert "entries were lost" in alone.run("b", "audit").stdout


def test_a_changed_value_is_never_served_or_backed_up(sites, alone):
    folder = alone.folder("b")
    labels = folder.state / f"labels/{sites.job_id}.arrow"
    alone.start("b").await_links(but="x")

    def fetched(*, ok):
        return alone.run("b", "result", sites.job_id, "--out", "out", ok=ok).stderr

    sound = labels.read_bytes()
    labels.write_bytes(sound[:900] + bytes([sound[900] ^ 1]) + sound[901:])
    assert f"{labels} is damaged" in fetched(ok=False)
    labels.write_bytes(sound)
    with closing(sqlite3.connect(folder.database, isolation_level=None)) as db:
        totals = db.execute("SELECT totals FROM rounds WHERE round = 3").fetchone()[0]
        db.execute("UPDATE rounds SET totals = ? WHERE round = 3", (totals[::-1],))
        assert f"{folder.database} is damaged" in fetched(ok=False)
        db.execute("UPDATE rounds SET totals = ? WHERE round = 3", (totals,))
        fetched(ok=True)
        db.execute("UPDATE models SET model = ?", (json.dumps(read_model(alone.root / "b/out") | {"k": 9}),))
    assert f"{folder.database} is damaged" in fetched(ok=False)
    assert "is damaged" in alone.run("b", "backup", "b.tar", ok=False).stderr
    assert not list(folder.path.glob("*b.tar*"))
