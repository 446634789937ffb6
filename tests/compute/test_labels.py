"""What a label says beside the cluster: the row's distance, its missing cells, and whether it is an outlier."""

import numpy as np
import pytest

from skmeans_node.compute.labels import TableRows, label_rows
from skmeans_node.lab.simulator.simulation import as_table, simulate
from skmeans_node.tables.table import Table
from tests.methods.ring.test_clusters import with_levels
from tests.support import blobs, dealt

nan = np.nan


def labels_of(model, rows):
    return label_rows(TableRows(as_table(np.array(rows, float))), model).read_all().to_pydict()


@pytest.fixture(scope="module")
def model():
    """Centres at (0, 0, 0) and (10, 10, 10), in the data's own units."""
    fitted = simulate(dealt(blobs(90, d=3), 3), 2, privacy="exact", scale="none").model
    known = {"centers": [[0.0] * 3, [10.0] * 3], "mean": [1.0] * 3, "radii": [1.0, 3.0], "inertia_noise": None}
    return fitted.model_copy(update=known | {"fill": "none"})


def test_a_distance_is_over_the_present_cells_and_scaled_up(model):
    assert labels_of(model, [[9, nan, nan], [1, 1, nan], [nan, nan, nan], [0, 0, 2]]) == {
        "cluster": [1, 0, None, 0],
        "distance": [pytest.approx(3**0.5), pytest.approx(3**0.5), None, 2.0],
        "missing": [2, 1, 3, 0],
        "outlier": [False, False, None, False],
        "margin": [8.0, pytest.approx(162**0.5 - 2**0.5), None, pytest.approx(264**0.5 - 2)],
    }


def test_a_model_that_fills_goes_on_filling(model):
    found = labels_of(model.model_copy(update={"fill": "mean"}), [[9, nan, nan], [nan, nan, nan]])
    assert (found["cluster"], found["distance"]) == ([0, None], [pytest.approx(83**0.5), None])


def test_an_outlier_is_judged_by_its_own_cluster(model):
    assert labels_of(model, [[-3, 0, 0], [13, 10, 10], [18, 10, 10]])["outlier"] == [True, False, True]


@pytest.mark.parametrize("hidden", [{}, {"radii": None}, {"radii": None, "inertia": None, "sizes": None}])
@pytest.mark.parametrize("shape", [[1, 1, 1], [1, 0.01, 0.01]], ids=["ball", "line"])
def test_few_ordinary_rows_are_outliers_and_an_impossible_one_is(shape, hidden):
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(60, 1, (4_000, 3)) * shape, rng.normal(0, 4, (400, 3)) * shape])
    model = simulate(dealt(rows, 3), 2, privacy="exact", scale="none", starts=1).model
    radii = [float(np.sqrt(part.var(axis=0).sum())) for part in np.split(rows, [4_000])]
    model = model.model_copy(update={"radii": radii} | hidden)
    *ordinary, impossible = labels_of(model, [*rows, [630, 0, 0]])["outlier"]
    assert impossible
    assert np.mean(ordinary[:4_000]) < 0.015 and np.mean(ordinary[4_000:]) < 0.025


def test_a_job_labels_its_rows_as_predict_does_and_counts_a_category_as_one_cell():
    rows = np.column_stack([blobs(300), np.arange(300) % 3])
    rows[::7, 2] = rows[::5, 0] = rows[11] = nan
    ids = [f"row {at}" for at in range(100)]
    tables = [
        with_levels(Table.from_array(part, ["x", "y", "kind"], ids), "kind", tuple("abc")) for part in dealt(rows, 3)
    ]
    ending = simulate(tables, 3)
    stored = ending.site_labels["p1"]
    assert stored["missing"].to_pylist() == np.isnan(rows[:100]).sum(axis=1).tolist()
    assert stored.to_pylist()[11] == {"id": "row 11", "missing": 3} | dict.fromkeys(
        ["cluster", "distance", "outlier", "margin"]
    )
    assert stored.equals(label_rows(TableRows(tables[0]), ending.model).read_all())


def test_ids_and_counts_keep_their_rows_when_the_labels_come_in_other_portions(model):
    table = Table.from_array([[0, 0, 0], [0, nan, 0], [nan, nan, 0]], ["c1", "c2", "c3"], ["a", "b", "c"])
    found = [(np.zeros(count, np.int32), np.zeros(count)) for count in (1, 0, 2)]
    labels = label_rows(TableRows(table), model, found).read_all()
    assert (labels["id"].to_pylist(), labels["missing"].to_pylist()) == (["a", "b", "c"], [0, 1, 2])
