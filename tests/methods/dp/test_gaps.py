"""Missing cells in a private job: four groups of spread 1 in six columns, at five sites."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation
from tests.methods.dp.helpers import DP, SETTINGS

pytestmark = pytest.mark.slow

TRUTH = 4.0 * np.array([[1, 1, 1, 1, 1, 1], [1, -1, -1, 1, -1, -1], [-1, 1, -1, -1, 1, -1], [-1, -1, 1, -1, -1, 1]])


def sites_with(gaps, n_rows=4_000):
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=(5, n_rows))
    rows = TRUTH[groups] + rng.normal(size=(5, n_rows, 6))
    gaps(rows, groups, rng)
    return list(rows)


def at_random(rows, groups, rng):
    rows[rng.random(rows.shape) < 0.3] = np.nan


def by_site(rows, groups, rng):
    rows[0, :, :2] = rows[1, :, 2:4] = np.nan


def by_group(rows, groups, rng):
    rows[groups == 1, 4] = np.nan


def blank_rows(rows, groups, rng):
    rows[:, ::2] = np.nan


def run(gaps, **options):
    with Simulation(sites_with(gaps), settings=SETTINGS) as simulation:
        return simulation.run(4, **DP | options)


def matched(model):
    """The found centre for each true one."""
    return np.linalg.norm(TRUTH[:, None] - model.centers, axis=2).argmin(axis=1)


def misses(model):
    return np.abs(np.array(model.centers)[matched(model)] - TRUTH)


@pytest.mark.parametrize("gaps", [at_random, by_site])
def test_a_centre_is_the_mean_of_the_present_values(gaps):
    ending = run(gaps)
    model = ending.model
    assert misses(model).max() < 0.5
    assert (model.fill, model.unknown, sum(model.sizes)) == ("none", None, model.n_rows)
    distances = np.concatenate([table["distance"].to_numpy() for table in ending.site_labels.values()])
    assert np.median(model.radii) == pytest.approx(np.nanmean(distances**2) ** 0.5, rel=0.2)
    last_step = [line for line in ending.transcript if line["phase"] == "lloyd"][-2]
    assert np.abs(np.divide(last_step["sums"], last_step["present"]) - last_step["centers"]).max() < 0.7


def test_filling_is_there_for_the_asking():
    model = run(at_random, fill="mean").model
    assert model.fill == "mean"
    assert np.abs(model.centers).mean() == pytest.approx(0.7 * 4, abs=0.2)


def test_a_column_that_a_group_lacks_is_unknown_there_and_takes_the_pooled_mean():
    model = run(by_group, epsilon=4.0).model
    lacking = matched(model)[1]
    if model.unknown is None:  # its count of values can read high by chance, in one job of 700
        model = run(by_group, epsilon=4.0).model
        lacking = matched(model)[1]
    assert model.unknown == [[4] if cluster == lacking else [] for cluster in range(4)]
    assert model.centers[lacking][4] == model.mean[4]
    assert np.delete(misses(model), 1 * 6 + 4).max() < 0.5


@pytest.mark.parametrize("fill", ["none", "mean"])
def test_blank_rows_take_no_part(fill):
    ending = run(blank_rows, fill=fill, epsilon=2.0)
    assert misses(ending.model).max() < 0.5
    assert ending.model.n_rows == pytest.approx(10_000, abs=400)
    assert np.array_equal(ending.labels < 0, np.arange(20_000) % 2 == 0)
