"""Tables large enough for blocks, bands and spilling, with the limits that the product runs with."""

import errno
import os
import subprocess
import sys
import tracemalloc
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from skmeans_node.compute import workspace
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import MAX_STEPS, STRIPES, Grid
from skmeans_node.compute.reference import nearest
from skmeans_node.features.feature import Feature
from skmeans_node.spec.limits import MAX_FEATURES
from tests.compute import plain


def blobs(n, d, k, separation):
    rng = np.random.default_rng(0)
    return separation * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def prepared(rows, grid, **options):
    partition = LocalPartition(rows, [Feature(index) for index in range(rows.shape[1])], **options)
    partition.prepare(grid, None)
    return partition


def means(rows, labels, centers):
    masked = np.ma.masked_invalid(rows)
    return np.array([masked[labels == j].mean(axis=0).filled(c) if j in labels else c for j, c in enumerate(centers)])


def test_the_reference_takes_the_first_centre_on_a_tie():
    centers = np.array([[9.0, 9.0], [3.0, 8.0], [-3.0, 8.0], [3.0, 8.0]])
    labels, distances = nearest(np.array([[0.0, 0.0], [-3.0, 6.0]]), centers, np.array([1.0, 2.0]))
    assert (labels.tolist(), distances.tolist()) == ([1, 2], [5.0, 1.0])


@pytest.mark.parametrize(
    ("n", "d", "k", "separation", "threads"),
    [(9_000, 20, 10, 1, 2), (10_000, 2, 50, 10, 1), (5_000, 67, 65, 0.6, 1), (2_500, 30, 141, 0.5, 1)],
)
@pytest.mark.parametrize("missing", [0, 0.3])
def test_lloyd_agrees_in_every_round_and_skips_work(n, d, k, separation, threads, missing):
    rows = blobs(n, d, k, separation)
    centers = rows[:k].copy()
    rows[np.random.default_rng(1).random(rows.shape) < missing] = np.nan
    grid = plain.honest_grid(rows, standard=False)
    partition = prepared(rows, grid, threads=threads)
    for _ in range(14):
        labels, _ = nearest(rows, centers, grid.scale)
        tally = partition.tally({0: centers})[0]
        assert tally.counts.tolist() == np.bincount(labels[labels >= 0], minlength=k).tolist()
        tallied, centers = centers, means(rows, labels, centers)
    assert plain.as_lists(tally) == plain.tally(rows, grid, None, tallied)
    assert partition.work.distances < (0.95 if missing else 0.75) * 14 * n * k  # gaps shorten the leads
    assert partition.work.rows_settled < 0.01 * 14 * n
    np.testing.assert_array_equal(plain.labels_of(partition, centers), plain.label(rows, grid, centers))
    partition.close()


def test_labels_reuse_the_last_round_and_break_ties_in_the_new_order():
    rows = np.random.default_rng(0).integers(100, size=(5_000, 1)).astype(float)
    grid, centers = plain.honest_grid(rows, standard=False), np.array([[10.0], [30.0], [80.0]])
    partition = prepared(rows, grid)
    partition.tally({0: centers + 7, 1: centers, 2: centers[:2]})
    scored = partition.work.rows_scored
    rotated = centers[[1, 2, 0]]
    np.testing.assert_array_equal(plain.labels_of(partition, rotated), plain.label(rows, grid, rotated))
    assert partition.work.rows_scored - scored == np.isin(rows, [20, 55]).sum()


@pytest.mark.parametrize("exponent", [-170, -160, -45, -23, -22, -21, -15, 13, 14, 15, 19, 38, 99])
def test_where_float32_or_float64_runs_out(exponent):
    rows = blobs(2_000, 3, 7, 1) * 10.0**exponent
    grid, centers = plain.honest_grid(rows, standard=False), rows[:7]
    partition = prepared(rows, grid)
    np.testing.assert_array_equal(plain.labels_of(partition, centers), plain.label(rows, grid, centers))


def test_the_widest_table():
    rows = blobs(40, MAX_FEATURES, 3, 0.01)
    grid, centers = plain.honest_grid(rows, standard=True), rows[:3] / 100
    partition = prepared(rows, grid)
    assert plain.as_lists(partition.tally({0: centers})[0]) == plain.tally(rows, grid, None, centers)


@pytest.mark.parametrize("value", [-1e100, -float(MAX_STEPS), 2.0**28 - 1, 1e100])
def test_sums_of_the_largest_terms_do_not_overflow(value):
    rows, zero, one = np.full((3_000, 1), value), np.zeros(1), np.ones(1)
    grid = Grid(mean=zero, scale=one, origin=zero, step=one, reach=2**62, fill=False)
    partition = prepared(rows, grid)
    for centers in np.array([[[value], [0.0]], [[0.0], [value]]]):
        assert plain.as_lists(partition.tally({0: centers})[0]) == plain.tally(rows, grid, None, centers)


def test_an_empty_table_has_empty_answers():
    rows, centers = np.empty((0, 2)), np.ones((1, 2))
    grid = plain.honest_grid(centers, standard=False)
    partition = prepared(rows, grid)
    assert plain.spread_as_lists(partition.spread(10)) == plain.spread(rows, 10)
    assert partition.moments(None) == plain.moments(rows, None)
    assert plain.as_lists(partition.tally({0: centers})[0]) == ([0], [[0, 0]], [[0, 0]], [[0] * STRIPES], [[0, 0]])
    assert list(partition.label(centers)) == []


def test_the_budget_is_given_back_with_the_array(tmp_path):
    space = workspace.Workspace(tmp_path / "scratch")
    with mock.patch.object(workspace, "MEMORY_BUDGET_BYTES", 1_000):
        space.zeros(100, np.float64)
        view = space.zeros(100, np.float64).reshape(10, 10)
        assert not (tmp_path / "scratch").exists()
        assert space.zeros(100, np.float64).tolist() == view.reshape(-1).tolist()
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="uses posix_fallocate")
def test_a_full_disk_is_an_error(tmp_path):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch("os.posix_fallocate", side_effect=full), pytest.raises(OSError, match="space"):
        workspace.Workspace(tmp_path).zeros(workspace.MEMORY_BUDGET_BYTES, np.float32)


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
import numpy as np, psutil
from skmeans_node.compute import workspace
from skmeans_node.compute.local import LocalPartition
from skmeans_node.node import warm_up
from skmeans_node.features.feature import Feature
from skmeans_node.compute.partition import Grid

warm_up.for_common_jobs()
rows = np.random.default_rng(0).random((2_000_000, 4))
workspace.MEMORY_BUDGET_BYTES = 2**20
cap = psutil.Process().memory_info().data + 12 * 2**20  # less than one column
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
partition = LocalPartition(rows, [Feature(i) for i in range(4)], scratch=Path(sys.argv[1]))
partition.prepare(Grid(np.zeros(4), np.ones(4), np.zeros(4), np.full(4, 2.0**-40), 2**50, False), None)
print(
    partition.spread(10).counts[0],
    partition.moments(None).counts[0],
    partition.tally({0: rows[:3], 1: rows[:5]})[1].counts.sum(),
    sum(len(labels) for labels, _ in partition.label(rows[:3])),
)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps anonymous memory")
def test_nothing_the_size_of_a_column_stays_in_memory(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, tmp_path], text=True)
    assert output.split() == ["2000000"] * 4


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_more_threads_keep_no_more_in_memory(threads, tmp_path, monkeypatch):
    """The 32-bit copy is 32 MB, so that the budget would hold a thread's part of it."""
    monkeypatch.setattr(workspace, "MEMORY_BUDGET_BYTES", 20 * 10**6)
    rows = np.random.default_rng(0).random((200_000, 40))
    grid = Grid(np.zeros(40), np.ones(40), np.zeros(40), np.full(40, 2.0**-40), 2**50, False)
    with closing(LocalPartition(rows, list(map(Feature, range(40))), scratch=tmp_path, threads=threads)) as partition:
        tracemalloc.start()
        partition.prepare(grid, None)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert partition.n_threads == threads and held < 10**6
        assert partition.tally({0: rows[:3]})[0].counts.sum() == len(rows)
