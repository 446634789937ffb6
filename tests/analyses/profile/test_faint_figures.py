"""A figure that the noise or a cut has decided is never shown as if the rows had."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.analyses.describe.display import number_lines
from skmeans_node.content.numbers import faint_share
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.analyses.profile.helpers import groups_of, patients, profile_of, sites_of
from tests.report.pages import summary_of

BOUNDS = {"age": [0, 110], "cost": [0, 50_000], "stay": [0, 100], "rare": [0, 1]}


def with_tails(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = {
        "age": np.where(rng.random(n) < 0.03, np.nan, rng.normal(60, 12, n)),
        "cost": np.minimum((rng.pareto(1.3, n) + 1) * 500, 50_000),
        "stay": np.where(rng.random(n) < 0.9, 0, rng.exponential(9, n).round()),
        "rare": (rng.random(n) < 0.015) * 1.0,
    }
    return pd.DataFrame(rows)


@pytest.mark.parametrize("n", [3_000, 30_000])
def test_a_private_description_cuts_off_no_tail(n):
    rows = with_tails(n)
    with Simulation(sites_of(rows), settings=EVERY_CONSENT | {"bounds": BOUNDS}) as simulation:
        found = simulation.run(privacy="dp", epsilon=1.0, describe=True).model.description
    for name, column in found.columns.items():
        assert abs(column.mean - rows[name].mean()) < 5 * column.noise
        assert column.sd is None or column.sd > rows[name].std() * 0.6
        assert abs(column.missing_share - rows[name].isna().mean()) < 5 * found.missing_noise
    assert all(cells[1].startswith("under") or "±" in cells[1] for cells in number_lines(found).values())


@pytest.mark.parametrize(
    ("share", "noise", "text"),
    [(0, 0.018, "under 4%"), (0.99, 0.02, "over 95%"), (0, 0.0012, "under 0.3%"), (0.05, 0.02, None), (0, 0, None)],
)
def test_a_share_within_its_noise_of_none_is_given_as_a_bound(share, noise, text):
    assert faint_share(share, noise) == text


def test_a_cluster_with_no_events_that_show_does_not_read_as_having_none():
    n_faint = 0
    for seed in range(5):
        rows = patients(600, seed)
        rows["rare"] = (rows.group == 0) * (np.arange(600) % 8 == 0) * 1.0
        model = simulate(sites_of(rows[["age", "albumin", "rare"]]), 3, profile=["rare"]).model
        lines = profile_of(model).loc["rare", ""]
        faint, summary = lines[lines["mean"] == 0], summary_of(model)
        assert faint.sd.isna().all() and all("cannot be told from none" in note for note in faint.note)
        assert summary.count("under ") >= len(faint) and " 0 (0%)" not in summary
        n_faint += len(faint)
    assert n_faint


def test_no_published_quartile_lies_outside_its_cluster():
    n_published = 0
    for seed in range(6):
        rows = patients(200, seed)[["age", "albumin"]]
        ending = simulate(sites_of(rows), 3)
        lines = profile_of(ending.model).loc["age", ""]
        for cluster, own in groups_of(rows, ending.labels).items():
            quartiles = lines.loc[cluster, ["q1", "median", "q3"]].dropna()
            assert quartiles.between(own.age.min(), own.age.max()).all()
            assert len(quartiles) == 3 or "quartiles" in lines.note[cluster]
            n_published += len(quartiles) == 3
    assert n_published >= 12


def test_a_hidden_flag_has_no_centre_and_a_capped_profile_value_is_told_to_its_site():
    rows = patients(600)[["age", "albumin"]].assign(rare=(np.arange(600) % 200 == 0) * 1.0, cost=np.arange(600.0) % 90)
    rows.loc[599, "cost"] = 1e6
    ending = simulate(sites_of(rows), 3, profile=["cost"])
    (line,) = (line for line in summary_of(ending.model).splitlines() if line.startswith("rare"))
    assert line.split() == ["rare", *"––––"]
    assert any("'cost': 1 value(s)" in text for text, _ in ending.records["p3"].warnings)
