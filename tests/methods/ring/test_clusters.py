"""The start, the choice of k, and the columns that a job ends up with."""

from dataclasses import replace
from statistics import median

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import calinski_harabasz_score

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.tables.table import Table
from tests.datasets import benchmark_set, cost_of_noise, hospitals, inertia
from tests.support import blobs, dealt, needs_shared_data


def huge_beside_tiny():
    return np.split(make_blobs(5_000, 5, centers=5, cluster_std=2.0, random_state=0)[0], [4_975, 4_985])


@pytest.mark.parametrize(
    ("sites", "k"),
    [
        pytest.param(lambda: dealt(load_iris().data, 3), 3, id="iris"),
        pytest.param(hospitals, 4, id="hospitals", marks=needs_shared_data),
        pytest.param(huge_beside_tiny, 5, id="one huge site"),
    ],
)
def test_the_default_is_within_one_percent_of_exact(sites, k):
    assert cost_of_noise(sites(), k) <= 1.01


@needs_shared_data
def test_the_start_finds_what_scikit_learn_misses():
    rows, classes = benchmark_set("a3")
    best = KMeans(50, init=np.array([rows[classes == c].mean(axis=0) for c in np.unique(classes)])).fit(rows).inertia_
    found = median(inertia(rows, simulate(dealt(rows, 3), 50, scale="none", seed=seed).centers) for seed in range(3))
    assert found <= 1.005 * best


def test_no_row_becomes_a_centre():
    rows = blobs(400, k=4, d=3)
    centers = np.concatenate([line["centers"] for line in simulate(dealt(rows, 3), 4).transcript if "models" in line])
    assert np.linalg.norm(rows[:, None] - centers, axis=2).min() > 1e-3


def test_a_range_of_k_shares_its_rounds_and_recommends_the_true_k():
    sites = dealt(blobs(1_500, k=6, d=4), 3)
    ending = simulate(sites, "2..9")
    assert (ending.model.k, [model.k for model in ending.models]) == (6, [6, 2, 3, 4, 5, 7, 8, 9])
    assert all(len(model.centers) == model.k for model in ending.models)
    assert ending.model.n_rounds <= 2 * simulate(sites, 9).model.n_rounds
    assert ending.labels.max() == 5


def test_the_score_is_scikit_learns():
    rows = blobs(600, k=4, spread=3)
    ending = simulate(dealt(rows, 3), 4, privacy="exact", scale="none", tol=0)
    assert ending.model.scores[0].calinski_harabasz == pytest.approx(calinski_harabasz_score(rows, ending.labels))


def test_a_range_stops_at_the_number_of_distinct_rows():
    ending = simulate(dealt(np.tile([[0.0], [5.0], [9.0]], (100, 1)), 3), "1..5", privacy="exact")
    assert [model.k for model in ending.models] == [3, 1, 2]
    assert "only 3 distinct rows" in ending.model.notes[0]


def with_levels(table, name, levels):
    columns = [replace(column, levels=levels) if column.name == name else column for column in table.columns]
    return replace(table, columns=tuple(columns))


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_a_categorical_column_weighs_as_much_as_a_numeric_one(scale):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(0, 7, 600), rng.integers(3, size=600)])
    tables = [with_levels(Table.from_array(part, ["x", "kind"]), "kind", ("a", "b", "c")) for part in dealt(rows, 3)]
    # The last site declares the levels in another order.
    turned = np.column_stack([rows[400:, 0], 2 - rows[400:, 1]])
    tables[2] = with_levels(Table.from_array(turned, ["x", "kind"]), "kind", ("C", "b", "a"))

    model = simulate(tables, 1, privacy="exact", scale=scale).model
    assert model.columns == ["x", "kind=a", "kind=b", "kind=c"]
    assert model.centers[0][1:] == pytest.approx(np.bincount(rows[:, 1].astype(int)) / 600)
    assert model.inertia == pytest.approx(2 * 600 * (1 if scale == "standard" else rows[:, 0].var()))


def test_sites_must_declare_the_same_levels():
    tables = [
        with_levels(Table.from_array(np.zeros((20, 1)), ["kind"]), "kind", levels)
        for levels in (("a", "b"), ("a", "b"), ("a", "c"))
    ]
    assert "p3 and p1 declare different categories for 'kind'" in simulate(tables, 2).failure.message


def test_a_column_that_one_site_lacks_is_named():
    rows = blobs(90, d=3)
    sites = [rows[:30], rows[30:60, :2], rows[60:]]
    ending = simulate(sites, 2)
    assert "the column 'c3' is missing at p2" in ending.failure.message
    assert [record.state for record in ending.records.values()] == ["failed"] * 3
    assert "p2 refused the job: it does not offer the column 'c3'" in simulate(sites, 2, columns=["c3"]).failure.message
    assert simulate(sites, 2, columns=["C2", "c1"]).model.columns == ["c2", "c1"]


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_a_column_that_is_empty_everywhere_is_named(privacy):
    rows = blobs(120, d=3)
    rows[:, 1], rows[:30, 0] = np.nan, np.nan
    ending = simulate(dealt(rows, 3), 2, privacy=privacy)
    assert (ending.model.columns, list(ending.model.left_out)) == (["c1", "c3"], ["c2"])
    assert ending.model.imputed == [pytest.approx(30, abs=0 if privacy == "exact" else 5), 0]
    assert len(ending.labels) == 120
    assert len([line for line in ending.transcript if "models" in line][-1]["sums"][0]) == 2
    assert "'c2' cannot be used" in simulate(dealt(rows, 3), 2, privacy=privacy, columns=["c1", "c2"]).failure.message


@pytest.mark.parametrize(("factor", "warned"), [(1, []), (1.1, []), (2.2, ["p3"]), (1 / 38.7, ["p3"])])
def test_only_the_site_in_another_unit_is_warned(factor, warned):
    sites = dealt(np.random.default_rng(0).normal([75, 0], [12, 1], (900, 2)), 3)
    sites[2] *= [factor, 1]
    ending = simulate(sites, 2)
    assert [name for name, record in ending.records.items() if record.warnings] == warned
    assert "same unit" not in ending.model.to_json()
