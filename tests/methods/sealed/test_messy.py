"""The default sealed job on tables with gaps, heavy tails, rare groups and lone extremes."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.messy import best_publishable, true_inertia
from tests.methods.sealed.helpers import as_init, cut, labels_by_id, nearest
from tests.support import blobs, dealt

pytestmark = pytest.mark.slow
SEALED = {"mode": "sealed", "sizes": True}


def errors(found, truth):
    return np.abs(found[nearest(truth, found)] - truth)


@pytest.mark.parametrize("split", ["rows", "columns", "cells"])
def test_with_a_third_of_the_cells_missing_the_centres_stay_true(split):
    rng = np.random.default_rng(0)
    truth = rng.permuted(np.tile(8.0 * np.arange(4)[:, None], 6), axis=0)
    rows = truth[np.arange(800) % 4] + rng.normal(size=(800, 6))
    rows[rng.random(rows.shape) < 0.3] = np.nan
    tables = cut(rows, split, 3, rng)
    assert errors(simulate(tables, 4, split=split, **SEALED).centers, truth).max() < 0.5
    assert errors(simulate(tables, 4, split=split, fill="mean", **SEALED).centers, truth).max() > 1


def test_columns_that_some_sites_lack_do_not_drag_the_centres_and_one_that_two_fill_is_left_out():
    rng = np.random.default_rng(1)
    truth = rng.normal(0, 6, (4, 7))
    sites = [truth[np.arange(160) % 4] + rng.normal(size=(160, 7)) for _ in range(5)]
    sites[0][:, :2] = sites[1][:, 2:4] = sites[2][:, 6] = sites[3][:, 6] = sites[4][:, 6] = np.nan
    with Simulation(sites, settings=EVERY_CONSENT | {"min_sites": 3}) as simulation:
        ending = simulation.run(4, **SEALED)
    assert "(rule: min_sites)" in ending.model.left_out["c7"]
    assert errors(ending.centers, truth[:, :6]).max() < 0.5


@pytest.mark.parametrize("fill", ["none", "mean"])
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_a_blank_row_takes_no_part_and_gets_no_cluster(split, fill):
    rows = np.repeat([[10.0, 10], [20, 20], [np.nan, np.nan]], [40, 40, 25], axis=0) + blobs(105, k=1, spread=0) / 10
    ending = simulate(cut(rows, split, 2, np.random.default_rng(0)), 2, split=split, fill=fill, **SEALED)
    assert (ending.model.n_rows, sum(ending.model.sizes)) == (80, 80) and max(ending.model.imputed) < 10
    assert errors(ending.centers, np.array([[10, 10], [20, 20]])).max() < 1
    labels = labels_by_id(ending, "p1")
    assert all((label is None) == (not name.startswith("row") or int(name[4:]) >= 80) for name, label in labels.items())


@pytest.mark.parametrize(("privacy", "n_values"), [("blurred", 3), ("exact", 0)])
def test_a_coordinate_with_too_few_values_is_the_pooled_mean_and_marked(privacy, n_values):
    rows = np.tile([[0.0, 5], [30, 9]], (60, 1)) + blobs(120, k=1, spread=0)
    rows[1 + 2 * n_values :: 2, 1] = np.nan
    model = simulate(
        dealt(rows, 3), 2, privacy=privacy, starts=1, init=as_init(np.array([[0.0, 5], [30, 5]])), **SEALED
    ).model
    assert model.unknown == [[], [1]] and model.centers[1][1] == model.mean[1]


@pytest.mark.parametrize("k", [5, 7])
def test_a_cluster_too_small_to_publish_is_put_to_use_elsewhere(k):
    rows = np.exp(1.3 * np.random.default_rng(3).normal(size=(440, 4)))
    unbounded = KMeans(k, n_init=20, random_state=0).fit(rows / rows.std(axis=0))
    assert np.bincount(unbounded.labels_).min() < 5, "the best clusters are all large"
    ending = simulate(dealt(rows, 3), k, **SEALED)
    assert len(ending.centers) == k and sum(ending.model.sizes) == 440
    assert true_inertia(rows, ending.centers) < 1.03 * best_publishable(rows, k, 3)


@pytest.mark.parametrize("seed", range(2))
def test_a_far_group_that_no_site_has_enough_of_is_found(seed):
    rng = np.random.default_rng(0)
    sites = [rng.normal(size=(100, 3)) for _ in range(10)]
    for rows in sites:
        rows[:3, 0] += 200
    assert abs(simulate(sites, 2, seed=seed, **SEALED).centers[:, 0].max() - 200) < 10


def test_a_lone_value_shows_nowhere_and_centres_stay_within_their_columns():
    rng = np.random.default_rng(0)
    rows = np.column_stack([blobs(600), np.zeros(600), rng.random(600) < 0.02, rng.normal(size=600)])
    rows[7, 2], rows[400, 4] = 987_654, 1_000
    model = simulate(dealt(rows, 3), 3, **SEALED).model
    centers = np.array(model.centers)
    assert len(centers) == 3 and not centers[:, 2].any() and model.std[2] == 0
    assert ((centers[:, 3] >= 0) & (centers[:, 3] <= 1)).all()
    assert model.std[4] < 1.5 and np.abs(centers[:, 4]).max() < 1
