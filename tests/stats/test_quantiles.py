"""Pooled quantiles against the sorted rows, on shapes that defeat a plain histogram."""

import numpy as np
import pytest

from skmeans_node.analyses.profile.analysis import Profiling
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.planning.quantiles import QUARTILES, PublicRanges, pooled_quantiles


def awkward_rows(n, seed=0):
    rng = np.random.default_rng(seed)
    shapes = [
        rng.normal(size=n) + 6 * (rng.random(n) < 0.4),
        rng.lognormal(0, 2, n),
        np.rint(rng.normal(55, 9, n)),
        rng.integers(1, 6, n),
        rng.random(n) < 0.3,
        np.where(rng.random(n) < 0.6, 0, rng.exponential(30, n)),
        np.round(rng.gamma(2, 0.4, n), 1),
        1e9 + rng.normal(size=n),
        np.where(rng.random(n) < 0.3, np.nan, rng.standard_cauchy(n)),
    ]
    rows = np.column_stack(shapes)
    return rows[np.argsort(rows[:, 0] + rng.normal(0, 3, n))]  # the sites' own quartiles differ widely


def quantiles_of(monkeypatch, rows, privacy, shares=QUARTILES):
    found = {}

    async def run(self, job, fits, models):
        features, outline = range(rows.shape[1]), PublicRanges.of(job.rounds.frame)
        found["all"] = await pooled_quantiles(job.rounds, job.rounds.rows, outline, features, shares, [fits[0].centers])
        return models

    monkeypatch.setattr(Profiling, "run", run)
    ending = simulate(np.split(rows, [len(rows) // 10, len(rows) // 2]), 2, privacy=privacy, starts=1)
    return found["all"].values, ending


def assert_within(values, rows, shares, slack):
    for column, own in zip(rows.T, values, strict=True):
        low, high = (np.nanquantile(column, np.clip(np.add(shares, by), 0, 1)) for by in (-slack, slack))
        assert ((low <= own) & (own <= high)).all(), (low, own, high)


@pytest.mark.parametrize(
    ("privacy", "n", "slack"), [("exact", 300, 0.01), ("exact", 5000, 0.01), ("blurred", 5000, 0.02)]
)
def test_quartiles_are_those_of_the_pooled_rows(monkeypatch, privacy, n, slack):
    rows = awkward_rows(n)
    values, ending = quantiles_of(monkeypatch, rows, privacy)
    assert_within(values[-1], rows, QUARTILES, slack)
    for cluster in range(2):
        if (own := ending.labels == cluster).sum() > n / 4:
            assert_within(values[cluster], rows[own], QUARTILES, slack)


def test_no_threshold_closes_in_on_a_minimum_or_maximum(monkeypatch):
    rows = np.random.default_rng(1).normal(size=(120, 2))
    values, _ = quantiles_of(monkeypatch, rows, "exact", shares=(0.001, 0.999))
    ordered = np.sort(rows, axis=0)
    assert (values[-1, :, 0] > ordered[1]).all()
    assert (values[-1, :, 1] < ordered[-2]).all()
