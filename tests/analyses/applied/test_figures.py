"""Applying a model gives `predict`'s labels, and the pooled rows' own figures."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from skmeans_node.analyses.applied.agreement import adjusted_rand
from skmeans_node.analyses.outcomes.files import outcomes_table
from skmeans_node.api import FittedModel
from skmeans_node.report.html import render_report
from skmeans_node.report.output import read_model
from tests.applied_studies import PREPARING, SHARES, UNDER_DP, customers, in_thousands, labelled, run, simulation_of
from tests.faults import crashed_in
from tests.groups import as_sites
from tests.outcome_studies import lines_of, pooled_lines, study
from tests.report.pages import section_of, summary_of, table_of, text_of
from tests.support import ROOT

pytestmark = pytest.mark.slow
DERIVED, OTHERS = customers(3_000, 1), customers(1_800, 2, shares=(0.25, 0.35, 0.4))
LEVELS = {"exact": {"privacy": "exact"}, "blurred": {}, "dp": {"privacy": "dp", "epsilon": 3}}
MADE = {
    "exact": PREPARING | {"privacy": "exact"},
    "filled and robust": PREPARING | {"fill": "mean", "scale": "robust"},
    "dp": UNDER_DP,
    "sealed": {"columns": ["age", "visits", "region"], "mode": "sealed"},
}


@pytest.fixture(scope="module")
def models():
    many = customers(20_000, 1)  # under dp, the noise in a smaller model's means would hide the others' shift
    return {name: run(many if name == "dp" else DERIVED, 3, **options).model for name, options in MADE.items()}


def labels_of(ending):
    return pa.concat_tables(ending.site_labels.values())


def features_of(model, rows):
    """With numpy's own functions."""
    columns = {}
    for column in model.inputs:
        cells, transform = rows[column.name], column.transform
        if column.levels:
            columns |= {(column.name, level): (cells == level).where(cells.notna()) + 0.0 for level in column.levels}
        elif column.period:
            columns |= {(column.name, wave): wave(cells * 2 * np.pi / 24) for wave in (np.sin, np.cos)}
        else:
            function = {None: np.positive, "sqrt": np.sqrt, "asinh": np.arcsinh}[transform and transform.function]
            columns[column.name, ""] = function(cells.clip(*((transform.low, transform.high) if transform else ())))
    return pd.DataFrame(dict(enumerate(columns.values()))).astype(float), [name for name, _ in columns]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("made", MADE)
def test_every_model_under_every_level_labels_as_predict_does(models, made, level):
    ending = run(OTHERS, apply=models[made].to_json(), profile=["left"], **LEVELS[level])
    expected, applied = labelled(models[made], OTHERS), ending.model.applied
    assert labels_of(ending).equals(expected)
    sizes = np.bincount(expected["cluster"])
    assert np.abs(applied.sizes - sizes).max() <= 4 * (applied.size_noise or 0)
    assert (applied.earlier_shares is None) == (made == "sealed")
    assert applied.columns["age"].changes == ["mean"]
    page = render_report(ending.model)
    assert "'age' has changed: its mean lies 0." in text_of(section_of(page, "heading"))
    assert "existing k-means model" in page and "Lloyd" not in page and "here" in table_of(page, "side_by_side")
    assert "To prepare the columns" not in page
    assert [line["phase"] for line in ending.transcript].count("applied") == 1


def test_exact_figures_are_those_of_the_pooled_rows(models):
    model, other = models["exact"], models["sealed"]
    ending = run(OTHERS, apply=model.to_json(), against=other.to_json(), profile=["left"], privacy="exact")
    applied, found = ending.model.applied, labelled(model, OTHERS).to_pandas()
    shares, earlier = found.cluster.value_counts(normalize=True).sort_index(), np.divide(model.sizes, model.n_rows)
    assert (applied.n_rows, applied.sizes) == (len(OTHERS), found.cluster.value_counts().sort_index().tolist())
    assert applied.shares == pytest.approx(shares) and applied.earlier_shares == pytest.approx(earlier)
    assert applied.stability_index == pytest.approx(((shares - earlier) * np.log(shares / earlier)).sum())
    assert applied.shares_have_changed and applied.outlier_share == pytest.approx(found.outlier.mean())
    usual = np.square(model.radii)[found.cluster].sum()
    assert applied.relative_distance == pytest.approx(np.sqrt(np.square(found.distance).sum() / usual))

    (now, names), (before, _) = features_of(model, OTHERS), features_of(model, DERIVED)
    shifts = (now.mean() - before.mean()) / before.std(ddof=0)
    for name, column in applied.columns.items():
        own = np.array(names) == name
        assert column.shift == pytest.approx(max(shifts[own], key=abs))
        assert column.spread == pytest.approx(np.sqrt(now.var(ddof=0)[own].sum() / before.var(ddof=0)[own].sum()))
        assert column.missing_share == pytest.approx(OTHERS[name].isna().mean())

    second = labelled(other, OTHERS)["cluster"].to_numpy()
    assert applied.agreement.table == pd.crosstab(found.cluster, second).to_numpy().tolist()
    assert applied.agreement.ari == pytest.approx(adjusted_rand_score(found.cluster, second))

    profile = FittedModel(ending.model).profile_.to_pandas().query("cluster != 'all'").set_index(["column", "cluster"])
    for name in ("income", "balance", "left"):
        by_cluster = OTHERS[name].groupby(found.cluster)
        assert profile.loc[name, "mean"].tolist() == pytest.approx(by_cluster.mean().tolist())
        assert profile.loc[name, "sd"].tolist() == pytest.approx(by_cluster.std().tolist())


def test_a_models_own_rows_have_not_moved(models):
    applied = run(DERIVED, apply=models["exact"].to_json(), privacy="exact").model.applied
    assert applied.sizes == models["exact"].sizes and applied.stability_index == 0
    assert applied.relative_distance == pytest.approx(1, abs=0.01)
    assert [(each.shift, each.spread) for each in applied.columns.values()] == [pytest.approx((0, 1))] * 8


def test_a_refit_is_the_job_that_would_cluster_these_rows():
    options = {"columns": ["age", "income", "visits", "region"], "transform": {"income": "log"}, "privacy": "exact"}
    model, fresh = run(DERIVED, 3, **options).model, run(OTHERS, 3, **options)
    ending = run(OTHERS, apply=model.to_json(), refit=True, privacy="exact")
    agreement = ending.model.applied.agreement
    assert np.array_equal(ending.labels, labelled(model, OTHERS)["cluster"])
    assert agreement.ari == pytest.approx(adjusted_rand_score(ending.labels, fresh.labels))
    assert sorted(agreement.centers) == sorted(fresh.model.centers)
    assert np.argmax(agreement.table, axis=1).tolist() == [0, 1, 2]
    assert section_of(render_report(ending.model), "agreement").count("<polygon") > 6


@pytest.mark.parametrize("level", ["blurred", "dp"])
def test_a_refit_under_noise_finds_the_same_groups(level):
    options = {"columns": ["age", "visits"], **LEVELS[level]}
    model = run(customers(9_000, 3), 2, **options).model
    agreement = run(customers(9_000, 4), apply=model.to_json(), refit=True, **LEVELS[level]).model.applied.agreement
    assert agreement.ari > 0.8 and agreement.ari_noise < 0.05


def test_the_noise_does_not_bias_the_index_and_is_stated_truly():
    rng = np.random.default_rng(0)
    for table in ([[120, 10, 0], [5, 90, 15], [0, 8, 52]], [[40, 35, 25], [42, 33, 25], [39, 37, 24]]):
        table = np.array(table, float)
        found = np.array([adjusted_rand(table + rng.normal(0, 4, (3, 3)), 4.0) for _ in range(2_000)])
        assert found[:, 0].mean() == pytest.approx(adjusted_rand(table)[0], abs=0.004)
        assert 0.6 < found[:, 0].std() / found[:, 1].mean() < 1.15


def test_another_k_of_a_range_gets_its_outcomes():
    rows = study(900, 3, 0)
    shares, table = rows.site.value_counts().sort_index().tolist(), rows.drop(columns=["site", "group"])
    made = run(table, "2..4", shares=shares, columns=["x", "y"], privacy="exact")
    (model,) = (each for each in made.models if each.k == 2)
    asked = {"apply": model.to_json(), "survival": "time,died", "adjust": ["x", "stage"], "shares": shares}
    ending = run(table, **asked, privacy="exact")
    expected = pooled_lines(rows.assign(group=ending.labels), survival="time,died", adjust=["x", "stage"])
    assert model.recommended_k == 3
    assert sorted(lines_of(ending.model).p.dropna()) == pytest.approx(sorted(expected.p), rel=1e-4)
    noisy = run(table, **asked).model
    assert np.abs(noisy.applied.sizes - np.bincount(ending.labels)).max() <= 6 and noisy.sizes == noisy.applied.sizes


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("n_left", [0, 2])
def test_a_cluster_that_is_empty_or_too_small_here_is_shown_as_that(models, level, n_left):
    model = models["exact"]
    clusters = labelled(model, rows := customers(6_000, 5))["cluster"].to_numpy()
    rows = rows[(clusters != 0) | (np.cumsum(clusters == 0) <= n_left)]
    outcomes = {} if level == "dp" else {"survival": "time,left"}
    ending = run(rows, apply=model.to_json(), **outcomes, **LEVELS[level])
    applied, page = ending.model.applied, render_report(ending.model)
    assert applied.sizes[0] == (n_left if level == "exact" else None) and (ending.labels == 0).sum() == n_left
    is_empty = level == "exact" and not n_left
    assert table_of(page, "sizes")["Cluster 0"][0] == ("empty" if is_empty else "too few to show")
    assert table_of(page, "side_by_side")["here"][1] == "–" and "Cluster 0" in summary_of(ending.model)
    assert applied.shares_have_changed and abs(applied.n_rows - len(rows)) < 40
    if outcomes:
        assert outcomes_table(ending.model)["estimate"].null_count == len(outcomes_table(ending.model))
        assert "reference" in table_of(page, "outcomes")["cluster 1"]


@pytest.mark.parametrize("level", ["exact", "blurred"])
def test_a_cohort_too_small_for_any_cluster_still_gets_its_labels(level):
    model, rows = run(DERIVED, 12, columns=["age", "hour"]).model, OTHERS[:36]
    asked = {"shares": (1, 1, 1), "apply": model.to_json(), "against": model.to_json(), **LEVELS[level]}
    failure, ending = run(rows, **asked, outcome=["left"]).failure, run(rows, **asked, profile=["left"])
    assert failure is None if level == "exact" else "large enough to show" in failure.message
    assert labels_of(ending).equals(labelled(model, rows))
    assert "too few to show" in render_report(ending.model) and "Cluster 11" in summary_of(ending.model)


@pytest.mark.parametrize("level", LEVELS)
def test_another_unit_and_an_empty_column_are_named(models, level):
    rows = in_thousands(customers(6_000, 6)).assign(claims=np.nan)
    ending = run(rows, apply=models["exact"].to_json(), **LEVELS[level])
    columns = ending.model.applied.columns
    assert ending.model.applied.changed_columns == ["income", "claims"]
    assert columns["claims"].missing_share > 0.95 and columns["claims"].shift is None
    assert labels_of(ending).equals(labelled(models["exact"], rows))


def test_a_column_that_few_sites_fill_labels_their_rows_and_has_no_figures(models):
    rows = OTHERS.assign(income=OTHERS.income.where(OTHERS.index < 500))
    with simulation_of(rows, min_sites=3) as simulation:
        ending = simulation.run(apply=models["exact"].to_json())
    income = ending.model.applied.columns["income"]
    assert (income.shift, income.missing_share) == (None, None) and "min_sites" in income.withheld
    assert "The totals of 'income' are withheld" in text_of(section_of(render_report(ending.model), "heading"))
    assert "income" not in json.dumps([line for line in ending.transcript if line["phase"] != "filled"])
    assert labels_of(ending).equals(labelled(models["exact"], rows))


def test_a_filter_and_a_cohort_that_lacks_a_level(models):
    rows = OTHERS[OTHERS.region != "east"].reset_index(drop=True)
    ending = run(rows, apply=models["exact"].to_json(), where="age >= 40", privacy="exact")
    expected = np.where(rows.age >= 40, labelled(models["exact"], rows)["cluster"], -1)
    assert np.array_equal(ending.labels, expected) and ending.model.n_rows == (rows.age >= 40).sum()
    assert ending.model.applied.columns["region"].changes == ["mean"]


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/formats/format-*/**/model.json")), ids=lambda path: "-".join(path.parts[-3:-1])
)
def test_models_of_earlier_releases(path):
    model, rng = read_model(path), np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            column.name: rng.choice(column.levels, 300)
            if column.levels
            else np.abs(
                np.array(model.centers)[rng.integers(len(model.centers), size=300), model.columns.index(column.name)]
                + rng.normal(size=300)
            )
            for column in model.inputs
        }
    )
    ending = run(rows, apply=str(path))
    assert labels_of(ending).equals(labelled(model, rows))
    assert ending.model.applied.model in model.attestation.models and "in the model" in render_report(ending.model)


@pytest.mark.parametrize("level", ["exact", "blurred"])
def test_it_takes_at_most_half_the_rounds_of_a_clustering(models, level):
    clustered = run(OTHERS, 3, **PREPARING, **LEVELS[level]).model
    assert 2 * run(OTHERS, apply=models["exact"].to_json(), **LEVELS[level]).model.n_rounds <= clustered.n_rounds


@pytest.mark.parametrize("crashed", ["p1", "p3"])
@pytest.mark.parametrize("phase", ["lloyd", "applied"])
def test_a_crash_changes_nothing(models, phase, crashed):
    options = {"apply": models["exact"].to_json(), "refit": True, "survival": "time,left"}
    assert crashed_in(phase, crashed, as_sites(OTHERS, SHARES), **options) == []


@pytest.mark.parametrize("level", ["blurred", "dp"])
def test_the_stated_noise_is_the_noise(models, level):
    rows, text = customers(4_000, 7), models["dp"].to_json()
    exact = run(rows, apply=text, privacy="exact").model.applied
    errors = []
    for seed in range(15):
        found = run(rows, apply=text, noise_seed=seed, **LEVELS[level]).model.applied
        age, true_age = found.columns["age"], exact.columns["age"]
        errors.append(
            [
                (found.sizes[0] - exact.sizes[0]) / found.size_noise,
                (found.outlier_share - exact.outlier_share) / found.outlier_noise,
                (age.shift - true_age.shift) / age.shift_noise,
                (age.spread - true_age.spread) / age.spread_noise,
            ]
        )
        assert found.changed_columns == [] and not found.shares_have_changed
    assert (np.sqrt(np.square(errors).mean(axis=0)) < 1.6).all(), errors
