"""A closed collection gives what sealed mode gives on the same rows from sites."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.contributions.helpers import closed, collection, names_of
from tests.support import blobs

EXACT = {"mode": "sealed", "privacy": "exact", "sizes": True, "inertia": True}
LEVELS = {"sex": ["female", "male"], "stage": ["I", "II", "III"]}


def rows_of(n_rows, k=3, d=3, seed=0):
    return blobs(n_rows, k, d, seed).round(3)


def assert_same(ours, theirs):
    assert (ours.columns, ours.n_rows, ours.sizes) == (theirs.columns, theirs.n_rows, theirs.sizes)
    assert (ours.imputed, ours.unknown, ours.converged) == (theirs.imputed, theirs.unknown, theirs.converged)
    for field in ("mean", "std", "centers", "inertia"):  # a step of the grid is above 1e-8
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), rtol=1e-12, atol=1e-12)


def messy_frame(n_rows, seed=0):
    rng, rows = np.random.default_rng(seed), rows_of(n_rows, seed=seed)
    rows[:, :2][rng.random((n_rows, 2)) < 0.25] = np.nan
    frame = dict(zip(names_of(3), rows.T, strict=True))
    frame["sex"] = rng.choice(LEVELS["sex"], n_rows).tolist()
    frame["stage"] = rng.choice([*LEVELS["stage"], None], n_rows).tolist()
    return frame


def table_of(frame, rows=slice(None)):
    return table_from_frame({name: cells[rows] for name, cells in frame.items()}, TableSource(categories=LEVELS))


@pytest.mark.parametrize("n_sites", [3, 2], ids=["dealer", "no dealer"])
def test_exact_equals_sealed_mode_from_the_secret_start(n_sites):
    rows, options = rows_of(120), EXACT | {"starts": 2, "max_iter": 3}
    with closed(rows, tables=[None] * n_sites) as collected:
        model = collected.run(3, **options).model
    assert_same(model, simulate(np.array_split(rows, 3), 3, **options).model)
    assert (model.sealed.dealer, model.sealed.data_sites) == ("p3" if n_sites == 3 else None, [])
    assert model.sealed.contributors.model_dump() == {"count": 120, "rows": 120, "left_out": 0}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fill": "mean"},
        {"scale": "none"},
        {"columns": ["c2", "stage"]},
        {"columns": ["c1", "c2"]},
        {"weight": {"c1": 3, "sex": 0.5}},
    ],
    ids=["defaults", "filled", "unscaled", "two columns with gaps", "blank rows", "weights"],
)
def test_gaps_and_categories(options):
    frame, options = messy_frame(150), EXACT | {"starts": 2, "max_iter": 3} | options
    with collection(columns=list(frame), categories=LEVELS) as collected:
        collected.send(table_of(frame), each=7).close()
        model = collected.run(3, **options).model
    sites = [table_of(frame, slice(at, at + 50)) for at in (0, 50, 100)]
    assert_same(model, simulate(sites, 3, **options).model)


@pytest.mark.parametrize(
    ("own", "holders", "roles"),
    [
        ([0, 1], ("p1", "p2"), None),
        ([None, None, 0, 1], ("p1", "p2"), None),
        ([0, None, None, 1], ("p3", "p4"), None),
        ([0, None, None, 1], ("p2", "p3"), ["p3", "p2"]),
    ],
    ids=["the holders' tables", "other sites' tables", "holders last in the roster", "no dealer"],
)
def test_together_with_the_sites_own_tables(own, holders, roles):
    frame, options = messy_frame(130, seed=1), EXACT | {"starts": 2, "max_iter": 2}
    parts = [table_of(frame, rows) for rows in (slice(40), slice(40, 70), slice(70, None))]
    tables = [None if at is None else parts[at] for at in own]
    with collection(tables=tables, holders=holders, columns=list(frame), categories=LEVELS) as collected:
        collected.send(parts[2], each=2).close()
        ours = collected.run(3, roles=roles, **options)
    theirs = simulate(parts, 3, **options)
    assert_same(ours.model, theirs.model)
    assert sorted(ours.model.sealed.holders) == list(holders)
    np.testing.assert_array_equal(ours.labels, theirs.labels[:70])


def test_a_sample_is_drawn_from_tables_and_contributions_alike():
    rows, options = rows_of(5_000, d=2), EXACT | {"starts": 2, "max_iter": 1}
    with collection(tables=[rows[:1_000], None, None]) as collected:
        collected.send(rows[1_000:], each=100).close()
        assert_same(collected.run(2, **options).model, simulate(np.array_split(rows, 3), 2, **options).model)


@pytest.mark.parametrize(
    "tables", [[None] * 3, [None] * 2, [rows_of(400)[300:], None, None]], ids=["dealer", "none", "table"]
)
def test_the_default_finds_the_clusters_and_repeats_itself(tables):
    rows = rows_of(400)[:300]
    truth = simulate(np.array_split(rows, 3), 3, privacy="exact")
    with closed(rows, each=10, tables=tables) as collected:
        first, again = (collected.run(3, mode="sealed", starts=2, max_iter=3).model for _ in range(2))
    labels = np.square(rows[:, None] - first.centers).sum(axis=2).argmin(axis=1)
    assert adjusted_rand_score(truth.labels, labels) > 0.98
    assert first.centers == again.centers
    assert 0 < np.abs(np.sort(first.centers, axis=0) - np.sort(truth.centers, axis=0)).max() < 0.6


def test_from_given_centres():
    rows = rows_of(90)
    options = EXACT | {"init": dict(zip(names_of(3), rows[:3].T, strict=True)), "max_iter": 3}
    with closed(rows, each=3) as collected:
        assert_same(collected.run(**options).model, simulate(np.array_split(rows, 3), **options).model)


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_columns_that_only_the_table_or_only_the_contributors_fill(privacy):
    rows = rows_of(300) + 50
    rows[:150, 0] = rows[150:, 1] = np.nan
    with closed(rows[150:], each=10, tables=[rows[:75], rows[75:150], None]) as collected:
        model = collected.run(2, mode="sealed", privacy=privacy, starts=2, max_iter=2).model
    np.testing.assert_allclose(model.mean, np.nanmean(rows, axis=0), rtol=0.03 if privacy == "blurred" else 1e-12)
    np.testing.assert_allclose(model.std, np.nanstd(rows, axis=0), rtol=0.2 if privacy == "blurred" else 1e-12)


def test_a_range_of_k():
    rows = np.random.default_rng(0).normal(size=(120, 2)) + np.tile([[0, 0], [20, 0], [0, 20]], (40, 1))
    with closed(rows, each=5) as collected:
        assert collected.run("2..4", mode="sealed", max_iter=2).model.k == 3


def test_a_collection_of_categories_alone():
    frame = {name: cells for name, cells in messy_frame(60).items() if name in LEVELS}
    with collection(columns=list(frame), categories=LEVELS) as collected:
        collected.send(table_of(frame)).close()
        assert collected.run(2, mode="sealed", max_iter=2).model.n_rows == 60
