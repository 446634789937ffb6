"""A real Dask scheduler and worker processes on loopback, against the same rows on one machine."""

import gc
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

from skmeans_node.compute import cluster, remote
from skmeans_node.compute.cluster import open_cluster_table
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Fence
from skmeans_node.compute.scan import WHOLE_RATE
from skmeans_node.features.feature import Feature
from skmeans_node.rounds.groups import Groups
from skmeans_node.spec.errors import SkmeansError, TableError
from skmeans_node.stats.below import count_chunk
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource
from tests.compute import plain
from tests.support import wait_for

SOURCE = TableSource(path="rows", id="patient", categories={"ward": ["a", "b", "c"]})


class Site:
    """A scheduler and workers that nobody restarts. Each is a process, so that none of them writes to our log."""

    def __init__(self, folder):
        self.folder = folder
        self.workers = {}
        contact = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(contact))
        wait_for(contact.exists, seconds=60)  # Dask would wait for this file for ever
        self.client = Client(scheduler_file=str(contact), set_as_default=False)
        self.address = self.client.scheduler.address

    def _start(self, *arguments):
        on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *on_loopback])

    def hire(self, *names):
        for name in names:
            options = ["--name", name, "--nthreads", "1", "--no-nanny", "--local-directory", str(self.folder)]
            self.workers[name] = self._start("worker", self.address, *options)
        self.client.wait_for_workers(len(self.workers), timeout=60)

    def kill(self, name):
        worker = self.workers.pop(name)
        worker.kill()
        worker.wait()

    def busiest(self):
        held = self.client.has_what()
        return self.client.scheduler_info()["workers"][max(held, key=lambda worker: len(held[worker]))]["name"]

    def kill_all(self):
        for name in list(self.workers):
            self.kill(name)
        self.scheduler.kill()
        self.scheduler.wait()

    def close(self):
        self.client.close()
        self.kill_all()


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


def write_files(base, seed=0):
    (base / "rows").mkdir(exist_ok=True)
    rng, start = np.random.default_rng(seed), 0
    for number, n in enumerate([700, 1, 1200, 0, 300, 450]):
        columns = {
            "patient": pa.array([f"p{row:05}" for row in range(start, start + n)], pa.string()),
            "row": np.arange(start, start + n),
            "remark": pa.array(["fine"] * n, pa.string()),
            "x": pa.array(rng.normal(size=n), mask=rng.random(n) < 0.1),
            "y": 1e6 + rng.standard_cauchy(n),
            "ward": pa.array(rng.choice(["a", "b", "c"], n), pa.string()),
        }
        ordered = dict(reversed(columns.items())) if number == 2 else columns
        pq.write_table(pa.table(ordered), base / "rows" / f"part-{number}.parquet")
        start += n


def described(table):
    columns = [replace(column, problem=column.problem and column.problem.public) for column in table.columns]
    return table.n_rows, table.id_name, columns


def job_on(table):
    index = {column.name: column.index for column in table.columns}
    features = [Feature(index["y"]), Feature(index["ward"], 2), Feature(index["x"]), Feature(index["ward"], 0)]
    rows = plain.expand(table.values, features)
    return features, plain.honest_grid(rows, standard=True), rows[~np.isnan(rows).any(axis=1)][:5]


def test_a_scan_equals_one_machines(site, tmp_path):
    write_files(tmp_path)
    site.hire("first")
    local = load_table(SOURCE, tmp_path)
    features, grid, centers = job_on(local)
    further = [Feature(column.index) for column in local.columns if column.name in ("row", "x")]
    with closing(open_cluster_table(SOURCE, tmp_path, site.address)) as table:
        answers = []
        for partition in (table.partition(features), LocalPartition(local.values, features)):
            found = []
            for groups in (Groups.of(), Groups.of([centers, centers[:2]])):
                thresholds = np.tile([0.0, 500.0, np.inf], (2 * groups.count, 1))
                cells, rates = np.divmod(np.arange(len(thresholds)), 2), WHOLE_RATE // (1 + np.arange(groups.count))
                found += partition.scan(partial(count_chunk, groups, *cells, thresholds, rates), groups.models, further)
                partition.prepare(grid, None)
            answers.append([each.tolist() for each in found])
    assert answers[0] == answers[1]
    assert answers[0][0][0] == [0, 500, local.n_rows]


def test_every_answer_equals_one_machines_while_a_worker_dies(site, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "FAN_IN", 2)
    write_files(tmp_path)
    site.hire("first", "second")
    local = load_table(SOURCE, tmp_path)
    features, grid, centers = job_on(local)
    with closing(open_cluster_table(SOURCE, tmp_path, site.address)) as table:
        assert described(table) == described(local)
        far, near = table.partition(features), LocalPartition(local.values, features)
        spread = near.spread(10)
        assert plain.spread_as_lists(far.spread(10)) == plain.spread_as_lists(spread)
        positions = np.arange(0, local.n_rows, 97)
        np.testing.assert_array_equal(far.rows_at(positions), plain.expand(local.values, features)[positions])
        np.testing.assert_array_equal(near.rows_at(positions), far.rows_at(positions))
        cells = plain.expand(local.values, features)
        outermost = np.flatnonzero(((cells < spread.low) | (cells > spread.high)).any(axis=1))
        for partition in (far, near):
            np.testing.assert_array_equal(partition.positions_beyond(spread.low, spread.high), outermost)
        fence = Fence(spread.low, spread.low, spread.high, spread.high, np.arange(4) == 3)
        assert far.moments(fence) == near.moments(fence)
        far.prepare(grid, fence)
        near.prepare(grid, fence)
        for round_number in range(5):
            if round_number == 2:
                site.kill(site.busiest())
            centers = centers + 0.01
            models = {0: centers, 7: centers[:2]}
            got, expected = far.tally(models), near.tally(models)
            assert [plain.as_lists(got[key]) for key in models] == [plain.as_lists(expected[key]) for key in models]
        np.testing.assert_array_equal(plain.labels_of(far, centers), plain.labels_of(near, centers))
        assert pa.chunked_array(list(table.id_chunks())).equals(local.ids())

    pq.write_table(pa.table({"patient": ["q"], "ward": ["a"]}), tmp_path / "rows/part-9.parquet")
    with pytest.raises(TableError, match="different columns"):
        open_cluster_table(SOURCE, tmp_path, site.address)
    with pytest.raises(TableError, match="no folder") as missing:
        open_cluster_table(SOURCE, tmp_path / "elsewhere", site.address)
    assert missing.value.public == "its table's folder is missing"


def test_lost_workers_a_changed_file_and_a_lost_scheduler_are_errors(site, tmp_path, monkeypatch, caplog):
    gc.collect()  # what earlier tests left behind is not this test's
    caplog.clear()
    write_files(tmp_path)
    site.hire("first")
    features, grid, centers = job_on(load_table(SOURCE, tmp_path))
    with closing(open_cluster_table(SOURCE, tmp_path, site.address)) as table:
        partition = table.partition(features)
        partition.prepare(grid, None)
        write_files(tmp_path, seed=1)
        assert partition.tally({0: centers})[0].counts.sum() == table.n_rows

        site.kill("first")
        with monkeypatch.context() as patch, pytest.raises(SkmeansError) as idle:
            patch.setattr(remote, "PATIENCE_SECONDS", 1.0)
            partition.tally({0: centers})
        assert idle.value.public == "its compute cluster has no workers"

        site.hire("second")
        with pytest.raises(TableError) as changed:
            partition.tally({0: centers})
        assert changed.value.public == "its table changed during the job"

        site.kill_all()
        monkeypatch.setattr(remote, "PATIENCE_SECONDS", 1.0)
        with pytest.raises(SkmeansError) as lost:
            partition.moments(None)
        assert lost.value.public in ("its compute cluster failed", "its compute cluster was lost")
    del idle, changed, lost
    gc.collect()  # a task that was left behind complains when it is collected
    assert "never retrieved" not in caplog.text


def test_an_unreachable_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.5)
    with socket.socket() as deaf, pytest.raises(SkmeansError, match=r"127\.0\.0\.1") as raised:
        deaf.bind(("127.0.0.1", 0))
        open_cluster_table(SOURCE, tmp_path, f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert raised.value.public == "its compute cluster cannot be reached"


def test_blank_rows_take_no_part_and_keep_their_place(site):
    write_files(site.folder)
    site.hire("a")
    local = load_table(SOURCE, site.folder)
    features = [Feature(next(column.index for column in local.columns if column.name == "x"))]
    rows, centers = plain.expand(local.values, features), np.array([[-1.0], [1.0]])
    grid = plain.honest_grid(rows, standard=True)
    with closing(open_cluster_table(SOURCE, site.folder, site.address)) as table:
        partition = table.partition(features)
        assert partition.moments(None).n_rows == np.isfinite(rows).sum() < len(rows)
        partition.prepare(grid, None)
        assert plain.as_lists(partition.tally({0: centers})[0]) == plain.tally(rows, grid, None, centers)
        np.testing.assert_array_equal(plain.labels_of(partition, centers), plain.label(rows, grid, centers))
