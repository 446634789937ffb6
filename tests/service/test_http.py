"""The HTTP API of real nodes, as a program that knows only docs/reference/http.md would use it."""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from skmeans_node import api
from skmeans_node.spec.job import K_FIELDS, JobSpec
from tests.support import ROOT, SKMEANS, read_model, skmeans, write_csv

pytestmark = pytest.mark.slow


def finished(http, **request):
    submitted = http.post("/api/v1/jobs", json={"dataset": "data"} | request)
    assert submitted.status_code == 201, submitted.text
    stream = http.get(submitted.headers["location"] + "/events")
    assert stream.headers["content-type"].startswith("text/event-stream")
    events = re.findall(r"event: (\w+)\ndata: (.*)\n\n", stream.text)
    assert [name for name, _ in events] == ["progress"] * (len(events) - 1) + ["end"]
    return json.loads(events[-1][1])


def test_the_manuals_job_from_curl(sites, tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/reference/http.md").read_text(), re.DOTALL))
    (tmp_path / "alice.json").write_bytes(sites.alice.read_bytes())
    environment = {"PATH": f"{Path(SKMEANS).parent}:{os.environ['PATH']}"}
    command = ["bash", "-e", "-o", "pipefail", "-c", script.replace('"heart"', '"data"')]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "event: end" in done.stdout
    assert [score["k"] for score in read_model(tmp_path)["scores"]] == [2, 3, 4]
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_files_are_those_that_result_writes(sites, tmp_path):
    with sites.http(sites.lena) as http:
        job_id = finished(http, k="2..3")["id"]
        skmeans("result", job_id, "--credential", sites.lena, "--out", "out", cwd=tmp_path)
        written = {str(path.relative_to(tmp_path / "out")): path.read_bytes() for path in tmp_path.rglob("*.*")}
        names = http.get(f"/api/v1/jobs/{job_id}/files").json()
        assert {name: http.get(f"/api/v1/jobs/{job_id}/files/{name}").content for name in names} == written
        assert {"labels/genf.csv", "transcript.jsonl", "models/k2.json", "report.html"} <= set(names)
        for name in ("labels/bern.csv", "..%2F..%2Fsite.key", "site.toml"):
            assert http.get(f"/api/v1/jobs/{job_id}/files/{name}").status_code == 404
    fetches = [entry["by"] for entry in sites.audit("genf", "--job", job_id) if entry["event"] == "fetched"]
    assert fetches == ["lena", "lena"]


@pytest.mark.parametrize("person", ["alice", "stefan"])
def test_labels_and_the_transcript_are_a_separate_right(sites, tmp_path, person):
    credential = getattr(sites, person)
    done = skmeans("run", "data", "-k", 3, "--credential", credential, "--out", "out", cwd=tmp_path)
    assert "lacks the right" in done.stdout
    assert not {"labels", "transcript.jsonl"} & {path.name for path in (tmp_path / "out").iterdir()}
    job_id = read_model(tmp_path / "out")["attestation"]["job"]
    with sites.http(credential) as http:
        for path in ("labels", "rounds", "files/labels/genf.csv", "files/transcript.jsonl"):
            assert http.get(f"/api/v1/jobs/{job_id}/{path}").status_code == 403
    assert "fetched" not in [entry["event"] for entry in sites.audit("genf", "--job", job_id)]


def test_python_connects_by_url_and_sends_starting_centres(sites, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in sites.names:
        sites.offer(name, max_jobs=1_000, privacy=["exact"], missing={"c1": [-999]})
    node = api.connect(json.loads(sites.lena.read_text())["url"], credential=sites.lena)
    assert node.datasets()["datasets"][0]["cohorts"][0]["privacy"] == ["exact"]
    first = node.submit("data", 3, privacy="exact").result()
    start = write_csv(tmp_path / "init.csv", first.cluster_centers_[::-1])
    again = node.submit("data", privacy="exact", init=start).result()
    assert again.cluster_centers_.tolist() == first.cluster_centers_[::-1].tolist()
    assert (len(again.labels_), list(again.reading_["missing"])) == (100, ["c1"])


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        ({}, "k"),
        ({"k": 0}, "k"),
        ({"k": "5..2"}, "k"),
        ({"k": 2, "dataset": "../x"}, "dataset"),
        ({"k": 2, "privacy": "dp"}, "epsilon"),
        ({"k": 2, "epsilon": 1}, "epsilon"),
        ({"k": 2, "colour": "red"}, "colour"),
        ({"k": 2, "columns": "c1"}, "columns"),
        ({"k": 2, "split": ["rows"]}, "split"),
        ({"init": "data.csv"}, "init"),
        ({"init": {"columns": ["c1", "c2"], "centers": [[1]]}}, "init"),
        ({"init": {"columns": [], "centers": []}}, "init"),
    ],
)
def test_a_bad_job_is_refused_with_its_field(genf, request_, field):
    with genf.http(genf.alice) as http:
        refused = http.post("/api/v1/jobs", json={"dataset": "data"} | request_)
    assert (refused.status_code, list(refused.json()["fields"])) == (422, [field])


def test_every_mistake_gets_a_status_and_a_cause(sites):
    with sites.http(sites.stefan) as http:
        job_id = finished(http, k=2, privacy="exact")["id"]
        as_json = {"Content-Type": "application/json"}
        for status, response in [
            (404, http.get("/api/v1/jobs/nonsense")),
            (404, http.get("/api/v1/jobs/nonsense/events")),
            (404, http.get("/api/v2/status")),
            (409, http.post("/api/v1/datasets/other/renew")),
            (405, http.get(f"/api/v1/jobs/{job_id}/cancel")),
            (409, http.post(f"/api/v1/jobs/{job_id}/cancel")),
            (409, http.get(f"/api/v1/jobs/{job_id}/files/model.json")),
            (422, http.post("/api/v1/jobs", content=b"{", headers=as_json)),
            (422, http.post("/api/v1/jobs", content=b"[]", headers=as_json)),
            (422, http.post("/api/v1/jobs", content=b'{"dataset": "data", "k": 2, "tol": NaN}', headers=as_json)),
            (422, http.post("/api/v1/jobs", content=b'{"k": 2, "\\ud800": 1}', headers=as_json)),
            (422, http.post("/api/v1/jobs", data={"dataset": "data", "k": "2"})),
            (422, http.get("/api/v1/audit?limit=0")),
        ]:
            assert (response.status_code, bool(response.json()["error"])) == (status, True), response.url


def test_the_audit_log_names_the_person(sites):
    sites.offer("genf", max_jobs=1_000, approval="manual")
    with sites.http(sites.alice) as alice, sites.http(sites.stefan) as stefan:
        jobs = [alice.post("/api/v1/jobs", json={"dataset": "data", "k": 2}).json()["id"] for _ in range(3)]
        for job_id, http, action in zip(jobs, (stefan, stefan, alice), ("approve", "deny", "cancel"), strict=True):
            sites.await_approval("genf", job_id)
            assert http.post(f"/api/v1/jobs/{job_id}/{action}").status_code == 200
        stefan.post("/api/v1/datasets/data/renew")
        log = stefan.get("/api/v1/audit").json()
        named = [(entry["event"], entry["by"]) for entry in log["entries"] if entry.get("by")]
        decisions = [("accepted", "stefan"), ("refused", "stefan"), ("cancelled", "alice"), ("renewed", "stefan")]
        assert (log["intact"], named) == (True, [("asked", "alice")] * 3 + decisions)
        page = stefan.get("/api/v1/audit", params={"before": 4, "limit": 2}).json()
        assert ([entry["number"] for entry in page["entries"]], page["has_earlier"]) == ([2, 3], True)
    assert not re.search("alice|stefan", str(sites.audit("bern")) + sites.log("bern"))


def test_the_description_covers_the_routes_and_every_job_option(genf):
    with genf.http(genf.alice) as http:
        described = http.get("/openapi.json").json()
    below_a_job = ["events", "files/{name}", "approve", "deny", "cancel"]
    paths = ["status", "datasets", "audit", "jobs", *(f"jobs/{{job_id}}/{name}" for name in below_a_job)]
    assert {"/healthz", "/metrics", *(f"/api/v1/{path}" for path in paths)} <= set(described["paths"])
    schemas = described["components"]["schemas"]
    of_analyses = {"stability", "survival", "outcome", "adjust", "by", "apply", "refit", "against"}
    assert set(schemas["JobRequest"]["properties"]) == {"k", *of_analyses, *JobSpec.model_fields} - set(K_FIELDS)
    assert set(re.findall(r'"\$ref": "#/components/schemas/([^"]+)"', json.dumps(described))) <= set(schemas)


def test_metrics_do_not_depend_on_the_rows(sites):
    def measure():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    with sites.http(sites.add_user("bern", "prometheus", "monitor")) as http:
        assert http.get("/api/v1/status").status_code == 403
        before = measure()
        api.connect(sites.root / "bern").submit("data", 2, seed=77).result()
        after = measure()
    assert after["skmeans_site_up", "chur"] == 1
    assert after["skmeans_allowance_used_jobs", "data"] == before["skmeans_allowance_used_jobs", "data"] + 1
    changed = {key[0] for key in after if after[key] != before[key]}
    assert changed <= {"skmeans_allowance_used_jobs", "skmeans_recent_jobs", "skmeans_open_jobs"}
    documented = set(re.findall(r"`(skmeans_\w+)", (ROOT / "docs/reference/http.md").read_text()))
    assert {key[0] for key in after} <= documented


def test_an_analyst_describes_and_profiles_with_plain_requests(sites):
    with sites.http(sites.alice) as http:
        files = f"/api/v1/jobs/{finished(http, describe=True)['id']}/files"
        assert sorted(http.get(files).json()) == ["describe.json", "report.html", "study.toml"]
        assert list(http.get(f"{files}/describe.json").json()["columns"]) == ["c1", "c2"]
        files = f"/api/v1/jobs/{finished(http, k=3, profile=['c2'])['id']}/files"
        assert float(list(csv.DictReader(http.get(f"{files}/profile.csv").text.splitlines()))[-1]["p"]) < 0.001


def test_python_hears_which_option_its_node_refuses(genf):
    with pytest.raises(api.SkmeansError, match="leave `cohort` out") as raised:
        api.connect(genf.folder("genf").path, genf.alice).submit("data", 3, cohort="zz")
    assert raised.value.option == "cohort"


@pytest.mark.parametrize("is_stated", [True, False])
def test_an_oversized_body_gets_the_documented_answer(genf, is_stated):
    chunks = [bytes(2**20)] * 65
    with genf.http(genf.alice) as http:
        answer = http.post("/api/v1/jobs", content=b"".join(chunks) if is_stated else iter(chunks))
        assert (answer.status_code, answer.json()) == (413, {"error": "the body is over the limit of 67,108,864 bytes"})
        origin = {"Origin": str(http.base_url).rstrip("/")}
        assert http.post("/sign-in", files={"credential": bytes(2**17)}, headers=origin).status_code == 413
