"""describe.json against pandas on the pooled rows."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.node.views import status
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import FILTER_COST
from tests.analyses.profile.helpers import LEVELS, assert_quartiles, patients, sites_of

ROWS = patients(5_000).drop(columns="group")
NUMERIC = ROWS.drop(columns=list(LEVELS))


def described(rows, **options):
    return simulate(sites_of(rows), describe=True, **options).model.description


def test_exact_figures_are_those_of_the_pooled_rows():
    found = described(ROWS, privacy="exact")
    assert found.n_rows == len(ROWS)
    for name, values in NUMERIC.items():
        column = found.columns[name]
        assert column.n == values.count() == sum(column.histogram.counts)
        expected = [values.isna().mean(), values.mean(), values.std()]
        assert [column.missing_share, column.mean, column.sd] == pytest.approx(expected, rel=1e-12)
        assert_quartiles(column.model_dump(), values.dropna(), 0.01)
        edges = [-np.inf, *column.histogram.edges[1:-1], np.inf]
        assert column.histogram.counts == np.histogram(values.dropna(), edges)[0].tolist()
        assert not any(0 < count < 5 for count in column.histogram.counts)
    for name in LEVELS:
        assert found.columns[name].levels == pytest.approx(ROWS[name].value_counts(normalize=True).to_dict())
    assert found.correlations.columns == list(NUMERIC)
    assert np.array(found.correlations.matrix) == pytest.approx(NUMERIC.corr().to_numpy(), abs=1e-6)


def test_default_figures_are_near_those_of_the_pooled_rows():
    found = described(ROWS)
    for name, values in NUMERIC.items():
        assert_quartiles(found.columns[name].model_dump(), values.dropna(), 0.02)
        assert 0 < abs(found.columns[name].mean - values.mean()) < 0.02 * values.std()
    assert np.array(found.correlations.matrix) == pytest.approx(NUMERIC.corr().to_numpy(), abs=0.03)
    assert sum(found.columns["ward"].levels.values()) == pytest.approx(1)


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
def test_rows_with_none_of_the_columns_count_as_missing(privacy):
    column = described(ROWS, columns=["stay"], privacy=privacy).columns["stay"]
    assert column.missing_share == pytest.approx(ROWS.stay.isna().mean(), abs=0.003)


def test_no_minimum_or_maximum_is_opened():
    ending = simulate(sites_of(ROWS), describe=True, privacy="exact")
    opened = repr(ending.transcript) + ending.model.to_json()
    for name in ("albumin", "crp", "stay"):
        assert f"{ROWS[name].min():.9f}"[:7] not in opened
        assert f"{ROWS[name].max():.9f}"[:7] not in opened


def test_skewed_and_duplicate_columns_come_with_an_option_that_runs():
    rng = np.random.default_rng(1)
    rows = ROWS[["age", "albumin"]].assign(
        bill=rng.lognormal(4, 1.5, len(ROWS)), months=12 * ROWS.age + rng.integers(12, size=len(ROWS))
    )
    hints = [hint for hint in described(rows).hints if "albumin" not in hint.columns]
    assert [hint.option for hint in hints] == ["--transform bill=log1p", "--weight age=0.5 --weight months=0.5"]
    is_wet = rng.random(len(ROWS)) < 0.04
    rows = ROWS[[]].assign(bell=rng.normal(size=len(ROWS)), wet=is_wet * 1, rain=is_wet * rng.exponential(4, len(ROWS)))
    assert [hint.option for hint in described(rows).hints] == ["--transform rain=log1p"]


def test_a_rare_level_gets_a_dash():
    rows = ROWS.assign(ward=np.where(ROWS.ward == "other", "lung", ROWS.ward), death=0.0)
    rows.loc[[5, 900, 4_000], ["ward", "death"]] = "other", 1.0
    found = described(rows, privacy="exact")
    assert list(found.columns["ward"].levels.values()).count(None) == 1
    assert found.columns["death"].mean is found.columns["death"].histogram is None
    assert set(found.correlations.matrix[found.correlations.columns.index("death")]) == {None}


def test_it_is_a_job_under_the_allowance_and_gives_no_labels():
    with Simulation(sites_of(ROWS)) as simulation:
        ending = simulation.run(describe=True, where="age >= 50")
        assert simulation.do(lambda: status(simulation.nodes["p2"], []))["datasets"][0]["jobs_used"] == 1 + FILTER_COST
    assert ending.model.description.n_rows == pytest.approx((ROWS.age >= 50).sum(), abs=12)
    assert not ending.site_labels


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"k": 3}, "leave out -k"), ({"profile": ["age"]}, "leave out --profile"), ({"mode": "sealed"}, "sealed mode")],
)
def test_options_of_a_clustering_are_refused(options, cause):
    with pytest.raises(SkmeansError, match=cause):
        described(ROWS, **options)
