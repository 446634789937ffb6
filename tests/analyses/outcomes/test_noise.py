"""Under the default, the noise keeps the conclusions. `python -m benchmarks.outcomes` runs more of each case."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.analyses.outcomes.result import outcomes_in
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.spec.job import FINE_COST
from tests.faults import crashed_in
from tests.outcome_studies import (
    CENTERS,
    EVERYTHING,
    in_errors,
    lines_of,
    noise_errors,
    null_lines,
    null_rates,
    power_study,
    root_mean_square,
    run,
    sites_of,
    study,
)
from tests.report.pages import summary_of

ASKED = {"init": CENTERS, "columns": ["x", "y"], **EVERYTHING}


@pytest.mark.slow
@pytest.mark.parametrize(("n_sites", "n_seeds"), [(3, 20), (12, 6), (30, 4)])
def test_the_noise_does_not_grow_with_the_sites(n_sites, n_seeds):
    studies = [noise_errors(600, n_sites, seed, hazard=0.05) for seed in range(n_seeds)]
    lines, curves = (pd.concat(each) for each in zip(*studies, strict=True))
    of_clusters = lines.query("cluster not in ('', 'all')")
    assert 1 < root_mean_square(of_clusters.events) <= 2
    assert root_mean_square(lines.errors) <= 0.5 and lines.is_withheld.mean() < 0.1
    assert root_mean_square(curves.error) <= 0.015 and (curves.error.abs() <= 0.03).mean() > 0.95


@pytest.mark.slow
def test_power_is_close_to_that_of_exact():
    power = pd.concat(power_study(3, seed) for seed in range(40)).mean()
    assert (power["exact"] > 0.65).all() and (power["exact"] - power["blurred"] <= 0.08).all()


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_where_there_is_nothing_to_find_little_is_found(privacy):
    lines = pd.concat(null_lines(n_rows, 3, privacy, seed) for n_rows in (300, 1_000) for seed in range(30))
    found = lines.groupby("kind")[["p"]].apply(null_rates)
    assert (found.tests > 400).all() and (found["p < 0.05"] <= 0.07).all() and (found["p < 0.001"] <= 0.005).all()


@pytest.mark.slow
def test_far_values_of_a_covariate_move_the_estimates_little():
    errors = []
    for seed in range(8):
        rows = study(2_000, 3, seed)
        rows["crp"] = rows.crp**1.7
        (true, error), (found, _) = (
            in_errors(lines_of(run(rows, privacy=privacy, noise_seed=seed, **EVERYTHING).model))
            for privacy in ("exact", "blurred")
        )
        errors.append((found - true) / error)
    errors = pd.concat(errors)
    assert root_mean_square(errors) <= 0.3 and root_mean_square(errors.xs("crp", level="term")) <= 0.5


def test_no_opened_count_score_or_information_is_exact():
    ending = run(study(600, 3, 0), **EVERYTHING)
    exact = run(study(600, 3, 0), privacy="exact", **EVERYTHING)
    (counts, true), steps = (
        [next(line for line in each.transcript if line["phase"] == "outcome counts") for each in (ending, exact)],
        [line for line in ending.transcript if line["phase"] == "outcome step"],
    )
    for seen, own in zip(counts["regressions"], true["regressions"], strict=True):
        for name in ("rows", "events"):
            assert ((np.array(seen[name]) == own[name]) == (np.array(own[name]) == 0)).all()
    opened = np.concatenate([np.ravel(steps[0][name]) for name in ("events", "censored")] + [counts["time_counts"]])
    assert (opened != np.rint(opened)).all()
    log_ranks = (
        next(fit for line in each.transcript for fit in line.get("regressions", ()) if fit.get("is_test"))
        for each in (ending, exact)
    )
    seen, own = log_ranks
    assert all(1e-3 < np.abs(np.subtract(seen[name], own[name])).min() < 6 for name in ("score", "information"))


def test_the_same_rows_get_the_same_noise_in_another_job_and_in_the_profile():
    with Simulation(sites_of(study(900, 3, 1))) as simulation:
        first = lines_of(simulation.run(**ASKED).model).loc["relapse", "base", "cluster", ""]
        other = simulation.run(init=CENTERS + 0.5, columns=["x", "y"], outcome=["relapse"], profile=["relapse"]).model
        assert [jobs_used(node.site.store, "data") for node in simulation.nodes.values()] == [2 + 2 * FINE_COST] * 3
    again = lines_of(other).loc["relapse", "base", "cluster", ""]
    assert (again[["n", "events"]] == first[["n", "events"]]).all(axis=None)
    (profiled,) = (each for each in other.profile.figures if not each.is_clustered)
    assert np.multiply(profiled.n, profiled.mean) == pytest.approx(again.events.to_numpy(), abs=1.01)


def test_other_values_of_k_keep_the_coarse_noise_and_show_it():
    rows = study(1_500, 12, 2)
    models = run(rows, init=None, k="2..4", profile=["relapse"]).models
    noise = {
        model.k: np.median([each.n[at] * each.noise[at] for at in range(model.k)])
        for model in models
        for each in model.profile.figures
        if not each.is_clustered
    }
    assert noise[3] < 2 and min(noise[2], noise[4]) > 3.5
    for model in models:
        (line,) = (line for line in summary_of(model).splitlines() if line.startswith("relapse = 1"))
        assert line.count("±") >= model.k and (" ± 2 (" in line) == (model.k == 3)
        assert "unadjusted p" in summary_of(model)


def test_an_interval_that_the_noise_decides_says_so():
    rows = study(1_500, 3, 3, shares=(0.6, 0.385, 0.015))
    for gap, options in ((6, {"outcome": ["score"]}), (100, {"profile": ["score"]})):
        rows["score"] = gap * rows.group + np.random.default_rng(0).normal(size=1_500)
        assert "mostly noise" in summary_of(run(rows, **options).model)
        assert "mostly noise" not in summary_of(run(rows, privacy="exact", **options).model)
    assert "mostly noise" not in summary_of(run(study(3_000, 3, 3), outcome=["relapse"], profile=["age"]).model)


@pytest.mark.parametrize("crashed", ["p1", "p3"])
def test_a_crash_between_the_steps_changes_nothing(crashed):
    assert crashed_in("outcome step", crashed, sites_of(study(600, 3, 4)), **ASKED) == []


def test_many_clusters_and_arms_stand_clear_of_the_noise():
    rows, rng = study(1_800, 3, 5), np.random.default_rng(0)
    rows[["x", "y"]] = rng.random((1_800, 2))
    lines = lines_of(run(rows, init=None, k=12, outcome=["cost", "relapse"], by="arm").model).xs("by", level="model")
    assert lines.p.notna().all() and len(lines) == 2 * 13


def test_a_numeric_outcome_says_where_it_was_capped():
    rows = study(900, 3, 6)
    rows.loc[0, "cost"] = 1e9
    model = run(rows, outcome=["cost"]).model
    assert "so its differences are between capped means" in " ".join(summary_of(model).split())
    assert outcomes_in(model).regressions[0].fences[1] < 1e6
    assert "capped" not in summary_of(run(rows, privacy="exact", outcome=["cost"]).model)
