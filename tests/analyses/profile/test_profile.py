"""profile.csv against pandas and SciPy on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skmeans_node.compute.scan import GivenLabels
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.methods.ring.skmeans import RingFitting
from skmeans_node.report.output import write_model
from tests.analyses.profile.helpers import (
    CLUSTERED,
    LEVELS,
    PROFILED,
    assert_quartiles,
    groups_of,
    patients,
    profile_of,
    sites_of,
)
from tests.stats.test_quantiles import awkward_rows

ROWS = patients(5_000)
NUMERIC = ["age", "albumin", "crp", "death", "stay"]
ASKED = {"columns": CLUSTERED, "profile": PROFILED, "weight": {"sex": 0.1, "crp": 0.1}}


def assert_equals_pandas(model, rows, labels):
    lines, groups = profile_of(model), groups_of(rows, labels)
    for cluster, own in groups.items():
        for name in NUMERIC:
            line, values = lines.loc[name, "", cluster], own[name].dropna()
            assert line.n == len(values)
            assert [line["mean"], line.sd] == pytest.approx([values.mean(), values.std()], rel=1e-9)
            assert_quartiles(line, values, 0.01)
            if name in CLUSTERED:
                interval = np.nan, np.nan
            elif name == "death":
                interval = stats.binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson")
            else:
                interval = stats.t.interval(0.95, len(values) - 1, values.mean(), values.sem())
            assert [line.low, line.high] == pytest.approx(list(interval), rel=1e-7, nan_ok=True)
        for name, levels in LEVELS.items():
            for level in levels:
                line, count = lines.loc[name, level, cluster], (own[name] == level).sum()
                assert (line.n, line.share) == (count, pytest.approx(count / own[name].count()))

    clusters = [own for cluster, own in groups.items() if cluster != "all"]
    samples, line = [own.stay.dropna() for own in clusters], lines.loc["stay", "", "all"]
    fishers, welchs = stats.f_oneway(*samples), stats.f_oneway(*samples, equal_var=False)
    between = fishers.statistic * (len(clusters) - 1)
    assert line.p == pytest.approx(max(fishers.pvalue, welchs.pvalue), rel=1e-6, abs=0)
    assert line.effect == pytest.approx(between / (between + line.n - len(clusters)))
    for name, level in (("ward", "heart"), ("death", "")):
        table, line = pd.crosstab(labels[labels >= 0], groups["all"][name]), lines.loc[name, level, "all"]
        assert line.p == pytest.approx(stats.chi2_contingency(table, correction=False).pvalue, rel=1e-6, abs=0)
        assert line.effect == pytest.approx(stats.contingency.association(table))
    assert lines.loc[CLUSTERED, ["effect", "p"]].isna().all(axis=None)


@pytest.mark.parametrize(
    "options", [{}, {"fill": "mean"}, {"transform": {"crp": "log", "age": "clip:5,95"}, "scale": "robust"}]
)
def test_exact_figures_are_those_of_the_pooled_rows_as_they_are_stored(options):
    ending = simulate(sites_of(ROWS), 3, privacy="exact", **ASKED, **options)
    assert [column.name for column in ending.model.inputs] == CLUSTERED
    assert_equals_pandas(ending.model, ROWS, ending.labels)


def test_a_row_in_no_cluster_is_in_no_figure():
    rows = ROWS.copy()
    rows.loc[::7, CLUSTERED] = np.nan
    ending = simulate(sites_of(rows), 3, privacy="exact", **ASKED)
    assert_equals_pandas(ending.model, rows, ending.labels)


def test_rows_can_be_profiled_by_given_labels(monkeypatch):
    async def labeller(self):
        values = self.host.table.values
        return GivenLabels(values, np.digitize(values[:, 0], [47, 72]).astype(np.int32))

    monkeypatch.setattr(RingFitting, "fits_in_rounds", False)
    monkeypatch.setattr(RingFitting, "labeller", labeller)
    ending = simulate(sites_of(ROWS), 3, privacy="exact", **ASKED)
    assert_equals_pandas(ending.model, ROWS, np.digitize(ROWS.age, [47, 72]))


def test_every_k_is_profiled_in_the_same_few_rounds():
    endings = [simulate(sites_of(ROWS), "2..5", profile=PROFILED, noise_seed=seed) for seed in range(3)]
    ending, phases = endings[0], ("below", "products", "profile")
    assert [column.name for column in ending.model.inputs] == CLUSTERED
    assert np.median([sum(line["phase"] in phases for line in each.transcript) for each in endings]) <= 6
    for model in ending.models:
        lines = profile_of(model)
        assert lines.loc["death", ""].n.tolist() == [*model.sizes, model.n_rows]
        for name in LEVELS:
            counts = lines.loc[name].n.unstack()
            if counts.notna().all(axis=None):
                assert counts.sum().tolist() == [*model.sizes, model.n_rows]
                assert counts.drop(columns="all").sum(axis=1).tolist() == counts["all"].tolist()
        assert lines.loc["stay", ""].n.iloc[:-1].sum() == lines.loc["stay", "", "all"].n


def test_default_quartiles_are_within_two_percentiles():
    ending = simulate(sites_of(ROWS), 3, **ASKED)
    lines = profile_of(ending.model)
    for cluster, own in groups_of(ROWS, ending.labels).items():
        for name in NUMERIC if len(own) > 1_500 else ():
            assert_quartiles(lines.loc[name, "", cluster], own[name].dropna(), 0.02)


def test_a_large_cluster_has_quartiles_as_good_from_a_sample():
    rows = patients(150_000).sort_values("stay")  # in an order that a careless sample would follow
    ending = simulate(sites_of(rows), 3, **ASKED)
    lines = profile_of(ending.model)
    assert all(line["sampled"][0] < 0.4 for line in ending.transcript if line["phase"] == "below")
    for cluster, own in groups_of(rows, ending.labels).items():
        for name in NUMERIC:
            assert_quartiles(lines.loc[name, "", cluster], own[name].dropna(), 0.02)


@pytest.mark.parametrize(("privacy", "slack"), [("exact", 0.01), ("blurred", 0.025)])
def test_a_table_too_wide_for_histograms_has_quartiles_as_good(privacy, slack):
    rows = np.hstack([awkward_rows(5_000, seed)[np.random.default_rng(seed).permutation(5_000)] for seed in range(34)])
    rows[:2_500, 0] += 1_000
    ending = simulate(np.array_split(rows, 3), 2, privacy=privacy, starts=1, weight={"c1": 1_000})
    lines, rows = profile_of(ending.model), pd.DataFrame(rows, columns=ending.model.columns)
    assert ending.model.profile.figures[0].histograms is None
    for cluster, own in groups_of(rows, ending.labels).items():
        for name in rows:
            assert_quartiles(lines.loc[name, "", cluster], own[name].dropna(), slack)


def test_the_profile_follows_the_numbers_of_like(tmp_path):
    first = simulate(sites_of(ROWS), 3, **ASKED).model
    turned = first.model_copy(update={"centers": first.centers[::-1], "sizes": first.sizes[::-1]})
    write_model(turned, tmp_path)
    model = simulate(sites_of(ROWS), 3, like=tmp_path, **ASKED).model
    assert profile_of(model).loc["age", ""]["mean"].tolist()[:3] == pytest.approx([85, 60, 35], abs=0.5)


def test_a_column_that_is_clustered_too_gets_no_test():
    lines = profile_of(simulate(sites_of(ROWS), 3, columns=["age", "stay"], profile=["stay", "death"]).model)
    assert np.isnan(lines.loc["stay", "", "all"].p)
    assert lines.loc["death", "", "all"].p < 1e-6


def test_a_column_that_one_site_fills_is_refused_before_any_total_of_it():
    rows = ROWS.copy()
    rows.loc[:2_499, "stay"] = np.nan
    ending = simulate(sites_of(rows), 3, **ASKED)
    assert "'stay' cannot be profiled: fewer than 2 sites" in ending.failure.message
    assert not [line for line in ending.transcript if line["phase"] != "filled" and "stay" in line.get("columns", ())]


def test_an_unknown_column_is_refused():
    assert "'weight'" in simulate(sites_of(ROWS), 3, profile=["weight"]).failure.message
