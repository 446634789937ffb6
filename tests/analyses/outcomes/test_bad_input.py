"""What cannot be fitted gets a message, or a withheld figure with its reason, and never a huge estimate."""

import re

import numpy as np
import pandas as pd
import pytest

from skmeans_node.analyses.outcomes.analysis import Outcomes
from skmeans_node.analyses.outcomes.result import median_of, outcomes_in
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.service.errors import OptionError
from skmeans_node.service.options import make_spec
from tests.outcome_studies import CENTERS, EVERYTHING, lines_of, run, sites_of, study
from tests.report.pages import summary_of

both_levels = pytest.mark.parametrize("privacy", ["exact", "blurred"])


def said(model):
    return " ".join(summary_of(model).split())


def with_three_sites_needed(rows, privacy="blurred", **options):
    with Simulation(sites_of(rows), settings={"privacy": [privacy]}) as simulation:
        return simulation.run(3, columns=["x", "y"], privacy=privacy, **options)


def assert_none_is_huge(model):
    ratios = lines_of(model).query("measure != 'difference'").estimate.dropna()
    assert ratios.between(0.01, 100).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"survival": "time"}, "give two columns, the time and then the event"),
        ({"adjust": ["age"]}, "--adjust needs --survival or --outcome"),
        ({"by": "arm"}, "--by needs --survival or --outcome"),
        ({"outcome": ["died"], "privacy": "dp", "epsilon": 1}, "does not work under --privacy dp: one row can move"),
        ({"survival": "time,died", "mode": "sealed"}, "does not work in sealed mode, which opens no totals"),
        ({"outcome": ["died"], "columns": ["Died", "x"]}, "is in both --outcome and --columns"),
        ({"outcome": ["died"], "adjust": ["died"]}, "is in both --outcome and --adjust"),
        ({"survival": "time,time"}, "is twice in --survival"),
        ({"outcome": [f"c{at}" for at in range(11)]}, "at most 10"),
    ],
)
def test_options_that_cannot_work_are_refused_with_the_reason(options, cause):
    with pytest.raises(OptionError, match=cause):
        make_spec("data", 3, options)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("time", -7.25, "its column 'time' holds a negative time"),
        ("died", 2.0, "its column 'died' holds more than two values, and an event needs two"),
    ],
)
def test_a_bad_cell_stops_the_job_before_anyone_pays_and_stays_at_its_site(column, value, cause):
    rows = study(600, 3, 0)
    rows.loc[599, column] = value
    with Simulation(sites_of(rows)) as simulation:
        failure = simulation.run(3, columns=["x", "y"], survival="time,died").failure
        assert failure.site == "p3" and cause in failure.message and "7.25" not in failure.message
        assert [jobs_used(node.site.store, "data") for node in simulation.nodes.values()] == [0, 0, 0]
        where = {"time": "time >= 0", "died": "died <= 1"}[column]
        assert not simulation.run(3, columns=["x", "y"], survival="time,died", where=where).failure


def test_sites_that_code_the_event_differently_are_told_so():
    rows = study(600, 3, 0)
    rows["died"] += rows.site == 2
    assert "do not all use the same two values in 'died'" in run(rows, survival="time,died").failure.message


def test_outcomes_are_not_clustered_on_by_default_but_covariates_are():
    model = run(study(600, 3, 0), init=None, columns=None, k=2, **EVERYTHING).model
    assert {column.name for column in model.inputs} == {"x", "y", "age", "crp", "stage"}


@both_levels
@pytest.mark.parametrize("empty", [0, 2])
def test_a_cluster_with_no_events_is_withheld_and_still_tested(privacy, empty):
    rows = study(900, 3, 1)
    rows.loc[rows.group == empty, ["died", "relapse"]] = 0.0
    model = run(rows, privacy=privacy, survival="time,died", outcome=["relapse"]).model
    for outcome in ("died", "relapse"):
        lines = lines_of(model).loc[outcome, "base", "cluster", ""]
        assert lines.estimate.notna().tolist() == [False, bool(empty), False, False] and lines.p["all"] < 1e-6
    assert "it has fewer than 5 events" in said(model)
    assert re.search(rf"cluster {0 if empty else 1} \d+ \d+ reference", said(model))


@both_levels
@pytest.mark.parametrize("is_number", [False, True])
def test_complete_separation_gives_no_estimate(privacy, is_number):
    rows = study(900, 3, 2)
    rows["marker"] = rows.relapse + is_number * np.random.default_rng(0).uniform(0, 0.9, 900)
    model = run(rows, privacy=privacy, outcome=["relapse"], adjust=["marker"]).model
    lines = lines_of(model).loc["relapse"]
    assert lines.loc["adjusted"].estimate.isna().all() and lines.loc["base"].estimate.count() == 2
    assert "complete separation" in said(model)


@both_levels
def test_collinear_covariates_are_named_and_the_clusters_keep_their_estimates(privacy):
    rows = study(1_500, 3, 3)
    rows["months"], rows["centre"] = 12 * rows.age, 10.0 * rows.site + 7
    options = {"privacy": privacy, "survival": "time,died", "outcome": ["relapse", "cost"]}
    model = run(rows, adjust=["age", "months", "centre"], **options).model
    lines, plain = lines_of(model), lines_of(run(rows, adjust=["age"], **options).model)
    assert lines.query("term != 'cluster'").estimate.isna().all()
    found, expected = (each.query("term == 'cluster'").estimate for each in (lines, plain))
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5 if privacy == "exact" else 0.15, nan_ok=True)
    assert "they are collinear" in said(model) and "it hardly varies within the sites" in said(model)


@both_levels
@pytest.mark.parametrize("n_events", [0, 4])
def test_too_few_events_give_no_model(privacy, n_events):
    rows = study(600, 3, 4)
    rows["died"] = rows["relapse"] = 1.0 * np.isin(rows.index, np.arange(n_events) * 140)
    model = run(rows, privacy=privacy, **EVERYTHING | {"outcome": ["relapse"]}).model
    lines = lines_of(model)
    assert lines[["estimate", "p"]].isna().all(axis=None) and not lines.events.between(1, 4).any()
    assert "it has too few events" in said(model)


@pytest.mark.slow
@both_levels
def test_small_studies_never_give_a_huge_estimate(privacy):
    n_given = 0
    for seed in range(25):
        rows = study(200, 3, seed, hazard=0.02 * (1 + seed % 5), shares=(0.6, 0.3, 0.1))
        rows["crp"] = rows.crp**2
        model = run(rows, privacy=privacy, noise_seed=seed, **EVERYTHING).model
        assert_none_is_huge(model)
        n_given += lines_of(model).estimate.count()
    assert n_given > 300


def test_an_outcome_that_too_few_sites_fill_is_refused():
    rows = study(900, 3, 5)
    rows.loc[rows.site == 0, "relapse"] = np.nan
    message = with_three_sites_needed(rows, outcome=["relapse"]).failure.message
    assert "fewer than 3 sites have values in" in message and "min_sites" in message


def test_a_covariate_that_one_site_lacks_would_show_that_sites_totals():
    rows = study(1_200, 4, 5)
    rows.loc[rows.site == 0, "crp"] = np.nan
    ending = with_three_sites_needed(rows, outcome=["relapse"], adjust=["crp"])
    assert "together show those sites' totals (rule: min_sites)" in said(ending.model)
    assert {each["model"] for line in ending.transcript for each in line.get("regressions", ())} == {"base"}


def test_a_covariate_with_too_many_levels_is_refused_before_the_clustering():
    rows = study(900, 3, 6).assign(ward=pd.Series(np.arange(900) % 70).map("ward {}".format))
    ending = run(rows, init=CENTERS, outcome=["relapse"], adjust=["ward"])
    assert "70 numbers and levels, and the limit is 60" in ending.failure.message


@both_levels
@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("adjust", lambda rows: np.where(rows.site == 3, "DE", "FR")),
        ("adjust", lambda rows: 1.0 * (rows.site != 1)),
        ("by", lambda rows: np.where(rows.site == 0, rows.arm, "control")),
    ],
)
def test_a_level_that_makes_up_much_of_one_site_is_not_counted(privacy, option, values):
    rows = study(1_200, 4, 7)
    rows["own"] = values(rows)
    ending = with_three_sites_needed(rows, privacy, outcome=["relapse"], **{option: "own"})
    assert "a common level of 'own' lies at fewer than 3 sites" in said(ending.model)
    assert {each["model"] for line in ending.transcript for each in line.get("regressions", ())} == {"base"}


@both_levels
def test_a_rare_level_or_a_womens_hospital_is_no_obstacle(privacy):
    rows, rng = study(1_200, 4, 7), np.random.default_rng(0)
    rows["sex"] = np.where((rows.site == 0) | (rng.random(1_200) < 0.5), "F", "M")
    rows["rare"] = 1.0 * ((rows.site == 3) & (rng.random(1_200) < 0.1))
    model = with_three_sites_needed(rows, privacy, outcome=["relapse"], adjust=["sex", "rare"]).model
    assert lines_of(model).loc["relapse", "adjusted"].estimate.count() == 4


def test_one_stray_code_does_not_turn_an_event_into_a_number():
    rows = study(600, 3, 8)
    rows.loc[5, "relapse"] = 9.0
    assert "looks like a code for a missing one" in run(rows, outcome=["relapse"]).failure.message
    assert set(lines_of(run(rows.assign(relapse=rows.index % 3.0), outcome=["relapse"]).model).measure) == {
        "difference"
    }


def test_a_covariate_in_tiny_or_vast_units_is_shown_for_a_step_that_suits_it():
    rows = study(900, 3, 9)
    asked = {"privacy": "exact", "outcome": ["relapse"], "adjust": ["age"]}
    per_year = lines_of(run(rows, **asked).model).loc["relapse", "adjusted", "age", "", ""].estimate
    for factor, step in ((1e-4, "0.001"), (1e4, "100,000")):
        assert f"age, per {step} 900 {rows.relapse.sum():.0f} {per_year**10:.2f} (" in said(
            run(rows.assign(age=factor * rows.age), **asked).model
        )


def test_levels_in_a_doubtful_order_are_pointed_out():
    rows = study(600, 3, 10)
    asked = {"survival": "time,died", "by": "arm"}
    assert "counts as" not in said(run(rows, **asked).model)
    rows = rows.assign(died=np.where(rows.died, "died", "survived"), arm=rows.arm.replace("control", "placebo"))
    shown = said(run(rows, **asked).model)
    assert "'survived' counts as the event" in shown and "'placebo' counts as the treated arm" in shown


def test_the_interval_of_a_median_covers_a_time_that_many_rows_share():
    rows = study(600, 3, 11).assign(time=np.tile([30.0, 30, 30, 90], 150), died=np.tile([1.0, 1, 1, 0], 150))
    survival = outcomes_in(run(rows, privacy="exact", survival="time,died").model).survival
    _, low, high = median_of(survival.times, survival.curves[-1])
    assert 29 < low <= 30 <= high < 31


def test_the_methods_claim_only_the_models_that_were_fitted():
    rows, asked = study(600, 3, 12), {"init": None, "k": 1, "privacy": "exact", "survival": "time,died"}
    alone, adjusted = (" ".join(Outcomes.methods_text(run(rows, adjust=own, **asked).model)) for own in (None, ["age"]))
    assert "Kaplan-Meier" in alone and "Cox" not in alone and "withheld" not in alone
    assert "We used Cox regression" in adjusted and "log-rank" not in adjusted
