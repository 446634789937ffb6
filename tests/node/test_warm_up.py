"""After an install, an idle node compiles all that any job needs, and the first `local` says what it is doing."""

import os

import pytest

from skmeans_node.compute import jit
from skmeans_node.node import warm_up
from skmeans_node.service import daemon
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.cli.test_every_job import tables
from tests.support import Sites, blobs, dealt, skmeans_process, wait_for, write_csv

pytestmark = pytest.mark.slow

JOBS = [
    "-k 2..3 --stability 2 --columns a,b,c --transform c=log1p --profile ward --outcome died",
    "-k 3 --privacy exact --columns a,b,ward --profile c --survival c,died --where b>-9",
    "--describe",
    "-k 3 --privacy dp --epsilon 30 --columns a,b,c --profile died",
    "-k 2 --mode sealed --roles p,q --max-iter 2 --columns a,b",
    "-k 2 --mode sealed --max-iter 2",
]


def compiled_in(cache):
    return sorted(path.name for path in cache.rglob("*.nbc"))


def test_no_job_compiles_anything_once_a_node_has_been_idle(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache := tmp_path / "kernels"))
    bounds = {"a": [-30, 30], "b": [-30, 30], "c": [0, 50], "died": [1, 2]}
    settings = EVERY_CONSENT | {"id": "person", "categories": {"ward": ["heart", "lung", "other"]}, "bounds": bounds}
    with Sites(tmp_path, dict(zip("pqr", dealt(blobs(30), 3), strict=True)), settings=settings) as sites:
        for site, table in zip(sites.names, tables()["rows"], strict=True):
            table.to_csv(tmp_path / site / "data.csv")
        sites.start()
        wait_for(lambda: all("kernels ready" in sites.log(site) for site in sites.names))
        while_idle = compiled_in(cache)
        assert any("sweep" in name for name in while_idle)
        for job in JOBS:
            sites.run("p", "run", "data", *job.split())
        assert compiled_in(cache) == while_idle


def test_the_first_local_job_says_that_it_compiles_and_the_second_does_not(tmp_path):
    paths = [tmp_path / f"{number}.csv" for number in range(3)]
    for path, rows in zip(paths, dealt(blobs(300), 3), strict=True):
        write_csv(path, rows)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    first, second = (skmeans_process("local", *paths, "-k", 3, "--out", tmp_path / "out", env=env) for _ in range(2))
    assert "Compiling the numeric code" in first.stderr
    assert "Compiling" not in second.stderr + second.stdout


def test_a_node_that_cannot_keep_its_kernels_does_not_say_that_they_are_ready(monkeypatch):
    def refuse(function):
        raise RuntimeError("cannot cache function")  # as numba does where it finds no folder

    said = []
    monkeypatch.setattr(jit, "_Cache", refuse)
    monkeypatch.setattr(warm_up, "for_every_job", jit.kernel(lambda: 1))
    monkeypatch.setattr(daemon, "log", lambda event, **fields: said.append((event, fields.get("cause", ""))))
    daemon._warm_up(None)
    assert [event for event, _ in said] == ["preparing kernels", "kernels not ready"]
    assert "set NUMBA_CACHE_DIR" in said[1][1]
