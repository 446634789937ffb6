"""Under `exact`, the outcomes are those that statsmodels finds on the pooled rows."""

import numpy as np
import pandas as pd
import pytest

from skmeans_node.analyses.outcomes.result import median_of, outcomes_in
from skmeans_node.lab.simulator.simulation import simulate
from tests.groups import as_sites
from tests.outcome_studies import EVERYTHING, curve_errors, curves_of, lines_of, pooled_lines, run, study
from tests.support import SHARED_DATA, needs_shared_data

FIGURES = ["estimate", "low", "high", "p"]


def assert_pooled(model, rows, **options):
    expected = pooled_lines(rows, **options)[FIGURES]
    found = lines_of(model).dropna(subset="p")[FIGURES]
    assert set(found.index) == set(expected.index)
    assert found.loc[expected.index].to_numpy() == pytest.approx(expected.to_numpy(), rel=5e-5, abs=1e-12, nan_ok=True)


def outcome_rounds(ending):
    phases = [line["phase"] for line in ending.transcript]
    return len(phases) - phases[::-1].index("outcome step") - phases.index("outcome survey")


@pytest.mark.parametrize(("n_rows", "n_sites"), [(500, 3), (1_500, 7)])
def test_every_model_equals_the_pooled_one(n_rows, n_sites):
    rows = study(n_rows, n_sites, 1)
    ending = run(rows, privacy="exact", **EVERYTHING)
    assert_pooled(ending.model, rows, **EVERYTHING)
    assert curve_errors(curves_of(ending.model), rows).error.abs().max() < 0.01
    assert outcome_rounds(ending) <= 10
    assert all(models == ending.models for models in ending.site_models.values())


def test_rows_and_events_are_counted_for_each_model():
    rows = study(900, 3, 2)
    model = run(rows, privacy="exact", **EVERYTHING).model
    lines, complete = lines_of(model), rows.dropna()
    for name, own in (("base", rows), ("adjusted", complete)):
        found = lines.loc["died", name, "cluster", ""]
        assert found.n.tolist() == [*own.groupby("group").size(), len(own)]
        assert found.events.tolist() == [*own.groupby("group").died.sum(), own.died.sum()]
    assert [each.n_lost for each in outcomes_in(model).regressions] == [0, *[900 - len(complete)] * 2] * 3


@pytest.mark.parametrize("unit", [30, 365])
def test_times_in_whole_months_or_years_are_tied_as_efron_has_it(unit):
    rows = study(1_200, 3, 3, hazard=0.25)
    rows["time"] = rows.time // unit
    options = {"survival": "time,died", "adjust": ["age"]}
    model = run(rows, privacy="exact", **options).model
    assert_pooled(model, rows, **options)
    errors = curve_errors(curves_of(model), rows)
    assert errors.error.abs().max() < 0.01 and (errors.at_risk <= errors.true_at_risk).all()


def test_an_outcome_of_the_site_alone_is_no_finding():
    rows = study(3_000, 3, 4, effect=0)
    rows["relapse"] = 1.0 * (np.random.default_rng(0).random(3_000) < np.array([0.05, 0.3, 0.8])[rows.site])
    model = run(rows, privacy="exact", outcome=["relapse"], profile=["relapse"]).model
    (unadjusted,) = (each.comparison for each in model.profile.figures if each.comparison)
    assert unadjusted.statistic > 50 and lines_of(model).p.min() > 0.05


def test_a_site_with_no_events_adds_nothing_and_only_it_is_told():
    rows = study(1_200, 4, 5)
    rows.loc[rows.site == 1, ["died", "relapse"]] = 0.0
    options = {"survival": "time,died", "outcome": ["relapse"], "adjust": ["age"]}
    ending = run(rows, privacy="exact", **options)
    assert_pooled(ending.model, rows, **options)
    warned = [name for name, record in ending.records.items() if "no row here has the event" in str(record.warnings)]
    assert warned == ["p2"]


@pytest.mark.parametrize(("no", "yes"), [(1.0, 2.0), ("alive", "dead")])
def test_the_event_is_the_higher_value_or_the_later_level(no, yes):
    rows = study(600, 3, 6)
    expected = lines_of(run(rows, privacy="exact", survival="time,died").model)
    model = run(rows.assign(died=np.where(rows.died, yes, no)), privacy="exact", survival=["time", "died"]).model
    pd.testing.assert_frame_equal(lines_of(model), expected)
    assert outcomes_in(model).regressions[0].event == str(yes).removesuffix(".0")


@needs_shared_data
def test_flchain_with_its_long_tail():
    parts = [pd.read_csv(path) for path in sorted((SHARED_DATA / "survival").glob("flchain-*.csv"))]
    rows = pd.concat(parts, keys=range(4), names=["site", None]).reset_index(0).reset_index(drop=True)
    options = {"survival": "futime,death", "adjust": ["age", "sex", "creatinine"]}
    sites = as_sites(rows[["age", "sex", "kappa", "lambda", "creatinine", "futime", "death"]], list(map(len, parts)))
    ending = simulate(sites, 2, privacy="exact", columns=["age", "kappa", "lambda"], **options)
    rows["group"] = ending.labels
    assert_pooled(ending.model, rows, **options)
    assert curve_errors(curves_of(ending.model), rows, "futime", "death").error.abs().max() < 0.01
    assert outcome_rounds(ending) <= 10

    survival, older = outcomes_in(ending.model).survival, int(rows.groupby("group").death.mean().argmax())
    true = curve_errors(curves_of(ending.model), rows, "futime", "death").query(f"cluster == '{older}'")
    median, low, high = median_of(survival.times, survival.curves[older])
    assert low < median < high and median == pytest.approx(true.time[true.true <= 0.5].min(), rel=0.01)


@needs_shared_data
def test_two_of_a_trials_three_arms_are_chosen_with_a_filter():
    rows = pd.read_csv(SHARED_DATA / "survival/colon.csv")[["rx", "age", "nodes", "extent", "time", "status"]]
    options = {"survival": "time,status", "by": "rx"}
    asked = {"privacy": "exact", "columns": ["age", "nodes"], **options}
    assert "has 3 categories, and a treatment needs two" in simulate(as_sites(rows), 2, **asked).failure.message
    ending = simulate(as_sites(rows), 2, where="rx != Lev", **asked)
    rows["site"] = np.repeat(range(3), [table.n_rows for table in as_sites(rows)])
    rows = rows[rows.rx != "Lev"]
    assert_pooled(ending.model, rows.assign(group=ending.labels[ending.labels >= 0]), **options)


def test_like_changes_the_reference_with_the_numbers(tmp_path):
    rows = study(900, 3, 7)
    first = run(rows, privacy="exact").model
    (tmp_path / "model.json").write_text(first.model_copy(update={"centers": first.centers[::-1]}).model_dump_json())
    model = run(rows, privacy="exact", like=tmp_path / "model.json", **EVERYTHING).model
    rows["group"] = 2 - rows.group
    assert_pooled(model, rows, **EVERYTHING)
    assert curve_errors(curves_of(model), rows).error.abs().max() < 0.01


def test_one_cluster_gives_the_treatments_overall_effect_and_a_range_only_the_recommended_models():
    rows = study(900, 3, 8)
    whole = lines_of(run(rows, init=None, k=1, privacy="exact", outcome=["relapse"], by="arm").model)
    arms = rows.assign(group=1 * (rows.arm == "drug"))
    expected = pooled_lines(arms, outcome=["relapse"]).loc["relapse", "base", "cluster", "", "1"]
    assert whole.loc["relapse", "by", "arm", "drug", "0"][FIGURES].tolist() == pytest.approx(expected[FIGURES].tolist())
    models = run(rows, init=None, k="2..4", privacy="exact", outcome=["relapse"]).models
    assert [model.k for model in models if outcomes_in(model)] == [3]
