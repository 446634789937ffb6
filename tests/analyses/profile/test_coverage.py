"""Over many made-up studies at the default privacy level, intervals and tests keep their stated rates."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from tests.analyses.profile.helpers import DEATHS, GROUP_SHARES, WARDS, patients, profile_of, sites_of
from tests.support import soak

TRUE_MEANS = {
    ("death", ""): DEATHS,
    ("stay", ""): 2 * (2 + np.arange(3.0)),
    ("ward", "heart"): WARDS[:, 0],
    ("ward", "other"): WARDS[:, 2],
}


def study(n_rows, seed):
    """Whether each interval holds the mean of the population, and the p-values of two columns that do not differ."""
    rows, rng = patients(n_rows, seed), np.random.default_rng([seed, 1])
    rows = rows.assign(luck=rng.exponential(size=n_rows), coin=np.where(rng.random(n_rows) < 0.3, "heads", "tails"))
    levels = {"sex": ["female", "male"], "ward": ["heart", "lung", "other"], "coin": ["heads", "tails"]}
    options = {"profile": ["death", "stay", "ward", "luck", "coin"], "weight": {"sex": 0.01, "crp": 0.01}, "starts": 2}
    lines = profile_of(simulate(sites_of(rows, levels), 3, noise_seed=seed, **options).model)
    clusters = [*lines.loc["age", ""]["mean"].drop("all").sort_values().index, "all"]
    covered = {
        (name + level, at): lines.loc[name, level, cluster].low <= truth <= lines.loc[name, level, cluster].high
        for (name, level), means in TRUE_MEANS.items()
        for at, (cluster, truth) in enumerate(zip(clusters, [*means, means @ GROUP_SHARES], strict=True))
    }
    return covered, [lines.loc["luck", "", "all"].p, lines.loc["coin", "heads", "all"].p]


@pytest.mark.slow
def test_intervals_cover_the_truth_and_noise_alone_is_not_significant():
    covered, p_values = zip(*(study(5_000, seed) for seed in range(soak(quick=40, full=200))), strict=True)
    covered = pd.DataFrame(covered, columns=pd.MultiIndex.from_tuples(covered[0]))
    print(covered.mean().unstack().round(3), covered.mean(axis=None), (np.array(p_values) < 0.05).mean(axis=0))
    assert 0.92 <= covered.mean(axis=None) <= 0.98
    assert covered.mean().unstack().mean(axis=1).min() > 0.88
    assert (np.array(p_values) < 0.05).mean() < 0.12
