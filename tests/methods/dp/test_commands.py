"""As a user would: the installed command, and real node processes."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.methods.dp.helpers import SITES, furthest_miss
from tests.support import Sites, read_model, skmeans, wait_for, write_csv

DP = ("--privacy", "dp", "--epsilon", "1")


def test_local_takes_bounds_and_states_the_guarantee(tmp_path):
    paths = [write_csv(tmp_path / f"{at}.csv", rows, ["x", "y"]) for at, rows in enumerate(SITES[:2])]
    done = skmeans("local", *paths, "-k", 3, *DP, "--bounds", "x=-20:20,y=-2e1:30", "--out", tmp_path / "out")
    model = read_model(tmp_path / "out")
    assert furthest_miss(model["centers"]) < 0.5
    assert model["guarantee"]["bounds"] == {"x": [-20, 20], "y": [-20, 30]}
    assert "epsilon 1 and delta 1e-06" in " ".join(done.stdout.split())
    assert len((tmp_path / "out" / "transcript.jsonl").read_text().splitlines()) == model["n_rounds"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [((*DP, "--bounds", "x=1"), "COLUMN=LOW:HIGH"), (("--bounds", "x=0:1"), "goes with --privacy dp")],
)
def test_local_explains_bad_bounds(options, cause):
    assert cause in skmeans("local", __file__, __file__, "-k", 3, *options, ok=False).stderr


def test_a_killed_node_keeps_its_vectors_and_its_budget(tmp_path):
    settings = {"privacy": ["dp"], "epsilon_budget": 1.2, "bounds": {"*": [-20, 20]}, "min_sites": 2}
    with Sites(tmp_path, {"a": SITES[0], "b": SITES[1]}, settings=settings) as sites:

        def vectors():
            with closing(sqlite3.connect(sites.folder("b").database)) as db:
                return db.execute("SELECT round, vector FROM noised ORDER BY round").fetchall()

        def caught_mid_job():
            """P1 stays frozen once the other site has sent a vector."""
            sites.processes["a"].send_signal(signal.SIGSTOP)
            if not (found := vectors()):
                sites.processes["a"].send_signal(signal.SIGCONT)
            return found

        sites.start().await_links()
        job = sites.call(
            "a", "submit", spec={"dataset": "data", "k_min": 3, "k_max": 3, "privacy": "dp", "epsilon": 1.0}
        )
        before = wait_for(caught_mid_job)
        sites.kill("b")
        sites.start("b").processes["a"].send_signal(signal.SIGCONT)
        wait_for(lambda: sites.status("b"))
        sites.run("b", "result", job, "--out", "out")
        model = read_model(tmp_path / "b" / "out")
        assert furthest_miss(model["centers"]) < 0.5
        assert vectors()[: len(before)] == before
        assert len(vectors()) == model["n_rounds"]

        sites.call("b", "renew", dataset="data")
        assert "would overdraw" in " ".join(sites.run("b", "run", "data", "-k", 3, *DP, ok=False).stderr.split())
        status = sites.run("b", "status").stdout
        assert "budget of epsilon 1.2," in status and "At delta 1e-06, the jobs so far amount to epsilon 1 " in status
        entries = map(json.loads, sites.run("b", "audit", "--json", "--job", job).stdout.splitlines())
        assert [entry["round"] for entry in entries if entry["event"] == "spent"] == list(range(model["n_rounds"]))
