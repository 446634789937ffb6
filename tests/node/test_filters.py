"""A job with no filter, less one with a filter, must not give the totals of a few sites."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.groups import as_sites

THREE_SITES = EVERY_CONSENT | {"min_sites": 3, "bounds": {"age": [0, 100], "cost": [0, 50], "dose": [0, 50]}}


def hospitals(n_minors_elsewhere=0):
    """The last of four is a children's hospital."""
    rng = np.random.default_rng(0)
    age = np.append(rng.uniform(18, 90, 600), rng.uniform(1, 17, 200))
    age[(np.arange(800) % 200 < n_minors_elsewhere)] = 16
    return pd.DataFrame({"age": age, "cost": rng.gamma(4, size=800), "dose": rng.gamma(4, size=800)})


def run(rows, **options):
    with Simulation(as_sites(rows, (1, 1, 1, 1)), settings=THREE_SITES) as simulation:
        return simulation.run(**({"describe": True} | options))


@pytest.mark.parametrize(("privacy", "n_minors_elsewhere"), [("exact", 0), ("blurred", 0), ("blurred", 3)])
@pytest.mark.parametrize("where", ["age >= 18", "age < 16"])
def test_a_filter_may_not_single_out_a_site_on_either_side(privacy, n_minors_elsewhere, where):
    ending = run(hospitals(n_minors_elsewhere), where=where, privacy=privacy)
    assert "(rule: min_sites)" in ending.failure.message


def test_a_filter_that_leaves_out_rows_at_enough_sites_or_none_runs():
    assert run(hospitals(30), where="age >= 18").model.n_rows == pytest.approx(510, abs=12)
    assert run(hospitals(), where="age >= 0").model.n_rows == pytest.approx(800, abs=12)


def test_a_column_whose_other_values_lie_at_one_site_is_left_out():
    rows = hospitals(30)
    rows.loc[(rows.age < 18) & (rows.index < 600), "dose"] = np.nan
    assert "--where leaves out its values" in run(rows, where="age >= 18").model.left_out["dose"]
    for named in ({"columns": ["age", "dose"]}, {"describe": False, "k": 2, "profile": ["dose"]}):
        assert "'dose' cannot be" in run(rows, where="age >= 18", **named).failure.message


def test_under_dp_the_noise_hides_a_site_so_no_filter_is_refused():
    assert run(hospitals(), where="age >= 18", privacy="dp", epsilon=20).failure is None
