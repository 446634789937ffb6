"""Profiles and descriptions under dp."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from skmeans_node.analyses.describe.analysis import CORRELATIONS
from skmeans_node.analyses.profile.bounded import HISTOGRAMS, MEANS
from skmeans_node.analyses.registry import budget_shares
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.scan import GivenLabels
from skmeans_node.features.agreement import input_of
from skmeans_node.features.columns import Layout
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.privacy.dp import PARTS, DpLevel
from skmeans_node.report.html import render_report
from skmeans_node.report.transcript import stored_queries
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.analyses.profile.helpers import PROFILED, assert_quartiles, groups_of, patients, profile_of, sites_of

ROWS = patients(40_000).drop(columns="group")
BOUNDS = {"age": [0, 110], "albumin": [10, 60], "crp": [0, 50], "death": [0, 1], "stay": [0, 40]}
ASKED = {"k": 3, "profile": PROFILED, "weight": {"sex": 0.1, "crp": 0.1}}


def private(rows=ROWS, bounds=BOUNDS, epsilon=2.0, **options):
    with Simulation(sites_of(rows), settings=EVERY_CONSENT | {"bounds": bounds}) as simulation:
        return simulation.run(privacy="dp", epsilon=epsilon, **options)


@pytest.fixture
def spent(monkeypatch):
    """By query, the share of the budget that one site paid."""
    shares, admit = {}, DpLevel.admit

    def noting(self, query):
        before = self.parts_left
        admit(self, query)
        shares[query.name] = shares.get(query.name, 0) + (before - self.parts_left) / PARTS / 3

    monkeypatch.setattr(DpLevel, "admit", noting)
    return shares


def test_the_profile_is_paid_for_as_announced_and_its_intervals_hold_the_noise(spent):
    ending = private(**ASKED, transform={"crp": "log1p"})
    shares = budget_shares(ending.records["p1"].job.spec)
    assert 100 * spent.pop("bounded profile") == pytest.approx(shares[MEANS])
    assert 0 < 100 * spent.pop("below") <= shares[HISTOGRAMS] + 1e-6
    lines = profile_of(ending.model)
    assert 100 * sum(spent.values()) <= 100 - shares[MEANS] - shares[HISTOGRAMS] + 1e-6
    for cluster, own in groups_of(ROWS, ending.labels).items():
        for name in BOUNDS:
            line = lines.loc[name, "", cluster]
            width = line.high - line.low if name in PROFILED else 2 * 1.96 * line.noise
            assert abs(line["mean"] - own[name].mean()) < 1.5 * width < ROWS[name].std()
        line = lines.loc["ward", "heart", cluster]
        assert abs(line.share - (own.ward == "heart").mean()) < 1.5 * (line.high - line.low) < 0.5
    assert_quartiles(lines.loc["stay", "", "all"], ROWS.stay.dropna(), 0.1)
    assert lines.loc["death", "", "all"]["median"] == 0  # and not the middle of a bin
    assert lines.loc["death", "", "all"].p < 1e-6
    assert "principal components of the centres" in render_report(ending.model)


def test_a_profile_that_the_noise_hides_says_so():
    model = private(ROWS[:3_000], k=3, epsilon=1.0, columns=["age", "albumin"], profile=["stay"]).model
    lines = profile_of(model)
    assert any("the noise hides part of the profile" in note for note in model.notes)
    assert lines.loc["age", ""]["mean"].notna().all()
    assert lines.loc["stay", "", "2"][["mean", "sd", "low", "high"]].isna().all()
    assert "lost in the noise" in lines.loc["stay", "", "2"].note


def test_a_description_is_paid_for_as_announced(spent):
    ending = private(describe=True)
    found, numeric = ending.model.description, ROWS[list(BOUNDS)]
    assert 100 * spent["products"] == pytest.approx(budget_shares(ending.records["p1"].job.spec)[CORRELATIONS])
    assert sum(spent.values()) <= 1 + 1e-9
    for name, values in numeric.items():
        assert found.columns[name].mean == pytest.approx(values.mean(), abs=0.15 * values.std())
    assert_quartiles(found.columns["albumin"].model_dump(), ROWS.albumin, 0.05)
    assert np.array(found.correlations.matrix) == pytest.approx(numeric.corr().to_numpy(), abs=0.2)


def test_a_profile_column_needs_bounds():
    bounds = {name: pair for name, pair in BOUNDS.items() if name != "stay"}
    assert "needs declared bounds, and 'stay' has none" in private(ROWS[:300], bounds, **ASKED).failure.message


@pytest.mark.parametrize("options", [ASKED, {"describe": True}])
def test_no_row_moves_the_totals_further_than_the_noise_allows_for(options):
    ending, rng = private(**options), np.random.default_rng(0)
    queries = [query for query, _ in stored_queries(ending.rounds) if query.stage == "profile"]
    extremes = ROWS[:40].assign(**{name: rng.choice([-1e9, 1e9, 1e9, np.nan], 40) for name in BOUNDS})
    table, layout = sites_of(extremes)[2], Layout(ending.model.inputs)
    beside = [input_of(column) for column in table.columns if column.name in options.get("profile", ())]
    layout = replace(layout, beside=beside).summarised
    features = layout.features_in(table.columns)
    assert len(queries) >= 2
    for query, at in product(queries, range(table.n_rows)):
        values = table.values[at : at + 1]
        rows = OwnRows(layout, table.columns, LocalPartition(values, features), 0, 1)
        rows.clustered = GivenLabels(values, np.array([at % 3]))
        for term in query.measure(rows):
            assert sum(total * total for total in term.totals.ravel().tolist()) <= term.squared_length
