"""--like and --init with a model: a later job keeps an earlier one's numbers."""

import numpy as np
import pytest

from skmeans_node.api import FittedModel, SkmeansError
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from skmeans_node.report.html import render_report
from skmeans_node.service.options import make_spec
from skmeans_node.tables.table import Table
from tests.report.pages import number, section_of, summary_of, table_of, text_of
from tests.support import dealt

CENTERS = np.array([[0.0, 0], [20, 0], [0, 20], [20, 20]])
EXACT = {"privacy": "exact", "scale": "none"}


def sites(sizes, centers=CENTERS):
    rng = np.random.default_rng(0)
    return dealt(rng.permutation(rng.normal(np.repeat(centers[: len(sizes)], sizes, axis=0))), 3)


@pytest.fixture(scope="module")
def earlier():
    model = simulate(sites([90, 60, 30]), 3, **EXACT).model
    assert np.array(model.centers) == pytest.approx(CENTERS[:3], abs=0.5)
    return FittedModel(model, reading={})


@pytest.mark.parametrize("options", [{}, EXACT, {"mode": "sealed", "max_iter": 3, "starts": 2}])
def test_clusters_and_labels_keep_their_numbers_when_the_sizes_swap(earlier, options):
    tables = sites([30, 60, 90])
    ending = simulate(tables, 3, like=earlier, **options)
    assert ending.centers == pytest.approx(CENTERS[:3], abs=2)
    assert ending.model.earlier_numbers == [0, 1, 2]
    assert ending.labels.tolist() == earlier.predict(np.concatenate(tables)).tolist()
    assert ending.model.sizes is None or ending.model.sizes == pytest.approx([30, 60, 90], abs=10)


def test_new_clusters_take_the_free_numbers_and_every_k_is_numbered(earlier):
    three, four = sorted(simulate(sites([0, 30, 60, 90]), "3..4", like=earlier, **EXACT).models, key=lambda m: m.k)
    assert np.array(three.centers) == pytest.approx(CENTERS[[3, 1, 2]], abs=0.5)
    assert four.earlier_numbers == [0, 1, 2, None]
    two = simulate(sites([0, 60, 30]), 2, like=earlier, **EXACT).model
    assert (two.earlier_numbers, two.sizes) == ([2, 1], [30, 60])
    assert "matches the earlier cluster 0." in text_of(section_of(render_report(two), "movement"))


def test_the_report_and_the_summary_show_how_each_cluster_moved(earlier):
    model = simulate(
        sites([30, 60, 90], CENTERS + np.array([[0, 0], [0, 4], [0, 0], [0, 0]])), 3, like=earlier, **EXACT
    ).model
    still, moved, _ = table_of(render_report(model), "movement").values()
    assert (still[:3], still[-1]) == (["0", "90", "30"], "no noticeable change")
    assert number(moved[3]) == pytest.approx(4, abs=0.5)
    assert moved[-1].startswith("c2 from ") and moved[-1] in summary_of(model)
    assert "PRIVATE" in render_report(model)


def test_a_model_of_other_columns_changes_nothing_and_says_so(earlier):
    model = simulate([Table.from_array(part, ["x", "y"]) for part in sites([30, 60])], 2, like=earlier, **EXACT).model
    assert model.sizes == [60, 30] and "--like had no effect" in model.notes[-1]


def test_what_would_show_a_row_of_the_earlier_job_is_not_passed_on(earlier):
    tiny = earlier.details.model_copy(update={"sizes": [90, 1, 30], "unknown": [[], [], [1]]})
    first, last = make_spec("data", 3, {"like": FittedModel(tiny)}).like.clusters
    assert (first.number, last.number, last.center[1]) == (0, 2, 0.0)


def test_a_title_or_another_numbering_makes_no_new_job(earlier):
    with Simulation(sites([30, 60, 90]), settings={"max_jobs": 1}) as simulation:
        first = simulation.run(3).model
        again = simulation.run(3, like=earlier, title="Again", purpose="To compare").model
    assert (again.title, again.purpose, again.centers) == ("Again", "To compare", first.centers[::-1])


def test_a_model_gives_the_start_its_k_and_its_columns(earlier, tmp_path):
    earlier.save(tmp_path)
    wider = [np.column_stack([part, np.arange(len(part)) % 7]) for part in sites([30, 60, 90])]
    for init in (earlier, tmp_path, tmp_path / "model.json"):
        model = simulate(wider, init=init, **EXACT).model
        assert (model.sizes, model.columns) == ([30, 60, 90], ["c1", "c2"])
    with pytest.raises(SkmeansError, match="takes an earlier job's"):
        make_spec("data", 3, {"like": __file__})
