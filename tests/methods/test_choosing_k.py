"""The recommended k is the true one where there is one, and is called a suggestion where there is none."""

from itertools import count, islice

import numpy as np
import pytest
from sklearn.datasets import load_wine

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.report.choice import stands_out
from skmeans_node.report.html import render_report
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.datasets import benchmark_set
from tests.groups import clear_groups, cloud
from tests.report.pages import summary_of, text_of
from tests.support import dealt, needs_shared_data

RNG = np.random.default_rng(0)
FIVE_GROUPS = np.hstack([9 * np.eye(5)[RNG.integers(5, size=1_500)], np.zeros((1_500, 3))]) + RNG.normal(
    size=(1_500, 8)
)


@pytest.mark.slow
def test_the_true_k_is_recommended_for_four_tables_in_five():
    tables = list(islice(filter(None, map(clear_groups, count())), 20))
    right = [simulate(dealt(rows, 3), "2..9", noise_seed=at).model.k == k for at, (rows, k) in enumerate(tables)]
    assert np.mean(right) >= 0.8


@pytest.mark.slow
def test_wine_has_three_groups():
    assert simulate(dealt(np.random.default_rng(0).permutation(load_wine().data), 3), "2..8").model.k == 3


@needs_shared_data
@pytest.mark.slow
@pytest.mark.parametrize("name", ["s1", "s3"])
def test_the_s_sets_have_fifteen(name):
    assert simulate(dealt(benchmark_set(name)[0], 3), "2..20").model.k == 15


@pytest.mark.parametrize("ks", ["2..5", "5..8", "3,5,8", "1..6"])
def test_the_true_k_stands_out_at_either_end_of_a_range_and_in_a_list(ks):
    model = simulate(dealt(FIVE_GROUPS, 3), ks).model
    assert (model.k, stands_out(model)) == (5, [5])
    assert "No k stands out" not in summary_of(model)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"privacy": "dp", "epsilon": 20}, {"mode": "sealed"}, {"privacy": "exact"}])
def test_every_method_finds_it(options):
    with Simulation(dealt(FIVE_GROUPS, 3), settings=EVERY_CONSENT | {"bounds": {"*": [-5, 14]}}) as simulation:
        assert simulation.run("2..7", **options).model.k == 5


def test_a_sealed_job_says_that_it_cannot_judge_its_largest_k():
    model = simulate(dealt(FIVE_GROUPS[:300], 3), "2..3", mode="sealed", max_iter=2).model
    assert "The elbow at k = 3 is not known" in summary_of(model)


@pytest.mark.parametrize("seed", range(4))
def test_in_a_cloud_no_k_stands_out(seed):
    model = simulate(dealt(cloud(seed), 3), "2..6").model
    assert "No k stands out" in summary_of(model)
    assert all(words in text_of(render_report(model)) for words in ("No k stands out", "No k stood out clearly"))
