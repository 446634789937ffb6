"""The manual's commands, run as they are written."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

from skmeans_node import api, files
from skmeans_node.node.settings.config import SiteConfig
from tests.support import ROOT, SHARED_DATA, SKMEANS, free_ports, needs_shared_data, read_model


def follow(page, folder):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    ports = sorted(set(re.findall(r"127\.0\.0\.1:\d+", script)))  # the page's own may be taken here
    free = dict(zip(ports, free_ports(len(ports)) if ports else [], strict=True))
    script = re.sub(r"127\.0\.0\.1:\d+", lambda found: f"127.0.0.1:{free[found[0]]}", script)
    environment = os.environ | {"PATH": f"{Path(SKMEANS).parent}:{os.environ['PATH']}"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script], cwd=folder, env=environment, stdout=output, stderr=output, process_group=0
        )
        try:
            status = shell.wait(240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # the nodes, if the page failed before it stopped them
    assert status == 0, (folder / "output").read_text()
    return (folder / "output").read_text()


@needs_shared_data
def test_the_deployment_page(tmp_path):
    for path in (SHARED_DATA / "heart").glob("*.data"):
        shutil.copyfile(path, tmp_path / path.name)
    output = follow("deploying.md", tmp_path)
    model = read_model(tmp_path / "result")
    assert (len(model["centers"]), model["sites"]) == (4, ["cleveland", "hungarian", "switzerland", "va"])
    assert abs(sum(model["sizes"]) - 920) < 20
    assert [path.name for path in (tmp_path / "result/labels").iterdir()] == ["switzerland.csv"]
    assert re.search(rf"{model['attestation']['job']}\s+heart.*done", output)
    assert len(set(re.findall(r"Fingerprint: (.*)", output))) == 1
    assert "node stopped" in (tmp_path / "va/node.log").read_text()


@needs_shared_data
def test_the_tutorial(tmp_path):
    for path in (SHARED_DATA / "penguins").glob("*.csv"):
        shutil.copyfile(path, tmp_path / path.name)
    follow("tutorial.md", tmp_path)
    model = read_model(tmp_path / "penguins")
    assert model["columns"][-2:] == ["sex=male", "sex=female"]
    assert model["k"] == 5  # as the page says
    birds = pd.concat(map(pd.read_csv, (SHARED_DATA / "penguins").glob("*.csv"))).dropna()
    labels = api.load_model(tmp_path / "penguins/models/k6.json").predict(birds, reading={})
    assert adjusted_rand_score(birds["species"] + birds["sex"], labels) > 0.85
    assert (tmp_path / "penguins/report.private.html").exists()


def test_the_example_config_is_valid():
    assert list(files.read_settings(ROOT / "configs/site.example.toml", SiteConfig).datasets) == ["heart", "visits"]


def test_links_and_cited_tests_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
        for name in re.findall(r"`(test_\w+)`", text):
            assert f"def {name}(" in tests, f"{page.name}: {name}"
