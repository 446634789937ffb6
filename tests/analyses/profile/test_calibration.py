"""Where there is nothing to find, little is found. `python -m benchmarks.calibration` runs all the cases."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.analyses.profile.helpers import profile_of
from tests.calibration import SITE_SHARES, correlation_errors, null_study, rates
from tests.groups import as_sites
from tests.report.pages import summary_of

CASES = [(300, 3, "unequal"), (300, 12, "equal"), (1_000, 12, "unequal"), (5_000, 3, "equal")]


def three_groups(sizes, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.arange(3), sizes))
    places = np.array([[0, 0], [20, 0], [0, 20]])[group] + rng.normal(size=(len(group), 2))
    return pd.DataFrame(places, columns=["x", "y"]), group, rng


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_tests_hold_their_level_and_intervals_cover(privacy):
    lines = pd.concat(null_study(*case, privacy, seed, n_each=25) for case in CASES for seed in range(5))
    found = lines.groupby("kind")[list(lines)].apply(rates)
    print(found.round(3).to_string())
    assert (found.tests >= 300).all() and (found["intervals withheld"] < 0.5).all()
    assert (found["p < 0.05"] <= 0.07).all() and (found["p < 0.001"] <= 0.005).all()
    assert (found.cover >= np.minimum(0.92, found["pooled cover"] - 0.02)).all()
    assert (found["out of range"] == 0).all()


@pytest.mark.parametrize("jitter", [0.0, 0.02])
def test_the_interval_of_a_grade_is_not_cut_at_its_usual_value(jitter):
    rows, group, rng = three_groups([300, 300, 300])
    rows["grade"] = rng.permutation(np.repeat([1, 2, 3], [100, 695, 105])) + rng.normal(0, jitter, 900)
    rows["visits"] = np.where(group == 0, rng.random(900) < 0.8, np.ceil(1 + rng.pareto(1.5, 900)))
    ending = simulate(as_sites(rows), 3, columns=["x", "y"], profile=["grade", "visits"], privacy="exact")
    lines = profile_of(ending.model)
    for column in ("grade", "visits"):
        for cluster, values in rows[column].groupby(ending.labels):
            low, _ = stats.t.interval(0.95, len(values) - 1, values.mean(), values.sem())
            assert lines.low[column, "", str(cluster)] == pytest.approx(max(low, 0), abs=1e-3)


@pytest.mark.slow
def test_they_do_under_dp():
    """A job can pay for only a few columns, so all kinds are judged together."""
    lines = pd.concat(null_study(5_000, 3, "unequal", "dp", seed, n_each=4, epsilon=30) for seed in range(45))
    found = lines.groupby("kind")[list(lines)].apply(rates)
    print(found.round(3).to_string())
    assert found.tests.sum() > 1_000
    assert np.average(found["p < 0.05"], weights=found.tests) <= 0.07
    assert np.average(found["p < 0.001"], weights=found.tests) <= 0.005
    assert found.cover.mean() >= 0.92 and (found["out of range"] == 0).all()


@pytest.mark.slow
def test_under_dp_a_lucky_draw_does_not_get_a_share_published():
    """The noise is near the most that is published, so a draw that made it look smaller would decide."""
    rows, _, rng = three_groups([220, 60, 20])
    flags = {f"flag{at}": 1.0 * (rng.random(300) < 0.02) for at in range(44)}
    bounds = {"x": [-5, 25], "y": [-5, 25]} | {name: [0, 1] for name in flags}
    sites, covered = as_sites(rows.assign(**flags)), []
    for _ in range(25):
        with Simulation(sites, settings=EVERY_CONSENT | {"bounds": bounds}) as simulation:
            ending = simulation.run(3, privacy="dp", epsilon=10, columns=["x", "y"], profile=list(flags), starts=1)
        if not ending.failure:
            lines = profile_of(ending.model).dropna(subset="low")
            covered += ((lines.low <= 0.02) & (lines.high >= 0.02)).tolist()
    print(len(covered), np.mean(covered))
    assert len(covered) > 300 and np.mean(covered) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "n_sites"), [(350, 3), (1_000, 3), (1_000, 12), (5_000, 3)])
def test_no_published_correlation_is_far_off(n_rows, n_sites):
    errors = np.concatenate([correlation_errors(n_rows, n_sites, "blurred", seed) for seed in range(4)])
    assert np.isfinite(errors).mean() > 0.1 and np.nanmax(errors) <= 0.3


@pytest.mark.parametrize(("n_sites", "seed"), [(3, 14), (12, 21)])
def test_nor_is_one_of_a_column_whose_wildest_values_the_fences_hide(n_sites, seed):
    errors = correlation_errors(5_000, n_sites, "blurred", seed)
    assert np.isfinite(errors).mean() > 0.5 and np.nanmax(errors) <= 0.3


def test_rare_independent_flags_are_no_duplicates_and_never_read_as_zero():
    rows = pd.DataFrame(1.0 * (np.random.default_rng(0).random((1_200, 22)) < 0.006)).add_prefix("flag")
    found = simulate(as_sites(rows), describe=True).model.description
    errors = np.abs(np.array(found.correlations.matrix, float) - rows.corr().to_numpy())
    assert not (errors > 0.3).any() and found.hints == []
    assert any("correlations are withheld" in note for note in found.notes)
    assert not any(0 in (column.mean, column.sd) for column in found.columns.values())


@pytest.mark.slow
@pytest.mark.parametrize("common", [0, 1])
def test_a_flag_at_the_edge_of_being_hidden_never_reads_as_having_no_events(common):
    """One noised count of its events can find enough of them to publish, and the next too few."""
    flags = pd.DataFrame(np.where(np.random.default_rng(0).random((300, 100)) < 0.035, 1.0 - common, common))
    rows = pd.concat([flags.add_prefix("f"), three_groups([100, 100, 100])[0]], axis=1)
    flags = list(rows)[:-2]
    with Simulation(as_sites(rows, SITE_SHARES[12]), noise_seed=0) as simulation:
        described = simulation.run(describe=True).model.description.columns
        lines = profile_of(simulation.run(3, columns=["x", "y"], profile=flags).model).loc[flags]
        clustered = profile_of(simulation.run(3).model).loc[flags]
    assert not any(described[name].mean == common for name in flags)
    assert not (lines.low >= lines.high).any()
    for overall in (each.xs("all", level=2) for each in (lines, clustered)):
        assert not (overall["mean"] == common).any()
        assert overall.note[overall["mean"].isna()].notna().all()


def test_exact_tests_are_those_of_scipy():
    rows, group, rng = three_groups([400, 150, 25])
    rows["wide"] = rng.normal(0.5 * group, 1 + 2 * group)
    rows["narrow"] = rng.normal(0.2 * group, 2 / (1 + group))
    rows["common"] = np.where(rng.random(575) < 0.4 + 0.1 * group, "yes", "no")
    rows["sparse"] = 1.0 * (rng.random(575) < 0.02 + 0.03 * group)
    lines = profile_of(simulate(as_sites(rows), 3, privacy="exact", profile=list(rows)[2:]).model)
    for name in ("wide", "narrow"):
        samples = [rows[name][group == at] for at in range(3)]
        expected = max(stats.f_oneway(*samples, equal_var=is_equal).pvalue for is_equal in (True, False))
        assert lines.loc[name, "", "all"].p == pytest.approx(expected, rel=1e-5)
    table = pd.crosstab(group, rows.common)
    assert lines.loc["common", "yes", "all"].p == pytest.approx(stats.chi2_contingency(table).pvalue)
    table, method = pd.crosstab(group, rows["sparse"]), stats.PermutationMethod(20_000, rng=1)
    permuted = stats.chi2_contingency(table, correction=False, method=method).pvalue
    assert lines.loc["sparse", "", "all"].p == pytest.approx(permuted, abs=4 * np.sqrt(permuted / 7_000))
    assert lines.loc["sparse", "", "all"].effect == pytest.approx(stats.contingency.association(table))


def test_real_differences_are_still_found_and_a_small_p_never_has_no_effect():
    rows, group, rng = three_groups([500, 300, 100])
    for at in range(8):
        rows[f"stay{at}"] = rng.lognormal(0.5 * group)
        rows[f"died{at}"] = 1.0 * (rng.random(900) < 0.1 + 0.12 * group)
        rows[f"rare{at}"] = np.where(rng.random(900) < 0.005 + 0.07 * (group == 2), "yes", "no")
    tests = profile_of(simulate(as_sites(rows), 3, profile=list(rows)[2:]).model).dropna(subset="p")
    assert (tests.filter(regex="stay|died", axis=0).p < 0.01).sum() >= 15
    assert not (tests[tests.p < 0.001].effect < 0.01).any()
    assert tests[tests.effect.isna()].note.str.contains("effect size is lost").all()


def test_a_clustered_column_has_its_noise_and_no_interval():
    rows, _, rng = three_groups([500, 300, 100])
    rows["sex"] = rng.choice(["F", "M"], 900)
    lines = profile_of(simulate(as_sites(rows), 3).model)
    assert lines[["low", "high", "p"]].isna().all(axis=None) and (lines.noise > 0).all()
    assert profile_of(simulate(as_sites(rows), 3, privacy="exact").model).noise.isna().all()


@pytest.mark.slow
def test_a_centre_lies_within_its_noise_and_a_loud_one_is_shown_with_it():
    misses = []
    for seed in range(12):
        rows, _, rng = three_groups([600, 260, 40], seed)
        rows["cost"] = rng.lognormal(8, 1.5, 900)
        ending = simulate(as_sites(rows, (1, 3, 6)), 4, noise_seed=seed)
        model = ending.model
        means = rows.assign(cost=rows.cost.clip(*model.fences["cost"])).groupby(ending.labels).mean()
        misses += (np.abs(ending.centers - means.to_numpy()) / model.center_noise).ravel().tolist()
        (costs,) = (line for line in summary_of(model).splitlines() if line.startswith("cost "))
        assert costs.count("±") >= sum(noise[2] > 0.1 * model.std[2] for noise in model.center_noise) > 0
    assert np.mean(np.array(misses) < 2) > 0.92


def test_under_dp_all_rows_cover_the_withheld_clusters_and_two_levels_mirror_each_other():
    rows, group, rng = three_groups([3_600, 200, 200])
    rows["sex"] = np.where(rng.random(4_000) < np.array([0.93, 0.05, 0.05])[group], "M", "F")
    with Simulation(as_sites(rows), settings=EVERY_CONSENT | {"bounds": {"x": [-5, 25], "y": [-5, 25]}}) as simulation:
        start = pd.DataFrame({"x": [0.0, 20, 0], "y": [0.0, 0, 20]})  # a private start may split the large group
        model = simulation.run(init=start, privacy="dp", epsilon=1, columns=["x", "y"], profile=["sex"]).model
    men, women = (profile_of(model).loc["sex", level] for level in "MF")
    assert men.share.isna().sum() == 2
    assert abs(men.loc["all"].share - (rows.sex == "M").mean()) < min(0.1, 5 * men.loc["all"].noise)
    assert men[["low", "high"]].to_numpy() == pytest.approx(1 - women[["high", "low"]].to_numpy(), nan_ok=True)
