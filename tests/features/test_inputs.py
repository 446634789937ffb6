"""What sites settle about their columns and rows before a job, under every method."""

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import Simulation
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


def test_a_filter_in_another_unit_is_refused():
    failure = simulate([table("x (mg/dL)")] * 3, 1, where="x (g/L) > 10").failure
    assert "--where names 'x (g/L)', and it does not offer that column" in failure.message


def test_a_filter_on_one_unit_excuses_no_value_in_another():
    tables = [table_from_frame({"x (kg)": X, "x (lb)": X - 10}, TableSource())] * 3
    failure = simulate(tables, 1, where="x (kg) > 0", transform=["x (lb)=log"]).failure
    assert "holds a value that its transform does not take" in failure.message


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
