"""A column's scale comes from its values, however loose its bounds, or else the result says that it does not."""

import asyncio
import math

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.methods.dp.declared import Domain
from skmeans_node.methods.dp.estimates import ColumnEstimates
from skmeans_node.methods.dp.scaling import Scaling
from skmeans_node.privacy.accounting import rho_of
from skmeans_node.privacy.dp import noise_in_rows
from tests.methods.dp.helpers import DP, SETTINGS, clustered, furthest_miss, one_site

pytestmark = pytest.mark.slow


def models_with(third_column, n_rows, runs=8):
    rng = np.random.default_rng(0)
    sites = [np.column_stack([clustered(n_rows, seed), third_column(rng, n_rows)]) for seed in range(3)]
    with Simulation(sites, settings=SETTINGS) as simulation:
        endings = [simulation.run(3, **DP) for _ in range(runs)]
    return [ending.model for ending in endings if ending.failure is None]


def is_named(model):
    return any("spread of" in note and "'c3'" in note for note in model.notes)


def test_a_small_job_finds_a_spread_that_is_a_hundredth_of_the_bounds():
    models = models_with(lambda rng, n: rng.normal(0, 0.2, n), 400)
    assert len(models) == 8
    assert np.median([model.std[2] for model in models]) == pytest.approx(0.2, rel=0.35)
    assert sorted(model.std[2] for model in models)[-2] < 0.4
    assert all(model.std[2] < 0.6 or is_named(model) for model in models)


def test_a_spread_that_is_mostly_noise_is_always_named():
    """There are too few rows to close in on this one."""
    models = models_with(lambda rng, n: rng.normal(0, 0.002, n), 250)
    assert any(model.std[2] > 0.006 for model in models)
    assert all(model.std[2] < 0.006 or is_named(model) for model in models)


def test_closing_in_on_the_common_value_does_not_lose_the_rare_ones():
    for model in models_with(lambda rng, n: 15.0 * (rng.random(n) < 0.02), 6_000, runs=3):
        assert model.std[2] == pytest.approx(2.1, rel=0.5)


def test_values_too_rare_to_see_do_not_outweigh_the_other_columns():
    for model in models_with(lambda rng, n: 15.0 * (rng.random(n) < 0.0005), 6_000, runs=3):
        assert is_named(model)
        assert 15 / model.scale[2] < 40
        assert furthest_miss(np.array(model.centers)[:, :2]) < 0.5


def spreads_found(column, runs, scale="standard"):
    """By the scaling rounds alone, as shares of the truth, with seeded noise as large as three sites add at ε=1."""
    rows, rng = np.column_stack([clustered(len(column)), column]), np.random.default_rng(0)
    site, rho = one_site(rows, -20, 20), rho_of(1.0, 1e-6)
    domain, whole_noise = Domain(site.layout, np.full(3, -20.0), np.full(3, 20.0), rho), math.sqrt(3 / (2 * rho))

    async def ask(question):
        ((totals, squared_length),) = question.add_up(site)
        noise = noise_in_rows(whole_noise, question.parts) * math.sqrt(squared_length)
        return question.read(rng.normal(totals, noise), None)

    for _ in range(runs):
        columns = ColumnEstimates(domain, whole_noise, sets_scales=scale != "none")
        asyncio.run(Scaling(ask, lambda: None, columns, scale, describes=False).run())
        yield math.sqrt(columns.frame(scale, "none").variance[2]) / column.std()


@pytest.mark.parametrize(("n_rows", "spread"), [(1_200, 0.2), (3_000, 0.02)])
def test_no_scale_in_hundreds_of_small_jobs_is_mostly_noise(n_rows, spread):
    """The smaller spread is reached in the last round of closing in, and must not be taken for a constant."""
    found = list(spreads_found(np.random.default_rng(0).normal(3, spread, n_rows), runs=400))
    assert min(found) > 1 / 3
    assert max(found) < 3


def test_a_large_table_gets_the_spread_of_its_long_tail():
    found = spreads_found(np.random.default_rng(0).lognormal(-1.6, 1, 20_000), runs=60)
    assert np.median(list(found)) == pytest.approx(1, abs=0.06)


def test_without_scaling_a_far_group_too_small_to_count_stays_in_the_spread():
    column = np.random.default_rng(0).normal(0, 1.5, 3_250) + 20 * (np.arange(3_250) < 250) - 6
    assert np.quantile(list(spreads_found(column, runs=100, scale="none")), 0.25) > 0.65
