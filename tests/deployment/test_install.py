"""The package as a user installs it, outside the checkout. Each install downloads every dependency."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT, soak

pytestmark = pytest.mark.skipif(soak(quick=True, full=False), reason="scripts/soak runs it")


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_demo_runs(tmp_path, source):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", ROOT, "checkout")
        run(sys.executable, "-m", "build", "--outdir", "dist", "checkout")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", requirement)
    assert "skmeans, exact" in run("venv/bin/skmeans", "demo", "--out", "out")
    assert "font-variant-numeric" in (tmp_path / "out/report.html").read_text()  # the style sheet was packaged
