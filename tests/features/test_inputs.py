"""What sites settle about their columns and rows before a job, under every method."""

import numpy as np
import pytest

from skmeans_node.features.agreement import filtered_inputs
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.node.store.accounts import jobs_used
from skmeans_node.service.options import make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.source import TableSource
from tests.methods.dp.helpers import SETTINGS
from tests.predicting import predicted_clusters

DP = {"privacy": "dp", "epsilon": 5.0}
METHODS = [{}, {"mode": "sealed", "max_iter": 1}, DP]
X = np.random.default_rng(0).normal(10, 1, 40).round(2)


def simulate(tables, k, **options):
    with Simulation(tables, settings=SETTINGS) as simulation:
        return simulation.run(k, **options)


def table(header, cells=X, **settings):
    return table_from_frame({header: cells, "y": X[::-1]}, TableSource(**settings))


@pytest.mark.parametrize("options", METHODS)
def test_units_that_differ_stop_the_job(options):
    tables = [table("x"), table("x (mg/dL)"), table("x", units={"x": "mmol/L"})]
    assert "'x' is in mg/dL at p2, but in mmol/L at p3" in simulate(tables, 1, **options).failure.message


@pytest.mark.parametrize("column", ["x", "x (mg/dL)"])
@pytest.mark.parametrize("filtered", ["x", "x (mg/dL)", "X (MG/DL)"])
def test_a_filter_names_a_column_with_or_without_its_unit(column, filtered):
    options = {"columns": [column, "y"], "transform": [f"{column}=log"], "privacy": "exact"}
    ending = simulate([table("x (mg/dL)", X - 10)] * 3, 1, where=f"{filtered} > 0", **options)
    assert ending.model.n_rows == 3 * (X > 10).sum()


def filtered_job(tables, where, **options):
    with Simulation(tables, settings=SETTINGS) as simulation:
        ending = simulation.run(1, columns=["y"], where=where, **options)
        return ending, [jobs_used(node.site.store, "data") for node in simulation.nodes.values()]


def test_a_filters_unit_may_be_spelt_otherwise_or_be_lacking_at_a_site():
    tables = [table("x (years)"), table("x [yrs]"), table("x")]
    assert filtered_job(tables, "x (y) > 10", privacy="exact")[0].model.n_rows == 3 * (X > 10).sum()


@pytest.mark.parametrize("options", [{}, DP])
def test_a_column_that_is_only_filtered_on_must_have_one_unit(options):
    ending, used = filtered_job([table("x (years)"), table("x"), table("x (months)")], "x > 10", **options)
    assert "'x' is in years at p1, but in months at p3" in ending.failure.message
    assert (ending.failure.option, used) == ("where", [0, 0, 0])


def test_a_filter_goes_by_the_unit_after_any_conversion():
    tables = [table("x (years)", multiply={"x": 12}, units={"x": "months"})] * 3
    assert filtered_job(tables, "x (months) > 120", privacy="exact")[0].model.n_rows == 3 * (X > 10).sum()
    failure = filtered_job(tables, "x (years) > 10")[0].failure
    assert "--where names 'x (years)', but the sites have 'x' in months" in failure.message


def test_under_dp_no_site_tells_the_unit_that_a_filters_cells_show():
    spec = make_spec("data", 1, DP | {"where": "x > 1"})
    filtered = filtered_inputs(spec, table("x", [f"{x} kg" for x in X]).columns)
    assert [(each.name, each.unit) for each in filtered] == [("x", None)]


@pytest.mark.parametrize("filtered", ["x (kg)", "x"])
def test_a_filter_on_one_column_excuses_no_value_in_its_namesake(filtered):
    tables = [table_from_frame({filtered: X, "x (lb)": X - 10}, TableSource())] * 3
    failure = simulate(tables, 1, where=f"{filtered} > 0", transform=["x (lb)=log"]).failure
    assert "holds a value that its transform does not take" in failure.message


def test_a_filter_on_a_time_says_nothing_of_the_event_that_has_its_name():
    tables = [table_from_frame({"died (days)": 9 * X, "died": X > 10, "y": X[::-1]}, TableSource())] * 3
    ending = simulate(tables, 1, survival=["died (days)", "died"], where="died (days) > 80", privacy="exact")
    assert ending.model.n_rows == 3 * (9 * X > 80).sum()


def test_the_model_keeps_the_unit_and_labels_no_rows_in_another():
    model = simulate([table("x"), table("x (mg/dL)"), table("x", [f"{x} mg/dl" for x in X])], 1).model
    assert [(column.name, column.unit) for column in model.inputs] == [("x", "mg/dL"), ("y", None)]
    with pytest.raises(SkmeansError, match="is in g/L, but the model's is in mg/dL"):
        predicted_clusters(model, table("x [g/L]"))


@pytest.mark.parametrize(
    ("cells", "advice"), [([f"{x} kg" for x in X], "declared under units"), (np.r_[X[2:], 999, 999], "x = [999]")]
)
def test_under_dp_other_sites_hear_nothing_of_what_the_cells_show(cells, advice):
    ending = simulate([table("x"), table("x"), table("x", cells)], 1, **DP)
    assert ending.failure.message == "p3: its table cannot be read"
    assert advice in ending.records["p3"].detail


@pytest.mark.parametrize("options", [{}, DP])
@pytest.mark.parametrize("accepted", [False, True])
def test_the_result_says_when_its_guarantee_is_per_row(options, accepted):
    tables = [table_from_frame({"x": np.tile(X, 50)}, TableSource())] * 3
    with Simulation(tables, settings=[SETTINGS, SETTINGS | {"repeated_ids": accepted}, SETTINGS]) as sites:
        notes = sites.run(1, **options).model.notes
    assert any("per row, not per person" in note for note in notes) == accepted
