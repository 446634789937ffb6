"""Under `exact`, the ring equals Lloyd's algorithm on the pooled rows."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.tables.table import Table
from tests.datasets import as_arrow
from tests.support import blobs, dealt


def with_gaps(rows):
    return np.where(np.random.default_rng(1).random(rows.shape) < 0.1, np.nan, rows)


def timestamps():
    rng = np.random.default_rng(0)
    return (1.7e9 + rng.integers(3, size=600) + rng.normal(0, 0.2, 600))[:, None]


CASES = {
    "real data": lambda: load_breast_cancer().data,
    "1e6 beside 1e-6": lambda: blobs(600, spread=2) * [1, 1e-8] + [1e6, 1e-6],
    "only negative values": lambda: blobs(600, spread=2) - 100,
    "timestamps 1 apart": timestamps,
    "a constant column": lambda: np.column_stack([blobs(600, spread=2), np.full(600, 0.1)]),
    "sites that lack clusters": lambda: (rows := blobs(600))[np.argsort(rows[:, 0])],
    "missing cells": lambda: with_gaps(blobs(600, d=4, spread=2)),
    "huge and tiny numbers": lambda: blobs(600, spread=2) * [1e90, 1e-90],
}


def start_for(rows, k):
    filled = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    return filled[np.linspace(0, len(rows) - 1, k).astype(int)]


def exact(sites, start, **options):
    return simulate(sites, privacy="exact", init=as_arrow(start), **{"tol": 0} | options)


def pooled(rows, start, scale, **options):
    mean, std = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
    std[np.nanmax(rows, axis=0) == np.nanmin(rows, axis=0)] = 1
    unit = std if scale == "standard" else 1
    fitted = KMeans(len(start), init=(start - mean) / unit, **{"tol": 0} | options)
    fitted.fit(np.nan_to_num((rows - mean) / unit))
    return fitted, fitted.cluster_centers_ * unit + mean, std


@pytest.mark.parametrize("scale", ["standard", "none"])
@pytest.mark.parametrize("case", CASES)
def test_labels_and_centres_equal_scikit_learns(case, scale):
    rows = CASES[case]()
    start = start_for(rows, 3)
    ending = exact(dealt(rows, 3), start, scale=scale, fill="mean")
    reference, centers, std = pooled(rows, start, scale)

    assert (ending.labels == reference.labels_).all()
    assert (np.abs(ending.centers - centers) <= np.maximum(1e-9 * std, 2 * np.spacing(np.abs(centers)))).all()
    assert ending.model.sizes == np.bincount(reference.labels_).tolist()
    assert ending.model.inertia == pytest.approx(reference.inertia_, rel=1e-6)
    assert (ending.model.n_iter, ending.model.converged) == (reference.n_iter_, True)


@pytest.mark.parametrize("case", CASES)
def test_centres_are_bit_identical_however_the_rows_are_split(case):
    rows, rng = CASES[case](), np.random.default_rng(0)
    start = start_for(rows, 3)
    found = [exact(dealt(rng.permutation(rows), n_sites), start).model.centers for n_sites in (3, 4, 12)]
    assert found[0] == found[1] == found[2]


def test_the_start_too_is_the_same_for_any_split_and_route():
    rows = blobs(900, k=6, d=3, spread=3)
    with Simulation(dealt(rows[::-1], 5), route="star") as star:
        assert star.run(6, privacy="exact").model.centers == simulate(dealt(rows, 3), 6, privacy="exact").model.centers


@pytest.mark.parametrize("options", [{"tol": 1e-2}, {"max_iter": 2}])
def test_tol_and_max_iter_mean_what_they_do_in_scikit_learn(options):
    rows = blobs(900, spread=0.7)
    start = start_for(rows, 3)
    ending, (reference, centers, _) = (
        exact(dealt(rows, 3), start, **options),
        pooled(rows, start, "standard", **options),
    )
    assert ending.model.n_iter == reference.n_iter_ < pooled(rows, start, "standard")[0].n_iter_
    assert ending.centers == pytest.approx(centers, abs=1e-9)
    assert (ending.labels == reference.labels_).all()
    assert ending.model.converged == ("tol" in options)


def test_tight_clusters_far_apart_keep_their_precision():
    rows = timestamps() + np.repeat([0, 1e8], 300)[:, None]
    start = 1.7e9 + np.array([0, 1, 2, 1e8, 1e8 + 1, 1e8 + 2])[:, None]
    ending = exact(dealt(rows, 3), start, scale="none")
    offsets = rows - start[ending.labels]
    means = start[:, 0] + [offsets[ending.labels == cluster].mean() for cluster in range(6)]
    assert ending.centers[:, 0] == pytest.approx(means, abs=1e-6, rel=0)
    assert ending.model.inertia == pytest.approx(np.square(rows - ending.centers[ending.labels]).sum(), rel=1e-4)


@pytest.mark.parametrize("init", [None, as_arrow(np.array([[0, 0.1], [5, 4], [9, 1], [3, 3], [7, 7]]))])
def test_three_distinct_rows_cannot_give_five_clusters(init):
    rows = np.tile([[0.0, 0.1], [5.0, 5.0], [9.3, 1.0]], (100, 1))
    failure = simulate(dealt(rows, 3), 5, privacy="exact", init=init).failure
    assert "only 3 distinct rows" in failure.message


def test_under_init_an_empty_cluster_keeps_its_centre_and_its_place():
    rows = blobs(300)
    start = np.vstack([[1e30, -1e30], start_for(rows, 2)])
    model = exact(dealt(rows, 3), start).model
    assert (model.centers[0], model.sizes[0], sum(model.sizes)) == ([1e30, -1e30], 0, 300)


def test_clusters_are_numbered_by_falling_size():
    ending = simulate(dealt(blobs(500, k=5), 3), 5, privacy="exact")
    assert ending.model.sizes == sorted(ending.model.sizes, reverse=True) == np.bincount(ending.labels).tolist()


def test_the_transcript_holds_the_totals_in_the_datas_units():
    rows = blobs(300, d=12) + 50  # twelve columns, so that c10 sorts before c2
    ending = exact(dealt(rows, 3), start_for(rows, 3))
    first, last = ending.transcript[1], [line for line in ending.transcript if "models" in line][-1]
    assert (first["phase"], first["counts"], last["phase"]) == ("moments", [300] * 12, "lloyd")
    assert first["sums"] == pytest.approx(rows.sum(axis=0))
    assert last["centers"] == ending.model.centers
    for cluster in range(3):
        members = rows[ending.labels == cluster]
        assert last["sums"][cluster] == pytest.approx(members.sum(axis=0))
        assert last["squares"][cluster] == pytest.approx(np.square(members).sum(axis=0))


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_column_order_and_spelling_do_not_change_the_result(privacy):
    parts = dealt(blobs(300, d=3, spread=2), 3)
    clean = [Table.from_array(part, ["body mass", "b", "c"]) for part in parts]
    turned = [Table.from_array(parts[0][:, ::-1], ["C", "B", "Body_Mass"]), *clean[1:]]
    expected, found = simulate(clean, 3, privacy=privacy), simulate(turned, 3, privacy=privacy)
    assert (found.centers[:, ::-1] == expected.centers).all()
    assert (found.labels == expected.labels).all()
