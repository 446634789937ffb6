import re

import numpy as np
import pytest

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.html import render_report
from skmeans_node.tables.table import Table
from tests.report.pages import number, section_of, summary_of, table_of, text_of
from tests.support import dealt

NAMES = ["age", "crp", "albumin", "shoe size"]
GROUPS = np.repeat([0, 1, 2], [300, 200, 100])
CENTERS = np.array([[50.0, 5, 40, 42], [35, 5, 46, 42], [80, 90, 31, 42]])
ROWS = np.random.default_rng(0).normal(CENTERS[GROUPS])


@pytest.fixture(scope="module")
def model():
    tables = [Table.from_array(part, NAMES) for part in dealt(ROWS, 3)]
    return simulate(tables, privacy="exact", init=dict(zip(NAMES, CENTERS.T, strict=True))).model


def test_each_cluster_is_described_by_its_strongest_traits(model):
    lines = [
        "low crp (compared with all other rows)",
        "high albumin, younger",
        "very high crp, much older, very low albumin",
    ]
    assert [cells[-1] for cells in table_of(render_report(model), "sizes").values()] == lines
    assert all(
        re.search(rf"Cluster {at} .*%   {re.escape(line)}\n", summary_of(model)) for at, line in enumerate(lines)
    )


def test_contributions_are_shares_of_the_sum_of_squares_between_clusters(model):
    scaled = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0)
    between = sum((at == GROUPS).sum() * scaled[at == GROUPS].mean(axis=0) ** 2 for at in range(3))
    table = table_of(render_report(model), "separation")
    assert list(table)[-1] == "shoe size"
    assert [number(table[name][0]) for name in NAMES] == pytest.approx(100 * between / between.sum(), abs=0.06)
    assert [number(table[name][-1]) for name in NAMES] == pytest.approx(100 * between / 600, abs=0.6)


def test_the_methods_paragraph_says_what_was_done(model):
    text = text_of(section_of(render_report(model), "methods"))
    assert "We clustered 600 records held at 3 sites by k-means, on 4 variables (age, crp, albumin, shoe size)" in text
    assert all(words in text for words in ("scaled by their pooled", "No noise", "set to 3", "converged after"))
    assert "Missing" not in text and "categorical" not in text
