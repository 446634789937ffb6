"""Dashes for what rests on too few rows, and the mark on all that a job with no noise writes."""

import json

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.html import render_report
from skmeans_node.report.output import write_result
from skmeans_node.report.result import Result
from tests.report.pages import number, summary_of, table_of
from tests.support import blobs, dealt

ROWS = blobs(599) + 50


@pytest.fixture(scope="module")
def with_a_lone_row():
    return simulate(dealt(np.vstack([ROWS, [[987_654, 50]]]), 3), 4, privacy="exact", scale="none", starts=1).model


def test_a_tiny_cluster_is_left_blank_and_all_rows_still_cover_it(with_a_lone_row):
    page = render_report(with_a_lone_row)
    overall, *_, lone = table_of(page, "averages")["c1"]
    assert (table_of(page, "sizes")["Cluster 3"][0], lone) == ("under 5", "–")
    assert number(overall) == pytest.approx((ROWS[:, 0].sum() + 987_654) / 600, abs=1)
    assert "987,654" in summary_of(with_a_lone_row)


def test_an_unknown_coordinate_does_not_show_the_pooled_mean(with_a_lone_row):
    model = with_a_lone_row
    centers = [[model.mean[0], model.centers[0][1]], *model.centers[1:]]
    page = render_report(model.model_copy(update={"centers": centers, "unknown": [[0], [], [], []]}))
    assert table_of(page, "averages")["c1"][1] == "unknown"


@pytest.mark.parametrize("privacy", ["exact", "blurred"])
@pytest.mark.parametrize("options", [{"k": "2..3"}, {"describe": True}, {"k": 2, "mode": "sealed"}])
def test_all_output_of_exact_is_marked_and_private(tmp_path, privacy, options):
    write_result(Result("job", simulate(dealt(ROWS, 3), privacy=privacy, **options).models, None, {}, {}), tmp_path)
    is_exact, written = privacy == "exact", [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in written} == {0o600 if is_exact else 0o644}
    page = (tmp_path / "report.html").read_text()
    assert ("PRIVATE: no noise was added" in page and "disclosure check" in page) == is_exact
    assert not (is_exact and "never a single row" in page)
    for path in tmp_path.rglob("*.json"):
        assert ("disclosure check" in (json.loads(path.read_text())["disclosure_check"] or "")) == is_exact


def test_under_noise_the_averages_also_leave_out_a_cluster_that_the_model_lacks():
    model = simulate(dealt(ROWS, 3), 3).model
    parts = {name: getattr(model, name)[:2] for name in ("centers", "sizes", "center_noise")}
    lacking = model.model_copy(update=parts | {"profile": None})
    expected = np.average(lacking.centers, axis=0, weights=lacking.sizes)[1]
    assert number(table_of(render_report(lacking), "averages")["c2"][0]) == pytest.approx(expected, abs=0.06)
    assert len(table_of(render_report(lacking.model_copy(update={"sizes": None})), "averages")["c2"]) == 2
