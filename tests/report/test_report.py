import re
from html import unescape

import numpy as np
import pytest

from skmeans_node.api import FittedModel, SkmeansError
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.profile import figure
from skmeans_node.report.report import render_report
from skmeans_node.tables.table import Table
from tests.methods.ring.test_clusters import with_levels
from tests.support import blobs, dealt


def cells_of(page, row_title):
    row = re.search(f"<tr><th>{re.escape(row_title)}</th>(.*?)</tr>", page)[1]
    return re.findall(r">([^<>]+)</td>", row)


@pytest.fixture(scope="module")
def with_categories():
    rows = np.column_stack([blobs(300)[:, 0], np.random.default_rng(0).integers(2, size=300)])
    tables = [Table.from_array(part, ["x", "kind"]) for part in dealt(rows, 3)]
    return simulate([with_levels(table, "kind", ("<a>", "b")) for table in tables], "2..5").model


def test_the_report_is_one_offline_page_with_every_section(with_categories):
    page = render_report(with_categories)
    assert not re.search(r"<script|<link|<img|https?:|url\(|<a>|PRIVATE", page)
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *("Cluster sizes", "What sets the clusters apart", "How many clusters?", "Convergence", "Columns"),
        "What this job revealed, and to whom",
    ]
    assert [cells_of(page, f"Cluster {at}")[0] for at in range(2)] == list(map(str, with_categories.sizes[:2]))
    assert "not a formal guarantee" in unescape(page)


def test_noised_shares_add_up(with_categories):
    page = render_report(with_categories)
    shares = [[int(cell[:-1]) for cell in cells_of(page, f"kind: {level}")] for level in ("&lt;a&gt;", "b")]
    assert np.sum(shares, axis=0).tolist() == [100] * (1 + len(with_categories.centers))
    assert np.min(shares) >= 0


def test_a_cluster_of_one_row_is_left_blank():
    rows = np.vstack([blobs(299), [[4321, 0]]])
    model = simulate(dealt(rows, 3), 4, privacy="exact", scale="none").model
    assert model.centers[3] == pytest.approx([4321, 0], abs=1e-9)
    assert cells_of(render_report(model), "c1")[-1] == "–"
    assert "4,321" not in render_report(model)


@pytest.mark.parametrize(
    ("value", "spread", "shown"),
    [
        (4201.75, 800, "4,202"),
        (0.99674, 0.003, "0.9967"),
        (1.7e9 + 1.04, 0.8, "1,700,000,001.04"),
        (-0.001, 3, "0.0"),
        (1.234e-9, 1e-9, "1.234e-09"),
    ],
)
def test_figures_keep_the_digits_that_tell_clusters_apart(value, spread, shown):
    assert figure(value, spread) == shown


def test_a_model_predicts_from_arrays_with_categories_and_gaps(with_categories):
    model, x = FittedModel(with_categories, reading={}), with_categories.centers[0][0]
    kind = "b" if with_categories.centers[0][2] > 0.5 else "<A>"
    assert model.predict(np.array([[x, kind]], object)).tolist() == [0]
    filled = model.transform(np.array([[with_categories.mean[0], "b"], [None, "b"]], object))
    assert filled[0] == pytest.approx(filled[1])
    with pytest.raises(SkmeansError, match="'kind'"):
        model.predict(np.array([[x, "c"]], object))
    with pytest.raises(SkmeansError, match="expected rows of 2 columns"):
        model.predict(np.zeros((1, 3)))
