"""Git for Windows writes CRLF line ends by default, and a shell cannot run such a script."""

import subprocess

import pytest

from tests.support import ROOT


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a Git checkout")
def test_a_checkout_on_windows_keeps_the_line_ends_of_the_containers_script(tmp_path):
    script = "configs/demo/start-site"
    command = ["git", "-c", "core.autocrlf=true", "checkout-index", f"--prefix={tmp_path}/", script]
    subprocess.run(command, cwd=ROOT, check=True)
    assert b"\r" not in (tmp_path / script).read_bytes()
