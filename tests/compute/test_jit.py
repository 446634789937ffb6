"""The kernel cache, seen from fresh processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skmeans_node

pytestmark = pytest.mark.slow

CALLER = """
import numpy as np
from skmeans_node.compute.jit import kernel
from skmeans_node.compute.kernels.callee import answer

@kernel
def ask():
    return np.full(2, answer())

print(ask()[0], "compiled" if ask.stats.cache_misses else "loaded")
"""
CALLEE = "import numba\nanswer = numba.njit(lambda: {})\n"


@pytest.fixture
def install(tmp_path):
    """A copy of the package, with a kernel that calls into another file."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(skmeans_node.__file__).parent, tmp_path / "skmeans_node", ignore=ignore)
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "skmeans_node/compute/kernels/callee.py").write_text(CALLEE.format(1))
    return tmp_path


def start(install, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, install / "caller.py"]
    return subprocess.Popen(
        command, env=inherited | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output(process):
    return process.communicate(timeout=120)[0].strip()


def test_one_process_compiles_and_an_upgraded_callee_is_noticed(install):
    processes = [start(install) for _ in range(3)]
    assert sorted(map(output, processes)) == ["1 compiled", "1 loaded", "1 loaded"]
    (install / "skmeans_node/compute/kernels/callee.py").write_text(CALLEE.format(22))
    assert output(start(install)) == "22 compiled"


def test_loading_a_kernel_does_not_import_the_compiler(install):
    (install / "caller.py").write_text(CALLER + "import sys; print('numba.np.linalg' in sys.modules)")
    assert [output(start(install)).split() for _ in range(2)] == [["1", "compiled", "True"], ["1", "loaded", "False"]]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder by XDG_CACHE_HOME")
def test_with_nowhere_else_to_write_the_named_folder_is_used(install):
    blocked = install / "__pycache__"
    blocked.touch()  # not even root can make a folder where a file is
    assert "set NUMBA_CACHE_DIR" in output(start(install, XDG_CACHE_HOME=str(blocked)))
    variables = {"XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": str(install / "cache")}
    assert [output(start(install, **variables)) for _ in range(2)] == ["1 compiled", "1 loaded"]


def test_a_changed_constant_of_the_private_kernels_is_noticed(install):
    caller = CALLER.replace("callee import answer", "grids import OCTAVES").replace("answer()", "OCTAVES")
    (install / "caller.py").write_text(caller)
    assert output(start(install)) == "20 compiled"
    with (install / "skmeans_node/compute/kernels/grids.py").open("a") as grids:
        grids.write("OCTAVES = 21\n")
    assert output(start(install)) == "21 compiled"
