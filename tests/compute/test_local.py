"""LocalPartition against the plain definitions, on tables and centres chosen to be awkward."""

import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skmeans_node.compute import local, spread, workspace
from skmeans_node.compute.kernels import bands
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Fence, Grid
from skmeans_node.features.feature import Feature
from tests.compute import plain

examples = settings(max_examples=150, deadline=None, database=None, print_blob=True)
seeds = st.integers(0, 2**32)
finite = st.floats(allow_nan=False, allow_infinity=False)

COLUMNS = {
    "gaussian": lambda rng, n: rng.normal(size=n) + 3 * rng.integers(3, size=n),
    "lattice": lambda rng, n: rng.integers(4, size=n).astype(float),
    "tenths": lambda rng, n: rng.integers(-9, 9, size=n) / 10,
    "constant": lambda rng, n: np.full(n, 0.1),
    "millions": lambda rng, n: 1e6 + rng.normal(size=n),
    "millionths": lambda rng, n: 1e-6 * rng.normal(size=n),
    "timestamps": lambda rng, n: 1.7e9 + rng.integers(3, size=n) + rng.normal(size=n) / 10,
    "islands": lambda rng, n: 1e5 * rng.integers(2, size=n) + rng.normal(size=n),
    "one magnitude": lambda rng, n: rng.uniform(-1, 1, n) * 10.0 ** rng.integers(-170, 100),
    "float32 limits": lambda rng, n: rng.uniform(-1, 1, n) * 10.0 ** rng.choice([-23, -19, -15, 13, 15, 19, 39]),
    "all magnitudes": lambda rng, n: rng.uniform(-1, 1, n) * 10.0 ** rng.integers(-323, 100, size=n),
    "heavy tail": lambda rng, n: rng.standard_cauchy(n) ** 3,
}


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(seeds))
    n = draw(st.sampled_from([1, 2, 9, 33, 70, 300]))
    palette = draw(st.lists(st.sampled_from(sorted(COLUMNS)), min_size=1, max_size=3))
    kinds = rng.choice(palette, draw(st.sampled_from([1, 2, 3, 8, 11, 21])))
    values = np.column_stack([COLUMNS[kind](rng, n) for kind in kinds])
    values[rng.random(values.shape) < draw(st.sampled_from([0, 0.01, 0.1, 0.3, 0.9]))] = np.nan
    values.flags.writeable = False
    features = [Feature(index) for index in range(len(kinds))]
    if draw(st.booleans()):
        marks = [Feature(int(index), level) for index in np.flatnonzero(kinds == "lattice") for level in (0, 2)]
        features += marks
    features = [features[position] for position in rng.permutation(len(features))]
    return values, features[: draw(st.sampled_from([1, 2, 9, 100, 100]))]


@st.composite
def fences(draw, rows):
    if draw(st.booleans()):
        return None
    rng = np.random.default_rng(draw(seeds))
    below, low, high, above = np.sort(np.nan_to_num(rows[rng.integers(len(rows), size=4)]), axis=0)
    return Fence(below, low, above, high, rng.random(rows.shape[1]) < 0.2)


@st.composite
def hostile_grids(draw, d):
    def line(elements):
        return np.resize(draw(st.lists(elements, min_size=1, max_size=3)), d)

    step = line(st.integers(-1074, 1023).map(lambda exponent: 2.0**exponent))
    scale = line(st.floats(min_value=5e-324, allow_infinity=False))
    return Grid(line(finite), scale, line(finite), step, draw(st.integers(0, 2**62)), draw(st.booleans()))


def changed(centers, change, rows, rng):
    """The next round's centres."""
    some_rows = rows[rng.integers(len(rows), size=3)]
    one = rng.integers(len(centers))
    centers = centers.copy()
    match change:
        case "creep":
            centers += rows.std(axis=0) * rng.normal(size=centers.shape) * 10.0 ** rng.integers(-9, 0)
        case "last bit":
            centers = np.nextafter(centers, rng.choice([-1e300, 1e300], centers.shape))
        case "jump":
            centers[one] = some_rows[0]
        case "mirror":  # a row lies half way between two centres
            centers[one] = 2 * some_rows[0] - centers[0]
        case "duplicate":
            centers[one] = centers[-1]
        case "far":
            centers[one] = rng.uniform(-1, 1, centers.shape[1]) * 10.0 ** rng.choice([8, 15, 16, 30, 200, 300])
        case "grow":
            centers = np.vstack([centers, some_rows])
        case "drop":
            centers = np.delete(centers, one, axis=0) if len(centers) > 1 else centers
        case "shuffle":
            centers = rng.permutation(centers)
    return centers


CHANGES = [
    "none",
    "last bit",
    "jump",
    "mirror",
    "duplicate",
    "far",
    "grow",
    "drop",
    "shuffle",
    *["creep"] * 6,
]


def check_rounds(partition, table, grid, fence, changes, rng):
    rows = plain.expand(*table)
    filled = np.nan_to_num(rows)
    partition.prepare(grid, fence)
    models = {key: filled[rng.integers(len(rows), size=k)] for key, k in enumerate(rng.integers(1, 12, 2))}
    history = []
    for change in changes:
        models = {key: changed(centers, change, filled, rng) for key, centers in models.items()}
        asked = {key: centers for key, centers in models.items() if key == 0 or rng.random() < 0.8}
        history.append((asked, partition.tally(asked)))
    centers = changed(rng.permutation(models[0]), rng.choice(CHANGES), filled, rng)
    np.testing.assert_array_equal(plain.labels_of(partition, centers), plain.label(rows, grid, centers, table[1]))
    history.append((models, partition.tally(models)))
    partition.close()
    for asked, tallies in history:  # checked last, which also shows that later calls left them alone
        assert tallies.keys() == asked.keys()
        for key, centers in asked.items():
            assert plain.as_lists(tallies[key]) == plain.tally(rows, grid, fence, centers)


@pytest.fixture(autouse=True, scope="module")
def small_limits():
    with (
        mock.patch.object(local, "MIN_SHARD_CELLS", 1),
        mock.patch.multiple(local, LABEL_CHUNK_ROWS=50, MATCHING_COST_ROWS=0),
        mock.patch.multiple(bands, MIN_CENTERS=6, MIN_PRODUCTS=0),
        mock.patch.object(workspace, "MEMORY_BUDGET_BYTES", 500),
    ):
        yield


@examples
@given(tables(), st.integers(1, 12))
def test_spread(table, rank):
    assert plain.spread_as_lists(LocalPartition(*table).spread(rank)) == plain.spread(plain.expand(*table), rank)


@examples
@given(tables(), st.integers(1, 12), st.integers(1, 40), st.integers(1, 3))
def test_spread_is_the_same_when_the_rows_outnumber_what_is_kept(table, rank, chunk_rows, threads):
    with (
        mock.patch.multiple(spread, GAP_VALUES=12, _CHUNK_ROWS=chunk_rows),
        mock.patch.object(plain, "GAP_VALUES", 12),
        mock.patch.object(local, "MIN_SHARD_CELLS", 1),
        closing(LocalPartition(*table, threads=threads)) as partition,
    ):
        assert plain.spread_as_lists(partition.spread(rank)) == plain.spread(plain.expand(*table), rank)


@examples
@given(tables(), st.integers(1, 3), st.data())
def test_moments(table, threads, data):
    rows = plain.expand(*table)
    fence = data.draw(fences(rows))
    partition = LocalPartition(*table, threads=threads)
    assert partition.moments(fence) == plain.moments(rows, fence)
    partition.close()


@examples
@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=20), st.sampled_from([1, 300]))
def test_moments_of_any_floats(cells, repeats):
    rows = np.tile(cells, repeats)[:, None]
    assert LocalPartition(rows, [Feature(0)]).moments(None) == plain.moments(rows, None)


@settings(examples, max_examples=300)
@given(tables(), st.lists(st.sampled_from(CHANGES), min_size=3, max_size=8), st.integers(1, 3), st.data())
def test_rounds_and_labels(table, changes, threads, data):
    rows = plain.expand(*table)
    grid = plain.honest_grid(rows, standard=data.draw(st.booleans()), fill=data.draw(st.booleans()))
    with tempfile.TemporaryDirectory() as folder:
        scratch = data.draw(st.sampled_from([None, Path(folder)]))
        partition = LocalPartition(*table, threads=threads, scratch=scratch)
        rng = np.random.default_rng(data.draw(seeds))
        check_rounds(partition, table, grid, data.draw(fences(rows)), changes, rng)


@examples
@given(tables(), st.lists(st.sampled_from(CHANGES), max_size=4), st.data())
def test_a_hostile_grid_gets_the_defined_answer(table, changes, data):
    rows = plain.expand(*table)
    grid = data.draw(hostile_grids(rows.shape[1]))
    check_rounds(LocalPartition(*table), table, grid, None, changes, np.random.default_rng(data.draw(seeds)))


@pytest.mark.parametrize(
    ("fill", "labels", "distances", "present"),
    [
        (False, [0, 1, -1, 1], [1, 2 * 3**0.5, np.nan, 3**0.5], [[1, 1, 1, 1], [1, 0, 1, 1]]),
        (True, [0, 0, -1, 0], [1, 65**0.5, np.nan, 2**0.5], [[3, 3, 3, 3], [0, 0, 0, 0]]),
    ],
)
def test_gaps_in_a_worked_example(fill, labels, distances, present):
    values = np.array([[1, 0, 0], [8, np.nan, np.nan], [np.nan] * 3, [np.nan, np.nan, 1]])
    partition = LocalPartition(values, [Feature(0), Feature(1), Feature(2, 0), Feature(2, 1)])
    centers = np.array([[0.0, 0, 1, 0], [10, 50, 0, 0]])
    partition.prepare(Grid(np.zeros(4), np.ones(4), np.zeros(4), np.ones(4), 100, fill), None)
    np.testing.assert_allclose(plain.labels_of(partition, centers), [labels, distances])
    assert partition.tally({0: centers})[0].present.tolist() == present
    assert partition.moments(None).n_rows == 3
