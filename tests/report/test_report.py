import re
from html import unescape

import numpy as np
import pytest

from skmeans_node.api import FittedModel, SkmeansError
from skmeans_node.content.numbers import figure
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.html import render_report
from skmeans_node.tables.table import Table
from tests.methods.ring.test_clusters import with_levels
from tests.report.pages import number, summary_of, table_of, text_of
from tests.support import blobs, dealt


@pytest.fixture(scope="module")
def with_categories():
    rows = np.column_stack([blobs(600)[:, 0], np.random.default_rng(0).integers(2, size=600)])
    tables = [Table.from_array(part, ["x", "kind"]) for part in dealt(rows, 3)]
    return simulate([with_levels(table, "kind", ("<a>", "b")) for table in tables], "2..5").model


def test_the_report_is_one_offline_page_with_every_section(with_categories):
    page = render_report(with_categories)
    assert not re.search(r"<script|<link|<img|https?:|url\(|<a>|PRIVATE", page)
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *("The clusters", "What sets the clusters apart", "Are the clusters real?", "The clusters compared"),
        *("Distributions by cluster", "A map of the clusters", "Which columns separate them"),
        *("How many clusters?", "Convergence", "Columns"),
        "What this job revealed, and to whom",
        "Methods, for a paper",
    ]
    assert [table_of(page, "sizes")[f"Cluster {at}"][0] for at in range(2)] == list(map(str, with_categories.sizes[:2]))
    assert "not a formal guarantee" in unescape(page)


def test_noised_shares_add_up(with_categories):
    page = render_report(with_categories)
    pairs = zip(*(table_of(page, "averages")[f"kind: {level}"] for level in ("<a>", "b")), strict=True)
    shares = [list(map(number, pair)) for pair in pairs if "–" not in pair]  # a small cell is withheld
    assert len(shares) > 2
    assert set(np.sum(shares, axis=1)) == {100}
    assert np.min(shares) >= 0


def test_only_the_recommended_k_is_called_so(with_categories):
    def words(recommended_k):
        model = with_categories.model_copy(update={"k": 5, "recommended_k": recommended_k})
        marked = re.findall(r"^recommended +(\d)", summary_of(model), re.MULTILINE)
        return text_of(render_report(model)), marked

    assert "That is the recommended one" in words(5)[0]
    page, marked = words(2)
    assert "This page shows k = 5. The job recommended k = 2, which has the" in page
    assert "report k = 5, although k = 2 has the" in page
    assert marked == ["2"]
    page, marked = words(None)  # as the first release stored it
    assert "recommended" not in page and "the best" not in page and marked == []


def test_doubtful_figures_are_shown_as_such(with_categories):
    unknown = [[0]] + [[]] * (len(with_categories.centers) - 1)
    changes = {"inertia": 1234.567, "inertia_noise": 25.1, "unknown": unknown, "imputed": [30, 0], "n_rows": 300}
    for fill, treatment in (("none", "left out of distances"), ("mean", "filled with the pooled mean")):
        model = with_categories.model_copy(update=changes | {"fill": fill})
        for text in (summary_of(model), text_of(render_report(model))):
            assert "1,235 ± 25" in text and "x 10.0%" in text and treatment in text
            assert re.search(r"\bx +\S+ +unknown", text)
            assert "About 300 rows at 3 sites, in " in text


@pytest.mark.parametrize(
    ("value", "spread", "shown"),
    [
        (4201.75, 800, "4,202"),
        (2008.03, 0.8, "2008.03"),
        (0.99674, 0.003, "0.9967"),
        (1.7e9 + 1.04, 0.8, "1,700,000,001.04"),
        (-0.001, 3, "0.0"),
        (1.234e-9, 1e-9, "1.234e-09"),
    ],
)
def test_figures_keep_the_digits_that_tell_clusters_apart(value, spread, shown):
    assert figure(value, spread) == shown


def test_a_model_predicts_from_arrays_with_categories_and_gaps(with_categories):
    model, x = (
        FittedModel(with_categories.model_copy(update={"fill": "mean"}), reading={}),
        with_categories.centers[0][0],
    )
    kind = "b" if with_categories.centers[0][2] > 0.5 else "<A>"
    assert model.predict(np.array([[x, kind]], object)).tolist() == [0]
    filled = model.transform(np.array([[with_categories.mean[0], "b"], [None, "b"]], object))
    assert filled[0] == pytest.approx(filled[1])
    with pytest.raises(SkmeansError, match="'kind'"):
        model.predict(np.array([[x, "c"]], object))
    with pytest.raises(SkmeansError, match="expected rows of 2 columns"):
        model.predict(np.zeros((1, 3)))
