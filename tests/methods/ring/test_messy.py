"""The default on the tables that hospitals and banks hold: gaps, rare flags, far groups and heavy tails."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from tests import messy
from tests.support import blobs, dealt

TRUE_CENTERS = np.array([[6, 6, 6, 0, 0, 0], [0, 6, 0, 6, 0, 6], [6, 0, 0, 0, 6, 6], [0, 0, 6, 6, 6, 0]], float)


def with_gaps(kind, seed):
    rng = np.random.default_rng(seed)
    rows = TRUE_CENTERS[rng.integers(4, size=2_000)] + rng.normal(size=(2_000, 6))
    if kind == "at random":
        rows[rng.random(rows.shape) < 0.3] = np.nan
    else:
        rows[:400, :2] = rows[400:800, 2:4] = np.nan
    return dealt(rows, 5)


def furthest_miss(centers):
    return np.abs(centers[:, None] - TRUE_CENTERS).max(axis=2).min(axis=0).max()


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
@pytest.mark.parametrize("kind", ["at random", "by site"])
def test_gaps_do_not_drag_the_centres(kind, privacy):
    ending = simulate(with_gaps(kind, 0), 4, privacy=privacy)
    assert furthest_miss(ending.centers) < 0.5
    assert ending.model.fill == "none"


def test_filling_with_the_mean_is_still_offered_and_does_drag_them():
    ending = simulate(with_gaps("at random", 0), 4, fill="mean")
    assert furthest_miss(ending.centers) > 0.8
    assert ending.model.fill == "mean"


def test_under_exact_a_centre_is_the_mean_of_the_present_values_of_its_nearest_rows():
    sites = with_gaps("at random", 1)
    rows, ending = np.concatenate(sites), simulate(sites, 4, privacy="exact", tol=0)
    rows = rows[np.isfinite(rows).any(axis=1)]
    squares = messy.squared_distances(rows, ending.centers)
    means = [np.nanmean(rows[squares.argmin(axis=1) == cluster], axis=0) for cluster in range(4)]
    assert ending.centers == pytest.approx(np.array(means), abs=1e-9)
    assert ending.model.inertia == pytest.approx(squares.min(axis=1).sum())


@pytest.mark.parametrize("privacy", ["blurred", "exact"])
def test_a_coordinate_that_no_row_of_a_cluster_has_is_marked_unknown(privacy):
    rows = np.random.default_rng(0).normal(size=(900, 3))
    rows[::3] += [20, 20, np.nan]
    model = simulate(dealt(rows, 3), 2, privacy=privacy).model
    assert model.unknown == [[], [2]]
    assert model.centers[1][2] == model.mean[2]


@pytest.mark.parametrize("fill", ["none", "mean"])
def test_a_row_with_no_usable_cell_takes_no_part(fill):
    rows = blobs(300)
    padded = [np.vstack([part, np.full((50, 2), np.nan)]) for part in dealt(rows, 3)]
    clean, ending = (simulate(sites, 3, privacy="exact", fill=fill) for sites in (dealt(rows, 3), padded))
    assert (ending.model.centers, ending.model.n_rows) == (clean.model.centers, 300)
    assert [table["cluster"].null_count for table in ending.site_labels.values()] == [50] * 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_a_rare_flag_merges_no_groups(seed):
    rows = messy.with_rare_flag(seed)
    ending = simulate(dealt(rows, 3), "2..8", noise_seed=seed)
    model, large = ending.model, ending.centers[:4]
    assert np.abs(large[:, None, :2] - messy.FOUR_GROUPS).max(axis=2).min(axis=0).max() < 0.2
    assert sum(model.sizes) == model.n_rows
    for each in ending.models:
        shares = np.array([each.mean, *each.centers])[:, 2]
        assert ((shares >= 0) & (shares <= 1)).all()
        true = messy.true_inertia(rows, np.array(each.centers))
        assert 0 < each.inertia == pytest.approx(true, abs=3 * each.inertia_noise)


@pytest.mark.slow
@pytest.mark.parametrize("n_far_columns", [1, 4])
@pytest.mark.parametrize(
    ("n_sites", "n_far", "stride"), [(12, 96, 31), (30, 30, 100), (3, 30, 100), (3, 30, 1), (30, 30, 1)]
)
def test_a_far_group_is_found_however_it_is_spread(n_sites, n_far, stride, n_far_columns):
    rng = np.random.default_rng(n_sites)
    rows, far = blobs(3_000, d=4, spread=4), np.arange(n_far) * stride
    rows[far] = rng.normal(size=(n_far, 4)) + 200 * (np.arange(4) < n_far_columns)
    centers = simulate(dealt(rows, n_sites), 4).centers
    assert centers[centers[:, 0].argmax(), :n_far_columns] == pytest.approx(200, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["log-normal", "Pareto"])
def test_heavy_tails_give_k_clusters_close_to_the_best_that_can_be_published(kind):
    ratios = []
    for n_rows, k in [(300, 3), (440, 5), (1_000, 8), (5_000, 5)]:
        rows = messy.heavy_tailed(kind, n_rows, seed=7)
        ending = simulate(dealt(rows, 3), k)
        assert len(ending.centers) == k
        assert ending.model.n_rounds <= 100
        # A lone value beyond a fence must not set its column's scale, so it does not here either.
        rows = np.clip(rows, *np.transpose(list(ending.model.fences.values())))
        best = messy.best_by_restarts(rows, k, n_sites=3)
        ratios.append(
            messy.true_inertia(rows, ending.centers) / (best if best < np.inf else messy.best_publishable(rows, k, 3))
        )
    assert np.median(ratios) < 1.03
    assert max(ratios) < 1.06


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_mixed_tables_cost_little_against_exact(seed):
    assert messy.cost_against_exact(seed) < 1.1


@pytest.mark.parametrize("seed", range(5))
def test_sizes_add_up(seed):
    model = simulate(dealt(blobs(344, spread=3), 3), 3, noise_seed=seed).model
    assert sum(model.sizes) == model.n_rows == pytest.approx(344, abs=10)
