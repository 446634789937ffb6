"""Long-lived nodes, driven through the installed command as analysts and stewards would."""

import asyncio
import json
import re
import shutil
import signal
import sqlite3
import stat
import subprocess
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api, files
from skmeans_node.crypto.roster import Card, Roster
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_site
from skmeans_node.service import client
from skmeans_node.spec.errors import ConfigError
from tests.support import SKMEANS, Sites, blobs, dealt, read_model, skmeans, skmeans_process, wait_for, write_csv

TABLES = dict(zip(["bern", "genf", "chur"], dealt(blobs(300), 3), strict=True))


@pytest.fixture
def sites(tmp_path_factory):
    with Sites(tmp_path_factory.mktemp("sites"), TABLES, addresses={"chur": None}) as made:
        yield made.start().await_links()


def detach(sites, name, *options):
    job_id = sites.run(name, "run", "data", "-k", 3, "--detach", *options).stdout.strip()
    for each in sites.processes:
        wait_for(lambda each=each: job_id in [job["id"] for job in sites.status(each)["jobs"]])
    return job_id


def test_every_site_gets_the_same_signed_model_and_only_its_own_labels(sites, tmp_path):
    done = sites.run("genf", "run", "data", "-k", 3, "--out", tmp_path / "genf")
    assert re.search(r"cluster 0 +cluster 1 +cluster 2", done.stdout)
    model = read_model(tmp_path / "genf")
    sites.run("chur", "result", model["attestation"]["job"], "--out", tmp_path / "chur")
    assert read_model(tmp_path / "chur") == model
    assert [path.name for path in (tmp_path / "chur/labels").iterdir()] == ["chur.csv"]
    assert stat.S_IMODE((tmp_path / "chur/transcript.jsonl").stat().st_mode) == 0o600
    predicted = skmeans("predict", tmp_path / "chur/model.json", sites.root / "chur/data.csv").stdout
    assert predicted == (tmp_path / "chur/labels/chur.csv").read_text()

    assert "signed by every site" in sites.run("bern", "audit", tmp_path / "chur/model.json").stdout
    model["centers"][0][0] += 1e-9
    (tmp_path / "changed.json").write_text(json.dumps(model))
    assert "changed after it was signed" in sites.run("bern", "audit", tmp_path / "changed.json", ok=False).stderr


def test_a_foreign_file_in_the_folder_costs_no_job(sites, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    before = [job["id"] for job in sites.status("genf")["jobs"]]
    assert "left alone" in sites.run("genf", "run", "data", "-k", 3, "--out", tmp_path, ok=False).stderr
    assert [job["id"] for job in sites.status("genf")["jobs"]] == before
    assert (tmp_path / "report.html").read_text() == "mine"


def test_status_shows_sites_and_hops_from_any_site(sites):
    shown = sites.run("chur", "status").stdout
    assert re.search(r"genf .* up +chur, relayed through bern", shown)
    assert re.search(r"chur +dials out +up +bern, direct", shown)
    assert json.loads(sites.run("genf", "status", "--json").stdout)["coordinator"] == "bern"
    assert "knows no job" in sites.run("genf", "status", "nonsense", ok=False).stderr


@pytest.mark.parametrize("cell", ["inf", "Jane Doe"])
def test_a_bad_cell_is_told_in_full_only_at_its_own_site(sites, cell):
    path = sites.root / "genf/data.csv"
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:6], f"1.5,{cell}", *lines[7:]]))
    heard = sites.run("chur", "run", "data", "-k", 3, ok=False).stderr
    assert re.search(r"Error: genf: its column 'c2' holds", heard)
    assert "line" not in heard
    own = sites.run("genf", "status", re.search(r"Job (\w+)", heard)[1]).stdout
    assert re.search(r"data.csv, line 7, column 'c2'", own)
    assert "line 7" in sites.run("genf", "check", ok=False).stderr
    assert "Jane" not in heard + own + "".join(map(sites.log, sites.names))


def test_a_refusal_reaches_the_analyst_with_the_site_and_the_rule(sites):
    for name in ("bern", "chur"):
        sites.offer(name, privacy=["exact"])
    refused = sites.run("chur", "run", "data", "-k", 3, "--privacy", "exact", ok=False).stderr
    assert re.search(r"genf refused the job: .*\(rule: privacy\)", refused)
    assert "no dataset named 'other'" in sites.run("chur", "run", "other", "-k", 3, ok=False).stderr


def test_only_a_steward_approves_and_a_closed_terminal_loses_nothing(sites, tmp_path):
    sites.offer("genf", approval="manual")
    command = [SKMEANS, "run", "data", "-k", "3", "--site", sites.root / "chur"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as run:
        job_id = run.stderr.readline().split()[1]
        assert any("genf needs its steward's approval" in line for line in run.stderr)
        run.send_signal(signal.SIGHUP)
    assert "would use here: every numeric or categorical column," in sites.run("genf", "status", job_id).stdout
    assert "only a steward" in sites.run("genf", "approve", job_id, "--credential", "analyst.token", ok=False).stderr
    assert "not waiting for this site" in sites.run("bern", "approve", job_id, ok=False).stderr
    sites.run("genf", "approve", job_id)
    sites.run("chur", "result", job_id, "--out", tmp_path)
    assert len(read_model(tmp_path)["centers"]) == 3

    entries = [json.loads(line) for line in sites.run("genf", "audit", "--json", "--job", job_id).stdout.splitlines()]
    asked, accepted, done = (entry for entry in entries if entry["event"] not in ("charged", "summed"))
    assert (asked["submitter"], asked["k_max"], accepted["by"]) == ("chur", 3, "steward")
    model = read_model(tmp_path)
    assert (done["sums_sent"], done["transcript"]) == (model["n_rounds"], model["attestation"]["transcript"])


def test_deny_cancel_and_renew(sites):
    sites.offer("genf", approval="manual")
    denied, cancelled = detach(sites, "bern"), detach(sites, "bern")
    sites.await_approval("genf", denied)
    sites.run("genf", "deny", denied, "--reason", "[bold]ask first")
    sites.run("chur", "cancel", cancelled, "--credential", "analyst.token")
    assert "denied it: [bold]ask first" in sites.run("bern", "result", denied, ok=False).stderr
    assert "cancelled at chur" in sites.run("bern", "status", cancelled, "--watch").stdout
    assert "has ended already" in sites.run("bern", "cancel", cancelled, ok=False).stderr
    lines = sites.run("bern", "status").stdout.splitlines()
    assert all(line == line.rstrip() and (len(line) < 80 or "─" not in line) for line in lines)
    sites.offer("genf")
    api.connect(sites.root / "bern").submit("data", 2).result()
    sites.run("genf", "renew", "data")
    assert [sites.status(name)["datasets"][0]["jobs_used"] > 0 for name in sites.names] == [True, False, True]


@pytest.mark.parametrize("credential", ["../genf/steward.token", "site.key", "empty"])
def test_only_the_sites_own_credentials_control_its_node(sites, credential):
    (sites.root / "bern/empty").touch()
    assert "does not accept" in sites.run("bern", "status", "--credential", credential, ok=False).stderr


def test_a_suspended_node_is_said_not_to_answer(sites, monkeypatch):
    monkeypatch.setattr(client, "_GREETING_SECONDS", 0.2)
    sites.processes["chur"].send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(client.NodeDown, match="does not answer"):
            sites.call("chur", "status")
    finally:
        sites.processes["chur"].send_signal(signal.SIGCONT)


def test_a_bad_name_and_a_file_of_the_wrong_kind_are_told_in_plain_words(tmp_path):
    for name in ("St Mary", "ü" * 40, "", "a\n"):
        with pytest.raises(ConfigError, match=r"cannot name a site.*with no space"):
            create_site(SiteFolder(tmp_path), name, None)
    cards = [create_site(SiteFolder(tmp_path / name), name, f"{name}:1") for name in "ab"]
    Roster(sites=cards).save(tmp_path / "roster.toml")
    for other in ("a/site.toml", "a/site.key", "roster.toml"):
        with pytest.raises(ConfigError, match="is not a site's card"):
            Card.load(tmp_path / other)
    with pytest.raises(ConfigError, match="is not a roster"):
        Roster.load(tmp_path / "a/a.card")
    assert (Card.load(tmp_path / "a/a.card"), Roster.load(tmp_path / "roster.toml").names) == (cards[0], ["a", "b"])


def test_secrets_are_private_and_logs_are_json(sites):
    api.connect(sites.root / "bern").submit("data", 3).result()
    folder = sites.folder("bern")
    for path in (folder.key, folder.noise_secret, folder.credential("analyst"), folder.state, *folder.state.rglob("*")):
        assert path.stat().st_mode & 0o077 == 0 or path.suffix == ".lock", path
    events = [json.loads(line)["event"] for line in sites.log("bern").splitlines()]
    assert {"node started", "link up", "job done"} <= set(events)


def test_check_shows_columns_and_links_and_a_second_node_is_refused(sites):
    shown = sites.run("genf", "check").stdout
    assert re.search(r"100 rows.*c1 +numbers.*Link to bern: up.*in order", shown, re.DOTALL)
    assert "already" in skmeans_process("node", cwd=sites.root / "genf", ok=False).stderr
    assert "never overwritten" in sites.run("genf", "init", "genf", ok=False).stderr


def test_datasets_and_check_show_where_the_sites_differ(sites):
    for name in sites.names:
        sites.offer(name, units={"c1": "lb" if name == "chur" else "kg"})
    before = sites.status("genf")["datasets"]
    shown, checked = sites.run("genf", "datasets").stdout, sites.run("genf", "check", ok=False)
    assert re.search(r"chur +blurred +ring +automatic +c1 \(lb\), c2", shown)
    assert "A job can use c2; privacy blurred" in shown
    for output in (shown, checked.stdout):
        assert re.search(r"bern +genf +chur\n.*\nc1 +unit +kg +kg +lb", output)
    assert "differ in the unit of 'c1' in data" in checked.stderr
    assert "no site that answered offers 'other'" in sites.run("genf", "datasets", "other", ok=False).stderr
    assert sites.status("genf")["datasets"] == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE audit SET entry = replace(entry, 'genf', 'chur') WHERE number = 2", "entry 2: it was changed"),
        ("DELETE FROM audit WHERE number = 2", "entry 2: an entry was removed"),
        ("DELETE FROM audit WHERE number > 2", "its end was cut off"),
        ("DELETE FROM audit", "is empty"),
    ],
)
def test_a_changed_audit_log_does_not_verify(sites, tmp_path, change, cause):
    api.connect(sites.root / "bern").submit("data", 3).result()
    newest = sites.run("bern", "audit").stdout.split()[-1]
    shutil.copytree(sites.root / "bern", tmp_path / "copy", ignore=shutil.ignore_patterns("node.db*"))
    with closing(sqlite3.connect(tmp_path / "copy/state/node.db")) as copy:
        with closing(sqlite3.connect(sites.folder("bern").database)) as original:
            original.backup(copy)
        copy.executescript(change)
    assert cause in skmeans("audit", "--site", tmp_path / "copy", "--expect", newest, ok=False).stderr


async def test_the_python_api_works_inside_a_running_loop(sites, tmp_path):
    assert asyncio.get_running_loop().is_running()
    sites.offer("genf", missing={"c1": [-999]})
    job = api.connect(sites.root / "genf").submit("data", range(2, 5), seed=3)
    assert [view["state"] for view in job.follow()][-1] == "done"
    model, rows = job.result(), TABLES["genf"]
    assert (model.cluster_centers_.shape[1], list(model.models_)) == (2, [2, 3, 4])
    frame = pd.DataFrame({"note": "x", "C2": rows[:, 1], "c1": rows[:, 0]})
    assert (model.predict(rows) == model.labels_).all()
    assert (model.predict(frame) == model.labels_).all()
    assert (model.transform(rows).argmin(axis=1) == model.labels_).all()
    assert np.array_equal(model.models_[4].transform([[-999, 1]]), model.models_[4].transform([[np.nan, 1]]))
    model.save(tmp_path)
    assert np.array_equal(
        api.load_model(tmp_path / "models/k4.json").cluster_centers_, model.models_[4].cluster_centers_
    )
    with pytest.raises(api.JobFailed, match="rule: privacy"):
        api.connect(sites.root / "genf").submit("data", 3, privacy="exact").result()


def test_a_new_site_a_new_key_an_absent_site_and_a_clean_stop(tmp_path):
    with Sites(tmp_path, TABLES) as sites:
        sites.start().await_links()
        keys = {name: sites.folder(name).key.read_bytes() for name in sites.names}
        sites.run("bern", "run", "data", "-k", 3, "--out", tmp_path / "before")

        shutil.copy(tmp_path / "bern/roster.toml", tmp_path / "old.toml")
        sites.run("genf", "rekey")
        sites.cards["genf"] = files.read_settings(sites.folder("genf").card("genf"), Card)
        sites.share_roster(["chur"])
        wait_for(lambda: "the entry of genf has another" in str(sites.status("bern")["sites"]))
        assert "the entry of genf" in sites.run("bern", "run", "data", "-k", 3, ok=False).stderr
        sites.share_roster(["bern"])
        wait_for(lambda: "refuses a caller" in str(sites.status("bern")["sites"]))
        stale = sites.run("bern", "run", "data", "-k", 3, "--wait", 0.2, ok=False).stderr
        assert "if that is genf, their rosters probably differ" in stale
        assert "does not accept us" in sites.run("genf", "check", ok=False).stderr
        assert "signed by every site" in sites.run("bern", "audit", tmp_path / "before").stdout
        new = ("--roster", tmp_path / "bern/roster.toml")
        assert "genf did not sign" in sites.run("bern", "audit", tmp_path / "before", *new, ok=False).stderr
        sites.run("bern", "audit", tmp_path / "before", "--roster", tmp_path / "old.toml")
        sites.share_roster()
        wait_for(lambda: len({sites.status(name)["roster"] for name in sites.names}) == 1)
        sites.await_links().run("genf", "run", "data", "-k", 3, "--out", tmp_path / "after")
        assert read_model(tmp_path / "after")["centers"] == read_model(tmp_path / "before")["centers"]
        assert [sites.folder(name).key.read_bytes() == key for name, key in keys.items()] == [True, False, True]
        assert "intact" in sites.run("genf", "audit").stdout

        (tmp_path / "bern/roster.toml").write_text("half a file")
        wait_for(lambda: "not valid TOML" in str(sites.status("bern")["notices"]))
        sites.names.append("sion")
        sites.cards["sion"] = create_site(sites.folder("sion"), "sion", None)
        write_csv(tmp_path / "sion/data.csv", blobs(50))
        sites.offer("sion")
        sites.share_roster()
        wait_for(lambda: all(len(sites.status(name)["sites"]) == 4 for name in TABLES))
        absent = sites.await_links(but="sion").run("chur", "run", "data", "-k", 3, "--wait", 1, ok=False).stderr
        assert "sion stayed away for 1 s" in absent
        sites.start("sion").run("sion", "run", "data", "-k", 3, "--out", tmp_path / "four")
        assert read_model(tmp_path / "four")["sites"] == sites.names

        for process in sites.processes.values():
            process.terminate()
        assert [process.wait(60) for process in sites.processes.values()] == [0] * 4
        assert "is not running" in sites.run("bern", "status", ok=False).stderr
        assert all(
            "node stopped" in sites.log(name) and "internal error" not in sites.log(name) for name in sites.names
        )
