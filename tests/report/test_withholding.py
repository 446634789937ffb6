"""A page that may leave the site gives no withheld row back, whatever arithmetic its reader does."""

import re

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.output import report_of
from skmeans_node.report.report import render_report
from skmeans_node.report.result import Result
from tests.report.pages import number, summary_of, table_of, text_of
from tests.support import blobs, dealt

ROWS = blobs(599) + 50


def exact_model(far_rows, k=4, rows=ROWS, **options):
    options = {"privacy": "exact", "scale": "none", "starts": 1} | options
    return simulate(dealt(np.vstack([rows, far_rows]), 3), k, **options).model


def test_subtracting_the_shown_clusters_from_the_totals_leaves_nothing():
    model = exact_model([[987_654, 50]])
    assert model.centers[3] == pytest.approx([987_654, 50])
    page = render_report(model)
    *sizes, blank = (cells[0] for cells in table_of(page, "sizes").values())
    overall, *centers, withheld = table_of(page, "averages")["c1"]
    assert (blank, withheld) == ("under 5", "–")

    sizes, centers = (np.array(list(map(number, cells))) for cells in (sizes, centers))
    assert re.findall(r"(\d+) (?:rows|records) (?:at|\()", text_of(page)) == ["599"] * 3 == [f"{sizes.sum():.0f}"] * 3
    for n_rows in (599, 600):  # the reader may guess how many rows are withheld
        assert abs(n_rows * number(overall) - sizes @ centers) < 200
    assert "987,654" in summary_of(model)


@pytest.mark.parametrize("k", [4, "4..5"])
def test_the_page_is_the_same_whatever_the_withheld_rows_hold(k):
    """So no arithmetic on it, nor its colours or its number of digits, can tell."""

    def page(far_rows):
        model = exact_model(far_rows, k, rows=blobs(599, k=3 if k == 4 else 4, spread=30))
        assert min(model.sizes) == len(far_rows)
        return render_report(model.model_copy(update={"n_iter": 1, "n_rounds": 1}))  # these count steps, not rows

    assert page([[98_765, 50]]) == page([[-3e6, 7e5], [-3e6, 7e5 + 1]])


def test_an_unknown_coordinate_does_not_show_the_pooled_mean():
    model = exact_model([[987_654, 50]])
    centers = [[model.mean[0], model.centers[0][1]], *model.centers[1:]]
    page = render_report(model.model_copy(update={"centers": centers, "unknown": [[0], [], [], []]}))
    overall, first, *others, _ = table_of(page, "averages")["c1"]
    assert first == "unknown"
    assert min(map(number, others)) <= number(overall) <= max(map(number, others))


def test_a_page_that_blanking_cannot_protect_is_marked_private():
    model = exact_model([[987_654, 50]]).model_copy(update={"recommended_k": 4, "fill": "none", "imputed": [9, 0]})
    assert "PRIVATE" not in render_report(model)
    for change in ({"sizes": None}, {"recommended_k": 3}, {"fill": "mean"}):
        page = render_report(model.model_copy(update=change))
        assert "PRIVATE" in page and "never a single row" not in page


def test_under_noise_the_totals_also_leave_out_a_cluster_that_the_model_lacks():
    model = simulate(dealt(ROWS, 3), 3).model
    lacking = model.model_copy(update={"centers": model.centers[:2], "sizes": model.sizes[:2], "profile": None})
    page = render_report(lacking)
    assert f"About {sum(lacking.sizes)} rows" in page
    expected = np.average(lacking.centers, axis=0, weights=lacking.sizes)[1]
    assert number(table_of(page, "averages")["c2"][0]) == pytest.approx(expected, abs=0.06)
    assert len(table_of(render_report(lacking.model_copy(update={"sizes": None})), "averages")["c2"]) == 2


def test_the_scores_of_a_k_that_sets_a_row_apart_are_left_out():
    rows = blobs(600, spread=90)
    rows[-1] += 11
    models = simulate(dealt(rows, 3), "2..5", privacy="exact", scale="none").models
    apart = {model.k for model in models if min(model.sizes) < 5}
    assert apart and models[0].k not in apart
    page = report_of(Result("job", models, None, {}, {}))
    assert set(table_of(page, "choice")) == {"k", *map(str, {2, 3, 4, 5} - apart)}
