"""Sites whose rows are in a database or on a Dask cluster share a ring with ordinary ones."""

import os
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.compute.test_cluster import Site
from tests.node.test_endurance import SLOW, await_round, outcome, submit
from tests.support import Sites, blobs, dealt, read_model
from tests.tables.test_sql import PASSWORD_ENV, postgres  # noqa: F401


def test_a_dask_site_gives_the_one_machine_result_also_when_a_worker_dies(tmp_path):
    tables = {name: rows[:1_000] for name, rows in SLOW.items()}
    settings = {"privacy": ["blurred", "exact"], "filters": ["c1"], "path": "parts", "id": "id"}
    with (
        Sites(tmp_path, tables, settings={name: settings[name] for name in ("privacy", "filters")}) as sites,
        closing(Site(tmp_path)) as cluster,
    ):
        (tmp_path / "b/parts").mkdir()
        for number, part in enumerate(dealt(tables["b"], 4)):
            columns = {f"c{at + 1}": part[:, at] for at in range(6)} | {"id": [f"{number}-{n}" for n in range(250)]}
            pyarrow.parquet.write_table(pa.table(columns), tmp_path / f"b/parts/{number}.parquet")
        sites.offer("b", **settings)
        sites.start()
        cluster.hire("first", "second")
        jobs = [{"privacy": "blurred", "starts": 1}, {"privacy": "exact", "starts": 1, "tol": 0}]
        jobs.append({"transform": ["c2=cycle:9", "c3=clip:2,98"], "stability": 3, "starts": 1, "max_iter": 4})
        jobs.append({"where": "c1 > 0", "privacy": "exact", "starts": 1, "max_iter": 4})
        on_one_machine = [outcome(sites, submit(sites.await_links(), "a", 4, **options)) for options in jobs]

        sites.offer("b", **settings, dask=cluster.address)
        for at in (0, 2, 3):
            assert outcome(sites, submit(sites, "a", 4, **jobs[at])) == on_one_machine[at]
        job_id = submit(sites, "a", 4, **jobs[1])
        await_round(sites, job_id, 3)
        cluster.kill(cluster.busiest())
        assert sites.call("a", "job", job=job_id)["state"] == "running"
        assert outcome(sites, job_id) == on_one_machine[1]


@pytest.mark.usefixtures("postgres")
def test_sql_sites_give_the_csv_result_and_no_password_is_logged(tmp_path, monkeypatch):
    tables = dict(zip("abc", dealt(blobs(90).round(3), 3), strict=True))
    values = {name: ", ".join(f"({x}, {y})" for x, y in rows) for name, rows in tables.items()}
    monkeypatch.setenv("WRONG_PASSWORD", "not-the-password")
    with Sites(tmp_path, tables) as sites:
        sites.start().run("a", "run", "data", "-k", 2, "--out", "from-csv")
        with closing(sqlite3.connect(tmp_path / "a/rows.db")) as db:
            db.executescript(f"CREATE TABLE t (c1, c2); INSERT INTO t VALUES {values['a']}")
        sites.offer("a", path=None, database="sqlite:///rows.db", query="SELECT * FROM t")
        server = {
            "database": os.environ["SKMEANS_TEST_POSTGRES"],
            "query": f"SELECT * FROM (VALUES {values['b']}) t (c1, c2)",
        }
        sites.offer("b", path=None, password_env=PASSWORD_ENV, **server)
        sites.run("a", "run", "data", "-k", 2, "--out", "from-sql")
        assert read_model(tmp_path / "a/from-sql")["centers"] == read_model(tmp_path / "a/from-csv")["centers"]

        sites.offer("b", path=None, password_env="WRONG_PASSWORD", **server)
        said = sites.run("b", "run", "data", "-k", 2, ok=False).stderr + "".join(map(sites.log, "abc"))
        assert "password" in said
        assert "not-the-password" not in said
        assert os.environ[PASSWORD_ENV] not in said
