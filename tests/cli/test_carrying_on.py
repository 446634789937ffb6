"""After a job: another k, a changed table, a study run again, and sites with names."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skmeans_node import api
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.service.errors import NotFound
from skmeans_node.service.local.sites import checked_names, filled_up, names_after
from tests.report.pages import text_of
from tests.support import Sites, blobs, dealt, read_model, service_of, skmeans, write_csv

ROWS = blobs(300).round(4)
PARTS = dict(zip(["bern", "genf", "chur"], dealt(ROWS, 3), strict=True))


@pytest.fixture
def done(tmp_path_factory):
    with Sites(tmp_path_factory.mktemp("sites"), PARTS, settings={"privacy": ["blurred", "exact"]}) as sites:
        options = ["--title", "Three towns", "--purpose", "A trial", "--privacy", "exact"]
        sites.start().run("genf", "run", "data", "-k", "2,3,5", *options, "--out", "first")
        yield sites, read_model(sites.root / "genf/first")["attestation"]["job"]


@pytest.mark.slow
def test_another_k_comes_with_its_labels_and_report_and_no_new_job(done):
    sites, job = done
    before = sites.status("chur")
    shown = sites.run("chur", "result", job[:6], "-k", 5).stdout
    folder, after = sites.root / f"chur/skmeans-{job}-k5", sites.status("chur")
    assert read_model(folder)["k"] == 5 and re.search(r"^recommended +3", shown, re.MULTILINE)
    assert (folder / "labels/chur.csv").read_text() == sites.run("chur", "predict", folder).stdout
    assert "shows k = 5. The job recommended k = 3" in text_of((folder / "report.html").read_text())
    assert "need a disclosure check before they leave the site" in shown
    assert "signed by every site" in sites.run("chur", "audit", folder).stdout
    assert (after["datasets"], after["jobs"]) == (before["datasets"], before["jobs"])
    assert not list((sites.root / "chur").rglob("*.partial"))
    assert "k = 2, 3, 5 only" in sites.run("chur", "result", job, "-k", 4, ok=False).stderr

    model = api.connect(sites.root / "chur").job(job).result()
    assert model.models_[5].labels_.tolist() == pd.read_csv(folder / "labels/chur.csv")["cluster"].tolist()
    assert model.models_[5].models_[3].labels_.tolist() == model.labels_.tolist()


@pytest.mark.slow
def test_the_title_and_purpose_reach_the_steward_the_audit_log_and_the_report(done):
    sites, job = done
    asked = json.loads(sites.run("bern", "audit", "--json", "--job", job[:5]).stdout.splitlines()[0])
    assert (asked["title"], asked["purpose"], asked["k_values"]) == ("Three towns", "A trial", [2, 3, 5])
    for text in (sites.run("bern", "status", job[:5]).stdout, (sites.root / "genf/first/report.html").read_text()):
        assert "Three towns" in text and "A trial" in text


@pytest.mark.slow
def test_a_study_runs_again_from_another_site(done):
    sites, _ = done
    sites.run("chur", "run", "--study", sites.root / "genf/first/study.toml", "--out", "again")
    first, again = read_model(sites.root / "genf/first"), read_model(sites.root / "chur/again")
    assert [again[name] for name in ("centers", "scores", "title")] == [
        first[n] for n in ("centers", "scores", "title")
    ]


@pytest.mark.slow
def test_labels_by_row_number_get_another_name_once_the_table_has_changed(done):
    sites, job = done
    labels = sites.root / "bern/out/labels"
    assert "Do not join" not in sites.run("bern", "result", job, "--out", "out").stdout
    fresh = (labels / "bern.csv").read_text()
    try:
        write_csv(sites.root / "bern/data.csv", PARTS["bern"][20:])
        assert "the table has changed" in sites.run("bern", "result", job, "--out", "out").stdout
        assert {path.name: path.read_text() for path in labels.iterdir()} == {"bern.stale.csv": fresh}
        with pytest.warns(UserWarning, match="the table has changed"):
            assert len(api.connect(sites.root / "bern").job(job).result().labels_) == 100
        sites.run("bern", "result", job, "-k", 2, "--out", "out")
        assert {path.name: len(pd.read_csv(path)) for path in labels.iterdir()} == {"bern.csv": 80}
    finally:
        write_csv(sites.root / "bern/data.csv", PARTS["bern"])


def test_the_start_of_an_id_must_tell_the_jobs_apart():
    with Simulation(dealt(ROWS, 3), settings={"approval": "manual"}) as simulation:
        ids, jobs = [simulation.submit(2) for _ in range(17)], simulation.nodes["p1"]
        simulation.do(then_wait=1)
        shared = next(one[0] for one in ids if sum(other[0] == one[0] for other in ids) > 1)
        with pytest.raises(api.SkmeansError, match="several jobs start with"):
            simulation.do(lambda: service_of(jobs).cancel(shared, "ada"))
        for nothing in ("", "%", "zz"):
            with pytest.raises(NotFound):
                service_of(jobs).record(nothing)
        simulation.do(lambda: service_of(jobs).cancel(ids[3][:9], "ada"), then_wait=1)
        assert [jobs.record(each).state == "cancelled" for each in ids] == [at == 3 for at in range(17)]


@pytest.mark.slow
def test_local_names_its_sites_puts_a_doubt_first_and_runs_its_study_again(tmp_path):
    rng = np.random.default_rng(0)
    for name, part in PARTS.items():
        chol = rng.normal(240, 20, 100) / (38.7 if name == "chur" else 1)
        write_csv(
            tmp_path / f"{name}.csv", np.column_stack([part, chol]), ["x", "y", "Chol" if name != "genf" else "c"]
        )
    arguments = [
        "bern.csv",
        "--names",
        "genf.csv",
        "chur.csv",
        "-k",
        3,
        "--rename",
        "genf:c=Chol",
        "--keep",
        "x",
        "--out",
        "out",
    ]
    done = skmeans("local", *arguments, cwd=tmp_path)
    *listing, doubt = done.stdout.splitlines()[:4]
    assert listing == [f"Site {name}: {name}.csv" for name in PARTS] and done.stderr == ""
    assert doubt.startswith("Warning at chur: 'Chol' lies far")
    page = text_of((tmp_path / "out/report.html").read_text().partition("<body>")[2])
    assert page.startswith("At chur, 'Chol' lies far") and "genf (genf.csv)" in page
    assert pd.read_csv(tmp_path / "out/labels/genf.csv")["x"].tolist() == pytest.approx(PARTS["genf"][:, 0])

    skmeans("local", "--study", "..", "--names", "a,b,c", "--out", "again", cwd=tmp_path / "out/labels")
    first, again = read_model(tmp_path / "out"), read_model(tmp_path / "out/labels/again")
    assert (again["sites"], again["centers"]) == (["a", "b", "c"], first["centers"])


@pytest.mark.slow
def test_python_names_sites_by_a_dict_and_labels_by_any_k(tmp_path):
    tables = PARTS | {"genf": write_csv(tmp_path / "genf.csv", PARTS["genf"])}
    model = api.local(tables, [2, 3, 5])
    other = model.models_[5]
    assert list(other.site_labels_) == list(PARTS)
    assert other.labels_.tolist() == other.predict(ROWS).tolist() != model.labels_.tolist()
    other.save(tmp_path / "five")
    assert pd.read_csv(tmp_path / "five/labels/chur.csv")["cluster"].tolist() == other.site_labels_["chur"].tolist()
    with pytest.raises(api.SkmeansError, match="give the files"):
        api.local(study=tmp_path / "five")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("Zürich_2024.csv.gz processed.va.data (new).xlsx", "Zurich_2024 processed.va new"),
        ("bern/patients.csv genf/Patients.csv", "bern genf"),
    ],
)
def test_sites_are_named_after_their_files_or_folders(paths, names):
    assert names_after(list(map(Path, paths.split()))) == names.split()


def test_names_that_cannot_serve_are_refused():
    for names, cause in ((["a"], "one name for each"), (["a", "A"], "the same name"), (["a", "../b"], "cannot name")):
        with pytest.raises(api.SkmeansError, match=cause):
            checked_names(names, 2)
    with pytest.raises(api.SkmeansError, match="do not tell the sites apart"):
        names_after([Path("a.csv"), Path("a.xlsx")])
    assert filled_up(["p3", "x"], 3) == ["p3", "x", "p4"]
